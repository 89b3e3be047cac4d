"""Reading a table row by row as it arrives. DuckDB would wait for the end of a pipe."""

import csv
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from hidmark.data.cells import marks_that_fit, read_numbers, read_words
from hidmark.data.names import index_of
from hidmark.errors import FormatError
from hidmark.io.tables.dialect import SAMPLE_LINES, ReadOptions, find_dialect
from hidmark.io.tables.reading import NUMBERS, SYMBOLS
from hidmark.runtime.files import PathLike, open_text


class LiveTable:
    """Iterate over it for each row's cells, as text. The header must come first, or after a title."""

    def __init__(self, stream: IO[str], options: ReadOptions) -> None:
        lines = _opening_lines(stream, options)
        self.options, self.dialect = options, find_dialect(lines, options)
        self.names = [name or f"column{index + 1}" for index, name in enumerate(self.dialect.names)]
        rest = itertools.chain(lines[self.dialect.first_line :], stream)
        self._reader = csv.reader(rest, delimiter=self.dialect.separator, skipinitialspace=True)
        # So few rows may not show the decimal mark; spreadsheets use semicolons where it is a comma.
        self._decimal = self.dialect.decimal or ("," if self.dialect.separator == ";" else "")

    def __iter__(self) -> Iterator[list[str]]:
        width = len(self.names)
        try:
            for cells in self._reader:
                if "".join(cells).strip() or (width == 1 and cells == [""]):
                    if len(cells) < width or "".join(cells[width:]).strip():
                        raise FormatError(f"{self.place} has {len(cells)} cells, but the header has {width}.")
                    yield [cell.strip() for cell in cells[:width]]
        except csv.Error as error:
            raise FormatError(f"{self.place}: {error}.") from None

    @property
    def place(self) -> str:
        return f"Row {self.dialect.first_line + self._reader.line_num}"

    def value(self, cells: list[str], name: str, reading: str = NUMBERS) -> Any:
        """The latest row's cell in the column `name`: a number or NaN; or, read as SYMBOLS, a word or None."""
        cell = cells[index_of(name, self.names)]
        column = np.array(["" if cell in self.options.missing else cell], dtype=object)
        if reading == SYMBOLS and not marks_that_fit(cell):
            return read_words(column)[0]
        numbers = read_numbers(column, lambda _: f"{self.place}, column {name!r}", self._decimal, required=True)
        return float(np.asarray(numbers)[0])

    def tidy(self, cells: list[str]) -> list[str]:
        """The cells with decimal points, for output."""
        if self._decimal != ",":
            return cells
        commas = ("," in cell and "," in marks_that_fit(cell) for cell in cells)
        return [cell.replace(".", "").replace(",", ".") if comma else cell for cell, comma in zip(cells, commas)]


def _opening_lines(stream: IO[str], options: ReadOptions) -> list[str]:
    """Read no further than the first row of data: a line with a number, or two lines in a row without."""
    lines = list(itertools.islice(stream, options.skip or 0))
    for line in itertools.islice(stream, SAMPLE_LINES):
        lines.append(line)
        filled = [text for text in lines[options.skip or 0 :][-3:] if text.strip(",;\t \n")]
        cells = line.strip().replace(";", "\t").replace("|", "\t").replace(",", "\t").split("\t")
        if len(filled) == 3 or (len(filled) > 1 and any(marks_that_fit(cell.strip('"')) for cell in cells)):
            break
    return lines


@contextmanager
def read_live(path: PathLike, options: ReadOptions | None = None) -> Iterator[LiveTable]:
    with open_text(path) as stream:
        yield LiveTable(stream, options or ReadOptions())
