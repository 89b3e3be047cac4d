"""The hidden part of a model, as the recursions take it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, IntArray, check_shape
from hidmark.errors import ModelError
from hidmark.transitions import Transitions
from hidmark.transitions.base import ArcList
from hidmark.transitions.sparse import Sparse

#: Eight lanes repay this many pairs of states for each state. A left-right chain of 11 states has as many.
_MOST_PAIRS = 6
_MOST_STATES_PAIRED = 40


class Pairs(NamedTuple):
    """A chain that remembers where it began: one pass over it gives a whole transfer matrix."""

    chain: "Chain"
    origins: IntArray
    states: IntArray


class Chain:
    """Start, transition and end weights. None of them need be normalised.

    Parameters
    ----------
    log_start, log_end : (N,) arrays. Without `log_end`, a sequence may stop in any state at no cost.
    emission_of : (N,) array. Which of the emission's states each state uses; by default its own.
    """

    def __init__(
        self,
        log_start: ArrayLike,
        transitions: Transitions,
        log_end: ArrayLike | None = None,
        emission_of: ArrayLike | None = None,
    ) -> None:
        self.n_states = n_states = transitions.n_states
        self.transitions = transitions
        self.log_start = np.asarray(log_start, np.float64)
        self.log_end = np.zeros(n_states) if log_end is None else np.asarray(log_end, np.float64)
        self.shares_emissions = emission_of is not None
        self.emission_of = np.arange(n_states) if emission_of is None else np.array(emission_of, np.int64)
        for name in ("log_start", "log_end", "emission_of"):
            check_shape(name, getattr(self, name), (n_states,), "the transitions")

    def check_emissions(self, count: int) -> None:
        if not self.shares_emissions and count != self.n_states:
            raise ModelError(f"The emission has {count} states, but the transitions have {self.n_states}.")
        if self.shares_emissions and not 0 <= self.emission_of.min() <= self.emission_of.max() < count:
            raise ModelError(f"emission_of must name the emission's states, from 0 to {count - 1}.")

    def pooled(self, probs: FloatArray, count: int) -> FloatArray:
        """(rows, N) probabilities, summed over the states that share each of `count` emissions."""
        return probs @ (self.emission_of[:, None] == np.arange(count)) if self.shares_emissions else probs

    def without_end(self) -> "Chain":
        return Chain(self.log_start, self.transitions, None, self.emission_of if self.shares_emissions else None)

    @cached_property
    def pairs(self) -> Pairs | None:
        """A copy of the chain for each first state, with what can be reached from it. None if that is too large."""
        n = self.n_states
        if n > _MOST_STATES_PAIRED:
            return None
        arcs, reached = self.transitions.arc_list, np.eye(n, dtype=bool)
        reached[arcs.sources, arcs.targets] = True
        for _ in range(n.bit_length()):
            reached = reached @ reached
        origins, states = np.nonzero(reached)
        if len(states) > _MOST_PAIRS * n:
            return None
        place, (origin, arc) = reached.cumsum().reshape(n, n) - 1, np.nonzero(reached[:, arcs.sources])
        copies = ArcList(place[origin, arcs.sources[arc]], place[origin, arcs.targets[arc]], arcs.log_weights[arc])
        start = np.where(origins == states, 0.0, -np.inf)
        return Pairs(
            Chain(start, Sparse.from_log(len(states), copies), None, self.emission_of[states]), origins, states
        )
