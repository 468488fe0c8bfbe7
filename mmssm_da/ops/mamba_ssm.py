"""The scan through mamba-ssm's CUDA kernel, for users who have built it."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from .problem import Problem
from .routes import scan_routes


@functools.cache
def load_mamba_ssm() -> Callable[..., Tensor]:
    """Return its ``selective_scan_fn``."""
    try:
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
    except Exception as error:  # A build for another torch fails in many ways.
        raise ImportError(f'mamba-ssm cannot be imported: {error!r}. Unset MMSSM_DA_SCAN to do without.') from error
    return selective_scan_fn


def mamba_ssm_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states. The routes go in as groups of reordered copies."""
    if problem.alpha:
        raise ValueError("mamba-ssm's kernel cannot do the paper's HSS. Unset MMSSM_DA_SCAN, or set hss=None.")
    u, delta, A, B, C, D, delta_bias, z = problem.with_full_step()[:8]
    routes, length = len(A), u.shape[2]
    order = scan_routes(length // problem.width, problem.width, routes, u.device)

    def reorder(tensor: Tensor, order: Tensor) -> Tensor:
        """(batch, routes, ..., length) -> (batch, routes * ..., length)."""
        if routes > 1:
            tensor = torch.stack([each.index_select(-1, order[k]) for k, each in enumerate(tensor.unbind(1))], 1)
        return tensor.flatten(1, 2).to(u.dtype).contiguous()

    copies = u[:, None].expand(-1, routes, -1, -1)
    x, delta, B, C = (reorder(tensor, order) for tensor in (copies, delta, B, C))
    A, D, delta_bias = (tensor.flatten(0, 1).float() for tensor in (A, D, delta_bias))
    gate = z.to(u.dtype).contiguous() if z is not None and routes == 1 else None
    y = load_mamba_ssm()(x, delta, A, B, C, D, gate, delta_bias, problem.softplus)
    if routes > 1:
        y = reorder(y.unflatten(1, (routes, -1)), order.argsort(1)).unflatten(1, (routes, -1)).sum(1)
        y = y if z is None else y * F.silu(z)
    return y.to(u.dtype), A.new_zeros(())
