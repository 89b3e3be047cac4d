"""Putting a column of times in order, however they are spelled."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.cells import read_numbers
from hidmark.errors import DataError
from hidmark.runtime.database import connect, sql_text

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOOKS_LIKE_TIME = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?:[ T,].*)?|\d{{4}}[-/]\d\d?|\d\d?[-/]\d{{4}}"
    rf"|\d\d?:\d\d.*|\d{{4}}[- ]?[qw]\d\d?|q\d[- ]?\d{{4}}"
    rf"|(?:[a-z]+,? )?(?:\d\d?[-. ]+)?{_MONTH}[-, ]+\d.*",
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
_DATES += ["%d-%b-%y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y"]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"]
_FORMATS = [*_DATES, "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", *_CLOCKS]
_FORMATS += [f"{date} {clock}" for date in _DATES for clock in _CLOCKS]
_PERIOD = re.compile(r"(?:q(\d)[- ]?)?(\d{4})(?:[- ]?[qw](\d\d?))?", re.IGNORECASE)


def looks_like_time(text: str) -> bool:
    return _LOOKS_LIKE_TIME.fullmatch(text.strip()) is not None


def sort_key(cell: str) -> Any:
    """A single time as a number or a naive datetime, if it is one on its face; otherwise None."""
    with suppress(ValueError):
        return float(cell)
    with suppress(ValueError):
        time = datetime.fromisoformat(cell)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return None


def as_times(column: AnyArray, locate: Callable[[int], str], date_format: str | None = None) -> AnyArray:
    """Values that sort as the times in `column` do. Text is parsed; where day and month could be either way round
    and the order depends on it, that is an error unless `date_format` says."""
    if column.dtype.kind not in "OUST":
        return column
    for row, cell in enumerate(column.tolist()):
        if cell is None or cell == "":
            raise DataError(f"{locate(row)} is empty, but each row needs its time.")
    first = column[0]
    if not isinstance(first, str):
        return np.unique(column, return_inverse=True)[1]
    if date_format is None and not looks_like_time(first):
        return np.asarray(read_numbers(column, locate, required=True))
    cells = [" ".join(str(cell).split()) for cell in column.tolist()]
    if date_format is None and _PERIOD.fullmatch(cells[0]) and all(periods := list(map(_PERIOD.fullmatch, cells))):
        return np.array([100 * int(found[2]) + int(found[1] or found[3] or 0) for found in periods if found])
    readings = _readings(cells, date_format)
    whole = [times for times in readings if not np.ma.is_masked(times)]
    if not whole:
        row = int(np.ma.getmaskarray(min(readings, key=np.ma.count_masked)).argmax()) if readings else 0
        raise DataError(f"{locate(row)} is {cells[row]!r}, which is not a time like the others. Give --date-format.")
    ranks = [np.unique(np.asarray(times), return_inverse=True)[1] for times in whole]
    for other in ranks[1:]:
        if (other != ranks[0]).any():
            row = int((other != ranks[0]).argmax())
            raise DataError(
                f"{locate(row)} is {cells[row]!r}, which could have the day or the month first, and the order of the "
                "rows depends on it. Say which, as in --date-format %d/%m/%Y."
            )
    return ranks[0]


def _readings(cells: list[str], date_format: str | None) -> list[Any]:
    """The cells as microseconds, masked where they fail, under each format that fits the first of them."""
    import duckdb

    with connect() as database:
        if date_format is None and re.match(r"\d{4}-\d\d?-\d", cells[0]):
            parsers = ["try_cast(cell AS TIMESTAMPTZ)"]
        else:
            formats = [date_format] if date_format else [name for name in _FORMATS if _fits(cells[0], name)]
            parsers = [f"try_strptime(cell, {sql_text(name)})" for name in formats]
        if not parsers:
            return []
        columns = ", ".join(f"epoch_us({parser}) AS t{index}" for index, parser in enumerate(parsers))
        split = f"SELECT unnest(string_split({sql_text(chr(10).join(cells))}, chr(10))) AS cell"
        try:
            return list(database.sql(f"SELECT {columns} FROM ({split})").fetchnumpy().values())
        except duckdb.InvalidInputException as error:
            raise DataError(f"The date format {date_format!r} is not valid: {error}") from None


def _fits(cell: str, date_format: str) -> bool:
    try:
        datetime.strptime(cell, date_format)
    except ValueError:
        return False
    return True
