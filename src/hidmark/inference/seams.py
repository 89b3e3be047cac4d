"""Running the pieces of long sequences side by side, and still exactly.

A filter forgets its start, so a short run up to a seam usually finds the message that crosses it. Each piece then
yields its own value for the messages that its neighbours were given. Where the two differ in any state, however
improbable, the neighbour is run again. If that does not settle, the messages are passed along in order.

A small chain that never forgets, such as a left-right one, is run from each of its states in every piece instead.
That gives the pieces' transfer matrices, and the messages follow from those.
"""

import copy
from abc import ABC, abstractmethod

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.emissions import Emission
from hidmark.emissions.protocols import HasPlainDensity
from hidmark.emissions.statistics import Statistics, add
from hidmark.inference.chain import Chain, Pairs
from hidmark.inference.layout import Block, Size
from hidmark.inference.observations import Observations, rule_out
from hidmark.kernels.recursions.pieces import SEAM_AFTER, SEAM_BEFORE, SEQUENCE, Boundaries
from hidmark.kernels.recursions.transfer import cross_seams
from hidmark.runtime import progress
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.ages import Ages
from hidmark.transitions.by_row import Gather

_ROUNDING = 1e-12
_ATTEMPTS, _MOST_WARM_UP_FACTOR = 4, 4
_FEW_STATES, _LONGEST_MIXING = 16, 64
#: The fewest rows for which transfer matrices repay their planning.
_SHORTEST_TRANSFERRED = 10_000
#: Work (see `Size`) that takes about a second, and so is worth a progress bar.
_LONG_JOB = 2e9


