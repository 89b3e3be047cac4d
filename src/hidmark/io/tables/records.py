"""Lines of text as rows of cells, read strictly. A stray quote is an error, and never swallows the rows below."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from hidmark.data.cells import is_missing_number
from hidmark.errors import FormatError, file_argument

if TYPE_CHECKING:
    from _csv import Reader

_QUOTED_CELL = re.compile(r'(?<![^\n,;|\t]) *"[^"]*(?:""[^"]*)*("?)')
_NUMBER_LIKE = re.compile(r"\W*\d")


def split_lines(lines: Iterable[str], separator: str, quotes: bool | None = None, strict: bool = False) -> "Reader":
    quoting = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)  # type: ignore[arg-type]


def has_open_quote(text: str) -> bool:
    """Whether any line has an odd number of quotes. If none has, each line is a record."""
    if '"' not in text:
        return False
    codes = np.frombuffer(text.encode() + b"\n", np.uint8)
    return bool((np.flatnonzero(codes == ord('"')).searchsorted(np.flatnonzero(codes == ord("\n"))) % 2).any())


def ends_within_quotes(text: str) -> bool:
    """A quote opens a cell only at its beginning. Elsewhere, as in 5" pipe, it is a plain character."""
    last = deque(_QUOTED_CELL.finditer(text), 1) if has_open_quote(text) else ()
    return any(not cell[1] for cell in last)


class Records:
    """Iterate over it for the cells of each record: a line, or more where a quoted cell has line breaks.

    `width` is the number of columns, `above` that of the file's lines before `lines`, and `quotes` is as in
    `ReadOptions`.
    """

    def __init__(self, lines: Iterable[str], separator: str, width: int, above: int, quotes: bool | None) -> None:
        self._separator, self._width, self._above, self._quotes = separator, width, above, quotes
        self._reader = split_lines(self._remember(lines), separator, quotes, strict=True)
        #: The lines of the latest record.
        self.lines: list[str] = []

    @property
    def line_number(self) -> int:
        """The line of the file on which the latest record ends."""
        return self._above + self._reader.line_num

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for cells in self._reader:
                if len(self.lines) > 1:
                    self._refuse_swallowed_rows(self.line_number)
                yield cells
                self.lines = []
        except csv.Error as error:
            first = self.line_number - len(self.lines) + 1
            if '"' in self.lines[0] and self._quotes is not False:
                raise FormatError(
                    f"Row {first} has a quote that is not closed at the end of its cell. Correct it, or take quotes "
                    f"as plain characters with {file_argument('quotes', False)}."
                ) from None
            raise FormatError(f"Row {first}: {error}.") from None

    def is_blank(self, cells: list[str]) -> bool:
        """Whether the latest record is no row. In a table of one column, a quoted empty cell is one."""
        return not "".join(cells).strip() and not (self._width == 1 and self.lines[0].strip() == '""')

    def _remember(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self.lines.append(line)
            # A pipe must not wait for a closing quote that never comes.
            if len(self.lines) == 8:
                self._refuse_swallowed_rows(self.line_number + 1)
            yield line

    def _refuse_swallowed_rows(self, last: int) -> None:
        if self._quotes is None and _look_like_rows(self.lines, self._separator, self._width):
            raise FormatError(
                f"Row {last - len(self.lines) + 1} opens a quote that takes in the lines below, which look like rows. "
                f"Correct it, or take quotes as plain characters with {file_argument('quotes', False)}. "
                f"If the cell does have line breaks, say so with {file_argument('quotes', True)}."
            )


def _look_like_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the first line is a whole row, and most others have as many cells and a number where it has one."""
    first, *others = (line.split(separator) for line in lines if line.strip())
    numeric = [place for place, cell in enumerate(first[:width]) if _NUMBER_LIKE.match(cell)]
    alike = sum(
        len(cells) >= width and (not numeric or any(_could_be_number(cells[place]) for place in numeric))
        for cells in others
    )
    return len(first) >= width and alike > 0 and 2 * alike >= len(others)


def _could_be_number(cell: str) -> bool:
    return _NUMBER_LIKE.match(cell) is not None or is_missing_number(cell.strip().strip('"'))
