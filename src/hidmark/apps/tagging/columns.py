"""CoNLL column files: a word on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from hidmark.apps.tagging.conllu import RANGE_OR_EMPTY_NODE
from hidmark.apps.tagging.schemes import OUTSIDE, span_tags
from hidmark.arrays import whole_number
from hidmark.errors import FormatError, argument
from hidmark.runtime import progress

_DOCUMENT_START = "-DOCSTART-"
_METADATA = re.compile(r"# [\w. ]+ = ")
_WORD_HEADING = re.compile(r"(word|token|form)s?", re.IGNORECASE)
_TAG_HEADING = re.compile(r"(ner_?)?(tag|[ux]?pos|label|ner)s?", re.IGNORECASE)
# A spreadsheet quotes only those cells that hold a quote or a comma.
_QUOTED_AS_NEEDED = re.compile(r'"(?=.*[",].*")(?:[^"]|"")+"')


class Row(NamedTuple):
    line: int  # counted from 1
    cells: list[str]


class ColumnFile:
    """A whole file, since any line may show what a column holds. Columns are given from 1, and kept from 0.

    Attributes
    ----------
    sentences : the rows of each
    """

    def __init__(
        self,
        lines: Iterable[str],
        name: str,
        word_column: int | None = None,
        tag_column: int | None = None,
        tagged: bool = True,
    ) -> None:
        self.lines, self._name = [line.rstrip("\r\n") for line in lines], name
        self.separator = "\t" if any("\t" in line.strip() for line in self.lines if line[:1] != "#") else " "
        rows, breaks = self._split()
        # A line that begins with # is a row only if it fits what the others show.
        plain = [row for row in rows if self.lines[row.line - 1][0] != "#"] or rows
        self._width = _usual_width(plain, 1 + tagged)
        fitting = [row.cells for row in plain if len(row.cells) == self._width]
        wide = self._width > 1 + tagged
        grouped = wide and word_column != 1 and _names_sentences(plain, breaks)
        self._numbered = wide and not grouped and _counts_up([cells[0] for cells in fitting])
        counted = grouped and self._width > 2 + tagged and _counts_up([cells[1] for cells in fitting])
        self.word = self._chosen("word_column", word_column, self._numbered + grouped + counted)
        self.tag = self._chosen("tag_column", tag_column, _tag_column(fitting, self.word, self._width))
        self._span_tags = self._checked_span_tags(fitting, word_column is None) if tagged else set()
        self._ragged = word_column is not None and tag_column is not None
        words = [row for row in _without_header(rows) if self._is_word(row)]
        parts = groupby(words, lambda row: (breaks[row.line - 1], grouped and row.cells[0]))
        self.sentences = [list(part) for _, part in parts]
        if tagged and tag_column is None:
            self._report_choice(fitting)

    def pairs(self) -> Iterator[list[tuple[str, str | None]]]:
        for rows in self.sentences:
            yield [(self._cell(row, self.word), self._tag_of(row)) for row in rows]

    def forms(self) -> list[list[str]]:
        return [[self._cell(row, self.word) for row in rows] for rows in self.sentences]

    def with_cells(self, added: Iterable[Iterable[Sequence[str]]]) -> Iterator[str]:
        """The file's lines, with these cells after each word of each sentence."""
        ends = {row.line: cells for rows, more in zip(self.sentences, added) for row, cells in zip(rows, more)}
        for number, line in enumerate(self.lines, 1):
            yield self.separator.join([line, *ends.get(number, ())]) + "\n"

    def _split(self) -> tuple[list[Row], list[int]]:
        """The lines that may be words, and how many sentence breaks come before each line."""
        rows, breaks, count = [], [], 0
        for number, line in enumerate(self.lines, 1):
            cells = [cell.strip() for cell in line.split("\t")] if self.separator == "\t" else line.split()
            if not any(cells) or _DOCUMENT_START in cells[:2] or line.startswith(_DOCUMENT_START):
                count += 1
            elif line[0] != "#" or not _METADATA.match(line):
                rows.append(Row(number, _unquoted(cells) if '"' in line else cells))
            breaks.append(count)
        return _without_padding(_without_needed_quotes(rows)), breaks

    def _report_choice(self, table: list[list[str]]) -> None:
        """The last column of spans may be the wrong one, such as the names that lie within other names."""
        marking = _span_columns(table, self.word, self._width)
        if len(marking) > 1:
            progress.notice(
                f"{self._name}: columns {', '.join(str(place + 1) for place in marking)} mark spans, and the last "
                f"is used. Choose another with {argument('tag_column')}."
            )

    def _chosen(self, name: str, given: int | None, default: int) -> int:
        if given is None:
            return default
        if whole_number(name, given) > self._width:
            raise FormatError(f"{self._name} has {self._width} columns, too few for {argument(name, given)}.")
        return given - 1

    def _checked_span_tags(self, table: list[list[str]], word_is_guessed: bool) -> set[str]:
        """The tags that mark spans, if the chosen columns can be words and tags at all."""
        words, tags = [cells[self.word] for cells in table], Counter(cells[self.tag] for cells in table)
        if self.word == self.tag:
            fault = f"column {self.word + 1} cannot hold both the words and the tags"
        elif word_is_guessed and not span_tags(tags) and _all_mark_spans(words):
            fault = f"column {self.word + 1} holds tags, not words"
        elif tags and tags.keys() <= {"_", "-"}:
            fault = f"column {self.tag + 1} holds no tags"
        else:
            return span_tags(tags)
        raise FormatError(f"{self._name}: {fault}. Choose with {argument('word_column')} and {argument('tag_column')}.")

    def _is_word(self, row: Row) -> bool:
        cells, line = row.cells, self.lines[row.line - 1]
        fits = len(cells) > max(self.word, self.tag) if self._ragged else len(cells) == self._width
        if line[0] == "#":
            return fits and not self._numbered and (not self._span_tags or self._marks_a_span(cells[self.tag]))
        if not fits:
            raise FormatError(
                f"{self._name}, line {row.line}: expected {self._width} columns, parted by "
                f"{'a space' if self.separator == ' ' else 'a tab'}, but found {line.strip()[:60]!r}. "
                "The formats are CoNLL-U, such columns, and lines of word/tag."
            )
        return not (self._numbered and RANGE_OR_EMPTY_NODE.fullmatch(cells[0]))

    def _marks_a_span(self, tag: str) -> bool:
        return tag in self._span_tags or bool(span_tags(Counter([tag])))

    def _cell(self, row: Row, column: int) -> str:
        if not row.cells[column]:
            raise FormatError(f"{self._name}, line {row.line}: column {column + 1} is empty.")
        return row.cells[column]

    def _tag_of(self, row: Row) -> str:
        tag = self._cell(row, self.tag)
        if self._span_tags and not self._marks_a_span(tag):
            raise FormatError(
                f"{self._name}, line {row.line}: the tag is {tag!r}, "
                f"but the others in column {self.tag + 1} mark spans, as B-, I- and O do."
            )
        return tag


