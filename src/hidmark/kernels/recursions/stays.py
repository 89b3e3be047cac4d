"""Forward-backward for a semi-Markov chain (see `transitions.ages`), with one density for all of a state's ages.

A stay's weight is what entered it, times the densities since, times the probability of its length. So only what
enters is stored, and a running product over the last D rows gives every age. The backward pass hands each stay's
posterior to the row where it began. Nothing is subtracted, so small probabilities keep their precision.

As in `scaled`, densities under 1e-152 of the best are dropped. A new stay can stand in for one that was dropped, so
that is safe while enough enters every state at every step. A group that fails this check is left to `extended`.
"""

import math
from typing import NamedTuple

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import HALF_TILE
from hidmark.kernels.recursions.pieces import (
    FILTER,
    LOWEST,
    SEAM_BEFORE,
    SMOOTH,
    Boundaries,
    Group,
    close_pieces,
    group_at,
    open_pieces,
    pass_back,
)
from hidmark.kernels.simd.elementary import EXP_CUTOFF, LN2, exp, frexp, log, power_of_two
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, tile, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, any_lane, fma, maximum, splat, where

# The tables: the probability that a stay ends at an age, that it reaches it, and that it goes on from it. Row D
# has the same for one more step of a stay that is already in the tail.
ENDS, REACHES, GOES_ON = range(3)
N_LATTICES = 5
# Rows of the scratch array. The first two are by the chain's states.
_MESSAGE, _LAST_GAMMA, _AFTER_END, _IN_TAIL, _ONE_STEP, _LONGER = range(6)
# Added to the running product, this keeps it from the subnormal numbers, which are slow.
_TRACE = 1e-170
_DROPPED = math.exp(EXP_CUTOFF)


class _Stays(NamedTuple):
    """The model, and lattices of [step, state] that reach D steps back from a piece's first row."""

    n: int
    size: int
    tables: Pointer
    matrix: Pointer
    density: Pointer
    entered: Pointer  # the weight that enters the state, before its density
    ended: Pointer  # the weight of the stays that end here
    tail: Pointer  # the weight of those that go on from the last age
    begun: Pointer  # the posterior of the stays that begin here, and that reach the step at hand


@inline
def _row(stays: _Stays, table: int, age: int) -> Pointer:
    return at(stays.tables, table * (stays.size + 1) + age, 0)


@inline
def _weigh(stays: _Stays, t: int, table: int, out: Pointer, lanes: Lanes) -> None:
    """Sum each state's stays at step t over their ages, by a table. Arrivals in the tail are written too."""
    for first in range(0, stays.n, len(HALF_TILE)):
        weights = at(_row(stays, table, 0), 0, first)
        product, further = tile(splat(1.0, lanes), at(weights, stays.size, 0), HALF_TILE)
        density, entered = vectors(at(stays.density, t, first), product), vectors(at(stays.entered, t, first), product)
        tail = vectors(at(stays.tail, t, first), product)
        staying = tail[-1, 0] * density[0]
        total = stay = staying * further
        for age in range(stays.size):
            product = fma(product, density[-age, 0], _TRACE)
            stay = product * entered[-age, 0]
            total = fma(stay, _spread(at(weights, age, 0), lanes), total)
        vectors(at(out, 0, first), product)[0] = total
        last = at(_row(stays, GOES_ON, stays.size - 1), 0, first)
        tail[0] = stay * _spread(last, lanes) + staying * _spread(at(last, 1, 0), lanes)


@inline
def _spread(numbers: Pointer, lanes: Lanes) -> Vector:
    return tile(splat(0.0, lanes), numbers, HALF_TILE)[1]


@inline
def _open(stays: _Stays, message: Pointer) -> tuple[Vector, bool]:
    """Make up a past that leads to the first row's log weights. Return their log scale, and whether any is dropped."""
    size, shift, drops = stays.size, splat(LOWEST, message[0]), False
    for cell in range(stays.n * (size + 1)):
        shift = maximum(message[cell], shift)
    for state in range(stays.n):
        total = splat(0.0, shift)
        for age in range(size + 1):
            log_weight = message[state * (size + 1) + age]
            weight = exp(log_weight - shift)
            drops |= any_lane((weight == 0.0) & (log_weight > LOWEST))
            total += weight
            if age < size:
                stays.density[-age, state], stays.tail[0, state] = 1.0, weight
                stays.entered[-age, state] = weight / max(_row(stays, GOES_ON, age)[state], 1e-300)
            else:
                stays.ended[0, state], stays.begun[0, state] = weight, total
    return shift, drops


@inline
def _keep_last(stays: _Stays, t: int, ending: Vector, message: Pointer) -> None:
    size = stays.size
    for state in range(stays.n):
        own, product = at(message, 0, state * (size + 1)), splat(1.0, message[0])
        for age in range(size - 1):
            product *= stays.density[t - age, state]
            own[age] = where(
                ending, product * stays.entered[t - age, state] * _row(stays, GOES_ON, age)[state], own[age]
            )
        own[size - 1] = where(ending, stays.tail[t, state], own[size - 1])
        own[size] = where(ending, stays.ended[t, state], own[size])


