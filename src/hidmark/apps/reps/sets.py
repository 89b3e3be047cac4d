"""What else a clip holds beside its main movement: sets in other views and at other tempos, or after a walk."""

import operator

import numpy as np

from hidmark.apps.reps.cycles import PERIODS, Movement
from hidmark.apps.reps.movements import SHORTEST_SET, SURE, Found, Nothing, likeliest
from hidmark.apps.reps.poses import centres_and_sizes
from hidmark.apps.reps.postures import Postures
from hidmark.apps.reps.skeleton import Exercise
from hidmark.apps.reps.strokes import CLEAN, FULL, Cycles, Reading
from hidmark.arrays import BoolArray, FloatArray

_MOST_SEARCHES = 3
#: A set in another view is looked for at these shares of the main period.
_NEARBY_TEMPOS = 1.5 ** np.arange(-1.0, 2)
#: Cosines with the main direction: over the features that a view changes least, and over all of them.
_SAME_MOVEMENT, _SAME_VIEW = 0.3, 0.8
#: A set at another tempo adds at least this many repetitions.
_FEWEST_MISSED = 2
#: A movement that takes the person this many body sizes across the picture each time is a stride.
_STRIDE = 0.5


def with_other_sets(
    postures: Postures, fps: float, exercise: Exercise | None, main: Found
) -> tuple[Cycles, FloatArray]:
    """All the cycles of the `main` movement, and a signal that shows them."""
    cycles, signal = main.reading.cycles, main.reading.signal
    for _ in range(_MOST_SEARCHES):
        other = _other_view(postures, fps, exercise, main, cycles) or _other_tempo(
            postures, fps, exercise, main, cycles
        )
        if other is None:
            break
        cycles, signal = _merged(cycles, signal, other.reading)
    return cycles, signal


def in_place_of_walking(postures: Postures, fps: float, main: Found) -> Found | None:
    """A clear set that is done on the spot, if the `main` movement is only the person's strides."""
    has_room = _longest_gap(main.reading.cycles, len(postures.seen)) >= SHORTEST_SET * PERIODS[0] * fps
    if not has_room or not _travels(main):
        return None
    is_free = main.reading.cycles.rows_outside(len(postures.seen), main.movement.period)
    other = likeliest(postures.within(is_free), fps, None, None, PERIODS)
    return other if isinstance(other, Found) and other.is_clear and not _travels(other) else None


def _travels(found: Found) -> bool:
    sightings, (starts, _, ends) = found.ends.postures.sightings, found.reading.cycles
    shifts, sizes = centres_and_sizes(sightings[ends] - sightings[starts])[0], found.ends.postures.sizes[starts]
    return bool(np.mean(np.linalg.norm(shifts, axis=1) > _STRIDE * sizes) > 0.5)


def _other_view(
    postures: Postures, fps: float, exercise: Exercise | None, main: Found, counted: Cycles
) -> Found | None:
    """A set among the frames that are left over, if it is the `main` movement as seen after a cut or a turn."""
    period = main.movement.period
    shortest = SHORTEST_SET * period * _NEARBY_TEMPOS[0]
    if _longest_gap(counted, len(postures.seen)) < shortest:
        return None
    is_free = counted.rows_outside(len(postures.seen), period)
    free_runs = np.diff(np.flatnonzero(np.diff(is_free, prepend=False, append=False)))[::2]
    if free_runs.max(initial=0) < shortest:
        return None
    other = likeliest(postures.within(is_free), fps, exercise, None, period / fps * _NEARBY_TEMPOS)
    if isinstance(other, Nothing):
        return None
    peaks = other.reading.cycles.peaks
    is_new, gaps = is_free[peaks], np.searchsorted(counted.peaks, peaks)
    is_new &= np.bincount(gaps, is_new)[gaps] >= SHORTEST_SET
    other = other._replace(reading=other.reading.only(is_new))
    # In the same view, these would be the partial repetitions that were left out.
    is_turned = _cosine(main, other, slice(None)) < _SAME_VIEW
    is_alike = _cosine(main, other, postures.view_free) >= _SAME_MOVEMENT
    return other if other.is_clear and is_turned and is_alike else None


def _other_tempo(
    postures: Postures, fps: float, exercise: Exercise | None, main: Found, counted: Cycles
) -> Found | None:
    """A set of the `main` movement in full that is far quicker or slower, so that it was missed, wholly or in part."""
    if main.reading.likeness < CLEAN or main.clarity < SURE:
        return None
    least = FULL * main.reading.usual_range()
    is_doubtful = _rows_with_missed_cycles(postures, main.movement, counted, least)
    if is_doubtful is None:
        return None
    other = likeliest(postures.within(is_doubtful), fps, exercise, int(main.reading.cycles.peaks[0]), PERIODS)
    if isinstance(other, Nothing):
        return None
    other = other._replace(reading=other.reading.only(is_doubtful[other.reading.cycles.peaks]))
    n_new = len(other.reading.lows) - np.count_nonzero(_lie_within(counted, other.reading.cycles))
    is_same = other.is_clear and other.reading.likeness >= CLEAN and _cosine(main, other, slice(None)) >= _SAME_VIEW
    return other if is_same and n_new >= _FEWEST_MISSED and other.reading.usual_range() >= least else None


def _rows_with_missed_cycles(postures: Postures, movement: Movement, counted: Cycles, least: float) -> BoolArray | None:
    """The gaps beside `counted` cycles in which the posture moves by `least`, and the cycles between two such gaps."""
    # The movement's own signal is smoothed too much to show a quicker set.
    totals = postures.totals @ movement.direction.astype(np.float64)
    along, edges = totals[1:] - totals[:-1], np.append(0, np.array([counted.starts, counted.ends]).T)
    is_missed = (np.maximum.reduceat(along, edges) - np.minimum.reduceat(along, edges))[::2] >= least
    if not is_missed.any():
        return None
    stretches = is_missed.repeat(2)[:-1]
    stretches[1::2] &= is_missed[1:]
    return stretches[edges.searchsorted(np.arange(len(along)), "right") - 1]


def _lie_within(cycles: Cycles, others: Cycles) -> BoolArray:
    """Which of the `cycles` turn during one of the `others`."""
    return others.starts.searchsorted(cycles.peaks, "right") > others.ends.searchsorted(cycles.peaks)


def _cosine(first: Found, second: Found, features: slice) -> float:
    a, b = (found.movement.direction[features] for found in (first, second))
    return float(abs(a @ b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def _merged(cycles: Cycles, signal: FloatArray, other: Reading) -> tuple[Cycles, FloatArray]:
    """With the `other` reading's cycles added, in place of any that they overlap."""
    rows, signal = np.hstack([np.array(cycles)[:, ~_lie_within(cycles, other.cycles)], other.cycles]), signal.copy()
    for start, end in zip(other.cycles.starts, other.cycles.ends):
        signal[start : end + 1] = other.signal[start : end + 1] + (signal[start] - other.signal[start])
    return Cycles(*rows[:, rows[1].argsort()]), signal


def _longest_gap(cycles: Cycles, n_rows: int) -> int:
    return max(map(operator.sub, [*cycles.starts.tolist(), n_rows], [0, *cycles.ends.tolist()]))
