"""The body at the two ends of each repetition: how far it moves, and whether that suits an exercise."""

from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.reps.postures import Postures, median
from hidmark.apps.reps.skeleton import Exercise, Joints, angles, joint_name, known_joints
from hidmark.apps.reps.strokes import Reading
from hidmark.arrays import BoolArray, FloatArray

#: Unaided, some point must travel this many body sizes, or some joint bend this far. Anything less is fidgeting.
_FAR, BEND_DEGREES = 0.3, 30.0
#: Seen end on, a limb hardly bends. It is then enough that the distance between its ends changes by this share.
_FORESHORTENING = 0.14
#: An end is the median of the frames at these distances from it, in steps.
_NEAR = np.linspace(-0.6, 0.6, 5)[:, None]


class Ends(NamedTuple):
    """The (N, K, D) points at `rest` and at the `far` end, on one scale, since a body that crouches does not shrink."""

    postures: Postures
    rest: FloatArray
    far: FloatArray

    @classmethod
    def of(cls, postures: Postures, reading: Reading, step: float) -> Self:
        near, last = np.rint(_NEAR * step).astype(np.int64), len(postures.body) - 1
        lows, peaks = ((rows + near).clip(0, last) for rows in (reading.lows, reading.cycles.peaks))
        growth = median(postures.sizes[peaks]) / median(postures.sizes[lows])
        return cls(postures, median(postures.body[lows]), median(postures.body[peaks]) * growth[:, None, None])

    def only(self, kept: BoolArray) -> Self:
        return self._replace(rest=self.rest[kept], far=self.far[kept])

    def bends(self, joints: Joints) -> FloatArray:
        """(N, J) degrees by which each joint opens."""
        bends = angles(self.far, joints) - angles(self.rest, joints)
        return np.where(bends == bends, bends, 0)

    def stretches(self, joints: Joints) -> FloatArray:
        """(N, J) how far each joint's two ends move apart, as a share of the limb's length."""
        corners = np.stack([self.rest, self.far])[:, :, np.asarray(joints)]
        upper, lower, spans = np.moveaxis(np.linalg.norm(corners - np.roll(corners, -1, axis=3), axis=4), 3, 0)
        return (spans[1] - spans[0]) / ((upper + lower).max(axis=0) + 1e-9)

    def travel(self) -> float:
        """How far the point that moves most usually goes, in body sizes."""
        return float(median(np.linalg.norm(self.far - self.rest, axis=2).max(axis=1)))

    def most_bent(self) -> tuple[str | None, float]:
        joints = known_joints(self.postures.names)
        if not joints:
            return None, 0.0
        bends = np.abs(median(self.bends(list(joints.values()))))
        return list(joints)[bends.argmax()], float(bends.max())

    def too_small(self) -> str | None:
        """Why this is no exercise at all, if it is none."""
        travel, joints = self.travel(), list(known_joints(self.postures.names).values())
        if travel >= _FAR or (travel >= _FAR / 3 and joints and self._works_any(joints)):
            return None
        return f"The movement is too small: no point travels more than {travel:.2f} body sizes, and no joint bends far."

    def _works_any(self, joints: Joints) -> bool:
        return self.most_bent()[1] >= BEND_DEGREES or np.abs(median(self.stretches(joints))).max() >= _FORESHORTENING

    def unsuited(self, exercise: Exercise) -> str | None:
        """Why this is not that exercise, if it is not."""
        bend, stretch = map(_on_working_side, self._changes_at_joint())
        if bend >= exercise.least_range or (
            exercise.whole_body and stretch >= _FORESHORTENING and not self.too_small()
        ):
            return None
        joint = joint_name(exercise.joint)
        return f"The {joint} bends by only {bend:.0f} degrees, where this exercise needs {exercise.least_range:g}."

    def uses_joint(self, exercise: Exercise) -> BoolArray:
        """The repetitions in which the joint does at least a third of what the exercise needs."""
        bends, stretches = (np.abs(changes).max(axis=1) for changes in self._changes_at_joint())
        return (bends >= exercise.least_range / 3) | (stretches >= _FORESHORTENING / 3)

    def _changes_at_joint(self) -> tuple[FloatArray, FloatArray]:
        assert self.postures.joints is not None
        return self.bends(self.postures.joints), self.stretches(self.postures.joints)


def _on_working_side(changes: FloatArray) -> float:
    """The usual size of the (N, sides) changes, taking each repetition on the side that changes more."""
    return abs(float(median(changes[np.arange(len(changes)), np.abs(changes).argmax(axis=1)])))
