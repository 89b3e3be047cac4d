"""Point-based value iteration.

A *plan* is an action, and for each observation a link to the plan to go on with. Its alpha vector is what it earns
from each state. Each belief in a growing set keeps the plan that is best there.
"""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.decision.episodes import World
from hidmark.runtime import progress

_FIRST_BELIEFS = 60
_EPISODES, _LONGEST_EPISODE, _EXPLORATION = 96, 200, 0.15
# Beliefs that agree to this many decimals count as one.
_DECIMALS = 6
# Backups on one set of beliefs, and the cheap sweeps of the plans' own values that follow each.
_MOST_BACKUPS, _SWEEPS = 200, 20
# A large set gets fewer backups, since it starts from the smaller set's plans: this many over all its beliefs.
_BELIEF_BACKUPS = 10_000
_CELLS_AT_ONCE = 1 << 22


class Plans(NamedTuple):
    actions: IntArray  # (plans,)
    links: IntArray  # (plans, observations)

    def take(self, rows: IntArray) -> "Plans":
        return Plans(self.actions[rows], self.links[rows])


def solve(world: World, max_beliefs: int, tol: float, rng: np.random.Generator) -> tuple[FloatArray, IntArray, float]:
    """The policy's vectors and their actions, and an upper bound on the best value at the start."""
    mdp = world.mdp
    gap = tol * (float(np.ptp(mdp.rewards)) or 1.0)
    fully_observed = mdp.solve()
    upper = _informed_bound(world, fully_observed.values + fully_observed.error, gap)
    bound, actions, vectors = float((upper @ world.start).max()), np.arange(mdp.n_actions), _first_vectors(world, gap)
    beliefs, best, room = world.start[None], (vectors, actions), _FIRST_BELIEFS
    with progress.task("Planning", max_beliefs) as advance:
        for _ in range(4 + max_beliefs.bit_length()):
            found = _new_beliefs(world, beliefs, (*best, fully_observed.policy), rng)[
                : min(room, max_beliefs - len(beliefs))
            ]
            beliefs, room = np.vstack([beliefs, found]), 2 * room
            vectors, plans = _converge(world, beliefs, np.vstack([vectors, best[0]]), gap)
            earned = _evaluate(world, plans, vectors, gap)
            if (earned @ world.start).max() >= (best[0] @ world.start).max() - gap:
                best = earned, plans.actions
            advance(len(found))
            if not len(found) or len(beliefs) == max_beliefs or (best[0] @ world.start).max() >= bound - gap:
                break
    return *_without_dominated(*best, gap), bound


def _first_vectors(world: World, gap: float) -> FloatArray:
    """What repeating each action earns. Without a discount that may never end, but acting at random does."""
    mdp, every = world.mdp, np.arange(world.mdp.n_actions)
    blind = Plans(every, np.repeat(every[:, None], world.sensing.shape[2], axis=1))
    later = mdp.rewards.T.copy() if mdp.discount < 1 else np.tile(world.at_random.solve().values, (mdp.n_actions, 1))
    return _evaluate(world, blind, later, gap)


def _new_beliefs(
    world: World, known: FloatArray, guides: tuple[np.ndarray, ...], rng: np.random.Generator
) -> FloatArray:
    """Beliefs met in episodes, those with the most discounted visits first.

    A third of the episodes follow the policy so far, a third act as if they saw the state, and a third at random.
    """
    vectors, choices, fully_observed = guides
    kinds = np.arange(_EPISODES) % 3

    def choose(beliefs: FloatArray, states: IntArray) -> IntArray:
        guided = np.where(kinds == 0, choices[(beliefs @ vectors.T).argmax(axis=1)], fully_observed[states])
        explores = (kinds == 2) | (rng.random(_EPISODES) < _EXPLORATION)
        return np.where(explores, rng.integers(world.mdp.n_actions, size=_EPISODES), guided)

    steps = min(world.horizon(1e-3), _LONGEST_EPISODE) + 1
    met: dict[bytes, FloatArray] = {}
    visits = dict.fromkeys(map(_key, known), -np.inf)
    for t, (beliefs, _, _) in enumerate(world.walk(choose, _EPISODES, steps, rng)):
        # The noise spreads the choice over all depths, where no belief is met twice.
        weights = world.mdp.discount**t * np.where(kinds == 2, 0.3, 1.0) / rng.exponential(size=_EPISODES)
        for belief, weight in zip(beliefs, weights.tolist()):
            met.setdefault(key := _key(belief), belief)
            visits[key] = visits.get(key, 0.0) + weight
    ranked = sorted((key for key in met if visits[key] >= 0), key=visits.__getitem__, reverse=True)
    return np.array([met[key] for key in ranked]).reshape(-1, len(world.start))


def _key(belief: FloatArray) -> bytes:
    return belief.round(_DECIMALS).astype(np.float32).tobytes()


