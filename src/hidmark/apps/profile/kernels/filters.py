"""The filters that discard most sequences: ungapped on bytes, composition, then Viterbi on 16-bit words."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    BAND,
    BYTE_BASE,
    BYTE_SCALE,
    N_CODES,
    N_SLOTS,
    WORD_BASE,
    WORD_LANES,
    WORD_SCALE,
)
from hidmark.apps.profile.kernels.rows import advance_viterbi, count_stripes, emissions_of, fill_row
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.saturating import add_saturated, max_lanes
from hidmark.kernels.simd.vector import Vector, any_lane, maximum, splat

#: The integer filters let the flanking states loop for free, and charge this many nats for all the loops.
_LOOPS = 3.0
_BYTE_LANES = BAND // 4
#: A lone vector waits on its own sums. If it holds every diagonal, it takes both halves of the sequence at once.
_HALVES = 0
_SEQUENCE, _AT, _STOP, _MOVE = range(4)


@inline
def _extend(run: Vector, best: Vector, scores: Vector) -> tuple[Vector, Vector]:
    run = add_saturated(run, scores)
    return run, maximum(run, best)


@inline
def _sweep(ring: Pointer, period: int, codes: Pointer, length: int, node: int, count: int) -> Vector:
    """The best runs on `count` (1 to 4, or _HALVES) vectors of diagonals, which start at `node` and after it.

    The nodes form a ring, cut by one that nothing passes. Each residue's scores are read one place further round,
    so a lane follows its diagonal with no shuffle and no store. Saturation at -128 restarts a losing run.
    """
    a = b = c = d = best_a = best_b = best_c = best_d = splat(np.int8(-128), _BYTE_LANES)
    steps = min(length, (length + period) // 2) if count == _HALVES else length
    done = 0
    while done < steps:
        lap = min(steps - done, period - node)
        for i in range(lap):
            scores = vectors(at(ring, codes[done + i], node + i), _BYTE_LANES)
            a, best_a = _extend(a, best_a, scores[0])
            if count == _HALVES:
                later = at(ring, codes[length - steps + done + i], node + i)
                b, best_b = _extend(b, best_b, vectors(later, _BYTE_LANES)[0])
            if count > 1:
                b, best_b = _extend(b, best_b, scores[1])
            if count > 2:
                c, best_c = _extend(c, best_c, scores[2])
            if count > 3:
                d, best_d = _extend(d, best_d, scores[3])
        done, node = done + lap, 0
    return maximum(maximum(best_a, best_b), maximum(best_c, best_d))


@inline
def _best_diagonal(scores: Pointer, period: int, codes: Pointer, length: int) -> int:
    best = splat(np.int8(-128), _BYTE_LANES)
    for node in range(0, period, BAND):
        # Each constant count gets a loop of its own, with no tests in it.
        if period <= _BYTE_LANES:
            found = _sweep(scores, period, codes, length, node, np.int64(_HALVES))
        elif period - node <= _BYTE_LANES:
            found = _sweep(scores, period, codes, length, node, np.int64(1))
        elif period - node <= 2 * _BYTE_LANES:
            found = _sweep(scores, period, codes, length, node, np.int64(2))
        elif period - node <= 3 * _BYTE_LANES:
            found = _sweep(scores, period, codes, length, node, np.int64(3))
        else:
            found = _sweep(scores, period, codes, length, node, np.int64(4))
        best = maximum(best, found)
    return max_lanes(best) + 128


@inline
def _rounded(value: float) -> int:
    return int(value + (0.5 if value > 0 else -0.5))


@inline
def _viterbi(
    table: AnyArray,
    scale: float,
    base: int,
    ceiling: int,
    codes: Pointer,
    edges: Pointer,
    queue: Pointer,
    count: int,
    rows: AnyArray,
    slots: IntArray,
    scores: Pointer,
) -> None:
    """For the first `count` sequences in `queue`, the best multi-hit path's nats; infinite if it reaches `ceiling`.

    A row is one long chain of dependent operations, so several sequences take turns and the processor overlaps them.
    """
    stripes, weights = count_stripes(table), vectors(table, WORD_LANES)
    half, nothing = _rounded(scale * math.log(0.5)), splat(np.int16(-32768), WORD_LANES)
    begin, best = 3 * stripes, 3 * stripes + 1
    for turn in range(N_SLOTS):
        scalars(slots)[turn, _AT] = scalars(slots)[turn, _STOP] = 0
    taken = done = turn = 0
    while done < count:
        turn = turn + 1 if turn + 1 < N_SLOTS else 0
        slot, row = at(scalars(slots), turn, 0), at(vectors(rows, WORD_LANES), 0, turn * (best + 1))
        if slot[_AT] == slot[_STOP]:
            if taken == count:
                continue
            n, taken = queue[taken], taken + 1
            slot[_SEQUENCE], slot[_AT], slot[_STOP] = n, edges[n, 0], edges[n, 1]
            slot[_MOVE] = _rounded(scale * math.log(3 / (edges[n, 1] - edges[n, 0] + 3)))
            fill_row(row, stripes, nothing)
            row[begin], row[best] = base + slot[_MOVE], nothing
        match = emissions_of(weights, stripes, codes[slot[_AT]])
        end = advance_viterbi(weights, stripes, match, row[begin], row, row, nothing)
        slot[_AT] += 1
        if any_lane(end > row[best]):
            top = max_lanes(end)
            row[begin], row[best] = max(base, top + half) + slot[_MOVE], top
            if top >= ceiling:
                slot[_AT] = slot[_STOP]
        if slot[_AT] == slot[_STOP]:
            top, done = row[best][0], done + 1
            scores[slot[_SEQUENCE], 0] = (
                math.inf if top >= ceiling else (top + half + slot[_MOVE] - base) / scale - _LOOPS
            )


@inline
def _composition(odds: Pointer, nodes: int, codes: Pointer, length: int) -> float:
    """The log-odds of a two-state model: background, and stretches with the profile's own composition."""
    enter, leave = 1 / (length + 1), 1 / (nodes / 8 + 1)
    plain, biased, scale = 0.999, 0.001 * odds[codes[0]], 0.0
    for i in range(1, length):
        odd = odds[codes[i]]
        plain, biased = plain * (1 - enter) + biased * leave, plain * (enter * odd) + biased * ((1 - leave) * odd)
        if biased > 1e100:
            plain, biased, scale = plain * 1e-100, biased * 1e-100, scale + math.log(1e100)
    return scale + math.log(plain + biased)


