"""A table, and its columns as numbers or words."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import AnyArray, IntArray
from hidmark.data.batch import Batch, factorize
from hidmark.data.cells import (
    MISSING_NUMBERS,
    fold,
    is_missing,
    marks_that_fit,
    read_ids,
    read_numbers,
    read_words,
    refuse_empty_keys,
    to_number,
)
from hidmark.data.joined import joined_in_sql, joined_name, joined_parts
from hidmark.data.names import index_of
from hidmark.data.times import as_times, counts_days, is_iso, iso_in_sql, looks_like_time
from hidmark.errors import DataError, file_argument
from hidmark.io.tables.dialect import Dialect, ReadOptions, report
from hidmark.io.tables.text import TextTable
from hidmark.runtime.database import sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: How to read a column: as numbers; as text that is compared exactly; as numbers only if no word is among them, and
#: otherwise as words in any letter case; or as its cells suggest.
NUMBERS, WORDS, SYMBOLS, EITHER = "numbers", "words", "symbols", "either"
_NESTED_TYPES = ("STRUCT", "MAP", "UNION", "VARIANT", "BLOB", "GEOMETRY")
#: A query costs as much as many cells do, so columns are fetched together until they have this many.
_CELLS_AT_ONCE = 1 << 20


class Table:
    """A table's cells, held by DuckDB in the table `cells`, whose k-th column is `c<k>`. See `read_table`."""

    #: How a message names an option.
    option = staticmethod(file_argument)

    def __init__(self, folder: Path, database: "DuckDBPyConnection", options: ReadOptions) -> None:
        self.folder, self.database, self.options = folder, database, options
        self.text: TextTable | None = None  # None for Parquet
        self.names: list[str] = []
        #: For each of `names`, its column's name in the database.
        self.fields: list[str] = []
        #: The files that its rows come from, in order, each with its number of rows; and which piece of a large one.
        self.files: dict[str, int] = {}
        self.piece = 0
        #: The columns that came from folders' names, with their values for the first file.
        self.partitions: dict[str, str] = {}
        #: The columns that the file declares to be categorical.
        self.categorical: set[str] = set()
        #: The columns to the right of an empty one, where people keep notes beside a table.
        self.aside: set[str] = set()
        #: For writing them out again: the columns that were read as ids, and as numbers in other than the plain form.
        self.ids: set[str] = set()
        self.typeset: set[str] = set()
        #: What messages call each row, if it is not a whole file's.
        self.row_numbers: Callable[[int], int | str] | None = None
        self._columns: dict[str, AnyArray] = {}
        self._coded: dict[str, tuple[AnyArray, IntArray]] = {}
        self._places: dict[str, int] = {}
        self._are_plain: dict[str, bool] = {}
        self._read: dict[tuple[str, str], AnyArray] = {}

    @cached_property
    def n_rows(self) -> int:
        return self.ask("count(*)")[0]

    @cached_property
    def types(self) -> dict[str, str]:
        cells = self.database.table("cells")
        return dict(zip(cells.columns, map(str, cells.types)))

    @property
    def dialect(self) -> Dialect | None:
        return self.text.dialect if self.text else None

    @property
    def span(self) -> str | None:
        """The columns that hold the steps, if the table is read as a wide one."""
        return self.options.wide

    @property
    def decimal(self) -> str | None:
        return self.dialect.decimal if self.dialect else self.options.decimal or ""

    def ask(self, *expressions: str, where: str = "true") -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {', '.join(expressions)} FROM cells WHERE {where} LIMIT 1").fetchall()[0]

    def has_row(self, where: str) -> bool:
        return bool(self.database.execute(f"SELECT 1 FROM cells WHERE {where} LIMIT 1").fetchall())

    def drop_rows(self, rows: list[int]) -> None:
        if rows:
            self.database.register("dropped", {"id": self._fetch("rowid")[rows]})
            self.database.execute("DELETE FROM cells WHERE rowid IN (FROM dropped)")
            self.n_rows, self._columns, self._are_plain = self.ask("count(*)")[0], {}, {}

    def _place(self, name: str) -> int:
        if len(self._places) != len(self.names):
            self._places = {own: place for place, own in enumerate(self.names)}
        return self._places[name] if name in self._places else index_of(name, self.names)

    def has_blanks(self, name: str) -> bool:
        return self.has_row(f"coalesce(trim({self.field(name)}::VARCHAR), '') = ''")

    def n_distinct(self, *names: str) -> int:
        """How many different rows these columns make."""
        return int(self.ask(f"count(DISTINCT ({', '.join(map(self.field, names))}))")[0])

    def name(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return joined_name(joined_parts(name, self.names)) or self.names[self._place(name)]

    def field(self, name: str) -> str:
        """A column's name in the database. One that joins several is made when it is first asked for."""
        if not (parts := joined_parts(name, self.names)):
            return self.fields[self._place(name)]
        fields = list(map(self.field, parts))
        if (field := "_".join(fields)) not in self.types:
            self.database.execute(f"ALTER TABLE cells ADD COLUMN {field} VARCHAR")
            self.database.execute(f"UPDATE cells SET {field} = {joined_in_sql(parts, fields)}")
            self.types[field] = "VARCHAR"
        return field

    def is_text(self, name: str) -> bool:
        return self.types[self.field(name)] == "VARCHAR"

    def is_all_numbers(self, name: str) -> bool:
        """Whether the column is known to hold only plain numbers, from having been read."""
        numbers = self._columns.get(self.cast_in_sql(name))
        return numbers is not None and not np.isnan(numbers).any()

    def is_nested(self, name: str) -> bool:
        kind = self.types[self.field(name)]
        return kind.startswith(_NESTED_TYPES) or kind.endswith("]")

    def row_number(self, row: int) -> int | str:
        """The line of the file on which `row` of the table ends; for Parquet, its place counted from 1."""
        if self.row_numbers:
            return self.row_numbers(row)
        return self.text.line_number(row) if self.text else row + 1

    def locate(self, row: int, name: str) -> str:
        return f"Row {self.row_number(row)}, column {self.name(name)!r}"

    def cell(self, row: int, name: str) -> str:
        """One cell, as the file spells it."""
        query = f"SELECT coalesce({self.field(name)}::VARCHAR, '') FROM cells LIMIT 1 OFFSET {row}"
        return self.database.sql(query).fetchall()[0][0].strip()

    def _fetch(self, expression: str, *ahead: str) -> AnyArray:
        """The expressions `ahead` are fetched in the same query, for later."""
        if expression not in self._columns:
            wanted = [one for one in dict.fromkeys([expression, *ahead]) if one not in self._columns]
            items = ", ".join(f"{one} AS o{index}" for index, one in enumerate(wanted))
            found = self.database.execute(f"SELECT {items} FROM cells").fetchnumpy().values()
            self._columns.update(zip(wanted, map(_unmasked, found)))
        return self._columns[expression]

    def _flat_field(self, name: str) -> str:
        if self.is_nested(name):
            raise DataError(f"The column {name!r} is nested, so it cannot be used. Save its parts as columns.")
        return self.field(name)

    def _cells(self, name: str) -> str:
        """The expression for a column's cells, with NULL for those that the options call missing."""
        field = self._flat_field(name)
        if not self.options.missing:
            return field
        return f"(CASE WHEN NOT {_among(f'{field}::VARCHAR', self.options.missing)} THEN {field} END)"

    def raw(self, name: str) -> AnyArray:
        """A column's cells: text, unless the file has types of its own."""
        return self._fetch(self._cells(name))

    def cast_in_sql(self, name: str) -> str:
        """The expression for a column of text as numbers, where they are as programs write them."""
        text = f"translate({self._cells(name)}, ',.', '.!')" if self.decimal == "," else self._cells(name)
        has_underscores = self.text is None or self.text.census.underscored  # DuckDB would read 1_2 as 12
        return f"try_cast(replace({text}, '_', '!') AS DOUBLE)" if has_underscores else f"try_cast({text} AS DOUBLE)"

    def _neighbours(self, name: str) -> list[str]:
        """The columns of text from this one on, as many as are fetched together."""
        following = self.names[self._place(name) :][: max(_CELLS_AT_ONCE // max(self.n_rows, 1), 1)]
        return [own for own in following if self.is_text(own)]

    def cast(self, name: str) -> AnyArray:
        """`cast_in_sql`, with NaN for other cells."""
        own = self.cast_in_sql(name)
        return (
            self._columns[own] if own in self._columns else self._fetch(*map(self.cast_in_sql, self._neighbours(name)))
        )

    def _plain_numbers(self, name: str) -> AnyArray | None:
        """The column, if every cell is blank or a number as programs write them: the common case, done in bulk."""
        name = self.name(name)
        if not self.is_text(name) or self.decimal is None or joined_parts(name, self.names):
            return None
        numbers = self.cast(name)
        if name not in self._are_plain and np.isnan(numbers).any():
            doubtful = [own for own in self._neighbours(name) if np.isnan(self.cast(own)).any()]
            odd = (
                f"CASE WHEN {self.cast_in_sql(own)} IS NULL THEN NOT {_among(self._cells(own), MISSING_NUMBERS)} END"
                for own in doubtful
            )
            found = [self.has_row(*odd)] if len(doubtful) == 1 else self.ask(*(f"bool_or({one})" for one in odd))
            self._are_plain.update((own, not is_odd) for own, is_odd in zip(doubtful, found))
        return numbers if self._are_plain.get(name, True) else None

    def decimal_mark(self, name: str) -> tuple[int, str] | None:
        """For a column of numbers: its first row with a point or a comma, and the decimal mark that it was read by."""
        field = f"{self.field(name)}::VARCHAR"
        has_mark = f"(contains({field}, '.') OR contains({field}, ',')) AND regexp_matches({field}, '\\d')"
        query = f"SELECT row_number() OVER () - 1, {field} FROM cells QUALIFY {has_mark} LIMIT 1"
        for row, cell in self.database.execute(query).fetchall():
            marks = (mark for mark in marks_that_fit(cell) if to_number(cell, mark) == self.column(name, NUMBERS)[row])
            return next(((row, mark) for mark in marks), None)
        return None

    def column(self, name: str, reading: str = EITHER) -> AnyArray:
        """A column as numbers with NaN where missing, or as words with None."""
        key = (self.name(name), reading)
        if key not in self._read:
            self._read[key] = self._exact(name) if reading == WORDS else self._interpreted(name, reading)
        if reading == EITHER:  # which is asked first, to choose between the two
            self._read.setdefault((key[0], SYMBOLS if self._read[key].dtype.kind == "O" else NUMBERS), self._read[key])
        return self._read[key]

    def _interpreted(self, name: str, reading: str) -> AnyArray:
        values = self._plain_numbers(name)
        if values is None:
            values = self.raw(name)
        if values.dtype.kind == "O" and reading in (NUMBERS, EITHER):
            numbers = read_numbers(
                values, partial(self.locate, name=name), self.decimal, reading == NUMBERS, from_file=True
            )
            if numbers is not None:
                values = numbers
                self.typeset.add(self.name(name))
        return read_words(values) if values.dtype.kind == "O" else self._without_missing_numbers(values)

    def _exact(self, name: str) -> AnyArray:
        return np.take(*self.ids_coded(name)) if self._is_spelled(name) else self._fetch(self._flat_field(name))

    def _is_spelled(self, name: str) -> bool:
        # A long decimal would lose digits as a float.
        return self.types[self.field(name)].startswith(("VARCHAR", "DECIMAL"))

    def ids_coded(self, name: str) -> tuple[AnyArray, IntArray]:
        """A column as `WORDS`: its distinct values, and each row's place among them. Few strings are made."""
        if (field := self._flat_field(name)) not in self._coded:
            if self._is_spelled(name):
                text = f"coalesce({field}::VARCHAR, '')"
                self.database.execute(f"CREATE OR REPLACE TYPE spelling AS ENUM (SELECT DISTINCT {text} FROM cells)")
                ((spellings,),) = self.database.execute("SELECT enum_range(NULL::spelling)").fetchall()
                distinct, places = factorize(read_ids(np.array(spellings, object)))
                order, codes = factorize(places[self._fetch(f"enum_code({text}::spelling)")])
                self._coded[field] = np.array(distinct, object)[order], codes
            else:
                distinct, codes = factorize(self._fetch(field))
                self._coded[field] = np.fromiter(distinct, object, len(distinct)), codes
        return self._coded[field]

    def complete_ids(self, name: str) -> tuple[AnyArray, IntArray]:
        distinct, codes = self.ids_coded(name)
        refuse_empty_keys(is_missing(distinct)[codes], partial(self.locate, name=name))
        return distinct, codes

    def _without_missing_numbers(self, values: AnyArray) -> AnyArray:
        if not self.options.missing_numbers or values.dtype.kind not in "fiu":
            return values
        with np.errstate(over="ignore"):
            markers = np.array(self.options.missing_numbers, values.dtype if values.dtype.kind == "f" else float)
        missing = np.isin(values, markers)
        return np.where(missing, np.nan, values) if missing.any() else values

    @cached_property
    def _first_row(self) -> dict[str, str | None]:
        return dict(zip(self.fields, self.ask(*(f"{own}::VARCHAR" for own in self.fields)) if self.n_rows else ()))

    def holds_dates(self, name: str) -> bool:
        if first := (self._first_row.get(self.field(name)) or "").strip():
            return looks_like_time(first)
        text = f"{self.field(name)}::VARCHAR"
        filled = self.database.execute(f"SELECT {text} FROM cells WHERE trim({text}) <> '' LIMIT 1").fetchall()
        return bool(filled) and looks_like_time(filled[0][0])

    def spells_times(self, name: str) -> bool:
        """Whether a column that is taken as the time holds more than plain numbers."""
        if self.options.date_format or self.holds_dates(name):
            return True
        return counts_days(self._first_row.get(self.field(name)) or "")

    def times(self, name: str, elapsed: bool = False) -> AnyArray:
        """A column of dates, times or numbers, as `as_times` gives it."""
        if not self.spells_times(name):
            return self.column(name, NUMBERS)
        if self.is_text(name) and not self.options.date_format and is_iso(self.cell(0, name)):
            # The common case, done in bulk. Text with no room for a zone is read three times as fast.
            cells = self._cells(name)
            has_no_zone = f"{cells} LIKE '____-__-_____:__:__' OR {cells} LIKE '____-__-__'"
            plain, zoned = f"try_cast({cells} AS TIMESTAMP)", f"make_timestamp({iso_in_sql(cells)})"
            times = self._fetch(f"CASE WHEN {has_no_zone} THEN {plain} ELSE {zoned} END")
            if not np.isnat(times).any():
                return times
        return as_times(
            self.raw(name), partial(self.locate, name=name), self.options.date_format, elapsed, from_file=True
        )

    def check_roles(self, observed: Iterable[str], by: str | None, time: str | None) -> None:
        for name in filter(None, (by, time)):
            if self.name(name) in map(self.name, observed):
                raise DataError(f"The column {name!r} cannot be both an observation and the id or the time.")

    def batch(
        self, readings: Mapping[str, str], by: str | None = None, time: str | None = None, repeats: bool = False
    ) -> Batch:
        """The named columns, each read as `readings` says, split by the column `by` and sorted by `time`."""
        self.check_roles(readings, by, time)
        columns = {name: self.column(name, reading) for name, reading in readings.items()}
        if by is not None:
            ids, columns[by] = self.complete_ids(by)
            self.ids.add(self.name(by))
        fault = None
        if time is not None:
            try:
                columns[time] = self.times(time, elapsed=True)
            except DataError as error:  # their order may still be plain
                columns[time], fault = self.times(time), str(error)
        whole = Batch.of(columns)
        whole.time_fault = fault
        whole.categorical = frozenset(k for k, name in enumerate(columns) if self.name(name) in self.categorical)
        whole.row_numbers, whole.time_cells = self.row_number, lambda row: self.cell(row, time or "")
        batch = Batch.from_frame(whole, by, time, repeats=repeats)
        if by is not None:
            batch.ids = ids.tolist()
            report_similar_ids(batch.ids)
        return batch


def _unmasked(column: AnyArray) -> AnyArray:
    if type(column) is np.ndarray:
        return column
    kind = column.dtype.kind
    blank = np.nan if kind in "fiub" else np.datetime64("NaT") if kind == "M" else None
    return np.where(np.ma.getmask(column), blank, np.asarray(column)) if np.ma.is_masked(column) else np.asarray(column)  # type: ignore[arg-type]


def report_similar_ids(ids: Sequence[object]) -> None:
    spellings: dict[str, str] = {}
    for name in ids:
        if isinstance(name, str) and (first := spellings.setdefault(fold(name), name)) != name:
            return report(f"The ids {first!r} and {name!r} look alike, but are taken as different sequences.")


def reading_for_symbols(symbols: Collection[object] | None) -> str:
    """SYMBOLS, unless that would change or merge some of these, such as "NA", "007", or "Rain" beside "rain"."""
    words = [symbol for symbol in symbols or () if isinstance(symbol, str)]
    numbers = ((word, to_number(word, ".")) for word in words)
    respelled = any(number is not None and repr(number).removesuffix(".0") != word for word, number in numbers)
    return WORDS if respelled or read_words(np.array(words, object)).tolist() != words else SYMBOLS


def _among(field: str, words: Iterable[str]) -> str:
    return f"(lower(trim({field})) IN ({', '.join(sql_text(word.strip().lower()) for word in sorted(words))}))"
