"""Where a text table begins, and how it separates cells and decimals.

DuckDB's own sniffer is not used: to make a ragged file consistent it drops the rows above, without a word.
"""

import csv
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from hidmark.data.cells import is_missing_number, marks_that_fit
from hidmark.errors import FormatError

#: How many lines are looked at. A header lies within them.
SAMPLE_LINES = 200
MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class ReadOptions:
    """Settle what a file leaves open. Each is worked out from the file by default."""

    separator: str | None = None
    decimal: str | None = None
    skip: int | None = None  # lines above the header
    header: bool | None = None
    missing: tuple[str, ...] = ()  # further cells that mean missing
    date_format: str | None = None


class Dialect(NamedTuple):
    separator: str
    decimal: str | None  # as `cells.read_numbers` takes it
    names: list[str]  # "" for a column without one
    first_line: int  # how many lines lie above the data


def find_dialect(lines: list[str], options: ReadOptions) -> Dialect:
    if options.decimal not in (None, ".", ","):
        raise FormatError(f"The decimal mark is {options.decimal!r}, but must be a point or a comma.")
    skipped = options.skip or 0
    separator = {"\\t": "\t", "tab": "\t"}.get(options.separator or "", options.separator) or _separator(
        lines[skipped:]
    )
    if len(separator) != 1:
        raise FormatError(f"The separator is {separator!r}, but must be one character.")
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True)
    rows, ends = [], [skipped]
    for row in reader:
        rows.append([cell.strip() for cell in row])
        ends.append(skipped + reader.line_num)
    if not any(map(any, rows)):
        raise FormatError("The file is empty.")
    start = _first_data_row(rows)
    header = _header_row(rows, start, options)
    first = header + 1 if header is not None else 0 if options.skip is not None else start
    names = rows[header] if header is not None else [""] * len(next(filter(any, rows[first:])))
    if len(names) > MOST_COLUMNS:
        raise FormatError(
            f"The table has {len(names):,} columns; the limit is {MOST_COLUMNS:,}. Time runs down the rows."
        )
    return Dialect(separator, options.decimal or _decimal(rows[first:], separator), names, ends[first])


def _separator(lines: list[str]) -> str:
    """The first candidate that divides most of the lower lines. Commas come last: they may be decimal marks."""
    filled = [line for line in lines if line.strip()]
    lower = filled[len(filled) // 2 :]
    for mark in "\t;|,":
        divided = sum(len(row) > 1 for row in csv.reader(lower, delimiter=mark))
        if 2 * divided > len(lower) and (mark == "," or any(mark in line for line in filled[: len(filled) // 2 + 1])):
            if mark == "," and _is_one_column_of_decimals(filled):
                break
            return mark
    return "\x1f"  # one column


def _is_one_column_of_decimals(lines: list[str]) -> bool:
    first = next((index for index, line in enumerate(lines) if "," in marks_that_fit(line.strip())), 0)
    numbers = all("," in marks_that_fit(line.strip()) or is_missing_number(line) for line in lines[first:])
    names = [line for line in lines[:first] if not is_missing_number(line)]
    return numbers and bool(names) and len(next(csv.reader(names[-1:]))) == 1


def _first_data_row(rows: list[list[str]]) -> int:
    """Where rows begin to look like the lower ones: numbers in the same columns, or else words that recur."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    lower = [rows[index] for index in filled[len(filled) // 2 :]]
    width = Counter(map(len, lower)).most_common(1)[0][0]
    columns = list(zip(*(row for row in lower if len(row) == width)))
    numeric = [
        k for k, cells in enumerate(columns) if 2 * sum(bool(marks_that_fit(cell)) for cell in cells) > len(cells)
    ]

    def is_data(index: int) -> bool:
        row = rows[index]
        if len(row) != width or (index == 0 and _numbers_the_columns(row, rows[1:])):
            return False
        if numeric:
            return any(marks_that_fit(row[k]) for k in numeric) and all(
                marks_that_fit(row[k]) or is_missing_number(row[k]) for k in numeric
            )
        return all(sum(other[k : k + 1] == [row[k]] for other in rows) > 1 for k in range(width))

    for index, following in zip(filled, [*filled[1:], None]):
        # One line among a file's details, such as "Rows,30", can look like data when the header is still to come.
        header_follows = (
            following not in (None, index + 1) and numeric and width > 1 and _is_all_words(rows[following or 0])
        )
        if is_data(index) and not header_follows:
            return index
    return len(rows)


def _is_all_words(row: list[str]) -> bool:
    return not any(marks_that_fit(cell) or is_missing_number(cell) for cell in row[1:])


def _numbers_the_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether `row` is the header 0, 1, 2, ... that pandas gives to an array of measurements."""
    numbers = row[1:] if row[0] == "" else row
    fractions = all(not cell.isdigit() for other in below for cell in other[len(row) - len(numbers) :])
    return numbers == [str(k) for k in range(len(numbers))] and fractions and bool(below)


def _header_row(rows: list[list[str]], start: int, options: ReadOptions) -> int | None:
    """Of the rows above the data, the one that names the most columns. Titles and details name fewer."""
    if options.header is False:
        return None
    first = next(index for index, row in enumerate(rows) if any(row))
    sizes = [sum(not is_missing_number(cell) for cell in row) for row in rows[:start]]
    if options.skip is not None or not any(sizes):
        return first if options.header or first < start else None
    fullest = [index for index, size in enumerate(sizes) if size == max(sizes)]
    if start < len(rows) and len(rows[start]) == 1 and marks_that_fit(rows[start][0]):
        return fullest[-1]
    # Of rows that are equally full, a title is set off by a blank line, while units or data follow directly.
    set_off = [index for index in fullest if index and not any(rows[index - 1]) and start < len(rows)]
    return set_off[-1] if set_off else fullest[0]


def _decimal(rows: list[list[str]], separator: str) -> str | None:
    cells = {cell for row in rows for cell in row}
    sure = {mark for cell in cells if len(marks := marks_that_fit(cell)) == 1 for mark in marks}
    if len(sure) == 1:
        return sure.pop()
    if separator != ";" or sure:
        return ""
    # Spreadsheets separate by semicolons where the comma is taken.
    return "," if any("," in cell and marks_that_fit(cell) for cell in cells) else None
