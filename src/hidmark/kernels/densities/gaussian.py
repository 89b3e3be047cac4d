"""Gaussian densities and moments of a (D, rows) block.

Each works on differences from a state's mean, so a large common offset costs no accuracy.
"""

from hidmark.arrays import FloatArray
from hidmark.kernels.products import REGISTER, ROWS, add_inner_products
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import any_lane, fma, splat, sum_lanes, where

#: Rows of a block that the moment kernels keep in cache while they go through the states.
STRETCH = 512


@inline
def _has_gaps(x: Pointer, n_columns: int, chunk: int) -> bool:
    total = x[0, chunk]
    for column in range(1, n_columns):
        total += x[column, chunk]
    return any_lane(total != total)


@kernel
def diagonal_log_density(block: FloatArray, table: FloatArray, constants: FloatArray, out: FloatArray) -> None:
    """`table` is (N, D, 3): mean, 1 / sd and log normaliser; `constants` sums the last. A NaN cell is left out."""
    x, result, n_columns = vectors(block, ROWS), vectors(out, ROWS), len(block)
    for chunk in range(block.shape[1] // ROWS):
        gaps = _has_gaps(x, n_columns, chunk)
        for state in range(len(out)):
            terms, total = at(scalars(table), state * n_columns, 0), splat(0.0, ROWS)
            if gaps:
                for column in range(n_columns):
                    z = (x[column, chunk] - terms[column, 0]) * terms[column, 1]
                    total += where(z == z, fma(z * -0.5, z, terms[column, 2]), 0.0)
                result[state, chunk] = total
            else:
                for column in range(n_columns):
                    z = (x[column, chunk] - terms[column, 0]) * terms[column, 1]
                    total = fma(z, z, total)
                result[state, chunk] = fma(total, -0.5, constants[state])


@kernel
def full_log_density(
    block: FloatArray,
    means: FloatArray,
    whiteners: FloatArray,
    constants: FloatArray,
    scratch: FloatArray,
    out: FloatArray,
) -> bool:
    """`whiteners` are the inverse Cholesky factors; `scratch` is (D, ROWS). Return whether any row came out NaN."""
    x, result, centred, n_columns = vectors(block, ROWS), vectors(out, ROWS), vectors(scratch, ROWS), len(block)
    gaps = False
    for chunk in range(block.shape[1] // ROWS):
        gaps |= _has_gaps(x, n_columns, chunk)
        for state in range(len(out)):
            whitener, total = at(scalars(whiteners), state * n_columns, 0), splat(0.0, ROWS)
            for i in range(n_columns):
                centred[i] = difference = x[i, chunk] - scalars(means)[state, i]
                z = difference * whitener[i, i]
                for j in range(i):
                    z = fma(centred[j], whitener[i, j], z)
                total = fma(z, z, total)
            result[state, chunk] = fma(total, -0.5, constants[state])
    return gaps


@inline
def _sum_moments(x: Pointer, weights: Pointer, centre: float, n_chunks: int) -> tuple[float, float]:
    first = second = splat(0.0, x[0])
    for chunk in range(n_chunks):
        difference = x[chunk] - centre
        weighted = weights[chunk] * difference
        first, second = first + weighted, fma(weighted, difference, second)
    return sum_lanes(first), sum_lanes(second)


@inline
def _sum_observed_moments(x: Pointer, weights: Pointer, centre: float, n_chunks: int) -> tuple[float, float, float]:
    first = second = count = splat(0.0, x[0])
    for chunk in range(n_chunks):
        observed = x[chunk] == x[chunk]
        difference, weight = where(observed, x[chunk] - centre, 0.0), where(observed, weights[chunk], 0.0)
        weighted = weight * difference
        first, second, count = first + weighted, fma(weighted, difference, second), count + weight
    return sum_lanes(first), sum_lanes(second), sum_lanes(count)


@kernel
def diagonal_moments(block: FloatArray, weights: FloatArray, centres: FloatArray, out: FloatArray) -> None:
    """Add the weighted sums of 1, x - centre and its square, over observed cells, to (3, N, D) `out`."""
    x, w, n_chunks = vectors(block, ROWS), vectors(weights, ROWS), block.shape[1] // ROWS
    for begin in range(0, n_chunks, 2 * STRETCH // ROWS):
        length = min(2 * STRETCH // ROWS, n_chunks - begin)
        for state in range(len(weights)):
            own, total = at(w, state, begin), splat(0.0, ROWS)
            for chunk in range(length):
                total += own[chunk]
            for column in range(len(block)):
                cells, centre = at(x, column, begin), scalars(centres)[state, column]
                (first, second), count = _sum_moments(cells, own, centre, length), sum_lanes(total)
                if first != first:
                    first, second, count = _sum_observed_moments(cells, own, centre, length)
                out[0, state, column] += count
                out[1, state, column] += first
                out[2, state, column] += second


@kernel
def full_moments(
    block: FloatArray, weights: FloatArray, centres: FloatArray, scratch: FloatArray, out: FloatArray
) -> None:
    """Add the weighted products of (1, x - centre) with itself to the lower triangles of (N, D + 1, D + 1) `out`.

    The block has no NaN. `scratch` is (2 * (D + 1), more than STRETCH).
    """
    size, n_chunks = len(block) + 1, block.shape[1] // REGISTER
    x, w, centred = vectors(block, REGISTER), vectors(weights, REGISTER), vectors(scratch, REGISTER)
    weighted = at(centred, size, 0)
    for begin in range(0, n_chunks, STRETCH // REGISTER):
        count = min(STRETCH // REGISTER, n_chunks - begin)
        for state in range(len(weights)):
            for k in range(count):
                centred[0, k], weighted[0, k] = 1.0, w[state, begin + k]
            for column in range(1, size):
                centre = centres[state, column - 1]
                for k in range(count):
                    centred[column, k] = difference = x[column - 1, begin + k] - centre
                    weighted[column, k] = difference * weighted[0, k]
            for i in range(0, size, 4):
                into, end = at(scalars(out), state * size + i, 0), min(i + 4, size)
                add_inner_products(at(weighted, i, 0), end - i, centred, end, count, 1, into)
