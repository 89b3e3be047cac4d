"""Estimating how long states last."""

import numpy as np

from hidmark.arrays import FloatArray, whole_number
from hidmark.emissions.statistics import ratio
from hidmark.errors import ModelError
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import LONGEST_DURATION, SemiMarkov, Stays

_LEAST_HAZARD = 1e-9
# A negative binomial with this shape is a Poisson distribution.
_POISSON_SHAPE = 1e7
_SHORTEST_TABLE, _LONGEST_DEFAULT_TABLE = 10, 300


def with_durations(model: HMM, family: str, longest: int | None) -> SemiMarkov:
    """The semi-Markov model that is nearest to an HMM, whose durations are geometric."""
    leaving = np.asarray(model.transitions) * (1 - np.eye(model.n_states))
    if not leaving.any(axis=1).all():
        raise ModelError("Explicit durations need at least two states, each of which can be left.")
    rates = leaving.sum(axis=1)
    if longest is None:
        longest = int(np.clip(3 / rates.min(), _SHORTEST_TABLE, _LONGEST_DEFAULT_TABLE))
    hazards = np.repeat(_clipped(rates)[:, None], whole_number("max_duration", longest, 1, LONGEST_DURATION), axis=1)
    if family == "poisson":
        hazards = np.array([hazards_of(np.log([max(1 / rate - 1, 1e-3)]), longest) for rate in hazards[:, 0]])
    fields = {**model.fields(), "transitions": leaving / rates[:, None], **SemiMarkov.fields_for(hazards)}
    return SemiMarkov(**fields, family=family)


def best_durations(model: SemiMarkov, stays: Stays) -> dict[str, FloatArray]:
    """The `durations` and `tail` that suit the expected stays best."""
    if model.family == "free":
        hazards = _clipped(ratio(stays.ended, stays.ended + stays.continued, model.hazards))
        # An age that was ruled out stays so.
        return model.fields_for(np.where((model.hazards > 0) & (model.hazards < 1), hazards, model.hazards))
    states = zip(stays.ended, stays.continued, model.hazards)
    return model.fields_for(np.array([_best_hazards(*state, model.family == "poisson") for state in states]))


def _clipped(hazards: FloatArray) -> FloatArray:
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
    return _clipped(np.exp(log_masses[:-1] - log_reaching))


def shape_parameters(model: SemiMarkov) -> FloatArray:
    """For each state, the parameters for which `hazards_of` gives its hazards."""
    reaching = model.durations[:, ::-1].cumsum(axis=1)[:, ::-1]
    # The expected stays of many visits have those parameters as their best estimate.
    stays = zip(1e6 * reaching * model.hazards, 1e6 * reaching * (1 - model.hazards))
    return np.array([_best_shape(*state, model.family == "poisson") for state in stays])


def _best_hazards(ended: FloatArray, continued: FloatArray, previous: FloatArray, poisson: bool) -> FloatArray:
    found = hazards_of(_best_shape(ended, continued, poisson), len(ended))
    return min(previous, found, key=lambda hazards: _loss(_clipped(hazards), ended, continued))


def _loss(hazards: FloatArray, ended: FloatArray, continued: FloatArray) -> float:
    return -float(ended @ np.log(hazards) + continued @ np.log1p(-hazards)) / (ended.sum() + 1)


def _best_shape(ended: FloatArray, continued: FloatArray, poisson: bool) -> FloatArray:
    from scipy.optimize import minimize

    mean = max(continued.sum() / max(ended.sum(), 1e-3), 1e-3)
    spread = ended @ (np.arange(len(ended)) - mean) ** 2 / max(ended.sum(), 1e-3)
    guess = np.log([mean, np.clip(mean**2 / max(spread - mean, 1e-9), 0.1, 1e3)])[: 1 if poisson else 2]
    bounds = [(-10.0, 16.0), (-5.0, 12.0)][: len(guess)]
    return minimize(lambda x: _loss(hazards_of(x, len(ended)), ended, continued), guess, bounds=bounds, tol=1e-11).x
