"""Weighted least squares from each state's moments of (responses, regressors)."""

import math
from functools import lru_cache

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.emissions.base import as_block
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.statistics import NO_DATA, Moments
from hidmark.kernels.normal_equations import solve_scaled


def joint_moments(block: FloatArray, weights: FloatArray) -> Moments:
    """Of a block whose rows are complete or wholly missing."""
    seen = block[0] == block[0]
    if not seen.all():
        block, weights = np.where(seen, block, 0.0), weights * seen
    return _standard(len(weights), len(block)).block_statistics(block, weights)


@lru_cache(maxsize=16)
def _standard(n_states: int, n_columns: int) -> Gaussian:
    return Gaussian(np.zeros((n_states, n_columns)), covariances=np.eye(n_columns))


_identity = lru_cache(maxsize=16)(np.eye)


def solve_normal(matrices: FloatArray, sides: FloatArray) -> FloatArray:
    """Solve symmetric (..., K, K) systems with (..., K, D) sides. Units do not matter; collinear unknowns get zero."""
    systems, size = np.concatenate([matrices, sides], axis=-1), matrices.shape[-1]
    flat = np.ascontiguousarray(systems).reshape(math.prod(systems.shape[:-2]), *systems.shape[-2:])
    solve_scaled(flat, size, NO_DATA, np.empty(size), np.empty(size, np.int64))
    return flat[:, :, size:].reshape(sides.shape)


def residual_forms(table: FloatArray) -> FloatArray:
    """The (N, D, D + K) maps from (responses, regressors) to responses less their regression, intercept aside."""
    n, d, size = table.shape
    forms = np.empty((n, d, d + size - 1))
    forms[:, :, :d], forms[:, :, d:] = _identity(d), -table[:, :, 1:]
    return forms


def residual_moments(stats: Moments, table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The (N, D) mean and the (N, D, D) sum of squares of the residuals. `table` is intercepts, then coefficients."""
    forms = residual_forms(table)
    mean = (forms @ stats.mean[:, :, None])[:, :, 0] - table[:, :, 0]
    scatter = np.einsum("ndk,nkl->ndl", forms, stats.scatter) @ forms.swapaxes(1, 2)
    return mean, scatter + stats.square(mean, stats.weight)


def best_table(stats: Moments, table: FloatArray, noise: FloatArray, leaders: IntArray, free: BoolArray) -> FloatArray:
    """The best (N, D, 1 + K) intercepts and coefficients, given the (N, D, D) covariances of the `noise`.

    Only the `free` ones of the 1 + K terms change, and each state takes a term from its one of (N, 1 + K) `leaders`.
    """
    (n, d, size), weight = table.shape, stats.weight
    own = (leaders == np.arange(n)[:, None]).all(axis=0) & free
    # A regressor that never varies keeps a scatter of rounding error, which must not be fitted.
    varies = stats.scatter.diagonal(axis1=1, axis2=2)[:, d:] > 1e-26 * weight * stats.mean[:, d:] ** 2
    squares, sides = np.zeros((n, size, size)), np.zeros((n, size, d))
    squares[:, 1:, 1:] = stats.scatter[:, d:, d:] * varies[:, :, None] * varies[:, None, :]
    sides[:, 1:] = np.einsum("nkl,ndl->nkd", stats.scatter[:, d:], residual_forms(table)) * varies[:, :, None]
    # An intercept of a state's own is found last, so that the rest comes from centred sums and loses no digits.
    if not own[0]:
        terms = np.hstack([np.ones((n, 1)), stats.mean[:, d:]])
        squares += stats.square(terms, weight)
        sides += (weight * terms)[:, :, None] * residual_moments(stats, table)[0][:, None, :]
    step = solve_normal(squares, sides) if own.all() else _common_step(squares, sides, noise, leaders, free)
    table = table + step.swapaxes(1, 2)
    if own[0]:
        table[:, :, 0] += residual_moments(stats, table)[0] * (weight > NO_DATA)
    return table


def _common_step(
    squares: FloatArray, sides: FloatArray, noise: FloatArray, leaders: IntArray, free: BoolArray
) -> FloatArray:
    """Generalised least squares over all the states at once."""
    n, size, d = sides.shape
    precisions = np.linalg.inv(noise)
    blocks = np.einsum("nkl,nij->nkilj", squares * np.outer(free, free), precisions).reshape(n, size * d, size * d)
    matrix, side, places = pool_systems(blocks, (sides @ precisions).reshape(n, -1), leaders)
    return solve_normal(matrix, side[:, None])[places, 0].reshape(sides.shape)


def pool_systems(blocks: FloatArray, sides: FloatArray, leaders: IntArray) -> tuple[FloatArray, FloatArray, IntArray]:
    """One system from each state's own in K * D unknowns, with (N, K) `leaders`; and the place of each in it."""
    size, d = leaders.shape[1], sides.shape[1] // leaders.shape[1]
    _, places = np.unique((leaders * size + np.arange(size))[:, :, None] * d + np.arange(d), return_inverse=True)
    places, count = places.reshape(sides.shape), places.max() + 1
    matrix = np.bincount((places[:, :, None] * count + places[:, None, :]).ravel(), blocks.ravel(), count * count)
    side = np.bincount(places.ravel(), sides.ravel())
    return np.asarray(matrix, np.float64).reshape(count, count), np.asarray(side, np.float64), places


def overall_residuals(x: FloatArray, d: int) -> FloatArray:
    """(rows, D) residuals of the first `d` columns of `x`, from one regression on the others."""
    stats, size = joint_moments(as_block(x), as_block(np.ones((len(x), 1)), fill=0.0)), x.shape[1] - d + 1
    leaders, free = np.zeros((1, size), np.int64), np.ones(size, bool)
    table = best_table(stats, np.zeros((1, d, size)), _identity(d)[None], leaders, free)
    return np.einsum("rk,dk->rd", x, residual_forms(table)[0]) - table[0, :, 0]
