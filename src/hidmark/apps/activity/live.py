"""Recognising activities as the rows arrive."""

import warnings
from collections.abc import Hashable, Mapping, Sized

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.activity.clock import Resampler, clock_among, likely_unit, mean_wait, plain_unit, starts_again
from hidmark.apps.activity.features import HISTORY, REACH
from hidmark.apps.activity.interleaving import WearerWatch
from hidmark.apps.activity.recognizer import Recognizer, Sensitivity
from hidmark.apps.activity.recordings import read_times
from hidmark.apps.activity.sensors import FAULTS, NEIGHBOURHOOD, SensorWarning, off_scale
from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ModelError
from hidmark.results import label_array

_LONGEST_LAG = 3600


class TimeGoesBack(DataError):
    """A row's time goes too far back for a clock that was adjusted."""


class _Clock:
    """Resamples rows as they come. Unless their times are dates, the first few rows show the unit."""

    def __init__(self, model: Recognizer, name: str, watch: WearerWatch) -> None:
        self._model, self._name, self._resampler = model, name, Resampler(model.rate, len(model.columns))
        self._stamps: list[AnyArray] = []
        self._rows: list[AnyArray] = []
        self._unit: float | None = None
        self._first = 0.0  # a whole number stays one, since nanoseconds since 1970 do not fit a float
        self._latest = 0.0
        self._watch = watch

    def extend(self, stamps: AnyArray, unit: float | None, x: AnyArray, is_last: bool) -> tuple[FloatArray, AnyArray]:
        """The new even rows, and the places among all such of the rows that are now settled."""
        self._stamps += [stamps] if len(stamps) else []
        self._rows.append(x)
        if self._unit is None:
            self._first = self._stamps[0][0]
        times = np.concatenate([np.empty(0), *(part - self._first for part in self._stamps)])
        self._unit = self._unit or unit or self._find_unit(times, is_last)
        if self._unit is None:
            return x[:0], np.empty(0, np.int64)
        seconds, x = np.append(self._latest, times * self._unit), np.concatenate(self._rows)
        self._stamps, self._rows = [], []
        if starts_again(seconds[1:], seconds[:-1]).any():
            raise TimeGoesBack(f"{self._name!r} goes back to a time that has passed. Flush before another recording.")
        self._latest = seconds[-1]
        self._watch.extend(seconds[1:], x)
        rows, _, places = self._resampler.extend(seconds[1:], x, is_last)
        return rows, places

    def _find_unit(self, times: FloatArray, is_last: bool) -> float | None:
        wait, needed = mean_wait([times]), REACH * self._model.features.hop
        if wait is None:
            if np.count_nonzero(np.diff(times)) > 2:
                raise TimeGoesBack(f"{self._name!r} runs backwards. Give the rows in order of time.")
            if len(times) > 100 * needed:
                raise DataError(f"{self._name!r} has not advanced in {len(times):,} rows.")
            return 1.0 if is_last else None
        if len(times) < needed and not is_last:
            return None
        return plain_unit(self._name, np.concatenate(self._stamps), wait) or likely_unit(wait, self._model.rate)


