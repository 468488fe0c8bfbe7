"""The scan in standard ONNX operators. ``Scan`` nodes walk the tokens, so the graph does not grow with them."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from . import onnx_loops
from .backends import BACKENDS
from .problem import Problem
from .routes import scan_routes

OPSET = 18


@contextlib.contextmanager
def exportable_scan() -> Iterator[dict[Callable, Callable]]:
    """Inside, scans can be traced but not run. It gives the ``custom_translation_table`` of ``torch.onnx.export``."""
    with patch.dict(BACKENDS, dict.fromkeys(BACKENDS, _onnx_scan)):
        ops = torch.ops.mmssm_da
        yield {ops.onnx_by_token.default: onnx_loops.by_token, ops.onnx_by_line.default: onnx_loops.by_line}


def _onnx_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    if problem.B.shape[2] > 1:
        raise ValueError('A scan with grouped B and C cannot be exported.')
    y = _one_route(problem) if len(problem.A) == 1 else _four_routes(problem)
    y = y + problem.u.mT * problem.D.sum(0)
    return (y if problem.z is None else y * F.silu(problem.z.mT)).mT, y.new_zeros(())


def _one_route(problem: Problem) -> Tensor:
    u, step, B, C = (
        x.permute(2, 0, 1) for x in (problem.u, problem.delta[:, 0], problem.B[:, 0, 0], problem.C[:, 0, 0])
    )
    step = step + problem.delta_bias
    step = _softplus(step) if problem.softplus else step
    y = _by_token(problem.A[0].T, step[..., None, :], (step * u)[..., None, :], B[..., None], C[..., None, :])
    return y.squeeze(2).transpose(0, 1)


def _four_routes(problem: Problem) -> Tensor:
    """Each route is cut into lines. With one state, a token is too little work for a loop, so all lines go at once."""
    batch, routes, _, size, length = problem.B.shape
    by_line = size == 1 or problem.alpha > 0
    order = scan_routes(length // problem.width, problem.width, routes).T
    order = order.unflatten(0, (-1, problem.width)).transpose(0, 1).flatten(0, 1) if by_line else order
    pixels = order[:, None] + torch.arange(batch)[:, None] * length

    def by_step(tensor: Tensor) -> Tensor:
        """(batch, 1 or routes, n, length) -> (length, batch, routes, n), by copying whole rows."""
        rows = pixels if tensor.shape[1] == 1 else pixels * routes + torch.arange(routes)
        return F.embedding(rows, tensor.movedim(3, 1).flatten(0, 2))

    u, step, B, C = map(by_step, (problem.u[:, None], problem.delta, problem.B[:, :, 0], problem.C[:, :, 0]))
    if problem.step_weight is None:
        step = step + problem.delta_bias
    else:  # As one product, so that its result is already in this layout.
        weight = torch.block_diag(*problem.step_weight)
        step = F.linear(step.flatten(2), weight, problem.delta_bias.flatten()).unflatten(2, (routes, -1))
    step, u = step[..., None, :], u[..., None, :]
    if by_line:
        lines = (x.unflatten(0, (problem.width, -1)) for x in (step, u, B[..., None], C[..., None]))
        alpha, leak = torch.tensor(problem.alpha or -1.0), torch.tensor(float(not problem.hard))
        y = _by_line(problem.A.mT, *lines, alpha, leak).flatten(0, 1)
    else:
        step = _softplus(step)
        y = _by_token(problem.A.mT, step, step * u, B[..., None], C[..., None, :])
    y = (y.squeeze(3) if y.shape[3] == 1 else y.sum(3)).flatten(0, 2)
    steps = torch.zeros_like(order).scatter(0, order, torch.arange(length)[:, None].expand_as(order))
    rows = (steps * batch + torch.arange(batch)[:, None, None]) * routes + torch.arange(routes)
    return functools.reduce(torch.add, (F.embedding(each, y) for each in rows.unbind(2)))


def _softplus(raw: Tensor) -> Tensor:
    """ONNX Runtime's own is not vectorised."""
    return torch.maximum((raw.clamp(max=20).exp() + 1).log(), raw)


@torch.library.custom_op('mmssm_da::onnx_by_token', mutates_args=())
def _by_token(A: Tensor, step: Tensor, drive: Tensor, B: Tensor, C: Tensor) -> Tensor:
    raise RuntimeError('This op only stands for `onnx_loops.by_token`.')


@torch.library.custom_op('mmssm_da::onnx_by_line', mutates_args=())
def _by_line(A: Tensor, raw: Tensor, u: Tensor, B: Tensor, C: Tensor, alpha: Tensor, leak: Tensor) -> Tensor:
    raise RuntimeError('This op only stands for `onnx_loops.by_line`.')


_by_token.register_fake(lambda A, step, *_: step.new_empty(step.shape))
_by_line.register_fake(lambda A, raw, *_: raw.new_empty(*raw.shape[:3], *A.shape))
