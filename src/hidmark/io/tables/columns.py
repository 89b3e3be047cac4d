"""The columns of many pieces, kept as numbers. What a word or a written date means is settled once, over them all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import factorize
from hidmark.data.cells import is_missing, is_missing_cell, read_words
from hidmark.data.times import is_iso
from hidmark.errors import DataError, naming
from hidmark.io.tables.dialect import ReadOptions
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import read_pieces
from hidmark.io.tables.reading import NUMBERS, WORDS, Table
from hidmark.runtime.database import builtin_errors


class Coded(NamedTuple):
    distinct: list[object]
    codes: IntArray


class Extract(NamedTuple):
    """What a plan reads of one piece."""

    columns: dict[str, AnyArray | Coded]
    categorical: frozenset[str]
    typeset: set[str]


def extracts(plan: Plan, options: ReadOptions, path: str) -> Iterator[Extract]:
    for table in read_pieces(path, options):
        with naming(path), builtin_errors(table.database):
            extract = _extract(plan, table)
        yield extract


def _extract(plan: Plan, table: Table) -> Extract:
    table.check_roles(plan.readings, plan.by, plan.time)
    columns: dict[str, AnyArray | Coded] = {}
    for name, reading in plan.readings.items():
        values = table.column(name, reading)
        columns[name] = values if reading == NUMBERS and values.dtype.kind != "O" else _coded(values)
    if plan.by:
        columns[plan.by] = _coded(_complete(table, plan.by, table.column(plan.by, WORDS)))
    if plan.time:
        is_text = table.types[table.field(plan.time)] == "VARCHAR"
        is_written = is_text and (
            table.options.date_format or (table.holds_dates(plan.time) and not is_iso(table.cell(0, plan.time)))
        )
        # One file alone may not show which way round its days and months are.
        times = table.column(plan.time, WORDS) if is_written else table.times(plan.time, elapsed=True)
        times = _complete(table, plan.time, times)
        columns[plan.time] = _coded(times) if is_written else times
    categorical = frozenset(name for name in plan.readings if table.name(name) in table.categorical)
    return Extract(columns, categorical, table.typeset)


def _coded(values: AnyArray) -> Coded:
    if values.dtype.kind == "f":  # no NaN equals another
        values = np.where(np.isnan(values), None, values)  # type: ignore[call-overload]
    distinct, codes = factorize(values)
    return Coded(distinct, codes.astype(np.int32))


def _complete(table: Table, name: str, values: AnyArray) -> AnyArray:
    if (missing := is_missing(values)).any():
        raise DataError(f"{table.locate(int(missing.argmax()), name)} is empty, but each row needs its id and time.")
    return values


class Vocabulary:
    """A column's distinct values, over all the pieces. The number 7 in one file is the text 7 in another."""

    def __init__(self) -> None:
        self._places: dict[str | None, int] = {}
        self.values: list[object] = []
        #: For each value, the piece and the row in which it first stood.
        self.firsts: list[tuple[int, int]] = []
        self._counts = np.zeros(0, np.int64)

    def add(self, column: Coded, piece: int) -> AnyArray:
        """Each row's place among `values`."""
        # Codes count up as values first appear.
        rows = np.flatnonzero(np.diff(np.maximum.accumulate(column.codes), prepend=-1)).tolist()
        places = np.empty(len(rows), np.int32)
        for code, value in enumerate(column.distinct):
            places[code] = place = self._places.setdefault(_spelled(value), len(self.values))
            if place == len(self.values):
                self.values.append(value)
                self.firsts.append((piece, rows[code]))
        self._counts = np.append(self._counts, np.zeros(len(self.values) - len(self._counts), np.int64))
        np.add.at(self._counts, places, np.bincount(column.codes))
        return places[column.codes]

    def meanings(self, reading: str) -> AnyArray:
        """`values` as one table would have given them: all numbers, or all words in their commonest spelling."""
        if not any(isinstance(value, str) for value in self.values):
            return np.array([np.nan if value is None else value for value in self.values])
        words = np.array(list(self._places), object)
        if reading != WORDS:
            order = np.argsort(-self._counts, kind="stable")
            words[order] = read_words(words[order])
        return words


def _spelled(value: object) -> str | None:
    if isinstance(value, str):
        return value
    return None if is_missing_cell(value) else str(value).removesuffix(".0")
