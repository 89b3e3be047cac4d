"""Scoring, filtering, smoothing, expected counts and Viterbi, over a chain and any emission."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.emissions import Emission
from hidmark.emissions.protocols import HasPlainDensity, offers
from hidmark.emissions.statistics import Statistics
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.inference.chain import Chain
from hidmark.inference.layout import BLOCK_CELLS, Block
from hidmark.inference.observations import Observations
from hidmark.inference.seams import Pass
from hidmark.kernels.blocks import pool_states, scatter
from hidmark.kernels.products import padded_size
from hidmark.kernels.recursions import extended, scaled, stays, viterbi
from hidmark.kernels.recursions.arcs import Arcs
from hidmark.kernels.recursions.pieces import COUNT, FILTER, LENGTH, LOG_FILTER, SCORE, SMOOTH
from hidmark.kernels.recursions.row_weights import RowWeights
from hidmark.results import View
from hidmark.runtime.pages import Pages
from hidmark.runtime.workspace import Workspace, aligned_zeros
from hidmark.transitions.ages import Ages


class Counts(NamedTuple):
    """The expected counts of an E-step. They add and scale (see `emissions.statistics`)."""

    start: FloatArray  # (N,)
    transitions: Statistics  # in the shape of their `weights`; with covariates or rates, their own statistics
    end: FloatArray  # (N,)
    emission: Statistics


class _Run(NamedTuple):
    """A block on its way through the routes. Each takes the groups that are still `pending`."""

    block: Block
    x: FloatArray
    log_density: FloatArray
    mode: int
    space: Workspace
    scratch: FloatArray
    edges: FloatArray
    pending: IntArray


class _SumProduct(Pass):
    def __init__(
        self,
        chain: Chain,
        emission: Emission,
        data: Observations,
        mode: int,
        out: Any = None,
        column_of: IntArray | None = None,
    ) -> None:
        self.mode, self.out, self.pages = mode, out, None if out is None else Pages(out)
        super().__init__(chain, emission, data)
        pools = out is not None and column_of is None and out.shape[1] != chain.n_states
        self.column_of = chain.emission_of if pools else column_of
        self.goes_back, self.only_scores = mode >= SMOOTH, mode == SCORE
        if mode == COUNT and data.batch.weights is not None:
            self.ends = self.ends._replace(weights=data.batch.weights)
        # Without forgetting, some state soon becomes too improbable for scaling.
        self.scales = self.layout.size.forgets and mode != LOG_FILTER
        self.scales &= self.by_row.is_dense if self.by_row else chain.transitions.products is not None
        #: The emission, if it can spare the scaled recursion its exponentials.
        self.plain: HasPlainDensity | None = None
        if self.scales and data.labels is None and offers(emission, HasPlainDensity):
            self.plain = emission if emission.least_density() >= scaled.LEAST_DENSITY else None
        #: The transitions, if they count ages and nothing is wanted by age.
        self.ages: Ages | None = None
        if isinstance(ages := chain.transitions, Ages) and not self.by_row:
            by_state = out is None or (self.column_of is not None and np.array_equal(self.column_of, chain.emission_of))
            is_plain = by_state and mode != LOG_FILTER and not chain.log_end.any()
            self.ages = ages if is_plain and ages.least_entry else None

    def _n_statistics(self) -> int:
        parameters = self.emission.parameters.values() if self.mode == COUNT else ()
        count = sum(parameter.size for parameter in parameters)
        return count if 4 * count > BLOCK_CELLS else 0

    def probe_block(self, block: Block, space: Workspace, back: bool) -> None:
        self._recurse(block, *self.densities(block, space, self.plain), SMOOTH if back else SCORE, space)

    def run_block(self, block: Block, space: Workspace) -> Counts | None:
        x, log_density = self.densities(block, space, self.plain)
        posterior, edges, transitions = self._recurse(block, x, log_density, self.mode, space)
        if self.pages is not None:
            shown = posterior
            if self.column_of is not None and not self.ages:
                pool_states(posterior, self.column_of, shown := space.array("shown", self.out.shape[1], block.n_rows))
            scatter(shown, block.groups, self.out.view(np.ndarray))
            self.pages.touched(block.used_rows)
        if self.mode != COUNT:
            return None
        if posterior is not log_density:
            pool_states(posterior, self.chain.emission_of, log_density)
        log_density[:, block.used_rows :] = 0.0
        return Counts(edges[0], transitions, edges[1], self.emission.block_statistics(x, log_density))

    def _recurse(
        self, block: Block, x: FloatArray, log_density: FloatArray, mode: int, space: Workspace
    ) -> tuple[FloatArray, FloatArray, Statistics]:
        """Return the (N, rows) posterior, the counts of first and last states, and those of transitions.

        The posterior takes the place of the log-densities, unless states share them. Ages are summed over.
        """
        chain, pending = self.chain, np.ones(len(block.groups), np.int64)
        scratch = space.array("scratch", scaled.SCRATCH_ROWS, padded_size(chain.n_states) * len(block.lanes))
        run = _Run(block, x, log_density, mode, space, scratch, np.zeros((2, chain.n_states)), pending)
        posterior, counts = self._by_age(self.ages, run) if self.ages else self._by_state(run)
        return posterior, run.edges, counts

    def _by_age(self, ages: Ages, run: _Run) -> tuple[FloatArray, FloatArray]:
        """The arcs' counts go as far as `Ages.counts_of` does."""
        block, _, log_density, mode, space, scratch, edges, pending = run
        (_, rows, padded), n, width = ages.tables.shape, len(ages.jumps), len(block.lanes)
        lattices = space.array("lattice", stays.N_LATTICES, rows + block.steps, padded * width)
        lengths, moves = aligned_zeros(rows, padded * width), aligned_zeros(n, 2, n * width)
        inputs = (ages.tables, ages.jumps, ages.least_entry, self.chain.emission_of, block.groups, log_density)
        stays.forward_backward(*inputs, self.ends, mode, lattices, scratch, edges, lengths, moves, pending, block.lanes)
        counts = ages.counts_of(*(own.reshape(*own.shape[:-1], -1, width).sum(axis=-1) for own in (lengths, moves)))
        if pending.any():
            posterior, exact_counts = self._by_state(run)
            counts += exact_counts
            if mode != SCORE:
                pool_states(posterior, self.chain.emission_of, pooled := space.array("shown", *log_density.shape))
                log_density[:, _rows_of(block, pending)] = pooled[:, _rows_of(block, pending)]
        return log_density, counts

    def _by_state(self, run: _Run) -> tuple[FloatArray, Statistics]:
        block, x, log_density, mode, space, scratch, edges, pending = run
        chain, transitions = self.chain, self.chain.transitions
        n, width = chain.n_states, len(block.lanes)
        inputs = (chain.emission_of, block.groups, log_density, self.ends, mode)
        posterior = log_density
        if chain.shares_emissions and mode != SCORE:
            posterior = space.array("posterior", n, block.n_rows)
        outputs = (scratch, posterior, edges)

        def run_scaled(matrices: FloatArray, by_row: RowWeights | None, pairs: FloatArray) -> bool:
            """Return whether any group is left for the exact route."""
            lattices = space.array("lattice", *scaled.lattice_shape(n, block.steps, width, mode))
            rest = (pairs, pending, self.plain is None, block.lanes)
            unsafe = scaled.forward_backward(matrices, by_row, *inputs, lattices, *outputs, *rest) > 0
            if unsafe and self.plain is not None:
                self.emission.block_log_density(x, logs := space.array("logs", *log_density.shape))
                rows = _rows_of(block, pending)
                log_density[:, rows] = logs[:, rows]
            return unsafe

        def run_exact(arcs: Arcs, weights: tuple[FloatArray, FloatArray], uses: FloatArray) -> None:
            lattice = space.array("lattice", 2 if mode == SCORE else block.steps, 2 * n * width)
            extended.forward_backward(arcs, *weights, *inputs, lattice, *outputs, uses, pending, block.lanes)

        if self.by_row:
            return posterior, self._count_by_row(block, mode, space, pending, run_scaled, run_exact)
        counts: Statistics = 0.0
        if self.scales:
            matrices: Any = transitions.products
            unsafe = run_scaled(matrices, None, pairs := np.zeros((n, n) if mode == COUNT else (0, 0)))
            counts = pairs * matrices[0, :, :n] if mode == COUNT else counts
            if not unsafe:
                return posterior, counts
        uses = np.zeros((len(transitions.arcs.sources) if mode == COUNT else 0, width))
        run_exact(transitions.arcs, transitions.split_weights, uses)
        return posterior, counts + transitions.from_arcs(uses.sum(axis=1)) if mode == COUNT else counts

    def _count_by_row(
        self,
        block: Block,
        mode: int,
        space: Workspace,
        pending: IntArray,
        run_scaled: Callable[..., bool],
        run_exact: Callable[..., None],
    ) -> Statistics:
        by_row: Any = self.by_row
        gather, n_arcs = self.gatherer(block, space), len(by_row.arcs.sources)
        looked_up = by_row.looked_up(gather, mode == COUNT, space) if self.scales and len(block.lanes) > 1 else None
        if looked_up and not run_scaled(_NO_MATRICES, looked_up, _NO_MATRICES[0]):
            return looked_up.uses[:-1, :n_arcs].copy() if mode == COUNT else None
        both = space.array("by row", 2 * n_arcs, block.n_rows)
        weights, uses = both[:n_arcs], both[n_arcs:]
        if by_row.is_dense:
            by_row.fill(gather, weights, space)
        else:
            weights = by_row.block_log_weights(gather, block.n_rows, space)
        if looked_up or not self.scales or run_scaled(_NO_MATRICES, RowWeights(both), _NO_MATRICES[0]):
            uses[:, slice(None) if looked_up or not self.scales else _rows_of(block, pending)] = 0.0
            run_exact(by_row.arcs, by_row.split(weights, space), uses)
        uses[:, block.used_rows :] = 0.0
        if mode != COUNT:
            return None
        counts = by_row.statistics(gather, weights, uses, space)
        return counts + looked_up.uses[:-1, :n_arcs] if looked_up else counts


