"""Viterbi with a beam: only states that are near the best are followed, so the cost does not grow with the graph.

No back-pointer lattice is kept. A path leaves a record when it enters a marked state, and those of paths that have
died are cleared away, so memory does not grow with steps times states either.
"""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel

#: The columns of a record. Record 0 is the root, where every path begins.
STATE, STEP, PREVIOUS = range(3)


class Fan(NamedTuple):
    """A graph by source: arcs `offsets[i]` to `offsets[i + 1]` leave state i."""

    offsets: IntArray
    targets: IntArray
    log_weights: FloatArray
    emission_of: IntArray
    marked: BoolArray


class Tokens(NamedTuple):
    """The best path into each of some states. The arrays have room for every state."""

    states: IntArray
    scores: FloatArray
    records: IntArray  # the path's latest
    sources: IntArray  # the state that it came from


@inline
def _extend(
    fan: Fan, log_density: FloatArray, beam: float, live: Tokens, count: int, new: Tokens, slots: IntArray
) -> tuple[int, float]:
    """Follow every arc out of the live tokens. Return how many new ones there are, and the least score to keep."""
    found, cutoff = 0, -np.inf
    for k in range(count):
        source = live.states[k]
        for arc in range(fan.offsets[source], fan.offsets[source + 1]):
            target = fan.targets[arc]
            score = live.scores[k] + fan.log_weights[arc] + log_density[fan.emission_of[target]]
            if score < cutoff or score == -np.inf:
                continue
            cutoff, slot = max(cutoff, score - beam), slots[target]
            # A slot left from an earlier step shows itself by holding another state.
            if slot >= found or new.states[slot] != target:
                slots[target] = slot = found
                found += 1
            elif score < new.scores[slot] or (score == new.scores[slot] and source > new.sources[slot]):
                continue
            new.states[slot], new.scores[slot] = target, score
            new.records[slot], new.sources[slot] = live.records[k], source
    return found, cutoff


@kernel
def advance(
    fan: Fan,
    log_density: FloatArray,
    first_step: int,
    beam: float,
    live: Tokens,
    count: int,
    new: Tokens,
    slots: IntArray,
    records: IntArray,
    used: int,
) -> tuple[int, int, int]:
    """Carry `count` live tokens through (steps, emissions) `log_density`, or until `records` might overflow.

    `new` and `slots` are working memory. Return the steps done, the tokens that live, and the records used.
    """
    for t in range(len(log_density)):
        if used + len(slots) > len(records):
            return t, count, used
        found, cutoff = _extend(fan, log_density[t], beam, live, count, new, slots)
        count = 0
        for k in range(found):
            state, record = new.states[k], new.records[k]
            if new.scores[k] < cutoff:
                continue
            if fan.marked[state] and new.sources[k] != state:
                records[used, STATE], records[used, STEP], records[used, PREVIOUS] = state, first_step + t, record
                record, used = used, used + 1
            live.states[count], live.scores[count], live.records[count] = state, new.scores[k], record
            count += 1
    return len(log_density), count, used


@kernel
def collect(records: IntArray, used: int, latest: IntArray) -> int:
    """Keep, in order, just the records that lead to `latest`, which is renumbered. Return how many there are."""
    places = np.zeros(used, np.int64)
    for record in latest:
        places[record] = 1
    for record in range(used - 1, 0, -1):
        places[records[record, PREVIOUS]] |= places[record]
    places[0], kept = 0, 1
    for record in range(1, used):
        if places[record]:
            records[kept, STATE], records[kept, STEP] = records[record, STATE], records[record, STEP]
            records[kept, PREVIOUS] = places[records[record, PREVIOUS]]
            places[record], kept = kept, kept + 1
    for k in range(len(latest)):
        latest[k] = places[latest[k]]
    return kept
