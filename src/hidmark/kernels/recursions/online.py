"""The filter a row at a time, and the fixed-lag smoother. A step is that of `extended`, so nothing underflows.

The filter leaves a *trace*, with a row for each step: the filtered weights as (mantissa, exponent) pairs, the filtered
probabilities, the log predicted weights, and the step's log-likelihood.

The smoother keeps each step's *shares*: for every arc, the probability of its source given its target and the rows
so far. They carry probabilities one step back. With a long lag it multiplies them up as a queue made of two stacks
does, so that a row costs the same at any lag.
"""

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.kernels.recursions.extended import Graph, arc_term, predict_state
from hidmark.kernels.recursions.pieces import LOWEST
from hidmark.kernels.simd.elementary import LN2, frexp, log, power_of_two, split_exp
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import fma, maximum, splat

_ONE = (0,)
#: Where the parts of a trace's row begin, in multiples of the number of states.
PROBS, PREDICTED, GAIN = 2, 3, 4
#: A window's counters: its oldest step, the newest in the older stack, one past the newest, and the rows that wait.
OLDEST, SPLIT, END, WAITING = range(4)
# Products of smaller probabilities would be subnormal, which is slow.
_NEGLIGIBLE = 1e-150


@inline
def _update(row: Pointer, log_density: Pointer, emission_of: IntArray) -> float:
    """Turn the predicted weights in a trace's row into filtered ones. Return the step's log-likelihood."""
    n, total = len(emission_of), splat(0.0, _ONE)
    top = blind_top = splat(LOWEST, _ONE)
    for state in range(n):
        top = maximum(row[2 * state + 1] + split_exp(log_density[emission_of[state], 0])[1], top)
        blind_top = maximum(row[2 * state + 1], blind_top)
    is_possible = top[0] > LOWEST
    top = top if is_possible else blind_top
    for state in range(n):
        mantissa, exponent = split_exp(log_density[emission_of[state], 0] if is_possible else splat(0.0, _ONE))
        row[2 * state] *= mantissa
        row[2 * state + 1] = row[2 * state + 1] + exponent - top
        row[PROBS * n + state] = weight = row[2 * state] * power_of_two(row[2 * state + 1])
        total += weight
    inverse = 1.0 / maximum(total, _NEGLIGIBLE)
    for state in range(n):
        row[PROBS * n + state] *= inverse
        row[2 * state] *= inverse
    return fma(top, LN2, log(total))[0] if is_possible else -np.inf


@kernel
def filter_rows(
    offsets: IntArray,
    sources: IntArray,
    mantissas: FloatArray,
    exponents: FloatArray,
    emission_of: IntArray,
    start: FloatArray,
    opens: BoolArray,
    log_density: FloatArray,
    earlier: FloatArray,
    trace: FloatArray,
) -> float:
    """Fill `trace`, going on from the last row of the trace `earlier`. Return the sum of the log-likelihoods.

    A row that `opens` a sequence takes the `start` pairs. One that is impossible gets -inf, and is taken as missing.
    The arcs' weights are (arcs, rows), or (arcs, 1) for all rows.
    """
    graph, n = Graph(scalars(offsets), scalars(sources), mantissas, exponents, 0), len(emission_of)
    varies, previous, score = mantissas.shape[1] > 1, at(vectors(earlier, _ONE), len(earlier) - 1, 0), 0.0
    for t in range(len(trace)):
        row = at(vectors(trace, _ONE), t, 0)
        for state in range(n):
            if opens[t]:
                total, exponent = vectors(start, _ONE)[2 * state], vectors(start, _ONE)[2 * state + 1]
            else:
                total, exponent = predict_state(graph, previous, state, t * varies, _ONE)
            row[2 * state], carry = frexp(total)
            row[2 * state + 1] = exponent + carry
            row[PREDICTED * n + state] = fma(exponent, LN2, log(total))
        row[GAIN * n] = gain = _update(row, at(vectors(log_density, _ONE), 0, t), emission_of)
        previous, score = row, score + gain
    return score


@inline
def _write_shares(graph: Graph, previous: Pointer, n: int, t: int, shares: Pointer) -> None:
    for state in range(n):
        total, top = predict_state(graph, previous, state, t, _ONE)
        for arc in range(graph.offsets[state], graph.offsets[state + 1]):
            share = (arc_term(graph, previous, arc, t, top, _ONE) / total)[0]
            shares[arc] = share if share > _NEGLIGIBLE else 0.0


