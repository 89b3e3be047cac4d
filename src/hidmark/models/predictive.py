"""Predictive distributions: the states carried forward, and the mixture of their emissions."""

from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, safe_log
from hidmark.data.batch import Batch
from hidmark.emissions import Emission, LogDensity
from hidmark.emissions.composite import Composite
from hidmark.emissions.conditional import Conditional
from hidmark.emissions.protocols import HasCDF, HasMean, offering
from hidmark.errors import ModelError
from hidmark.inference.chain import Chain
from hidmark.inference.observations import Observations
from hidmark.inference.passes import posteriors
from hidmark.results import label_array

#: How many draws stand in for a distribution that has no closed form.
DRAWS = 20_000
_BISECTIONS = 56
_MOST_STATES_DENSE = 64
_ROWS_AT_ONCE = 1 << 16


def propagate(chain: Chain, probs: FloatArray, onward: Observations) -> FloatArray:
    """Carry each row of `probs` over the rest of its sequence of `onward`: a filter that sees nothing."""
    count, n = probs.shape
    rows = np.zeros((count, int(onward.batch.lengths[0]), n))
    rows[:, 0] = safe_log(probs)
    blind = Observations(onward.batch, rows.reshape(-1, n), onward.covariates, None, onward.gaps)
    ahead = posteriors(Chain(np.zeros(n), chain.transitions), LogDensity(n), blind, smooth=False)[1]
    return ahead.reshape(rows.shape)[:, 1:].reshape(-1, n)


def _one_step_on(chain: Chain, before: FloatArray, observed: Observations, rows: IntArray) -> FloatArray:
    """The states' probabilities at each of `rows`, from those at the row before."""
    if chain.n_states <= _MOST_STATES_DENSE and chain.transitions.by_row(observed) is None:
        after = before @ chain.transitions.dense  # quicker than a recursion, and with none to compile
        return after / np.maximum(after.sum(axis=1, keepdims=True), 1e-300)
    pairs = Batch.from_lengths(np.zeros(2 * len(rows)), np.full(len(rows), 2))
    return propagate(chain, before, observed.at(rows.repeat(2), pairs, pairs.numbers()))


def predictive_cdf(chain: Chain, emission: Emission, observed: Observations) -> FloatArray:
    filtered, parts = posteriors(chain, emission, observed, smooth=False)[1], []
    for first in range(0, len(filtered), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(filtered)))
        before, opening = filtered[rows - 1], np.isin(rows, observed.batch.offsets)
        predicted = _one_step_on(chain, before, observed, rows)
        predicted[opening] = np.exp(chain.log_start)
        if exact := list(chain.transitions.exact):  # a row with a reading is in none of these
            predicted[:, exact] = 0.0
            predicted /= np.maximum(predicted.sum(axis=1, keepdims=True), 1e-300)
        x, predicted = observed.values[rows].astype(np.float64), chain.pooled(predicted, emission.n_states)
        cdfs = (emission.cdf_below, offering(emission, HasCDF).cdf)
        parts.append([np.einsum("tn,tnd->td", predicted, cdf(x)) for cdf in cdfs])
    return np.concatenate(parts, axis=1)


def predictive(
    emission: Emission, probs: FloatArray, level: float, rng: np.random.Generator, given: Batch | None = None
) -> tuple[FloatArray, list[Any]]:
    """For a mixture of the states by each row of `probs`: the (3, rows, D) mean, lower and upper limits; and for each
    column its symbols' probabilities, or None. Regressions take covariates from `given`; with lags they are NaN."""
    if isinstance(emission, Composite):
        shares = (probs @ member.per_state(np.eye(member.emission.n_states), 0) for member in emission.members)
        inputs = (emission.inputs_of(member, None, given)[1] for member in emission.members)
        parts = [
            predictive(part, own, level, rng, rows) for part, own, rows in zip(emission.parts.values(), shares, inputs)
        ]
        return np.dstack([summary for summary, _ in parts]), [own for _, symbols in parts for own in symbols]
    responses = emission.roles.responses
    nothing = np.full((3, len(probs), len(responses)), np.nan)
    if not is_mixture(emission) or isinstance(emission, LogDensity):
        return nothing, [None] * len(responses)
    if isinstance(emission, Conditional):
        return _regression_predictive(emission, emission.unseen(given, len(probs)), probs, level)
    if symbols := responses[0].symbols:
        chances = np.exp(emission.log_density(label_array(symbols)))
        return nothing, [dict(zip(symbols, chances @ probs.T))]
    return _summarize(emission, probs, level, rng), [None] * len(responses)


