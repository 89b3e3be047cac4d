"""The EM loop: Baum-Welch from one starting model, accelerated by SQUAREM where it crawls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hidmark.errors import HMMError
from hidmark.inference import Counts
from hidmark.kernels.baum_welch import left_to_gain
from hidmark.learning import squarem
from hidmark.learning.expectation import Evidence
from hidmark.models.constraints import Constraints

# Gains per row below this are rounding error.
NOISE = 1e-11
#: How many steps' worth the first extrapolation may go.
FIRST_LONGEST_STEP = 4.0
#: A run that has not converged after this many steps starts to extrapolate.
_PLAIN_STEPS = 12


class Run(ABC):
    """An optimisation that can be taken further at any time.

    `history` has the objective of the starting model and after each step: the log-likelihood plus any log prior.
    It never falls. `memory` is all else that the run needs to go on as if it had never stopped.
    """

    model: Any
    counts: Any
    history: list[float]
    memory: dict[str, Any]

    def __init__(self, evidence: Evidence, constraints: Constraints) -> None:
        self.evidence, self.constraints = evidence, constraints

    @property
    def objective(self) -> float:
        return self.history[-1]

    @abstractmethod
    def converged(self, tol: float | None) -> bool:
        """Whether no more than `tol` is left to gain."""

    @abstractmethod
    def advance(self, most: int, tol: float | None) -> bool:
        """Take up to `most` steps. Return whether there is any use in going on."""

    def run(self, steps: int, tol: float | None = None, after_step: Callable[[int], None] | None = None) -> Self:
        """Take `steps` steps, or fewer if no more than `tol` is left to gain."""
        end, going = len(self.history) + steps, True
        while going and (done := len(self.history)) < end and not self.converged(tol):
            going = self.advance(end - done, tol)
            if after_step:
                after_step(len(self.history) - done)
        return self


class BaumWelch(Run):
    """`model` brings the E-step and the M-step. `counts` are one step old after a last step, which only scores."""

    def __init__(self, model: Any, evidence: Evidence, constraints: Constraints, extrapolates: bool = True) -> None:
        super().__init__(evidence, constraints)
        self.history, self.memory = [], {"reviving": False, "longest_step": FIRST_LONGEST_STEP, "to_gain": np.inf}
        self._extrapolates, self._use = extrapolates, np.full(model.n_states, np.inf)
        self._move_to(model, *evidence.expect(model))

    def _move_to(self, model: Any, log_likelihood: float, counts: Counts | None) -> None:
        self.model, self._counts_are_current, self.counts = model, counts is not None, counts or self.counts
        self.history.append(log_likelihood + model.log_prior(self.constraints))
        # A nearly unused state that is coming back adds almost nothing at first, which would pass for convergence.
        previous, self._use = self._use, model.occupancy(self.counts) if counts else self._use
        reviving = bool(((self._use > 1.001 * previous) & (previous < 1)).any())
        self.memory = {**self.memory, "reviving": reviving, "to_gain": self._left_to_gain()}

    def _left_to_gain(self) -> float:
        oldest, previous, latest = [np.nan, np.nan, *self.history[-3:]][-3:]
        return float(left_to_gain.py_func(latest - previous, previous - oldest, NOISE * self.evidence.n_rows))

    def converged(self, tol: float | None) -> bool:
        return tol is not None and not self.memory["reviving"] and self.memory["to_gain"] <= tol

    def step(self, last: bool = False) -> None:
        """One M-step and one E-step. The `last` of a run need only score its model."""
        counts = self.counts if self._counts_are_current else self.evidence.expect(self.model)[1]
        model = self.model.maximize(counts, self.constraints)
        self._move_to(model, *((self.evidence.score(model), None) if last else self.evidence.expect(model)))

    def advance(self, most: int, tol: float | None) -> bool:
        """With no `tol`, every step is a plain one."""
        if tol is None or most < 3 or len(self.history) <= _PLAIN_STEPS or not self._extrapolates:
            self.step(last=tol is None and most == 1)
            return True
        iterates = [(self.model, self.counts)]
        for _ in range(2):
            self.step()
            iterates.append((self.model, self.counts))
        before, to_gain = self.objective, self.memory["to_gain"]
        self._extrapolate(*zip(*iterates))
        self.memory["to_gain"] = max(to_gain, self.objective - before)
        return True

    def _extrapolate(self, models: tuple[Any, ...], counts: tuple[Counts, ...]) -> None:
        """Go to where the last steps were heading, and take a step from there; but only if that gains."""
        longest = self.memory["longest_step"]
        length = min(
            squarem.step_length(list(map(self.model.chain.transitions.uses, (c.transitions for c in counts)))), longest
        )
        try:
            far: Any = squarem.extrapolate(models, length, self.constraints)
            if far is None:
                return
            model = far.maximize(self.evidence.expect(far)[1], self.constraints)
            log_likelihood, landed = self.evidence.expect(model)
        except HMMError:
            log_likelihood, model = -np.inf, self.model
        if gains := log_likelihood + model.log_prior(self.constraints) > self.objective:
            self._move_to(model, log_likelihood, landed)
        self.memory["longest_step"] = max(longest, 4 * length) if gains else max(length / 4, 2.0)
