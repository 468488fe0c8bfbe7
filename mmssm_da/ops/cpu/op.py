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
    'SymInt width, bool softplus, float alpha, bool hard'
)
# `torch.library.custom_op` would import the compiler stack on first use, which takes a second.
torch.library.define('mmssm_da::scan', f'({_PROBLEM}, bool keep_states) -> (Tensor, Tensor, Tensor)')
torch.library.define('mmssm_da::scan_backward', f'(Tensor d_y, Tensor starts, {_PROBLEM}) -> Tensor[]')


def cpu_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states."""
    keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in problem.tensors)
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

    d_u, d_delta = _empty_like(problem.u), _empty_like(problem.delta)
    d_z = None if problem.z is None else _empty_like(problem.z)
    d_params = starts.new_empty(batch, routes, problem.u.shape[1], size + 2)
    d_B, d_C = starts.new_empty(2, slabs, batch, length, routes, groups, size).movedim(3, -1)
    by_channel = {'y': d_y, 'u': d_u, 'delta': d_delta, 'params': d_params, 'z': d_z}
    gradients = Gradients(B=d_B.numpy(), C=d_C.numpy(), **{name: _grouped(x, groups) for name, x in by_channel.items()})
    run_backward(_inputs(problem, starts), gradients, slabs)

    d_A, d_D, d_bias = d_params[..., :size], d_params[..., size], d_params[..., size + 1]
    sums = [
        torch.sum(parts, 0, out=_empty_like(like))
        for parts, like in zip((d_A, d_B, d_C, d_D, d_bias), problem.tensors[2:], strict=False)
    ]
    return [grad.to(like.dtype) for grad, like in zip([d_u, d_delta, *sums, d_z], problem.tensors, strict=False)]  # type: ignore[union-attr]


def _inputs(problem: Problem, starts: Tensor) -> Inputs:
    _, routes, groups, size, length = problem.B.shape
    params = torch.cat([problem.A.float(), problem.D.float()[..., None], problem.delta_bias.float()[..., None]], -1)
    u, delta, packed, z = (_grouped(tensor, groups) for tensor in (problem.u, problem.delta, params, problem.z))
    B, C = (matrix.float().numpy(force=True) for matrix in (problem.B, problem.C))
    threshold = math.log2(problem.alpha) if problem.alpha else -math.inf
    places, columns = _routes(length // problem.width, problem.width, routes), np.arange(size + 2, dtype=np.int64)
    leak = 0.0 if problem.hard else 1.0
    return Inputs(
        u, delta, packed, B, C, z, starts.numpy(force=True), places, columns, problem.softplus, threshold, leak
    )


def _grouped(tensor: Tensor | None, groups: int) -> np.ndarray:
    """View (..., dim, n) as (..., groups, channels, n). Only a change of dtype copies."""
    if tensor is None:
        return np.empty((0, 0, 0, 0), np.float32)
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
    return [_empty_like(tensor).to(tensor.dtype) for tensor in Problem(*args).tensors]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[2], *inputs[:8])
    ctx.settings = inputs[8:-1]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_y: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
    gradients = [] if d_y is None else torch.ops.mmssm_da.scan_backward(d_y, *ctx.saved_tensors, *ctx.settings)
    return (*gradients, *[None] * (len(Problem._fields) + 1 - len(gradients)))


def _refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError('The CPU scan has no second derivative. Use float64 inputs, which have one.')


def _flops(u: torch.Size, delta: torch.Size, A: torch.Size, *_: Any, **__: Any) -> int:
    """Twice VMamba's count of multiply-adds, 9 L D N + L D, since torch counts each as two."""
    return 2 * math.prod(delta) * (9 * A[-1] + 1)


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
