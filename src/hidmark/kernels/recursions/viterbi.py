"""The Viterbi recursion, on a dense matrix or over arcs. Ties go to the lowest state.

A large matrix keeps no back-pointers. It keeps the scores, and finds the best source again for the one state on
the path: N comparisons a step in place of N * N.
"""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import max_plus, max_plus_values
from hidmark.kernels.recursions.arcs import Arcs, arc_value
from hidmark.kernels.recursions.pieces import (
    FIRST_ROW,
    LENGTH,
    LOWEST,
    SEAM_AFTER,
    SEAM_BEFORE,
    Boundaries,
    Group,
    group_at,
    open_pieces,
    pass_forward,
)
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, take, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, any_lane, convert, maximum, splat, where

#: Rows of the scratch array. Without back-pointers there is one more for each step, from _DELTA on.
SCRATCH_ROWS = 3
_PREDICTED, _LAST, _DELTA = range(SCRATCH_ROWS)
# The best score is brought back to zero every few steps, and at once if it is far off.
_STEPS_ADRIFT, _FAR = 8, 500.0


@inline
def _max_over_arcs(
    delta: Pointer, arcs: Arcs, log_weights: FloatArray, step: int, out: Pointer, argmax: Pointer, lanes: Lanes
) -> None:
    offsets, sources = scalars(arcs.offsets), scalars(arcs.sources)
    for state in range(len(arcs.offsets) - 1):
        best, winner = splat(-np.inf, lanes), splat(0, lanes)
        for arc in range(offsets[state], offsets[state + 1]):
            candidate = delta[sources[arc]] + arc_value(log_weights, arc, step, lanes)
            winner = where(candidate > best, sources[arc], winner)
            best = maximum(candidate, best)
        out[state], argmax[state] = best, winner


@inline
def _forward(
    group: Group,
    log_weights: FloatArray,
    arcs: Arcs | None,
    offset: int,
    backpointer: IntArray | None,
    scratch: Pointer,
    lanes: Lanes,
) -> Vector:
    n, delta, predicted = group.n_states, at(scratch, _DELTA, 0), at(scratch, _PREDICTED, 0)
    best, shift, last_shift = splat(LOWEST, lanes), splat(0.0, lanes), splat(0.0, lanes)
    for state in range(n):
        best = maximum(delta[state], best)
        scratch[_LAST, state] = 0.0
    for t in range(group.steps):
        if t:
            if backpointer is None:
                max_plus_values(delta, scalars(log_weights), n, predicted, lanes)
                delta = at(delta, 1, 0)
            elif arcs is None:
                max_plus(delta, scalars(log_weights), n, predicted, at(vectors(backpointer, lanes), t, 0), lanes)
            else:
                argmax = at(vectors(backpointer, lanes), t, 0)
                _max_over_arcs(delta, arcs, log_weights, offset + t, predicted, argmax, lanes)
            best = splat(LOWEST, lanes)
            for state in range(n):
                delta[state] = score = predicted[state] + group.log_density[group.emission_of[state], t]
                best = maximum(score, best)
        # Keeping the best near zero stops one wild observation from rounding away all later differences.
        far = maximum(best, -best) > (_FAR if t % _STEPS_ADRIFT else 0.0)
        if any_lane(far):
            best = where(far, best, 0.0)
            for state in range(n):
                delta[state] -= best
            shift += best
        ending = group.last_step == t
        if any_lane(ending):
            last_shift = where(ending, shift, last_shift)
            for state in range(n):
                scratch[_LAST, state] = where(ending, delta[state], scratch[_LAST, state])
    return last_shift


@inline
def _close(group: Group, ends: Boundaries, last: Pointer, scale: Vector, final: Pointer) -> None:
    """Finish the forward pass, and write the state at each piece's last row to `final`."""
    exits = scalars(ends.exit)
    best, winner = splat(-np.inf, scale), splat(0, scale)
    for state in range(group.n_states):
        score = last[state] + exits[state]
        winner = where(score > best, state, winner)
        best = maximum(score, best)
    pass_forward(group, ends, last, scale, best)
    for lane in range(len(scale)):
        seam = group.pieces[SEAM_AFTER, lane]
        final[lane] = winner[lane]
        for state in range(group.n_states if seam else 0):
            if exits[seam, state] > 0:
                final[lane] = state


@inline
def _best_source(delta: Pointer, matrix: Pointer, n: int, state: Vector) -> Vector:
    best, winner = splat(-np.inf, state), splat(0, state)
    for source in range(n):
        candidate = delta[source] + take(at(matrix, source, 0), state)
        winner = where(candidate > best, source, winner)
        best = maximum(candidate, best)
    return winner


@inline
def _pointed_at(sources: Pointer, n: int, state: Vector) -> Vector:
    if len(state) == 1:
        return convert(sources[state[0]], np.int64)
    source = state
    for target in range(n):
        source = where(state == target, convert(sources[target], np.int64), source)
    return source


@inline
def _trace(
    group: Group,
    ends: Boundaries,
    log_weights: FloatArray,
    backpointer: IntArray | None,
    deltas: Pointer,
    current: Pointer,
    path: Pointer,
) -> None:
    """Follow all lanes back at once, from the `current` states at their last rows."""
    n, width, pieces = group.n_states, len(group.last_step), group.pieces
    states = vectors(current, group.last_step)[0]
    for t in range(group.steps - 1, 0, -1):
        begun = group.last_step >= t
        waiting = any_lane(group.last_step < t)
        for lane in range(width):
            if not waiting or t < pieces[LENGTH, lane]:
                path[pieces[FIRST_ROW, lane] + t] = states[lane]
        if backpointer is None:
            sources = _best_source(at(deltas, t - 1, 0), scalars(log_weights), n, states)
        else:
            sources = _pointed_at(at(vectors(backpointer, states), t, 0), n, states)
        states = where(begun, sources, states)
    vectors(current, states)[0] = states
    for lane in range(width):
        seam = pieces[SEAM_BEFORE, lane]
        if pieces[LENGTH, lane]:
            if not seam:
                path[pieces[FIRST_ROW, lane]] = current[lane]
            for state in range(group.n_states if seam else 0):
                scalars(ends.returned)[seam, state] = state == current[lane]


@kernel
def viterbi(
    log_weights: FloatArray,
    arcs: Arcs | None,
    emission_of: IntArray,
    groups: IntArray,
    log_density: FloatArray,
    ends: Boundaries,
    backpointer: IntArray | None,
    scratch: FloatArray,
    states: IntArray,
    path: IntArray,
    lanes: Lanes,
) -> None:
    """Decode a block's groups into their rows of `path`. Across a seam, the "posterior" marks the path's state.

    Parameters
    ----------
    log_weights : (N, padded) without `arcs`; with them (arcs,) or (arcs, rows)
    backpointer : (steps, padded * lanes) working memory, of an integer type that holds a state; or None
    states : (lanes,) working memory
    path : (T,) out; empty, to go forward only
    """
    work, offset = vectors(scratch, lanes), ZERO
    for index in range(len(groups)):
        group = group_at(groups, index, offset, log_density, emission_of, lanes)
        open_pieces(group, ends.entry, at(work, _DELTA, 0))
        scale = _forward(group, log_weights, arcs, offset, backpointer, work, lanes)
        _close(group, ends, at(work, _LAST, 0), scale, scalars(states))
        if len(path):
            _trace(group, ends, log_weights, backpointer, at(work, _DELTA, 0), scalars(states), scalars(path))
        offset += group.steps
