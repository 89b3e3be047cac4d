"""Forward-backward on a dense matrix with one scale factor for all states: the fast route.

Scaling drops densities under 1e-152 of the best, and a dropped state might win later. It cannot while every
state's predicted probability stays above SAFE_PREDICTION: what was dropped is then under 1e-30 of each prediction.
A step whose unscaled predictions are well above that needs neither the check nor a new scale. A group that fails
the check is left to `extended`.
"""

from typing import NamedTuple

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import REGISTER, ROWS, Weighing, add_inner_products, add_outer_products, sum_product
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
from hidmark.kernels.recursions.row_weights import RowWeights, clear_uses, keep_uses, weights_at
from hidmark.kernels.simd.elementary import LN2, exp, frexp, log, power_of_two
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, put_rows, restride, scalars, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, any_lane, fma, maximum, minimum, splat, sum_lanes, where

SAFE_PREDICTION = 1e-60
#: Densities that are given as they are, and not as logs, must be 0 or lie between this and 1.
LEAST_DENSITY = 1e-100
# Between two scalings, the predictions stay above the first, and their sum below the second.
_FLOOR, _CEILING = 1e-35, 1e10
# Rows of the scratch array. The last ones hold a chunk's shifts.
_MESSAGE, _FLOORS, _LAST, _LAST_PREDICTED, _LAST_GAMMA, _SHIFTS = range(6)
SCRATCH_ROWS = _SHIFTS + ROWS // 8


def lattice_shape(n_states: int, steps: int, width: int, mode: int) -> tuple[int, int, int]:
    """Rows have room for whole tiles, in an odd number of vectors so that they do not evict each other."""
    return 2, ROWS // width + (0 if mode == SCORE else steps + ROWS // width), (-(-n_states // 4) * 4 + 1) * width


class _Lattices(NamedTuple):
    """Step t is in row `(lead + t) & wrap`, so that the block's chunks of ROWS fill whole runs of rows."""

    alphas: Pointer
    densities: Pointer
    lead: int
    wrap: int


@inline
def _load_chunk(group: Group, t: int, are_logs: bool, densities: Pointer, shifts: Pointer) -> None:
    """Write a chunk's densities from step `t` on, each step's divided by its best, and the logs of those.

    Taking several steps at once keeps the exponentials, whose chains are long, out of the recursion's way.
    """
    source, best = vectors(at(group.log_density, 0, t), ROWS), splat(LOWEST if are_logs else 0.0, ROWS)
    for state in range(group.n_states if are_logs else 0):
        best = maximum(source[group.emission_of[state], 0], best)
    for state in range(group.n_states):
        value = source[group.emission_of[state], 0]
        put_rows(at(densities, 0, state), exp(value - best) if are_logs else value)
    # Tiles read past the last state, and stray bits there might be slow subnormal numbers.
    for state in range(group.n_states, ((group.n_states + 3) & -4) + (len(group.last_step) < REGISTER)):
        put_rows(at(densities, 0, state), splat(0.0, ROWS))
    vectors(shifts, ROWS)[0] = best


@inline
def _predict_by_row(alpha: Pointer, weights: Pointer, n: int, into: Weighing) -> bool:
    """As `sum_product`, where `weights[target * n + source, 0]` has each lane's own matrix."""
    least = most = splat(1.0, alpha[0])
    for target in range(n):
        total = alpha[0] * weights[target * n, 0]
        for source in range(1, n):
            total = fma(alpha[source], weights[target * n + source, 0], total)
        into.sums[target], into.products[target] = total, total * into.factors[target]
        least, most = minimum(total, least), maximum(total, most)
    return any_lane((least < _FLOOR) | (most > _CEILING))


@inline
def _back_by_row(alpha: Pointer, weights: Pointer, density: Pointer, n: int, beta: Pointer, flows: Pointer) -> None:
    """One step of beta, and the expected use of each arc in it. `alpha` is that of the row before."""
    for source in range(n):
        total, before = splat(0.0, alpha[0]), alpha[source]
        for target in range(n):
            term = weights[target * n + source, 0] * density[target]
            flows[target * n + source, 0] = before * term
            total += term
        beta[source] = total


@inline
def _rescale(previous: Pointer, n: int, step: Weighing) -> tuple[Vector, Vector]:
    """Divide a step by the power of two in the sum of the one before. Return it, and the least prediction."""
    total, least = previous[0], step.sums[0]
    for state in range(1, n):
        total += previous[state]
        least = minimum(step.sums[state], least)
    exponent = frexp(maximum(total, 1e-300))[1]
    inverse = power_of_two(-exponent)
    for state in range(n):
        step.factors[state] = density = step.factors[state] * inverse
        step.products[state] = density * step.sums[state]
    return exponent, least * inverse


