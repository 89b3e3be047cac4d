"""Tables of a handy size: a large file read a piece at a time, and small files stacked as one."""

import itertools
import os
import warnings
from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from hidmark.arrays import IntArray
from hidmark.errors import FormatError, ReadWarning
from hidmark.io.tables.dialect import SAMPLE_LINES, Dialect, ReadOptions, open_table_text, report
from hidmark.io.tables.loading import copy_file, empty_table, fill, load_lines, load_parquet, magic_of, read_table
from hidmark.io.tables.parquet import PARQUET_MAGIC, column_names, listed
from hidmark.io.tables.reading import Table
from hidmark.io.tables.records import ends_within_quotes
from hidmark.io.tables.roles import present
from hidmark.io.tables.stacks import grouped, stacks_of
from hidmark.io.tables.text import SPACE, report_blank_rows
from hidmark.io.tables.totals import ROWS_COMPARED, Totals, Verdict, foot_of, labels_in, numbers_in, stands_out
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC
from hidmark.runtime.database import builtin_errors, count_of, scratch_folder, sql_text, using_scratch_space
from hidmark.runtime.files import GZIP_MAGIC, blaming_space_on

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
    return (is_gzipped or size > LARGE_BYTES) and magic_of(path) not in WORKBOOK_MAGIC


def read_files(paths: Sequence[str], options: ReadOptions) -> Generator[Table, None, None]:
    """The files' rows in order, as tables that each have several files, one, or a piece of one."""
    for stack in (stack for group in grouped(paths) for stack in stacks_of(group, options)):
        if stack.load:
            with empty_table(options) as table:
                try:
                    fill(table, stack.paths, stack.load)
                except FormatError:
                    pass  # the file at fault is named below
                else:
                    yield table
                    continue
        for path in stack.paths:
            yield from read_pieces(path, options)


def read_pieces(path: str, options: ReadOptions) -> Generator[Table, None, None]:
    """A file's rows as one table or, if it is large, several. Each is closed when the next is asked for."""
    if not is_large(path):
        with read_table(path, options) as table:
            yield table
        return
    n_pieces = 0
    for table in (_parquet_pieces if magic_of(path) == PARQUET_MAGIC else _text_pieces)(path, options):
        if table.n_rows:
            table.piece, n_pieces = n_pieces, n_pieces + 1
            yield table
    if not n_pieces:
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
    """Totals take a pass of their own, so they are looked for only once a row seems to be one."""
    verdict, first = None, 0
    for table, could_be_last in _text_as_it_is(path, options):
        is_suspect = could_be_last and (table.n_rows < ROWS_COMPARED or stands_out(foot_of(table)))
        if verdict is None and (is_suspect or labels_in(table)):
            status = os.stat(path)
            verdict = _totals(os.path.abspath(path), options, (status.st_size, status.st_mtime_ns))
        end, rows = first + table.n_rows, verdict.rows if verdict else []
        table.drop_rows([row - first for row in rows[bisect_left(rows, first) : bisect_left(rows, end)]])
        table.files, first = {path: table.n_rows}, end
        yield table
    if verdict:
        verdict.report()


@lru_cache(maxsize=8)
def _totals(path: str, options: ReadOptions, _version: tuple[int, int]) -> Verdict:
    totals = None
    with unreported():
        for table, _ in _text_as_it_is(path, replace(options, partitions=())):
            totals = totals or Totals(len(table.names))
            if table.n_rows:
                totals.add(numbers_in(table), labels_in(table))
    return totals.verdict() if totals else Verdict([], [])


def _text_as_it_is(path: str, options: ReadOptions) -> Iterator[tuple[Table, bool]]:
    """Each piece, and whether the line after it is blank or absent."""
    seen = _Seen()
    with open_table_text(path, options) as stream:
        following = "".join(itertools.islice(stream, SAMPLE_LINES + (options.skip or 0)))
        while following:
            with empty_table(options) as table:
                fill(table, [path], partial(seen.load, _whole_records(following, stream, options)))
                following = stream.readline()
                yield table, not following.strip(SPACE + ',;|"')
    report_blank_rows(seen.n_blank - seen.n_trailing)
    if seen.late:
        report(f"Left out: the unnamed column{'s' * (len(seen.late) > 1)} {', '.join(seen.late)} (empty at first).")


def _whole_records(opening: str, stream: IO[str], options: ReadOptions) -> str:
    """A piece that ends with a line, and not within a quoted cell."""
    lines = [opening + stream.read(PIECE_CHARACTERS) + stream.readline()]
    is_open = options.quotes is not False and ends_within_quotes(lines[0])
    while is_open and len(lines) < _LONGEST_CELL:
        lines.append(stream.readline())
        is_open = ends_within_quotes(f'"{lines[-1]}')
    return "".join(lines)


