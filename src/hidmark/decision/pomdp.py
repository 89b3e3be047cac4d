"""Decisions where the state is hidden."""

import bisect
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark import inference
from hidmark.arrays import (
    FloatArray,
    IntArray,
    Seed,
    check_shape,
    distinct_names,
    distributions,
    parameter,
    positive,
    safe_log,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.decision.episodes import World
from hidmark.decision.mdp import MDP
from hidmark.decision.point_based import solve
from hidmark.decision.policy import Policy
from hidmark.decision.stored import Stored
from hidmark.emissions import LogDensity
from hidmark.emissions.families.categorical import symbol_codes
from hidmark.errors import DataError, ImpossibleSequence, ModelError
from hidmark.inference import Chain, Observations
from hidmark.results import Posterior
from hidmark.transitions import Sparse
from hidmark.values import storable

MOST_BELIEFS = 100_000
MOST_EPISODES = 10_000_000


@storable("decision.pomdp")
@dataclass(frozen=True, eq=False, repr=False)
class POMDP(Stored):
    """An MDP whose state is hidden. After each action, an observation hints at the state that it led to.

    Parameters
    ----------
    transitions, rewards, discount : as for `MDP`; every action is always available
    observation_probs : (n_actions, n_states, n_observations); or (n_states, n_observations) for all actions
    start : (n_states,) the belief before the first action; uniform by default
    states, actions, observations : their names; by default 0, 1, ...
    costs : whether `rewards` are costs, which a policy minimises
    """

    transitions: Any
    observation_probs: Any
    rewards: Any
    discount: float
    start: Any = None
    states: Any = None
    actions: Any = None
    observations: Any = None
    costs: bool = False

    def __post_init__(self) -> None:
        sign, given = -1.0 if self.costs else 1.0, parameter("rewards", self.rewards, 1, 2)
        mdp = MDP(self.transitions, sign * given, self.discount, self.states, self.actions)
        probs = distributions("observation_probs", self.observation_probs, 2, 3)
        probs = probs if probs.ndim == 3 else np.broadcast_to(probs, (mdp.n_actions, *probs.shape))
        count = probs.shape[2]
        check_shape("observation_probs", probs, (mdp.n_actions, mdp.n_states, count), "the transitions")
        start = distributions("start", np.ones(mdp.n_states) / mdp.n_states if self.start is None else self.start, 1)
        check_shape("start", start, (mdp.n_states,), "the transitions")
        names = distinct_names("observations", range(count) if self.observations is None else self.observations, count)
        self.set_fields(**{**mdp.fields(), "rewards": parameter("rewards", sign * mdp.rewards, 2)})
        self.set_fields(observation_probs=probs, start=start, observations=names, costs=bool(self.costs), _mdp=mdp)

    @property
    def mdp(self) -> MDP:
        """The same problem with its state in view, and with any costs as negative rewards."""
        return self.__dict__["_mdp"]

    @cached_property
    def _world(self) -> World:
        return World(self.mdp, self.observation_probs, self.start)

    def solve(self, *, max_beliefs: int = 1000, tol: float = 1e-7, seed: Seed = 0) -> Policy:
        """A policy by point-based value iteration, on up to `max_beliefs` of the beliefs that the start leads to.

        Iteration stops once what is left to gain is under `tol` times the range of the rewards.
        """
        limit, rng = whole_number("max_beliefs", max_beliefs, 1, MOST_BELIEFS), np.random.default_rng(seed)
        vectors, choices, bound = solve(self._world, limit, float(positive("tol", tol, 0)), rng)
        sign = -1.0 if self.costs else 1.0
        return Policy(sign * vectors, choices, self.start, sign * bound, self.states, self.actions, self.costs)

    def simulate(self, policy: Policy, episodes: int = 1000, steps: int | None = None, seed: Seed = None) -> FloatArray:
        """Each episode's discounted sum of `rewards`.

        By default it runs until the discount has fallen to 1e-6; or, with a discount of 1, until it ends.
        """
        if not isinstance(policy, Policy) or (policy.states, policy.actions) != (self.states, self.actions):
            raise ModelError("policy must be a Policy with this model's states and actions.")
        if steps is None and self.discount == 1 and not self._world.ends.any():
            raise ModelError("With a discount of 1 and no end, say how many steps an episode has.")
        length = self._world.horizon(1e-6) if steps is None else whole_number("steps", steps)
        count, rng = whole_number("episodes", episodes, 1, MOST_EPISODES), np.random.default_rng(seed)
        returns = np.zeros(count)
        for some in np.array_split(returns, -(-count * self.mdp.n_states // (1 << 20))):
            walk = self._world.walk(
                lambda beliefs, _: policy.choices[policy.best_vectors(beliefs)], len(some), length, rng
            )
            for t, (_, states, actions) in enumerate(walk):
                some += self.discount**t * self.rewards[states, actions]
            if steps is None and self.discount == 1 and not self._world.ends[states].all():
                raise ModelError(f"Some episodes had not ended after {length:,} steps. Say how many steps one has.")
        return returns

    def filter(self, actions: object, observations: object, start: ArrayLike | None = None) -> Posterior:
        """The belief after each action and the observation that followed it, which may be missing.

        Both are sequences of names or codes, or Batches of them. `start` takes the place of the model's.
        """
        batch, taken = _codes("actions", actions, self.actions)
        other, seen = _codes("observations", observations, self.observations)
        if not np.array_equal(batch.lengths, other.lengths):
            raise DataError(f"There are {batch.lengths} actions but {other.lengths} observations: each needs one.")
        if taken.min() < 0:
            raise DataError(f"{batch.locate(int(taken.argmin()))} of actions is missing.")
        belief = self.start if start is None else distributions("start", start, 1)
        check_shape("start", belief, self.start.shape, "the transitions")
        n, steps = self.mdp.n_states, np.arange(len(taken))
        scores = np.full((len(taken), 2, n + self.mdp.n_actions), -np.inf)
        scores[steps, 0, n + taken] = 0.0
        scores[:, 1, :n] = np.where(seen[:, None] < 0, 0.0, safe_log(self.observation_probs[taken, :, seen]))
        log_likelihoods, probs = self._filter(belief, scores, batch)
        return Posterior(batch, self.states, probs, float(log_likelihoods[0]) if batch.single else log_likelihoods)

    @cached_property
    def _half_steps(self) -> tuple[Sparse, IntArray]:
        """A step as two steps of a plain chain: from a state to that state with an action, and on to the next."""
        n, moves = self.mdp.n_states, self.mdp.moves.tocoo()
        pairs = np.arange(moves.shape[0])
        owners, actions = np.divmod(pairs, self.mdp.n_actions)
        arcs = np.r_[owners, n + moves.row], np.r_[n + pairs, moves.col], np.r_[np.ones(len(pairs)), moves.data]
        return Sparse.of(n + len(pairs), *arcs), np.r_[np.arange(n), n + actions]

    def _filter(self, belief: FloatArray, scores: FloatArray, batch: Batch) -> tuple[FloatArray, FloatArray]:
        (transitions, emission_of), n = self._half_steps, len(belief)
        chain = Chain(safe_log(np.r_[np.zeros(n), belief.repeat(self.mdp.n_actions)]), transitions, None, emission_of)
        emission, rows = LogDensity(scores.shape[2]), scores.reshape(2 * len(scores), -1)
        observed = Observations.of(Batch.from_lengths(rows, 2 * batch.lengths), emission)
        try:
            totals, probs = inference.posteriors(chain, emission, observed, smooth=False)
        except ImpossibleSequence:
            sequence = inference.log_likelihoods(chain, emission, observed).argmin()
            first, stop = batch.offsets[sequence : sequence + 2]

            def fails(row: int) -> bool:
                begun = Observations.of(rows[2 * first : 2 * row + 2], emission)
                return bool(inference.log_likelihoods(chain, emission, begun)[0] == -np.inf)

            row = bisect.bisect_left(range(stop), True, first, key=fails)
            raise ImpossibleSequence(
                f"{batch.locate(row)}: no state can give this observation after that action."
            ) from None
        return totals, probs[1::2, :n].copy()

    def __repr__(self) -> str:
        sizes = f"{len(self.states)} states, {len(self.actions)} actions, {len(self.observations)} observations"
        return f"POMDP({sizes}, discount={self.discount:g})"


def _codes(what: str, data: object, names: tuple[Hashable, ...]) -> tuple[Batch, IntArray]:
    """A column of names as codes, with -1 where one is missing."""
    batch = Batch.of(data)
    try:
        codes = symbol_codes(batch, names)
    except DataError as error:
        raise DataError(f"In {what}: {error}") from None
    return batch, np.nan_to_num(codes[:, 0], nan=-1).astype(np.int64)
