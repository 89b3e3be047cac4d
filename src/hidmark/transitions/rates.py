"""Transitions in continuous time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    BoolArray,
    FloatArray,
    check_shape,
    distinct_names,
    non_negative,
    parameter,
    read_only,
    require,
    safe_log,
)
from hidmark.data.design import Design
from hidmark.emissions.base import as_block
from hidmark.emissions.links import Link
from hidmark.emissions.statistics import NO_DATA
from hidmark.errors import DataError, ModelError
from hidmark.kernels.products import ROWS, combine_features, weighted_sums
from hidmark.kernels.recursions.generators import (
    SCRATCH_MATRICES,
    divide,
    enter,
    exponentiate,
    n_terms,
    series,
    series_slope,
    undo_entry,
    uniformise,
)
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.by_row import DenseByRow, Drivers, Gather, as_matrices, by_arc
from hidmark.transitions.covariate import MOST_STATES, checked_ranges, damped_newton_step, features_of, rescaling
from hidmark.transitions.dense import Dense
from hidmark.transitions.ties import TiedTransitions
from hidmark.values import Value, storable

#: Uniformisation takes a term for each event that a gap may hold. Where more are expected, squaring is quicker.
_MOST_EVENTS = 40
_FASTEST = 1e100


class Jumps(NamedTuple):
    """An E-step's counts. z is a 1 and the rescaled covariates, of which there are K - 1."""

    counts: FloatArray  # (N, N) expected pairs of states at neighbouring rows
    jumps: FloatArray  # (N, N, K) sums of z over the expected jumps, seen or not
    exposure: FloatArray  # (N, N, K, K) sums of z z' times the rate and the expected time at risk

    @property
    def gradient(self) -> FloatArray:
        """By the coefficients of each log rate."""
        return self.jumps - self.exposure[:, :, 0]

    @property
    def products(self) -> FloatArray:
        return self.exposure.sum(axis=(0, 1))


@storable("rates")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Rates(Value):
    """How often each move happens in a unit of the time column, or in a day for dates.

    Parameters
    ----------
    rates : (n_states, n_states). The diagonal is implied, and reads back so that rows sum to 0. Zeros stay zero.
    coefficients : (n_states, n_states, n_covariates) changes in the log rates for a unit of each covariate.
        Between two rows, the covariates have the earlier row's values.
    covariates : the names of the covariates' columns
    ranges : (3, n_covariates), their lowest, mean and highest values. `rates` holds at the means; by default at 0.
    design : in place of `covariates`, where there are factors or cycles. `covariates` then names its terms.
    """

    rates: FloatArray
    coefficients: FloatArray | None
    covariates: tuple[str, ...]
    ranges: FloatArray | None
    design: Design | None

    def __init__(
        self,
        rates: ArrayLike,
        coefficients: ArrayLike | None = None,
        covariates: Any = (),
        ranges: ArrayLike | None = None,
        design: Design | None = None,
    ) -> None:
        given = parameter("rates", rates, 2)
        check_shape("rates", given, (n := len(given), n), "its rows")
        if n > MOST_STATES:
            raise ModelError(f"Rates take at most {MOST_STATES} states, not {n}.")
        moves = given * (1 - np.eye(n))
        require((moves >= 0) & (moves < _FASTEST), "rates", moves, "a rate lies between 0 and 1e100")
        design = Design.checked(design, covariates)
        names = design.terms
        if names or coefficients is not None:
            coefficients = parameter(
                "coefficients", np.zeros((n, n, len(names))) if coefficients is None else coefficients, 3
            )
            check_shape("coefficients", coefficients, (n, n, len(names)), "the rates and covariates")
        self.set_fields(rates=read_only(moves - np.diag(moves.sum(axis=1)) + 0.0), coefficients=coefficients)
        self.set_fields(covariates=distinct_names("covariates", names, len(names)))
        self.set_fields(ranges=checked_ranges(ranges, len(names)) if names else None, design=design.unless_plain)

    @property
    def n_states(self) -> int:
        return len(self.rates)

    @cached_property
    def free(self) -> BoolArray:
        return self.rates > 0

    def generator(self, values: Any = None) -> FloatArray:
        """The (N, N) rates for one set of covariates."""
        if values is None:
            return self.rates
        values = np.ravel(parameter("The covariates", values, 0, 1))
        if self.coefficients is None or self.ranges is None or len(values) != len(self.covariates):
            raise DataError(f"There are {len(self.covariates)} covariates, but {len(values)} values for them.")
        return Rates(self.rates * np.exp(self.coefficients @ (values - self.ranges[1]))).rates

    def at(self, time: Any, values: Any = None) -> FloatArray:
        """The (N, N) probabilities over a time, or (times, N, N) over several. `values` are those of the covariates."""
        times, n = non_negative("time", time, 0, 1), self.n_states
        scaled = by_arc(self.generator(values))[:, None] * as_block(times.reshape(-1, 1))
        with Workspace.borrow() as space:
            _exponentiate(scaled, n, out := np.empty_like(scaled), space)
        return as_matrices(out.T[: times.size], n).reshape(*times.shape, n, n)

    def with_ranges(self, ranges: FloatArray) -> Self:
        return self.replace(rates=self.generator(ranges[1]), ranges=ranges)

    @cached_property
    def log_coefficients(self) -> FloatArray:
        """(N, N, K): those of the log rates, for rescaled covariates. They are zero where a move is impossible."""
        logs = np.where(self.free, safe_log(self.rates * self.free), 0.0)[..., None]
        if self.coefficients is None or self.ranges is None:
            return logs
        plain = np.dstack([logs - self.coefficients @ self.ranges[1][:, None], self.coefficients])
        return plain @ rescaling(self.ranges) * self.free[..., None]

    def with_log_coefficients(self, logs: FloatArray) -> Self:
        if self.ranges is None:
            return self._with_moves(np.exp(np.maximum(logs[..., 0], -600.0)) * self.free)
        plain = logs @ np.linalg.inv(rescaling(self.ranges))
        at_means = np.exp(np.maximum(plain @ np.append(1.0, self.ranges[1]), -600.0))
        return self.replace(rates=at_means * self.free, coefficients=plain[..., 1:])

    def _with_moves(self, moves: FloatArray) -> Self:
        """For a fit's own rates, which have these zeros. On short data the checks would take as long as an M-step."""
        if not moves.max() < _FASTEST:
            return type(self)(moves)
        rule = object.__new__(type(self))
        rule.set_fields(**self.fields() | {"rates": read_only(moves - np.diag(moves.sum(axis=1))), "free": self.free})
        return rule


