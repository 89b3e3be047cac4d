"""The best path through a graph: exactly, by the core's Viterbi, or with a beam where that would cost too much."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.kernels.beam import STATE, STEP, Fan, Tokens, advance, collect
from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.families.supplied import LogDensity
from hidmark.errors import ImpossibleSequence
from hidmark.inference import Chain, Observations, best_paths

#: The search is exact up to this many arcs, and this many steps times states.
_EXACT_ARCS, _EXACT_CELLS = 10_000, 20_000_000
#: A beam in which no path reaches an end is doubled, at most this many times.
_WIDENINGS = 5
_FIRST_RECORDS = 1 << 14


class Route(NamedTuple):
    """A path, by the marked states that it enters and the steps at which it does."""

    log_weight: float
    states: IntArray
    steps: IntArray


def as_observations(scores: FloatArray) -> tuple[LogDensity, Observations]:
    """(steps, emissions) scores, as the core's passes take them."""
    return LogDensity(scores.shape[1]), Observations(Batch.of(scores), scores)


def best_path(chain: Chain, scores: FloatArray) -> tuple[float, IntArray]:
    """The best path's log weight, and its state at every step."""
    weights, path = best_paths(chain, *as_observations(scores))
    return float(weights[0]), path


class Search:
    """A chain that is ready to be searched, by any number of threads. `marked` is a mask of its states."""

    def __init__(self, chain: Chain, marked: BoolArray) -> None:
        self.chain, self.marked = chain, marked

    def is_small(self, steps: int) -> bool:
        return self.chain.transitions.weights.size <= _EXACT_ARCS and steps * self.chain.n_states <= _EXACT_CELLS

    def exact(self, scores: FloatArray) -> Route | None:
        """None if there is no path."""
        try:
            weight, path = best_path(self.chain, scores)
        except ImpossibleSequence:
            return None
        steps = np.flatnonzero(self.marked[path] & (np.diff(path, prepend=-1) != 0))
        return Route(weight, path[steps], steps)

    def widening(self, blocks: Callable[[], Iterable[FloatArray]], beam: float) -> Route | None:
        routes = (self.pruned(blocks(), beam * 2**times) for times in range(_WIDENINGS + 1))
        return next(filter(None, routes), None)

    def pruned(self, blocks: Iterable[FloatArray], beam: float) -> Route | None:
        """The best path that is never more than `beam` behind, given the scores in blocks of steps."""
        size = self.chain.n_states + 1
        live, new = (Tokens(*(np.zeros(size, kind) for kind in (np.int64, float, np.int64, np.int64))) for _ in "ab")
        slots, records = np.zeros(size, np.int64), np.zeros((_FIRST_RECORDS + 2 * size, 3), np.int64)
        live.states[0], count, used, step = size - 1, 1, 1, 0
        for block in blocks:
            self.chain.check_emissions(block.shape[1])
            rest = np.ascontiguousarray(block, np.float64)
            while len(rest):
                done, count, used = advance(self._fan, rest, step, float(beam), live, count, new, slots, records, used)
                rest, step = rest[done:], step + done
                if len(rest):
                    used = collect(records, used, live.records[:count])
                    if 2 * (used + size) > len(records):
                        records = np.concatenate([records, records])
        order = np.argsort(live.states[:count])
        totals = live.scores[order] + np.append(self.chain.log_end, -np.inf)[live.states[order]]
        if totals.max(initial=-np.inf) == -np.inf:
            return None
        path = records[1 : collect(records, used, live.records[order[[totals.argmax()]]])]
        return Route(float(totals.max()), path[:, STATE], path[:, STEP])

    @cached_property
    def _fan(self) -> Fan:
        """The arcs by source. One more state stands before the first step, with the start weights as its arcs."""
        chain, (sources, targets, log_weights) = self.chain, self.chain.transitions.arc_list
        starts, order = np.flatnonzero(chain.log_start > -np.inf), np.argsort(sources, kind="stable")
        offsets = np.append(np.searchsorted(sources[order], np.arange(chain.n_states + 1)), len(order) + len(starts))
        weights = np.append(log_weights[order], chain.log_start[starts])
        return Fan(offsets, np.append(targets[order], starts), weights, chain.emission_of, self.marked)
