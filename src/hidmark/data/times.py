"""Reading times, however they are spelled."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import takewhile
from numbers import Real
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.cells import read_numbers
from hidmark.errors import DataError, file_argument
from hidmark.runtime.database import connect, sql_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOOKS_LIKE_TIME = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?:[ T,].*)?|\d{{4}}[-/]\d\d?|\d\d?[-/]\d{{4}}"
    rf"|-?\d+ days?,? \+?\d\d?:\d\d.*|[01] days|\d\d?:\d\d.*|\d{{4}}[- ]?[qw]\d\d?|q\d[- ]?\d{{4}}"
    rf"|(?:[a-z]+,? )?(?:\d\d?[-. ]+)?{_MONTH}[-, ]+\d.*|\d{{4}}-{_MONTH}(?:-\d.*)?",
    re.IGNORECASE,
)
_DATES = [f"%Y{mark}%m{mark}%d" for mark in "-/."]
_DATES += [
    mark.join((*order, year)) for mark in "/.-" for year in ("%y", "%Y") for order in (("%d", "%m"), ("%m", "%d"))
]
_DATES += [
    f"{day}{date}"
    for day in ("", "%a, ", "%A, ")
    for month in ("%b", "%B")
    for date in (f"%d {month} %Y", f"{month} %d, %Y")
]
_DATES += ["%d-%b-%y", "%d-%b-%Y", "%Y-%b-%d", "%Y-%B-%d", "%b %d %Y", "%B %d %Y"]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DATES, "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%Y-%b", "%Y-%B", *_CLOCKS]
_FORMATS += [f"{date} {clock}" for date in _DATES for clock in _CLOCKS]
_PERIOD = re.compile(r"(?:q(\d)[- ]?)?(\d{4})(?:[- ]?[qw](\d\d?))?", re.IGNORECASE)
#: As pandas and Python write a length of time.
_DURATION = re.compile(r"(?=.)(?:(-?\d+) days?,? ?)?(?:\+?(\d+):(\d\d):(\d\d(?:\.\d+)?))?")
_MARKS = re.compile(r"[-/.,:]")
_CENTURY = timedelta(36525)
# Between these, a change of zone cannot leave the calendar.
_EARLIEST, _LATEST = datetime.min + timedelta(1), datetime.max - timedelta(1)


def looks_like_time(text: str) -> bool:
    return _LOOKS_LIKE_TIME.fullmatch(text.strip()) is not None


def counts_days(text: str) -> bool:
    """Whether it is such as "14 days", which is a time only in a column that is named as the time."""
    return "day" in text and _DURATION.fullmatch(text.strip()) is not None


def is_iso(text: str) -> bool:
    return re.match(r"\d{4}-\d\d?-\d", text) is not None


def iso_in_sql(text: str) -> str:
    """The expression for ISO dates as microseconds in UTC, with NULL for other text."""
    return f"try(epoch_us(try_cast({text} AS TIMESTAMPTZ)))"


class Moment:
    """One time, under each format that fits it. It is before another only if every format that both fit says so."""

    def __init__(self, readings: dict[str, datetime]) -> None:
        self._readings = readings

    def certain(self) -> datetime | None:
        """The time, if all the formats agree on it."""
        first, *others = set(self._readings.values())
        return None if others else first

    def _steps_to(self, other: "Moment") -> list[timedelta]:
        shared = (name for name in self._readings if name in other._readings)
        return [_shortest(other._readings[name] - self._readings[name], name) for name in shared]

    def __lt__(self, other: "Moment") -> bool:
        return min(self._steps_to(other), default=timedelta(0)) > timedelta(0)

    def __le__(self, other: "Moment") -> bool:
        return min(self._steps_to(other), default=timedelta(-1)) >= timedelta(0)


def _shortest(step: timedelta, date_format: str) -> timedelta:
    """A clock starts again each day, and a year of two digits each century."""
    cycle = timedelta(1) if date_format in _CLOCKS else _CENTURY if "%y" in date_format else None
    return step if cycle is None else (step + cycle / 2) % cycle - cycle / 2


def sort_key(cell: str, date_format: str | None = None) -> Any:
    """A single time as a float, a naive datetime or a Moment, to compare with others of that type; or else None."""
    cell = " ".join(cell.split())
    if date_format is None:
        with suppress(ValueError):
            return float(cell)
        with suppress(ValueError):
            return in_utc(datetime.fromisoformat(cell))
        if period := _PERIOD.fullmatch(cell):
            return float(_period_number(period))
        if "day" in cell and (duration := _DURATION.fullmatch(cell)):
            with suppress(OverflowError):
                return datetime(1970, 1, 1) + timedelta(microseconds=_microseconds(duration))
    readings = {}
    for name in _formats_like(cell, date_format) if date_format or looks_like_time(cell) else ():
        with suppress(ValueError, OverflowError, re.error):
            readings[name] = in_utc(datetime.strptime(cell, name))
    return Moment(readings) if readings else None


def in_utc(moment: datetime) -> datetime:
    if moment.tzinfo is None:
        return moment
    return min(max(moment.replace(tzinfo=None), _EARLIEST), _LATEST) - (moment.utcoffset() or timedelta(0))


def as_times(
    column: AnyArray,
    locate: Callable[[int], str],
    date_format: str | None = None,
    elapsed: bool = False,
    from_file: bool = False,
) -> AnyArray:
    """A column's times: numbers as they are, and dates or clock times as datetime64, in UTC if they have zones.

    Day and month may be either way round. If the rows' order depends on it, that is an error unless `date_format`
    says. If only the gaps do, the result is the rows' ranks; or, if true `elapsed` times are needed, an error too.
    Messages offer `date_format` only if the column is `from_file`.
    """
    if column.dtype.kind not in "OUST":
        return column
    cells = column.tolist()
    for row, cell in enumerate(cells):
        if cell is None or (type(cell) is str and not cell.strip()):
            raise DataError(f"{locate(row)} is empty, but each row needs its time.")
    if not isinstance(cells[0], str):
        return _times_of_objects(column, locate, elapsed)
    if date_format is None and (durations := _as_durations(cells, locate)) is not None:
        return durations
    if date_format is None and not looks_like_time(cells[0]):
        return np.asarray(read_numbers(column, locate, required=True, from_file=from_file))
    cells = [" ".join(str(cell).split()) for cell in cells]
    if date_format is None and len(periods := _leading_matches(_PERIOD, cells)) == len(cells):
        return _times_of_periods(periods)
    advice = f"Say how, as in {file_argument('date_format', '%d/%m/%Y')}." if from_file else "Convert them to dates."
    readings = _readings(cells, date_format)
    whole = [_as_dates(np.asarray(times), name) for name, times in readings.items() if not np.ma.is_masked(times)]
    if not whole:
        row = int(np.ma.getmaskarray(min(readings.values(), key=np.ma.count_masked)).argmax()) if readings else 0
        raise DataError(f"{locate(row)} is {cells[row]!r}, which does not fit the way the times are written. {advice}")
    if all((times == whole[0]).all() for times in whole[1:]):
        return whole[0]
    first, *others = whole if elapsed else [np.unique(times, return_inverse=True)[1] for times in whole]
    differing = np.any([other != first for other in others], axis=0)
    if differing.any():
        row = int(differing.argmax())
        raise DataError(
            f"{locate(row)} is {cells[row]!r}, which could be written with the day or the month first, and the "
            f"{'gaps between the rows depend' if elapsed else 'order of the rows depends'} on it. {advice}"
        )
    return first


def plain_times(times: AnyArray) -> AnyArray:
    """What `as_times` gave, as float64 or datetime64[us]. Numbers such as 20240131 or 202401 are dates."""
    if times.dtype.kind in "Mm":
        return (times + np.datetime64(0, "us") if times.dtype.kind == "m" else times).astype("datetime64[us]")
    numbers = times.astype(np.float64)
    for digits in (1e4, 1e2):
        if 1800 * digits < numbers.min() and numbers.max() < 2200 * digits and not (numbers % 1).any():
            year, month, day = np.unravel_index((numbers * (1e4 / digits)).astype(np.int64), (2200, 100, 100))
            months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
            dates = months + (day - (digits == 1e4)).astype("timedelta64[D]")
            if ((month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)).all():
                return dates.astype("datetime64[us]")
    return numbers


def _times_of_objects(column: AnyArray, locate: Callable[[int], str], elapsed: bool) -> AnyArray:
    """Python's dates and times, pandas' periods, decimals, or anything else that can be sorted."""
    try:
        distinct, ranks = np.unique(column, return_inverse=True)
    except TypeError:
        raise DataError(f"{locate(0)} begins a column of times whose types differ, so they have no order.") from None
    cells = [cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell for cell in distinct.tolist()]
    cells = [datetime.combine(date(1900, 1, 1), cell) if isinstance(cell, time) else cell for cell in cells]
    if all(isinstance(cell, date) for cell in cells):
        times = np.array([in_utc(cell) if isinstance(cell, datetime) else cell for cell in cells], "datetime64[us]")
    elif all(isinstance(cell, timedelta) for cell in cells):
        times = np.array(cells, "timedelta64[us]")
    elif all(isinstance(cell, Real | Decimal) for cell in cells):
        times = np.array([cell if isinstance(cell, int) else float(cell) for cell in cells])
    elif elapsed:
        raise DataError(f"{locate(0)} is {column[0]!r}, which is neither a number nor a date.")
    else:
        return ranks
    return times[ranks]


def _leading_matches(pattern: re.Pattern[str], cells: list[object]) -> list[re.Match[str]]:
    return list(filter(None, takewhile(bool, (pattern.fullmatch(str(cell).strip()) for cell in cells))))


def _as_durations(cells: list[object], locate: Callable[[int], str]) -> AnyArray | None:
    """None unless the cells are lengths of time, some of which count days or over 23 hours, as no clock does."""
    durations = _leading_matches(_DURATION, cells)
    if not any(own[1] or int(own[2]) > 23 for own in durations):
        return None
    if (row := len(durations)) < len(cells):
        raise DataError(f"{locate(row)} is {cells[row]!r}, but the rows before it have lengths of time.")
    with suppress(OverflowError):
        return np.array(list(map(_microseconds, durations)), np.int64).astype("timedelta64[us]")
    return None


def _microseconds(duration: re.Match[str]) -> int:
    days, hours, minutes, seconds = duration.groups("0")
    return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60_000_000 + round(float(seconds) * 1e6)


def _period_number(period: re.Match[str]) -> int:
    return 54 * int(period[2]) + int(period[1] or period[3] or 0)


def _times_of_periods(periods: list[re.Match[str]]) -> AnyArray:
    """The first day of each quarter or ISO week. Weeks that are numbered in another way are only counted."""
    with suppress(ValueError):
        return np.array(list(map(_first_day, periods)), "datetime64[us]")
    return np.array(list(map(_period_number, periods)))


def _first_day(period: re.Match[str]) -> date:
    year, number = int(period[2]), int(period[1] or period[3] or 1)
    return date.fromisocalendar(year, number, 1) if "w" in period[0].lower() else date(year, 3 * number - 2, 1)


def period_start(cell: str) -> date | None:
    """The first day of a quarter or a week, such as 2024Q3; None for any other time."""
    period = _PERIOD.fullmatch(cell)
    with suppress(ValueError):
        return _first_day(period) if period and not cell.isdecimal() else None
    return None


def _as_dates(microseconds: AnyArray, date_format: str) -> AnyArray:
    times = microseconds.astype("datetime64[us]")
    return _in_one_century(times) if "%y" in date_format else times


def _in_one_century(times: AnyArray) -> AnyArray:
    """Years of two digits, placed so that they span as little time as they can, and end before 2050."""
    months = times.astype("datetime64[M]")
    years = months.astype(np.int64) // 12 + 1970
    present = np.unique(years % 100)
    gaps = np.diff(present, prepend=present[-1] - 100)
    openings = present[gaps == gaps.max()]
    # A whole century has no gap to show where it begins, but the rows' order does.
    earliest = years[0 if np.sign(np.diff(times).astype(np.int64)).sum() >= 0 else -1] % 100
    opening = earliest if earliest in openings else openings[0]
    placed = opening + (years - opening) % 100
    placed += (2049 - placed.max()) // 100 * 100
    return (months + 12 * (placed - years)).astype("datetime64[us]") + (times - months)


def _readings(cells: list[str], date_format: str | None) -> Mapping[str, AnyArray]:
    """The cells as microseconds, masked where they fail, under each format that could fit the first of them."""
    import duckdb

    if date_format is None and is_iso(cells[0]):
        parsers = {"ISO": iso_in_sql("cell")}
    else:
        parsers = {name: _format_in_sql(name) for name in _formats_like(cells[0], date_format)}
    if not parsers:
        return {}
    columns = ", ".join(f"{parser} AS t{index}" for index, parser in enumerate(parsers.values()))
    split = f"SELECT unnest(string_split({sql_text(chr(10).join(cells))}, chr(10))) AS cell"
    with connect() as database:
        try:
            return dict(zip(parsers, database.sql(f"SELECT {columns} FROM ({split})").fetchnumpy().values()))
        except (duckdb.InvalidInputException, duckdb.NotImplementedException) as error:
            raise DataError(f"The date format {date_format!r} is not valid: {error}") from None


def _format_in_sql(date_format: str) -> str:
    """A day's last hour may end at 24:00, as in ISO dates."""
    parsed = f"try_strptime(replace(cell, ' 24:00', ' 00:00'), {sql_text(date_format)})"
    return f"try(epoch_us({parsed} + to_days(contains(cell, ' 24:00')::INTEGER)))"


def _formats_like(cell: str, date_format: str | None) -> tuple[str, ...]:
    """The formats that fit a time of this shape, whatever its digits are. The caller's need not give the clock's."""
    if date_format:
        lacks_clock = ":" in cell and not re.search("%-?[HIXTc]", date_format)
        return (date_format, *(f"{date_format} {clock}" for clock in _CLOCKS if lacks_clock))
    return _formats_that_fit(re.sub(r"\d+", lambda digits: "2001" if len(digits[0]) > 2 else "01", cell[:100]))


@lru_cache(maxsize=1024)
def _formats_that_fit(cell: str) -> tuple[str, ...]:
    # Trying a format means compiling it, so those with other punctuation are set aside first.
    marks = _MARKS.findall(cell)
    return tuple(name for name in _FORMATS if _MARKS.findall(name) == marks and _fits(cell, name))


def _fits(cell: str, date_format: str) -> bool:
    try:
        datetime.strptime(cell, date_format)
    except ValueError:
        return False
    return True
