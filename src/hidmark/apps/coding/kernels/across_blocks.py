"""Viterbi's algorithm with a window in each lane. A window is a block, or a piece of one with a margin at each end.

Each is rounded to 16-bit integers on a scale of its own. Those that rounding would blur are left to `across_states`.
"""

from collections.abc import Callable

import numpy as np

from hidmark.apps.coding.kernels.butterfly import butterfly_of
from hidmark.apps.coding.kernels.lanes import PACKED_RUN, TILE, store_bit_pairs, transpose_tile
from hidmark.apps.coding.kernels.layout import RUN, Shape
from hidmark.apps.coding.kernels.rounding import clean_peak, gather, round_values, scale_for
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import HAS_AVX512, Vector

LANES = 32 if HAS_AVX512 else 16


@inline
def _looked_up(table: Pointer, kind: int, patterns: Pointer) -> Vector:
    return table[patterns[kind]]


@inline
def _earlier(row: Pointer, lane: int, state: int, half: int) -> int:
    """The state before this one on its survivor, from one step's decisions."""
    bit = (state >> 1) * 2 * LANES + (state & 1) * PACKED_RUN + lane + lane // PACKED_RUN * PACKED_RUN
    return state >> 1 | (row[bit >> 3] >> (lane & 7) & 1) * half


@inline
def _best_state(metrics: Pointer, lane: int, zeros: int, half: int) -> int:
    best = 0
    for multiple in range(2 * half >> zeros):
        if metrics[multiple << zeros, lane] > metrics[best, lane]:
            best = multiple << zeros
    return best


@inline
def _record(metrics: Pointer, scales: Pointer, used: int, seams: Pointer, side: int, half: int) -> None:
    """Keep each lane's metrics as penalties in its values' own units, against that of state 0."""
    for lane in range(used):
        unit = 0.5 / scales[lane] if scales[lane] else 0.0
        for state in range(2 * half):
            seams[2 * lane + side, state] = (metrics[state, lane] - metrics[0, lane]) * unit


def _forward(shape: Shape) -> Callable[..., None]:
    half, n_outputs, butterfly = shape.half, shape.n_outputs, butterfly_of(_looked_up, shape.antipodal)

    @inline
    def advance(
        rounded: AnyArray,
        first: int,
        count: int,
        signs: AnyArray,
        patterns: AnyArray,
        work: AnyArray,
        decisions: AnyArray,
    ) -> None:
        """Take up to RUN steps. `work` has the metrics of even and of odd steps, then a run's values, then a table."""
        metrics = vectors(work, LANES)
        heard = at(metrics, 0, 4 * half)
        table = at(heard, 0, RUN * n_outputs)
        for column in range(0, RUN * n_outputs, TILE):
            transpose_tile(at(scalars(rounded), 0, first * n_outputs + column), at(heard, 0, column))
        offset = metrics[0]
        for state in range(2 * half):
            metrics[state] -= offset
        for step in range(count):
            for pattern in range(len(signs)):
                total = heard[step * n_outputs] * scalars(signs)[pattern, 0]
                for output in range(1, n_outputs):
                    total += heard[step * n_outputs + output] * scalars(signs)[pattern, output]
                table[pattern] = total
            old, new = at(metrics, 0, (step & 1) * 2 * half), at(metrics, 0, (~step & 1) * 2 * half)
            row = at(scalars(decisions), 0, (first + step) * half * LANES // 4)
            for k in range(half):
                even, odd, even_high, odd_high = butterfly(
                    old[k], old[k + half], table, at(scalars(patterns), 0, 4 * k)
                )
                new[2 * k], new[2 * k + 1] = even, odd
                store_bit_pairs(row, k, even_high, odd_high)

    return advance


def _decoder(shape: Shape) -> Callable[..., int]:
    half, n_outputs, most, hopeless = shape.half, shape.n_outputs, shape.largest_value, shape.hopeless
    advance = _forward(shape)

    @inline
    def round_window(
        received: Pointer, sent: AnyArray, phase: int, steps: int, values: AnyArray, out: Pointer
    ) -> float:
        """Return the scale, or 0 if rounding would blur the values."""
        count = steps * n_outputs
        gather(received, sent, phase, count, values)
        scale = scale_for(np.float64(clean_peak(values, count)), most)
        return scale if round_values(values, count, scale, out) else 0.0

    @inline
    def trace(decisions: AnyArray, steps: int, path: Pointer) -> None:
        """Fill `path[lane, t]`, the state before step t, back from the last."""
        for t in range(steps - 1, -1, -1):
            row = at(scalars(decisions), 0, t * half * LANES // 4)
            for lane in range(LANES):
                path[lane, t] = _earlier(row, lane, np.int64(path[lane, t + 1]), half)

    @inline
    def decode_windows(
        received: AnyArray,
        stride: int,
        sent: AnyArray,
        phase: int,
        signs: AnyArray,
        patterns: AnyArray,
        zeros: int,
        margin: int,
        values: AnyArray,
        rounded: AnyArray,
        work: AnyArray,
        decisions: AnyArray,
        paths: AnyArray,
        bits: AnyArray,
        scales: FloatArray,
        seam_metrics: FloatArray,
        seam_states: IntArray,
    ) -> int:
        """Decode the windows that begin every `stride` values of `received`.

        With no `margin`, they start in state 0 and end in `zeros` zeros. With one, both ends are free.

        Parameters
        ----------
        signs, patterns : (patterns, outputs) and (butterflies, 4): what the branches send
        values, rounded, work, decisions, paths : working memory
        bits : (windows, steps) is filled with the inputs between the margins. With margins, all are multiples of RUN
        scales : (windows,) is filled with each one's scale, or 0 if it was not decoded
        seam_metrics, seam_states : (windows, 2, states) and (windows, 2), filled at the margins' inner ends
        """
        steps, metrics, path = bits.shape[1] + 2 * margin, restride(scalars(work), LANES), scalars(paths)
        for first in range(0, len(bits), LANES):
            used, scale, decodable = min(LANES, len(bits) - first), at(scalars(scales), 0, first), False
            for lane in range(used):
                source = at(scalars(received), 0, (first + lane) * stride)
                scale[lane] = round_window(source, sent, phase, steps, values, at(scalars(rounded), lane, 0))
                decodable |= scale[lane] > 0
            if not decodable:
                continue
            for state in range(2 * half):
                vectors(work, LANES)[state] = hopeless if state and not margin else 0
            for t in range(0, steps, RUN):
                if margin and (t == margin or t == steps - margin):
                    _record(metrics, scale, used, at(scalars(seam_metrics), 2 * first, 0), t > margin, half)
                advance(rounded, t, min(RUN, steps - t), signs, patterns, work, decisions)
            for lane in range(LANES):
                path[lane, steps] = _best_state(at(metrics, (steps & 1) * 2 * half, 0), lane, zeros, half)
            trace(decisions, steps, path)
            for lane in range(used):
                for t in range(bits.shape[1]):
                    scalars(bits)[first + lane, t] = path[lane, margin + 1 + t] & 1
                if margin:
                    ends = at(scalars(seam_states), first + lane, 0)
                    ends[0], ends[1] = path[lane, margin], path[lane, steps - margin]
        return 0

    return decode_windows


def __getattr__(name: str) -> Callable[..., int]:
    return _decoder(Shape.named(name))
