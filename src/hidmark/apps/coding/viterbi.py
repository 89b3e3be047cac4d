"""The most likely inputs, with the vector lanes laid out to suit the job.

Many blocks take a lane each, and so do overlapping pieces of a long one. A short block has a butterfly in each lane.
That last layout takes any values, so it also decodes whatever the others leave.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hidmark.apps.coding.kernels.layout import CONTRADICTION, MOST_LANES, RUN, STRETCH, UNMERGED, Shape
from hidmark.apps.coding.trellis import Trellis, contradiction, row_slices
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace

#: How many steps' decisions are kept. If survivors stay apart for longer, the block is decoded again, keeping all.
_KEPT_STEPS = 4096
#: A piece is at most this many times as long as each of its margins, and at least the second.
_LONGEST_PIECE, _SHORTEST_PIECE = 32, 12
#: The steps times the states of the longest block that takes a lane whole: 16 MB of decisions.
_LARGEST_WINDOW = 1 << 22
_STEPS_A_TASK = 1 << 20
#: Two pieces that are rounded on different scales agree if their metrics are within this many of the coarser units.
_ROUNDING_SLACK = 8
#: With a larger share of pieces to mend, it is quicker to decode the whole block across states.
_MOST_MENDED = 0.2


class _Span(NamedTuple):
    """Where some steps begin and end."""

    first_step: int
    start: FloatArray  # path metrics
    ending: int  # the last inputs, the newest lowest
    known: int  # how many of those there are


class _Seams(NamedTuple):
    """What each window found at the start and at the end of its own steps."""

    scales: FloatArray  # (windows,), 0 for those not decoded
    metrics: FloatArray  # (windows, 2, states), against that of state 0
    states: IntArray  # (windows, 2) on its best path


def best_inputs(
    trellis: Trellis, received: AnyArray, steps: int, tail: bool, first_step: int = 0, start: int = 0
) -> AnyArray:
    """The (blocks, steps) input bits that best explain the (blocks, values) `received`, from the state `start`."""
    bits = np.empty((len(received), steps), np.uint8)
    span = _Span(first_step, trellis.metrics_at(start) if start else trellis.at_rest, 0, trellis.memory if tail else 0)
    if not bits.size:
        return bits
    if len(bits) >= MOST_LANES // 2 and steps * trellis.n_states <= _LARGEST_WINDOW and not start:
        _across_blocks(trellis, received, span, bits)
    elif steps >= MOST_LANES * (_SHORTEST_PIECE * trellis.merging_depth + RUN * len(trellis.mask)):
        parallel_map(lambda block: _across_pieces(trellis, received[block], span, bits[block]), range(len(bits)))
    else:
        _across_states(trellis, received, span, bits)
    return bits


@cache
def _kernel(layout: str, shape: Shape) -> Linked:
    return Linked(f"hidmark.apps.coding.kernels.{layout}", str(shape))


def _staging(space: Workspace, received: AnyArray, size: int) -> AnyArray:
    return space.array("soft values", size, dtype=np.float64 if received.itemsize == 8 else np.float32)


def _across_states(trellis: Trellis, received: AnyArray, span: _Span, bits: AnyArray) -> tuple[int, FloatArray]:
    """Fill `bits`. Of the last block, return the state that its path comes from, and its last metrics."""
    kernel, size = _kernel("across_states", trellis.shape), (STRETCH + RUN) * trellis.shape.n_outputs
    code = trellis.flat_mask, span.first_step, trellis.signs, trellis.float_signs
    metrics = np.empty(trellis.n_states)
    with Workspace.borrow() as space:
        values, rounded = _staging(space, received, size), space.array("rounded values", size, dtype=np.int16)
        for kept in (_KEPT_STEPS, 1 << bits.shape[1].bit_length()):
            decisions = space.array("decisions", kept, -(-trellis.n_states // 64), dtype=np.int64)
            origin = kernel(received, *code, *span[1:], metrics, values, rounded, decisions, bits)
            if origin != UNMERGED:
                break
    if origin == CONTRADICTION:
        raise contradiction()
    return int(origin), metrics


def _decode_windows(
    trellis: Trellis, received: AnyArray, stride: int, span: _Span, margin: int, bits: AnyArray
) -> _Seams:
    """Fill a row of `bits` from each window of the flat `received`. See `kernels.across_blocks`."""
    n_outputs, steps, n_seams = trellis.shape.n_outputs, bits.shape[1] + 2 * margin, len(bits) if margin else 0
    seams = _Seams(np.empty(len(bits)), np.zeros((n_seams, 2, trellis.n_states)), np.zeros((n_seams, 2), np.int64))
    phase = span.first_step % len(trellis.mask) * n_outputs
    code = trellis.flat_mask, phase, trellis.pattern_signs, trellis.patterns, 0 if margin else span.known, margin
    work_rows = 2 * trellis.n_states + RUN * n_outputs + len(trellis.pattern_signs)

    def decode(rows: slice) -> None:
        with Workspace.borrow() as space:
            memory = (
                _staging(space, received, (steps + RUN) * n_outputs),
                space.array("rounded values", MOST_LANES, _odd_lines((steps + RUN) * n_outputs, 32), dtype=np.int16),
                space.array("path metrics", work_rows * MOST_LANES, dtype=np.int16),
                space.array("decisions", steps * trellis.n_states * MOST_LANES // 8, dtype=np.uint8),
                space.array("paths", MOST_LANES, _odd_lines(steps + 1, 64), dtype=np.uint8),
            )
            results = bits[rows], *(part[rows] for part in seams)
            _kernel("across_blocks", trellis.shape)(received[rows.start * stride :], stride, *code, *memory, *results)

    parallel_map(decode, row_slices(len(bits), MOST_LANES * max(_STEPS_A_TASK // (MOST_LANES * steps), 1)))
    return seams


def _odd_lines(size: int, line: int) -> int:
    """A row of an odd number of cache lines, so that the lanes' rows do not compete for the same few sets."""
    return (-(-size // line) | 1) * line


def _across_blocks(trellis: Trellis, received: AnyArray, span: _Span, bits: AnyArray) -> None:
    left = _decode_windows(trellis, received.ravel(), received.shape[1], span, 0, bits).scales == 0
    if left.any():
        found = bits[left]
        _across_states(trellis, received[left], span, found)
        bits[left] = found


def _across_pieces(trellis: Trellis, received: AnyArray, span: _Span, bits: AnyArray) -> None:
    """Pieces know nothing of the steps beyond their margins, so `_mend` checks that they fit together."""
    margin, grain = -(-trellis.merging_depth // RUN) * RUN, math.lcm(RUN, len(trellis.mask))
    inner = len(bits) - 2 * margin
    wanted = -(-inner // (_LONGEST_PIECE * margin * MOST_LANES)) * MOST_LANES
    length = -(-inner // (wanted * grain)) * grain
    count = inner // length
    pieces = bits[margin : margin + count * length].reshape(count, length)
    seams = _decode_windows(trellis, received, trellis.count_sent(length), span, margin, pieces)
    # The steps before the first piece and after the last are two more, not yet decoded.
    padded = _Seams._make(np.concatenate([np.zeros_like(part[:1]), part, np.zeros_like(part[:1])]) for part in seams)
    _mend(trellis, received, span, [0, *range(margin, margin + count * length + 1, length), len(bits)], padded, bits)


def _mend(trellis: Trellis, received: AnyArray, span: _Span, edges: list[int], seams: _Seams, bits: AnyArray) -> None:
    """Decode pieces again until each begins with the metrics and in the state that the one before ends with.

    The path is then the best of the whole block.
    """
    scales, metrics, states = seams
    slack = _ROUNDING_SLACK / np.where(scales > 0, scales, np.inf)
    slack = np.maximum(slack[:-1], slack[1:])

    def decode(first: int, end: int) -> None:
        steps = [span.first_step + edge for edge in (0, edges[first], edges[end])]
        before, begin, stop = map(trellis.count_sent, steps)
        start = metrics[first - 1, 1] if first else span.start
        ending = (int(states[end, 0]), trellis.shape.memory) if end < len(scales) else (span.ending, span.known)
        values, out = received[None, begin - before : stop - before], bits[None, edges[first] : edges[end]]
        states[first, 0], last = _across_states(trellis, values, _Span(steps[1], start, *ending), out)
        metrics[first, 0], states[end - 1, 1] = start, ending[0]
        if end < len(scales):
            metrics[end - 1, 1] = last - last[0]

    def misfits(seam: IntArray) -> IntArray:
        """The pieces that do not fit. Seam k follows piece k."""
        fits = np.abs(metrics[seam, 1] - metrics[seam + 1, 0]).max(axis=1) < slack[seam]
        return np.concatenate([seam[~fits] + 1, seam[states[seam, 1] != states[seam + 1, 0]]])

    mended, reach = scales == 0, 1
    wrong = np.concatenate([np.flatnonzero(mended), misfits(np.flatnonzero(~(mended[:-1] | mended[1:])))])
    while len(wrong):
        # Reaching twice as far each round bounds the work, where survivors hardly merge.
        for piece in wrong.tolist():
            mended[max(piece - reach + 1, 0) : piece + reach] = True
        mended |= np.count_nonzero(mended[1:-1]) > _MOST_MENDED * len(mended)
        for first, end in _runs_with(mended, wrong):
            decode(first, end)
        wrong, reach = misfits(np.flatnonzero(mended[:-1] != mended[1:])), 2 * reach


def _runs_with(marked: BoolArray, places: IntArray) -> list[list[int]]:
    """The (first, end) of each run of `marked` that holds any of these places."""
    runs = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    return runs[np.unique(np.searchsorted(runs[:, 0], places, "right") - 1)].tolist()
