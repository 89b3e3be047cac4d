"""Where the data departs from a fitted model. A departure counts only if it is both large and beyond chance."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.data.batch import Batch
from hidmark.data.cycles import DAYS
from hidmark.errors import HMMError
from hidmark.inference import Observations, posteriors
from hidmark.learning.doubt import Doubt, Option, RegressionOptions, Remedy
from hidmark.learning.residuals import LAGS, autocorrelations, pseudo_residuals
from hidmark.models.base import Model
from hidmark.models.hmm import HMM

#: A bound on the chance that a check doubts a true model, over all of its columns, lags or states together.
_FALSE_ALARMS = 2e-3
_LEAST_CORRELATION, _SHORT_LAGS = 0.15, 3
#: Stays are compared at the lengths that these shares of geometric ones reach, and must diverge by so much: as
#: 65% does from 50%, or 98% from 90%.
_SURVIVALS, _LEAST_DIVERGENCE = np.array([0.9, 0.75, 0.5, 0.25, 0.1]), 0.045
#: With more steps than this to a row, too little of each stay is seen.
_LONGEST_MEAN_GAP = 3
_MOST_NAMED = 3
#: Residuals that follow each other this closely belong to a level that drifts, whose changes may be the thing to model.
_WANDERING = 0.9
_WITH_LAGS = {"bernoulli", "categorical", "poisson", "negative-binomial", "gamma"}


def departures(model: Model, observed: Observations) -> list[Doubt]:
    found: list[Doubt] = []
    with suppress(HMMError):  # a family of the user's own need have no CDF
        found += _not_geometric(model, observed)
        # Regular stays show at longer lags, and more lags are not their remedy.
        found[:0] = _autocorrelated(model, observed, _SHORT_LAGS if found else len(LAGS))
    return found


def _least_surprise(n_tests: int) -> float:
    """Minus the log of the tail probability below which one of so many two-sided tests counts."""
    return math.log(2 * n_tests / _FALSE_ALARMS)


def _autocorrelated(model: Model, observed: Observations, n_lags: int) -> Iterator[Doubt]:
    residuals = pseudo_residuals(model, observed)
    values, pairs = autocorrelations(residuals, observed.batch.lengths)
    is_clear = (np.abs(values) >= _LEAST_CORRELATION) & (pairs * values**2 / 2 > _least_surprise(values.size))
    sizes = (np.abs(values) * is_clear)[:n_lags]
    columns = [column for column in np.argsort(-sizes.max(axis=0), kind="stable") if sizes[:, column].any()]
    if not columns:
        return
    worst = sizes[:, columns[0]].argmax()
    names = ", ".join(repr(model.observed_columns[column]) for column in columns[:_MOST_NAMED])
    names += f" and {len(columns) - _MOST_NAMED:,} more" * (len(columns) > _MOST_NAMED)
    finding = (
        f"The residuals of {names} are autocorrelated ({'up to ' * (len(columns) > 1)}{values[worst, columns[0]]:.2f} "
        f"at lag {LAGS[worst]}): the model misses some of how a row follows from earlier ones, so its intervals may "
        "be too narrow."
    )
    cycles = _cycles_in(residuals[:, columns[0]], observed.batch)
    wanders = values[0, columns[0]] > _WANDERING
    yield Doubt(finding, tuple(_for_autocorrelation(model, LAGS[worst], cycles, wanders)))


def _for_autocorrelation(model: Model, lag: int, cycles: list[str], wanders: bool) -> Iterator[Remedy]:
    if not isinstance(model, HMM):
        yield "a model with more states or more lags"
        return
    families = {name.removesuffix(" regression") for name in model.column_families.values()}
    options = RegressionOptions(lags=max(lag, model.emission.roles.lags + 1))
    if not model.is_continuous and families <= {"gaussian", "regression"}:
        yield options
    elif not model.is_continuous and len(model.observed_columns) == 1 and families <= _WITH_LAGS:
        yield RegressionOptions(options, distribution=families.pop())
    if wanders and not model.transforms and families == {"gaussian"}:
        yield Option("transform", "differences")
    if cycles and model.is_plain and not _has_cycles(model):
        yield Option("cycles", cycles)
    yield Option("n_states", model.n_states + 1)


def _has_cycles(model: HMM) -> bool:
    return any(design.cycles for design in model.emission.roles.designs)


def _cycles_in(residuals: FloatArray, batch: Batch) -> list[str]:
    """Those whose first harmonic explains a part of the residuals' variance."""
    if batch.times is None or batch.times.dtype.kind != "M":
        return []
    days, seen = (batch.times - batch.times[0]) / np.timedelta64(1, "D"), ~np.isnan(residuals)
    days, scores = days[seen], (residuals[seen] - residuals[seen].mean()) / residuals[seen].std()
    return [
        name
        for name, period in DAYS.items()
        if np.ptp(days) > 3 * period
        and 2 * abs(np.mean(scores * np.exp(2j * np.pi * days / period))) ** 2 > _LEAST_CORRELATION**2
    ]


