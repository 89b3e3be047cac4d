"""Decoding or scoring a table row by row, as it arrives."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.data.clock import at_time
from hidmark.data.design import level_codes
from hidmark.data.joined import joined_parts
from hidmark.data.names import if_present, index_of
from hidmark.data.times import sort_key
from hidmark.emissions.base import Response
from hidmark.errors import DataError, naming
from hidmark.io.tables.folders import Files
from hidmark.io.tables.live import LiveTable, is_pipe, read_live
from hidmark.io.tables.models import factor_readings, readings_of
from hidmark.io.tables.parquet import PARQUET_MAGIC
from hidmark.io.tables.reading import NUMBERS, SYMBOLS, WORDS
from hidmark.io.tables.workbooks import WORKBOOK_MAGIC
from hidmark.io.tables.writing import write_rows
from hidmark.models.base import Model
from hidmark.results import Scores, unused_name


class _Source(NamedTuple):
    """A column's name in the table, how to read it, and which values it may hold."""

    name: str
    reading: str
    allowed: Callable[[Any], bool] | None = None


@dataclass
class _Row:
    cells: list[str]
    answer: tuple[object, ...] | None = None


class _Sequence:
    """One id's stream, and its rows that are waiting for an answer."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.waiting = stream, deque[_Row]()
        self.latest: Any = None

    def check_order(self, time: str, date_format: str | None) -> None:
        """A time that repeats is a further reading."""
        key = sort_key(time, date_format)
        if key is not None and type(key) is type(self.latest) and key < self.latest:
            raise DataError(f'the time {time} is not after the one before. Sort the rows, or give --time "".')
        self.latest = key

    def answer(self, columns: dict[str, AnyArray]) -> list[_Row]:
        ready = []
        for answer in zip(*(column.tolist() for column in columns.values())):
            ready.append(self.waiting.popleft())
            ready[-1].answer = answer
        return ready


def is_live(files: Files) -> bool:
    """Whether the table is text that comes down a pipe."""
    if files.paths != ["-"] or not is_pipe("-"):
        return False
    return sys.stdin.buffer.peek(4)[:4] not in (PARQUET_MAGIC, *WORKBOOK_MAGIC)  # type: ignore[union-attr]


def decode_live(model: Model, files: Files, lag: int, output: str | None) -> None:
    """Answer each row once `lag` more rows of its sequence have come."""
    _follow(model, files, lag, output, scores=False)


def score_live(model: Model, files: Files, output: str | None) -> None:
    _follow(model, files, 0, output, scores=True)


def _follow(model: Any, files: Files, lag: int, output: str | None, scores: bool) -> None:
    """A file's rows keep their order. A pipe's are written when answered, so that a silent id holds up no other."""
    with read_live(files.paths[0], files.options) as table:
        by, time = (_key(table, given, own) for given, own in ((files.by, model.by), (files.time, model.time)))
        sources, idle = _sources(table, model, files.columns, {by, time}), model.stream()
        added = [unused_name(name, table.names) for name in (Scores._fields if scores else idle.to_dict(idle.flush()))]
        sequences, unwritten = dict[str, _Sequence](), deque[_Row]()
        with write_rows(table.names + added, output, table.live) as write:

            def emit(ready: list[_Row]) -> None:
                unwritten.extend(ready if table.live else ())
                while unwritten and (answer := unwritten[0].answer) is not None:
                    write([*table.tidy(unwritten.popleft().cells), *answer])

            try:
                for cells in table:
                    values: Any = {name: [table.value(cells, *source)] for name, source in sources.items()}
                    key = "" if by is None else table.value(cells, by, WORDS)
                    stamp = time and table.cell(table.tidy(cells), time)
                    if key is None or stamp == "":
                        raise DataError(f"{table.place} has an empty id or time, but each row needs them.")
                    sequence = sequences.get(key) or sequences.setdefault(key, _Sequence(model.stream(lag)))
                    with naming(table.place):
                        if stamp:
                            sequence.check_order(stamp, table.options.date_format)
                            values = at_time(values, stamp, table.options.date_format) if model.reads_times else values
                        answers = sequence.stream.extend(values)
                    sequence.waiting.append(row := _Row(cells))
                    unwritten.extend(() if table.live else [row])
                    stream = sequence.stream
                    emit(sequence.answer(stream.scores._asdict() if scores else stream.to_dict(answers)))
            finally:  # however a pipe ends, the rows that have come are answered
                emit([row for own in sequences.values() for row in own.answer(own.stream.to_dict(own.stream.flush()))])


def _key(table: LiveTable, given: str | None, own: str | None) -> str | None:
    """The id or the time: the caller's, which must be there, or else the model's if it is."""
    name = own if given is None else given
    if name and joined_parts(name, table.names):
        return name
    return table.names[index_of(name, table.names)] if name and (given or if_present(name, table.names)) else None


def _sources(
    table: LiveTable, model: Model, columns: Sequence[str] | None, keys: set[str | None]
) -> dict[str, _Source]:
    """For each column as the model calls it."""
    own, readings = model.table_columns, readings_of(model)
    others = [name for name in table.names if name not in (*keys, *model.driving_columns)]
    names = columns or own or others
    if len(names) != len(readings):
        raise DataError(f"The model reads {len(readings)} columns, not {', '.join(names)}. Name them with --columns.")
    # A transformed column's limits are not those of its cells.
    responses = () if model.transforms else model.emission.roles.responses
    checks = {response.source: _checker(model, response) for response in responses}
    sources = dict(zip(own or names, map(_Source, names, readings, map(checks.get, range(len(names))))))
    labels = {model.labels: _Source(model.labels, SYMBOLS)} if model.labels else {}
    factors = factor_readings(model)
    return {name: _Source(name, factors.get(name, NUMBERS)) for name in model.driving_columns} | labels | sources


def _checker(model: Model, response: Response) -> Callable[[Any], bool]:
    low, high, whole = model.emission.bounds[:, response.place]

    def is_symbol(value: Any) -> bool:
        try:
            cell, own = Batch.of([value]), response.emission
            if own.roles.are_conditional:  # it cannot encode a response without its covariates
                level_codes(cell, response.symbols or ())
            else:
                own.check_support(own.encode(cell), cell)
        except DataError:
            return False
        return True

    return is_symbol if response.symbols else lambda value: low <= value <= high and not (whole and value % 1)
