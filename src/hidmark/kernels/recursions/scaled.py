"""Forward-backward on a dense matrix with one scale factor per step: the fast route.

Scaling drops densities under 1e-152 of the best, and a dropped state might win later. It cannot while every
state's predicted probability stays above SAFE_PREDICTION: what was dropped is then under 1e-30 of each prediction.
That is checked at every step, and a group that fails is left to `extended`.
"""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import STEPS_IN_CACHE, add_inner_products, sum_product
from hidmark.kernels.recursions.pieces import (
    COUNT,
    FILTER,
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
from hidmark.kernels.simd.elementary import LN2, exp, frexp, log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, any_lane, fma, maximum, minimum, splat, where

SAFE_PREDICTION = 1e-60
# Rows of the scratch array.
_MESSAGE, _LAST, _LAST_PREDICTED, _LAST_GAMMA = range(4)
SCRATCH_ROWS = 4


@inline
def _predict_by_row(alpha: Pointer, weights: Pointer, n: int, predicted: Pointer) -> None:
    """`weights[target * n + source, 0]` has each lane's own matrix."""
    for target in range(n):
        total = alpha[0] * weights[target * n, 0]
        for source in range(1, n):
            total = fma(alpha[source], weights[target * n + source, 0], total)
        predicted[target] = total


@inline
def _back_by_row(alpha: Pointer, weights: Pointer, density: Pointer, n: int, beta: Pointer, flows: Pointer) -> None:
    """One step of beta, and the expected use of each arc in it. `alpha` is that of the row before."""
    for source in range(n):
        total = splat(0.0, alpha[0])
        for target in range(n):
            term = weights[target * n + source, 0] * density[target]
            flows[target * n + source, 0] = alpha[source] * term
            total += term
        beta[source] = total


@inline
def _forward(
    group: Group,
    matrix: Pointer,
    by_row: FloatArray | None,
    offset: int,
    alphas: Pointer,
    densities: Pointer,
    scratch: Pointer,
    lanes: Lanes,
) -> tuple[Vector, bool]:
    """Fill the lattices, given the first row's log weights. Return each lane's log scale, and whether all are safe.

    `densities` end up divided by the previous step's scale factor, so that alpha = density * predicted.
    """
    n, predicted = group.n_states, at(scratch, _MESSAGE, 0)
    one, zero = splat(1.0, lanes), splat(0.0, lanes)
    inverse, product, lowest, power, shift = one, one, one, zero, zero
    last_factor, last_power, last_shift, last_lowest = one, zero, zero, one
    best = splat(LOWEST, lanes)
    for state in range(n):
        predicted[state], scratch[_LAST_PREDICTED, state], scratch[_LAST, state] = one, one, zero
        best = maximum(densities[state], best)
    for t in range(group.steps):
        alpha, density, ending = at(alphas, t, 0), at(densities, t, 0), group.last_step == t
        if t > 0:
            best = splat(LOWEST, lanes)
            for state in range(n):
                density[state] = value = group.log_density[group.emission_of[state], t]
                best = maximum(value, best)
        if any_lane(ending):
            # A last row is kept in log space: the end weights, or the next piece, may need a state that is dropped.
            for state in range(n):
                scratch[_LAST, state] = where(ending, density[state] - best, scratch[_LAST, state])
                scratch[_LAST_PREDICTED, state] = where(ending, predicted[state], scratch[_LAST_PREDICTED, state])
                last_lowest = where(
                    ending, minimum(minimum(predicted[state] * inverse, lowest), last_lowest), last_lowest
                )
            last_factor, last_power = where(ending, product * inverse, last_factor), where(ending, power, last_power)
            last_shift = where(ending, shift + best, last_shift)
        scale, least = zero, splat(np.inf, lanes)
        for state in range(n):
            prediction = predicted[state]
            density[state] = scaled = exp(density[state] - best) * inverse
            alpha[state] = joint = scaled * prediction
            scale += joint
            least = minimum(prediction, least)
        lowest = minimum(least * inverse, lowest)
        inverse = 1.0 / maximum(scale, 1e-300)
        product, exponent = frexp(product * scale)
        power += exponent
        shift += best
        if by_row is None:
            sum_product(restride(alpha, len(lanes)), matrix, n, n, predicted, lanes)
        elif t + 1 < group.steps:
            _predict_by_row(alpha, at(vectors(by_row, lanes), 0, offset + t + 1), n, predicted)
    for state in range(n):
        scratch[_LAST, state] += log(scratch[_LAST_PREDICTED, state] * last_factor)
    return last_shift + last_power * LN2, not any_lane(last_lowest < SAFE_PREDICTION)


@inline
def _backward(
    group: Group,
    transposed: Pointer,
    by_row: FloatArray | None,
    offset: int,
    alphas: Pointer,
    densities: Pointer,
    scratch: Pointer,
    out: Pointer,
    lanes: Lanes,
) -> None:
    """Write the posterior to `out`, and multiply `densities` by beta. Past its piece's end, a lane holds zeros."""
    n, beta = group.n_states, at(scratch, _MESSAGE, 0)
    for state in range(n):
        beta[state] = 0.0
    for t in range(group.steps - 1, -1, -1):
        density, ending = at(densities, t, 0), group.last_step == t
        for state in range(n):
            value = beta[state]
            out[state, t] = alphas[t, state] * value
            density[state] *= value
        if any_lane(ending):
            for state in range(n):
                gamma = scratch[_LAST_GAMMA, state]
                out[state, t] = where(ending, gamma, out[state, t])
                density[state] = where(ending, gamma / scratch[_LAST_PREDICTED, state], density[state])
        if by_row is None:
            sum_product(restride(density, len(lanes)), transposed, n, n, beta, lanes)
        else:
            weights, flows = at(vectors(by_row, lanes), 0, offset + t), at(vectors(by_row, lanes), n * n, offset + t)
            if t:
                _back_by_row(at(alphas, t - 1, 0), weights, density, n, beta, flows)
            for arc in range(0 if t else n * n):
                flows[arc, 0] = 0.0


@inline
def _add_pairs(
    group: Group, earlier: Pointer, later: Pointer, spacing: int, scratch: Pointer, sums: Pointer, lanes: Lanes
) -> None:
    """sums[i, j] += the sum over steps and lanes of earlier[t, i] * later[t, j]."""
    n, moves = group.n_states, group.steps - 1
    if len(lanes) > 1:
        add_inner_products(restride(earlier, len(lanes)), n, restride(later, len(lanes)), n, moves, spacing, sums)
        return
    for begin in range(0, moves, STEPS_IN_CACHE):
        for i in range(n):
            sum_product(
                at(earlier, begin, i), at(later, begin, 0), min(STEPS_IN_CACHE, moves - begin), n, scratch, lanes
            )
            for j in range(n):
                sums[i, j] += scalars(scratch)[j]


@inline
def _normalize(group: Group, alphas: Pointer, out: Pointer) -> None:
    for t in range(group.steps):
        total = alphas[t, 0]
        for state in range(1, group.n_states):
            total += alphas[t, state]
        inverse = 1.0 / total
        for state in range(group.n_states):
            out[state, t] = alphas[t, state] * inverse


@kernel
def forward_backward(
    matrices: FloatArray,
    by_row: FloatArray | None,
    emission_of: IntArray,
    groups: IntArray,
    log_density: FloatArray,
    ends: Boundaries,
    mode: int,
    lattices: FloatArray,
    scratch: FloatArray,
    posterior: FloatArray,
    edge_counts: FloatArray,
    pair_sums: FloatArray,
    pending: IntArray,
    lanes: Lanes,
) -> int:
    """Run a block's groups, clear `pending` for those that were safe, and return how many were not.

    Parameters
    ----------
    matrices : (2, N, padded) the transition weights and their transpose
    by_row : (2 * N * N, rows) in their place, the weights of the arcs into each row; then, as output, their uses
    log_density : (emissions, rows)
    lattices : (2, steps + 3, at least N * lanes) working memory; one step is enough to score
    posterior : (N, rows) out, unless scoring; it may be `log_density` itself
    edge_counts : (2, N) expected first and last states are added here
    pair_sums : (N, N) times the transition weights, what is added here is the expected transition counts
    """
    n, width = len(emission_of), len(lanes)
    matrix, work = scalars(matrices), vectors(scratch, lanes)
    alphas = restride(vectors(lattices, lanes), 0 if mode == SCORE else lattices.shape[2])
    densities = at(alphas, 0, lattices.size // (2 * width))
    offset, unsafe = 0, 0
    for index in range(len(groups)):
        group = group_at(groups, index, offset, log_density, emission_of, lanes)
        out = at(vectors(posterior, lanes), 0, offset)
        first, offset = offset, offset + group.steps
        open_pieces(group, ends.entry, densities)
        scale, safe = _forward(group, matrix, by_row, first, alphas, densities, work, lanes)
        if not safe:
            unsafe += 1
            continue
        pending[index] = 0
        close_pieces(group, ends, at(work, _LAST, 0), scale, at(work, _LAST_GAMMA, 0))
        if mode == FILTER:
            _normalize(group, alphas, out)
        if mode >= SMOOTH:
            _backward(group, at(matrix, n, 0), by_row, first, alphas, densities, work, out, lanes)
            pass_back(group, ends, out, at(work, _LAST_GAMMA, 0), edge_counts)
        if mode == COUNT and by_row is None:
            _add_pairs(group, alphas, at(densities, 1, 0), lattices.shape[2] // width, work, scalars(pair_sums), lanes)
    return unsafe
