"""Whole steps of EM in one kernel, for the search on small data, where Python would take most of a step's time.

The rows are dealt end to end into WIDTH pieces, one in each lane. A piece takes the messages that its neighbours
found in the step before, so they settle along with the parameters, and EM's fixed points stay what they are.

A run's `state` is a table of expected counts, then those messages. The table has a row for each of the N states and
one for the start. Its first N columns are moves, and the rest are sums of features. Parameters fill the same table:
probabilities, then the coefficients of the features in a log-density.
"""

import math

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.elementary import LN2, exp, frexp, log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import Vector, fma, maximum, splat, sum_lanes, where

WIDTH = 16
#: A term of the log-density is (kind, size, first feature, the feature that is 1 where its columns are observed,
#: how many of its columns are only conditioned on).
GAUSSIAN, TIED_GAUSSIAN, POISSON, CATEGORICAL, LOGIT = range(5)
#: Added to each row's curvature in a logit, so that Newton's steps stay short where outcomes are nearly certain.
_LEAST_CURVATURE = 0.005
#: A run's `memory` has its latest objectives, the newest first, and then these.
RECENT = 4
TO_GAIN, LONGEST_STEP, STEPS = range(RECENT, RECENT + 3)
#: No count falls by more than this factor in one extrapolation: EM is slow to undo one that is far too small.
_LARGEST_FALL = math.exp(-4)
_PLAIN_STEPS = 4
#: A step is a plain one; or from where the last were heading; or the one after that, which is kept only if it gains.
_PLAIN, _FAR, _LANDING = range(3)
# Relative to a row's best, smaller densities change nothing, and their products would be subnormal.
_LOWEST_LOG_DENSITY = -100.0
_TINY = 1e-300
_LOG_TWO_PI = math.log(2 * math.pi)


@inline
def left_to_gain(gain: float, previous: float, noise: float) -> float:
    """The last gain and all those still to come, if they keep shrinking at its rate."""
    if abs(gain) <= noise:
        return 0.0
    if not previous > gain:
        return math.inf
    return gain * previous / (previous - gain) if gain > 0 else -gain


