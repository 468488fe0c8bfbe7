"""Imports every component, which registers it."""

from mmengine.registry import MODELS

from . import datasets, engine, evaluation, models

__all__ = ['datasets', 'engine', 'evaluation', 'models']

try:
    import mmyolo  # noqa: F401
except (ImportError, AssertionError) as error:  # mmyolo asserts that mmcv is older than 2.1.
    YOLO_WORLD_OBSTACLE = f'YOLO-World needs mmyolo 0.6.0 and mmcv below 2.1, but mmyolo cannot be imported: {error}'

    @MODELS.register_module(name='YOLOWorld')
    def _needs_mmyolo(**_: object) -> None:
        raise ImportError(YOLO_WORLD_OBSTACLE)

else:
    from .models import yolo_world  # noqa: F401

    YOLO_WORLD_OBSTACLE = ''
