"""The public scans: each checks its arguments, states them as a ``Problem`` and picks a back end."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .backends import BACKENDS, choose_backend
from .problem import Problem, expect_shape


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    return_last_state: bool = False,
) -> Any:
    """Mamba's selective scan, with the shapes and meaning of mamba-ssm's ``selective_scan_fn``.

    With ``step = softplus(delta + delta_bias)``, it computes ``h[t] = exp(step[t] A) h[t-1] + step[t] B[t] u[t]``
    and returns ``(C[t] . h[t] + D u[t]) silu(z[t])``.

    Args:
        u, delta, z: (batch, dim, length), with any strides.
        A: (dim, state), with a state size of at most 256.
        B, C: (batch, state, length), (batch, groups, state, length), or a constant (dim, state).
        D, delta_bias: (dim,).

    Returns:
        (batch, dim, length) in the dtype of ``u``; channels-last in memory if ``u`` is. With
        ``return_last_state``, also the final (batch, dim, state), which has no gradient.
    """
    _expect_axes('u', u, 'batch', 'dim', 'length')
    _expect_axes('A', A, 'dim', 'state')
    batch, dim, length = u.shape
    state = A.shape[1]
    expect_shape('delta', delta, u.shape)
    expect_shape('A', A, (dim, state))

    def grouped(name: str, matrix: Tensor) -> Tensor:
        if matrix.ndim == 2:
            expect_shape(name, matrix, (dim, state))
            return matrix[None, :, :, None].expand(batch, -1, -1, length)
        if matrix.ndim == 4:
            expect_shape(name, matrix, (batch, max(matrix.shape[1], 1), state, length))
            return matrix
        expect_shape(name, matrix, (batch, state, length))
        return matrix[:, None]

    B, C = grouped('B', B), grouped('C', C)
    if B.shape[1] != C.shape[1]:
        groups = math.lcm(B.shape[1], C.shape[1])
        B, C = (matrix.repeat_interleave(groups // matrix.shape[1], dim=1) for matrix in (B, C))
    D, delta_bias = _per_route('D', D, u, 1, dim), _per_route('delta_bias', delta_bias, u, 1, dim)
    problem = Problem(
        u, delta[:, None], A[None], B[:, None], C[:, None], D, delta_bias, z, None, length, delta_softplus
    )
    y = _solve(problem)[0]
    return (y, _last_state(problem)) if return_last_state else y


def four_way_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    delta_bias: Tensor | None = None,
    *,
    step_weight: Tensor | None = None,
    alpha: float = 0.0,
    hard: bool = False,
) -> tuple[Tensor, Tensor]:
    """Scan one channels-last map along the four ``scan_routes`` and sum the results, with no reordered copy.

    Every input is in pixel order, and the step size always goes through softplus.

    Args:
        u: (batch, height, width, dim).
        delta: (batch, height, width, 4, dim), or (batch, height, width, 4, rank) with a ``step_weight``.
        A: (4 * dim, state).
        B, C: (batch, height, width, 4, state).
        D, delta_bias: (4 * dim,).
        step_weight: (4, dim, rank). It projects ``delta`` inside the scan, which saves its time and memory.
        alpha: Hidden state suppressing (DGMamba, Eq. 3): a state whose decay ``exp(step A)`` is at most
            ``alpha`` is read out multiplied by that decay. 0 turns it off.
        hard: Multiply such states by 0 instead.

    Returns:
        The sum, shaped like ``u``, and the fraction of states that were suppressed.
    """
    _expect_axes('u', u, 'batch', 'height', 'width', 'dim')
    _expect_axes('A', A, '4 * dim', 'state')
    batch, height, width, dim = u.shape
    state = A.shape[1]
    expect_shape('delta', delta, (batch, height, width, 4, dim if step_weight is None else step_weight.shape[-1]))
    expect_shape('A', A, (4 * dim, state))
    expect_shape('B', B, (batch, height, width, 4, state))
    expect_shape('C', C, B.shape)
    u, delta, B, C = (tensor.flatten(1, 2).movedim(1, -1) for tensor in (u, delta, B, C))
    D, delta_bias = _per_route('D', D, u, 4, dim), _per_route('delta_bias', delta_bias, u, 4, dim)
    A = A.unflatten(0, (4, dim))
    y, suppressed = _solve(
        Problem(u, delta, A, B[:, :, None], C[:, :, None], D, delta_bias, None, step_weight, width, True, alpha, hard)
    )
    return y.mT.unflatten(1, (height, width)), suppressed / max(4 * u.numel() * state, 1)


def _solve(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states."""
    problem.check()
    exact = problem.u.dtype == torch.float64
    return BACKENDS['pytorch' if exact else choose_backend(problem.u.device.type)[0]](problem)


@torch.no_grad()
def _last_state(problem: Problem) -> Tensor:
    """Scan again with one more token for each state: its step of 0 holds the state still, and its C picks one out."""
    size, dtype = problem.A.shape[2], torch.promote_types(problem.u.dtype, torch.float32)
    step = problem.delta.to(dtype) + problem.delta_bias[..., None]
    step = F.softplus(step) if problem.softplus else step
    u, step, B, C = (F.pad(x.to(dtype), (0, size)) for x in (problem.u, step, problem.B, problem.C))
    C[..., -size:] = torch.eye(size, device=C.device)
    zeros = torch.zeros_like(problem.D)
    return _solve(Problem(u, step, problem.A, B, C, zeros, zeros, None, None, u.shape[2]))[0][..., -size:].clone()


def _expect_axes(name: str, tensor: Tensor, *axes: str) -> None:
    if tensor.ndim != len(axes):
        raise ValueError(f'{name} must have shape ({", ".join(axes)}), not {tuple(tensor.shape)}.')


def _per_route(name: str, vector: Tensor | None, u: Tensor, routes: int, dim: int) -> Tensor:
    expect_shape(name, vector, (routes * dim,))
    return torch.zeros(routes, dim, device=u.device) if vector is None else vector.unflatten(0, (routes, dim))
