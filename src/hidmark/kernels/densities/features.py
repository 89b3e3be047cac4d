"""The features that exponential families take of each cell, and the zeros of zero-inflated data."""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import ROWS
from hidmark.kernels.simd.elementary import log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import vectors
from hidmark.kernels.simd.vector import Vector, floor, fma, splat, where

ONE, VALUE, COMPLEMENT, LOG, LOG_COMPLEMENT, COSINE, SINE = range(7)
# Taylor's series for the sine, highest power first. It reaches rounding error within a quarter turn of zero.
_SINE_TERMS = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))])


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x). The second term restores what the sum rounds away."""
    total = x + 1.0
    return log(total) + (x - (total - 1.0)) / total


@inline
def _sine(angle: Vector) -> Vector:
    half_turns = floor(fma(angle, 1 / math.pi, 0.5))
    angle = fma(half_turns, -math.pi, angle)
    square, total = angle * angle, splat(0.0, angle)
    for power in range(11):
        total = fma(total, square, _SINE_TERMS[power])
    return total * where(floor(half_turns * 0.5) * 2.0 == half_turns, angle, -angle)


@inline
def _feature(kind: int, x: Vector) -> Vector:
    if kind == ONE:
        return splat(1.0, x)
    if kind == VALUE:
        return x
    if kind == COMPLEMENT:
        return 1.0 - x
    if kind == LOG:
        return log(x)
    if kind == LOG_COMPLEMENT:
        return log1p(-x)
    return _sine(x + (math.pi / 2 if kind == COSINE else 0.0))


@kernel
def cell_features(block: FloatArray, kinds: IntArray, missing: float, out: FloatArray) -> None:
    """Fill (len(kinds) * D, rows) `out` with each kind of feature of each column, and `missing` for NaN cells."""
    x, result = vectors(block, ROWS), vectors(out, ROWS)
    for index in range(len(kinds)):
        kind = kinds[index]
        for column in range(len(block)):
            for chunk in range(block.shape[1] // ROWS):
                value = x[column, chunk]
                result[index * len(block) + column, chunk] = where(value == value, _feature(kind, value), missing)


@kernel
def split_zeros(block: FloatArray, rest: FloatArray, marks: FloatArray) -> None:
    """Copy a one-column block to `rest` with NaN for zeros. The two rows of `marks` flag zeros, and other values."""
    x, others, flags = vectors(block, ROWS), vectors(rest, ROWS), vectors(marks, ROWS)
    for chunk in range(block.shape[1] // ROWS):
        value = x[chunk]
        others[chunk] = value = where(value == 0.0, math.nan, value)
        flags[0, chunk], flags[1, chunk] = where(x[chunk] == 0.0, 1.0, 0.0), where(value == value, 1.0, 0.0)


@kernel
def inflate_zeros(block: FloatArray, at_zero: FloatArray, elsewhere: FloatArray, out: FloatArray) -> None:
    """Set each state's log-density to `at_zero` at the zeros of a one-column block. Add `elsewhere` to the others."""
    x, result = vectors(block, ROWS), vectors(out, ROWS)
    for state in range(len(out)):
        for chunk in range(block.shape[1] // ROWS):
            value = x[chunk]
            other = where(value == value, result[state, chunk] + elsewhere[state], 0.0)
            result[state, chunk] = where(value == 0.0, at_zero[state], other)
