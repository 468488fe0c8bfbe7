"""Grad-CAM from a forward pass that training also uses."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .tokens import feature_tokens

# This gradient has no loss scaler, and would underflow in fp16. A power of two changes no rounding.
_SCALE = 256.0


def grad_cam(activation: Tensor, logits: Tensor, labels: Tensor, image_size: Sequence[int]) -> Tensor:
    """(B, rows, columns): how much each position of ``activation`` raises its image's logit for ``labels``.

    There is no ReLU, which would only tie the lowest positions. No parameter's gradient is touched.
    """
    (gradient,) = torch.autograd.grad(
        logits.gather(1, labels[:, None]).float().sum() * _SCALE, activation, retain_graph=True
    )
    features = feature_tokens(activation.detach(), image_size)
    weights = feature_tokens(gradient, image_size).values.float().mean(1, keepdim=True) / _SCALE
    return (features.values.float() * weights).sum(2).unflatten(1, features.grid)
