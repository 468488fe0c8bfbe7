"""The forward and backward kernels.

A task is a slab of the channels of one group of one image. It goes through the tokens in chunks, and
through each chunk in blocks of 16 channels, so that the inner loops touch only the L1 cache. The forward
pass keeps the state at the start of each chunk; the backward pass replays one chunk at a time from there.

Arrays have the axes of ``Problem``, with ``dim`` split into (groups, channels). Parameters come packed as
(routes, groups, channels, state + 2 + rank): the row of A, D, the step bias, and the row of the step weight.
"""

from typing import NamedTuple

from numpy import ndarray

from .functions import exp_minus_abs, helper, inlined, sigmoid, softplus, softplus_slope
from .projection import project, project_backward
from .recurrence import CHUNK, Tiles, advance, retreat
from .simd import LANES, Vector, Vectors, address, on_stack, splat, sum_lanes, vectors_at
from .tiles import read, shifted, write

SCRATCH_AREAS = 9


class Inputs(NamedTuple):
    """What both passes read. ``z``, ``starts``, and one of ``delta`` and ``factor`` may be empty."""

    u: ndarray
    delta: ndarray
    factor: ndarray
    params: ndarray
    B: ndarray
    C: ndarray
    z: ndarray
    starts: ndarray  # (batch, routes, groups, chunks, blocks, state, LANES)
    routes: ndarray
    columns: ndarray  # the indices of the last axis of params
    use_softplus: bool
    threshold: float  # A state is suppressed where log2(decay) is at most this,
    leak: float  # and is then read out multiplied by leak * decay.


class Gradients(NamedTuple):
    """No two tasks share an output: ``params`` leads with an axis of images; ``factor``, ``B`` and ``C`` with slabs."""

    y: ndarray
    u: ndarray
    delta: ndarray
    factor: ndarray
    params: ndarray
    B: ndarray
    C: ndarray
    z: ndarray


def scratch_vectors(blocks: int, state_size: int, rank: int) -> int:
    """The size of each of the ``SCRATCH_AREAS`` that a worker needs for a slab of ``blocks``."""
    return max(blocks * (state_size + 2 + rank), max(state_size, rank) * CHUNK)


