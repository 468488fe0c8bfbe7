"""Moves between tensors of any strides and tiles: one vector of 16 channels for each token of a chunk."""

from numpy import ndarray

from .functions import helper, inlined
from .simd import LANES, Vectors, address, load, prefetch, splat, store, transpose, vectors_at


@inlined
def shifted(vectors: Vectors, count: int) -> Vectors:
    """``vectors[count:]``."""
    return vectors_at(address(vectors), count * LANES)


@helper
def read(source: ndarray, first: int, places: ndarray, tile: Vectors, ahead: int) -> None:
    """Set ``tile[t]`` to ``source[first : first + 16, places[t]]``, with zeros past the last row."""
    rows, data, start, row_stride, stride = _layout(source, first)
    count = len(places)
    if rows == LANES and row_stride == 1:
        for t in range(count):
            offset = start + places[t] * stride
            tile[t] = load(data, offset)
            prefetch(data, offset + ahead * stride)
        return
    floats = address(tile)
    done = 0
    while rows == LANES and stride == 1 and _is_run(places, done):
        square = shifted(tile, done)
        for row in range(LANES):
            offset = start + row * row_stride + places[done]
            square[row] = load(data, offset)
            prefetch(data, offset + ahead)
        transpose(square)
        done += LANES
    for t in range(done, count):
        tile[t] = splat(0.0)
    for row in range(rows):
        for t in range(done, count):
            floats[t * LANES + row] = data[start + row * row_stride + places[t] * stride]


@helper
def write(target: ndarray, first: int, places: ndarray, tile: Vectors, accumulate: bool, ahead: int) -> None:
    """The inverse of ``read``, which may add to the target. It clobbers the tile."""
    rows, data, start, row_stride, stride = _layout(target, first)
    count = len(places)
    if rows == LANES and row_stride == 1:
        for t in range(count):
            offset = start + places[t] * stride
            store(data, offset, tile[t] + load(data, offset) if accumulate else tile[t])
            prefetch(data, offset + ahead * stride)
        return
    floats = address(tile)
    done = 0
    while rows == LANES and stride == 1 and _is_run(places, done):
        square = shifted(tile, done)
        transpose(square)
        for row in range(LANES):
            offset = start + row * row_stride + places[done]
            store(data, offset, square[row] + load(data, offset) if accumulate else square[row])
            prefetch(data, offset + ahead)
        done += LANES
    for row in range(rows):
        for t in range(done, count):
            offset = start + row * row_stride + places[t] * stride
            data[offset] = floats[t * LANES + row] + data[offset] if accumulate else floats[t * LANES + row]


@inlined
def _layout(array: ndarray, first: int) -> tuple:
    row_stride, stride = array.strides[0] // 4, array.strides[1] // 4
    return min(LANES, array.shape[0] - first), address(array), first * row_stride, row_stride, stride


@inlined
def _is_run(places: ndarray, start: int) -> bool:
    """Whether the 16 places from ``start`` are consecutive."""
    if start + LANES > len(places):
        return False
    gaps = 0
    for t in range(LANES):
        gaps |= places[start + t] - places[start] - t
    return gaps == 0
