"""Keypoints as people hold them in memory: arrays, and the results of Ultralytics and MediaPipe."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Protocol

import numpy as np

from hidmark.apps.reps.kernels.signals import hide_doubtful
from hidmark.apps.reps.poses import Poses
from hidmark.apps.reps.skeleton import LAYOUTS, point_names
from hidmark.arrays import AnyArray, FloatArray
from hidmark.errors import DataError

_LEAST_CONFIDENCE, _LARGEST = 0.5, 1e15


class _Landmark(Protocol):
    """One of MediaPipe's points."""

    x: float
    y: float
    z: float
    visibility: float | None


def visible(points: AnyArray, confidence: AnyArray | None = None) -> FloatArray:
    """(M, K, D) points, with NaN for those that are doubtful, incomplete, or at the origin in place of missing."""
    points = np.array(points, np.float64, order="C")
    confidence = np.ones(points.shape[:2]) if confidence is None else np.array(confidence, np.float64, order="C")
    hide_doubtful(points, confidence, _LEAST_CONFIDENCE, _LARGEST)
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


def from_array(given: object, names: Sequence[str] | None = None, channels: str | None = None) -> Poses:
    """From (frames, points, channels), or (frames, people, points, channels)."""
    try:
        array = np.asarray(given, np.float64)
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
    items: Iterable[object], names: Sequence[str] | None = None, channels: str | None = None, first: int = 0
) -> Poses:
    """From one item a frame: an Ultralytics result, MediaPipe's landmarks, an array, or None for nobody."""
    arrays: list[AnyArray] = []
    frames: list[int] = []
    ids: list[Hashable] = []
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


def _unwrapped(item: object, frame: int) -> object:
    """Ultralytics returns a list of results even for one image."""
    if not (isinstance(item, list | tuple) and item and hasattr(item[0], "keypoints")):
        return item
    if len(item) > 1:
        raise DataError(f"Frame {frame} is a list of {len(item)} results. Give one result for each frame.")
    return item[0]


def _people_in(item: object) -> tuple[AnyArray, list[Hashable] | None]:
    """One frame's (people, points, channels), and their ids if they are tracked."""
    ids = None
    if hasattr(item, "keypoints"):
        if item.keypoints is None and len(getattr(item, "boxes", None) or ()):
            raise DataError("The results have boxes but no keypoints. Use a pose model.")
        ids = getattr(getattr(item, "boxes", None), "id", None)
        item = None if item.keypoints is None else item.keypoints.data
    elif hasattr(item, "pose_landmarks") or hasattr(item, "landmark"):
        item = [list(map(_landmark, pose)) for pose in _mediapipe_poses(getattr(item, "pose_landmarks", item))]
    people = _numbers([] if item is None else item)
    people = people[None] if people.ndim == 2 else people
    return people if people.size else np.empty(0), None if ids is None else _numbers(ids).astype(int).tolist()


def _mediapipe_poses(found: object) -> Sequence[Sequence[_Landmark]]:
    """The holistic and the legacy results hold one person's landmarks, and the pose task's a list for each person."""
    items = getattr(found, "landmark", found)
    listed = list(items) if isinstance(items, Iterable) else []
    return [listed] if listed and hasattr(listed[0], "x") else listed


def _landmark(point: _Landmark) -> list[float]:
    return [point.x, point.y, point.z, 1.0 if point.visibility is None else point.visibility]


def _numbers(tensor: object) -> FloatArray:
    try:
        return np.asarray(tensor.cpu().numpy() if hasattr(tensor, "cpu") else tensor, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"A frame must be a pose result or an array of keypoints, not {tensor!r:.60}.") from None
