"""Live use: state probabilities as the observations arrive, in constant memory."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Emission, LogDensity
from hidmark.emissions.base import as_block
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.passes import log_filtered, posteriors
from hidmark.results import View, probability_columns, variable_columns

LONGEST_LAG = 100_000
_CELLS_AT_ONCE = 1 << 21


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

    def __init__(
        self, chain: Chain, emission: Emission, read: Callable[[Any], Observations], views: list[View], lag: int
    ) -> None:
        self.lag, self._views, self.states = whole_number("lag", lag, 0, LONGEST_LAG), views, views[0].states
        self.steps, self.log_likelihood = 0, 0.0
        self._chain, self._emission, self._read = chain, emission, read
        # A row of log filtered weights can stand in for a row of densities, and then says all that the past has to.
        self._scores, self._resuming = LogDensity(chain.n_states), Chain(np.zeros(chain.n_states), chain.transitions)
        #: The latest rows' log filtered weights, log-densities and covariates, side by side.
        self._recent = np.empty((0, 2 * chain.n_states + len(chain.transitions.covariates)))
        self._unanswered = 0
        self._history: Batch | None = None

    def push(self, observation: Any) -> Any:
        """Take one row: a value, a list of values, or a dict of them by column.

        Return the (N,) probabilities of the row `lag` steps back, or None while there is no such row.
        """
        is_due, ready = self._unanswered >= self.lag, self.extend(one_row(observation))
        if not is_due:
            return None
        return {name: probs[0] for name, probs in ready.items()} if isinstance(ready, dict) else ready[0]

    def extend(self, rows: Any) -> Any:
        """Take several rows. Return the (ready, N) probabilities of those that are now `lag` steps old.

        Rows that raise an error leave the stream as it was.
        """
        if hasattr(rows, "__len__") and not len(rows):
            return self._answer(0)
        batch = Batch.of(rows)
        if len(batch) > 1:
            raise DataError("A stream follows one sequence. Open one for each.")
        joined = batch if self._history is None else Batch([self._history, batch]).joined()
        new = self._scored(self._read(joined), batch.n_rows)
        self.log_likelihood += self._filter(new)
        if memory := min(self._emission.roles.lags, joined.n_rows):
            self._history = joined.windows(np.array([joined.n_rows - memory]), np.array([memory]))
        self._recent, self.steps = np.vstack([self._recent, new]), self.steps + len(new)
        self._unanswered += len(new)
        return self._answer(self._unanswered - self.lag)

    def flush(self) -> Any:
        """The probabilities of the rows that are still waiting, given all that have come."""
        return self._answer(self._unanswered)

    def to_dict(self, answers: Any) -> dict[str, AnyArray]:
        """What `extend` or `flush` gave, as the columns of `filter(...).to_dict()`."""
        each = answers if isinstance(answers, dict) else {"": answers}
        return variable_columns({view.name: probability_columns(view.states, each[view.name]) for view in self._views})

    def _scored(self, observed: Observations, count: int) -> FloatArray:
        """The last `count` rows, laid out as `_recent`, with the filtered weights still to fill in."""
        n = self._chain.n_states
        self._emission.check_support(observed.values, observed.batch)
        block, rows = as_block(observed.values[-count:]), np.empty((count, self._recent.shape[1]))
        log_density = np.empty((self._emission.n_states, block.shape[1]))
        self._emission.block_log_density(block, log_density)
        rows[:, n : 2 * n] = log_density[self._chain.emission_of, :count].T
        if observed.covariates is not None:
            rows[:, 2 * n :] = observed.covariates[-count:]
        return rows

    def _filter(self, new: FloatArray) -> float:
        n, rows = self._chain.n_states, np.vstack([self._recent[-1:], new])
        rows[0, n : 2 * n] = rows[0, :n] if self.steps else rows[0, n : 2 * n] + self._chain.log_start
        try:
            scores, log_alpha = log_filtered(self._resuming, self._scores, self._windows(rows, [len(rows)]))
        except ImpossibleSequence:
            span = f"step {self.steps}" if len(new) == 1 else f"steps {self.steps} to {self.steps + len(new) - 1}"
            raise ImpossibleSequence(f"No path can produce the observations at {span}.") from None
        new[:, :n] = log_alpha[-len(new) :]
        return float(scores[0])

    def _windows(self, rows: FloatArray, lengths: Any) -> Observations:
        n = self._chain.n_states
        batch = Batch.of(rows) if len(lengths) == 1 else Batch.from_lengths(rows, lengths)
        return Observations(batch, rows[:, n : 2 * n], rows[:, 2 * n :] if rows.shape[1] > 2 * n else None)

    def _answer(self, count: int) -> Any:
        """The probabilities of the oldest `count` rows that have had none."""
        n, count = self._chain.n_states, max(count, 0)
        firsts = len(self._recent) - self._unanswered + np.arange(count)
        if self.lag and count:
            parts = -(-count * (self.lag + 1) * self._recent.shape[1] // _CELLS_AT_ONCE)
            probs = np.vstack([self._smooth(part) for part in np.array_split(firsts, min(parts, count))])
        else:
            probs = np.exp(self._recent[firsts, :n])
        self._unanswered -= count
        self._recent = self._recent[-max(self._unanswered, 1) :].copy()
        answers = {view.name: view.probs(probs) for view in self._views}
        return answers.get("", answers)

    def _smooth(self, firsts: Any) -> FloatArray:
        n, lengths = self._chain.n_states, np.minimum(self.lag + 1, len(self._recent) - firsts)
        starts = np.cumsum(lengths) - lengths
        rows = self._recent[np.arange(lengths.sum()) + np.repeat(firsts - starts, lengths)]
        rows[starts, n : 2 * n] = rows[starts, :n]
        return posteriors(self._resuming, self._scores, self._windows(rows, lengths))[1][starts]


def one_row(row: Any) -> Any:
    """A value, a list of values or a dict of them, as a sequence of length one."""
    return {name: [row[name]] for name in dict(row)} if hasattr(row, "keys") else [row]
