"""The M-step: a better model from expected counts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.families.categorical import dirichlet_log_prior
from hidmark.emissions.statistics import LEAST_COUNT, proportions
from hidmark.errors import ModelError
from hidmark.inference import Counts
from hidmark.learning.durations import best_durations
from hidmark.learning.stationary import best_transitions
from hidmark.learning.ties import Ties
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov
from hidmark.transitions.stationary import stationary_distribution


class Prior(NamedTuple):
    """Imaginary counts added to those of the data: each a number, or an array of the parameter's shape.

    A count of c is a Dirichlet prior of concentration c + 1. An emission's prior is an option of its `family`.
    """

    start: Any = 0.0
    transitions: Any = 0.0
    end: Any = 0.0


@dataclass(frozen=True)
class Rules:
    """What an M-step may change, and the priors and floors that it obeys."""

    frozen: frozenset[str] = frozenset()
    prior: Prior | None = None
    #: Options for the emission's `maximize`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    least_count: float = LEAST_COUNT
    #: Whether the start is the transitions' stationary distribution.
    stationary: bool = False
    ties: Ties | None = None

    def check(self, model: HMM) -> None:
        for name in sorted(self.frozen):
            parts = ["start", "transitions", "end", "emission", *model.emission.free_parameters()]
            parts += ["durations"] * isinstance(model, SemiMarkov)
            if name not in parts:
                raise ModelError(f"frozen names {name!r}, but this model's parts are: {', '.join(parts)}.")
        n = model.n_states
        for name, counts in self.prior._asdict().items() if self.prior else ():
            values = np.asarray(counts.data if hasattr(counts, "nnz") else counts, np.float64)
            if np.shape(counts) not in ((), (n, n) if name == "transitions" else (n,)) or not np.isfinite(values).all():
                raise ModelError(f"prior.{name} must be a finite number, or such an array of the shape of {name}.")
        plain = isinstance(model.transitions, np.ndarray) and model.end is None
        if (self.ties and not plain) or (self.stationary and not (plain and type(model) is HMM)):
            raise ModelError("Ties and a stationary start need a dense matrix, with no ends, covariates or durations.")

    def conformed(self, model: HMM) -> HMM:
        """The nearest model that keeps the ties and the stationary start."""
        if self.ties:
            model = model.replace(transitions=proportions(self.ties.pooled(model.transitions), model.transitions))
        return model.replace(start=stationary_distribution(model.transitions)) if self.stationary else model

    def n_parameters(self, model: HMM) -> int:
        saved = self.ties.saved(model.transitions) if self.ties and "transitions" not in self.frozen else 0
        return model.n_parameters(self.frozen | {"start"} if self.stationary else self.frozen) - saved

    def maximize(self, model: HMM, counts: Counts) -> HMM:
        prior, changes = self.prior or Prior(), dict[str, Any]()
        if isinstance(model, SemiMarkov):
            counts, stays = model.fold(counts)
            changes = {} if "durations" in self.frozen else best_durations(model, stays)
        if "emission" not in self.frozen:
            changes["emission"] = model.emission.update(counts.emission, self.frozen, **self.settings)
        changes |= (
            {"transitions": model.operator} if "transitions" in self.frozen else self._leaving(model, counts, prior)
        )
        if self.stationary:
            changes["start"] = stationary_distribution(changes["transitions"].matrix)
        elif "start" not in self.frozen:
            changes["start"] = proportions(counts.start + prior.start, model.start, self.least_count)
        return model.with_estimates(**changes)

    def _leaving(self, model: HMM, counts: Counts, prior: Prior) -> dict[str, Any]:
        """Each state's transitions and its end probability, which together sum to 1."""
        operator, end = model.operator, model.end
        if operator.covariates:
            return {"transitions": model.transitions.improved(counts.transitions, prior.transitions)}
        moves = counts.transitions if self.prior is None else counts.transitions + operator.align(prior.transitions)
        if end is not None and "end" not in self.frozen:
            going_on = operator.row_sums(np.maximum(moves, 0.0) * (operator.weights > 0))
            both = np.stack([counts.end + prior.end, going_on], axis=1)
            end, totals = proportions(both, np.stack([end, operator.row_sums(operator.weights)], 1), self.least_count).T
        else:
            totals = np.ones(model.n_states) if end is None else 1 - end

        def normalize(values: FloatArray) -> FloatArray:
            return operator.normalized(self.ties.pooled(values) if self.ties else values, totals, self.least_count)

        if self.stationary:
            weights = best_transitions(moves, counts.start + prior.start, operator.weights, normalize)
        else:
            weights = normalize(moves)
        return {"transitions": operator.with_weights(weights), "end": end}

    def log_prior(self, model: HMM) -> float:
        total = model.emission.log_prior(**self.settings)
        if self.prior is not None:
            total += dirichlet_log_prior(model.start, self.prior.start)
            total += dirichlet_log_prior(model.operator.weights, model.operator.align(self.prior.transitions))
            total += 0.0 if model.end is None else dirichlet_log_prior(model.end, self.prior.end)
        return total


def occupancy(model: HMM, counts: Counts) -> FloatArray:
    """The expected number of steps in each state."""
    chain = model.chain
    moves = counts.transitions.counts if chain.transitions.covariates else counts.transitions
    return chain.pooled(chain.transitions.row_sums(moves) + counts.end, model.n_states)
