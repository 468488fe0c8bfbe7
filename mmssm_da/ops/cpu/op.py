"""The op ``mmssm_da::scan``: it hands tensors to the Numba kernels as arrays."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from ..library import define_scan, empty_like
from ..problem import Problem
from ..routes import scan_routes
from .kernels import CHUNK, Gradients, Inputs
from .launch import run_backward, run_forward, thread_count
from .simd import LANES


def _scan(problem: Problem, keep_states: bool) -> tuple[Tensor, Tensor, Tensor]:
    batch, _, groups = problem.B.shape[:3]
    y = empty_like(problem.u)
    starts = y.new_empty(_starts_shape(problem) if keep_states else (0,) * 7)
    # Any split gives the same bits, so take the coarsest that loads all threads equally.
    slabs = min(thread_count() // math.gcd(thread_count(), batch * groups), _blocks(problem))
    suppressed = run_forward(_inputs(problem, starts), _grouped(y, groups), slabs)
    return y.to(problem.u.dtype), starts.new_full((), suppressed), starts if keep_states else starts.flatten()


def _scan_backward(problem: Problem, d_y: Tensor, starts: Tensor) -> list[Tensor]:
    if starts.data_ptr() % 64:
        starts = starts.clone()
    batch, routes, groups, size, length = problem.B.shape
    # The slabs' gradients of B and C are summed, so the split must not depend on the number of threads.
    blocks = _blocks(problem)
    slabs = min(-(-16 // max(batch * groups, 1)), max(blocks // 8 * 2, min(blocks, 2)))

    tensors, rank = problem.tensors, 0 if problem.step_weight is None else problem.step_weight.shape[2]
    d = {name: empty_like(tensors[name]) for name in ('u', 'z', *([] if rank else ['delta'])) if name in tensors}
    d_params = starts.new_empty(batch, routes, problem.u.shape[1], size + 2 + rank)
    d_rows = starts.new_empty(slabs, batch, length, routes, groups, 2 * size + rank)
    d_B, d_C, d_factor = d_rows.movedim(2, -1).split([size, size, rank], dim=4)
    gradients = Gradients(
        _grouped(d_y, groups),
        _grouped(d['u'], groups),
        _grouped(d.get('delta'), groups, ndim=5),
        d_factor.numpy(),
        _grouped(d_params, groups),
        d_B.numpy(),
        d_C.numpy(),
        _grouped(d.get('z'), groups),
    )
    run_backward(_inputs(problem, starts), gradients, slabs)

    # Each buffer is summed whole, which is much faster than summing its strided parts.
    d_A, d_D, d_bias, d_step_weight = d_params.sum(0).split([size, 1, 1, rank], dim=2)
    d_B, d_C, d_factor = (d_rows[0] if slabs == 1 else d_rows.sum(0)).movedim(1, -1).split([size, size, rank], dim=3)
    parts = {'A': d_A, 'B': d_B, 'C': d_C, 'D': d_D[..., 0], 'delta_bias': d_bias[..., 0]}
    if rank:
        parts |= {'delta': d_factor.sum(2), 'step_weight': d_step_weight}
    d |= {name: empty_like(tensors[name]).copy_(part) for name, part in parts.items()}
    return [d[name].to(tensor.dtype) for name, tensor in tensors.items()]


def _inputs(problem: Problem, starts: Tensor) -> Inputs:
    _, routes, groups, _, length = problem.B.shape
    params = [problem.A, problem.D[..., None], problem.delta_bias[..., None]]
    low_rank = problem.step_weight is not None
    packed = torch.cat([each.float() for each in (*params, problem.step_weight) if each is not None], -1)
    factor = problem.delta if low_rank else problem.delta[:, :, :0]
    return Inputs(
        u=_grouped(problem.u, groups),
        delta=_grouped(None if low_rank else problem.delta, groups, ndim=5),
        factor=factor.float()[:, :, None].expand(-1, -1, groups, -1, -1).numpy(force=True),
        params=_grouped(packed, groups),
        B=problem.B.float().numpy(force=True),
        C=problem.C.float().numpy(force=True),
        z=_grouped(problem.z, groups),
        starts=starts.numpy(force=True),
        routes=_routes(length // problem.width, problem.width, routes),
        columns=np.arange(packed.shape[2], dtype=np.int64),
        use_softplus=problem.softplus,
        threshold=math.log2(problem.alpha) if problem.alpha else -math.inf,
        leak=0.0 if problem.hard else 1.0,
    )


def _grouped(tensor: Tensor | None, groups: int, ndim: int = 4) -> np.ndarray:
    """View (..., dim, n) as (..., groups, channels, n). Only a change of dtype copies. None becomes empty."""
    if tensor is None:
        return np.empty((0,) * ndim, np.float32)
    array = tensor.float().numpy(force=True)
    return array.reshape(*array.shape[:-2], groups, array.shape[-2] // groups, array.shape[-1])


@functools.lru_cache(maxsize=32)
def _routes(height: int, width: int, count: int) -> np.ndarray:
    return scan_routes(height, width, count).numpy()


def _blocks(problem: Problem) -> int:
    return (problem.u.shape[1] // problem.B.shape[2] + LANES - 1) // LANES


def _starts_shape(problem: Problem) -> tuple[int, ...]:
    batch, routes, groups, size, length = problem.B.shape
    return batch, routes, groups, (length + CHUNK - 1) // CHUNK, _blocks(problem), size, LANES


cpu_scan = define_scan('scan', ['cpu'], _scan, _scan_backward, _starts_shape)
