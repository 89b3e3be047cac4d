"""What `fit` returns."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from hidmark.arrays import FloatArray
from hidmark.errors import FitWarning, argument
from hidmark.learning import diagnostics
from hidmark.learning.em import Run
from hidmark.models.discrete import DiscreteModel
from hidmark.models.hmm import HMM

#: A state that explains fewer steps than this is reported as unused.
_LEAST_USE = 0.5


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
    diagnostics : what makes it doubtful, in plain sentences; empty if nothing is amiss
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
    diagnostics: tuple[str, ...] = ()
    #: The training data and the constraints, for standard errors. The data is left out when a Fit is pickled.
    evidence: Any = None
    constraints: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "evidence": None}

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
    def unused_states(self) -> list[Any]:
        """The states that the data never visits. Their parameters are not estimates."""
        least = _LEAST_USE * min(self.occupancy.sum() / self.n_states, 1.0)
        return [name for name, steps in zip(self.model.states, self.occupancy) if steps < least]

    def __repr__(self) -> str:
        ending = f"converged in {self.n_iter} steps" if self.converged else f"not converged after {self.n_iter} steps"
        return f"Fit({self.n_states} states, log_likelihood={self.log_likelihood:.4f}, bic={self.bic:.4f}, {ending})"

    def __str__(self) -> str:
        return "\n".join([repr(self), *self.choices, *self.diagnostics])


def warn_about(result: Fit) -> None:
    for doubt in result.diagnostics:
        warnings.warn(doubt, FitWarning, stacklevel=3)


def diagnosed(result: Fit, run: Run, x: FloatArray, wild: list[str]) -> Fit:
    """`result` with its diagnostics. `x` is a sample of the encoded rows, and `wild` names far-off cells."""
    model, doubts, is_bayesian = result.model, [], result.evidence is None
    if not result.converged:
        doubts.append(
            f"The fit had not converged after {result.n_iter} steps. Raise {argument('max_iter')}, or simplify it."
        )
    if result.n_rows == result.n_sequences and model.n_states > 1:
        doubts.append("Every sequence has one row, so no transition was seen, and the transitions are not estimates.")
    if wild:
        doubts.append(
            f"{wild[0]}, far beyond the rest of its column, so it takes a state for itself or distorts one. "
            "If it marks a missing value, make it missing."
        )
    if isinstance(model, HMM):  # other kinds have joint states, which need not all occur or differ
        if result.unused_states and not is_bayesian:
            doubts.append(f"The data never visits these states, which are unused: {result.unused_states}.")
        if not result.unused_states and diagnostics.has_twins(model.emission):
            doubts.append("Some states have the same emission: the data may support fewer states.")
    redundant: dict[str, int] = Counter()
    if isinstance(model, DiscreteModel):
        doubts += [] if wild else diagnostics.collapsed_states(model, x, run.counts, result.unused_states)
        for name, count in diagnostics.redundant_covariates(model, x, run.counts):
            redundant[name] += 0 if run.constraints.frozen else count
    doubts += [
        f"The covariate {name!r} is constant, or a combination of the others. Leave it out." for name in redundant
    ]
    return replace(result, diagnostics=tuple(doubts), n_parameters=result.n_parameters - sum(redundant.values()))
