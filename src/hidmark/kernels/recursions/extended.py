"""Forward-backward over arcs, with an exponent for every state: the exact route.

A weight is mantissa * 2**exponent, where the exponent is a float and -inf for zero. Nothing underflows, as in log
space, yet an arc costs a few additions in place of an exp. The backward pass needs no densities: it shares each
state's posterior among the arcs that led into it.
"""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.arcs import Arcs, arc_value
from hidmark.kernels.recursions.pieces import (
    COUNT,
    FILTER,
    LOG_FILTER,
    LOWEST,
    SCORE,
    SMOOTH,
    Boundaries,
    Group,
    close_pieces,
    group_at,
    open_pieces,
    pass_back,
)
from hidmark.kernels.simd.elementary import LN2, frexp, log, power_of_two, split_exp
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, any_lane, fma, maximum, minimum, splat, where

# Rows of the scratch array.
_GAMMA, _LAST, _LAST_EXPONENT, _LAST_GAMMA, _DENSITY, _DENSITY_EXPONENT = range(6)
# A step changes a mantissa by little more than the number of arcs, so it is brought back near 1 only now and then.
_STEPS_ADRIFT = 8
_NEGLIGIBLE = 1e-200


class Graph(NamedTuple):
    offsets: Pointer
    sources: Pointer
    mantissas: FloatArray
    exponents: FloatArray
    first_step: int  # of the group, within its block


@inline
def _arc_exponent(graph: Graph, previous: Pointer, arc: int, t: int, lanes: Lanes) -> Vector:
    return previous[2 * graph.sources[arc] + 1] + arc_value(graph.exponents, arc, graph.first_step + t, lanes)


@inline
def _arc_mantissa(graph: Graph, previous: Pointer, arc: int, t: int, lanes: Lanes) -> Vector:
    return previous[2 * graph.sources[arc]] * arc_value(graph.mantissas, arc, graph.first_step + t, lanes)


@inline
def arc_term(graph: Graph, previous: Pointer, arc: int, t: int, top: Vector, lanes: Lanes) -> Vector:
    """The weight that flows along an arc, over 2**top."""
    exponent = _arc_exponent(graph, previous, arc, t, lanes)
    return _arc_mantissa(graph, previous, arc, t, lanes) * power_of_two(exponent - top)


@inline
def predict_state(graph: Graph, previous: Pointer, state: int, t: int, lanes: Lanes) -> tuple[Vector, Vector]:
    """The weight that flows into `state`, as (mantissa, exponent)."""
    first, end = graph.offsets[state], graph.offsets[state + 1]
    if first == end:
        return splat(0.0, lanes), splat(-np.inf, lanes)
    total, top = _arc_mantissa(graph, previous, first, t, lanes), _arc_exponent(graph, previous, first, t, lanes)
    for arc in range(first + 1, end):
        term, exponent = _arc_mantissa(graph, previous, arc, t, lanes), _arc_exponent(graph, previous, arc, t, lanes)
        leads, low, top = exponent > top, minimum(exponent, top), maximum(exponent, top)
        total = fma(where(leads, total, term), power_of_two(low - top), where(leads, term, total))
    return total, top


@inline
def _forward(
    group: Group, graph: Graph, n_emissions: int, lattice: Pointer, wrap: int, scratch: Pointer, lanes: Lanes
) -> Vector:
    """Fill row `t & wrap` of the lattice with (mantissa, exponent) pairs. Return each lane's log scale."""
    n = group.n_states
    power, last_power = splat(0.0, lanes), splat(0.0, lanes)
    for t in range(group.steps):
        alpha, previous, ending = at(lattice, t & wrap, 0), at(lattice, (t - 1) & wrap, 0), group.last_step == t
        # A loop of its own lets the exponentials overlap, and states share them where they can.
        shared = t > 0 and n_emissions <= n
        for k in range(n_emissions if shared else n):
            weight = group.log_density[k if shared else group.emission_of[k], t] if t else scratch[_GAMMA, k]
            scratch[_DENSITY, k], scratch[_DENSITY_EXPONENT, k] = split_exp(weight)
        top = splat(LOWEST, lanes)
        for state in range(n):
            k = group.emission_of[state] if shared else state
            mantissa, exponent = scratch[_DENSITY, k], scratch[_DENSITY_EXPONENT, k]
            if t:
                total, carry = predict_state(graph, previous, state, t, lanes)
                mantissa, exponent = mantissa * total, exponent + carry
            if t % _STEPS_ADRIFT == 0:
                mantissa, carry = frexp(mantissa)
                exponent += carry
            alpha[2 * state], alpha[2 * state + 1] = mantissa, exponent
            top = maximum(exponent, top)
        for state in range(n):
            alpha[2 * state + 1] -= top
        power += top
        if any_lane(ending):
            last_power = where(ending, power, last_power)
            for state in range(n):
                scratch[_LAST, state] = where(ending, alpha[2 * state], scratch[_LAST, state])
                scratch[_LAST_EXPONENT, state] = where(ending, alpha[2 * state + 1], scratch[_LAST_EXPONENT, state])
    for state in range(n):
        weight = fma(scratch[_LAST_EXPONENT, state], LN2, log(scratch[_LAST, state]))
        scratch[_LAST, state] = where(group.last_step >= 0, weight, 0.0)
    return last_power * LN2


