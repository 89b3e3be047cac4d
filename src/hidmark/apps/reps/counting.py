"""Counting each person's repetitions: with the cyclic HMM, or with the plain rule of two thresholds."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hidmark.apps.reps.columns import from_frame
from hidmark.apps.reps.cycles import Cycles, find_cycles
from hidmark.apps.reps.formats import read_poses
from hidmark.apps.reps.motion import found_motion, joint_motion
from hidmark.apps.reps.poses import Poses, Track, from_array, from_frames
from hidmark.apps.reps.skeleton import Exercise, angles, exercise_named, joint_name, locate_joints, parse_joints
from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import DataError, ModelError
from hidmark.runtime import progress

#: Smoothing assumes this rate where none is known. Nothing else depends on it.
USUAL_FPS = 30.0
_FEWEST_FRAMES = 5


class Repetition(NamedTuple):
    """Frame numbers, the range of the movement, and seconds since frame 0 if the frame rate is known."""

    start: int
    peak: int
    end: int
    range: float | None
    start_time: float | None = None
    end_time: float | None = None


@dataclass(frozen=True)
class Count:
    """One person's repetitions. Their ranges are in `unit`: the degrees of `joint`, or body sizes."""

    track: Any
    reps: tuple[Repetition, ...] = ()
    joint: str | None = None
    unit: str | None = None

    @property
    def count(self) -> int:
        return len(self.reps)

    def to_dict(self) -> dict[str, Any]:
        reps = [rep._asdict() for rep in self.reps]
        return {"track": self.track, "count": self.count, "joint": self.joint, "unit": self.unit, "reps": reps}

    def __repr__(self) -> str:
        return f"Count(track={self.track!r}, count={self.count}, joint={self.joint!r})"


@dataclass(frozen=True)
class Rule:
    """The plain rule: up above one angle, down below another, and one count for each change from up to down."""

    joint: Any = "right_elbow"
    up: float = 145.0
    down: float = 90.0

    def __post_init__(self) -> None:
        parse_joints(self.joint)
        if not 0 < self.down <= self.up < 180:
            raise ModelError(f"The thresholds must have 0 < down <= up < 180, but are {self.down} and {self.up}.")

    def cycles(self, degrees: FloatArray) -> Cycles:
        """A repetition runs from the last frame that is up to the next, or else to the last frame seen."""
        rows = np.flatnonzero((degrees > self.up) | (degrees < self.down))
        changes = np.diff((degrees[rows] > self.up).astype(np.int8))
        falls = np.flatnonzero(changes < 0)
        rises = np.append(rows[1:][changes > 0], np.flatnonzero(degrees == degrees)[-1:])
        starts, ends = rows[falls], rises[np.searchsorted(rises, rows[falls + 1])]
        peaks = [start + np.nanargmin(degrees[start : end + 1]) for start, end in zip(starts, ends)]
        return Cycles(starts, np.array(peaks, np.int64), ends)


def count(
    source: Any,
    exercise: str | Exercise | Rule | None = None,
    *,
    fps: float | None = None,
    size: tuple[float, float] | None = None,
    names: Sequence[str] | None = None,
    channels: str | None = None,
) -> list[Count]:
    """Count the repetitions of each person, in order of their first appearance.

    Parameters
    ----------
    source : a path (see `read_poses`); a data frame; an array of (frames, points, channels) or (frames, people,
        points, channels); or any iterable of one Ultralytics result, MediaPipe result or array for each frame
    exercise : None to find the movement; a name among EXERCISES; an Exercise; or a Rule
    fps : frames per second
    size : the image's width and height, where coordinates are shares of them
    names : the points' names, for arrays that are neither COCO's 17 points nor MediaPipe's 33
    channels : "xy", "xyc", "xyz" or "xyzc". By default a third channel is a confidence if it stays within 0 and 1,
        and there are not 33 points.
    """
    method, poses = checked_method(exercise, fps), _as_poses(source, names, channels).sized(size)
    true_angles = has_true_angles(poses, method)
    return [count_track(track, poses.names, method, fps or poses.fps, true_angles) for track in poses.tracks()]


