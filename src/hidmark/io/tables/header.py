"""Which of a table's opening rows is its header, if any is."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import dropwhile, pairwise

from hidmark.data.cells import is_missing_number, marks_that_fit
from hidmark.data.times import looks_like_time
from hidmark.errors import FormatError, file_argument

_BOUND_SIGNS = "<>=~\u2264\u2265 "
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_WHOLE = re.compile(r"[0-9]{1,9}")
_REMARK = re.compile(r"#|sep=")
_YEARS = range(1800, 2101)
#: Of a wide table, fewer rows show the kinds of its columns.
_MOST_CELLS = 10_000


def kind_of(cell: str) -> str | None:
    """For a cell that is a value on its face, such as `<0.1`, and so would hardly be a name: "number" or "time"."""
    if marks_that_fit(cell.lstrip(_BOUND_SIGNS)) or _INFINITY.fullmatch(cell):
        return "number"
    return "time" if looks_like_time(cell) else None


def is_remark(line: str) -> bool:
    """Whether a line begins as a comment does, or as Excel's note of the separator. It may still be the header."""
    return _REMARK.match(line) is not None


def are_years(names: Sequence[str]) -> bool:
    """Whether they are three or more years in a row, as the columns of a wide table are."""
    years = [int(name) if _WHOLE.fullmatch(name) else 0 for name in names]
    return len(years) > 2 and years[0] in _YEARS and years == list(range(years[0], years[0] + len(years)))


def find_header(rows: list[list[str]], header: bool | None, titled: bool) -> tuple[int, bool]:
    """The first row of the table, and whether it names the columns.

    `header` is the caller's word on that. Unless the file may be `titled`, the table begins at once.
    """
    sample = _Sample(rows)
    first, start = sample.filled[0], sample.first_data_row()
    if not titled:
        return first, (first < start or sample.is_header_of_numbers(first)) if header is None else header
    above = [index for index in sample.filled if index < start]
    # A row with fewer cells than the data is a title, or else a header that does not fit, which is an error.
    full = [index for index in above if start == len(rows) or _size(rows[index]) >= _size(rows[start])]
    if header is False:
        return min([*full, *(index for index in above if not _size(rows[index])), start]), False
    if not full and sample.could_name_columns(start) and (header or sample.is_header_of_numbers(start)):
        return start, True
    if above and header is None and not any(_size(rows[index]) for index in above):
        raise _header_or_data(rows[first])  # such as NA, which is missing or else sodium
    return (sample.best_header(above, start), True) if above else (first, bool(header))


def _size(row: list[str]) -> int:
    """How many columns a row names. An index at the left needs no name."""
    if all(map(is_missing_number, row)):
        return 0
    index = next(place for place, cell in enumerate(row) if cell)
    return sum(map(bool, row)) + index


