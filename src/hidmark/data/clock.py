"""The times of rows that come one at a time."""

import math
from datetime import datetime
from typing import Any

import numpy as np

from hidmark.data.batch import Batch
from hidmark.data.names import find_name
from hidmark.data.offsets import zone_behind
from hidmark.data.times import Moment, in_utc, period_start, sort_key
from hidmark.errors import DataError, file_argument

Time = float | np.datetime64
_DAY = np.timedelta64(1, "D")


def at_time(row: object, cell: str, date_format: str | None) -> Batch:
    """One row of a table, with its time."""
    batch = Batch.of(row)
    batch.times, batch.zone = np.array([read_time(cell, date_format)]), zone_behind(lambda _: cell, 1)
    return batch


def read_time(cell: object, date_format: str | None = None) -> Time:
    """One row's time. Alone, a cell cannot show which way round its day and month are."""
    if isinstance(cell, str) and (period := period_start(cell)):
        cell = period
    if isinstance(cell, str) and isinstance(moment := sort_key(cell, date_format), Moment | datetime):
        if isinstance(moment, Moment) and moment.certain() is None:
            advice = f"a date format, as in {file_argument('date_format', '%d/%m/%Y')}"
            raise DataError(f"The time {cell!r} can be read in several ways. Give dates, or {advice}.")
        cell = moment.certain() if isinstance(moment, Moment) else moment
    if isinstance(cell, float | int | np.float32 | np.int64 | np.int32) and math.isfinite(cell):
        return float(cell)
    if isinstance(cell, datetime) and cell == cell:
        return np.datetime64(in_utc(cell))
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
