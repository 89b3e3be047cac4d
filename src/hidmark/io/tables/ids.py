"""Finding the column that tells a table's sequences apart."""

import re
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.data.batch import MOST_REPEATS, factorize
from hidmark.data.cells import fold, is_missing
from hidmark.data.joined import joined_name
from hidmark.errors import DataError
from hidmark.io.tables.frames import Tabular
from hidmark.io.tables.reading import SYMBOLS, WORDS

_OWNERS = "subject|subj|participant|patient|user|customer|client|respondent|household|individual"
_ID_NAME = re.compile(
    rf"(.*[ _.-])?(id|uuid)|({_OWNERS})[ _.-]?(id|no|nr|num|number)?|session|sequence|seq|track|mrn|ptid|usubjid"
)
_CAMEL_ID = re.compile(r".*[a-z]I[dD]")
#: These name an id only if its values come in runs; and those, only if there are many runs.
_GROUP_NAME = re.compile(r"series|animal|trial|run|episode|recording|(.*[ _.-])?identifier")
_CODE_NAME = re.compile(r".*(id|num|number|no|nr|code|key)")
#: As in RecNo or chart_number, but not in casino.
_NUMBER_NAME = re.compile(r".*([a-z](No|Nr)|(?i:[ _.-](no|nr)|num|number))\.?")
#: Fewer rows than this could rise steadily, or all differ, by chance.
CONVINCING = 12
#: An id of two columns is sought among so many.
_MOST_PAIRED = 8


class Choice(NamedTuple):
    """A column that was given a role, and why."""

    name: str
    reason: str


def is_named_as_id(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(fold(name)) or _CAMEL_ID.fullmatch(name.strip()))


def codes_of(table: Tabular, name: str) -> IntArray:
    """A number for each distinct cell, counted in order of first appearance."""
    return factorize(table.column(name, WORDS))[1]


def tells_rows_apart(table: Tabular, *names: str | None) -> bool:
    """Whether few of the rows have the same cells in these columns as an earlier row."""
    return table.n_rows - table.n_distinct(*filter(None, names)) <= MOST_REPEATS * table.n_rows


def find_id(table: Tabular, candidates: list[str], clocks: list[str], elapsed: list[str]) -> Choice | None:
    """The id among `candidates`, given the `clocks`, and the `elapsed` columns that are times only if they rise."""
    named = _named_ids(table, candidates)
    if telling := [name for name in named if clocks and tells_rows_apart(table, name, *clocks)]:
        return Choice(_only(table, telling), "it is named as one")
    if not named and (members := _members_of_panel(table, candidates, clocks or elapsed[:1])):
        return Choice(_only(table, members), "it tells apart the rows of one time")
    if pair := _pair_in_panel(table, candidates, clocks, named):
        return Choice(pair, "together those columns tell apart the rows of one time")
    if named:
        return Choice(_only(table, named), "it is named as one")
    if found := _id_in_runs(table, candidates, clocks, elapsed):
        return found
    # Prices and sizes recur too, so the name must say that it is a number.
    codes = _repeating(table, [name for name in candidates if clocks and _NUMBER_NAME.fullmatch(name.strip())])
    recurring = [name for name in codes if _holds_codes(table, name) and tells_rows_apart(table, name, *clocks)]
    return Choice(_only(table, recurring), "it holds long numbers that recur") if recurring else None


def _only(table: Tabular, found: list[str]) -> str:
    """Columns that group the rows alike, such as a shop's name and its size, are as good as each other."""
    if any((codes_of(table, name) != codes_of(table, found[0])).any() for name in found[1:]):
        raise DataError(
            f"Any of {', '.join(map(repr, found))} could tell the sequences apart. Choose with {table.option('by')}."
        )
    return found[0]


def _repeating(table: Tabular, names: list[str]) -> dict[str, int]:
    """Those whose values stand in two rows or more on average, and how many values each has."""
    return {name: size for name in names if 2 * (size := table.n_distinct(name)) <= table.n_rows}


