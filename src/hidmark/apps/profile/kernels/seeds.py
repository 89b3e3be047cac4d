"""Where in a long sequence a profile may match: ungapped seeds on bytes, then gapped ones on words."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import BAND, LOOP_NATS, SEED_BAND, WORD_BASE, WORD_LANES, WORD_SCALE
from hidmark.apps.profile.kernels.rows import count_stripes
from hidmark.apps.profile.kernels.viterbi import best_path, rounded
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import add_saturated, max_lanes
from hidmark.kernels.simd.vector import any_lane, splat

#: A seed is extended until this many residues in a row have failed to improve it.
_PATIENCE = 5
#: Columns of a window: the index of the stretch that it lies in, and its bounds.
_OWNER, _START, _STOP = range(3)


@inline
def _add_window(windows: Pointer, count: int, owner: int, start: int, stop: int, least_shared: float) -> int:
    """Append a window, or merge it with the last if they share more than this part of the shorter. Return the count."""
    if count and windows[count - 1, _OWNER] == owner:
        last = at(windows, count - 1, 0)
        shared = min(stop, last[_STOP]) - max(start, last[_START])
        if shared > least_shared * min(stop - start, last[_STOP] - last[_START]):
            last[_START], last[_STOP] = min(start, last[_START]), max(stop, last[_STOP])
            return count
    windows[count, _OWNER], windows[count, _START], windows[count, _STOP] = owner, start, stop
    return count + 1


@inline
def _seed_ends(
    scores: Pointer, nodes: int, codes: Pointer, length: int, i: int, node: int, run: int
) -> tuple[int, int]:
    """How far a run that has reached residue i and `node` goes back; and how far on it is worth extending."""
    back, run = 0, run - scores[codes[i], node]
    while run > 0 and back < min(i, node):
        back += 1
        run -= scores[codes[i - back], node - back]
    gain = best = ahead = 0
    for step in range(1, min(nodes - 1 - node, length - i)):
        gain += scores[codes[i + step], node + step]
        if gain >= best:
            best, ahead = gain, step
        elif step - ahead == _PATIENCE:
            break
    return back, ahead


@inline
def find_seeds(
    ring: AnyArray,
    margins: FloatArray,
    needed: int,
    residues: AnyArray,
    bounds: IntArray,
    lanes: AnyArray,
    out: IntArray,
) -> int:
    """Put a window around each ungapped run that scores `needed`, in the stretches of `bounds`. Return their number.

    `margins[k]` has the residues to allow before and after node k. The diagonals are followed as in `ungapped`, a
    band at a time, so windows of different bands may overlap. `lanes` is SEED_BAND bytes of working memory.
    """
    scores, period, count = scalars(ring), ring.shape[1] - BAND, 0
    below = splat(np.int8(needed - 129), SEED_BAND)
    for owner in range(len(bounds)):
        origin, length = bounds[owner, 0], bounds[owner, 1] - bounds[owner, 0]
        codes = at(scalars(residues), 0, origin)
        for node in range(0, period, SEED_BAND):
            runs, i = splat(np.int8(-128), SEED_BAND), 0
            while i < length:
                stop = min(length, i + period - node)
                while i < stop:
                    runs = add_saturated(runs, vectors(at(scores, codes[i], node), SEED_BAND)[0])
                    i, node = i + 1, node + 1
                    if any_lane(runs > below):
                        break
                if any_lane(runs > below):
                    vectors(lanes, SEED_BAND)[0] = runs
                    for lane in range(SEED_BAND):
                        run = lanes[lane] + 128
                        if run >= needed:
                            k, lanes[lane] = (node - 1 + lane) % period, -128
                            back, ahead = _seed_ends(scores, period - 1, codes, length, i - 1, k, run)
                            start = origin + max(0, int(i - 1 - back - margins[k - back, 0]))
                            end = origin + min(length, int(i + ahead + 1 + margins[k + ahead, 1]))
                            count = _add_window(scalars(out), count, owner, start, end, np.float64(0))
                    runs = vectors(lanes, SEED_BAND)[0]
                node = node if node < period else 0
    return count


@inline
def narrow_windows(
    table: AnyArray,
    margins: FloatArray,
    span: int,
    residues: AnyArray,
    bounds: IntArray,
    needed: FloatArray,
    cells: AnyArray,
    out: IntArray,
) -> int:
    """Put a window around the end of each gapped match that scores its `needed` nats. Return their number.

    A match is scored as if in a sequence of at most `span` residues. After each, the search starts afresh.
    """
    stripes, half, count = count_stripes(table), rounded(WORD_SCALE * math.log(0.5)), 0
    for owner in range(len(bounds)):
        origin, stop = bounds[owner, 0], bounds[owner, 1]
        move = rounded(WORD_SCALE * math.log(3 / (min(stop - origin, span) + 3)))
        score = (needed[owner] + LOOP_NATS) * WORD_SCALE - half - move
        ceiling, i = int(max(-32000.0, min(score + 1, 32767.0 - WORD_BASE))), origin
        while i < stop:
            best, read = best_path(table, at(scalars(residues), 0, i), stop - i, move, half, ceiling, cells)
            top, lane, i = max_lanes(best), 0, i + read
            if top >= ceiling:
                while lane < WORD_LANES - 1 and best[lane] != top:
                    lane += 1
                # Only the lane is known, so the node is taken from its middle.
                k = min(lane * stripes + stripes // 2, len(margins) - 1)
                start, end = max(origin, int(i - 1 - margins[k, 0])), min(stop, int(i + 1 + margins[k, 1]))
                count = _add_window(scalars(out), count, owner, start, end, np.float64(0.5))
    return count
