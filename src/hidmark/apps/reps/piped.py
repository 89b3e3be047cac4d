"""Frames from a pipe: rows of CSV, or one line of Ultralytics' JSON each."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from hidmark.apps.reps.columns import PoseColumns, plain_id, whole_frames
from hidmark.apps.reps.counting import Count
from hidmark.apps.reps.formats import parse_json_line
from hidmark.apps.reps.live import LiveCounter
from hidmark.apps.reps.poses import Poses
from hidmark.data.names import index_of
from hidmark.io.tables import ReadOptions
from hidmark.io.tables.live import LiveTable
from hidmark.runtime.files import PathLike, open_text


def changes(counter: LiveCounter, path: PathLike, by: str | None, options: ReadOptions | None) -> Iterator[Count]:
    """Each count as it changes. When the input ends, also those that have not been told as they stand."""
    told = {}
    with open_text(path) as stream:
        first = stream.readline()
        lines: Any = itertools.chain([first], stream)
        is_json = first.lstrip().startswith(("[", "{"))
        for frame in _json_lines(lines, path) if is_json else _rows(LiveTable(lines, options or ReadOptions()), by):
            for changed in counter.push(frame):
                told[changed.track] = changed.count
                yield changed
    yield from (final for final in counter.flush() if told.get(final.track) != final.count)


def _json_lines(lines: Iterable[str], path: PathLike) -> Iterator[Poses]:
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for frame, (number, line) in enumerate(filled):
        yield parse_json_line(line, frame, f"{path}, line {number}")


def _rows(table: LiveTable, by: str | None) -> Iterator[Poses]:
    """A frame is whole when the next begins. Without a frame or time column, that is when an id comes again."""
    columns = PoseColumns.of(table.names, by)
    clock, id_place = (name and index_of(name, table.names) for name in (columns.frame or columns.time, columns.by))
    if by is None and clock is not None and columns.by_may_number_rows:
        id_place = None
    points: list[Any] = []
    ids: list[Any] = []
    frame, now = -1, None
    for cells in table:
        who = None if id_place is None else plain_id(cells[int(id_place)] or None)
        is_new = not ids or (who in ids if clock is None else cells[int(clock)] != now)
        if is_new and ids:
            yield Poses(np.concatenate(points), np.full(len(ids), frame), ids, columns.names)
            points, ids = [], []
        if is_new and columns.frame:
            frame = int(whole_frames(np.array([table.value(cells, columns.frame)]), lambda _: table.place)[0])
        elif is_new:
            frame += 1
        now = None if clock is None else cells[int(clock)]
        points.append(columns.points(lambda name, cells=cells: [table.value(cells, name)]))  # type: ignore[misc]
        ids.append(who)
    if ids:
        yield Poses(np.concatenate(points), np.full(len(ids), frame), ids, columns.names)
