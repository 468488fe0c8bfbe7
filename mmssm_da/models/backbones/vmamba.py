"""The VMamba backbone. Maps are (B, C, H, W) between its named parts, and always channels-last in memory."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn.bricks import DropPath
from mmengine.logging import MessageHub
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..layers import HSS, FourWayMixer, PixelLinear
from ..loading import expect_same_weights, naming, read_weights, register_published
from .vmamba_variants import PUBLISHED, VARIANTS, Arch, convert, identify

register_published(PUBLISHED)


@MODELS.register_module()
class VMamba(BaseModule):
    """VMamba, for classification and detection, at any input size.

    Args:
        arch: The name of a published variant, or the fields of an ``Arch``.
        hss: The fields of an ``HSS``, or None for plain VMamba.
        out_indices: The stages to return, each through its own LayerNorm. Later stages are not built.
        frozen_stages: 0 freezes the stem, and n the first n stages too.
        with_cp: Recompute each block in the backward pass, to save memory.
        drop_path_rate: Replaces the variant's.
        pretrained: The name, path or URL of a checkpoint, or True for the variant's published one.
            ``init_cfg=dict(type='Pretrained', checkpoint=...)`` does the same.
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] = '0220_tiny',
        hss: Mapping[str, Any] | None = None,
        out_indices: Sequence[int] = (3,),
        frozen_stages: int = -1,
        with_cp: bool = False,
        drop_path_rate: float | None = None,
        pretrained: str | bool | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        if init_cfg and init_cfg.get('type') == 'Pretrained':
            pretrained, init_cfg = init_cfg['checkpoint'], None
        super().__init__(init_cfg)
        if arch not in list(VARIANTS) and (isinstance(arch, str) or pretrained is True):
            raise ValueError(f'VMamba has no published variant {arch!r}. It has: {", ".join(VARIANTS)}.')
        spec = VARIANTS[arch] if isinstance(arch, str) else Arch(**arch)
        if not out_indices or not all(-len(spec.depths) <= index < len(spec.depths) for index in out_indices):
            raise ValueError(f'out_indices must be among 0 to {len(spec.depths) - 1}, not {out_indices}.')
        self.arch, self.hss = arch, None if hss is None else HSS(**hss)
        self.pretrained = f'vmamba_{arch}' if pretrained is True else pretrained
        self.out_indices, self.frozen_stages = sorted(index % len(spec.depths) for index in out_indices), frozen_stages

        last_rate = spec.drop_path_rate if drop_path_rate is None else drop_path_rate
        rates = torch.linspace(0, last_rate, sum(spec.depths), device='cpu').split(list(spec.depths))
        self.patch_embed = _stem(spec)
        self.layers = nn.ModuleList()
        for stage in range(self.out_indices[-1] + 1):
            width = spec.width << stage
            blocks = _Blocks(*(_Block(width, spec, rate, self.hss, with_cp) for rate in rates[stage].tolist()))
            downsample = _downsample(width, spec) if stage < self.out_indices[-1] else nn.Identity()
            self.layers.append(nn.ModuleDict({'blocks': blocks, 'downsample': downsample}))
            if stage in self.out_indices:
                self.add_module(f'outnorm{stage}', _MapNorm(width))
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        self.to(memory_format=torch.channels_last)
        for part in self._frozen_parts():
            part.requires_grad_(False)

    def init_weights(self) -> None:
        super().init_weights()
        if self.pretrained:
            weights = read_weights(str(self.pretrained))
            if any(key.startswith('backbone.') for key in weights):
                weights = {
                    key.removeprefix('backbone.'): x for key, x in weights.items() if key.startswith('backbone.')
                }
            with naming(self.pretrained):
                self.load_state_dict(weights)

    def train(self, mode: bool = True) -> 'VMamba':
        super().train(mode)
        for part in self._frozen_parts():
            part.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features, outputs = self.patch_embed(images.contiguous(memory_format=torch.channels_last)), []
        for stage, layer in enumerate(self.layers):
            features = layer.blocks(features)  # type: ignore[operator]
            if stage in self.out_indices:
                outputs.append(getattr(self, f'outnorm{stage}')(features))
            features = layer.downsample(features)  # type: ignore[operator]
        if self.hss and self.training and not torch.compiler.is_compiling():
            for stage, fraction in enumerate(self.suppressed_fractions(), 1):
                MessageHub.get_current_instance().update_scalar(f'train/suppressed{stage}', fraction)
        return tuple(outputs)

    def suppressed_fractions(self) -> list[float]:
        """For each stage, the fraction of hidden states that the last pass suppressed."""
        stages = (
            [each.suppressed for each in layer.modules() if isinstance(each, FourWayMixer)] for layer in self.layers
        )
        return torch.stack([torch.stack(fractions).mean() for fractions in stages]).tolist()

    def _frozen_parts(self) -> list[nn.Module]:
        return [self.patch_embed, *self.layers][: self.frozen_stages + 1]

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Take official names too, and raise where mmengine would only warn."""
        given = convert(
            {key.removeprefix(prefix): state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
        )
        variant, own, last = identify(given), self.state_dict(), len(self.layers) - 1
        hint = f'The model has arch={self.arch!r}, and the checkpoint holds arch={variant!r}.' if variant else ''
        unbuilt = (
            'head.',
            'outnorm',
            f'layers.{last}.downsample.',
            *(f'layers.{stage}.' for stage in range(last + 1, 4)),
        )
        given = {key: value for key, value in given.items() if key in own or not key.startswith(unbuilt)}
        expect_same_weights(own, given, hint, optional=[key for key in own if key.startswith('outnorm')])
        state_dict.update({prefix + key: value for key, value in (own | given).items()})
        super()._load_from_state_dict(state_dict, prefix, *args)


class _Block(nn.Module):
    """On (B, H, W, C)."""

    def __init__(self, width: int, spec: Arch, drop_path: float, hss: HSS | None, with_cp: bool) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.norm = nn.LayerNorm(width)
        self.op = FourWayMixer(width, spec.d_state, spec.ssm_ratio, spec.gate, spec.v0, hss)
        self.drop_path = DropPath(drop_path)
        self.mlp = None
        if not spec.v0:
            self.norm2 = nn.LayerNorm(width)
            self.mlp = nn.Sequential(
                OrderedDict(fc1=PixelLinear(width, 4 * width), act=nn.GELU(), fc2=PixelLinear(4 * width, width))
            )

    def forward(self, pixels: Tensor) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(self._residuals, pixels, use_reentrant=False)
        return self._residuals(pixels)

    def _residuals(self, pixels: Tensor) -> Tensor:
        pixels = pixels + self.drop_path(self.op(self.norm(pixels)))
        return pixels if self.mlp is None else pixels + self.drop_path(self.mlp(self.norm2(pixels)))


class _Blocks(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _MapNorm(nn.LayerNorm):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = PixelLinear(4 * width, 2 * width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        padded = F.pad(features, (0, features.shape[3] % 2, 0, features.shape[2] % 2))
        # The four phases are stacked with the row's changing fastest.
        phases = padded.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 5, 3, 1).flatten(3)
        return self.reduction(self.norm(phases)).permute(0, 3, 1, 2)


def _numbered(layers: dict[int, nn.Module]) -> nn.Sequential:
    """The official layers have permutations between them, which leave gaps in the numbers."""
    return nn.Sequential(OrderedDict((str(number), layer) for number, layer in layers.items()))


def _stem(spec: Arch) -> nn.Module:
    width, half = spec.width, spec.width // 2
    if spec.v0:
        return _numbered({0: nn.Conv2d(3, width, 4, 4), 2: _MapNorm(width)})
    first = {0: nn.Conv2d(3, half, 3, 2, 1), 2: _MapNorm(half), 4: nn.GELU()}
    return _numbered({**first, 5: nn.Conv2d(half, width, 3, 2, 1), 7: _MapNorm(width)})


def _downsample(width: int, spec: Arch) -> nn.Module:
    return (
        _PatchMerging(width)
        if spec.v0
        else _numbered({1: nn.Conv2d(width, 2 * width, 3, 2, 1), 3: _MapNorm(2 * width)})
    )
