"""Layers, backbones, necks, losses and the two methods. ``yolo_world`` is imported apart, as it needs mmyolo."""

from . import adaptation, backbones, generalization, layers, losses, necks

__all__ = ['adaptation', 'backbones', 'generalization', 'layers', 'losses', 'necks']