_NO_MATRICES = np.zeros((2, 1, 1))
#: From this many states on, Viterbi on a matrix is faster without back-pointers.
_STATES_RETRACED = 16


def _rows_of(block: Block, chosen: IntArray) -> IntArray:
    """The block's rows that belong to the chosen groups."""
    return np.flatnonzero(np.repeat(chosen, block.groups[:, LENGTH, 0] * len(block.lanes)))


class _MaxProduct(Pass):
    maximizes = True

    def __init__(self, chain: Chain, emission: Emission, data: Observations, path: IntArray) -> None:
        super().__init__(chain, emission, data)
        self.path, self.pages = path.view(np.ndarray), Pages(path)

    def probe_block(self, block: Block, space: Workspace, back: bool) -> None:
        self._decode(block, space, self.path if back else self.path[:0])

    def run_block(self, block: Block, space: Workspace) -> None:
        self._decode(block, space, self.path)
        self.pages.touched(block.used_rows)

    def _decode(self, block: Block, space: Workspace, path: IntArray) -> None:
        _, log_density = self.densities(block, space)
        row = padded_size(self.chain.n_states) * len(block.lanes)
        inputs = (self.chain.emission_of, block.groups, log_density, self.ends)
        transitions = self.chain.transitions
        if self.by_row:
            weights: Any = (
                self.by_row.block_log_weights(self.gatherer(block, space), block.n_rows, space),
                self.by_row.arcs,
            )
        elif transitions.log_matrix is None:
            weights = (transitions.arc_list.log_weights, transitions.arcs)
        else:
            weights = (transitions.log_matrix, None)
        retraces = weights[1] is None and self.chain.n_states >= _STATES_RETRACED
        memory = (
            None
            if retraces
            else space.array("backpointer", block.steps, row, dtype=np.min_scalar_type(self.chain.n_states - 1)),
            space.array("lattice", viterbi.SCRATCH_ROWS + retraces * block.steps, row),
            space.array("states", len(block.lanes), dtype=np.int64),
        )
        viterbi.viterbi(*weights, *inputs, *memory, path, block.lanes)


