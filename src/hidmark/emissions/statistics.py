"""Sufficient statistics. They add and scale, so blocks, threads, files and machines can share one E-step."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray
from hidmark.kernels.densities.counts import share_rows

#: None, an array, an object with `+` and `*`, or a tuple or dict of such things.
Statistics: TypeAlias = Any
#: One number for all, or an array that broadcasts.
Floats: TypeAlias = FloatArray | float

#: Less weight than this is no evidence at all.
NO_DATA = 1e-100
#: The least expected count of anything that is possible, so that a fitted model can score what it has not seen.
LEAST_COUNT = 1e-8


def add(first: Statistics, second: Statistics) -> Statistics:
    if first is None:
        return second
    if isinstance(first, tuple):
        return _like(first, map(add, first, second))
    if isinstance(first, dict):
        return {key: add(value, second[key]) for key, value in first.items()}
    return first + second


def scale(stats: Statistics, factor: float) -> Statistics:
    if isinstance(stats, tuple):
        return _like(stats, (scale(part, factor) for part in stats))
    if isinstance(stats, dict):
        return {key: scale(value, factor) for key, value in stats.items()}
    return None if stats is None else stats * factor


def _like(model: tuple[Statistics, ...], parts: Iterable[Statistics]) -> tuple[Statistics, ...]:
    return model._make(parts) if hasattr(model, "_make") else tuple(parts)


def ratio(total: FloatArray, weight: FloatArray, default: ArrayLike) -> FloatArray:
    """`total / weight`, or `default` for a state that saw no data: 0/0 would spread NaN through the model."""
    return np.where(weight > NO_DATA, total / np.maximum(weight, NO_DATA), default)


def proportions(counts: FloatArray, previous: FloatArray, least: float = LEAST_COUNT) -> FloatArray:
    """Distributions along the last axis. Zeros in `previous` stay zero, nothing else becomes zero."""
    shares, own = np.array(previous, np.float64, order="C"), np.empty(np.shape(previous))
    own[...], size = counts, np.shape(previous)[-1]
    share_rows(own.reshape(-1, size), float(least), NO_DATA, shares.reshape(-1, size))
    return shares


def chances(hits: FloatArray, misses: FloatArray, previous: FloatArray, least: float = LEAST_COUNT) -> FloatArray:
    """`proportions` for two outcomes, as the probability of a hit. Rounding does not make it certain."""
    best = proportions(np.stack([hits, misses], axis=-1), np.stack([previous, 1 - previous], axis=-1), least)[..., 0]
    return np.where(previous < 1, np.minimum(best, 1 - 1e-15), 1.0)


@dataclass(frozen=True)
class Moments:
    """Each state's weight, mean, and scatter about that mean. Centring keeps a large offset from costing digits.

    `mean` is (N, D). `weight` and `scatter` are (N, D), column by column; or else (N, 1) and (N, D, D).
    """

    weight: FloatArray
    mean: FloatArray
    scatter: FloatArray

    def square(self, difference: FloatArray, weight: Floats) -> FloatArray:
        """The scatter of `weight` at (N, D) `difference` from the centre."""
        weighted = weight * difference
        return weighted * difference if self.scatter.ndim == 2 else weighted[:, :, None] * difference[:, None, :]

    def scatter_about(self, centre: FloatArray) -> FloatArray:
        return self.scatter + self.square(self.mean - centre, self.weight)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share, gap = other.weight / np.maximum(weight, 1e-300), other.mean - self.mean
        mean = np.where(share < 0.5, self.mean + gap * share, other.mean - gap * (1 - share))
        return Moments(weight, mean, self.scatter + other.scatter + self.square(gap, self.weight * share))

    def __mul__(self, factor: float) -> "Moments":
        return Moments(self.weight * factor, self.mean, self.scatter * factor)