class _Seen:
    """What the earlier pieces of a text file have shown."""

    def __init__(self) -> None:
        self._dialect: Dialect | None = None
        self._columns: tuple[list[str], list[str], set[str]] | None = None
        self._n_lines = self.n_blank = self.n_trailing = 0
        self.late: dict[str, None] = {}

    def load(self, lines: str, table: Table) -> list[int]:
        text = load_lines(table, lines, self._dialect)
        text.dialect.report_titles()
        self._n_lines += lines.count("\n")
        self._dialect = text.dialect._replace(first_line=self._n_lines, titles=[])
        self.n_blank += text.n_blank
        self.n_trailing = text.census.trailing + (0 if table.n_rows else self.n_trailing)
        # A column with no name may be empty in some pieces.
        names, fields, table.aside = self._columns = self._columns or (table.names, table.fields, table.aside)
        self.late |= dict.fromkeys(sorted(set(table.names).difference(names)))
        table.names, table.fields = list(names), list(fields)
        return [table.n_rows]


def _parquet_pieces(path: str, options: ReadOptions) -> Iterator[Table]:
    with scratch_folder() as folder:
        with blaming_space_on(folder.parent):
            copy, first = copy_file(path, folder / "copy"), 0
        while True:
            with empty_table(options) as table:
                fill(table, [path], partial(_load_rows, copy, first))
                if not table.n_rows:
                    return
                yield table
                first += table.n_rows


def _load_rows(copy: Path, first: int, table: Table) -> list[int]:
    count = max(PIECE_CELLS // len(column_names(table.database, copy)), 1)
    table.row_numbers = partial(int.__add__, first + 1)
    return load_parquet(table, [copy], f"LIMIT {count} OFFSET {first}")


@dataclass(frozen=True)
class Origins:
    """Where rows that were gathered from several pieces came from. The files are opened again to name one."""

    options: ReadOptions
    #: For each run of rows: its file, which piece of it, and how many rows there are up to its end.
    pieces: list[tuple[str, int]]
    ends: IntArray
    #: Each row's place in its piece; None if the pieces are whole.
    rows: IntArray | None = None
    #: Whether a row's file must be named, since messages will not begin with it.
    names_files: bool = True

    @contextmanager
    def _opened(self, row: int) -> Iterator[tuple[Table, int, str]]:
        run = int(np.searchsorted(self.ends, row, "right"))
        path, index = self.pieces[run]
        place = row - (self.ends[run - 1] if run else 0) if self.rows is None else self.rows[row]
        with unreported(), read_piece(path, self.options, index) as table:
            yield table, int(place), path

    def row_number(self, row: int) -> int | str:
        with self._opened(row) as (table, place, path):
            return f"{table.row_number(place)} of {path}" if self.names_files else table.row_number(place)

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
    pieces, counts, times = list[tuple[str, int]](), list[int](), set[tuple[str, ...]]()
    with empty_table(options) as table:
        with closing(_from_first(first, paths)) as tables:
            for piece in tables:
                saved.append(table.folder / f"{len(saved)}.parquet")
                _save(piece, first.names, saved[-1])
                pieces += [(path, piece.piece) for path in piece.files]
                counts += piece.files.values()
                times |= times_in(piece, clocks)
                if show_roles(sum(counts), len(times)):
                    break
        source = f"read_parquet({listed(saved)}, union_by_name=true, hive_partitioning=false)"
        count_of(table.database, f"CREATE TABLE cells AS FROM {source}")
        table.names, table.fields = first.names, [f"c{index}" for index in range(len(first.names))]
        table.categorical, table.aside = first.categorical, first.aside
        table.row_numbers = Origins(first.options, pieces, np.cumsum(counts), None, len(dict(pieces)) > 1).row_number
        yield table


def _from_first(first: Table, paths: Sequence[str]) -> Generator[Table, None, None]:
    yield first
    # A pipe can be read only once.
    others = list(filter(os.path.isfile, paths if is_large(paths[0]) else paths[1:]))
    with closing(read_files(others, first.options)) as tables:
        yield from (table for table in tables if table.piece or paths[0] not in table.files)


def _save(table: Table, names: list[str], file: Path) -> None:
    # A nested column is never used, and its type may differ from file to file.
    fields = [
        f"{'[0]' if table.is_nested(name) else table.field(name)} AS c{index}"
        for index, name in enumerate(names)
        if present(table, name)
    ]
    with using_scratch_space(table.database):
        query = f"SELECT {', '.join(fields) or 'NULL::VARCHAR AS c0'} FROM cells"
        count_of(table.database, f"COPY ({query}) TO {sql_text(str(file))} (FORMAT parquet)")
