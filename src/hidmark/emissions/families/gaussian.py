"""Normal distributions, with full, diagonal, spherical or tied covariance."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray, parameter, read_only
from hidmark.data.batch import Batch
from hidmark.emissions.base import Support, by_column, cells_of
from hidmark.emissions.covariance import (
    MANY_COLUMNS,
    NEAR_FLOOR,
    check_structure,
    checked_matrices,
    checked_variances,
    column_moments,
    estimate,
    free_entries,
    variance_floor,
)
from hidmark.emissions.outliers import fences, tamed
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import NO_DATA, Floats, Moments, ratio
from hidmark.emissions.tails import Tail, residual_tails
from hidmark.emissions.ties import Ties, checked_ties, read_ties
from hidmark.errors import ModelError
from hidmark.kernels.densities import gaussian as kernels
from hidmark.kernels.densities.imputation import impute
from hidmark.kernels.products import BLOCK_ROWS
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Larger values would overflow when they are squared.
MEASUREMENT = Support("a finite number no larger than 1e150", -1e150, 1e150)


class GaussianPrior(NamedTuple):
    """A conjugate prior, as imaginary data in the data's own units.

    `mean_weight` observations lie at `mean`. `scatter` is a sum of squares (for full covariances a matrix, or a
    number for its diagonal) that stands for `scatter_weight` observations.
    """

    mean: Floats = 0.0
    mean_weight: Floats = 0.0
    scatter: Floats = 0.0
    scatter_weight: Floats = 0.0


@storable("gaussian")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Gaussian(StandardEmission):
    """Measurements with a normal distribution in each state.

    Parameters
    ----------
    means : (n_states,) or (n_states, n_columns) array
    variances : the shape of `means`; or (n_states,) for one variance across the columns
    covariances : (n_states, n_columns, n_columns); or (n_columns, n_columns) for one matrix across the states
    covariance : the structure that fitting keeps: "full", "diag", "spherical" or "tied". The shapes imply it.
    shared : "means" or "variances" (which covers covariances too), for all states or for groups of them

    Whichever was given, both `variances` and `covariances` read back, with a row for each state.
    Options of `family`: `covariance` (by default as much as the data supports),
    `shared`, `min_variance`, and `prior`, a GaussianPrior.
    """

    means: FloatArray
    variances: FloatArray
    covariance: str
    shared: Ties | None

    cell = MEASUREMENT
    structure_options = ("covariance", "shared")
    fitting_options = ("min_variance", "prior")

    def __init__(
        self,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        covariance: str | None = None,
        shared: object = None,
    ):
        means = parameter("means", means, 1, 2)
        shape = by_column(means).shape
        if (variances is None) == (covariances is None):
            raise ModelError("A Gaussian needs either variances= or covariances=, and not both.")
        if covariances is None:
            variances, structure = checked_variances(variances, shape, covariance)
        else:
            covariances, structure = checked_matrices(covariances, shape, covariance)
            variances = covariances.diagonal(axis1=1, axis2=2)
            self.set_fields(covariances=covariances)
        self.set_fields(means=means, variances=read_only(variances.reshape(means.shape).copy()), covariance=structure)
        if shared is not None:
            self.set_fields(shared=self._checked_ties(shared))

    def _checked_ties(self, shared: object) -> Ties | None:
        ties = read_ties(shared, ("means", "variances", "covariances"), self.n_states) or {}
        named = {name if name == "means" else self._spread: groups for name, groups in ties.items()}
        return checked_ties(named, self.parameters)

    @cached_property
    def covariances(self) -> FloatArray:
        return read_only(by_column(self.variances)[:, :, None] * np.eye(self.n_columns))

    @property
    def is_diagonal(self) -> bool:
        return self.covariance in ("diag", "spherical")

    @property
    def _spread(self) -> str:
        return "variances" if self.is_diagonal else "covariances"

    def fields(self) -> dict[str, object]:
        ties = {"shared": self.shared} if self.shared else {}
        return {"means": self.means, self._spread: getattr(self, self._spread), "covariance": self.covariance, **ties}

    @property
    def links(self) -> Mapping[str, str]:  # type: ignore[override]
        if self.is_diagonal:
            return {"means": "real", "variances": "positive" if self.covariance == "diag" else "spherical"}
        return {"means": "real", "covariances": "covariance"}

    def leaders(self, name: str) -> IntArray | None:
        if name == "covariances" and self.covariance == "tied":
            return np.zeros(self.n_states, np.int64)
        return super().leaders(name)

    def free_parameters(self) -> dict[str, int]:
        """Counting the entries of the links would take a Cholesky factor of each covariance."""
        d, counts = self.n_columns, {}
        for name, size in (("means", d), (self._spread, free_entries(self.covariance, d))):
            leaders = self.leaders(name)
            counts[name] = size * (self.n_states if leaders is None else len(set(leaders.tolist())))
        return counts

    @property
    def n_states(self) -> int:
        return len(self.means)

    @property
    def n_columns(self) -> int:
        return self.means.size // len(self.means)

    @property
    def _by_cell(self) -> bool:
        """Whether the columns are independent, so that the cheaper kernels apply."""
        return self.is_diagonal or self.n_columns == 1

    @cached_property
    def _cell_terms(self) -> tuple[FloatArray, FloatArray]:
        table = np.empty((self.n_states, self.n_columns, 3))
        table[..., 0], table[..., 1] = by_column(self.means), by_column(self.variances) ** -0.5
        table[..., 2] = np.log(table[..., 1]) - _LOG_ROOT_TWO_PI
        return table, table[..., 2].sum(axis=1)

    @cached_property
    def whitening(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The means, the inverse Cholesky factors and the log normalisers."""
        sd = np.sqrt(by_column(self.variances))
        factors = np.linalg.cholesky(self.covariances / (sd[:, :, None] * sd[:, None, :]))
        whiteners = np.tril(np.linalg.inv(factors)) / sd[:, None, :]
        constants = (np.log(whiteners.diagonal(axis1=1, axis2=2)) - _LOG_ROOT_TWO_PI).sum(axis=1)
        return self.means.copy(), whiteners, constants

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        if self._by_cell:
            kernels.diagonal_log_density(block, *self._cell_terms, out)
            return
        with Workspace.borrow() as space:
            scratch = space.array("centred", len(block), BLOCK_ROWS)
            if not kernels.full_log_density(block, *self.whitening, scratch, out):
                return
            for state in range(self.n_states):
                filled, correction, _ = self._impute(block, state, out[state], space)
                own = slice(state, state + 1)
                kernels.full_log_density(filled, *(part[own] for part in self.whitening), scratch, out[own])
                out[state] += correction

    def _impute(self, block: FloatArray, state: int, weights: FloatArray, space: Workspace) -> tuple[FloatArray, ...]:
        means, whiteners, _ = self.whitening
        filled = space.array("filled", *block.shape)
        return filled, *impute(block, means[state], whiteners[state].T @ whiteners[state], weights, filled)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Moments:
        measure = self._cell_moments if self._by_cell else self._joint_moments
        moments, squares = measure(block, weights, by_column(self.means).copy())
        variances = moments.scatter if self._by_cell else moments.scatter.diagonal(axis1=1, axis2=2)
        # Sums about a centre that is far from the data have lost digits; the mean just found is a better centre.
        # A state with a row or less has no spread to lose.
        if ((variances < 1e-4 * squares) & (moments.weight > 1.001)).any():
            moments, _ = measure(block, weights, moments.mean)
        return moments

    def _cell_moments(self, block: FloatArray, weights: FloatArray, centres: FloatArray) -> tuple[Moments, FloatArray]:
        """The moments, and the sums of squares about `centres`."""
        sums = np.zeros((3, *centres.shape))
        kernels.diagonal_moments(block, weights, centres, sums)
        shift = sums[1] / np.maximum(sums[0], 1e-300)
        return Moments(sums[0], centres + shift, sums[2] - shift * sums[1]), sums[2]

    def _joint_moments(self, block: FloatArray, weights: FloatArray, centres: FloatArray) -> tuple[Moments, FloatArray]:
        size = len(block) + 1
        sums = np.zeros((self.n_states, size, size))
        with Workspace.borrow() as space:
            scratch = space.array("products", 2 * size, kernels.STRETCH + 8)
            if np.isnan(block.sum()):
                weights = weights * ~np.isnan(block).all(axis=0)
                for state in range(self.n_states):
                    own = slice(state, state + 1)
                    filled, _, sums[state, 1:, 1:] = self._impute(block, state, weights[state], space)
                    kernels.full_moments(filled, weights[own], centres[own], scratch, sums[own])
            else:
                kernels.full_moments(block, weights, centres, scratch, sums)
        sums = np.where(np.tri(size, dtype=bool), sums, sums.transpose(0, 2, 1))
        shift, squares = sums[:, 0, 1:] / np.maximum(sums[:, 0, :1], 1e-300), sums[:, 1:, 1:]
        scatter = squares - shift[:, :, None] * sums[:, :1, 1:]
        return Moments(sums[:, 0, :1], centres + shift, scatter), squares.diagonal(axis1=1, axis2=2)

    def update(
        self,
        stats: Moments,
        frozen: Collection[str],
        min_variance: Floats = 0.0,
        prior: GaussianPrior | None = None,
        **_: object,
    ) -> Self:
        # The prior's imaginary rows move the mean and add scatter, but do not count towards the variance's weight.
        rows = stats if prior is None else stats + _imaginary_rows(prior, stats)
        means = by_column(self.means)
        if "means" not in frozen:
            means = np.where(rows.weight > NO_DATA, rows.mean, means)
            if self.leaders("means") is not None:
                means = self._common_means(means, rows.weight)
        if {"variances", "covariances"} & set(frozen):
            return self.replace(means=means.reshape(self.means.shape))
        scatter = rows.scatter_about(means)
        before = by_column(self.variances) if self._by_cell else self.covariances
        scatter, weight = self.pooled(self._spread, scatter), self.pooled(self._spread, stats.weight)
        spherical, imaginary = self.covariance == "spherical", (prior or GaussianPrior())[2:]
        spread = self.as_tied(self._spread, estimate(scatter, weight, before, spherical, min_variance, imaginary))
        if self.is_diagonal:
            return self.replace(means=means.reshape(self.means.shape), variances=spread)
        return self.replace(means=means.reshape(self.means.shape), covariances=spread.reshape(self.covariances.shape))

    def _common_means(self, own: FloatArray, weight: FloatArray) -> FloatArray:
        """The best means for states that share them: their `own`, each weighted by its precision."""
        previous = by_column(self.means)
        share = ratio(weight, self.pooled("means", weight), 1.0)
        if self._by_cell:
            precision = share / by_column(self.variances)
            return previous + self.pooled("means", precision * (own - previous)) / self.pooled("means", precision)
        precision = share[:, :, None] * np.linalg.inv(self.covariances)
        pull = self.pooled("means", precision @ (own - previous)[:, :, None])
        return self.as_tied("means", previous + np.linalg.solve(self.pooled("means", precision), pull)[:, :, 0])

    def slopes(self, stats: Moments) -> dict[str, FloatArray]:
        gap, scatter = stats.mean - by_column(self.means), stats.scatter_about(by_column(self.means))
        if self.is_diagonal:
            variances = by_column(self.variances)
            return {"means": stats.weight * gap / variances, "variances": (scatter / variances - stats.weight) / 2}
        precisions = np.linalg.inv(self.covariances)
        excess = scatter.reshape(precisions.shape) - stats.weight[:, :, None] * self.covariances
        by_mean = stats.weight * (precisions @ gap[:, :, None])[:, :, 0]
        return {"means": by_mean, "covariances": precisions @ excess @ precisions / 2}

    def log_prior(self, prior: GaussianPrior | None = None, **settings: object) -> float:
        if prior is None:
            return 0.0
        precisions = np.linalg.inv(self.covariances)
        offset = by_column(self.means) - prior.mean
        pull = np.einsum("ni,nij,nj->n", offset * prior.mean_weight, precisions, offset)
        scatter = prior.scatter
        if self._by_cell or np.ndim(scatter) < 2:
            scatter = np.broadcast_to(scatter, offset.shape)[:, :, None] * np.eye(self.n_columns)
        log_determinants = np.linalg.slogdet(precisions)[1]
        spread = (precisions * scatter).sum(axis=(1, 2)) - log_determinants * np.mean(prior.scatter_weight)
        sharers = self.pooled(self._spread, np.ones(self.n_states))
        return float(-0.5 * (pull + spread / sharers).sum())

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        noise = rng.standard_normal((len(states), self.n_columns))
        if self._by_cell:
            noise *= np.sqrt(by_column(self.variances))[states]
        else:
            for state, factor in enumerate(np.linalg.cholesky(self.covariances)):
                noise[states == state] = noise[states == state] @ factor.T
        return (by_column(self.means)[states] + noise).reshape(len(states), *self.means.shape[1:])

    @classmethod
    def blank(cls, data: Batch, n_states: int, covariance: str | None = None, shared: object = None) -> Self:
        if covariance is None:
            covariance = "diag" if data.n_columns > max(data.n_rows - n_states, MANY_COLUMNS) else "full"
        x = data.numbers()
        x = x[:: max(len(x) // 1024, 1) | 1].astype(np.float64, order="F")
        x = tamed(x, fences(x))
        centre, variances = column_moments(x.T, np.abs(x.T) <= MEASUREMENT.high)
        means, variances = np.repeat(centre[None], n_states, axis=0), np.where(variances > 0, variances, 1.0)
        if check_structure(covariance) in ("full", "tied"):
            return cls(means, covariances=np.diag(variances), covariance=covariance, shared=shared)
        variances = np.tile(variances if covariance == "diag" else variances.mean(), (n_states, 1))
        return cls(means, variances, None, covariance, shared)

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        return {"min_variance": variance_floor(x)}

    def at_floor(self, min_variance: FloatArray, **_: object) -> BoolArray:
        return by_column(self.variances) <= NEAR_FLOOR * min_variance

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        return ndtr((cells_of(x) - by_column(self.means)) / np.sqrt(by_column(self.variances)))

    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        spreads = by_column(self.variances) if self._by_cell else self.covariances
        return residual_tails(cells_of(x) - by_column(self.means), spreads, log_weights)

    def expected(self) -> FloatArray:
        return by_column(self.means)


def _imaginary_rows(prior: GaussianPrior, like: Moments) -> Moments:
    return Moments(0.0 * like.weight + prior.mean_weight, 0.0 * like.mean + prior.mean, 0.0 * like.scatter)