def log_likelihoods(chain: Chain, emission: Emission, data: Observations) -> FloatArray:
    """Each sequence's log-likelihood; -inf if it is impossible."""
    return _SumProduct(chain, emission, data, SCORE).run()[0]


def posteriors(
    chain: Chain,
    emission: Emission,
    data: Observations,
    smooth: bool = True,
    out: FloatArray | None = None,
    view: View | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Each sequence's log-likelihood, and (T, N) state probabilities given all rows, or else the rows so far.

    They are written block by block to `out`, which may be memory-mapped. If it has a column for each emission and
    not for each state, the states that share an emission are summed. With a `view`, it has that variable's states.
    """
    widths = [len(view.states)] if view else [emission.n_states, chain.n_states]
    shapes = [(data.batch.n_rows, width) for width in widths]
    probs = np.empty(shapes[-1]) if out is None else _checked(out, shapes)
    scores, _ = _SumProduct(chain, emission, data, SMOOTH if smooth else FILTER, probs, view and view.codes).run()
    # A filter looks at no end weights, so a sequence that has yet to reach an end can still be filtered.
    if scores.min() == -np.inf:
        strict = chain if smooth else chain.without_end()
        _check_possible(scores if smooth else log_likelihoods(strict, emission, data), strict, emission, data)
    return scores, probs


def _checked(out: AnyArray, shapes: Sequence[tuple[int, ...]], kind: type[np.number] = np.float64) -> AnyArray:
    if not (isinstance(out, np.ndarray) and out.shape in shapes and out.dtype == kind and out.flags.carray):
        raise DataError(f"The output must be a writable, C-contiguous {kind.__name__} array of shape {shapes[0]}.")
    return out


def log_filtered(chain: Chain, emission: Emission, data: Observations) -> tuple[FloatArray, FloatArray]:
    """Each sequence's log-likelihood, and the (T, N) filtered probabilities as logs, which do not underflow."""
    log_alpha = np.empty((data.batch.n_rows, chain.n_states))
    scores, _ = _SumProduct(chain, emission, data, LOG_FILTER, log_alpha).run()
    _check_possible(scores, chain, emission, data)
    return scores, log_alpha


def expected_counts(
    chain: Chain, emission: Emission, data: Observations, probs: FloatArray | None = None
) -> tuple[FloatArray, Counts]:
    """The E-step: each sequence's log-likelihood, and the counts, which follow the batch's weights.

    The smoothed state probabilities, also weighted, are written to `probs` if it is given (see `posteriors`).
    """
    if probs is not None:
        _checked(probs, [(data.batch.n_rows, width) for width in (emission.n_states, chain.n_states)])
    job = _SumProduct(chain, emission, data, COUNT, probs)
    scores, counts = job.run()
    _check_possible(scores, chain, emission, data)
    if job.ages:
        return scores, counts._replace(transitions=job.ages.completed(counts.transitions, counts.start, counts.end))
    return scores, counts._replace(transitions=job.by_row.total(counts.transitions)) if job.by_row else counts


def best_paths(
    chain: Chain, emission: Emission, data: Observations, out: IntArray | None = None
) -> tuple[FloatArray, IntArray]:
    """The log joint probability of each sequence's best path, and the paths end to end.

    They are written block by block to `out`, which may be memory-mapped.
    """
    shape = (data.batch.n_rows,)
    path = np.empty(shape, np.int64) if out is None else _checked(out, [shape], np.int64)
    scores, _ = _MaxProduct(chain, emission, data, path).run()
    _check_possible(scores, chain, emission, data)
    return scores, path


def _check_possible(scores: FloatArray, chain: Chain, emission: Emission, data: Observations) -> None:
    """Raise ImpossibleSequence for the first impossible sequence, naming the step that bisection finds."""
    if scores.min() > -np.inf:
        return
    sequence = int(scores.argmin())
    first, length = int(data.batch.offsets[sequence]), int(data.batch.lengths[sequence])
    possible, impossible = 0, length + 1
    while impossible - possible > 1:
        middle = (possible + impossible) // 2
        opening = data.windows(np.array([first]), np.array([middle]))
        if log_likelihoods(chain.without_end(), emission, opening)[0] > -np.inf:
            possible = middle
        else:
            impossible = middle
    if possible == length:
        raise ImpossibleSequence(f"{data.batch.locate(first + length - 1)}: no path can end here, at the last step.")
    raise ImpossibleSequence(
        f"{data.batch.locate(first + possible)}: no path can produce the observation at step {possible}. "
        "Every state that can be reached there gives it probability 0."
    )
