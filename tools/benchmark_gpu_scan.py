"""Time the Triton scan, forward and backward, beside mamba-ssm's if that can be imported. Each row is JSON.

Both sides start from channels-last bf16 maps and end in them, so each pays for its own layout changes. The floor is
the longer of two times: moving every input and result once at the measured copy rate, and two exponentials for each
state at 16 a clock on each multiprocessor. With no GPU it rehearses one tiny shape under Triton's interpreter.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from mmssm_da.measuring import Job, median_seconds, peak_bytes
from mmssm_da.ops import four_way_scan, selective_scan
from mmssm_da.ops.gpu import op
from mmssm_da.ops.mamba_ssm import load_mamba_ssm

GPU = torch.cuda.is_available()
# (routes, batch, height, width, channels, state)
DAMAMBA = [(1, 1, 25, 25, 512, 16), (1, 4, 25, 25, 512, 16), (1, 2, 40, 80, 512, 16), (1, 4, 80, 160, 256, 16)]
DAMAMBA += [(1, 2, 100, 100, 256, 16), (1, 1, 128, 256, 256, 16)]
VMAMBA = [(4, batch, 56 >> k, 56 >> k, 192 << k, state) for batch in (48, 128) for state in (1, 16) for k in range(4)]
REHEARSAL = [(1, 1, 1, 2, 2, 2), (4, 1, 1, 2, 2, 1)]
NEIGHBOURS: list[dict[str, int]] = [{}, {'segment': 32}, {'segment': 128}, {'tile': 256}, {'warps': 2}, {'warps': 4}]
NEIGHBOURS += [{'widest_block': 64}, {'busy': 1024}, {'busy': 16384}]


def make_job(shape: tuple[int, ...]) -> tuple[Job, int]:
    """A step of the scan, and the bytes that it must move."""
    routes, batch, height, width, dim, state = shape
    device, dtype = ('cuda', torch.bfloat16) if GPU else ('cpu', torch.float32)

    def maps(*inner: int) -> torch.Tensor:
        return torch.randn(batch, height, width, *inner, device=device, dtype=dtype)

    A = -torch.arange(1.0, state + 1, device=device).repeat(routes * dim, 1)
    D, bias = torch.ones(routes * dim, device=device), torch.full((routes * dim,), -4.0, device=device)
    if routes == 4:
        inputs, d_y = [maps(dim), maps(4, dim), A, maps(4, state), maps(4, state), D, bias], maps(dim)
    else:
        u, delta, z, d_y, B, C = (maps(size).flatten(1, 2).mT for size in (dim, dim, dim, dim, state, state))
        inputs = [u, delta, A, B, C, D, z, bias]
    leaves: list[Any] = [tensor.requires_grad_() for tensor in inputs]

    def job() -> object:
        y = four_way_scan(*leaves)[0] if routes == 4 else selective_scan(*leaves, delta_softplus=True)  # type: ignore[misc]
        return y, *torch.autograd.grad(y, leaves, d_y)

    return job, 3 * sum(tensor.nbytes for tensor in inputs) + 2 * d_y.nbytes


def on(backend: str, job: Job) -> object:
    with patch.dict(os.environ, MMSSM_DA_SCAN=backend):
        return job()


def floor_rates() -> tuple[float, float]:
    """Bytes and exponentials a second."""
    block = torch.empty(1 << 30, dtype=torch.uint8, device='cuda')
    card = torch.cuda.get_device_properties(0)
    return 2 * block.nbytes / median_seconds([block.clone], 0.1)[0], 16e3 * card.multi_processor_count * card.clock_rate


def compare(shapes: Sequence[tuple[int, ...]]) -> Iterator[dict[str, Any]]:
    backends, ratios = ['triton'], []
    with contextlib.suppress(ImportError):
        load_mamba_ssm()
        backends += ['mamba_ssm'] * GPU
    rates = floor_rates() if GPU else None
    for shape in shapes:
        job, traffic = make_job(shape)
        jobs: list[Any] = [partial(on, backend, job) for backend in backends]
        seconds, row = median_seconds(jobs, 0.2), dict[str, Any](shape=shape)
        for backend, each, time in zip(backends, jobs, seconds, strict=True):
            row |= {f'{backend} ms': round(time * 1e3, 3), f'{backend} MB': round(peak_bytes(each, GPU) / 1e6)}
        if rates:
            floor = max(traffic / rates[0], 2 * torch.Size(shape).numel() / rates[1])
            row['times the floor'] = round(seconds[0] / floor, 1)
        if len(jobs) == 2:
            ours, theirs = (each()[0].float() for each in jobs)
            ratios.append(seconds[1] / seconds[0])
            row |= {'speed-up': round(ratios[-1], 2), 'difference': f'{(ours - theirs).norm() / theirs.norm():.0e}'}
        yield row
    if ratios:
        yield {'shape': 'geometric mean', 'speed-up': round(statistics.geometric_mean(ratios), 2)}


def tune(shapes: Sequence[tuple[int, ...]]) -> Iterator[dict[str, Any]]:
    jobs = {f'{shape} ms': partial(on, 'triton', make_job(shape)[0]) for shape in shapes}
    for change in NEIGHBOURS:
        with patch.object(op, 'TUNING', op.TUNING._replace(**change)):
            seconds = median_seconds(list(jobs.values()), 0.05)
        yield {'change': str(change)} | {name: round(time * 1e3, 3) for name, time in zip(jobs, seconds, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--tune', action='store_true', help="time the neighbours of the kernels' settings instead")
    args = parser.parse_args()
    if not GPU and 'TRITON_INTERPRET' not in os.environ:  # Triton has already read it, so start again.
        os.execve(sys.executable, sys.orig_argv, os.environ | {'TRITON_INTERPRET': '1'})
    print(torch.cuda.get_device_name() if GPU else 'No GPU', torch.__version__)
    if args.tune:
        rows = tune([DAMAMBA[3], VMAMBA[0], VMAMBA[4]] if GPU else REHEARSAL[:1])
    else:
        rows = compare(DAMAMBA + VMAMBA if GPU else REHEARSAL)
    for row in rows:
        print(json.dumps(row), flush=True)


if __name__ == '__main__':
    main()
