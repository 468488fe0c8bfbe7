"""The one form in which every back end receives a scan."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MAX_STATE_SIZE = 256
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class Problem(NamedTuple):
    """Scans of ``u`` along several routes, to be summed. Tokens are stored in row-major order."""

    u: Tensor  # (batch, dim, length)
    delta: Tensor  # (batch, routes, dim, length), or with a step weight (batch, routes, rank, length)
    A: Tensor  # (routes, dim, state)
    B: Tensor  # (batch, routes, groups, state, length)
    C: Tensor  # like B
    D: Tensor  # (routes, dim)
    delta_bias: Tensor  # (routes, dim)
    z: Tensor | None  # like u
    step_weight: Tensor | None  # (routes, dim, rank); it multiplies delta
    width: int  # of the image that the routes walk
    softplus: bool = False
    alpha: float = 0.0
    hard: bool = False

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors that are given, by name, in the order of the fields."""
        return {name: field for name, field in zip(self._fields, self, strict=True) if isinstance(field, Tensor)}

    def with_full_step(self) -> 'Problem':
        """The same problem with no ``step_weight``, for a back end that does not project the step itself."""
        if self.step_weight is None:
            return self
        delta = torch.einsum('bkrl,kdr->blkd', self.delta, self.step_weight.to(self.delta.dtype))
        return self._replace(delta=delta.movedim(1, -1), step_weight=None)

    def check(self) -> None:
        """Raise unless a kernel can index every tensor by the sizes of ``u``, ``A`` and ``B``."""
        batch, dim, length = self.u.shape
        routes, _, state = self.A.shape
        groups = self.B.shape[2]
        if not 1 <= state <= MAX_STATE_SIZE:
            raise ValueError(f'The state size must be from 1 to {MAX_STATE_SIZE}, but A gives {state}.')
        if length < 1 or dim < 1:
            raise ValueError(f'A scan needs at least one token and one channel, but u has {length} and {dim}.')
        if groups < 1 or dim % groups:
            raise ValueError(f'B and C have {groups} groups, which do not divide the {dim} channels of u.')
        if self.width < 1 or length % self.width:
            raise ValueError(f'{length} tokens do not fill an image of width {self.width}.')
        if not 0 <= self.alpha < 1:
            raise ValueError(f'alpha must be at least 0 and below 1, not {self.alpha}.')
        rows = dim if self.step_weight is None else max(self.step_weight.shape[-1], 1)
        matrix, vector = (batch, routes, groups, state, length), (routes, dim)
        shapes = {'u': self.u.shape, 'delta': (batch, routes, rows, length), 'A': (*vector, state), 'B': matrix}
        shapes |= {'C': matrix, 'D': vector, 'delta_bias': vector, 'z': self.u.shape, 'step_weight': (*vector, rows)}
        for name, tensor in self.tensors.items():
            expect_shape(name, tensor, shapes[name])
            if tensor.dtype not in _DTYPES:
                raise TypeError(f'{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}.')
            if tensor.device != self.u.device:
                raise ValueError(f'{name} is on {tensor.device}, but u is on {self.u.device}.')


Solver = Callable[[Problem], tuple[Tensor, Tensor]]  # It returns the output and the number of suppressed states.


def expect_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    """Raise if ``tensor`` is given and has another shape."""
    if tensor is not None and tuple(tensor.shape) != tuple(shape):
        raise ValueError(f'{name} must have shape {tuple(shape)} to fit the other inputs, not {tuple(tensor.shape)}.')
