"""The step size as a low-rank product, made inside the kernel so that it never exists at full size.

``factor`` has the layout of B in ``Tiles``. Four tokens are taken at once, to hide the latency of the sums.
"""

from .functions import helper
from .recurrence import CHUNK, matrix_row
from .simd import LANES, Vectors, splat


@helper
def project(factor: Vectors, weights: Vectors, rank: int, count: int, raw: Vectors) -> None:
    for t in range(0, count, 4):
        first = second = third = fourth = splat(0.0)
        for r in range(rank):
            row, weight = matrix_row(factor, r), weights[r]
            first += weight * row[t * LANES]
            second += weight * row[(t + 1) * LANES]
            third += weight * row[(t + 2) * LANES]
            fourth += weight * row[(t + 3) * LANES]
        raw[t], raw[t + 1], raw[t + 2], raw[t + 3] = first, second, third, fourth


@helper
def project_backward(
    factor: Vectors, weights: Vectors, rank: int, count: int, d_raw: Vectors, d_factor: Vectors, d_weights: Vectors
) -> None:
    """Add to both gradients. ``d_factor`` has the channels in its lanes, and one tile for each rank."""
    whole = count // 4 * 4
    for r in range(rank):
        row, weight = matrix_row(factor, r), weights[r]
        first = second = third = fourth = splat(0.0)
        for t in range(0, whole, 4):
            first += d_raw[t] * row[t * LANES]
            second += d_raw[t + 1] * row[(t + 1) * LANES]
            third += d_raw[t + 2] * row[(t + 2) * LANES]
            fourth += d_raw[t + 3] * row[(t + 3) * LANES]
        for t in range(whole, count):
            first += d_raw[t] * row[t * LANES]
        d_weights[r] += (first + second) + (third + fourth)
        for t in range(count):
            d_factor[r * CHUNK + t] += d_raw[t] * weight
