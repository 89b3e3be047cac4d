"""Counting each person's repetitions: with the cyclic HMM, or with the plain rule of two thresholds."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.choice import choose
from hidmark.apps.reps.columns import from_table
from hidmark.apps.reps.formats import read_poses
from hidmark.apps.reps.keypoints import from_array, from_frames
from hidmark.apps.reps.poses import Poses, Track
from hidmark.apps.reps.postures import Unseen, postures_of
from hidmark.apps.reps.skeleton import Exercise, Joint, angles, exercise_named, joint_name, locate_joints, parse_joints
from hidmark.apps.reps.strokes import Cycles
from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import DataError, ModelError, argument
from hidmark.runtime import progress

#: The rate that is assumed where none is known. It sets only the smoothing and the periods that are tried.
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


class Trace(NamedTuple):
    """The signal that was counted, with NaN where the person was unseen."""

    frames: IntArray
    values: FloatArray
    name: str = "posture"


@dataclass(frozen=True)
class Count:
    """One person's repetitions.

    Parameters
    ----------
    joint, unit : the repetitions' ranges are the degrees of this joint, or else in body sizes
    confidence : from 0 to 1, how far the count can be trusted to within one
    reason : why the count is 0, if it is
    """

    track: Hashable
    reps: tuple[Repetition, ...] = ()
    joint: str | None = None
    unit: str | None = None
    confidence: float = 0.0
    reason: str | None = None
    trace: Trace | None = field(default=None, compare=False)

    @property
    def count(self) -> int:
        return len(self.reps)

    def headline(self) -> str:
        reps = f"{self.count} repetition{'' if self.count == 1 else 's'}"
        return f"Track {self.track}: {reps}, confidence {self.confidence:.2f}"

    def to_dict(self) -> dict[str, object]:
        summary = {name: getattr(self, name) for name in ("track", "count", "confidence", "reason", "joint", "unit")}
        return {**summary, "reps": [rep._asdict() for rep in self.reps]}

    def __repr__(self) -> str:
        return f"Count(track={self.track!r}, count={self.count}, confidence={self.confidence}, joint={self.joint!r})"


@dataclass(frozen=True)
class Rule:
    """The plain rule: up above one angle, down below another, and one count for each change from up to down."""

    joint: Joint = "right_elbow"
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
    source: object,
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


def checked_method(exercise: str | Exercise | Rule | None, fps: float | None) -> Exercise | Rule | None:
    if fps is not None and not (isinstance(fps, int | float | np.number) and 0.1 <= fps <= 2000):
        raise ModelError(f"fps is {fps!r}, but must be frames per second, from 0.1 to 2000.")
    return exercise if isinstance(exercise, Exercise | Rule | None) else exercise_named(exercise)


def has_true_angles(poses: Poses, method: Exercise | Rule | None) -> bool:
    if not len(poses.points) or not poses.is_normalized():
        return True
    reason = "The coordinates are shares of the image's width and height, which distorts angles."
    if isinstance(method, Rule):
        raise DataError(f"{reason} The rule needs the image's size ({argument('size')}).")
    progress.notice(f"{reason} For ranges, give the image's size ({argument('size')}).")
    return False


def _as_poses(source: object, names: Sequence[str] | None, channels: str | None) -> Poses:
    if isinstance(source, Poses):
        return source
    if isinstance(source, str | os.PathLike):
        return read_poses(source)
    if isinstance(source, Mapping) or hasattr(source, "columns"):
        return from_table(source)
    if hasattr(source, "shape"):
        return from_array(source.cpu() if hasattr(source, "cpu") else source, names, channels)
    if hasattr(source, "keypoints") or not isinstance(source, Iterable):
        raise DataError(f"Counting needs the keypoints of many frames, not one {type(source).__name__}.")
    return from_frames(source, names, channels)


def count_track(
    track: Track,
    names: tuple[str, ...],
    method: Exercise | Rule | None,
    fps: float | None,
    true_angles: bool,
    known_peak: int | None = None,
) -> Count:
    """`known_peak` is a frame at the far end of an earlier repetition, which settles which end is rest."""
    if isinstance(method, Rule):
        return _count_by_rule(track, names, method, fps)
    if len(track.points) < _FEWEST_FRAMES:
        return Count(track.id, reason=f"The person is in fewer than {_FEWEST_FRAMES} frames.")
    # Rounded, so that a rate read from times gives the same windows as the exact one.
    rate = float(f"{fps / track.stride:.3g}") if fps else USUAL_FPS / min(track.stride, 3)
    try:
        postures = postures_of(track.points, names, rate, method)
    except Unseen as unseen:
        return Count(track.id, reason=str(unseen))
    is_known = known_peak is not None and track.frames[0] <= known_peak <= track.frames[-1]
    peak_row = int(np.searchsorted(track.frames, known_peak or 0)) if is_known else None
    found = choose(postures, rate, method, peak_row)
    reps = _repetitions(track.frames, found.cycles, found.measure if true_angles else None, fps)
    trace = Trace(track.frames, np.where(np.isnan(track.points[:, :, 0]).all(axis=1), np.nan, found.signal))
    unit = found.unit if true_angles else None
    return Count(track.id, reps, found.joint, unit, round(found.confidence, 2), found.reason, trace)


def _count_by_rule(track: Track, names: tuple[str, ...], rule: Rule, fps: float | None) -> Count:
    """The rule has no doubts of its own, so its confidence is the share of frames in which it sees the joint."""
    degrees, joint = rule_angles(track.points, names, rule), joint_name(rule.joint)
    reps, seen = _repetitions(track.frames, rule.cycles(degrees), degrees, fps), degrees[~np.isnan(degrees)]
    if reps:
        reason = None
    elif len(seen):
        reason = (
            f"The angle at {joint} never falls from above {rule.up:g} degrees to below {rule.down:g}. "
            f"It lies between {seen.min():.0f} and {seen.max():.0f}."
        )
    else:
        reason = f"The three points of {joint} are never seen together."
    confidence = round(len(seen) / len(degrees), 2)
    return Count(track.id, reps, joint, "degrees", confidence, reason, Trace(track.frames, degrees, "degrees"))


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
