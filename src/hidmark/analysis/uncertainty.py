"""Standard errors and intervals, from the curvature of the log-likelihood at its maximum."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, check_level
from hidmark.emissions.base import split_vector
from hidmark.emissions.links import logistic, logit
from hidmark.errors import DataError, HMMError, ModelError
from hidmark.learning import Fit
from hidmark.learning.expectation import InMemory
from hidmark.learning.objective import BEND, LONG, Objective
from hidmark.models.base import Estimate, Model
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM
from hidmark.results import make_frame
from hidmark.runtime import progress

MOST_PARAMETERS = 400
#: Derivatives are differences over this share of a probe's length.
_SHARE = 1 / 8
_FIRST_REACH = 5e-4
#: Directions with less than these shares of a single parameter's curvature are measured again, or are flat.
_ILL_CONDITIONED, _FLAT = 1e-3, 1e-5
#: A slope of this many standard errors means that the model is not the maximum for this data.
_FAR_FROM_MAXIMUM = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Uncertainty:
    """Arrays by the parameter's name, each in that parameter's shape.

    An error is 0 for what was not estimated. It is NaN for an estimate on a boundary, such as a probability of zero,
    and for one that the data cannot determine. Intervals stay within each parameter's range.
    """

    estimates: dict[str, FloatArray]
    errors: dict[str, FloatArray]
    lower: dict[str, FloatArray]
    upper: dict[str, FloatArray]
    level: float

    def to_dict(self) -> dict[str, Any]:
        names = [
            f"{name}{list(index)}" for name, values in self.estimates.items() for index in np.ndindex(values.shape)
        ]
        parts = {"estimate": self.estimates, "error": self.errors, "lower": self.lower, "upper": self.upper}
        return {"parameter": np.array(names, dtype=object)} | {
            title: _flat(part.values()) for title, part in parts.items()
        }

    def to_frame(self, backend: str | None = None) -> Any:
        return make_frame(self.to_dict(), backend)

    def __repr__(self) -> str:
        rows = zip(*self.to_dict().values())
        lines = (
            f"{name:24} {value:12.5g} +- {error:<10.3g} [{low:.5g}, {high:.5g}]"
            for name, value, error, low, high in rows
        )
        return "\n".join([f"Estimates, standard errors and {self.level:.0%} intervals", *lines])


def standard_errors(fitted: Fit | Model, data: Any = None, level: float = 0.95, *, inputs: Any = None) -> Uncertainty:
    """For a Fit; or for a model and the data that it was fitted to. This takes a few passes for each parameter."""
    check_level(level)
    model = fitted.model if isinstance(fitted, Fit) else fitted
    evidence = getattr(fitted, "evidence", None) if data is None else InMemory(model.observations(data, inputs))
    if evidence is None:
        raise DataError("Give the data that the model was fitted to.")
    constraints = fitted.constraints if isinstance(fitted, Fit) else _likely_constraints(model, evidence.n_sequences)
    if (count := model.n_parameters(constraints)) > MOST_PARAMETERS:
        raise ModelError(f"The model has {count:,} free parameters; the limit is {MOST_PARAMETERS}.")
    objective = Objective(model, evidence, constraints)
    axes = np.eye(objective.size)
    measured = [_measure(objective, axis) for axis in axes]
    lengths = np.array([length for length, _ in measured])
    steps, stuck = (lengths[:, None] * axes)[lengths > 0], axes[lengths == 0]
    differences = np.where(lengths > 0, lengths, 0.01)
    known = [change for length, change in measured if length > 0]
    curvatures, directions = np.linalg.eigh(_information(objective, steps, differences, known))
    if curvatures.min(initial=1.0) < _ILL_CONDITIONED * BEND:
        # Parameters that nearly stand in for each other, like the slope and intercept of a far-off regressor,
        # are measured again along the combinations that the data tells apart.
        axes = directions.T @ steps
        lengths = np.array([_step_length(objective, axis, 1.0) for axis in axes])
        steps, stuck = (lengths[:, None] * axes)[lengths > 0], np.vstack([stuck, axes[lengths == 0] / np.sqrt(BEND)])
        curvatures, directions = np.linalg.eigh(_information(objective, steps, differences))
    return _with_intervals(model, _errors(objective, directions.T @ steps, curvatures, stuck), level)


def _likely_constraints(model: Model, n_sequences: int) -> Constraints:
    """Those of a model that comes without its Fit."""
    plain = isinstance(model, HMM) and model.is_plain and model.n_states > 1 and model.matrix.diagonal().max() < 1
    stationary = plain and np.allclose(model.start @ model.matrix, model.start, rtol=1e-10, atol=0)  # type: ignore[attr-defined]
    return Constraints(model.unidentified(n_sequences) | model.held_by_default(), stationary=bool(stationary))


def _measure(objective: Objective, axis: FloatArray) -> tuple[float, FloatArray | None]:
    """`_step_length`; and where two E-steps or four leave no doubt of it, the gradient's change over that length."""
    reach, length = _FIRST_REACH, 0.01
    for _ in range(2):
        try:
            models = [objective.model_at(side * reach * axis) for side in (-1, 1)]
            scores, counts = zip(*map(objective.evidence.expect, models))
            behind, ahead = map(objective.gradient, models, counts)
        except HMMError:
            break
        if not objective.at_origin - min(scores) - models[0].log_prior(objective.constraints) < 1:
            break  # so far off, the gradient says nothing of the maximum
        change = (behind - ahead) / (2 * reach)
        curvature, slope = change @ axis, (behind + ahead) @ axis / 2
        if not change.any() and slope == 0:  # no row depends on it
            return 0.0, None
        length = min(float(np.sqrt(BEND / curvature)), LONG) if curvature > 0 else 0.01
        if not (curvature > 3 * BEND and slope**2 < curvature * _FAR_FROM_MAXIMUM**2 / 4):
            break
        if length / 200 < reach < length / 2:
            return length, length * change
        reach = _SHARE * length
    return _step_length(objective, axis, length), None


