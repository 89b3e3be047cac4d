"""Reading a table, and its columns as numbers or words."""

import csv
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.data.cells import MISSING_NUMBERS, MISSING_WORDS, read_numbers, read_words
from hidmark.data.names import index_of
from hidmark.data.times import as_times, looks_like_time
from hidmark.errors import DataError, FormatError, HMMError
from hidmark.io.tables.dialect import SAMPLE_LINES, Dialect, ReadOptions, find_dialect
from hidmark.results import unused_name
from hidmark.runtime import progress
from hidmark.runtime.database import connect, sql_text
from hidmark.runtime.files import PathLike, open_bytes, open_text

_TOTALS = {"total", "totals", "total:", "sum", "grand total", "average", "mean"}
#: How to read a column: as numbers, as words, as numbers only if no word is among them, or as its cells suggest.
NUMBERS, WORDS, SYMBOLS, EITHER = "numbers", "words", "symbols", "either"


class Table:
    """A table's cells, held by DuckDB in the table `cells`, whose k-th column is `c<k>`. See `read_table`."""

    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self.folder, self.options, self.database = folder, options, connect(folder)
        self.dialect: Dialect | None = None
        self.names: list[str] = []
        #: For each of `names`, its column's name in the database.
        self.fields: list[str] = []
        self._columns: dict[str, AnyArray] = {}

    @cached_property
    def n_rows(self) -> int:
        return self.ask("count(*)")[0]

    @cached_property
    def types(self) -> dict[str, str]:
        cells = self.database.table("cells")
        return dict(zip(cells.columns, map(str, cells.types)))

    @property
    def decimal(self) -> str | None:
        return self.dialect.decimal if self.dialect else self.options.decimal or ""

    def ask(self, *expressions: str, where: str = "true") -> tuple[Any, ...]:
        return self.database.sql(f"SELECT {', '.join(expressions)} FROM cells WHERE {where} LIMIT 1").fetchall()[0]

    def name(self, name: str) -> str:
        """The table's own spelling of a column's name."""
        return self.names[index_of(name, self.names)]

    def field(self, name: str) -> str:
        return self.fields[index_of(name, self.names)]

    def row_number(self, row: int) -> int:
        """The line of the file on which `row` of the table ends; for Parquet, its place counted from 1."""
        if self.dialect is None:
            return row + 1
        with open(self.folder / "table", encoding="utf-8", newline="") as stream:
            reader = csv.reader(stream, delimiter=self.dialect.separator, skipinitialspace=True)
            filled = (
                reader.line_num
                for cells in reader
                if "".join(cells).strip() or (cells == [""] and len(self.names) == 1)
            )
            return self.dialect.first_line + next(itertools.islice(filled, row, None), row + 1)

    def locate(self, row: int, name: str) -> str:
        return f"Row {self.row_number(row)}, column {self.name(name)!r}"

    def _fetch(self, expression: str) -> AnyArray:
        if expression not in self._columns:
            column = self.database.sql(f"SELECT {expression} AS cell FROM cells").fetchnumpy()["cell"]
            if np.ma.is_masked(column):
                kind = column.dtype.kind
                blank = np.nan if kind in "fiub" else np.datetime64("NaT") if kind == "M" else None
                column = np.where(column.mask, blank, column.data)  # type: ignore[arg-type]
            self._columns[expression] = np.asarray(column)
        return self._columns[expression]

    def raw(self, name: str) -> AnyArray:
        """A column's cells: text, unless the file has types of its own."""
        field = self.field(name)
        if not self.options.missing:
            return self._fetch(field)
        return self._fetch(f"CASE WHEN NOT {_among(f'{field}::VARCHAR', self.options.missing)} THEN {field} END")

    def _plain_numbers(self, name: str) -> AnyArray | None:
        """The column, if every cell is blank or a number as programs write them: the common case, done in bulk."""
        field = self.field(name)
        if self.types[field] != "VARCHAR" or self.options.missing or self.decimal is None:
            return None
        text = f"translate({field}, ',.', '.!')" if self.decimal == "," else field
        number = f"try_cast(replace({text}, '_', '!') AS DOUBLE)"
        odd = f"{number} IS NULL AND NOT {_among(field, MISSING_NUMBERS)}"
        return None if self.ask("count(*)", where=odd)[0] else self._fetch(number)

    def column(self, name: str, reading: str = EITHER) -> AnyArray:
        """A column as numbers with NaN where missing, or as words with None."""
        numbers = None if reading == WORDS else self._plain_numbers(name)
        if numbers is not None:
            return numbers
        cells = self.raw(name)
        if cells.dtype.kind != "O":
            return cells
        if reading in (NUMBERS, EITHER):
            numbers = read_numbers(cells, lambda row: self.locate(row, name), self.decimal, reading == NUMBERS)
        return read_words(cells, frozenset([""]) if reading == WORDS else MISSING_WORDS) if numbers is None else numbers

    def holds_dates(self, name: str) -> bool:
        text = f"{self.field(name)}::VARCHAR"
        cell = self.ask(f"first({text})", where=f"trim({text}) <> ''")[0]
        return cell is not None and looks_like_time(cell)

    def times(self, name: str) -> AnyArray:
        """A column of dates, times or numbers, as values that sort in time order."""
        if not (self.options.date_format or self.holds_dates(name)):
            return self.column(name, NUMBERS)
        cells = self.raw(name)
        return as_times(cells, lambda row: self.locate(row, name), self.options.date_format)

    def batch(self, readings: Mapping[str, str], by: str | None = None, time: str | None = None) -> Batch:
        """The named columns, each read as `readings` says, split by the column `by` and sorted by `time`."""
        for name in filter(None, (by, time)):
            if self.name(name) in map(self.name, readings):
                raise DataError(f"The column {name!r} cannot be both an observation and the id or the time.")
        columns = {name: self.column(name, reading) for name, reading in readings.items()}
        if by is not None:
            columns[by] = self.column(by, WORDS)
        if time is not None:
            columns[time] = self.times(time)
        whole = Batch.of(columns)
        whole.row_numbers = self.row_number
        return Batch.from_frame(whole, by, time)


