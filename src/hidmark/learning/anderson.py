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
        # Where each of the latest M-steps began and ended, seen from the present model.
        self.memory |= {"starts": np.empty((0, 0)), "ends": np.empty((0, 0)), "failures": 0}

    def advance(self, most: int, tol: float | None) -> bool:
        if tol is None or self.memory["failures"] >= _MOST_FAILURES or not self._counts_are_current:
            return super().advance(most, tol)
        plain = self.model.maximize(self.counts, self.constraints)
        try:
            with np.errstate(all="ignore"):
                space = Coordinates(plain, self._held)
                starts, ends = self._steps_up_to(space)
                far = squarem.moved(space, _mixed(starts, ends)) if len(ends) > 1 else None
            found = None if far is None else self.evidence.expect(far)
        except (HMMError, ValueError):  # as for a family without links
            far = found = None
            starts = ends = np.empty((0, 0))
        if far is not None and found and found[0] + far.log_prior(self.constraints) >= self.objective:
            self._move_to(far, *found)
            self.memory |= {"starts": starts - (origin := space.locate(far)), "ends": ends - origin}
        else:
            self.memory["failures"] += len(self.history) > 1
            self._move_to(plain, *self.evidence.expect(plain))
            self.memory |= {"starts": starts[-1:], "ends": ends[-1:]}
        # These gains do not shrink at a steady rate, so one small gain proves little.
        self.memory["to_gain"] = self.history[-1] - self.history[-4] if len(self.history) > 3 else np.inf
        return True

    def _steps_up_to(self, space: Coordinates) -> tuple[FloatArray, FloatArray]:
        """The latest M-steps and the one that ends at the origin of `space`, seen from there."""
        start = space.locate(self.model)
        starts, ends = (np.reshape(self.memory[k], (-1, len(start)))[-_DEPTH:] + start for k in ("starts", "ends"))
        return np.vstack([starts, start]), np.vstack([ends, 0 * start])


def _mixed(starts: FloatArray, ends: FloatArray) -> FloatArray:
    steps = ends - starts
    steps /= np.abs(steps).max(axis=0) + 1e-8  # so that units do not matter
    mix = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
    return np.asarray(-mix @ np.diff(ends, axis=0))
