"""``AmpOptimWrapper`` refuses to run without a GPU, though mmengine's autocast supports bf16 on CPU."""

import functools
from typing import Any

import torch


def repair(module: Any) -> None:
    from mmengine.device import get_device

    if get_device() == 'cpu':
        module.is_cuda_available = lambda: True  # It is used only for that refusal.
        module.GradScaler = functools.partial(torch.amp.GradScaler, 'cpu', enabled=False)  # bf16 needs no scaling.
