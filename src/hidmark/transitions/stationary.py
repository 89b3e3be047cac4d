"""The distribution that a chain settles in, and the M-step where that is also its start."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.statistics import proportions
from hidmark.errors import ModelError

_MOST_STEPS = 12
_LEAST_GAIN = 1e-7


def stationary_distribution(matrix: Any) -> FloatArray:
    """The one distribution that an (N, N) matrix of probabilities, dense or sparse, leaves unchanged."""
    matrix = np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=np.float64)
    if matrix.all():
        return _by_elimination(matrix)
    from scipy.sparse.csgraph import connected_components

    _, classes = connected_components(matrix > 0, connection="strong")
    sources, targets = np.nonzero(matrix)
    closed = np.setdiff1d(classes, classes[sources[classes[sources] != classes[targets]]])
    if len(closed) != 1:
        raise ModelError(f"The chain has {len(closed)} parts that it never leaves, so no one stationary distribution.")
    kept, distribution = np.flatnonzero(classes == closed[0]), np.zeros(len(matrix))
    distribution[kept] = _by_elimination(matrix[np.ix_(kept, kept)])
    return distribution


def _by_elimination(matrix: FloatArray) -> FloatArray:
    """Remove states one by one (Grassmann, Taksar and Heyman). Nothing is subtracted, so rare states keep digits."""
    for last in range(len(matrix) - 1, 0, -1):
        matrix[:last, last] /= matrix[last, :last].sum()
        matrix[:last, :last] += matrix[:last, last, None] * matrix[last, :last]
    weights = np.ones(len(matrix))
    for state in range(1, len(matrix)):
        weights[state] = weights[:state] @ matrix[:state, state]
    return weights / weights.sum()


def start_influence(matrix: FloatArray, start: FloatArray, start_counts: FloatArray) -> FloatArray:
    """The derivative of sum(start_counts * log stationary(matrix)) by each entry, as its row keeps its sum."""
    potentials = np.linalg.solve(np.eye(len(matrix)) - matrix + start, start_counts / np.maximum(start, 1e-300))
    return (potentials - (matrix @ potentials)[:, None]) * start[:, None]


def best_transitions(
    counts: FloatArray,
    start_counts: FloatArray,
    previous: FloatArray,
    normalize: Callable[[FloatArray], FloatArray] | None = None,
) -> FloatArray:
    """(N, N) transitions that raise sum(counts * log A) + sum(start_counts * log stationary(A)) from `previous`.

    There is no closed form. The start's gradient acts as further counts, and the step is shortened until it gains.
    `normalize` turns counts into transitions, where there is more to that than keeping the zeros of `previous`.
    """
    normalize = normalize or (lambda values: proportions(values, previous))

    def evaluate(matrix: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        start = np.maximum(stationary_distribution(matrix), 1e-300)
        return (counts * np.log(np.maximum(matrix, 1e-300))).sum() + start_counts @ np.log(start), matrix, start

    value, matrix, start = max(evaluate(previous), evaluate(normalize(counts)), key=lambda option: option[0])
    damping = 1.0
    for _ in range(_MOST_STEPS):
        influence = start_influence(matrix, start, start_counts)
        # Adding any multiple of a row to its counts leaves the optimum where it is, and shortens the step.
        shortfall = np.where(matrix > 0, -influence - counts / np.maximum(2 * matrix, 1e-300), 0.0)
        inertia = np.maximum(shortfall.max(axis=1, keepdims=True), 0.0) + damping * start_counts.sum() * start[:, None]
        rival = evaluate(normalize(counts + matrix * (influence + inertia)))
        gain = rival[0] - value
        if gain > 0:
            value, matrix, start = rival
        if abs(gain) < _LEAST_GAIN:
            break
        damping *= 0.5 if gain > 0 else 8.0
    return matrix
