"""Time the CPU scan beside a PyTorch loop and mambapy, and compare their peak memory.

All three get the same channels-last float32 inputs and compute the same function: softplus of the step,
the recurrence, and the skip term. The backward pass yields the gradient of every input.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from mambapy.mamba import MambaBlock
from torch import Tensor

from mmssm_da.measuring import median_seconds, peak_bytes
from mmssm_da.ops import selective_scan

# (batch, length, channels, state)
SHAPES = [(4, 3136, 192, 16), (16, 196, 768, 16), (16, 3136, 96, 1), (2, 6400, 256, 16)]
MORE_SHAPES = [(1, 12800, 256, 16), (3, 1000, 200, 8), (2, 777, 128, 64), (32, 64, 256, 16)]


def ours(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    return selective_scan(u.mT, delta.mT, A, B.mT, C.mT, D, delta_softplus=True).mT


def loop(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """Each token's decay is made when it is needed, so it stays in the cache."""
    step = F.softplus(delta)
    state, outputs = u.new_zeros(len(u), *A.shape), []
    sequences = (step[..., None], (step * u)[..., None], B[:, :, None], C[..., None])
    for step_t, drive_t, B_t, C_t in zip(*(sequence.unbind(1) for sequence in sequences), strict=True):
        state = torch.addcmul(drive_t * B_t, (step_t * A).exp_(), state)
        outputs.append(torch.bmm(state, C_t))
    return torch.addcmul(torch.stack(outputs, 1)[..., 0], u, D)


def hoisted_loop(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """All but the recurrence is hoisted out, leaving one call per token."""
    step = F.softplus(delta)
    decays, inflows = (step[..., None] * A).exp_(), (step * u)[..., None] * B[:, :, None]
    states = [u.new_zeros(len(u), *A.shape)]
    for decay, inflow in zip(decays.unbind(1), inflows.unbind(1), strict=True):
        states.append(torch.addcmul(inflow, decay, states[-1]))
    return torch.addcmul((torch.stack(states[1:], 1) @ C[..., None])[..., 0], u, D)


def mambapy(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    return MambaBlock.selective_scan(None, u, F.softplus(delta), A, B, C, D)


PEERS = (loop, hoisted_loop, mambapy)


def make_inputs(shape: Sequence[int], channels_first: bool) -> list[Tensor]:
    """Inputs like those of a new Mamba layer, and a gradient for the output."""
    batch, length, channels, state = shape

    def sequence(width: int) -> Tensor:
        return torch.randn(batch, width, length).mT if channels_first else torch.randn(batch, length, width)

    A = -torch.arange(1.0, state + 1).repeat(channels, 1)
    u, delta, d_y = sequence(channels), sequence(channels) - 4, sequence(channels)
    return [u, delta, A, sequence(state), sequence(state), torch.ones(channels), d_y]


def make_job(scan: Callable[..., Tensor], tensors: list[Tensor], backward: bool) -> Callable[[], object]:
    inputs = [tensor.detach().requires_grad_(backward) for tensor in tensors[:-1]]
    if backward:
        return lambda: torch.autograd.grad(scan(*inputs), inputs, tensors[-1])
    return lambda: scan(*inputs)


def report(shapes: Sequence[Sequence[int]], backward: bool, seconds: float, channels_first: bool) -> None:
    print('\nForward + backward\n' if backward else '\nForward\n')
    print(
        '| Shape | Ours, ms |',
        *(f'{peer.__name__}, ms |' for peer in PEERS),
        'Speed-up | Ours, MB | Fastest peer, MB |',
    )
    print('|---' * (len(PEERS) + 5) + '|')
    speed_ups, savings = [], []
    for shape in shapes:
        tensors = make_inputs(shape, channels_first)
        expected = loop(*tensors[:-1])
        for scan in (ours, *PEERS):
            torch.testing.assert_close(scan(*tensors[:-1]), expected, rtol=1e-3, atol=1e-3)
        job, *peer_jobs = (make_job(scan, tensors, backward) for scan in (ours, *PEERS))
        ms, *peer_ms = (1e3 * median_seconds([each], seconds)[0] for each in (job, *peer_jobs))
        mb, peer_mb = peak_bytes(job) / 1e6, peak_bytes(peer_jobs[peer_ms.index(min(peer_ms))]) / 1e6
        speed_ups.append(min(peer_ms) / ms)
        savings.append(peer_mb / mb)
        cells = (f'{each:.0f} |' for each in peer_ms)
        print(f'| {shape} | {ms:.2f} |', *cells, f'{speed_ups[-1]:.1f}× | {mb:.0f} | {peer_mb:.0f} |', flush=True)
    speed_up, saving = statistics.geometric_mean(speed_ups), statistics.geometric_mean(savings)
    print(f'\nGeometric mean: {speed_up:.1f}× the speed of the fastest peer, with 1/{saving:.1f} of its memory.')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seconds', type=float, default=1.0, help='least time to spend on each measurement')
    parser.add_argument('--channels-first', action='store_true', help="use mamba-ssm's memory layout")
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f'torch {torch.__version__}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}')
    for shapes, backward in itertools.product((SHAPES, MORE_SHAPES), (False, True)):
        report(shapes, backward, args.seconds, args.channels_first)


if __name__ == '__main__':
    main()
