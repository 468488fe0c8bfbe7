"""A linear layer over the last axis of maps and sequences."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def pixel_linear(pixels: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``. On CPU it runs as a 1x1 convolution, whose oneDNN kernels are twice as fast as MKL's on AMD."""
    if not pixels.is_cpu or torch.compiler.is_compiling():  # A compiler or a runtime picks its own kernels.
        return F.linear(pixels, weight, bias)
    image = pixels.reshape(1, 1, -1, pixels.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*pixels.shape[:-1], len(weight))


class PixelLinear(nn.Linear):
    def forward(self, pixels: Tensor) -> Tensor:
        return pixel_linear(pixels, self.weight, self.bias)
