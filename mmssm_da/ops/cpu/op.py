"""The ``torch.library`` ops ``mmssm_da::scan`` and ``mmssm_da::scan_backward``."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..problem import Problem, expect_shape
from ..routes import scan_routes
from .kernels import CHUNK, Gradients, Inputs
from .launch import run_backward, run_forward, thread_count
from .simd import LANES

_PROBLEM = (
    'Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor D, Tensor delta_bias, Tensor? z, '
    'Tensor? step_weight, SymInt width, bool softplus, float alpha, bool hard'
)
# `torch.library.custom_op` would import the compiler stack on first use, which takes a second.
torch.library.define('mmssm_da::scan', f'({_PROBLEM}, bool keep_states) -> (Tensor, Tensor, Tensor)')
torch.library.define('mmssm_da::scan_backward', f'(Tensor d_y, Tensor starts, {_PROBLEM}) -> Tensor[]')


def cpu_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states."""
    keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in problem.tensors.values())
    y, suppressed, _ = torch.ops.mmssm_da.scan(*problem, keep_states)
    return y, suppressed


def _scan(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    problem = Problem(*args[:-1])
    problem.check()
    batch, _, groups = problem.B.shape[:3]
    y, starts = _empty_like(problem.u), _empty_starts(problem, args[-1])
    # Any split gives the same bits, so take the coarsest that loads all threads equally.
    slabs = min(thread_count() // math.gcd(thread_count(), batch * groups), _blocks(problem))
    suppressed = run_forward(_inputs(problem, starts), _grouped(y, groups), slabs)
    return y.to(problem.u.dtype), starts.new_full((), suppressed), starts


def _scan_backward(d_y: Tensor, starts: Tensor, *args: Any) -> list[Tensor]:
    problem = Problem(*args)
    problem.check()
    expect_shape('d_y', d_y, problem.u.shape)
    expect_shape('starts', starts, _starts_shape(problem))
    starts = starts.float().contiguous()
    if starts.data_ptr() % 64:
        starts = starts.clone()
    batch, routes, groups, size, length = problem.B.shape
    # The slabs' gradients of B and C are summed, so the split must not depend on the number of threads.
    blocks = _blocks(problem)
    slabs = min(-(-16 // max(batch * groups, 1)), max(blocks // 8 * 2, min(blocks, 2)))

    tensors, rank = problem.tensors, 0 if problem.step_weight is None else problem.step_weight.shape[2]
    d = {name: _empty_like(tensors[name]) for name in ('u', 'z', *([] if rank else ['delta'])) if name in tensors}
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
    d |= {name: _empty_like(tensors[name]).copy_(part) for name, part in parts.items()}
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


def _empty_starts(problem: Problem, keep_states: bool) -> Tensor:
    return problem.u.new_empty(_starts_shape(problem) if keep_states else (0,) * 7, dtype=torch.float32)


def _empty_like(tensor: Tensor) -> Tensor:
    """A float32 tensor whose tokens (the last axis) are outermost in memory if they are so in ``tensor``."""
    if tensor.ndim < 3 or tensor.stride(-1) == 1:
        return tensor.new_empty(tensor.shape, dtype=torch.float32)
    batch, *inner, length = tensor.shape
    return tensor.new_empty((batch, length, *inner), dtype=torch.float32).movedim(1, -1)


def _fake_scan(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    problem = Problem(*args[:-1])
    starts = _empty_starts(problem, args[-1])
    return _empty_like(problem.u).to(problem.u.dtype), starts.new_empty(()), starts


def _fake_scan_backward(d_y: Tensor, starts: Tensor, *args: Any) -> list[Tensor]:
    return [_empty_like(tensor).to(tensor.dtype) for tensor in Problem(*args).tensors.values()]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[2], *inputs[:9])
    ctx.settings = inputs[9:-1]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_y: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    starts, *tensors = ctx.saved_tensors
    gradients = iter(() if d_y is None else torch.ops.mmssm_da.scan_backward(d_y, starts, *tensors, *ctx.settings))
    return *(None if tensor is None else next(gradients, None) for tensor in tensors), *[None] * (len(ctx.settings) + 1)


def _refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError('The CPU scan has no second derivative. Use float64 inputs, which have one.')


def _flops(*args: Any, **options: Any) -> int:
    """VMamba's count of multiply-adds, 9 L D N + L D, and the step's projection. torch counts each as two."""
    shapes: Any = Problem(*args[: len(Problem._fields)])
    routes, _, size = shapes.A
    rank = 0 if shapes.step_weight is None else shapes.step_weight[2]
    return 2 * routes * math.prod(shapes.u) * (9 * size + 1 + rank)


def _backward_flops(d_y: torch.Size, starts: torch.Size, *args: Any, **_: Any) -> int:
    return 2 * _flops(*args)


torch.library.impl('mmssm_da::scan', 'cpu', _scan)
torch.library.impl('mmssm_da::scan_backward', 'cpu', _scan_backward)
torch.library.register_fake('mmssm_da::scan', _fake_scan)
torch.library.register_fake('mmssm_da::scan_backward', _fake_scan_backward)
torch.library.register_autograd('mmssm_da::scan', _differentiate, setup_context=_save)
torch.library.register_autograd('mmssm_da::scan_backward', _refuse_second_derivative)
register_flop_formula(torch.ops.mmssm_da.scan)(_flops)
register_flop_formula(torch.ops.mmssm_da.scan_backward)(_backward_flops)
