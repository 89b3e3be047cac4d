"""Many episodes side by side, where each action depends on the belief so far."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.decision.mdp import MDP
from hidmark.decision.undiscounted import resting_actions
from hidmark.kernels.recursions.sampling import draw_from_rows

LONGEST_EPISODE = 100_000
#: Gives each episode's action, from the beliefs and the true states.
Chooser = Callable[[FloatArray, IntArray], IntArray]


class World:
    """A POMDP as planning takes it: its MDP, (actions, states, observations) `sensing`, and its start."""

    def __init__(self, mdp: MDP, sensing: FloatArray, start: FloatArray) -> None:
        self.mdp, self.sensing, self.start = mdp, sensing, start
        is_dense = mdp.n_states < 64 or mdp.moves.nnz * 16 > mdp.rewards.size * mdp.n_states
        self.transitions = [matrix.toarray() if is_dense else matrix for matrix in mdp.transitions]
        self._running = np.r_[0.0, mdp.moves.data.cumsum()]

    @cached_property
    def ends(self) -> BoolArray:
        """The states from which no action ever leads to a reward."""
        return resting_actions(self.at_random.replace(rewards=np.abs(self.mdp.rewards).max(axis=1)))[:, 0]

    @cached_property
    def at_random(self) -> MDP:
        """The problem of an agent that picks its actions at random."""
        mdp = self.mdp
        return MDP([sum(mdp.transitions) / mdp.n_actions], mdp.rewards.mean(axis=1), mdp.discount, mdp.states)

    def horizon(self, negligible: float) -> int:
        """How many steps it takes for the discount to fall to `negligible`. Without one, the most that are taken."""
        if self.mdp.discount == 1:
            return LONGEST_EPISODE
        return math.ceil(math.log(negligible) / math.log(max(self.mdp.discount, negligible)))

    def walk(
        self, choose: Chooser, episodes: int, steps: int, rng: np.random.Generator
    ) -> Iterator[tuple[FloatArray, IntArray, IntArray]]:
        """Yield each step's beliefs, true states and actions. Without a discount, stop once all have ended."""
        beliefs = np.tile(self.start, (episodes, 1))
        states = draw_from_rows(self.start[None], np.zeros(episodes, np.int64), rng)
        for _ in range(steps):
            actions = choose(beliefs, states)
            yield beliefs, states, actions
            if self.mdp.discount == 1 and self.ends[states].all():
                return
            states, after = self._move(states, actions, rng), np.empty_like(beliefs)
            for action in np.unique(actions):
                own = np.flatnonzero(actions == action)
                seen = draw_from_rows(self.sensing[action, states[own]], np.arange(len(own)), rng)
                after[own] = (beliefs[own] @ self.transitions[action]) * self.sensing[action].T[seen]
            beliefs = after / after.sum(axis=1, keepdims=True)

    def _move(self, states: IntArray, actions: IntArray, rng: np.random.Generator) -> IntArray:
        moves, rows = self.mdp.moves, states * self.mdp.n_actions + actions
        first, stop = moves.indptr[rows], moves.indptr[rows + 1]
        arcs = np.searchsorted(self._running, self._running[first] + rng.random(len(rows)), side="right") - 1
        return moves.indices[np.minimum(arcs, stop - 1)].astype(np.int64)
