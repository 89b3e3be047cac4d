"""Cleaning and smoothing keypoint signals."""

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.simd.jit import kernel
from hidmark.kernels.simd.pointer import at, scalars, vectors
from hidmark.kernels.simd.vector import maximum, splat, where

_WIDTH = 8


@kernel
def hide_doubtful(points: FloatArray, confidence: FloatArray, least: float, largest: float) -> None:
    """Make NaN those of the (M, K, D) points that are incomplete, absurd, below the `least` of the (M, K)
    confidences, or put at the origin or at (-1, -1) for want of an estimate.

    In 3-D, a point that never leaves the origin is the root.
    """
    has_moved = np.full(points.shape[1], points.shape[2] == 2)
    for hiding in (False, True):
        for row in range(len(points)):
            for point in range(points.shape[1]):
                total = 0.0
                for axis in range(points.shape[2]):
                    total += abs(points[row, point, axis])
                has_moved[point] |= total > 0
                is_marked = (total == 0 and has_moved[point]) or points[row, point, 0] == points[row, point, 1] == -1
                if hiding and (is_marked or not total < largest or confidence[row, point] < least):
                    for axis in range(points.shape[2]):
                        points[row, point, axis] = np.nan


@kernel
def mend(x: FloatArray, width: int, reach: int, limit: float, out: FloatArray) -> None:
    """Copy the (T, C) signals, bridging gaps and spikes by straight lines. A column with no value stays NaN.

    A spike lies more than `limit` from the median of the values within `reach` rows. Counting finds that unsorted.
    It spoils its point, which is `width` columns; and if it is so with most points, their whole row.
    """
    n_rows, n_columns = x.shape
    spikes, previous = np.empty(n_columns + _WIDTH), np.full(n_columns, -1)
    sound, cells = np.empty(n_columns, np.bool_), np.full(x.size + _WIDTH, np.nan)
    for cell, value in enumerate(x.flat):
        cells[cell] = value
    for t in range(n_rows):
        for first in range(0, n_columns, _WIDTH):
            own = vectors(at(scalars(cells), 0, t * n_columns + first), _WIDTH)[0]
            above = below = splat(0.0, _WIDTH)
            for near in range(max(t - reach, 0), min(t + reach + 1, n_rows)):
                gap = vectors(at(scalars(cells), 0, near * n_columns + first), _WIDTH)[0] - own
                above += where(gap > limit, 1.0, where(gap == gap, -1.0, 0.0))
                below += where(gap < -limit, 1.0, where(gap == gap, -1.0, 0.0))
            vectors(spikes, _WIDTH)[first // _WIDTH] = maximum(above, below)
        balance = 0
        for first in range(0, n_columns, width):
            seen, spiked = x[t, first] == x[t, first], False
            for c in range(first, first + width):
                spiked |= spikes[c] > 0
            for c in range(first, first + width):
                sound[c] = seen and not spiked
            balance += 0 if not seen else -1 if spiked else 1
        for c in range(n_columns if balance > 0 else 0):
            value, last = x[t, c], previous[c]
            if sound[c]:
                for row in range(last + 1, t):
                    out[row, c] = value if last < 0 else value + (x[last, c] - value) * (t - row) / (t - last)
                out[t, c], previous[c] = value, t
    for c in range(n_columns):
        for row in range(previous[c] + 1, n_rows):
            out[row, c] = np.nan if previous[c] < 0 else x[previous[c], c]


@kernel
def average_nearby(x: FloatArray, reach: int, out: FloatArray) -> None:
    """The mean of the values within `reach` of each, repeating the first and last."""
    last, total = len(x) - 1, (reach + 1) * x[0]
    for t in range(reach):
        total += x[min(t, last)]
    for t in range(len(x)):
        total += x[min(t + reach, last)] - x[max(t - reach - 1, 0)]
        out[t] = total / (2 * reach + 1)
