"""One reader for each format, all giving ``Record``s."""

from .base import Reader
from .bdd100k import BDD100KReader
from .cityscapes import CityscapesReader
from .coco import CocoReader
from .digits import DigitScenesReader
from .folder import FolderReader
from .kitti import KITTIReader
from .voc import VOCReader, VOCSplitReader
from .yolo import YOLOReader

__all__ = [
    'BDD100KReader', 'CityscapesReader', 'CocoReader', 'DigitScenesReader', 'FolderReader', 'KITTIReader', 'Reader',
    'VOCReader', 'VOCSplitReader', 'YOLOReader',
]  # fmt: skip
