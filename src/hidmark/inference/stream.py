"""Live use: state probabilities as the observations arrive, in constant memory."""

import copy
from typing import Any, Protocol

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.data.grid import Grid, UTCCheck
from hidmark.data.names import if_present
from hidmark.data.transforms import Transforms
from hidmark.emissions import Emission
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.online import Filter, Moves
from hidmark.inference.plain import PlainRows
from hidmark.inference.short import ShortBlock
from hidmark.inference.window import Window
from hidmark.kernels.recursions.online import filter_rows
from hidmark.results import LatestScores, View, probability_columns, variable_columns

LONGEST_LAG = 100_000
_YES, _NO = np.ones(1, bool), np.zeros(1, bool)


class Reader(Protocol):
    """A model, as far as reading its data goes."""

    @property
    def by(self) -> str | None: ...

    @property
    def time(self) -> str | None: ...

    @property
    def reads_times(self) -> bool: ...

    def observations(self, data: object) -> Observations: ...

    def own_columns(self, batch: Batch) -> Batch: ...


class Streamed(Reader, Protocol):
    """A model with discrete states."""

    @property
    def chain(self) -> Chain: ...

    @property
    def grid(self) -> Grid | None: ...

    @property
    def emission(self) -> Emission: ...

    @property
    def views(self) -> list[View]: ...

    @property
    def plain_rows(self) -> PlainRows | None: ...

    @property
    def transforms(self) -> Transforms | None: ...

    @property
    def powers_gaps(self) -> bool: ...


class Stream(LatestScores):
    """One endless sequence. The answer for a row comes `lag` rows later, and draws on all rows up to then.

    With no lag the answers are those of `filter`. End probabilities play no part. A network's answers are dicts,
    with the probabilities of each variable.

    Attributes
    ----------
    states : the states' names
    steps : how many rows have come
    log_likelihood : of those rows
    """

    def __init__(self, model: Streamed, lag: int) -> None:
        self.lag, self._views, self._reader = whole_number("lag", lag, 0, LONGEST_LAG), model.views, model
        self.states, self.steps, self.log_likelihood = self._views[0].states, 0, 0.0
        self._filter, self._plain = Filter(model.chain, model.emission, model.powers_gaps), model.plain_rows
        self._block = ShortBlock(model.emission, 1)
        self._is_viewed = any(view.name or view.codes is not None for view in self._views)
        self._window: Window | None = None
        self._history: Batch | None = None
        self._utc_check = UTCCheck(model.grid)
        #: The trace of the rows that came last, and those rows' values and labels.
        self._trace = self._filter.no_trace
        self._latest: tuple[FloatArray, FloatArray | None] = (np.empty((0, 0)), None)

    def push(self, observation: object) -> Any:
        """Take one row: a value, a list of values, or a dict of them by column.

        Return the (N,) probabilities of the row `lag` steps back, or None while there is no such row.
        """
        values = self._plain and self._plain.row(observation)
        ready = self._step(values) if isinstance(values, np.ndarray) else None
        if ready is None:
            ready = self._take(one_row(observation))
        if not len(ready):
            return None
        return self._viewed(ready[0]) if self._is_viewed else ready[0]

    def extend(self, rows: object) -> Any:
        """Take several rows. Return the (ready, N) probabilities of those that are now `lag` steps old.

        Rows that raise an error leave the stream as it was.
        """
        if hasattr(rows, "__len__") and not len(rows):
            self._latest = (np.empty((0, 0)), None)
            return self._viewed(self._trace[:0, self._filter.probs])
        return self._viewed(self._take(rows))

    def flush(self) -> Any:
        """The probabilities of the rows that are still waiting, given all that have come."""
        probs = self._trace[-1:, self._filter.probs]
        return self._viewed(probs[:0] if self._window is None else self._window.flush(probs))

    def to_dict(self, answers: Any) -> dict[str, AnyArray]:
        """What `extend` or `flush` gave, as the columns of `filter(...).to_dict()`."""
        each = answers if isinstance(answers, dict) else {"": answers}
        return variable_columns({view.name: probability_columns(view.states, each[view.name]) for view in self._views})

    def _latest_scores(self) -> tuple[FloatArray, FloatArray]:
        (values, labels), follower = self._latest, self._filter
        trace = self._trace[: len(values)]
        return trace[:, follower.gain].copy(), follower.surprise(values, labels, follower.log_weights(trace))

    def _step(self, values: FloatArray) -> FloatArray | None:
        """Take one plain row. None if it is not valid, which `_take` then explains."""
        follower, block, earlier = self._filter, self._block, self._trace
        if not block.fill(values):
            return None
        moves, trace, opens = follower.plain_moves, np.empty((1, follower.gain + 1)), _NO if self.steps else _YES
        gain = filter_rows(*moves, follower.chain.emission_of, follower.start, opens, block.log_density, earlier, trace)
        if gain == -np.inf:
            return None
        self._trace, self._latest, self._history = trace, (values, None), None
        self.steps += 1
        self.log_likelihood += gain
        if self.lag:
            return self._window_for(moves).add(moves, earlier, trace, _YES)
        return trace[:, follower.probs].copy()

    def _take(self, rows: object) -> FloatArray:
        joined, count = continued(self._history, rows, self._reader, self._utc_check)
        observed = self._reader.observations(joined)
        # Missing steps may have been filled in, before and among the new rows.
        places = np.arange(joined.n_rows) if observed.kept is None else observed.kept
        first, new = (0 if self._history is None else int(places[-count - 1]) + 1), places[-count:]
        earlier, trace = self._trace, self._traced(observed, first, count)
        self._history = still_needed(self._reader, joined, observed)
        self._trace = trace[new - first]
        self._latest = observed.values[new], None if observed.labels is None else observed.labels[new]
        self.steps += count
        self.log_likelihood += float(trace[:, self._filter.gain].sum())
        if not self.lag:
            return self._trace[:, self._filter.probs].copy()
        asks, answers = np.zeros(len(observed.values), bool), []
        asks[new] = True
        for part, moves in self._filter.moves(observed, first):
            own = trace[part.start - first : part.stop - first]
            answers += self._window_for(moves).add_many(moves, earlier, earlier := own, asks[part])
        return np.concatenate(answers)

    def _traced(self, observed: Observations, first: int, count: int) -> FloatArray:
        opens = np.zeros(len(observed.values), bool)
        opens[0] = not self.steps
        trace = np.concatenate([own for _, own in self._filter.trace(observed, opens, self._trace, first)])
        if trace[:, self._filter.gain].min() == -np.inf:
            span = f"step {self.steps}" if count == 1 else f"steps {self.steps} to {self.steps + count - 1}"
            raise ImpossibleSequence(f"No path can produce the observations at {span}.")
        return trace

    def _window_for(self, moves: Moves) -> Window:
        if self._window is None:
            self._window = Window(moves, self.lag)
        return self._window

    def _viewed(self, probs: FloatArray) -> FloatArray | dict[str, FloatArray]:
        answers = {view.name: view.probs(probs) for view in self._views}
        return answers.get("", answers)