@inline
def _best_alone(ring: Pointer, nodes: int, codes: Pointer, length: int, toll: int) -> tuple[float, bool]:
    """The MSV score of the best ungapped match; and whether it repays its tolls, so that others might join it."""
    move = _rounded(BYTE_SCALE * math.log(3 / (length + 3)))
    gain = _best_diagonal(ring, nodes + 1, codes, length) + move + toll
    return (gain + move) / BYTE_SCALE - _LOOPS, gain > 0


@inline
def _toll(nodes: int) -> int:
    """What an ungapped match pays to start at its node and to end."""
    return _rounded(BYTE_SCALE * math.log(2 / (nodes * (nodes + 1.0)))) + _rounded(BYTE_SCALE * math.log(0.5))


@inline
def _null_score(length: int) -> float:
    return length * math.log(length / (length + 1)) - math.log(length + 1.0)


@inline
def shortlist(
    rings: AnyArray, widths: IntArray, cuts: FloatArray, residues: AnyArray, bounds: IntArray, chosen: IntArray
) -> int:
    """Of profiles whose rings lie end to end, list those that some sequence may pass `screen` with, and count them."""
    edges, start, count = scalars(bounds), 0, 0
    for profile in range(len(widths)):
        width = scalars(widths)[profile]
        ring, nodes = restride(at(scalars(rings), 0, start), width), width - BAND - 1
        start += width * N_CODES
        for n in range(len(bounds)):
            sequence, length = at(scalars(residues), 0, edges[n, 0]), edges[n, 1] - edges[n, 0]
            msv, may_join = _best_alone(ring, nodes, sequence, length, _toll(nodes))
            if length and (may_join or msv - _null_score(length) >= scalars(cuts)[profile]):
                scalars(chosen)[count], count = profile, count + 1
                break
    return count


@inline
def screen(
    ring: AnyArray,
    ungapped: AnyArray,
    gapped: AnyArray,
    composition: FloatArray,
    ceiling: int,
    cuts: FloatArray,
    residues: AnyArray,
    bounds: IntArray,
    rows: AnyArray,
    slots: IntArray,
    scores: FloatArray,
    lists: IntArray,
) -> int:
    """Filter the sequences `residues[start:stop]` in `bounds`. List those that pass in `lists[0]`, and count them.

    `cuts` holds, in nats over the null model: the MSV score needed, the MSV score that makes Viterbi needless, and
    the Viterbi score needed. For each that passes, `scores` gets the MSV score (or a lower bound that settles it),
    the Viterbi score (infinite if needless), and the null score with and without the composition correction.
    An empty `composition` turns that off.
    """
    nodes, codes, edges = ring.shape[1] - BAND - 1, scalars(residues), scalars(bounds)
    needed, result, passed, queue = scalars(cuts), scalars(scores), scalars(lists), at(scalars(lists), 1, 0)
    toll = _toll(nodes)
    count = queued = 0
    for n in range(len(bounds)):
        sequence, length = at(codes, 0, edges[n, 0]), edges[n, 1] - edges[n, 0]
        if length == 0:
            continue
        null = _null_score(length)
        msv, may_join = _best_alone(scalars(ring), nodes, sequence, length, toll)
        if may_join or msv - null >= needed[0]:
            bias = _composition(scalars(composition), nodes, sequence, length) if len(composition) else 0.0
            result[n, 0], result[n, 1], result[n, 2], result[n, 3] = msv, math.inf, null + bias, null
            passed[count], count = n, count + 1
            if may_join and msv - null - max(bias, 0.0) < max(needed[0], needed[1]):
                queue[queued], queued = n, queued + 1
    _viterbi(ungapped, BYTE_SCALE, int(BYTE_BASE), ceiling, codes, edges, queue, queued, rows, slots, result)
    queued = 0
    for k in range(count):
        n = passed[k]
        if result[n, 0] - max(result[n, 2], result[n, 3]) < needed[0]:
            result[n, 1] = math.nan  # it fails every comparison
        elif result[n, 0] - result[n, 2] < needed[1]:
            queue[queued], queued = n, queued + 1
    _viterbi(
        gapped, WORD_SCALE, int(WORD_BASE), np.int64(32767), codes, edges, queue, queued, rows, slots, at(result, 0, 1)
    )
    kept = 0
    for k in range(count):
        if result[passed[k], 1] - result[passed[k], 2] >= needed[2]:
            passed[kept], kept = passed[k], kept + 1
    return kept
