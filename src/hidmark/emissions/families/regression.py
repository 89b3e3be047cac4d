"""Responses that depend linearly on covariates and on their own past."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import BoolArray, FloatArray, parameter, whole_number
from hidmark.data.batch import Batch
from hidmark.data.cycles import Cycles
from hidmark.data.design import Design
from hidmark.emissions.base import Support, by_column
from hidmark.emissions.conditional import Conditional, Keys, form_for, measurements
from hidmark.emissions.covariance import estimate, variance_floor
from hidmark.emissions.families.gaussian import MEASUREMENT, Gaussian
from hidmark.emissions.families.glm import GLM
from hidmark.emissions.least_squares import (
    best_table,
    joint_moments,
    overall_residuals,
    residual_forms,
    residual_moments,
)
from hidmark.emissions.protocols import TermScatter
from hidmark.emissions.statistics import Moments
from hidmark.emissions.tails import Tail, residual_tails
from hidmark.errors import ModelError
from hidmark.kernels.densities.regression import add_lags, regression_log_density
from hidmark.values import storable


@storable("regression")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Regression(Conditional):
    """A linear regression with normal noise in each state.

    A row is scored only if its responses, its covariates and its lags are all there. So the first `lags` rows of a
    sequence are conditioned on.

    Parameters
    ----------
    intercepts : (n_states,) array; or (n_states, D) for D responses
    coefficients : (n_states, K) or (n_states, D, K). The terms are the covariates, then the responses one step
        back, then two steps back, and so on.
    variances : (n_states,) array. For several responses, give (n_states, D, D) `covariances` instead.
    response, covariates : columns, by name or by position. By default the responses come first.
    shared : any of "intercepts", "variances", "coefficients", "lags" and single covariates
    columns : all the data's columns in order, if they are not just the responses and then the covariates
    design : in place of `covariates`, where there are factors or cycles

    Options of `family`: `response`, `covariates`, `cycles`, `lags`, `distribution`, `shared` and `min_variance`.
    With another distribution than "gaussian", the fitted emission is a GLM.
    """

    #: The responses when every regressor is zero.
    noise: Gaussian

    distribution = "gaussian"
    structure_options = ("response", "covariates", "lags", "shared", "cycles", "distribution")
    fitting_options = ("min_variance",)

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        variances: ArrayLike | None = None,
        lags: int = 0,
        response: Keys | None = None,
        covariates: Keys | None = None,
        shared: object = None,
        covariances: ArrayLike | None = None,
        columns: Keys | None = None,
        design: Design | None = None,
    ) -> None:
        intercepts, lags = parameter("intercepts", intercepts, 1, 2), whole_number("lags", lags, 0)
        noise = Gaussian(intercepts, variances, covariances, "diag" if covariances is None else "full")
        coefficients = parameter("coefficients", coefficients, intercepts.ndim + 1)
        if noise.n_columns > 1 and covariances is None:
            raise ModelError("Several responses need covariances=, not variances=.")
        self.set_fields(intercepts=intercepts, coefficients=coefficients, noise=noise, lags=lags)
        self._set_terms(response, covariates, design, columns, noise.n_columns)
        self._set_ties(shared, self._spread, "variances", "covariances")

    @property
    def _spread(self) -> str:
        return "variances" if self.noise.is_diagonal else "covariances"

    @property
    def variances(self) -> FloatArray:
        return self.noise.variances

    @property
    def covariances(self) -> FloatArray:
        return self.noise.covariances

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.links} | self._structure()

    @property
    def links(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"intercepts": "real", "coefficients": "real", self._spread: self.noise.links[self._spread]}

    @property
    def support(self) -> list[Support]:
        return [MEASUREMENT] * (len(self.response) + self.coefficients.shape[-1])

    @property
    def discrete(self) -> tuple[bool, ...]:
        return (False,) * len(self.response)

    def _responses(self, data: Batch) -> FloatArray:
        return measurements(data)

    @cached_property
    def _forms(self) -> tuple[FloatArray, FloatArray]:
        if len(self.response) == 1:
            variances = self.variances.ravel()
            whiteners, constants = variances[:, None, None] ** -0.5, -0.5 * np.log(2 * np.pi * variances)
        else:
            _, whiteners, constants = self.noise.whitening
        return whiteners @ np.concatenate([residual_forms(self._table), -self._table[:, :, :1]], axis=2), constants

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        regression_log_density(block, *self._forms, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Moments:
        return joint_moments(block, weights)

    def update(self, stats: Moments, frozen: Collection[str], min_variance: ArrayLike = 0.0, **_: object) -> Self:
        free = self._free_terms(frozen)
        table, spread = best_table(stats, self._table, self.covariances, self._term_leaders, free), self.covariances
        if not {"variances", "covariances"} & set(frozen):
            squares = self.pooled(self._spread, residual_moments(stats, table)[1])
            spread = guarded_noise(
                squares, self.pooled(self._spread, stats.weight), spread, len(self.support), min_variance
            )
        spread = self.as_tied(self._spread, spread).reshape(getattr(self, self._spread).shape)
        changes = self._from_table(table)
        noise = self.noise.replace(means=changes["intercepts"], **{self._spread: spread})
        return self._with_estimates(table, {**changes, "noise": noise})

    def slopes(self, stats: Moments) -> dict[str, FloatArray]:
        (mean, squares), d = residual_moments(stats, self._table), len(self.response)
        scatter = squares - stats.square(mean, stats.weight)
        residuals = Moments(stats.weight, mean + by_column(self.intercepts), scatter[:, 0] if d == 1 else scatter)
        by_noise = self.noise.slopes(residuals)
        centred = np.linalg.solve(self.covariances, residual_forms(self._table) @ stats.scatter[:, :, d:])
        by_slope = centred + by_noise["means"][:, :, None] * stats.mean[:, None, d:]
        return {"intercepts": by_noise["means"], "coefficients": by_slope, **by_noise}

    def term_scatter(self, stats: Moments) -> TermScatter:
        weight, d = stats.weight.sum(), len(self.response)
        mean = (stats.weight * stats.mean).sum(axis=0) / weight
        return self._term_scatter(stats.scatter_about(mean).sum(axis=0)[d:, d:], 1e-15 * weight * mean[d:] ** 2)

    @classmethod
    def blank(
        cls,
        data: Batch,
        n_states: int,
        response: Keys | None = None,
        covariates: Keys | None = None,
        lags: int = 0,
        shared: object = None,
        cycles: Cycles | None = None,
        distribution: str | None = None,
    ) -> Conditional:
        from hidmark.emissions.choice import response_distribution  # which has to know this class

        form = form_for(data, response, covariates, lags, cycles)
        if (name := response_distribution(distribution, form.responses_in(data), lags)) != cls.distribution:
            return GLM.of_form(data, n_states, form, name, shared)
        spread, d = Gaussian.blank(form.responses_in(data), n_states), len(form.response)
        means = spread.means.reshape((n_states,) if d == 1 else (n_states, d))
        noise = {"variances": spread.variances.ravel()} if d == 1 else {"covariances": spread.covariances}
        return cls(means, form.no_slopes(means.shape), shared=shared, **noise, **form._asdict())

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        # The second floor is rounding error in the sums of squares, for responses that are fitted exactly.
        spread = seen.var(axis=0) if len(seen := x[np.isfinite(x[:, 0]), : len(self.response)]) else 0.0
        return {"min_variance": np.maximum(variance_floor(overall_residuals(x, len(self.response))), 1e-13 * spread)}

    def at_floor(self, min_variance: FloatArray, **_: object) -> BoolArray:
        return self.noise.at_floor(min_variance)

    def features(self, x: FloatArray) -> FloatArray:
        return self._slope_features(overall_residuals(x, len(self.response)), x)

    def predict(self, x: FloatArray) -> FloatArray:
        return self.linear_predictors(x)

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        return ndtr((x[:, None, : len(self.response)] - self.predict(x)) / np.sqrt(by_column(self.variances)))

    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        return residual_tails(x[:, None, : len(self.response)] - self.predict(x), self.covariances, log_weights)

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return self.cdf(x)

    def simulate(
        self, states: ArrayLike, rng: np.random.Generator, history: object = None, covariates: object = None
    ) -> FloatArray:
        """With no `history`, it starts from the first state's stationary mean."""
        paths = np.atleast_2d(np.array(states, np.int64))
        before = self._stationary_means()[paths[:, :1]] if history is None or not self.lags else self._latest(history)
        series = np.empty((len(paths), self.lags + paths.shape[1], len(self.response)))
        series[:, : self.lags] = before
        series[:, self.lags :] = self.noise.sample(paths.ravel(), rng).reshape(*paths.shape, -1)
        series[:, self.lags :] += self._predictors_along(paths, covariates) - self._table[paths, :, 0]
        add_lags(np.ascontiguousarray(paths), self._lag_terms, series)
        return series[:, self.lags :].reshape(np.shape(states) + self.intercepts.shape[1:])

    def _stationary_means(self) -> FloatArray:
        lag_polynomial = np.eye(len(self.response)) - self._lag_terms.sum(axis=2)
        return (np.linalg.pinv(lag_polynomial) @ self._table[:, :, :1])[:, :, 0]


def guarded_noise(
    squares: FloatArray, weight: FloatArray, previous: FloatArray, terms: int, floor: ArrayLike
) -> FloatArray:
    """(N, D, D) covariances of residuals. They do not shrink in a state whose few rows could be fitted exactly."""
    cells = (slice(None), 0) if squares.shape[1] == 1 else slice(None)
    best = estimate(squares[cells], weight, previous[cells], False, floor, (0.0, 0.0)).reshape(previous.shape)
    few = weight[:, 0] < 2 * terms
    if few.any():
        few &= np.linalg.slogdet(best)[1] < np.linalg.slogdet(previous)[1]
    return np.where(few[:, None, None], previous, best)
