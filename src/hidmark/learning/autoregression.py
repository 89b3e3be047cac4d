"""Hamilton's autoregression about a switching mean.

An observation depends on the regimes of its lags too. So the recursions run on an ordinary HMM whose states are the
last `lags + 1` regimes, newest first, each with a regression of its own.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from hidmark.arrays import FloatArray, IntArray, check_shape, parameter, read_only, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Gaussian, Regression
from hidmark.emissions.families.regression import guarded_noise
from hidmark.emissions.least_squares import solve_normal
from hidmark.emissions.statistics import Moments
from hidmark.emissions.ties import Ties, checked_ties, leaders_of, pool
from hidmark.errors import DataError, ModelError
from hidmark.inference import Chain, Counts, Observations
from hidmark.inference.forecast import Forecast, summarize_draws
from hidmark.io import model_file
from hidmark.kernels.recursions.sampling import draw_from_rows
from hidmark.learning.em import Climb
from hidmark.learning.expectation import InMemory
from hidmark.learning.maximization import Rules
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.starts import Starts
from hidmark.learning.stationary import best_transitions
from hidmark.models.hmm import HMM
from hidmark.results import Path, Posterior, Sample
from hidmark.runtime.files import PathLike
from hidmark.transitions import Sparse
from hidmark.transitions.stationary import stationary_distribution
from hidmark.values import Value, storable

MOST_EXPANDED_STATES = 4096
_PARTS = ("transitions", "means", "coefficients", "variances")
#: Each stage of the race between starting models: how many stay in, and how many more steps they take.
_STAGES = ((None, 8), (4, 15), (2, 40))
_DRAWS, _MOST_STEPS_AHEAD = 20_000, 1000


@storable("hmm.switching_autoregression")
@dataclass(frozen=True, eq=False, repr=False)
class SwitchingAutoregression(Value):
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
    columns : the name of the column to read from a data frame
    """

    transitions: FloatArray
    means: FloatArray
    coefficients: FloatArray
    variances: FloatArray
    shared: Ties | None = None
    columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        means, slopes = parameter("means", self.means, 1), parameter("coefficients", self.coefficients, 1, 2)
        n, lags = len(means), slopes.shape[-1]
        _check_size(n, lags)
        once = ["coefficients"] * (slopes.ndim == 1) + ["variances"] * (np.ndim(self.variances) == 0)
        slopes = read_only(np.tile(slopes, (n, 1))) if slopes.ndim == 1 else slopes
        check_shape("coefficients", slopes, (n, lags), "the means")
        noise = Gaussian(means, self.variances)
        regimes = HMM(np.ones(n) / n, self.transitions, noise, columns=self.columns)
        values = {"means": means, "coefficients": slopes, "variances": noise.variances}
        self.set_fields(**values, shared=checked_ties(once if self.shared is None else self.shared, values))
        self.set_fields(transitions=regimes.matrix, columns=regimes.columns)

    @property
    def n_states(self) -> int:
        return len(self.means)

    @property
    def states(self) -> tuple[int, ...]:
        return tuple(range(self.n_states))

    @property
    def lags(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def start(self) -> FloatArray:
        return stationary_distribution(self.transitions)

    def n_parameters(self, frozen: Collection[str] = ()) -> int:
        counts = {"transitions": int(np.count_nonzero(self.transitions)) - self.n_states}
        for name in _PARTS[1:]:
            counts[name] = len(set((self.shared or {}).get(name, self.states))) * getattr(self, name)[0].size
        return sum(count for name, count in counts.items() if name not in frozen)

    @cached_property
    def histories(self) -> IntArray:
        """(expanded states, lags + 1): the regimes that each stands for, newest first."""
        return np.indices((self.n_states,) * (self.lags + 1)).reshape(self.lags + 1, -1).T

    @cached_property
    def expanded(self) -> HMM:
        """The equivalent HMM over `histories`."""
        n, histories = self.n_states, self.histories
        now, size = histories[:, 0], len(histories)
        sources, following = np.arange(size).repeat(n), np.tile(np.arange(n), size)
        targets = following * (size // n) + sources // n
        moves = Sparse.of(size, sources, targets, self.transitions[now[sources], following])
        # The regimes before the first row are never looked at, since no row is scored until they have been shifted out.
        start = np.where(histories[:, 1:].any(axis=1), 0.0, self.start[now])
        slopes, levels = self.coefficients[now], self.means[histories]
        intercepts = levels[:, 0] - (slopes * levels[:, 1:]).sum(axis=1)
        return HMM(start, moves, Regression(intercepts, slopes, self.variances[now], self.lags), columns=self.columns)

    @property
    def emission(self) -> Regression:
        """Each regime's regression, once it has lasted for `lags` steps."""
        intercepts = self.means * (1 - self.coefficients.sum(axis=1))
        return Regression(intercepts, self.coefficients, self.variances, self.lags)

    def by_regime(self, values: FloatArray) -> FloatArray:
        """Sum a last axis of expanded states."""
        return values.reshape(*values.shape[:-1], self.n_states, -1).sum(axis=-1)

    def log_likelihood(self, data: Any) -> Any:
        return self.expanded.log_likelihood(data)

    def viterbi(self, data: Any) -> Path:
        path = self.expanded.viterbi(data)
        return replace(path, state_names=self.states, states=self.histories[path.states, 0])

    def smooth(self, data: Any) -> Posterior:
        return self._of_regimes(self.expanded.smooth(data))

    def filter(self, data: Any) -> Posterior:
        return self._of_regimes(self.expanded.filter(data))

    def _of_regimes(self, posterior: Posterior) -> Posterior:
        return replace(posterior, state_names=self.states, probs=self.by_regime(posterior.probs))

    def _draw(self, states: IntArray, rng: np.random.Generator, deviations: FloatArray) -> FloatArray:
        """Values along (paths, steps) of regimes, after (paths, lags) earlier deviations from the mean."""
        about_zero = self.emission.replace(intercepts=np.zeros(self.n_states))
        return self.means[states] + about_zero.simulate_from(states, rng, deviations[:, :, None])[:, :, 0]

    def sample(self, length: int, seed: Any = None, *, sequences: int | None = None) -> Sample:
        """Draw one sequence of `length` steps, or as many as `sequences`. Each sets out from its regime's mean."""
        rng = np.random.default_rng(seed)
        regimes = HMM(self.start, self.transitions, Gaussian(self.means, self.variances), columns=self.columns)
        drawn = regimes.sample(length, rng, sequences=sequences)
        states = drawn.states.reshape(-1, length)
        return replace(drawn, observations=self._draw(states, rng, np.zeros((len(states), self.lags))).ravel())

    def forecast(self, data: Any, steps: int = 1, level: float = 0.95, seed: Any = 0) -> Forecast:
        """The regimes of the next steps, exactly; and the observations, by simulation."""
        steps, rng = whole_number("steps", steps, 1, _MOST_STEPS_AHEAD), np.random.default_rng(seed)
        if not 0 < level < 1:
            raise ModelError(f"level is {level}, but it must lie between 0 and 1.")
        filtered = self.expanded.filter(data)
        batch, latest = filtered.batch, filtered.probs[filtered.batch.offsets[1:] - 1]
        probs = [self.by_regime(latest)]
        for _ in range(steps):
            probs.append(probs[-1] @ self.transitions)
        draws = (self._draw_on(sequence, own, steps, rng) for sequence, own in zip(batch, latest))
        summary = np.hstack([summarize_draws(own, np.ones(_DRAWS), level) for own in draws])[:, :, None]
        ahead = Batch.from_lengths(np.tile(np.arange(1, steps + 1), len(batch)), np.full(len(batch), steps))
        ahead.ids, ahead.by, ahead.single = batch.ids, batch.by, batch.single
        by_row = np.stack(probs[1:], axis=1).reshape(-1, self.n_states)
        return Forecast(
            ahead, self.states, by_row, self.columns or ("x",), summary[0], summary[1], summary[2], {}, level
        )

    def _draw_on(self, sequence: Batch, latest: FloatArray, steps: int, rng: np.random.Generator) -> FloatArray:
        recent = sequence.numbers()[-self.lags :, 0]
        if len(recent) < self.lags or np.isnan(recent).any():
            raise DataError(f"A forecast needs each sequence's last {self.lags} values, and some are missing.")
        pasts = self.histories[rng.choice(len(latest), _DRAWS, p=latest / latest.sum()), self.lags - 1 :: -1]
        path = [pasts[:, -1].copy()]
        for _ in range(steps):
            path.append(draw_from_rows(self.transitions, path[-1], rng))
        return self._draw(np.column_stack(path[1:]), rng, recent - self.means[pasts])

    def fit(self, data: Any, frozen: Collection[str] = (), max_iter: int = 1000, tol: float | None = 1e-5) -> Fit:
        """EM from this model, as `hm.fit(data, init=model)` runs it."""
        frozen = frozenset([frozen] if isinstance(frozen, str) else frozen)
        if not frozen <= set(_PARTS):
            raise ModelError(f"frozen names {min(frozen - set(_PARTS))!r}, but the parts are: {', '.join(_PARTS)}.")
        observed = self.expanded.observations(data)
        return _finished(_climb(self, observed, _Steps.of(self, observed, frozen)), max_iter, tol)

    def save(self, path: PathLike) -> None:
        model_file.save(self, path)


def fit_autoregression(
    data: Any,
    n_states: int,
    lags: int,
    *,
    shared: Any = ("coefficients", "variances"),
    seed: Any = 0,
    restarts: int = 10,
    max_iter: int = 1000,
    tol: float | None = 1e-7,
) -> Fit:
    """Fit a SwitchingAutoregression to one column. By default only the mean switches. Regimes are ordered by mean."""
    _check_size(whole_number("n_states", n_states), whole_number("lags", lags))
    batch, n = Batch.of(data), n_states
    if batch.n_columns != 1:
        raise DataError(f"The data has {batch.n_columns} columns, but this autoregression takes one.")
    noise = Gaussian.blank(batch, n, "diag")
    parts = (np.ones((n, n)) / n, noise.means[:, 0], np.zeros((n, lags)), noise.variances[:, 0])
    blank = SwitchingAutoregression(*parts, shared or (), batch.names)  # type: ignore[arg-type]
    observed = blank.expanded.observations(batch)
    steps = _Steps.of(blank, observed, frozenset())
    starts = islice(
        _starting_models(blank, noise, batch, np.random.default_rng(seed)), whole_number("restarts", restarts)
    )
    climbs = [_climb(model, observed, steps) for model in starts]
    for kept, count in _STAGES:
        climbs = [_run(climb, count, 0.01) for climb in climbs[:kept]]
        top = max(climb.objective for climb in climbs)
        # Runs that differ by rounding keep their order, so that the data's units cannot decide.
        climbs = [climbs[k] for k in np.argsort([round(top - climb.objective, 4) for climb in climbs], kind="stable")]
    best = climbs[0].model.regimes  # type: ignore[attr-defined]
    return _finished(_climb(_ordered(best), observed, steps), max_iter, tol)


def _check_size(n_states: int, lags: int) -> None:
    if lags > 100 or n_states ** (lags + 1) > MOST_EXPANDED_STATES:
        raise ModelError(
            f"{n_states} regimes with {lags} lags have more than {MOST_EXPANDED_STATES:,} histories. "
            "hm.Regression.family(lags=...) switches the intercept instead, and has no such limit."
        )


def _starting_models(
    blank: SwitchingAutoregression, noise: Gaussian, batch: Batch, rng: np.random.Generator
) -> Iterator[SwitchingAutoregression]:
    """Those of a Gaussian HMM, with no autoregression yet."""
    rows, n = Observations.of(batch, noise), blank.n_states
    rules = Rules(settings=noise.default_settings(rows.every(max(batch.n_rows // 1024, 1))))
    starts = Starts(HMM(blank.start, blank.transitions, noise), rows, rules, rng)
    for points, sticky in starts.views():
        plain: Any = starts.from_labels(starts.clustered(points, n), sticky)
        values = {"means": plain.emission.means[:, 0], "variances": plain.emission.variances[:, 0]}
        for name in values.keys() & (blank.shared or {}):
            leaders = leaders_of(blank.shared, name)
            values[name] = pool(values[name], leaders) / pool(np.ones(n), leaders)
        yield blank.replace(transitions=plain.matrix, **values)


def _ordered(model: SwitchingAutoregression) -> SwitchingAutoregression:
    order = np.lexsort((model.variances, model.means))
    ties = {name: np.array(groups)[order].tolist() for name, groups in (model.shared or {}).items()}
    parts = {name: getattr(model, name)[order] for name in _PARTS[1:]}
    return model.replace(transitions=model.transitions[np.ix_(order, order)], shared=ties, **parts)


class _View(NamedTuple):
    """A model as the E-step reads it."""

    regimes: SwitchingAutoregression
    chain: Chain
    emission: Any
    n_states: int

    @classmethod
    def of(cls, model: SwitchingAutoregression) -> Self:
        return cls(model, model.expanded.chain, model.expanded.emission, model.expanded.n_states)


class _Steps(NamedTuple):
    """The M-step. The means, the coefficients and the variances each have a closed form given the others."""

    frozen: frozenset[str]
    min_variance: FloatArray

    @classmethod
    def of(cls, model: SwitchingAutoregression, observed: Observations, frozen: frozenset[str]) -> Self:
        if not observed.count_observed():
            raise DataError(f"No row has all of its {model.lags} lags, so there is nothing to fit.")
        x = observed.every(max(observed.batch.n_rows // 1024, 1))
        return cls(frozen, model.expanded.emission.default_settings(x)["min_variance"])

    def log_prior(self, view: _View) -> float:
        return 0.0

    def maximize(self, view: _View, counts: Counts) -> _View:
        model, stats = view.regimes, counts.emission
        values = {name: getattr(model, name) for name in _PARTS}
        updates = {"coefficients": _best_coefficients, "means": _best_means, "variances": self._best_variances}
        for name, update in updates.items():
            if name not in self.frozen:
                values[name] = update(model, stats, values)
        if "transitions" not in self.frozen:
            arcs: Any = view.chain.transitions
            moves, now = np.zeros_like(model.transitions), model.histories[:, 0]
            np.add.at(moves, (now[arcs.sources], now[arcs.targets]), counts.transitions)
            values["transitions"] = best_transitions(moves, model.by_regime(counts.start), model.transitions)
        return _View.of(model.replace(**values))

    def _best_variances(self, model: SwitchingAutoregression, stats: Moments, values: dict[str, Any]) -> FloatArray:
        forms = _forms(model, values)
        squares = np.einsum("si,sij,sj->s", forms, stats.scatter_about(values["means"][model.histories]), forms)
        leaders = leaders_of(model.shared, "variances")
        squares, weight = (pool(model.by_regime(part), leaders) for part in (squares, stats.weight[:, 0]))
        previous = values["variances"][:, None, None]
        return guarded_noise(
            squares[:, None, None], weight[:, None], previous, model.lags + 1, self.min_variance
        ).ravel()


def _forms(model: SwitchingAutoregression, values: dict[str, Any]) -> FloatArray:
    """For each history, the noise as a linear form in the deviations from the means."""
    return np.hstack([np.ones((model.n_states, 1)), -values["coefficients"]])[model.histories[:, 0]]


def _best_coefficients(model: SwitchingAutoregression, stats: Moments, values: dict[str, Any]) -> FloatArray:
    scatter = stats.scatter_about(values["means"][model.histories])
    squares = scatter.reshape(model.n_states, -1, *scatter.shape[1:]).sum(axis=1) / values["variances"][:, None, None]
    squares, previous = pool(squares, leaders_of(model.shared, "coefficients")), values["coefficients"][:, :, None]
    best = previous + solve_normal(squares[:, 1:, 1:], squares[:, 1:, :1] - squares[:, 1:, 1:] @ previous)
    return best[list((model.shared or {}).get("coefficients", model.states)), :, 0]


def _best_means(model: SwitchingAutoregression, stats: Moments, values: dict[str, Any]) -> FloatArray:
    forms, leaders = _forms(model, values), np.array((model.shared or {}).get("means", model.states))
    design = np.einsum("si,sin->sn", forms, leaders[model.histories][:, :, None] == np.arange(model.n_states))
    residuals = (forms * (stats.mean - values["means"][model.histories])).sum(axis=1, keepdims=True)
    weighted = (design * stats.weight / values["variances"][model.histories[:, :1]]).T
    return values["means"] + solve_normal(weighted @ design, weighted @ residuals)[leaders, 0]


def _climb(model: SwitchingAutoregression, observed: Observations, steps: _Steps) -> Climb:
    return Climb(_View.of(model), InMemory(observed), steps)  # type: ignore[arg-type]


def _run(climb: Climb, count: int, tol: float | None) -> Climb:
    """Plain steps only: a leap would move the histories' parameters apart."""
    for _ in range(count):
        if climb.converged(tol):
            break
        climb.step()
    return climb


def _finished(climb: Any, max_iter: int, tol: float | None) -> Fit:
    _run(climb, whole_number("max_iter", max_iter, 0), tol)
    model, observed, counts = climb.model.regimes, climb.evidence.observed, climb.counts
    use = model.by_regime(climb.model.chain.transitions.row_sums(counts.transitions) + counts.end)
    figures = (climb.converged(tol), tuple(climb.history), model.n_parameters(climb.rules.frozen))
    result = Fit(
        model,
        climb.log_likelihood,
        *figures,
        observed.count_observed(),
        use,
        observed.batch.n_rows,
        len(observed.batch),
    )
    warn_about(result, tol)
    return result