@inline
def _gaussian(sums: Pointer, term: Pointer, n: int, state: int, floors: Pointer, rows: Pointer, out: Pointer) -> None:
    """The features are the products z[i] * z[j], j <= i, of z = (1, x).

    Eliminating on their means, beside an identity matrix, regresses each column on those before it. A pivot is the
    variance that is left, and the right half of its row gives the residual.
    """
    size, first, seen = term[1] + 1, term[2] - 1, term[3]
    weight = sums[state, seen] + _TINY
    for i in range(size):
        for j in range(i + 1):
            xi, xj, product = first + i * (i + 1) // 2, first + j * (j + 1) // 2, first + i * (i + 1) // 2 + j
            mean = sums[state, product] / weight if i else 1.0
            if j and term[0] == TIED_GAUSSIAN:
                scatter, total = 0.0, _TINY
                for k in range(n):
                    scatter += sums[k, product] - sums[k, xi] * sums[k, xj] / (sums[k, seen] + _TINY)
                    total += sums[k, seen]
                mean = scatter / total + (sums[state, xi] / weight) * (sums[state, xj] / weight)
            rows[i, j] = rows[j, i] = mean
            rows[i, size + j] = rows[j, size + i] = 0.0 if i > j else 1.0
    for k in range(1, size):
        for i in range(k, size):
            factor = rows[i, k - 1] / rows[k - 1, k - 1]
            for j in range(k, size + k):
                rows[i, j] -= factor * rows[k - 1, j]
        floor = floors[first + k * (k + 1) // 2]
        rows[k, k] = variance = rows[k, k] if rows[k, k] > floor else floor
        if k <= term[4]:
            continue
        out[state, seen] -= 0.5 * (math.log(variance) + _LOG_TWO_PI)
        for i in range(k + 1):
            for j in range(i + 1):
                square = rows[k, size + i] * rows[k, size + j] / variance
                out[state, first + i * (i + 1) // 2 + j if i else seen] -= square if i > j else 0.5 * square


@inline
def _logit(sums: Pointer, size: int, rows: Pointer, out: Pointer) -> None:
    """A step of iteratively reweighted least squares.

    The features are (y - 1/2) * z[i], and then z[i] * z[j] / 4 for j <= i, of z = (1, x). Their sums are the normal
    equations at coefficients of zero, and `_reweigh` gives those at any others.
    """
    for i in range(size):
        for j in range(i + 1):
            rows[i, j] = rows[j, i] = sums[size + i * (i + 1) // 2 + j]
        rows[i, i], rows[i, size] = rows[i, i] * (1 + 1e-9) + 1e-6, sums[i]
    for k in range(size):
        for i in range(size):
            factor = rows[i, k] / rows[k, k] if i != k else 0.0
            for j in range(k, size + 1):
                rows[i, j] -= factor * rows[k, j]
    for i in range(size):
        out[i] = rows[i, size] / rows[i, i]


@inline
def _log_odds(coefficients: Pointer, size: int, features: Pointer) -> Vector:
    eta = splat(0.0, WIDTH)
    for i in range(size):
        eta = fma(features[size + i * (i + 1) // 2], 4 * coefficients[i], eta)
    return eta


@inline
def _reweigh(coefficients: Pointer, size: int, features: Pointer, gamma: Vector, sums: Pointer) -> None:
    """Add what a logit's sums lack of those at these coefficients."""
    eta = _log_odds(coefficients, size, features)
    odds = exp(-maximum(eta, -eta))
    share = 1.0 / (1.0 + odds)
    weight = fma(odds * share, share, _LEAST_CURVATURE)
    change = 4 * gamma * (weight * eta + where(eta > 0.0, 0.5 - share, share - 0.5))
    for i in range(size):
        sums[i] = fma(features[size + i * (i + 1) // 2], change, sums[i])
    change = gamma * (4 * weight - 1.0)
    for cell in range(size, size * (size + 3) // 2):
        sums[cell] = fma(features[cell], change, sums[cell])


@inline
def _proportions(counts: Pointer, size: int, least: float, out: Pointer) -> None:
    total = 0.0
    for k in range(size):
        out[k] = counts[k] if counts[k] > least else least
        total += out[k]
    for k in range(size):
        out[k] /= total


@inline
def _maximize(
    counts: Pointer,
    n: int,
    n_features: int,
    terms: IntArray,
    logits: IntArray | None,
    floors: Pointer,
    least: float,
    rows: Pointer,
    out: Pointer,
) -> None:
    """The M-step. A lone categorical term is left as probabilities, which spares the E-step its exponentials."""
    for state in range(n + 1):
        _proportions(at(counts, state, 0), n, least, at(out, state, 0))
    sums, coefficients = at(counts, 0, n), at(out, 0, n)
    for state in range(n):
        for feature in range(n_features):
            coefficients[state, feature] = 0.0
        for index in range(len(terms)):
            term = at(scalars(terms), index, 0)
            kind, size, first, seen = term[0], term[1], term[2], term[3]
            if kind == POISSON:
                rate = (sums[state, first] + least) / (sums[state, seen] + least)
                coefficients[state, first] = math.log(rate)
                coefficients[state, seen] -= rate
            elif kind == CATEGORICAL:
                _proportions(at(sums, state, first), size, least, at(coefficients, state, first))
                for feature in range(first, first + size if size < n_features else first):
                    coefficients[state, feature] = math.log(coefficients[state, feature])
            elif kind == LOGIT:
                if logits is not None:
                    _logit(at(sums, state, first), size, rows, at(coefficients, state, first))
            else:
                _gaussian(sums, term, n, state, floors, rows, coefficients)


@inline
def _forward(
    parameters: Pointer,
    n: int,
    n_features: int,
    logits: IntArray | None,
    steps: int,
    is_linear: bool,
    rows: Pointer,
    lattice: Pointer,
) -> float:
    """Return the log-likelihood of the pieces, each given the message in the lattice's row -1.

    A row of the lattice gets the filtered probabilities, and then the densities over the row's likelihood.
    """
    product, power, shift = splat(1.0, WIDTH), splat(0.0, WIDTH), splat(0.0, WIDTH)
    for t in range(steps):
        best = splat(-math.inf, WIDTH)
        for state in range(n):
            value = splat(0.0, WIDTH)
            for feature in range(n_features):
                value = fma(rows[t, 2 + feature], parameters[state, n + feature], value)
            if logits is not None:
                for k in range(len(logits)):
                    first = logits[k, 2]
                    eta = _log_odds(at(parameters, state, n + first), logits[k, 1], at(rows, t, 2 + first))
                    size = maximum(eta, -eta)
                    value -= fma(size, 0.5, log(1.0 + exp(-size)))
            lattice[t, n + state] = value
            best = maximum(value, best)
        scale = splat(0.0, WIDTH)
        for state in range(n):
            if is_linear:
                density = where(best > 0.0, lattice[t, n + state], 1.0)
            else:
                density = exp(maximum(lattice[t, n + state] - best, _LOWEST_LOG_DENSITY))
            predicted = splat(0.0, WIDTH)
            for source in range(n):
                predicted = fma(lattice[t - 1, source], parameters[source, state], predicted)
            joint = where(rows[t, 0] > 0.0, parameters[n, state], predicted) * density
            lattice[t, state], lattice[t, n + state] = joint, density
            scale += joint
        inverse = 1.0 / scale
        for cell in range(2 * n):
            lattice[t, cell] *= inverse
        product, exponent = frexp(product * scale)
        power += exponent
        shift += best
    return sum_lanes(log(product) + power * LN2) + (0.0 if is_linear else sum_lanes(shift))


@inline
def _backward(
    parameters: Pointer,
    n: int,
    n_features: int,
    logits: IntArray | None,
    steps: int,
    rows: Pointer,
    lattice: Pointer,
    beta: Pointer,
    sums: Pointer,
) -> None:
    """Turn the filtered probabilities into smoothed ones, and add to each lane's table of `sums`."""
    for t in range(steps - 1, -1, -1):
        is_first = rows[t, 0] > 0.0
        for state in range(n):
            future = where(rows[t, 1] > 0.0, 1.0, beta[state])
            lattice[t, state] = gamma = lattice[t, state] * future
            lattice[t, n + state] = where(is_first, 0.0, lattice[t, n + state] * future)
            sums[n, state] = fma(rows[t, 0], gamma, sums[n, state])
            for feature in range(n_features):
                sums[state, n + feature] = fma(rows[t, 2 + feature], gamma, sums[state, n + feature])
            if logits is not None:
                for k in range(len(logits)):
                    first = logits[k, 2]
                    own = at(parameters, state, n + first)
                    _reweigh(own, logits[k, 1], at(rows, t, 2 + first), gamma, at(sums, state, n + first))
        for source in range(n):
            alpha, total = lattice[t - 1, source], splat(0.0, WIDTH)
            for target in range(n):
                flow = lattice[t, n + target] * parameters[source, target]
                sums[source, target] = fma(alpha, flow, sums[source, target])
                total += flow
            beta[source] = total


@inline
def _expect(
    parameters: Pointer,
    n: int,
    n_features: int,
    logits: IntArray | None,
    is_linear: bool,
    data: FloatArray,
    work: FloatArray,
    lattices: FloatArray,
    counts: Pointer,
) -> float:
    """The E-step: overwrite the `counts` and the messages after them, and return the log-likelihood."""
    steps, rows, lattice = len(data), vectors(data, WIDTH), at(vectors(lattices, WIDTH), 1, 0)
    sums, beta = vectors(work, WIDTH), at(vectors(work, WIDTH), n + 1, 0)
    # Cell p of a message is for the seam before piece p.
    seams = restride(at(counts, n + 1, 0), WIDTH + 1)
    before, after = vectors(seams, WIDTH), vectors(at(seams, 0, 1), WIDTH)
    for state in range(n):
        lattice[-1, state] = before[state, 0]
    total = _forward(parameters, n, n_features, logits, steps, is_linear, rows, lattice)
    scale = splat(_TINY, WIDTH)
    for state in range(n):
        after[state, 0] = lattice[steps - 1, state]
        scale = fma(after[state, 0], after[n + state, 0], scale)
    for cell in range((n + 1) * (n + n_features)):
        sums[cell] = 0.0
    for state in range(n):
        beta[state] = after[n + state, 0] / scale
    _backward(parameters, n, n_features, logits, steps, rows, lattice, beta, sums)
    for cell in range((n + 1) * (n + n_features)):
        counts[cell] = sum_lanes(sums[cell])
    # What each piece gains from its neighbour's new message in place of the old one.
    ratio = rows[0, 0]
    for state in range(n):
        before[n + state, 0] = beta[state]
        ratio = fma(before[state, 0], beta[state], ratio)
    return total + sum_lanes(log(ratio))


@inline
def _step_length(iterates: Pointer, counts: Pointer, size: int, is_signed: Pointer, rows: float) -> float:
    """The first of SQUAREM's lengths (Varadhan and Roland), from two `iterates` and the `counts` after them.

    A count is weighed by its sampling variance; a sum with either sign, by that of a state's usual `rows`.
    """
    pace, bend = 0.0, _TINY
    for cell in range(size):
        step = iterates[1, cell] - iterates[0, cell]
        change = counts[cell] - iterates[1, cell] - step
        weighed = change / (abs(counts[cell]) + (rows if is_signed[cell] else 1e-9))
        pace, bend = pace + step * weighed, bend + change * weighed
    # Coarse values keep rounding error from steering the run.
    return math.exp(round(4 * math.log(abs(pace) / bend + _TINY) / LN2) * (LN2 / 4))


@inline
def _extrapolate(iterates: Pointer, counts: Pointer, size: int, is_signed: Pointer, length: float) -> None:
    """Move the `counts` to where they were heading, and keep them as they were in the third of the `iterates`."""
    for cell in range(size):
        first, second, third = iterates[0, cell], iterates[1, cell], counts[cell]
        far = first + 2 * length * (second - first) + length * length * (third - 2 * second + first)
        counts[cell] = far if far > _LARGEST_FALL * third or is_signed[cell] else _LARGEST_FALL * third
        iterates[2, cell] = third


@kernel
def baum_welch(
    data: FloatArray,
    terms: IntArray,
    logits: IntArray | None,
    floors: FloatArray,
    is_signed: FloatArray,
    least: float,
    start_prior: float,
    noise: float,
    tables: FloatArray,
    work: FloatArray,
    pivots: FloatArray,
    lattices: FloatArray,
    state: FloatArray,
    memory: FloatArray,
    most: int,
    tol: float,
) -> None:
    """Take a run up to `most` steps further, or until no more than `tol` is left to gain.

    Parameters
    ----------
    data : (steps, (2 + F) * WIDTH) for each row: whether it opens a sequence, whether it closes one, its features.
        Padding opens sequences that never close.
    logits : those of the terms whose log-density is not linear in the features; None spares compiling them
    floors : (F,) the least variance of each Gaussian column, at that column's own feature
    is_signed : 1 for each entry of `state` that may be negative
    start_prior : imaginary sequences that begin in each state
    tables : (4, len(state)) working memory; the last row ends with the parameters of the last step
    work, pivots : (N + 2, (N + F) * WIDTH) and (D + 1, 2 * D + 2) working memory
    lattices : (steps + 1, 2 * N * WIDTH) working memory, which ends with the posterior of the last step
    """
    n = len(work) - 2
    n_features, iterates, recent = len(floors), scalars(tables), scalars(memory)
    counts, parameters = (restride(scalars(state), n + n_features), restride(at(iterates, 3, 0), n + n_features))
    is_linear = terms[0, 0] == CATEGORICAL and terms[0, 1] == n_features
    signs, table_size, usual_rows = scalars(is_signed), (n + 1) * (n + n_features), len(data) * WIDTH / n
    # `iterates` has the counts that the last two steps began from, of which `known` lead to the present ones.
    phase, known, length, leap, end = _PLAIN, 0, 1.0, 0.0, recent[STEPS] + most
    while phase != _PLAIN or (recent[STEPS] < end and recent[TO_GAIN] > tol):
        if phase == _PLAIN and known >= 2 and _PLAIN_STEPS <= recent[STEPS] <= end - 2:
            length = _step_length(iterates, counts, table_size, signs, usual_rows)
            length = length if length < recent[LONGEST_STEP] else recent[LONGEST_STEP]
            phase = _FAR if length > 1 else _PLAIN
        if phase == _FAR:
            _extrapolate(iterates, counts, len(state), signs, length)
        else:
            for cell in range(len(state)):
                iterates[0, cell], iterates[1, cell] = iterates[1, cell], counts[cell]
        for target in range(n):
            counts[n, target] += start_prior
        _maximize(counts, n, n_features, terms, logits, scalars(floors), least, scalars(pivots), parameters)
        objective = _expect(parameters, n, n_features, logits, is_linear, data, work, lattices, counts)
        for target in range(n):
            objective += start_prior * math.log(parameters[n, target])
        gain = objective - recent[0]
        recent[STEPS] += 1
        if phase == _FAR:
            phase = _LANDING
            continue
        if phase == _PLAIN:
            # Just after a leap, gains shrink too fast to show how much is left.
            to_gain = left_to_gain(gain, recent[0] - recent[1], noise)
            recent[TO_GAIN], leap, known = leap if 0 < to_gain < leap else to_gain, 0.0, known + 1
        elif gain > 0:
            recent[LONGEST_STEP] = 4 * length if 4 * length > recent[LONGEST_STEP] else recent[LONGEST_STEP]
            phase, leap, known = _PLAIN, objective - recent[2], 1
        else:
            for cell in range(len(state)):
                counts[cell] = iterates[2, cell]
            recent[LONGEST_STEP] = length / 4 if length > 8 else 2.0
            phase, known = _PLAIN, 0
            continue
        recent[3], recent[2], recent[1], recent[0] = recent[2], recent[1], recent[0], objective
