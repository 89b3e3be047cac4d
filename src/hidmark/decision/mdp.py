"""Markov decision processes: value iteration, policy iteration and finite horizons."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    SUM_TOLERANCE,
    BoolArray,
    FloatArray,
    IntArray,
    distinct_names,
    non_negative,
    positive,
    read_only,
    require,
    whole_number,
)
from hidmark.decision.kernels import Rows, follow, improve
from hidmark.decision.stored import Stored
from hidmark.decision.undiscounted import solve_undiscounted
from hidmark.errors import ModelError
from hidmark.results import label_array, make_frame
from hidmark.values import storable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_PLANNED = 1 << 28
_EPSILON = float(np.finfo(np.float64).eps)
# A policy that is still changing is evaluated only roughly: for so many sweeps, or until its error shrinks this much.
_FEW_SWEEPS, _SHRINK = 30, 0.03
# A policy that has stopped changing gets this many, and then a direct solution if far more would be needed.
_MANY_SWEEPS = 300


@storable("decision.solution")
@dataclass(frozen=True, eq=False, repr=False)
class Solution(Stored):
    """The best action in each state, and what the state is then worth.

    Attributes
    ----------
    values, policy : (n_states,) arrays, or (horizon, n_states) with the first step first. `policy` has action codes.
    error : no value is further than this from the optimum, but for rounding
    """

    values: FloatArray
    policy: IntArray
    states: tuple[Hashable, ...]
    actions: tuple[Hashable, ...]
    error: float
    n_iter: int

    def __post_init__(self) -> None:
        values, policy = read_only(np.array(self.values, np.float64)), read_only(np.array(self.policy, np.int64))
        self.set_fields(values=values, policy=policy, states=tuple(self.states), actions=tuple(self.actions))

    @cached_property
    def labels(self) -> list[Hashable]:
        """The name of each state's action."""
        return label_array(self.actions)[self.policy].tolist()

    def to_frame(self, backend: str | None = None) -> Any:
        steps, states = np.divmod(np.arange(self.values.size), len(self.states))
        columns = {"state": label_array(self.states)[states], "action": label_array(self.actions)[self.policy.ravel()]}
        timed = {"step": steps} if self.values.ndim > 1 else {}
        return make_frame({**timed, **columns, "value": self.values.ravel()}, backend)

    def __repr__(self) -> str:
        return f"Solution({len(self.states)} states, {self.n_iter} iterations, error={self.error:.2g})"


