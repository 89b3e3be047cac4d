"""Loading a text table into DuckDB. Every line is counted: it is the header, data, or reported as left out."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from hidmark.errors import FormatError, file_argument
from hidmark.io.tables.dialect import SAMPLE_LINES, Dialect, ReadOptions, find_dialect, open_table_text, report
from hidmark.io.tables.formulas import GUARD, unguarded_in_sql
from hidmark.io.tables.records import Records, split_lines
from hidmark.io.tables.totals import could_have_labels
from hidmark.runtime.database import count_of, sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CHUNK = 1 << 18
SPACE = " \t\r\n\u00a0"


@dataclass
class Census:
    """What is noted of the lines below the header as they are copied."""

    lines: int = 0
    empty: int = 0
    trailing: int = 0  # blank lines at the very end, which need no mention
    quoted: bool = False
    padded: bool = False  # spaces before a quote, of which DuckDB allows only one
    has_outer_spaces: bool = False  # perhaps: around some cell
    guarded: bool = False
    underscored: bool = False
    labelled: bool = False  # perhaps with a row of totals

    def add(self, text: str, separator: str) -> bytes:
        """Note some whole lines, and give them back as UTF-8."""
        data = text.encode()
        ends = np.frombuffer(data, np.uint8) == ord("\n")
        self.lines += int(np.count_nonzero(ends))
        self.empty += int(np.count_nonzero(ends[1:] & ends[:-1])) + int(ends[0])
        filled = len(text.rstrip(SPACE + separator))
        self.trailing = text.count("\n", filled) + (-1 if filled else self.trailing)
        self.quoted |= b'"' in data
        self.padded |= self.quoted and b'  "' in data
        self.guarded |= b"'" in data and GUARD.search(data) is not None
        self.has_outer_spaces = self.has_outer_spaces or not data.isascii() or _has_outer_spaces(data, separator)
        self.underscored |= b"_" in data
        self.labelled = self.labelled or could_have_labels(data)
        return data


def _has_outer_spaces(lines: bytes, separator: str) -> bool:
    if b" " not in lines:
        return False
    codes, is_edge = np.frombuffer(lines, np.uint8), np.zeros(256, bool)
    is_edge[list(f'\n"{separator}'.encode())] = True
    spaces = np.flatnonzero(codes == ord(" "))
    return bool(is_edge[codes[spaces - 1]].any() or is_edge[codes[spaces + 1]].any())


class TextTable:
    """Fills the table `cells`, in which a row's `rowid` is its place among the records that are not empty lines."""

    def __init__(
        self, database: "DuckDBPyConnection", source: Path, options: ReadOptions, dialect: Dialect | None = None
    ) -> None:
        """With a `dialect`, the source has no header."""
        self._database, self._quotes, self._body = database, options.quotes, source.with_name("body")
        with open_table_text(source, options) as stream:
            lines = list(itertools.islice(stream, SAMPLE_LINES + (options.skip or 0)))
            self.dialect: Dialect = dialect or find_dialect(lines, options)
            self.census = self._copy_body("".join(lines[0 if dialect else self.dialect.first_line :]), stream)
        self._width = len(self.dialect.names)
        #: Whether the lines are the rows as they would be written: no more than the cells, with nothing to tidy.
        self.is_tidy = False
        #: The lines that hold no row, with those at the end.
        self.n_blank = self.census.lines - (self._load_plain_lines() or self._load_records())

    def _copy_body(self, opening: str, rest: IO[str]) -> Census:
        census = Census()
        with open(self._body, "wb") as target:
            for text in filter(None, itertools.chain([opening], iter(lambda: rest.read(_CHUNK) + rest.readline(), ""))):
                target.write(census.add(text if text.endswith("\n") else text + "\n", self.dialect.separator))
        return census

    def _load_plain_lines(self) -> int:
        """The usual case, in which each line is blank or one whole row. Gives the number of rows, or else 0."""
        import duckdb

        if self.census.padded:
            return 0
        try:
            # Even in strict mode, DuckDB can end at an unclosed quote without a word. The count shows that.
            found = self._read_csv(self._body, self.dialect.separator, self._quotes is not False)
        except duckdb.InvalidInputException:
            return 0
        if found != self.census.lines - self.census.empty:
            return 0
        # One look settles the usual case. Text that begins with a visible ASCII character sorts within that range.
        short, spare, census = f"c{self._width - 1} IS NULL", f"c{self._width}", self.census
        if not self._count(
            f"SELECT count(*) FROM cells WHERE c0 NOT BETWEEN '!' AND '~' OR {short} OR {spare} NOTNULL"
        ):
            self.is_tidy = not (census.empty or census.quoted or census.has_outer_spaces or census.guarded)
            return found
        rows, ragged = self._drop_blank_rows(), f"{short} OR trim({spare}) <> ''"
        return 0 if self._count(f"SELECT count(*) FROM cells WHERE {ragged}") else rows

    def _load_records(self) -> int:
        """Any other case: name the faulty line, or load a tidied copy. Gives the number of lines that hold rows."""
        tidied, rows, lines = self._body.with_name("tidied"), 0, 0
        with open(self._body, encoding="utf-8") as source, open(tidied, "w", encoding="utf-8", newline="") as target:
            records = Records(source, self.dialect.separator, self._width, self.dialect.first_line, self._quotes)
            writer = csv.writer(target, lineterminator="\n", quoting=csv.QUOTE_ALL)
            for cells in filter(None, records):
                if records.is_blank(cells):
                    writer.writerow(" " * self._width)
                else:
                    writer.writerow(fit_to_header(cells, self.dialect.names, records.line_number))
                    rows, lines = rows + 1, lines + len(records.lines)
        self._read_csv(tidied, ",", True)
        if (found := self._drop_blank_rows()) != rows:
            raise FormatError(f"Only {found:,} of the table's {rows:,} rows could be read. Look for stray characters.")
        return lines

    def _read_csv(self, file: Path, separator: str, quotes: bool) -> int:
        # Empty cells are read as "", so that NULL shows a short row, and a spare column shows a long one.
        fields = [f"c{index}" for index in range(self._width + 1)]
        quote = sql_text('"' if quotes else "")
        reader = (
            f"read_csv({sql_text(str(file))}, columns={dict.fromkeys(fields, 'VARCHAR')}, auto_detect=false, "
            f"delim={sql_text(separator)}, header=false, quote={quote}, escape={quote}, nullstr=chr(1), "
            f"null_padding=true, strict_mode=true, parallel={not self.census.quoted})"
        )
        cells = ", ".join(f"{unguarded_in_sql(field)} AS {field}" for field in fields) if self.census.guarded else "*"
        return count_of(self._database, f"CREATE OR REPLACE TABLE cells AS SELECT {cells} FROM {reader}")

    def _drop_blank_rows(self) -> int:
        """Gives the number of rows that are left."""
        everything = f"concat({', '.join(f'c{index}' for index in range(self._width + 1))})"
        blank = f"CASE WHEN c0 NOT BETWEEN '!' AND '~' THEN trim({everything}, {sql_text(SPACE)}) = '' END"
        self._database.execute(f"DELETE FROM cells WHERE {blank}" + (" AND c0 <> ''" if self._width == 1 else ""))
        return self._count("SELECT count(*) FROM cells")

    def _count(self, query: str) -> int:
        return self._database.execute(query).fetchall()[0][0]

    def lines(self) -> Iterator[bytes]:
        """Those below the header, some whole ones at a time."""
        with open(self._body, "rb") as stream:
            yield from iter(lambda: stream.read(_CHUNK) + stream.readline(), b"")

    def line_number(self, row: int) -> int:
        """The line of the file on which `row` of the table ends."""
        record = self._count(f"SELECT rowid FROM cells LIMIT 1 OFFSET {row}")
        with open(self._body, encoding="utf-8") as stream:
            reader = split_lines(stream, self.dialect.separator, self._quotes)
            try:
                next(itertools.islice(filter(None, reader), record, None), None)
            except csv.Error:  # a cell longer than Python's limit, which DuckDB has read; count it as one line
                return self.dialect.first_line + record + 1
            return self.dialect.first_line + reader.line_num


def report_blank_rows(count: int) -> None:
    if count > 0:
        report(f"Left out: {count:,} blank row{'s' * (count > 1)}. To keep a missing step, write NA.")


def fit_to_header(cells: list[str], names: list[str], line_number: int) -> list[str]:
    """A row's cells, one for each name. Only empty cells may be too many, and only unnamed ones may be lacking."""
    if len(cells) == len(names):
        return cells
    if "".join(cells[len(names) :]).strip() or any(names[len(cells) :]) or (len(cells) < len(names) and not any(names)):
        raise FormatError(
            f"Row {line_number} has {'more' if len(cells) > len(names) else 'fewer'} cells than the {len(names)} of "
            f"the header. Correct it, or name the separator with {file_argument('separator')} or the lines above the "
            f"header with {file_argument('skip')}."
        )
    return cells[: len(names)] + [""] * (len(names) - len(cells))
