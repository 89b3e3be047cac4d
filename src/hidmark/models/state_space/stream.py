"""Live use: the state as the observations arrive, in constant memory."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.errors import DataError
from hidmark.inference.stream import LONGEST_LAG, one_row
from hidmark.models.state_space.passes import FILTER, SCORE, SMOOTH, Estimates, Series
from hidmark.models.state_space.results import means_and_sds

if TYPE_CHECKING:
    from hidmark.models.state_space.model import LinearGaussian


class Belief(NamedTuple):
    """The state at one step."""

    mean: FloatArray
    covariance: FloatArray


class Beliefs(NamedTuple):
    """The state at several steps."""

    means: FloatArray
    covariances: FloatArray


class LinearStream:
    """One endless sequence. The answer for a row comes `lag` rows later, and draws on all rows up to then.

    Attributes
    ----------
    steps : how many rows have come
    log_likelihood : of those rows
    """

    def __init__(self, model: "LinearGaussian", lag: int) -> None:
        self.model, self.lag = model, whole_number("lag", lag, 0, LONGEST_LAG)
        self.steps, self.log_likelihood = 0, 0.0
        # The filtered state at the latest row, and at the last row that has had its answer.
        self._latest, self._answered = model.start.copy(), model.start.copy()
        #: The rows that await an answer: their observations and drift, side by side.
        self._waiting = np.empty((0, model.n_columns + model.n_states))

    def push(self, observation: Any, inputs: Any = None) -> Belief | None:
        """Take one row: a value, a list of values, or a dict of them by column.

        Return the mean and covariance of the state `lag` steps back, or None while there is no such row.
        """
        if observation is None:
            observation = [None] * self.model.n_columns
        means, covariances = self.extend(one_row(observation), None if inputs is None else one_row(inputs))
        return Belief(means[0], covariances[0]) if len(means) else None

    def extend(self, rows: Any, inputs: Any = None) -> Beliefs:
        """Take several rows. Return the states of those that are now `lag` steps old.

        Rows that raise an error leave the stream as it was.
        """
        if hasattr(rows, "__len__") and not len(rows):
            return self._answer(0)
        model, latest = self.model, self._latest.copy()
        series = model.series(model.observations(rows, inputs))
        if len(series.batch) > 1:
            raise DataError("A stream follows one sequence. Open one for each.")
        found = model.recursion.run(series, latest, FILTER, self.steps > 0, end=True)
        self._latest, self.steps = latest, self.steps + series.batch.n_rows
        self.log_likelihood += float(found.scores[0])
        if not self.lag:
            return Beliefs(found.means, found.covariances)
        drift = series.drift if len(series.drift) else np.zeros_like(found.means)
        self._waiting = np.vstack([self._waiting, np.hstack([series.values, drift])])
        return self._answer(max(len(self._waiting) - self.lag, 0))

    def flush(self) -> Beliefs:
        """The states of the rows that are still waiting, given all that have come."""
        if not len(self._waiting):
            return self._answer(0)
        found = self._run(len(self._waiting), SMOOTH)
        self._answered, self._waiting = self._latest.copy(), self._waiting[:0]
        return Beliefs(found.means, found.covariances)

    def to_dict(self, answers: Beliefs) -> dict[str, AnyArray]:
        """What `extend` or `flush` gave, as the columns of `filter(...).to_dict()`."""
        return means_and_sds(self.model.states, *answers, {})

    def _answer(self, count: int) -> Beliefs:
        n = self.model.n_states
        means, covariances = np.empty((count, n)), np.empty((count, n, n))
        for k in range(count):
            found = self._run(self.lag + 1, SMOOTH)
            means[k], covariances[k] = found.means[0], found.covariances[0]
            self._run(1, SCORE)
            self._waiting = self._waiting[1:]
        return Beliefs(means, covariances)

    def _run(self, count: int, mode: int) -> Estimates:
        """Run over the oldest `count` waiting rows. Scoring them moves the answered state past them."""
        d, rows = self.model.n_columns, self._waiting[:count]
        series = Series(Batch.of(rows), rows[:, :d].copy(), rows[:, d:].copy())
        return self.model.recursion.run(series, self._answered, mode, self.steps > len(self._waiting), mode == SCORE)
