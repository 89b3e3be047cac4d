"""The size, pace and end levels of the movement that a signal repeats: what the cyclic model is scaled to."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.reps.kernels.signals import find_turns, mend
from hidmark.arrays import AnyArray, FloatArray, IntArray

#: Swings between these shares of the typical one set the levels.
_FULL = (0.72, 1.5)
_NEIGHBOURS = 3


class Swings(NamedTuple):
    """The full-sized moves between a low and a high, in either direction."""

    lows: IntArray
    highs: IntArray
    size: float
    frames: float  # that a move usually takes
    smooth: FloatArray  # the signal, at that pace

    def progress(self, signal: FloatArray) -> FloatArray:
        """The signal as 0 at the lows and 1 at the highs nearby, since people drift and tire."""
        rows, middles = np.arange(len(signal)), (self.lows + self.highs) / 2
        low, size = self.smooth[self.lows], self.smooth[self.highs] - self.smooth[self.lows]
        low, size = (np.interp(rows, middles, _running_median(values)) for values in (low, size))
        return (signal - low) / size


def moving_mean(x: AnyArray, reach: int) -> FloatArray:
    """The mean of the rows within `reach`, repeating the first and last."""
    if reach < 1:
        return x
    totals = np.concatenate([x[:1].repeat(reach + 1, axis=0), x, x[-1:].repeat(reach, axis=0)]).cumsum(axis=0)
    return (totals[2 * reach + 1 :] - totals[: -2 * reach - 1]) / (2 * reach + 1)


def median(values: AnyArray) -> AnyArray:
    """Along the first axis. On the few values here, `np.median` takes ten times as long."""
    ordered = np.sort(values, axis=0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def noise_level(signal: FloatArray) -> float:
    """The standard deviation of the jitter, from second differences, which smooth movement hardly touches."""
    bends = np.abs(signal[2:] - 2 * signal[1:-1] + signal[:-2])
    bends = bends[bends > 1e-9 * np.abs(signal).max()]  # bridged gaps are straight
    return float(median(bends)) / (0.6745 * 6**0.5) if len(bends) > len(signal) / 4 else 0.0


def find_swings(signal: FloatArray, least: float, fps: float) -> Swings | None:
    """None if the signal never moves by `least`, or by clearly more than its noise."""
    noise, spiky, signal = noise_level(signal), np.ascontiguousarray(signal), np.empty(len(signal))
    mend(spiky[:, None], 1, round(0.07 * fps), max(least / 3, 3 * noise), signal[:, None])
    reach = int(min(max(0.05 * fps, (8 * noise / least) ** 2 / 2), 0.12 * fps))
    smooth = moving_mean(signal, reach)
    least = max(least, 6 * noise / (2 * reach + 1) ** 0.5)
    size = _typical_size(smooth, least)
    if size is None:
        return None
    lows, highs = _full_swings(smooth, size)
    if not len(lows):
        return None
    frames = _usual_frames(smooth, lows, highs)
    smooth = moving_mean(signal, max(int(frames / 7), min(reach, int(frames / 4))))
    kept = smooth[highs] - smooth[lows] > 0.5 * size
    size = float(median(smooth[highs[kept]] - smooth[lows[kept]])) if kept.any() else 0.0
    return Swings(lows[kept], highs[kept], size, frames, smooth) if size >= 0.9 * least else None


def _turns(signal: FloatArray, least: float) -> IntArray:
    places = np.empty(len(signal) + 1, np.int64)
    return places[: find_turns(np.ascontiguousarray(signal), least, places)]


def _typical_size(signal: FloatArray, least: float) -> float | None:
    """The size of swing that accounts for most movement. Going one way and back, as onto a mat, says little."""
    sizes = np.sort(np.abs(np.diff(signal[_turns(signal, 0.7 * least)])))
    if len(sizes) and sizes[-1] > 8 * least:
        # A tremor part of the way must not break up a large swing.
        sizes = np.sort(np.abs(np.diff(signal[_turns(signal, max(0.7 * least, 0.06 * sizes[-1]))])))
    sizes = sizes[sizes >= least]
    if not len(sizes):
        return None
    firsts, stops = np.searchsorted(sizes, 0.85 * sizes), np.searchsorted(sizes, 1.18 * sizes)
    best = (np.maximum(stops - firsts - 1.7, 0.1) * sizes**2).argmax()
    return float(median(sizes[firsts[best] : stops[best]]))


def _full_swings(signal: FloatArray, size: float) -> tuple[IntArray, IntArray]:
    turns = _turns(signal, 0.3 * size)
    moves = np.diff(signal[turns]) / size
    full = (np.abs(moves) > _FULL[0]) & (np.abs(moves) < _FULL[1])
    return np.where(moves > 0, turns[:-1], turns[1:])[full], np.where(moves > 0, turns[1:], turns[:-1])[full]


def _usual_frames(signal: FloatArray, lows: IntArray, highs: IntArray) -> float:
    """From the time spent in the middle of the way, so that pauses at either end do not count."""
    counts = []
    every = len(lows) // 16 + 1
    for low, high in zip(lows[::every].tolist(), highs[::every].tolist()):
        middle, size = (signal[high] + signal[low]) / 2, signal[high] - signal[low]
        counts.append(np.count_nonzero(np.abs(signal[min(low, high) : max(low, high)] - middle) < 0.3 * size))
    # Half a cosine spends 41% of its time within the middle 60% of its range.
    return max(float(median(np.array(counts))) / 0.41, 2.0)


def _running_median(values: FloatArray) -> FloatArray:
    width = min(2 * _NEIGHBOURS + 1, len(values))
    firsts = np.minimum(np.maximum(np.arange(len(values)) - _NEIGHBOURS, 0), len(values) - width)
    return median(values[firsts + np.arange(width)[:, None]])
