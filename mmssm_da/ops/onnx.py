"""The scan in standard ONNX operators. One ``Scan`` node walks the tokens, so the graph does not grow with them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from onnxscript import FLOAT, graph, script
from onnxscript import opset18 as op
from torch import Tensor

from .backends import BACKENDS
from .problem import Problem
from .routes import scan_routes

OPSET = 18
_Floats: Any = FLOAT[...]  # of any shape


@contextlib.contextmanager
def exportable_scan() -> Iterator[dict[Callable, Callable]]:
    """Inside, scans can be traced but not run. It gives the ``custom_translation_table`` of ``torch.onnx.export``."""
    with patch.dict(BACKENDS, dict.fromkeys(BACKENDS, _onnx_scan)):
        ops = torch.ops.mmssm_da
        yield {ops.recur.default: _recur_in_onnx, ops.recur_and_read.default: _recur_and_read_in_onnx}


def _onnx_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    batch, routes, groups, size, length = problem.B.shape
    if groups > 1:
        raise ValueError('A scan with grouped B and C cannot be exported.')
    order = scan_routes(length // problem.width, problem.width, routes).T if routes > 1 else None
    pixels = None if order is None else order[:, None] + torch.arange(batch)[:, None] * length

    def by_step(tensor: Tensor) -> Tensor:
        """(batch, 1 or routes, n, length) -> (length, batch, routes, n), by copying whole rows."""
        if pixels is None:
            return tensor.permute(3, 0, 1, 2)
        rows = pixels if tensor.shape[1] == 1 else pixels * routes + torch.arange(routes)
        return F.embedding(rows, tensor.movedim(3, 1).flatten(0, 2))

    u, step, B, C = map(by_step, (problem.u[:, None], problem.delta, problem.B[:, :, 0], problem.C[:, :, 0]))
    if problem.step_weight is not None:  # As one product, so that its result is already in this layout.
        weight = torch.block_diag(*problem.step_weight)
        step = F.linear(step.flatten(2), weight, problem.delta_bias.flatten()).unflatten(2, (routes, -1))
    else:
        step = step + problem.delta_bias
    if problem.softplus:  # ONNX Runtime's Softplus is not vectorised.
        step = torch.maximum((step.clamp(max=20).exp() + 1).log(), step)

    A = problem.A.mT
    if size == 1 or problem.alpha:
        decay = (step[..., None, :] * A).exp()
        readout = _recur(decay, (step * u)[..., None, :] * B[..., None]) * C[..., None]
        if problem.alpha:
            kept = (decay > problem.alpha).to(decay.dtype)
            readout = readout * (kept if problem.hard else torch.maximum(kept, decay))
        y = readout[..., 0, :] if size == 1 else readout.sum(3)
    else:
        y = _recur_and_read(A, step[..., None, :], (step * u)[..., None, :], B[..., None], C[..., None, :])[..., 0, :]

    if order is None:
        y = y[:, :, 0].transpose(0, 1)
    else:
        steps = torch.zeros_like(order).scatter(0, order, torch.arange(length)[:, None].expand_as(order))
        rows = (steps * batch + torch.arange(batch)[:, None, None]) * routes + torch.arange(routes)
        y = sum(F.embedding(each, y.flatten(0, 2)) for each in rows.unbind(2))
    y = y + problem.u.mT * problem.D.sum(0)
    return (y if problem.z is None else y * F.silu(problem.z.mT)).mT, y.new_zeros(())


@torch.library.custom_op('mmssm_da::recur', mutates_args=())
def _recur(decay: Tensor, inflow: Tensor) -> Tensor:
    """``h[t] = decay[t] h[t - 1] + inflow[t]`` along axis 0."""
    raise RuntimeError('This op only stands for an ONNX node.')


@torch.library.custom_op('mmssm_da::recur_and_read', mutates_args=())
def _recur_and_read(A: Tensor, step: Tensor, drive: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """The same with each token's (..., state, dim) terms made inside the loop, where they stay in the cache."""
    raise RuntimeError('This op only stands for an ONNX node.')


_recur.register_fake(lambda decay, inflow: decay.new_empty(decay.shape))
_recur_and_read.register_fake(lambda A, step, drive, B, C: step.new_empty(step.shape))


@script()
def _recur_in_onnx(decay: _Floats, inflow: _Floats) -> _Floats:
    @graph()
    def token(state: _Floats, decay_t: _Floats, inflow_t: _Floats):  # type: ignore[no-untyped-def]  # noqa: ANN202
        after = op.Add(op.Mul(decay_t, state), inflow_t)
        return after, op.Identity(after)

    start = op.ConstantOfShape(op.Shape(decay, start=1))
    _last, states = op.Scan(start, decay, inflow, body=token, num_scan_inputs=2)
    return states


@script()
def _recur_and_read_in_onnx(A: _Floats, step: _Floats, drive: _Floats, B: _Floats, C: _Floats) -> _Floats:
    @graph()
    def token(state: _Floats, step_t: _Floats, drive_t: _Floats, B_t: _Floats, C_t: _Floats):  # type: ignore[no-untyped-def]  # noqa: ANN202
        after = op.Add(op.Mul(op.Exp(op.Mul(step_t, A)), state), op.Mul(B_t, drive_t))
        return after, op.MatMul(C_t, after)

    start = op.ConstantOfShape(op.Concat(op.Shape(step, start=1, end=2), op.Shape(A), axis=0))
    _last, outputs = op.Scan(start, step, drive, B, C, body=token, num_scan_inputs=4)
    return outputs
