"""Viterbi's algorithm on one block, with a butterfly in each lane and all path metrics in vector registers.

A step's decisions are packed a bit for each state, those of the even states first. The number of a state's bit is its
*place*.

A block is taken in stretches. Each is rounded to 16-bit integers on a scale of its own, or runs in float64 where
rounding would blur it. While one stretch goes forward, the processor's idle scalar units trace the one before it back
from an arbitrary state. The next trace corrects that guess until the two merge, so the result is the exact best path,
and only recent decisions need to be kept.
"""

from collections.abc import Callable

import numpy as np

from hidmark.apps.coding.kernels.butterfly import butterfly_of
from hidmark.apps.coding.kernels.lanes import interleave, store_bits
from hidmark.apps.coding.kernels.layout import CONTRADICTION, RUN, STRETCH, UNMERGED, Shape
from hidmark.apps.coding.kernels.rounding import FAINT, clean_peak, gather, round_values, scale_for
from hidmark.arrays import AnyArray, FloatArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import max_lanes
from hidmark.kernels.simd.vector import Vector, convert, maximum, minimum


@inline
def _correlation(signs: Vector, value: int) -> Vector:
    return signs * value


@inline
def _penalty(signs: Vector, value: float) -> Vector:
    """Half the correlation, less a constant. An outlier adds exactly 0 to the paths that agree with it."""
    return minimum(signs * value, 0.0)


@inline
def _first_metric(low: Vector, high: Vector) -> int:
    return low[0]


@inline
def _best_metric(low: Vector, high: Vector) -> float:
    return max_lanes(maximum(low, high))


@inline
def _earlier(decisions: AnyArray, t: int, place: int, half: int) -> int:
    """The place of the state before step `t`, on the survivor that has `place` after it."""
    words = (half + 31) // 32
    word = scalars(decisions)[(t & (len(decisions) - 1)) * words + (place >> 6 & (words - 1))]
    return (place & (half - 1)) >> 1 | (place & 1) * half | (word >> (place & 63) & 1) * (half >> 1)


@inline
def _trace(
    decisions: AnyArray, path: Pointer, t: int, place: int, traced: int, heard: int, origin: int, half: int
) -> int:
    """Write the survivor from step `t` back, until it joins the first `traced` steps of `path`, from place `origin`.

    Return its own origin, or UNMERGED if it needs decisions that have been overwritten now that `heard` steps are done.
    """
    oldest = max(heard - len(decisions), 0)
    while t >= oldest and (t >= traced or path[t] != place):
        path[t], place = place, _earlier(decisions, t, place, half)
        t -= 1
    return place if t < 0 else origin if t >= oldest else UNMERGED


def _forward(
    shape: Shape, score: Callable[..., Vector], level: Callable[..., float]
) -> Callable[..., tuple[Vector, Vector, int]]:
    """The forward recursion, for metrics of any type. `score` makes branch metrics, and `level` is subtracted."""
    half, n_outputs, words = shape.half, shape.n_outputs, (shape.half + 31) // 32

    @inline
    def branch(signs: Pointer, kind: int, values: Pointer) -> Vector:
        total = score(signs[kind * n_outputs], values[0])
        for output in range(1, n_outputs):
            total += score(signs[kind * n_outputs + output], values[output])
        return total

    butterfly = butterfly_of(branch, shape.antipodal)

    @inline
    def advance(
        low: Vector,
        high: Vector,
        signs: AnyArray,
        values: AnyArray,
        first: int,
        count: int,
        decisions: AnyArray,
        path: Pointer,
    ) -> tuple[Vector, Vector, int]:
        """Take `count` steps from step `first`, and trace as many back from there. Return where the trace got to."""
        table, place = vectors(signs, half), 0
        for run in range(0, count, RUN):
            for step in range(run, min(run + RUN, count)):
                even, odd, even_high, odd_high = butterfly(low, high, table, at(scalars(values), 0, step * n_outputs))
                row = at(scalars(decisions), 0, ((first + step) & (len(decisions) - 1)) * words)
                store_bits(row, 0, even_high)
                store_bits(row, 1, odd_high)
                low, high = interleave(even, odd)
                if first:
                    path[first - 1 - step], place = place, _earlier(decisions, first - 1 - step, place, half)
            offset = level(low, high)
            low, high = low - offset, high - offset
        return low, high, place

    return advance


