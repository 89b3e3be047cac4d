"""Pseudo-residuals: how surprising each observation was, on the scale of a standard normal."""

from typing import Any

import numpy as np

from hidmark import inference
from hidmark.arrays import FloatArray
from hidmark.inference.forecast import propagate
from hidmark.models.hmm import HMM

_ROWS_AT_ONCE = 1 << 16
# The nearest to 0 or 1 that a cumulative probability can be told from them; about 8 standard deviations.
_EDGE = 1e-15


def residuals(model: HMM, data: Any, seed: Any = 0) -> FloatArray:
    """(T, D) one-step-ahead pseudo-residuals, NaN where the data is missing.

    If the model is right, each column is independent standard normal noise. Where a value has a probability of its
    own, as counts do, its residual is drawn from within that probability.
    """
    from scipy.special import ndtri

    observed, chain, rng = model.observations(data), model.chain, np.random.default_rng(seed)
    filtered = inference.posteriors(chain, model.emission, observed, smooth=False)[1]
    shares = []
    for first in range(0, len(filtered), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(filtered)))
        before = filtered[rows - 1]
        opening = np.isin(rows, observed.batch.offsets)
        before[opening] = np.exp(chain.log_start)
        predicted = propagate(chain, before, 1, None if observed.covariates is None else observed.covariates[rows])
        predicted[opening] = before[opening]
        x, predicted = observed.values[rows].astype(np.float64), chain.pooled(predicted, model.n_states)
        low, high = (
            np.einsum("tn,tnd->td", predicted, cdf(x)) for cdf in (model.emission.cdf_below, model.emission.cdf)
        )
        shares.append(low + rng.random(low.shape) * (high - low))
    return ndtri(np.clip(np.concatenate(shares), _EDGE, 1 - _EDGE))
