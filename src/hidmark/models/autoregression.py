"""Hamilton's autoregression about a switching mean.

An observation depends on the regimes of its lags too. So the recursions run on a chain whose states are the
last `lags + 1` regimes, newest first, each with a regression of its own.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.arrays import (
    AnyArray,
    FloatArray,
    IntArray,
    check_shape,
    distinct_names,
    distributions,
    parameter,
    read_only,
    safe_log,
)
from hidmark.emissions import Gaussian, Regression
from hidmark.emissions.families.regression import guarded_noise
from hidmark.emissions.least_squares import solve_normal
from hidmark.emissions.links import LINKS, Link, multinomial_logit, tied
from hidmark.emissions.statistics import Moments, Statistics
from hidmark.emissions.ties import Ties, checked_ties, leaders_of, pool
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts
from hidmark.models.base import Estimate
from hidmark.models.constraints import Constraints
from hidmark.models.discrete import DiscreteModel
from hidmark.results import View
from hidmark.transitions import Sparse
from hidmark.transitions.stationary import best_transitions, start_influence, stationary_distribution
from hidmark.values import storable

MOST_HISTORIES = 4096
_RANGES = {"transitions": "probability", "means": "real", "coefficients": "real", "variances": "positive"}


@storable("hmm.switching_autoregression")
@dataclass(frozen=True, eq=False, repr=False)
class SwitchingAutoregression(DiscreteModel):
    """y[t] - mean[t] = sum over i of coefficients[i] * (y[t - i] - mean[t - i]) + noise, in the regime of step t.

    The start is the stationary distribution. A row is scored only if it and its lags are there, so the first rows
    are conditioned on.

    Parameters
    ----------
    transitions : (n_states, n_states) array
    means : (n_states,) array
    coefficients : (n_states, lags) array, or (lags,) for all regimes
    variances : (n_states,) array, or a number for all regimes
    shared : the parameters that a fit keeps equal across regimes. By default, those given once for all.
    columns, by, time, step, transform, states : as for HMM
    """

    transitions: FloatArray
    means: FloatArray
    coefficients: FloatArray
    variances: FloatArray
    shared: Ties | None = None
    columns: tuple[str, ...] | None = None
    by: str | None = None
    time: str | None = None
    step: str | float | None = None
    transform: dict[str, str] | None = None
    states: tuple[Hashable, ...] = ()

    fit_options = ("transform",)

    def __post_init__(self) -> None:
        means, slopes = parameter("means", self.means, 1), parameter("coefficients", self.coefficients, 1, 2)
        n, lags = len(means), slopes.shape[-1]
        check_size(n, lags)
        once = ["coefficients"] * (slopes.ndim == 1) + ["variances"] * (np.ndim(self.variances) == 0)
        slopes = read_only(np.tile(slopes, (n, 1))) if slopes.ndim == 1 else slopes
        transitions = distributions("transitions", self.transitions, 2)
        check_shape("coefficients", slopes, (n, lags), "the means")
        check_shape("transitions", transitions, (n, n), "the means")
        values = {"means": means, "coefficients": slopes, "variances": Gaussian(means, self.variances).variances}
        self.set_fields(**values, shared=checked_ties(once if self.shared is None else self.shared, values))
        self.set_fields(transitions=transitions, states=distinct_names("states", self.states or range(n), n))
        self._set_names(self.columns, 1, self.by, self.time)

    @property
    def lags(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def start(self) -> FloatArray:
        return stationary_distribution(self.transitions)

    @property
    def matrix(self) -> FloatArray:
        return self.transitions

    @cached_property
    def histories(self) -> IntArray:
        """(chain states, lags + 1): the regimes that each stands for, newest first."""
        return np.indices((self.n_states,) * (self.lags + 1)).reshape(self.lags + 1, -1).T

    @cached_property
    def view(self) -> View:
        return View("", self.states, self.histories[:, 0].copy())

    @cached_property
    def chain(self) -> Chain:
        n, now, size = self.n_states, self.histories[:, 0], len(self.histories)
        sources, following = np.arange(size).repeat(n), np.tile(np.arange(n), size)
        moves = Sparse.of(
            size, sources, following * (size // n) + sources // n, self.transitions[now[sources], following]
        )
        # No row is scored until the regimes before the first have been shifted out, so any choice of them serves.
        steady = (self.histories == now[:, None]).all(axis=1)
        return Chain(safe_log(steady * self.start[now]), moves)

    @property
    def _noise_forms(self) -> FloatArray:
        """For each history, the noise as a linear form in the deviations from the means."""
        return np.hstack([np.ones((self.n_states, 1)), -self.coefficients])[self.histories[:, 0]]

    @property
    def _mean_design(self) -> FloatArray:
        """(chain states, N): each history's intercept, as a linear form in the means."""
        return np.einsum("si,sin->sn", self._noise_forms, self.histories[:, :, None] == np.arange(self.n_states))

    @cached_property
    def emission(self) -> Regression:  # type: ignore[override]
        now = self.histories[:, 0]
        return Regression(self._mean_design @ self.means, self.coefficients[now], self.variances[now], self.lags)

    def _by_regime(self, values: FloatArray) -> FloatArray:
        """Sum a first axis of histories."""
        return values.reshape(self.n_states, -1, *values.shape[1:]).sum(axis=1)

    def _moves(self, counts: Counts) -> AnyArray:
        arcs, now = self.chain.transitions.arc_list, self.histories[:, 0]
        cells = now[arcs.sources] * self.n_states + now[arcs.targets]
        return np.bincount(cells, counts.transitions).reshape(self.transitions.shape)

    def parts(self) -> dict[str, list[str]]:
        return {name: [name] for name in _RANGES}

    def maximize(self, counts: Counts, constraints: Constraints) -> Self:
        """The coefficients, the means and the variances each have a closed form given the others."""
        model, stats, frozen = self, counts.emission, constraints.frozen
        if "coefficients" not in frozen:
            model = model._with(coefficients=model._best_coefficients(stats))
        if "means" not in frozen:
            model = model._with(means=model._best_means(stats))
        if "variances" not in frozen:
            model = model._with(variances=model._best_variances(stats, constraints.settings["min_variance"]))
        if "transitions" in frozen:
            return model
        return model._with(
            transitions=best_transitions(self._moves(counts), self._by_regime(counts.start), self.transitions)
        )

    def _with(self, **changes: FloatArray) -> Self:
        return self.with_estimates(histories=self.histories, **changes)

    def _best_coefficients(self, stats: Moments) -> FloatArray:
        squares = self._by_regime(stats.scatter_about(self.means[self.histories])) / self.variances[:, None, None]
        squares, previous = pool(squares, leaders_of(self.shared, "coefficients")), self.coefficients[:, :, None]
        best = previous + solve_normal(squares[:, 1:, 1:], squares[:, 1:, :1] - squares[:, 1:, 1:] @ previous)
        return best[list((self.shared or {}).get("coefficients", range(self.n_states))), :, 0]

    def _best_means(self, stats: Moments) -> FloatArray:
        leaders = np.array((self.shared or {}).get("means", range(self.n_states)))
        design = self._mean_design @ (leaders[:, None] == np.arange(self.n_states))
        residuals = (self._noise_forms * (stats.mean - self.means[self.histories])).sum(axis=1, keepdims=True)
        weighted = (design * stats.weight / self.variances[self.histories[:, :1]]).T
        return self.means + solve_normal(weighted @ design, weighted @ residuals)[leaders, 0]

    def _best_variances(self, stats: Moments, floor: FloatArray) -> FloatArray:
        forms, leaders = self._noise_forms, leaders_of(self.shared, "variances")
        squares = np.einsum("si,sij,sj->s", forms, stats.scatter_about(self.means[self.histories]), forms)
        squares, weight = (pool(self._by_regime(part), leaders) for part in (squares, stats.weight[:, 0]))
        return guarded_noise(
            squares[:, None, None], weight[:, None], self.variances[:, None, None], self.lags + 1, floor
        ).ravel()

    def links(self, constraints: Constraints) -> dict[str, Link]:
        links = {name: tied(LINKS[kind], leaders_of(self.shared, name)) for name, kind in _RANGES.items()}
        links["transitions"] = multinomial_logit(self.transitions)
        return {name: link for name, link in links.items() if name not in constraints.frozen}

    def slopes(self, counts: Counts, constraints: Constraints) -> dict[str, Statistics]:
        """Those of the histories' regressions, by the chain rule."""
        own = self.emission.slopes(counts.emission)
        by_slope = own["coefficients"][:, 0] - own["intercepts"] * self.means[self.histories[:, 1:]]
        influence = start_influence(self.transitions, self.start, self._by_regime(counts.start))
        return {
            "transitions": self._moves(counts) + self.transitions * influence,
            "means": own["intercepts"][:, 0] @ self._mean_design,
            "coefficients": self._by_regime(by_slope),
            "variances": self._by_regime(own["variances"][:, 0]),
        }

    def estimates(self) -> dict[str, Estimate]:
        return {name: Estimate(getattr(self, name), kind) for name, kind in _RANGES.items()}


def check_size(n_states: int, lags: int) -> None:
    if lags > 100 or n_states ** (lags + 1) > MOST_HISTORIES:
        raise ModelError(
            f"{n_states} regimes with {lags} lags have more than {MOST_HISTORIES:,} histories. "
            "hm.Regression.family(lags=...) switches the intercept instead, and has no such limit."
        )