def checked_method(exercise: Any, fps: Any) -> Exercise | Rule | None:
    if fps is not None and not (isinstance(fps, int | float | np.number) and 0.1 <= fps <= 2000):
        raise ModelError(f"fps is {fps!r}, but must be frames per second, from 0.1 to 2000.")
    return exercise if isinstance(exercise, Exercise | Rule | None) else exercise_named(exercise)


def has_true_angles(poses: Poses, method: Exercise | Rule | None) -> bool:
    if not len(poses.points) or not poses.is_normalized():
        return True
    reason = "The coordinates are shares of the image's width and height, which distorts angles."
    if isinstance(method, Rule):
        raise DataError(f"{reason} The rule needs the image's size (size=, or --size 1920x1080).")
    progress.notice(f"{reason} For ranges, give the image's size (--size 1920x1080).")
    return False


def _as_poses(source: Any, names: Sequence[str] | None, channels: str | None) -> Poses:
    if isinstance(source, Poses):
        return source
    if isinstance(source, str | os.PathLike):
        return read_poses(source)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        return from_frame(source)
    if hasattr(source, "shape"):
        return from_array(source.cpu() if hasattr(source, "cpu") else source, names, channels)
    if hasattr(source, "keypoints") or not hasattr(source, "__iter__"):
        raise DataError(f"Counting needs the keypoints of many frames, not one {type(source).__name__}.")
    return from_frames(source, names, channels)


def count_track(
    track: Track,
    names: tuple[str, ...],
    method: Exercise | Rule | None,
    fps: float | None,
    true_angles: bool,
    ongoing: bool = False,
    known_peak: int | None = None,
) -> Count:
    """`known_peak` is a frame at the far end of an earlier repetition, which settles which end is rest."""
    if isinstance(method, Rule):
        degrees = rule_angles(track.points, names, method)
        reps = _repetitions(track.frames, method.cycles(degrees), degrees, fps)
        return Count(track.id, reps, joint_name(method.joint), "degrees")
    if len(track.points) < _FEWEST_FRAMES:
        return Count(track.id)
    rate = fps / track.stride if fps else USUAL_FPS / min(track.stride, 3)
    points = track.points
    motion = found_motion(points, names, rate) if method is None else joint_motion(points, names, rate, method)
    if motion is None:
        return Count(track.id)
    frames, rises = track.frames[motion.rows], motion.rises
    if rises is None and known_peak is not None and frames[0] <= known_peak <= frames[-1]:
        level = motion.swings.progress(motion.swings.smooth)[np.searchsorted(frames, known_peak)]
        rises = bool(level > 0.5) if 0.25 < abs(level - 0.5) < 0.8 else None
    cycles = find_cycles(motion.signal, motion.seen, motion.swings, rises, ongoing)
    reps = _repetitions(frames, cycles, motion.measure if true_angles else None, fps)
    return Count(track.id, reps, motion.joint, motion.unit if true_angles else None)


def rule_angles(points: FloatArray, names: tuple[str, ...], rule: Rule) -> FloatArray:
    """The angle in each frame; for a joint of both sides, the mean of those in view."""
    degrees = angles(points, locate_joints(rule.joint, names))
    with np.errstate(invalid="ignore"):
        return np.nansum(degrees, axis=1) / (degrees == degrees).sum(axis=1)


def _repetitions(
    frames: IntArray, cycles: Cycles, measure: FloatArray | None, fps: float | None
) -> tuple[Repetition, ...]:
    starts, _, ends = cycles
    unknown = [None] * len(starts)
    ranges = unknown if measure is None or not len(starts) else _ranges(measure, starts, ends).round(2).tolist()
    times = [(frames[rows] / fps).round(3).tolist() if fps else unknown for rows in (starts, ends)]
    return tuple(map(Repetition, *(frames[rows].tolist() for rows in cycles), ranges, *times))


def _ranges(measure: FloatArray, starts: IntArray, ends: IntArray) -> FloatArray:
    # The movement begins a little before it can be told from rest.
    margins = (ends - starts) // 5
    edges = np.column_stack([np.maximum(starts - margins, 0), np.minimum(ends + margins + 1, len(measure))]).ravel()
    padded = np.append(measure, np.nan)
    return (np.fmax.reduceat(padded, edges) - np.fmin.reduceat(padded, edges))[::2]
