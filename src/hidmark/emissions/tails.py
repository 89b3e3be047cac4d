"""How far out a row lies in a mixture of an emission's states: its tail probability, in logs.

Each response is judged given the ones before it, which also reweigh the states. The tail probabilities of a row's
cells are then independent and uniform (Rosenblatt's transform), and their normal scores add to one chi-square.
Arrays here have a column for each row of the data, as blocks do.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray, safe_log
from hidmark.emissions.base import Emission, Response, densities_of
from hidmark.emissions.protocols import HasCDF, HasMean, offering, offers
from hidmark.emissions.statistics import Floats

_LOG_TWO, _LOG_ROOT_TWO_PI = math.log(2), 0.5 * math.log(2 * math.pi)
#: Below this, one minus a CDF has too few digits left, and the density is summed instead.
_FAR = 1e-10
#: The cap for rows between states (see `_mixture_tail`) raises no false-alarm rate by more than one part in this many.
_CAP_MARGIN = 100
_FAR_ROWS_AT_ONCE = 64
# Nodes of the trapezoid rule, on a log scale, in which it converges fast whatever the tail's length.
_STRIDE = 0.5
_DISTANCES = np.exp(np.arange(-37.0, 25.0, _STRIDE))
_COUNTS = np.unique(np.rint(np.append(0.0, 1.1 ** np.arange(240))))
#: The values that can hold much of a distribution's probability.
SMALL_COUNTS = np.arange(8.0)

#: (N, rows, points) log-densities of one response, for some of the rows and (rows, points) values in their place.
Density = Callable[[IntArray, FloatArray], FloatArray]


class Tail(NamedTuple):
    """One response's two-sided tail probability in each row; NaN if the cell is missing or certain."""

    log_prob: FloatArray
    #: A count or a symbol spans a range of tail probabilities this wide, of which `log_prob` is the middle.
    width: Floats = 0.0
    #: For those: by how much the variance of the squared normal score falls short of 2.
    lost_variance: Callable[[], FloatArray] | None = None


class Cell(NamedTuple):
    """One response's value in each row, with the (N, rows) P(X < x) and P(X <= x) in each state."""

    values: FloatArray
    below: FloatArray
    at_most: FloatArray
    density: Density
    low: Floats
    high: Floats
    whole: bool
    #: The (2, counts, N, rows or 1) P(X < k) and P(X <= k) for each of the SMALL_COUNTS, if those have any mass.
    atoms: Callable[[], FloatArray] | None = None


@runtime_checkable
class HasTails(Protocol):
    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        """`tails_of`, where the responses depend on each other or a closed form is quicker."""


def log_sum(logs: FloatArray, axis: int = 0) -> FloatArray:
    """SciPy's `logsumexp` takes five times as long."""
    top = np.nan_to_num(logs.max(axis, keepdims=True), neginf=0.0, posinf=0.0)
    return np.squeeze(top, axis) + safe_log(np.exp(logs - top).sum(axis))


def normalized(log_weights: FloatArray) -> FloatArray:
    shifted = log_weights - np.nan_to_num(log_weights.max(axis=0))
    return shifted - np.nan_to_num(log_sum(shifted))


def pooled(log_weights: FloatArray, owners: IntArray | None, count: int) -> FloatArray:
    """The log weights of `count` states, each of which stands for those that it owns."""
    if owners is None:
        return log_weights
    nobody = np.full(log_weights.shape[1], -np.inf)
    return np.array([log_sum(log_weights[owners == own]) if own in owners else nobody for own in range(count)])


def surprise_of(tails: list[Tail]) -> FloatArray:
    """-log10 of each row's tail probability. It is 0 for a row in which nothing uncertain is seen."""
    log_probs = np.array([tail.log_prob for tail in tails])
    counts, log_prob = (~np.isnan(log_probs)).sum(axis=0), np.nansum(log_probs, axis=0)
    if (several := (counts > 1) & (log_prob > -np.inf)).any():
        squares = np.nansum([_squared_score(tail) for tail in tails], axis=0)
        # The scores of counts and symbols vary less. A shifted chi-square has their sum's mean and variance.
        lost = sum(tail.lost_variance() * ~np.isnan(tail.log_prob) for tail in tails if tail.lost_variance)
        dof = np.maximum(counts - lost / 2, 1.0)
        log_prob[several] = _log_chi_square_tail(np.maximum(squares - counts + dof, 0.0)[several], dof[several])
    return np.abs(log_prob) / math.log(10)


