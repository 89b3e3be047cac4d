"""Maps between a parameter's free entries and unconstrained numbers.

Each link takes the parameter as it stands, whose zeros (and certainties) are structure and stay as they are.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.emissions.ties import pool

Entrywise: TypeAlias = Callable[..., FloatArray]


class Link(NamedTuple):
    #: What an interval must respect: "real", "positive", "probability" or "covariance".
    range: str
    #: The parameter's free entries, as a flat array on the unconstrained scale.
    free: Callable[[Any], FloatArray]
    #: A parameter of the same structure as the first argument, from such an array.
    rebuilt: Callable[[Any, FloatArray], Any]
    #: The gradient with respect to that array, from the parameter and its slopes. Slopes are derivatives by each
    #: entry: by its log if it is positive, and by its logit if it is a probability. A distribution's are counts.
    pull: Callable[[Any, Any], Any]
    #: The length of that array, where counting does not need the array itself.
    size: int | None = None
    #: Which of its numbers are logarithms of standard deviations.
    log_scales: BoolArray | None = None


def logit(p: FloatArray) -> FloatArray:
    return np.log(p) - np.log1p(-p)


def logistic(u: FloatArray) -> FloatArray:
    return np.exp(-np.logaddexp(0.0, -u))


def _filled(like: FloatArray, where: BoolArray, values: FloatArray) -> FloatArray:
    result = like.copy()
    result[where] = values
    return result


def _is_uncertain(p: FloatArray) -> BoolArray:
    return (p > 0) & (p < 1)


def _after_first(probs: FloatArray) -> BoolArray:
    """The entries that are not zero, except the first such in each distribution, which the others are compared to."""
    return (probs > 0) & ((probs > 0).cumsum(axis=-1) > 1)


def _log_ratios(probs: FloatArray) -> FloatArray:
    first = np.take_along_axis(probs, (probs > 0).argmax(axis=-1)[..., None], axis=-1)
    return np.log((probs / first)[_after_first(probs)])


def _from_log_ratios(like: FloatArray, ratios: FloatArray) -> FloatArray:
    logs = _filled(np.where(like > 0, 0.0, -np.inf), _after_first(like), ratios)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _log_cholesky(matrices: FloatArray) -> FloatArray:
    """The log variance of each column given the earlier ones, and the rest of its factor's row, free of units."""
    factors = np.linalg.cholesky(matrices)
    own = factors.diagonal(axis1=1, axis2=2)[:, :, None]
    size = matrices.shape[1]
    return np.where(np.eye(size), 2 * np.log(own), factors / own)[:, np.tri(size, dtype=bool)].ravel()


def _from_log_cholesky(like: FloatArray, numbers: FloatArray) -> FloatArray:
    size = like.shape[1]
    rows = _filled(np.zeros(like.shape), np.broadcast_to(np.tri(size, dtype=bool), like.shape), numbers)
    factors = np.where(np.eye(size), 1.0, rows) * np.exp(rows.diagonal(axis1=1, axis2=2) / 2)[:, :, None]
    return factors @ factors.transpose(0, 2, 1)


def _pull_log_cholesky(matrices: FloatArray, slopes: FloatArray) -> FloatArray:
    factors, size = np.linalg.cholesky(matrices), matrices.shape[1]
    by_factor = 2 * slopes @ factors
    by_log_variance = (by_factor * factors).sum(axis=2, keepdims=True) / 2
    by_row = by_factor * factors.diagonal(axis1=1, axis2=2)[:, :, None]
    return np.where(np.eye(size), by_log_variance, by_row)[:, np.tri(size, dtype=bool)].ravel()


def _on_entries(kind: str, is_free: Callable[[FloatArray], BoolArray], forth: Entrywise, back: Entrywise) -> Link:
    return Link(
        kind,
        lambda values: forth(values[is_free(values)]),
        lambda like, numbers: _filled(like, is_free(like), back(numbers)),
        lambda values, slopes: slopes[is_free(values)],
    )


def masked(free: BoolArray) -> Link:
    """Real numbers, of which only these are estimated."""
    return _on_entries("real", lambda _: free, np.positive, np.positive)


def tied(link: Link, leaders: IntArray | None) -> Link:
    """`link`, for a parameter whose rows are copies of their leaders'."""
    if leaders is None:
        return link
    firsts, groups = np.unique(leaders, return_inverse=True)
    return Link(
        link.range,
        lambda values: link.free(values[firsts]),
        lambda like, numbers: link.rebuilt(like[firsts], numbers)[groups],
        lambda values, slopes: link.pull(values[firsts], pool(slopes, leaders)[firsts]),
    )


