"""How to read a table: the caller's options, and how a text table separates cells and decimals.

DuckDB's own sniffer is not used: to make a ragged file consistent it drops the rows above, without a word.
"""

import codecs
import csv
import io
import itertools
import sys
import traceback
import warnings
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, NamedTuple

from hidmark.data.cells import is_missing_number, marks_that_fit, to_number
from hidmark.errors import FormatError, ReadWarning, file_argument
from hidmark.io.tables.formulas import unguarded
from hidmark.io.tables.header import find_header, kind_of
from hidmark.io.tables.records import Records, split_lines
from hidmark.runtime.files import PathLike, open_text

#: How many lines are looked at. A header lies within them.
SAMPLE_LINES = 200
MOST_COLUMNS = 10_000
_ONE_COLUMN = "\x1f"


@dataclass(frozen=True)
class ReadOptions:
    """Settle what a file leaves open. Each is worked out from the file by default, but text is taken to be UTF-8."""

    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None  # lines above the header
    header: bool | None = None
    missing: tuple[str, ...] = ()  # further cells that mean missing
    date_format: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None  # a name, or a number from 1
    quotes: bool | None = None  # False: they are plain characters. True: quoted lines are one cell, however they look
    wide: str | None = None  # "first:last": each row is a sequence, of the cells in these columns
    partitions: tuple[str, ...] = ()  # columns whose values are in the names of folders, as in shop=3/

    def __post_init__(self) -> None:
        separator = {"\\t": "\t", "tab": "\t"}.get(self.separator or "", self.separator or None)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
            raise FormatError(f"The separator is {separator!r}, but must be one character, and not a quote.")
        if self.decimal not in (None, ".", ","):
            raise FormatError(f"The decimal mark is {self.decimal!r}, but must be a point or a comma.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise FormatError(f"The encoding {self.encoding!r} is unknown. Try cp1252, latin-1 or utf-16.") from None
        cells = [self.missing] if isinstance(self.missing, str | int | float) else self.missing or ()
        self.__dict__.update(separator=separator, missing=tuple(map(str, cells)))

    @cached_property
    def missing_numbers(self) -> list[float]:
        """Those of `missing` that are numbers, which a table may spell in any way."""
        numbers = (to_number(cell, self.decimal or ".") for cell in self.missing)
        return [number for number in numbers if number is not None]


class Dialect(NamedTuple):
    separator: str
    decimal: str | None  # as `cells.read_numbers` takes it
    names: list[str]  # "" for a column without one
    first_line: int  # how many lines lie above the data
    titles: list[str]  # the lines above the header that are left out unasked

    def report_titles(self) -> None:
        if self.titles:
            count = len(self.titles)
            report(f"Left out: {count} line{'s' * (count > 1)} above the table, from {self.titles[0][:60]!r}.")


def report(message: str) -> None:
    """Warn at the caller's own line: Python shows a warning only once for each line that it is put down to."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda module: module.partition(".")[0] in ("hidmark", "contextlib"), modules)
    warnings.warn(message, ReadWarning, stacklevel=len(list(ours)) + 1)


def open_table_text(path: PathLike, options: ReadOptions) -> AbstractContextManager[IO[str]]:
    encoding = options.encoding or "utf-8"
    return open_text(path, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding, _encoding_advice())


def _encoding_advice() -> str:
    return f"Name its encoding, as in {file_argument('encoding', 'cp1252')} or {file_argument('encoding', 'utf-16')}."


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    """From a file's opening lines."""
    if 4 * sum(line.count("\0") for line in lines) > sum(map(len, lines)):
        raise FormatError(f"The file is not {(options.encoding or 'utf-8').upper()} text. {_encoding_advice()}")
    skipped = options.skip or 0
    lines = [line.removeprefix("\ufeff") for line in lines[skipped:]]
    try:
        separator = options.separator or _separator(lines, options.quotes)
        reader = split_lines(lines, separator, options.quotes)
        rows, ends = [], [0]
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error as error:
        raise FormatError(f"This is not a table: {error}.") from None
    if not any(map(any, rows)):
        raise FormatError("The file is empty.")
    header = True if options.wide and options.header is None else options.header  # the span names its columns
    top, named = find_header(rows, header, titled=options.skip is None)
    untold = options.separator is None and options.skip is None
    if untold and separator in ";|" and top == len(rows[0]) == 1 and not any(map(kind_of, rows[-1])):
        raise FormatError(
            f"{rows[0][0][:60]!r} could be a title, or name one column of text with {separator!r} in it. "
            f"Say which, with {file_argument('skip', 1)} or {file_argument('separator', ',')}."
        )
    names = list(map(unguarded, rows[top])) if named else [""] * len(rows[top])
    if len(names) > MOST_COLUMNS:
        raise FormatError(
            f"The table has {len(names):,} columns; the limit is {MOST_COLUMNS:,}. Time runs down the rows."
        )
    first = top + named
    if ends[first] > first:  # line breaks within titles or names, which could be a stray quote's doing
        list(Records(lines[: ends[first]], separator, len(names), skipped, options.quotes))
    titles = [" ".join(filter(None, row)) for row in rows[:top] if any(row)]
    decimal = options.decimal or _decimal(rows[first:], separator)
    return Dialect(separator, decimal, names, skipped + ends[first], titles)


def _separator(lines: list[str], quotes: bool | None) -> str:
    """Of the marks that divide most rows, the one that begins to do so first, since it divides the header too.

    If that leaves several, it is the one that gives the most numbers. Commas come last: they may be decimal marks.
    """
    filled = [line for line in lines if line.strip()]
    if _is_one_column_of_decimals(filled):
        return _ONE_COLUMN
    ranks = {}
    for mark in "\t;|,":
        rows = list(split_lines(lines, mark, quotes))
        lower = [row for row in rows if len(row) > 1 or "".join(row).strip()]
        lower = lower[len(lower) // 2 :]
        if 2 * sum(len(row) > 1 for row in lower) >= len(lower) > 0:
            divided = [len(row) > 1 for row in rows]
            first = next(index for index in range(len(rows) + 1) if all(divided[index : index + 3]))
            cells = [cell for row in lower[:10] for cell in row[:50] if cell.strip()]
            ranks[mark] = (first, -sum(kind_of(cell) is not None for cell in cells) / max(len(cells), 1))
    return min(ranks, key=ranks.__getitem__, default=_ONE_COLUMN)


def _is_one_column_of_decimals(lines: list[str]) -> bool:
    first = next((index for index, line in enumerate(lines) if "," in marks_that_fit(line.strip())), 0)
    numbers = all("," in marks_that_fit(line.strip()) or is_missing_number(line) for line in lines[first:])
    names = [line for line in lines[:first] if not is_missing_number(line)]
    return numbers and bool(names) and len(next(csv.reader(names[-1:]))) == 1


def _decimal(rows: list[list[str]], separator: str) -> str | None:
    cells = set().union(*rows)
    # Only a comma, or points that group thousands, can show that the mark is a comma.
    showing = {".": cells, ",": (cell for cell in cells if "," in cell or cell.count(".") > 1 or not cell.isascii())}
    sure = {mark for mark, own in showing.items() if any(marks_that_fit(cell) == {mark} for cell in own)}
    if len(sure) == 1:
        return sure.pop()
    if separator != ";" or sure:
        return ""
    # Spreadsheets separate by semicolons where the comma is taken.
    return "," if any("," in cell and marks_that_fit(cell) for cell in cells) else None
