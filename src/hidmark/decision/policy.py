"""What to do, given a belief."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, IntArray, check_shape, distinct_names, distributions, parameter, read_only
from hidmark.decision.stored import Stored
from hidmark.errors import ModelError
from hidmark.values import storable


@storable("decision.policy")
@dataclass(frozen=True, eq=False, repr=False)
class Policy(Stored):
    """A set of plans. At each belief, the policy takes the first action of the plan that is worth most there.

    Attributes
    ----------
    vectors : (n_plans, n_states) what each plan earns from each state: its alpha vector
    choices : (n_plans,) the code of each plan's first action
    value : the policy earns at least this from the `start` belief; with `costs`, it spends at most this
    bound : no policy can do better than this
    """

    vectors: FloatArray
    choices: IntArray
    start: FloatArray
    bound: float
    states: tuple[Hashable, ...]
    actions: tuple[Hashable, ...]
    costs: bool = False

    def __post_init__(self) -> None:
        vectors, start = parameter("vectors", self.vectors, 2), distributions("start", self.start, 1)
        choices = np.array(self.choices)
        check_shape("vectors", vectors, (choices.size, len(start)), "choices and start")
        are_codes = choices.dtype.kind == "i" and choices.ndim == 1
        if not (are_codes and 0 <= choices.min() <= choices.max() < len(self.actions)):
            raise ModelError(f"choices must be a list of action codes, from 0 to {len(self.actions) - 1}.")
        self.set_fields(vectors=vectors, choices=read_only(choices), start=start, bound=float(self.bound))
        self.set_fields(states=distinct_names("states", self.states, len(start)), actions=tuple(self.actions))

    @property
    def value(self) -> float:
        return self.value_at(self.start)

    def value_at(self, belief: ArrayLike) -> float:
        belief = self._checked(belief)
        return float(self.vectors[self.best_vectors(belief)] @ belief)

    def action(self, belief: ArrayLike) -> Hashable:
        """The name of the action to take."""
        return self.actions[self.choices[self.best_vectors(self._checked(belief))]]

    def best_vectors(self, beliefs: FloatArray) -> IntArray:
        worth = beliefs @ self.vectors.T
        return worth.argmin(axis=-1) if self.costs else worth.argmax(axis=-1)

    def _checked(self, belief: ArrayLike) -> FloatArray:
        belief = distributions("belief", belief, 1)
        check_shape("belief", belief, self.start.shape, "the states")
        return belief

    def __repr__(self) -> str:
        return f"Policy({len(self.vectors)} vectors, value={self.value:.7g}, bound={self.bound:.7g})"