def has_span_column(lines: Iterable[str]) -> bool:
    """Whether these first lines of a file are columns, of which one holds only tags such as B-PER and O."""
    return any(set(column) == {OUTSIDE} or _all_mark_spans(column) for column in _columns_of(lines)[1:])


def has_word_columns(lines: Sequence[str], tags: Collection[str]) -> bool:
    """Whether these first lines are single words between tabs, or columns of which one mostly holds these `tags`."""
    columns = _columns_of(lines)
    if len(columns) > 1 and any("\t" in line for line in lines):
        cells = list(chain(*columns))
        return 10 * sum(" " in cell.strip() for cell in cells) < len(cells)
    return any(2 * sum(cell in tags for cell in column) > len(column) for column in columns[1:])


def _columns_of(lines: Iterable[str]) -> list[tuple[str, ...]]:
    """Empty unless the lines make a table."""
    data = [line for line in lines if line.strip() and not line.startswith(("#", _DOCUMENT_START))]
    rows = [line.rstrip().split("\t" if "\t" in line else None) for line in data]
    rows = rows[1:] if rows and _is_header(rows[0]) else rows
    # A line or two of prose may well hold "I-95".
    return list(zip(*rows)) if len(rows) >= 3 and len(set(map(len, rows))) == 1 else []


