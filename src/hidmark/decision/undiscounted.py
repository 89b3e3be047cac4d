"""Undiscounted problems that end (stochastic shortest paths): policy iteration among the proper policies.

A state is *at rest* if some action keeps it among such states for ever, at no reward. Resting is worth 0. It stands
for the end, and also for any other way to stay clear of further costs, such as walking into a wall for free.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.errors import ModelError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from hidmark.decision.mdp import MDP

# In shares of the largest value: a gain that may be rounding error.
_ROUNDING = 1e-13
# Beyond this many states an iterative solver has a try first, since factors of a well-mixed chain are dense.
_FEW_STATES, _ROUNDS, _MOST_SWEEPS = 500, 4, 60
_MOST_BACKUPS = 50
_ADVICE = "Give a horizon, or a discount below 1."


class Outcome(NamedTuple):
    values: FloatArray
    policy: IntArray
    error: float
    n_iter: int


def solve_undiscounted(mdp: "MDP") -> Outcome:
    states, rests = np.arange(mdp.n_states), resting_actions(mdp)
    ends = rests.max(axis=1)
    policy, values, steps = np.where(ends, rests.argmax(axis=1), _towards(mdp, ends)), np.zeros(mdp.n_states), 0
    while True:
        values, steps = _totals(mdp, policy, ends, mdp.rewards[states, policy], values), steps + 1
        gains = mdp.rewards + (mdp.moves @ values).reshape(mdp.rewards.shape) - values[:, None]
        rounding = _ROUNDING * np.abs(values).max()
        # Only a strict gain changes an action. So a policy that no longer ends has found a cycle that pays.
        better = gains.max(axis=1) > np.maximum(gains[states, policy], 0.0) + rounding
        trapped = ~_can_reach(_chain(mdp, np.where(better, gains.argmax(axis=1), policy)), ends & ~better)
        if trapped.any() or not better.any():
            longest = _totals(mdp, policy, ends, np.ones(mdp.n_states), np.zeros(mdp.n_states)).max()
            if gains[trapped].max(initial=0.0) > rounding * (1 + longest):
                state = mdp.states[np.where(trapped, gains.max(axis=1), 0.0).argmax()]
                raise ModelError(
                    f"With a discount of 1, rewards from state {state!r} can be earned without end. {_ADVICE}"
                )
            if not (better := better & ~trapped).any():
                return Outcome(values, policy, float(np.abs(gains.max(axis=1)).max() * longest), steps)
        policy, ends = _look_ahead(mdp, np.where(better, gains.argmax(axis=1), policy), ends & ~better, values)


def _look_ahead(mdp: "MDP", policy: IntArray, ends: BoolArray, values: FloatArray) -> tuple[IntArray, BoolArray]:
    """Improve further by Bellman backups. A far reward spreads by one state a step, and these steps are cheap."""
    states, later, still = np.arange(mdp.n_states), policy, ends
    for sweep in range(_MOST_BACKUPS):
        worth = mdp.rewards + (mdp.moves @ values).reshape(mdp.rewards.shape)
        own, best = np.where(still, 0.0, worth[states, later]), worth.argmax(axis=1)
        better = worth[states, best] > own + _ROUNDING * np.abs(values).max()
        if sweep and not better.any():
            break
        later, still = np.where(better, best, later), still & ~better
        values = np.where(better, worth[states, best], own)
    return (later, still) if _can_reach(_chain(mdp, later), still).all() else (policy, ends)


def resting_actions(mdp: "MDP") -> BoolArray:
    """(states, actions): those that earn nothing, and lead only to states that have such an action."""
    rests, arrivals = mdp.rewards == 0, mdp.moves.tocsc()
    lost = np.flatnonzero(~rests.any(axis=1))
    while len(lost):
        states, actions = np.divmod(arrivals[:, lost].indices, mdp.n_actions)
        touched = np.unique(states[rests[states, actions]])
        rests[states, actions] = False
        lost = touched[~rests[touched].any(axis=1)]
    return rests


def _towards(mdp: "MDP", ends: BoolArray) -> IntArray:
    """Each state's first action on its likeliest way to an end. That policy ends, and not absurdly late."""
    from scipy.sparse import diags_array
    from scipy.sparse.csgraph import dijkstra

    available = [diags_array(1.0 * (own > -np.inf)) @ matrix for own, matrix in zip(mdp.rewards.T, mdp.transitions)]
    lengths = available[0]
    for matrix in available[1:]:
        lengths = lengths.maximum(matrix)
    lengths.eliminate_zeros()
    lengths.data = 1 - np.log(lengths.data)
    distances, following, _ = dijkstra(lengths.T, indices=np.flatnonzero(ends), min_only=True, return_predecessors=True)
    if np.isinf(distances).any():
        raise ModelError(
            f"With a discount of 1, the problem must be able to end in a state that absorbs at no reward, "
            f"and from state {mdp.states[distances.argmax()]!r} it cannot. {_ADVICE}"
        )
    return np.argmax([matrix[np.arange(mdp.n_states), following.clip(0)] for matrix in available], axis=0)


def _chain(mdp: "MDP", policy: IntArray) -> "csr_array":
    return mdp.moves[np.arange(mdp.n_states) * mdp.n_actions + policy]


def _can_reach(chain: "csr_array", ends: BoolArray) -> BoolArray:
    from scipy.sparse.csgraph import dijkstra

    return dijkstra(chain.T, indices=np.flatnonzero(ends), min_only=True, unweighted=True) < np.inf


def _totals(mdp: "MDP", policy: IntArray, ends: BoolArray, rewards: FloatArray, guess: FloatArray) -> FloatArray:
    """The expected sum of `rewards` until an end."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import bicgstab, spsolve

    going, totals = np.flatnonzero(~ends), np.zeros(mdp.n_states)
    if not len(going):
        return totals
    system, earned = eye_array(len(going), format="csr") - _chain(mdp, policy)[going][:, going], rewards[going]
    found = guess[going]
    # Each round corrects the last one's residual, which the solver's own estimate understates.
    for _ in range(_ROUNDS if len(going) > _FEW_STATES else 0):
        with np.errstate(all="ignore"):
            residual = earned - system @ found
            size = np.abs(residual).max()
            if size <= _ROUNDING / 10 * np.abs(found).max():
                totals[going] = found
                return totals
            found = found + size * bicgstab(system, residual / size, rtol=1e-9, maxiter=_MOST_SWEEPS)[0]
    totals[going] = spsolve(system, earned)
    if not np.isfinite(totals).all():
        raise ModelError(f"The end is so unlikely that the sum of rewards until then cannot be computed. {_ADVICE}")
    return totals
