"""Recordings in table files: whole, or row by row from a pipe."""

import csv
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import IO, Any

import numpy as np

from hidmark.apps.activity.live import LiveRecognizer
from hidmark.apps.activity.recognizer import Recognizer, finite_numbers
from hidmark.apps.activity.training import tidy_label
from hidmark.data.batch import Batch
from hidmark.data.cells import read_words
from hidmark.data.names import find_name, index_of
from hidmark.data.times import sort_key
from hidmark.errors import DataError, naming
from hidmark.io.tables import ReadOptions, Table, read_table
from hidmark.io.tables.live import LiveTable
from hidmark.io.tables.reading import NUMBERS, SYMBOLS
from hidmark.io.tables.roles import assign_roles, present
from hidmark.io.tables.writing import as_text
from hidmark.results import unused_name
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike

_RATE_TOLERANCE = 1.15


def recordings_in(
    table: Table, columns: Sequence[str] | None, by: str | None, time: str | None, labels: str | None = None
) -> tuple[Batch, float | None]:
    """The table's recordings, with the labels as the last column; and their rate, if the time column shows it."""
    roles = assign_roles(table, columns, by, time, [labels] if labels else [], NUMBERS)
    if labels and table.name(labels) in roles.observed:
        raise DataError(f"The column {labels!r} cannot hold both the labels and readings.")
    readings = dict.fromkeys(roles.observed, NUMBERS) | ({table.name(labels): SYMBOLS} if labels else {})
    batch = table.batch(readings, roles.by, roles.time)
    return batch, None if roles.time is None else _rate_of(table.times(roles.time), batch)


def _rate_of(times: Any, batch: Batch) -> float | None:
    """Times with fractions are taken for seconds. Whole numbers could count anything."""
    if times.dtype.kind != "f" or not (times % 1).any():
        return None
    gaps = np.delete(np.diff(times if batch.rows is None else times[batch.rows]), batch.offsets[1:-1] - 1)
    # The mean evens out a jittery clock, once pauses in the recording are left out.
    rate = 1 / gaps[gaps <= 5 * np.quantile(gaps, 0.9)].mean() if len(gaps) else 0
    return float(f"{rate:.3g}") if 1 <= rate <= 2000 else None


def read_for_training(
    paths: Sequence[PathLike],
    labels: str,
    columns: Sequence[str] | None,
    by: str | None,
    time: str | None,
    options: ReadOptions | None,
) -> tuple[Batch, float | None]:
    """As `recordings_in`, over several files. The first settles the columns; no recording spans two."""
    rates: list[float] = []

    def read(table: Table) -> Batch:
        nonlocal columns
        batch, rate = recordings_in(table, columns, by, time, labels)
        columns = (batch.names or ())[:-1]
        rates.extend([rate] if rate else [])
        return batch

    batch = _read_labelled(paths, options, read)
    if rates and max(rates) > _RATE_TOLERANCE * min(rates):
        raise DataError(f"The files' times show rates from {min(rates):g} to {max(rates):g} Hz. Train on one rate.")
    return batch, rates[0] if rates else None


def read_for_evaluation(
    paths: Sequence[PathLike],
    model: Recognizer,
    labels: str,
    by: str | None,
    time: str | None,
    rate: float | None,
    options: ReadOptions | None,
) -> Batch:
    return _read_labelled(paths, options, lambda table: read_for_model(table, model, by, time, rate, labels))


def _read_labelled(paths: Sequence[PathLike], options: ReadOptions | None, read: Callable[[Table], Batch]) -> Batch:
    batches = []
    for path in paths:
        with read_table(path, options) as table, naming(str(path)):
            batches.append(read(table))
            finite_numbers(batches[-1].take_columns(range(batches[-1].n_columns - 1)))
    values = [np.concatenate([batch.column(index) for batch in batches]) for index in range(batches[0].n_columns)]
    if values[-1].dtype.kind == "O":
        # Files may differ in letter case, and one with few labels may have been read as numbers.
        values[-1] = read_words(np.array(list(map(tidy_label, values[-1].tolist())), object))
    lengths = np.concatenate([batch.lengths for batch in batches])
    joined = Batch.from_lengths(dict(zip(batches[0].names or (), values)), lengths)
    joined.by, joined.time = batches[0].by, batches[0].time
    return joined


def read_for_model(
    table: Table, model: Recognizer, by: str | None, time: str | None, rate: float | None, labels: str | None = None
) -> Batch:
    """The table as `model` reads it. The caller's `by` and `time` replace those that it remembers."""
    if by is None and model.by and not present(table, model.by):
        progress.notice(f"The model was trained with a column {model.by!r}, which this table lacks.")
    by = present(table, model.by) if by is None else by
    batch, shown = recordings_in(table, model.columns, by, present(table, model.time) if time is None else time, labels)
    if rate is None and shown and not 1 / _RATE_TOLERANCE < shown / model.rate < _RATE_TOLERANCE:
        raise DataError(
            f"The column {batch.time!r} suggests {shown:g} rows a second, but the model was trained on "
            f"{model.rate:g}. Say which this table has, with --rate."
        )
    return batch


class _Recording:
    def __init__(self, model: Recognizer, lag: float) -> None:
        self.live, self.waiting = LiveRecognizer(model, lag), deque[list[str]]()
        self.readings: list[list[float]] = []
        self.latest: Any = None

    def add(self, cells: list[str], readings: list[float]) -> list[Any]:
        self.waiting.append(cells)
        self.readings.append(readings)
        return self.drain() if len(self.readings) == self.live.model.features.hop else []

    def drain(self) -> list[Any]:
        readings, self.readings = self.readings, []
        return self.live.extend(readings)


def run_live(model: Recognizer, table: LiveTable, by: str | None, time: str | None, lag: float, out: IO[str]) -> None:
    """Write each row with its activity, once `lag` more seconds of its recording have come."""
    id_place, time_place = (
        (index_of(given, table.names) if given else None) if given is not None else find_name(own or "", table.names)
        for given, own in ((by, model.by), (time, model.time))
    )
    columns = [table.names[index_of(name, table.names)] for name in model.columns]
    recordings = defaultdict[str, _Recording](lambda: _Recording(model, lag))
    LiveRecognizer(model, lag)  # a bad lag is refused before anything is written
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(as_text, [*table.names, unused_name("activity", table.names)]))

    def write(recording: _Recording, labels: list[Any]) -> None:
        writer.writerows(map(as_text, [*recording.waiting.popleft(), str(label)]) for label in labels)
        if labels:
            out.flush()

    for cells in table:
        recording, tidy = recordings["" if id_place is None else cells[id_place]], table.tidy(cells)
        readings = [table.value(cells, name) for name in columns]
        if math.inf in map(abs, readings):
            raise DataError(f"{table.place} has an infinite reading. Leave it empty if it is missing.")
        now = None if time_place is None else sort_key(tidy[time_place])
        if now is not None and type(now) is type(recording.latest) and now < recording.latest:
            raise DataError(f'{table.place} is earlier than the row before. Sort the rows, or give --time "".')
        recording.latest = now
        write(recording, recording.add(tidy, readings))
    for recording in recordings.values():
        write(recording, recording.drain() + recording.live.flush())
