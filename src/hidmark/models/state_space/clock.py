"""The times of a model in continuous time: those of its data, of the steps ahead, and of rows that come live."""

import math
from datetime import datetime
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.data.names import find_name
from hidmark.data.times import Moment, sort_key
from hidmark.errors import DataError, argument
from hidmark.models.base import Model

Time = float | np.datetime64
_DAY = np.timedelta64(1, "D")


def gaps(batch: Batch, name: str | None) -> FloatArray:
    if batch.times is None:
        advice = f"Give a table with the column {name!r}" if name else f"Name their column with {argument('time')}"
        raise DataError(f"The model is in continuous time, so it needs each row's time. {advice}.")
    return batch.gaps()


def with_times(given: Any, model: Model) -> Batch:
    """The rows to forecast or to draw: a Batch, a frame that may have just the times, or the bare times."""
    batch = Batch.of(given)
    if batch.times is not None or not batch.single:
        return batch
    if batch.names is None and (batch.n_columns > 1 or model.covariates):
        return batch
    names = batch.names or (model.time or "time",)
    by = model.by if model.by and find_name(model.by, names) is not None else None
    time = model.time or "time"
    if find_name(time, names) is None:
        return batch
    # A batch needs some column besides its keys.
    columns = [*map(batch.column, range(batch.n_columns)), np.zeros(batch.n_rows)]
    batch = Batch.from_frame(batch.with_values(columns, (*names, " ")), by, time)
    batch.single = len(batch) == 1
    return batch


def at_time(row: Any, cell: str, date_format: str | None) -> Batch:
    """One row of a table, with its time."""
    batch = Batch.of(row)
    batch.times = np.array([read_time(cell, date_format)])
    return batch


def with_unit_steps(batch: Batch, name: str | None) -> Batch:
    batch.time, batch.times = name, np.arange(float(batch.n_rows)) - batch.offsets[:-1].repeat(batch.lengths)
    return batch


def gaps_ahead(batch: Batch, past: FloatArray, future: Batch | None, ahead: Batch) -> FloatArray:
    """Those that the `future` has, if it has times. Otherwise the median of the `past` ones, or one unit."""
    if future is None or future.times is None:
        return np.full(ahead.n_rows, np.median(past[past > 0]) if past.any() else 1.0)
    own = future.gaps()
    for last, first in zip(batch.offsets[1:] - 1, future.offsets[:-1]):
        own[first] = gap_between(time_column(batch)[last], future.times[first])
    return own


def time_column(batch: Batch) -> AnyArray:
    return np.asarray(batch.times)


def read_time(cell: Any, date_format: str | None = None) -> Time:
    """One row's time. Alone, a cell cannot show which way round its day and month are."""
    if isinstance(cell, str) and isinstance(moment := sort_key(cell, date_format), Moment | datetime):
        if isinstance(moment, Moment) and moment.certain() is None:
            raise DataError(f"The time {cell!r} can be read in several ways. Give dates, or a date format.")
        cell = moment.certain() if isinstance(moment, Moment) else moment
    if isinstance(cell, float | int | np.float32 | np.int64 | np.int32) and math.isfinite(cell):
        return float(cell)
    if type(cell) is datetime and cell.tzinfo is None:
        return np.datetime64(cell)
    if isinstance(cell, np.datetime64) and cell == cell:
        return cell
    times, fault = Batch.of({"time": [cell]}).read_times(0)
    if fault:
        raise DataError(fault)
    return times[0]


def time_of(row: Any, name: str | None) -> Any:
    """The cell of a dict that holds its time."""
    if name in row:
        return row[name]
    keys = list(row.keys())
    if name is None or (place := find_name(name, list(map(str, keys)))) is None:
        column = f", or in the column {name!r}" if name else ""
        raise DataError(f"The model is in continuous time, so each row needs its time: as time={column}.")
    return row[keys[place]]


def gap_between(earlier: Time, later: Time) -> float:
    if isinstance(earlier, float) != isinstance(later, float):
        raise DataError(f"The times {earlier} and {later} must both be numbers, or both be dates.")
    gap: Any = later - earlier  # type: ignore[operator]
    gap = gap if isinstance(gap, float) else float(gap / _DAY)
    if not 0 <= gap < math.inf:
        raise DataError(f"The time {later} must not come before {earlier}, that of the latest row.")
    return gap
