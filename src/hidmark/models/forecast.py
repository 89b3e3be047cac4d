"""What comes next under a model with discrete states: the states, and the observations with intervals."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, check_level, whole_number
from hidmark.data.batch import Batch
from hidmark.data.grid import Grid, find_grid, timeline
from hidmark.emissions.protocols import Simulates, offering
from hidmark.errors import DataError, argument
from hidmark.inference.observations import Observations
from hidmark.inference.passes import posteriors
from hidmark.inference.sampling import paths_from
from hidmark.models.predictive import DRAWS, is_mixture, predictive, propagate, summarize_draws
from hidmark.results import Result, label_array, time_column

if TYPE_CHECKING:
    from hidmark.models.discrete import DiscreteModel

#: The limit on steps times sequences.
MOST_ROWS = 1_000_000
_FEWEST_DRAWS, _MOST_DRAWN = 2000, 10_000_000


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
    given: object,
    rng: np.random.Generator,
) -> Forecast:
    batch, chain, emission = observed.unpadded or observed.batch, model.chain, model.emission
    future, ahead = plan_ahead(batch, steps, level, given, model.covariates)
    steps = int(ahead.lengths[0])
    latest = posteriors(chain, emission, observed, smooth=False)[1][observed.batch.offsets[1:] - 1]
    rows = timeline(batch, future, steps, _pace(model, batch)) if model.uses_times else None
    if rows is not None:
        ahead.time, ahead.times = batch.time, np.delete(np.asarray(rows.times), rows.offsets[:-1])
        ahead.zone = batch.zone
    if model.has_cycles:
        future = ahead if future is None else future
        future.times = ahead.times
    onward = _onward(model, observed, future, ahead, rows)
    chain_probs = propagate(chain, latest, onward)
    summary, symbols = predictive(emission, chain.pooled(chain_probs, emission.n_states), level, rng, future or ahead)
    by_column = {name: own for name, own in zip(model.observed_columns, symbols) if own is not None}
    summaries = dict(zip(model.observed_columns, np.moveaxis(summary, 2, 0)))
    if simulated := _simulated_columns(model):
        count = int(np.clip(_MOST_DRAWN // steps, 100, max(_MOST_DRAWN // ahead.n_rows, _FEWEST_DRAWS)))
        futures = [None] * len(batch) if future is None else future
        responses, each = zip(model.observed_columns, emission.roles.responses), []
        alphabets = {
            name: own.symbols for name, own in responses if own.symbols and name not in (model.transform or ())
        }
        for k, (past, given_rows) in enumerate(zip(batch, futures)):
            moves = onward.windows(onward.batch.offsets[k : k + 1], onward.batch.lengths[:1])
            paths = chain.emission_of[paths_from(chain, latest[k], moves, min(count, DRAWS), rng)[:, 1:]]
            draws = _simulate(model, paths, past, given_rows, ahead[k], rng)
            each.append([_summarize_column(draws[name], alphabets.get(name), level) for name in simulated])
        for name, parts in zip(simulated, zip(*each)):
            if name in alphabets:
                by_column[name] = dict(zip(alphabets[name], np.hstack(parts)))
            else:
                summaries[name] = np.hstack(parts)
                by_column.pop(name, None)
    probs, columns = model.view.probs(chain_probs), model.shown_columns
    summary = np.dstack([summaries[name] for name in columns])
    hidden = model._as_posterior(ahead, probs, np.zeros(len(ahead)))
    return Forecast(ahead, model.states, probs, columns, *summary, by_column, level, hidden)  # type: ignore[call-arg, arg-type]


def _simulated_columns(model: "DiscreteModel") -> list[str]:
    """Those whose distribution is no mixture of the states' own: responses to their own past, and transformed ones."""
    responses = zip(model.observed_columns, model.emission.roles.responses)
    plain = {name for name, own in responses if is_mixture(own.emission)} - set(model.transform or ())
    return [name for name in model.shown_columns if name not in plain]


def _summarize_column(draws: AnyArray, symbols: tuple[Hashable, ...] | None, level: float) -> FloatArray:
    """Each symbol's share of the draws; or for numbers, their mean and interval."""
    if symbols:
        return np.array([(draws == symbol).mean(axis=0) for symbol in symbols])
    return summarize_draws(draws.astype(float), np.ones(len(draws)), level)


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


def _pace(model: "DiscreteModel", batch: Batch) -> Grid | None:
    """Where rows are steps, cycles go on at the data's own pace."""
    if model.is_continuous:
        return Grid(1.0)
    return model.grid or (None if batch.times is None else find_grid(batch))


def _onward(
    model: "DiscreteModel", observed: Observations, future: Batch | None, ahead: Batch, rows: Batch | None
) -> Observations:
    """What drives the moves over each sequence's last row and the steps after it. `rows` has their times."""
    transitions, terms = model.chain.transitions, None
    rows = rows or Batch.from_lengths(np.zeros(ahead.n_rows + len(ahead)), ahead.lengths + 1)
    if transitions.covariates and future is not None:
        # Rates take the earlier row's covariates, and have moved each sequence's last ones to the next row.
        latest = np.roll(observed.covariates, -1, axis=0)[observed.batch.offsets[1:] - 1]
        terms = np.insert(transitions.design.matrix(future), ahead.offsets[:-1], latest, axis=0)
    onward = model.drivers(rows, terms)
    looks_back = model.emission.roles.lags or (model.transforms and model.transforms.looks_back)
    if onward.kept is not None or (model.grid and onward.gaps is not None and looks_back):
        raise DataError("This model forecasts step by step. Give the time of every step, or none.")
    return onward


def plan_ahead(
    batch: Batch, steps: int | None, level: float, given: object, needed: tuple[str, ...]
) -> tuple[Any, Batch]:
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