class _Sample:
    """The opening rows. Those of the lower half are taken to show what data looks like."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows, self.filled = rows, [index for index, row in enumerate(rows) if any(row)]
        lower = [rows[index] for index in self.filled[len(self.filled) // 2 :]]
        self.width = Counter(map(len, lower)).most_common(1)[0][0]
        self.columns = list(zip(*(row for row in lower if len(row) == self.width)))
        most = max(_MOST_CELLS // max(self.width, 1), 10)
        #: The kind of each column that mostly holds values.
        self.kinds = {place: kind for place, cells in enumerate(self.columns) if (kind := _usual_kind(cells[-most:]))}

    @cached_property
    def _counts(self) -> Counter[tuple[int, str]]:
        return Counter(item for row in self.rows for item in enumerate(row))

    def _is_like_its_column(self, place: int, cell: str) -> bool:
        return kind_of(cell) == self.kinds[place] if place in self.kinds else self._counts[place, cell] > 1

    def _holds_years(self, place: int) -> bool:
        return any(_WHOLE.fullmatch(cell) and int(cell) in _YEARS for cell in self.columns[place])

    def _is_data(self, row: list[str]) -> bool:
        """Values in the same columns as the lower rows; or, if those have none, words that recur."""
        if len(row) != self.width:
            return False
        if self.width > 1 == sum(map(bool, row)) and kind_of("".join(row)) == "time":
            return False  # a date on its own is part of a title
        values = [place for place in self.kinds if not is_missing_number(row[place])]
        places = values or [place for place in range(self.width) if place not in self.kinds]
        return bool(places) and all(self._is_like_its_column(place, row[place]) for place in places)

    def _count_names(self, row: list[str]) -> int:
        values = (cell and self._is_like_its_column(place, cell) for place, cell in enumerate(row))
        return max(_size(row) - sum(map(bool, values)), 0) if self.kinds else _size(row)

    def first_data_row(self) -> int:
        for index, following in zip(self.filled, [*self.filled[1:], None]):
            # One line among a file's details, such as "Rows,30", can look like data when the header is still to come.
            header_follows = (
                following not in (None, index + 1)
                and self.kinds
                and self._count_names(self.rows[following or 0]) >= self.width > 1
            )
            if self._is_data(self.rows[index]) and not header_follows:
                return index
        return len(self.rows)

    def best_header(self, above: list[int], start: int) -> int:
        """Of the rows above the data, the one that names the most columns. Titles and details name fewer."""
        rows = {index: self.rows[index] for index in above}
        sizes = {
            index: (self._count_names(row), _size(row), not (self.kinds and is_remark(row[0])))
            for index, row in rows.items()
        }
        fullest = [index for index in above if sizes[index] == max(sizes.values())]
        # Of rows that are equally full, a title is set off by a blank line, while units or data follow directly.
        set_off = [index for index in fullest if index and not any(self.rows[index - 1]) and start < len(self.rows)]
        best = set_off[-1] if set_off else fullest[0]
        # Among words alone, nothing but the layout tells a name from a cell.
        if best != fullest[0] and not self.kinds and (self.width > 1 or above.index(best) > 1):
            raise FormatError(
                f"The header could be {', '.join(rows[fullest[0]])[:60]!r} or {', '.join(rows[best])[:60]!r}. "
                f"Give the number of lines above it with {file_argument('skip')}."
            )
        return best

    def could_name_columns(self, index: int) -> bool:
        """Whether the numbers of a row that looks like data are such as people name columns by: 0, 1, 2, or years."""
        places = [place for place in self.kinds if self.rows[index][place]]
        cells = [self.rows[index][place] for place in places]
        if not cells or not all(map(_WHOLE.fullmatch, cells)):
            return False
        numbers = list(map(int, cells))
        steps = {later - earlier for earlier, later in pairwise(numbers)}
        counting = numbers == [0] or steps == {1} or (len(numbers) > 2 and len(steps) == 1 and min(steps) > 0)
        years = all(number in _YEARS for number in numbers) and not self._holds_years(places[0])
        words = [place for place in range(self.width) if place not in self.kinds and self.rows[index][place]]
        return (counting or years) and not any(self._counts[place, self.rows[index][place]] > 1 for place in words)

    def is_header_of_numbers(self, index: int) -> bool:
        """True for a run of years, and for pandas' 0, 1, 2, ... Where it could as well be data, an error."""
        if not self.could_name_columns(index) or index == self.filled[-1]:
            return False
        row = self.rows[index]
        if are_years([row[place] for place in self.kinds]) and not self._holds_years(min(self.kinds)):
            return True
        numbers = list(dropwhile(lambda cell: not cell, row))
        fractions = not any(_WHOLE.fullmatch(cell) for cells in self.columns[-len(numbers) :] for cell in cells)
        if numbers == [str(number) for number in range(len(numbers))] and (fractions or row[0] == ""):
            return True
        raise _header_or_data(row)


def _header_or_data(row: list[str]) -> FormatError:
    return FormatError(
        f"The row {', '.join(row)[:60]!r} could be the header or the first row of data. "
        f"Say which, with {file_argument('header', True)} or {file_argument('header', False)}."
    )


def _usual_kind(cells: tuple[str, ...]) -> str | None:
    kinds = Counter(kind_of(cell) for cell in cells if not is_missing_number(cell))
    return next((kind for kind, count in kinds.items() if kind and 2 * count >= kinds.total()), None)
