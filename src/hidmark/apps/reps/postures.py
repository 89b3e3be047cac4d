"""From one person's keypoints to a row of features for each frame, whatever their place and apparent size."""

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.reps.kernels.postures import accumulate, add_distances, normalize
from hidmark.apps.reps.kernels.signals import mend
from hidmark.apps.reps.poses import centres_and_sizes
from hidmark.apps.reps.skeleton import MINOR_POINTS, SIDES, Exercise, angles, known_joints, locate_joints
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.errors import DataError

# Distances are in body sizes: the root mean square distance of the points from their centre, about half a metre.
_SPIKE, _SPIKE_SECONDS = 0.5, 0.07
_LEAST_SEEN = 0.3
#: What each kind of feature counts, against a body part's height; and, given an exercise, those of other limbs.
_COORDINATE, _DISTANCE, _OTHER_LIMB = 0.55, 0.6, 0.75
_BODY_SIZES_PER_DEGREE = 0.015
#: Depth is believed if the limbs' lengths vary by less than this share with it, and by more without.
_RIGID = 0.1


class Unseen(Exception):
    """Too little of the person is in view. The message says what is wanting."""


@dataclass(frozen=True, eq=False)
class Postures:
    """One person's frames.

    Parameters
    ----------
    totals : (T + 1, F) the sums, before each frame, of the features that the cyclic model sees
    seen : (T,) from 0 to 1, how far each frame counts
    body : (T, K, D) the points without gaps or spikes, about their centre and in units of the (T,) `sizes`
    names : the K points' names
    joints : (J, 3) the points of the exercise's joint, on each side that is in view
    cue : (F,) the direction in which that joint opens
    view_free : the features that a mirror or a turn changes least
    absent : a sentence that names the main points that are out of view, if any are
    """

    totals: FloatArray
    seen: FloatArray
    body: FloatArray
    sizes: FloatArray
    names: tuple[str, ...]
    joints: IntArray | None
    cue: FloatArray | None
    view_free: slice
    absent: str

    def within(self, rows: BoolArray) -> Self:
        """The same, with the other rows unseen."""
        return replace(self, seen=self.seen * rows)


def postures_of(points: FloatArray, names: tuple[str, ...], fps: float, exercise: Exercise | None) -> Postures:
    """From (T, K, D) points with NaN where unseen. Raises Unseen."""
    if len(names) < 3:
        raise DataError(f"A posture needs at least three points, but there are only: {', '.join(names)}.")
    sighted = ~np.isnan(points[:, :, 0])
    kept, joints = _points_in_view(sighted, names, exercise)
    hidden = np.flatnonzero(~kept & [name not in MINOR_POINTS for name in names])
    absent = _seldom_seen(names, hidden) if len(hidden) else ""
    names, sighted = tuple(itertools.compress(names, kept)), sighted[:, kept]
    body, sizes = _normalized(points.compress(kept, axis=1), names, fps)
    if exercise is not None and joints is not None and not exercise.whole_body:
        in_view: AnyArray = np.all(sighted[:, joints], axis=2)
        degrees = _joint_angle(body, joints, in_view, exercise, fps)
        seen = np.minimum(2 * moving_mean(np.max(1.0 * in_view, axis=1), round(0.1 * fps)), 1)
        totals = np.append(0, np.cumsum(_BODY_SIZES_PER_DEGREE * degrees))[:, None]
        return Postures(totals, seen, body, sizes, names, joints, np.ones(1), slice(None), absent)
    moving = () if joints is None else tuple(map(tuple, joints.tolist()))
    recipe = _recipe(names, body.shape[2], moving, exercise is not None and exercise.one_sided)
    seen = np.where(sighted @ np.ones(len(names)) > len(names) / 2, 1.0, 0.0)
    if exercise is not None and exercise.overhead is not None:
        seen *= _hands_as_expected(body, names, exercise.overhead, fps)
    view_free = slice(len(recipe.coordinates) if len(recipe.pairs) else 0, None)
    return Postures(
        recipe.totals(body), seen, body, sizes, names, joints, recipe.cue if moving else None, view_free, absent
    )


