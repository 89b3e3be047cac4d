"""The repetitions to count, what their ranges are measured by, and how sure the count is."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.cycles import PERIODS
from hidmark.apps.reps.ends import BEND_DEGREES
from hidmark.apps.reps.movements import Found, Nothing, likeliest
from hidmark.apps.reps.postures import Postures, joint_angles, median, moving_mean
from hidmark.apps.reps.sets import in_place_of_walking, with_other_sets
from hidmark.apps.reps.skeleton import Exercise, joint_name, known_joints
from hidmark.apps.reps.strokes import Cycles
from hidmark.arrays import FloatArray

#: Rivals within this share of the best score lower the confidence if they count otherwise.
_RIVAL = 0.5
#: How many movements a preset may look at, passing over those of other exercises.
_MOST_EXERCISES = 3
_NO_CYCLES = Cycles(*np.empty((3, 0), np.int64))


class Choice(NamedTuple):
    """The repetitions along `signal`, and the `measure` of their ranges, in `unit`."""

    cycles: Cycles
    signal: FloatArray
    confidence: float
    measure: FloatArray | None = None
    joint: str | None = None
    unit: str | None = None
    reason: str | None = None


def choose(postures: Postures, fps: float, exercise: Exercise | None, peak_row: int | None) -> Choice:
    """`peak_row` is known to be a far end."""
    found = likeliest(postures, fps, exercise, peak_row, PERIODS, _MOST_EXERCISES)
    if isinstance(found, Nothing):
        return _nothing(postures, exercise, *found)
    if exercise is None and (standing := in_place_of_walking(postures, fps, found)):
        found, postures = standing, standing.ends.postures
    cycles, signal = with_other_sets(postures, fps, exercise, found)
    return Choice(cycles, signal, _confidence(found), *_measure(postures, found, signal, exercise))


def _nothing(postures: Postures, exercise: Exercise | None, signal: FloatArray, reason: str | None) -> Choice:
    if exercise is not None and exercise.overhead is not None and postures.share_seen < 0.1:
        reason = f"The hands are {'seldom' if exercise.overhead else 'mostly'} above the head, unlike this exercise."
    reason = f"{reason or 'No movement goes out and back.'} {postures.absent}".strip()
    # What is out of view may have moved.
    return Choice(_NO_CYCLES, signal, postures.share_seen / (2 if postures.absent else 1), reason=reason)


def _measure(
    postures: Postures, found: Found, signal: FloatArray, exercise: Exercise | None
) -> tuple[FloatArray, str | None, str]:
    """What a repetition's range is read from, its joint, and its unit."""
    reading, ends = found.reading, found.ends
    reach = int(min(float(median(reading.cycles.ends - reading.cycles.starts)) / 12, found.movement.step))
    if exercise is not None and postures.joints is not None:
        sides = joint_angles(postures.body, postures.joints)
        if exercise.one_sided:
            degrees = sides.max(axis=1) if exercise.closes is False else sides.min(axis=1)
        else:
            weights = np.square(median(ends.bends(postures.joints))) + 1e-9
            degrees = sides @ (weights / weights.sum())
        return moving_mean(degrees, reach), joint_name(exercise.joint), "degrees"
    joint, bend = ends.most_bent()
    if joint is None or bend < BEND_DEGREES / 2:
        return signal * (ends.travel() / max(reading.usual_range(), 1e-9)), None, "body sizes"
    degrees = joint_angles(postures.body, [known_joints(postures.names)[joint]])[:, 0]
    return moving_mean(degrees, reach), joint, "degrees"


def _confidence(found: Found) -> float:
    """The clarity, times how far the rival periods agree on the count. It is halved if the exercise is in doubt."""
    best, count = max(found.movement.score, 1e-9), len(found.reading.lows)
    own, *votes = (max(one.score / best - _RIVAL, 1e-9) ** 2 for one in (found.movement, *found.rivals))
    agreeing = sum(vote for vote, rival in zip(votes, found.rivals) if abs(rival.cycles - count) <= 1)
    return (own + agreeing) / (own + sum(votes)) * found.clarity / (1 if found.suits else 2)
