"""From a path round the ring to repetitions: which end is rest, where each one turns, and which go the whole way."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.cycles import BACKGROUND, HOLD_BEFORE_BACK, HOLD_BEFORE_FORTH, PHASES, Movement
from hidmark.apps.reps.kernels.postures import locate_turns
from hidmark.apps.reps.postures import Postures, median, moving_mean
from hidmark.arrays import BoolArray, FloatArray, IntArray

_FORTH, _BACK, _ELSEWHERE = 1, -1, 2
_KIND_OF_STATE = np.array([*[_FORTH] * (PHASES // 2), *[_BACK] * (PHASES // 2), 0, 0, _ELSEWHERE])
#: The longest hold at the far end, in periods or in seconds.
_HOLD_PERIODS, _HOLD_SECONDS = 4, 5.0
#: Shares of the usual range: that a repetition must reach, that it must come back, and within which it is at rest.
_FULL, _RETURN, _AT_REST = 0.72, 0.45, 0.1
#: The usual range is taken from this many neighbours on each side, of those within this cosine and this time.
_NEIGHBOURS, _ALIKE, _NEAR_PERIODS, _NEAR_SECONDS = 6, 0.7, 10, 10.0
#: Below this likeness the ranges are noisy, and the shares that they must reach fall in proportion.
CLEAN, _NOISE_ALLOWANCE = 0.97, 5.0
#: A repetition fits badly if it gains less than this share of what a good one does.
_WEAK = 0.35
_TWIN = 0.97


class Cycles(NamedTuple):
    """The rows at which each repetition starts, turns and ends."""

    starts: IntArray
    peaks: IntArray
    ends: IntArray


class Reading(NamedTuple):
    """A movement's repetitions, and its signal, which rises from rest.

    `lows` are the rows of fullest rest beside each, and `likeness` is the usual cosine between two of them.
    """

    cycles: Cycles
    lows: IntArray
    signal: FloatArray
    likeness: float

    def only(self, kept: BoolArray) -> "Reading":
        return self._replace(cycles=Cycles._make(rows[kept] for rows in self.cycles), lows=self.lows[kept])


class _Strokes(NamedTuple):
    """The runs of a path other than holds: each one's kind, first step, and the step after its last."""

    kinds: IntArray
    firsts: IntArray
    stops: IntArray

    def pairs(self, outward: int, longest_hold: float) -> IntArray:
        """The places of the strokes that go `outward` and are followed by one that comes back."""
        is_pair = (self.kinds[:-1] == outward) & (self.kinds[1:] == -outward)
        return np.flatnonzero(is_pair & (self.firsts[1:] - self.stops[:-1] < longest_hold))


def signal_of(movement: Movement, postures: Postures) -> FloatArray:
    """The posture along the movement's direction, smoothed to suit its period."""
    return moving_mean(np.diff(postures.totals @ movement.direction.astype(np.float64)), round(0.8 * movement.step))


def read_repetitions(movement: Movement, postures: Postures, signal: FloatArray, fps: float, vote: float) -> Reading:
    """`vote` is the evidence, in repetitions, from outside the path that each begins by raising `signal`."""
    strokes = _strokes(movement.path)
    longest_hold = max(_HOLD_PERIODS * PHASES, _HOLD_SECONDS * fps / movement.step)
    outward = _FORTH if vote + _vote_of_path(movement.path, strokes, longest_hold) >= 0 else _BACK
    signal, places = outward * signal, strokes.pairs(outward, longest_hold)
    marks = _marks(strokes, places, outward, movement.step, len(signal))
    turns = np.empty((len(marks), 5), np.int64)
    locate_turns(signal, marks, _AT_REST, turns)
    before, peaks, after, starts, ends = turns.T
    lows = np.where(signal[before] < signal[after], before, after)
    if not len(peaks):
        return Reading(Cycles(starts, peaks, ends), lows, signal, 0.0)
    changes = _mean_near(postures, peaks, movement.step) - _mean_near(postures, lows, movement.step)
    units = changes / (np.linalg.norm(changes, axis=1, keepdims=True) + 1e-12)
    nearby = max(_NEAR_PERIODS * PHASES * movement.step, _NEAR_SECONDS * fps)
    usual, likeness = _usual_ranges(units, signal[peaks] - signal[lows], peaks / nearby)
    rise, fall = ((signal[peaks] - signal[low]) / usual for low in (before, after))
    strictness = 1 - _NOISE_ALLOWANCE * max(CLEAN - likeness, 0)
    kept = (np.maximum(rise, fall) > _FULL * strictness) & (fall > _RETURN * strictness)
    # Where the person was hardly seen, only the tempo can tell.
    unseen = moving_mean(postures.seen, round(movement.step))[turns[:, :3]].min(axis=1) < 0.5
    kept |= unseen & ((after < len(signal) - 1 - movement.step) | (fall > _RETURN / 2))
    kept &= ~_stray(movement, marks, units)
    return Reading(Cycles(starts, peaks, ends), lows, signal, likeness).only(kept)


