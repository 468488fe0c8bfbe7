from .context_blocks import GCBlock, MambaBlock, ViTBlock
from .dual_pipeline import IASSM, OASSM
from .gradient_reversal import reverse_gradient
from .mamba import ImageMamba, Mamba
from .text import TextEmbeddings

__all__ = [
    'IASSM', 'OASSM', 'GCBlock', 'ImageMamba', 'Mamba', 'MambaBlock', 'TextEmbeddings', 'ViTBlock', 'reverse_gradient',
]  # fmt: skip
