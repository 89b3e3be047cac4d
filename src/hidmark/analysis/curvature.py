"""The observed information: how the objective bends at its maximum, from about one E-step for each parameter."""

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.errors import DataError, HMMError
from hidmark.learning.objective import BEND, LONG, Objective
from hidmark.runtime import progress

#: Central differences span this share of a step each way.
SHARE = 1 / 8
#: A one-sided difference of the gradient spans such a share of a step. Beyond, it loses digits to rounding or to
#: the third derivative.
_SHORTEST_REACH, _LONGEST_REACH = 1e-5, 3e-2
_MOST_RETREATS = 6
#: Directions with less than this share of a single parameter's curvature are measured again.
_ILL_CONDITIONED = 1e-3
#: So are those whose curvature is not this many times the error of the differences.
_MARGIN = 500
#: A slope of this many standard errors means that the model is not the maximum for this data.
_FAR_FROM_MAXIMUM = 0.5


class Information(NamedTuple):
    """The objective's second derivative along each of the independent `steps` is minus one of `curvatures`.

    Along the `stuck` directions it is flat, or the model is on a boundary.
    """

    steps: FloatArray
    curvatures: FloatArray
    stuck: FloatArray


def observed_information(objective: Objective) -> tuple[Information, list["Axis"]]:
    slope, axes, units = objective.slope_at_origin, [], np.eye(objective.size)
    n_numeric = int(np.isnan(slope).sum())
    with progress.task("Standard errors", objective.size + n_numeric * (n_numeric - 1) // 2) as advance:
        for place in range(objective.size):
            axes.append(Axis(objective, slope, place))
            advance(1)
        lengths, falls = np.array([axis.length for axis in axes]), np.reshape([axis.fall for axis in axes], units.shape)
        is_live = lengths > 0
        steps, matrix = (lengths * units)[is_live], (np.outer(lengths, lengths) * falls)[np.ix_(is_live, is_live)]
        _fill_by_values(objective, steps, matrix, np.flatnonzero(np.isnan(slope[is_live])), advance)
        matrix = np.nan_to_num(np.where(np.isnan(matrix), matrix.T, matrix), posinf=0.0, neginf=0.0)
        curvatures, directions = np.linalg.eigh((matrix + matrix.T) / 2)
        found = Information(directions.T @ steps, curvatures, units[~is_live])
        # The true matrix is symmetric, so what it lacks of that shows how good the differences are.
        errors = np.linalg.norm((matrix - matrix.T) @ directions, axis=0) / 2
        is_weak = curvatures < np.maximum(_ILL_CONDITIONED * BEND, _MARGIN * errors)
        if is_weak.any():
            found = _refined(objective, found, is_weak, np.where(is_live, lengths, 0.01))
    return found, axes


class Axis:
    """One parameter, measured.

    Attributes
    ----------
    length : of the step over which the objective bends by about BEND; 0 if it is flat, or on a boundary
    fall : of the gradient for each unit along the axis; NaN where the gradient is not analytic
    nearby : the model that lies `reach` along it
    """

    def __init__(self, objective: Objective, slope: FloatArray, place: int) -> None:
        self._objective, self._slope, self._place = objective, slope, place
        self._unit, size = np.eye(1, objective.size, place)[0], abs(objective.origin[place])
        # For a log or a logit, and for a mean in everyday units, this first reach serves.
        scale = math.sqrt(max(size / 20, 1.0))
        self.reach = scale * min(2e-5, 1e-3 / math.sqrt(objective.evidence.n_rows)) + 1e-12 * size
        is_analytic = not np.isnan(slope[place])
        length = self.length = self._length(scale) if is_analytic else _step_length(objective, self._unit)
        if length == 0:
            self.fall, self.nearby = slope, objective.model
        elif (wanted := min(max(self.reach, 20 * _SHORTEST_REACH * length), _LONGEST_REACH * length)) < 1e-10 * size:
            # So short a reach would be lost in the parameter's last digits.
            self.fall = (self._go(-SHARE * length) + self._go(SHARE * length)) / 2
        elif not (is_analytic and _SHORTEST_REACH * length < self.reach < 2 * _LONGEST_REACH * length):
            self._go(wanted)

    def _length(self, scale: float) -> float:
        self._go(self.reach)
        for _ in range(_MOST_RETREATS):
            if self._drop < 1:
                break
            self._go(self.reach * max(1e-4 / math.sqrt(self._drop), 1e-8))  # so far off, the gradient says nothing
        slope, curvature = self._slope[self._place], self.fall[self._place]
        if slope == curvature == 0 and self._go(scale)[self._place] == 0 and self._drop < BEND:
            return 0.0  # no row depends on it
        is_far_out = 15 < abs(self._objective.origin[self._place]) < 750
        if is_far_out and 0 < curvature < 1e-7 and abs(abs(slope) / curvature - 1) < 1e-3:
            return 0.0  # the tail of an exponential, with nothing to gain along it: a probability at its floor
        length = math.sqrt(BEND / curvature) if curvature > 0 else 0.01
        if self._drop < 1 and curvature > 3 * BEND and slope**2 < curvature * _FAR_FROM_MAXIMUM**2 / 4:
            return length
        # A parameter with little curvature may be on a boundary, which only values can tell.
        return _step_length(self._objective, self._unit, min(length, LONG))

    def _go(self, reach: float) -> FloatArray:
        objective, origin = self._objective, self._objective.origin[self._place]
        reach = (origin + reach) - origin or reach  # as rounding leaves it
        self.reach, self.fall, self._drop = reach, np.nan * self._slope, math.inf
        with suppress(HMMError), np.errstate(all="ignore"):
            self.nearby = objective.model_at(reach * self._unit)
            if not np.isnan(self._slope).all():
                value, slope = objective.with_slope(self.nearby)
                self.fall, self._drop = (self._slope - slope) / reach, objective.at_origin - value
        return self.fall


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
    if abs(smaller_fall) <= 0.02 * probe.bend:
        return 0.0
    # Along a curved ridge, a straight line falls off with its fourth power.
    return probe.length if objective.bend(probe.length * direction / 2) > probe.bend / 6 else 0.0


def _fill_by_values(
    objective: Objective, steps: FloatArray, matrix: FloatArray, places: IntArray, advance: Callable[[int], None]
) -> None:
    """The entries among the parameters that have no analytic gradient, from second differences."""
    for k in places:
        matrix[k, k] = objective.bend(SHARE * steps[k]) / SHARE**2
    for j, k in itertools.combinations(places, 2):
        together = objective.bend(SHARE * (steps[j] + steps[k])) / SHARE**2
        matrix[j, k] = matrix[k, j] = (together - matrix[j, j] - matrix[k, k]) / 2
        advance(1)


def _refined(objective: Objective, found: Information, is_weak: BoolArray, differences: FloatArray) -> Information:
    """Parameters that nearly stand in for each other, like the slope and intercept of a far-off regressor, are
    measured again along their weak combinations, by central differences."""
    weak, n_strong = found.steps[is_weak], np.count_nonzero(~is_weak)
    each = zip(weak, found.curvatures[is_weak])
    lengths = np.array(
        [1.0 if curvature > BEND / 3 else _step_length(objective, step, 1.0) for step, curvature in each]
    )
    steps = np.vstack([found.steps[~is_weak], (lengths[:, None] * weak)[lengths > 0]])
    matrix = np.diag(np.append(found.curvatures[~is_weak], np.zeros(len(steps) - n_strong)))
    for k in range(n_strong, len(steps)):
        behind, ahead = (objective.slope(side * SHARE * steps[k], differences) for side in (-1, 1))
        matrix[k] = np.nan_to_num(steps @ (behind - ahead) / (2 * SHARE), posinf=0.0, neginf=0.0)
    matrix[:n_strong, n_strong:] = matrix[n_strong:, :n_strong].T
    curvatures, directions = np.linalg.eigh((matrix + matrix.T) / 2)
    return Information(directions.T @ steps, curvatures, np.vstack([found.stuck, weak[lengths == 0] / np.sqrt(BEND)]))
