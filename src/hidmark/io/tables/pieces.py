"""Tables of a handy size: a large file read a piece at a time, and small files stacked as one."""

import itertools
import os
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from hidmark.arrays import IntArray
from hidmark.errors import FormatError, ReadWarning
from hidmark.io.tables.dialect import SAMPLE_LINES, Dialect, ReadOptions, open_table_text
from hidmark.io.tables.parquet import PARQUET_MAGIC, column_names
from hidmark.io.tables.reading import Table, copy_into, filled_table, load_parquet, load_text, read_table
from hidmark.io.tables.roles import present
from hidmark.io.tables.totals import drop_totals
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC
from hidmark.runtime.database import builtin_errors, connect, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import GZIP_MAGIC, blaming_space_on, open_bytes

#: A file above this size is read in pieces of so many characters or, for Parquet, cells.
LARGE_BYTES, PIECE_CHARACTERS, PIECE_CELLS = 64 << 20, 24 << 20, 4 << 20
_GZIP_RATIO = 4
#: A quote that is still open after so many lines is a plain character, or a fault that the reader will name.
_LONGEST_CELL = 1000
#: Rows are stacked until there are this many, at so many different times; or else until there are far more.
_ENOUGH_ROWS, _ENOUGH_TIMES, _MOST_ROWS = 200_000, 3, 5_000_000


def is_large(path: str) -> bool:
    """Pipes and workbooks can only be read whole."""
    if path == "-" or not os.path.isfile(path) or (size := os.path.getsize(path)) * _GZIP_RATIO <= LARGE_BYTES:
        return False
    with open(path, "rb") as stream:
        is_gzipped = stream.read(2) == GZIP_MAGIC
    return (is_gzipped or size > LARGE_BYTES) and _magic(path) not in WORKBOOK_MAGIC


def _magic(path: str) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(4)


def read_pieces(path: str, options: ReadOptions) -> Generator[Table, None, None]:
    """A file's rows as one table or, if it is large, several. Each is closed when the next is asked for."""
    if not is_large(path):
        with read_table(path, options) as table:
            yield table
        return
    is_empty = True
    for table in (_parquet_pieces if _magic(path) == PARQUET_MAGIC else _text_pieces)(path, options):
        if table.n_rows:
            is_empty = False
            yield table
    if is_empty:
        raise FormatError(f"{path}: The table has no rows of data.")


@contextmanager
def read_piece(path: str, options: ReadOptions, index: int = 0) -> Iterator[Table]:
    with closing(read_pieces(path, options)) as tables:
        table = next(itertools.islice(tables, index, None))
        with builtin_errors(table.database):
            yield table


