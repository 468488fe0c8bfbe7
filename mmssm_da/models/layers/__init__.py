from .context_blocks import GCBlock, MambaBlock, ViTBlock
from .dual_pipeline import IASSM, OASSM
from .four_way import HSS, FourWayMixer
from .gradient_reversal import reverse_gradient
from .mamba import ImageMamba, Mamba
from .pixel_linear import PixelLinear
from .text import TextEmbeddings

__all__ = [
    'HSS',
    'IASSM',
    'OASSM',
    'FourWayMixer',
    'GCBlock',
    'ImageMamba',
    'Mamba',
    'MambaBlock',
    'PixelLinear',
    'TextEmbeddings',
    'ViTBlock',
    'reverse_gradient',
]  # fmt: skip
