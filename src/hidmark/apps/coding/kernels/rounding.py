"""From received values to 16-bit integers, a stretch at a time."""

import numpy as np

from hidmark.apps.coding.kernels.lanes import count_lanes, magnitude, nearest_whole
from hidmark.arrays import AnyArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import max_lanes
from hidmark.kernels.simd.vector import convert, maximum, splat, where

GROUP = 16
#: A value is faint if it is rounded to fewer units than this.
FAINT = 8
#: Peaks whose scale a float32 can hold.
_LEAST_PEAK, _GREATEST_PEAK = 1e-30, 1e30
_EXPONENT_BITS = 0x7FF << 52


@inline
def gather(received: Pointer, sent: AnyArray, phase: int, count: int, values: AnyArray) -> int:
    """Copy the values of `count` coded bits, with 0 for those not sent, and return how many were.

    `sent` is the puncturing mask, which is entered at `phase`, or is empty if all bits are sent.
    """
    out, used = scalars(values), 0
    if len(sent):
        for place in range(count):
            out[place] = received[used] if scalars(sent)[phase] else 0
            used += scalars(sent)[phase]
            phase = phase + 1 if phase + 1 < len(sent) else 0
    else:
        for group in range(count // GROUP):
            vectors(values, GROUP)[group] = vectors(received, GROUP)[group]
        for place in range(count - count % GROUP, count):
            out[place] = received[place]
        used = count
    vectors(at(out, 0, count), GROUP)[0] = 0
    return used


@inline
def clean_peak(values: AnyArray, count: int) -> float:
    """Turn NaN into 0, and return the largest magnitude."""
    groups, peak = vectors(values, GROUP), splat(scalars(values)[count], GROUP)
    for group in range((count + GROUP - 1) // GROUP):
        value = groups[group]
        groups[group] = where(value == value, value, 0)
        peak = maximum(magnitude(value), peak)
    return max_lanes(peak)


@inline
def scale_for(peak: float, most: int) -> float:
    """The power of two that brings `peak` closest under `most`, or 0 if there is none. Whole numbers stay exact."""
    if not _LEAST_PEAK < peak < _GREATEST_PEAK:
        return 0.0
    return np.int64(np.float64(most / peak).view(np.int64) & _EXPONENT_BITS).view(np.float64)


@inline
def round_values(values: AnyArray, count: int, scale: float, rounded: Pointer) -> bool:
    """Scale and round. Return False if that blurs half of some group, as after an outlier or in a fade."""
    blurred = False
    for group in range((count + GROUP - 1) // GROUP):
        exact = vectors(values, GROUP)[group] * scale
        whole = nearest_whole(exact)
        vectors(rounded, GROUP)[group] = convert(whole, np.int32)
        heard = count_lanes(vectors(values, GROUP)[group] != 0)
        # A value that the scale takes to zero is the faintest of all.
        faint = count_lanes((magnitude(exact) < FAINT) & ((whole != exact) | (whole == 0))) - (GROUP - heard)
        blurred |= (faint > 1) & (2 * faint >= heard)
    return not blurred
