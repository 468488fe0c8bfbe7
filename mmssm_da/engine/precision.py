"""Training in bf16 where that is faster."""

import contextlib
from collections.abc import Iterator

import torch
from mmengine.optim import OptimWrapper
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
        device = next(model.parameters()).device
        precision = torch.autocast(device.type, torch.bfloat16) if has_fast_bf16(device) else contextlib.nullcontext()
        with super().optim_context(model), precision:
            yield
