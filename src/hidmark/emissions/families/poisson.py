"""Counts with a Poisson distribution."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, non_negative, safe_log
from hidmark.emissions.base import Support, by_column, cells_of
from hidmark.emissions.parametric import Parametric
from hidmark.emissions.statistics import LEAST_COUNT, Floats, ratio
from hidmark.emissions.ties import Ties, checked_ties
from hidmark.kernels.densities.counts import count_features
from hidmark.kernels.products import combine_features, weighted_sums
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable

COUNT = Support("a count (0, 1, 2, ...)", 0, 2.0**53, whole=True)
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(2048)])


class GammaPrior(NamedTuple):
    """A conjugate prior for rates: `count` imaginary events in `exposure` imaginary steps."""

    count: Any = 0.0
    exposure: Floats = 0.0


@storable("poisson")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Poisson(Parametric):
    """Counts, independent across columns given the state.

    Parameters
    ----------
    rates : (n_states,) or (n_states, n_columns) array

    Option of `family`: `prior`, a GammaPrior.
    """

    rates: FloatArray
    shared: Ties | None

    links: ClassVar = {"rates": "positive"}
    cell, neutral = COUNT, (1.0,)
    fitting_options = ("prior", "least_count")

    def __init__(self, rates: ArrayLike, shared: object = None) -> None:
        # Unlike the other families' positive parameters, a rate may be zero.
        rates = non_negative("rates", rates, 1, 2)
        self.set_fields(rates=rates, shared=checked_ties(shared, {"rates": rates}))

    @cached_property
    def _coefficients(self) -> FloatArray:
        rates = by_column(self.rates)
        # For a zero rate, 0 * log(0) must come out as 0; `block_log_density` deals with other counts.
        return np.hstack([safe_log(np.where(rates > 0, rates, 1.0)), -rates, np.full((len(rates), 1), -1.0)])

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            combine_features(self._coefficients, count_features_of(block, space), out)
        if not self.rates.all():
            for state, column in np.argwhere(by_column(self.rates) == 0):
                out[state, block[column] > 0] = -np.inf

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> FloatArray:
        """(N, 2 * D): each column's weighted total, then its weight."""
        with Workspace.borrow() as space:
            return weighted_sums(weights, count_features_of(block, space)[:-1])

    def update(
        self,
        stats: FloatArray,
        frozen: Collection[str],
        prior: GammaPrior | None = None,
        least_count: float = LEAST_COUNT,
        **_: object,
    ) -> Self:
        if "rates" in frozen:
            return self
        count, exposure = prior or GammaPrior()
        totals, weights = stats[:, : self.n_columns] + count, stats[:, self.n_columns :] + exposure
        totals, weights, previous = self.pooled("rates", totals), self.pooled("rates", weights), by_column(self.rates)
        rates = ratio(np.maximum(totals, least_count * np.minimum(weights, 1.0)), weights, previous)
        return self.replace(rates=np.where(previous > 0, rates, 0.0).reshape(self.rates.shape))

    def slopes(self, stats: FloatArray) -> dict[str, FloatArray]:
        return {"rates": stats[:, : self.n_columns] - stats[:, self.n_columns :] * by_column(self.rates)}

    def log_prior(self, prior: GammaPrior | None = None, **settings: object) -> float:
        if prior is None:
            return 0.0
        log_rates = self._coefficients[:, : self.n_columns]
        return float((prior.count * log_rates - prior.exposure * by_column(self.rates)).sum())

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.poisson(self.rates[states])

    def features(self, x: FloatArray) -> FloatArray:
        """Square roots have the same spread at every rate."""
        return np.sqrt(x)

    def cdf(self, x: FloatArray) -> FloatArray:
        return poisson_cdf(cells_of(x), by_column(self.rates))


def count_features_of(block: FloatArray, space: Workspace) -> FloatArray:
    features = space.array("features", 2 * len(block) + 1, block.shape[1])
    count_features(block, _LOG_FACTORIALS, features)
    return features


def poisson_cdf(x: FloatArray, rates: FloatArray) -> FloatArray:
    from scipy.special import pdtr

    return np.where(x < 0, 0.0, pdtr(np.floor(np.maximum(x, 0.0)), rates))
