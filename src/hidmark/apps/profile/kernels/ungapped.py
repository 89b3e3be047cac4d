"""The best ungapped run of one profile along a sequence, on bytes."""

import numpy as np

from hidmark.apps.profile.kernels.layout import BAND
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, vectors
from hidmark.kernels.simd.saturating import add_saturated, max_lanes
from hidmark.kernels.simd.vector import Vector, maximum, splat

_BYTE_LANES = BAND // 4
#: A lone vector waits on its own sums. If it holds every diagonal, it takes both halves of the sequence at once.
_HALVES = 0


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
def best_diagonal(scores: Pointer, period: int, codes: Pointer, length: int) -> int:
    """The best ungapped run's score, from 0 to 255."""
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