def _regression_predictive(
    emission: Conditional, x: FloatArray, probs: FloatArray, level: float
) -> tuple[FloatArray, list[Any]]:
    """`x` has encoded rows with the terms of each step."""
    means, d = emission.predict(x), len(emission.response)
    mean = np.einsum("tn,tnd->td", probs, means)
    if symbols := emission.roles.responses[0].symbols:
        return np.full((3, len(x), 1), np.nan), [dict(zip(symbols, [np.maximum(1 - mean.sum(axis=1), 0.0), *mean.T]))]
    limits = (_quantiles(emission, probs, share, means, x[:, d:]) for share in ((1 - level) / 2, (1 + level) / 2))
    return np.stack([mean, *limits]), [None] * d


def _summarize(emission: Emission, probs: FloatArray, level: float, rng: np.random.Generator) -> FloatArray:
    shares = np.array([(1 - level) / 2, (1 + level) / 2])
    circular = emission.circular
    if not circular:
        try:
            means = offering(emission, HasMean).expected()
            draws = emission.sample(np.arange(emission.n_states).repeat(8), np.random.default_rng(0))
            near, terms = draws.reshape(1, -1, means.shape[1]), np.empty((len(probs), 0))
            return np.stack([probs @ means, *(_quantiles(emission, probs, share, near, terms) for share in shares)])
        except ModelError:
            pass  # a family of the user's own need have no mean or CDF
    each = DRAWS // min(emission.n_states, 10)
    draws = emission.sample(np.arange(emission.n_states).repeat(each), rng).reshape(emission.n_states * each, -1)
    return np.stack([summarize_draws(draws, row.repeat(each), level, circular) for row in probs], axis=1)


def summarize_draws(draws: FloatArray, weights: FloatArray, level: float, circular: bool = False) -> FloatArray:
    """The mean and central interval along the first axis. Those of angles lie about the mean direction."""
    mean = np.average(draws, 0, weights)
    if circular:
        mean = np.angle(np.average(np.exp(1j * draws), 0, weights))
        draws = mean + np.angle(np.exp(1j * (draws - mean)))
    limits = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, weights=weights, method="inverted_cdf")
    return np.stack([mean, *limits])


def _quantiles(emission: Emission, probs: FloatArray, share: float, near: AnyArray, terms: FloatArray) -> FloatArray:
    """The least (rows, D) values at which the mixtures' CDFs reach `share`, from (rows, any, D) `near` them."""
    bottom, top, _ = emission.bounds[:, : near.shape[2]]

    def reached(x: FloatArray) -> Any:
        inside = np.clip(np.where(emission.discrete, np.floor(x), x), bottom, top)
        by_state = offering(emission, HasCDF).cdf(np.hstack([inside, terms]))
        return (np.einsum("tn,tnd->td", probs, by_state) >= share) & (x >= bottom)

    low, high = (edge + np.zeros((len(probs), 1)) for edge in (near.min(axis=1), near.max(axis=1)))
    for _ in range(200):
        width, too_high, too_low = (
            np.where(high > low, high - low, np.abs(high) + (high == 0)),
            reached(low),
            ~reached(high),
        )
        if not (too_high | too_low).any():
            break
        low, high = low - width * too_high, high + width * too_low
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = np.where(above := reached(middle), low, middle), np.where(above, middle, high)
    return np.where(emission.discrete, np.floor(high), high)


def is_mixture(emission: Emission) -> bool:
    return not emission.roles.are_conditional or (isinstance(emission, Conditional) and not emission.lags)
