"""The gradient reversal layer of domain-adversarial training."""

from typing import Any

import torch
from torch import Tensor


def reverse_gradient(features: Tensor, strength: float = 1.0) -> Tensor:
    """Return ``features`` unchanged, but multiply their gradient by ``-strength``."""
    return _Reverse.apply(features, strength)


class _Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, strength: float) -> Tensor:
        ctx.strength = strength
        return features.view_as(features)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.strength, None
