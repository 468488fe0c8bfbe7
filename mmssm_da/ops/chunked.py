"""The scan in plain PyTorch, for float64 and for devices that have no kernel."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .problem import Problem
from .routes import scan_routes

# Hidden states that exist at once. The backward pass recomputes each chunk, so this bounds its memory too.
CHUNK_ELEMENTS = 1 << 23
MIN_CHUNK_TOKENS = 16


def chunked_scan(problem: Problem) -> tuple[Tensor, Tensor]:
    """Return the output and the number of suppressed states."""
    dtype = torch.promote_types(problem.u.dtype, torch.float32)
    u, delta, A, B, C, D, delta_bias = (tensor.to(dtype) for tensor in problem[:7])
    if problem.step_weight is not None:
        with torch.autocast(u.device.type, enabled=False):
            delta = problem.step_weight.to(dtype) @ delta
    batch, routes, groups, _, length = B.shape
    order = scan_routes(length // problem.width, problem.width, routes, u.device)

    def by_step(tensor: Tensor) -> Tensor:
        """(batch, routes, ..., length) in pixel order -> (length, batch, routes, ...) in route order."""
        return tensor.movedim((-1, 1), (0, 1))[order.T, torch.arange(routes, device=u.device)].transpose(1, 2)

    step = delta + delta_bias[..., None]
    step = F.softplus(step) if problem.softplus else step
    # Each becomes (length, batch, routes, groups, channels of a group or 1, state or 1).
    sequences = [by_step(x).unflatten(3, (groups, -1))[..., None] for x in (step, step * u[:, None])]
    sequences += [by_step(matrix)[..., None, :] for matrix in (B, C)]
    A = A.unflatten(1, (groups, -1))

    state = A.new_zeros(batch, *A.shape)
    tokens = max(CHUNK_ELEMENTS // max(state.numel(), 1), MIN_CHUNK_TOKENS)
    outputs, suppressed = [], u.new_zeros(())
    for chunk in zip(*(sequence.split(tokens) for sequence in sequences), strict=True):
        y, state, count = checkpoint(
            _scan_chunk, state, A, *chunk, problem.alpha, problem.hard, use_reentrant=False, preserve_rng_state=False
        )
        outputs.append(y)
        suppressed = suppressed + count

    by_route = torch.cat(outputs).flatten(3).unbind(2)
    y = torch.stack([steps[places] for steps, places in zip(by_route, order.argsort(1), strict=True)]).sum(0)
    y = D.sum(0)[:, None] * u + y.movedim(0, -1)
    if problem.z is not None:
        y = y * F.silu(problem.z.to(dtype))
    return y.to(problem.u.dtype), suppressed


def _scan_chunk(
    state: Tensor, A: Tensor, step: Tensor, drive: Tensor, B: Tensor, C: Tensor, alpha: float, hard: bool
) -> tuple[Tensor, Tensor, Tensor]:
    log_decay = step * A
    decay = log_decay.exp()
    inflow = drive * B
    states = _recur(decay, torch.cat([inflow[:1] + decay[:1] * state, inflow[1:]]))
    readout, count = C * states, state.new_zeros(())
    if alpha > 0:
        suppressed = log_decay <= math.log(alpha)
        readout, count = readout * torch.where(suppressed, 0.0 if hard else decay, 1.0), suppressed.sum()
    return readout.sum(-1), states[-1].clone(), count


def _recur(decay: Tensor, inflow: Tensor) -> Tensor:
    """Solve ``h[t] = decay[t] h[t-1] + inflow[t]`` along axis 0, halving the length at each level."""
    length = len(inflow)
    if length == 1:
        return inflow
    if length % 2:
        return _recur(torch.cat([decay, decay[-1:]]), torch.cat([inflow, inflow[-1:]]))[:length]
    even_decay, odd_decay = decay.unflatten(0, (-1, 2)).unbind(1)
    even_inflow, odd_inflow = inflow.unflatten(0, (-1, 2)).unbind(1)
    odd = _recur(odd_decay * even_decay, odd_decay * even_inflow + odd_inflow)
    even = even_decay * torch.cat([torch.zeros_like(odd[:1]), odd[:-1]]) + even_inflow
    return torch.stack([even, odd], dim=1).flatten(0, 1)
