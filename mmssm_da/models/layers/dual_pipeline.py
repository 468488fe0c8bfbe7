"""IA-SSM and OA-SSM: a prompt, then an SSM pipeline for global context beside a convolution for local context."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from .mamba import ImageMamba
from .pixel_linear import PixelLinear, pixel_linear
from .text import TEXT_DIM, TextEmbeddings

# A prompt as two factors, (..., K) and (K, C), whose product broadcasts to (B, H, W, C).
Prompt = tuple[Tensor, Tensor]


class DualPipeline(nn.Module):
    """DA-Mamba, Eqs. 8-12, added to its input. It maps (B, C, H, W) to itself, and starts as the identity.

    Args:
        channels: C.
        reduction: r; each pipeline is C / r wide.
        ssm, conv, prompt: Turn each part on or off (Tables 7 and 8).
        structure: 'parallel', or 'serial' for Mamba and then the convolution, both at full width (Table 11).
        directions, d_state, expand: Settings of the Mamba layer.
    """

    def __init__(
        self,
        channels: int,
        reduction: float = 2.0,
        ssm: bool = True,
        conv: bool = True,
        prompt: bool = True,
        structure: str = 'parallel',
        directions: int = 1,
        d_state: int = 16,
        expand: int = 2,
    ) -> None:
        super().__init__()
        if structure not in ('parallel', 'serial'):
            raise ValueError(f"structure must be 'parallel' or 'serial', not {structure!r}.")
        if not (ssm or conv):
            raise ValueError('ssm and conv cannot both be off. To remove the module, set it to None.')
        self.prompted = prompt
        joined = 2 * channels if prompt else channels
        parallel = structure == 'parallel'
        width = max(round(channels / reduction), 1) if parallel else joined
        self.pipelines = nn.ModuleDict()
        if ssm:
            self.pipelines['ssm'] = ImageMamba(width, directions, d_state, expand)
        if conv:
            self.pipelines['conv'] = _LocalContext(width)
        total = width * len(self.pipelines) if parallel else width
        self.reduce = PixelLinear(joined, total) if parallel else None  # Both reductions of Eq. 9, stacked.
        self.restore = PixelLinear(total, channels)
        self.init_weights()

    def init_weights(self) -> None:
        for module in self.modules():
            if isinstance(module, ImageMamba):
                module.init_weights()
        nn.init.zeros_(self.restore.weight)
        nn.init.zeros_(self.restore.bias)

    def make_prompt(self, pixels: Tensor) -> Prompt:
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        pixels = features.permute(0, 2, 3, 1).contiguous()
        prompt = self.make_prompt(pixels) if self.prompted else None
        if self.reduce is None:
            context = pixels if prompt is None else torch.cat([pixels, (prompt[0] @ prompt[1]).expand_as(pixels)], -1)
            for pipeline in self.pipelines.values():
                context = pipeline(context)
        else:
            # A product for each pipeline, so that neither input has to be copied to be contiguous.
            halves = (each.chunk(len(self.pipelines)) for each in (self.reduce.weight, self.reduce.bias))
            reduced = (_project_joined(weight, bias, pixels, prompt) for weight, bias in zip(*halves, strict=True))
            context = torch.cat([pipeline(x) for pipeline, x in zip(self.pipelines.values(), reduced, strict=True)], -1)
        return features + self.restore(context).permute(0, 3, 1, 2)


@MODELS.register_module()
class IASSM(DualPipeline):
    """The Image-Aware SSM, whose prompt is one learnt vector. See ``DualPipeline`` for the options."""

    undecayed = ('prompt',)

    def __init__(self, channels: int, **options: Any) -> None:
        super().__init__(channels, **options)
        if self.prompted:
            self.prompt = nn.Parameter(torch.randn(channels) * 0.02)

    def make_prompt(self, pixels: Tensor) -> Prompt:
        return self.prompt.new_ones(1), self.prompt[None]


@MODELS.register_module()
class OASSM(DualPipeline):
    """The Object-Aware SSM, whose prompt is each pixel's class similarities times CLIP's prototypes (Eq. 13).

    Args:
        classes: The class names.
        template: The sentence whose embedding is a class's prototype.
        options: See ``DualPipeline``.
    """

    def __init__(self, channels: int, classes: Sequence[str], template: str = 'A photo of {}', **options: Any) -> None:
        super().__init__(channels, **options)
        if self.prompted:
            self.prototypes = TextEmbeddings(classes, template)
            self.project_prototypes = nn.Linear(TEXT_DIM, channels, bias=False)
            self.similarity = nn.Linear(channels, len(classes))

    def make_prompt(self, pixels: Tensor) -> Prompt:
        return self.similarity(pixels), self.project_prototypes(self.prototypes())


def _project_joined(weight: Tensor, bias: Tensor, pixels: Tensor, prompt: Prompt | None) -> Tensor:
    """``linear(cat([pixels, prompt]))``, at half the cost: the prompt's K rows are projected, not its pixels."""
    if prompt is None:
        return pixel_linear(pixels, weight, bias)
    for_pixels, for_prompt = weight.chunk(2, dim=1)
    coefficients, rows = prompt
    from_prompt = F.linear(coefficients, F.linear(rows, for_prompt).T, bias)
    return (
        pixel_linear(pixels, for_pixels, from_prompt)
        if from_prompt.ndim == 1
        else pixel_linear(pixels, for_pixels) + from_prompt
    )


class _LocalContext(nn.Module):
    """Eq. 11, on (B, H, W, C)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm: nn.Module = nn.BatchNorm2d(channels)
        self.pointwise = PixelLinear(channels, channels)

    def fold(self) -> None:
        """For inference."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.depthwise, self.norm = fuse_conv_bn_eval(self.depthwise, self.norm), nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        features = F.silu(self.norm(self.depthwise(pixels.permute(0, 3, 1, 2))))
        return self.pointwise(features.permute(0, 2, 3, 1))
