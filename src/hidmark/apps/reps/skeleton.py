"""Keypoints, the joints that they form, and the exercises that bend them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from hidmark.apps.reps.kernels.postures import measure_joints
from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import DataError, ModelError

SIDES = ("left", "right")
#: A joint's name; or its three points by name or number, in a sequence or separated by commas.
Joint: TypeAlias = str | Sequence[str | int]
#: The places of three points for each joint.
Joints: TypeAlias = IntArray | Sequence[Sequence[int]]


def _both(*parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts for side in SIDES]


_ARMS, _LEGS = _both("shoulder", "elbow", "wrist"), _both("hip", "knee", "ankle")
_EYES = [f"{side}_eye{part}" for side in SIDES for part in ("_inner", "", "_outer")]
COCO = ("nose", *_both("eye", "ear"), *_ARMS, *_LEGS)
MEDIAPIPE = (
    *("nose", *_EYES, *_both("ear"), "mouth_left", "mouth_right"),
    *(*_ARMS, *_both("pinky", "index", "thumb"), *_LEGS, *_both("heel", "foot_index")),
)
LAYOUTS = {len(COCO): COCO, len(MEDIAPIPE): MEDIAPIPE}
#: Points that only repeat what the nose, wrists and ankles do.
MINOR_POINTS = frozenset(MEDIAPIPE) - {"nose", *_ARMS, *_LEGS}

_LIMBS = {
    "elbow": ("shoulder", "elbow", "wrist"),
    "shoulder": ("hip", "shoulder", "elbow"),
    "hip": ("shoulder", "hip", "knee"),
    "knee": ("hip", "knee", "ankle"),
}
JOINTS = {f"{side}_{name}": [f"{side}_{part}" for part in parts] for name, parts in _LIMBS.items() for side in SIDES}


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


_SPELLINGS = {_key(name): name for name in MEDIAPIPE} | {
    _key(spelling): f"{side}_{part}"
    for side in SIDES
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for spelling in (side[0] + part, part + side, part + side[0])
}


def point_names(names: Sequence[str]) -> tuple[str, ...]:
    """The usual spelling of each name that has one. 17 or 33 numbered points are COCO's or MediaPipe's."""
    numbers = [int(found[1]) for name in names if (found := re.fullmatch(r"\D*(\d{1,2})", name))]
    if len(names) in LAYOUTS and sorted(numbers) in (list(range(len(names))), list(range(1, len(names) + 1))):
        return tuple(LAYOUTS[len(names)][number - min(numbers)] for number in numbers)
    return tuple(_SPELLINGS.get(_key(name), name) for name in names)


def parse_joints(joint: Joint) -> list[Sequence[str | int]]:
    """The three points of each joint that is meant: "knee" means both sides."""
    if isinstance(joint, str) and "," not in joint:
        if _key(joint) in _LIMBS:
            return [JOINTS[name] for name in _both(_key(joint))]
        if point_names([joint])[0] in JOINTS:
            return [JOINTS[point_names([joint])[0]]]
    points = [part.strip() for part in joint.split(",")] if isinstance(joint, str) else list(joint)
    if len(points) != 3 or len(set(points)) != 3:
        raise ModelError(
            f"The joint is {joint!r}, but must be three different points, or one of {', '.join(_LIMBS)}, "
            "with left_ or right_ in front for one side."
        )
    return [points]


def joint_name(joint: Joint) -> str:
    return joint if isinstance(joint, str) else ",".join(map(str, joint))


def find_points(joint: Sequence[str | int], names: Sequence[str]) -> list[int] | None:
    """Where a joint's points are among `names`, or None if one is not."""
    places = {_key(name): index for index, name in enumerate(names)} | {str(k): k for k in range(len(names))}
    keys = [_key(point_names([str(point)])[0]) for point in joint]
    return [places[key] for key in keys] if all(key in places for key in keys) else None


def locate_joints(joint: Joint, names: Sequence[str]) -> list[list[int]]:
    wanted = parse_joints(joint)
    found = list(filter(None, (find_points(points, names) for points in wanted)))
    if not found:
        raise DataError(f"This needs the points {', '.join(map(str, wanted[-1]))}. The points are: {', '.join(names)}.")
    return found


@lru_cache(maxsize=64)
def known_joints(names: tuple[str, ...]) -> dict[str, list[int]]:
    return {name: [*map(names.index, points)] for name, points in JOINTS.items() if set(points) <= set(names)}


def angles(points: FloatArray, joints: Joints) -> FloatArray:
    """(T, J) degrees at the (J, 3) joints of (T, K, D) points; NaN where a limb has no length."""
    cosines = np.empty((len(points), len(joints)))
    measure_joints(np.ascontiguousarray(points, np.float64), np.asarray(joints, np.int64), cosines)
    return np.degrees(np.arccos(cosines))


@dataclass(frozen=True)
class Exercise:
    """Count the cycles of a joint's angle, or of a posture in which that joint moves.

    Parameters
    ----------
    joint : "elbow", "shoulder", "hip" or "knee"; one side of those, as in "left_knee"; or three points
    closes : whether a repetition begins by making the angle smaller; None to tell from the data
    one_sided : whether the sides may take turns, so that the one that has moved further counts
    least_range : degrees. Smaller movements are never repetitions, unless the `whole_body` shows them.
    whole_body : whether to follow the whole posture, among whose movements the joint chooses
    overhead : with `whole_body`, whether the hands go above the head; None if that does not matter
    """

    joint: Joint
    closes: bool | None = None
    one_sided: bool = False
    least_range: float = 35.0
    whole_body: bool = False
    overhead: bool | None = None

    def __post_init__(self) -> None:
        parse_joints(self.joint)
        if not 0 < self.least_range < 180:
            raise ModelError(f"least_range is {self.least_range!r}, but must be between 0 and 180 degrees.")


_preset = partial(Exercise, least_range=22.0, whole_body=True)
EXERCISES = {
    "push-up": _preset("elbow", closes=True),
    "pull-up": _preset("elbow", closes=True, overhead=True),
    "dip": _preset("elbow", closes=True, overhead=False),
    "bench-press": _preset("elbow", closes=True),
    "curl": _preset("elbow", closes=True, one_sided=True),
    "shoulder-press": _preset("elbow", closes=False, one_sided=True, overhead=True),
    "arm-raise": _preset("shoulder", closes=False, one_sided=True),
    "jumping-jack": _preset("shoulder", closes=False),
    "squat": _preset("knee", closes=True),
    "lunge": _preset("knee", closes=True, one_sided=True),
    "sit-to-stand": _preset("knee", closes=False),
    "sit-up": _preset("hip", closes=True),
    "deadlift": _preset("hip"),
    "leg-raise": _preset("hip", closes=True, one_sided=True),
}


def exercise_named(name: object) -> Exercise:
    for known, exercise in EXERCISES.items():
        if _key(str(name)) in (_key(known), _key(known) + "s"):
            return exercise
    raise ModelError(f"There is no exercise {name!r}. Name none, to have it found, or one of: {', '.join(EXERCISES)}.")
