"""Transition probabilities of a chain in continuous time, for a block of rows.

Both routes add only terms that are not negative, so a small probability keeps its digits whether the generator is
stiff or defective. A block of matrices is (N * N, rows), with entry [source, target] at target * N + source.
"""

import math

import numpy as np
from numba.extending import register_jitable

from hidmark.arrays import FloatArray
from hidmark.kernels.products import ROWS
from hidmark.kernels.simd.elementary import exp, frexp
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, fma, maximum, splat, where

#: The series is summed for a generator scaled down to this size, and its result is then squared.
_SMALL = 1 / 8
SCRATCH_MATRICES = 6
_SHIFTED, _DIRECTION, _POWER, _DERIVATIVE, _NEXT, _NEXT_DERIVATIVE = range(SCRATCH_MATRICES)


@register_jitable
def n_terms(events: float, n: int) -> int:
    """How many terms of uniformisation leave less than rounding error, where that many events are expected."""
    return int(events + 9 * math.sqrt(events) + 8) + n


@kernel
def uniformise(gaps: FloatArray, rate: float, n: int, table: FloatArray, poisson: FloatArray, out: FloatArray) -> None:
    """Weigh the powers in `table` by `poisson[k, row]`, which gets the probability of k events in that row's gap.

    Each chunk takes only the terms that its own longest gap needs.
    """
    powers, weights, result = scalars(table), vectors(poisson, ROWS), vectors(out, ROWS)
    for chunk in range(out.shape[1] // ROWS):
        mean, longest = vectors(gaps, ROWS)[chunk] * rate, 0.0
        for row in range(chunk * ROWS, (chunk + 1) * ROWS):
            longest = max(longest, scalars(gaps)[row])
        weight, count = exp(-mean), min(n_terms(longest * rate, n), len(poisson))
        for k in range(count):
            weights[k, chunk] = weight
            weight = where(weight > 1e-150, weight, 0.0) * (mean * (1.0 / (k + 1)))  # subnormal numbers are slow
        for k in range(count, len(poisson)):
            weights[k, chunk] = 0.0
        for arc in range(0, n * n, 2):
            other, first, second = min(arc + 1, n * n - 1), splat(0.0, ROWS), splat(0.0, ROWS)
            for k in range(count):
                weight = weights[k, chunk]
                first, second = fma(weight, powers[arc, k], first), fma(weight, powers[other, k], second)
            result[arc, chunk], result[other, chunk] = first, second


@kernel
def series(matrix: FloatArray, table: FloatArray) -> None:
    """table[:, k] is the k-th power of the matrix."""
    n = len(matrix)
    for k in range(table.shape[1]):
        for source in range(n):
            for target in range(n):
                total = 1.0 if k == 0 and source == target else 0.0
                for middle in range(n if k else 0):
                    total += table[middle * n + source, k - 1] * matrix[middle, target]
                table[target * n + source, k] = total


@kernel
def series_slope(matrix: FloatArray, table: FloatArray, slopes: FloatArray, out: FloatArray) -> None:
    """Add to `out` the derivative by the matrix, from the (K, N * N) `slopes` by its powers, which are spent."""
    n = len(matrix)
    for k in range(len(slopes) - 1, 0, -1):
        for source in range(n):
            for middle in range(n):
                for target in range(n):
                    slope = slopes[k, target * n + source]
                    out[middle, target] += table[middle * n + source, k - 1] * slope
                    slopes[k - 1, middle * n + source] += matrix[middle, target] * slope


@kernel
def enter(state: int, labels: FloatArray, entering: FloatArray, weights: FloatArray) -> None:
    """Where `state` is the label, the chain is elsewhere until the row, and then jumps at the `entering` rates."""
    n, rates, arcs = len(entering), vectors(entering, ROWS), vectors(weights, ROWS)
    for chunk in range(weights.shape[1] // ROWS):
        is_entry = vectors(labels, ROWS)[chunk] == state
        for source in range(n if any_lane(is_entry) else 0):
            total = splat(0.0, ROWS)
            for before in range(n):
                total = fma(arcs[before * n + source, chunk], rates[before, chunk], total)
            if source != state:
                arcs[state * n + source, chunk] = where(is_entry, total, arcs[state * n + source, chunk])


@kernel
def undo_entry(state: int, labels: FloatArray, entering: FloatArray, weights: FloatArray, slopes: FloatArray) -> None:
    """Make `slopes` those by the weights before `enter`, and `entering` each state's expected jumps into `state`."""
    n, rates, arcs, by_arc = len(entering), vectors(entering, ROWS), vectors(weights, ROWS), vectors(slopes, ROWS)
    for chunk in range(weights.shape[1] // ROWS):
        is_entry = vectors(labels, ROWS)[chunk] == state
        for before in range(n):
            total = splat(0.0, ROWS)
            for source in range(n):
                if source != state:
                    flow = where(is_entry, by_arc[state * n + source, chunk] * rates[before, chunk], 0.0)
                    by_arc[before * n + source, chunk] += flow
                    total = fma(flow, arcs[before * n + source, chunk], total)
            rates[before, chunk] = total
        for source in range(n):
            if source != state:
                by_arc[state * n + source, chunk] = where(is_entry, 0.0, by_arc[state * n + source, chunk])


@kernel
def split_probabilities(weights: FloatArray, mantissas: FloatArray, exponents: FloatArray) -> None:
    """As the exact recursion takes them."""
    for chunk in range(weights.size // ROWS):
        weight = vectors(weights, ROWS)[chunk]
        mantissa, exponent = frexp(weight * 2.0**64)  # which is not subnormal
        vectors(mantissas, ROWS)[chunk] = mantissa
        vectors(exponents, ROWS)[chunk] = where(weight > 0.0, exponent - 64.0, -np.inf)


@kernel
def divide(flows: FloatArray, weights: FloatArray) -> None:
    """Turn the expected uses of arcs into the log-likelihood's derivatives by their weights."""
    for chunk in range(flows.size // ROWS):
        weight = vectors(weights, ROWS)[chunk]
        vectors(flows, ROWS)[chunk] = where(weight > 1e-300, vectors(flows, ROWS)[chunk] / weight, 0.0)


@inline
def _product(left: Pointer, right: Pointer, n: int, i: int, j: int) -> Vector:
    total = left[i * n] * right[j]
    for k in range(1, n):
        total = fma(left[i * n + k], right[k * n + j], total)
    return total


@inline
def _multiply(work: Pointer, left: int, left_derivative: int, n: int, factor: float, differentiates: bool) -> None:
    """_NEXT = factor * left @ _POWER, and its derivative by the product rule."""
    first, power = at(work, left, 0), at(work, _POWER, 0)
    for i in range(n):
        for j in range(n):
            work[_NEXT, i * n + j] = _product(first, power, n, i, j) * factor
            if differentiates:
                of_left = _product(at(work, left_derivative, 0), power, n, i, j)
                of_right = _product(first, at(work, _DERIVATIVE, 0), n, i, j)
                work[_NEXT_DERIVATIVE, i * n + j] = (of_left + of_right) * factor


@inline
def _adopt(work: Pointer, n: int, diagonal: float, rescales: bool) -> None:
    """Move _NEXT, plus `diagonal`, to _POWER. Rescaling each source's arcs to 1 stops squaring from doubling errors."""
    for source in range(n):
        work[_NEXT, source * n + source] += diagonal
        total = work[_NEXT, source]
        for target in range(1, n):
            total += work[_NEXT, target * n + source]
        scale = 1.0 / total if rescales else splat(1.0, total)
        for arc in range(source, n * n, n):
            work[_POWER, arc], work[_DERIVATIVE, arc] = work[_NEXT, arc] * scale, work[_NEXT_DERIVATIVE, arc] * scale


@kernel
def exponentiate(generators: FloatArray, n: int, differentiates: bool, scratch: FloatArray, out: FloatArray) -> None:
    """Write exp of each row's generator, which has been multiplied by its gap, by scaling and squaring.

    If it `differentiates`, `out` holds derivatives by the probabilities, and gets those by the generator's entries.
    `scratch` is (SCRATCH_MATRICES, N * N * ROWS).
    """
    work, degree = vectors(scratch, ROWS), max(10, n + 4)
    for chunk in range(out.shape[1] // ROWS):
        given, result = at(vectors(generators, ROWS), 0, chunk), at(vectors(out, ROWS), 0, chunk)
        fastest, scale, squarings = splat(0.0, ROWS), 1.0, 0
        for state in range(n):
            fastest = maximum(-given[state * n + state, 0], fastest)
        while any_lane(fastest * scale > _SMALL) and squarings < 1100:
            scale, squarings = scale / 2, squarings + 1
        for i in range(n):
            for j in range(n):
                work[_SHIFTED, i * n + j] = (given[i * n + j, 0] + fastest * (1.0 if i == j else 0.0)) * scale
                work[_DIRECTION, i * n + j] = result[j * n + i, 0] * scale if differentiates else splat(0.0, ROWS)
                work[_POWER, i * n + j], work[_DERIVATIVE, i * n + j] = (1.0 if i == j else 0.0), 0.0
                work[_NEXT_DERIVATIVE, i * n + j] = 0.0
        # Horner's rule. The last rescaling is the factor exp(-fastest * scale) that undoes the shift.
        for k in range(degree, 0, -1):
            _multiply(work, _SHIFTED, _DIRECTION, n, 1.0 / k, differentiates)
            _adopt(work, n, 1.0, k == 1)
        for _ in range(squarings):
            _multiply(work, _POWER, _DERIVATIVE, n, 1.0, differentiates)
            _adopt(work, n, 0.0, True)
        for i in range(n):
            for j in range(n):
                result[i * n + j, 0] = work[_DERIVATIVE, j * n + i] if differentiates else work[_POWER, i * n + j]
