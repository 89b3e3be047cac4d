"""Choosing the movement to count, among those that the cyclic model finds, and saying how sure the count is."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.cycles import PERIODS, PHASES, Movement, find_movements
from hidmark.apps.reps.ends import BEND_DEGREES, Ends
from hidmark.apps.reps.postures import Postures, joint_angles, median, moving_mean
from hidmark.apps.reps.skeleton import Exercise, joint_name, known_joints
from hidmark.apps.reps.strokes import CLEAN, Cycles, Reading, read_repetitions, signal_of
from hidmark.arrays import BoolArray, FloatArray

#: Rivals within this share of the best score lower the confidence if they count otherwise.
_RIVAL = 0.5
#: A set in another view has at least this many repetitions, of this likeness, at one of these shares of the period.
_SHORTEST_SET, _CLEAR, _OTHER_TEMPOS = 3, 0.9, 1.5 ** np.arange(-1.0, 2)
#: Its direction has this cosine with the main one, over the features that a view changes least.
_SAME_MOVEMENT = 0.3
#: A direction with this cosine over all the features is the same view.
_SAME_VIEW, _MOST_VIEWS = 0.8, 4
#: What a preset's usual resting end counts, in repetitions, against the evidence of the clip.
_PRESET_VOTE = 1.5
#: A movement is only jitter below these: nats for each repetition, a share of the best score, and seconds in all.
_LEAST_GAIN, _FAR_BEHIND, _GLITCH_SECONDS = 3.0, 0.25, 0.5
#: How many movements a preset may pass over, and the clarity at which it may rule one out with no other to offer.
_MOST_EXERCISES, _SURE = 3, 0.85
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


class _Found(NamedTuple):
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
        return max(self.reading.likeness, 0) ** 2 * float(self.ends.postures.seen.mean())

    @property
    def is_clear(self) -> bool:
        return len(self.reading.lows) >= _SHORTEST_SET and self.reading.likeness >= _CLEAR


def choose(postures: Postures, fps: float, exercise: Exercise | None, peak_row: int | None) -> Choice:
    """The likeliest movement that is large enough and suits the exercise. `peak_row` is known to be a far end."""
    found = _likeliest(postures, fps, exercise, peak_row, PERIODS, _MOST_EXERCISES)
    if isinstance(found, Choice):
        return found
    cycles, signal = found.reading.cycles, found.reading.signal
    for _ in range(_MOST_VIEWS - 1):
        other = _other_view(postures, fps, exercise, found, cycles)
        if other is None:
            break
        cycles, signal = _merged(cycles, signal, other.reading)
    return Choice(cycles, signal, _confidence(found), *_measure(postures, found, signal, exercise))


def _likeliest(
    postures: Postures, fps: float, exercise: Exercise | None, peak_row: int | None, periods: FloatArray, tries: int = 1
) -> _Found | Choice:
    """Or else a choice of no repetitions, with the reason. Each further try leaves out another exercise's frames."""
    movements = find_movements(postures, fps, periods)
    shown, reason = np.zeros(len(postures.seen)), None
    for place, movement in enumerate(movements):
        signal = signal_of(movement, postures)
        reading = read_repetitions(
            movement, postures, signal, fps, _vote(movement, postures, signal, exercise, peak_row)
        )
        shown = shown if place else reading.signal
        if not len(reading.lows):
            continue
        found = _Found(movement, *_own_repetitions(postures, movement, reading, exercise), movements[place + 1 :])
        objection = found.ends.too_small() if exercise is None else found.ends.unsuited(exercise)
        if objection and place == 0 and tries > 1 and not found.ends.too_small():
            remainder = postures.within(_rows_outside(found.reading.cycles, len(signal), movement))
            other = _likeliest(remainder, fps, exercise, peak_row, periods, tries - 1)
            is_sure = found.clarity >= _SURE
            if isinstance(other, _Found) and other.suits and (is_sure or other.is_clear):
                return other
            # Poor poses mistake one limb for another, so they are no grounds for ruling a movement out.
            if not is_sure and exercise is not None and exercise.whole_body:
                found, objection = found._replace(suits=False), None
        objection = objection or _unconvincing(movement, movements[0], found.reading, fps)
        if objection is None:
            return found
        reason = reason or objection
    return _nothing(postures, exercise, shown, reason)


