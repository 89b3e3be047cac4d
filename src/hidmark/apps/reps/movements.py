"""The likeliest movement that the cyclic model finds, among those that are large enough and suit the exercise."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.cycles import Movement, find_movements
from hidmark.apps.reps.ends import Ends
from hidmark.apps.reps.postures import Postures
from hidmark.apps.reps.skeleton import Exercise
from hidmark.apps.reps.strokes import CLEAN, Cycles, Reading, read_repetitions, signal_of
from hidmark.arrays import FloatArray

#: A clear set has at least this many repetitions, of this likeness.
SHORTEST_SET, _CLEAR = 3, 0.9
#: From this clarity on, the poses are good enough to rule a movement out.
SURE = 0.85
#: What a preset's usual resting end counts, in repetitions, against the evidence of the clip.
_PRESET_VOTE = 1.5
#: A movement is only jitter below these: nats for each repetition, a share of the best score, and seconds in all.
_LEAST_GAIN, _FAR_BEHIND, _GLITCH_SECONDS = 3.0, 0.25, 0.5


class Found(NamedTuple):
    """A movement that may be counted, the body at the ends of its repetitions, and the worse movements.

    `suits` is false if it is counted only for want of one in which the exercise's joint is seen to work.
    """

    movement: Movement
    reading: Reading
    ends: Ends
    rivals: list[Movement]
    suits: bool = True

    @property
    def clarity(self) -> float:
        """From 0 to 1: how alike the repetitions are, times how much of the clip shows the person."""
        return max(self.reading.likeness, 0) ** 2 * self.ends.postures.share_seen

    @property
    def is_clear(self) -> bool:
        return len(self.reading.lows) >= SHORTEST_SET and self.reading.likeness >= _CLEAR


class Nothing(NamedTuple):
    """The signal of the likeliest movement, and why no movement counts, if any went out and back."""

    signal: FloatArray
    reason: str | None


def likeliest(
    postures: Postures, fps: float, exercise: Exercise | None, peak_row: int | None, periods: FloatArray, tries: int = 1
) -> Found | Nothing:
    """`peak_row` is known to be a far end. Each further one of the `tries` leaves out another exercise's frames."""
    movements = find_movements(postures, fps, periods)
    shown, reason = np.zeros(len(postures.seen)), None
    for place, movement in enumerate(movements):
        signal = signal_of(movement, postures)
        vote = _vote(movement, postures, signal, exercise, peak_row)
        reading = read_repetitions(movement, postures, signal, fps, vote)
        shown = shown if place else reading.signal
        if not len(reading.lows):
            continue
        found = Found(movement, *_own_repetitions(postures, movement, reading, exercise), movements[place + 1 :])
        objection = found.ends.too_small() if exercise is None else found.ends.unsuited(exercise)
        foreign = _of_another_exercise(found, reading, objection) if place == 0 and tries > 1 else None
        if foreign is not None:
            remainder = postures.within(foreign.rows_outside(len(signal), movement.period))
            other = likeliest(remainder, fps, exercise, peak_row, periods, tries - 1)
            is_ruled_out = objection is not None and found.clarity >= SURE
            if isinstance(other, Found) and other.suits and (is_ruled_out or other.is_clear):
                return other
            # Poor poses mistake one limb for another, so they are no grounds for ruling a movement out.
            if objection and not is_ruled_out and exercise is not None and exercise.whole_body:
                found, objection = found._replace(suits=False), None
        objection = objection or _unconvincing(movement, movements[0], found.reading, fps)
        if objection is None:
            return found
        reason = reason or objection
    return Nothing(shown, reason)


def _of_another_exercise(found: Found, whole: Reading, objection: str | None) -> Cycles | None:
    """All the cycles of a large movement that does not suit; or those that leave the joint idle, if they are most."""
    if objection:
        return None if found.ends.too_small() else found.reading.cycles
    if 2 * len(found.reading.lows) >= len(whole.lows):
        return None
    return whole.only(~np.isin(whole.cycles.peaks, found.reading.cycles.peaks)).cycles


def _own_repetitions(
    postures: Postures, movement: Movement, reading: Reading, exercise: Exercise | None
) -> tuple[Reading, Ends]:
    """Where the poses are clean, those that leave the exercise's joint idle are dropped."""
    ends = Ends.of(postures, reading, movement.step)
    if exercise is not None and reading.likeness >= CLEAN and (is_own := ends.uses_joint(exercise)).any():
        return reading.only(is_own), ends.only(is_own)
    return reading, ends


def _vote(
    movement: Movement, postures: Postures, signal: FloatArray, exercise: Exercise | None, peak_row: int | None
) -> float:
    """Positive if a repetition should begin by raising the signal. People may begin an exercise from its far end."""
    if peak_row is not None:
        return np.inf if signal[peak_row] > signal.mean() else -np.inf
    if exercise is None or exercise.closes is None or postures.cue is None:
        return 0.0
    weight = _PRESET_VOTE if exercise.whole_body else np.inf
    return weight if (movement.direction @ postures.cue > 0) != exercise.closes else -weight


def _unconvincing(movement: Movement, best: Movement, reading: Reading, fps: float) -> str | None:
    is_weak = movement.gain < _LEAST_GAIN * (len(reading.lows) + 1) or movement.score < _FAR_BEHIND * best.score
    is_glitch = (reading.cycles.ends - reading.cycles.starts).sum() < _GLITCH_SECONDS * fps
    return "No movement stands out from the jitter of the points." if is_weak or is_glitch else None