@helper
def forward_task(task: int, slabs: int, scratch: ndarray, inputs: Inputs, y: ndarray) -> float:
    """Scan one slab into ``y``, and return how many states were suppressed."""
    u, delta, factor, params, B, C, z, starts, routes, columns, use_softplus, threshold, leak = inputs
    image, group, _, first, last = _locate(task, slabs, u)
    size, length, rank = B.shape[3], B.shape[4], factor.shape[3]
    factor_tile = _area(scratch, 7)
    _clear(factor_tile, (rank + LANES - 1) // LANES * CHUNK)
    weights, states, B_tile, C_tile = _area(scratch, 0), _area(scratch, 1), _area(scratch, 2), _area(scratch, 3)
    x, raw, tails = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    step, drive, out = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    tiles = Tiles(step, drive, B_tile, C_tile, out)
    suppressed = 0.0
    for route in range(len(routes)):
        _begin_route(params[route, group], columns, first, last, weights, states)
        for chunk in range((length + CHUNK - 1) // CHUNK):
            places = routes[route, chunk * CHUNK : (chunk + 1) * CHUNK]
            count, ahead = len(places), _distance(routes[route], chunk, chunk + 1)
            _read_matrix(B[image, route, group], places, B_tile, ahead)
            _read_matrix(C[image, route, group], places, C_tile, ahead)
            if rank:
                _read_matrix(factor[image, route, group], places, factor_tile, ahead)
            for block in range(first, last):
                channel, row = block * LANES, (block - first) * len(columns)
                read(u[image, group], channel, places, x, ahead)
                if rank:
                    project(factor_tile, shifted(weights, row + size + 2), rank, count, raw)
                else:
                    read(delta[image, route, group], channel, places, raw, ahead)
                _discretise(x, raw, weights[row + size], weights[row + size + 1], use_softplus, count, tails, tiles)
                if starts.size:
                    kept = _kept_states(starts, image, route, group, chunk, block)
                    for n in range(size):
                        kept[n] = states[row + n]
                row_weights, row_states = shifted(weights, row), shifted(states, row)
                suppressed += advance(tiles, count, size, row_weights, row_states, threshold, leak)
                if z.size:
                    read(z[image, group], channel, places, raw, ahead)
                    for t in range(count):
                        out[t] *= raw[t] * sigmoid(raw[t])
                write(y[image, group], channel, places, out, route > 0, ahead)
    return suppressed


@helper
def backward_task(task: int, slabs: int, scratch: ndarray, inputs: Inputs, gradients: Gradients) -> None:
    """Write the gradients of one slab."""
    u, delta, factor, params, B, C, z, starts, routes, columns, use_softplus, threshold, leak = inputs
    d_y, d_u, d_delta, d_factor, d_params, d_B, d_C, d_z = gradients
    image, group, slab, first, last = _locate(task, slabs, u)
    size, length, rank = B.shape[3], B.shape[4], factor.shape[3]
    factor_tile = _area(scratch, 7)
    _clear(factor_tile, (rank + LANES - 1) // LANES * CHUNK)
    weights, carries, B_tile, C_tile = _area(scratch, 0), _area(scratch, 1), _area(scratch, 2), _area(scratch, 3)
    d_weights, d_B_lanes, d_C_lanes = _area(scratch, 4), _area(scratch, 5), _area(scratch, 6)
    x, raw, tails = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    step, drive, out = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    gate, d_gated, d_out = on_stack(CHUNK), on_stack(CHUNK), on_stack(CHUNK)
    d_step, d_drive = on_stack(CHUNK), on_stack(CHUNK)
    tiles, d_tiles = Tiles(step, drive, B_tile, C_tile, out), Tiles(d_step, d_drive, d_B_lanes, d_C_lanes, d_out)
    d_factor_lanes = _area(scratch, 8)
    _clear(d_factor_lanes, rank * CHUNK)
    _clear(d_B_lanes, size * CHUNK)
    _clear(d_C_lanes, size * CHUNK)
    for route in range(len(routes)):
        _begin_route(params[route, group], columns, first, last, weights, carries)
        _clear(d_weights, (last - first) * len(columns))
        for chunk in range((length - 1) // CHUNK, -1, -1):
            places = routes[route, chunk * CHUNK : (chunk + 1) * CHUNK]
            count, ahead = len(places), _distance(routes[route], chunk, chunk - 1)
            _read_matrix(B[image, route, group], places, B_tile, ahead)
            _read_matrix(C[image, route, group], places, C_tile, ahead)
            if rank:
                _read_matrix(factor[image, route, group], places, factor_tile, ahead)
            for block in range(first, last):
                channel, row = block * LANES, (block - first) * len(columns)
                skip, bias = weights[row + size], weights[row + size + 1]
                read(u[image, group], channel, places, x, ahead)
                if rank:
                    project(factor_tile, shifted(weights, row + size + 2), rank, count, raw)
                else:
                    read(delta[image, route, group], channel, places, raw, ahead)
                read(d_y[image, group], channel, places, d_out, ahead)
                _discretise(x, raw, skip, bias, use_softplus, count, tails, tiles)
                if z.size:
                    read(z[image, group], channel, places, gate, ahead)
                    for t in range(count):
                        opening = sigmoid(gate[t])
                        d_gated[t] = d_out[t] * opening * (1.0 + gate[t] * (1.0 - opening))
                        d_out[t] *= gate[t] * opening
                _clear(d_step, count)
                _clear(d_drive, count)
                kept = _kept_states(starts, image, route, group, chunk, block)
                block_data = shifted(weights, row), kept, shifted(carries, row), shifted(d_weights, row)
                retreat(tiles, d_tiles, count, size, block_data, z.size > 0, threshold, leak)

                d_skip, d_bias = splat(0.0), splat(0.0)
                for t in range(count):
                    d_raw = d_step[t] + d_drive[t] * x[t]
                    if use_softplus:
                        d_raw *= softplus_slope(raw[t] + bias, tails[t])
                    d_skip += d_out[t] * x[t]
                    d_bias += d_raw
                    raw[t], x[t] = d_raw, d_drive[t] * step[t] + d_out[t] * skip
                d_weights[row + size] += d_skip
                d_weights[row + size + 1] += d_bias
                write(d_u[image, group], channel, places, x, route > 0, ahead)
                if rank:
                    step_weights, d_step_weights = shifted(weights, row + size + 2), shifted(d_weights, row + size + 2)
                    project_backward(factor_tile, step_weights, rank, count, raw, d_factor_lanes, d_step_weights)
                else:
                    write(d_delta[image, route, group], channel, places, raw, False, ahead)
                if z.size:
                    for t in range(count):
                        d_gated[t] *= out[t]
                    write(d_z[image, group], channel, places, d_gated, route > 0, ahead)
            _drain_lanes(d_B_lanes, places, d_B[slab, image, route, group])
            _drain_lanes(d_C_lanes, places, d_C[slab, image, route, group])
            if rank:
                _drain_lanes(d_factor_lanes, places, d_factor[slab, image, route, group])
        for block in range(first, last):
            tile = shifted(d_weights, (block - first) * len(columns))
            write(d_params[image, route, group], block * LANES, columns, tile, False, 0)


@inlined
def _locate(task: int, slabs: int, u: ndarray) -> tuple[int, int, int, int, int]:
    """The image, group and slab of a task, and the bounds of its blocks."""
    groups, blocks = u.shape[1], (u.shape[2] + LANES - 1) // LANES
    slab, unit = task % slabs, task // slabs
    return unit // groups, unit % groups, slab, slab * blocks // slabs, (slab + 1) * blocks // slabs


@inlined
def _distance(route: ndarray, chunk: int, next_chunk: int) -> int:
    """How far apart in the image two chunks start."""
    return route[min(max(next_chunk * CHUNK, 0), len(route) - 1)] - route[chunk * CHUNK]


@inlined
def _discretise(
    x: Vectors, raw: Vectors, skip: Vector, bias: Vector, use_softplus: bool, count: int, tails: Vectors, tiles: Tiles
) -> None:
    """Fill in each token's step, drive and skip term, and the ``tails`` that the slope of softplus needs."""
    if use_softplus:
        for t in range(count):
            tails[t] = exp_minus_abs(raw[t] + bias)
    for t in range(count):
        step = softplus(raw[t] + bias, tails[t]) if use_softplus else raw[t] + bias
        tiles.step[t], tiles.drive[t], tiles.out[t] = step, step * x[t], skip * x[t]


@helper
def _begin_route(params: ndarray, columns: ndarray, first: int, last: int, weights: Vectors, states: Vectors) -> None:
    for block in range(first, last):
        read(params, block * LANES, columns, shifted(weights, (block - first) * len(columns)), 0)
    _clear(states, (last - first) * len(columns))


@helper
def _read_matrix(matrix: ndarray, places: ndarray, tiles: Vectors, ahead: int) -> None:
    for n in range(0, len(matrix), LANES):
        read(matrix, n, places, shifted(tiles, n // LANES * CHUNK), ahead)


@helper
def _drain_lanes(lanes: Vectors, places: ndarray, matrix: ndarray) -> None:
    """Sum a gradient over the channels in the lanes, and zero the lanes for the next chunk."""
    for t in range(len(places)):
        for n in range(len(matrix)):
            matrix[n, places[t]] = sum_lanes(lanes[n * CHUNK + t])
            lanes[n * CHUNK + t] = splat(0.0)


@inlined
def _kept_states(starts: ndarray, image: int, route: int, group: int, chunk: int, block: int) -> Vectors:
    return vectors_at(address(starts[image, route, group, chunk, block]), 0)


@inlined
def _area(scratch: ndarray, index: int) -> Vectors:
    return vectors_at(address(scratch[index]), 0)


@inlined
def _clear(tile: Vectors, count: int) -> None:
    for t in range(count):
        tile[t] = splat(0.0)
