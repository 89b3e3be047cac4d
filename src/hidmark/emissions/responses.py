"""The distributions that a generalised linear model's response can have.

A block's first row has the responses, and the rest their terms. A table of coefficients is (N, D, 1 + K).
`eta` stands for linear predictors, and `spread` for each state's shape or size, which broadcasts against them.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.data.design import indicators
from hidmark.emissions.base import Emission, densities_of
from hidmark.emissions.families.bernoulli import Bernoulli
from hidmark.emissions.families.gamma import POSITIVE, Gamma, log_variance_floor
from hidmark.emissions.families.negative_binomial import POISSON_LIMIT, NegativeBinomial, negative_binomial_cdf
from hidmark.emissions.families.poisson import Poisson, poisson_cdf
from hidmark.emissions.newton import choice_derivatives, products
from hidmark.emissions.parametric import log_gamma, most_concentration
from hidmark.kernels.densities.logit import logit_log_density
from hidmark.kernels.products import ROWS, combine_features, weighted_sums
from hidmark.runtime.workspace import Workspace

#: Sums of exponentials up to this do not overflow.
_LARGEST_EXPONENT = 600.0
_LARGEST_DRAWN_MEAN = 1e18


class Distribution(ABC):
    #: The family without covariates, which knows what a response may be.
    plain: Emission
    #: The name of the parameter that it has besides its predictors.
    spread: str | None = None

    @abstractmethod
    def block_log_density(self, block: FloatArray, table: FloatArray, spread: FloatArray, out: FloatArray) -> None: ...

    @abstractmethod
    def derivatives(
        self, y: FloatArray, z: FloatArray, table: FloatArray, spread: FloatArray, weights: FloatArray, space: Workspace
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For terms `z`, whose first is a 1: the (N, K * D, K * D) negative Hessian and (N, K, D) gradient of the
        weighted log-density; and each state's weight of rows that it predicts with certainty."""

    @abstractmethod
    def intercepts(self, y: FloatArray, d: int) -> FloatArray:
        """The D predictors that suit these responses with no terms."""

    @abstractmethod
    def linearized(self, y: FloatArray, d: int) -> FloatArray:
        """Responses about on the scale of the predictors, with a last axis of D. Lags enter in this form."""

    @abstractmethod
    def mean(self, eta: FloatArray) -> FloatArray:
        """From (..., D) predictors, in the same shape. A symbol's is its probability."""

    @abstractmethod
    def cdf(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        """(..., 1), for (..., 1) responses and (..., D) predictors."""

    @abstractmethod
    def draw(self, eta: FloatArray, spread: FloatArray, rng: np.random.Generator) -> FloatArray:
        """(..., 1), for (..., D) predictors."""

    def largest_spread(self, y: FloatArray) -> float:
        return np.inf


class Logit(Distribution):
    """Codes from 0 to D. The predictors are the log-odds of the others against 0."""

    plain = Bernoulli(np.array([0.5]))

    def block_log_density(self, block: FloatArray, table: FloatArray, spread: FloatArray, out: FloatArray) -> None:
        logit_log_density(np.ascontiguousarray(table), block, np.empty((table.shape[1], ROWS)), out)

    def derivatives(
        self, y: FloatArray, z: FloatArray, table: FloatArray, spread: FloatArray, weights: FloatArray, space: Workspace
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        with_reference = np.zeros((len(table), table.shape[1] + 1, table.shape[2]))
        with_reference[:, 1:] = table
        certain, gradient, information = choice_derivatives(with_reference, y, z, weights, space)
        return information, gradient[:, 1:].swapaxes(1, 2), certain

    def intercepts(self, y: FloatArray, d: int) -> FloatArray:
        counts = (y == np.arange(d + 1)[:, None]).sum(axis=1) + 0.5
        return np.log(counts[1:] / counts[0])

    def linearized(self, y: FloatArray, d: int) -> FloatArray:
        return indicators(y, d + 1)

    def mean(self, eta: FloatArray) -> FloatArray:
        return self.probabilities(eta)[..., 1:]

    @staticmethod
    def probabilities(eta: FloatArray) -> FloatArray:
        odds = np.concatenate([np.zeros_like(eta[..., :1]), eta], axis=-1)
        odds = np.exp(odds - odds.max(axis=-1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=-1, keepdims=True))

    def cdf(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        below = self.probabilities(eta) * (np.arange(eta.shape[-1] + 1) <= y)
        return np.minimum(below.sum(axis=-1, keepdims=True), 1.0)

    def draw(self, eta: FloatArray, spread: FloatArray, rng: np.random.Generator) -> FloatArray:
        totals = self.probabilities(eta)[..., :-1].cumsum(axis=-1)
        return np.asarray((totals <= rng.random((*eta.shape[:-1], 1))).sum(axis=-1, keepdims=True, dtype=np.float64))


class LogLinear(Distribution):
    """The one predictor is the logarithm of the mean."""

    @abstractmethod
    def log_density(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        """(N, rows), for (rows,) responses."""

    @abstractmethod
    def slopes(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The log-density's derivative by eta, and the negative of its second."""

    @staticmethod
    def predictors(table: FloatArray, z: FloatArray) -> FloatArray:
        """The first row of `z` is not read."""
        combine_features(table[:, 0, 1:].copy(), z[1:], eta := np.empty((len(table), z.shape[1])))
        eta += table[:, 0, :1]
        return eta

    def block_log_density(self, block: FloatArray, table: FloatArray, spread: FloatArray, out: FloatArray) -> None:
        with np.errstate(over="ignore"):
            out[:] = self.log_density(block[0], self.predictors(table, block), spread)
        out[:, np.isnan(block[0])] = 0.0

    def derivatives(
        self, y: FloatArray, z: FloatArray, table: FloatArray, spread: FloatArray, weights: FloatArray, space: Workspace
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        slope, curvature = self.slopes(y, self.predictors(table, z), spread)
        gradient = weighted_sums(weights * slope, z)[:, :, None]
        return products(weights * curvature, z, space), gradient, np.zeros(len(table))

    def intercepts(self, y: FloatArray, d: int) -> FloatArray:
        return np.log([(y.sum() or 0.5) / max(len(y), 1)])

    def linearized(self, y: FloatArray, d: int) -> FloatArray:
        return np.log1p(y)[..., None]

    def mean(self, eta: FloatArray) -> FloatArray:
        return np.exp(np.minimum(eta, _LARGEST_EXPONENT))


class PoissonResponse(LogLinear):
    plain = Poisson([1.0])

    def log_density(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        return y * eta - self.mean(eta) + (densities_of(self.plain, y[:, None]) + 1)

    def slopes(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> tuple[FloatArray, FloatArray]:
        return y - (mean := self.mean(eta)), mean

    def cdf(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        return poisson_cdf(y, self.mean(eta))

    def draw(self, eta: FloatArray, spread: FloatArray, rng: np.random.Generator) -> FloatArray:
        return rng.poisson(np.minimum(self.mean(eta), _LARGEST_DRAWN_MEAN)).astype(np.float64)


@lru_cache(maxsize=8)
def _with_mean_one(sizes: tuple[float, ...]) -> NegativeBinomial:
    return NegativeBinomial(np.ones(len(sizes)), np.array(sizes))


class NegativeBinomialResponse(LogLinear):
    plain, spread = NegativeBinomial(np.ones(1), np.ones(1)), "sizes"

    def log_density(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        """The plain family's at a mean of 1, which has its gamma functions in a table, plus the terms in the mean."""
        change = y * eta - (y + spread) * (np.log1p(self.mean(eta) / spread) - np.log1p(1 / spread))
        return change + densities_of(_with_mean_one(tuple(spread.ravel())), y[:, None])

    def slopes(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> tuple[FloatArray, FloatArray]:
        share = 1 / ((mean := self.mean(eta)) + spread)
        expected = (y + spread) * (mean * share)
        return y - expected, expected * (spread * share)

    def cdf(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        return negative_binomial_cdf(y, self.mean(eta), spread)

    def draw(self, eta: FloatArray, spread: FloatArray, rng: np.random.Generator) -> FloatArray:
        rates = rng.gamma(spread, self.mean(eta) / spread)
        return rng.poisson(np.minimum(rates, _LARGEST_DRAWN_MEAN)).astype(np.float64)

    def largest_spread(self, y: FloatArray) -> float:
        return POISSON_LIMIT * max(float(y.mean()), 1.0)


class GammaResponse(LogLinear):
    plain, spread = Gamma(np.ones(1), np.ones(1)), "shapes"

    def log_density(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        excess = (logs := np.log(y)) - eta
        return spread * (excess - self.mean(excess)) - logs + (spread * np.log(spread) - log_gamma(spread))

    def slopes(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> tuple[FloatArray, FloatArray]:
        curvature = spread * self.mean(np.log(y) - eta)
        return curvature - spread, curvature

    def linearized(self, y: FloatArray, d: int) -> FloatArray:
        return np.log(y)[..., None]

    def cdf(self, y: FloatArray, eta: FloatArray, spread: FloatArray) -> FloatArray:
        from scipy.special import gammainc

        return np.asarray(gammainc(spread, np.maximum(y, 0.0) * spread * self.mean(-eta)))

    def draw(self, eta: FloatArray, spread: FloatArray, rng: np.random.Generator) -> FloatArray:
        return np.clip(rng.gamma(spread, self.mean(eta) / spread), POSITIVE.low, POSITIVE.high)

    def largest_spread(self, y: FloatArray) -> float:
        return float(np.max(most_concentration(log_variance_floor(y[:, None]))))


DISTRIBUTIONS: dict[str, Distribution] = {
    "bernoulli": Logit(),
    "categorical": Logit(),
    "poisson": PoissonResponse(),
    "negative-binomial": NegativeBinomialResponse(),
    "gamma": GammaResponse(),
}
