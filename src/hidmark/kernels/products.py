"""Register-blocked products: a matrix with one message per lane, and inner products over many rows."""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, tile, vectors
from hidmark.kernels.simd.vector import HAS_AVX512, Lanes, Vector, any_lane, fma, maximum, splat, sum_lanes, where

#: Blocks of observations have a multiple of this many rows. Kernels that work row by row take them all at once,
#: which keeps several independent sums in flight.
BLOCK_ROWS = 32
ROWS = BLOCK_ROWS if HAS_AVX512 else 16
#: Lanes in a register, for kernels that hold many sums.
REGISTER = 8 if HAS_AVX512 else 4
# States per tile, as tuples of that length. A tile's sums must fit in the registers: the widest is for few lanes.
_WIDE_TILE, _TILE, HALF_TILE = (tuple(range(size)) for size in ((32, 8, 4) if HAS_AVX512 else (16, 4, 2)))
STEPS_IN_CACHE = 64
_ROWS_IN_CACHE = 64
# Rows that meet four others in a tile of inner products.
_LEFT_ROWS = 4 if HAS_AVX512 else 2


def padded_size(n_states: int) -> int:
    """Room for whole tiles, in an odd number of cache lines so that rows do not evict each other."""
    return (-(-n_states // 8) | 1) * 8


class Weighing(NamedTuple):
    """What `sum_product` does with its sums while they are in registers. Each is a row with a vector a state."""

    sums: Pointer  # out
    factors: Pointer
    products: Pointer  # out: sums * factors
    floors: Pointer  # what the sums are compared with


@inline
def _sum_tile(message: Pointer, matrix: Pointer, m: int, first: int, into: Weighing, count: Lanes) -> bool:
    repeated, weights = tile(message[0], at(matrix, 0, first), count)
    total = repeated * weights
    for source in range(1, m):
        repeated, weights = tile(message[source, 0], at(matrix, source, first), count)
        total = fma(repeated, weights, total)
    vectors(at(into.products, 0, first), total)[0] = total * vectors(at(into.factors, 0, first), total)[0]
    vectors(at(into.sums, 0, first), total)[0] = total
    return any_lane(total < vectors(at(into.floors, 0, first), total)[0])


@inline
def sum_product(message: Pointer, matrix: Pointer, m: int, n: int, into: Weighing, lanes: Lanes) -> bool:
    """sums[j] = sum over i < m of message[i, 0] * matrix[i, j], for j < n. Return whether any is under its floor.

    Up to 3 further j are read and written.
    """
    first, low = ZERO, False
    if len(lanes) <= 2:
        while n - first >= len(_WIDE_TILE):
            low |= _sum_tile(message, matrix, m, first, into, _WIDE_TILE)
            first += len(_WIDE_TILE)
    while n - first > len(HALF_TILE):
        low |= _sum_tile(message, matrix, m, first, into, _TILE)
        first += len(_TILE)
    if first < n:
        low |= _sum_tile(message, matrix, m, first, into, HALF_TILE)
    return low


@inline
def _max_tile(
    message: Pointer, matrix: Pointer, n: int, first: int, out: Pointer, argmax: Pointer, count: Lanes
) -> None:
    repeated, weights = tile(message[0], at(matrix, 0, first), count)
    best = repeated + weights
    winner = splat(0, best)
    for source in range(1, n):
        repeated, weights = tile(message[source], at(matrix, source, first), count)
        candidate = repeated + weights
        winner = where(candidate > best, source, winner)
        best = maximum(candidate, best)
    vectors(at(out, 0, first), best)[0] = best
    vectors(at(argmax, 0, first), best)[0] = winner


@inline
def max_plus(message: Pointer, matrix: Pointer, n: int, out: Pointer, argmax: Pointer, lanes: Lanes) -> None:
    """out[j] = max over i of message[i] + matrix[i, j], and argmax[j] is the lowest i that reaches it."""
    if len(lanes) == 1:
        for first in range(0, n, len(_TILE)):
            _max_tile(message, matrix, n, first, out, argmax, _TILE)
    else:
        for first in range(0, n, len(HALF_TILE)):
            _max_tile(message, matrix, n, first, out, argmax, HALF_TILE)


@inline
def _max_values_tile(message: Pointer, matrix: Pointer, n: int, first: int, out: Pointer, count: Lanes) -> None:
    repeated, weights = tile(message[0], at(matrix, 0, first), count)
    best = repeated + weights
    for source in range(1, n):
        repeated, weights = tile(message[source], at(matrix, source, first), count)
        best = maximum(repeated + weights, best)
    vectors(at(out, 0, first), best)[0] = best


@inline
def max_plus_values(message: Pointer, matrix: Pointer, n: int, out: Pointer, lanes: Lanes) -> None:
    """`max_plus` without the argmax, which is half of its work."""
    whole = n - n % len(_WIDE_TILE) if len(lanes) <= 2 else 0
    for first in range(0, whole, len(_WIDE_TILE)):
        _max_values_tile(message, matrix, n, first, out, _WIDE_TILE)
    for first in range(whole, n, len(_TILE)):
        _max_values_tile(message, matrix, n, first, out, _TILE)


@inline
def _add_scaled(factor: Vector, values: tuple[Vector, ...], sums: tuple[Vector, ...]) -> tuple[Vector, ...]:
    return (
        fma(factor, values[0], sums[0]),
        fma(factor, values[1], sums[1]),
        fma(factor, values[2], sums[2]),
        fma(factor, values[3], sums[3]),
    )


@inline
def _four_rows(rows: Pointer, last: int, item: int) -> tuple[Vector, ...]:
    """Rows past the last repeat it, so that a ragged edge needs no code of its own."""
    return rows[0, item], rows[min(1, last), item], rows[min(2, last), item], rows[min(3, last), item]


@inline
def _add_square(left: Pointer, m: int, right: Pointer, n: int, items: tuple[int, int, int], out: Pointer) -> None:
    zero, (item, end, spacing) = splat(0.0, left[0]), items
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    while item < end:
        a, b = _four_rows(left, m - 1, item), _four_rows(right, n - 1, item)
        s0, s1 = _add_scaled(a[0], b, s0), _add_scaled(a[1], b, s1)
        if _LEFT_ROWS == 4:
            s2, s3 = _add_scaled(a[2], b, s2), _add_scaled(a[3], b, s3)
        item += spacing
    sums = (_sum_each(s0), _sum_each(s1), _sum_each(s2), _sum_each(s3))
    for row in range(m):
        for column in range(n):
            out[row, column] += sums[row][column]


@inline
def _sum_each(parts: tuple[Vector, ...]) -> tuple[float, ...]:
    return sum_lanes(parts[0]), sum_lanes(parts[1]), sum_lanes(parts[2]), sum_lanes(parts[3])


@inline
def add_inner_products(left: Pointer, m: int, right: Pointer, n: int, steps: int, spacing: int, out: Pointer) -> None:
    """out[i, j] += the sum, over lanes and over t < steps, of left[i, t * spacing] * right[j, t * spacing]."""
    for begin in range(0, steps, STEPS_IN_CACHE):
        stretch = (begin * spacing, min(begin + STEPS_IN_CACHE, steps) * spacing, spacing)
        for panel in range(0, n, _ROWS_IN_CACHE):
            for i in range(0, m, _LEFT_ROWS):
                for j in range(panel, min(panel + _ROWS_IN_CACHE, n), 4):
                    rows, columns = min(_LEFT_ROWS, m - i), min(4, n - j)
                    _add_square(at(left, i, 0), rows, at(right, j, 0), columns, stretch, at(out, i, j))


@inline
def add_outer_products(left: Pointer, right: Pointer, n: int, steps: int, scratch: Pointer, out: Pointer) -> None:
    """out[i, j] += the sum, over one or two lanes and over t < steps, of left[t, i] * right[t, j].

    The vectors run across j, and so up to 7 further j are read.
    """
    zero = tile(splat(0.0, left[0]), scalars(left), _TILE)[0]
    totals = vectors(scratch, zero)
    for begin in range(0, steps, STEPS_IN_CACHE):
        for i in range(0, n, 4):
            for j in range(0, n, len(_TILE)):
                sums, runs = (zero, zero, zero, zero), vectors(at(right, 0, j), zero)
                for t in range(begin, min(begin + STEPS_IN_CACHE, steps)):
                    sums = _add_scaled(runs[t, 0], _repeat_four(at(left, t, i)), sums)
                for row in range(min(4, n - i)):
                    totals[0] = sums[row]
                    for column in range(min(len(_TILE), n - j)):
                        out[i + row, j + column] += sum_lanes(scratch[column])


@inline
def _repeat_four(row: Pointer) -> tuple[Vector, ...]:
    unused = scalars(row)
    first, second = tile(row[0], unused, _TILE)[0], tile(row[1], unused, _TILE)[0]
    return first, second, tile(row[2], unused, _TILE)[0], tile(row[3], unused, _TILE)[0]


@kernel
def _weighted_sums(weights: FloatArray, features: FloatArray, out: FloatArray) -> None:
    left, right = vectors(weights, REGISTER), vectors(features, REGISTER)
    add_inner_products(left, len(weights), right, len(features), weights.shape[1] // REGISTER, 1, scalars(out))


def weighted_sums(weights: FloatArray, features: FloatArray) -> FloatArray:
    """`weights @ features.T` for an (N, rows) and an (F, rows) block, on the calling thread alone."""
    out = np.zeros((len(weights), len(features)))
    _weighted_sums(weights, features, out)
    return out


@kernel
def combine_features(coefficients: FloatArray, features: FloatArray, out: FloatArray) -> None:
    """`out = coefficients @ features` for an (F, rows) block: the log-density of any exponential family."""
    x, result = vectors(features, ROWS), vectors(out, ROWS)
    for chunk in range(out.shape[1] // ROWS):
        for state in range(len(out)):
            total = splat(0.0, ROWS)
            for feature in range(len(features)):
                total = fma(x[feature, chunk], coefficients[state, feature], total)
            result[state, chunk] = total