def _strokes(path: IntArray) -> _Strokes:
    kinds = _KIND_OF_STATE[path]
    firsts = np.flatnonzero(np.diff(kinds, prepend=_ELSEWHERE + 1))
    stops, moving = np.append(firsts[1:], len(path)), kinds[firsts] != 0
    return _Strokes(kinds[firsts][moving], firsts[moving], stops[moving])


def _vote_of_path(path: IntArray, strokes: _Strokes, longest_hold: float) -> float:
    """People start from rest, come back to it, and pause there more than at the far end."""
    whole = _Strokes._make(field[strokes.stops - strokes.firsts >= PHASES // 4] for field in strokes)
    forth, back = (len(whole.pairs(outward, longest_hold)) for outward in (_FORTH, _BACK))
    stays = np.bincount(path, minlength=BACKGROUND)
    pauses = (stays[HOLD_BEFORE_FORTH] - stays[HOLD_BEFORE_BACK]) / PHASES
    opening = next((kind for kind in whole.kinds.tolist() if kind != _ELSEWHERE), 0)
    # A clip that opens in mid-movement is rather taken to have caught the end of a repetition.
    opening *= -1 if path[0] < PHASES else 1
    return float(forth - back + np.clip(pauses, -0.9, 0.9) + 0.3 * opening)


def _marks(strokes: _Strokes, places: IntArray, outward: int, step: float, n_frames: int) -> IntArray:
    """For each pair of strokes, the frames just before it, half way out, half way back, and just after it."""
    kinds, firsts, stops = strokes
    middles, margin = (firsts + stops) / 2, 1.5
    marks = np.column_stack([firsts[places] - margin, middles[places], middles[places + 1], stops[places + 1] + margin])
    # A clip that opens on the way back has caught a repetition under way, if others follow.
    if len(places) and kinds[0] == -outward and firsts[0] <= 2:
        marks = np.vstack([[0, 0, middles[0], stops[0] + margin], marks])
    return np.clip(marks * step, 0, n_frames - 1).astype(np.int64)


def _mean_near(postures: Postures, rows: IntArray, step: float) -> FloatArray:
    firsts, stops = np.maximum(rows - round(step), 0), np.minimum(rows + round(step) + 1, len(postures.seen))
    return (postures.totals[stops] - postures.totals[firsts]) / (stops - firsts)[:, None]


def _usual_ranges(units: FloatArray, ranges: FloatArray, times: FloatArray) -> tuple[FloatArray, float]:
    """What a full range is beside each repetition, since people tire and views change; and the usual cosine.

    `units` are the repetitions' directions. Those whose `times` differ by more than 1 are not compared.
    """
    width = min(2 * _NEIGHBOURS + 1, len(ranges))
    near = np.clip(np.arange(len(ranges)) - _NEIGHBOURS, 0, len(ranges) - width)[:, None] + np.arange(width)
    cosines = np.einsum("nf,nwf->nw", units, units[near])
    alike = (cosines >= _ALIKE) & (np.abs(times[near] - times[:, None]) <= 1)
    largest_first = -np.sort(np.where(alike, -ranges[near], 0), axis=1)
    usual = largest_first[np.arange(len(ranges)), alike.sum(axis=1) // 4]
    # Each one's second closest neighbour shows how noisy the poses are.
    likeness = float(median(np.sort(cosines, axis=1)[:, -min(3, width)]))
    return np.maximum(usual, 1e-9), likeness


def _stray(movement: Movement, marks: IntArray, units: FloatArray) -> BoolArray:
    """Those that fit the movement far worse than most, unless an unbroken run has better ones on both sides."""
    steps = np.minimum(marks[:, ::3] / movement.step, len(movement.path)).astype(np.int64)
    gains = np.diff(np.append(0, np.cumsum(movement.step_gains))[steps])[:, 0]
    runs = np.append(0, np.cumsum(steps[1:, 0] > steps[:-1, 1]))
    is_strong = gains >= _WEAK * np.sort(gains)[3 * len(gains) // 4]
    # One that closely repeats the one beside it is no accident, even if a new view makes it look small.
    is_twin = (np.einsum("nf,nf->n", units[1:], units[:-1]) >= _TWIN) & (runs[1:] == runs[:-1])
    is_strong |= np.append(is_twin, False) | np.append(False, is_twin)
    before = np.maximum.accumulate(np.where(is_strong, runs, -1))
    after = np.minimum.accumulate(np.where(is_strong, runs, len(runs))[::-1])[::-1]
    return (before != runs) | (after != runs)
