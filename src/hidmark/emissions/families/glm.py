"""Regressions whose response is a choice, a count or a positive amount."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    check_shape,
    distinct_names,
    parameter,
    positive,
    read_only,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.data.design import MOST_LEVELS, Design, Level, distinct_values, is_factor, level_codes
from hidmark.emissions.base import Support
from hidmark.emissions.conditional import MOST_TERMS, Conditional, Form, Keys
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.emissions.least_squares import overall_residuals
from hidmark.emissions.newton import Expansion, centred, products
from hidmark.emissions.protocols import TermScatter
from hidmark.emissions.responses import DISTRIBUTIONS, Distribution, Logit, LogLinear
from hidmark.emissions.statistics import NO_DATA
from hidmark.errors import DataError, ModelError
from hidmark.kernels.densities.logit import centre_terms
from hidmark.results import label_array
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable

#: The derivatives by the log of a shape or a size are differences over this much.
_SPACING = 1e-3
_LEAST_SPREAD, _MOST_FEATURES = 1e-4, 8
#: Starting values take this many Newton steps, or end with one that gains so little that the next would gain nothing.
_STARTING_STEPS, _SMALL_GAIN = 8, 0.01


@storable("glm")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class GLM(Conditional):
    """A generalised linear model in each state: what `Regression.family` fits unless the response is Gaussian.

    The linear predictor is the log-odds of a choice, or else the logarithm of the mean. Lags enter as indicators
    for choices, as log(1 + y) for counts, and as log(y) for amounts.

    Parameters
    ----------
    intercepts : (n_states,) array. For "categorical", (n_states, n_symbols - 1): each symbol against the first.
    coefficients : the shape of the intercepts, and a last axis for the covariates and then the lags
    distribution : "bernoulli", "categorical", "poisson", "negative-binomial" or "gamma"
    sizes, shapes : (n_states,) array, for a negative binomial and for a gamma
    symbols : the names of a choice's outcomes; by default 0, 1, ...
    lags, response, covariates, shared, columns, design : as for Regression
    """

    symbols: tuple[Level, ...] | None
    #: Each state's size or shape, or 1.
    spread: FloatArray

    def __init__(
        self,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        distribution: str,
        sizes: ArrayLike | None = None,
        shapes: ArrayLike | None = None,
        symbols: Sequence[Level] | None = None,
        lags: int = 0,
        response: Keys | None = None,
        covariates: Keys | None = None,
        shared: object = None,
        columns: Keys | None = None,
        design: Design | None = None,
    ) -> None:
        if distribution not in DISTRIBUTIONS:
            raise ModelError(f"distribution is {distribution!r}, but must be one of: {', '.join(DISTRIBUTIONS)}.")
        intercepts = parameter("intercepts", intercepts, 2 if distribution == "categorical" else 1)
        self.set_fields(intercepts=intercepts, distribution=distribution, lags=whole_number("lags", lags, 0))
        self.set_fields(coefficients=parameter("coefficients", coefficients, intercepts.ndim + 1))
        self._set_spread({"sizes": sizes, "shapes": shapes})
        if symbols is not None and not isinstance(self._law, Logit):
            raise ModelError(f"A {distribution} response has no symbols.")
        count = intercepts[0].size + 1
        symbols = range(count) if symbols is None and distribution == "categorical" else symbols
        self.set_fields(symbols=None if symbols is None else distinct_names("symbols", symbols, count))
        self._set_terms(response, covariates, design, columns, 1)
        self._set_ties(shared, self._law.spread)

    def _set_spread(self, given: dict[str, ArrayLike | None]) -> None:
        name = self._law.spread
        if [own for own, values in given.items() if values is not None] != [name] * bool(name):
            raise ModelError(f"A {self.distribution} response takes {name or 'neither sizes nor shapes'}.")
        spread = positive(name or "", given[name] if name else 1.0, 0, 1)
        spread = spread if spread.ndim else read_only(np.full(self.n_states, spread))
        check_shape(name or "", spread, (self.n_states,), "the intercepts")
        self.set_fields(spread=spread, **({name: spread} if name else {}))

    def fields(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in (*self.links, "distribution", "symbols")} | self._structure()

    @property
    def _law(self) -> Distribution:
        return DISTRIBUTIONS[self.distribution]

    @property
    def links(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"intercepts": "real", "coefficients": "real"} | ({own: "positive"} if (own := self._law.spread) else {})

    @property
    def predictors(self) -> tuple[str, ...]:
        name = super().predictors[0]
        return tuple(f"{name}={symbol}" for symbol in self.symbols[1:]) if self.symbols else (name,)

    @property
    def support(self) -> list[Support]:
        own = Support("a symbol's code", 0, len(self.symbols) - 1, True) if self.symbols else self._law.plain.support[0]
        return [own] + [MEASUREMENT] * self.coefficients.shape[-1]

    @property
    def discrete(self) -> tuple[bool, ...]:
        return self._law.plain.discrete

    def _responses(self, data: Batch) -> FloatArray:
        return _coded(data, self._law, self.symbols)[:, None]

    def _as_lags(self, responses: FloatArray) -> FloatArray:
        return self._law.linearized(responses[..., 0], self.intercepts[0].size)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        self._law.block_log_density(block, self._table, self.spread[:, None], out)

    # Fitting

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Expansion:
        with Workspace.borrow() as space:
            centre_terms(block, box := np.empty((3, len(block))), z := space.array("terms", *block.shape))
            y = block[0]
            if not z[0].min():
                y, weights = np.where(z[0], y, 1.0), weights * z[0]
            table = centred(self._table, box[1]).swapaxes(1, 2)
            derivatives = self._law.derivatives(y, z, table, self.spread[:, None], weights, space)
            spread = self._spread_derivatives(y, z, table, weights)
            return Expansion(box, products(weights, z, space), *derivatives, spread).expanded_at(self._table)

    def _spread_derivatives(self, y: FloatArray, z: FloatArray, table: FloatArray, weights: FloatArray) -> FloatArray:
        law = self._law
        if not (law.spread and isinstance(law, LogLinear)):
            return np.zeros((2, self.n_states))
        eta, tried = law.predictors(table, z), np.exp([-_SPACING, 0, _SPACING])[:, None, None] * self.spread[:, None]
        low, middle, high = (law.log_density(y, eta, spread) for spread in tried)
        slope = np.einsum("nr,nr->n", weights, high - low) / (2 * _SPACING)
        information = np.abs(np.einsum("nr,nr->n", weights, high + low - 2 * middle)) / _SPACING**2
        return np.stack([information, slope + information * np.log(self.spread)])

    def _spread_slopes(self, stats: Expansion) -> FloatArray:
        return np.asarray(stats.spread[1] - stats.spread[0] * np.log(self.spread))

    def update(self, stats: Expansion, frozen: Collection[str], largest_spread: float = np.inf, **_: object) -> Self:
        leaders, is_binary = self._term_leaders if self.shared else None, self.distribution == "bernoulli"
        table = stats.improved(self._table, leaders, self._free_terms(frozen), is_binary)
        changes, name = self._from_table(table), self._law.spread
        if name and name not in frozen:
            sums = (self._spread_slopes(stats), stats.spread[0], stats.products[:, 0, 0])
            slope, information, weight = (self.pooled(name, part) for part in sums)
            step = np.sign(slope) * np.minimum(np.log1p(np.abs(slope) / (information + NO_DATA)), 1.0)
            # With too few rows a state could fit them exactly, so its dispersion may not shrink.
            highest = np.maximum(np.where(weight >= 2 * len(self.support), largest_spread, 0.0), self.spread)
            changes[name] = changes["spread"] = np.clip(self.spread * np.exp(step), _LEAST_SPREAD, highest)
        return self._with_estimates(table, changes)

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: float) -> Self:
        emission = self
        for _ in range(_STARTING_STEPS):
            stats, before = emission.block_statistics(block, weights), emission._table
            emission = emission.maximize(stats, **settings)
            if np.vdot(stats.gradient(before), emission._table - before) < _SMALL_GAIN:
                break
        return emission

    def slopes(self, stats: Expansion) -> dict[str, FloatArray]:
        return self._from_table(stats.gradient(self._table)) | {self._law.spread or "": self._spread_slopes(stats)}

    def default_settings(self, x: FloatArray) -> dict[str, float]:
        seen = x[x[:, 0] == x[:, 0], 0]
        return {"largest_spread": self._law.largest_spread(seen) if len(seen) and self._law.spread else 1e100}

    def at_floor(self, largest_spread: float, **_: object) -> BoolArray:
        return (self.spread[:, None] >= largest_spread) & (not self.discrete[0])

    def features(self, x: FloatArray) -> FloatArray:
        responses = self._as_lags(x[:, :1])[:, :_MOST_FEATURES]
        return self._slope_features(overall_residuals(np.hstack([responses, x[:, 1:]]), responses.shape[1]), x)

    def term_scatter(self, stats: Expansion) -> TermScatter:
        sums = stats.products.sum(axis=0)
        scatter = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / sums[0, 0]
        return self._term_scatter(scatter, sums.diagonal()[1:] + 1e-15 * sums[0, 0] * stats.box[1, 1:] ** 2)

    def doubts(self, stats: Expansion, states: Sequence[object]) -> Iterator[str]:
        separated = stats.separated(self._table) & (stats.products[:, 0, 0] > 0.5) & self.discrete[0]
        # Where all slopes are shared, they diverge only if every state is separated.
        separated &= separated.all() or self._term_leaders[:, 1:].any()
        if named := [name for name, own in zip(states, separated) if own]:
            where = f"In the states {named}, some" if self.n_states > 1 else "Some"
            yield (
                f"{where} values of {super().predictors[0]!r} are predicted with certainty (perfect separation). "
                "The coefficients were kept finite, but their sizes and standard errors are not estimates. "
                "Try fewer covariates or levels, or fewer states."
            )

    @classmethod
    def of_form(cls, data: Batch, n_states: int, form: Form, distribution: str, shared: object) -> Self:
        """One with no effects, to start a fit from."""
        own, law = form.responses_in(data), DISTRIBUTIONS[distribution]
        if own.n_columns > 1:
            raise ModelError(f"A {distribution} regression has one response. For several, give a dict by column.")
        symbols = _symbols(own, distribution)
        y, d = _coded(own, law, symbols), len(symbols or "01") - 1
        intercepts = np.tile(law.intercepts(y[y == y], d), (n_states, 1))
        intercepts = intercepts if distribution == "categorical" else intercepts[:, 0]
        coefficients = form.no_slopes(intercepts.shape)
        whole_number("The number of coefficients in a state", coefficients[0].size, 1, MOST_TERMS)
        sizes, shapes = (1.0 if law.spread == name else None for name in ("sizes", "shapes"))
        return cls(intercepts, coefficients, distribution, sizes, shapes, symbols, shared=shared, **form._asdict())

    # Distributions

    def predict(self, x: FloatArray) -> FloatArray:
        return self._law.mean(self.linear_predictors(x))

    def cdf(self, x: FloatArray) -> FloatArray:
        return self._law.cdf(x[:, None, :1], self.linear_predictors(x), self.spread[:, None]) + 0 * x[:, None, :1]

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return self.cdf(np.hstack([np.ceil(x[:, :1]) - 1, x[:, 1:]]) if self.discrete[0] else x)

    def simulate(
        self, states: ArrayLike, rng: np.random.Generator, history: object = None, covariates: object = None
    ) -> AnyArray:
        """With no `history`, the terms of the first lags are zero."""
        paths = np.atleast_2d(np.array(states, np.int64))
        eta = self._predictors_along(paths, covariates)
        spread = self.spread[paths][..., None]
        drawn = (
            self._draw_with_lags(paths, eta, spread, history, rng) if self.lags else self._law.draw(eta, spread, rng)
        )
        values: AnyArray = drawn.reshape(np.shape(states)).astype(np.int64 if self.discrete[0] else np.float64)
        return label_array(self.symbols)[values] if self.symbols else values

    def _draw_with_lags(
        self, paths: AnyArray, eta: FloatArray, spread: FloatArray, history: object, rng: np.random.Generator
    ) -> FloatArray:
        recent, drawn = np.zeros((len(paths), self.lags, eta.shape[2])), np.empty_like(spread)
        recent += 0.0 if history is None else self._latest(history)[::-1]
        for t, now in enumerate(paths.T):
            own = eta[:, t] + np.einsum("pdle,ple->pd", self._lag_terms[now], recent)
            drawn[:, t] = self._law.draw(own, spread[:, t], rng)
            recent = np.concatenate([self._as_lags(drawn[:, t])[:, None], recent[:, :-1]], axis=1)
        return drawn


def _coded(data: Batch, law: Distribution, symbols: Sequence[Level] | None) -> FloatArray:
    if symbols:
        return level_codes(data, symbols)
    law.plain.check_support(values := data.numbers(), data)
    return values[:, 0].astype(np.float64)


def _symbols(data: Batch, distribution: str) -> tuple[Level, ...] | None:
    if not (distribution == "categorical" or (distribution == "bernoulli" and is_factor(data, 0))):
        return None
    symbols, most = distinct_values(data, 0), 2 if distribution == "bernoulli" else MOST_LEVELS
    if not 2 <= len(symbols) <= most:
        raise DataError(
            f"{data.locate(0, 0)} begins a column with {len(symbols):,} different values, "
            f"but a {distribution} response has {'two' if most == 2 else f'from 2 to {most}'}."
        )
    return symbols
