"""Standard errors and intervals, from the curvature of the log-likelihood at its maximum."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from hidmark.analysis.coordinates import Coordinates, named_parameters
from hidmark.arrays import FloatArray, safe_log
from hidmark.emissions.links import logistic
from hidmark.errors import DataError, HMMError, ModelError
from hidmark.learning import Fit
from hidmark.learning.expectation import InMemory
from hidmark.learning.maximization import Rules
from hidmark.models.hmm import HMM
from hidmark.results import make_frame
from hidmark.runtime import progress

MOST_PARAMETERS = 400
#: Each parameter is stepped until the log-likelihood bends by about this much, so its units do not matter.
_BEND = 4e-3
#: Directions with less than this share of a single parameter's curvature are flat.
_FLAT = 1e-5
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
        return {"parameter": np.array(names, dtype=object)} | {title: _flat(part) for title, part in parts.items()}

    def to_frame(self, backend: str | None = None) -> Any:
        return make_frame(self.to_dict(), backend)

    def __repr__(self) -> str:
        rows = zip(*self.to_dict().values())
        lines = (
            f"{name:24} {value:12.5g} +- {error:<10.3g} [{low:.5g}, {high:.5g}]"
            for name, value, error, low, high in rows
        )
        return "\n".join([f"Estimates, standard errors and {self.level:.0%} intervals", *lines])


def standard_errors(fitted: Fit | HMM, data: Any = None, level: float = 0.95) -> Uncertainty:
    """For a Fit; or for a model and the data that it was fitted to.

    This takes P * (P + 1) passes over the data for P free parameters.
    """
    if not 0 < level < 1:
        raise ModelError(f"level is {level}, but it must lie between 0 and 1.")
    model = fitted.model if isinstance(fitted, Fit) else fitted
    rules = (fitted.rules if isinstance(fitted, Fit) else None) or Rules(stationary=_starts_stationary(model))
    evidence = getattr(fitted, "evidence", None) if data is None else InMemory(model.observations(data))
    if evidence is None:
        raise DataError("Give the data that the model was fitted to.")
    if rules.n_parameters(model) > MOST_PARAMETERS:
        raise ModelError(
            f"The model has {rules.n_parameters(model):,} free parameters; the limit is {MOST_PARAMETERS}."
        )
    space = Coordinates(model, rules)

    def objective(vector: FloatArray) -> float:
        try:
            with np.errstate(all="ignore"):
                moved = space.model_at(vector)
                return evidence.score(moved) + rules.log_prior(moved)
        except HMMError:
            return -np.inf

    top = evidence.score(model) + rules.log_prior(model)
    axes = [_probe(objective, top, unit) for unit in np.eye(space.size)]
    inside = [axis for axis in axes if axis is not None]
    information = _information(objective, top, inside)
    return _report(
        space, [step for step, _ in inside], [k for k, axis in enumerate(axes) if axis is None], information, level
    )


def _starts_stationary(model: HMM) -> bool:
    plain = type(model) is HMM and isinstance(model.transitions, np.ndarray) and model.end is None
    return plain and bool(np.allclose(model.start @ model.transitions, model.start, rtol=1e-10, atol=0))


def _probe(objective: Callable[[FloatArray], float], top: float, unit: FloatArray) -> tuple[FloatArray, float] | None:
    """A step along `unit` and the bend over it, or None if the parameter is on a boundary or has no effect."""
    size, small, large = 0.01, 0.0, np.inf
    for _ in range(40):
        ahead, behind = top - objective(size * unit), top - objective(-size * unit)
        bend = ahead + behind
        if _BEND / 3 < bend < 3 * _BEND:
            # At a boundary one side is flat. Away from a maximum one side rises.
            if min(ahead, behind) < -_FAR_FROM_MAXIMUM * np.sqrt(bend):
                raise DataError(
                    "The model is not the best fit to this data, so it has no standard errors. Fit it first."
                )
            return (size * unit, bend) if abs(min(ahead, behind)) > 0.02 * bend or size < 1 else None
        small, large = (size, large) if bend < _BEND else (small, size)
        guess = size * np.sqrt(_BEND / np.clip(np.nan_to_num(bend, nan=np.inf), _BEND * 1e-4, _BEND * 1e4))
        size = guess if small * 1.1 < guess < large / 1.1 else np.sqrt(small * large)
    return None


def _information(
    objective: Callable[[FloatArray], float], top: float, axes: list[tuple[FloatArray, float]]
) -> FloatArray:
    """The negative Hessian, in units of the steps."""
    matrix = np.diag([bend for _, bend in axes])
    with progress.task("Standard errors", len(axes) * (len(axes) - 1) // 2) as advance:
        for i, (first, _) in enumerate(axes):
            for j, (second, _) in enumerate(axes[:i]):
                both = 2 * top - objective(first + second) - objective(-first - second)
                matrix[i, j] = matrix[j, i] = (both - matrix[i, i] - matrix[j, j]) / 2
            advance(i)
    return matrix


def _flat(arrays: dict[str, Any]) -> FloatArray:
    return np.concatenate([np.ravel(values) for values in arrays.values()])


def _report(
    space: Coordinates, steps: list[FloatArray], stuck: list[int], information: FloatArray, level: float
) -> Uncertainty:
    def values_at(vector: FloatArray) -> FloatArray:
        return _flat({name: values for name, (values, _) in named_parameters(space.model_at(vector)).items()})

    named, estimates = named_parameters(space.model), values_at(np.zeros(space.size))
    slopes = np.array([(values_at(step / 8) - values_at(-step / 8)) * 4 for step in steps]).reshape(-1, len(estimates))
    curvatures, directions = np.linalg.eigh(np.nan_to_num(information, posinf=0.0))
    along, flat = directions.T @ slopes, curvatures < _FLAT * _BEND
    errors = np.sqrt((along[~flat] ** 2 / curvatures[~flat, None]).sum(axis=0))
    errors[np.linalg.norm(along[flat], axis=0) > 0.05 * np.linalg.norm(along, axis=0)] = np.nan
    for index in stuck:
        change = np.abs(values_at(np.eye(1, space.size, index)[0]) - estimates)
        errors[(change > 0.01 * np.abs(estimates)) | ((change > 0) & (errors < 1e-12 * np.abs(estimates)))] = np.nan
    reach, result = NormalDist().inv_cdf((1 + level) / 2), Uncertainty({}, {}, {}, {}, level)
    for (name, (values, kind)), own in zip(
        named.items(), np.split(errors, np.cumsum([v.size for v, _ in named.values()]))
    ):
        result.estimates[name], result.errors[name] = values, own.reshape(values.shape)
        result.lower[name], result.upper[name] = (
            _limit(values, side * result.errors[name], kind) for side in (-reach, reach)
        )
    return result


def _limit(values: FloatArray, shift: FloatArray, kind: str) -> FloatArray:
    """`values + shift`, taken on the log or logit scale for a parameter with bounds."""
    with np.errstate(all="ignore"):
        moved = {
            "positive": values * np.exp(shift / values),
            "probability": logistic(safe_log(values) - safe_log(1 - values) + shift / (values * (1 - values))),
        }.get(kind, values + shift)
    return np.where(shift == 0, values, moved)
