"""Anderson's acceleration of EM, for rates: the jumps that nobody saw make plain steps crawl in many directions."""

from dataclasses import replace
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.errors import HMMError
from hidmark.learning import squarem
from hidmark.learning.em import BaumWelch
from hidmark.learning.expectation import Evidence
from hidmark.models.constraints import Constraints
from hidmark.models.coordinates import Coordinates

#: How many of the latest steps are mixed, and how often that may fail before SQUAREM takes over.
_DEPTH, _MOST_FAILURES = 8, 6


class Anderson(BaumWelch):
    """Each step goes to the mix of the latest M-steps' results whose own steps most nearly cancel, if that gains."""

    def __init__(self, model: Any, evidence: Evidence, constraints: Constraints) -> None:
        super().__init__(model, evidence, constraints)
        self._held = replace(constraints, frozen=constraints.frozen | squarem.QUICK_TO_SETTLE)
        #: Where each M-step began and ended, seen from where the latest ended.
        self._starts: list[FloatArray] = []
        self._ends: list[FloatArray] = []
        self._failures, self._latest = 0, model

    def advance(self, most: int, tol: float | None) -> bool:
        if tol is None or self._failures >= _MOST_FAILURES or not self._counts_are_current:
            return super().advance(most, tol)
        plain = self.model.maximize(self.counts, self.constraints)
        try:
            with np.errstate(all="ignore"):
                far = self._mixed(plain)
            found = None if far is None else self.evidence.expect(far)
        except (HMMError, ValueError):  # as for a family without links
            far = found = None
        if far is not None and found and found[0] + far.log_prior(self.constraints) >= self.objective:
            self._move_to(far, *found)
        else:
            self._failures += len(self.history) > 1
            self._starts, self._ends = self._starts[-1:], self._ends[-1:]
            self._move_to(plain, *self.evidence.expect(plain))
        # These gains do not shrink at a steady rate, so one small gain proves little.
        recent = self.history[-1] - self.history[-4] if len(self.history) > 3 else np.inf
        self.memory["to_gain"] = recent
        return True

    def _mixed(self, plain: Any) -> Any:
        space = Coordinates(plain, self._held)
        shift, start = space.locate(self._latest), space.locate(self.model)
        self._starts = [*(own + shift for own in self._starts[-_DEPTH:]), start]
        self._ends, self._latest = [*(own + shift for own in self._ends[-_DEPTH:]), 0 * start], plain
        if len(self._ends) < 2:
            return None
        steps = np.subtract(self._ends, self._starts)
        steps /= np.abs(steps).max(axis=0) + 1e-8  # so that units do not matter
        mix = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
        return squarem.moved(space, -mix @ np.diff(self._ends, axis=0))