def _converge(world: World, beliefs: FloatArray, vectors: FloatArray, gap: float) -> tuple[FloatArray, Plans]:
    """Back up until no belief gains. Return the vectors, and for each a plan whose links lead among them."""
    vectors, witnesses, worth = _best_at(beliefs, vectors)
    discount = world.mdp.discount
    for _ in range(np.clip(_BELIEF_BACKUPS // len(beliefs), 10, _MOST_BACKUPS)):
        plans = _best_plans(world, beliefs, vectors)
        distinct = np.unique(np.column_stack(plans), axis=0, return_index=True)[1]
        followed, own = vectors, plans.take(witnesses)
        for _ in range(_SWEEPS):
            followed = _step(world, own, followed)
        candidates = np.vstack([followed, _step(world, plans.take(distinct), vectors), vectors])
        before, (vectors, witnesses, worth) = worth, _best_at(beliefs, candidates)
        if (worth - before).max() <= gap * (1 - discount or 1 / _MOST_BACKUPS):
            break
    return vectors, _best_plans(world, beliefs[witnesses], vectors)


def _best_at(beliefs: FloatArray, vectors: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
    """The vectors that are best at some belief, the first such belief of each, and each belief's value."""
    best, worth = _argmax(beliefs, vectors)
    kept, witnesses = np.unique(best, return_index=True)
    return vectors[kept], witnesses, worth


def _argmax(beliefs: FloatArray, vectors: FloatArray) -> tuple[IntArray, FloatArray]:
    best, worth = np.empty(len(beliefs), np.int64), np.empty(len(beliefs))
    run = max(_CELLS_AT_ONCE // 64 // len(vectors), 64)
    for first in range(0, len(beliefs), run):
        scores = beliefs[first : first + run] @ vectors.T
        best[first : first + run] = chosen = scores.argmax(axis=1)
        worth[first : first + run] = scores[np.arange(len(scores)), chosen]
    return best, worth


def _best_plans(world: World, beliefs: FloatArray, vectors: FloatArray) -> Plans:
    """For each belief, the best plan that goes on with `vectors`."""
    worth = beliefs @ world.mdp.rewards
    links = np.empty((world.mdp.n_actions, len(beliefs), world.sensing.shape[2]), np.int64)
    for action, (matrix, sensing) in enumerate(zip(world.transitions, world.sensing)):
        ahead = beliefs @ matrix
        possible = ahead @ sensing > 0
        # An observation that the belief rules out still needs a link: the best one for that observation alone.
        links[action] = (vectors @ sensing).argmax(axis=0)
        for seen in np.flatnonzero(possible.any(axis=0)):
            rows, states = np.flatnonzero(possible[:, seen]), np.flatnonzero(sensing[:, seen])
            links[action, rows, seen], later = _argmax(
                ahead[rows][:, states], vectors[:, states] * sensing[states, seen]
            )
            worth[rows, action] += world.mdp.discount * later
    actions = worth.argmax(axis=1)
    return Plans(actions, links[actions, np.arange(len(beliefs))])


def _step(world: World, plans: Plans, vectors: FloatArray) -> FloatArray:
    """What the plans earn, if the plans that they link to earn `vectors`."""
    out = np.empty((len(plans.actions), vectors.shape[1]))
    for action, (matrix, sensing) in enumerate(zip(world.transitions, world.sensing)):
        rows = np.flatnonzero(plans.actions == action)
        for some in np.array_split(rows, 1 + len(rows) * sensing.size // _CELLS_AT_ONCE) if len(rows) else ():
            later = np.einsum("pos,so->sp", vectors[plans.links[some]], sensing)
            out[some] = world.mdp.rewards[:, action] + world.mdp.discount * (matrix @ later).T
    return out


def _evaluate(world: World, plans: Plans, vectors: FloatArray, gap: float) -> FloatArray:
    """What plans that link among themselves earn, at the least. Acting on the best of them earns no less.

    Without a discount their links may go round for ever, so they take one step and go on with `vectors`.
    """
    if world.mdp.discount == 1:
        return _step(world, plans, vectors)
    reach = world.mdp.discount / (1 - world.mdp.discount)
    while True:
        change = (after := _step(world, plans, vectors)) - vectors
        if reach * np.ptp(change) <= gap / 10 or np.ptp(change) <= 1e-14 * np.abs(after).max():
            return after + reach * change.min()
        vectors = after


def _informed_bound(world: World, values: FloatArray, gap: float) -> FloatArray:
    """The fast informed bound: (actions, states) values for an agent that learns each state one step late."""
    mdp = world.mdp
    upper = (mdp.rewards + mdp.discount * (mdp.moves @ values).reshape(mdp.rewards.shape)).T.copy()
    for _ in range(_MOST_BACKUPS):
        before = upper.copy()
        for action, (matrix, sensing) in enumerate(zip(world.transitions, world.sensing)):
            later = matrix @ (upper.T[:, :, None] * sensing[:, None, :]).reshape(mdp.n_states, -1)
            later = later.reshape(mdp.n_states, mdp.n_actions, -1).max(axis=1).sum(axis=1)
            upper[action] = mdp.rewards[:, action] + mdp.discount * later
        if (before - upper).max() <= gap:
            break
    return upper


def _without_dominated(vectors: FloatArray, actions: IntArray, gap: float) -> tuple[FloatArray, IntArray]:
    kept: list[int] = []
    for plan in np.argsort(-vectors.sum(axis=1), kind="stable"):
        if not (vectors[kept] >= vectors[plan] - gap / 100).all(axis=1).any():
            kept.append(plan)
    return vectors[kept], actions[kept]
