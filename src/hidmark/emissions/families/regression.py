"""Responses that depend linearly on covariates and on their own past."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    IntArray,
    check_shape,
    distinct_names,
    parameter,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.emissions.base import Response, Roles, Support, as_block, by_column, check_width
from hidmark.emissions.covariance import estimate, variance_floor
from hidmark.emissions.families.gaussian import MEASUREMENT, Gaussian
from hidmark.emissions.least_squares import best_table, joint_moments, residual_forms, residual_moments
from hidmark.emissions.links import LINKS, Link, reshaped, tied
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import Moments
from hidmark.emissions.ties import Ties, read_ties
from hidmark.errors import DataError, ModelError
from hidmark.kernels.densities.regression import add_lags, regression_log_density
from hidmark.values import storable

MOST_TERMS = 1000


@storable("regression")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Regression(StandardEmission):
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

    Options of `family`: `response`, `covariates`, `lags`, `shared` and `min_variance`.
    """

    intercepts: FloatArray
    coefficients: FloatArray
    lags: int
    response: tuple[Any, ...]
    covariates: tuple[Any, ...]
    shared: Ties | None
    columns: tuple[Any, ...]
    #: The responses when every regressor is zero.
    noise: Gaussian

    structure_options = ("response", "covariates", "lags", "shared")
    fitting_options = ("min_variance",)

    def __init__(
        self,
        intercepts: Any,
        coefficients: Any,
        variances: Any = None,
        lags: int = 0,
        response: Any = None,
        covariates: Any = None,
        shared: Any = None,
        covariances: Any = None,
        columns: Any = None,
    ) -> None:
        intercepts, lags = parameter("intercepts", intercepts, 1, 2), whole_number("lags", lags, 0)
        noise = Gaussian(intercepts, variances, covariances, "diag" if covariances is None else "full")
        coefficients, d = parameter("coefficients", coefficients, intercepts.ndim + 1), noise.n_columns
        if d > 1 and covariances is None:
            raise ModelError("Several responses need covariances=, not variances=.")
        response = distinct_names("response", range(d) if response is None else _keys(response), d)
        covariates = _keys(range(d, d + coefficients.shape[-1] - d * lags) if covariates is None else covariates)
        check_shape(
            "coefficients", coefficients, (*intercepts.shape, len(covariates) + d * lags), "covariates and lags"
        )
        self.set_fields(intercepts=intercepts, coefficients=coefficients, noise=noise, lags=lags)
        self.set_fields(response=response, covariates=covariates)
        self.set_fields(columns=_checked_columns(response + covariates, columns), shared=self._checked_ties(shared))

    def _checked_ties(self, shared: Any) -> Ties | None:
        names = ["intercepts", "variances", "covariances", "coefficients", "lags", *map(str, self.covariates)]
        ties = read_ties(shared, names, self.n_states)
        if ties is None:
            return None
        ties = {self._spread if name in ("variances", "covariances") else name: own for name, own in ties.items()}
        self.set_fields(shared=ties)
        spread = getattr(self, self._spread)
        if (self._table != self._tied(self._table)).any() or (spread != self.as_tied(self._spread, spread)).any():
            raise ModelError(f"What is shared ({', '.join(ties)}) must be the same in the states that share it.")
        return ties

    @property
    def _spread(self) -> str:
        return "variances" if self.noise.is_diagonal else "covariances"

    @property
    def variances(self) -> FloatArray:
        return self.noise.variances

    @property
    def covariances(self) -> FloatArray:
        return self.noise.covariances

    def fields(self) -> dict[str, Any]:
        names = (*self.links, "lags", "response", "covariates", "shared", "columns")
        return {name: getattr(self, name) for name in names}

    @property
    def links(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"intercepts": "real", "coefficients": "real", self._spread: self.noise.links[self._spread]}

    @property
    def n_states(self) -> int:
        return len(self.intercepts)

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def support(self) -> list[Support]:
        return [MEASUREMENT] * (len(self.response) + self.coefficients.shape[-1])

    @property
    def discrete(self) -> tuple[bool, ...]:
        return (False,) * len(self.response)

    @cached_property
    def roles(self) -> Roles:
        names = tuple(key if isinstance(key, str) else None for key in self.columns)
        responses = tuple(Response(self.columns.index(key), place, self) for place, key in enumerate(self.response))
        return Roles(names, responses, tuple(map(self.columns.index, self.covariates)), self.lags)

    @cached_property
    def _table(self) -> FloatArray:
        """(N, D, 1 + K): the intercepts, then the coefficients."""
        slopes = self.coefficients.reshape(self.n_states, len(self.response), -1)
        return np.concatenate([by_column(self.intercepts)[:, :, None], slopes], axis=2)

    @cached_property
    def _term_leaders(self) -> IntArray:
        """(N, 1 + K): the state from which each state takes each term."""
        ties, own = self.shared or {}, range(self.n_states)
        terms = [*map(str, self.covariates), *["lags"] * (self.lags * len(self.response))]
        return np.array(
            [ties.get("intercepts", own), *(ties.get(term, ties.get("coefficients", own)) for term in terms)]
        ).T

    def _tied(self, table: AnyArray) -> AnyArray:
        return np.take_along_axis(table, self._term_leaders[:, None, :], axis=0)

    def count_slopes(self, term: int) -> int:
        """How many different coefficients the states have for a term, in one response."""
        return len(set(self._term_leaders[:, 1 + term].tolist()))

    def link(self, name: str) -> Link:
        if name != "coefficients":
            return super().link(name)
        # Each term has ties of its own, so the leaders are found entry by entry.
        entries = np.arange(self._table.size).reshape(self._table.shape)
        leaders = np.searchsorted(entries[:, :, 1:].ravel(), self._tied(entries)[:, :, 1:].ravel())
        return reshaped(tied(LINKS["real"], leaders), (-1,))

    def _read(self, data: Batch, keys: tuple[Any, ...]) -> FloatArray:
        if data.names is None or not all(isinstance(key, str) for key in keys):
            check_width(self, data)
            used = data.take_columns([self.columns.index(key) for key in keys])
        else:
            used = data.select(keys)
        return _measurements(used)

    def encode(self, data: Batch) -> AnyArray:
        """The responses, then the regressors. A row that lacks any of them is wholly missing."""
        values, d = self._read(data, self.response + self.covariates), len(self.response)
        rows, first = np.empty((len(values), len(self.support))), values.shape[1]
        rows[:, :first] = values
        for lag in range(1, self.lags + 1):
            rows[lag:, first + (lag - 1) * d : first + lag * d] = values[:-lag, :d]
        rows[(data.offsets[:-1, None] + np.arange(self.lags))[np.arange(self.lags) < data.lengths[:, None]]] = np.nan
        if np.isnan(values.sum()):
            rows[np.isnan(rows).any(axis=1)] = np.nan
        return rows

    @cached_property
    def _forms(self) -> tuple[FloatArray, FloatArray]:
        if len(self.response) == 1:
            whiteners, constants = (
                self.variances.reshape(-1, 1, 1) ** -0.5,
                -0.5 * np.log(2 * np.pi * self.variances.ravel()),
            )
        else:
            _, whiteners, constants = self.noise.whitening
        return whiteners @ np.concatenate([residual_forms(self._table), -self._table[:, :, :1]], axis=2), constants

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        regression_log_density(block, *self._forms, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Moments:
        return joint_moments(block, weights)

    def update(self, stats: Moments, frozen: Collection[str], min_variance: Any = 0.0, **_: Any) -> Self:
        free = np.array(["intercepts" not in frozen] + ["coefficients" not in frozen] * self.coefficients.shape[-1])
        table, spread = best_table(stats, self._table, self.covariances, self._term_leaders, free), self.covariances
        if not {"variances", "covariances"} & set(frozen):
            squares, weight = (
                self.pooled(self._spread, part) for part in (residual_moments(stats, table)[1], stats.weight)
            )
            spread = guarded_noise(squares, weight, spread, len(self.support), min_variance)
        return self.replace(
            intercepts=table[:, :, 0].reshape(self.intercepts.shape),
            coefficients=table[:, :, 1:].reshape(self.coefficients.shape),
            **{self._spread: self.as_tied(self._spread, spread).reshape(getattr(self, self._spread).shape)},
        )

    def slopes(self, stats: Moments) -> dict[str, FloatArray]:
        (mean, squares), d = residual_moments(stats, self._table), len(self.response)
        scatter = squares - stats.square(mean, stats.weight)
        residuals = Moments(stats.weight, mean + by_column(self.intercepts), scatter[:, 0] if d == 1 else scatter)
        by_noise = self.noise.slopes(residuals)
        centred = np.linalg.solve(self.covariances, residual_forms(self._table) @ stats.scatter[:, :, d:])
        by_slope = centred + by_noise["means"][:, :, None] * stats.mean[:, None, d:]
        return {"intercepts": by_noise["means"], "coefficients": by_slope, **by_noise}

    @classmethod
    def blank(
        cls, data: Batch, n_states: int, response: Any = None, covariates: Any = None, lags: int = 0, shared: Any = None
    ) -> Self:
        columns: tuple[Any, ...] = data.names or tuple(range(data.n_columns))
        response, covariates = _roles(data, columns, response, covariates, whole_number("lags", lags, 0))
        d = len(response)
        size = whole_number("The number of covariates and lags", len(covariates) + d * lags, 1, MOST_TERMS)
        if data.lengths.max() <= lags:
            raise DataError(f"No sequence is longer than its {lags} lags.")
        shape = (n_states,) if d == 1 else (n_states, d)
        spread = Gaussian.blank(data.take_columns([columns.index(key) for key in response]), n_states)
        noise = {"variances": spread.variances.ravel()} if d == 1 else {"covariances": spread.covariances}
        roles = {"response": response, "covariates": covariates, "columns": columns}
        return cls(spread.means.reshape(shape), np.zeros((*shape, size)), lags=lags, shared=shared, **noise, **roles)

    def _overall_residuals(self, x: FloatArray) -> FloatArray:
        """(rows, D) residuals from one regression for all states."""
        stats, one = (
            joint_moments(as_block(x), as_block(np.ones((len(x), 1)), fill=0.0)),
            np.zeros_like(self._table[:1]),
        )
        terms = np.zeros((1, one.shape[2]), np.int64)
        table = best_table(stats, one, self.covariances[:1], terms, terms[0] == 0)
        return x @ residual_forms(table)[0].T - table[0, :, 0]

    def default_settings(self, x: FloatArray) -> dict[str, Any]:
        # The second floor is rounding error in the sums of squares, for responses that are fitted exactly.
        spread = np.ma.masked_invalid(x[:, : len(self.response)]).var(axis=0).filled(0.0)
        return {"min_variance": np.maximum(variance_floor(self._overall_residuals(x)), 1e-13 * spread)}

    def at_floor(self, min_variance: FloatArray, **_: Any) -> BoolArray:
        return self.noise.at_floor(min_variance)

    def features(self, x: FloatArray) -> FloatArray:
        """The residuals show other intercepts, and their products with the regressors other slopes."""
        residuals, regressors = self._overall_residuals(x), x[:, len(self.response) :]
        centred = regressors - np.ma.masked_invalid(regressors).mean(axis=0).filled(0.0)
        switching = self._term_leaders[:, 1:].any(axis=0)
        products = (residuals[:, :, None] * centred[:, None, switching]).reshape(len(x), -1)
        return np.hstack([residuals, np.sign(products) * np.sqrt(np.abs(products))])

    def predict(self, x: FloatArray) -> FloatArray:
        """(rows, N, D): each state's mean responses, given the regressors in encoded rows."""
        return self._table[:, :, 0] + np.einsum("rk,ndk->rnd", x[:, len(self.response) :], self._table[:, :, 1:])

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        return ndtr((x[:, None, : len(self.response)] - self.predict(x)) / np.sqrt(by_column(self.variances)))

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return self.cdf(x)

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return self.simulate(states, rng)

    def simulate(
        self, states: Any, rng: np.random.Generator, history: Any = None, covariates: Any = None
    ) -> FloatArray:
        """Responses along a (steps,) path of states, or along (paths, steps). Several responses add a last axis.

        `history` is the earlier responses, oldest first; by default the level at which the first state would rest.
        `covariates` has a row for each step: a frame, or an array of just those columns.
        """
        paths = np.atleast_2d(np.array(states, np.int64))
        before = self._levels()[paths[:, :1]] if history is None or not self.lags else self._latest(history)
        series = np.empty((len(paths), self.lags + paths.shape[1], len(self.response)))
        series[:, : self.lags] = before
        series[:, self.lags :] = self.noise.sample(paths.ravel(), rng).reshape(*paths.shape, -1)
        for term, values in enumerate(self._given(covariates, paths.shape[1]).T, 1):
            series[:, self.lags :] += self._table[paths, :, term] * values[:, None]
        add_lags(np.ascontiguousarray(paths), self._lag_terms, series)
        return series[:, self.lags :].reshape(np.shape(states) + self.intercepts.shape[1:])

    @cached_property
    def _lag_terms(self) -> FloatArray:
        d = len(self.response)
        return self._table[:, :, 1 + len(self.covariates) :].reshape(self.n_states, d, self.lags, d).copy()

    def _levels(self) -> FloatArray:
        pull = np.eye(len(self.response)) - self._lag_terms.sum(axis=2)
        return (np.linalg.pinv(pull) @ self._table[:, :, :1])[:, :, 0]

    def _latest(self, history: Any) -> FloatArray:
        values = self._own_columns(Batch.of(history), self.response)[-self.lags :]
        if len(values) < self.lags or np.isnan(values).any():
            raise DataError(f"The last {self.lags} responses are needed to go on from, and some are missing.")
        return values

    def _given(self, covariates: Any, steps: int) -> FloatArray:
        if not self.covariates:
            return np.empty((steps, 0))
        if covariates is None:
            raise ModelError(f"This regression needs its covariates: {', '.join(map(str, self.covariates))}.")
        given = Batch.of(covariates)
        values = self._own_columns(given, self.covariates)
        if len(values) != steps:
            raise DataError(f"The covariates have {len(values)} rows, for {steps} steps.")
        if np.isnan(values).any():
            raise DataError(f"{given.locate(int(np.isnan(values).any(axis=1).argmax()))} lacks a covariate.")
        return values

    def _own_columns(self, data: Batch, keys: tuple[Any, ...]) -> FloatArray:
        """From data of just these columns, or of all."""
        by_name = data.names is not None and all(isinstance(key, str) for key in keys)
        return _measurements(data) if data.n_columns == len(keys) and not by_name else self._read(data, keys)


def guarded_noise(squares: FloatArray, weight: FloatArray, previous: FloatArray, terms: int, floor: Any) -> FloatArray:
    """(N, D, D) covariances of residuals. A state with so few rows that it could pass through them keeps its own."""
    cells = (slice(None), 0) if squares.shape[1] == 1 else slice(None)
    best = estimate(squares[cells], weight, previous[cells], False, floor, (0.0, 0.0)).reshape(previous.shape)
    few = weight[:, 0] < 2 * terms
    if few.any():
        few &= np.linalg.slogdet(best)[1] < np.linalg.slogdet(previous)[1]
    return np.where(few[:, None, None], previous, best)


def _measurements(data: Batch) -> FloatArray:
    values = data.numbers()
    if max(float(np.fmax.reduce(values, axis=None)), -float(np.fmin.reduce(values, axis=None))) > MEASUREMENT.high:
        Gaussian(np.zeros((1, data.n_columns)), 1.0).check_support(values, data)
    return values.astype(np.float64, copy=False)


def _keys(columns: Any) -> tuple[Any, ...]:
    keys = [columns] if isinstance(columns, str | int | np.integer) else columns
    return tuple(key.item() if isinstance(key, np.generic) else key for key in keys)


def _checked_columns(used: tuple[Any, ...], columns: Any) -> tuple[Any, ...]:
    distinct_names("response and covariates", used, len(used))
    if columns is None:
        columns = range(max(used) + 1) if all(isinstance(key, int) for key in used) else used
    if not set(used) <= set(columns):
        raise ModelError(f"The response and covariates are {used}, but the columns are {tuple(columns)}.")
    return tuple(columns)


def _roles(data: Batch, columns: tuple[Any, ...], response: Any, covariates: Any, lags: int) -> tuple[Any, Any]:
    """With no lags, the covariates are by default the other columns. With lags, the responses are."""

    def resolved(keys: Any) -> tuple[Any, ...]:
        places = [data.index_of(key) if isinstance(key, str) else key for key in _keys(keys)]
        return tuple(columns[whole_number("A column's position", place, 0, len(columns) - 1)] for place in places)

    if covariates is None and not lags:
        response = resolved(0 if response is None else response)
        return response, tuple(key for key in columns if key not in response)
    covariates = resolved(() if covariates is None else covariates)
    response = tuple(key for key in columns if key not in covariates) if response is None else resolved(response)
    if not response:
        raise DataError("There are no columns besides the covariates.")
    return response, covariates
