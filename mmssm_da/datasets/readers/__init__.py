"""One reader for each format, all giving ``Record``s."""

from .base import Reader
from .cityscapes import CityscapesReader
from .coco import CocoReader
from .digits import DigitScenesReader
from .folder import FolderReader

__all__ = ['CityscapesReader', 'CocoReader', 'DigitScenesReader', 'FolderReader', 'Reader']
