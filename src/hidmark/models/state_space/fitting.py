"""Maximum likelihood by quasi-Newton steps, which unlike EM's do not crawl as a variance nears zero."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, non_negative, whole_number
from hidmark.errors import DataError
from hidmark.learning import Fit
from hidmark.models.state_space.model import LinearGaussian
from hidmark.models.state_space.passes import MEANS
from hidmark.models.state_space.surface import Surface, free_entries

_DECADES = math.log(10) * np.array([-8, -6, -4, -2, -1, 1, 2, 3, 4, 5, 6, 8, 10, 12])
# Differences step by this share of a standard error.
_STEP = 1e-3
# Noise this far below the data's own size is rounding error: the likelihood has no maximum.
_LEAST_NOISE = 1e-13


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(Fit):
    """A fitted LinearGaussian. `history` has the objective before the first step and after each one."""


def fit(
    model: LinearGaussian, data: Any, inputs: Any, frozen: Collection[str], max_iter: int, tol: float | None
) -> LinearFit:
    whole_number("max_iter", max_iter, 0)
    least_gain = 0.0 if tol is None else float(non_negative("tol", tol, 0))
    batch, values, _ = read = model.read(data, inputs)
    surface = Surface(model, free_entries(model, [frozen] if isinstance(frozen, str) else frozen, len(batch)), read)
    seen = np.add.reduceat(~np.isnan(values).all(axis=1), batch.offsets[:-1], dtype=np.int64) @ surface.weights
    if not seen:
        raise DataError("Every observation is missing, so there is nothing to fit.")
    model.recursion.run(model.series(*read), model.start, MEANS)  # names any row that the model rules out
    history, converged = [surface.height(np.zeros(surface.size))], not surface.size
    with np.errstate(all="ignore"):  # trial points may overflow; they are then refused
        while not converged and len(history) <= max_iter:
            before = history[-1]
            surface = _moved(surface, _rescale(surface, history, least_gain))
            point, at_top = _climb(surface, history, max_iter + 1 - len(history), least_gain)
            surface = _moved(surface, point)
            if history[-1] - before <= max(least_gain, 1e-14 * abs(before)):
                converged = at_top and len(history) <= max_iter
                break
    fitted: Any = surface.model
    score = float(fitted.recursion.run(fitted.series(*read), fitted.start, MEANS).scores @ surface.weights)
    steps = tuple(height - history[-1] + score for height in history)
    converged = converged and not (surface.size and _fits_exactly(fitted, values))
    return LinearFit(fitted, score, converged, steps, surface.size, float(seen), np.ones(model.n_states))


def _moved(surface: Surface, point: FloatArray) -> Surface:
    return Surface(surface.model_at(point), surface.free, surface.data) if point.any() else surface


def _rescale(surface: Surface, history: list[float], least_gain: float) -> FloatArray:
    """Try the standard deviations at other powers of ten: all together, then each alone.

    That finds the data's units, and revives a variance that has sunk to where the likelihood is flat in its logarithm.
    """
    point, height = np.zeros(surface.size), history[-1]
    alone = np.eye(surface.size)[surface.is_spread]
    for direction in [surface.is_spread, *alone] if len(alone) else ():
        # Alone, a variance only grows: shrinking it before the others have settled would strand it.
        trials = [point + direction * power for power in _DECADES if power > 0 or direction is surface.is_spread]
        heights = [surface.height(trial) for trial in trials]
        if max(heights) > height + least_gain:
            point, height = trials[np.argmax(heights)], max(heights)
    if point.any():
        history.append(height)
    return point


def _standard_errors(surface: Surface, height: float) -> FloatArray:
    """How far each number can move alone for the likelihood to change by about 1: the units for the search."""
    errors = np.empty(surface.size)
    for k, direction in enumerate(np.eye(surface.size)):
        step, limit = 1e-2, 1.0 if surface.is_spread[k] else 1e12
        for _ in range(8):
            bend = abs(surface.height(step * direction) + surface.height(-step * direction) - 2 * height)
            errors[k] = min(step / math.sqrt(np.clip(bend, 1e-8, 1e8)), limit)
            if 1e-6 < bend < 1e2 or errors[k] == limit:
                break
            step = errors[k] / 10
    return errors


def _climb(surface: Surface, history: list[float], steps: int, least_gain: float) -> tuple[FloatArray, bool]:
    """Run BFGS, adding to `history`. Return where it ends, and whether the slope there leaves nothing to gain."""
    from scipy.optimize import minimize

    base, best = history[-1], np.zeros(surface.size)
    units = _standard_errors(surface, base)

    def objective(x: FloatArray, exact: bool) -> tuple[float, FloatArray]:
        height = surface.height(x * units)
        slope = surface.slope(x * units, _STEP * units, exact) * units if height > -math.inf else np.nan * x
        return (base - height, -slope) if np.isfinite(slope).all() else (math.inf, np.zeros_like(x))

    def note(intermediate_result: Any) -> None:
        if base - intermediate_result.fun > history[-1]:
            history.append(base - float(intermediate_result.fun))
            best[:] = intermediate_result.x

    limit = len(history) + steps
    # Where a variance is tiny, the smoother's gradient has lost its digits, and differences take over.
    for exact in (True, False):
        options = {"maxiter": limit - len(history), "gtol": max(math.sqrt(least_gain) / 100, 1e-7)}
        found = minimize(objective, best.copy(), (exact,), "BFGS", jac=True, callback=note, options=options)
        at_top = bool(found.jac @ found.jac / 2 <= max(least_gain, 1e-12 * abs(base)) and found.fun < math.inf)
        if at_top or len(history) >= limit or history[-1] > base + least_gain:
            break
    return best * units, at_top


def _fits_exactly(model: LinearGaussian, values: FloatArray) -> bool:
    """Whether some column is predicted without error, as a constant one can be."""
    coming = model.observation @ model.dynamics_noise @ model.observation.T + model.observation_noise
    return bool((np.sqrt(coming.diagonal()) < _LEAST_NOISE * np.fmax.reduce(np.abs(values))).any())
