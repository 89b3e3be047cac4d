"""What `fit` returns."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Emission
from hidmark.errors import FitWarning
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


def warn_about(result: Fit, tol: float | None, expect_unused: bool = False) -> None:
    """Warn of what makes a valid fit doubtful. Plain steps were asked for as they are, and get no warning."""
    if tol is None:
        return
    doubts = []
    if not result.converged:
        doubts.append(f"The fit had not converged after {result.n_iter} steps. Raise max_iter, or use fewer states.")
    # A network's joint states need not all occur, and only a plain emission has a row for each state.
    is_hmm = isinstance(result.model, HMM)
    if is_hmm and result.unused_states and not expect_unused:
        doubts.append(f"The data never visits these states, which are unused: {result.unused_states}.")
    if is_hmm and not result.unused_states and _has_twins(result.model.emission):
        doubts.append("Some states have the same emission: the data may support fewer states.")
    for doubt in doubts:
        warnings.warn(doubt, FitWarning, stacklevel=3)


def _has_twins(emission: Emission) -> bool:
    if not emission.parameters:
        return False
    table = np.hstack([values.reshape(emission.n_states, -1) for values in emission.parameters.values()])
    table = (table - table[0]) / np.maximum(np.ptp(table, axis=0), 1e-6 * np.abs(table[0]) + 1e-300)
    return len(np.unique(table.round(4) + 0.0, axis=0)) < len(table)
