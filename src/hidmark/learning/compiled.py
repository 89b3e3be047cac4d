"""The `Runner` for small samples of the common families, whose steps all run inside `kernels.baum_welch`.

It only proposes: the final run takes its own exact steps from the model that comes out.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Self, cast

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import fitting
from hidmark.emissions.statistics import LEAST_COUNT, proportions
from hidmark.kernels.baum_welch import CATEGORICAL, LOGIT, LONGEST_STEP, RECENT, STEPS, WIDTH, baum_welch
from hidmark.kernels.products import weighted_sums
from hidmark.learning.em import FIRST_LONGEST_STEP, NOISE
from hidmark.learning.race import TOLERANCE, Candidate, Finish, Race
from hidmark.learning.starts import Guess, Starts, combined, sticky_moves
from hidmark.learning.terms import Terms, curved_parts
from hidmark.models.hmm import HMM
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace, aligned_zeros

#: Work is counted as rows * states * (states + features). With more in a step, the tiled recursions are faster.
_MOST_WORK = 6_000_000
#: With less work than this in a stage of a race, threads cost more than they save.
_WORK_FOR_THREADS = 2_000_000
#: Steps with less work than this cost less than preparing a start, so that stages can be longer, up to this factor.
_CHEAP_WORK, _MOST_STRETCH = 20_000, 4
_MOST_FEATURES = 128
_SHORTEST_PIECE = 16
#: These steps cost so little that a run may finish with this many for each that the final run is allowed.
_STEPS_PER_FINAL_STEP = 4
#: And it goes so far below the final run's tolerance that one exact step is mostly enough.
_SHARE_OF_TOL = 1e-4
_NEW_MEMORY = np.array([np.nan] * RECENT + [np.inf, FIRST_LONGEST_STEP, 0.0])


class CompiledRunner:
    """The sample's features, dealt into lanes."""

    @classmethod
    def of(cls, starts: Starts, race: Race) -> Self | None:
        """None unless the chain is plain and free, and the emission has `Terms`."""
        template, sample, constraints = starts.template, race.evidence.observed, race.constraints
        if constraints.prior or constraints.stationary or not (template.is_plain and template.transitions.all()):
            return None
        if not (sample.labels is None and sample.batch.weights is None and template.as_read(sample).gaps is None):
            return None
        block = np.full((len(starts.block), max(starts.block.shape[1], WIDTH * _SHORTEST_PIECE)), np.nan)
        block[:, : starts.n_rows] = starts.block[:, : starts.n_rows]
        n = template.n_states
        terms = Terms(block.shape[1], min(_MOST_WORK // (block.shape[1] * n) - n, _MOST_FEATURES))
        return cls(starts, race, terms) if terms.add(template.emission, block, constraints.settings) else None

    def __init__(self, starts: Starts, race: Race, terms: Terms) -> None:
        self.starts, self.race, self.n = starts, race, starts.template.n_states
        marks, offsets = np.zeros((2, len(terms.base))), starts.batch.offsets
        marks[0, offsets[:-1]] = marks[0, starts.n_rows :] = marks[1, offsets[1:] - 1] = 1.0
        rows, width = np.concatenate([marks, *terms.features]), starts.block.shape[1]
        self._data = aligned_zeros(rows.shape[1] // WIDTH, len(rows) * WIDTH)
        self._data.reshape(-1, len(rows), WIDTH)[...] = rows.reshape(len(rows), WIDTH, -1).transpose(2, 0, 1)
        self.features, self.base = np.ascontiguousarray(rows[2:, :width]), terms.base[:width]
        self._follows = (1 - marks[0, 1:width]) * starts.seen[1:] * starts.seen[:-1]
        self.offset = float(terms.base.sum())
        self._terms, self._floors = np.array(terms.rows), np.array(terms.floors)
        self.logits = self._terms[self._terms[:, 0] == LOGIT]
        self.is_linear = len(terms.rows) == 1 and terms.rows[0][0] == CATEGORICAL
        self._pivots = max(row[1] for row in terms.rows) + 1
        self._shape = self.n + 1, self.n + len(self._floors)
        self._work = rows.shape[1] * self.n * self._shape[1]
        is_signed = np.concatenate([np.zeros(self.n), self._floors])
        for _, size, first, *_ in self.logits:
            is_signed[self.n + first :][: size * (size + 3) // 2] = 1.0
        self._is_signed = self._state_of(is_signed, 0.0)

    def _state_of(self, table: FloatArray, message: float | FloatArray) -> FloatArray:
        state = np.empty(self._shape[0] * self._shape[1] + 2 * self.n * (WIDTH + 1))
        self.table(state)[...], state[self._shape[0] * self._shape[1] :].reshape(-1, WIDTH + 1)[...] = table, message
        return state

    @cached_property
    def _blank_state(self) -> FloatArray:
        """Any state may be first, and messages say nothing. None crosses a seam at which a sequence opens."""
        return self._state_of(np.ones(1), np.append(1 - self._data[0, :WIDTH], 0.0))

    def table(self, state: FloatArray) -> FloatArray:
        """The counts in a run's `state`, or in each of several."""
        return state[..., : self._shape[0] * self._shape[1]].reshape(*state.shape[:-1], *self._shape)

    def begin(self, guesses: Iterable[Guess]) -> list[Candidate]:
        """As `Starts.from_weights`, with counts in place of models."""
        n, seen, found, shares = self.n, self.starts.seen, [], []
        design, weights = aligned_zeros(self._shape[1] + 1, len(seen)), aligned_zeros(n, len(seen))
        design[n:-1], design[-1] = self.features, seen
        for guess in guesses:
            weights[...] = guess.weights
            np.multiply(weights[:, :-1], self._follows, out=design[:n, 1:])
            found.append(weighted_sums(weights, design))
            shares.append(guess[1:])
        sums, (sticky, blur) = np.array(found), np.array(shares).T[:, :, None, None]
        totals, sizes = design[n:].sum(axis=1), sums[:, :, -1:]
        blurs = blur * (sizes + 1e-3) / (totals[-1] + 1e-3)
        states = np.repeat(self._blank_state[None], len(sums), axis=0)
        moves = (sums[:, :, :n] + 2 * blurs * sizes.transpose(0, 2, 1)).transpose(0, 2, 1)
        self.table(states)[:, :n] = np.concatenate(
            [sticky_moves(moves, sticky), sums[:, :, n:-1] + blurs * totals[:-1]], axis=2
        )
        return [_CompiledRun(self, state) for state in states]

    def take_over(self, run: Candidate) -> Candidate:
        table = self.table(state := self._blank_state.copy())
        table[:-1, self.n :] = weighted_sums(run.posterior, self.features)
        table[:-1, : self.n] = run.moves if isinstance(run, _CompiledRun) else run.model.transitions
        return _CompiledRun(self, state)

    def advance(self, runs: list[Candidate], steps: int) -> list[Candidate]:
        self.race.after_step(steps * len(runs))
        own, steps = cast(list[_CompiledRun], runs), steps * min(1 + _CHEAP_WORK // self._work, _MOST_STRETCH)
        if self._work * steps * len(runs) < _WORK_FOR_THREADS:
            self.run(own, steps, TOLERANCE)
        else:
            parallel_map(lambda run: self.run([run], steps, TOLERANCE), own)
        return runs

    def run(self, runs: list["_CompiledRun"], steps: int, tol: float) -> None:
        with Workspace.borrow() as space:
            buffers = self._buffers(space)
            for run in runs:
                # The first step only scores the start.
                self._take_steps(run, steps + (not run.memory[STEPS]), tol, buffers)

    def step_by_row(self, run: "_CompiledRun") -> tuple[FloatArray, FloatArray]:
        """Take one step, and return its posterior and its parameters."""
        with Workspace.borrow() as space:
            tables, *_, lattices = buffers = self._buffers(space)
            self._take_steps(run, 1, -1.0, buffers)
            by_lane = lattices[1:].reshape(-1, 2 * self.n, WIDTH)[:, : self.n].transpose(1, 2, 0).copy()
            return np.ascontiguousarray(by_lane.reshape(self.n, -1)[:, : len(self.base)]), self.table(tables[3]).copy()

    def _buffers(self, space: Workspace) -> tuple[FloatArray, ...]:
        return (
            space.array("iterates", 4, len(self._is_signed)),
            space.array("sums", self.n + 2, self._shape[1] * WIDTH),
            space.array("pivots", self._pivots, 2 * self._pivots),
            space.array("lattice", len(self._data) + 1, 2 * self.n * WIDTH),
        )

    def _take_steps(self, run: "_CompiledRun", steps: int, tol: float, buffers: tuple[FloatArray, ...]) -> None:
        problem = self._data, self._terms, self.logits if len(self.logits) else None, self._floors, self._is_signed
        rules = LEAST_COUNT, run.start_prior, NOISE * self.starts.n_rows
        baum_welch(*problem, *rules, *buffers, run.state, run.memory, steps, tol)
        run.objective, run.last = run.memory.item(0) + self.offset, None


class _CompiledRun:
    objective = -np.inf
    start_prior = 0.0
    #: The posterior and the parameters of the last step, if they were kept.
    last: tuple[FloatArray, FloatArray] | None = None

    def __init__(self, runner: CompiledRunner, state: FloatArray) -> None:
        self.runner, self.template, self.state, self.memory = runner, runner.starts.template, state, _NEW_MEMORY.copy()

    @property
    def recent_gain(self) -> float:
        return float(self.memory[0] - np.fmin.reduce(self.memory[:RECENT]))

    @property
    def moves(self) -> FloatArray:
        return self.runner.table(self.state)[:-1, : self.runner.n]

    def _kept(self) -> tuple[FloatArray, FloatArray]:
        if self.last is None:
            self.last = self.runner.step_by_row(self)
        return self.last

    @property
    def posterior(self) -> FloatArray:
        return self._kept()[0]

    @property
    def log_density(self) -> FloatArray:
        runner = self.runner
        coefficients = self._kept()[1][:-1, runner.n :]
        linear = combined(np.log(coefficients) if runner.is_linear else coefficients, runner.features)
        return linear + (runner.base + curved_parts(runner.logits, coefficients, runner.features))

    @property
    def model(self) -> HMM:
        starts, template, weights, n = self.runner.starts, self.template, self.posterior, self.runner.n
        emission = fitting.restart(template.emission, starts.block, weights, starts.rng, starts.constraints.settings)
        counts = self.runner.table(self.state)[:, :n] + self.start_prior * (np.arange(n + 1) == n)[:, None]
        chain = proportions(counts, np.full(counts.shape, 1 / n))
        return template.with_estimates(start=chain[n], transitions=chain[:n], emission=emission)

    def finished(self, finish: Finish | None) -> HMM:
        if finish is None:
            return self.model.replace(start=self.template.start)
        self.runner.table(self.state)[-1] = 1.0
        self.start_prior, self.memory[:LONGEST_STEP] = finish.start_prior, _NEW_MEMORY[:LONGEST_STEP]
        self.runner.run([self], _STEPS_PER_FINAL_STEP * finish.max_iter, finish.tol * _SHARE_OF_TOL)
        return self.model
