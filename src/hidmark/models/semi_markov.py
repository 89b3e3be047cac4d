"""Hidden semi-Markov models, in which each state has its own distribution of durations."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    FloatArray,
    check_shape,
    distributions,
    non_negative,
    read_only,
    require,
    safe_log,
    whole_number,
)
from hidmark.emissions import Emission
from hidmark.emissions.links import LINKS, Link
from hidmark.emissions.statistics import Statistics
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts
from hidmark.models.base import Estimate
from hidmark.models.constraints import Constraints
from hidmark.models.durations import Stays, best_hazards, best_shapes, clipped, hazards_of, shape_slopes
from hidmark.models.hmm import HMM
from hidmark.results import View
from hidmark.transitions import Sparse
from hidmark.transitions.ages import Ages, by_age, next_ages
from hidmark.values import storable

LONGEST_DURATION = 10_000
#: The distributions that fitting can keep durations in.
DURATION_FAMILIES = ("negative-binomial", "poisson", "free")
_SHORTEST_TABLE, _LONGEST_DEFAULT_TABLE = 10, 300


@storable("semi_markov")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class SemiMarkov(HMM):
    """An HMM whose states last for a drawn number of steps. A sequence starts a stay, and may stop during one.

    It runs as a sparse chain that counts each stay's age, at a cost of N * (N + D) per step.

    Parameters
    ----------
    transitions : (n_states, n_states), where a stay leads when it ends. The diagonal is zero.
    durations : (n_states, D) probabilities of lasting 1, 2, ... steps. The last column is for D or more.
    tail : (n_states,) probability of going on at each step from the D-th on; by default 0
    family : "negative-binomial", "poisson" or "free": the form that fitting keeps the durations in

    The other parameters are those of HMM.
    """

    durations: FloatArray
    tail: FloatArray
    family: str

    is_plain = False

    def __init__(
        self,
        start: ArrayLike,
        transitions: Any,
        emission: Emission,
        durations: ArrayLike,
        states: Iterable[Hashable] | None = None,
        tail: ArrayLike | None = None,
        family: str = "free",
        **table: Any,
    ) -> None:
        super().__init__(start, transitions, emission, states, **table)
        if self.end is not None or not isinstance(self.transitions, np.ndarray):
            raise ModelError("A semi-Markov model takes a plain matrix of transitions, and no end probabilities.")
        require(
            self.transitions * np.eye(self.n_states) == 0, "transitions", self.transitions, "durations decide staying"
        )
        durations = distributions("durations", durations, 2)
        check_shape("durations", durations, (self.n_states, min(durations.shape[1], LONGEST_DURATION)), "the limits")
        tail = non_negative("tail", np.zeros(self.n_states) if tail is None else tail, 1)
        check_shape("tail", tail, (self.n_states,), "the states")
        require(tail < 1, "tail", tail, "it must be below 1")
        if family not in DURATION_FAMILIES:
            raise ModelError(
                f"The durations' family is {family!r}, but must be one of: {', '.join(DURATION_FAMILIES)}."
            )
        self.set_fields(durations=durations, tail=tail, family=family)

    @cached_property
    def hazards(self) -> FloatArray:
        """(N, D) probabilities that a stay ends at each age, once it has got there. The last holds from then on."""
        reaching = self.durations[:, ::-1].cumsum(axis=1)[:, ::-1]
        hazards = np.where(reaching > 0, self.durations / np.maximum(reaching, 1e-300), 1.0)
        hazards[:, -1] = 1 - self.tail
        return read_only(np.minimum(hazards, 1.0))

    @staticmethod
    def fields_for(hazards: FloatArray) -> dict[str, FloatArray]:
        """The `durations` and `tail` that have these hazards."""
        reaching = np.hstack([np.ones((len(hazards), 1)), np.cumprod(1 - hazards[:, :-1], axis=1)])
        reaching[:, :-1] *= hazards[:, :-1]
        return {"durations": reaching, "tail": 1 - hazards[:, -1]}

    @property
    def mean_durations(self) -> FloatArray:
        lengths = np.arange(1, self.durations.shape[1] + 1)
        return self.durations @ lengths + self.durations[:, -1] * self.tail / (1 - self.tail)

    def dwell_times(self) -> FloatArray:
        return self.mean_durations

    def stationary_distribution(self) -> FloatArray:
        time = super().stationary_distribution() * self.mean_durations
        return time / time.sum()

    def _chain_with(self, arcs: Sparse, entering: FloatArray, log_end: FloatArray | None) -> Chain:
        """`entering` is the (2, N) weights of going on from a first step, and of ending with it."""
        n, size = self.durations.shape
        start = np.zeros((n, size + 1))
        start[:, 0], start[:, -1] = self.start * entering
        return Chain(safe_log(start.ravel()), arcs, log_end, np.repeat(np.arange(n), size + 1))

    @cached_property
    def _ages(self) -> Ages:
        return Ages(self.transitions, self.hazards)

    @cached_property
    def chain(self) -> Chain:
        return self._chain_with(self._ages, np.stack([1 - self.hazards[:, 0], self.hazards[:, 0]]), None)

    @cached_property
    def view(self) -> View:
        return View("", self.states, self.chain.emission_of)

    @cached_property
    def path_chain(self) -> Chain:
        """In `chain`, a sequence's last stay has two paths: it is over, or it goes on.

        Here the probability of going on is charged on the next step's arc, and only the states that go on may end a
        sequence. That leaves one path, with the probability of both.
        """
        hazards, (n, size) = self.hazards, self.durations.shape
        within = (1 - hazards) * np.stack([np.ones_like(hazards), hazards[:, next_ages(size)]])
        entering = np.stack([np.ones(n), hazards[:, 0]])
        log_end = np.tile(np.append(np.zeros(size), -np.inf), n)
        return self._chain_with(by_age(within, self.transitions[:, None] * entering), entering, log_end)

    def fold(self, counts: Counts) -> tuple[Counts, Stays]:
        """The chain's expected counts, as counts of this model's own start, transitions and stays."""
        n, (within, between) = self.n_states, self._ages.parted(counts.transitions)
        first = counts.start.reshape(n, -1)[:, [0, -1]].T
        steps = np.concatenate([(first + between.sum(axis=0))[:, :, None], within[:, :, :-1]], axis=2)
        steps[:, :, -1] += within[:, :, -1]
        own = Counts(first.sum(axis=0), between.sum(axis=1), counts.end.reshape(n, -1).sum(axis=1), counts.emission)
        return own, Stays(steps[1], steps[0])

    def parts(self) -> dict[str, list[str]]:
        return super().parts() | {"durations": ["durations"]}

    def maximize(self, counts: Counts, constraints: Constraints, **changes: Any) -> Self:
        counts, stays = self.fold(counts)
        if "durations" not in constraints.frozen:
            changes |= self.fields_for(best_hazards(self.hazards, stays, self.family))
        return super().maximize(counts, constraints, **changes)

    @cached_property
    def _shapes(self) -> FloatArray:
        """The parameters of the durations' family. The expected stays of many visits have them as their best fit."""
        reaching = 1e6 * self.durations[:, ::-1].cumsum(axis=1)[:, ::-1]
        return best_shapes(Stays(reaching * self.hazards, reaching * (1 - self.hazards)), self.family)

    def links(self, constraints: Constraints) -> dict[str, Link]:
        own = {"hazards": LINKS["probability"]} if self.family == "free" else {"_shapes": LINKS["real"]}
        return super().links(constraints) | ({} if "durations" in constraints.frozen else own)

    def with_parameters(self, values: dict[str, Any], constraints: Constraints) -> Self:
        if "_shapes" in values:
            values = values | {"hazards": hazards_of(values["_shapes"], self.hazards.shape[1])}
        elif "_shapes" in vars(self):
            values = values | {"_shapes": self._shapes}
        return super().with_parameters(
            values | (self.fields_for(values["hazards"]) if "hazards" in values else {}), constraints
        )

    def slopes(self, counts: Counts, constraints: Constraints) -> dict[str, Statistics]:
        counts, stays = self.fold(counts)
        slopes = super().slopes(counts, constraints)
        if self.family == "free":
            return slopes | {"hazards": stays.ended - (stays.ended + stays.continued) * self.hazards}
        return slopes | {"_shapes": shape_slopes(self._shapes, stays)}

    def estimates(self) -> dict[str, Estimate]:
        return super().estimates() | {"mean_durations": Estimate(self.mean_durations, "positive")}


def with_durations(model: HMM, family: str, longest: int | None) -> SemiMarkov:
    """The semi-Markov model that is nearest to an HMM, whose durations are geometric."""
    leaving = np.asarray(model.transitions) * (1 - np.eye(model.n_states))
    if not leaving.any(axis=1).all():
        raise ModelError("Explicit durations need at least two states, each of which can be left.")
    rates = leaving.sum(axis=1)
    if longest is None:
        longest = int(np.clip(3 / rates.min(), _SHORTEST_TABLE, _LONGEST_DEFAULT_TABLE))
    hazards = np.repeat(clipped(rates)[:, None], whole_number("max_duration", longest, 1, LONGEST_DURATION), axis=1)
    if family == "poisson":
        hazards = hazards_of(np.log(np.maximum(1 / hazards[:, :1] - 1, 1e-3)), longest)
    fields = {**model.fields(), "transitions": leaving / rates[:, None], **SemiMarkov.fields_for(hazards)}
    return SemiMarkov(**fields, family=family)
