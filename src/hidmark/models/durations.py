"""Estimating how long states last."""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.statistics import ratio

_LEAST_HAZARD = 1e-9
# A negative binomial with this shape is a Poisson distribution.
_POISSON_SHAPE = 1e7
_DIFFERENCE = 1e-5


class Stays(NamedTuple):
    """Expected counts of the stays that end at each age, and of those that go on."""

    ended: FloatArray
    continued: FloatArray


def best_hazards(previous: FloatArray, stays: Stays, family: str) -> FloatArray:
    """The M-step: the (N, D) hazards that suit the expected stays best."""
    if family == "free":
        hazards = clipped(ratio(stays.ended, stays.ended + stays.continued, previous))
        # An age that was ruled out stays so.
        return np.where((previous > 0) & (previous < 1), hazards, previous)
    found = (hazards_of(shape, previous.shape[1]) for shape in best_shapes(stays, family))
    each = zip(previous, found, *stays)
    return np.array([min(old, new, key=lambda own: _loss(clipped(own), *counts)) for old, new, *counts in each])


def best_shapes(stays: Stays, family: str) -> FloatArray:
    """For each state, the parameters that `hazards_of` takes."""
    return np.array([_best_shape(*state, family == "poisson") for state in zip(*stays)])


def shape_slopes(shapes: FloatArray, stays: Stays) -> FloatArray:
    """The derivatives of the expected stays' log probability by `shapes`."""

    def slope(shape: FloatArray, step: FloatArray, ended: FloatArray, continued: FloatArray) -> float:
        ahead, behind = (_loss(hazards_of(shape + side * step, len(ended)), ended, continued) for side in (1, -1))
        return (behind - ahead) * (ended.sum() + 1) / (2 * _DIFFERENCE)

    steps = _DIFFERENCE * np.eye(shapes.shape[1])
    return np.array([[slope(shape, step, *counts) for step in steps] for shape, *counts in zip(shapes, *stays)])


def clipped(hazards: FloatArray) -> FloatArray:
    return np.clip(hazards, _LEAST_HAZARD, 1 - _LEAST_HAZARD)


def hazards_of(parameters: FloatArray, size: int) -> FloatArray:
    """For 1 + a negative binomial count with this log mean and log shape; without a shape, a Poisson count."""
    from scipy.special import betainc

    mean, shape = np.exp(parameters[0]), np.exp(parameters[1]) if len(parameters) > 1 else _POISSON_SHAPE
    odds, counts = mean / (mean + shape), np.arange(size)
    log_ratios = np.log(odds * (counts + shape) / (counts + 1))
    log_masses = -shape * np.log1p(mean / shape) + np.concatenate([[0.0], log_ratios.cumsum()])
    beyond = betainc(size, shape, odds)
    # Far out in the tail that underflows, and the masses fall off nearly as a geometric series.
    log_beyond = np.log(beyond) if beyond > 1e-290 else log_masses[-1] - np.log1p(-min(np.exp(log_ratios[-1]), 0.999))
    log_reaching = np.logaddexp.accumulate(np.append(log_masses[:-1], log_beyond)[::-1])[:0:-1]
    return clipped(np.exp(log_masses[:-1] - log_reaching))


def _loss(hazards: FloatArray, ended: FloatArray, continued: FloatArray) -> float:
    return -float(ended @ np.log(hazards) + continued @ np.log1p(-hazards)) / (ended.sum() + 1)


def _best_shape(ended: FloatArray, continued: FloatArray, poisson: bool) -> FloatArray:
    from scipy.optimize import minimize

    mean = max(continued.sum() / max(ended.sum(), 1e-3), 1e-3)
    spread = ended @ (np.arange(len(ended)) - mean) ** 2 / max(ended.sum(), 1e-3)
    guess = np.log([mean, np.clip(mean**2 / max(spread - mean, 1e-9), 0.1, 1e3)])[: 1 if poisson else 2]
    bounds = [(-10.0, 16.0), (-5.0, 12.0)][: len(guess)]
    return minimize(lambda x: _loss(hazards_of(x, len(ended)), ended, continued), guess, bounds=bounds, tol=1e-11).x