class Pass(ABC):
    """One recursion over a whole batch."""

    #: Whether messages also travel back from later rows.
    goes_back = True
    #: Whether the scores are all that is wanted.
    only_scores = False
    #: Whether the best path is taken in place of the sum over paths.
    maximizes = False

    def __init__(self, chain: Chain, emission: Emission, data: Observations) -> None:
        chain.check_emissions(emission.n_states)
        self.chain, self.emission, self.data = chain, emission, data
        self.by_row = chain.transitions.by_row(data)
        self.layout = data.layout(self._size())
        self.ends = self._boundaries(chain, self.layout.n_seams + 1)

    def _boundaries(self, chain: Chain, n_seams: int) -> Boundaries:
        entry, exit, reached, returned = np.zeros((4, n_seams, chain.n_states))
        entry[0], exit[0] = chain.log_start, chain.log_end
        scores, weights = np.empty(len(self.layout.pieces)), np.ones(len(self.data.batch))
        return Boundaries(entry, exit, reached, returned, scores, weights)

    def _size(self) -> Size:
        transitions, n_columns = self.chain.transitions, self.data.values.shape[1]
        n, arcs = self.chain.n_states, transitions.weights.size
        cells = max(n, self.emission.n_states) + n_columns + (2 * len(self.by_row.arcs.sources) if self.by_row else 0)
        work = 8 + 3 * cells + arcs // 16 + self.emission.n_states * n_columns // 8
        batch, memory, statistics = self.data.batch, self._memory(), self._n_statistics()
        if batch.n_rows < 64 or memory is not None:
            if self.by_row and self.by_row.has_table and not self.maximizes:
                cells -= 2 * len(self.by_row.arcs.sources) - 1  # they are looked up a step at a time, by one code
            return Size(n, cells, work, True, False, memory or 0, statistics)
        # Several sequences of like length fill the lanes without being cut.
        is_lone = _SHORTEST_TRANSFERRED <= batch.n_rows <= 2 * batch.lengths.max()
        return Size(n, cells, work, False, bool(is_lone and not self.by_row and self.chain.pairs), 0, statistics)

    def _memory(self) -> int | None:
        """For how many steps the chain's shape makes it remember; None if no warm-up could outlast that."""
        transitions = self.chain.transitions
        if isinstance(transitions, Ages):
            return int(transitions.hazards.shape[1])
        if not transitions.forgets:
            return None
        if transitions.n_states <= _FEW_STATES or self.by_row or transitions.products is not None:
            return 0
        # A far state's weight settles only once the likely states have had their say in it, many times over.
        return 4 * transitions.mixing_steps if transitions.mixing_steps <= _LONGEST_MIXING else None

    def _n_statistics(self) -> int:
        """How many numbers `run_block` returns, if they are so many that the layout must mind."""
        return 0

    @abstractmethod
    def run_block(self, block: Block, space: Workspace) -> Statistics:
        """Run a block for its results. What is returned is summed over the blocks, as statistics are."""

    @abstractmethod
    def probe_block(self, block: Block, space: Workspace, back: bool) -> None:
        """Run a block just for its messages: those that go forward, and if `back` the others too."""

    def densities(
        self, block: Block, space: Workspace, plain: HasPlainDensity | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """The block's observations and their log-densities, or else their `plain` densities."""
        x = self.data.gather(block, self.emission, space)
        log_density = space.array("log_density", self.emission.n_states, block.n_rows)
        (self.emission.block_log_density if plain is None else plain.block_density)(x, log_density)
        if self.data.labels is not None:
            rule_out(log_density, self.data.gather_beside("labels", block, space), self.chain.transitions.exact)
        return x, log_density

    def gatherer(self, block: Block, space: Workspace) -> Gather:
        gathered: dict[str, FloatArray] = {}
        return lambda name: (
            gathered[name]
            if name in gathered
            else gathered.setdefault(name, self.data.gather_beside(name, block, space))
        )

    def run(self) -> tuple[FloatArray, Statistics]:
        """Return each sequence's score, and the sum of what `run_block` returned."""
        layout = self.layout
        results = self._run_cut() if layout.n_seams else self._run_tasks(layout.tasks)
        total = None
        for result in results:
            total = add(total, result)
        if not layout.n_seams:
            return self.ends.scores, total
        return np.bincount(layout.pieces[:, SEQUENCE], self.ends.scores).astype(np.float64, copy=False), total

    def _run_tasks(self, tasks: list[list[Block]]) -> list[Statistics]:
        if self.data.batch.n_rows * self.layout.size.work < _LONG_JOB:
            return parallel_map(self._run_task, tasks)
        with progress.task("Going through the data", len(tasks)) as advance:
            return parallel_map(lambda task: (self._run_task(task), advance(1))[0], tasks)

    def _run_task(self, task: list[Block]) -> Statistics:
        total = None
        with Workspace.borrow() as space:
            for block in task:
                total = add(total, self.run_block(block, space))
        return total

    def _run_cut(self) -> list[Statistics]:
        layout = self.layout
        if layout.size.forgets:
            leading, trailing = layout.warm_ups(self.data.warm_up_factor)
            self._relay([leading], [trailing])
            if (results := self._run_until_settled()) is not None:
                return results
        elif layout.size.transfers and (pairs := self.chain.pairs) and self._transfer(pairs):
            if not self.maximizes:
                return [] if self.only_scores else self._run_tasks(layout.tasks)
            # Of paths that tie, a piece may take another than its matrix did.
            if (results := self._run_until_settled()) is not None:
                return results
        self._relay(layout.relay, layout.relay[:0:-1])
        if self.only_scores and len(layout.pieces) - layout.n_seams == 1:
            return []
        return self._run_tasks(layout.tasks)

    def _run_until_settled(self) -> list[Statistics] | None:
        tasks = self.layout.tasks
        results = self._run_tasks(tasks)
        for attempt in range(_ATTEMPTS):
            stale = self._stale_tasks()
            if not stale:
                return results
            if not attempt and 4 * len(stale) > len(tasks):
                self.data.warm_up_factor = min(2 * self.data.warm_up_factor, _MOST_WARM_UP_FACTOR)
            for index, result in zip(stale, self._run_tasks([tasks[index] for index in stale])):
                results[index] = result
        return None

    def _transfer(self, pairs: Pairs) -> bool:
        """Find all messages and scores from the transfer matrices. Return whether that was precise."""
        pieces, n, paired = self.layout.pieces, self.chain.n_states, copy.copy(self)
        paired.chain, paired.ends = pairs.chain, self._boundaries(pairs.chain, len(pieces) + 2)
        paired.ends.entry[1] = pairs.chain.log_start
        parallel_map(lambda block: paired._probe(block, False), self.layout.apart)
        matrices = np.full((len(pieces), n, n), -np.inf)
        matrices[:, pairs.origins, pairs.states] = paired.ends.reached[2:]
        shares = np.empty((len(pieces), n + 2, n))
        return bool(cross_seams(matrices, paired.ends.scores, pieces, self.ends, self.maximizes, shares))

    def _relay(self, forward: list[list[Block]], backward: list[list[Block]]) -> None:
        """Run lists of blocks one after another, each on the messages of those before."""
        ends = self.ends
        legs = [(leg, False) for leg in forward] + [(leg, True) for leg in backward if self.goes_back]
        for blocks, back in legs:
            parallel_map(lambda block, back=back: self._probe(block, back), blocks)  # type: ignore[misc]
            given, found, field = (
                (ends.exit, ends.returned, SEAM_BEFORE) if back else (ends.entry, ends.reached, SEAM_AFTER)
            )
            for block in blocks:
                seams = block.groups[:, field]
                seams = seams[seams > 0]
                given[seams] = found[seams]

    def _probe(self, block: Block, back: bool) -> None:
        with Workspace.borrow() as space:
            self.probe_block(block, space, back)

    def _stale_tasks(self) -> list[int]:
        """Correct the messages that proved wrong, and list the tasks that were given them."""
        entry, exit, reached, returned = (messages[1:] for messages in self.ends[:4])
        with np.errstate(invalid="ignore"):
            late = _any_state(
                (entry != reached) & ~(np.abs(entry - reached) <= _ROUNDING * (1 - 0.01 * np.maximum(entry, reached)))
            )
        late &= self.layout.size.forgets  # any other entry is no guess
        entry[late] = reached[late]
        pieces = [self.layout.before_seams[late] + 1]
        if self.goes_back:
            early = _any_state(np.abs(exit - returned) > 4 * _ROUNDING * returned + 1e-100)
            exit[early] = returned[early]
            pieces.append(self.layout.before_seams[early])
        stale = np.concatenate(pieces)
        return np.unique(self.layout.task_of_piece[stale]).tolist() if len(stale) else []


def _any_state(differs: BoolArray) -> BoolArray:
    return np.asarray(differs.any(axis=1))