def _among(field: str, words: Any) -> str:
    return f"(lower(trim({field})) IN ({', '.join(sql_text(word.strip().lower()) for word in sorted(words))}))"


@contextmanager
def read_table(path: PathLike, options: ReadOptions | None = None) -> Iterator[Table]:
    """Open a CSV, TSV or Parquet file, which may be gzipped; `-` is standard input."""
    with tempfile.TemporaryDirectory(prefix="hidmark-") as folder:
        table = Table(Path(folder), options or ReadOptions())
        try:
            _load(table, path)
            yield table
        finally:
            table.database.close()


def _load(table: Table, path: PathLike) -> None:
    import duckdb

    # A private copy spares DuckDB pipes, mixed line ends, and names that it would take for patterns or addresses.
    copy = table.folder / "copy"
    with open_bytes(path) as source, open(copy, "wb") as target:
        magic = source.read(4)
        target.write(magic)
        shutil.copyfileobj(source, target)
    try:
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise FormatError("This is a workbook or an archive. Save the table as CSV.")
        names = _load_parquet(table, copy) if magic == b"PAR1" else _load_text(table, copy)
        _name_columns(table, names)
        if not table.n_rows:
            raise FormatError("The table has no rows of data.")
    except (duckdb.Error, csv.Error, HMMError) as error:
        raise FormatError(f"{path}: {str(error).splitlines()[0].replace(str(copy), 'The file')}") from None


def _load_parquet(table: Table, copy: Path) -> list[str]:
    source = f"read_parquet({sql_text(str(copy))})"
    names = table.database.sql(f"FROM {source}").columns
    fields = ", ".join(f"c{index}" for index in range(len(names)))
    table.database.execute(f"CREATE TABLE cells AS FROM {source} AS source({fields})")
    return names


def _load_text(table: Table, copy: Path) -> list[str]:
    body = table.folder / "table"
    with open_text(copy) as source, open(body, "w", encoding="utf-8", newline="") as target:
        lines = list(itertools.islice(source, SAMPLE_LINES + (table.options.skip or 0)))
        table.dialect = dialect = find_dialect(lines, table.options)
        target.writelines(lines[dialect.first_line :])
        shutil.copyfileobj(source, target)
    width = len(dialect.names)
    # Empty cells are read as "", so that NULL shows a short row, and a spare column shows a long one.
    fields = [f"c{index}" for index in range(width + 1)]
    reader = (
        f"read_csv({sql_text(str(body))}, columns={dict.fromkeys(fields, 'VARCHAR')}, auto_detect=false, "
        f"delim={sql_text(dialect.separator)}, header=false, quote='\"', escape='\"', nullstr=chr(1), "
        "null_padding=true, strict_mode=false, parallel=false)"
    )
    kept = f"trim(concat({', '.join(fields)})) <> ''" + (" OR c0 = ''" if width == 1 else "")
    table.database.execute(f"CREATE TABLE cells AS FROM {reader} WHERE {kept}")
    table.names = dialect.names
    _drop_totals(table, fields[:-1])
    named = max((index for index, name in enumerate(dialect.names) if name), default=width - 1)
    for fault, size in ((f"c{named} IS NULL", "fewer"), (f"trim(c{width}) <> ''", "more")):
        row = table.ask("min(rowid)", where=fault)[0]
        if row is not None:
            raise FormatError(
                f"Row {table.row_number(row)} has {size} cells than the {width} of the header. "
                "Correct it, or name the separator (--separator) or the lines above the header (--skip)."
            )
    return dialect.names


def _drop_totals(table: Table, fields: list[str]) -> None:
    last = "rowid = (SELECT max(rowid) FROM cells)"
    for field, cell in zip(fields, table.ask(*(f"first({field})" for field in fields), where=last)):
        if (
            cell
            and cell.strip().lower() in _TOTALS
            and table.ask("count(*)", where=_among(field, [cell]))[0] == 1 < len(fields)
        ):
            table.database.execute(f"DELETE FROM cells WHERE {last}")
            progress.notice(f"The last row, {cell!r}, sums up the others, and is left out.")
            return


def _name_columns(table: Table, names: list[str]) -> None:
    """Name the columns that have no name, or drop them if they are empty too."""
    table.names = []
    for index, name in enumerate(names):
        if name in table.names:
            raise FormatError(f"Two columns are named {name!r}. Rename one.")
        if name or table.ask("count(*)", where=f"trim(c{index}::VARCHAR) <> ''")[0]:
            table.names.append(name or unused_name(f"column{index + 1}", names))
            table.fields.append(f"c{index}")
