"""A time that is spread over several columns, such as a date and an hour, or a year and a month."""

import calendar
import re

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import factorize
from hidmark.data.cells import fold
from hidmark.errors import DataError
from hidmark.io.tables.frames import Tabular
from hidmark.io.tables.reading import SYMBOLS, WORDS

#: From the coarsest unit to the finest. A date and a clock time are known by their cells, and the others by name.
_FROM_DATE = ("date", "hour", "clock", "minute")
_FROM_YEAR = ("year", "quarter", "month", "day", *_FROM_DATE[1:])
_NAMED_PARTS = ("quarter", "month", "hour", "minute")
_ORDINALS = {fold(name): number for number, name in enumerate(calendar.month_abbr) if name}
_ORDINALS |= {f"q{number}": number for number in range(1, 5)}


def finer_parts(table: Tabular, names: list[str], clocks: list[str]) -> list[str]:
    """Those of `names` that divide the times in `clocks`. They would otherwise pass for the ids of a panel."""
    parts = [name for name in names if name not in clocks and fold(name) in _NAMED_PARTS] if clocks else []
    return [name for name in parts if table.n_distinct(*clocks, name) > table.n_distinct(*clocks)]


def check_order(table: Tabular, clocks: list[str], by: str | None) -> None:
    """No one column can sort these rows, so the file must have them in order."""
    units = {_unit(table, name): name for name in reversed(clocks)}
    used = _FROM_DATE if "date" in units else _FROM_YEAR
    parts = [units[unit] for unit in used if unit in units]
    if used[0] not in units or len(parts) < 2 or table.n_distinct(*parts, *filter(None, [by])) < table.n_rows:
        return
    try:
        keys = [_ranks(table, name) for name in reversed(parts)]
    except DataError:  # times that are spelled in no known way show no order
        return
    sequence = factorize(table.column(by, WORDS))[1] if by else np.zeros(table.n_rows, np.int64)
    order = np.lexsort([*keys, sequence])
    early = order[:-1][(np.diff(order) < 0) & (np.diff(sequence[order]) == 0)]
    if len(early):
        raise DataError(
            f"{' and '.join(map(repr, parts))} together give the time, but row {table.row_number(int(early.min()))} "
            f"is earlier than a row above it. Sort the rows, or join those columns into one. To take the rows as "
            f"they come, give {table.option('time', '')}."
        )


def _unit(table: Tabular, name: str) -> str:
    if not table.holds_dates(name):
        return fold(name)
    return "clock" if re.match(r"\d\d?:", table.cell(0, name)) else "date"


def _ranks(table: Tabular, name: str) -> AnyArray:
    values = table.times(name) if table.holds_dates(name) else table.column(name, SYMBOLS)
    if values.dtype.kind != "O":
        return values
    numbers = {cell: _ORDINALS.get(fold(cell or "")[:3]) for cell in set(values.tolist())}
    if None in numbers.values():
        raise DataError(f"The column {name!r} has a cell that names no month or quarter.")
    return np.array([numbers[cell] for cell in values.tolist()])
