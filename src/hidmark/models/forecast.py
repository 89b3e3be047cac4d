"""What comes next under a model with discrete states: the states, and the observations with intervals."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, check_level, safe_log, whole_number
from hidmark.data.batch import Batch
from hidmark.data.grid import Grid
from hidmark.emissions import Emission, LogDensity
from hidmark.emissions.composite import Composite
from hidmark.emissions.protocols import HasCDF, HasMean, Simulates, offering
from hidmark.errors import DataError, ModelError, argument
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.passes import posteriors
from hidmark.inference.sampling import paths_from
from hidmark.results import Result, label_array, time_column
from hidmark.transitions.covariate import read_covariates

if TYPE_CHECKING:
    from hidmark.models.discrete import DiscreteModel

#: The limit on steps times sequences.
MOST_ROWS = 1_000_000
_DRAWS, _FEWEST_DRAWS, _MOST_DRAWN = 20_000, 2000, 10_000_000
_BISECTIONS = 56
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Result):
    """One row for each step ahead, sequence after sequence.

    Attributes
    ----------
    probs : (steps, N) state probabilities. For a network they are joint, and `forecast["name"]` has a variable's.
    mean, lower, upper : (steps, D) each column's mean and central interval; NaN for a column of symbols
    symbols : for each column of symbols, by name, each symbol's (steps,) probabilities
    """

    probs: FloatArray
    columns: tuple[str, ...]
    mean: FloatArray
    lower: FloatArray
    upper: FloatArray
    symbols: dict[str, dict[Any, FloatArray]]
    level: float
    #: The states' probabilities, as `filter` would give them.
    hidden: Result

    by_row = ("probs", "mean", "lower", "upper")

    def __getitem__(self, key: int | str) -> Any:
        return self.hidden.variables[key] if isinstance(key, str) else super().__getitem__(key)

    @property
    def times(self) -> AnyArray | None:
        """The time of each step ahead, if the model and the data have times."""
        return self.batch.times

    @property
    def labels(self) -> list[Any]:
        """The most probable state at each step."""
        return label_array(self.state_names)[self.probs.argmax(axis=1)].tolist()

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        symbols = {name: {symbol: probs[rows] for symbol, probs in own.items()} for name, own in self.symbols.items()}
        return super()._sequence(index, rows) | {"symbols": symbols, "hidden": self.hidden[index]}

    def _columns(self) -> dict[str, AnyArray]:
        table = {"ahead": self.batch.column(0), **time_column(self.batch), **self.hidden._columns()}
        for index, name in enumerate(self.columns):
            if name in self.symbols:
                table |= {f"{name}_p_{symbol}": probs for symbol, probs in self.symbols[name].items()}
            else:
                table |= {f"{name}_{part}": getattr(self, part)[:, index] for part in ("mean", "lower", "upper")}
        return table

    def __repr__(self) -> str:
        return f"Forecast({self._size()}, with {self.level:.0%} intervals; next state {self.labels[0]!r})"


def forecast(
    model: "DiscreteModel",
    observed: Observations,
    steps: int | None,
    level: float,
    given: Any,
    rng: np.random.Generator,
) -> Forecast:
    batch, chain, emission = observed.unpadded or observed.batch, model.chain, model.emission
    future, ahead = plan_ahead(batch, steps, level, given, model.covariates)
    steps = int(ahead.lengths[0])
    latest = posteriors(chain, emission, observed, smooth=False)[1][observed.batch.offsets[1:] - 1]
    onward = _onward(model, observed, future, ahead)
    chain_probs = propagate(chain, latest, onward)
    summary, symbols = predictive(emission, chain.pooled(chain_probs, emission.n_states), level, rng)
    by_column = {name: own for name, own in zip(model.observed_columns, symbols) if own is not None}
    summaries = dict(zip(model.observed_columns, np.moveaxis(summary, 2, 0)))
    if simulated := _simulated_columns(model):
        count = int(np.clip(_MOST_DRAWN // steps, 100, max(_MOST_DRAWN // ahead.n_rows, _FEWEST_DRAWS)))
        futures = [None] * len(batch) if future is None else future
        each = []
        for k, (past, given_rows) in enumerate(zip(batch, futures)):
            moves = onward.windows(onward.batch.offsets[k : k + 1], onward.batch.lengths[:1])
            paths = chain.emission_of[paths_from(chain, latest[k], moves, min(count, _DRAWS), rng)[:, 1:]]
            draws = _simulate(model, paths, past, given_rows, ahead[k], rng)
            each.append([summarize_draws(draws[name].astype(float), np.ones(len(paths)), level) for name in simulated])
        summaries |= dict(zip(simulated, np.concatenate(each, axis=2)))
        by_column = {name: own for name, own in by_column.items() if name not in simulated}
    probs, columns = model.view.probs(chain_probs), model.shown_columns
    summary = np.dstack([summaries[name] for name in columns])
    hidden = model._as_posterior(ahead, probs, np.zeros(len(ahead)))
    return Forecast(ahead, model.states, probs, columns, *summary, by_column, level, hidden)  # type: ignore[call-arg, arg-type]


def _simulated_columns(model: "DiscreteModel") -> list[str]:
    """Those whose distribution is no mixture of the states' own: a regression's responses, and transformed ones."""
    responses = zip(model.observed_columns, model.emission.roles.responses)
    plain = {name for name, own in responses if not own.emission.roles.are_conditional} - set(model.transform or ())
    return [name for name in model.shown_columns if name not in plain]


def _simulate(
    model: "DiscreteModel", paths: IntArray, past: Batch, future: Batch | None, ahead: Batch, rng: np.random.Generator
) -> dict[str, AnyArray]:
    """Each column's (draws, steps) values along the `paths`, after one sequence's `past`."""
    emission, transforms = model.emission, model.transforms
    if emission.roles.are_conditional:
        x = offering(emission, Simulates).simulate(paths, rng, transforms.apply(past) if transforms else past, future)
    else:
        x = emission.sample(paths.ravel(), rng)
    draws = dict(zip(model.observed_columns, np.moveaxis(x.reshape(*paths.shape, -1), 2, 0)))
    return transforms.restored(draws, past, ahead, rng) if transforms else draws


def _onward(model: "DiscreteModel", observed: Observations, future: Batch | None, ahead: Batch) -> Observations:
    """What drives the moves over each sequence's last row and the steps after it. This also gives `ahead` its times."""
    batch, count, steps = observed.unpadded or observed.batch, len(ahead), int(ahead.lengths[0])
    lasts, names = batch.offsets[1:] - 1, model.driving_columns
    columns = np.zeros((count, steps + 1, max(len(names), 1)))
    if names and future is not None:
        columns[:, 1:] = read_covariates(future, names).reshape(count, steps, -1)
        # Rates take the earlier row's covariates, and have moved each sequence's last ones to the next row.
        columns[:, 0] = np.roll(observed.covariates, -1, axis=0)[observed.batch.offsets[1:] - 1]
    rows = Batch.from_lengths(dict(zip(names or ["none"], columns.reshape(-1, columns.shape[2]).T)), ahead.lengths + 1)
    if model.uses_times and batch.times is not None:
        given, last = None if future is None else future.times, batch.times[lasts]
        if given is not None and (given.dtype.kind != last.dtype.kind or (given[::steps] < last).any()):
            raise DataError("The times to forecast must be of the data's kind, and none before its last.")
        times = (model.grid or Grid(1.0)).after(last, steps) if given is None else given.reshape(count, steps)
        ahead.time, ahead.times, rows.times = batch.time, times.ravel(), np.column_stack([last, times]).ravel()
    elif future is not None and future.times is not None and model.uses_times:
        raise DataError("To forecast to given times, the data needs its times too.")
    onward = model.drivers(rows)
    looks_back = model.emission.roles.lags or (model.transforms and model.transforms.looks_back)
    if onward.kept is not None or (model.grid and onward.gaps is not None and looks_back):
        raise DataError("This model forecasts step by step. Give the time of every step, or none.")
    return onward