def reshaped(link: Link, shape: tuple[int, ...]) -> Link:
    """`link`, which takes the parameter in another shape."""
    return Link(
        link.range,
        lambda values: link.free(values.reshape(shape)),
        lambda like, numbers: link.rebuilt(like.reshape(shape), numbers).reshape(like.shape),
        lambda values, slopes: link.pull(values.reshape(shape), slopes.reshape(shape)),
    )


def _largest_in_row(values: FloatArray, rows: IntArray, groups: IntArray) -> IntArray:
    """For each entry, the place of its row's largest. Ties go to the lowest group."""
    tops, keys = np.zeros(rows.max() + 1), np.full(rows.max() + 1, np.iinfo(np.int64).max)
    np.maximum.at(tops, rows, values)
    places = np.flatnonzero(values == tops[rows])
    np.minimum.at(keys, rows[places], groups[places] * len(values) + places)
    return (keys % len(values))[rows]


def multinomial_logit(probs: FloatArray, rows: IntArray | None = None, groups: IntArray | None = None) -> Link:
    """Log-odds against the largest of `probs` in each row, so that one near zero lies on an axis of its own.

    Rows are along the last axis, unless `rows` gives each entry's. Entries of one of `groups` move together.
    """
    odds = _LogOdds(probs, rows, groups)
    return Link("probability", odds.free, odds.rebuilt, odds.pull, odds.size)


class _LogOdds:
    """Every fit counts its parameters, and few need them as numbers, so their places are found on demand."""

    def __init__(self, probs: FloatArray, rows: IntArray | None, groups: IntArray | None) -> None:
        self.flat, places = probs.ravel(), np.arange(probs.size)
        self.rows = places // probs.shape[-1] if rows is None else rows
        self.groups, used = places if groups is None else groups, self.rows[self.flat > 0]
        self.size = len(used) - int(np.count_nonzero(np.bincount(used))) if groups is None else None

    @cached_property
    def _places(self) -> tuple[IntArray, IntArray, IntArray]:
        """The groups that are free, a member of each, and the largest entry of that member's row."""
        size, groups = len(self.flat), self.groups
        largest = _largest_in_row(self.flat, self.rows, groups)
        is_free, first = np.zeros(size, bool), np.full(size, size)
        is_free[groups[self.flat > 0]], is_free[groups[largest]] = True, False
        np.minimum.at(first, groups, np.arange(size))
        free = np.flatnonzero(is_free)
        return free, first[free], largest[first[free]]

    def free(self, values: FloatArray) -> FloatArray:
        _, members, largest = self._places
        return np.log(values.ravel()[members] / values.ravel()[largest])

    def _row_totals(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.rows, values.ravel())[self.rows], np.float64)

    def _shares(self, values: FloatArray) -> FloatArray:
        return values.ravel() / np.maximum(self._row_totals(values), 1e-300)

    def rebuilt(self, like: FloatArray, numbers: FloatArray) -> FloatArray:
        factors = np.exp(np.bincount(self._places[0], numbers - self.free(like), like.size))[self.groups]
        return (self._shares(like.ravel() * factors) * self._row_totals(like)).reshape(like.shape)

    def pull(self, values: FloatArray, counts: FloatArray) -> AnyArray:
        excess = counts.ravel() - self._shares(values) * self._row_totals(counts)
        return np.bincount(self.groups, excess)[self._places[0]]


LINKS = {
    "real": Link("real", np.ravel, lambda like, u: u.reshape(like.shape), lambda _, slopes: slopes.ravel()),
    "positive": _on_entries("positive", lambda values: values > 0, np.log, np.exp),
    "probability": _on_entries("probability", _is_uncertain, logit, logistic),
    "distribution": Link(
        "probability",
        _log_ratios,
        _from_log_ratios,
        lambda probs, counts: (counts - probs * counts.sum(axis=-1, keepdims=True))[_after_first(probs)],
    ),
    "covariance": Link("covariance", _log_cholesky, _from_log_cholesky, _pull_log_cholesky),
    "spherical": Link(
        "positive",
        lambda v: np.log(v.reshape(len(v), -1)[:, 0]),
        lambda like, u: np.exp(u).repeat(like[0].size).reshape(like.shape),
        lambda _, slopes: slopes.reshape(len(slopes), -1).sum(axis=1),
    ),
}
