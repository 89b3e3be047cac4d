"""Pseudo-residuals: how surprising each observation was, on the scale of a standard normal."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray, Seed
from hidmark.inference import Observations
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel

# The nearest to 0 or 1 that a cumulative probability can be told from them; about 8 standard deviations.
_EDGE = 1e-15
#: In a correlation, residuals count as no larger than this, so that a few outliers cannot make one or hide one.
_TAIL = 4.0
LAGS = range(1, 21)


def residuals(model: Model, data: object, seed: Seed = 0, *, inputs: object = None) -> FloatArray:
    """(T, D) one-step-ahead pseudo-residuals, NaN where the data is missing.

    If the model is right, each column is independent standard normal noise. Where a value has a probability of its
    own, as counts do, its residual is drawn from within that probability.
    """
    observed = model.observations(data, inputs)
    return observed.shown(pseudo_residuals(model, observed, seed))


def pseudo_residuals(model: Model, observed: Observations, seed: Seed = 0) -> FloatArray:
    """`residuals`, for the rows of `observed` in their own order."""
    from scipy.special import ndtri

    low, high = model.predictive_cdf(observed)
    if isinstance(model, DiscreteModel) and model.chain.transitions.exact and observed.labels is not None:
        # The event itself set the time of such a row, so it was no draw at a given time.
        low[np.isin(observed.labels[:, 0], model.chain.transitions.exact)] = np.nan
    return ndtri(np.clip(low + np.random.default_rng(seed).random(low.shape) * (high - low), _EDGE, 1 - _EDGE))


def autocorrelations(values: FloatArray, lengths: IntArray) -> tuple[FloatArray, FloatArray]:
    """Of (T, D) residuals at each of LAGS, within sequences; and how many pairs each rests on. Both are (LAGS, D)."""
    is_seen = ~np.isnan(values)
    seen, tamed = is_seen.astype(np.float64), np.clip(np.where(is_seen, values, 0.0), -_TAIL, _TAIL)
    counts = np.maximum(seen.sum(axis=0), 1)
    centred = (tamed - tamed.sum(axis=0) / counts) * seen
    ages = np.arange(len(values)) - np.repeat(lengths.cumsum() - lengths, lengths)

    def sums(own: FloatArray) -> FloatArray:
        return np.array([np.einsum("td,td,t->d", own[lag:], own[:-lag], ages[lag:] >= lag) for lag in LAGS])

    pairs, variances = sums(seen), (centred**2).sum(axis=0) / counts
    pairs *= pairs >= pairs.max(axis=0) / 10  # a lag that few pairs span says little of the data
    return np.clip(sums(centred) / np.maximum(pairs * variances, 1e-300), -1, 1) * (pairs > 0), pairs
