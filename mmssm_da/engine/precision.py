"""Training in bf16 where that is faster."""

import contextlib
from collections.abc import Iterator

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from torch import nn


def has_fast_bf16(device: torch.device) -> bool:
    """Whether the hardware multiplies bf16 itself; emulating it is slower than fp32."""
    if device.type == 'cuda':
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == 'cpu' and torch.cpu._is_avx512_bf16_supported()


@OPTIM_WRAPPERS.register_module()
class FastOptimWrapper(OptimWrapper):
    """Trains under bf16 autocast on hardware that has bf16, and in fp32 elsewhere."""

    @contextlib.contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), training_precision(self, next(model.parameters()).device):
            yield


def training_precision(wrapper: OptimWrapper, device: torch.device) -> contextlib.AbstractContextManager:
    """The autocast under which ``wrapper`` runs a forward pass."""
    if isinstance(wrapper, AmpOptimWrapper):
        return torch.autocast(device.type, wrapper.cast_dtype)
    fast = isinstance(wrapper, FastOptimWrapper) and has_fast_bf16(device)
    return torch.autocast(device.type, torch.bfloat16) if fast else contextlib.nullcontext()