def _points_in_view(
    sighted: BoolArray, names: tuple[str, ...], exercise: Exercise | None
) -> tuple[BoolArray, IntArray | None]:
    """The points worth following, and the places among them of the exercise's joint on each side."""
    counts = np.ones(len(sighted)) @ sighted
    in_view = counts > _LEAST_SEEN * counts.max()
    major = in_view & [name not in MINOR_POINTS for name in names]
    kept = major if major.sum() >= 3 else in_view
    joints = None if exercise is None else np.array(locate_joints(exercise.joint, names))
    if not counts.any():
        raise Unseen("No frame has a point with all its coordinates and enough confidence.")
    if joints is None:
        if kept.sum() < 3:
            raise Unseen(_seldom_seen(names, np.flatnonzero(~in_view)))
        return kept, None
    least = counts[joints].min(axis=1)
    if not least.any():
        raise Unseen(_seldom_seen(names, np.unique(joints[counts[joints] == 0])))
    joints = joints[least > _LEAST_SEEN * least.max()]
    kept[joints] = True
    return kept, (np.cumsum(kept) - 1)[joints]


def _seldom_seen(names: tuple[str, ...], points: IntArray) -> str:
    return f"These points are empty or doubtful in most frames: {', '.join(names[point] for point in points[:12])}."


