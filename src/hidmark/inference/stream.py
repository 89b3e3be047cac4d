"""Live use: state probabilities as the observations arrive, in constant memory."""

import copy
from typing import Any, Protocol

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, whole_number
from hidmark.data.batch import Batch
from hidmark.data.names import if_present
from hidmark.emissions import Emission, LogDensity
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.inference.alternatives import log_densities
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.passes import log_filtered, posteriors
from hidmark.results import View, probability_columns, variable_columns

LONGEST_LAG = 100_000
_CELLS_AT_ONCE = 1 << 21


class Reader(Protocol):
    """A model, as far as reading its data goes."""

    @property
    def by(self) -> str | None: ...

    @property
    def time(self) -> str | None: ...

    @property
    def uses_times(self) -> bool: ...

    def observations(self, data: Any) -> Observations: ...

    def own_columns(self, batch: Batch) -> Batch: ...


class Stream:
    """One endless sequence. The answer for a row comes `lag` rows later, and draws on all rows up to then.

    With no lag the answers are those of `filter`. End probabilities play no part. A network's answers are dicts,
    with the probabilities of each variable.

    Attributes
    ----------
    states : the states' names
    steps : how many rows have come
    log_likelihood : of those rows
    """

    def __init__(self, chain: Chain, emission: Emission, reader: Reader, views: list[View], lag: int) -> None:
        self.lag, self._views, self.states = whole_number("lag", lag, 0, LONGEST_LAG), views, views[0].states
        self.steps, self.log_likelihood = 0, 0.0
        self._chain, self._emission, self._reader = chain, emission, reader
        # A row of log filtered weights can stand in for a row of densities, and then says all that the past has to.
        self._scores, self._resuming = LogDensity(chain.n_states), Chain(np.zeros(chain.n_states), chain.transitions)
        #: The latest rows' log filtered weights, log-densities, covariates, label and gap, side by side.
        self._recent = np.empty((0, 2 * chain.n_states + len(chain.transitions.covariates) + 2))
        #: Which of them await an answer. The others are answered, or stand for missing steps.
        self._waiting = np.empty(0, np.int64)
        self._history: Batch | None = None

    def push(self, observation: Any) -> Any:
        """Take one row: a value, a list of values, or a dict of them by column.

        Return the (N,) probabilities of the row `lag` steps back, or None while there is no such row.
        """
        is_due, ready = len(self._waiting) >= self.lag, self.extend(one_row(observation))
        if not is_due:
            return None
        return {name: probs[0] for name, probs in ready.items()} if isinstance(ready, dict) else ready[0]

    def extend(self, rows: Any) -> Any:
        """Take several rows. Return the (ready, N) probabilities of those that are now `lag` steps old.

        Rows that raise an error leave the stream as it was.
        """
        if hasattr(rows, "__len__") and not len(rows):
            return self._answer(0)
        joined, count = continued(self._history, rows, self._reader)
        observed = self._reader.observations(joined)
        places = np.arange(joined.n_rows) if observed.kept is None else observed.kept
        first = places[-count - 1] + 1 if self.steps else 0
        new = self._scored(observed)[first:]
        self.log_likelihood += self._filter(new, count)
        memory = min(max(self._emission.roles.lags, 1), joined.n_rows)
        self._history = joined.windows(np.array([joined.n_rows - memory]), np.array([memory]))
        self._waiting = np.append(self._waiting, len(self._recent) + places[-count:] - first)
        self._recent, self.steps = np.vstack([self._recent, new]), self.steps + count
        return self._answer(len(self._waiting) - self.lag)

    def flush(self) -> Any:
        """The probabilities of the rows that are still waiting, given all that have come."""
        return self._answer(len(self._waiting))

    def to_dict(self, answers: Any) -> dict[str, AnyArray]:
        """What `extend` or `flush` gave, as the columns of `filter(...).to_dict()`."""
        each = answers if isinstance(answers, dict) else {"": answers}
        return variable_columns({view.name: probability_columns(view.states, each[view.name]) for view in self._views})

    def _scored(self, observed: Observations) -> FloatArray:
        """The rows laid out as `_recent`, with the filtered weights still to fill in."""
        n, rows = self._chain.n_states, np.empty((len(observed.values), self._recent.shape[1]))
        self._emission.check_support(observed.values, observed.batch)
        rows[:, n : 2 * n] = log_densities(self._chain, self._emission, observed)
        for columns, values, default in zip(self._beside, observed.parts[1:], (0.0, np.nan, 1.0)):
            rows[:, columns] = default if values is None else values
        return rows

    @property
    def _beside(self) -> tuple[slice, ...]:
        return slice(2 * self._chain.n_states, -2), slice(-2, -1), slice(-1, None)

    def _filter(self, new: FloatArray, count: int) -> float:
        n, rows = self._chain.n_states, np.vstack([self._recent[-1:], new])
        rows[0, n : 2 * n] = rows[0, :n] if self.steps else rows[0, n : 2 * n] + self._chain.log_start
        try:
            scores, log_alpha = log_filtered(self._resuming, self._scores, self._windows(rows, [len(rows)]))
        except ImpossibleSequence:
            span = f"step {self.steps}" if count == 1 else f"steps {self.steps} to {self.steps + count - 1}"
            raise ImpossibleSequence(f"No path can produce the observations at {span}.") from None
        new[:, :n] = log_alpha[-len(new) :]
        return float(scores[0])

    def _windows(self, rows: FloatArray, lengths: Any) -> Observations:
        n, transitions = self._chain.n_states, self._chain.transitions
        batch = Batch.of(rows) if len(lengths) == 1 else Batch.from_lengths(rows, lengths)
        needed = (transitions.covariates, transitions.exact, transitions.is_continuous or (rows[:, -1] != 1).any())
        beside = (rows[:, columns] if is_needed else None for columns, is_needed in zip(self._beside, needed))
        return Observations(batch, rows[:, n : 2 * n], *beside)

    def _answer(self, count: int) -> Any:
        """The probabilities of the oldest `count` rows that have had none."""
        n, count = self._chain.n_states, max(count, 0)
        firsts = self._waiting[:count]
        if self.lag and count:
            lengths = self._waiting[np.minimum(np.arange(count) + self.lag, len(self._waiting) - 1)] + 1 - firsts
            parts = np.array_split(
                range(count), min(-(-lengths.sum() * self._recent.shape[1] // _CELLS_AT_ONCE), count)
            )
            probs = np.vstack([self._smooth(firsts[part], lengths[part]) for part in parts])
        else:
            probs = np.exp(self._recent[firsts, :n])
        needed_from = self._waiting[count] if count < len(self._waiting) else max(len(self._recent) - 1, 0)
        self._recent, self._waiting = self._recent[needed_from:].copy(), self._waiting[count:] - needed_from
        answers = {view.name: view.probs(probs) for view in self._views}
        return answers.get("", answers)

    def _smooth(self, firsts: IntArray, lengths: IntArray) -> FloatArray:
        n, starts = self._chain.n_states, np.cumsum(lengths) - lengths
        rows = self._recent[np.arange(lengths.sum()) + np.repeat(firsts - starts, lengths)]
        rows[starts, n : 2 * n] = rows[starts, :n]
        return posteriors(self._resuming, self._scores, self._windows(rows, lengths))[1][starts]


def continued(history: Batch | None, rows: Any, reader: Reader) -> tuple[Batch, int]:
    """A stream's latest rows followed by new ones, with their times if the model uses them; and how many are new."""
    batch = copy.copy(Batch.of(rows))
    if len(batch) > 1:
        raise DataError("A stream follows one sequence. Open one for each.")
    if reader.uses_times and reader.time and batch.times is None and if_present(reader.time, batch.names or ()):
        batch.times, fault = batch.read_times(batch.index_of(reader.time))
        if fault:
            raise DataError(fault)
    keys = [name for name in (reader.by, reader.time) if name and if_present(name, batch.names or ())]
    batch = batch.without(keys) if keys else batch
    if history is not None and history.names != batch.names:
        # Rows may come with their columns named or not, and with others beside them.
        history, batch = (reader.own_columns(part) for part in (history, batch))
    joined = batch if history is None else Batch.concatenate([history, batch]).joined()
    if reader.uses_times and joined.times is not None and (joined.gaps() < 0).any():
        raise DataError(f"The time {joined.times[joined.gaps().argmin()]} is before the one before it.")
    return joined, batch.n_rows


def one_row(row: Any) -> Any:
    """A value, a list of values or a dict of them, as a sequence of length one."""
    if isinstance(row, np.ma.MaskedArray):  # a list of it would lose the mask
        return row[None]
    return {name: [row[name]] for name in dict(row)} if hasattr(row, "keys") else [row]
