"""Keeps the CPU's memory warm between steps."""

import ctypes
import platform

from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning tensors of up to 32 MB to the system, only to fault them in again next step."""
    if platform.libc_ver()[0] == 'glibc':
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@HOOKS.register_module()
class KeepMemoryHook(Hook):
    """Calls ``keep_freed_memory`` when the model runs on the CPU."""

    def before_run(self, runner: Runner) -> None:
        if get_device() == 'cpu':
            keep_freed_memory()