def _normalized(points: AnyArray, names: tuple[str, ...], fps: float) -> tuple[FloatArray, FloatArray]:
    sample = points[:: len(points) // 50 + 1]
    if points.shape[2] == 3 and not _has_true_depth(sample, names):
        points, sample = points[:, :, :2], sample[:, :, :2]
    sizes = centres_and_sizes(sample)[1]
    size = float(median(sizes[sizes > 0])) if (sizes > 0).any() else np.inf
    flat, body = np.ascontiguousarray(points).reshape(len(points), -1), np.empty_like(points, order="C")
    mend(flat, points.shape[2], round(_SPIKE_SECONDS * fps), _SPIKE * size, body.reshape(flat.shape))
    if np.isnan(body[0]).any():
        raise Unseen(_seldom_seen(names, np.flatnonzero(np.isnan(body[0, :, 0]))))
    # In a flat image people grow as they come closer.
    normalize(body, size if body.shape[2] == 3 else 0.0, sizes := np.empty(len(body)))
    return body, sizes


def _has_true_depth(sample: FloatArray, names: tuple[str, ...]) -> bool:
    """Depth that is guessed from one camera is far noisier than x and y, and shows as limbs that change in length."""
    bones = np.array([joint[1:] for name, joint in known_joints(names).items() if name.endswith(("elbow", "knee"))])
    if not len(bones):
        return True
    limbs = sample[:, bones[:, 0]] - sample[:, bones[:, 1]]
    flat, solid = (_variation(np.linalg.norm(limbs[:, :, :axes], axis=2)) for axes in (2, 3))
    return solid < min(_RIGID, flat)


def _variation(lengths: FloatArray) -> float:
    """The typical relative deviation within the columns, as a standard deviation."""
    columns = (np.log(column[column > 0]) for column in lengths.T)
    spreads = [1.48 * median(np.abs(logs - median(logs))) for logs in columns if len(logs)]
    return float(np.mean(spreads)) if spreads else np.inf


def _joint_angle(body: FloatArray, joints: IntArray, in_view: BoolArray, exercise: Exercise, fps: float) -> FloatArray:
    degrees = np.nan_to_num(angles(body, joints), nan=180.0)
    if exercise.one_sided:
        return degrees.max(axis=1) if exercise.closes is False else degrees.min(axis=1)
    # A side that is hidden for more than a moment, or that keeps still, has no say.
    weights = (moving_mean(in_view * 1.0, round(0.2 * fps)) + 1e-3) * (degrees.var(axis=0) + 1e-9)
    return (degrees * weights).sum(axis=1) / weights.sum(axis=1)


def _hands_as_expected(body: FloatArray, names: tuple[str, ...], overhead: bool, fps: float) -> FloatArray:
    """1 in the frames that suit the exercise. Up is along the trunk, so a tilted camera does not matter."""
    parts = [[k for k, name in enumerate(names) if name.endswith(part)] for part in ("hip", "shoulder", "wrist")]
    if not all(parts):
        return np.ones(len(body))
    hips, shoulders = (body[:, points].mean(axis=1) for points in parts[:2])
    trunk = shoulders - hips
    reach = np.einsum("tkd,td->tk", body[:, parts[2]] - shoulders[:, None], trunk).max(axis=1)
    is_high = reach > 0.3 * np.einsum("td,td->t", trunk, trunk)
    return 1.0 * ((moving_mean(1.0 * is_high, round(1.0 * fps)) > 0.05) == overhead)


class _Recipe(NamedTuple):
    """The features in order: weighted coordinates, heights as a matrix over those, and sums of distances."""

    coordinates: FloatArray
    heights: FloatArray
    pairs: IntArray
    weights: FloatArray
    cue: FloatArray

    def totals(self, body: FloatArray) -> FloatArray:
        flat, totals = body.reshape(len(body), -1), np.zeros((len(body) + 1, len(self.cue)))
        features, first = totals[1:], len(self.coordinates)
        np.multiply(flat[:, :first], self.coordinates, out=features[:, :first])
        features[:, first : first + self.heights.shape[1]] = flat @ self.heights
        add_distances(body, self.pairs, self.weights, features)
        accumulate(totals)
        return totals


@lru_cache(maxsize=64)
def _recipe(names: tuple[str, ...], n_axes: int, joints: tuple[tuple[int, ...], ...], one_sided: bool) -> _Recipe:
    """Heights and distances are means over the two sides, so swapped sides and mirrored views leave them unchanged.

    Sides that take turns are given those alone.
    """
    parts = _parts(names) if known_joints(names) else []
    moving = {point for joint in joints for point in joint}
    focus = np.array([1.0 if point in moving or not moving else _OTHER_LIMB for point in range(len(names))])
    coordinates = np.empty(0) if one_sided and parts else _COORDINATE * focus.repeat(n_axes)
    heights = np.zeros((len(names) * n_axes, len(parts) if n_axes == 2 else 0))
    for column, part in enumerate(parts[: heights.shape[1]]):
        for point in part.values():
            heights[2 * point + 1, column] += focus[point] / len(part)
    # Each span is the pairs of points whose distances are averaged. The last joins the ends of the exercise's joint.
    spans = [
        [(a[side], b[side]) for side in SIDES if side in a and side in b] for a, b in itertools.combinations(parts, 2)
    ]
    spans += [[(part["left"], part["right"])] for part in parts if len(set(part.values())) == 2]
    spans = [span for span in [*spans, [(joint[0], joint[2]) for joint in joints]] if span]
    first = len(coordinates) + heights.shape[1]
    pairs = np.array([(*pair, column) for column, span in enumerate(spans, first) for pair in span], np.int64)
    weights = [_DISTANCE * focus[[*pair]].max() / len(span) for span in spans for pair in span]
    cue = np.zeros(first + len(spans))
    cue[-1] = 1
    return _Recipe(coordinates, heights, pairs.reshape(-1, 3), np.array(weights, np.float64), cue)


def _parts(names: tuple[str, ...]) -> list[dict[str, int]]:
    """Each body part's point on each side that has one. The nose is on both."""
    limbs = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    wanted = [dict.fromkeys(SIDES, "nose"), *({side: f"{side}_{limb}" for side in SIDES} for limb in limbs)]
    parts = ({side: names.index(name) for side, name in part.items() if name in names} for part in wanted)
    return [part for part in parts if part]


def moving_mean(x: AnyArray, reach: int) -> FloatArray:
    """The mean of the rows within `reach`, repeating the first and last."""
    if reach < 1:
        return x
    totals = np.concatenate([x[:1].repeat(reach + 1, axis=0), x, x[-1:].repeat(reach, axis=0)]).cumsum(axis=0)
    return (totals[2 * reach + 1 :] - totals[: -2 * reach - 1]) / (2 * reach + 1)


def median(values: AnyArray) -> AnyArray:
    """Along the first axis. On the few values here, `np.median` takes ten times as long."""
    ordered = np.sort(values, axis=0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2
