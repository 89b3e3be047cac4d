"""Maximum likelihood by BFGS, which unlike EM does not crawl as a variance nears zero."""

import math
from typing import Any

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.learning.em import Run
from hidmark.learning.expectation import Evidence
from hidmark.learning.objective import Objective
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints

_DECADES = math.log(10) * np.array([-8, -6, -4, -2, -1, 1, 2, 3, 4, 5, 6, 8, 10, 12])
# Differences step by this share of a standard error.
_DIFFERENCE = 1e-3
# With no more parameters than this, differences cost no more than an E-step.
_FEW = 6


class QuasiNewton(Run):
    """Each round finds the parameters' units anew, and runs BFGS in those."""

    def __init__(self, model: Model, evidence: Evidence, constraints: Constraints) -> None:
        super().__init__(evidence, constraints)
        self.model, (score, self.counts) = model, evidence.expect(model)
        self.history, self.memory = [score + model.log_prior(constraints)], {"at_maximum": False}

    def converged(self, tol: float | None) -> bool:
        return self.memory["at_maximum"]

    def advance(self, most: int, tol: float | None) -> bool:
        before, limit, least_gain = self.objective, len(self.history) + most, tol or 0.0
        objective, is_level = Objective(self.model, self.evidence, self.constraints), True
        if objective.size:
            with np.errstate(all="ignore"):  # trial points may overflow; they are then refused
                rescaled = objective.model_at(self._rescale(objective, least_gain))
                objective = Objective(rescaled, self.evidence, self.constraints)
                point, is_level = self._bfgs(objective, limit, least_gain)
                self.model = objective.model_at(point)
        has_gained = self.objective - before > max(least_gain, 1e-14 * abs(before))
        self.memory = {"at_maximum": is_level and not has_gained and len(self.history) < limit}
        return has_gained

    def _rescale(self, objective: Objective, least_gain: float) -> FloatArray:
        """Try the standard deviations at other powers of ten: all together, then each alone.

        That finds the data's units, and revives a variance that has sunk to where the likelihood is flat in its log.
        """
        point, best, together = np.zeros(objective.size), self.objective, _log_scales(objective)
        for direction in [together, *np.eye(objective.size)[together]] if together.any() else ():
            # Alone, a variance only grows: shrinking it before the others have settled would strand it.
            trials = [point + direction * power for power in _DECADES if power > 0 or direction is together]
            values = [objective.value(trial) for trial in trials]
            if max(values) > best + least_gain:
                point, best = trials[np.argmax(values)], max(values)
        if point.any():
            self.history.append(best)
        return point

    def _bfgs(self, objective: Objective, limit: int, least_gain: float) -> tuple[FloatArray, bool]:
        """Return where it ends, and whether the slope there leaves nothing to gain."""
        from scipy.optimize import minimize

        history, base, best, units = self.history, self.objective, np.zeros(objective.size), _units(objective)

        def loss(x: FloatArray, by_differences: bool) -> tuple[float, FloatArray]:
            value = objective.value(x * units)
            slope = objective.slope(x * units, _DIFFERENCE * units, by_differences) if value > -math.inf else np.nan * x
            return (base - value, -slope * units) if np.isfinite(slope).all() else (math.inf, np.zeros_like(x))

        def note(intermediate_result: Any) -> None:
            if base - intermediate_result.fun > history[-1]:
                history.append(base - float(intermediate_result.fun))
                best[:] = intermediate_result.x

        # A gain below the objective's rounding cannot be seen, and a line search for one takes hundreds of passes.
        rounding = 1e-12 * abs(base)
        flat = max(math.sqrt(least_gain) / 100, math.sqrt(2 * rounding / objective.size), 1e-7)
        # Where a variance is tiny, the E-step's gradient has lost its digits, and differences take over.
        for by_differences in (objective.size <= _FEW, True):
            options = {"maxiter": limit - len(history), "gtol": flat}
            found = minimize(loss, best.copy(), (by_differences,), "BFGS", jac=True, callback=note, options=options)
            is_level = bool(found.jac @ found.jac / 2 <= max(least_gain, rounding) and found.fun < math.inf)
            if is_level or len(history) >= limit or history[-1] > base + least_gain:
                break
        return best * units, is_level


def _log_scales(objective: Objective) -> BoolArray:
    each = zip(objective.links.values(), objective.sizes)
    return np.concatenate([np.zeros(size, bool) if link.log_scales is None else link.log_scales for link, size in each])


def _units(objective: Objective) -> FloatArray:
    """How far each number can move alone for the objective to change by about 1."""
    limits = np.where(_log_scales(objective), 1.0, 1e12)
    probes = [objective.probe(axis, 1e4, longest=limit) for axis, limit in zip(np.eye(objective.size), limits)]
    return np.minimum([probe.length / math.sqrt(np.clip(probe.bend, 1e-8, 1e8)) for probe in probes], limits)
