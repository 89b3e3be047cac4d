"""The search for the best fit: a race between many starts, then moves that EM cannot make by itself."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.base import as_block
from hidmark.kernels.products import weighted_sums
from hidmark.learning.em import BaumWelch
from hidmark.learning.expectation import InMemory
from hidmark.learning.starts import Starts, combined, moving_mean
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM

#: Each stage of a race: how many runs stay in, and how many more steps they take.
Stages = tuple[tuple[int | None, int], ...]
_STAGES = ((None, 4), (4, 5), (2, 10), (1, 60))
_MOVE_STAGES = ((None, 3), (2, 5), (1, 10))
#: While searching, a run has arrived when less than this many nats are left to gain.
_TOLERANCE = 0.05
STARTS_PER_SEARCH = 10
_LEAST_GAIN = 0.2
_MOST_SPLITS = 8
_EXCHANGE_STAGES = ((None, 1), (3, 5), (1, 30))
_MOST_EXCHANGES, _MOST_EXCHANGE_ROUNDS = 24, 8
#: A state with this share of a symbol's rows has it to itself.
_OWNED = 0.99
_POWER_STEPS = 12
_SURPRISE_WINDOWS = (7, 21)
#: After a round of moves fails, one more merge is tried for every this many states, up to a limit.
_STATES_PER_RETRY, _MOST_FAILURES = 4, 3


class Race:
    """Runs of EM on the same data, of which the weaker drop out at each stage."""

    def __init__(
        self, evidence: InMemory, constraints: Constraints, after_step: Callable[[int], None], workers: Workers
    ) -> None:
        self.evidence, self.constraints, self.after_step, self.workers = evidence, constraints, after_step, workers
        self._shared = workers.submit(partial(InMemory, evidence.observed))

    def __call__(self, models: Iterable[Model], stages: Stages = _STAGES) -> BaumWelch:
        runs: list[Any] = [model.conformed(self.constraints) for model in models]
        for kept, steps in stages:
            runs = _ranked(self.advance(runs[:kept], steps))
        return runs[0]

    def advance(self, runs: list[Any], steps: int) -> list[BaumWelch]:
        self.after_step(steps * len(runs))
        return list(self.workers.map(partial(_continued, self.constraints, steps), runs, self._shared))


class Search:
    """For a plain HMM: a race between its starts, then races between moves from the leader."""

    def __init__(self, starts: Starts, race: Race) -> None:
        self.starts, self.race, self.evidence = starts, race, race.evidence

    def best(self) -> HMM:
        starts, n = self.starts, self.starts.template.n_states
        views = itertools.islice(starts.views(), STARTS_PER_SEARCH if n > 1 else 1)
        leader = self.race([starts.from_labels(starts.clustered(points, n), sticky) for points, sticky in views])
        failures = 0
        for _ in range(3 * n if n > 1 else 0):
            rival = self.race(list(self._moves(leader.model, failures)), _MOVE_STAGES)
            if self._is_catching_up(rival, leader):
                (rival,) = self.race.advance([rival], _STAGES[-1][1])
            leader, failures = (
                (rival, 0) if rival.objective > leader.objective + _LEAST_GAIN else (leader, failures + 1)
            )
            if failures > n // _STATES_PER_RETRY or failures == _MOST_FAILURES:
                break
        return self._after_exchanges(leader).model

    @staticmethod
    def _is_catching_up(rival: BaumWelch, leader: BaumWelch) -> bool:
        return rival.objective + 10 * (rival.history[-1] - rival.history[-4:][0]) > leader.objective

    def _after_exchanges(self, leader: BaumWelch) -> BaumWelch:
        """Hand symbols to other states for as long as that gains. EM cannot: no other state gives them any weight."""
        for _ in range(_MOST_EXCHANGE_ROUNDS):
            models = list(self._exchanges(leader.model))
            rival = self.race(models, _EXCHANGE_STAGES) if models else leader
            if rival.objective < leader.objective + _LEAST_GAIN:
                break
            leader = rival
        return leader

    def _exchanges(self, model: HMM) -> Iterator[HMM]:
        """Move the rows of one symbol, which a state has to itself beside others, to another state."""
        starts, symbolic = self.starts, [own for own in model.emission.roles.responses if own.symbols]
        if not symbolic or model.n_states < 2:
            return
        weights, options = as_block(self.evidence.posterior(model), fill=0.0), []
        for response in symbolic:
            counts = response.emission.block_statistics(starts.block[response.place][None], weights)
            owned = (counts > _OWNED * counts.sum(axis=0)) & (counts < 0.5 * counts.sum(axis=1, keepdims=True))
            options += [
                (response.place, code, k)
                for owner, code in np.argwhere(owned)
                for k in range(len(counts))
                if k != owner
            ]
        for index in starts.rng.permutation(len(options))[:_MOST_EXCHANGES] if options else ():
            place, code, state = options[index]
            moved = np.where(starts.block[place] == code, np.eye(len(weights))[state][:, None], weights)
            yield starts.from_weights(moved, 0.0, blur=1e-5)

    def _moves(self, model: HMM, rank: int) -> Iterator[HMM]:
        """Free a state that another can stand in for: the easiest to spare, or the next easiest, as `rank` says.

        Use it to split each of the others in turn, or to take the rows that no state explains well.
        """
        starts = self.starts
        weights = as_block(self.evidence.posterior(model), fill=0.0)
        log_density = np.empty_like(weights)
        model.emission.block_log_density(starts.block, log_density)
        freed, heir = _merges(log_density, weights)[rank]
        # The densities of rows with missing cells are in other units, and cannot be compared.
        surprise = _surprise(log_density, weights * ~np.isnan(starts.block).any(axis=0))
        weights[heir] += weights[freed]
        weights[freed] = 0.0
        others = [state for state in np.argsort(-weights.sum(axis=1).round(4), kind="stable") if state != freed]
        if len(others) > _MOST_SPLITS:
            others = list(starts.rng.choice(others, _MOST_SPLITS, replace=False))
        for state in others:
            for points, sticky in starts.split_views:
                split = weights.copy()
                split[freed] = weights[state] * _beyond_centre(points, weights[state])
                split[state] -= split[freed]
                yield starts.from_weights(split, sticky, blur=1e-3)
        for window in _SURPRISE_WINDOWS:
            worst = (
                np.abs(np.arange(len(surprise)) - moving_mean(surprise[None], window)[0].round(6).argmax())
                <= window // 2
            )
            seeded = weights * ~worst
            seeded[freed] = worst
            yield starts.from_weights(seeded, 0.3, blur=0.1)


def _continued(constraints: Constraints, steps: int, start: Model | BaumWelch, evidence: InMemory) -> BaumWelch:
    """Take a model or a run some steps further. The run comes back without its data, so it is light to send."""
    run = BaumWelch(start, evidence, constraints) if isinstance(start, Model) else copy.copy(start)
    run.evidence, run.history = evidence, list(run.history)
    run.run(steps, _TOLERANCE)
    del run.evidence
    return run


def _ranked(runs: list[BaumWelch]) -> list[BaumWelch]:
    """Best first. Runs that differ by rounding keep their order, so that the data's units cannot decide."""
    top = max(run.objective for run in runs)
    return sorted(runs, key=lambda run: round(top - run.objective, 4))


