"""Decoding a table row by row, as it arrives."""

import csv
from collections import deque
from collections.abc import Callable
from typing import Any

from hidmark.data.names import find_name, index_of
from hidmark.data.times import sort_key
from hidmark.errors import DataError, naming
from hidmark.io.tables.folders import Files
from hidmark.io.tables.live import LiveTable, read_live
from hidmark.io.tables.models import readings_of
from hidmark.io.tables.reading import NUMBERS
from hidmark.io.tables.writing import as_text
from hidmark.results import unused_name
from hidmark.runtime.files import write_text


class _Sequence:
    """One id's stream, and its rows that are waiting for an answer."""

    def __init__(self, model: Any, lag: int, emit: Callable[[list[str], Any], None]) -> None:
        self.stream, self.emit, self.waiting = model.stream(lag), emit, deque[list[str]]()
        self.latest: Any = None

    def check_order(self, time: str) -> None:
        key = sort_key(time)
        if key is not None and type(key) is type(self.latest) and key <= self.latest:
            raise DataError(f'the time {time} is not after the one before. Sort the rows, or give --time "".')
        self.latest = key

    def answer(self, answers: Any) -> None:
        for row in zip(*(column.tolist() for column in self.stream.to_dict(answers).values())):
            self.emit(self.waiting.popleft(), row)


def decode_live(model: Any, files: Files, lag: int, output: str | None) -> None:
    """Write each row as soon as `lag` more rows of its sequence have come."""
    with read_live(files.paths[0], files.options) as table, write_text(output) as stream:
        by, time = (_place(table, given, own) for given, own in ((files.by, model.by), (files.time, model.time)))
        sources = _sources(table, model, files.columns, {by, time})
        writer, sequences = csv.writer(stream, lineterminator="\n"), dict[str, _Sequence]()
        idle = model.stream()
        added = [unused_name(name, table.names) for name in idle.to_dict(idle.flush())]
        writer.writerow(map(as_text, table.names + added))

        def emit(cells: list[str], answer: Any) -> None:
            writer.writerow(
                [as_text(cell) if isinstance(cell, str) else cell for cell in (*table.tidy(cells), *answer)]
            )
            stream.flush()

        for cells in table:
            row = {name: [table.value(cells, *source)] for name, source in sources.items()}
            key = "" if by is None else cells[by]
            sequence = sequences.get(key) or sequences.setdefault(key, _Sequence(model, lag, emit))
            sequence.waiting.append(cells)
            with naming(table.place):
                if time is not None:
                    sequence.check_order(table.tidy(cells)[time])
                ready = sequence.stream.extend(row)
            sequence.answer(ready)
        for sequence in sequences.values():
            sequence.answer(sequence.stream.flush())


def _place(table: LiveTable, given: str | None, own: str | None) -> int | None:
    if given is not None:
        return index_of(given, table.names) if given else None
    return None if own is None else find_name(own, table.names)


def _sources(table: LiveTable, model: Any, columns: Any, keys: set[int | None]) -> dict[str, tuple[str, str]]:
    """For each column as the model calls it: its name in the table, and how to read it."""
    own, readings = model.emission_columns, readings_of(model.emission)
    others = [name for k, name in enumerate(table.names) if k not in keys and name not in model.driving_columns]
    names = columns or own or others
    if len(names) != len(readings):
        raise DataError(f"The model reads {len(readings)} columns, not {', '.join(names)}. Name them with --columns.")
    sources = dict(zip(own or names, zip(names, readings)))
    return sources | {name: (name, NUMBERS) for name in model.driving_columns if name not in sources}