class LiveRecognizer:
    """Labels one recording's rows in order, each `lag` seconds after it came. Memory stays constant.

    The features look ahead, so the lag is at least nine steps: 1.8 s at rates of 5 Hz and more. By default it is 15.
    Rows that have the column `time`, by default the model's, may come unevenly. For `sensitivity`, see `decode`.
    """

    def __init__(
        self, model: Recognizer, lag: float | None = None, *, sensitivity: Sensitivity = None, time: str | None = None
    ) -> None:
        step = model.features.hop / model.rate
        lag = 15 * step if lag is None else lag
        if not (REACH + 1) * step - 1e-9 <= lag <= max(_LONGEST_LAG, 100 * step):
            raise ModelError(f"lag is {lag!r}, but must be from {(REACH + 1) * step:.4g} to {_LONGEST_LAG} seconds.")
        self.model, self._smoothing = model, int(lag / step + 1e-6) - REACH - 1
        self._names, self._factors = label_array(model.activities), model.factors(sensitivity)
        self._time = model.time if time is None else time
        self._reset()

    def _reset(self) -> None:
        self._stream = self.model.stages.hmm.stream(lag=self._smoothing)
        self._clock: _Clock | None = None
        self._watch = WearerWatch(self.model.rate)
        self._rows = np.empty((0, len(self.model.columns)))
        self._scored = 0  # steps of `_rows`
        self._n_rows = 0  # even rows so far
        self._waiting = np.empty(0, np.int64)  # the step of each row that awaits its label
        self._decoded = 0  # steps
        self._was_outside: list[AnyArray] = []
        self._reported: set[tuple[int, int]] = set()

    def push(self, row: ArrayLike | Mapping[str, object]) -> list[Hashable]:
        """Add one row: its readings in order, or a dict by column. Return the labels that are now due."""
        return self.extend({name: [cell] for name, cell in row.items()} if isinstance(row, Mapping) else [row])

    def extend(self, rows: object) -> list[Hashable]:
        """Add an array or a frame of rows. Return the labels that are now due."""
        if isinstance(rows, Sized) and not len(rows):
            return []
        batch = Batch.of(rows)
        x = self.model.readings(batch)
        clock = clock_among(batch.names or (), self._time)
        if (self._n_rows or self._clock) and (clock is None) != (self._clock is None):
            raise DataError(f"Either every row of a recording has the column {self._time!r}, or none.")
        if clock is not None:
            self._clock = self._clock or _Clock(self.model, clock, self._watch)
            self._add(*self._clock.extend(*read_times(batch.with_index([clock]), clock), x, is_last=False))
        else:
            places = self._n_rows + np.arange(len(x))
            self._watch.extend(places / self.model.rate, x)
            self._add(x, places)
        return self._advance(len(self._rows) // self.model.features.hop - REACH)

    def flush(self) -> list[Hashable]:
        """End the recording, and return the remaining labels. Further rows begin another."""
        if self._clock is not None:
            self._add(*self._clock.extend(np.empty(0), None, self._rows[:0], is_last=True))
        labels = self._advance(-(-len(self._rows) // self.model.features.hop))
        labels += self._labels(self._stream.flush())
        self._reset()
        return labels

    def _add(self, rows: AnyArray, places: AnyArray) -> None:
        self._rows, self._n_rows = np.concatenate([self._rows, rows]), self._n_rows + len(rows)
        self._waiting = np.concatenate([self._waiting, places // self.model.features.hop])

    def _advance(self, stop: int) -> list[Hashable]:
        if stop <= self._scored:
            return []
        steps = self.model.describe(self._rows, self._scored, stop)
        outside = np.concatenate([*self._was_outside, steps.is_outside])
        self._was_outside = [outside[-NEIGHBOURHOOD:]]
        has_rows = steps.seen.copy()  # a gap in time is no fault of a sensor
        steps = self.model.without_faults(steps, off_scale(outside)[-len(steps.seen) :])
        if steps.faults.any():
            self._report(steps.faults[has_rows])
        self._scored = min(stop, HISTORY)
        self._rows = self._rows[(stop - self._scored) * self.model.features.hop :]
        return self._labels(self._stream.extend(self.model.scores(steps, self._factors)[:, self.model.stages.owners]))

    def _report(self, faults: AnyArray) -> None:
        """Each fault of each column, once."""
        found = set(zip(faults.nonzero()[1].tolist(), faults[faults.nonzero()].tolist())) - self._reported
        self._reported |= found
        for column, kind in sorted(found):
            name = self.model.features.sensed_columns[column]
            message = f"{name!r} is {FAULTS[kind]}, and is taken as missing while it is."
            warnings.warn(message, SensorWarning, stacklevel=4)

    def _labels(self, probs: FloatArray) -> list[Hashable]:
        count = np.searchsorted(self._waiting, self._decoded + len(probs))
        states = self.model.stages.pooled(probs).argmax(axis=1)[self._waiting[:count] - self._decoded]
        self._waiting, self._decoded = self._waiting[count:], self._decoded + len(probs)
        return self._names[states].tolist()