@inline
def _forward(
    group: Group,
    matrix: Pointer,
    growth: float,
    by_row: RowWeights | None,
    offset: int,
    are_logs: bool,
    lattices: _Lattices,
    scratch: Pointer,
    lanes: Lanes,
) -> tuple[Vector, bool]:
    """Fill the lattices, given the first row's log weights in _LAST. Return the log scales, and whether all are safe.

    The densities end up scaled, so that alpha = density * predicted. A last row is kept in log space: the end
    weights, or the next piece, may need a state that is dropped.
    """
    n, chunk, predicted, shifts = group.n_states, ROWS // len(lanes), at(scratch, _MESSAGE, 0), at(scratch, _SHIFTS, 0)
    zero, one = splat(0.0, lanes), splat(1.0, lanes)
    shift, power, lowest, reach = splat(LOWEST, lanes), zero, one, 1.0
    last_shift, last_power, last_lowest, last_inverse = zero, zero, one, one
    alpha = at(lattices.alphas, lattices.lead, 0)
    for state in range(n):
        scratch[_LAST_PREDICTED, state] = one
        shift = maximum(scratch[_LAST, state], shift)
    for state in range(n):
        alpha[state] = exp(scratch[_LAST, state] - shift)
    for t in range(group.steps):
        row, place = (lattices.lead + t) & lattices.wrap, (lattices.lead + t) & (chunk - 1)
        if place == 0 or t == 0:
            _load_chunk(group, t - place, are_logs, at(lattices.densities, row - place, 0), shifts)
            if t == 0:
                continue
        previous, alpha = alpha, at(lattices.alphas, row, 0)
        step = Weighing(predicted, at(lattices.densities, row, 0), alpha, at(scratch, _FLOORS, 0))
        if by_row is None:
            low = sum_product(restride(previous, len(lanes)), matrix, n, n, step, lanes)
        else:
            low = _predict_by_row(previous, weights_at(by_row, offset + t, lanes), n, step)
        ending, reach = group.last_step == t, reach * growth
        if low or reach > _CEILING or any_lane(ending):
            exponent, least = _rescale(previous, n, step)
            power, lowest, reach = power + exponent, minimum(least, lowest), growth
            last_shift, last_power = where(ending, shift, last_shift), where(ending, power, last_power)
            last_lowest = where(ending, lowest, last_lowest)
            last_inverse = where(ending, power_of_two(-exponent), last_inverse)
            for state in range(n if any_lane(ending) else 0):
                density = group.log_density[group.emission_of[state], t]
                scratch[_LAST, state] = where(ending, density, scratch[_LAST, state])
                scratch[_LAST_PREDICTED, state] = where(ending, predicted[state], scratch[_LAST_PREDICTED, state])
        shift += shifts[place]
    best = _add_last_predictions(group, are_logs, last_inverse, scratch)
    return last_shift + best + last_power * LN2, not any_lane(last_lowest < SAFE_PREDICTION)


@inline
def _add_last_predictions(group: Group, are_logs: bool, inverse: Vector, scratch: Pointer) -> Vector:
    """Turn the last rows' densities into log weights, less the best log-density, which is returned."""
    best, are_plain = splat(LOWEST, inverse), group.last_step > (group.steps if are_logs else 0)
    for state in range(group.n_states):
        best = maximum(where(are_plain, 0.0, scratch[_LAST, state]), best)
    for state in range(group.n_states):
        density, weight = scratch[_LAST, state], scratch[_LAST_PREDICTED, state] * inverse
        scratch[_LAST, state] = where(are_plain, 0.0, density - best) + log(where(are_plain, density, 1.0) * weight)
    return best