class Continuous(Dense):
    """Rates as the recursions take them. Its own weights are those of the uniformised chain, which has the same zeros.

    A row whose label is one of the `exact` states is the very time at which that state was entered.
    """

    is_continuous = True
    products = log_matrix = None  # type: ignore[assignment]

    def __init__(self, rule: Rates, exact: tuple[int, ...] = ()) -> None:
        self.event_rate = -1.01 * float(rule.rates.min()) or 1.0
        super().__init__(np.eye(rule.n_states) + rule.rates / self.event_rate)
        self.rule, self.exact, self.covariates = rule, exact, rule.covariates
        self.design = rule.design or Design(rule.covariates)

    @property
    def matrix(self) -> Any:
        return self.rule

    @property
    def dense(self) -> FloatArray:
        return self.rule.at(1.0)

    @property
    def parameter(self) -> FloatArray:
        return self.rule.log_coefficients

    def with_parameter(self, values: FloatArray, totals: FloatArray) -> Self:
        moved = type(self)(self.rule.with_log_coefficients(values), self.exact)
        moved.forgets = self.forgets  # it has the same zeros
        return moved

    def link(self, ties: TiedTransitions | None) -> Link:
        free = self.rule.free

        def rebuilt(like: FloatArray, numbers: FloatArray) -> FloatArray:
            logs = like.copy()
            logs[free] = numbers.reshape(-1, like.shape[2])
            return logs

        return Link("probability", lambda logs: logs[free].ravel(), rebuilt, lambda _, own: own.gradient[free].ravel())

    def estimates(self) -> dict[str, tuple[FloatArray, str]]:
        with np.errstate(divide="ignore"):
            named = {"transitions": self.rule.rates, "dwell_times": 1 / np.abs(self.rule.rates.diagonal())}
        slopes = {} if self.rule.coefficients is None else {"rate_coefficients": (self.rule.coefficients, "real")}
        return {name: (values, "positive") for name, values in named.items()} | slopes

    def uses(self, counts: Jumps) -> FloatArray:
        return counts.counts

    def maximize(self, counts: Jumps, totals: FloatArray, least: float, ties: TiedTransitions | None) -> Self:
        """A Poisson regression for each move. With no covariates, a rate is its jumps over the time at risk."""
        logs, at_risk = self.parameter.copy(), self.rule.free & (counts.exposure[:, :, 0, 0] > NO_DATA)
        if self.covariates:
            for move in map(tuple, np.argwhere(at_risk)):
                logs[move] += damped_newton_step(counts.gradient[move], counts.exposure[move], logs.shape[2])[0]
        else:
            logs[at_risk] += np.log(np.maximum(counts.jumps[at_risk], least) / counts.exposure[at_risk, 0])
        return self.with_parameter(logs, totals)

    def by_row(self, data: Drivers) -> "_Exponentials":
        if data.gaps is None:
            raise DataError("A model in continuous time needs each row's time.")
        return _Exponentials(self, () if data.labels is None else self.exact)


