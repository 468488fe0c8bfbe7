"""YOLO-World v2 on mmyolo's YOLOv8 parts. This is the only code that imports mmyolo, which is GPL-3."""

from .detector import YOLOWorld
from .head import YOLOWorldHeadModule
from .neck import YOLOWorldPAFPN

__all__ = ['YOLOWorld', 'YOLOWorldHeadModule', 'YOLOWorldPAFPN']
