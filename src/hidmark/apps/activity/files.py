"""Recordings in table files."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hidmark.apps.activity.clock import named_as_times
from hidmark.apps.activity.features import checked_rate
from hidmark.apps.activity.labels import tidy_label
from hidmark.apps.activity.recognizer import Recognizer
from hidmark.apps.activity.recordings import Recordings, finite_numbers, unknown_rate
from hidmark.data.batch import Batch
from hidmark.data.cells import read_words
from hidmark.errors import DataError, naming
from hidmark.io.tables import ReadOptions, Table, read_table
from hidmark.io.tables.reading import NUMBERS, SYMBOLS
from hidmark.io.tables.roles import assign_roles, present
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike


def recordings_in(
    table: Table, columns: Sequence[str] | None, by: str | None, time: str | None, labels: str | None = None
) -> Recordings:
    """The table's recordings, with the labels as the last column."""
    roles = assign_roles(table, columns, by, time, [labels] if labels else [], NUMBERS)
    for name, role in ((labels, "labels"), (roles.time, "times")):
        if name and table.name(name) in roles.observed:
            raise DataError(f"The column {name!r} cannot hold both the {role} and readings.")
    readings = dict.fromkeys(roles.observed, NUMBERS) | ({table.name(labels): SYMBOLS} if labels else {})
    batch = table.batch(readings, roles.by)
    if roles.time is not None:
        return _timed_by(roles.time, table, batch)
    # A time that repeats in bursts does not order the rows, so it got no role. It will do if its unit is plain.
    for name in named_as_times([name for name in table.names if name not in readings]) if time is None else ():
        with suppress(DataError):
            if rate := (recordings := _timed_by(name, table, batch)).rate:
                return recordings.timed(rate)
    return Recordings(batch)


def _timed_by(name: str, table: Table, batch: Batch) -> Recordings:
    times, values = table.times(name), list(map(batch.column, range(batch.n_columns)))
    values.append(times if batch.rows is None else times[batch.rows])
    return Recordings.of(batch.with_values(values, (*(batch.names or ()), name)), None, name)


def read_for_training(
    paths: Sequence[PathLike],
    labels: str,
    columns: Sequence[str] | None,
    by: str | None,
    time: str | None,
    rate: float | None,
    options: ReadOptions | None,
) -> Recordings:
    """As `recordings_in`, over several files. The first settles the columns; no recording spans two."""

    def read(table: Table) -> Recordings:
        nonlocal columns, rate
        recordings = recordings_in(table, columns, by, time, labels)
        columns, rate = (recordings.batch.names or ())[:-1], recordings.rate if rate is None else rate
        if rate is None:
            raise unknown_rate()
        return recordings.timed(checked_rate(rate))

    return _read_labelled(paths, options, read)


def read_for_evaluation(
    paths: Sequence[PathLike],
    model: Recognizer,
    labels: str,
    by: str | None,
    time: str | None,
    rate: float | None,
    options: ReadOptions | None,
) -> Recordings:
    return _read_labelled(paths, options, lambda table: read_for_model(table, model, by, time, rate, labels))


def _read_labelled(
    paths: Sequence[PathLike], options: ReadOptions | None, read: Callable[[Table], Recordings]
) -> Recordings:
    """`read` gives each file's recordings, timed in seconds."""
    parts = []
    for path in paths:
        with read_table(path, options) as table, naming(str(path)):
            parts.append(read(table))
            finite_numbers(parts[-1].batch.take_columns(range(parts[-1].batch.n_columns - 1)))
    batches = [part.batch for part in parts]
    values = [np.concatenate([batch.column(index) for batch in batches]) for index in range(batches[0].n_columns)]
    if values[-1].dtype.kind == "O":
        # Files may differ in letter case, and one with few labels may have been read as numbers.
        values[-1] = read_words(np.array(list(map(tidy_label, values[-1].tolist())), object))
    lengths = np.concatenate([batch.lengths for batch in batches])
    joined = Batch.from_lengths(dict(zip(batches[0].names or (), values)), lengths)
    joined.by, joined.time = batches[0].by, batches[0].time
    wait = np.average([part.wait for part in parts], weights=[batch.n_rows for batch in batches])
    return Recordings(joined, np.concatenate([part.seconds for part in parts]), float(wait), 1.0)


def read_for_model(
    table: Table, model: Recognizer, by: str | None, time: str | None, rate: float | None, labels: str | None = None
) -> Recordings:
    """The table as `model` reads it. The caller's `by` and `time` replace those that it remembers."""
    if by is None and model.by and not present(table, model.by):
        progress.notice(f"The model was trained with a column {model.by!r}, which this table lacks.")
    by, time = present(table, model.by) if by is None else by, present(table, model.time) if time is None else time
    return model.recordings(recordings_in(table, model.columns, by, time, labels), rate)
