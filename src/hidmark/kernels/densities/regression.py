"""Densities of linear regressions, and the recursion that draws from those with lags."""

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import ROWS
from hidmark.kernels.simd.jit import kernel
from hidmark.kernels.simd.pointer import at, scalars, vectors
from hidmark.kernels.simd.vector import fma, splat, where


@kernel
def regression_log_density(block: FloatArray, forms: FloatArray, constants: FloatArray, out: FloatArray) -> None:
    """`forms` is (N, D, F + 1): the whitened residuals, as linear forms in the F columns and 1. NaN rows give 0."""
    x, result, n_columns, n_forms = vectors(block, ROWS), vectors(out, ROWS), len(block), forms.shape[1]
    for chunk in range(block.shape[1] // ROWS):
        for state in range(len(out)):
            form, total = at(scalars(forms), state * n_forms, 0), splat(0.0, ROWS)
            for i in range(n_forms):
                z = splat(form[i, n_columns], ROWS)
                for column in range(n_columns):
                    z = fma(x[column, chunk], form[i, column], z)
                total = fma(z, z, total)
            result[state, chunk] = where(x[0, chunk] == x[0, chunk], fma(total, -0.5, constants[state]), 0.0)


@kernel
def add_lags(states: IntArray, coefficients: FloatArray, series: FloatArray) -> None:
    """Add the terms of (N, D, lags, D) `coefficients` to the (paths, lags + steps, D) series, a step at a time."""
    _, size, lags, _ = coefficients.shape
    for path in range(len(states)):
        for step in range(states.shape[1]):
            state, now = states[path, step], lags + step
            for i in range(size):
                for lag in range(lags):
                    for j in range(size):
                        series[path, now, i] += coefficients[state, i, lag, j] * series[path, now - 1 - lag, j]
