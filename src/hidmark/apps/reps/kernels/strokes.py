"""The runs of a path, where each repetition turns, and how it compares with its neighbours."""

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel

#: What a run of states does. A hold is none of these, and is 0.
FORTH, BACK, ELSEWHERE = 1, -1, 2
#: The usual range is taken from this many neighbours on each side, of those within this cosine.
_NEIGHBOURS, _ALIKE = 6, 0.7
#: A repetition fits badly if it gains less than this share of what a good one does. Twins are within this cosine.
_WEAK, _TWIN = 0.35, 0.97


@kernel
def list_strokes(path: IntArray, kind_of_state: IntArray, out: IntArray) -> int:
    """Write the kind, the first step and the step after the last of each run but holds, as columns. Return how many."""
    count = previous = 0
    for t in range(len(path)):
        kind = kind_of_state[path[t]]
        if kind and kind != previous:
            out[0, count], out[1, count] = kind, t
            count += 1
        if kind:
            out[2, count - 1] = t + 1
        previous = kind
    return count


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


@inline
def _cosine(units: FloatArray, first: int, second: int) -> float:
    total = 0.0
    for f in range(units.shape[1]):
        total += units[first, f] * units[second, f]
    return total


@kernel
def find_directions(totals: FloatArray, lows: IntArray, peaks: IntArray, reach: int, out: FloatArray) -> None:
    """Unit vectors from the mean features within `reach` frames of each low, to those near its peak."""
    out[:] = 0
    for row in range(len(out)):
        for frame, sign in ((lows[row], -1.0), (peaks[row], 1.0)):
            first, stop = max(frame - reach, 0), min(frame + reach + 1, len(totals) - 1)
            for f in range(out.shape[1]):
                out[row, f] += (totals[stop, f] - totals[first, f]) * (sign / (stop - first))
        scale = 1 / (np.sqrt(_cosine(out, row, row)) + 1e-12)
        for f in range(out.shape[1]):
            out[row, f] *= scale


@inline
def _insert(largest_first: FloatArray, count: int, value: float) -> None:
    while count and largest_first[count - 1] < value:
        largest_first[count] = largest_first[count - 1]
        count -= 1
    largest_first[count] = value


@kernel
def compare_neighbours(
    units: FloatArray, ranges: FloatArray, times: FloatArray, usual: FloatArray, likeness: FloatArray
) -> None:
    """Write what a full range is beside each repetition, since people tire and views change; and its cosine with
    its second closest neighbour, which shows how noisy the poses are.

    `units` are the repetitions' directions. Ranges whose `times` differ by more than 1 are not compared.
    """
    width = min(2 * _NEIGHBOURS + 1, len(ranges))
    cosines, alike = np.empty(width), np.empty(width)
    for own in range(len(ranges)):
        first, n_alike, alike[0] = max(min(own - _NEIGHBOURS, len(ranges) - width), 0), 0, 0.0
        for other in range(first, first + width):
            cosine = _cosine(units, own, other)
            _insert(cosines, other - first, cosine)
            if cosine >= _ALIKE and abs(times[other] - times[own]) <= 1:
                _insert(alike, n_alike, ranges[other])
                n_alike += 1
        usual[own], likeness[own] = max(alike[n_alike // 4], 1e-9), cosines[min(2, width - 1)]


@kernel
def drop_strays(steps: IntArray, gains: FloatArray, good: float, units: FloatArray, kept: BoolArray) -> None:
    """Clear `kept` for those that gain far less than a `good` one, unless an unbroken run has better on both sides.

    `steps` has the first and the last of each. One that closely repeats the one beside it is no accident, even if a
    new view makes it look small.
    """
    settled, is_inside, was_twin = 0, False, False
    for own in range(len(gains)):
        goes_on = own + 1 < len(gains) and steps[own + 1, 0] <= steps[own, 1]
        is_twin = goes_on and _cosine(units, own, own + 1) >= _TWIN
        if gains[own] >= _WEAK * good or is_twin or was_twin:
            kept[settled : settled if is_inside else own] = False
            settled, is_inside = own + 1, True
        is_inside, was_twin = is_inside and goes_on, is_twin
    kept[settled:] = False