def _merges(log_density: FloatArray, weights: FloatArray) -> list[tuple[int, int]]:
    """Pairs of states, by how little the rows of the first lose under the emission of the second."""
    fits = weighted_sums(weights, np.maximum(log_density - log_density.max(axis=0), -1e3))
    losses = np.round(fits.diagonal()[:, None] - fits, 4) + np.diag(np.full(len(fits), np.inf))
    pairs = (
        divmod(int(cell), len(losses)) for cell in np.argsort(losses, axis=None, kind="stable")[: 2 * _MOST_FAILURES]
    )
    distinct: dict[frozenset[int], tuple[int, int]] = {}
    for pair in pairs:
        distinct.setdefault(frozenset(pair), pair)
    return list(distinct.values())


def _surprise(log_density: FloatArray, weights: FloatArray) -> FloatArray:
    """How much less likely each row is than those of its state usually are."""
    weighted = weights * np.maximum(log_density, log_density.max(axis=0) - 1e3)
    usual = weighted.sum(axis=1) / (weights.sum(axis=1) + 1e-300)
    return (usual[:, None] * weights - weighted).sum(axis=0)


def _beyond_centre(points: FloatArray, weights: FloatArray) -> FloatArray:
    """Which side of their weighted centre the points lie on, along their principal axis."""
    centred = points - weighted_sums(points, weights[None]) / (weights.sum() + 1e-300)
    scatter = weighted_sums(centred * weights, centred)
    # Power iteration is enough for a rough axis, and LAPACK would start threads for it.
    axis = scatter[scatter.diagonal().round(6).argmax()]
    for _ in range(_POWER_STEPS):
        axis = scatter @ (axis / (np.abs(axis).max() + 1e-300))
    return combined(axis[None] / (np.abs(axis).max() + 1e-300), centred)[0] > 1e-6
