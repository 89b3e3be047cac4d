"""Reading a table row by row as it arrives. DuckDB would wait for the end of a pipe."""

import itertools
import math
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hidmark.data.cells import marks_that_fit, read_ids, read_numbers, read_words
from hidmark.data.joined import joined_cell, joined_parts
from hidmark.data.names import index_of
from hidmark.errors import DataError, FormatError, HMMError, file_argument
from hidmark.io.tables.dialect import SAMPLE_LINES, ReadOptions, find_dialect, open_table_text, report
from hidmark.io.tables.formulas import unguarded
from hidmark.io.tables.header import is_remark
from hidmark.io.tables.parquet import PARQUET_MAGIC
from hidmark.io.tables.reading import NUMBERS, SYMBOLS, WORDS
from hidmark.io.tables.records import Records
from hidmark.io.tables.text import fit_to_header
from hidmark.io.tables.totals import sum_label_among
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike

#: How many bad cells in a row a pipe's column may have, and how many torn lines the pipe.
MOST_FAULTS = 20
_ANY_SEPARATOR = re.compile(r"[,;|\t]")


class LiveTable:
    """Iterate over it for each row's cells, as text. The header must come first, or after a title.

    A source that is `live` cannot be corrected and run again. Its bad cells are reported and taken as missing, and its
    torn lines are reported and skipped. `sample` is how many lines can be read at once without waiting, if known.
    """

    def __init__(
        self, stream: Iterable[str], options: ReadOptions, live: bool = False, sample: int | None = None
    ) -> None:
        if options.sheet is not None:
            raise FormatError(f"{file_argument('sheet', options.sheet)} does not apply to text read row by row.")
        stream = iter(stream)
        lines = _opening_lines(stream, options) if sample is None else list(itertools.islice(stream, sample))
        # The lower half of the lines is taken for data, so a pipe's one row of numbers must stand for those to come.
        to_come = lines[-1:] * len(lines) if sample is None and lines and _has_number(lines[-1]) else []
        self.options, self.dialect, self.live = options, find_dialect(lines + to_come, options), live
        self.dialect.report_titles()
        self.names = [name or f"column{index + 1}" for index, name in enumerate(self.dialect.names)]
        separator, above = self.dialect.separator, self.dialect.first_line
        rest = itertools.chain((line.removeprefix("\ufeff") for line in lines[above:]), stream)
        self._records = Records(rest, separator, len(self.names), above, options.quotes)
        # So few rows may not show the decimal mark; spreadsheets use semicolons where it is a comma.
        self._decimal = self.dialect.decimal or ("," if separator == ";" else "")
        self._missing = {cell.strip().lower() for cell in options.missing}
        self._faults = Counter[str | None]()

    def __iter__(self) -> Iterator[list[str]]:
        blank, has_totals = 0, False
        for cells in self._records:
            if self._records.is_blank(cells):
                blank += 1
                continue
            if blank:
                report("Left out: blank rows. To keep a missing step, write NA.")
            try:
                cells = fit_to_header(cells, self.dialect.names, self._records.line_number)
            except FormatError as error:
                self._forgive(None, error, f"{self.place} has {len(cells)} cells, not {len(self.names)}; left out.")
                continue
            blank = self._faults[None] = 0
            cells = [unguarded(cell.strip()) for cell in cells]
            if not has_totals and (label := sum_label_among(cells, self._records.lines[0])):
                has_totals = True
                report(f"{self.place}, {label!r}, is kept as data, since the rows are read one at a time.")
            yield cells

    @property
    def place(self) -> str:
        return f"Row {self._records.line_number}"

    def cell(self, cells: list[str], name: str) -> str:
        if parts := joined_parts(name, self.names):
            return joined_cell(parts, [self.cell(cells, part) for part in parts])
        return cells[index_of(name, self.names)]

    def value(
        self, cells: list[str], name: str, reading: str = NUMBERS, allowed: Callable[[Any], bool] | None = None
    ) -> Any:
        """The latest row's cell in the column `name`: a number or NaN; or, as SYMBOLS or WORDS, a word or None.

        A value that is not `allowed`, such as a symbol that the model lacks, is a bad cell.
        """
        cell = self.cell(cells, name)
        try:
            value = self._read(cell, name, reading)
            if allowed and value is not None and value == value and not allowed(value):
                raise DataError(f"{self.place}, column {name!r} is {cell!r}, which the model cannot take there.")
        except DataError as error:
            self._forgive(name, error, f"{self.place}, column {name!r} is {cell!r}; taken as missing.")
            return math.nan if reading == NUMBERS else None
        self._faults[name] = 0
        return value

    def _read(self, cell: str, name: str, reading: str) -> Any:
        column = np.array(["" if cell.lower() in self._missing else cell], dtype=object)
        if reading == WORDS or (reading == SYMBOLS and not marks_that_fit(cell)):
            return (read_ids if reading == WORDS else read_words)(column)[0]
        numbers = read_numbers(
            column, lambda _: f"{self.place}, column {name!r}", self._decimal, required=True, from_file=True
        )
        number = float(np.asarray(numbers)[0])
        return math.nan if number in self.options.missing_numbers else number

    def _forgive(self, column: str | None, error: HMMError, notice: str) -> None:
        self._faults[column] += 1
        if not self.live:
            raise error
        if self._faults[column] > MOST_FAULTS:
            raise type(error)(f"{error} That makes more than {MOST_FAULTS} in a row.")
        progress.notice(notice)

    def tidy(self, cells: list[str]) -> list[str]:
        """The cells with decimal points, for output."""
        if self._decimal != ",":
            return cells
        commas = ("," in cell and "," in marks_that_fit(cell) for cell in cells)
        return [cell.replace(".", "").replace(",", ".") if comma else cell for cell, comma in zip(cells, commas)]


def _opening_lines(stream: Iterator[str], options: ReadOptions) -> list[str]:
    """Read no further than the first row of data: a line with a number, or the third in a row that is no title."""
    lines = list(itertools.islice(stream, options.skip or 0))
    for line in itertools.islice(stream, SAMPLE_LINES):
        lines.append(line)
        rows = [_ANY_SEPARATOR.split(text.strip()) for text in lines[options.skip or 0 :][-3:] if text.strip(",;\t \n")]
        words = [row for row in rows if not is_remark(row[0])]
        if len(words) == 3 and len({len(row) > 1 for row in words}) == 1:
            break
        if len(rows) > 1 and _has_number(line):
            break
    return lines


def _has_number(line: str) -> bool:
    return not is_remark(line) and any(marks_that_fit(cell.strip('"')) for cell in _ANY_SEPARATOR.split(line.strip()))


def is_pipe(path: PathLike) -> bool:
    """Whether `path`, or standard input for `-`, is anything but a file on disk."""
    return not stat.S_ISREG(os.stat(sys.stdin.fileno() if str(path) == "-" else path).st_mode)


@contextmanager
def read_live(path: PathLike, options: ReadOptions | None = None) -> Iterator[LiveTable]:
    """CSV or TSV, row by row. The table is `live` if it comes from a pipe."""
    options, live = options or ReadOptions(), is_pipe(path)
    with open_table_text(path, options) as stream:
        if stream.buffer.peek(4)[:4] in (PARQUET_MAGIC, *WORKBOOK_MAGIC):  # type: ignore[attr-defined]
            raise FormatError(f"{path} is Parquet or a workbook, but only CSV and TSV can be read row by row.")
        yield LiveTable(stream, options, live, None if live else SAMPLE_LINES + (options.skip or 0))
