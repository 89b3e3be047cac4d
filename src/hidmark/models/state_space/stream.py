"""Live use: the state as the observations arrive, in constant memory."""

from collections.abc import Iterable, Mapping
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from hidmark.arrays import FloatArray, read_only, whole_number
from hidmark.data.clock import Time, gap_between, read_time, time_of
from hidmark.data.grid import UTCCheck
from hidmark.data.joined import joined_cell, joined_parts
from hidmark.data.names import if_present
from hidmark.data.offsets import zone_behind
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.errors import DataError
from hidmark.inference.stream import LONGEST_LAG, one_row
from hidmark.kernels.recursions.kalman_steps import Estimates
from hidmark.models.base import Model
from hidmark.models.state_space import clock
from hidmark.models.state_space.lagged import LagQueue, Moments
from hidmark.models.state_space.results import Columns, means_and_sds, with_modes
from hidmark.models.state_space.rows import NO_GAPS, NO_PLACES, Rows, Task
from hidmark.models.state_space.scores import scores_of
from hidmark.results import LatestScores

if TYPE_CHECKING:
    from hidmark.models.state_space.base import StateSpaceModel

_ONE_ROW, _NO_INPUTS = np.array([0, 1]), np.empty((1, 0))
#: Below this, smoothing the whole window anew is as quick as a queue.
_LONG_LAG = 16


class Belief(NamedTuple):
    """The state at one step."""

    mean: FloatArray
    covariance: FloatArray


class Beliefs(NamedTuple):
    """The state at several steps."""

    means: FloatArray
    covariances: FloatArray


class SwitchingBelief(NamedTuple):
    mean: FloatArray
    covariance: FloatArray
    probs: FloatArray


class SwitchingBeliefs(NamedTuple):
    means: FloatArray
    covariances: FloatArray
    probs: FloatArray


#: Whatever has `means` and `covariances` for some rows, and with modes `probs`.
Answers: TypeAlias = Estimates | SwitchingBeliefs


