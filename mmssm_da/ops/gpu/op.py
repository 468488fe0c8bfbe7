"""The op ``mmssm_da::triton_scan``: it sizes the programs and buffers, and launches the kernels."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..library import define_scan, empty_like
from ..problem import Problem


class Tuning(NamedTuple):
    """Chosen by counting registers and programs. ``tools/gpu_check.py`` times its neighbours."""

    segment: int = 64  # tokens between the states that are kept
    tile: int = 512  # states that one warp holds
    widest_block: int = 128
    warps: int = 1
    busy: int = 4096  # With this many programs, a GPU is full without splitting the tokens.


TUNING = Tuning()


def triton_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states."""
    # Tensor cores project the step faster than the kernels could.
    projected = problem.with_full_step()
    laid_out = {name: _by_token(getattr(projected, name)).movedim(1, -1) for name in ('u', 'delta', 'B', 'C')}
    z = None if problem.z is None else _by_token(problem.z).movedim(1, -1)
    y, suppressed = _solve(projected._replace(**laid_out, z=z))  # type: ignore[arg-type]
    return y.contiguous() if problem.u.stride(-1) == 1 else y, suppressed


class _Launch:
    """What the kernels of one pass share."""

    def __init__(self, problem: Problem) -> None:
        if problem.step_weight is not None:
            raise ValueError('The Triton kernels take the step already projected.')
        self.batch, self.routes, groups, state, length = problem.B.shape
        self.u, self.delta, self.B, self.C = map(_by_token, (problem.u, problem.delta, problem.B, problem.C))
        self.z = self.u if problem.z is None else _by_token(problem.z)
        self.packed = torch.cat([problem.A.mT, problem.D[:, None], problem.delta_bias[:, None]], 1).float().contiguous()
        dim, rows = problem.u.shape[1], _power_of_two(state)
        block = min(max(TUNING.tile * TUNING.warps // rows, 1), TUNING.widest_block, _power_of_two(dim // groups))
        self.blocks = math.ceil(dim // groups / block)
        self.programs = self.batch * self.routes * groups * self.blocks
        self.parts = 1 if self.programs >= TUNING.busy else math.ceil(length / TUNING.segment)
        self.ordered = torch.are_deterministic_algorithms_enabled()
        self.shape = {'DIM': dim, 'GROUPS': groups, 'ROUTES': self.routes, 'STATE': state, 'BLOCK': block, 'ROWS': rows}
        self.options = {
            'length': length,
            'width': problem.width,
            'threshold': math.log2(problem.alpha) if problem.alpha else 0.0,
            'leak': 0.0 if problem.hard else 1.0,
            'SEGMENT': TUNING.segment,
            'SOFTPLUS': problem.softplus,
            'GATED': problem.z is not None,
            'SUPPRESS': problem.alpha > 0,
        }

    def run(self, name: str, *tensors: Tensor, **options: Any) -> None:
        from . import kernels

        if self.programs:
            grid = self.programs * (1 if name == 'carry' else self.parts)
            with torch.cuda.device(self.u.device if self.u.is_cuda else -1):
                getattr(kernels, name)[grid,](
                    *tensors, parts=self.parts, **self.shape, **options, num_warps=TUNING.warps, maxnreg=255
                )

    def connect_segments(self, signal: Tensor, matrix: Tensor, edges: Tensor, adjoint: bool) -> None:
        if self.parts > 1:
            steps = self.floats(self.batch, self.routes, self.parts, self.shape['DIM'])
            inputs = signal, self.delta, matrix, self.z, self.packed
            self.run('summarise', *inputs, edges, steps, **self.options, ADJOINT=adjoint)
            self.run('carry', self.packed, edges, steps, ADJOINT=adjoint)

    def floats(self, *shape: int) -> Tensor:
        return self.packed.new_empty(shape)

    def for_routes(self, like: Tensor) -> Tensor:
        """Where the routes put a sum that is shaped ``like`` u: (copies, batch, length, dim)."""
        if self.routes == 1:
            return like.new_empty(1, *like.shape)
        return self.floats(self.routes if self.ordered else 1, *like.shape).zero_()


def _forward(problem: Problem, keep_states: bool) -> tuple[Tensor, Tensor, Tensor]:
    launch = _Launch(problem)
    starts, y = launch.floats(*_starts_shape(problem)), launch.for_routes(launch.u)
    counts = launch.floats(launch.programs * launch.parts if problem.alpha else 1).zero_()
    launch.connect_segments(launch.u, launch.B, starts, adjoint=False)
    inputs = launch.u, launch.delta, launch.B, launch.C, launch.z, launch.packed, starts
    launch.run('forward', *inputs, y, counts, route_stride=_copy_stride(y), **launch.options)
    return _like(problem.u, _total(y).movedim(1, -1)), counts.sum(), starts if keep_states else launch.floats(0)


def _backward(problem: Problem, d_y: Tensor, starts: Tensor) -> list[Tensor]:
    launch, d_y = _Launch(problem), _by_token(d_y)
    size, dim = launch.shape['STATE'], launch.shape['DIM']
    edges = launch.floats(launch.batch, launch.routes, launch.parts, size, dim)
    launch.connect_segments(d_y, launch.C, edges, adjoint=True)
    d_u, d_delta = launch.for_routes(launch.u), torch.empty_like(launch.delta)
    d_z = d_u if problem.z is None else launch.for_routes(launch.z)
    notes = d_delta if d_delta.dtype == torch.float32 else launch.floats(*d_delta.shape)
    d_B, d_C = (launch.floats(launch.blocks if launch.ordered else 1, *launch.B.shape).zero_() for _ in range(2))
    d_packed = launch.floats(launch.batch, launch.routes, launch.parts, size + 2, dim)
    inputs = launch.u, launch.delta, launch.B, launch.C, launch.z, launch.packed, starts, d_y, edges, notes
    strides = {'route_stride': _copy_stride(d_u), 'block_stride': _copy_stride(d_B)}
    launch.run('backward', *inputs, d_u, d_delta, d_B, d_C, d_z, d_packed, **strides, **launch.options)

    d_A, d_D, d_bias = d_packed.sum((0, 2)).split([size, 1, 1], dim=1)
    summed = {'u': d_u, 'delta': d_delta[None], 'B': d_B, 'C': d_C} | ({} if problem.z is None else {'z': d_z})
    gradients = {name: _total(copies).movedim(1, -1) for name, copies in summed.items()}
    gradients |= {'A': d_A.mT, 'D': d_D[:, 0].clone(), 'delta_bias': d_bias[:, 0].clone()}
    return [_like(tensor, gradients[name]) for name, tensor in problem.tensors.items()]


def _starts_shape(problem: Problem) -> tuple[int, ...]:
    batch, routes, _, size, length = problem.B.shape
    return batch, routes, (length + TUNING.segment - 1) // TUNING.segment, size, problem.u.shape[1]


def _by_token(tensor: Tensor) -> Tensor:
    """(batch, ..., length) as a contiguous (batch, length, ...), which is free for channels-last memory."""
    return tensor.movedim(-1, 1).contiguous()


def _like(tensor: Tensor, value: Tensor) -> Tensor:
    """``value`` in the dtype and layout that ``empty_like`` promises, copied only if it has another."""
    by_token = tensor.ndim >= 3 and tensor.stride(-1) != 1
    if value.dtype == tensor.dtype and (value.movedim(-1, 1) if by_token else value).is_contiguous():
        return value
    return empty_like(tensor, tensor.dtype).copy_(value)


def _copy_stride(copies: Tensor) -> int:
    return copies.stride(0) if len(copies) > 1 else 0


def _total(copies: Tensor) -> Tensor:
    return copies.sum(0) if len(copies) > 1 else copies[0]


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


# CPU tensors are for Triton's interpreter.
_solve = define_scan('triton_scan', ['cuda', 'cpu'], _forward, _backward, _starts_shape)
