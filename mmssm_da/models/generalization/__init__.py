from .classifier import CheckedImageClassifier
from .refiner import PatchRefiner

__all__ = ['CheckedImageClassifier', 'PatchRefiner']
