"""One row of a profile's recursion, for sums of products and for maxima of sums. See `layout`."""

import operator
from collections.abc import Callable

from llvmlite.ir import IRBuilder, Value
from numba import types

from hidmark.apps.profile.kernels.layout import (
    DD,
    DM,
    ENTER,
    EXIT,
    FLOAT_LANES,
    II,
    IM,
    MD,
    MI,
    MM,
    N_CODES,
    N_MOVES,
    N_SPANS,
    REACH,
)
from hidmark.arrays import AnyArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at
from hidmark.kernels.simd.saturating import shift
from hidmark.kernels.simd.vector import Vector, fma, maximum, operation


@inline
def count_stripes(table: AnyArray) -> int:
    return (len(table) - N_SPANS) // (N_MOVES + N_CODES)


@inline
def moves_of(table: Pointer, stripe: int) -> Pointer:
    return at(table, 0, N_SPANS + stripe * N_MOVES)


@inline
def emissions_of(table: Pointer, stripes: int, code: int) -> Pointer:
    return at(table, 0, N_SPANS + stripes * (N_MOVES + code))


@inline
def fill_row(row: Pointer, stripes: int, value: Vector) -> None:
    for q in range(3 * stripes):
        row[q] = value


@inline
def place_of(node: int, stripes: int) -> int:
    """Where a node (from 1) lies among a row's match values."""
    return (node - 1) % stripes * FLOAT_LANES + (node - 1) // stripes


@inline
def place_before(place: int, stripes: int) -> int:
    return place - FLOAT_LANES if place >= FLOAT_LANES else place + (stripes - 1) * FLOAT_LANES - 1


@inline
def move_at(table: Pointer, place: int, move: int) -> float:
    """One move of the node at `place`, from a scalar pointer to a table of floats."""
    return table[N_SPANS + place // FLOAT_LANES * N_MOVES + move, place & (FLOAT_LANES - 1)]


def _recursion(times: Callable[..., Vector], gather: Callable[..., Vector]) -> Callable[..., Vector]:
    """The step from one row to the next, where `gather(a, b, total)` adds `times(a, b)` to a total."""

    @inline
    def advance(
        table: Pointer,
        stripes: int,
        match: Pointer,
        begin: Vector,
        before: Pointer,
        after: Pointer,
        nothing: Vector,
    ) -> Vector:
        """Fill `after`, which may be `before`. Return what each lane gives the end state."""
        inserts, deletes = stripes, 2 * stripes
        last = stripes - 1
        moves = moves_of(table, last)
        into = gather(before[inserts + last], moves[IM], times(before[last], moves[MM]))
        into = shift(gather(before[deletes + last], moves[DM], into), nothing, 1)
        delete = end = nothing
        for q in range(stripes):
            moves = moves_of(table, q)
            new = times(gather(begin, moves[ENTER], into), match[q])
            m, i = before[q], before[inserts + q]
            into = gather(before[deletes + q], moves[DM], gather(i, moves[IM], times(m, moves[MM])))
            after[q] = new
            after[inserts + q] = gather(i, moves[II], times(m, moves[MI]))
            after[deletes + q] = delete
            delete = gather(delete, moves[DD], times(new, moves[MD]))
            end = gather(new, moves[EXIT], end)
        # Deletes that cross lanes: a prefix scan, exact and without branches.
        delete = shift(delete, nothing, 1)
        delete = gather(shift(delete, nothing, 1), table[0], delete)
        delete = gather(shift(delete, nothing, 2), table[1], delete)
        delete = gather(shift(delete, nothing, 4), table[2], delete)
        delete = gather(shift(delete, nothing, 8), table[3], delete)
        for q in range(stripes):
            after[deletes + q] = gather(delete, moves_of(table, q)[REACH], after[deletes + q])
        return end

    return advance


@operation(3)
def _best_float(builder: IRBuilder, dtype: types.Type, a: Value, b: Value, best: Value) -> Value:
    return maximum(builder, dtype, builder.fadd(a, b), best)


advance_forward = _recursion(operator.mul, fma)
advance_accuracy = _recursion(operator.add, _best_float)
