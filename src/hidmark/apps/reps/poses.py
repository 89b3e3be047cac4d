"""Sightings of people, sorted into one track for each person."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import DataError, ModelError

MOST_POINTS = 600
#: A longer absence is shortened to this many frames, over which no tempo is carried. To bound a track's memory, its
#: absences are cut to the second number if they come to that many frames for each sighting.
_LONGEST_GAP, _MOST_UNSEEN = 300, 60
#: Someone without an id continues a track that was seen within these frames and body sizes, or the only one so far.
_PATIENCE, _NEAR = 150, 2.5


class Track(NamedTuple):
    """One person at even steps of `stride` frames: (T,) frame numbers, and (T, K, D) points with NaN if unseen."""

    id: Hashable
    frames: IntArray
    points: FloatArray
    stride: int = 1


@dataclass(frozen=True, eq=False)
class Poses:
    """Sightings of people.

    Parameters
    ----------
    points : (M, K, D) coordinates, NaN where missing
    frames : (M,) frame numbers
    ids : who each is; None where that is unknown
    names : the K points' names
    fps : frames per second, if the source tells
    normalized : whether x and y are shares of the image's width and height; None to judge from their values
    """

    points: FloatArray
    frames: IntArray
    ids: Sequence[Hashable]
    names: tuple[str, ...]
    fps: float | None = None
    normalized: bool | None = None

    def __post_init__(self) -> None:
        if len(self.names) > MOST_POINTS:
            raise DataError(f"There are {len(self.names):,} points in a pose; the limit is {MOST_POINTS}.")

    def is_normalized(self) -> bool:
        if self.normalized is not None:
            return self.normalized
        plane = self.points[:: len(self.points) // 50 + 1, :, :2]
        # An estimator may place a few points beyond the image's edge.
        return bool(np.count_nonzero((plane < 0) | (plane > 1)) < 0.1 * np.count_nonzero(plane == plane))

    def sized(self, size: tuple[float, float] | None) -> "Poses":
        """In pixels, if they are shares of an image of this (width, height)."""
        if size is None:
            return self
        if np.shape(size) != (2,) or not all(isinstance(n, int | float | np.number) and 0 < n < 1e9 for n in size):
            raise ModelError(f"size is {size!r}, but must be the image's width and height.")
        if not self.is_normalized() and np.nanmax(np.abs(self.points), initial=0) > 10:
            return self
        # MediaPipe's z has the scale of its x.
        return replace(self, points=self.points * [*size, size[0]][: self.points.shape[2]], normalized=False)

    def tracks(self) -> list[Track]:
        """In order of first appearance."""
        ids, distinct = self.ids, set(self.ids)
        known = distinct - {None}
        if ids and len(known) < 2 and (np.diff(self.frames) > 0).all():
            return [even_track(next(iter(known), 0), self.frames, self.points)]
        if None in distinct:
            ids = Matcher(known).identify(self)
        places = {who: place for place, who in enumerate(dict.fromkeys(ids))}
        codes = np.fromiter(map(places.__getitem__, ids), np.int64, len(ids))
        groups = np.split(np.lexsort((self.frames, codes)), np.cumsum(np.bincount(codes))[:-1])
        return [even_track(who, self.frames[rows], self.points[rows]) for who, rows in zip(places, groups)]


def even_track(who: Hashable, frames: IntArray, points: FloatArray) -> Track:
    """Sightings in order of time, with empty rows for the frames between them."""
    gaps = np.diff(frames)
    if (gaps == 1).all():
        return Track(who, frames, points)
    if gaps.min() < 1:
        raise DataError(f"Track {who!r} has frame {frames[1:][gaps.argmin()]} twice, or out of order.")
    stride = int(np.quantile(gaps, 0.25, method="lower"))
    steps = np.clip(np.rint(gaps / stride), 1, _LONGEST_GAP).astype(np.int64)
    rows = np.append(0, np.cumsum(steps if steps.mean() <= _MOST_UNSEEN else np.minimum(steps, _MOST_UNSEEN)))
    even = np.full((rows[-1] + 1, *points.shape[1:]), np.nan)
    even[rows] = points
    return Track(who, np.rint(np.interp(np.arange(len(even)), rows, frames)).astype(np.int64), even, stride)


class Matcher:
    """Gives an id to those who have none: that of the nearest person seen lately, or else a new one."""

    def __init__(self, taken: Iterable[Hashable] = ()) -> None:
        self._taken, self._next = set(taken), 0
        self._latest: dict[Hashable, tuple[int, list[float]]] = {}

    def identify(self, poses: Poses) -> list[Hashable]:
        ids, (centres, sizes) = list(poses.ids), centres_and_sizes(poses.points)
        self._taken.update(who for who in ids if who is not None)
        order = np.argsort(poses.frames, kind="stable")
        places, reach = centres.tolist(), (_NEAR * sizes).tolist()
        for rows in np.split(order, np.flatnonzero(np.diff(poses.frames[order])) + 1) if ids else ():
            frame, present = int(poses.frames[rows[0]]), {ids[row] for row in rows}
            if len(self._taken) > 1:
                self._latest = {who: last for who, last in self._latest.items() if frame - last[0] <= _PATIENCE}
            free = [(who, place) for who, (_, place) in self._latest.items() if who not in present]
            unknown = [row for row in rows.tolist() if ids[row] is None]
            pairs = [(math.dist(places[row], place), row, who) for row in unknown for who, place in free]
            # Someone who is alone, as before, is the same person however far a bad frame puts them.
            alone = len(rows) == len(self._latest) == 1
            for distance, row, who in sorted(pairs, key=lambda pair: pair[0] if pair[0] == pair[0] else np.inf):
                if ids[row] is None and who not in present and (alone or not distance > reach[row]):
                    ids[row] = who
                    present.add(who)
            for row in rows.tolist():
                ids[row] = self._new_id() if ids[row] is None else ids[row]
                if reach[row] == reach[row] or ids[row] not in self._latest:
                    self._latest[ids[row]] = frame, places[row]
        return ids

    def _new_id(self) -> int:
        while self._next in self._taken:
            self._next += 1
        self._taken.add(self._next)
        return self._next


def centres_and_sizes(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each pose's mean point, and the root mean square of the distances from it."""
    seen = ~np.isnan(points)
    with np.errstate(invalid="ignore", divide="ignore"):
        count = seen[:, :, 0].sum(axis=1)
        centres = np.einsum("mkd->md", np.where(seen, points, 0)) / count[:, None]
        offsets = np.where(seen, points - centres[:, None], 0)
        return centres, np.sqrt(np.einsum("mkd,mkd->m", offsets, offsets) / count)
