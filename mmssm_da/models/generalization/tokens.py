"""Views a layer's output as a grid of tokens, whether it is a map, a sequence or an image."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MAX_EXTRA_TOKENS = 8  # class, distillation and register tokens


class Tokens(NamedTuple):
    values: Tensor  # (B, rows * columns, C)
    grid: tuple[int, int]
    restore: Callable[[Tensor], Any]  # puts new values back into the original form


def feature_tokens(output: Any, image_size: Sequence[int]) -> Tokens:
    """``output`` is (B, C, H, W), (B, H, W, C) or (B, L, C), alone or as the first of a tuple."""
    if isinstance(output, tuple | list):
        inner = feature_tokens(output[0], image_size)
        return inner._replace(restore=lambda values: type(output)([inner.restore(values), *output[1:]]))
    if output.ndim == 3:
        rows, columns = _grid_of(output.shape[1], image_size)
        extra = output.shape[1] - rows * columns
        return Tokens(output[:, extra:], (rows, columns), lambda values: torch.cat([output[:, :extra], values], 1))
    if output.ndim != 4:
        raise ValueError(
            f'The layer gives the shape {tuple(output.shape)}, which has no positions. Name an earlier one.'
        )

    def distortion(grid: Sequence[int]) -> float:
        return abs(math.log(grid[0] / grid[1] * image_size[1] / image_size[0]))

    if distortion(output.shape[1:3]) + 0.3 < distortion(output.shape[2:]):
        return Tokens(output.flatten(1, 2), output.shape[1:3], lambda values: values.unflatten(1, output.shape[1:3]))
    pixels = output.permute(0, 2, 3, 1)
    return Tokens(pixels.flatten(1, 2), output.shape[2:], lambda values: values.view(pixels.shape).permute(0, 3, 1, 2))


def patch_tokens(images: Tensor, side: int) -> Tokens:
    """Square patches of pixels. A margin too narrow for a patch is left alone."""
    rows, columns = images.shape[2] // side, images.shape[3] // side
    if not rows * columns:
        raise ValueError(f'patch_size={side} is larger than the images, which are {tuple(images.shape[2:])}.')

    def patches(of: Tensor) -> Tensor:
        return of.unfold(2, side, side).unfold(3, side, side).movedim(1, 3)

    def restore(values: Tensor) -> Tensor:
        edited = images.clone()
        patches(edited).copy_(values.view(patches(edited).shape))
        return edited

    return Tokens(patches(images).flatten(3).flatten(1, 2), (rows, columns), restore)


def _grid_of(length: int, image_size: Sequence[int]) -> tuple[int, int]:
    """The grid, at some stride, that has nearly all of a sequence's tokens. The others come first."""
    height, width = image_size
    grids = [
        (rounded(height / stride), rounded(width / stride))
        for stride in (4, 8, 16, 32, *range(1, 65))
        for rounded in (math.ceil, math.floor)
    ]
    fitting = [grid for grid in grids if grid[0] * grid[1] and 0 <= length - grid[0] * grid[1] <= _MAX_EXTRA_TOKENS]
    if not fitting:
        raise ValueError(f'The layer gives {length} tokens, which form no grid over an image of {tuple(image_size)}.')
    return max(fitting, key=math.prod)