def continued(history: Batch | None, rows: object, reader: Reader, utc_check: UTCCheck) -> tuple[Batch, int]:
    """A stream's latest rows followed by new ones, with their times if the model uses them; and how many are new."""
    batch = copy.copy(Batch.of(rows).with_index([reader.by, reader.time]))
    if len(batch) > 1:
        raise DataError("A stream follows one sequence. Open one for each.")
    if reader.reads_times and reader.time and batch.times is None and if_present(reader.time, batch.names or ()):
        batch.times, fault = batch.read_times(place := batch.index_of(reader.time))
        batch.zone = batch.zone_in(place)
        if fault:
            raise DataError(fault)
    utc_check.add(batch.times, batch.zone)
    keys = [name for name in (reader.by, reader.time) if name and if_present(name, batch.names or ())]
    batch = batch.without(keys) if keys else batch
    if history is not None and history.names != batch.names:
        # Rows may come with their columns named or not, and with others beside them.
        history, batch = (reader.own_columns(part) for part in (history, batch))
    joined = batch if history is None else Batch.concatenate([history, batch]).joined()
    if reader.reads_times and joined.times is not None and (joined.gaps() < 0).any():
        raise DataError(f"The time {joined.times[joined.gaps().argmin()]} is before the one before it.")
    return joined, batch.n_rows


def still_needed(model: Streamed, joined: Batch, observed: Observations) -> Batch:
    """The rows that later ones look back to: for their gap, their lags or their change."""
    first = max(joined.n_rows - max(model.emission.roles.lags, 1), 0)
    if model.transforms is None:
        return joined.windows(np.array([first]), np.array([joined.n_rows - first]))
    rows = model.transforms.needed_rows(observed.unpadded or observed.batch, first)
    return joined.windows(rows, np.ones_like(rows)).joined()


def one_row(row: Any) -> object:
    """A value, a list of values or a dict of them, as a sequence of length one."""
    if isinstance(row, np.ma.MaskedArray):  # a list of it would lose the mask
        return row[None]
    return {name: [row[name]] for name in dict(row)} if hasattr(row, "keys") else [row]
