"""Keypoints in a table: `<point>_x`, `<point>_y`, and optionally `_z` and a confidence."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.reps.keypoints import visible
from hidmark.apps.reps.poses import Poses
from hidmark.apps.reps.skeleton import point_names
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch, factorize
from hidmark.data.cells import is_missing_cell
from hidmark.data.names import find_name, index_of
from hidmark.data.times import as_times
from hidmark.errors import DataError, argument

_COORDINATE = re.compile(
    r"(.+?)(?:[ _.-]+|(?<=[a-z\d])(?=(?-i:[A-Z])))(x|y|z|c|v|conf|confidence|score|vis|visible|visibility|likelihood)",
    re.IGNORECASE,
)
_NOT_A_POINT = re.compile(r"b?box.*|cent(er|re)|image|img|frame", re.IGNORECASE)
_IDS = ("track", "track_id", "person", "person_id", "id", "subject")
_FRAMES = ("frame", "frame_id", "frame_index", "frame_idx", "frame_number", "frame_no")
_TIMES = ("time", "t", "seconds", "time_s", "timestamp", "time_ms", "timestamp_ms")
_MOST_IN_TURN = 8


@dataclass(frozen=True)
class PoseColumns:
    """Which of a table's columns hold each point's coordinates and confidence, and the id, frame and time."""

    names: tuple[str, ...]
    coordinates: list[list[str]]
    confidences: list[str | None]
    by: str | None
    frame: str | None
    time: str | None

    @classmethod
    def of(cls, columns: Sequence[str], by: str | None = None) -> Self:
        found: dict[str, dict[str, str]] = {}
        for column in columns:
            if (parts := _COORDINATE.fullmatch(column.strip())) and not _NOT_A_POINT.fullmatch(parts[1]):
                channel = parts[2].lower() if parts[2].lower() in ("x", "y", "z") else "c"
                found.setdefault(parts[1].casefold(), {}).setdefault(channel, column)
        points = {name: own for name, own in found.items() if {"x", "y"} & own.keys()}
        for name, own in points.items():
            if not {"x", "y"} <= own.keys():
                raise DataError(f"The point {name!r} needs a column for each of x and y, but has only one.")
        if not points:
            raise DataError(f"No columns are named like left_knee_x and left_knee_y among: {', '.join(columns)}.")
        axes = "xyz" if all("z" in own for own in points.values()) else "xy"
        return cls(
            point_names(list(points)),
            [[own[axis] for axis in axes] for own in points.values()],
            [own.get("c") for own in points.values()],
            _first(_IDS, columns) if by is None else columns[index_of(by, columns)] if by else None,
            _first(_FRAMES, columns),
            _first(_TIMES, columns),
        )

    @property
    def by_may_number_rows(self) -> bool:
        return str(self.by).strip().lower() == "id"

    def points(self, numbers: Callable[[str], ArrayLike]) -> FloatArray:
        """(rows, K, D) from a function that gives a column's numbers."""
        points = np.array([list(map(numbers, point)) for point in self.coordinates], np.float64).transpose(2, 0, 1)
        confidence = np.ones(points.shape[:2])
        for index, name in enumerate(self.confidences):
            if name is not None:
                confidence[:, index] = numbers(name)
        # Where a point has x but never z, the depth cannot be used.
        is_empty = np.count_nonzero(points == points, axis=0) == 0
        is_flat = len(points) > 1 and (is_empty[:, 2:] & ~is_empty[:, :1]).any()
        return visible(points[:, :, :2] if is_flat else points, confidence)

    def poses(
        self,
        numbers: Callable[[str], ArrayLike],
        stamps: Callable[[str], AnyArray],
        ids: AnyArray | None,
        locate: Callable[[int, str], str],
    ) -> Poses:
        """`numbers` and `stamps` give a column as numbers and as times."""
        points = self.points(numbers)
        who = [None] * len(points) if ids is None else list(map(plain_id, ids.tolist()))
        if self.by_may_number_rows and 2 * len(set(who)) > len(who):
            who = [None] * len(points)
        times = self._times(stamps)
        if self.frame is not None:
            frames = whole_frames(np.asarray(numbers(self.frame), np.float64), lambda row: locate(row, str(self.frame)))
        elif times is None or _is_coarse(times, who, points):
            frames = _frames_from_order(who)
            if len(set(who)) == 1:
                check_one_person(points)
        else:
            frames = _frames_from_times(times, who)
        seen: set[tuple[Hashable, int]] = set()
        for row, key in enumerate(zip(who, frames.tolist()) if self.by else ()):
            if key in seen and key[0] is not None:
                raise DataError(f"{locate(row, str(self.by))}: {key[0]!r} is in frame {key[1]} for the second time.")
            seen.add(key)
        return Poses(points, frames, who, self.names, None if times is None else self._fps(frames, times))

    def _times(self, stamps: Callable[[str], AnyArray]) -> FloatArray | None:
        """The time column, with dates as seconds, if all of it can be read. Otherwise the rows' order has to do."""
        if self.time is None:
            return None
        try:
            times = stamps(self.time)
        except DataError:
            return None
        times = (times - times[:1]) / np.timedelta64(1, "s") if times.dtype.kind in "Mm" else times.astype(np.float64)
        return times if np.isfinite(times).all() and np.ptp(times) > 0 else None

    def _fps(self, frames: IntArray, times: FloatArray) -> float | None:
        """Only where the unit is plain: milliseconds by name, or seconds by their fractions."""
        in_milliseconds = str(self.time).lower().endswith("ms")
        fps = float(np.ptp(frames) / np.ptp(times)) * (1000 if in_milliseconds else 1)
        return fps if (in_milliseconds or (times % 1).any()) and 2 <= fps <= 2000 else None


