"""A table as recordings: split by id, put in order of time, and resampled."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hidmark.apps.activity.clock import (
    MOST_STRETCH,
    Resampled,
    Resampler,
    is_among,
    likely_unit,
    mean_wait,
    measured_order,
    named_as_times,
    plain_unit,
    starts_again,
)
from hidmark.apps.activity.interleaving import check_one_wearer
from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing
from hidmark.data.frames import index_levels
from hidmark.data.times import as_times
from hidmark.errors import DataError, argument

#: A rate that the caller gives for decoding overrules times that differ from it by more than this factor.
_DISAGREEMENT = 1.5
_ROWS_FOR_RATE = 5000


@dataclass(frozen=True)
class Recordings:
    """A batch without its time column.

    Parameters
    ----------
    times : each row's, from its recording's first; None if the rows are evenly spaced
    wait : the usual time between rows
    unit : the seconds in a unit of `times`, if that is known
    """

    batch: Batch
    times: FloatArray | None = None
    wait: float = 1.0
    unit: float | None = None

    @classmethod
    def of(cls, data: object, by: str | None, time: str | None, optional: bool = False) -> "Recordings":
        """With `optional`, the data need not have the columns `by` and `time`."""
        if isinstance(data, Recordings):
            return data
        batch = Batch.of(data).with_index([by, time])
        if by and (not optional or (batch.single and is_among(by, batch.names or ()))):
            batch = Batch.from_frame(batch, by)
        if not time or (optional and not is_among(time, batch.names or ())):
            return cls(batch)
        stamps, unit = read_times(batch, time)
        parts = np.split(stamps, batch.offsets[1:-1])
        orders = list(map(measured_order, parts))
        batch = _reordered(batch.without([time]), orders)
        batch.time = time
        parts = [part if order is None else part[order] for part, order in zip(parts, orders)]
        # Whole numbers are subtracted first, since nanoseconds since 1970 do not fit a float.
        times = [(part - part[0]).astype(np.float64) for part in parts]
        if (wait := mean_wait(times)) is None:
            return cls(batch)
        unit = unit or plain_unit(time, stamps, wait)
        return cls(batch, np.concatenate(times), wait, unit)

    @property
    def rate(self) -> float | None:
        """Rows per second, if the times show it."""
        return None if self.unit is None else _rate_of(self.wait * self.unit)

    @property
    def seconds(self) -> FloatArray:
        assert self.times is not None and self.unit == 1, "the recordings are not timed"
        return self.times

    def timed(self, rate: float, insist: bool = False) -> Self:
        """With times in seconds, given that there are about `rate` rows in one. `insist` overrules the times."""
        if self.times is None:
            steps = np.arange(self.batch.n_rows) - np.repeat(self.batch.offsets[:-1], self.batch.lengths)
            return replace(self, times=steps / rate, wait=1 / rate, unit=1.0)
        unit = self.unit or likely_unit(self.wait, rate)
        if insist and not _agree(1 / (self.wait * unit), rate):
            unit = 1 / (self.wait * rate)
        seconds = self.times * unit
        is_new = starts_again(seconds[1:], seconds[:-1])
        is_new[self.batch.offsets[1:-1] - 1] = False
        if is_new.any():
            raise DataError(
                f"{self.batch.locate(int(is_new.argmax()) + 1)} goes back to a time that has passed. "
                f"If the table holds several recordings, name their id column with {argument('by')}."
            )
        return replace(self, times=seconds, wait=self.wait * unit, unit=1.0)

    def resampled(self, x: AnyArray, rate: float) -> list[Resampled]:
        """Each recording's rows of `x` at an even `rate`. The recordings must be `timed`."""
        if self.wait * rate > MOST_STRETCH:
            raise DataError(f"{1 / self.wait:.3g} rows a second are too few for a model of {rate:g}.")
        parts = []
        for first, stop in zip(self.batch.offsets.tolist(), self.batch.offsets[1:].tolist()):
            seconds, rows = self.seconds[first:stop], np.arange(stop - first)
            check_one_wearer(seconds, x[first:stop], rate)
            if np.abs(seconds * rate - rows).max() < 0.1:
                parts.append(Resampled(x[first:stop], rows, rows))
                continue
            parts.append(Resampler(rate, x.shape[1]).extend(seconds, x[first:stop], is_last=True))
        return parts


def unknown_rate() -> DataError:
    return DataError(
        f"Say how many rows there are in a second, with {argument('rate')}; "
        f"or name a column of seconds or dates, with {argument('time')}."
    )


def other_rate(batch: Batch, expected: float) -> float | None:
    """The rate that an index of dates, or a column that is named as a time, plainly shows, if it is not `expected`."""
    opening = slice(min(batch.lengths[0], _ROWS_FOR_RATE))
    columns = {} if batch.index is None or batch.rows is not None else index_levels(batch.index[opening])
    columns |= {name: batch.column(batch.index_of(name))[opening] for name in named_as_times(batch.names or ())}
    for name in named_as_times(list(columns)):
        with suppress(DataError):
            stamps, unit = read_times(Batch.of({name: columns[name]}), name)
            wait = mean_wait([(stamps - stamps[0]).astype(np.float64)])
            if wait and (unit := unit or plain_unit(name, stamps, wait)):
                return None if _agree(1 / (wait * unit), expected) else _rate_of(wait * unit)
    return None


def _rate_of(seconds_apart: float) -> float:
    return float(f"{1 / seconds_apart:.3g}")


def _agree(rate: float, other: float) -> bool:
    return 1 / _DISAGREEMENT < rate / other < _DISAGREEMENT


def read_times(batch: Batch, name: str) -> tuple[AnyArray, float | None]:
    """A column as numbers, and the seconds in their unit if it holds dates or durations."""
    index = batch.index_of(name)
    column = batch.column(index)
    wrong = ~np.isfinite(column) if column.dtype.kind == "f" else is_missing(column)
    if wrong.any():
        raise DataError(
            f"{batch.locate(int(wrong.argmax()), index)} is empty or infinite, but each row needs its time."
        )
    times = as_times(column, lambda row: batch.locate(row, index))
    if times.dtype.kind in "Mm":
        return times.astype(f"{times.dtype.kind}8[us]").astype(np.int64), 1e-6
    return times.astype(np.float64 if times.dtype.kind == "f" else np.int64), None


def _reordered(batch: Batch, orders: list[AnyArray | None]) -> Batch:
    if all(order is None for order in orders):
        return copy.copy(batch)
    parts = zip(batch.offsets, batch.lengths, orders)
    rows = np.concatenate([first + (np.arange(length) if order is None else order) for first, length, order in parts])
    result = batch.with_values([batch.column(index)[rows] for index in range(batch.n_columns)], batch.names)
    result.rows = rows if batch.rows is None else batch.rows[rows]
    return result


def finite_numbers(batch: Batch) -> AnyArray:
    x = batch.numbers()
    if np.isinf(x).any():
        raise DataError(f"{batch.locate(*np.argwhere(np.isinf(x))[0])} is infinite. Leave it empty if it is missing.")
    return x
