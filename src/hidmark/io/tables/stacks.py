"""Small files that are alike, read as one table. A table costs as much to open as 50,000 cells do to read."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hidmark.errors import HMMError
from hidmark.io.tables.dialect import SAMPLE_LINES, Dialect, ReadOptions, find_dialect, open_table_text
from hidmark.io.tables.loading import copy_file, load_lines, load_parquet, magic_of, partitions_of, with_rows
from hidmark.io.tables.parquet import PARQUET_MAGIC, count_rows, schemas
from hidmark.io.tables.reading import Table
from hidmark.io.tables.records import has_open_quote
from hidmark.io.tables.text import SPACE, report_blank_rows
from hidmark.io.tables.totals import drop_totals
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC
from hidmark.runtime.database import connect, scratch_folder
from hidmark.runtime.files import blaming_space_on

#: Files up to the first size are stacked, until together they have the second.
SMALL_BYTES, _STACK_BYTES = 1 << 19, 4 << 20


class Stack(NamedTuple):
    paths: list[str]
    #: Fills a table, and gives each file's number of rows. None for files that must be read one by one.
    load: Callable[[Table], list[int]] | None = None


def is_small(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= SMALL_BYTES


def grouped(paths: Sequence[str]) -> list[list[str]]:
    """Runs of small files, and each other file on its own."""
    groups, room = list[list[str]](), 0
    for path in paths:
        size = os.path.getsize(path) if is_small(path) else _STACK_BYTES + 1
        if size > room:
            groups.append([])
            room = _STACK_BYTES
        groups[-1].append(path)
        room -= max(size, 1)
    return groups


def stacks_of(group: list[str], options: ReadOptions) -> Iterator[Stack]:
    """One of `grouped`, cut wherever a file differs in kind from the one before."""
    if len(group) == 1:
        yield Stack(group)
        return
    for (kind, _), alike in itertools.groupby(group, lambda path: (_kind(path), list(partitions_of(path)))):
        paths = list(alike)
        if kind is None or len(paths) == 1:
            yield Stack(paths)
        else:
            yield from _parquet_stacks(paths) if kind == "parquet" else _text_stacks(paths, options)


def _kind(path: str) -> str | None:
    with suppress(HMMError, OSError):
        magic = magic_of(path)
        return "parquet" if magic == PARQUET_MAGIC else None if magic in WORKBOOK_MAGIC else "text"
    return None


def _parquet_stacks(paths: list[str]) -> Iterator[Stack]:
    import duckdb

    with scratch_folder() as folder:
        with blaming_space_on(folder.parent):
            copies = {path: copy_file(path, folder / str(index)) for index, path in enumerate(paths)}
        try:
            with connect() as database:
                schema_of = dict(zip(paths, schemas(database, list(copies.values()))))
        except (duckdb.Error, OSError):
            yield Stack(paths)
            return
        for _, alike in itertools.groupby(paths, schema_of.get):
            yield Stack(own := list(alike), partial(_load_parquet, [copies[path] for path in own]))


def _load_parquet(copies: list[Path], table: Table) -> list[int]:
    load_parquet(table, copies)
    return with_rows(count_rows(table.database, copies))


class _Text(NamedTuple):
    path: str
    #: The lines above the rows, and the rows, without blank ones at the end.
    head: str = ""
    body: str = ""
    #: None if the file cannot be stacked.
    dialect: Dialect | None = None

    @property
    def kind(self) -> object:
        """Files with decimal commas stay apart from those without, in which a point is a decimal point."""
        own = self.dialect
        return own and (own.separator, own.names, own.separator != "," and "," in self.body)


def _text_stacks(paths: list[str], options: ReadOptions) -> Iterator[Stack]:
    texts = itertools.accumulate(paths, partial(_read_text, options), initial=_Text(""))
    for kind, alike in itertools.groupby(itertools.islice(texts, 1, None), lambda text: text.kind):
        files = list(alike)
        yield Stack([file.path for file in files], partial(_load_text, files) if kind else None)


def _read_text(options: ReadOptions, before: _Text, path: str) -> _Text:
    """Whatever is amiss with a file is found again, and named, when it is read on its own."""
    with suppress(HMMError):
        with open_table_text(path, options) as stream:
            text = stream.read(16 * SMALL_BYTES)  # it may be gzipped
            if stream.read(1) or has_open_quote(text):
                return _Text(path)
        if before.dialect and before.head and text.startswith(before.head):
            own = _cut(path, text, before.head, before.dialect)
            if own.kind == before.kind:
                return own
        lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n", SAMPLE_LINES + (options.skip or 0))]
        dialect = find_dialect(lines[: SAMPLE_LINES + (options.skip or 0)], options)
        return _cut(path, text, "".join(lines[: dialect.first_line]), dialect)
    return _Text(path)


def _cut(path: str, text: str, head: str, dialect: Dialect) -> _Text:
    end = text.find("\n", len(text.rstrip(SPACE + dialect.separator)))
    return _Text(path, head, (text if end < 0 else text[:end])[len(head) :] + "\n", dialect)


def _load_text(files: list[_Text], table: Table) -> list[int]:
    text = load_lines(table, "".join(file.body for file in files), files[0].dialect)
    counts = np.array([sum(map(bool, file.body.split("\n"))) for file in files])
    if counts.sum() != table.n_rows:  # some are blank
        kept = table.database.execute("SELECT rowid FROM cells").fetchnumpy()["rowid"]
        counts = np.diff(np.searchsorted(kept, counts.cumsum()), prepend=0)
    with_rows(counts.tolist())
    for dialect in filter(None, (file.dialect for file in files)):
        dialect.report_titles()
    report_blank_rows(text.n_blank)
    return drop_totals(table, counts.tolist())
