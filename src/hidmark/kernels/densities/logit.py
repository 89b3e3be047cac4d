"""Multinomial logits, and the sums over rows that a Newton step needs.

`z` is a (K, rows) block of terms whose first row stands for a 1. G groups each choose among M options by (G, M, K)
coefficients, and a block of their probabilities or counts has option m of group g in row m * G + g.
"""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import REGISTER, ROWS, STEPS_IN_CACHE, add_inner_products
from hidmark.kernels.simd.elementary import exp, log
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, fma, maximum, minimum, splat, sum_lanes, where

#: A row of scratch holds this many numbers, so that rows do not evict each other.
SCRATCH_WIDTH = STEPS_IN_CACHE * REGISTER + 8
#: Products of terms are formed this many at a time: one tile of `add_inner_products`.
PAIRS_AT_ONCE = 4
#: Up to these, odds need no shift, and no probability is subnormal.
_LARGEST_LOG_ODDS = 100.0
_LARGEST_ODDS = math.exp(_LARGEST_LOG_ODDS)
#: Beside larger log-odds than these, the reference option's probability is lost in rounding.
_CERTAIN_LOG_ODDS = 40.0


@inline
def _log_odds(coefficients: Pointer, n_options: int, z: Pointer, size: int, out: Pointer) -> Vector:
    """Fill out[m, 0], and return the largest."""
    best = splat(-np.inf, ROWS)
    for m in range(n_options):
        eta = splat(coefficients[m, 0], ROWS)
        for k in range(1, size):
            eta = fma(z[k, 0], coefficients[m, k], eta)
        out[m, 0], best = eta, maximum(eta, best)
    return best


@inline
def _odds_against(coefficients: Pointer, n_options: int, reference: int, z: Pointer, size: int, out: Pointer) -> Vector:
    """Fill out[m, 0] with the odds against the reference, and return their sum, which is vast if any is inexact."""
    total = out[reference, 0] = splat(1.0, ROWS)
    for m in range(n_options):
        if m != reference:
            eta = splat(coefficients[m, 0] - coefficients[reference, 0], ROWS)
            for k in range(1, size):
                eta = fma(z[k, 0], coefficients[m, k] - coefficients[reference, k], eta)
            out[m, 0] = odds = exp(minimum(eta, _LARGEST_LOG_ODDS + 1))
            total += odds
    return total


@inline
def _softmax(
    coefficients: Pointer, n_options: int, reference: int, z: Pointer, size: int, as_logs: bool, out: Pointer
) -> None:
    """Fill out[m, 0] with each option's probability."""
    total = _odds_against(coefficients, n_options, reference, z, size, out)
    if as_logs or any_lane(total > _LARGEST_ODDS):
        best, total = _log_odds(coefficients, n_options, z, size, out), splat(0.0, ROWS)
        for m in range(n_options):
            shifted = out[m, 0] - best
            weight = exp(shifted)
            out[m, 0], total = shifted if as_logs else weight, total + weight
    factor = log(total) if as_logs else 1.0 / total
    for m in range(n_options):
        out[m, 0] = out[m, 0] - factor if as_logs else out[m, 0] * factor


