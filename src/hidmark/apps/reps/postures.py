"""From one person's keypoints to a row of features for each frame, whatever their place and apparent size."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.reps.kernels.postures import (
    WIDTH,
    accumulate,
    bridge_glitches,
    describe,
    measure_jitter,
    measure_jumps,
    normalize,
)
from hidmark.apps.reps.kernels.signals import average_nearby, mend
from hidmark.apps.reps.poses import centres_and_sizes
from hidmark.apps.reps.skeleton import MINOR_POINTS, SIDES, Exercise, Joints, angles, known_joints, locate_joints
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.errors import DataError

# Distances are in body sizes: the root mean square distance of the points from their centre, about half a metre.
_SPIKE, _SPIKE_SECONDS = 0.5, 0.07
_LEAST_SEEN = 0.3
#: What each kind of feature counts, against a body part's height.
_COORDINATE, _DISTANCE = 0.55, 0.6
_BODY_SIZES_PER_DEGREE = 0.015
#: A glitch begins and ends with a jump of the features beyond both of these: a distance, and a multiple of the usual.
_JUMP, _UNUSUAL, _LONGEST_GLITCH = 0.7, 4.0, 0.5
#: Less jitter than this is no advantage to a feature. None counts less than the second, against the median one.
_STEADY, _LEAST_WEIGHT = 0.01, 0.4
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
    sightings : the points as they were given, in the picture's own coordinates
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
    sightings: FloatArray

    @cached_property
    def seen_totals(self) -> FloatArray:
        return running_totals(self.seen)

    @property
    def share_seen(self) -> float:
        return self.seen_totals[-1].item() / len(self.seen)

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
        totals = np.zeros((len(body) + 1, WIDTH))
        totals[:, 0] = running_totals(_BODY_SIZES_PER_DEGREE * degrees)
        return Postures(totals, seen, body, sizes, names, joints, np.eye(WIDTH)[0], slice(None), absent, points)
    moving = () if joints is None else tuple(map(tuple, joints.tolist()))
    recipe = _recipe(names, body.shape[2], moving, exercise is not None and exercise.one_sided)
    seen = np.where(sighted @ np.ones(len(names)) > len(names) / 2, 1.0, 0.0)
    totals = _totals(body, recipe, seen, fps)
    if exercise is not None and exercise.overhead is not None:
        seen *= _hands_as_expected(body, names, exercise.overhead, fps)
    cue = recipe.cue if moving else None
    return Postures(totals, seen, body, sizes, names, joints, cue, recipe.view_free, absent, points)


def _totals(body: FloatArray, recipe: "_Recipe", seen: FloatArray, fps: float) -> FloatArray:
    """The running sums of the features. Glitches are bridged, and become 0 in `seen`."""
    totals, jumps, jitter = (
        np.empty((len(body) + 1, len(recipe.cue))),
        np.empty(len(body) - 1),
        np.empty(len(recipe.cue)),
    )
    totals[0], features, stride = 0, totals[1:], len(body) // 4000 | 1
    describe(body, recipe.terms, recipe.weights, features)
    measure_jumps(features, jumps)
    least = max(_JUMP, _UNUSUAL * median(jumps[::stride]))
    bridge_glitches(features, jumps, least, round(_LONGEST_GLITCH * fps), seen)
    # A pose estimator guesses at what it cannot see, so the features that shake count for less.
    measure_jitter(features, seen, stride, jitter)
    floor = _STEADY**2 + (usual := median(jitter[: recipe.view_free.stop]) ** 2)
    accumulate(totals, np.maximum(np.sqrt((usual + floor) / (jitter**2 + floor)), _LEAST_WEIGHT))
    return totals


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
    degrees = joint_angles(body, joints)
    if exercise.one_sided:
        return degrees.max(axis=1) if exercise.closes is False else degrees.min(axis=1)
    # A side that is hidden for more than a moment, or that keeps still, has no say.
    lately = np.column_stack([moving_mean(1.0 * side, round(0.2 * fps)) for side in in_view.T])
    weights = (lately + 1e-3) * (degrees.var(axis=0) + 1e-9)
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
    """The `terms` and `weights` that `describe` takes. For the others, see Postures."""

    terms: IntArray
    weights: FloatArray
    cue: FloatArray
    view_free: slice


@lru_cache(maxsize=64)
def _recipe(names: tuple[str, ...], n_axes: int, joints: tuple[tuple[int, ...], ...], one_sided: bool) -> _Recipe:
    """The features are the coordinates, the body parts' heights, and the distances between parts.

    The last two are means over the two sides, so swapped sides and mirrored views leave them unchanged. Sides that
    take turns are given those alone.
    """
    parts = _parts(names) if known_joints(names) else []
    cells = range(0 if one_sided and parts else len(names) * n_axes)
    # A feature is the mean of some terms (a, b, weight).
    features = [[(cell, -1, _COORDINATE)] for cell in cells]
    features += [[(2 * point + 1, -1, 1.0) for point in part.values()] for part in parts if n_axes == 2]
    spans = [
        [(a[side], b[side]) for side in SIDES if side in a and side in b] for a, b in itertools.combinations(parts, 2)
    ]
    spans += [[(part["left"], part["right"])] for part in parts if len(set(part.values())) == 2]
    own_span = sorted((joint[0], joint[2]) for joint in joints)
    spans = [span for span in spans if span]
    place = next(
        (k for k, span in enumerate(spans) if sorted(map(sorted, span)) == sorted(map(sorted, own_span))), len(spans)
    )
    spans += [own_span] if joints and place == len(spans) else []
    place += len(features)
    features += [[(a, b, _DISTANCE) for a, b in span] for span in spans]
    terms = [(column, a, b) for column, feature in enumerate(features) for a, b, _ in feature]
    weights = [weight / len(feature) for feature in features for *_, weight in feature]
    cue = np.zeros(-(-len(features) // WIDTH) * WIDTH)
    cue[place : place + 1] = 1
    view_free = slice(len(cells) if spans else 0, len(features))
    return _Recipe(np.array(terms, np.int64), np.array(weights), cue, view_free)


def _parts(names: tuple[str, ...]) -> list[dict[str, int]]:
    """Each body part's point on each side that has one. The nose is on both."""
    limbs = ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    wanted = [dict.fromkeys(SIDES, "nose"), *({side: f"{side}_{limb}" for side in SIDES} for limb in limbs)]
    parts = ({side: names.index(name) for side, name in part.items() if name in names} for part in wanted)
    return [part for part in parts if part]


def running_totals(x: FloatArray) -> FloatArray:
    """The sum of the values before each, and last of them all."""
    x.cumsum(out=(totals := np.zeros(len(x) + 1))[1:])
    return totals


def moving_mean(x: FloatArray, reach: int) -> FloatArray:
    """The mean of the values within `reach` of each, repeating the first and last."""
    average_nearby(np.ascontiguousarray(x, np.float64), reach, means := np.empty(len(x)))
    return means


def joint_angles(body: FloatArray, joints: Joints) -> FloatArray:
    """(T, J) degrees, taking a limb with no length as straight."""
    return np.fmin(angles(body, joints), 180.0)


def median(values: AnyArray) -> AnyArray:
    """Along the first axis. On the few values here, `np.median` takes ten times as long."""
    (ordered := values.copy()).sort(axis=0)
    middle = ordered[len(values) // 2]
    return middle if len(values) % 2 else (middle + ordered[len(values) // 2 - 1]) / 2
