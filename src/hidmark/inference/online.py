"""The filter that keeps each row's prediction, for streams and for the scores of single rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray, safe_log
from hidmark.emissions import Emission
from hidmark.emissions.base import as_block
from hidmark.emissions.tails import Tail, log_sum, normalized, pooled, ranked_tail, surprise_of, tails_of
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations, rule_out
from hidmark.kernels.recursions.online import GAIN, PREDICTED, PROBS, filter_rows
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.by_row import ByRow, all_arcs, by_arc, split_log_weights

_CELLS_AT_ONCE = 1 << 18


class Moves(NamedTuple):
    """`Arcs`, and their weights as the exact recursion takes them: (arcs, rows), or (arcs, 1) for every row."""

    offsets: IntArray
    sources: IntArray
    mantissas: FloatArray
    exponents: FloatArray


def stretches(count: int, cells: int) -> list[slice]:
    """Of `count` rows that take so many numbers each."""
    size = max(_CELLS_AT_ONCE // cells, 32)
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]


class Filter:
    """It writes the traces that `kernels.recursions.online` describes.

    With `may_skip`, later rows may cross gaps, so that even those which do not have an arc for every pair of states.
    """

    def __init__(self, chain: Chain, emission: Emission, may_skip: bool = False) -> None:
        chain.check_emissions(emission.n_states)
        self.chain, self.emission, self._may_skip, n = chain, emission, may_skip, chain.n_states
        self.start = np.column_stack(split_log_weights(chain.log_start.copy())).ravel()
        self.probs, self.predicted, self.gain = slice(PROBS * n, PREDICTED * n), slice(PREDICTED * n, -1), GAIN * n
        self.no_trace = np.zeros((1, self.gain + 1))

    @cached_property
    def plain_moves(self) -> Moves:
        transitions = self.chain.transitions
        arcs, log_weights = transitions.arcs, transitions.arc_list.log_weights
        if self._may_skip:
            arcs, log_weights = all_arcs(self.chain.n_states), by_arc(safe_log(transitions.dense))
        return Moves(*arcs, *split_log_weights(log_weights[:, None].copy()))

    def moves(self, data: Observations, first: int = 0) -> Iterator[tuple[slice, Moves]]:
        """Stretches of the rows from `first` on, and the moves into them."""
        by_row = self.chain.transitions.by_row(data)
        cells = self.gain + data.values.shape[1] + (len(by_row.arcs.sources) if by_row else 0)
        for part in stretches(len(data.values) - first, cells):
            rows = slice(first + part.start, first + part.stop)
            yield rows, _moves_by_row(by_row, data, rows) if by_row else self.plain_moves

    def trace(
        self, data: Observations, opens: BoolArray, earlier: FloatArray, first: int = 0
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Stretches of the rows from `first` on, and their traces. The first goes on from the trace `earlier`."""
        chain, emission = self.chain, self.emission
        emission.check_support(data.values, data.batch)
        for rows, moves in self.moves(data, first):
            block, trace = as_block(data.values[rows]), np.empty((rows.stop - rows.start, self.gain + 1))
            emission.block_log_density(block, log_density := np.empty((emission.n_states, block.shape[1])))
            if data.labels is not None:
                rule_out(log_density, as_block(data.labels[rows]), chain.transitions.exact)
            filter_rows(*moves, chain.emission_of, self.start, opens[rows], log_density, earlier, trace)
            yield rows, (earlier := trace)

    def log_weights(self, trace: FloatArray) -> FloatArray:
        """The (emissions, rows) predicted ones."""
        owners = self.chain.emission_of if self.chain.shares_emissions else None
        return pooled(np.ascontiguousarray(trace[:, self.predicted].T), owners, self.emission.n_states)

    def surprise(self, values: FloatArray, labels: FloatArray | None, log_weights: FloatArray) -> FloatArray:
        def of_part(rows: slice) -> FloatArray:
            weights, known = log_weights[:, rows].copy(), list[Tail]()
            if labels is not None:
                known.append(_label_tail(labels[rows, 0], weights, self.chain.transitions.exact))
                rule_out(weights, labels[rows].T, self.chain.transitions.exact)
            tails = tails_of(self.emission, values[rows].astype(np.float64), weights)
            return np.full(weights.shape[1], np.nan) if tails is None else surprise_of(known + tails)

        responses = self.emission.roles.responses
        cells = len(log_weights) * sum(len(response.symbols or [0]) for response in responses)
        return np.concatenate([np.empty(0), *parallel_map(of_part, stretches(len(values), 4 * cells))])


def log_weights_by_row(by_row: ByRow, data: Observations, rows: slice) -> FloatArray:
    """(arcs, rows), with padding."""
    n_rows = as_block(data.values[rows, :1]).shape[1]
    with Workspace.borrow() as space:
        log_weights = by_row.block_log_weights(lambda name: as_block(getattr(data, name)[rows]), n_rows, space)
        return np.array(log_weights, order="C")


def _moves_by_row(by_row: ByRow, data: Observations, rows: slice) -> Moves:
    return Moves(*by_row.arcs, *split_log_weights(log_weights_by_row(by_row, data, rows)))


def _label_tail(labels: FloatArray, log_weights: FloatArray, exact: tuple[int, ...]) -> Tail:
    """A label is a symbol. One that marks the very time of an entry has a density, and so no probability to rank."""
    labels, shares = np.where(np.isin(labels, exact), np.nan, labels), log_weights.copy()
    shares[list(exact)] = -np.inf
    shares = normalized(shares)
    return ranked_tail(np.exp(shares), labels, shares[np.nan_to_num(labels).astype(int), np.arange(len(labels))])


def row_scores(chain: Chain, emission: Emission, data: Observations) -> tuple[FloatArray, FloatArray]:
    """Each row's log-likelihood given those before it, and its surprise. A last row includes the end's weight."""
    n_rows, lasts, follower = data.batch.n_rows, data.batch.offsets[1:] - 1, Filter(chain, emission)
    opens, gains, surprise = np.zeros(n_rows, bool), np.empty(n_rows), np.empty(n_rows)
    opens[data.batch.offsets[:-1]] = True
    for rows, trace in follower.trace(data, opens, follower.no_trace):
        gains[rows], labels = trace[:, follower.gain], None if data.labels is None else data.labels[rows]
        surprise[rows] = follower.surprise(data.values[rows], labels, follower.log_weights(trace))
        if chain.log_end.any():
            ending = lasts[slice(*np.searchsorted(lasts, [rows.start, rows.stop]))]
            pairs = trace[ending - rows.start, : follower.probs.start]
            gains[ending] += log_sum(safe_log(pairs[:, ::2]) + pairs[:, 1::2] * np.log(2) + chain.log_end, axis=1)
    return gains, np.where(gains == -np.inf, np.inf, surprise)
