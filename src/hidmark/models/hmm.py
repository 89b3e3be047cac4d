"""The hidden Markov model."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    FloatArray,
    check_shape,
    check_sums,
    distinct_names,
    distributions,
    non_negative,
    read_only,
    safe_log,
)
from hidmark.data.tracks import Track
from hidmark.emissions import Categorical, Emission, fitting
from hidmark.emissions.families.categorical import dirichlet_log_prior
from hidmark.emissions.links import LINKS, Link, multinomial_logit
from hidmark.emissions.statistics import LEAST_COUNT, Statistics, proportions
from hidmark.errors import ModelError, argument
from hidmark.inference import Chain, Counts
from hidmark.models.base import Estimate
from hidmark.models.constraints import Constraints, Prior
from hidmark.models.coordinates import emission_estimates, emission_link
from hidmark.models.discrete import DiscreteModel
from hidmark.transitions import Transitions, as_transitions
from hidmark.transitions.rates import Continuous
from hidmark.transitions.stationary import best_transitions, start_influence, stationary_distribution
from hidmark.values import storable


@storable("hmm")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class HMM(DiscreteModel):
    """A hidden Markov model.

    Parameters
    ----------
    start : (n_states,) probabilities of the first state
    transitions : (n_states, n_states) probabilities from row to column; an array, a SciPy sparse matrix,
        CovariateTransitions, or Rates for continuous time
    emission : the distribution of an observation in each state; None if the states themselves are seen
    states : the states' names; by default 0, 1, ...
    end : (n_states,) probabilities that the sequence stops after each state. With its row, each sums to 1.
    columns : the names of the columns that the emission reads from a data frame
    by, time : the names of a data frame's id and time columns
    step : the time from one step to the next, such as 0.25 or "5min". By default each row is a step.
    labels : the name of a column that holds each row's state where it is known
    exact : with Rates, the states whose labels mark the very time of entering them. No other row is in them.
    transform : "log", "differences" or "log-returns", or a dict of those by column: what the emission describes
    track : an hm.Track, if two of the emission's `columns` are the steps and the angles of positions
    """

    start: FloatArray
    transitions: Any
    emission: Emission
    states: tuple[Hashable, ...]
    end: FloatArray | None
    columns: tuple[str, ...] | None
    by: str | None
    time: str | None
    step: str | float | None
    labels: str | None
    exact: tuple[Hashable, ...] | None
    transform: dict[str, str] | None
    track: Track | None

    fit_options = (
        *("emission", "labels", "start", "end", "covariates", "durations"),
        *("max_duration", "tied", "prior", "method", "exact", "cycles", "transform", "track"),
    )

    def __init__(
        self,
        start: ArrayLike,
        transitions: Any,
        emission: Emission | None = None,
        states: Iterable[Hashable] | None = None,
        end: ArrayLike | None = None,
        columns: str | Iterable[str] | None = None,
        by: str | None = None,
        time: str | None = None,
        step: str | float | None = None,
        labels: str | None = None,
        exact: Hashable | Iterable[Hashable] = None,
        transform: str | Mapping[str, str] | None = None,
        track: Track | None = None,
    ) -> None:
        start = distributions("start", start, 1)
        operator, end = _checked_transitions(as_transitions(transitions), end, len(start))
        if emission is None:
            emission, columns = Categorical(np.eye(len(start)), states), labels or columns
        if not isinstance(emission, Emission):
            raise ModelError(
                f"emission is {emission!r}, but must be an emission such as hm.Gaussian(means, variances)."
            )
        if emission.n_states != len(start):
            raise ModelError(f"The emission has {emission.n_states} states, but start has {len(start)}.")
        states = tuple(range(len(start))) if states is None else distinct_names("states", states, len(start))
        if step not in (None, "continuous") if operator.is_continuous else step == "continuous":
            raise ModelError('step is "continuous" if the transitions are Rates, and only then.')
        exact = checked_exact(exact, states, labels is not None and operator.is_continuous)
        operator = Continuous(operator.matrix, tuple(map(states.index, exact))) if exact else operator
        self.set_fields(step="continuous" if operator.is_continuous else step, labels=labels, exact=exact)
        self.set_fields(start=start, transitions=operator.matrix, emission=emission, states=states, end=end)
        self.set_fields(operator=operator, transform=transform, track=track)
        self._set_names(columns, emission.n_columns, by, time)

    @cached_property
    def operator(self) -> Transitions:
        """The transitions, as the recursions take them."""
        return as_transitions(self.transitions)

    @cached_property
    def chain(self) -> Chain:
        return Chain(safe_log(self.start), self.operator, None if self.end is None else safe_log(self.end))

    @property
    def matrix(self) -> FloatArray:
        return self.operator.dense

    @property
    def has_course(self) -> bool:
        sources, targets, _ = self.operator.arc_list
        n_moves = int(np.count_nonzero(sources != targets))
        return self.end is not None or n_moves < self.n_states * (self.n_states - 1)

    @property
    def is_plain(self) -> bool:
        """Whether the chain is just a dense matrix, with no ends, covariates or durations."""
        return isinstance(self.transitions, np.ndarray) and self.end is None

    def _with_operator(self, operator: Transitions, constraints: Constraints, **changes: Any) -> Self:
        if constraints.stationary:
            changes["start"] = stationary_distribution(operator.dense)
        return self.with_estimates(transitions=operator.matrix, operator=operator, **changes)

    def parts(self) -> dict[str, list[str]]:
        own = {"start": ["start"], "transitions": ["transitions", "end"], "end": ["end"]}
        return own | {"emission": list(self.emission.free_parameters())}

    def conformed(self, constraints: Constraints) -> Self:
        if constraints.prior is not None:
            _check_prior(constraints.prior, self)
        ties, stationary, frozen = constraints.ties, constraints.stationary, constraints.frozen
        if not (ties or stationary):
            return self
        if not (self.is_plain if stationary else isinstance(self.transitions, np.ndarray) and self.end is None):
            raise ModelError(
                "Ties and a stationary start need a dense matrix, with no ends, covariates, rates or durations."
            )
        operator = self.operator
        if ties:
            ties.check_zeros(self.transitions)
            operator = operator.maximize(self.transitions, np.ones(self.n_states), LEAST_COUNT, ties)
        if "transitions" in frozen and not np.allclose(operator.weights, self.transitions, rtol=1e-9, atol=0):
            raise ModelError("The frozen transitions are not tied as asked.")
        if stationary and "start" in frozen:
            raise ModelError("A stationary start follows the transitions, so it cannot be frozen. Freeze those.")
        return self._with_operator(self.operator if "transitions" in frozen else operator, constraints)

    def _with_prior(self, counts: Counts, prior: Prior | None) -> Counts:
        if prior is None:
            return counts
        start, moves, ends, stats = counts
        if _any(prior.transitions):
            moves = moves + self.operator.align(prior.transitions) * (self.operator.weights > 0)
        return Counts(start + prior.start * (self.start > 0), moves, ends + prior.end, stats)

    def maximize(self, counts: Counts, constraints: Constraints, **changes: Any) -> Self:
        frozen, least, operator = constraints.frozen, constraints.least_count, self.operator
        counts = self._with_prior(counts, constraints.prior)
        if not (frozen and frozen.issuperset(self.emission.free_parameters())):
            changes["emission"] = fitting.m_step(self.emission, counts.emission, frozen, constraints.settings)
        if "start" not in frozen:
            changes["start"] = proportions(counts.start, self.start, least)
        if "transitions" in frozen:
            return self._with_operator(operator, constraints, **changes)
        end, going_on = self._best_end(counts, constraints)

        def best(moves: Any) -> Transitions:
            return operator.maximize(moves, going_on, least, constraints.ties)

        if constraints.stationary:
            weights = best_transitions(
                counts.transitions, counts.start, operator.weights, lambda moves: best(moves).weights
            )
            return self._with_operator(operator.with_weights(weights), constraints, **changes)
        return self._with_operator(best(counts.transitions), constraints, end=end, **changes)

    def _best_end(self, counts: Counts, constraints: Constraints) -> tuple[FloatArray | None, FloatArray]:
        """Each state's end probability, and that of going on."""
        if self.end is None or "end" in constraints.frozen:
            return self.end, np.ones(self.n_states) if self.end is None else 1 - self.end
        operator = self.operator
        moves = operator.row_sums(np.maximum(counts.transitions, 0.0) * (operator.weights > 0))
        previous = np.stack([self.end, operator.row_sums(operator.weights)], axis=1)
        end, going_on = proportions(np.stack([counts.end, moves], axis=1), previous, constraints.least_count).T
        return end, going_on

    def log_prior(self, constraints: Constraints) -> float:
        total, prior = fitting.log_prior(self.emission, constraints.settings), constraints.prior
        if prior is not None:
            total += dirichlet_log_prior(self.start, prior.start)
            if _any(prior.transitions):
                total += dirichlet_log_prior(self.operator.weights, self.operator.align(prior.transitions))
            total += 0.0 if self.end is None else dirichlet_log_prior(self.end, prior.end)
        return total

    def links(self, constraints: Constraints) -> dict[str, Link]:
        held = constraints.frozen | ({"start"} if constraints.stationary else set())
        links = {} if "start" in held else {"start": multinomial_logit(self.start)}
        links |= {} if "transitions" in held else {"transitions": self.operator.link(constraints.ties)}
        links |= {} if "end" in held or self.end is None else {"end": LINKS["probability"]}
        return links | {"emission": emission_link(self.emission, held)}

    def parameter(self, name: str) -> Any:
        return self.operator.parameter if name == "transitions" else super().parameter(name)

    def with_parameters(self, values: dict[str, Any], constraints: Constraints) -> Self:
        changes, operator = dict(values), self.operator
        if "transitions" in values or "end" in values:
            end = values.get("end", self.end)
            totals = np.ones(self.n_states) if end is None else 1 - end
            operator = operator.with_parameter(changes.pop("transitions", operator.parameter), totals)
        return self._with_operator(operator, constraints, **changes)

    def slopes(self, counts: Counts, constraints: Constraints) -> dict[str, Statistics]:
        start, moves, ends, stats = self._with_prior(counts, constraints.prior)
        if constraints.stationary:
            moves = moves + self.matrix * start_influence(self.matrix, self.start, start)
        slopes = {"start": start, "transitions": moves}
        if self.end is not None:
            slopes["end"] = ends - (ends + self.operator.row_sums(moves)) * self.end
        return slopes if fitting.log_prior(self.emission, constraints.settings) else slopes | {"emission": stats}

    def estimates(self) -> dict[str, Estimate]:
        named = {"start": Estimate(self.start, "probability")}
        named |= {name: Estimate(*own) for name, own in self.operator.estimates().items()}
        named |= {} if self.end is None else {"end": Estimate(self.end, "probability")}
        return named | emission_estimates(self.emission)