def _stretch_recursion(shape: Shape) -> Callable[..., int]:
    half, n_outputs, most, hopeless = shape.half, shape.n_outputs, shape.largest_value, shape.hopeless
    in_integers = _forward(shape, _correlation, _first_metric)
    in_floats = _forward(shape._replace(antipodal=False), _penalty, _best_metric)

    @inline
    def advance(
        metrics: FloatArray,
        signs: AnyArray,
        float_signs: FloatArray,
        values: AnyArray,
        rounded: AnyArray,
        first: int,
        count: int,
        decisions: AnyArray,
        path: Pointer,
    ) -> int:
        """Between stretches, `metrics` are penalties in the received values' own units."""
        halves = vectors(metrics, half)
        best = _best_metric(halves[0], halves[1])
        low, high = halves[0] - best, halves[1] - best
        scale = scale_for(np.float64(clean_peak(values, count * n_outputs)), most)
        spread = max_lanes(-minimum(low, high)) * scale
        if spread >= FAINT and round_values(values, count * n_outputs, scale, scalars(rounded)):
            whole_low = convert(convert(maximum(low * (2 * scale), hopeless), np.int32), np.int16)
            whole_high = convert(convert(maximum(high * (2 * scale), hopeless), np.int32), np.int16)
            whole_low, whole_high, place = in_integers(
                whole_low, whole_high, signs, rounded, first, count, decisions, path
            )
            halves[0] = convert(whole_low, np.float64) * (0.5 / scale)
            halves[1] = convert(whole_high, np.float64) * (0.5 / scale)
        else:
            halves[0], halves[1], place = in_floats(low, high, float_signs, values, first, count, decisions, path)
        return place

    return advance


@inline
def _best_place(metrics: FloatArray, ending: int, known: int) -> int:
    """The place of the best state whose newest `known` bits are `ending`, or CONTRADICTION if none is possible."""
    best, place = -np.inf, CONTRADICTION
    for multiple in range(len(metrics) >> known):
        state = multiple << known | ending
        if scalars(metrics)[state] > best:
            best, place = scalars(metrics)[state], state >> 1 | (state & 1) * (len(metrics) // 2)
    return place


def _decoder(shape: Shape) -> Callable[..., int]:
    half, n_outputs, advance = shape.half, shape.n_outputs, _stretch_recursion(shape)

    @inline
    def decode_blocks(
        received: AnyArray,
        sent: AnyArray,
        first_step: int,
        signs: AnyArray,
        float_signs: FloatArray,
        start: FloatArray,
        ending: int,
        known: int,
        metrics: FloatArray,
        values: AnyArray,
        rounded: AnyArray,
        decisions: AnyArray,
        bits: AnyArray,
    ) -> int:
        """Fill the (blocks, steps) `bits` with the best paths from the metrics `start` to `ending`, of `known` bits.

        Return the state that the last block's path comes from, or UNMERGED or CONTRADICTION. `metrics` to `decisions`
        are working memory. The first is left with the last metrics. The last is a ring, of a power of two of rows.
        """
        steps, origin = bits.shape[1], 0
        for block in range(len(bits)):
            path, source = at(scalars(bits), block, 0), at(scalars(received), block, 0)
            vectors(metrics, half)[0], vectors(metrics, half)[1] = vectors(start, half)[0], vectors(start, half)[1]
            first = traced = 0
            while first < steps and origin >= 0:
                # The last stretch is no shorter than the memory, so that hopeless states cannot end the path.
                count = STRETCH - RUN if STRETCH < steps - first < STRETCH + RUN else min(STRETCH, steps - first)
                phase = (first_step + first) * n_outputs % max(len(sent), 1)
                source = at(source, 0, gather(source, sent, phase, count * n_outputs, values))
                place = advance(metrics, signs, float_signs, values, rounded, first, count, decisions, path)
                if first:
                    origin = _trace(decisions, path, first - count - 1, place, traced, first + count, origin, half)
                traced, first = first, first + count
            if origin >= 0:
                last = _best_place(metrics, ending, known)
                origin = last if last < 0 else _trace(decisions, path, steps - 1, last, traced, steps, origin, half)
            if origin < 0:
                return origin
            for t in range(steps):
                path[t] = path[t] >= half
        return 2 * (origin & (half - 1)) + (origin >= half)

    return decode_blocks


def __getattr__(name: str) -> Callable[..., int]:
    return _decoder(Shape.named(name))