@inline
def _backward(
    group: Group,
    transposed: Pointer,
    by_row: RowWeights | None,
    offset: int,
    alphas: Pointer,
    densities: Pointer,
    scratch: Pointer,
    out: Pointer,
    lanes: Lanes,
) -> None:
    """Write the posterior to `out`, and multiply `densities` by beta. Past its piece's end, a lane holds zeros."""
    n, beta = group.n_states, at(scratch, _MESSAGE, 0)
    for t in range(group.steps - 1, -1, -1):
        density, later, ending = at(densities, t, 0), at(densities, t + 1, 0), group.last_step == t
        if t == group.steps - 1:
            for state in range(n):
                beta[state] = density[state] = 0.0
        elif by_row is None:
            sum_product(restride(later, len(lanes)), transposed, n, n, Weighing(beta, density, density, beta), lanes)
        else:
            weights = weights_at(by_row, offset + t + 1, lanes)
            _back_by_row(at(alphas, t, 0), weights, later, n, beta, at(weights, n * n, 0))
            keep_uses(by_row, n * n, offset + t + 1)
            for state in range(n):
                density[state] *= beta[state]
        for state in range(n):
            out[state, t] = alphas[t, state] * beta[state]
        for state in range(n if any_lane(ending) else 0):
            gamma = scratch[_LAST_GAMMA, state]
            out[state, t] = where(ending, gamma, out[state, t])
            density[state] = where(ending, gamma / scratch[_LAST_PREDICTED, state], density[state])
    if by_row is not None:
        clear_uses(by_row, n * n, offset, lanes)


@inline
def _add_pairs(
    group: Group, earlier: Pointer, later: Pointer, spacing: int, scratch: Pointer, sums: Pointer, lanes: Lanes
) -> None:
    """sums[i, j] += the sum over steps and lanes of earlier[t, i] * later[t, j]."""
    n, moves = group.n_states, group.steps - 1
    if len(lanes) < REGISTER:
        add_outer_products(earlier, later, n, moves, scratch, sums)
        return
    for part in range(len(lanes) // REGISTER):
        left = restride(at(vectors(earlier, REGISTER), 0, part), len(lanes))
        right = restride(at(vectors(later, REGISTER), 0, part), len(lanes))
        add_inner_products(left, n, right, n, moves, spacing // REGISTER, sums)


@inline
def _normalize(group: Group, alphas: Pointer, out: Pointer) -> None:
    for t in range(group.steps):
        total = alphas[t, 0]
        for state in range(1, group.n_states):
            total += alphas[t, state]
        inverse = 1.0 / total
        for state in range(group.n_states):
            out[state, t] = alphas[t, state] * inverse


@inline
def _largest_row_sum(matrix: Pointer, n: int) -> float:
    largest = 1.0
    for source in range(n):
        total = splat(0.0, 8)
        for part in range(-(-n // 8)):
            total += vectors(matrix, 8)[source, part]
        largest = max(sum_lanes(total), largest)
    return largest


@kernel
def forward_backward(
    matrices: FloatArray,
    by_row: RowWeights | None,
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
    are_logs: bool,
    lanes: Lanes,
) -> int:
    """Run a block's groups, clear `pending` for those that were safe, and return how many were not.

    Parameters
    ----------
    matrices : (2, N, padded) the transition weights and their transpose
    by_row : in their place, weights that differ by row
    log_density : (emissions, rows); unless `are_logs`, the densities themselves, which are then overwritten
    lattices : working memory of `lattice_shape`
    posterior : (N, rows) out, unless scoring; it may be `log_density` itself
    edge_counts : (2, N) expected first and last states are added here
    pair_sums : (N, N) times the transition weights, what is added here is the expected transition counts
    """
    n, width = len(emission_of), len(lanes)
    matrix, work, rows = scalars(matrices), vectors(scratch, lanes), vectors(lattices, lanes)
    growth, chunk = _largest_row_sum(matrix, n if by_row is None else 0), ROWS // width
    for state in range((n + 3) & -4):
        work[_FLOORS, state] = _FLOOR if state < n else 0.0
    offset, unsafe = ZERO, 0
    for index in range(len(groups)):
        group = group_at(groups, index, offset, log_density, emission_of, lanes)
        out = at(vectors(posterior, lanes), 0, offset)
        first, offset = offset, offset + group.steps
        both = _Lattices(rows, at(rows, lattices.shape[1], 0), first & (chunk - 1), chunk - 1 if mode == SCORE else -1)
        alphas, densities = at(both.alphas, both.lead, 0), at(both.densities, both.lead, 0)
        for emission in range(0 if are_logs else len(log_density)):
            group.log_density[emission, 0] = log(group.log_density[emission, 0])
        open_pieces(group, ends.entry, at(work, _LAST, 0))
        scale, safe = _forward(group, matrix, growth, by_row, first, are_logs, both, work, lanes)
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
            _add_pairs(group, alphas, at(densities, 1, 0), lattices.shape[2], work, scalars(pair_sums), lanes)
    return unsafe
