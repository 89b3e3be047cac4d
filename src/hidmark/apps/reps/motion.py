"""From one person's keypoints to the one signal that goes up and down with each repetition."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.kernels.signals import mend
from hidmark.apps.reps.poses import centres_and_sizes
from hidmark.apps.reps.skeleton import MINOR_POINTS, Exercise, angles, joint_name, known_joints, locate_joints
from hidmark.apps.reps.swings import Swings, find_swings, median, moving_mean
from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.errors import DataError

# Distances are in body sizes: the root mean square distance of the points from their centre, about half a metre.
_SPIKE = 0.2
#: Unaided, some point must travel far, or else travel a little and bend some joint.
_FAR, _A_LITTLE, _BEND_DEGREES = 0.3, 0.1, 30.0
_LEAST_SEEN = 0.3
_CANDIDATES = 3


class Motion(NamedTuple):
    """Over some `rows` of a track: a `signal` to count, and the `measure` of a repetition's range, in `unit`."""

    rows: IntArray
    signal: FloatArray
    swings: Swings
    seen: BoolArray
    rises: bool | None
    measure: FloatArray
    joint: str | None
    unit: str


def mended(points: FloatArray, fps: float) -> FloatArray:
    """(T, K, D) points without gaps or spikes."""
    sizes = centres_and_sizes(points[:: len(points) // 50 + 1])[1]
    size = float(median(sizes[sizes > 0])) if (sizes > 0).any() else np.inf
    flat, out = np.ascontiguousarray(points).reshape(len(points), -1), np.empty(points.shape)
    mend(flat, points.shape[2], round(0.1 * fps), _SPIKE * size, out.reshape(flat.shape))
    return out


def _well_seen(seen: BoolArray) -> BoolArray:
    """Of (T, K) sightings, the columns that have a fair share of the most that any has."""
    counts = np.ones(len(seen), np.float32) @ seen.astype(np.float32)
    return counts > _LEAST_SEEN * counts.max()


def joint_motion(points: FloatArray, names: tuple[str, ...], fps: float, exercise: Exercise) -> Motion | None:
    """The angle of an exercise's joint, over the sides that are in view."""
    joints = np.array(locate_joints(exercise.joint, names))
    seen = ~np.isnan(points[:, joints, 0].sum(axis=2))
    if not seen.any():
        return None
    sides = _well_seen(seen)
    degrees, seen = angles(mended(points, fps), joints[sides]), seen[:, sides]
    degrees = np.where(np.isnan(degrees), 180.0, degrees)
    if exercise.one_sided:
        signal = degrees.max(axis=1) if exercise.closes is False else degrees.min(axis=1)
    else:
        # A side that is hidden for more than a moment, or that keeps still, has no say.
        weights = (moving_mean(seen.astype(np.float64), round(0.2 * fps)) + 1e-3) * (degrees.var(axis=0) + 1e-9)
        signal = (degrees * weights).sum(axis=1) / weights.sum(axis=1)
    swings = find_swings(signal, exercise.least_range, fps)
    if swings is None:
        return None
    rises = None if exercise.closes is None else not exercise.closes
    rows, in_view = np.arange(len(points)), _lately(seen, fps)
    return Motion(rows, signal, swings, in_view, rises, swings.smooth, joint_name(exercise.joint), "degrees")


def _lately(seen: BoolArray, fps: float) -> BoolArray:
    """The rows in which, or close to which, any column is seen. Brief gaps are bridged well enough."""
    return (
        moving_mean(
            np.minimum(seen.astype(np.float32) @ np.ones(seen.shape[1], np.float32), 1.0, dtype=np.float64),
            round(0.1 * fps),
        )
        > 1e-6
    )


def found_motion(points: FloatArray, names: tuple[str, ...], fps: float) -> Motion | None:
    """The change of posture that is repeated most, wherever the person stands and however large they appear."""
    if len(names) < 3:
        raise DataError(f"A posture needs at least three points, but there are only: {', '.join(names)}.")
    seen = ~np.isnan(points[:, :, 0])
    kept = _well_seen(seen)
    major = kept & [name not in MINOR_POINTS for name in names]
    kept = major if major.sum() >= 3 else kept
    if kept.sum() < 3:
        return None
    body, names = mended(points.compress(kept, axis=1), fps), tuple(name for name, keep in zip(names, kept) if keep)
    if np.isnan(body[0]).any():
        return None
    in_view = _lately(seen, fps)
    motion = _motion_within(np.arange(len(body)), body, in_view, names, fps)
    if motion is None:
        return None
    # The largest movement may be no more than getting down to the exercise, and up again.
    inner = filter(None, (_motion_within(rows, body, in_view, names, fps) for rows in _long_stays(motion, fps)))
    best = max(inner, key=lambda found: len(found.swings.lows), default=motion)
    return best if len(best.swings.lows) >= max(4, 1.5 * len(motion.swings.lows)) else motion


def _long_stays(motion: Motion, fps: float) -> Iterator[IntArray]:
    """For each end of a movement at which the person spends most of their time in long visits, those rows."""
    swings = motion.swings
    least = max(3 * swings.frames, 3 * fps) * (len(swings.lows) + 1) / 2
    if len(motion.rows) < least:
        return
    progress = swings.progress(motion.signal)
    for there in (progress < 0.3, progress > 0.7):
        if there.sum() > least:
            rows = np.flatnonzero(moving_mean(there.astype(np.float64), int(0.4 * swings.frames)) > 0.9)
            yield from [rows] if len(rows) > 2 * fps else []


def _motion_within(
    rows: IntArray, body: FloatArray, seen: BoolArray, names: tuple[str, ...], fps: float
) -> Motion | None:
    body = body if len(rows) == len(body) else body[rows]
    found = _repeated_direction(_postures(body), body.shape[2], fps)
    if found is None:
        return None
    direction, signal, swings = found
    travel = _furthest(direction, body.shape[2])
    joint, bend = _most_bent(body, names, swings)
    if swings.size * travel < _FAR and bend < _BEND_DEGREES:
        return None
    if joint is None or bend < _BEND_DEGREES / 2:
        return Motion(rows, signal, swings, seen[rows], None, swings.smooth * travel, None, "body sizes")
    degrees = np.nan_to_num(angles(body, [known_joints(names)[joint]])[:, 0], nan=180.0)
    return Motion(
        rows, signal, swings, seen[rows], None, moving_mean(degrees, int(swings.frames / 7)), joint, "degrees"
    )


def _postures(body: FloatArray) -> FloatArray:
    """(T, K * D) points about their centre, in body sizes."""
    centred = (body - np.einsum("tkd->td", body)[:, None] / body.shape[1]).reshape(len(body), -1)
    sizes = np.sqrt(np.einsum("tf,tf->t", centred, centred) / body.shape[1])
    # In a flat image people grow as they come closer.
    sizes = sizes if body.shape[2] == 2 else median(sizes[:, None])
    centred /= np.where(sizes > 0, sizes, 1)[:, None]
    return centred


def _furthest(direction: FloatArray, dimensions: int) -> float:
    """How far the point that moves most travels, for each unit along `direction`."""
    return float(np.sqrt(np.square(direction).reshape(-1, dimensions).sum(axis=1).max()))


def _leading_directions(postures: FloatArray, fps: float) -> list[FloatArray]:
    """Principal components of the changes in posture, and the first of the postures themselves.

    The former favour any quick part of a repetition; the latter, a single shift of stance.
    """
    lag = max(round(0.3 * fps), 1)
    # Neighbouring frames say the same. The odd stride of a long track is unlikely to keep step with the movement.
    stride = max(round(0.1 * fps), len(postures) // 2000 | 1)
    sample = postures[lag::stride]
    if not len(sample):
        return []
    changes, centred = sample - postures[:-lag:stride], sample - sample.mean(axis=0)
    energies, directions = np.linalg.eigh(changes.T @ changes)
    leading = [directions[:, -k] for k in range(1, _CANDIDATES + 1) if energies[-k] > 0.2 * energies[-1]]
    scatter, first = centred.T @ centred, directions[:, -_CANDIDATES:].sum(axis=1)
    for _ in range(8):
        first = scatter @ first
        first /= np.linalg.norm(first) or 1.0
    return [*leading, first] if first.any() and abs(first @ directions[:, -1]) < 0.98 else leading


def _repeated_direction(
    postures: FloatArray, dimensions: int, fps: float
) -> tuple[FloatArray, FloatArray, Swings] | None:
    def follow(direction: FloatArray) -> tuple[FloatArray, FloatArray, Swings] | None:
        signal = postures @ direction
        swings = find_swings(signal, _A_LITTLE / _furthest(direction, dimensions), fps)
        return None if swings is None else (direction, signal, swings)

    candidates = list(filter(None, map(follow, _leading_directions(postures, fps))))
    if not candidates:
        return None
    best = max(candidates, key=lambda found: max(len(found[2].lows) - 1.7, 0.1) * found[2].frames * found[2].size ** 2)
    # The usual difference between the two ends is free of whatever else the person did.
    usual = median(postures[best[2].highs] - postures[best[2].lows])
    length = np.linalg.norm(usual)
    return best if usual @ best[0] >= 0.98 * length else follow(usual / length)


def _most_bent(body: FloatArray, names: tuple[str, ...], swings: Swings) -> tuple[str | None, float]:
    """The joint whose angle differs most between the two ends of a swing, and by how many degrees."""
    joints = known_joints(names)
    if not joints:
        return None, 0.0
    near = np.concatenate([swings.lows, swings.highs]) + np.arange(-1, 2)[:, None]
    degrees = angles(median(body[np.clip(near, 0, len(body) - 1)]), list(joints.values()))
    bends = np.abs(median(np.nan_to_num(degrees[len(swings.lows) :] - degrees[: len(swings.lows)])))
    return list(joints)[bends.argmax()], float(bends.max())