def _step_length(objective: Objective, direction: FloatArray, guess: float = 0.01) -> float:
    """How far along `direction` the objective bends by about BEND; 0 if it is flat, or the model is on a boundary."""
    probe = objective.probe(direction, 3.0, guess, stops_at_boundary=True)
    if not BEND / 3 < probe.bend < 3 * BEND:
        return 0.0
    # Away from a maximum one side rises. At a boundary one side is flat.
    smaller_fall = min(probe.ahead, probe.behind)
    if smaller_fall < -_FAR_FROM_MAXIMUM * np.sqrt(probe.bend):
        raise DataError("The model is not the best fit to this data, so it has no standard errors. Fit it first.")
    if probe.length < 1:
        return probe.length
    # Along a curved ridge, a straight line falls off with its fourth power.
    half = 2 * objective.at_origin - sum(objective.value(side * probe.length * direction) for side in (0.5, -0.5))
    return probe.length if abs(smaller_fall) > 0.02 * probe.bend and half > probe.bend / 6 else 0.0


def _information(
    objective: Objective, steps: FloatArray, differences: FloatArray, known: Sequence[FloatArray | None] = ()
) -> FloatArray:
    """The negative Hessian, in units of the steps: how the gradient changes over each, where that is not `known`."""
    changes = np.empty_like(steps)
    with progress.task("Standard errors", len(steps)) as advance:
        for k, step in enumerate(_SHARE * steps):
            own = known[k] if known else None
            changes[k] = (
                (objective.slope(-step, differences) - objective.slope(step, differences)) / (2 * _SHARE)
                if own is None
                else own
            )
            advance(1)
    matrix = np.nan_to_num(changes @ steps.T, posinf=0.0, neginf=0.0)
    return (matrix + matrix.T) / 2


def _flat(arrays: Iterable[FloatArray]) -> FloatArray:
    return np.concatenate([np.ravel(values) for values in arrays])


def _errors(objective: Objective, steps: FloatArray, curvatures: FloatArray, stuck: FloatArray) -> FloatArray:
    """Of the estimates, by the delta method. Each of the independent `steps` has one of `curvatures`."""

    def estimates_at(point: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            values = _flat(estimate.values for estimate in objective.model_at(point).estimates().values())
        return np.nan_to_num(values, posinf=0.0)  # a diffuse start

    estimates, flat = estimates_at(np.zeros(objective.size)), curvatures < _FLAT * BEND
    slopes = [(estimates_at(_SHARE * step) - estimates_at(-_SHARE * step)) / (2 * _SHARE) for step in steps]
    along = np.reshape(slopes, (-1, len(estimates)))
    errors = np.sqrt((along[~flat] ** 2 / curvatures[~flat, None]).sum(axis=0))
    errors[np.linalg.norm(along[flat], axis=0) > 0.05 * np.linalg.norm(along, axis=0)] = np.nan
    for change in (np.abs(estimates_at(step) - estimates) for step in stuck):
        errors[
            (change > 0.01 * np.abs(estimates)) & ~(change < 0.1 * errors)
            | (change > 0) & (errors < 1e-12 * np.abs(estimates))
        ] = np.nan
    return errors


def _with_intervals(model: Model, errors: FloatArray, level: float) -> Uncertainty:
    named, reach, result = model.estimates(), NormalDist().inv_cdf((1 + level) / 2), Uncertainty({}, {}, {}, {}, level)
    for (name, estimate), own in zip(named.items(), split_vector(errors, (e.values.size for e in named.values()))):
        result.estimates[name], result.errors[name] = estimate.values, own.reshape(estimate.values.shape)
        result.lower[name], result.upper[name] = (_limit(estimate, z * result.errors[name]) for z in (-reach, reach))
    return result


def _limit(estimate: Estimate, shift: FloatArray) -> FloatArray:
    """The estimate plus `shift`, taken on the log or logit scale for a parameter with bounds."""
    values, kind = estimate
    with np.errstate(all="ignore"):
        moved, scaled = values + shift, values * np.exp(shift / values)
        if kind == "probability":
            moved = logistic(logit(values) + shift / (values * (1 - values)))
        elif kind != "real":
            moved = np.where(np.eye(values.shape[-1]) if kind == "covariance" else True, scaled, moved)
    return np.where(shift == 0, values, moved)
