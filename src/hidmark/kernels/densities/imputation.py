"""Missing cells under a full covariance, one row at a time.

With precision P, the missing cells m have covariance inv(P[m, m]) given the observed ones. The density of the
observed cells is the full density at that conditional mean, over the conditional density's peak.
"""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel


@inline
def _invert(matrix: FloatArray, size: int) -> float:
    """Invert the positive definite top-left corner in place, and return its log determinant."""
    log_determinant = 0.0
    for k in range(size):
        pivot = matrix[k, k]
        log_determinant += math.log(pivot)
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] /= pivot
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return log_determinant


@inline
def _find_missing(block: FloatArray, row: int, missing: IntArray) -> int:
    count = 0
    for column in range(len(block)):
        if math.isnan(block[column, row]):
            missing[count] = column
            count += 1
    return count


@kernel
def impute(
    block: FloatArray, mean: FloatArray, precision: FloatArray, weights: FloatArray, filled: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Copy a (D, rows) block to `filled`, with each NaN replaced by its expectation under one Gaussian.

    Return what to add to each filled row's log-density, and the weighted sum of the conditional covariances.
    """
    n_columns, n_rows = block.shape
    correction, spread = np.zeros(n_rows), np.zeros((n_columns, n_columns))
    covariance, missing = np.zeros((n_columns, n_columns)), np.zeros(n_columns, np.int64)
    for row in range(n_rows):
        count = _find_missing(block, row, missing)
        for column in range(n_columns):
            filled[column, row] = mean[column] if math.isnan(block[column, row]) else block[column, row]
        for i in range(count):
            for j in range(count):
                covariance[i, j] = precision[missing[i], missing[j]]
        correction[row] = 0.5 * (count * math.log(2 * math.pi) - _invert(covariance, count))
        for i in range(count):
            pull = 0.0
            for column in range(n_columns):
                if not math.isnan(block[column, row]):
                    pull += precision[missing[i], column] * (block[column, row] - mean[column])
            for j in range(count):
                filled[missing[j], row] -= covariance[j, i] * pull
                spread[missing[i], missing[j]] += weights[row] * covariance[i, j]
    return correction, spread