def plain_id(cell: Hashable) -> Hashable:
    if is_missing_cell(cell):
        return None
    if isinstance(cell, str) and re.fullmatch(r"(0|[1-9]\d{0,14})(\.0)?", cell):
        cell = float(cell)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _first(wanted: Sequence[str], columns: Sequence[str]) -> str | None:
    return next((columns[index] for name in wanted if (index := find_name(name, columns)) is not None), None)


def whole_frames(numbers: FloatArray, locate: Callable[[int], str]) -> IntArray:
    wrong = ~(np.abs(numbers) < 2**53) | (numbers != np.floor(numbers))
    if wrong.any():
        raise DataError(f"{locate(int(wrong.argmax()))} must be a whole frame number.")
    return numbers.astype(np.int64)


def _frames_from_times(times: FloatArray, ids: Sequence[Hashable]) -> IntArray:
    """Each person's own times are counted off, since the people in one frame may be stamped a moment apart."""
    people = _numbered(ids)
    rows = np.split(np.argsort(people, kind="stable"), np.cumsum(np.bincount(people))[:-1])
    clocks = [np.unique(times[own], return_inverse=True) for own in rows]
    waits = np.concatenate([np.diff(distinct) for distinct, _ in clocks])
    period, start = np.median(waits if len(waits) else np.diff(np.unique(times))), times.min()
    frames = np.empty(len(times), np.int64)
    for own, (distinct, places) in zip(rows, clocks):
        steps = np.clip(np.rint(np.diff(distinct, prepend=start) / period), np.arange(len(distinct)) > 0, 1e9)
        frames[own] = np.cumsum(steps)[places]
    return frames


def _numbered(ids: Sequence[Hashable]) -> IntArray:
    return factorize(np.array(list(map(str, ids)), object))[1]


def _is_coarse(times: FloatArray, ids: Sequence[Hashable], points: FloatArray) -> bool:
    """Whether the clock ticks more slowly than the frames come: rows in order that share a time show one person."""
    people = _numbered(ids)
    order = np.argsort(people, kind="stable")
    is_same = np.diff(people[order]) == 0
    waits, before, after = np.diff(times[order])[is_same], order[:-1][is_same], order[1:][is_same]
    repeats = waits == 0
    if (waits < 0).any() or not repeats.any():
        return False
    return bool(are_one_body(points[before[repeats]], points[after[repeats]]).mean() > 0.5)


def are_one_body(first: FloatArray, second: FloatArray) -> BoolArray:
    """Whether each pair of (K, D) poses lies within half a body size, as a person does from one frame to the next."""
    one, other = (np.ma.masked_invalid(poses[:, :, :2]) for poses in (first, second))
    size = ((one - one.mean(axis=1, keepdims=True)) ** 2).mean(axis=(1, 2))
    return np.ma.filled(((one - other) ** 2).mean(axis=(1, 2)) < size / 4, False)


def check_one_person(points: FloatArray) -> None:
    """With no frames, times or ids, the rows of several people look like one person who leaps from row to row."""
    rows = np.arange(_MOST_IN_TURN, len(points), len(points) // 100 + 1)
    if len(rows) < 20 or are_one_body(points[rows - 1], points[rows]).mean() > 0.2:
        return
    for people in range(2, _MOST_IN_TURN + 1):
        if are_one_body(points[rows - people], points[rows]).mean() > 0.8:
            raise DataError(
                f"The rows seem to show {people} people in turn. "
                f"Add a column named frame, or name the column that tells them apart with {argument('by')}."
            )


def _frames_from_order(ids: Sequence[Hashable]) -> IntArray:
    counters = {who: itertools.count() for who in set(ids)}
    return np.fromiter((next(counters[who]) for who in ids), np.int64, len(ids))


def from_table(frame: object) -> Poses:
    """From a data frame, or a dict of columns."""
    batch = Batch.of(frame)
    columns = PoseColumns.of(batch.names or ())
    ids = None if columns.by is None else batch.column(batch.index_of(columns.by))

    def locate(row: int, name: str) -> str:
        return batch.locate(row, batch.index_of(name))

    return columns.poses(
        lambda name: batch.select([name]).numbers()[:, 0],
        lambda name: as_times(batch.column(batch.index_of(name)), partial(locate, name=name), elapsed=True),
        ids,
        locate,
    )