def _checked_transitions(
    operator: Transitions, end: ArrayLike | None, n_states: int
) -> tuple[Transitions, FloatArray | None]:
    if operator.n_states != n_states:
        raise ModelError(f"transitions has {operator.n_states} states, but start has {n_states}.")
    if (operator.covariates or operator.is_continuous) and end is not None:
        raise ModelError("Rates, and transitions with covariates, cannot have end probabilities.")
    sums = operator.row_sums(operator.weights)
    if end is not None:
        end = non_negative("end", end, 1)
        check_shape("end", end, (n_states,), "the start probabilities")
        sums = sums + end
    if check_sums("transitions" if end is None else "transitions, with its end probability,", sums):
        operator = operator.with_weights(operator.weights / operator.by_source(sums))
        end = None if end is None else read_only(end / sums)
    return operator, end


def _any(counts: Statistics) -> bool:
    return bool(counts if isinstance(counts, float) else counts.nnz if hasattr(counts, "nnz") else np.any(counts))


def _check_prior(prior: Prior, model: HMM) -> None:
    n = model.n_states
    for name, counts in prior._asdict().items():
        values = np.asarray(counts.data if hasattr(counts, "nnz") else counts, np.float64)
        if np.shape(counts) not in ((), (n, n) if name == "transitions" else (n,)) or not np.isfinite(values).all():
            raise ModelError(f"prior.{name} must be a finite number, or such an array of the shape of {name}.")
    if _any(prior.end) and model.end is None:
        raise ModelError("prior.end needs a model with end probabilities.")
    if _any(prior.transitions) and (model.operator.covariates or model.operator.is_continuous):
        raise ModelError("Rates, and transitions with covariates, take no prior.")


def checked_exact(
    exact: Hashable | Iterable[Hashable], states: tuple[Hashable, ...], is_possible: bool = True
) -> tuple[Hashable, ...] | None:
    """The states' own names, from those or from their spellings."""
    is_several = isinstance(exact, Iterable) and not isinstance(exact, str)
    names = [] if exact is None else list(cast(Iterable[Hashable], exact)) if is_several else [exact]
    if names and not is_possible:
        raise ModelError(
            f"{argument('exact')} needs continuous time, and the name of a column as {argument('labels')}."
        )
    spellings = {str(state): state for state in states}
    for name in names:
        if name not in states and str(name) not in spellings:
            raise ModelError(f"{argument('exact')} names {name!r}, but the states are: {', '.join(spellings)}.")
    return tuple(states[states.index(name)] if name in states else spellings[str(name)] for name in names) or None
