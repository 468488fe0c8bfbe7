"""The inner loops: the recurrence of 16 channels over one chunk of tokens, and its gradient.

States are taken one at a time, so that each stays in a register. The decays of the next state are computed
meanwhile, which keeps the latency of exp2 off the recurrence. Each loop is inlined once per case, with
constant flags, so that the common case has no branch.
"""

import math
from typing import NamedTuple

from .functions import LOG2_E, exp2, flush_tiny, inlined
from .simd import LANES, Vector, Vectors, address, if_above, multiply_add, on_stack, splat, sum_lanes, vectors_at

CHUNK = 32


class Tiles(NamedTuple):
    """A chunk's values, or their gradients, with one vector for each token.

    The values B and C have the states in their lanes, one tile for each 16. Their gradients have the
    channels in their lanes, one tile for each state.
    """

    step: Vectors
    drive: Vectors  # step * u
    B: Vectors
    C: Vectors
    out: Vectors


@inlined
def advance(tiles: Tiles, count: int, size: int, A: Vectors, states: Vectors, threshold: float, leak: float) -> float:
    """Move ``states`` over the chunk, add their read-out to ``tiles.out``, and count the suppressed ones."""
    decays, hits = on_stack(CHUNK), splat(0.0)
    _first_decays(tiles.step, A[0], count, decays)
    for n in range(size):
        if threshold > -math.inf:
            hits += _advance(tiles, count, n, A, states, decays, n + 1 < size, True, threshold, leak)
        elif n + 1 < size:
            _advance(tiles, count, n, A, states, decays, True, False, threshold, leak)
        else:
            _advance(tiles, count, n, A, states, decays, False, False, threshold, leak)
    return sum_lanes(hits)


@inlined
def retreat(
    tiles: Tiles, d_tiles: Tiles, count: int, size: int, block: tuple, read_out: bool, threshold: float, leak: float
) -> None:
    """Replay the chunk, then go back over it and add to ``d_tiles``. ``read_out`` also adds to ``tiles.out``.

    ``block`` holds A, the states before the chunk, the gradient of the states after it (replaced by that
    of the states before it), and the gradient of A.
    """
    A, states, d_states, d_A = block
    decays, ahead, decayed = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    _first_decays(tiles.step, A[0], count, decays)
    for n in range(size):
        trace, more = (decays, decayed, ahead), n + 1 < size
        if threshold > -math.inf:
            _replay(tiles, d_tiles, count, n, A, states[n], trace, more, read_out, True, threshold, leak)
            _rewind(tiles, d_tiles, count, n, A[n], d_states, d_A, trace, True, threshold, leak)
        else:
            if more and read_out:
                _replay(tiles, d_tiles, count, n, A, states[n], trace, True, True, False, threshold, leak)
            elif more:
                _replay(tiles, d_tiles, count, n, A, states[n], trace, True, False, False, threshold, leak)
            else:
                _replay(tiles, d_tiles, count, n, A, states[n], trace, False, read_out, False, threshold, leak)
            _rewind(tiles, d_tiles, count, n, A[n], d_states, d_A, trace, False, threshold, leak)
        decays, ahead = ahead, decays


@inlined
def _advance(
    tiles: Tiles, count: int, n: int, A: Vectors, states: Vectors, decays: Vectors,
    look_ahead: bool, suppress: bool, threshold: float, leak: float,
) -> Vector:  # fmt: skip
    step, drive, out, B, C = tiles.step, tiles.drive, tiles.out, matrix_row(tiles.B, n), matrix_row(tiles.C, n)
    rate, next_rate, state, hits = A[n] * LOG2_E, A[n + 1] * LOG2_E, states[n], splat(0.0)
    for t in range(count):
        visible = state = multiply_add(decays[t], state, drive[t] * B[t * LANES])
        if suppress:
            visible = state * if_above(step[t] * rate, threshold, 1.0, decays[t] * leak)
            hits += if_above(step[t] * rate, threshold, 0.0, 1.0)
        out[t] += visible * C[t * LANES]
        if look_ahead:
            decays[t] = exp2(step[t] * next_rate)
    states[n] = flush_tiny(state)
    return hits


@inlined
def _replay(
    tiles: Tiles, d_tiles: Tiles, count: int, n: int, A: Vectors, state: Vector, trace: tuple,
    look_ahead: bool, read_out: bool, suppress: bool, threshold: float, leak: float,
) -> None:  # fmt: skip
    decays, decayed, ahead = trace
    B, C = matrix_row(tiles.B, n), matrix_row(tiles.C, n)
    rate, next_rate = A[n] * LOG2_E, A[n + 1] * LOG2_E
    for t in range(count):
        step, decay = tiles.step[t], decays[t]
        decayed[t] = decay * state
        visible = state = multiply_add(decay, state, tiles.drive[t] * B[t * LANES])
        if suppress:
            visible = state * if_above(step * rate, threshold, 1.0, decay * leak)
        d_tiles.C[n * CHUNK + t] += d_tiles.out[t] * visible
        if read_out:
            tiles.out[t] += visible * C[t * LANES]
        if look_ahead:
            ahead[t] = exp2(step * next_rate)


@inlined
def _rewind(
    tiles: Tiles, d_tiles: Tiles, count: int, n: int, A: Vector, d_states: Vectors, d_A: Vectors, trace: tuple,
    suppress: bool, threshold: float, leak: float,
) -> None:  # fmt: skip
    decays, decayed, _ = trace
    B, C = matrix_row(tiles.B, n), matrix_row(tiles.C, n)
    d_step, d_drive, d_B, _, d_out = d_tiles
    rate, d_state, later_decay, d_A_n = A * LOG2_E, d_states[n], splat(1.0), splat(0.0)
    for t in range(count - 1, -1, -1):
        step, drive, decay, B_t = tiles.step[t], tiles.drive[t], decays[t], B[t * LANES]
        d_visible = d_out[t] * C[t * LANES]
        if suppress:
            d_visible *= if_above(step * rate, threshold, 1.0, decay * leak)
        d_state = multiply_add(later_decay, d_state, d_visible)
        d_log_decay = d_state * decayed[t]
        if suppress:
            d_log_decay += if_above(step * rate, threshold, 0.0, d_visible * (decayed[t] + drive * B_t))
        later_decay = decay
        d_A_n += d_log_decay * step
        d_step[t] += d_log_decay * A
        d_drive[t] += d_state * B_t
        d_B[n * CHUNK + t] += d_state * drive
    d_states[n] = flush_tiny(d_state * later_decay)
    d_A[n] += d_A_n


@inlined
def _first_decays(step: Vectors, A: Vector, count: int, decays: Vectors) -> None:
    rate = A * LOG2_E
    for t in range(count):
        decays[t] = exp2(step[t] * rate)


@inlined
def matrix_row(matrix: Vectors, n: int) -> Vectors:
    """State ``n`` of B or C, as floats: token t is at ``t * LANES``."""
    return address(vectors_at(address(matrix), n // LANES * LANES * CHUNK + n % LANES))