class StateStream(LatestScores):
    """One endless sequence. The answer for a row comes `lag` rows later, and draws on all rows up to then.

    Rows that raise an error leave the stream as it was. A model's stacks are read in order.

    Attributes
    ----------
    steps : how many rows have come
    log_likelihood : of those rows
    """

    def __init__(self, model: "StateSpaceModel", lag: int) -> None:
        self.model, self.lag = model, whole_number("lag", lag, 0, LONGEST_LAG)
        self.steps, self.log_likelihood = 0, 0.0
        # The filtered state at the latest row, and at the last row that has had its answer.
        self._latest = self._answered = model.first_state
        self._waiting: Rows | None = None
        #: The rows that came last, the state before them, and whether there was a row before.
        self._taken: tuple[Rows, FloatArray, bool] | None = None
        self._time: Time | None = None
        #: With a long lag, this answers all rows but the early ones, whose state is still diffuse.
        self._queue = LagQueue(self.lag) if model.records_per_step and self.lag >= _LONG_LAG else None
        #: How many of the rows in `_waiting` are to be answered from there.
        self._n_early = 0
        self._uses_times, self._utc_check = model.uses_times, UTCCheck(model.grid)
        self._has_stacks, self._n_inputs, self._n_columns = bool(model.stacks), model.n_inputs, model.n_columns

    def push(self, observation: Any, inputs: object = None, *, time: object = None) -> Belief | SwitchingBelief | None:
        """Take one row: a value, a list of values, or a dict of them by column. Its time may be in that dict.

        Return the belief about the state `lag` steps back, or None while there is no such row.
        """
        model, is_named = self.model, hasattr(observation, "keys")
        if time is not None and not model.uses_times:
            raise DataError("This model takes rows as steps, so it has no use for time=.")
        if time is None and self._uses_times:
            time = self._time_in(observation if is_named else {})
        if observation is None:
            observation = [None] * self._n_columns
        rows = self._plain_row(observation, inputs, is_named)
        if rows is None:
            rows = self._general_row(observation, inputs)
        now = None if time is None and not model.is_continuous else read_time(time)
        if now is not None and self._utc_check.applies:
            self._utc_check.add(np.array([now]), zone_behind(lambda _: time, 1))
        answers = self._take(rows, now, now)
        if not len(answers.means):
            return None
        mean, covariance = answers.means[0], answers.covariances[0]
        return SwitchingBelief(mean, covariance, answers.probs[0]) if model.mode_names else Belief(mean, covariance)

    def _time_in(self, row: Mapping[str, object]) -> object:
        """A row's time, which may be spread over several cells. On a grid, a row need not have one."""
        name, columns = self.model.time, list(map(str, row.keys()))
        if parts := joined_parts(name or "", columns):
            return joined_cell(parts, [str(row[part]) for part in parts])
        return time_of(row, name) if self.model.is_continuous or if_present(name, columns) else None

    def _plain_row(self, observation: Any, inputs: object, is_named: bool) -> Rows | None:
        """A row of valid numbers needs none of the general reader, which takes far longer than the step itself."""
        model = self.model
        try:
            if is_named and inputs is None and model.input_columns:
                inputs = [observation[name] for name in model.input_columns]
            values = np.array([observation[name] for name in model.columns or ()] if is_named else observation, ndmin=2)
            drivers = _NO_INPUTS if inputs is None else np.array(inputs, ndmin=2)
        except (KeyError, TypeError, ValueError):
            return None
        if values.shape != (1, self._n_columns) or drivers.shape != (1, self._n_inputs):
            return None
        if values.dtype.kind not in "fi" or isinstance(observation, np.ma.MaskedArray):
            return None
        if any(abs(cell) > MEASUREMENT.high for cell in values[0].tolist()):
            return None
        if inputs is not None and not (drivers.dtype.kind in "fi" and np.isfinite(drivers).all()):
            return None
        return Rows(read_only(values.astype(np.float64, copy=False)), drivers, NO_GAPS, NO_PLACES, _ONE_ROW, self._name)

    def _general_row(self, observation: object, inputs: object) -> Rows:
        read = Model.observations(self.model, one_row(observation), None if inputs is None else one_row(inputs))
        drivers = _NO_INPUTS if read.covariates is None else read.covariates
        return Rows(read.values, drivers, NO_GAPS, NO_PLACES, _ONE_ROW, self._name)

    def _name(self, row: int) -> str:
        return f"Row {self.steps + row}"

    def extend(self, rows: Any, inputs: object = None) -> Beliefs | SwitchingBeliefs:
        """Take several rows. Return the states of those that are now `lag` steps old."""
        if hasattr(rows, "__len__") and not len(rows):
            self._taken = None
            return self._shown(self._joined([]))
        batch, read = self.model.unchecked_rows(rows, inputs)
        if len(batch) > 1:
            raise DataError("A stream follows one sequence. Open one for each.")
        self._utc_check.add(batch.times, batch.zone)
        has_times = self._uses_times and batch.times is not None
        first, last = clock.time_column(batch)[[0, -1]] if has_times else (None, None)
        # A copy, for the caller may fill the same array again before it asks for the scores.
        return self._shown(self._take(read.followed_by(read.cut(0, 0)), first, last))

    def _take(self, rows: Rows, first_time: Time | None, last_time: Time | None) -> Answers:
        count = len(rows.values)
        if self._uses_times:
            gaps = rows.gaps.copy() if count > 1 else np.zeros(1)
            gaps[0] = self._gap_to(first_time)
            rows = Rows(rows.values, rows.inputs, read_only(gaps), *rows[3:])
        if self._has_stacks:
            self.model.check_stacks(self.steps + count, "the stream has come to")
            rows = rows._replace(places=read_only(self.steps + (rows.places if count > 1 else np.zeros(1, np.int64))))
        found = self.model.run(rows, self._latest, Task.FILTER, self.steps > 0, True)
        self._taken = rows, self._latest, self.steps > 0
        self._latest, self._time, self.steps = read_only(found.ends), last_time, self.steps + count
        self.log_likelihood += found.scores.item(0)
        if not self.lag:
            return found
        n_early = count if self._queue is None else int(np.isinf(found.covariances).any(axis=(1, 2)).sum())
        answers = self._answer_early(rows, n_early)
        if self._queue is not None:
            relations = self.model.relations(*self._taken, found.means)[n_early:]
            answers += _as_beliefs(filter(None, starmap(self._queue.add, relations)))
        return answers[0] if len(answers) == 1 else self._joined(answers)

    def _answer_early(self, rows: Rows, n_early: int) -> list[SwitchingBeliefs]:
        self._n_early += n_early
        if not self._n_early:
            self._waiting = None
            return []
        # The caller may fill the same array again.
        self._waiting = (self._waiting or rows.cut(0, 0)).followed_by(rows)
        due = max(min(len(self._waiting.values) - self.lag, self._n_early), 0)
        self._n_early -= due
        return [self._answer(self._waiting) for _ in range(due)]

    def _latest_scores(self) -> tuple[FloatArray, FloatArray]:
        if self._taken is None:
            return np.empty(0), np.empty(0)
        rows, before, resumes = self._taken
        return scores_of(self.model.run(rows, before, Task.INNOVATE, resumes).innovations)

    def _gap_to(self, time: Time | None) -> float:
        """A row with no time is one step."""
        if self._time is None or time is None:
            return 1.0
        grid = self.model.grid
        return clock.steps_between(self._time, time, grid) if grid else gap_between(self._time, time)

    def _answer(self, waiting: Rows) -> SwitchingBeliefs:
        """Smooth the oldest row that waits, and move the answered state past it."""
        resumes = self.steps > len(waiting.values)
        found = self.model.run(waiting.cut(0, self.lag + 1), self._answered, Task.SMOOTH, resumes)
        self._answered = read_only(self.model.run(waiting.cut(0, 1), self._answered, Task.SCORE, resumes, True).ends)
        self._waiting = waiting.cut(1, len(waiting.values))
        return SwitchingBeliefs(found.means[:1].copy(), found.covariances[:1].copy(), found.probs[:1].copy())

    def flush(self) -> Beliefs | SwitchingBeliefs:
        """The states of the rows that are still waiting, given all that have come."""
        answers, count = [], self._n_early
        if self._waiting is not None and count:
            found = self.model.run(self._waiting, self._answered, Task.SMOOTH, self.steps > len(self._waiting.values))
            answers.append(SwitchingBeliefs(found.means[:count], found.covariances[:count], found.probs[:count]))
        self._answered, self._waiting, self._n_early = self._latest, None, 0
        queued = _as_beliefs([] if self._queue is None else self._queue.flush())
        return self._shown(self._joined(answers + queued))

    def _joined(self, parts: list[SwitchingBeliefs]) -> SwitchingBeliefs:
        n, modes = self.model.n_states, len(self.model.mode_names)
        none = SwitchingBeliefs(np.empty((0, n)), np.empty((0, n, n)), np.empty((0, modes)))
        return SwitchingBeliefs(*map(np.concatenate, zip(none, *parts)))

    def _shown(self, answers: Answers) -> Beliefs | SwitchingBeliefs:
        states = answers.means, answers.covariances
        return SwitchingBeliefs(*states, answers.probs) if self.model.mode_names else Beliefs(*states)

    def to_dict(self, answers: Beliefs | SwitchingBeliefs) -> Columns:
        """What `extend` or `flush` gave, as the columns of `filter(...).to_dict()`."""
        columns = means_and_sds(self.model.states, answers.means, answers.covariances, {})
        if isinstance(answers, SwitchingBeliefs):
            return with_modes(self.model.mode_names, answers.probs, columns)
        return columns


def _as_beliefs(each: Iterable[Moments]) -> list[SwitchingBeliefs]:
    return [SwitchingBeliefs(mean[None], covariance[None], _NO_INPUTS) for mean, covariance in each]