def _squared_score(tail: Tail) -> FloatArray:
    """Over a range, its mean (Lancaster): with the middle's, many sparse counts would never add up to a surprise."""
    from scipy.special import ndtri_exp

    square, prob = ndtri_exp(tail.log_prob - _LOG_TWO) ** 2, np.exp(tail.log_prob)
    width = np.minimum(tail.width, 2 * prob)
    if not (is_wide := width > _FAR).any():
        return square
    mass, squares, _ = _normal_moments(np.stack([prob / 2 - width / 4, prob / 2 + width / 4]))
    return np.where(is_wide, squares / np.maximum(mass, 1e-300), square)


def _normal_moments(ranges: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The integrals of 1, z**2 and z**4 between two quantiles of the standard normal."""
    from scipy.special import ndtri

    ends, mass = ndtri(np.clip(ranges, 1e-300, 1 - 1e-16)), ranges[1] - ranges[0]
    second = ends * np.exp(-(ends**2) / 2 - _LOG_ROOT_TWO_PI)
    fourth = second * (ends**2 + 3)
    return mass, mass + second[0] - second[1], 3 * mass + fourth[0] - fourth[1]


def _variance_within(ranges: FloatArray) -> FloatArray:
    """How much of the variance of z**2 lies within (2, count, rows) ranges of probability."""
    mass, squares, fourths = _normal_moments(ranges)
    return np.asarray(np.where(mass > _FAR, fourths - squares**2 / np.maximum(mass, _FAR), 0.0).sum(axis=0))


def _log_chi_square_tail(squares: FloatArray, dof: FloatArray) -> FloatArray:
    from scipy.special import gammaincc, gammaln

    log_prob = safe_log(gammaincc(dof / 2, squares / 2))
    far = log_prob < -650
    a, x = dof[far] / 2, squares[far] / 2
    # Two terms of Legendre's continued fraction.
    log_prob[far] = a * np.log(x) - x - gammaln(a) - np.log(x + 1 - a + (a - 1) / (x + 3 - a))
    return log_prob


def _mixture_tail(log_weights: FloatArray, log_lower: FloatArray, log_upper: FloatArray) -> FloatArray:
    """Twice the mixture's smaller tail, from each state's two.

    A value between two distant states is in neither of those, so the result is capped by the states' own tails.
    Their weighted mean is below p with probability N * p at most.
    """
    shares = normalized(log_weights)
    smaller = np.minimum(log_sum(shares + log_lower), log_sum(shares + log_upper))
    cap = log_sum(shares + np.minimum(log_lower, log_upper)) + math.log(_CAP_MARGIN * len(shares))
    return np.minimum(np.minimum(smaller, cap) + _LOG_TWO, 0.0)


def tails_of(emission: Emission, x: FloatArray, log_weights: FloatArray) -> list[Tail] | None:
    """Each response's Tail in the encoded rows `x`, given (N, rows) log weights. None if a family has no CDF."""
    responses = emission.roles.responses
    if not all(response.symbols or offers(response.emission, HasCDF) for response in responses):
        return None
    if offers(emission, HasTails):
        return emission.tails(x, log_weights)
    if responses[0].symbols:
        return [symbol_tail(emission, x, log_weights)]
    at_most, below = offering(emission, HasCDF).cdf(x).T, emission.cdf_below(x).T
    tails, atoms = [], cache(partial(_atoms, emission, x))
    for k, response in enumerate(responses):
        values, density = x[:, response.place], _density_alone(emission, x, response)
        low, high, _ = emission.bounds[:, response.place]
        cell = Cell(values, below[k], at_most[k], density, low, high, emission.discrete[k])
        if emission.discrete[k] or not emission.roles.are_conditional:
            cell = cell._replace(atoms=partial(lambda column: atoms()[column], k))
        if emission.circular:
            cell = _cut_opposite(emission, cell, k, log_weights)
        tails.append(ordered_tail(cell, log_weights))
        if k + 1 < len(responses):
            log_weights = log_weights + density(np.arange(len(x)), values[:, None])[..., 0]
    return tails


def _atoms(emission: Emission, x: FloatArray) -> FloatArray:
    """`Cell.atoms`, for each response."""
    points = np.tile(x if emission.roles.are_conditional else x[:1], (len(SMALL_COUNTS), 1, 1))
    points[..., [response.place for response in emission.roles.responses]] = SMALL_COUNTS[:, None, None]
    flat = points.reshape(-1, x.shape[1])
    both = np.stack([emission.cdf_below(flat), offering(emission, HasCDF).cdf(flat)])
    return both.reshape(2, *points.shape[:2], *both.shape[2:]).transpose(4, 0, 1, 3, 2)


def _density_alone(emission: Emission, x: FloatArray, response: Response) -> Density:
    def density(rows: IntArray, values: FloatArray) -> FloatArray:
        points = x[rows].repeat(values.shape[1], axis=0)
        points[:, [other.place for other in emission.roles.responses]] = np.nan
        points[:, response.place] = values.ravel()
        return densities_of(emission, points).reshape(-1, *values.shape)

    return density


def _cut_opposite(emission: Emission, cell: Cell, column: int, log_weights: FloatArray) -> Cell:
    """An angle's tails meet opposite the mixture's mean direction."""
    directions = np.exp(1j * offering(emission, HasMean).expected()[:, column])
    low = np.angle(-directions @ np.exp(normalized(log_weights)))
    at_cut = offering(emission, HasCDF).cdf(low[:, None].repeat(emission.n_columns, axis=1)).T[column]
    values, below = low + (cell.values - low) % math.tau, (cell.below - at_cut) % 1.0
    at_most = below + (cell.at_most - cell.below)
    return cell._replace(values=values, below=below, at_most=at_most, low=low, high=low + math.tau)


def ordered_tail(cell: Cell, log_weights: FloatArray) -> Tail:
    """Of a number. One that has a probability of its own counts half to each side."""
    shares, lower = np.exp(normalized(log_weights)), np.clip((cell.below + cell.at_most) / 2, 0.0, 1.0)
    sides = safe_log(np.stack([lower, 1 - lower]))
    far = np.flatnonzero((shares * np.minimum(lower, 1 - lower)).sum(axis=0) < 100 * _FAR)
    for first in range(0, len(far), _FAR_ROWS_AT_ONCE):
        rows = far[first : first + _FAR_ROWS_AT_ONCE]
        for side, sign in zip(sides, (-1, 1)):
            if (is_rough := side[:, rows] < math.log(_FAR)).any():
                side[:, rows] = np.where(is_rough, _summed_tail(cell, rows, sign), side[:, rows])
    mass = (shares * (cell.at_most - cell.below)).sum(axis=0)

    def lost_variance() -> FloatArray:
        atoms = None if cell.atoms is None else cell.atoms()
        if atoms is None or (atoms[0] == atoms[1]).all():
            return np.zeros(len(mass))
        return _variance_within(np.einsum("sknr,nr->skr", atoms, shares))

    return Tail(
        np.where(_is_uncertain(cell.values, mass), _mixture_tail(log_weights, *sides), np.nan), 2 * mass, lost_variance
    )


def _is_uncertain(values: FloatArray, mass: FloatArray) -> BoolArray:
    return ~np.isnan(values) & (mass < 1 - 1e-12)


def _summed_tail(cell: Cell, rows: IntArray, sign: int) -> FloatArray:
    """(N, rows) log probabilities from the values on, upwards or downwards."""
    values = cell.values[rows, None]
    edge = np.broadcast_to(cell.high if sign > 0 else cell.low, cell.values.shape)[rows, None]
    room = np.abs(np.clip(edge, -1e300, 1e300) - values)
    if cell.whole:
        distances = np.minimum(_COUNTS, room)
        spans = np.gradient(_COUNTS) * np.where(_COUNTS > 0, 1.0, 0.5) * (room >= _COUNTS)
    else:
        # The nodes crowd towards the edge of the support, and never pass it.
        plain = np.clip(np.abs(values) + (values == 0), None, 1e280) * _DISTANCES
        shrinkage = room / (room + plain)
        distances, spans = plain * shrinkage, _STRIDE * plain * shrinkage**2
    points = values + sign * distances
    points = points if cell.whole else np.where(sign * (edge - points) > 0, points, values)
    return log_sum(cell.density(rows, points) + safe_log(spans), axis=2)


def symbol_tail(emission: Emission, x: FloatArray, log_weights: FloatArray) -> Tail:
    """Symbols have no order but that of their probabilities."""
    (response,), shares = emission.roles.responses, normalized(log_weights)
    codes, seen = np.arange(emission.bounds[1, response.place] + 1), x[:, response.place]
    density = _density_alone(emission, x, response)
    if emission.roles.are_conditional:
        each = np.exp(density(np.arange(len(x)), np.tile(codes, (len(x), 1))))
        chances = np.einsum("nrs,nr->sr", each, np.exp(shares))
    else:
        chances = np.exp(density(np.zeros(1, np.int64), codes[None])[:, 0]).T @ np.exp(shares)
    return ranked_tail(chances, seen, log_sum(shares + densities_of(emission, x)))


def ranked_tail(chances: FloatArray, codes: FloatArray, log_chance: FloatArray) -> Tail:
    """The (symbols, rows) `chances` of the rarer symbols, and half of those of the equally rare."""
    own = np.exp(log_chance)
    rarer, as_rare = ((chances * (chances <= own * (1 + slack))).sum(axis=0) for slack in (-1e-9, 1e-9))
    log_prob = np.maximum(safe_log((rarer + as_rare) / 2), log_chance - _LOG_TWO)

    def lost_variance() -> FloatArray:
        ranked = np.sort(chances, axis=0)
        ends_tie = np.diff(ranked, axis=0, append=np.inf) > 1e-9 * ranked
        edges = np.maximum.accumulate(ranked.cumsum(axis=0) * ends_tie, axis=0) / 2
        return 2 * _variance_within(np.stack([np.vstack([0 * own, edges[:-1]]), edges]))

    return Tail(np.where(_is_uncertain(codes, own), log_prob, np.nan), as_rare - rarer, lost_variance)


def normal_tails(scores: FloatArray, log_densities: FloatArray, log_weights: FloatArray) -> list[Tail]:
    """From each cell's (D, N, rows) standard score and log-density, given the cells before it."""
    from scipy.special import log_ndtr

    tails = []
    for score, log_density in zip(scores, log_densities):
        smaller = log_ndtr(-np.abs(score))
        larger, is_low = np.log1p(-np.exp(smaller)), score < 0
        tails.append(
            Tail(_mixture_tail(log_weights, np.where(is_low, smaller, larger), np.where(is_low, larger, smaller)))
        )
        log_weights = log_weights + log_density
    return tails


def residual_tails(residuals: FloatArray, spreads: FloatArray, log_weights: FloatArray) -> list[Tail]:
    """From (rows, N, D) normal residuals, with (N, D) variances or (N, D, D) covariances."""
    sds = np.sqrt(spreads if spreads.ndim == 2 else spreads.diagonal(axis1=1, axis2=2))
    scores = np.ascontiguousarray((residuals / sds).T)
    log_sds = np.log(sds).T[..., None] + np.zeros(len(residuals))
    if spreads.ndim == 3 and len(scores) > 1:
        correlations = spreads / (sds[:, :, None] * sds[:, None, :])
        patterns, owners = np.unique(~np.isnan(scores[:, 0]), axis=1, return_inverse=True)
        for index, pattern in enumerate(patterns.T):
            cells = np.ix_(pattern, np.arange(len(sds)), owners.ravel() == index)
            factors = np.linalg.cholesky(correlations[:, pattern][:, :, pattern])
            scores[cells] = (np.tril(np.linalg.inv(factors)) @ scores[cells].swapaxes(0, 1)).swapaxes(0, 1)
            log_sds[cells] += np.log(factors.diagonal(axis1=1, axis2=2)).T[..., None]
    return normal_tails(scores, np.nan_to_num(-(scores**2) / 2 - log_sds), log_weights)