def _not_geometric(model: Model, observed: Observations) -> Iterator[Doubt]:
    if not (isinstance(model, HMM) and model.is_plain and model.n_states > 1):
        return
    if observed.gaps is not None:
        if observed.gaps.mean() > _LONGEST_MEAN_GAP:
            return
        observed = observed.padded(np.maximum(observed.gaps[:, 0], 1), model.blank_row)
    lengths, least = observed.batch.lengths, _least_surprise(model.n_states * len(_SURVIVALS))
    left = np.repeat(lengths.cumsum(), lengths) - np.arange(lengths.sum())
    found = [
        (abs(seen - expected), state, steps, seen, expected)
        for state, own in enumerate(zip(*_staying(model, observed)))
        for steps, count, seen, expected in _life_table(*own, left)
        if _divergence(seen, expected) > max(_LEAST_DIVERGENCE, least / count)
    ]
    if found:
        _, state, steps, seen, expected = max(found)
        n_others = len({own[1] for own in found}) - 1
        others = f", as in {n_others} other state{'s' * (n_others > 1)}" * bool(n_others)
        finding = (
            f"Stays in state {model.states[state]!r} are far from geometric{others}: {seen:.0%} last {steps:,} steps "
            f"or more, where the model expects {expected:.0%}."
        )
        more_states, durations = Option("n_states", model.n_states + 1), Option("durations", "negative-binomial")
        yield Doubt(finding, (more_states if _has_cycles(model) else durations,))  # cycles take no durations


def _staying(model: HMM, observed: Observations) -> tuple[FloatArray, FloatArray]:
    """(N, T) posterior probabilities of being in a state at a row; and of being there at the next row too."""
    filtered, smoothed = (posteriors(model.chain, model.emission, observed, smooth)[1] for smooth in (False, True))
    both = np.zeros_like(smoothed)
    both[:-1] = (
        filtered[:-1] * model.matrix.diagonal() / np.maximum(filtered[:-1] @ model.matrix, 1e-300) * smoothed[1:]
    )
    both[observed.batch.offsets[1:] - 1] = 0.0
    return smoothed.T, np.minimum(both, smoothed).T


def _life_table(here: FloatArray, stays: FloatArray, left: FloatArray) -> Iterator[tuple[int, float, float, float]]:
    """For a few lengths: the effective number of stays, the share that last so long, and a geometric's share.

    These are expectations over the posterior, which is a Markov chain. A decoded path would lack the short stays,
    and so condemn a true model. `left` counts the rows from each one to its sequence's end.
    """
    exposure = max(here[left > 1].sum(), 1e-300)
    rate = stays.sum() / exposure
    if not 0 < rate < 1:
        return
    entering = np.maximum(here - np.append(0.0, stays[:-1]), 0.0)
    log_staying = np.append(0.0, np.log(np.maximum(stays / np.maximum(here, 1e-300), 1e-20)).cumsum())
    for more in np.unique(np.clip(np.round(np.log(_SURVIVALS) / math.log(rate)), 1, len(here))).astype(int).tolist():
        rows = np.flatnonzero(left > more)
        if (count := entering[rows].sum()) > 0:
            lasting = entering[rows] @ np.exp(log_staying[rows + more] - log_staying[rows])
            expected = rate**more
            # The rate comes from these same stays, which takes away a part of the difference's variance.
            fitted = more**2 * expected * (1 - rate) / rate / exposure / ((1 - expected) / count)
            yield more + 1, count / max(1 - fitted, 0.4), lasting / count, expected


def _divergence(seen: float, expected: float) -> float:
    """Kullback and Leibler's, between two coins. Times the count, it is Chernoff's bound on the log of the tail."""
    return sum(p * math.log(p / max(q, 1e-300)) for p, q in ((seen, expected), (1 - seen, 1 - expected)) if p > 0)
