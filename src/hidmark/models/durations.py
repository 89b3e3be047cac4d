"""Estimating how long states last."""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, safe_log
from hidmark.emissions.statistics import ratio

_LEAST_HAZARD = 1e-9
# A negative binomial with this shape is a Poisson distribution.
_POISSON_SHAPE = 1e7
#: The lowest and the highest log mean and log shape.
_BOUNDS = np.array([[-10.0, -5.0], [16.0, 12.0]])
_DIFFERENCE = 1e-4
_DIRECTIONS = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
_MOST_STEPS, _LONGEST_STEP, _TOLERANCE = 100, 2.0, 1e-12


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
    found = hazards_of(best_shapes(stays, family), previous.shape[1])
    return np.where((_loss(found, stays) < _loss(clipped(previous), stays))[:, None], found, previous)


def best_shapes(stays: Stays, family: str) -> FloatArray:
    """For each state, the parameters that `hazards_of` takes: Newton's method from the moments, for all at once."""
    best = _moment_shapes(stays)[:, : 1 if family == "poisson" else 2]
    low, high = _BOUNDS[:, : best.shape[1]]
    lowest, step = np.full(len(best), np.inf), np.zeros_like(best)
    for _ in range(_MOST_STEPS):
        trial = np.clip(best + step, low, high)
        loss, slopes, curvature = _quadratic(trial, stays)
        free = np.where(slopes > 0, trial > low, trial < high)
        values, axes = np.linalg.eigh(curvature * free[:, :, None] * free[:, None, :])
        along = np.einsum("nij,ni->nj", axes, slopes * free)
        # Away from the minimum the curvature may be flat or negative, so a step goes downhill and not far.
        lengths = np.clip(-along / np.maximum(np.abs(values), 1e-12), -_LONGEST_STEP, _LONGEST_STEP)
        better = loss < lowest
        best, lowest = np.where(better[:, None], trial, best), np.minimum(loss, lowest)
        step = np.where(better[:, None], np.einsum("nij,nj->ni", axes, lengths), step / 4)
        if np.abs(slopes * step).sum(axis=1).max() < _TOLERANCE:
            break
    return best


def _moment_shapes(stays: Stays) -> FloatArray:
    ended, continued = stays
    total = np.maximum(ended.sum(axis=1), 1e-3)
    mean = np.maximum(continued.sum(axis=1) / total, 1e-3)
    spread = (ended * (np.arange(ended.shape[1]) - mean[:, None]) ** 2).sum(axis=1) / total
    return np.log([mean, np.clip(mean**2 / np.maximum(spread - mean, 1e-9), 0.1, 1e3)]).T


def _quadratic(shapes: FloatArray, stays: Stays) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each state's loss, with its first and second derivatives by central differences."""
    count = shapes.shape[1]
    steps = _DIFFERENCE * _DIRECTIONS[: 2 * count - 1, None, :count]
    losses = _loss(hazards_of(shapes + np.concatenate([steps, -steps, 0 * steps[:1]]), stays.ended.shape[1]), stays)
    (ahead, behind), here = np.split(losses[:-1], 2), losses[-1]
    bends = (ahead + behind - 2 * here) / _DIFFERENCE**2
    curvature = np.tile(((bends[-1] - bends[:count].sum(axis=0)) / 2)[:, None, None], (1, count, count))
    curvature[:, range(count), range(count)] = bends[:count].T
    return here, (ahead - behind)[:count].T / (2 * _DIFFERENCE), curvature


def shape_slopes(shapes: FloatArray, stays: Stays) -> FloatArray:
    """The derivatives of the expected stays' log probability by `shapes`."""
    return -_quadratic(shapes, stays)[1] * (stays.ended.sum(axis=1, keepdims=True) + 1)


def clipped(hazards: FloatArray) -> FloatArray:
    return np.clip(hazards, _LEAST_HAZARD, 1 - _LEAST_HAZARD)


def hazards_of(parameters: FloatArray, size: int) -> FloatArray:
    """For 1 + a negative binomial count with this log mean and log shape; without a shape, a Poisson count.

    The parameters lie along the last axis, and so do the hazards.
    """
    from scipy.special import betainc

    mean = np.exp(parameters[..., :1])
    shape = np.exp(parameters[..., 1:]) if parameters.shape[-1] > 1 else _POISSON_SHAPE
    odds, counts = mean / (mean + shape), np.arange(size)
    log_ratios = np.log(odds * (counts + shape) / (counts + 1))
    log_masses = np.concatenate([-shape * np.log1p(mean / shape), log_ratios], axis=-1).cumsum(axis=-1)
    beyond = betainc(size, shape, odds)
    # Far out in the tail that underflows, and the masses fall off nearly as a geometric series.
    series = log_masses[..., -1:] - np.log1p(-np.minimum(np.exp(log_ratios[..., -1:]), 0.999))
    log_masses[..., -1:] = np.where(beyond > 1e-290, safe_log(beyond), series)
    log_reaching = np.logaddexp.accumulate(log_masses[..., ::-1], axis=-1)[..., :0:-1]
    return clipped(np.exp(log_masses[..., :-1] - log_reaching))


def _loss(hazards: FloatArray, stays: Stays) -> FloatArray:
    """For each state, the negative log probability of a stay, on average."""
    total = (stays.ended * np.log(hazards) + stays.continued * np.log1p(-hazards)).sum(axis=-1)
    return -total / (stays.ended.sum(axis=1) + 1)