@inline
def _take_logs(group: Group, message: Pointer) -> None:
    """A weight as small as a dropped density is dropped too, or the seams would compare its rounding errors."""
    top = message[0]
    for cell in range(1, group.n_states):
        top = maximum(message[cell], top)
    for cell in range(group.n_states):
        kept = where(message[cell] > top * _DROPPED, message[cell], 0.0)
        message[cell] = where(group.last_step >= 0, log(kept), 0.0)


@inline
def _forward(
    group: Group, stays: _Stays, least: float, mode: int, message: Pointer, lanes: Lanes
) -> tuple[Vector, bool]:
    """Turn the first row's log weights into the last's. Return the log scales, and whether all lanes are safe."""
    n, zero = stays.n, splat(0.0, lanes)
    (shift, drops), power, inverse = _open(stays, message), zero, splat(1.0, lanes)
    for t in range(group.steps):
        running, best, total = group.last_step >= t, splat(LOWEST, lanes), zero
        if t:
            for state in range(n):
                best = maximum(group.log_density[state, t], best)
            for state in range(n):
                stays.density[t, state] = where(running, exp(group.log_density[state, t] - best) * inverse, 0.0)
            shift += where(running, best, 0.0)
            for table in range(2 if mode == FILTER else 1):
                _weigh(stays, t, table, at(stays.ended if table == ENDS else stays.begun, t, 0), lanes)
        for state in range(n):
            entering = zero
            for source in range(n):
                entering = fma(stays.ended[t, source], stays.matrix[source, state], entering)
            if (t or drops) and any_lane(running & (where(entering < 1e300, entering, 0.0) < least)):
                return shift, False
            stays.entered[t + 1, state] = where(running, entering, 0.0)
            total += entering
        if any_lane(group.last_step == t):
            _keep_last(stays, t, group.last_step == t, message)
        exponent = where(group.last_step > t, frexp(total)[1], 0.0) if t else zero
        inverse, power = power_of_two(-exponent), power + exponent
    _take_logs(group, message)
    return shift + power * LN2, True


@inline
def _take_last(stays: _Stays, t: int, ending: Vector, scratch: Pointer) -> None:
    """Begin the backward pass of the lanes that end at step t, from their posterior there."""
    size = stays.size
    for state in range(stays.n):
        own, tail, ended = at(scratch, _LAST_GAMMA, state * (size + 1)), stays.tail[t, state], stays.ended[t, state]
        for age in range(size - 1):
            stays.begun[t - age, state] = where(ending, own[age], stays.begun[t - age, state])
        scratch[_IN_TAIL, state] = where(ending, own[size - 1] / maximum(tail, 1e-300), scratch[_IN_TAIL, state])
        scratch[_AFTER_END, state] = where(ending, own[size] / maximum(ended, 1e-300), scratch[_AFTER_END, state])


@inline
def _share_out(stays: _Stays, t: int, first: int, scratch: Pointer, counts: Pointer, lanes: Lanes) -> None:
    """For a tile of states, add the stays that end at step t to where they began. _MESSAGE gets the posterior."""
    size, ends, goes_on = stays.size, at(_row(stays, ENDS, 0), 0, first), at(_row(stays, GOES_ON, 0), 0, first)
    like = _spread(ends, lanes)
    density, entered = vectors(at(stays.density, t, first), like), vectors(at(stays.entered, t, first), like)
    begun, ended = vectors(at(stays.begun, t, first), like), vectors(at(counts, 0, first), like)
    work, staying = vectors(at(scratch, 0, first), like), vectors(at(stays.tail, t - 1, first), like)[0] * density[0]
    after_end, in_tail, product = work[_AFTER_END, 0], work[_IN_TAIL, 0], density[0] + _TRACE
    leaves, goes = after_end * _spread(at(ends, size, 0), lanes), in_tail * _spread(at(goes_on, size, 0), lanes)
    ended[size, 0] += staying * leaves
    ended[0] += staying * goes
    total, stay = staying * (leaves + goes), product * entered[0]
    one_step = stay * like * after_end
    for age in range(1, size):
        product = fma(product, density[-age, 0], _TRACE)
        stay = product * entered[-age, 0]
        ending = stay * _spread(at(ends, age, 0), lanes)
        ended[age, 0] = fma(ending, after_end, ended[age, 0])
        begun[-age, 0] = covering = fma(ending, after_end, begun[-age, 0])
        total += covering
    arrives = stay * _spread(at(goes_on, size - 1, 0), lanes) * in_tail
    total += begun[0] + one_step + arrives
    begun[1 - size, 0] += arrives
    inverse = 1.0 / maximum(entered[0], 1e-300)
    work[_ONE_STEP, 0], work[_LONGER, 0] = one_step * inverse, begun[0] * inverse
    work[_IN_TAIL, 0], work[_MESSAGE, 0] = density[0] * (leaves + goes), where(density[0] > 0.0, total, 0.0)