@kernel
def softmax(coefficients: FloatArray, references: IntArray, z: FloatArray, as_logs: bool, out: FloatArray) -> None:
    n_groups, n_options, size = coefficients.shape
    for group in range(n_groups):
        table = at(scalars(coefficients), group * n_options, 0)
        for chunk in range(z.shape[1] // ROWS):
            own = restride(at(vectors(out, ROWS), group, chunk), n_groups * z.shape[1])
            _softmax(table, n_options, references[group], at(vectors(z, ROWS), 0, chunk), size, as_logs, own)


@kernel
def logit_log_density(coefficients: FloatArray, block: FloatArray, scratch: FloatArray, out: FloatArray) -> None:
    """The (G, M - 1, K) coefficients are against option 0. `scratch` is (M - 1, ROWS).

    The block's first row has the option that was chosen, or NaN, which gives 0.
    """
    n_groups, n_others, size = coefficients.shape
    etas = vectors(scratch, ROWS)
    for chunk in range(block.shape[1] // ROWS):
        terms = at(vectors(block, ROWS), 0, chunk)
        for group in range(n_groups):
            best = _log_odds(at(scalars(coefficients), group * n_others, 0), n_others, terms, size, etas)
            shift = where(best > _CERTAIN_LOG_ODDS, best, 0.0)
            total, chosen = where(best > _CERTAIN_LOG_ODDS, 0.0, 1.0), -shift
            for m in range(n_others):
                total += exp(etas[m, 0] - shift)
                chosen = where(terms[0] == m + 1, etas[m, 0] - shift, chosen)
            vectors(out, ROWS)[group, chunk] = where(terms[0] == terms[0], minimum(chosen - log(total), 0.0), 0.0)


@kernel
def centre_terms(block: FloatArray, box: FloatArray, z: FloatArray) -> None:
    """Fill (3, K) `box` with each term's lowest, mean and highest value, and `z` with the terms less their means.

    A row whose response, in the block's first row, is missing becomes zeros.
    """
    x, out, chunks = vectors(block, REGISTER), vectors(z, REGISTER), block.shape[1] // REGISTER
    count = splat(0.0, REGISTER)
    for t in range(chunks):
        out[0, t] = seen = where(x[0, t] == x[0, t], 1.0, 0.0)
        count += seen
    box[:, 0] = 0.0
    for k in range(1, len(block)):
        total, above = splat(0.0, REGISTER), splat(-np.inf, REGISTER)
        below = above
        for t in range(chunks):
            total += where(out[0, t] > 0, x[k, t], 0.0)
            above, below = maximum(x[k, t], above), maximum(-x[k, t], below)
        box[0, k], box[1, k], box[2, k] = np.inf, sum_lanes(total) / max(sum_lanes(count), 1.0), -np.inf
        for lane in range(REGISTER):
            box[0, k], box[2, k] = min(box[0, k], -below[lane]), max(box[2, k], above[lane])
        for t in range(chunks):
            out[k, t] = where(out[0, t] > 0, x[k, t] - box[1, k], 0.0)


@inline
def _add_products(
    weights: Pointer, count: int, z: Pointer, size: int, steps: int, pairs: Pointer, out: Pointer
) -> None:
    """out[w, p] += the sum of weights[w] * z[k] * z[j], where p counts the pairs with j <= k."""
    place = 0
    for k in range(size):
        for j in range(k + 1):
            held = place % PAIRS_AT_ONCE
            for t in range(steps):
                pairs[held, t] = z[k, t] * z[j, t]
            place += 1
            if held == PAIRS_AT_ONCE - 1 or j == size - 1:
                add_inner_products(weights, count, pairs, held + 1, steps, 1, at(out, 0, place - held - 1))


@kernel
def weighted_products(weights: FloatArray, z: FloatArray, scratch: FloatArray, out: FloatArray) -> None:
    """Add to (W, pairs) `out` the lower triangle of z z', summed by each of the (W, rows) weights."""
    chunks = z.shape[1] // REGISTER
    for first in range(0, chunks, STEPS_IN_CACHE):
        own, terms = at(vectors(weights, REGISTER), 0, first), at(vectors(z, REGISTER), 0, first)
        steps = min(STEPS_IN_CACHE, chunks - first)
        _add_products(own, len(weights), terms, len(z), steps, vectors(scratch, REGISTER), scalars(out))


@inline
def _residuals_and_curvatures(
    counts: Pointer, probs: Pointer, n_options: int, reference: int, steps: int, residuals: Pointer, out: Pointer
) -> None:
    """Fill M rows of counts less their expectations, and `out` with their covariance, but the reference's."""
    for t in range(steps):
        total, place = counts[0, t], 0
        for m in range(1, n_options):
            total += counts[m, t]
        for m in range(n_options):
            expected = total * probs[m, t]
            residuals[m, t] = counts[m, t] - expected
            if m != reference:
                for other in range(m):
                    if other != reference:
                        out[place, t] = -expected * probs[other, t]
                        place += 1
                out[place, t] = fma(-expected, probs[m, t], expected)
                place += 1


@inline
def _add_sums(rows: Pointer, count: int, steps: int, out: Pointer) -> None:
    for row in range(count):
        total = splat(0.0, REGISTER)
        for t in range(steps):
            total += rows[row, t]
        out[row] += sum_lanes(total)


@kernel
def logit_sums(
    z: FloatArray,
    counts: FloatArray,
    probs: FloatArray,
    references: IntArray,
    scratch: FloatArray,
    totals: FloatArray,
    gradient: FloatArray,
    information: FloatArray,
) -> None:
    """Add to the (G, M) counts, the (G, M, K) gradient and the (G, pairs of options, of terms) negative Hessian.

    `scratch` has PAIRS_AT_ONCE rows; then, for each of the groups to take together, one for each option and pair.
    """
    (n_groups, n_options, size), n_pairs = gradient.shape, information.shape[1]
    chunks, stride, pairs = z.shape[1] // REGISTER, n_groups * z.shape[1], vectors(scratch, REGISTER)
    together = (len(scratch) - PAIRS_AT_ONCE) // (n_options + n_pairs)
    residuals, curvatures = at(pairs, PAIRS_AT_ONCE, 0), at(pairs, PAIRS_AT_ONCE + together * n_options, 0)
    for first in range(0, chunks, STEPS_IN_CACHE):
        terms, steps = at(vectors(z, REGISTER), 0, first), min(STEPS_IN_CACHE, chunks - first)
        for lead in range(0, n_groups, together):
            count = min(together, n_groups - lead)
            for k in range(count):
                seen = restride(at(vectors(counts, REGISTER), lead + k, first), stride)
                expected = restride(at(vectors(probs, REGISTER), lead + k, first), stride)
                own, bends = at(residuals, k * n_options, 0), at(curvatures, k * n_pairs, 0)
                _residuals_and_curvatures(seen, expected, n_options, references[lead + k], steps, own, bends)
                _add_sums(seen, n_options, steps, at(scalars(totals), lead + k, 0))
            slopes, squares = at(scalars(gradient), lead * n_options, 0), at(scalars(information), lead * n_pairs, 0)
            add_inner_products(residuals, count * n_options, terms, size, steps, 1, slopes)
            _add_products(curvatures, count * n_pairs, terms, size, steps, pairs, squares)


@inline
def _count_choices(y: Pointer, weights: Pointer, probs: Pointer, n_options: int, steps: int, counts: Pointer) -> float:
    """Give each row's weight to the option that it chose. Return the weight of the choices that were certain."""
    certain = splat(0.0, REGISTER)
    for m in range(n_options):
        for t in range(steps):
            counts[m, t] = count = where(y[t] == m, weights[t], 0.0)
            certain += where(probs[m, t] == 1.0, count, 0.0)
    return sum_lanes(certain)


@kernel
def choice_sums(
    coefficients: FloatArray,
    y: FloatArray,
    z: FloatArray,
    weights: FloatArray,
    choices: FloatArray,
    scratch: FloatArray,
    certain: FloatArray,
    gradient: FloatArray,
    information: FloatArray,
) -> None:
    """`logit_sums`, where each row chose the option `y` and has (G, rows) `weights`. The reference is option 0.

    Probabilities and counts never leave the cache: `choices` is (2 * M, SCRATCH_WIDTH) memory for them.
    """
    (n_groups, n_options, size), n_pairs = gradient.shape, information.shape[1]
    chunks, pairs = z.shape[1] // REGISTER, vectors(scratch, REGISTER)
    together = (len(scratch) - PAIRS_AT_ONCE) // (n_options + n_pairs)
    residuals, curvatures = at(pairs, PAIRS_AT_ONCE, 0), at(pairs, PAIRS_AT_ONCE + together * n_options, 0)
    probs, counts = vectors(choices, REGISTER), at(vectors(choices, REGISTER), n_options, 0)
    for first in range(0, chunks, STEPS_IN_CACHE):
        terms, steps = at(vectors(z, REGISTER), 0, first), min(STEPS_IN_CACHE, chunks - first)
        chosen = at(vectors(y, REGISTER), 0, first)
        for lead in range(0, n_groups, together):
            count = min(together, n_groups - lead)
            for k in range(count):
                table = at(scalars(coefficients), (lead + k) * n_options, 0)
                for t in range(steps * REGISTER // ROWS):
                    some = at(vectors(terms, ROWS), 0, t)
                    _softmax(table, n_options, ZERO, some, size, False, at(vectors(probs, ROWS), 0, t))
                weight = at(vectors(weights, REGISTER), lead + k, first)
                certain[lead + k] += _count_choices(chosen, weight, probs, n_options, steps, counts)
                own, bends = at(residuals, k * n_options, 0), at(curvatures, k * n_pairs, 0)
                _residuals_and_curvatures(counts, probs, n_options, ZERO, steps, own, bends)
            slopes, squares = at(scalars(gradient), lead * n_options, 0), at(scalars(information), lead * n_pairs, 0)
            add_inner_products(residuals, count * n_options, terms, size, steps, 1, slopes)
            _add_products(curvatures, count * n_pairs, terms, size, steps, pairs, squares)
