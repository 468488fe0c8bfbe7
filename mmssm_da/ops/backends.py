"""Chooses what solves a scan."""

import functools
import os

import torch

from .chunked import chunked_scan
from .cpu import cpu_scan
from .gpu import triton_scan
from .mamba_ssm import mamba_ssm_scan
from .problem import Solver

BACKENDS: dict[str, Solver] = {
    'numba': cpu_scan,
    'triton': triton_scan,
    'mamba_ssm': mamba_ssm_scan,
    'pytorch': chunked_scan,
}


def choose_backend(device_type: str) -> tuple[str, str]:
    """The back end for tensors on such a device, and the reason if it is not the usual one.

    The variable ``MMSSM_DA_SCAN`` names another. One that is for GPUs leaves CPU tensors alone, and the reverse.
    """
    wanted = os.environ.get('MMSSM_DA_SCAN', '')
    if wanted and wanted not in BACKENDS:
        raise ValueError(f'MMSSM_DA_SCAN must be one of {", ".join(BACKENDS)}, not {wanted!r}.')
    interpreted = wanted == 'triton' and os.environ.get('TRITON_INTERPRET') == '1'
    if wanted == 'pytorch' or interpreted or (device_type == 'cuda' and wanted in ('triton', 'mamba_ssm')):
        return wanted, 'as MMSSM_DA_SCAN asks'
    if device_type == 'cpu':
        return 'numba', ''
    obstacle = _obstacle_to_triton() if device_type == 'cuda' else f'there is no kernel for {device_type}'
    return ('pytorch', f'because {obstacle}') if obstacle else ('triton', '')


# What `torch.compiler.assume_constant_result` does, without the second that importing the compiler takes.
choose_backend._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.cache
def _obstacle_to_triton() -> str:
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # It builds a small launcher, for which it needs a C compiler.
    except Exception as error:
        return f'Triton does not work here: {error!r}'
    return '' if torch.cuda.get_device_capability() >= (7, 0) else 'the GPU is too old for Triton'
