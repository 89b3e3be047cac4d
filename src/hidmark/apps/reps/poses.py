"""Keypoints as people hold them in memory, brought to one form and sorted into one track for each person."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hidmark.apps.reps.kernels.signals import hide_doubtful
from hidmark.apps.reps.skeleton import LAYOUTS, point_names
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import DataError, ModelError

LEAST_CONFIDENCE = 0.5
MOST_POINTS = 600
#: A longer absence is shortened to this many frames, over which no tempo is carried. To bound a track's memory, its
#: absences are cut to the second number if they come to that many frames for each sighting.
_LONGEST_GAP, _MOST_UNSEEN = 300, 60
#: Someone without an id continues a track that was seen within these frames and body sizes, or the only one so far.
_PATIENCE, _NEAR = 150, 2.5
_LARGEST = 1e15


class Track(NamedTuple):
    """One person at even steps of `stride` frames: (T,) frame numbers, and (T, K, D) points with NaN if unseen."""

    id: Any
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
    ids: list[Any]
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

    def sized(self, size: Any) -> "Poses":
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


def even_track(who: Any, frames: IntArray, points: FloatArray) -> Track:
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

    def __init__(self, taken: Iterable[Any] = ()) -> None:
        self._taken, self._next = set(taken), 0
        self._latest: dict[Any, tuple[int, list[float]]] = {}

    def identify(self, poses: Poses) -> list[Any]:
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


def visible(points: AnyArray, confidence: AnyArray | None = None) -> FloatArray:
    """(M, K, D) points, with NaN for those that are doubtful, incomplete, or at the origin in place of missing."""
    points = np.array(points, np.float64, order="C")
    confidence = np.ones(points.shape[:2]) if confidence is None else np.array(confidence, np.float64, order="C")
    hide_doubtful(points, confidence, LEAST_CONFIDENCE, _LARGEST)
    return points


def split_channels(array: AnyArray, channels: str | None) -> FloatArray:
    """(M, K, C) keypoints as `visible` points. The `channels` are "xy", "xyc", "xyz" or "xyzc"."""
    width = array.shape[2]
    if channels is None and width == 3:
        third = array[:, :, 2]
        channels = "xyz" if array.shape[1] == 33 or ((third < 0) | (third > 1)).any() else "xyc"
    channels = channels or {2: "xy", 4: "xyzc", 5: "xyzcc"}.get(width, "")
    if channels not in ("xy", "xyc", "xyz", "xyzc", "xyzcc") or len(channels) != width:
        raise DataError(f"Each point has {width} numbers, which are not {channels or 'x, y, z and a confidence'}.")
    dimensions = len(channels.rstrip("c"))
    return visible(array[:, :, :dimensions], array[:, :, dimensions] if width > dimensions else None)


def names_for(n_points: int, names: Sequence[str] | None = None) -> tuple[str, ...]:
    if names is not None and len(names) != n_points:
        raise DataError(f"There are {len(names)} names for {n_points} points.")
    return point_names(names) if names else LAYOUTS.get(n_points, tuple(map(str, range(n_points))))


def from_array(array: Any, names: Sequence[str] | None = None, channels: str | None = None) -> Poses:
    """From (frames, points, channels), or (frames, people, points, channels)."""
    try:
        array = np.asarray(array, np.float64)
    except (TypeError, ValueError):
        raise DataError("The keypoints must be numbers, with the same points in every frame.") from None
    if array.ndim not in (3, 4) or 0 in array.shape[2:]:
        raise DataError(
            f"The keypoints have shape {array.shape}, not (frames, points, channels) "
            "or (frames, people, points, channels)."
        )
    people = 1 if array.ndim == 3 else array.shape[1]
    points = split_channels(array.reshape(-1, *array.shape[-2:]), channels)
    frames = np.arange(len(array)).repeat(people)
    return Poses(points, frames, list(range(people)) * len(array), names_for(points.shape[1], names))


def from_frames(
    items: Iterable[Any], names: Sequence[str] | None = None, channels: str | None = None, first: int = 0
) -> Poses:
    """From one item a frame: an Ultralytics result, MediaPipe's landmarks, an array, or None for nobody."""
    arrays: list[AnyArray] = []
    frames: list[int] = []
    ids: list[Any] = []
    normalized = None
    for frame, given in enumerate(items, first):
        item = _unwrapped(given, frame)
        people, who = _people_in(item)
        if len(people):
            if people.ndim != 3 or (arrays and people.shape[1:] != arrays[0].shape[1:]):
                raise DataError(f"Frame {frame} has keypoints of shape {people.shape}, unlike a pose or the others.")
            if hasattr(item, "keypoints"):
                channels, normalized = "xyc"[: people.shape[2]], False
            arrays.append(people)
            frames += [frame] * len(people)
            ids += who or [None] * len(people)
    points = split_channels(np.concatenate(arrays), channels) if arrays else np.empty((0, len(names or ()), 2))
    return Poses(points, np.array(frames, np.int64), ids, names_for(points.shape[1], names), normalized=normalized)


def _unwrapped(item: Any, frame: int) -> Any:
    """Ultralytics returns a list of results even for one image."""
    if not (isinstance(item, list | tuple) and item and hasattr(item[0], "keypoints")):
        return item
    if len(item) > 1:
        raise DataError(f"Frame {frame} is a list of {len(item)} results. Give one result for each frame.")
    return item[0]


def _people_in(item: Any) -> tuple[AnyArray, list[Any] | None]:
    """One frame's (people, points, channels), and their ids if they are tracked."""
    ids = None
    if hasattr(item, "keypoints"):
        if item.keypoints is None and len(getattr(item, "boxes", None) or ()):
            raise DataError("The results have boxes but no keypoints. Use a pose model.")
        ids = getattr(getattr(item, "boxes", None), "id", None)
        item = None if item.keypoints is None else item.keypoints.data
    elif hasattr(item, "pose_landmarks") or hasattr(item, "landmark"):
        found = getattr(item, "pose_landmarks", item) or []
        found = getattr(found, "landmark", found)
        # The holistic and the legacy results hold one person's landmarks, and the pose task's a list for each person.
        item = [list(map(_landmark, pose)) for pose in ([found] if found and hasattr(found[0], "x") else found)]
    people = _numbers([] if item is None else item)
    people = people[None] if people.ndim == 2 else people
    return people if people.size else np.empty(0), None if ids is None else _numbers(ids).astype(int).tolist()


def _landmark(point: Any) -> list[float]:
    return [point.x, point.y, point.z, 1.0 if point.visibility is None else point.visibility]


def _numbers(tensor: Any) -> FloatArray:
    try:
        return np.asarray(tensor.cpu().numpy() if hasattr(tensor, "cpu") else tensor, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"A frame must be a pose result or an array of keypoints, not {tensor!r:.60}.") from None
