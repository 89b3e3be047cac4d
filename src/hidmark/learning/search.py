"""The search for the best fit: a race between many starts, then moves that EM cannot make by itself."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.kernels.products import weighted_sums
from hidmark.learning.compiled import CompiledRunner
from hidmark.learning.race import STAGES, Candidate, ModelRunner, Race, Runner, Stages, winner
from hidmark.learning.starts import Guess, MovingMeans, Starts, combined

_MOVE_STAGES = ((None, 3), (2, 5), (1, 10))
STARTS_PER_SEARCH = 10
_LEAST_GAIN = 0.2
_MOST_SPLITS = 8
_EXCHANGE_STAGES = ((None, 1), (3, 5), (1, 30))
_MOST_EXCHANGES, _MOST_EXCHANGE_ROUNDS = 24, 8
#: A state with this share of a symbol's rows has it to itself.
_OWNED = 0.99
_SQUARINGS = 4
_SURPRISE_WINDOWS = (7, 21)
#: After a round of moves fails, one more merge is tried for every this many states, up to a limit.
_STATES_PER_RETRY, _MOST_FAILURES = 4, 3


class _Exchange(NamedTuple):
    """Give the rows that have this code, in the encoded column at this place, to this state."""

    place: int
    code: int
    state: int


def runner_for(starts: Starts, race: Race) -> Runner:
    return CompiledRunner.of(starts, race) or ModelRunner(starts, race)


class Search:
    """For a plain HMM: a race between its starts, then races between moves from the leader."""

    def __init__(self, starts: Starts, race: Race) -> None:
        self.starts, self.race, self.evidence = starts, race, race.evidence

    @cached_property
    def _runner(self) -> Runner:
        return runner_for(self.starts, self.race)

    def _best_of(self, guesses: Iterable[Guess], stages: Stages) -> Candidate:
        return winner(self._runner.advance, self._runner.begin(guesses), stages)

    def best(self) -> Candidate:
        n, failures = self.starts.template.n_states, 0
        leader = self._best_of(self.starts.guesses(STARTS_PER_SEARCH if n > 1 else 1), STAGES)
        for _ in range(3 * n if n > 1 else 0):
            rival = self._best_of(self._moves(leader, failures), _MOVE_STAGES)
            if self._is_catching_up(rival, leader):
                (rival,) = self._runner.advance([rival], STAGES[-1][1])
            leader, failures = (
                (rival, 0) if rival.objective > leader.objective + _LEAST_GAIN else (leader, failures + 1)
            )
            if failures > n // _STATES_PER_RETRY or failures == _MOST_FAILURES:
                break
        return self._after_exchanges(leader)

    @staticmethod
    def _is_catching_up(rival: Candidate, leader: Candidate) -> bool:
        return rival.objective + 10 * rival.recent_gain > leader.objective

    def _after_exchanges(self, leader: Candidate) -> Candidate:
        """Hand symbols to other states for as long as that gains. EM cannot: no other state gives them any weight."""
        for _ in range(_MOST_EXCHANGE_ROUNDS):
            options = self._exchanges(leader)
            rival = self._best_of(self._exchanged(leader, options), _EXCHANGE_STAGES) if options else leader
            if rival.objective < leader.objective + _LEAST_GAIN:
                break
            leader = rival
        return leader

    def _exchanges(self, leader: Candidate) -> list[_Exchange]:
        """For each symbol that a state has to itself beside others, the states that could have it instead."""
        starts, options = self.starts, []
        for response in starts.template.emission.roles.responses:
            if response.symbols and not response.emission.roles.are_conditional:
                counts = response.emission.block_statistics(starts.block[response.place][None], leader.posterior)
                owned = (counts > _OWNED * counts.sum(axis=0)) & (counts < 0.5 * counts.sum(axis=1, keepdims=True))
                options += [
                    _Exchange(response.place, code, k)
                    for owner, code in zip(*owned.nonzero())
                    for k in range(len(counts))
                    if k != owner
                ]
        return [options[k] for k in starts.rng.permutation(len(options))[:_MOST_EXCHANGES]] if options else []

    def _exchanged(self, leader: Candidate, options: list[_Exchange]) -> Iterator[Guess]:
        certain = np.eye(len(leader.posterior))[:, :, None]
        for place, code, state in options:
            yield Guess(np.where(self.starts.block[place] == code, certain[state], leader.posterior), 0.0, blur=1e-5)

    def _moves(self, leader: Candidate, rank: int) -> Iterator[Guess]:
        """Free a state that another can stand in for: the easiest to spare, or the next easiest, as `rank` says.

        Use it to split each of the others in turn, or to take the rows that no state explains well.
        """
        starts, weights, best = self.starts, leader.posterior.copy(), leader.log_density.max(axis=0)
        relative = np.maximum(leader.log_density - best, -1e3)
        freed, heir = _merges(relative, weights)[rank]
        # The densities of rows with missing cells are in other units, and cannot be compared.
        surprise = _surprise(relative + best, weights * ~np.isnan(starts.block).any(axis=0))
        weights[heir] += weights[freed]
        weights[freed] = 0.0
        others = [state for state in (-weights.sum(axis=1).round(4)).argsort(kind="stable").tolist() if state != freed]
        if len(others) > _MOST_SPLITS:
            others = list(starts.rng.choice(others, _MOST_SPLITS, replace=False))
        halves = [(_beyond_centres(points, weights[others]), sticky) for points, sticky in starts.split_views]
        for place, state in enumerate(others):
            for beyond, sticky in halves:
                split = weights.copy()
                split[freed] = weights[state] * beyond[place]
                split[state] -= split[freed]
                yield Guess(split, sticky, blur=1e-3)
        mean_surprise = MovingMeans(surprise[None])
        for window in _SURPRISE_WINDOWS:
            centre, seeded = int(mean_surprise(window)[0].round(6).argmax()), weights.copy()
            worst = slice(max(centre - window // 2, 0), centre + window // 2 + 1)
            seeded[:, worst], seeded[freed, worst] = 0.0, 1.0
            yield Guess(seeded, 0.3, blur=0.1)


def _merges(log_density: FloatArray, weights: FloatArray) -> list[tuple[int, int]]:
    """Pairs of states, by how little the rows of the first lose under the emission of the second."""
    fits = weighted_sums(weights, log_density)
    losses = (fits.diagonal()[:, None] - fits).round(4).ravel()
    losses[:: len(fits) + 1] = np.inf
    distinct: dict[frozenset[int], tuple[int, int]] = {}
    for cell in losses.argsort(kind="stable")[: 2 * _MOST_FAILURES].tolist():
        distinct.setdefault(frozenset(pair := divmod(cell, len(fits))), pair)
    return list(distinct.values())


def _surprise(log_density: FloatArray, weights: FloatArray) -> FloatArray:
    """How much less likely each row is than those of its state usually are."""
    weighted = weights * log_density
    usual = weighted.sum(axis=1) / (weights.sum(axis=1) + 1e-300)
    return (usual[:, None] * weights - weighted).sum(axis=0)


def _beyond_centres(points: FloatArray, weights: FloatArray) -> BoolArray:
    """For each row of `weights`, which side of their weighted centre the points lie on, along their principal axis."""
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
    centres = weighted_sums(weights, points)
    scatter = np.array([weighted_sums(points * own, points) for own in weights])
    scatter -= centres[:, :, None] * centres[:, None]
    widest = scatter.diagonal(axis1=1, axis2=2).round(6).argmax(axis=1)
    # A power of the scatter gives a rough axis, and LAPACK would start threads for the exact one.
    scatter /= np.abs(scatter).max(axis=(1, 2), keepdims=True) + 1e-300
    for _ in range(_SQUARINGS):
        scatter = scatter @ scatter
    axes = scatter[np.arange(len(scatter)), widest]
    axes /= np.abs(axes).max(axis=1, keepdims=True) + 1e-300
    return combined(axes, points) > (axes * centres).sum(axis=1, keepdims=True) + 1e-6