def _named_ids(table: Tabular, candidates: list[str]) -> list[str]:
    sizes = _repeating(table, list(filter(is_named_as_id, candidates)))
    return [name for name, size in sizes.items() if size > 1] or list(sizes)


def _members_of_panel(table: Tabular, candidates: list[str], clocks: list[str]) -> list[str]:
    """Their values each turn up at a good share of the times."""
    if not clocks or table.n_rows < 1.5 * (n_times := table.n_distinct(*clocks)):
        return []
    sizes = {
        name: size for name, size in _repeating(table, candidates).items() if tells_rows_apart(table, name, *clocks)
    }
    return [name for name, size in sizes.items() if size == min(sizes.values()) and 4 * table.n_rows >= size * n_times]


def _pair_in_panel(table: Tabular, candidates: list[str], clocks: list[str], named: list[str]) -> str | None:
    """Two columns, such as a store and an item, that are a panel's members together. Any `named` id is one."""
    if not clocks or table.n_rows < 4 * table.n_distinct(*clocks):
        return None
    pairs = combinations(_repeating(table, candidates[:_MOST_PAIRED]), 2)
    joined = [joined_name(pair) for pair in pairs if not named or set(pair) & set(named)]
    return next(iter(_members_of_panel(table, joined, clocks)), None)


def _holds_codes(table: Tabular, name: str) -> bool:
    """Whole numbers that recur though they are few for their range. A measurement's would be close, or round."""
    values = table.column(name, SYMBOLS)
    if values.dtype.kind not in "fiu" or not ((values >= 0) & (values < 2**53)).all() or (values % 1).any():
        return False
    gaps = np.diff(np.unique(values).astype(np.int64))
    return bool(len(gaps) >= CONVINCING and np.median(gaps) >= 100 * np.gcd.reduce(gaps))


def _id_in_runs(table: Tabular, candidates: list[str], clocks: list[str], elapsed: list[str]) -> Choice | None:
    """Each of its values is one run of rows. That alone could be a phase, so a time must start again with the runs."""
    runs = {name: own for name in candidates if (own := _within_runs(table.column(name, SYMBOLS))) is not None}
    for name in sorted(runs, key=lambda name: -runs[name].sum()) if table.n_rows >= CONVINCING else ():
        for other in [*clocks, *elapsed, *candidates]:
            if other != name and _starts_again(table, other, runs[name], other in clocks):
                return Choice(name, f"its values come in runs, within each of which {other!r} rises")
        if _GROUP_NAME.fullmatch(fold(name)) and len(table.names) > 1:
            return Choice(name, "it is named as one, and each of its values is one run of rows")
        is_code = table.column(name, SYMBOLS).dtype.kind == "O" or _CODE_NAME.fullmatch(fold(name))
        if is_code and not clocks and len(table.names) > 1 and np.count_nonzero(~runs[name]) >= CONVINCING:
            return Choice(name, "each of its values is one run of rows")
    return None


def _within_runs(values: AnyArray) -> BoolArray | None:
    """Whether each row goes on with the value of the row before; None unless each value is one run."""
    within = np.asarray(values[1:] == values[:-1], bool)
    if within.all() or 2 * within.sum() < len(values):
        return None
    firsts = values[np.append(True, ~within)]
    if is_missing(firsts).any() or (firsts.dtype.kind == "f" and (firsts % 1).any()):
        return None
    return within if len(set(firsts.tolist())) == len(firsts) else None


def _starts_again(table: Tabular, name: str, within: BoolArray, is_clock: bool) -> bool:
    try:
        values = table.times(name) if is_clock else table.column(name, SYMBOLS)
    except DataError:
        return False
    if values.dtype.kind not in "fiuMm":
        return False
    rises, falls = values[1:] > values[:-1], values[1:] < values[:-1]
    if falls[within].sum() > rises[within].sum():  # newest first
        rises, falls = falls, rises
    return bool(not falls[within].any() and rises[within].mean() >= 1 - MOST_REPEATS and falls[~within].mean() >= 1 / 3)
