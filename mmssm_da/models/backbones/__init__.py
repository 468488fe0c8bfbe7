from .timm_features import TimmFeatures
from .vmamba import VMamba

__all__ = ['TimmFeatures', 'VMamba']
