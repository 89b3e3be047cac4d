"""Features of count data, and counts as proportions."""

import math

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.simd.elementary import log
from hidmark.kernels.simd.jit import kernel
from hidmark.kernels.simd.pointer import scalars, take, vectors
from hidmark.kernels.simd.vector import any_lane, convert, maximum, minimum, splat, where

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def count_features(block: FloatArray, log_factorials: FloatArray, out: FloatArray) -> None:
    """Fill (2 * D + 1, rows) `out`: the counts, 1 where observed, and each row's sum of log factorials.

    Missing cells give zeros. `log_factorials` is a table for counts so small that Stirling's series would not do.
    """
    x, result, n_columns, last = vectors(block, 8), vectors(out, 8), len(block), len(log_factorials) - 1.0
    for chunk in range(block.shape[1] // 8):
        total = splat(0.0, 8)
        for column in range(n_columns):
            value = x[column, chunk]
            count = maximum(value, 0.0)
            result[column, chunk], result[n_columns + column, chunk] = count, where(value == value, 1.0, 0.0)
            term = take(scalars(log_factorials), convert(minimum(count, last), np.int64))
            if any_lane(count > last):
                series = (count + 0.5) * log(count) - count + (_LOG_ROOT_TWO_PI + (1 / 12) / count)
                term = where(count > last, series, term)
            total += term
        result[2 * n_columns, chunk] = total


@kernel
def share_rows(counts: FloatArray, least: float, no_data: float, shares: FloatArray) -> None:
    """Overwrite each row of `shares` with the proportions of its `counts` (see `statistics.proportions`)."""
    for row in range(len(counts)):
        total, floored = 0.0, 0.0
        for column in range(counts.shape[1]):
            total += max(counts[row, column], 0.0) if shares[row, column] > 0 else 0.0
        if total <= no_data:
            continue
        for column in range(counts.shape[1]):
            if shares[row, column] > 0:
                shares[row, column] = max(counts[row, column], least * min(total, 1.0))
                floored += shares[row, column]
        for column in range(counts.shape[1]):
            shares[row, column] /= floored
