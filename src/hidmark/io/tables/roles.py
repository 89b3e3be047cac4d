"""What each column of a table is for: an observation, the id, the time, or none of these."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.data.cells import fold, is_missing
from hidmark.data.grid import as_dates
from hidmark.data.joined import joined_parts
from hidmark.data.names import if_present
from hidmark.data.tracks import positions_among
from hidmark.errors import DataError, argument
from hidmark.io.tables.calendars import finer_parts, joined_time, unit_of
from hidmark.io.tables.duplicates import duplicates
from hidmark.io.tables.frames import Tabular
from hidmark.io.tables.ids import CONVINCING, Choice, codes_of, find_id, is_named_as_id, tells_rows_apart
from hidmark.io.tables.reading import EITHER, NUMBERS, SYMBOLS

_TIME_NAME = re.compile(
    r"(.*[ _.-])?(date|datetime|timestamp|yyyymm(dd)?)|t|time|year|quarter|month|week|day|step|frame"
)
#: These could as well name a measured length of time, so such a column must also rise.
_ELAPSED_NAME = re.compile(r"(year|month|week|day|hour|minute|second)s|visit|wave|elapsed.*|(t|time)([ _.(\[-].*)?")
#: These are the time only if they count from 1970.
_EPOCH_NAME = re.compile(r"(.*[ _.-])?(ts|at)([ _.-].s)?|.*(time|epoch|unix|created).*")
#: Beside a date, these only repeat it.
_CALENDAR_NAME = re.compile(
    r"(weekday|day|week|month|quarter|hour)[ _.]?(name|of.?(day|week|month|year))?|dow|(is.?)?weekend"
)
_COUNTER_NAME = re.compile(r"index|idx|row|no\.?|nr\.?|#|unnamed.*")
_ANSWER_NAME = re.compile(r"state(_\d+)?|labels?")
_BOOKKEEPING_NAME = re.compile(r"(.*[ _.-])?(checksum|crc\d*|hash|md5|guid|version)|file[ _.-]?(name|path)")
#: What a table of prices has beside its closing price.
_BESIDE_CLOSE = re.compile(
    r"open|high|low|adj(usted)?[ _.]*close|vol(ume)?|%? ?(change|chg) ?%?|dividends|stock[ _]splits|capital[ _]gains"
)
_ROWS_EXAMINED = 200_000


@dataclass
class Roles:
    observed: list[str]
    by: str | None
    time: str | None
    #: The reason for each column that was passed over without being asked.
    left_out: dict[str, str] = field(default_factory=dict)
    #: How the roles were found, in plain sentences.
    said: list[str] = field(default_factory=list)

    @property
    def sentences(self) -> tuple[str, ...]:
        reasons = [f"{name} ({reason})" for name, reason in self.left_out.items()]
        return (*self.said, *([f"Left out: {', '.join(reasons)}."] if reasons else []))


def assign_roles(
    table: Tabular,
    columns: Sequence[str] | None,
    by: str | None,
    time: str | None,
    reserved: Sequence[str] = (),
    reading: str = EITHER,
    keys_only: Sequence[str] = (),
) -> Roles:
    """Settle the roles that the caller has left as None. An empty `by` or `time` means that there is none.

    `reserved` columns have some other use, `keys_only` ones can be no more than the id or the time, and `reading` is
    how the observations will be read.
    """
    observed = [table.name(name) for name in columns or ()]
    if len(set(observed)) < len(observed):
        raise DataError(f"A column is named twice among: {', '.join(observed)}.")
    roles = Roles(observed, by and table.name(by), time and table.name(time))
    taken = {*observed, *_key_columns(table, roles), *map(table.name, reserved)}
    others = [name for name in table.names if name not in taken]
    clocks = _find_keys(table, roles, [name for name in others if not table.is_nested(name)])
    if columns is None:
        others = [name for name in others if name not in (*_key_columns(table, roles), *keys_only)]
        reasons = _reasons_to_leave_out(table, [name for name in others if name not in clocks], roles.by, reading)
        if roles.time and table.holds_dates(roles.time):
            clocks += [name for name in others if _CALENDAR_NAME.fullmatch(fold(name))]
        reasons |= dict.fromkeys(clocks, "a time")
        roles.left_out = {name: reasons[name] for name in others if name in reasons}
        roles.observed = [name for name in others if name not in reasons]
        if positions := positions_among(roles.observed):
            roles.said.append(f"Positions are modelled as places. For movement, give {argument('track', positions)}.")
    if not roles.observed:
        why = "; ".join(f"{name!r} is {reason}" for name, reason in roles.left_out.items())
        raise DataError(
            f"No column looks like an observation ({why or 'none is left'}). Name some with {table.option('columns')}."
        )
    return roles


def _key_columns(table: Tabular, roles: Roles) -> list[str]:
    return [part for key in (roles.by, roles.time) if key for part in joined_parts(key, table.names) or [key]]


def _find_keys(table: Tabular, roles: Roles, names: list[str]) -> list[str]:
    """Settle the id and the time among `names`. Return all of those that are times."""
    # A folder's name gives all of a file's rows one value, which cannot order them.
    clocks = [name for name in names if name not in table.partitions and is_time(table, name)]
    clocks += finer_parts(table, names, clocks)
    elapsed = [] if clocks else [name for name in names if _ELAPSED_NAME.fullmatch(fold(name))]
    candidates = [name for name in names if name not in (*clocks, *elapsed)]
    if roles.by is None and (found := find_id(table, candidates, [roles.time] if roles.time else clocks, elapsed)):
        roles.by = found.name
        roles.said.append(f"The id is {found.name!r}: {found.reason}.")
    roles.by = roles.by or None
    for fallback in (elapsed, [name for name in candidates if fold(name) == "age"]):
        clocks = clocks or [name for name in fallback if _rises(table, name, roles.by)]
    if roles.time is None and (found := _find_time(table, clocks, roles.by)):
        roles.time = found.name
        roles.said.append(f"The time is {found.name!r}: {found.reason}.")
    roles.time = roles.time or None
    return clocks


def present(table: Tabular, name: str | None) -> str | None:
    return name if name and joined_parts(name, table.names) else if_present(name, table.names)


def is_time(table: Tabular, name: str) -> bool:
    if table.holds_dates(name):
        return True
    is_named = _TIME_NAME.fullmatch(fold(name))
    if not (is_named or _EPOCH_NAME.fullmatch(fold(name))):
        return False
    values = table.column(name, SYMBOLS)
    if values.dtype.kind not in "fiu":
        return False
    # A column named "time" or "step" may also be a measurement, which goes up and down at random.
    steps = np.diff(values.astype(np.float64))
    is_steady = not len(steps) or max((steps >= 0).mean(), (steps <= 0).mean()) > 0.9
    return _counts_from_1970(values) or bool(is_named and (is_steady or not (values % 1).any()))


def _counts_from_1970(values: AnyArray) -> bool:
    """Lengths of time in nanoseconds can be as large, but they vary by far more."""
    return bool(values.min() > 0.75 * values.max()) and as_dates(values[:1]) is not None


def _find_time(table: Tabular, clocks: list[str], by: str | None) -> Choice | None:
    """The time column that orders each sequence, if one does. Dates are preferred to counters."""
    for name in clocks:
        # A clock time alone starts again at midnight, and a month or a weekday comes round.
        if table.holds_dates(name) and unit_of(table, name) == "date" and _orders(table, name, by):
            return Choice(name, "it holds dates")
    if (joined := joined_time(table, clocks)) and _orders(table, joined, by):
        return Choice(joined, "together those columns hold dates")
    if len(clocks) != 1 or table.holds_dates(name := clocks[0]) or not _orders(table, name, by):
        return None
    if fold(name) in ("year", "timestamp") or _runs_evenly(times := table.times(name)) or _counts_from_1970(times):
        return Choice(name, "it is named as one")
    return Choice(name, "it is named as one, and rises") if _rises(table, name, by) else None


def _orders(table: Tabular, name: str, by: str | None) -> bool:
    return not table.has_blanks(name) and tells_rows_apart(table, name, by)


def _runs_evenly(values: AnyArray) -> bool:
    gaps = np.diff(np.unique(values))
    return len(gaps) > 0 and bool(np.isclose(gaps, gaps.min(), rtol=1e-3).mean() > 0.9)


def _sequences(table: Tabular, by: str | None) -> IntArray:
    return codes_of(table, by) if by else np.zeros(table.n_rows, np.int64)


def _in_sequences(values: AnyArray, sequences: IntArray) -> tuple[AnyArray, BoolArray]:
    """The values sequence by sequence, and whether each after the first is in the sequence of the one before."""
    order = np.argsort(sequences, kind="stable")
    return values[order], np.diff(sequences[order]) == 0


def _rises(table: Tabular, name: str, by: str | None) -> bool:
    values, within = _in_sequences(table.column(name, SYMBOLS), _sequences(table, by))
    if values.dtype.kind not in "fiu" or within.sum() < CONVINCING:
        return False
    steps = np.diff(values.astype(np.float64))[within]
    return bool((steps >= 0).all() and (steps > 0).mean() > 0.9)


def _reasons_to_leave_out(table: Tabular, names: list[str], by: str | None, reading: str) -> dict[str, str]:
    reasons, sequences = _beside_close(names), _sequences(table, by)
    reasons |= {name: own for name in names if name not in reasons and (own := _reason_in_name(table, name))}
    kept = {
        name: table.column(name, EITHER if reading == NUMBERS else reading) for name in names if name not in reasons
    }
    for name, values in kept.items():
        if values.dtype.kind == "O" and reading == NUMBERS:
            reasons[name] = "text"
        elif reason := _reason_in_cells(name, values, sequences, name in table.aside):
            reasons[name] = reason
    copies = duplicates({name: values for name, values in kept.items() if name not in reasons})
    return reasons | {name: f"a copy of {original}" for name, original in copies.items()}


def _beside_close(names: list[str]) -> dict[str, str]:
    folded = set(map(fold, names))
    if not (folded & {"close", "close/last", "price", "last"} and folded >= {"high", "low"}):
        return {}
    return {name: "beside the closing price" for name in names if _BESIDE_CLOSE.fullmatch(fold(name))}


def _reason_in_name(table: Tabular, name: str) -> str | None:
    if table.is_nested(name):
        return "nested"
    if is_named_as_id(name):
        return "an id"
    if _ANSWER_NAME.fullmatch(fold(name)) or (name.startswith("p_") and present(table, "state")):
        return f"a label (see {argument('labels')})"
    return "bookkeeping" if _BOOKKEEPING_NAME.fullmatch(fold(name)) else None


def _reason_in_cells(name: str, values: AnyArray, sequences: IntArray, is_aside: bool) -> str | None:
    seen = ~is_missing(values)
    if not seen.any() or ((values == values[seen.argmax()]) | ~seen).all():
        return "constant" if seen.any() else "empty"
    if is_aside and not seen[len(seen) // 2 :].any():
        return "a note beside the table"
    rows = np.flatnonzero(seen[: seen.argmax() + _ROWS_EXAMINED])
    if values.dtype.kind == "O" and len(set(values[rows].tolist())) > max(CONVINCING, len(rows) / 2):
        return "free text or an id"
    ordered, within = _in_sequences(values[rows], sequences[rows])
    if within.any() and not (ordered[1:] != ordered[:-1])[within].any() and not within.all():
        return "constant within each sequence"
    if np.count_nonzero(~within) >= CONVINCING and within.any() and _marks_an_end(ordered, within):
        return "a mark on each sequence's first or last row"
    if values.dtype.kind in "fiu" and (
        _COUNTER_NAME.fullmatch(fold(name)) or _counts_rows(np.diff(ordered.astype(float))[within])
    ):
        return "a row counter or a time"
    return None


def _marks_an_end(values: AnyArray, within: BoolArray) -> bool:
    ends = np.append(True, ~within), np.append(~within, True)
    return any((values[end] == values[end][0]).all() and (values[~end] == values[~end][0]).all() for end in ends)


def _counts_rows(steps: AnyArray) -> bool:
    """Whether a column's steps are all one way, or nearly all of one size, as when a counter starts again."""
    if len(steps) < 3:
        return False
    usual = np.partition(steps, len(steps) // 2)[len(steps) // 2]
    if len(steps) < CONVINCING:
        return bool(usual != 0 and (steps == usual).all())
    is_usual = np.abs(steps - usual) <= 1e-5 * abs(usual)
    return bool((steps > 0).all() or (steps < 0).all() or (usual != 0 and is_usual.mean() > 0.9))
