"""What `fit` returns."""

import math
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hidmark.arrays import FloatArray
from hidmark.errors import FitWarning
from hidmark.inference import Observations
from hidmark.learning import diagnostics
from hidmark.learning.adequacy import departures
from hidmark.learning.doubt import Doubt, Option
from hidmark.learning.em import Run
from hidmark.learning.excerpt import excerpt
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.discrete import DiscreteModel
from hidmark.models.hmm import HMM

#: A state that explains fewer steps than this is reported as unused.
_LEAST_USE = 0.5
#: One is nearly unused with fewer steps than this, if those are also under this part of an even share.
_FEW_STEPS, _SMALL_PART = 15, 0.1


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how well it fits.

    Attributes
    ----------
    log_likelihood : of the observations under `model`, summed over the sequences
    converged : whether the run stopped because nothing was left to gain. Running out of steps is not convergence.
    history : the objective of the final run, before its first step and after each one. It is the log-likelihood,
        with any labels counted as observed, plus the log of any prior.
    occupancy : the expected number of steps in each state
    choices : what the fit decided for itself, in plain sentences
    """

    model: Any
    log_likelihood: float
    converged: bool
    history: tuple[float, ...]
    n_parameters: int
    n_observations: float
    occupancy: FloatArray
    n_rows: int = 0
    n_sequences: int = 0
    choices: tuple[str, ...] = ()
    #: The doubts that cost nothing to find, and that `fit` warns of.
    faults: tuple[Doubt, ...] = ()
    #: What the other doubts are worked out from, when they are first read.
    excerpt: tuple[Model, Observations] | None = None
    #: The training data and the constraints, for standard errors. The data is left out when a Fit is pickled.
    evidence: Any = None
    constraints: Constraints = field(default_factory=Constraints)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_departures": self._departures, "evidence": None, "excerpt": None}

    @cached_property
    def _departures(self) -> list[Doubt]:
        return [] if self.excerpt is None else [*_nearly_unused(self), *departures(*self.excerpt)]

    @property
    def diagnostics(self) -> tuple[str, ...]:
        """What makes the fit doubtful and what to try, in plain sentences; empty if nothing is amiss."""
        return tuple(map(str, [*self.faults, *self._departures]))

    @property
    def n_states(self) -> int:
        return self.model.n_states

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return self.n_parameters * math.log(self.n_observations) - 2 * self.log_likelihood

    @property
    def unused_states(self) -> list[Hashable]:
        """The states that the data never visits. Their parameters are not estimates."""
        least = _LEAST_USE * min(self.occupancy.sum() / self.n_states, 1.0)
        return [name for name, steps in zip(self.model.states, self.occupancy) if steps < least]

    def __repr__(self) -> str:
        ending = "converged" if self.converged else f"not converged after {self.n_iter} steps"
        return f"Fit({self.n_states} states, log_likelihood={self.log_likelihood:.4f}, bic={self.bic:.4f}, {ending})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.choices, *self.diagnostics])


def warn_about(result: Fit) -> None:
    for doubt in result.faults:
        warnings.warn(str(doubt), FitWarning, stacklevel=3)


def diagnosed(result: Fit, run: Run, x: FloatArray, wild: list[str]) -> Fit:
    """`result` with its diagnostics. `x` is a sample of the encoded rows, and `wild` names far-off cells."""
    model, faults = result.model, list(_plain_faults(result, wild))
    redundant: dict[str, int] = Counter()
    if isinstance(model, DiscreteModel):
        faults += [] if wild else diagnostics.collapsed_states(model, x, run.counts, result.unused_states)
        faults += diagnostics.own_doubts(model, x, run.counts)
        for name, count in diagnostics.redundant_covariates(model, x, run.counts):
            redundant[name] += 0 if run.constraints.frozen else count
    faults += [
        Doubt(f"The covariate {name!r} is constant, or a combination of the others. Leave it out.")
        for name in redundant
    ]
    # With a wild cell, departures from the model are only symptoms.
    part = None if wild else excerpt(model, run.evidence)
    return replace(
        result, faults=tuple(faults), excerpt=part, n_parameters=result.n_parameters - sum(redundant.values())
    )


def _plain_faults(result: Fit, wild: list[str]) -> Iterator[Doubt]:
    model, is_bayesian = result.model, result.evidence is None
    if not result.converged:
        longer = Option("max_iter", max(5 * result.n_iter, 1000))
        yield Doubt(f"The fit had not converged after {result.n_iter} steps.", (longer, "a simpler model"))
    if result.n_rows == result.n_sequences and model.n_states > 1:
        yield Doubt("Every sequence has one row, so no transition was seen, and the transitions are not estimates.")
    if wild:
        yield Doubt(
            f"{wild[0]}, far beyond the rest of its column, so it takes a state for itself or distorts one. "
            "If it marks a missing value, make it missing."
        )
    if isinstance(model, HMM):  # other kinds have joint states, which need not all occur or differ
        if (unused := result.unused_states) and not is_bayesian:
            yield Doubt(f"The data never visits these states, which are unused: {unused}.", _fewer(model, len(unused)))
        if not unused and diagnostics.has_twins(model.emission):
            yield Doubt("Some states have the same emission: the data may support fewer states.", _fewer(model, 1))


def _nearly_unused(result: Fit) -> Iterator[Doubt]:
    if not isinstance(result.model, HMM) or result.model.labels or result.evidence is None:
        return
    total, unused = result.occupancy.sum(), result.unused_states
    least = min(_FEW_STEPS * min(total / result.n_rows, 1.0), _SMALL_PART * total / result.n_states)
    each = zip(result.model.states, result.occupancy)
    if rare := {name: steps for name, steps in each if steps < least and name not in unused}:
        rarest = min(rare, key=rare.__getitem__)
        rows = max(round(rare[rarest] * result.n_rows / total), 1)
        others = f", and {len(rare) - 1} more" * (len(rare) > 1)
        yield Doubt(
            f"State {rarest!r} is nearly unused{others}: its estimates rest on about {rows:,} of {result.n_rows:,} "
            "rows, which may be outliers and no regime.",
            _fewer(result.model, len(rare)),
        )


def _fewer(model: Model, count: int) -> tuple[Option]:
    return (Option("n_states", model.n_states - count),)
