"""The distribution that a chain settles in, and the M-step where that is also its start."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, safe_log
from hidmark.emissions.statistics import proportions
from hidmark.errors import ModelError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy.sparse import sparray

_PANEL = 64
#: A matrix is worth holding sparse while it has this many cells for each arc.
_SPARSITY = 20
_LEAST_OUTFLOW = 1e-290
_MOST_STEPS = 12
_LEAST_GAIN = 1e-7


def stationary_distribution(matrix: "ArrayLike | sparray") -> FloatArray:
    """The one distribution that an (N, N) matrix of probabilities, dense or sparse, leaves unchanged.

    States are removed in turn (Grassmann, Taksar and Heyman). Nothing is subtracted, so rare states keep their digits.
    """
    if not hasattr(matrix, "nnz") and (dense := np.array(matrix, np.float64)).all():
        return _by_elimination(dense)
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    moves = csr_array(matrix, dtype=np.float64)
    _, classes = connected_components(moves > 0, connection="strong")
    sources, targets = moves.nonzero()
    closed = np.setdiff1d(classes, classes[sources[classes[sources] != classes[targets]]])
    if len(closed) != 1:
        raise ModelError(f"The chain has {len(closed)} parts that it never leaves, so no one stationary distribution.")
    kept, distribution = np.flatnonzero(classes == closed[0]), np.zeros(len(classes))
    distribution[kept] = _by_thinning(moves[kept][:, kept])
    return distribution


def _by_thinning(moves: "sparray") -> FloatArray:
    """Remove states that no arc joins all at once, those with few arcs first, for as long as the rest stay sparse."""
    from scipy.sparse import diags_array

    rounds, rng = [], np.random.default_rng(0)
    while (n := moves.shape[0]) > _PANEL and moves.nnz * _SPARSITY < n * n:
        moves = moves - diags_array(moves.diagonal())
        outflow = moves.sum(axis=1)
        if not (gone := _unjoined(moves, outflow > _LEAST_OUTFLOW, rng)).any():
            break
        staying = moves[~gone]
        rounds.append((gone, entering := staying[:, gone] @ diags_array(1 / outflow[gone])))
        moves = staying[:, ~gone] + entering @ moves[gone][:, ~gone]
    weights = _by_elimination(moves.toarray())
    for gone, entering in reversed(rounds):
        whole = np.empty(len(gone))
        whole[~gone], whole[gone] = weights, weights @ entering
        weights = whole / whole.sum()
    return weights


def _unjoined(moves: "sparray", chosen: BoolArray, rng: np.random.Generator) -> BoolArray:
    """Those of the `chosen` states whose removal adds fewer arcs than any neighbour's would."""
    (sources, targets), n = moves.nonzero(), len(chosen)
    fill = np.bincount(sources, minlength=n) * np.bincount(targets, minlength=n) + rng.random(n)
    fill, chosen = np.where(chosen, fill, np.inf), chosen.copy()
    chosen[np.where(fill[sources] > fill[targets], sources, targets)] = False
    return chosen


def _by_elimination(matrix: FloatArray) -> FloatArray:
    """A panel of states is removed at a time, so that most of the work is one matrix product."""
    outflows = np.ones(len(matrix))
    for stop in range(len(matrix), 1, -_PANEL):
        first = max(stop - _PANEL, 1)
        for last in range(stop - 1, first - 1, -1):
            done = slice(last + 1, stop)
            matrix[last, :last] += matrix[last, done] @ matrix[done, :last]
            outflows[last] = max(matrix[last, :last].sum(), _LEAST_OUTFLOW)
            matrix[:last, last] = (matrix[:last, last] + matrix[:last, done] @ matrix[done, last]) / outflows[last]
        matrix[:first, :first] += matrix[:first, first:stop] @ matrix[first:stop, :first]
    return _from_ratios(safe_log(matrix.T), outflows)


def _from_ratios(ratios: FloatArray, outflows: FloatArray) -> FloatArray:
    """In logs, since a drift over many states spans more than floats do. What has underflowed must not matter."""
    logs, shares = _substituted(ratios)
    if logs.min() < logs.max() - 600 or outflows.min() == _LEAST_OUTFLOW:
        # The same, with the most that any inflow can have lost, and with far less of an outflow that is only a bound.
        most = np.logaddexp(ratios, np.log(1e-307 / outflows)[:, None]) + 50 * (outflows == _LEAST_OUTFLOW)[:, None]
        if not np.allclose(_substituted(most)[1], shares, 0, 1e-9) or (logs[outflows == _LEAST_OUTFLOW] < 0).any():
            raise ModelError("The chain moves between its parts too rarely for their shares to be computed.")
    return shares


def _substituted(ratios: FloatArray) -> tuple[FloatArray, FloatArray]:
    logs = np.zeros(len(ratios))
    for state in range(1, len(ratios)):
        logs[state] = np.logaddexp.reduce(logs[:state] + ratios[state, :state])
    weights = np.exp(logs - logs.max())
    return logs, weights / weights.sum()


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
