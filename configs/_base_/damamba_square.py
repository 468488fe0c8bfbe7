# The same pipelines at 800 x 800.
_base_ = './damamba_street.py'

size = (800, 800)
_base_.train_dataloader.dataset.pipeline[2].scale = size
_base_.train_dataloader.dataset.pipeline[3].crop_size = size
_base_.test_dataloader.dataset.pipeline[1].scale = size
