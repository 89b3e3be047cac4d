"""Projected Newton steps with a line search, for M-steps that have no closed form.

Many small problems are solved side by side, with derivatives by finite differences. Regressions, whose derivatives
are sums over the rows, have `newton` instead.
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from hidmark.arrays import FloatArray

_SPACING = 1e-3
#: The multiples of a Newton step that are tried. Staying put comes first, so that it wins a tie.
_LENGTHS = np.array([0, 1, 1 / 2, 1 / 8, 1 / 64, 3])[:, None, None]
_LONGEST_STEP = 2.0
#: Convergence is quadratic, so after a gain per row this small the rest can wait for the next M-step.
_SMALL_GAIN = 1e-3
_MOST_STEPS = 50


def ascend(objective: Callable[[FloatArray], FloatArray], low: FloatArray, high: FloatArray) -> FloatArray:
    """Moves from zero, within (problems, P) bounds, that raise each problem's objective or leave it as it is.

    `objective` maps (trials, problems, P) moves to (trials, problems) log-likelihoods per row.
    """
    low, high = np.minimum(low, 0.0), np.maximum(high, 0.0)
    moves, problems, size = np.zeros(low.shape), np.arange(len(low)), low.shape[1]
    offsets, differences = _stencil(size)
    for _ in range(_MOST_STEPS):
        derivatives = objective(moves + offsets).T @ differences
        gradient, hessian = derivatives[:, :size], derivatives[:, size:].reshape(-1, size, size)
        free = np.where(gradient > 0, high - moves, moves - low) > 1e-9
        step = _newton_step(gradient * free, hessian * free[:, :, None] * free[:, None, :])
        trials = np.minimum(np.maximum(moves + _LENGTHS * step, low), high)
        values = np.fmax(objective(trials), -np.inf)
        best = values.argmax(axis=0)
        moves = trials[best, problems]
        if not (values[best, problems] - values[0] > _SMALL_GAIN).any():
            break
    return moves


def _newton_step(gradient: FloatArray, hessian: FloatArray) -> FloatArray:
    """Uphill whatever the curvature, and of limited length along each of its axes."""
    if gradient.shape[1] == 1:
        return _limited(gradient, hessian[:, 0])
    curvatures, axes = np.linalg.eigh(np.where(np.isfinite(hessian), hessian, 0.0))
    return (axes @ _limited((gradient[:, None] @ axes)[:, 0], curvatures)[:, :, None])[:, :, 0]


def _limited(slopes: FloatArray, curvatures: FloatArray) -> FloatArray:
    return slopes / np.maximum(np.abs(curvatures), np.abs(slopes) / _LONGEST_STEP + 1e-12)


@cache
def _stencil(size: int) -> tuple[FloatArray, FloatArray]:
    """Offsets, and the central differences that turn the values there into a gradient and a flat Hessian."""
    points = np.array([point for point in itertools.product((0, -1, 1), repeat=size) if np.abs(point).sum() <= 2])
    moved = np.abs(points).sum(axis=1, keepdims=True)
    gradient = points * (moved == 1) / (2 * _SPACING)
    across = points[:, :, None] * points[:, None, :] * (moved == 2)[:, :, None] / 4
    along = np.abs(points) * (moved == 1) - 2.0 * (moved == 0)
    hessian = np.where(np.eye(size), along[:, :, None], across) / _SPACING**2
    return points[:, None, :] * _SPACING, np.hstack([gradient, hessian.reshape(len(points), -1)])
