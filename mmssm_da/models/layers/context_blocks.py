"""The blocks of DA-Mamba's Tables 5 and 6. Each maps (B, C, H, W) to itself, and starts as the identity."""

import math

from mmcv.cnn import ContextBlock
from mmengine.registry import MODELS
from torch import Tensor, nn

from .mamba import ImageMamba


@MODELS.register_module()
class MambaBlock(nn.Module):
    """A residual Mamba layer at full width."""

    def __init__(self, channels: int, directions: int = 1, d_state: int = 16, expand: int = 2) -> None:
        super().__init__()
        self.mixer = ImageMamba(channels, directions, d_state, expand)
        self.init_weights()

    def init_weights(self) -> None:
        self.mixer.init_weights()
        nn.init.zeros_(self.mixer.mamba.out_proj.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.mixer(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@MODELS.register_module()
class GCBlock(ContextBlock):
    """GCNet's global context block."""

    def __init__(self, channels: int, ratio: float = 0.25) -> None:
        super().__init__(channels, ratio)

    def init_weights(self) -> None:
        self.reset_parameters()


@MODELS.register_module()
class ViTBlock(nn.Module):
    """A pre-norm transformer layer over all pixels, with heads of about 32 channels."""

    def __init__(self, channels: int, mlp_ratio: int = 4) -> None:
        super().__init__()
        heads = math.gcd(channels, max(channels // 32, 1))
        self.layer = nn.TransformerEncoderLayer(
            channels, heads, mlp_ratio * channels, dropout=0.0, activation='gelu', batch_first=True, norm_first=True
        )
        self.init_weights()

    def init_weights(self) -> None:
        for output in (self.layer.self_attn.out_proj, self.layer.linear2):
            nn.init.zeros_(output.weight)
            nn.init.zeros_(output.bias)

    def forward(self, features: Tensor) -> Tensor:
        return self.layer(features.flatten(2).mT).mT.unflatten(2, features.shape[2:])
