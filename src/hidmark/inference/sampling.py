"""Drawing paths from a chain."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray, safe_log
from hidmark.emissions import LogDensity
from hidmark.errors import ModelError
from hidmark.inference.alternatives import drawn_paths
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.online import log_weights_by_row, stretches
from hidmark.kernels.recursions.sampling import draw_from_rows, running_totals, walk, walk_by_row
from hidmark.transitions import Transitions
from hidmark.transitions.by_row import ByRow

LONGEST_SAMPLE = 1_000_000_000
#: A model with end probabilities that has gone on this long may never end.
LONGEST_OPEN_SAMPLE = 10_000_000


class Walker:
    """Draws paths. The start is one more row of the table of arcs, and an end is an arc to state -1."""

    def __init__(self, start: FloatArray, transitions: Transitions, end: FloatArray | None) -> None:
        n, arcs = len(start), transitions.arc_list
        states = np.arange(n)
        sources = np.concatenate([arcs.sources, np.full(n, n), states])
        targets = np.concatenate([arcs.targets, states, np.full(n, -1)])
        weights = np.concatenate([np.exp(arcs.log_weights), start, np.zeros(n) if end is None else end])
        order = np.flatnonzero(weights)
        order = order[np.argsort(sources[order], kind="stable")]
        self._offsets, self._targets = np.searchsorted(sources[order], np.arange(n + 2)), targets[order]
        self._running = weights[order]
        running_totals(self._offsets, self._running)

    def path(self, length: int | None, rng: np.random.Generator) -> IntArray:
        """`length` states, or fewer if the path ends first. With None, go on until it ends."""
        parts, state, total = [], len(self._offsets) - 2, 0
        while total < (length or LONGEST_OPEN_SAMPLE):
            part = np.empty(length or max(total, 64), np.int64)
            steps = walk(self._offsets, self._targets, self._running, state, rng.random(len(part)), part)
            parts.append(part[:steps])
            if length or steps < len(part):
                return parts[0] if len(parts) == 1 else np.concatenate(parts)
            state, total = int(part[-1]), total + steps
        raise ModelError(f"The path had not ended after {LONGEST_OPEN_SAMPLE:,} steps. Give sample a length.")


def path_by_row(start: FloatArray, by_row: ByRow, data: Observations, rng: np.random.Generator) -> IntArray:
    """A path for each sequence of `data`, end to end, where the moves differ from row to row."""
    (offsets, sources), path = by_row.arcs, np.full(data.batch.n_rows, -1)
    targets = np.repeat(np.arange(len(start)), np.diff(offsets))
    path[data.batch.offsets[:-1]] = draw_from_rows(start[None], np.zeros(len(data.batch), np.int64), rng)
    for rows in stretches(len(path), len(sources)):
        log_weights, own = log_weights_by_row(by_row, data, rows), path[rows]
        walk_by_row(sources, targets, log_weights, path[rows.start - 1], rng.random(len(own)), own)
    return path


def paths_from(chain: Chain, first: FloatArray, rows: Observations, count: int, rng: np.random.Generator) -> IntArray:
    """(count, T) paths over the `rows`, whose first state has the probabilities `first`, when nothing is seen."""
    blind = rows.at(slice(None), rows.batch, np.zeros((rows.batch.n_rows, chain.n_states)))
    return drawn_paths(Chain(safe_log(first), chain.transitions), LogDensity(chain.n_states), blind, count, rng)
