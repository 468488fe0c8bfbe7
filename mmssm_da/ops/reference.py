"""The specification of the scan: slow, short, and exact in float64."""

import torch
import torch.nn.functional as F
from torch import Tensor


def selective_scan_reference(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    *,
    alpha: float = 0.0,
    hard: bool = False,
) -> Tensor:
    """Compute ``selective_scan`` one token at a time, in the dtype of the inputs.

    ``alpha`` and ``hard`` suppress hidden states as in ``four_way_scan``.
    """
    batch, dim, length = u.shape

    def per_token(matrix: Tensor) -> tuple[Tensor, ...]:
        if matrix.ndim == 2:
            return (matrix,) * length
        grouped = matrix if matrix.ndim == 4 else matrix[:, None]
        return grouped.repeat_interleave(dim // grouped.shape[1], dim=1).unbind(-1)

    step = delta if delta_bias is None else delta + delta_bias[:, None]
    step = F.softplus(step) if delta_softplus else step
    state = u.new_zeros(batch, dim, A.shape[1])
    outputs = []
    for u_t, step_t, B_t, C_t in zip(u.unbind(-1), step.unbind(-1), per_token(B), per_token(C), strict=True):
        decay = torch.exp(step_t[..., None] * A)
        state = decay * state + (step_t * u_t)[..., None] * B_t
        if alpha > 0:
            C_t = C_t * torch.where(decay > alpha, 1.0, 0.0 if hard else decay)
        outputs.append((C_t * state).sum(-1))
    y = torch.stack(outputs, dim=-1)
    y = y if D is None else y + D[:, None] * u
    return y if z is None else y * F.silu(z)
