"""Labelling the rows of a pipe as they come."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time

import numpy as np

from hidmark.apps.activity.clock import clock_among, is_among
from hidmark.apps.activity.live import LiveRecognizer, TimeGoesBack
from hidmark.apps.activity.recognizer import Recognizer, Sensitivity
from hidmark.data.names import index_of
from hidmark.data.times import looks_like_time
from hidmark.errors import DataError, HMMError, argument
from hidmark.io.tables.live import LiveTable
from hidmark.io.tables.writing import write_rows
from hidmark.results import unused_name
from hidmark.runtime.files import PathLike

Stamp = float | np.datetime64


class _Recording:
    """Hands rows on a few at a time, which is far cheaper than singly."""

    def __init__(self, live: LiveRecognizer, clock: str | None) -> None:
        self.live, self.waiting, self._clock = live, deque[list[str]](), clock
        self._readings: list[list[float]] = []
        self._stamps: list[Stamp | None] = []
        self.latest: Stamp | None = None
        # Even rows are passed on as each step ends. Uneven ones may end a step anywhere.
        self._at_once = live.model.features.hop if clock is None else max(live.model.features.hop // 3, 1)

    def add(self, cells: list[str], readings: list[float], stamp: Stamp | None) -> list[Hashable]:
        self.waiting.append(cells)
        self._readings.append(readings)
        self._stamps.append(stamp)
        self.latest = stamp
        return self.drain() if len(self._readings) == self._at_once else []

    def drain(self) -> list[Hashable]:
        readings, stamps, self._readings, self._stamps = self._readings, self._stamps, [], []
        if self._clock is None or not readings:
            return self.live.extend(readings)
        columns = dict(zip(self.live.model.columns, np.transpose(readings)))
        return self.live.extend({**columns, self._clock: np.array(stamps)})


def run_live(
    model: Recognizer,
    table: LiveTable,
    by: str | None,
    time: str | None,
    lag: float,
    sensitivity: Sensitivity,
    output: PathLike | None,
) -> None:
    """Write each row with its activity, once `lag` more seconds of its recording have come."""
    if by is None:
        by = model.by if model.by and is_among(model.by, table.names) else ""
    clock = clock_among(table.names, model.time) if time is None else time or None
    for name in filter(None, (by, clock)):
        table.cell([""] * len(table.names), name)  # a column that is absent is refused before anything is written
    columns = [table.names[index_of(name, table.names)] for name in model.columns]

    def begin() -> _Recording:
        return _Recording(LiveRecognizer(model, lag, sensitivity=sensitivity, time=clock or ""), clock)

    begin()  # bad options are refused before anything is written
    recordings = defaultdict[str, _Recording](begin)

    def answer(recording: _Recording, labels: list[Hashable]) -> None:
        for label in labels:
            write([*recording.waiting.popleft(), str(label)])

    def finish() -> None:
        for recording in recordings.values():
            answer(recording, recording.drain() + recording.live.flush())

    def arrivals() -> Iterator[tuple[_Recording, list[str], list[float], Stamp | None]]:
        try:
            for cells in table:
                recording = recordings[table.cell(cells, by) if by else ""]
                readings = [table.value(cells, name, allowed=math.isfinite) for name in columns]
                stamp = None if clock is None else _stamp(table, cells, clock, recording.latest)
                yield recording, table.tidy(cells), readings, stamp
        except (KeyboardInterrupt, HMMError):
            # Only between rows: a recogniser that is stopped within a step would give labels to the wrong rows.
            finish()
            raise
        finish()

    with write_rows([*table.names, unused_name("activity", table.names)], output, table.live) as write:
        try:
            for recording, cells, readings, stamp in arrivals():
                answer(recording, recording.add(cells, readings, stamp))
        except TimeGoesBack:
            raise DataError(
                f"{table.place}, or one just before, is earlier than the rows before it. "
                f"Sort the rows, or name their id column with {argument('by')}."
            ) from None


def _stamp(table: LiveTable, cells: list[str], name: str, latest: Stamp | None) -> Stamp:
    """A row whose time is lost is taken to have come with the `latest` one before it."""
    cell, date_format = table.cell(cells, name), table.options.date_format
    if not date_format and not looks_like_time(cell):
        if not math.isnan(number := table.value(cells, name, allowed=math.isfinite)):
            return float(number)
        if latest is None:
            raise DataError(f"{table.place}, column {name!r} is {cell!r}, but a recording's first row needs its time.")
        return latest
    parsers: list[Callable[[str], datetime]] = [datetime.fromisoformat, _time_of_day]
    for parse in [lambda text: datetime.strptime(text, date_format)] if date_format else parsers:
        with suppress(ValueError, OverflowError):
            moment = parse(cell)
            return np.datetime64(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment, "us")
    raise DataError(
        f"{table.place}, column {name!r} is {cell!r}. Say how times are written: {argument('date_format')}."
    )


def _time_of_day(text: str) -> datetime:
    return datetime.combine(date(2000, 1, 1), time.fromisoformat(text))
