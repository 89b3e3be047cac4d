"""Frames from a pipe: rows of CSV, or one line of Ultralytics' JSON each."""

import itertools
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import partial

import numpy as np

from hidmark.apps.reps.columns import PoseColumns, are_one_body, check_one_person, plain_id, whole_frames
from hidmark.apps.reps.counting import Count
from hidmark.apps.reps.formats import parse_json_line
from hidmark.apps.reps.live import LiveCounter
from hidmark.apps.reps.poses import Poses
from hidmark.arrays import FloatArray
from hidmark.data.names import index_of
from hidmark.data.times import sort_key
from hidmark.errors import DataError
from hidmark.io.tables import ReadOptions
from hidmark.io.tables.dialect import SAMPLE_LINES, open_table_text
from hidmark.io.tables.live import LiveTable, is_pipe
from hidmark.runtime.files import PathLike

#: Rows with no frame, time or id must be one person's. This many of the first are checked.
_ROWS_CHECKED = 40


def changes(counter: LiveCounter, path: PathLike, by: str | None, options: ReadOptions | None) -> Iterator[Count]:
    """Each count as it changes. When the input ends or is interrupted, also those not yet told as they stand."""
    told, stopped = {}, None
    with closing(_frames(path, by, options or ReadOptions())) as frames:
        while True:
            # Only between frames: a counter that is stopped within one cannot go on.
            try:
                frame = next(frames, None)
            except KeyboardInterrupt as interruption:
                frame, stopped = None, interruption
            if frame is None:
                break
            for changed in counter.push(frame):
                told[changed.track] = changed.count
                yield changed
    yield from (final for final in counter.flush() if told.get(final.track) != final.count)
    if stopped:
        raise stopped


def _frames(path: PathLike, by: str | None, options: ReadOptions) -> Generator[Poses, None, None]:
    with open_table_text(path, options) as stream:
        first, live = stream.readline(), is_pipe(path)
        lines = itertools.chain([first], stream)
        if first.lstrip().startswith(("[", "{")):
            yield from _json_lines(lines, path)
        else:
            yield from _rows(LiveTable(lines, options, live, None if live else SAMPLE_LINES + (options.skip or 0)), by)


def _json_lines(lines: Iterable[str], path: PathLike) -> Iterator[Poses]:
    filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for frame, (number, line) in enumerate(filled):
        yield parse_json_line(line, frame, f"{path}, line {number}")


def _check_order(table: LiveTable, cell: str, before: str) -> None:
    """A pipe's rows come as they happen, whatever their clock does. A file's could be in any order."""
    time, earlier = (sort_key(text, table.options.date_format) for text in (cell, before))
    if time is not None and type(time) is type(earlier) and time < earlier:
        raise DataError(f"{table.place} is earlier than the row before it. Sort the rows, or leave out --live.")


def _rows(table: LiveTable, by: str | None) -> Iterator[Poses]:
    """A frame is whole when the next begins. Without a frame column, that is when a person comes again."""
    columns = PoseColumns.of(table.names, by)
    clock, id_place = (
        index_of(name, table.names) if name else None for name in (columns.frame or columns.time, columns.by)
    )
    if by is None and clock is not None and columns.by_may_number_rows:
        id_place = None
    points: list[FloatArray] = []
    ids: list[Hashable] = []
    opening: list[FloatArray] = []
    frame, now, latest = -1, None, dict[Hashable, str]()
    for cells in table:
        who = None if id_place is None else plain_id(cells[id_place] or None)
        pose = columns.points(partial(_as_column, table, cells))
        if clock is None and id_place is None and len(opening) < _ROWS_CHECKED:
            opening.append(pose)
            if len(opening) == _ROWS_CHECKED:
                check_one_person(np.concatenate(opening))
        is_new = not ids or (who in ids if clock is None else cells[clock] != now)
        if clock is not None and not columns.frame:
            if not table.live:
                time = table.tidy(cells)[clock]
                _check_order(table, time, latest.get(who, time))
                latest[who] = time
            # A clock may tick more slowly than the frames come, or between the people in one.
            is_new = (is_new or are_one_body(points[0], pose)[0]) if who is None else (not ids or who in ids)
        if is_new and ids:
            yield Poses(np.concatenate(points), np.full(len(ids), frame), ids, columns.names)
            points, ids = [], []
        if is_new and columns.frame:
            frame = int(whole_frames(np.array([table.value(cells, columns.frame)]), lambda _: table.place)[0])
        elif is_new:
            frame += 1
        now = None if clock is None else cells[clock]
        points.append(pose)
        ids.append(who)
    if ids:
        yield Poses(np.concatenate(points), np.full(len(ids), frame), ids, columns.names)


def _as_column(table: LiveTable, cells: list[str], name: str) -> list[float]:
    return [table.value(cells, name)]
