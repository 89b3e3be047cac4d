"""Rows that sum up the rows above them: totals at the foot of a table, and subtotals within it."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.data.cells import fold, to_number
from hidmark.io.tables.dialect import report
from hidmark.runtime.database import sql_text

if TYPE_CHECKING:
    from hidmark.io.tables.reading import Table

_SUM = r"(?:grand |sub[- ]?)?totals?|sum"
_MEAN = "average|mean"
#: The word alone, or at either end of a name, as in "North Total" and "Total for May".
_LABEL = re.compile(rf"(?i)\W*(?:(?:{_SUM}|{_MEAN})\b.*|.*\b(?:{_SUM}|{_MEAN}))\W*")
_ALONE = re.compile(rf"{_SUM}|{_MEAN}")
#: Dates, clock times and words, which need not be tried as numbers.
_NO_NUMBER = r"[:a-df-zA-DF-Z]|\d[-/]\d"
_FOOT = 3
#: A sum with no label must stand out from so many rows. Among fewer, it could be chance.
ROWS_COMPARED = 12
#: A subtotal covers the rows since one of this many earlier labelled rows, or since the top.
_MOST_NESTED = 64
#: A label that has been wrong this many more times than right is a word of the data.
_GIVE_UP = 20


class Verdict(NamedTuple):
    """The rows of a file that are no data, counted from 0, and what to say of them."""

    rows: list[int]
    said: list[str]

    def report(self) -> None:
        for message in self.said:
            report(message)


def _is_sum_label(cell: str) -> bool:
    return re.fullmatch(_SUM, _key(cell)) is not None


def sum_label_among(cells: list[str], line: str) -> str | None:
    """For a row that is read on its own, and so cannot be checked."""
    return next(filter(_is_sum_label, cells), None) if "total" in (lower := line.lower()) or "sum" in lower else None


def could_have_labels(text: bytes) -> bool:
    """A quick test. Each of the words has one of these letters, which a table of numbers lacks."""
    lower = text.lower() if any(letter in text for letter in b"lmvLMV") else b""
    return any(word in lower for word in (b"total", b"sum", b"average", b"mean"))


def labels_in(table: "Table") -> dict[int, str]:
    """The rows that are labelled as totals or means."""
    if len(table.fields) < 2 or not (table.text and table.text.census.labelled):
        return {}
    tests = (
        f"WHEN regexp_full_match({field}, {sql_text(_LABEL.pattern)}) THEN trim({field})" for field in table.fields
    )
    query = f"SELECT row_number() OVER () - 1, CASE {' '.join(tests)} END AS label FROM cells QUALIFY label NOTNULL"
    return dict(table.database.execute(query).fetchall())


def foot_of(table: "Table") -> list[list[float]]:
    """The sizes of the numbers in the last rows."""
    # A row's id is at least its place, and unlike an offset it needs no scan.
    query = f"SELECT {', '.join(table.fields)} FROM cells WHERE rowid >= {table.n_rows - ROWS_COMPARED}"
    rows = table.database.execute(f"{query} ORDER BY rowid").fetchall()[-ROWS_COMPARED:] if table.fields else []
    return [[abs(to_number(cell or "", table.decimal or ".") or 0) for cell in row] for row in rows]


def stands_out(foot: list[list[float]]) -> bool:
    """Whether the last row could be a total with no label."""
    columns = zip(*foot[-ROWS_COMPARED:])
    return len(foot) >= ROWS_COMPARED and any(last > 3 * max(above) > 0 for *above, last in columns)


def numbers_in(table: "Table") -> FloatArray:
    """(rows, columns): each cell as a number, or else NaN."""
    mark, columns = table.decimal or ".", []
    for name in table.names:
        values = table.cast(name)
        if np.isnan(values).any():
            field = table.field(name)
            odd = f"{table.cast_in_sql(name)} IS NULL AND regexp_matches({field}, '\\d')"
            odd += f" AND NOT regexp_matches({field}, '{_NO_NUMBER}')"
            query = f"SELECT row_number() OVER () - 1, {field} FROM cells QUALIFY {odd}"
            values = values.copy()
            for row, cell in table.database.execute(query).fetchall() if table.has_row(odd) else ():
                values[row] = to_number(cell, mark)
        columns.append(values)
    numbers = np.column_stack(columns)
    return np.where(np.isin(numbers, table.options.missing_numbers) | np.isinf(numbers), np.nan, numbers)


class _Trial(NamedTuple):
    row: int
    label: str
    #: What a match proves. A sum of one row, or of zeros, proves nothing, and a mean may match by chance.
    evidence: float


class Totals:
    """Add a file's rows, in any pieces, and then ask for the verdict.

    A row goes only if it stands out, by its label or its size, and its numbers are indeed the sums or the means.
    """

    def __init__(self, width: int) -> None:
        self._n_rows = 0
        #: Each column's sum and count so far, without the rows that matched.
        self._running = np.zeros((2, width))
        self._starts: deque[FloatArray] = deque(maxlen=_MOST_NESTED)
        self._largest, self._last = np.zeros(width), np.full(width, np.nan)
        self._matched: list[_Trial] = []
        self._missed: dict[str, _Trial] = {}
        #: How much more often each label has matched than not; and the same over the names around each word.
        self._scores: Counter[str] = Counter()
        self._named: Counter[bool] = Counter()

    def add(self, numbers: FloatArray, labels: dict[int, str]) -> None:
        first = 0
        for row, label in labels.items():
            if self._is_worth_trying(_key(label)):
                self._count(numbers[first:row])
                first = row + self._try(self._n_rows + row, label, numbers[row])
                self._starts.append(self._running + _sums(numbers[first : row + 1]))
        self._count(numbers[first:])
        self._n_rows += len(numbers)

    def _is_worth_trying(self, key: str) -> bool:
        return min(self._scores[key], 0 if _ALONE.fullmatch(key) else self._named[_is_mean(key)]) > -_GIVE_UP

    def _count(self, numbers: FloatArray) -> None:
        if len(numbers):
            self._running = self._running + _sums(numbers)
            self._largest = np.fmax.reduce(np.abs(np.vstack([self._largest, self._last, numbers[:-1]])))
            self._last = numbers[-1]

    def _try(self, row: int, label: str, stated: FloatArray) -> bool:
        key = _key(label)
        evidence = self._evidence(stated, _is_mean(key))
        step = -1 if evidence is None else 1
        if key not in self._scores and not _ALONE.fullmatch(key):
            self._named[_is_mean(key)] += step
        self._scores[key] += step
        if evidence is None:
            self._missed[key] = _Trial(row, label, 0.0)
        else:
            self._matched.append(_Trial(row, label, evidence))
        return evidence is not None

    def _evidence(self, stated: FloatArray, mean: bool) -> float | None:
        """One sum is enough, since other columns may hold a mean. A mean could match by chance, so all must."""
        starts = np.array([np.zeros_like(self._running), *self._starts])
        starts = starts[(starts[:, 1] < self._running[1]).any(axis=1)]
        sums, counts = (self._running - (starts[[0, -1]] if mean and len(starts) else starts)).transpose(1, 0, 2)
        matches = _matches(stated, sums, counts, mean)
        if mean:
            matches &= (matches | np.isnan(stated)).all(axis=1, keepdims=True)
        if not matches.any():
            return None
        return (0.5 if mean else 1.0) * bool((matches & (counts > 1) & (stated != 0)).any())

    def verdict(self) -> Verdict:
        trials = [trial for trial in self._matched if self._is_trusted(trial)]
        if sum(trial.evidence * (1 + self._is_at_foot(trial)) for trial in trials) < 1:
            trials = []
        rows, said = [trial.row for trial in trials], list(self._say(trials))
        if all(trial.row < self._n_rows - 1 for trial in self._matched[-1:]) and self._has_bare_total():
            return Verdict([*rows, self._n_rows - 1], [*said, "Left out: the last row, which sums up the others."])
        gone = {_key(trial.label) for trial in trials}
        for key, trial in self._missed.items():
            is_lone_foot = self._is_at_foot(trial) and self._scores[key] == -1
            if _is_sum_label(key) and (key in gone or is_lone_foot or "sub" in key):
                said.append(f"A row {trial.label!r} is kept as data, since its numbers are not the totals of others.")
        return Verdict(rows, said)

    def _is_at_foot(self, trial: _Trial) -> bool:
        return trial.row >= self._n_rows - _FOOT

    def _is_trusted(self, trial: _Trial) -> bool:
        key = _key(trial.label)
        return self._scores[key] > 0 and (_ALONE.fullmatch(key) is not None or self._named[_is_mean(key)] > 0)

    def _say(self, trials: list[_Trial]) -> Iterator[str]:
        within = [trial for trial in trials if not self._is_at_foot(trial)]
        if within:
            count = f"{len(trials):,} row{'s' * (len(trials) > 1)}"
            yield f"Left out: {count} of subtotals or totals, from {within[0].label!r}."
        else:
            yield from (f"Left out: the row {trial.label!r}, which sums up the others." for trial in trials)

    def _has_bare_total(self) -> bool:
        """Whether the last row, whatever its label, has only sums that are too large for a chance match."""
        stated = self._last
        dwarfs = np.abs(stated) / 3 > self._largest
        if self._n_rows < ROWS_COMPARED or not dwarfs.any():
            return False
        sums, counts = self._running - _sums(stated[None])
        return bool(((dwarfs & _matches(stated, sums, counts, False)) | np.isnan(stated)).all())


def drop_totals(table: "Table", counts: list[int]) -> list[int]:
    """From a table of whole files, which have so many rows each. Gives how many are left of each."""
    labels = labels_in(table)
    if not (labels or len(counts) > 1 or stands_out(foot_of(table))):
        return counts
    numbers, labelled, ends = numbers_in(table), np.array(list(labels), int), np.cumsum(counts).tolist()
    dropped, left = list[int](), []
    for first, end in itertools.pairwise([0, *ends]):
        own = {row - first: labels[row] for row in labelled[slice(*labelled.searchsorted([first, end]))].tolist()}
        totals = Totals(len(table.names))
        totals.add(numbers[first:end], own)
        (verdict := totals.verdict()).report()
        dropped += [first + row for row in verdict.rows]
        left.append(end - first - len(verdict.rows))
    table.drop_rows(dropped)
    return left


def _key(cell: str) -> str:
    return fold(cell).strip(":*-= ")


def _is_mean(key: str) -> bool:
    return not re.search(rf"\b(?:{_SUM})\b", key)


def _sums(numbers: FloatArray) -> FloatArray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array([np.nansum(numbers, axis=0), (numbers == numbers).sum(axis=0)])


def _matches(stated: FloatArray, sums: FloatArray, counts: FloatArray, mean: bool) -> BoolArray:
    with np.errstate(all="ignore"):
        # A spreadsheet adds unrounded values and shows them rounded.
        scaled = stated * 10.0 ** np.arange(9)[:, None]
        unit = 10.0 ** -(np.abs(scaled - np.rint(scaled)) > 1e-15 * np.abs(scaled)).sum(axis=0)
        slack = unit / 2 * (unit < 1) if mean else np.minimum(unit * np.sqrt(counts), np.abs(stated) / 100)
        miss = np.abs(stated - (sums / counts if mean else sums))
        return np.asarray((counts > 0) & (miss <= np.maximum(slack + 1e-9, 1e-9 * np.abs(stated))))
