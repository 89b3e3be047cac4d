"""Solving many small symmetric systems. LAPACK would spend longer on its checks, and on waking its threads."""

import math

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars

#: A term with less than this share of its sum of squares left, after the others, is collinear.
_LEAST_SPREAD = 1e-12


@inline
def _eliminate(rows: Pointer, size: int, width: int, order: Pointer) -> int:
    """Take the largest pivot first, for as long as there is one. Return the rank; `order` then has the pivots."""
    for rank in range(size):
        best = rank
        for k in range(rank, size):
            best = k if rows[order[k], order[k]] > rows[order[best], order[best]] else best
        pivot = order[best]
        if not rows[pivot, pivot] > _LEAST_SPREAD:
            return rank
        order[best], order[rank] = order[rank], pivot
        for k in range(rank + 1, size):
            own, other = at(rows, order[k], 0), at(rows, pivot, 0)
            factor = own[pivot] / other[pivot]
            for j in range(width):
                own[j] -= factor * other[j]
    return size


@kernel
def solve_scaled(systems: FloatArray, size: int, least: float, scales: FloatArray, order: IntArray) -> None:
    """Each of the (count, K, K + D) `systems` has a matrix and its sides, which become the solutions.

    Unknowns that are collinear, or whose scale is below `least`, get zero. `scales` and `order` are (K,) memory.
    """
    width, inverse, pivots = systems.shape[2], scalars(scales), scalars(order)
    for index in range(len(systems)):
        rows = at(scalars(systems), index * size, 0)
        for i in range(size):
            inverse[i], pivots[i] = 1 / math.sqrt(rows[i, i]) if rows[i, i] > least * least else 0.0, i
        for i in range(size):
            for j in range(width):
                rows[i, j] = rows[i, j] * inverse[i] * (inverse[j] if j < size else 1.0)
        rank = _eliminate(rows, size, width, pivots)
        for side in range(size, width):
            for k in range(size - 1, -1, -1):
                own = at(rows, pivots[k], 0)
                for later in range(k + 1, rank):
                    own[side] -= own[pivots[later]] * rows[pivots[later], side]
                own[side] = own[side] / own[pivots[k]] if k < rank else 0.0
            for i in range(size):
                rows[i, side] *= inverse[i]
