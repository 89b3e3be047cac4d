"""Postures as rows of features, their velocities at a given pace, and where each repetition turns."""

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel


@kernel
def normalize(body: FloatArray, size: float, sizes: FloatArray) -> None:
    """Take the (T, K, D) points from their centre, in units of `size`; if that is 0, of each frame's own size.

    The (T,) `sizes` that were used are written too.
    """
    n_points, n_axes = body.shape[1:]
    for t in range(len(body)):
        squares = 0.0
        for axis in range(n_axes):
            centre = 0.0
            for point in range(n_points):
                centre += body[t, point, axis]
            centre /= n_points
            for point in range(n_points):
                body[t, point, axis] -= centre
                squares += body[t, point, axis] ** 2
        sizes[t] = size or np.sqrt(squares / n_points) or 1.0
        scale = 1 / sizes[t]
        for point in range(n_points):
            for axis in range(n_axes):
                body[t, point, axis] *= scale


@kernel
def add_distances(body: FloatArray, pairs: IntArray, weights: FloatArray, out: FloatArray) -> None:
    """For each row (point, point, column) of `pairs`, add the weighted distance to that column of `out`."""
    for t in range(len(body)):
        for k in range(len(pairs)):
            squares = 0.0
            for axis in range(body.shape[2]):
                squares += (body[t, pairs[k, 0], axis] - body[t, pairs[k, 1], axis]) ** 2
            out[t, pairs[k, 2]] += weights[k] * np.sqrt(squares)


@kernel
def accumulate(values: FloatArray) -> None:
    """Add to each row all those before it. NumPy's `cumsum` is several times slower down columns."""
    for t in range(1, len(values)):
        for k in range(values.shape[1]):
            values[t, k] += values[t - 1, k]


@inline
def _place(time: float, n_frames: int) -> tuple[int, float]:
    frame = min(int(time), n_frames - 1)
    return frame, time - frame


@kernel
def velocities(totals: FloatArray, step: float, reach: float, out: AnyArray) -> None:
    """At the middle of each `step` frames, the mean of the `reach` frames after, less that of those before."""
    n_frames = len(totals) - 1
    for row in range(len(out)):
        middle = (row + 0.5) * step
        first, last = max(middle - reach, 0.0), min(middle + reach, n_frames)
        (i, a), (j, b), (k, c) = _place(first, n_frames), _place(middle, n_frames), _place(last, n_frames)
        before, after = 1 / (middle - first), 1 / (last - middle)
        for f in range(totals.shape[1]):
            low = totals[i, f] + a * (totals[i + 1, f] - totals[i, f])
            here = totals[j, f] + b * (totals[j + 1, f] - totals[j, f])
            high = totals[k, f] + c * (totals[k + 1, f] - totals[k, f])
            out[row, f] = (high - here) * after - (here - low) * before


@inline
def _lowest(signal: FloatArray, sign: float, first: int, last: int) -> int:
    best = first
    for t in range(first + 1, last + 1):
        best = t if sign * signal[t] < sign * signal[best] else best
    return best


@kernel
def locate_turns(signal: FloatArray, marks: IntArray, near: float, out: IntArray) -> None:
    """Four frames in each row of `marks` bound three stretches: a rise's foot, the top, and a fall's foot.

    A row of `out` gets the frames of the low, the peak and the low; then the start and the end, at which the signal
    is still within the share `near` of its way from each low to the peak.
    """
    for row in range(len(marks)):
        before = _lowest(signal, 1.0, marks[row, 0], marks[row, 1])
        peak = _lowest(signal, -1.0, marks[row, 1], marks[row, 2])
        after = _lowest(signal, 1.0, marks[row, 2], marks[row, 3])
        start = end = peak
        while start > before and signal[start] - signal[before] > near * (signal[peak] - signal[before]):
            start -= 1
        while end < after and signal[end] - signal[after] > near * (signal[peak] - signal[after]):
            end += 1
        for column, frame in enumerate((before, peak, after, start, end)):
            out[row, column] = frame
