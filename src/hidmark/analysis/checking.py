"""Pseudo-residuals: how surprising each observation was, on the scale of a standard normal."""

from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.models.base import Model

# The nearest to 0 or 1 that a cumulative probability can be told from them; about 8 standard deviations.
_EDGE = 1e-15


def residuals(model: Model, data: Any, seed: Any = 0, *, inputs: Any = None) -> FloatArray:
    """(T, D) one-step-ahead pseudo-residuals, NaN where the data is missing.

    If the model is right, each column is independent standard normal noise. Where a value has a probability of its
    own, as counts do, its residual is drawn from within that probability.
    """
    from scipy.special import ndtri

    observed = model.observations(data, inputs)
    low, high = map(observed.shown, model.predictive_cdf(observed))
    return ndtri(np.clip(low + np.random.default_rng(seed).random(low.shape) * (high - low), _EDGE, 1 - _EDGE))
