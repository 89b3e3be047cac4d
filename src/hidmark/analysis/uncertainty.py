"""Standard errors and intervals, from the curvature of the log-likelihood at its maximum."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from hidmark.analysis.curvature import observed_information
from hidmark.arrays import AnyArray, FloatArray, check_level
from hidmark.emissions.base import split_vector
from hidmark.emissions.links import logistic, logit
from hidmark.errors import DataError, ModelError
from hidmark.learning import Fit
from hidmark.learning.expectation import InMemory
from hidmark.learning.objective import BEND, Objective
from hidmark.models.base import Estimate, Model
from hidmark.models.constraints import Constraints, Prior
from hidmark.models.hmm import HMM
from hidmark.results import make_frame

MOST_PARAMETERS = 400
#: A direction with less than this share of a single parameter's curvature is flat.
_FLAT = 1e-5
#: A probability this near to 0 or 1 is on its boundary, though it still moves with the rest of its row.
_CERTAIN = 1e-9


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

    def to_dict(self) -> dict[str, AnyArray]:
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


def standard_errors(
    fitted: Fit | Model, data: object = None, level: float = 0.95, *, inputs: object = None
) -> Uncertainty:
    """For a Fit; or for a model and the data that it was fitted to. This takes about one pass for each parameter."""
    check_level(level)
    model = fitted.model if isinstance(fitted, Fit) else fitted
    evidence = getattr(fitted, "evidence", None) if data is None else InMemory(model.observations(data, inputs))
    if evidence is None:
        raise DataError("Give the data that the model was fitted to.")
    constraints = fitted.constraints if isinstance(fitted, Fit) else _likely_constraints(model, evidence)
    if (count := model.n_parameters(constraints)) > MOST_PARAMETERS:
        raise ModelError(f"The model has {count:,} free parameters; the limit is {MOST_PARAMETERS}.")
    return _with_intervals(model, _errors(Objective(model, evidence, constraints)), level)


def _likely_constraints(model: Model, evidence: InMemory) -> Constraints:
    """Those of a model that comes without its Fit. Its start shows how that was estimated."""
    frozen = model.unidentified(evidence.n_sequences) | model.held_by_default()
    if not isinstance(model, HMM) or model.n_states == 1:
        return Constraints(frozen)
    start = model.start
    if model.is_plain and model.matrix.diagonal().max() < 1 and np.allclose(start @ model.matrix, start, 1e-10, 0):
        return Constraints(frozen, stationary=True)
    counts = evidence.expect(model)[1]
    imaginary = (start > 0) / np.count_nonzero(start)
    priors = (None, Prior(start=imaginary))
    each = (Constraints(frozen | {"transitions", *model.parts()["emission"]}, prior) for prior in priors)
    misses = [np.abs(model.maximize(counts, constraints).start - start).max() for constraints in each]
    return Constraints(frozen, priors[np.argmin(misses)])


def _flat(arrays: Iterable[FloatArray]) -> FloatArray:
    return np.concatenate([np.ravel(values) for values in arrays])


def _estimates(model: Model) -> FloatArray:
    with np.errstate(all="ignore"):
        values = _flat(estimate.values for estimate in model.estimates().values())
    return np.where(np.isfinite(values), values, 0.0)  # a diffuse start


def _errors(objective: Objective) -> FloatArray:
    """Of the estimates, by the delta method."""
    (steps, curvatures, stuck), axes = observed_information(objective)
    estimates, flat = _estimates(objective.model), curvatures < _FLAT * BEND
    jacobian = [(_estimates(axis.nearby) - estimates) / axis.reach for axis in axes]
    along = steps @ np.reshape(jacobian, (len(axes), len(estimates)))
    errors = np.sqrt((along[~flat] ** 2 / curvatures[~flat, None]).sum(axis=0))
    errors[np.linalg.norm(along[flat], axis=0) > 0.05 * np.linalg.norm(along, axis=0)] = np.nan
    for change in (np.abs(_estimates(objective.model_at(step)) - estimates) for step in stuck):
        errors[
            (change > 0.01 * np.abs(estimates)) & ~(change < 0.1 * errors)
            | (change > 0) & (errors < 1e-12 * np.abs(estimates))
        ] = np.nan
    return errors


def _with_intervals(model: Model, errors: FloatArray, level: float) -> Uncertainty:
    named, reach, result = model.estimates(), NormalDist().inv_cdf((1 + level) / 2), Uncertainty({}, {}, {}, {}, level)
    for (name, estimate), own in zip(named.items(), split_vector(errors, (e.values.size for e in named.values()))):
        values, own = estimate.values, own.reshape(estimate.values.shape)
        is_certain = (estimate.range == "probability") & (np.minimum(values, 1 - values) < _CERTAIN) & (own > 0)
        result.estimates[name], result.errors[name] = values, np.where(is_certain, np.nan, own)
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