def _all_mark_spans(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and span_tags(Counter(cells)).issuperset(cells)


def _unquoted(cells: list[str]) -> list[str]:
    """A spreadsheet may quote every cell. Other quotes are words."""
    if all(len(cell) > 2 and cell[0] == cell[-1] == '"' for cell in cells if cell):
        return [cell[1:-1].replace('""', '"') for cell in cells]
    return cells


def _without_needed_quotes(rows: list[Row]) -> list[Row]:
    """One bare quote anywhere shows that no spreadsheet wrote the file."""
    quoted = {cell for row in rows for cell in row.cells if '"' in cell}
    if not quoted or not all(map(_QUOTED_AS_NEEDED.fullmatch, quoted)):
        return rows
    plain = {cell: cell[1:-1].replace('""', '"') for cell in quoted}
    return [Row(line, [plain.get(cell, cell) for cell in cells]) for line, cells in rows]


def _without_padding(rows: list[Row]) -> list[Row]:
    """Drop the empty cells that only indent, align or trail. In a regular table, others keep their column's place."""
    if all(all(row.cells) for row in rows):
        return rows
    table = [row.cells for row in rows if not row.cells[0].startswith("#")]
    if len(set(map(len, table))) != 1:
        return [Row(line, list(filter(None, cells))) for line, cells in rows]
    blank = {place for place, column in enumerate(zip(*table)) if not any(column)}
    return [Row(line, [cell for place, cell in enumerate(cells) if place not in blank]) for line, cells in rows]


def _without_header(rows: list[Row]) -> list[Row]:
    first = next((row for row in rows if not row.cells[0].startswith("#")), None)
    return [row for row in rows if row is not first] if first and _is_header(first.cells) else rows


def _is_header(cells: list[str]) -> bool:
    return any(map(_WORD_HEADING.fullmatch, cells[:3])) and bool(_TAG_HEADING.fullmatch(cells[-1]))


def _usual_width(rows: list[Row], least: int) -> int:
    return next((width for width, _ in Counter(len(row.cells) for row in rows).most_common() if width >= least), least)


def _counts_up(cells: list[str]) -> bool:
    """Whether nearly all of these are a sentence's first number, or one more than the last."""
    numbers = [cell for cell in cells if not RANGE_OR_EMPTY_NODE.fullmatch(cell)]
    counted = sum(
        cell in ("0", "1") or (last.isdecimal() and len(last) < 20 and cell == str(int(last) + 1))
        for last, cell in pairwise(["", *numbers])
    )
    return counted > 0.8 * len(numbers)


def _names_sentences(rows: list[Row], breaks: list[int]) -> bool:
    """Whether the first cells are ids, such as 17 or s17, which stay the same within a sentence as words never do."""
    firsts = [(row.cells[0], breaks[row.line - 1]) for row in rows]
    repeats = sum(last == first for last, first in pairwise(firsts))
    return 2 * repeats > len(rows) and all(re.search(r"\d", cell) for cell, _ in set(firsts[1:]))


def _span_columns(table: list[list[str]], word: int, width: int) -> list[int]:
    return [place for place in range(width) if place != word and span_tags(Counter(cells[place] for cells in table))]


def _tag_column(table: list[list[str]], word: int, width: int) -> int:
    """The last column that marks spans; or else the last that is all O, as in a file with no names; or the last."""
    outside = (place for place in range(width) if place != word and {cells[place] for cells in table} == {OUTSIDE})
    return (_span_columns(table, word, width) or list(outside) or [width - 1])[-1]
