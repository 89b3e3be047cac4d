"""Finding a time that is spread over several columns, such as a date and an hour, or a year and a month."""

import re
from itertools import takewhile

from hidmark.data.cells import fold
from hidmark.data.joined import joined_name
from hidmark.data.times import sort_key
from hidmark.io.tables.frames import Tabular

#: From the coarsest unit to the finest. A date and a clock time are known by their cells, and the others by name.
_LAYOUTS = (
    ("date", "clock"),
    ("date", "hour", "minute", "second"),
    ("year", "month", "day", "clock"),
    ("year", "month", "day", "hour", "minute", "second"),
    ("year", "quarter"),
)
_NAMED_PARTS = ("quarter", "month", "hour", "minute", "second")


def finer_parts(table: Tabular, names: list[str], clocks: list[str]) -> list[str]:
    """Those of `names` that divide the times in `clocks`. They would otherwise pass for the ids of a panel."""
    parts = [name for name in names if name not in clocks and fold(name) in _NAMED_PARTS] if clocks else []
    return [name for name in parts if table.n_distinct(*clocks, name) > table.n_distinct(*clocks)]


def joined_time(table: Tabular, clocks: list[str]) -> str | None:
    """The name of the finest time that several of `clocks` give together, if it is written in a known way."""
    columns = {unit_of(table, name): name for name in reversed(clocks)}
    layouts = ([columns[unit] for unit in takewhile(columns.__contains__, layout)] for layout in _LAYOUTS)
    ranked = sorted((parts for parts in layouts if len(parts) > 1), key=lambda parts: -table.n_distinct(*parts))
    return next((name for name in map(joined_name, ranked) if sort_key(table.cell(0, name)) is not None), None)


def unit_of(table: Tabular, name: str) -> str:
    if not table.holds_dates(name):
        return fold(name)
    return "clock" if re.match(r"\s*\d\d?:", table.cell(0, name)) else "date"
