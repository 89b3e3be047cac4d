"""The cyclic HMM: rest, the way out, the far end, the way back; a short cut for partial repetitions; and idling."""

from functools import cache
from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.swings import Swings, noise_level
from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions import LogDensity
from hidmark.inference import Chain, Observations, best_paths
from hidmark.transitions import Dense

REST, LEAVING, OUT, FAR, BACK, ARRIVING, GIVING_UP, IDLE = range(8)
#: Each state's share of the full range. A repetition must reach about three quarters of it, and come back to 0.35.
_LEVELS = np.array(
    [(-0.5, 0.1), (0.1, 0.35), (0.35, 0.7), (0.78, 1.5), (0.35, 0.7), (0.1, 0.35), (0.1, 0.7), (np.nan, np.nan)]
)
#: The signal is resampled so that a usual move takes this many steps. One model then serves every pace and frame rate.
_STEPS_PER_MOVE = 14
#: Log weights: of a wild value, which no state need explain; and of an end state's overshoot, which soon means idling.
_WILD, _OVERSHOOT = -4.0, -0.4
_LEAST_SPREAD = 0.06
_ARCS = {
    REST: {LEAVING: -1, OUT: -3, IDLE: -4},
    LEAVING: {OUT: -1, FAR: -5, REST: -2},
    OUT: {FAR: -2, GIVING_UP: -2},
    FAR: {BACK: -1, ARRIVING: -4, IDLE: -4},
    BACK: {ARRIVING: -1, REST: -3, FAR: -5},
    ARRIVING: {REST: -1, LEAVING: -3},
    GIVING_UP: {REST: -1, LEAVING: -3, OUT: -4},
    IDLE: {REST: -4, BACK: -4},
}


class Cycles(NamedTuple):
    """The rows at which each repetition starts, turns and ends."""

    starts: IntArray
    peaks: IntArray
    ends: IntArray


@cache
def _chain(ongoing: bool) -> Chain:
    weights = np.full((len(_ARCS),) * 2, -np.inf)
    np.fill_diagonal(weights, 0.0)
    for source, arcs in _ARCS.items():
        weights[source, list(arcs)] = list(arcs.values())
    start, end = np.array([0, -0.5, -1.5, -4, -5, -5, -5, -1]), np.array([0, -2, -4, -3.5, -1.5, -0.5, -3, -1])
    return Chain(start, Dense.from_log(weights), None if ongoing else end)


def find_cycles(signal: FloatArray, seen: BoolArray, swings: Swings, rises: bool | None, ongoing: bool) -> Cycles:
    """The complete repetitions. If it is unknown whether they start by rising, the likelier reading is taken.

    A finished recording is likely to end at rest. One that is `ongoing` may be anywhere.
    """
    progress = swings.progress(signal)
    n_steps = max(round(len(signal) * _STEPS_PER_MOVE / swings.frames), 1)
    edges = np.linspace(0, len(signal), n_steps + 1)
    levels, evidence = (_resample(values, edges) for values in (np.clip(progress, -2, 3), seen))
    # Steps that share a frame share its evidence.
    frames_per_step = len(signal) / n_steps
    evidence *= min(1, 2 * frames_per_step)
    spread = max(noise_level(progress) / max(frames_per_step, 1) ** 0.5, _LEAST_SPREAD)
    readings = [levels, 1 - levels] if rises is None else [levels if rises else 1 - levels]
    scores = (_scores(np.concatenate(readings), spread) * np.concatenate([evidence] * len(readings))).T
    emission = LogDensity(len(_ARCS))
    observed = Observations(Batch.from_lengths(scores, [n_steps] * len(readings)), scores)
    weights, paths = best_paths(_chain(ongoing), emission, observed)
    paths = paths.reshape(-1, n_steps)
    # People pause at rest more than at the far end. Where nothing else does, that tells the two apart.
    best = int((weights + 4 * (paths == REST).mean(axis=1)).argmax())
    starts, ends = _completed(paths[best], not ongoing and readings[best][-1] < 0.5)
    starts, ends = edges[starts].astype(np.int64), np.minimum(edges[ends].astype(np.int64), len(signal) - 1)
    outward = swings.smooth if readings[best] is levels else -swings.smooth
    peaks = [start + outward[start : end + 1].argmax() for start, end in zip(starts, ends)]
    return Cycles(starts, np.array(peaks, np.int64), ends)


def _resample(values: FloatArray | BoolArray, edges: FloatArray) -> FloatArray:
    """The mean between each pair of edges."""
    totals = np.interp(edges, np.arange(len(values) + 1), np.concatenate([[0.0], np.cumsum(values)]))
    return np.diff(totals) / edges[1]


def _scores(levels: FloatArray, spread: float) -> FloatArray:
    """(states, steps) log weights: flat within a state's levels, Gaussian beyond them, and never below `_WILD`."""
    distance = np.maximum(np.maximum(_LEVELS[:, :1] - levels, levels - _LEVELS[:, 1:]), 0)
    scores = np.maximum(np.square(distance) * (-0.5 / spread**2), _WILD)
    under, over = levels < _LEVELS[REST, 0], levels > _LEVELS[FAR, 1]
    scores[REST, under] = scores[FAR, over] = _OVERSHOOT
    scores[IDLE] = np.where(under | over, 0, _WILD)
    return scores


def _completed(path: IntArray, nearly_back: bool) -> tuple[IntArray, IntArray]:
    """The first step, and the step after the last, of each pass from near rest to the far end and back."""
    firsts = np.concatenate([[0], np.flatnonzero(np.diff(path)) + 1])
    cycles: list[tuple[int, int]] = []
    start, reached = None, False
    for state, first, stop in zip(path[firsts].tolist(), firsts.tolist(), [*firsts[1:].tolist(), len(path)]):
        if state in (LEAVING, OUT) and start is None:
            start = first
        elif state == FAR:
            # A recording that opens on a passing visit to the far end has caught a repetition under way,
            # if others follow.
            start = 0 if first == 0 and stop < _STEPS_PER_MOVE and (path[stop:] == FAR).any() else start
            reached = start is not None
        elif state in (REST, ARRIVING, GIVING_UP, IDLE):
            if reached and start is not None and state != IDLE:
                cycles.append((start, stop if state == ARRIVING else first))
            start, reached = None, False
    # Clips are often cut as the last repetition is about to end.
    if reached and start is not None and path[-1] == BACK and nearly_back:
        cycles.append((start, len(path)))
    starts, ends = np.array(cycles, np.int64).reshape(-1, 2).T
    return starts, ends
