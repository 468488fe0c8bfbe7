"""Elementary functions of vectors. The C library's are scalar, and would take most of the scan's time."""

import math

from numba import njit

from .simd import Vector, if_above, low_bits_as_exponent

# Kernel helpers allocate nothing, so they need no reference counting (`_nrt`) and no Python entry point.
helper = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model='numpy')
inlined = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model='numpy', forceinline=True)

LOG2_E = math.log2(math.e)
# Adding this rounds a float32 to an integer n, and leaves the biased exponent of 2 ** n in its lowest bits.
_ROUNDER = 1.5 * 2**23 + 127


@inlined
def exp2(x: Vector) -> Vector:
    """2 ** x within 2e-7. It is exact at 0, saturates to 0 and infinity, and keeps NaN."""
    x = if_above(-127.0, x, -127.0, x)
    x = if_above(x, 128.0, 128.0, x)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    # A minimax fit of (2 ** f - 1) / f: a slow decay needs its distance from 1 to be accurate.
    slope = 0.693147144 + f * (0.240223513 + f * (0.0555050021 + f * (0.00966624559 + f * 0.00133335387)))
    return (1.0 + f * slope) * low_bits_as_exponent(rounded)


@inlined
def exp_minus_abs(x: Vector) -> Vector:
    """exp(-|x|), the costly part of both softplus and its slope."""
    return exp2(if_above(x, 0.0, x, 0.0 - x) * -LOG2_E)


@inlined
def softplus(x: Vector, e: Vector) -> Vector:
    """max(x, 0) + log(1 + e), given e = exp(-|x|), by a minimax fit of log(1 + e) / e."""
    square = e * e
    low = 0.999999806 - e * 0.499974053 + square * (0.33275479 - e * 0.244954589)
    high = 0.177452311 - e * 0.107681568 + square * (0.044089529 - e * 0.00853917959)
    return if_above(x, 0.0, x, 0.0) + e * (low + square * square * high)


@inlined
def softplus_slope(x: Vector, e: Vector) -> Vector:
    return if_above(x, 0.0, 1.0, e) / (1.0 + e)


@inlined
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (1.0 + exp2(x * -LOG2_E))


@inlined
def flush_tiny(x: Vector) -> Vector:
    """Zero what is about to turn subnormal: a slow decay would keep it there, and many CPUs stall on it."""
    return if_above(1e-36, if_above(x, 0.0, x, 0.0 - x), 0.0, x)
