"""Starting models: from clusters of the data, or from any other guess at which rows belong to which state."""

import copy
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.emissions import fitting
from hidmark.emissions.base import as_block
from hidmark.inference import Observations
from hidmark.kernels.clustering import k_means, standardize
from hidmark.kernels.products import combine_features, weighted_sums
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM

#: The share of a new state's weight that comes from all rows alike, so that no observation starts out impossible.
_BLUR = 0.03
_ROWS_CLUSTERED = 2000
_MOST_AXES = 24
_WIDEST_WINDOW = 51
#: A view with more coordinates than this keeps only its principal axes, found in this many rounds.
_WIDEST_VIEW, _ROUNDS = 128, 3


class Guess(NamedTuple):
    """Which rows belong to which state, as (N, rows) weights. A share `sticky` of each state's moves is to itself."""

    weights: FloatArray | BoolArray
    sticky: float
    blur: float = _BLUR


class Starts:
    """Builds models of the shape of `template`, with its zeros, for one sample of the data."""

    def __init__(self, template: HMM, sample: Observations, constraints: Constraints, rng: np.random.Generator) -> None:
        self.template, self.constraints, self.rng = template, constraints, rng
        self.batch, self.n_rows = sample.batch, sample.batch.n_rows
        #: Whatever is held by row here is held as a block: by column, with padding.
        self.block = as_block(sample.values)
        self.seen = np.zeros(self.block.shape[1])
        self.seen[: self.n_rows] = ~np.isnan(self.block[:, : self.n_rows]).all(axis=0)
        if self.batch.weights is not None:
            self.seen[: self.n_rows] *= np.repeat(self.batch.weights, self.batch.lengths)

    def for_template(self, template: HMM) -> "Starts":
        """The same sample, for a model with other zeros."""
        other = copy.copy(self)
        other.template = template
        return other

    def from_labels(self, labels: IntArray, sticky: float) -> HMM:
        """Labels are states; -1 is unknown."""
        weights = np.zeros((self.template.n_states, self.block.shape[1]))
        weights[:, : self.n_rows] = labels[: self.n_rows] == np.arange(len(weights))[:, None]
        return self.from_weights(weights, sticky)

    def from_weights(self, weights: FloatArray | BoolArray, sticky: float, blur: float = _BLUR) -> HMM:
        """The model that a `Guess` suggests."""
        template, weights = self.template, weights * self.seen
        share = (weights.sum(axis=1, keepdims=True) + 1e-3) / (self.seen.sum() + 1e-3)
        blurred = weights + blur * share * self.seen
        emission = fitting.restart(template.emission, self.block, blurred, self.rng, self.constraints.settings)
        return self.with_moves(self._moves(blurred), sticky).replace(emission=emission)

    def _moves(self, weights: FloatArray) -> FloatArray:
        before = _shifted(weights, 1)
        before[:, self.batch.offsets[:-1]] = 0.0
        return weighted_sums(before, weights)

    def with_moves(self, counts: FloatArray, sticky: float) -> HMM:
        operator, moves = self.template.operator, sticky_moves(counts, sticky)
        moves = operator.normalized(operator.align(moves), operator.row_sums(operator.weights), 0.0)
        return self.template.replace(transitions=operator.with_weights(moves))

    @cached_property
    def _features(self) -> FloatArray:
        """The rows' standardised features, without those that never vary."""
        points = standardize(fitting.features(self.template.emission, self.block.T))
        varying = points.any(axis=1)
        return points if varying.all() else points[varying] if varying.any() else points[:1]

    @cached_property
    def points(self) -> FloatArray:
        return self._narrowed(self._features)

    def _narrowed(self, points: FloatArray) -> FloatArray:
        if len(points) <= _WIDEST_VIEW:
            return points
        return combined(self._leading_axes(points, points), points)

    def _leading_axes(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Rows that span most of `left @ right.T` and its transpose, in time that grows with their width alone."""
        axes = self.rng.standard_normal((_MOST_AXES, len(left)))
        for _ in range(_ROUNDS):
            axes = weighted_sums(combined(axes, right), left)
            axes = np.linalg.qr(axes.T)[0].T
            left, right = right, left
        return axes

    @cached_property
    def predictive(self) -> FloatArray:
        """What each row says of its neighbours, which shows fast regimes and drops columns of pure noise."""
        points = self._features
        if len(points) > _WIDEST_VIEW:
            points = combined(self._leading_axes(points, _shifted(points, 1)), points)
        if len(points) == 1:
            return points
        lagged = weighted_sums(points, _shifted(points, 1)) / points.shape[1]
        strength, axes = np.linalg.eigh(lagged @ lagged.T + lagged.T @ lagged)
        kept = slice(-min(self.template.n_states, _MOST_AXES), None)
        return _scaled(combined((axes[:, kept] * np.maximum(strength[kept], 0) ** 0.25).T, points))

    @cached_property
    def in_context(self) -> FloatArray:
        """Each row with its two neighbours, for states that differ mostly in what comes before and after."""
        points, weaker = self.predictive, 0.7 * self.predictive
        return np.concatenate([points, _shifted(weaker, 1), _shifted(weaker, -1)])

    @cached_property
    def _windowed(self) -> list[FloatArray]:
        """Moving means, which show slow regimes under noise; then the same with how much the values vary."""
        points, widest = self._features, self.n_rows // len(self.batch) // (4 * self.template.n_states) | 1
        windows, mean = [min(window, widest) for window in (5, 15, 9, 25)], MovingMeans(points)
        views = [_scaled(mean(window)) for window in windows[:2]]
        for window in windows[2:]:
            squares = MovingMeans(np.square(points - mean(2 * window + 1)))(window)
            views.append(standardize(np.concatenate([mean(window), np.log(squares + 1e-6)]).T))
        return [self._narrowed(view) for view in views]

    @property
    def split_views(self) -> list[tuple[FloatArray, float]]:
        """As `views`, for telling apart two states that were taken for one."""
        return [(self._windowed[2], 0.3), (self.in_context, 0.0)]

    def views(self) -> Iterator[tuple[FloatArray, float]]:
        """Points to cluster, each with the stickiness that suits its clusters. Rounds go on for ever."""
        windowed = self._windowed
        while True:
            yield from [(self.points, 0.5), (windowed[0], 0.5), (windowed[2], 0.5), (self.predictive, 0.0)]
            yield from [(windowed[1], 0.5), (windowed[3], 0.5), (self.in_context, 0.0), (self.points, 0.0)]
            yield from [(self.predictive, 0.5), (windowed[0], 0.5)]

    def guesses(self, count: int) -> Iterator[Guess]:
        """The clusters of so many views. A view that gives the same clusters again is passed over."""
        states, known = np.arange(self.template.n_states)[:, None], set()
        for points, sticky in islice(self.views(), count):
            labels = self.clustered(points, len(states))
            if (key := (id(points), sticky, *sorted(np.bincount(labels).tolist()))) not in known:
                known.add(key)
                yield Guess(labels == states, sticky)

    @cached_property
    def _seen_rows(self) -> IntArray:
        return np.flatnonzero(self.seen)

    def clustered(self, points: FloatArray, count: int, rows: IntArray | None = None) -> IntArray:
        rows = self._seen_rows if rows is None else rows
        if len(rows) == self.n_rows <= 2 * _ROWS_CLUSTERED:
            return k_means(points, count, self.rng, self.n_rows)
        if len(rows) > _ROWS_CLUSTERED:
            rows = self.rng.choice(rows, _ROWS_CLUSTERED, replace=False)
        return k_means(points, count, self.rng, rows)


class MovingMeans:
    """Centred, along the last axis, over an odd window that shrinks at the edges."""

    def __init__(self, points: FloatArray) -> None:
        length, edge = points.shape[1], _WIDEST_WINDOW // 2 + 1
        self._totals = np.zeros((len(points), length + 2 * edge))
        points.cumsum(axis=1, out=self._totals[:, edge:-edge])
        self._totals[:, -edge:] = self._totals[:, -edge - 1, None]
        self._counts, self._length = _running_counts(length, edge), length

    def __call__(self, window: int) -> FloatArray:
        low = _WIDEST_WINDOW // 2 - window // 2
        lows, highs = slice(low, low + self._length), slice(low + window, low + window + self._length)
        means = self._totals[:, highs] - self._totals[:, lows]
        means /= self._counts[highs] - self._counts[lows]
        return means


def _running_counts(length: int, edge: int) -> FloatArray:
    counts = np.arange(1.0 - edge, length + edge + 1)
    counts[:edge], counts[-edge:] = 0.0, length
    return counts


def sticky_moves(counts: FloatArray, sticky: float | FloatArray) -> FloatArray:
    """Transitions from (..., N, N) counts, with a share `sticky` added to the diagonal and none near zero."""
    counts, n = counts + 1e-9, counts.shape[-1]
    moves = (1 - sticky) * counts / counts.sum(axis=-1, keepdims=True) + sticky * (0.9 * np.eye(n) + 0.1 / n)
    return np.maximum(moves, 1e-4)


def combined(coefficients: FloatArray, block: FloatArray) -> FloatArray:
    """`coefficients @ block`. BLAS would spend longer on waking its threads."""
    combine_features(np.ascontiguousarray(coefficients), block, out := np.empty((len(coefficients), block.shape[1])))
    return out


def _shifted(points: FloatArray, steps: int) -> FloatArray:
    return np.concatenate([points[:, -steps:], points[:, :-steps]], axis=1)


def _scaled(points: FloatArray) -> FloatArray:
    """Centred points, in place, at a mean square of 1."""
    points *= max(np.einsum("ij,ij->", points, points) / points.size, 1e-18) ** -0.5
    return points
