"""What each column of a table is for: an observation, the id, the time, or none of these."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import MOST_REPEATS, factorize
from hidmark.data.cells import fold, is_missing
from hidmark.data.names import if_present
from hidmark.errors import DataError, argument, file_argument
from hidmark.io.tables.calendars import check_order, finer_parts
from hidmark.io.tables.reading import EITHER, NUMBERS, SYMBOLS, WORDS, Table

_ID_NAME = re.compile(r"(.*[ _.-])?(id|uuid)|subject|participant|patient|user|session|sequence|seq|track|individual")
_TIME_NAME = re.compile(r"(.*[ _.-])?(date|datetime|timestamp)|t|time|year|quarter|month|week|day|step|frame")
_COUNTER_NAME = re.compile(r"index|idx|row|no\.?|nr\.?|#|unnamed.*")
_ANSWER_NAME = re.compile(r"state(_\d+)?|labels?")
#: Fewer rows than this could rise steadily, or all differ, by chance.
_CONVINCING = 12
_ROWS_EXAMINED = 200_000


@dataclass
class Roles:
    observed: list[str]
    by: str | None
    time: str | None
    #: The reason for each column that was passed over without being asked.
    left_out: dict[str, str] = field(default_factory=dict)


def assign_roles(
    table: Table,
    columns: Sequence[str] | None,
    by: str | None,
    time: str | None,
    reserved: Sequence[str] = (),
    reading: str = EITHER,
) -> Roles:
    """Settle the roles that the caller has left as None. An empty `by` or `time` means that there is none.

    `reserved` columns have some other use, and `reading` is how the observations will be read.
    """
    observed = [table.name(name) for name in columns or ()]
    if len(set(observed)) < len(observed):
        raise DataError(f"A column is named twice among: {', '.join(observed)}.")
    by, time = by and table.name(by), time and table.name(time)
    others = [name for name in table.names if name not in {*observed, by, time, *map(table.name, reserved)}]
    flat = [name for name in others if not table.is_nested(name)]
    # A folder's name gives all of a file's rows one value, which cannot order them.
    clocks = [name for name in flat if name not in table.partitions and is_time(table, name)]
    clocks += finer_parts(table, flat, clocks)
    if by is None:
        by = _find_id(table, [name for name in flat if name not in clocks], [time] if time else clocks)
    if time is None:
        time = _find_time(table, clocks, by or None)
        if time is None:
            check_order(table, clocks, by or None)
    roles = Roles(observed, by or None, time or None)
    for name in others if columns is None else ():
        if name not in (by, time):
            reason = "a time" if name in clocks else _reason_to_leave_out(table, name, roles.by, reading)
            roles.left_out.update({name: reason} if reason else {})
            roles.observed += [] if reason else [name]
    if not roles.observed:
        reasons = "; ".join(f"{name!r} is {reason}" for name, reason in roles.left_out.items())
        raise DataError(
            f"No column looks like an observation ({reasons or 'none is left'}). "
            f"Name some with {file_argument('columns')}."
        )
    return roles


def present(table: Table, name: str | None) -> str | None:
    return if_present(name, table.names)


def is_time(table: Table, name: str) -> bool:
    if table.holds_dates(name):
        return True
    if not _TIME_NAME.fullmatch(fold(name)):
        return False
    values = table.column(name, SYMBOLS)
    if values.dtype.kind not in "fiu":
        return False
    # A column named "time" or "step" may also be a measurement, which goes up and down at random.
    steps = np.diff(values.astype(np.float64))
    return bool(not (values % 1).any() or max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9) if len(steps) else True


def _codes(table: Table, name: str, rows: AnyArray | slice = slice(None)) -> AnyArray:
    """A number for each distinct cell, counted in order of first appearance."""
    return factorize(table.column(name, WORDS)[rows])[1]


def _tells_rows_apart(table: Table, *names: str | None, repeats: float = 0.0) -> bool:
    """Whether at most that share of the rows have the same cells in these columns as an earlier row."""
    fields = ", ".join(table.field(name) for name in names if name)
    return table.n_rows - table.ask(f"count(DISTINCT ({fields}))")[0] <= repeats * table.n_rows


def _find_id(table: Table, candidates: list[str], clocks: list[str]) -> str | None:
    """A column that is named as an id, or the one that tells apart the rows that share a time."""
    repeating = [
        name for name in candidates if 2 * table.ask(f"count(DISTINCT {table.field(name)})")[0] <= table.n_rows
    ]
    found = [name for name in repeating if _ID_NAME.fullmatch(fold(name))]
    if not found and clocks and not _tells_rows_apart(table, *clocks, repeats=MOST_REPEATS):
        found = [name for name in repeating if _tells_rows_apart(table, name, *clocks, repeats=MOST_REPEATS)]
        sizes = [table.ask(f"count(DISTINCT {table.field(name)})")[0] for name in found]
        found = [name for name, size in zip(found, sizes) if size == min(sizes) and _is_balanced(table, name, clocks)]
    # Columns that group the rows alike, such as a shop's name and its size, are as good as each other.
    if len(found) > 1 and any((_codes(table, name) != _codes(table, found[0])).any() for name in found[1:]):
        raise DataError(
            f"Any of {', '.join(map(repr, found))} could tell the sequences apart. Choose with {file_argument('by')}."
        )
    return found[0] if found else None


def _is_balanced(table: Table, name: str, clocks: list[str]) -> bool:
    """Whether the column's values each turn up at a good share of the times, as the members of a panel do."""
    members, times = table.ask(
        f"count(DISTINCT {table.field(name)})", f"count(DISTINCT ({', '.join(map(table.field, clocks))}))"
    )
    return 4 * table.n_rows >= members * times and table.n_rows >= 1.5 * times


