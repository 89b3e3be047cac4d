"""The Viterbi filter, on 16-bit words.

A row keeps two vectors for each stripe: the best way on to the next node's match state, and the insert state. Both
are relative to the cost of entering that next node, and the insert and delete states include the move that ends
them. `tables` folds those terms into the weights, which leaves twelve operations for a stripe.
"""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import DD, EXIT, II, LOOP_NATS, MD, MI, MM, REACH, WORD_LANES
from hidmark.apps.profile.kernels.rows import count_stripes, emissions_of, moves_of
from hidmark.arrays import AnyArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, vectors
from hidmark.kernels.simd.saturating import add_saturated, max_lanes, shift
from hidmark.kernels.simd.vector import Vector, any_lane, maximum, splat


@inline
def rounded(value: float) -> int:
    return int(value + (0.5 if value > 0 else -0.5))


@inline
def _best(a: Vector, b: Vector, other: Vector) -> Vector:
    return maximum(add_saturated(a, b), other)


@inline
def _delete_across_lanes(table: Pointer, stripes: int, delete: Vector, row: Pointer, nothing: Vector) -> None:
    """A prefix scan carries each lane's last delete to all the lanes above."""
    delete = shift(delete, nothing, 1)
    delete = _best(shift(delete, nothing, 1), table[0], delete)
    delete = _best(shift(delete, nothing, 2), table[1], delete)
    delete = _best(shift(delete, nothing, 4), table[2], delete)
    delete = _best(shift(delete, nothing, 8), table[3], delete)
    delete = _best(shift(delete, nothing, 16), table[4], delete)
    for q in range(stripes):
        row[2 * q] = _best(delete, moves_of(table, q)[REACH], row[2 * q])


@inline
def _advance(table: Pointer, stripes: int, match: Pointer, begin: Vector, row: Pointer, nothing: Vector) -> Vector:
    """Take one residue. Return each lane's best match state."""
    into = shift(row[2 * stripes - 2], nothing, 1)
    delete = end = nothing
    for q in range(stripes):
        moves = moves_of(table, q)
        new = add_saturated(maximum(into, begin), match[q])
        into, insert = row[2 * q], row[2 * q + 1]
        row[2 * q] = maximum(_best(new, moves[MM], insert), delete)
        row[2 * q + 1] = _best(new, moves[MI], add_saturated(insert, moves[II]))
        delete = _best(new, moves[MD], add_saturated(delete, moves[DD]))
        end = maximum(end, new)
    # In most rows, no deletion that leaves its lane can do better than a fresh start.
    if any_lane(add_saturated(delete, moves_of(table, 0)[EXIT]) > begin):
        _delete_across_lanes(table, stripes, delete, row, nothing)
    return end


@inline
def best_path(
    table: AnyArray, codes: Pointer, length: int, move: int, half: int, ceiling: int, cells: AnyArray
) -> tuple[Vector, int]:
    """Each lane's best score for the end of a match, and the residues read. It stops at a score of `ceiling`.

    `move` is the cost of leaving a flanking state, and `half` that of going on to another match.
    """
    stripes, weights, row = count_stripes(table), vectors(table, WORD_LANES), vectors(cells, WORD_LANES)
    best = nothing = splat(np.int16(-32768), WORD_LANES)
    for q in range(2 * stripes):
        row[q] = nothing
    begin, notable = splat(np.int16(move), WORD_LANES), splat(np.int16(min(-half, ceiling - 1)), WORD_LANES)
    for i in range(length):
        end = _advance(weights, stripes, emissions_of(weights, stripes, codes[i]), begin, row, nothing)
        best = maximum(best, end)
        if any_lane(end > notable):
            top = max_lanes(end)
            if top >= ceiling:
                return best, i + 1
            begin, notable = splat(np.int16(top + half + move), WORD_LANES), splat(top, WORD_LANES)
    return best, length


@inline
def viterbi(table: AnyArray, scale: float, ceiling: int, codes: Pointer, length: int, cells: AnyArray) -> float:
    """The best multi-hit path's nats; infinite if it reaches `ceiling`."""
    move, half = rounded(scale * math.log(3 / (length + 3))), rounded(scale * math.log(0.5))
    top = max_lanes(best_path(table, codes, length, move, half, ceiling, cells)[0])
    return math.inf if top >= ceiling else (top + half + move) / scale - LOOP_NATS
