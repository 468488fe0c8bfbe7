"""Pictures of images and their boxes."""