def _find_time(table: Table, clocks: list[str], by: str | None) -> str | None:
    """The time column that orders each sequence, if one does. Dates are preferred to counters."""
    complete = [
        name
        for name in clocks
        if not table.ask("count(*)", where=f"coalesce(trim({table.field(name)}::VARCHAR), '') = ''")[0]
    ]
    ordering = [name for name in complete if _tells_rows_apart(table, name, by, repeats=MOST_REPEATS)]
    dated = [name for name in ordering if table.holds_dates(name)]
    # A clock time alone starts again at midnight, and a month or a weekday comes round.
    dated = [name for name in dated if not re.match(r"\s*\d\d?:", table.cell(0, name))]
    counted = [name for name in ordering if not table.holds_dates(name) and len(clocks) == 1]
    counted = [name for name in counted if fold(name) in ("year", "timestamp") or _runs_evenly(table.times(name))]
    return next(iter(dated + counted), None)


def _runs_evenly(values: AnyArray) -> bool:
    gaps = np.diff(np.unique(values))
    return len(gaps) > 0 and bool(np.isclose(gaps, gaps.min(), rtol=1e-3).mean() > 0.9)


def _reason_to_leave_out(table: Table, name: str, by: str | None, reading: str) -> str | None:
    if table.is_nested(name):
        return "nested"
    if _ID_NAME.fullmatch(fold(name)):
        return "an id"
    if _ANSWER_NAME.fullmatch(fold(name)) or (name.startswith("p_") and present(table, "state")):
        return f"a label (see {argument('labels')})"
    values = table.column(name, EITHER if reading == NUMBERS else reading)
    if values.dtype.kind == "O" and reading == NUMBERS:
        return "text"
    seen = ~is_missing(values)
    if not seen.any() or ((values == values[seen.argmax()]) | ~seen).all():
        return "constant" if seen.any() else "empty"
    if name in table.aside and not seen[len(seen) // 2 :].any():
        return "a note beside the table"
    rows = np.flatnonzero(seen[: seen.argmax() + _ROWS_EXAMINED])
    if values.dtype.kind == "O" and len(set(values[rows].tolist())) > max(_CONVINCING, len(rows) / 2):
        return "free text or an id"
    codes = _codes(table, by, rows) if by else np.zeros(len(rows), np.int64)
    order = np.argsort(codes, kind="stable")
    within, ordered = np.diff(codes[order]) == 0, values[rows][order]
    if by and within.any() and not (ordered[1:] != ordered[:-1])[within].any():
        return "constant within each sequence"
    if values.dtype.kind in "fiu" and (
        _COUNTER_NAME.fullmatch(fold(name)) or _counts_rows(np.diff(ordered.astype(float))[within])
    ):
        return "a row counter or a time"
    return None


def _counts_rows(steps: AnyArray) -> bool:
    """Whether a column's steps are all one way, or nearly all of one size, as when a counter starts again."""
    if len(steps) < 3:
        return False
    usual = np.median(steps)
    if len(steps) < _CONVINCING:
        return bool(usual != 0 and (steps == usual).all())
    return bool((steps > 0).all() or (steps < 0).all() or (usual != 0 and np.isclose(steps, usual).mean() > 0.9))
