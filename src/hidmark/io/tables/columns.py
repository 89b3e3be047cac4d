"""The columns of many pieces, kept as numbers. What a word or a written date means is settled once, over them all."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import factorize
from hidmark.data.cells import is_missing, is_missing_cell, read_words, refuse_empty_keys
from hidmark.data.offsets import zoned_sample
from hidmark.data.times import is_iso
from hidmark.errors import DataError, file_argument, naming
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import is_large, read_files
from hidmark.io.tables.reading import NUMBERS, SYMBOLS, WORDS, Table
from hidmark.runtime.database import builtin_errors


class Coded(NamedTuple):
    distinct: list[object]
    codes: IntArray
    #: The distinct cells as numbers, if they are all numbers or missing.
    numbers: list[object] | None


class Extract(NamedTuple):
    """What a plan reads of one table."""

    files: dict[str, int]
    columns: dict[str, AnyArray | Coded]
    categorical: frozenset[str]
    typeset: set[str]
    #: Some of its times, if they have offsets. The clocks may change in any of the tables.
    moments: list[datetime]


def extracts(plan: Plan, options: ReadOptions, paths: Sequence[str]) -> Iterator[Extract]:
    marks: dict[str, str] = {}
    for table in read_files(paths, options):
        path, *others = table.files
        try:
            with naming(path), builtin_errors(table.database):
                extract = _extract(plan, table)
                if table.text and is_large(path):
                    marks = _same_marks(table, plan, marks if table.piece else {})
        except DataError:
            if not others:
                raise
            # On its own, the file at fault is named; and files that only disagree with each other are read.
            yield from (own for one in table.files for own in extracts(plan, options, [one]))
        else:
            yield extract


def _same_marks(table: Table, plan: Plan, marks: dict[str, str]) -> dict[str, str]:
    """A piece has only its own cells to go by, so 1.200 could be one number in it and another in the whole file."""
    for name in (name for name, reading in plan.readings.items() if reading == NUMBERS):
        if (found := table.decimal_mark(name)) and marks.setdefault(name, found[1]) != found[1]:
            raise DataError(
                f"{table.locate(found[0], name)} is {table.cell(found[0], name)!r}, but rows above seem to have the "
                f"other decimal mark. Correct it, or name the mark, as in {file_argument('decimal', ',')}."
            )
    return marks


def _extract(plan: Plan, table: Table) -> Extract:
    table.check_roles(plan.readings, plan.by, plan.time)
    columns: dict[str, AnyArray | Coded] = {}
    for name, reading in plan.readings.items():
        values = table.column(name, reading)
        if reading == SYMBOLS:  # a word in any other piece makes these words too, so their spelling is kept
            columns[name] = _coded(table.raw(name), values)
        else:
            columns[name] = values if reading == NUMBERS and values.dtype.kind != "O" else _coded(values)
    if plan.by:
        distinct, codes = table.complete_ids(plan.by)
        ids = distinct.tolist()
        columns[plan.by] = Coded(ids, codes.astype(np.int32), None if isinstance(ids[0], str) else ids)
    if plan.time:
        is_written = table.is_text(plan.time) and table.spells_times(plan.time)
        is_written = is_written and bool(table.options.date_format or not is_iso(table.cell(0, plan.time)))
        # One file alone may not show which way round its days and months are.
        times = table.column(plan.time, WORDS) if is_written else table.times(plan.time, elapsed=True)
        refuse_empty_keys(is_missing(times), partial(table.locate, name=plan.time))
        columns[plan.time] = _coded(times) if is_written else times
    categorical = frozenset(name for name in plan.readings if table.name(name) in table.categorical)
    moments = zoned_sample(partial(table.cell, name=plan.time), table.n_rows) if plan.time else []
    return Extract(table.files, columns, categorical, table.typeset, moments)


def _coded(cells: AnyArray, values: AnyArray | None = None) -> Coded:
    """`values` is how the cells were read, if not as they are."""
    values = cells if values is None else values
    if cells.dtype.kind == "f":  # no NaN equals another
        cells = np.where(np.isnan(cells), None, cells)  # type: ignore[call-overload]
    distinct, codes = factorize(cells)
    own = values[_firsts(codes)].tolist()
    return Coded(distinct, codes.astype(np.int32), None if any(isinstance(one, str) for one in own) else own)


def _firsts(codes: IntArray) -> IntArray:
    """Each code's first row. Codes count up as values first appear."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


class Vocabulary:
    """A column's distinct values, over all the pieces. The number 7 in one file is the text 7 in another."""

    def __init__(self) -> None:
        self._places: dict[str | None, int] = {}
        #: For each value, the row in which it first stood, counted over all the pieces.
        self.firsts: list[int] = []
        self._numbers: list[object] = []
        self._counts, self._n_rows, self._has_words = np.zeros(0, np.int64), 0, False

    @property
    def spellings(self) -> list[str | None]:
        return list(self._places)

    def add(self, column: Coded) -> AnyArray:
        """Each row's place among the values."""
        rows = (self._n_rows + _firsts(column.codes)).tolist()
        places = np.empty(len(rows), np.int32)
        for code, value in enumerate(column.distinct):
            places[code] = place = self._places.setdefault(_spelled(value), len(self.firsts))
            if place == len(self.firsts):
                self.firsts.append(rows[code])
                self._numbers.append(column.numbers and column.numbers[code])
        self._counts = np.append(self._counts, np.zeros(len(self.firsts) - len(self._counts), np.int64))
        np.add.at(self._counts, places, np.bincount(column.codes))
        self._n_rows += len(column.codes)
        self._has_words |= column.numbers is None
        return places[column.codes]

    def meanings(self, reading: str) -> AnyArray:
        """The values as one table would have given them: all numbers, or all words in their commonest spelling."""
        if not self._has_words:
            return np.array([np.nan if value is None else value for value in self._numbers])
        words = np.array(self.spellings, object)
        if reading != WORDS:
            order = np.argsort(-self._counts, kind="stable")
            words[order] = read_words(words[order])
        return words


def _spelled(value: object) -> str | None:
    if isinstance(value, str):
        return value
    return None if is_missing_cell(value) else str(value).removesuffix(".0")
