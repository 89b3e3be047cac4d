"""Counts that vary more than Poisson counts do."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.emissions.base import cells_of
from hidmark.emissions.families.poisson import COUNT
from hidmark.emissions.parametric import Limits, Parametric, log_gamma
from hidmark.emissions.statistics import LEAST_COUNT, ratio
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.negative_binomial import NODES, SMALL, count_histogram, count_log_density
from hidmark.values import storable

#: A size this many times the mean adds nothing to a Poisson's variance that data could show.
POISSON_LIMIT = 1e4
_LEAST_SIZE, _LEAST_MEAN = 1e-4, 1e-100


@dataclass(frozen=True)
class Histogram:
    """(D, nodes, N) weights at the first few of NODES: statistics that do not depend on the parameters."""

    weights: FloatArray

    def __add__(self, other: "Histogram") -> "Histogram":
        shorter, longer = sorted((self.weights, other.weights), key=np.size)
        total = longer.copy()
        total[:, : shorter.shape[1]] += shorter
        return Histogram(total)

    def __mul__(self, factor: float) -> "Histogram":
        return Histogram(self.weights * factor)


@storable("negative_binomial")
@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(Parametric):
    """Over-dispersed counts, independent across columns given the state.

    Parameters
    ----------
    means, sizes : (n_states,) or (n_states, n_columns) arrays. `variances` reads back means + means**2 / sizes.
    """

    means: FloatArray
    sizes: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"means": "positive", "sizes": "positive"}
    cell, neutral = COUNT, (1.0, 1.0)
    fitting_options = ("least_count",)

    @property
    def variances(self) -> FloatArray:
        return self.means * (1 + self.means / self.sizes)

    @cached_property
    def _tables(self) -> tuple[FloatArray, FloatArray]:
        means, sizes = self.values.values()
        per_count, at_zero, counts = -np.log1p(sizes / means), -sizes * np.log1p(means / sizes), NODES[: SMALL - 1]
        table = np.zeros((*means.shape, SMALL + 1))
        table[..., 0] = at_zero
        table[..., 1:SMALL] = np.log((sizes[..., None] + counts) / (counts + 1)) + per_count[..., None]
        np.cumsum(table[..., :SMALL], axis=-1, out=table[..., :SMALL])
        return table, np.stack([sizes, per_count, at_zero - log_gamma(sizes)], axis=-1)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        count_log_density(block, *self._tables, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Histogram:
        largest = np.fmax.reduce(block, axis=None, initial=0.0)
        bins = np.zeros((len(block), int(np.searchsorted(NODES, largest)) + 4, self.n_states))
        count_histogram(block, weights, bins)
        return Histogram(bins)

    def update(self, stats: Histogram, frozen: Collection[str], least_count: float = LEAST_COUNT, **_: object) -> Self:
        (objective, weight, total), values = _objective(stats, least_count), dict(self.values)
        # A state's own best mean is its average. One that is shared by states of different sizes is not.
        limits: Limits = {} if self.leaders("means") is None else {"means": (_LEAST_MEAN, np.inf)}
        if not limits and "means" not in frozen:
            values["means"] = np.maximum(ratio(total, weight, values["means"]), _LEAST_MEAN)
        limits["sizes"] = (_LEAST_SIZE, POISSON_LIMIT * np.maximum(self.pooled("sizes", values["means"]), 1.0))
        return self.with_values(self.newton_update(objective, weight, values, limits, frozen))

    def slopes(self, stats: Histogram) -> dict[str, FloatArray]:
        return self.numerical_slopes(_objective(stats, 0.0)[0], self.values)

    def features(self, x: FloatArray) -> FloatArray:
        """Like a square root for small counts, and like a logarithm for large ones."""
        return np.arcsinh(np.sqrt(x / 4))

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.poisson(rng.gamma(self.sizes[states], (self.means / self.sizes)[states]))

    def cdf(self, x: FloatArray) -> FloatArray:
        return negative_binomial_cdf(cells_of(x), **self.values)


def negative_binomial_cdf(x: FloatArray, means: FloatArray, sizes: FloatArray) -> FloatArray:
    from scipy.special import betainc

    return np.where(x < 0, 0.0, betainc(sizes, np.floor(np.maximum(x, 0.0)) + 1, sizes / (sizes + means)))


def _objective(stats: Histogram, least_count: float) -> tuple[Callable[..., FloatArray], FloatArray, FloatArray]:
    """The expected log-density as a function of the parameters; and each state's weight and total count."""
    from scipy.special import gammaln

    used = np.flatnonzero(stats.weights.any(axis=(0, 2)))
    bins, counts = stats.weights[:, used].transpose(2, 0, 1), NODES[used]
    weight = bins.sum(axis=-1)
    total = np.maximum(bins @ counts, least_count * np.minimum(weight, 1.0))

    def objective(means: FloatArray, sizes: FloatArray) -> FloatArray:
        ways = ((gammaln(counts + sizes[..., None]) - gammaln(sizes)[..., None]) * bins).sum(axis=-1)
        return ways - total * np.log1p(sizes / means) - weight * sizes * np.log1p(means / sizes)

    return objective, weight, total