@inline
def _backward(
    group: Group, stays: _Stays, scratch: Pointer, out: Pointer, counts: Pointer, moves: Pointer, lanes: Lanes
) -> None:
    """Write the posterior by state to `out`, and that of the first row by the chain's states to _MESSAGE."""
    n, size = stays.n, stays.size
    for state in range((n + 3) & -4):
        scratch[_AFTER_END, state] = scratch[_IN_TAIL, state] = 0.0
        for t in range(1 - size, group.steps):
            stays.begun[t, state] = 0.0
    for t in range(group.steps - 1, -1, -1):
        if any_lane(group.last_step == t):
            _take_last(stays, t, group.last_step == t, scratch)
        for first in range(0, n if t else 0, len(HALF_TILE)):
            _share_out(stays, t, first, scratch, counts, lanes)
        for source in range(n if t else 0):
            ended, after_end = stays.ended[t - 1, source], splat(0.0, lanes)
            for state in range(n):
                longer, one_step = scratch[_LONGER, state], scratch[_ONE_STEP, state]
                after_end = fma(longer + one_step, stays.matrix[source, state], after_end)
                moves[2 * source, state] += ended * longer
                moves[2 * source + 1, state] += ended * one_step
            scratch[_AFTER_END, source], out[source, t] = after_end, scratch[_MESSAGE, source]
    for state in range(n):
        own = at(scratch, _MESSAGE, state * (size + 1))
        own[size - 1] = stays.tail[0, state] * scratch[_IN_TAIL, state]
        own[size] = stays.ended[0, state] * scratch[_AFTER_END, state]
        total = own[size - 1] + own[size]
        for age in range(size - 1):
            own[age] = stays.begun[-age, state]
            total += own[age]
        out[state, 0] = where(vectors(group.pieces, lanes)[SEAM_BEFORE, 0] > 0, 0.0, total)


@inline
def _normalize(group: Group, stays: _Stays, out: Pointer) -> None:
    for t in range(group.steps):
        total = stays.begun[t, 0]
        for state in range(1, stays.n):
            total += stays.begun[t, state]
        for state in range(stays.n):
            out[state, t] = where(stays.density[t, state] > 0.0, stays.begun[t, state] / total, 0.0)


@kernel
def forward_backward(
    tables: FloatArray,
    matrix: FloatArray,
    least: float,
    emission_of: IntArray,
    groups: IntArray,
    log_density: FloatArray,
    ends: Boundaries,
    mode: int,
    lattices: FloatArray,
    scratch: FloatArray,
    edge_counts: FloatArray,
    length_counts: FloatArray,
    move_sums: FloatArray,
    pending: IntArray,
    lanes: Lanes,
) -> None:
    """Run a block's groups, and clear `pending` for those that were safe. Their posterior replaces `log_density`.

    Messages and `edge_counts` are by the chain's states, as in `scaled.forward_backward`. The chain has no end weights.

    Parameters
    ----------
    tables : (3, D + 1, N rounded up to a multiple of 4), which is also the width of what follows
    least : the least weight that may enter a state
    lattices : (N_LATTICES, D + steps, width * lanes) working memory
    length_counts : (D + 1, width * lanes) adds up the stays that end at each age from 1 on, then those that end in
        the tail. Row 0 has the steps that go on in the tail.
    move_sums : (N, 2, N * lanes) times `matrix`, the moves into stays that are longer than one step, and the others
    """
    n, size, rows, work = len(matrix), tables.shape[1] - 1, lattices.shape[1], vectors(scratch, lanes)
    origin, message = at(vectors(lattices, lanes), size - 1, 0), at(work, _MESSAGE, 0)
    others = (at(origin, rows, 0), at(origin, 2 * rows, 0), at(origin, 3 * rows, 0), at(origin, 4 * rows, 0))
    stays = _Stays(n, size, scalars(tables), scalars(matrix), origin, others[0], others[1], others[2], others[3])
    for state in range(n, tables.shape[2]):
        for row in range(N_LATTICES * rows):
            vectors(lattices, lanes)[row, state] = 0.0
    offset = ZERO
    for index in range(len(groups)):
        group = group_at(groups, index, offset, log_density, emission_of, lanes)
        offset += group.steps
        open_pieces(group, ends.entry, message)
        scale, safe = _forward(group, stays, least, mode, message, lanes)
        if not safe:
            continue
        pending[index] = 0
        close_pieces(group, ends, message, scale, at(work, _LAST_GAMMA, 0))
        if mode == FILTER:
            _normalize(group, stays, group.log_density)
        if mode >= SMOOTH:
            counts, moves = vectors(length_counts, lanes), vectors(move_sums, lanes)
            _backward(group, stays, work, group.log_density, counts, moves, lanes)
            pass_back(group, ends, restride(message, len(lanes)), at(work, _LAST_GAMMA, 0), edge_counts)
