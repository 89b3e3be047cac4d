"""The objective near a model, as a function of its free parameters."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.errors import HMMError
from hidmark.learning.expectation import Evidence
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.coordinates import Coordinates

#: A probe is as long as makes the objective bend by this much, so that a parameter's units do not matter.
BEND = 4e-3
#: A parameter that can go this far one way at no cost is on a boundary.
LONG = 100.0


class Probe(NamedTuple):
    """How far the objective falls at `length` ahead, and as far behind."""

    length: float
    ahead: float
    behind: float

    @property
    def bend(self) -> float:
        return abs(self.ahead + self.behind)


class Objective(Coordinates):
    """The log-likelihood plus any log prior."""

    def __init__(self, model: Model, evidence: Evidence, constraints: Constraints) -> None:
        super().__init__(model, constraints)
        self.evidence, self.at_origin = evidence, evidence.score(model) + model.log_prior(constraints)
        self.origin = np.concatenate([np.empty(0), *self._origins.values()])

    def value(self, point: FloatArray) -> float:
        """-inf where there is no valid model."""
        try:
            with np.errstate(all="ignore"):
                model = self.model_at(point)
                return self.evidence.score(model) + model.log_prior(self.constraints)
        except (HMMError, np.linalg.LinAlgError):
            return -np.inf

    def bend(self, step: FloatArray) -> float:
        """Minus the second difference at the origin."""
        return 2 * self.at_origin - self.value(step) - self.value(-step)

    def with_slope(self, model: Model) -> tuple[float, FloatArray]:
        """The value and the gradient from one E-step, with NaN for the entries that the model cannot give."""
        score, counts = self.evidence.expect(model)
        return score + model.log_prior(self.constraints), self.gradient(model, counts)

    @cached_property
    def slope_at_origin(self) -> FloatArray:
        return self.with_slope(self.model)[1]

    def slope(self, point: FloatArray, steps: FloatArray, by_differences: bool = False) -> FloatArray:
        """The gradient. Entries that the model cannot give are differences over `steps`."""
        slope = np.full(self.size, np.nan)
        if not (by_differences or np.isnan(self.slope_at_origin).all()):
            slope = self.with_slope(self.model_at(point))[1] if point.any() else self.slope_at_origin.copy()
        for k in np.flatnonzero(np.isnan(slope)):
            step = steps * (np.arange(self.size) == k)
            slope[k] = (self.value(point + step) - self.value(point - step)) / (2 * steps[k])
        return slope

    def probe(
        self,
        direction: FloatArray,
        slack: float,
        length: float = 0.01,
        longest: float = 1e80,
        stops_at_boundary: bool = False,
    ) -> Probe:
        """Seek a length whose bend is within a factor `slack` of BEND. Return the last that was tried."""
        short, long = 0.0, np.inf
        for _ in range(40):
            probe = Probe(length, *(self.at_origin - self.value(side * length * direction) for side in (1, -1)))
            if BEND / slack < probe.bend < BEND * slack or (length >= longest and probe.bend < BEND):
                break
            is_one_sided = abs(min(probe.ahead, probe.behind)) < BEND / 200 and probe.bend > BEND
            if stops_at_boundary and length >= LONG and is_one_sided:
                break
            short, long = (length, long) if probe.bend < BEND else (short, length)
            guess = length * np.sqrt(BEND / np.clip(np.nan_to_num(probe.bend, nan=np.inf), BEND * 1e-4, BEND * 1e4))
            length = min(guess if short * 1.1 < guess < long / 1.1 else np.sqrt(short * long), longest)
        return probe