@storable("decision.mdp")
@dataclass(frozen=True, eq=False, repr=False)
class MDP(Stored):
    """A Markov chain that actions steer, and whose state is seen.

    Parameters
    ----------
    transitions : for each action, (n_states, n_states) probabilities from row to column: arrays or sparse matrices
    rewards : (n_states, n_actions) expected rewards, with -inf where an action is not available; or (n_states,)
    discount : what a reward one step later is worth, from 0 to 1
    states, actions : their names; by default 0, 1, ...
    """

    transitions: Any
    rewards: Any
    discount: float
    states: Any = None
    actions: Any = None

    def __post_init__(self) -> None:
        matrices = _checked_matrices(self.transitions)
        n, count = matrices[0].shape[0], len(matrices)
        states = tuple(range(n)) if self.states is None else distinct_names("states", self.states, n)
        actions = tuple(range(count)) if self.actions is None else distinct_names("actions", self.actions, count)
        rewards, discount = _checked_rewards(self.rewards, n, count), float(non_negative("discount", self.discount, 0))
        if discount > 1:
            raise ModelError(f"discount is {discount:g}, but must be from 0 to 1.")
        for matrix, action, gains in zip(matrices, actions, rewards.T):
            _normalize(matrix, gains > -np.inf, states, action)
        self.set_fields(transitions=matrices, rewards=rewards, discount=discount, states=states, actions=actions)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @cached_property
    def moves(self) -> "csr_array":
        """All the transitions as one sparse matrix. Row `state * n_actions + action` is where that action leads."""
        from scipy.sparse import vstack

        return vstack(self.transitions, "csr")[np.arange(self.rewards.size).reshape(self.n_actions, -1).T.ravel()]

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.moves.indptr.astype(np.int64), self.moves.indices.astype(np.int32), self.moves.data)

    def solve(self, method: str = "policy", *, tol: float | None = None, horizon: int | None = None) -> Solution:
        """The best policy, by "policy" or "value" iteration, or backwards from a `horizon` of so many steps.

        The values are within `tol` of the optimum: by default 1e-9, or that share of the rewards if they are small.
        With a discount of 1 the problem must end, and it is solved to rounding error by policy iteration.
        """
        if method not in ("policy", "value"):
            raise ModelError(f'method is {method!r}, but must be "policy" or "value".')
        if horizon is not None:
            return self._plan(whole_number("horizon", horizon, 1, MOST_PLANNED // self.n_states))
        if self.discount == 1:
            values, policy, error, steps = solve_undiscounted(self)
            return Solution(values, policy, self.states, self.actions, error, steps)
        if tol is None:
            tol = 1e-9 * min(1.0, np.abs(self.rewards.max(axis=1)).max() or 1.0)
        return self._iterate(method == "policy", float(positive("tol", tol, 0)))

    def _plan(self, horizon: int) -> Solution:
        values, policy = np.zeros((horizon + 1, self.n_states)), np.zeros((horizon, self.n_states), np.int64)
        for t in reversed(range(horizon)):
            improve(self._rows, self.rewards, self.discount, values[t + 1], values[t], policy[t])
        return Solution(values[:-1], policy, self.states, self.actions, 0.0, horizon)

    def _iterate(self, evaluates: bool, tol: float) -> Solution:
        """Value iteration; or if it `evaluates`, modified policy iteration. Both stop by MacQueen's bounds.

        The optimum lies between a backup plus `reach` times its least gain, and plus that times its greatest.
        """
        values, backup, policy = np.zeros(self.n_states), np.zeros(self.n_states), np.full(self.n_states, -1)
        reach, previous, steps = self.discount / (1 - self.discount), math.inf, 0
        while True:
            low, high, changes = improve(self._rows, self.rewards, self.discount, values, backup, policy)
            values, backup, spread, steps = backup, values, high - low, steps + 1
            rounding = _EPSILON * np.abs(values).max()
            if reach * spread <= 2 * tol or spread <= 4 * rounding or previous <= spread <= 1e3 * rounding:
                values += reach * (low + high) / 2
                return Solution(values, policy, self.states, self.actions, reach * spread / 2, steps)
            previous, enough = spread, max(tol / reach, 2 * rounding)
            if evaluates and changes:
                rough = max(_SHRINK * spread, enough)
                follow(self._rows, self.rewards, self.discount, policy, values, _FEW_SWEEPS, rough)
            elif evaluates:
                self._evaluate(policy, values, spread, enough)

    def _evaluate(self, policy: IntArray, values: FloatArray, spread: float, enough: float) -> None:
        left = follow(self._rows, self.rewards, self.discount, policy, values, _MANY_SWEEPS, enough)
        rounds = max(10, self.n_states / 1000)
        if left > 1e3 * enough and min(left / spread, 1.0) ** rounds * left > enough:
            from scipy.sparse import eye_array
            from scipy.sparse.linalg import spsolve

            rows = np.arange(self.n_states) * self.n_actions + policy
            system = eye_array(self.n_states, format="csr") - self.discount * self.moves[rows]
            values[:] = spsolve(system, self.rewards.ravel()[rows])

    def __repr__(self) -> str:
        return f"MDP({self.n_states} states, {self.n_actions} actions, discount={self.discount:g})"


def _checked_matrices(transitions: Any) -> tuple["csr_array", ...]:
    from scipy.sparse import csr_array

    try:
        given = [] if hasattr(transitions, "nnz") else list(transitions)
        given = [own if hasattr(own, "nnz") else np.asarray(own, np.float64) for own in given]
    except (TypeError, ValueError):
        given = []
    shapes = sorted({own.shape for own in given})
    if len(shapes) != 1 or len(shapes[0]) != 2 or not 0 < shapes[0][0] == shapes[0][1]:
        found = f", not of shape {' and '.join(map(str, shapes))}" if shapes else ""
        raise ModelError(f"transitions must have a square matrix of numbers for each action, all of one size{found}.")
    return tuple(csr_array(own, dtype=np.float64, copy=True) for own in given)


def _checked_rewards(values: ArrayLike, n_states: int, n_actions: int) -> FloatArray:
    try:
        rewards = np.array(values, np.float64, order="C")
    except (TypeError, ValueError):
        raise ModelError("rewards must be numbers, in rows of equal length.") from None
    if rewards.shape not in ((n_states,), (n_states, n_actions)):
        raise ModelError(f"rewards has shape {rewards.shape}, but the transitions call for {(n_states, n_actions)}.")
    require((np.abs(rewards) <= 1e150) | (rewards == -np.inf), "rewards", rewards, "it must be within 1e150, or -inf")
    rewards = rewards if rewards.ndim == 2 else np.repeat(rewards[:, None], n_actions, axis=1)
    if (stuck := (rewards == -np.inf).all(axis=1)).any():
        raise ModelError(f"Row {stuck.argmax()} of rewards is all -inf, but each state needs an action.")
    return read_only(rewards)


def _normalize(matrix: "csr_array", available: BoolArray, states: tuple[Hashable, ...], action: Hashable) -> None:
    """Check one action's transitions, and rescale any row that was typed to a few digits."""
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    owners = np.repeat(np.arange(len(states)), np.diff(matrix.indptr))
    if (wrong := ~((matrix.data > 0) & (matrix.data < np.inf))).any():
        place = f"action {action!r} from state {states[owners[wrong.argmax()]]!r}"
        raise ModelError(f"The transitions of {place} have {matrix.data[wrong.argmax()]:g}, which is no probability.")
    sums = np.bincount(owners, matrix.data, len(states))
    if (wrong := (np.abs(sums - 1) > SUM_TOLERANCE) & available).any():
        place = f"action {action!r} from state {states[wrong.argmax()]!r}"
        raise ModelError(f"The transitions of {place} sum to {sums[wrong.argmax()]:.8g}, but must sum to 1.")
    matrix.data /= np.where(np.abs(sums - 1) > 4 * _EPSILON * np.diff(matrix.indptr) ** 0.5, sums, 1.0)[owners]
    read_only(matrix.data)
