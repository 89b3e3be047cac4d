"""Baum-Welch from one starting model, with leaps where it crawls."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hidmark.errors import HMMError
from hidmark.inference import Counts
from hidmark.learning.expectation import Evidence
from hidmark.learning.leap import extrapolate, leap_length
from hidmark.learning.maximization import Rules, occupancy
from hidmark.models.hmm import HMM

# Gains per row below this are rounding error.
_NOISE = 1e-11
#: A run that has not converged after this many steps starts to leap.
_PLAIN_STEPS = 12


class Climb:
    """A run of EM that can be taken further at any time.

    `history` has the objective of the starting model and after each step: the log-likelihood plus any log prior.
    It never falls. `memory` is all else that the run needs to go on as if it had never stopped.
    """

    def __init__(self, model: HMM, evidence: Evidence, rules: Rules) -> None:
        self.evidence, self.rules = evidence, rules
        self.history: list[float] = []
        self.memory: dict[str, Any] = {"reviving": False, "longest_leap": 4.0, "to_gain": np.inf}
        self._use = np.full(model.n_states, np.inf)
        self._move_to(model, *evidence.expect(model))

    def _move_to(self, model: HMM, log_likelihood: float, counts: Counts | None) -> None:
        self.model, self.log_likelihood, self._counts_are_current = model, log_likelihood, counts is not None
        #: The latest E-step's counts. They are one step old after a run's last step, which only scores.
        self.counts: Counts = counts or self.counts
        self.history.append(log_likelihood + self.rules.log_prior(model))
        # A nearly unused state that is coming back adds almost nothing at first, which would pass for convergence.
        previous, self._use = self._use, occupancy(model, self.counts)
        reviving = bool(((self._use > 1.001 * previous) & (previous < 1)).any())
        self.memory = {**self.memory, "reviving": reviving, "to_gain": self._left_to_gain()}

    def _left_to_gain(self) -> float:
        """The last gain and all those still to come, if they keep shrinking at its rate."""
        if len(self.history) < 2:
            return np.inf
        gain = self.history[-1] - self.history[-2]
        if abs(gain) <= _NOISE * self.evidence.n_rows:
            return 0.0
        if len(self.history) < 3 or (previous := self.history[-2] - self.history[-3]) <= gain:
            return np.inf
        return abs(gain) * max(max(previous, 0.0) / (previous - gain), 1.0)

    @property
    def objective(self) -> float:
        return self.history[-1]

    def converged(self, tol: float | None) -> bool:
        """Whether no more than `tol` is left to gain."""
        return tol is not None and not self.memory["reviving"] and self.memory["to_gain"] <= tol

    def step(self, last: bool = False) -> None:
        """One plain step. The `last` of a run need only score its model."""
        counts = self.counts if self._counts_are_current else self.evidence.expect(self.model)[1]
        model = self.rules.maximize(self.model, counts)
        self._move_to(model, *((self.evidence.score(model), None) if last else self.evidence.expect(model)))

    def advance(self, most: int, tol: float | None) -> None:
        """Take between one and `most` steps. With no `tol`, every step is a plain one."""
        if tol is None or most < 3 or len(self.history) <= _PLAIN_STEPS:
            self.step(last=tol is None and most == 1)
            return
        trail = [(self.model, self.counts)]
        for _ in range(2):
            self.step()
            trail.append((self.model, self.counts))
        before, to_gain = self.objective, self.memory["to_gain"]
        self._leap(*zip(*trail))
        self.memory["to_gain"] = max(to_gain, self.objective - before)

    def _leap(self, models: tuple[HMM, ...], counts: tuple[Counts, ...]) -> None:
        """Go to where the last steps were heading, and take a step from there; but only if that gains."""
        longest = self.memory["longest_leap"]
        length = min(leap_length(counts), longest)
        try:
            far = extrapolate(models, length, self.rules)
            if far is None:
                return
            model = self.rules.maximize(far, self.evidence.expect(far)[1])
            log_likelihood, landed = self.evidence.expect(model)
        except HMMError:
            log_likelihood, model = -np.inf, self.model
        if gains := log_likelihood + self.rules.log_prior(model) > self.objective:
            self._move_to(model, log_likelihood, landed)
        self.memory["longest_leap"] = max(longest, 4 * length) if gains else max(length / 4, 2.0)

    def run(self, steps: int, tol: float | None = None, after_step: Callable[[int], None] | None = None) -> Self:
        """Take `steps` steps, or fewer if no more than `tol` is left to gain."""
        end = len(self.history) + steps
        while (done := len(self.history)) < end and not self.converged(tol):
            self.advance(end - done, tol)
            if after_step:
                after_step(len(self.history) - done)
        return self