def _own_repetitions(
    postures: Postures, movement: Movement, reading: Reading, exercise: Exercise | None
) -> tuple[Reading, Ends]:
    """Where the poses are clean, those that leave the exercise's joint idle are dropped."""
    ends = Ends.of(postures, reading, movement.step)
    if exercise is not None and reading.likeness >= CLEAN and (is_own := ends.uses_joint(exercise)).any():
        return reading.only(is_own), ends.only(is_own)
    return reading, ends


def _nothing(postures: Postures, exercise: Exercise | None, signal: FloatArray, reason: str | None) -> Choice:
    if exercise is not None and exercise.overhead is not None and postures.seen.mean() < 0.1:
        reason = f"The hands are {'seldom' if exercise.overhead else 'mostly'} above the head, unlike this exercise."
    reason = f"{reason or 'No movement goes out and back.'} {postures.absent}".strip()
    # What is out of view may have moved.
    return Choice(_NO_CYCLES, signal, float(postures.seen.mean()) / (2 if postures.absent else 1), reason=reason)


def _other_view(
    postures: Postures, fps: float, exercise: Exercise | None, main: _Found, counted: Cycles
) -> _Found | None:
    """A set among the frames that are left over, if it is the `main` movement as seen after a cut or a turn."""
    period, is_free = main.movement.step * PHASES, _rows_outside(counted, len(postures.seen), main.movement)
    free_runs = np.diff(np.flatnonzero(np.diff(is_free, prepend=False, append=False)))[::2]
    if free_runs.max(initial=0) < _SHORTEST_SET * period * _OTHER_TEMPOS[0]:
        return None
    other = _likeliest(postures.within(is_free), fps, exercise, None, period / fps * _OTHER_TEMPOS)
    if isinstance(other, Choice):
        return None
    reading, is_new = other.reading, is_free[other.reading.cycles.peaks]
    places = np.searchsorted(counted.peaks, reading.cycles.peaks)
    is_new &= np.bincount(places, is_new)[places] >= _SHORTEST_SET
    # In the same view, these would be the partial repetitions that were left out.
    is_turned = _cosine(main, other, slice(None)) < _SAME_VIEW
    is_alike = _cosine(main, other, postures.view_free) >= _SAME_MOVEMENT
    if not (is_new.any() and is_turned and is_alike and reading.likeness >= _CLEAR):
        return None
    return other._replace(reading=reading.only(is_new))


def _rows_outside(cycles: Cycles, n_rows: int, movement: Movement) -> BoolArray:
    """Those more than a quarter of a period from any of the cycles."""
    edges = np.bincount(cycles.starts, minlength=n_rows + 1) - np.bincount(cycles.ends + 1, minlength=n_rows + 1)
    return moving_mean(np.cumsum(edges[:-1]), int(movement.step * PHASES / 4)) < 1e-9


def _cosine(first: _Found, second: _Found, features: slice) -> float:
    a, b = (found.movement.direction[features] for found in (first, second))
    return float(abs(a @ b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def _merged(cycles: Cycles, signal: FloatArray, other: Reading) -> tuple[Cycles, FloatArray]:
    rows, signal = np.hstack([cycles, other.cycles]), signal.copy()
    for start, end in zip(other.cycles.starts, other.cycles.ends):
        signal[start : end + 1] = other.signal[start : end + 1] + (signal[start] - other.signal[start])
    return Cycles(*rows[:, rows[1].argsort()]), signal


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


def _measure(
    postures: Postures, found: _Found, signal: FloatArray, exercise: Exercise | None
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
        usual = float(median(reading.signal[reading.cycles.peaks] - reading.signal[reading.lows]))
        return signal * (ends.travel() / max(usual, 1e-9)), None, "body sizes"
    degrees = joint_angles(postures.body, [known_joints(postures.names)[joint]])[:, 0]
    return moving_mean(degrees, reach), joint, "degrees"


def _confidence(found: _Found) -> float:
    """The clarity, times how far the rival periods agree on the count. It is halved if the exercise is in doubt."""
    movements, reading = [found.movement, *found.rivals], found.reading
    scores = np.array([movement.score for movement in movements])
    votes = np.maximum(scores / max(scores[0], 1e-9) - _RIVAL, 1e-9) ** 2
    agrees = np.abs(np.array([movement.cycles for movement in movements]) - len(reading.lows)) <= 1
    agrees[0] = True
    return float(votes @ agrees / votes.sum()) * found.clarity / (1 if found.suits else 2)
