"""Starting models: from clusters of the data, or from any other guess at which rows belong to which state."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, IntArray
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


class Starts:
    """Builds models of the shape of `template`, with its zeros, for one sample of the data."""

    def __init__(self, template: HMM, sample: Observations, constraints: Constraints, rng: np.random.Generator) -> None:
        self.template, self.constraints, self.rng = template, constraints, rng
        self.batch, self.n_rows = sample.batch, sample.batch.n_rows
        #: Whatever is held by row here is held as a block: by column, with padding.
        self.block = as_block(sample.values)
        self._seen = np.zeros(self.block.shape[1])
        self._seen[: self.n_rows] = ~np.isnan(self.block[:, : self.n_rows]).all(axis=0)
        if self.batch.weights is not None:
            self._seen[: self.n_rows] *= np.repeat(self.batch.weights, self.batch.lengths)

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

    def from_weights(self, weights: FloatArray, sticky: float, blur: float = _BLUR) -> HMM:
        """The model that (N, rows) `weights` suggest, with a share `sticky` of each state's transitions to itself."""
        template, weights = self.template, weights * self._seen
        share = (weights.sum(axis=1, keepdims=True) + 1e-3) / (self._seen.sum() + 1e-3)
        blurred = weights + blur * share * self._seen
        emission = fitting.restart(template.emission, self.block, blurred, self.rng, self.constraints.settings)
        return self.with_moves(self._moves(blurred), sticky).replace(emission=emission)

    def _moves(self, weights: FloatArray) -> FloatArray:
        before = np.roll(weights, 1, axis=1)
        before[:, self.batch.offsets[:-1]] = 0.0
        return weighted_sums(before, weights)

    def with_moves(self, counts: FloatArray, sticky: float) -> HMM:
        template, n = self.template, self.template.n_states
        counts = counts + 1e-9
        moves = (1 - sticky) * counts / counts.sum(axis=1, keepdims=True) + sticky * (0.9 * np.eye(n) + 0.1 / n)
        operator = template.operator
        moves = operator.normalized(operator.align(moves), operator.row_sums(operator.weights), 1e-4)
        return template.replace(transitions=operator.with_weights(moves))

    @cached_property
    def points(self) -> FloatArray:
        """The rows' standardised features, without those that never vary."""
        points = standardize(fitting.features(self.template.emission, self.block.T))
        varying = points.any(axis=1)
        return points[varying] if varying.any() else points[:1]

    def smoothed(self, window: int, spread: bool = False) -> FloatArray:
        """Moving means, which show slow regimes under noise; with `spread`, also how much the values vary."""
        means = moving_mean(self.points, window)
        if not spread:
            return means / max(means.std(), 1e-9)
        squares = moving_mean((self.points - moving_mean(self.points, 2 * window + 1)) ** 2, window)
        return standardize(np.vstack([means, np.log(squares + 1e-6)]).T)

    @cached_property
    def predictive(self) -> FloatArray:
        """What each row says of its neighbours, which shows fast regimes and drops columns of pure noise."""
        points = self.points
        lagged = weighted_sums(points, np.roll(points, 1, axis=1)) / points.shape[1]
        strength, axes = np.linalg.eigh(lagged @ lagged.T + lagged.T @ lagged)
        kept = slice(-min(self.template.n_states, _MOST_AXES), None)
        projected = combined((axes[:, kept] * np.maximum(strength[kept], 0) ** 0.25).T, points)
        return projected / max(projected.std(), 1e-9)

    @cached_property
    def in_context(self) -> FloatArray:
        """Each row with its two neighbours, for states that differ mostly in what comes before and after."""
        points = self.predictive
        return np.vstack([points, 0.7 * np.roll(points, 1, axis=1), 0.7 * np.roll(points, -1, axis=1)])

    @cached_property
    def _windowed(self) -> list[FloatArray]:
        widest = int(self.batch.lengths.mean()) // (4 * self.template.n_states) | 1
        choices = [(5, False), (15, False), (9, True), (25, True)]
        return [self.smoothed(min(window, widest), spread) for window, spread in choices]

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

    def clustered(self, points: FloatArray, count: int, rows: Any = None) -> IntArray:
        rows = np.flatnonzero(self._seen) if rows is None else rows
        if len(rows) > _ROWS_CLUSTERED:
            rows = self.rng.choice(rows, _ROWS_CLUSTERED, replace=False)
        return k_means(points, count, self.rng, rows)


def combined(coefficients: FloatArray, block: FloatArray) -> FloatArray:
    """`coefficients @ block`. BLAS would spend longer on waking its threads."""
    combine_features(np.ascontiguousarray(coefficients), block, out := np.empty((len(coefficients), block.shape[1])))
    return out


def moving_mean(points: FloatArray, window: int) -> FloatArray:
    """Centred, along the last axis, over an odd window that shrinks at the edges."""
    length = points.shape[1]
    totals = np.zeros((len(points), length + 1))
    np.cumsum(points, axis=1, out=totals[:, 1:])
    lows, highs = (
        np.maximum(np.arange(length) - window // 2, 0),
        np.minimum(np.arange(length) + window // 2 + 1, length),
    )
    return (totals.take(highs, axis=1) - totals.take(lows, axis=1)) / (highs - lows)
