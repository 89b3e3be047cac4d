"""Reading a table, and its columns as numbers or words."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.data.cells import MISSING_NUMBERS, fold, read_ids, read_numbers, read_words, to_number
from hidmark.data.names import index_of
from hidmark.data.times import as_times, is_iso, iso_in_sql, looks_like_time
from hidmark.errors import DataError, FormatError, HMMError, file_argument
from hidmark.io.tables.dialect import Dialect, ReadOptions, report
from hidmark.io.tables.parquet import PARQUET_MAGIC, column_names, declared_categories
from hidmark.io.tables.text import TextTable
from hidmark.io.tables.totals import drop_totals
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC, sheet_to_csv
from hidmark.results import unused_name
from hidmark.runtime.database import connect, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import PathLike, open_bytes

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: How to read a column: as numbers; as text that is compared exactly; as numbers only if no word is among them, and
#: otherwise as words in any letter case; or as its cells suggest.
NUMBERS, WORDS, SYMBOLS, EITHER = "numbers", "words", "symbols", "either"
_NESTED_TYPES = ("STRUCT", "MAP", "UNION", "VARIANT", "BLOB", "GEOMETRY")
#: A column of words shows itself within so many rows, as a rule.
_FIRST_ROWS = 1000
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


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
        #: The columns that came from folders' names, with their values.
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
        return self.database.sql(f"SELECT {', '.join(expressions)} FROM cells WHERE {where} LIMIT 1").fetchall()[0]

    def has_row(self, where: str) -> bool:
        return bool(self.database.sql(f"SELECT 1 FROM cells WHERE {where} LIMIT 1").fetchall())

    def has_blanks(self, name: str) -> bool:
        return self.has_row(f"coalesce(trim({self.field(name)}::VARCHAR), '') = ''")

    def n_distinct(self, *names: str) -> int:
        """How many different rows these columns make."""
        return int(self.ask(f"count(DISTINCT ({', '.join(map(self.field, names))}))")[0])

    def name(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return self.names[index_of(name, self.names)]

    def field(self, name: str) -> str:
        return self.fields[index_of(name, self.names)]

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

    def _fetch(self, expression: str) -> AnyArray:
        if expression not in self._columns:
            column: Any = self.database.sql(f"SELECT {expression} AS cell FROM cells").fetchnumpy()["cell"]
            if np.ma.is_masked(column):
                kind = column.dtype.kind
                blank = np.nan if kind in "fiub" else np.datetime64("NaT") if kind == "M" else None
                column = np.where(column.mask, blank, column.data)  # type: ignore[arg-type]
            self._columns[expression] = np.asarray(column)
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

    def _plain_numbers(self, name: str) -> AnyArray | None:
        """The column, if every cell is blank or a number as programs write them: the common case, done in bulk."""
        cells = self._cells(name)
        if self.types[self.field(name)] != "VARCHAR" or self.decimal is None:
            return None
        text = f"translate({cells}, ',.', '.!')" if self.decimal == "," else cells
        number = f"try_cast(replace({text}, '_', '!') AS DOUBLE)"
        odd = f"CASE WHEN {number} IS NULL THEN NOT {_among(cells, MISSING_NUMBERS)} END"
        if self.has_row(f"rowid < {_FIRST_ROWS} AND {odd}"):
            return None
        numbers = self._fetch(number)
        return None if np.isnan(numbers).any() and self.has_row(odd) else numbers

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
        field = self._flat_field(name)
        # A long decimal would lose digits as a float.
        cells = self._fetch(f"{field}::VARCHAR" if self.types[field].startswith("DECIMAL") else field)
        return read_ids(cells) if cells.dtype.kind == "O" else cells

    def _without_missing_numbers(self, values: AnyArray) -> AnyArray:
        if not self.options.missing_numbers or values.dtype.kind not in "fiu":
            return values
        with np.errstate(over="ignore"):
            markers = np.array(self.options.missing_numbers, values.dtype if values.dtype.kind == "f" else float)
        missing = np.isin(values, markers)
        return np.where(missing, np.nan, values) if missing.any() else values

    def holds_dates(self, name: str) -> bool:
        text = f"{self.field(name)}::VARCHAR"
        first = self.database.sql(f"SELECT {text} FROM cells WHERE trim({text}) <> '' LIMIT 1").fetchall()
        return bool(first) and looks_like_time(first[0][0])

    def times(self, name: str, elapsed: bool = False) -> AnyArray:
        """A column of dates, times or numbers, as `as_times` gives it."""
        if not (self.options.date_format or self.holds_dates(name)):
            return self.column(name, NUMBERS)
        if self.types[self.field(name)] == "VARCHAR" and not self.options.date_format and is_iso(self.cell(0, name)):
            times = self._fetch(f"make_timestamp({iso_in_sql(self._cells(name))})")  # the common case, done in bulk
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
            columns[by] = self.column(by, WORDS)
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
        report_similar_ids(batch.ids or [])
        return batch


def report_similar_ids(ids: list[Any]) -> None:
    spellings: dict[str, str] = {}
    for name in ids if ids and isinstance(ids[0], str) else ():
        if (first := spellings.setdefault(fold(name), name)) != name:
            return report(f"The ids {first!r} and {name!r} look alike, but are taken as different sequences.")


def reading_for_symbols(symbols: Collection[object] | None) -> str:
    """SYMBOLS, unless that would change or merge some of these, such as "NA", "007", or "Rain" beside "rain"."""
    words = [symbol for symbol in symbols or () if isinstance(symbol, str)]
    numbers = ((word, to_number(word, ".")) for word in words)
    respelled = any(number is not None and repr(number).removesuffix(".0") != word for word, number in numbers)
    return WORDS if respelled or read_words(np.array(words, object)).tolist() != words else SYMBOLS


def partitions_of(path: PathLike) -> dict[str, str]:
    """The columns and values that the folders above `path` spell as key=value."""
    pairs = (part.partition("=") for part in Path(path).parent.parts)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, sign, value in pairs if key and sign}


def _among(field: str, words: Iterable[str]) -> str:
    return f"(lower(trim({field})) IN ({', '.join(sql_text(word.strip().lower()) for word in sorted(words))}))"


def read_table(path: PathLike, options: ReadOptions | None = None) -> AbstractContextManager[Table]:
    """Open a CSV, TSV or Parquet file or a workbook, which may be gzipped; `-` is standard input.

    Lines that are left out are reported by a `ReadWarning`.
    """
    return filled_table(path, options or ReadOptions(), _load, partial(copy_into, path))


@contextmanager
def filled_table(
    path: PathLike, options: ReadOptions, load: Callable[[Table, Path], None], fetch: Callable[[Path], Path]
) -> Iterator[Table]:
    """A table of the file `path`, or of some of it. `fetch` gets a scratch folder, and gives the file to `load`."""
    import duckdb

    with scratch_folder() as folder, connect(folder) as database:
        table = Table(folder, database, options)
        with using_scratch_space(database):
            copy = fetch(folder)
        try:
            with using_scratch_space(database):
                load(table, copy)
                _add_partitions(table, path)
        except (duckdb.Error, HMMError) as error:
            raise FormatError(f"{path}: {str(error).splitlines()[0].replace(str(copy), 'The file')}") from None
        yield table


def copy_into(path: PathLike, folder: Path) -> Path:
    """A private copy spares DuckDB pipes, and names that it would take for patterns or addresses."""
    with open_bytes(path) as source, open(folder / "copy", "wb") as target:
        # A read at a time, so that a signal is heard between them.
        target.writelines(iter(lambda: source.read1(1 << 20), b""))  # type: ignore[attr-defined]
    return folder / "copy"


def _load(table: Table, copy: Path) -> None:
    options = table.options
    with open(copy, "rb") as stream:
        magic = stream.read(4)
    if magic == PARQUET_MAGIC:
        load_parquet(table, copy)
    else:
        if magic in WORKBOOK_MAGIC:
            _refuse_options(options, "a workbook", "encoding", "separator", "quotes")
            sheet_to_csv(copy, options.sheet, copy, options.decimal or ".")
            options = replace(options, separator=",", quotes=True, decimal=options.decimal or ".", sheet=None)
        load_text(table, copy, options)
        drop_totals(table)
    if not table.n_rows:
        raise FormatError("The table has no rows of data.")


def load_parquet(table: Table, copy: Path, limits: str = "") -> None:
    _refuse_options(table.options, "a Parquet file", "sheet", "encoding", "separator", "quotes", "skip", "header")
    names = column_names(table.database, copy)
    fields = ", ".join(f"c{index}" for index in range(len(names)))
    source = f"read_parquet({sql_text(str(copy))}, hive_partitioning=false)"
    count_of(table.database, f"CREATE TABLE cells AS FROM {source} AS source({fields}) {limits}")
    table.categorical = declared_categories(table.database, copy)
    _name_columns(table, names)


def load_text(table: Table, copy: Path, options: ReadOptions, dialect: Dialect | None = None) -> None:
    _refuse_options(options, "a text file", "sheet")
    table.text = TextTable(table.database, copy, options, dialect)
    _name_columns(table, table.text.dialect.names)


def _refuse_options(options: ReadOptions, kind: str, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None:
            raise FormatError(f"{file_argument(name, value)} does not apply to {kind}.")


def _name_columns(table: Table, names: list[str]) -> None:
    """Name the columns that have no name, or drop them if they are empty too."""
    seen, apart = set(), False
    for index, name in enumerate(names):
        if name and name in seen:
            raise FormatError(f"Two columns are named {name!r}. Rename one.")
        seen.add(name)
        if name or table.has_row(f"trim(c{index}::VARCHAR) <> ''"):
            table.names.append(name or unused_name(f"column{index + 1}", filter(None, names)))
            table.fields.append(f"c{index}")
            table.aside.update(table.names[-1:] * apart)
        else:
            apart = bool(table.names)


def _add_partitions(table: Table, path: PathLike) -> None:
    for index, (name, value) in enumerate(partitions_of(path).items()):
        if name in table.options.partitions and name not in table.names:
            table.database.execute(f"ALTER TABLE cells ADD COLUMN p{index} VARCHAR DEFAULT {sql_text(value)}")
            table.names.append(name)
            table.fields.append(f"p{index}")
            table.partitions[name] = value