@inline
def _backward(
    group: Group,
    graph: Graph,
    lattice: Pointer,
    scratch: Pointer,
    out: Pointer,
    flows: Pointer,
    mode: int,
    lanes: Lanes,
) -> None:
    n, gamma = group.n_states, at(scratch, _GAMMA, 0)
    for state in range(n):
        gamma[state] = 0.0
    for t in range(group.steps - 1, -1, -1):
        ending = group.last_step == t
        for state in range(n):
            out[state, t] = where(ending, scratch[_LAST_GAMMA, state], gamma[state])
            gamma[state] = 0.0
        previous = at(lattice, t - 1, 0)
        column = graph.first_step + t if graph.mantissas.ndim == 2 else 0
        for state in range(n if t else 0):
            occupied = out[state, t] > _NEGLIGIBLE
            if not any_lane(occupied):
                continue
            total, top = predict_state(graph, previous, state, t, lanes)
            share = where(occupied & (total > 0.0), out[state, t] / total, 0.0)
            for arc in range(graph.offsets[state], graph.offsets[state + 1]):
                flow = arc_term(graph, previous, arc, t, top, lanes) * share
                gamma[graph.sources[arc]] += flow
                if mode == COUNT:
                    flows[arc, column] += flow


@inline
def _normalize(group: Group, lattice: Pointer, out: Pointer, mode: int, lanes: Lanes) -> None:
    for t in range(group.steps):
        total = splat(0.0, lanes)
        for state in range(group.n_states):
            out[state, t] = weight = lattice[t, 2 * state] * power_of_two(lattice[t, 2 * state + 1])
            total += weight
        inverse = 1.0 / total
        for state in range(group.n_states):
            if mode == LOG_FILTER:
                out[state, t] = fma(lattice[t, 2 * state + 1], LN2, log(lattice[t, 2 * state] * inverse))
            else:
                out[state, t] *= inverse


@kernel
def forward_backward(
    arcs: Arcs,
    mantissas: FloatArray,
    exponents: FloatArray,
    emission_of: IntArray,
    groups: IntArray,
    log_density: FloatArray,
    ends: Boundaries,
    mode: int,
    lattice: FloatArray,
    scratch: FloatArray,
    posterior: FloatArray,
    edge_counts: FloatArray,
    arc_counts: FloatArray,
    pending: IntArray,
    lanes: Lanes,
) -> None:
    """Run the `pending` groups of a block. Parameters are those of `scaled.forward_backward`, and these:

    mantissas, exponents : (arcs,), or (arcs, rows) where the weights change from row to row
    lattice : (steps, 2 * N * lanes) working memory; two steps are enough to score
    arc_counts : (arcs, lanes) or (arcs, rows); expected uses of each arc are added here
    """
    work, alphas = vectors(scratch, lanes), vectors(lattice, lanes)
    offset = ZERO
    for index in range(len(groups)):
        group = group_at(groups, index, offset, log_density, emission_of, lanes)
        graph = Graph(scalars(arcs.offsets), scalars(arcs.sources), mantissas, exponents, offset)
        out = at(vectors(posterior, lanes), 0, offset)
        offset += group.steps
        if not pending[index]:
            continue
        open_pieces(group, ends.entry, at(work, _GAMMA, 0))
        scale = _forward(group, graph, len(log_density), alphas, 1 if mode == SCORE else -1, work, lanes)
        close_pieces(group, ends, at(work, _LAST, 0), scale, at(work, _LAST_GAMMA, 0))
        if FILTER <= mode <= LOG_FILTER:
            _normalize(group, alphas, out, mode, lanes)
        if mode >= SMOOTH:
            _backward(group, graph, alphas, work, out, vectors(arc_counts, lanes), mode, lanes)
            pass_back(group, ends, out, at(work, _LAST_GAMMA, 0), edge_counts)