@inline
def _carry(
    offsets: IntArray, sources: IntArray, shares: Pointer, given: Pointer, out: Pointer, width: int, back: bool
) -> None:
    """Multiply an (N, width) matrix by one step's shares: from targets `back` to sources, or the other way."""
    n = len(offsets) - 1
    for cell in range(n * width):
        out[cell] = 0.0
    for state in range(n):
        for arc in range(scalars(offsets)[state], scalars(offsets)[state + 1]):
            source, share = scalars(sources)[arc], shares[arc]
            into, out_of = (source * width, state * width) if back else (state * width, source * width)
            for k in range(width):
                out[into + k] += share * given[out_of + k]
    for cell in range(n * width):
        out[cell] = out[cell] if out[cell] > _NEGLIGIBLE else 0.0


@inline
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def _set_identity(matrix: Pointer, n: int) -> None:
    for i in range(n):
        for j in range(n):
            matrix[i * n + j] = i == j


@inline
def _through_stacks(
    offsets: IntArray, sources: IntArray, shares: FloatArray, products: FloatArray, places: IntArray, probs: Pointer
) -> None:
    """Carry the newest step's `probs` back to the oldest.

    `products[p]` carries them from the split to step p. Its last matrix carries them from the newest to the split.
    """
    n, stack = len(offsets) - 1, scalars(products)
    newer, spare = at(stack, len(products) - 1, 0), at(stack, len(products) - 2, 0)
    if places[OLDEST] > places[SPLIT]:
        places[SPLIT] = places[END] - 1
        _set_identity(newer, n)
        _set_identity(at(stack, places[SPLIT], 0), n)
        for step in range(places[SPLIT], places[OLDEST], -1):
            own = at(scalars(shares), step, 0)
            _carry(offsets, sources, own, at(stack, step, 0), at(stack, step - 1, 0), n, True)
    older = restride(at(stack, places[OLDEST], 0), n)
    for middle in range(n):
        spare[middle] = 0.0
    for state in range(n):
        for middle in range(n):
            spare[middle] += probs[state] * newer[state * n + middle]
    for state in range(n):
        total = 0.0
        for middle in range(n):
            total += older[state, middle] * spare[middle]
        probs[state] = total


@kernel
def smooth_rows(
    offsets: IntArray,
    sources: IntArray,
    mantissas: FloatArray,
    exponents: FloatArray,
    earlier: FloatArray,
    trace: FloatArray,
    asks: BoolArray,
    lag: int,
    places: IntArray,
    shares: FloatArray,
    waits: BoolArray,
    products: FloatArray,
    answers: FloatArray,
) -> int:
    """Add the steps of `trace` to the window, which has room. Return how many `answers` came due.

    Only steps that `asks` marks get an answer, or count towards the lag.
    `products` may be empty, where stepping back is cheaper. The last row of `answers` is working memory.
    """
    graph, n = Graph(scalars(offsets), scalars(sources), mantissas, exponents, 0), len(offsets) - 1
    previous, varies, count = at(vectors(earlier, _ONE), len(earlier) - 1, 0), mantissas.shape[1] > 1, 0
    newer, spare = at(scalars(products), len(products) - 1, 0), at(scalars(products), len(products) - 2, 0)
    work = at(scalars(answers), len(answers) - 1, 0)
    for t in range(len(trace)):
        own = at(scalars(shares), places[END], 0)
        _write_shares(graph, previous, n, t * varies, own)
        previous, waits[places[END]] = at(vectors(trace, _ONE), t, 0), asks[t]
        places[END] += 1
        places[WAITING] += asks[t]
        if len(products):
            _carry(offsets, sources, own, newer, spare, n, False)
            _copy(spare, newer, n * n)
        if places[WAITING] > lag:
            while not waits[places[OLDEST]]:
                places[OLDEST] += 1
            probs = at(scalars(answers), count, 0)
            _copy(at(scalars(previous), 0, PROBS * n), probs, n)
            if len(products):
                _through_stacks(offsets, sources, shares, products, places, probs)
            for step in range(places[END] - 1, places[END] if len(products) else places[OLDEST], -1):
                _carry(offsets, sources, at(scalars(shares), step, 0), probs, work, 1, True)
                _copy(work, probs, n)
            places[OLDEST] += 1
            places[WAITING] -= 1
            count += 1
    return count


@kernel
def smooth_back(offsets: IntArray, sources: IntArray, shares: FloatArray, probs: FloatArray) -> None:
    """Fill (steps, N) `probs` backwards from their last row."""
    out = scalars(probs)
    for step in range(len(probs) - 1, 0, -1):
        own = at(scalars(shares), step, 0)
        _carry(offsets, sources, own, at(out, step, 0), at(out, step - 1, 0), 1, True)
