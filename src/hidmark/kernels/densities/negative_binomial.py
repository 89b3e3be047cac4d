"""Negative binomial densities of a (D, rows) block, and weighted histograms of its counts.

A histogram has a node at each count below SMALL, and then SMALL / 2 evenly spaced nodes in each doubling. A count
between nodes is shared among the nearest four, so that sums of cubics, and nearly of any smooth function, are kept.
"""

import math

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.densities.features import log1p
from hidmark.kernels.products import REGISTER
from hidmark.kernels.simd.elementary import log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, take, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, convert, fma, where

SMALL = 256
_PER_DOUBLING = SMALL // 2
NODES = np.append(np.arange(SMALL), np.outer(2.0 ** np.arange(1, 47), np.arange(_PER_DOUBLING, SMALL)))


@inline
def _stirling_tail(y: Vector) -> Vector:
    inverse = 1.0 / y
    return inverse * fma(inverse * inverse, -1 / 360, 1 / 12)


@inline
def _large_log_density(count: Vector, terms: Pointer) -> Vector:
    """Stirling's series for log Gamma(count + size) - log(count!), with the large terms cancelled beforehand."""
    excess, after = terms[0] - 1.0, count + 1.0
    ways = (count + 0.5) * log1p(excess / after) + excess * (log(after + excess) - 1.0)
    return ways + _stirling_tail(after + excess) - _stirling_tail(after) + fma(count, terms[1], terms[2])


@kernel
def count_log_density(block: FloatArray, table: FloatArray, terms: FloatArray, out: FloatArray) -> None:
    """`table` is (N, D, SMALL + 1): the log-densities of small counts, then 0 for a missing one.

    `terms` is (N, D, 3), for large counts: the size, the factor of the count, and the constant.
    """
    x, result, n_columns = vectors(block, REGISTER), vectors(out, REGISTER), len(block)
    for column in range(n_columns):
        for chunk in range(block.shape[1] // REGISTER):
            count = x[column, chunk]
            large = count >= SMALL
            places, any_large = convert(where((count >= 0) & (count < SMALL), count, SMALL), np.int64), any_lane(large)
            for state in range(len(out)):
                term = take(at(scalars(table), state * n_columns + column, 0), places)
                if any_large:
                    own = at(scalars(terms), state * n_columns + column, 0)
                    term = where(large, _large_log_density(count, own), term)
                result[state, chunk] = result[state, chunk] + term if column else term


@kernel
def count_histogram(block: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    """Add the weights to (D, nodes, N) `out`, which reaches three nodes beyond the largest count."""
    w, n_states = scalars(weights), len(weights)
    for column in range(len(block)):
        bins = at(scalars(out), column * out.shape[1], 0)
        for row in range(block.shape[1]):
            count = block[column, row]
            if 0 <= count < SMALL:
                for state in range(n_states):
                    bins[int(count), state] += w[state, row]
            elif count >= SMALL:
                mantissa, exponent = math.frexp(count / SMALL)
                # The four nodes stay within one doubling, where they are evenly spaced.
                first = min(max(int(mantissa * SMALL) - 1, _PER_DOUBLING), SMALL - 3)
                node, t = first + exponent * _PER_DOUBLING, mantissa * SMALL - first
                low, high = t * (t - 1) / 6, (t - 2) * (t - 3) / 6
                shares = (high * (1 - t), 3 * high * t, 3 * low * (3 - t), low * (t - 2))
                for k in range(4):
                    for state in range(n_states):
                        bins[node + k, state] += shares[k] * w[state, row]
