"""Makes a pair of kernels a ``torch.library`` op, with autograd, fake tensors and a FLOP formula."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .problem import Problem, Solver, expect_shape

if torch.__version__ < '2.6':  # An install beside an existing OpenMMLab does not check this.
    raise ImportError(f'mmssm_da needs torch 2.6 or later, but {torch.__version__} is installed.')

_PROBLEM = (
    'Tensor u, Tensor delta, Tensor A, Tensor B, Tensor C, Tensor D, Tensor delta_bias, Tensor? z, '
    'Tensor? step_weight, SymInt width, bool softplus, float alpha, bool hard'
)


def define_scan(
    name: str,
    devices: list[str],
    forward: Callable[[Problem, bool], tuple[Tensor, Tensor, Tensor]],
    backward: Callable[[Problem, Tensor, Tensor], list[Tensor]],
    starts_shape: Callable[[Problem], tuple[int, ...]],
) -> Solver:
    """Define ``mmssm_da::NAME`` and ``mmssm_da::NAME_backward``. Every result is laid out as ``empty_like`` says.

    Args:
        forward: Takes whether to keep states. It returns the output, the suppressed count, and the states from which
            the backward pass replays: of ``starts_shape`` if kept, and else flat and empty.
        backward: Takes the output's gradient and those states. It returns a gradient for each given tensor.
    """

    def run(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
        problem = Problem(*args[:-1])
        problem.check()
        return forward(problem, args[-1])

    def run_backward(d_y: Tensor, starts: Tensor, *args: Any) -> list[Tensor]:
        problem = Problem(*args)
        problem.check()
        expect_shape('d_y', d_y, problem.u.shape)
        expect_shape('starts', starts, starts_shape(problem))
        return backward(problem, d_y, starts.float().contiguous())

    def fake(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
        problem = Problem(*args[:-1])
        starts = problem.u.new_empty(starts_shape(problem) if args[-1] else (0,), dtype=torch.float32)
        return empty_like(problem.u, problem.u.dtype), starts.new_empty(()), starts

    def differentiate(ctx: Any, d_y: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        starts, *tensors = ctx.saved_tensors
        gradients = iter(() if d_y is None else backward_op(d_y, starts, *tensors, *ctx.settings))
        return *(None if each is None else next(gradients, None) for each in tensors), *[None] * (len(ctx.settings) + 1)

    def solve(problem: Problem) -> tuple[Tensor, Tensor]:
        keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in problem.tensors.values())
        y, suppressed, _ = forward_op(*problem, keep_states)
        return y, suppressed

    # `torch.library.custom_op` would import the compiler stack on first use, which takes a second.
    first, second = f'mmssm_da::{name}', f'mmssm_da::{name}_backward'
    torch.library.define(first, f'({_PROBLEM}, bool keep_states) -> (Tensor, Tensor, Tensor)')
    torch.library.define(second, f'(Tensor d_y, Tensor starts, {_PROBLEM}) -> Tensor[]')
    forward_op, backward_op = (getattr(torch.ops.mmssm_da, each) for each in (name, f'{name}_backward'))
    torch.library.impl(first, devices, run)
    torch.library.impl(second, devices, run_backward)
    torch.library.register_fake(first, fake)
    torch.library.register_fake(second, _fake_backward)
    torch.library.register_autograd(first, differentiate, setup_context=_save)
    torch.library.register_autograd(second, _refuse_second_derivative)
    register_flop_formula(forward_op)(_flops)
    register_flop_formula(backward_op)(_backward_flops)
    return solve


def empty_like(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A tensor whose tokens (the last axis) are outermost in memory if they are so in ``tensor``."""
    if tensor.ndim < 3 or tensor.stride(-1) == 1:
        return tensor.new_empty(tensor.shape, dtype=dtype)
    batch, *inner, length = tensor.shape
    return tensor.new_empty((batch, length, *inner), dtype=dtype).movedim(1, -1)


def _fake_backward(d_y: Tensor, starts: Tensor, *args: Any) -> list[Tensor]:
    return [empty_like(tensor, tensor.dtype) for tensor in Problem(*args).tensors.values()]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[2], *inputs[:9])
    ctx.settings = inputs[9:-1]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError("The scan's kernels have no second derivative. Use float64 inputs, which have one.")


def _flops(*args: Any, **options: Any) -> int:
    """VMamba's count of multiply-adds, 9 L D N + L D, and the step's projection. torch counts each as two."""
    shapes: Any = Problem(*args[: len(Problem._fields)])
    routes, _, size = shapes.A
    rank = 0 if shapes.step_weight is None else shapes.step_weight[2]
    return 2 * routes * math.prod(shapes.u) * (9 * size + 1 + rank)


def _backward_flops(d_y: torch.Size, starts: torch.Size, *args: Any, **_: Any) -> int:
    return 2 * _flops(*args)