def plan_ahead(batch: Batch, steps: int | None, level: float, given: Any, needed: tuple[str, ...]) -> tuple[Any, Batch]:
    """The covariates of each sequence's next steps; and those steps, counted from 1."""
    check_level(level)
    future = None if given is None else Batch.of(given)
    if future is None and needed:
        raise DataError(f"The forecast needs the future values of {', '.join(needed)} ({argument('given')}).")
    default = 1 if future is None else int(future.lengths.min())
    steps = whole_number("steps", default if steps is None else steps, 1, max(MOST_ROWS // len(batch), 1))
    ahead = Batch.from_lengths(np.tile(np.arange(1, steps + 1), len(batch)), np.full(len(batch), steps))
    ahead.ids, ahead.by, ahead.single = batch.ids, batch.by, batch.single
    if future is None:
        return None, ahead
    places = {name: place for place, name in enumerate(future.ids or ())}
    if batch.ids and places and set(batch.ids) <= set(places):
        order = np.array([places[name] for name in batch.ids])
    elif len(future) in (1, len(batch)) and not (batch.ids and places):
        order = np.arange(len(batch)) % len(future)
    else:
        raise DataError("The future covariates must be one sequence for all, or one for each of the data's sequences.")
    if future.lengths[order].min() < steps:
        raise DataError(f"The future covariates cover {future.lengths[order].min()} steps, not {steps}.")
    return future.windows(future.offsets[order], ahead.lengths), ahead


def propagate(chain: Chain, probs: FloatArray, onward: Observations) -> FloatArray:
    """Carry each row of `probs` over the rest of its sequence of `onward`: a filter that sees nothing."""
    count, n = probs.shape
    rows = np.zeros((count, int(onward.batch.lengths[0]), n))
    rows[:, 0] = safe_log(probs)
    blind = Observations(onward.batch, rows.reshape(-1, n), onward.covariates, None, onward.gaps)
    ahead = posteriors(Chain(np.zeros(n), chain.transitions), LogDensity(n), blind, smooth=False)[1]
    return ahead.reshape(rows.shape)[:, 1:].reshape(-1, n)


def predictive_cdf(chain: Chain, emission: Emission, observed: Observations) -> FloatArray:
    filtered, parts = posteriors(chain, emission, observed, smooth=False)[1], []
    for first in range(0, len(filtered), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(filtered)))
        before, opening = filtered[rows - 1], np.isin(rows, observed.batch.offsets)
        pairs = Batch.from_lengths(np.zeros(2 * len(rows)), np.full(len(rows), 2))
        predicted = propagate(chain, before, observed.at(rows.repeat(2), pairs, pairs.numbers()))
        predicted[opening] = np.exp(chain.log_start)
        if exact := list(chain.transitions.exact):  # a row with a reading is in none of these
            predicted[:, exact] = 0.0
            predicted /= np.maximum(predicted.sum(axis=1, keepdims=True), 1e-300)
        x, predicted = observed.values[rows].astype(np.float64), chain.pooled(predicted, emission.n_states)
        cdfs = (emission.cdf_below, offering(emission, HasCDF).cdf)
        parts.append([np.einsum("tn,tnd->td", predicted, cdf(x)) for cdf in cdfs])
    return np.concatenate(parts, axis=1)


def predictive(
    emission: Emission, probs: FloatArray, level: float, rng: np.random.Generator
) -> tuple[FloatArray, list[Any]]:
    """For a mixture of the states by each row of `probs`: the (3, rows, D) mean, lower and upper limits; and for each
    column its symbols' probabilities, or None. Responses that depend on other values are left as NaN."""
    if isinstance(emission, Composite):
        shares = (probs @ member.per_state(np.eye(member.emission.n_states), 0) for member in emission.members)
        parts = [predictive(part, own, level, rng) for part, own in zip(emission.parts.values(), shares)]
        return np.dstack([summary for summary, _ in parts]), [own for _, symbols in parts for own in symbols]
    responses = emission.roles.responses
    nothing = np.full((3, len(probs), len(responses)), np.nan)
    if symbols := responses[0].symbols:
        chances = np.exp(emission.log_density(label_array(symbols)))
        return nothing, [dict(zip(symbols, chances @ probs.T))]
    unknown = emission.roles.are_conditional or isinstance(emission, LogDensity)
    return nothing if unknown else _summarize(emission, probs, level, rng), [None] * len(responses)


def _summarize(emission: Emission, probs: FloatArray, level: float, rng: np.random.Generator) -> FloatArray:
    shares = np.array([(1 - level) / 2, (1 + level) / 2])
    circular = emission.circular
    if not circular:
        try:
            means = offering(emission, HasMean).expected()
            return np.stack([probs @ means, *(_quantiles(emission, probs, share) for share in shares)])
        except ModelError:
            pass  # a family of the user's own need have no mean or CDF
    each = _DRAWS // min(emission.n_states, 10)
    draws = emission.sample(np.arange(emission.n_states).repeat(each), rng).reshape(emission.n_states * each, -1)
    return np.stack([summarize_draws(draws, row.repeat(each), level, circular) for row in probs], axis=1)


def summarize_draws(draws: FloatArray, weights: FloatArray, level: float, circular: bool = False) -> FloatArray:
    """The mean and central interval along the first axis. Those of angles lie about the mean direction."""
    mean = np.average(draws, 0, weights)
    if circular:
        mean = np.angle(np.average(np.exp(1j * draws), 0, weights))
        draws = mean + np.angle(np.exp(1j * (draws - mean)))
    limits = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, weights=weights, method="inverted_cdf")
    return np.stack([mean, *limits])


def _quantiles(emission: Emission, probs: FloatArray, share: float) -> FloatArray:
    """The least (rows, D) values at which the mixtures' CDFs reach `share`."""
    bottom, top, _ = emission.bounds

    def reached(x: FloatArray) -> Any:
        inside = np.clip(np.where(emission.discrete, np.floor(x), x), bottom, top)
        by_state = offering(emission, HasCDF).cdf(inside)
        return (np.einsum("tn,tnd->td", probs, by_state) >= share) & (x >= bottom)

    draws = emission.sample(np.arange(emission.n_states).repeat(8), np.random.default_rng(0)).reshape(-1, len(top))
    low, high = (np.tile(edge, (len(probs), 1)).astype(np.float64) for edge in (draws.min(axis=0), draws.max(axis=0)))
    for _ in range(200):
        width, too_high, too_low = np.where(high > low, high - low, 1.0), reached(low), ~reached(high)
        if not (too_high | too_low).any():
            break
        low, high = low - width * too_high, high + width * too_low
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = np.where(above := reached(middle), low, middle), np.where(above, middle, high)
    return np.where(emission.discrete, np.floor(high), high)
