"""Distributions over a model's parameters: the conjugate priors and posteriors of variational Bayes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy  # which loads `special` on first use: that takes a tenth of a short command

from hidmark.arrays import AnyArray, FloatArray
from hidmark.emissions import Categorical, Emission, Gaussian
from hidmark.emissions.base import CompiledEmission, Support
from hidmark.emissions.statistics import Moments, Statistics
from hidmark.errors import DataError
from hidmark.kernels.densities.categorical import look_up


@dataclass(frozen=True, eq=False)
class Expected(CompiledEmission):
    """Log-densities averaged over a belief. `point`, the belief's mean, reads the data and gathers the statistics."""

    point: Emission
    fill: Callable[[FloatArray, FloatArray], None]

    @property
    def n_states(self) -> int:
        return self.point.n_states

    @property
    def n_columns(self) -> int:
        return self.point.n_columns

    @property
    def support(self) -> list[Support]:
        return self.point.support

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        self.fill(block, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Statistics:
        return self.point.block_statistics(block, weights)

    def maximize(self, stats: Statistics) -> Self:
        """It is the belief that learns."""
        return self

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return self.point.sample(states, rng)


@dataclass(frozen=True, eq=False)
class Dirichlet:
    """A belief about the probabilities along the last axis. A concentration of 0 is a structural zero."""

    concentration: FloatArray

    @property
    def mean(self) -> FloatArray:
        return self.concentration / self.concentration.sum(axis=-1, keepdims=True)

    @cached_property
    def expected_log(self) -> FloatArray:
        logs = scipy.special.digamma(self.concentration) - scipy.special.digamma(
            self.concentration.sum(axis=-1, keepdims=True)
        )
        return np.where(self.concentration > 0, logs, -np.inf)

    @cached_property
    def _log_normalizer(self) -> float:
        counts = self.concentration
        return float(scipy.special.gammaln(counts[counts > 0]).sum() - scipy.special.gammaln(counts.sum(axis=-1)).sum())

    def updated(self, prior: "Dirichlet", counts: FloatArray, frozen: Collection[str] = ()) -> "Dirichlet":
        return Dirichlet(prior.concentration + counts)

    def divergence(self, prior: "Dirichlet") -> float:
        """Kullback-Leibler, summed over the rows."""
        possible = self.concentration > 0
        added = (self.concentration - prior.concentration)[possible]
        return float(added @ self.expected_log[possible]) + prior._log_normalizer - self._log_normalizer

    @cached_property
    def point(self) -> Categorical:
        return Categorical(self.mean)

    @property
    def expected(self) -> Expected:
        # The last row is for missing symbols.
        table = np.zeros((self.concentration.shape[1] + 1, len(self.concentration)))
        table[:-1] = self.expected_log.T
        return Expected(self.point, lambda block, out: look_up(table, block, out))


@dataclass(frozen=True, eq=False)
class NormalWishart:
    """A belief about each state's mean and covariance.

    The precision is Wishart, with `dof` degrees of freedom and the inverse of `scale` as its matrix. Given that,
    the mean is normal about `means`, with `weight` times the precision.

    Parameters
    ----------
    means, weight : (N, D) and (N,) arrays
    dof, scale : (N,) and (N, D, D) arrays; with one row in place of N if the covariance is "tied"
    covariance : "diag" and "spherical" confine `scale` to that form
    """

    means: FloatArray
    weight: FloatArray
    dof: FloatArray
    scale: FloatArray
    covariance: str

    @cached_property
    def point(self) -> Gaussian:
        """The expected means and precisions."""
        spread = self.scale / self.dof[:, None, None]
        if self.covariance in ("diag", "spherical"):
            return Gaussian(self.means, spread.diagonal(axis1=1, axis2=2), covariance=self.covariance)
        return Gaussian(self.means, None, spread[0] if self.covariance == "tied" else spread, self.covariance)

    @cached_property
    def _wishart_terms(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The multivariate digamma and log-gamma of half the degrees of freedom, and the log-determinant."""
        halves = (self.dof[:, None] - np.arange(self.means.shape[1])) / 2
        return (
            scipy.special.digamma(halves).sum(axis=1),
            scipy.special.gammaln(halves).sum(axis=1),
            np.linalg.slogdet(self.scale)[1],
        )

    @property
    def expected(self) -> Expected:
        """Averaging over the belief lowers the log-density of `point` by a constant for each state."""
        d, point = self.means.shape[1], self.point
        doubt = 0.5 * (d / self.weight + d * np.log(self.dof / 2) - self._wishart_terms[0])[:, None]

        def fill(block: FloatArray, out: FloatArray) -> None:
            point.block_log_density(block, out)
            out -= doubt * _observed(block)

        return Expected(point, fill)

    def updated(self, prior: "NormalWishart", stats: Moments, frozen: Collection[str] = ()) -> "NormalWishart":
        counts, means, weight = stats.weight[:, 0], self.means, self.weight
        if "means" not in frozen:
            weight = prior.weight + counts
            means = prior.means + (counts / weight)[:, None] * (stats.mean - prior.means)
        if {"variances", "covariances"} & set(frozen):
            return NormalWishart(means, weight, self.dof, self.scale, self.covariance)
        scatter = stats.scatter_about(means) + stats.square(means - prior.means, prior.weight[:, None])
        if self.covariance == "spherical":
            scatter = scatter.mean(axis=1, keepdims=True)
        if scatter.ndim == 2:
            scatter = scatter[:, :, None] * np.eye(means.shape[1])
        if self.covariance == "tied":
            counts, scatter = counts.sum(keepdims=True), scatter.sum(axis=0, keepdims=True)
        return NormalWishart(means, weight, prior.dof + counts, prior.scale + scatter, self.covariance)

    def divergence(self, prior: "NormalWishart") -> float:
        """Kullback-Leibler, summed over the states."""
        d, inverse = self.means.shape[1], np.linalg.inv(self.scale)
        shift, share = self.means - prior.means, prior.weight / self.weight
        distance = self.dof * (shift[:, None] @ inverse @ shift[:, :, None]).ravel()
        of_means = d * (share - 1 - np.log(share)) + prior.weight * distance
        (psi, log_gamma, log_det), (_, prior_log_gamma, prior_log_det) = self._wishart_terms, prior._wishart_terms
        of_precisions = (
            (self.dof - prior.dof) * psi
            + prior.dof * (log_det - prior_log_det)
            + self.dof * ((prior.scale * inverse).sum(axis=(1, 2)) - d)
            + 2 * (prior_log_gamma - log_gamma)
        )
        return float(of_means.sum() + of_precisions.sum()) / 2


def _observed(block: FloatArray) -> Any:
    """Which rows of a block are there: 1 for all, or a mask."""
    if not np.isnan(block.sum()):
        return 1.0
    missing = np.isnan(block)
    if (missing != missing[0]).any():
        raise DataError("Variational Bayes can skip whole rows, but some rows are missing in only some columns.")
    return ~missing[0]
