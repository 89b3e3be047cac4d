"""Paths other than the best: the next best, and draws from the posterior. Both take one sequence, row by row."""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.arcs import Arcs
from hidmark.kernels.simd.jit import inline, kernel


@inline
def _merge_best(
    previous: FloatArray,
    arcs: Arcs,
    log_weights: FloatArray,
    state: int,
    used: IntArray,
    out: FloatArray,
    origins: IntArray,
) -> None:
    """Merge the sorted lists of the states that lead into `state`. An origin is source * count + rank."""
    first, last, count = arcs.offsets[state], arcs.offsets[state + 1], len(out)
    for arc in range(first, last):
        used[arc - first] = 0
    for rank in range(count):
        out[rank], winner = -np.inf, -1
        for arc in range(first, last):
            if used[arc - first] < count:
                score = previous[arcs.sources[arc], used[arc - first]] + log_weights[arc]
                if score > out[rank]:
                    out[rank], winner = score, arc
        if winner >= 0:
            origins[rank] = arcs.sources[winner] * count + used[winner - first]
            used[winner - first] += 1


@kernel
def ranked_forward(
    arcs: Arcs, log_weights: FloatArray, log_density: FloatArray, delta: FloatArray, origins: IntArray
) -> None:
    """Viterbi with a sorted list of scores for each state.

    `log_weights` is (1 or T, arcs). `delta` is (2, N, count): give the first row's lists in delta[0], and find the
    last row's in delta[(T - 1) % 2]. `origins` is (T, N, count).
    """
    used = np.zeros(delta.shape[1], np.int64)
    for t in range(1, len(log_density)):
        weights, current = log_weights[min(t, len(log_weights) - 1)], delta[t % 2]
        for state in range(len(current)):
            _merge_best(delta[1 - t % 2], arcs, weights, state, used, current[state], origins[t, state])
            for rank in range(current.shape[1]):
                current[state, rank] += log_density[t, state]


@kernel
def trace_ranked(origins: IntArray, lasts: IntArray, paths: IntArray) -> None:
    count = origins.shape[2]
    for k in range(len(lasts)):
        cell = lasts[k]
        for t in range(len(origins) - 1, -1, -1):
            paths[k, t] = cell // count
            cell = origins[t, cell // count, cell % count]


@kernel
def sample_backward(
    arcs: Arcs, log_weights: FloatArray, log_alpha: FloatArray, uniforms: FloatArray, paths: IntArray
) -> None:
    """Fill (count, T) `paths` back from their last states, which are given."""
    running = np.zeros(log_alpha.shape[1])
    for k in range(len(paths)):
        for t in range(len(log_alpha) - 1, 0, -1):
            row, first, last = min(t, len(log_weights) - 1), arcs.offsets[paths[k, t]], arcs.offsets[paths[k, t] + 1]
            top, total = -np.inf, 0.0
            for arc in range(first, last):
                top = max(top, log_alpha[t - 1, arcs.sources[arc]] + log_weights[row, arc])
            for arc in range(first, last):
                total += math.exp(log_alpha[t - 1, arcs.sources[arc]] + log_weights[row, arc] - top)
                running[arc - first] = total
            chosen = first
            while chosen < last - 1 and running[chosen - first] <= uniforms[k, t] * total:
                chosen += 1
            paths[k, t - 1] = arcs.sources[chosen]
