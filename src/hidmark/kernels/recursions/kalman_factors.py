"""Covariances held as square roots, which no rounding can make negative.

A Gaussian vector is a mean plus a sum of columns, each times its own standard normal. A *diffuse* column's normal
has infinite variance. Column k is `columns[k]`, padded to whole vectors; its entries are called rows.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, fma, maximum, splat, where

WIDTH = 8
#: Numba compiles a helper again for each literal argument, but not for these.
ZERO, YES, NO = cast(int, np.int64(0)), cast(bool, np.True_), cast(bool, np.False_)
# Where rank matters, a sum that cancels to this share of its terms is exactly zero.
_CANCELLED = 1e-12
# A smaller sum of squares has underflowed.
_NOTHING = 1e-290
# A factor that moves by less than this share of itself is moving by rounding alone.
_SETTLED = 4e-15


class Work(NamedTuple):
    """Scratch memory. Each array of floats has rows of the same padded length."""

    finite: FloatArray
    diffuse: FloatArray
    pivots: FloatArray  # column j is what eliminating row j leaves: a triangular factor
    factor: FloatArray  # the state's part of `pivots`
    square: FloatArray
    mean: FloatArray
    norms: FloatArray  # the diagonal of `pivots`
    is_diffuse: FloatArray  # which of `pivots` are diffuse
    saved: FloatArray
    numbers: FloatArray  # 0, 1, 2, ...
    zeros: FloatArray
    owners: IntArray  # the columns whose entries are `saved`


@inline
def vector_count(rows: int) -> int:
    return (rows + WIDTH - 1) // WIDTH


@inline
def column(array: Any, index: int, first_row: int) -> Pointer:
    return vectors(at(scalars(array), index, first_row), WIDTH)


@inline
def copy_column(source: Pointer, target: Pointer, blocks: int) -> None:
    for b in range(blocks):
        target[b] = source[b]


@inline
def _size(x: Vector) -> Vector:
    return maximum(x, -x)


@inline
def _tidied(value: Vector, terms: Vector) -> Vector:
    return where(_size(value) < terms * _CANCELLED, 0.0, value)


@inline
def _weighted_sum(columns: Pointer, block: int, weights: Pointer, first: int, stop: int) -> Vector:
    """Even and odd terms are summed apart, which halves the chain of dependent operations."""
    even = odd = splat(0.0, WIDTH)
    while first + 1 < stop:
        even = fma(columns[first, block], weights[first], even)
        odd = fma(columns[first + 1, block], weights[first + 1], odd)
        first += 2
    return (fma(columns[first, block], weights[first], even) if first < stop else even) + odd


@inline
def combine(out: Pointer, base: Pointer, columns: Pointer, weights: Pointer, span: Any, blocks: int) -> None:
    """out = base + the sum over k in range(*span) of weights[k] * columns[k]."""
    for b in range(blocks):
        out[b] = base[b] + _weighted_sum(columns, b, weights, span[0], span[1])


@inline
def multiply(
    out: Pointer, base: Pointer, columns: Pointer, weights: Pointer, span: Any, blocks: int, tidy: bool
) -> None:
    """`combine`; with `tidy`, rows that cancel come out as exact zeros."""
    combine(out, base, columns, weights, span, blocks)
    for b in range(blocks if tidy else 0):
        terms = splat(0.0, WIDTH)
        for k in range(span[0], span[1]):
            terms += _size(columns[k, b] * weights[k])
        out[b] = _tidied(out[b], terms)


@inline
def _reflect(work: Work, array: FloatArray, count: int, row: int, blocks: int, tidy: bool) -> float:
    """Gather `row` of `count` columns into one, and move that one to `pivots`. Return the row's norm.

    This Householder reflection is aimed at the largest entry, which keeps small columns accurate beside huge ones.
    """
    cells, columns, out = scalars(array), vectors(array, WIDTH), column(work.pivots, row, 0)
    entries, owners = scalars(work.saved), scalars(work.owners)
    squares, largest, aim, chosen, used = 0.0, 0.0, 0.0, 0, 0
    for k in range(count):
        entry = cells[k, row]
        if entry != 0:  # most are zero where parts of the state are independent, as a track's axes are
            entries[used], owners[used], square = entry, k, entry * entry
            squares, used = squares + square, used + 1
            chosen, aim = k if square > largest else chosen, entry if square > largest else aim
            largest = square if square > largest else largest
    if squares < _NOTHING:
        copy_column(column(work.zeros, 0, 0), out, blocks)
        return 0.0
    norm = math.sqrt(squares)
    inverse, share = 1 / norm, 1 / (norm + abs(aim))
    entries[used], owners[used] = 0.0, chosen  # makes an odd count even
    for b in range(row // WIDTH, blocks):
        even = odd = splat(0.0, WIDTH)
        for pair in range((used + 1) // 2):
            even = fma(columns[owners[2 * pair], b], entries[2 * pair], even)
            odd = fma(columns[owners[2 * pair + 1], b], entries[2 * pair + 1], odd)
        out[b] = (even + odd) * inverse
    for b in range(row // WIDTH, blocks):
        mirror = fma(columns[chosen, b], math.copysign(1.0, aim), out[b]) * -share
        if tidy:
            for k in range(used):
                old = columns[owners[k], b]
                columns[owners[k], b] = _tidied(fma(mirror, entries[k], old), _size(old))
        else:
            for k in range(used):
                columns[owners[k], b] = fma(mirror, entries[k], columns[owners[k], b])
        columns[chosen, b] = columns[count - 1, b]
    return norm


@inline
def _absorb(work: Work, count: int, row: int, blocks: int, norm: float) -> None:
    """A diffuse pivot explains all of its row, so the finite columns keep only what lies across it."""
    columns, pivot = vectors(work.finite, WIDTH), column(work.pivots, row, 0)
    for k in range(count):
        weight = -scalars(work.finite)[k, row] / norm
        for b in range(row // WIDTH, blocks):
            columns[k, b] = _tidied(fma(pivot[b], weight, columns[k, b]), _size(columns[k, b]))


@inline
def eliminate(work: Work, finite: int, diffuse: int, row: int, blocks: int, tidy: bool) -> tuple[int, int]:
    """Condition on `row`. Its column goes to `pivots`; return how many finite and diffuse columns are left."""
    norm = _reflect(work, work.diffuse, diffuse, row, blocks, YES) if diffuse else 0.0
    scalars(work.is_diffuse)[row] = norm > 0
    if norm > 0:
        _absorb(work, finite, row, blocks, norm)
        diffuse -= 1
    else:
        norm = _reflect(work, work.finite, finite, row, blocks, tidy)
        finite -= norm > 0
    scalars(work.norms)[row] = norm
    return finite, diffuse


@inline
def map_factor(work: Work, n: int, first: int, matrix: Pointer, bases: Pointer, blocks: int, tidy: bool) -> Any:
    """Make the columns `bases + matrix @ factor`. Return how many are finite, and how many diffuse."""
    finite = diffuse = ZERO
    for k in range(n):
        is_diffuse = scalars(work.is_diffuse)[first + k] > 0
        out = column(work.diffuse, diffuse, 0) if is_diffuse else column(work.finite, finite, 0)
        multiply(out, at(bases, k, 0), matrix, at(scalars(work.factor), k, 0), (k, n), blocks, tidy or is_diffuse)
        diffuse += is_diffuse
        finite += not is_diffuse
    return finite, diffuse


@inline
def adopt_factor(work: Work, n: int, first: int) -> bool:
    """Copy the n pivots from `first` on to `factor`. Return whether that changed it by no more than rounding."""
    factor, moved = vectors(work.factor, WIDTH), False
    for b in range(vector_count(n)):
        rows, diagonal = column(work.numbers, 0, 0)[b], column(work.norms, 0, first)[b]
        for k in range(n):
            new = where((rows >= k) & (rows < n), column(work.pivots, first + k, first)[b], 0.0)
            moved |= any_lane(_size(new - factor[k, b]) > (_size(new) + diagonal) * _SETTLED)
            factor[k, b] = new
    return not moved


@inline
def write_covariance(work: Work, array: FloatArray, n: int, first: int, out: Pointer) -> None:
    """Sum the outer products of the n columns in `array`, which are diffuse where the pivots from `first` on are."""
    columns, cells, square = vectors(array, WIDTH), scalars(array), vectors(work.square, WIDTH)
    for b in range(vector_count(n)):
        for i in range(n):
            total = splat(0.0, WIDTH)
            for k in range(n):
                total = fma(columns[k, b], cells[k, i], total)
            square[i, b] = total
    for i in range(n):
        for j in range(n):
            out[i * n + j] = scalars(work.square)[i, j]
    for k in range(n):
        for cell in range(n * n if scalars(work.is_diffuse)[first + k] else 0):
            product = cells[k, cell // n] * cells[k, cell % n]
            out[cell] = math.copysign(math.inf, product) if product else out[cell]