@contextmanager
def unreported() -> Iterator[None]:
    """For a further reading of a file, so that what is left out of it is said once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReadWarning)
        yield


def _text_pieces(path: str, options: ReadOptions) -> Iterator[Table]:
    dialect, lines = None, 0
    with open_table_text(path, options) as stream:
        text = "".join(itertools.islice(stream, SAMPLE_LINES + (options.skip or 0)))
        text = _whole_records(text, stream, options)
        while text:
            following = stream.read(1)
            load = partial(_load_lines, dialect, not following)
            with filled_table(path, options, load, partial(_write_lines, text)) as table:
                lines, text = lines + text.count("\n"), ""
                yield table
                dialect = table.dialect and table.dialect._replace(first_line=lines, titles=[])
            text = _whole_records(following, stream, options)


def _whole_records(opening: str, stream: IO[str], options: ReadOptions) -> str:
    """A piece that ends with a line, and not within a quoted cell."""
    lines = [opening + stream.read(PIECE_CHARACTERS) + stream.readline()]
    is_open = options.quotes is not False and lines[0].count('"') % 2 == 1
    while is_open and len(lines) < _LONGEST_CELL:
        lines.append(stream.readline())
        is_open ^= lines[-1].count('"') % 2 == 1
    return "".join(lines)


def _write_lines(text: str, folder: Path) -> Path:
    (folder / "copy").write_bytes(text.encode())
    return folder / "copy"


def _load_lines(dialect: Dialect | None, is_last: bool, table: Table, copy: Path) -> None:
    load_text(table, copy, replace(table.options, encoding=None), dialect)
    if is_last:
        drop_totals(table)


def _parquet_pieces(path: str, options: ReadOptions) -> Iterator[Table]:
    with scratch_folder() as folder:
        with blaming_space_on(folder.parent):
            copy, first = copy_into(path, folder), 0
        while True:
            with filled_table(path, options, partial(_load_rows, first), lambda _: copy) as table:
                if not table.n_rows:
                    return
                yield table
                first += table.n_rows


def _load_rows(first: int, table: Table, copy: Path) -> None:
    count = max(PIECE_CELLS // len(column_names(table.database, copy)), 1)
    load_parquet(table, copy, f"LIMIT {count} OFFSET {first}")
    table.row_numbers = partial(int.__add__, first + 1)


@dataclass(frozen=True)
class Origins:
    """Where rows that were gathered from several pieces came from. The files are opened again to name one."""

    options: ReadOptions
    #: For each run of rows: its file, which piece of it, and how many rows there are up to its end.
    pieces: list[tuple[str, int]]
    ends: IntArray
    #: Each row's place in its piece; None if the pieces are whole.
    rows: IntArray | None = None

    @contextmanager
    def _opened(self, row: int) -> Iterator[tuple[Table, int, str]]:
        run = int(np.searchsorted(self.ends, row, "right"))
        path, index = self.pieces[run]
        place = row - (self.ends[run - 1] if run else 0) if self.rows is None else self.rows[row]
        with unreported(), read_piece(path, self.options, index) as table:
            yield table, int(place), path

    def row_number(self, row: int) -> int | str:
        with self._opened(row) as (table, place, path):
            is_one_file = all(other == path for other, _ in self.pieces)
            return table.row_number(place) if is_one_file else f"{table.row_number(place)} of {path}"

    def cell(self, name: str, row: int) -> str:
        with self._opened(row) as (table, place, _):
            return table.cell(place, name)


def times_in(table: Table, clocks: list[str]) -> set[tuple[str, ...]]:
    """A few of the distinct times in these columns."""
    cells = ", ".join(f"{table.field(name)}::VARCHAR" for name in clocks if present(table, name)) or "NULL"
    return set(table.database.sql(f"SELECT DISTINCT {cells} FROM cells LIMIT {_ENOUGH_TIMES}").fetchall())


def show_roles(n_rows: int, n_times: int) -> bool:
    """Whether so many rows tell what each column is for. An id shows only once it has come round again."""
    return n_rows >= (_ENOUGH_ROWS if n_times >= _ENOUGH_TIMES else _MOST_ROWS)


@contextmanager
def stacked(first: Table, paths: Sequence[str], clocks: list[str]) -> Iterator[Table]:
    """The opening rows of the files as one table, with the columns of `first`, the first piece."""
    options = replace(first.options, decimal=first.decimal or None)
    saved: list[Path] = []
    pieces, counts, times = [], [], set[tuple[str, ...]]()
    with scratch_folder() as folder, connect(folder) as database:
        with closing(_from_first(first, paths)) as tables:
            for path, index, table in tables:
                saved.append(folder / f"{len(saved)}.parquet")
                pieces.append((path, index))
                counts.append(_save(table, first.names, saved[-1]))
                times |= times_in(table, clocks)
                if show_roles(sum(counts), len(times)):
                    break
        files = ", ".join(sql_text(str(file)) for file in saved)
        source = f"read_parquet([{files}], union_by_name=true, hive_partitioning=false)"
        count_of(database, f"CREATE TABLE cells AS FROM {source}")
        table = Table(folder, database, options)
        table.names, table.fields = first.names, [f"c{index}" for index in range(len(first.names))]
        table.categorical, table.aside = first.categorical, first.aside
        table.row_numbers = Origins(first.options, pieces, np.cumsum(counts)).row_number
        yield table


def _from_first(first: Table, paths: Sequence[str]) -> Generator[tuple[str, int, Table], None, None]:
    yield paths[0], 0, first
    # A pipe can be read only once.
    for path in filter(os.path.isfile, paths if is_large(paths[0]) else paths[1:]):
        with closing(read_pieces(path, first.options)) as tables:
            yield from ((path, index, table) for index, table in enumerate(tables) if index or path != paths[0])


def _save(table: Table, names: list[str], file: Path) -> int:
    # A nested column is never used, and its type may differ from file to file.
    fields = [
        f"{'[0]' if table.is_nested(name) else table.field(name)} AS c{index}"
        for index, name in enumerate(names)
        if present(table, name)
    ]
    with using_scratch_space(table.database):
        query = f"SELECT {', '.join(fields) or 'NULL::VARCHAR AS c0'} FROM cells"
        return count_of(table.database, f"COPY ({query}) TO {sql_text(str(file))} (FORMAT parquet)")
