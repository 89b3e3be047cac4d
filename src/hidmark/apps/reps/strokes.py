"""From a path round the ring to repetitions: which end is rest, where each one turns, and which go the whole way."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.cycles import BACKGROUND, HOLD_BEFORE_BACK, HOLD_BEFORE_FORTH, PHASES, Movement
from hidmark.apps.reps.kernels.strokes import (
    BACK,
    ELSEWHERE,
    FORTH,
    compare_neighbours,
    drop_strays,
    find_directions,
    list_strokes,
    locate_turns,
)
from hidmark.apps.reps.postures import Postures, median, moving_mean, running_totals
from hidmark.arrays import BoolArray, FloatArray, IntArray

_KIND_OF_STATE = np.array([*[FORTH] * (PHASES // 2), *[BACK] * (PHASES // 2), 0, 0, ELSEWHERE])
#: The longest hold at the far end, in periods or in seconds.
_HOLD_PERIODS, _HOLD_SECONDS = 4, 5.0
#: Shares of the usual range: that a repetition must reach, that it must come back, and within which it is at rest.
FULL, _RETURN, _AT_REST = 0.72, 0.45, 0.1
#: The usual range is taken from neighbours within this time.
_NEAR_PERIODS, _NEAR_SECONDS = 10, 10.0
#: Below this likeness the ranges are noisy, and the shares that they must reach fall in proportion.
CLEAN, _NOISE_ALLOWANCE = 0.97, 5.0


class Cycles(NamedTuple):
    """The rows at which each repetition starts, turns and ends."""

    starts: IntArray
    peaks: IntArray
    ends: IntArray

    def rows_outside(self, n_rows: int, period: float) -> BoolArray:
        """Those more than a quarter of a `period` from any of the cycles."""
        edges = np.bincount(self.starts, minlength=n_rows + 1) - np.bincount(self.ends + 1, minlength=n_rows + 1)
        return moving_mean(np.cumsum(edges[:-1]), int(period / 4)) < 1e-9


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

    def usual_range(self) -> float:
        return float(median(self.signal[self.cycles.peaks] - self.signal[self.lows]))


class _Strokes(NamedTuple):
    """The runs of a path other than holds: each one's kind, first step, and the step after its last."""

    kinds: IntArray
    firsts: IntArray
    stops: IntArray

    def pairs(self, outward: int, longest_hold: float) -> IntArray:
        """The places of the strokes that go `outward` and are followed by one that comes back."""
        is_pair = (self.kinds[:-1] == outward) & (self.kinds[1:] == -outward)
        return (is_pair & (self.firsts[1:] - self.stops[:-1] < longest_hold)).nonzero()[0]


def signal_of(movement: Movement, postures: Postures) -> FloatArray:
    """The posture along the movement's direction, smoothed to suit its period."""
    totals = postures.totals @ movement.direction.astype(np.float64)
    return moving_mean(totals[1:] - totals[:-1], round(0.8 * movement.step))


def read_repetitions(movement: Movement, postures: Postures, signal: FloatArray, fps: float, vote: float) -> Reading:
    """`vote` is the evidence, in repetitions, from outside the path that each begins by raising `signal`."""
    strokes = _strokes(movement.path)
    longest_hold = max(_HOLD_PERIODS * PHASES, _HOLD_SECONDS * fps / movement.step)
    outward = FORTH if vote + _vote_of_path(movement.path, strokes, longest_hold) >= 0 else BACK
    signal, places = outward * signal, strokes.pairs(outward, longest_hold)
    marks = _marks(strokes, places, outward, movement.step, len(signal))
    turns = np.empty((len(marks), 5), np.int64)
    locate_turns(signal, marks, _AT_REST, turns)
    before, peaks, after, starts, ends = turns.T
    lows = np.where(signal[before] < signal[after], before, after)
    if not len(peaks):
        return Reading(Cycles(starts, peaks, ends), lows, signal, 0.0)
    units, (usual, cosines) = np.empty((len(peaks), postures.totals.shape[1])), np.empty((2, len(peaks)))
    find_directions(postures.totals, lows, peaks, round(movement.step), units)
    nearby = max(_NEAR_PERIODS * PHASES * movement.step, _NEAR_SECONDS * fps)
    compare_neighbours(units, signal[peaks] - signal[lows], peaks / nearby, usual, cosines)
    likeness = float(median(cosines))
    rise, fall = ((signal[peaks] - signal[low]) / usual for low in (before, after))
    strictness = 1 - _NOISE_ALLOWANCE * max(CLEAN - likeness, 0)
    kept = (np.maximum(rise, fall) > FULL * strictness) & (fall > _RETURN * strictness)
    # Where the person was hardly seen, only the tempo can tell.
    unseen = moving_mean(postures.seen, round(movement.step))[turns[:, :3]].min(axis=1) < 0.5
    kept |= unseen & ((after < len(signal) - 1 - movement.step) | (fall > _RETURN / 2))
    _drop_strays(movement, marks, units, kept)
    return Reading(Cycles(starts, peaks, ends), lows, signal, likeness).only(kept)


def _strokes(path: IntArray) -> _Strokes:
    strokes = np.empty((3, len(path)), np.int64)
    return _Strokes(*strokes[:, : list_strokes(path, _KIND_OF_STATE, strokes)])


def _vote_of_path(path: IntArray, strokes: _Strokes, longest_hold: float) -> float:
    """People start from rest, come back to it, and pause there more than at the far end."""
    is_whole = strokes.stops - strokes.firsts >= PHASES // 4
    whole = _Strokes._make(field[is_whole] for field in strokes)
    forth, back = (len(whole.pairs(outward, longest_hold)) for outward in (FORTH, BACK))
    stays = np.bincount(path, minlength=BACKGROUND)
    pauses = (stays[HOLD_BEFORE_FORTH] - stays[HOLD_BEFORE_BACK]) / PHASES
    opening = next((kind for kind in whole.kinds.tolist() if kind != ELSEWHERE), 0)
    # A clip that opens in mid-movement is rather taken to have caught the end of a repetition.
    opening *= -1 if path[0] < PHASES else 1
    return float(forth - back + min(max(pauses, -0.9), 0.9) + 0.3 * opening)


def _marks(strokes: _Strokes, places: IntArray, outward: int, step: float, n_frames: int) -> IntArray:
    """For each pair of strokes, the frames just before it, half way out, half way back, and just after it."""
    kinds, firsts, stops = strokes
    middles, margin = (firsts + stops) / 2, 1.5
    marks = np.array([firsts[places] - margin, middles[places], middles[places + 1], stops[places + 1] + margin]).T
    # A clip that opens on the way back has caught a repetition under way, if others follow.
    if len(places) and kinds[0] == -outward and firsts[0] <= 2:
        marks = np.vstack([[0, 0, middles[0], stops[0] + margin], marks])
    return (marks * step).clip(0, n_frames - 1).astype(np.int64, order="C")


def _drop_strays(movement: Movement, marks: IntArray, units: FloatArray, kept: BoolArray) -> None:
    steps = np.minimum(marks[:, ::3] / movement.step, len(movement.path)).astype(np.int64)
    before, after = running_totals(movement.step_gains)[steps].T
    gains = after - before
    drop_strays(steps, gains, np.sort(gains)[3 * len(gains) // 4], units, kept)