class _Exponentials(DenseByRow):
    """Each row's matrix is the exponential of the generator times its gap."""

    def __init__(self, operator: Continuous, exact: tuple[int, ...]) -> None:
        super().__init__(operator.n_states)
        self.operator, self.rule, self.exact = operator, operator.rule, exact

    def _features(self, gather: Gather) -> FloatArray | None:
        return None if self.rule.ranges is None else features_of(self.rule.ranges, gather("covariates"))

    def _rates(self, features: FloatArray | None) -> FloatArray:
        """(target, source, rows) generators; with no covariates, one for all the rows."""
        n, rule = self.n_states, self.rule
        if features is None:
            return rule.rates.T[:, :, None]
        logs = np.empty((n * n, features.shape[1]))
        combine_features(rule.log_coefficients.swapaxes(0, 1).reshape(n * n, -1).copy(), features, logs)
        rates = np.exp(np.minimum(logs, 200.0)).reshape(n, n, -1) * rule.free.T[:, :, None]
        rates[range(n), range(n)] = -rates.sum(axis=0)
        return rates

    def _n_terms(self, gaps: FloatArray) -> int:
        """Those of uniformisation for the longest gap; 0 if it does not serve."""
        events = self.operator.event_rate * gaps.max()
        return 0 if self.rule.covariates or events > _MOST_EVENTS else n_terms(events, self.n_states)

    def fill(self, gather: Gather, out: FloatArray, space: Workspace) -> None:
        gaps, n = gather("gaps"), self.n_states
        rates = self._rates(self._features(gather))
        if count := self._n_terms(gaps):
            series(self.operator.weights, table := space.array("powers", n * n, count))
            uniformise(gaps, self.operator.event_rate, n, table, space.array("poisson", count, out.shape[1]), out)
        else:
            _exponentiate(_scaled(rates, gaps), n, out, space)
        for state in self.exact:
            enter(state, gather("labels"), _entering(rates[state], out.shape[1], space), out)

    def statistics(self, gather: Gather, weights: FloatArray, uses: FloatArray, space: Workspace) -> Jumps:
        n, gaps, features = self.n_states, gather("gaps"), self._features(gather)
        counts, rates = as_matrices(uses.sum(axis=1), n), self._rates(features)
        z = np.ones((1, uses.shape[1])) if features is None else features
        divide(uses, weights)
        slopes, jumps = uses.reshape(n, n, -1), np.zeros((n, n, len(z)))
        for state in self.exact:
            undo_entry(state, gather("labels"), entered := _entering(rates[state], z.shape[1], space), weights, uses)
            jumps[:, state] += weighted_sums(entered, z)
        if count := self._n_terms(gaps):
            moments, by_rate = weighted_sums(space.array("poisson", count, uses.shape[1]), uses), np.zeros((n, n))
            series_slope(self.operator.weights, space.array("powers", n * n, count), moments, by_rate)
            by_rate /= self.operator.event_rate
            moves = self.rule.rates * self.rule.free
            return Jumps(
                counts, jumps + (moves * by_rate)[..., None], (moves * by_rate.diagonal()[:, None])[..., None, None]
            )
        _exponentiate(scaled := _scaled(rates, gaps), n, uses, space, differentiates=True)
        moves, pairs = np.maximum(scaled, 0.0), (z[:, None] * z).reshape(-1, z.shape[1])
        jumps += weighted_sums(moves * uses, z).reshape(n, n, -1).swapaxes(0, 1)
        at_risk = (moves.reshape(n, n, -1) * slopes[range(n), range(n)]).reshape(n * n, -1)
        return Jumps(counts, jumps, weighted_sums(at_risk, pairs).reshape(n, n, len(z), len(z)).swapaxes(0, 1))


def _entering(rates: FloatArray, n_rows: int, space: Workspace) -> FloatArray:
    """Each other state's rate of moving into one, for each row."""
    entering = space.array("entering", len(rates), n_rows)
    entering[:] = np.maximum(rates, 0.0)
    return entering


def _scaled(rates: FloatArray, gaps: FloatArray) -> FloatArray:
    return np.multiply(rates, gaps, order="C").reshape(-1, gaps.shape[1])


def _exponentiate(scaled: FloatArray, n: int, out: FloatArray, space: Workspace, differentiates: bool = False) -> None:
    exponentiate(scaled, n, differentiates, space.array("squaring", SCRATCH_MATRICES, n * n * ROWS), out)
