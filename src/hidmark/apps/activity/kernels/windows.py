"""Statistics of sensor channels over sliding windows. Missing samples are left out."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel

#: What `summarize_steps` keeps of each channel. The last two combine by maximum, and the others by addition.
COUNT, SUM, SQUARES, CUBES, CHANGES, CHANGE, PAIRS, GAPS, HIGH, MINUS_LOW = range(10)
N_TERMS = 10
#: What `describe_windows` gives for each channel.
MEAN, SPREAD, ROUGHNESS, SKEW, CORRELATION, ABOVE, BELOW = range(7)
N_STATISTICS = 7


@inline
def _or_zero(value: float) -> float:
    return value if value == value else 0.0


@kernel
def split_by_gravity(x: FloatArray, columns: IntArray, hop: int, steps: int, place: int) -> None:
    """Write a sensor's parts across and along gravity to the columns `place` and `place + 1` of the (T, C) samples.

    The (2, 3) `columns` are its axes and an accelerometer's, whose sum over the last `steps` steps points up.
    """
    up, length = np.zeros(3), steps * hop
    for t in range(len(x)):
        along = squares = size = 0.0
        for axis in range(3):
            column, value = columns[1, axis], x[t, columns[0, axis]]
            # The sum starts afresh in each step, so a wild reading leaves no rounding error behind.
            if t % hop == 0:
                up[axis] = 0.0
                for row in range(max(t - length, 0), t):
                    up[axis] += _or_zero(x[row, column])
            up[axis] += _or_zero(x[t, column]) - (_or_zero(x[t - length, column]) if t >= length else 0.0)
            along, squares, size = along + value * up[axis], squares + value * value, size + up[axis] * up[axis]
        along /= np.sqrt(size)
        x[t, place], x[t, place + 1] = np.sqrt(abs(squares - along * along)), along


@kernel
def summarize_steps(x: FloatArray, partner: IntArray, hop: int, out: FloatArray) -> None:
    """Reduce each `hop` rows of the (T, C) samples to (N_TERMS, C) terms in `out`."""
    for step in range(len(out)):
        first, last = step * hop, min(step * hop + hop, len(x))
        for channel in range(x.shape[1]):
            high = minus_low = -np.inf
            count = total = squares = cubes = changes = change = pairs = gaps = 0.0
            for t in range(first, last):
                value = x[t, channel]
                if value != value:
                    continue
                count, total = count + 1, total + value
                squares, cubes = squares + value * value, cubes + value * value * value
                high, minus_low = max(high, value), max(minus_low, -value)
                jump = abs(value - x[t - 1, channel]) if t else np.nan
                if jump == jump:
                    changes, change = changes + 1, change + jump
                # The squared difference, unlike the product, hardly minds that the two channels miss different rows.
                gap = value - x[t, partner[channel]]
                if gap == gap:
                    pairs, gaps = pairs + 1, gaps + gap * gap
            terms = (count, total, squares, cubes, changes, change, pairs, gaps, high, minus_low)
            for term in range(N_TERMS):
                out[step, term, channel] = terms[term]


@kernel
def describe_windows(
    terms: FloatArray, partner: IntArray, spans: IntArray, floor: float, first: int, out: FloatArray
) -> None:
    """Fill the (steps, windows, N_STATISTICS, C) `out` for the steps from `first` on; NaN where nothing was seen.

    Window w covers the steps from spans[w, 0] to spans[w, 1] away, moved inside the recording at its ends.
    """
    n_channels, last = terms.shape[2], len(terms) - 1
    flat = terms.reshape(len(terms), N_TERMS * n_channels)
    pooled = np.empty(N_TERMS * n_channels)
    sums = pooled.reshape(N_TERMS, n_channels)
    added, extremes = pooled[: HIGH * n_channels], pooled[HIGH * n_channels :]
    for row in range(len(out)):
        for window in range(len(spans)):
            added[:] = 0.0
            extremes[:] = -np.inf
            low = min(max(first + row + spans[window, 0], 0), last)
            for step in range(low, max(min(first + row + spans[window, 1], last), 0) + 1):
                for k in range(len(added)):
                    added[k] += flat[step, k]
                for k in range(len(extremes)):
                    extremes[k] = max(extremes[k], flat[step, len(added) + k])
            for c in range(n_channels):
                share = 1.0 / sums[COUNT, c]
                mean, square = sums[SUM, c] * share, sums[SQUARES, c] * share
                spread = np.sqrt(max(square - mean * mean, 0.0) + floor * floor)
                scale = 1.0 / spread
                out[row, window, MEAN, c] = mean
                out[row, window, SPREAD, c] = spread
                out[row, window, ROUGHNESS, c] = sums[CHANGE, c] / sums[CHANGES, c] * scale
                out[row, window, SKEW, c] = (sums[CUBES, c] * share - 3 * mean * square + 2 * mean**3) * scale**3
                out[row, window, ABOVE, c] = (sums[HIGH, c] - mean) * scale
                out[row, window, BELOW, c] = (sums[MINUS_LOW, c] + mean) * scale
            for c in range(n_channels):
                own, other = out[row, window, SPREAD, c], out[row, window, SPREAD, partner[c]]
                apart = out[row, window, MEAN, c] - out[row, window, MEAN, partner[c]]
                variance = sums[GAPS, c] / sums[PAIRS, c] - apart * apart + 2 * floor * floor
                out[row, window, CORRELATION, c] = (own * own + other * other - variance) / (2 * own * other)
