"""Rewrites a model for inference alone. It can be neither trained nor saved afterwards."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from mmssm_da.engine.precision import has_fast_bf16

_ACTIVATIONS = {nn.SiLU: 'swish', nn.ReLU: 'relu', type(None): 'none'}


@torch.no_grad()
def fold(model: nn.Module) -> None:
    """Fold BatchNorm and constant text into the convolutions before them. Results change only by rounding."""
    for module in list(model.modules()):
        if hasattr(module, 'fold'):
            module.fold()  # type: ignore[operator]
        for conv, norm in _conv_then_norm(module):
            if type(getattr(module, conv)) is nn.Conv2d and type(getattr(module, norm, None)) is nn.BatchNorm2d:
                setattr(module, conv, fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm)))
                setattr(module, norm, nn.Identity())


@torch.no_grad()
def accelerate(model: Any, bf16: bool = True) -> None:
    """Fold, go channels-last, and use bf16 if the hardware has it. Scores and boxes are still decoded in fp32."""
    fold(model.eval())
    model.requires_grad_(False).to(memory_format=torch.channels_last)
    device = next(model.parameters()).device
    dtype = torch.bfloat16 if bf16 and has_fast_bf16(device) else torch.float32
    # A YOLO head is a fair share of the time, and is plain convolutions.
    head = getattr(getattr(model, 'bbox_head', None), 'head_module', None)
    blocks = [getattr(model, name, None) for name in ('backbone', 'neck', 'oa_ssm')]
    for block in filter(lambda each: each is not None, blocks):
        _fuse(block, dtype)
        for module in block.modules():  # type: ignore[union-attr]
            if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear):
                module.to(dtype)
    if head is not None:
        _fuse(head, dtype)
        for module in head.modules():
            if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    model.extract_feat = functools.partial(_extract, model.extract_feat, dtype)


def _extract(extract_feat: Callable[..., Any], dtype: torch.dtype, images: Tensor) -> tuple[Tensor, ...]:
    with torch.autocast(images.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        features = extract_feat(images.contiguous(memory_format=torch.channels_last))
    return tuple(level.float() for level in features)


def _conv_then_norm(module: nn.Module) -> list[tuple[str, str]]:
    """The names of children of which the second is known to be all that reads the first."""
    if isinstance(module, ConvModule):
        return [('conv', module.norm_name)] if module.with_norm and module.order[:2] == ('conv', 'norm') else []
    if type(module) is nn.Sequential:
        return list(itertools.pairwise(module._modules))
    if type(module).__module__.endswith('.resnet') and type(module).__name__ in ('BasicBlock', 'Bottleneck'):
        return [(f'conv{index}', f'bn{index}') for index in (1, 2, 3) if hasattr(module, f'conv{index}')]
    return []


def _fuse(parent: Any, dtype: torch.dtype) -> None:
    for name, child in parent.named_children():
        if (
            type(child) is ConvModule
            and child.order == ('conv', 'norm', 'act')
            and type(child.conv) is nn.Conv2d
            and child.conv.weight.is_cpu
            and torch.backends.mkldnn.is_available()
            and not child.with_explicit_padding
            and isinstance(child.norm, nn.Identity | None)
            and type(getattr(child, 'activate', None)) in _ACTIVATIONS
        ):
            setattr(parent, name, _FusedConv(child, dtype))
        else:
            _fuse(child, dtype)


class _FusedConv(nn.Module):
    """A convolution and its activation as one oneDNN call, with the weights packed once and not on every call."""

    def __init__(self, module: ConvModule, dtype: torch.dtype) -> None:
        super().__init__()
        conv = module.conv
        self.dtype, self.activation = dtype, _ACTIVATIONS[type(getattr(module, 'activate', None))]
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.plain = conv.weight.to(dtype)
        self.bias = None if conv.bias is None else conv.bias.to(dtype)
        self.packed: Tensor | None = None

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(self.dtype).contiguous(memory_format=torch.channels_last)
        if self.packed is None:  # The best packing depends on the input's size. Any is right for every size.
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.plain, *self.geometry, features.shape)
            del self.plain
        return torch.ops.mkldnn._convolution_pointwise(
            features, self.packed, self.bias, *self.geometry, self.activation, [], ''
        )
