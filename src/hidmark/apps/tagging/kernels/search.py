"""Second-order recursions over each word's shortlist of tags.

All pairs of 17 tags make 5,000 arcs a word, and a shortlist about three. Between sentences stand two words that
can only take the boundary tag, so any number of sentences is one sequence.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import max_lanes
from hidmark.kernels.simd.vector import maximum, operation, splat, where

TAG_LANES = 32
MOST_CANDIDATES = 8
#: A beam narrows in steps of this many nats, so a wider one always keeps what a narrower one does.
_NARROWING = 1.0
_LANE_NUMBERS = np.arange(TAG_LANES, dtype=np.int16)


class Lattice(NamedTuple):
    tags: AnyArray  # (words, 1 + MOST_CANDIDATES) int16: how many candidates, and then their tags in order
    scores: AnyArray  # (words, 1 + MOST_CANDIDATES) float32, beside the tags; the best is 0


def empty_lattice(n: int) -> Lattice:
    return Lattice(np.empty((n, 1 + MOST_CANDIDATES), np.int16), np.empty((n, 1 + MOST_CANDIDATES), np.float32))


class Trigrams(NamedTuple):
    """Pairs of tags that training never saw share a row, which keeps the table small for large tag sets."""

    row_of: AnyArray  # (tags + 1, tags + 1) int32. The last tag is the boundary
    table: AnyArray  # (rows, tags + 1) float32: the weight of each next tag, or its logarithm


@operation(1, returns=lambda _: types.int64)
def _mask_bits(builder: IRBuilder, dtype: types.Type, mask: Value) -> Value:
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))


@inline
def shortlist(
    scores: Pointer, n_tags: int, n_kept: int, beam: float | np.int16, unit: float, lattice: Lattice, t: int
) -> None:
    """List the tags that score within `beam` of the best, in units of `unit` nats. It narrows until they fit.

    The first `n_kept` tags are always listed.
    """
    parts, source = (n_tags + TAG_LANES - 1) // TAG_LANES, vectors(scores, TAG_LANES)
    numbers, top = vectors(_LANE_NUMBERS, TAG_LANES)[0], splat(scores[0], TAG_LANES)
    for part in range(parts):
        top = where(numbers < n_tags - part * TAG_LANES, maximum(source[part], top), top)
    best, tags, out = max_lanes(top), scalars(lattice.tags), scalars(lattice.scores)
    while True:
        count = 0
        for part in range(parts):
            wanted = (source[part] >= best - beam) | (numbers < n_kept - part * TAG_LANES)
            bits = _mask_bits(wanted & (numbers < n_tags - part * TAG_LANES))
            while bits:
                count += 1
                tag = part * TAG_LANES + trailing_zeros(bits)
                tags[t, min(count, MOST_CANDIDATES)] = tag
                out[t, min(count, MOST_CANDIDATES)] = (scores[tag] - best) * unit
                bits &= bits - 1
        if count <= MOST_CANDIDATES or beam <= 0:
            break
        beam = np.int16(beam - _NARROWING / unit)
    tags[t, 0] = min(count, MOST_CANDIDATES)


@inline
def mark_boundary(lattice: Lattice, t: int, n_tags: int) -> None:
    scalars(lattice.tags)[t, 0], scalars(lattice.tags)[t, 1], scalars(lattice.scores)[t, 1] = 1, n_tags, 0.0


@inline
def _viterbi(lattice: Lattice, trigrams: Trigrams, delta: FloatArray, backpointer: AnyArray, path: IntArray) -> None:
    """Viterbi on log weights. A state is a candidate j of the last word with a candidate k of this one.

    Parameters
    ----------
    delta : (2, MOST_CANDIDATES**2) working memory
    backpointer : (words, MOST_CANDIDATES**2) working memory
    """
    tags, scores = scalars(lattice.tags), scalars(lattice.scores)
    row_of, table = scalars(trigrams.row_of), scalars(trigrams.table)
    weights, back = scalars(delta), scalars(backpointer)
    weights[1, 0] = 0.0
    for t in range(2, len(path)):
        if tags[t - 2, 0] + tags[t - 1, 0] + tags[t, 0] == 3:
            weights[t & 1, 0], back[t, 0] = 0.0, 0
            continue
        for j in range(tags[t - 1, 0]):
            for k in range(tags[t, 0]):
                best, winner = -np.inf, 0
                for i in range(tags[t - 2, 0]):
                    arc = table[row_of[tags[t - 2, 1 + i], tags[t - 1, 1 + j]], tags[t, 1 + k]]
                    candidate = weights[~t & 1, i * MOST_CANDIDATES + j] + arc
                    winner = i if candidate > best else winner
                    best = max(candidate, best)
                weights[t & 1, j * MOST_CANDIDATES + k] = best + scores[t, 1 + k]
                back[t, j * MOST_CANDIDATES + k] = winner
    j = k = 0
    for t in range(len(path) - 1, -1, -1):
        scalars(path)[t] = tags[t, 1 + k]
        j, k = back[t, j * MOST_CANDIDATES + k] if t > 1 else 0, j


@kernel
def best_tags(lattice: Lattice, trigrams: Trigrams) -> IntArray:
    n, pairs = len(lattice.tags), MOST_CANDIDATES**2
    path = np.empty(n, np.int64)
    _viterbi(lattice, trigrams, np.empty((2, pairs)), np.empty((n, pairs), np.uint8), path)
    return path


@inline
def _forward_backward(lattice: Lattice, trigrams: Trigrams, least: float, work: FloatArray, out: FloatArray) -> None:
    """States are numbered as in `_viterbi`. `work` has a row of alpha for each word, and then two rows for beta."""
    tags, row_of, table = scalars(lattice.tags), scalars(trigrams.row_of), scalars(trigrams.table)
    n, size, probs = len(out), MOST_CANDIDATES, scalars(out)
    alpha, beta = scalars(work), at(scalars(work), n, 0)
    alpha[1, 0], total = 1.0, 1.0
    for t in range(2, n):
        # Until the way back, `probs` holds the scaled emission weights.
        for k in range(tags[t, 0]):
            probs[t, k] = np.exp(scalars(lattice.scores)[t, 1 + k]) / total
        floor, total = least * total, 0.0
        for j in range(tags[t - 1, 0]):
            vectors(work, MOST_CANDIDATES)[t, j] = 0.0
            for i in range(tags[t - 2, 0]):
                weight = alpha[t - 1, i * size + j]
                if weight <= floor:
                    alpha[t - 1, i * size + j] = 0.0
                    continue
                row = row_of[tags[t - 2, 1 + i], tags[t - 1, 1 + j]]
                for k in range(tags[t, 0]):
                    flow = weight * table[row, tags[t, 1 + k]] * probs[t, k]
                    alpha[t, j * size + k] += flow
                    total += flow
    beta[~n & 1, 0] = 1 / total
    for t in range(n - 1, 1, -1):
        for j in range(tags[t - 1, 0]):
            for i in range(tags[t - 2, 0]):
                row, outflow = row_of[tags[t - 2, 1 + i], tags[t - 1, 1 + j]], 0.0
                for k in range(tags[t, 0] if alpha[t - 1, i * size + j] else 0):
                    outflow += table[row, tags[t, 1 + k]] * probs[t, k] * beta[t & 1, j * size + k]
                beta[~t & 1, i * size + j] = outflow
        for k in range(tags[t, 0]):
            probs[t, k] = 0.0
            for j in range(tags[t - 1, 0]):
                probs[t, k] += alpha[t, j * size + k] * beta[t & 1, j * size + k]
    probs[0, 0] = probs[1, 0] = 1.0


@kernel
def tag_posteriors(lattice: Lattice, trigrams: Trigrams, n: int, least: float) -> FloatArray:
    """The (n, MOST_CANDIDATES) posteriors of the first `n` words' candidates, by forward-backward.

    All weights are bounded away from zero, so scaling is exact. Pairs of candidates with no more than the share
    `least` of the forward weight are dropped.
    """
    probs = np.zeros((n, MOST_CANDIDATES))
    _forward_backward(lattice, trigrams, least, np.empty((n + 2, MOST_CANDIDATES**2)), probs)
    return probs
