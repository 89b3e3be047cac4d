"""Bellman backups over sparse transitions."""

import math
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import at, scalars, take, vectors
from hidmark.kernels.simd.vector import fma, maximum, minimum, splat, sum_lanes

_WIDTH = 8


class Rows(NamedTuple):
    """Distributions over the next state, in compressed sparse row form."""

    offsets: IntArray
    targets: AnyArray
    probs: FloatArray


@inline
def _expectation(rows: Rows, row: int, values: FloatArray) -> float:
    first, stop, total = scalars(rows.offsets)[row], scalars(rows.offsets)[row + 1], 0.0
    if stop - first >= _WIDTH:
        targets, probs = (
            vectors(at(scalars(rows.targets), 0, first), _WIDTH),
            vectors(at(scalars(rows.probs), 0, first), _WIDTH),
        )
        sums, count = splat(0.0, _WIDTH), (stop - first) // _WIDTH
        for k in range(count):
            sums = fma(probs[k], take(scalars(values), targets[k]), sums)
        first, total = first + count * _WIDTH, sum_lanes(sums)
    while first < stop:
        total += scalars(rows.probs)[first] * scalars(values)[scalars(rows.targets)[first]]
        first += 1
    return total


@kernel
def improve(
    rows: Rows, rewards: FloatArray, discount: float, values: FloatArray, out: FloatArray, policy: IntArray
) -> tuple[float, float, int]:
    """Take the best action in each state; ties go to the lowest. Row `state * actions + action` is where it leads.

    Return the least and the greatest gain over `values`, and how many states changed their action.
    """
    n_states, n_actions = rewards.shape
    low, high, changes = math.inf, -math.inf, 0
    for state in range(n_states):
        best, chosen = -math.inf, 0
        for action in range(n_actions):
            worth = scalars(rewards)[state, action] + discount * _expectation(rows, state * n_actions + action, values)
            chosen = action if worth > best else chosen
            best = worth if worth > best else best
        changes += chosen != policy[state]
        out[state], policy[state] = best, chosen
        low, high = min(low, best - values[state]), max(high, best - values[state])
    return low, high, changes


@inline
def _spread_of_change(old: FloatArray, new: FloatArray) -> float:
    low = high = splat(new[0] - old[0], _WIDTH)
    for k in range(len(old) // _WIDTH):
        change = vectors(new, _WIDTH)[k] - vectors(old, _WIDTH)[k]
        low, high = minimum(low, change), maximum(high, change)
    least, most = math.inf, -math.inf
    for lane in range(_WIDTH):
        least, most = min(least, low[lane]), max(most, high[lane])
    return most - least


@kernel
def follow(
    rows: Rows, rewards: FloatArray, discount: float, policy: IntArray, values: FloatArray, sweeps: int, enough: float
) -> float:
    """Move `values` towards those of `policy`, until a sweep's changes spread over less than `enough`.

    Return that spread. The policy's rows are first laid side by side, eight states to a vector, padded with zeros.
    """
    n_states, n_actions = rewards.shape
    groups = (n_states + _WIDTH - 1) // _WIDTH
    ends = np.zeros(groups + 1, np.int64)
    for state in range(n_states):
        row = state * n_actions + policy[state]
        ends[state // _WIDTH + 1] = max(ends[state // _WIDTH + 1], rows.offsets[row + 1] - rows.offsets[row])
    for group in range(groups):
        ends[group + 1] += ends[group]
    targets, probs = np.zeros((ends[-1], _WIDTH), np.int32), np.zeros((ends[-1], _WIDTH))
    gains, old, new = np.zeros(groups * _WIDTH), np.zeros(groups * _WIDTH), np.zeros(groups * _WIDTH)
    # The padding repeats the last state, so that it does not widen the spread.
    for place in range(groups * _WIDTH):
        state, group, lane = min(place, n_states - 1), place // _WIDTH, place % _WIDTH
        row = state * n_actions + policy[state]
        gains[place], old[place], first = rewards[state, policy[state]], values[state], rows.offsets[row]
        for k in range(rows.offsets[row + 1] - first):
            scalars(targets)[ends[group] + k, lane] = scalars(rows.targets)[first + k]
            scalars(probs)[ends[group] + k, lane] = discount * scalars(rows.probs)[first + k]
    spread = math.inf
    for _ in range(sweeps):
        _sweep(ends, targets, probs, gains, old, new)
        spread, old, new = _spread_of_change(old, new), new, old
        if spread <= enough:
            break
    for state in range(n_states):
        values[state] = old[state]
    return spread


@inline
def _sweep(
    ends: IntArray, targets: AnyArray, probs: FloatArray, gains: FloatArray, old: FloatArray, new: FloatArray
) -> None:
    for group in range(len(ends) - 1):
        total = vectors(gains, _WIDTH)[group]
        for k in range(scalars(ends)[group], scalars(ends)[group + 1]):
            total = fma(vectors(probs, _WIDTH)[k], take(scalars(old), vectors(targets, _WIDTH)[k]), total)
        vectors(new, _WIDTH)[group] = total
