"""The faults of a fit that its parameters and its last counts show, with no further pass over the data."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Emission, ZeroInflated
from hidmark.emissions.composite import Composite
from hidmark.emissions.protocols import CanCollapse, HasDoubts, HasFloors, HasTerms, offers
from hidmark.emissions.statistics import Statistics
from hidmark.inference import Counts
from hidmark.learning.doubt import Doubt, Option
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel

# A covariate with less than this share of its variance left, after the earlier ones, is a combination of them.
_COLLINEAR = 1e-11


class _Leaf(NamedTuple):
    """A family inside any composites, with its own encoded columns and statistics."""

    emission: Emission
    columns: tuple[str, ...]
    x: FloatArray
    stats: Statistics


def _leaves(leaf: _Leaf) -> Iterator[_Leaf]:
    emission, columns, x, stats = leaf
    if isinstance(emission, Composite):
        for member in emission.members:
            yield from _leaves(_Leaf(member.emission, member.columns, x[:, member.span], stats[member.name]))
    elif isinstance(emission, ZeroInflated):
        yield from _leaves(_Leaf(emission.base, columns, np.where(x == 0, np.nan, x), stats.base))
    else:
        yield leaf


def _families(model: Model, x: FloatArray, counts: Counts) -> Iterator[_Leaf]:
    names = tuple(map(model.column_name, range(model.emission.n_columns)))
    return _leaves(_Leaf(model.emission, names, x, counts.emission))


def collapsed_states(model: DiscreteModel, x: FloatArray, counts: Counts, unused: list[Hashable]) -> Iterator[Doubt]:
    """`x` is a sample of the encoded rows."""
    for emission, columns, own, _ in _families(model, x, counts):
        floors = emission.default_settings(own) if offers(emission, HasFloors) else None
        shrunk = emission.at_floor(**floors) if floors and offers(emission, CanCollapse) else np.zeros((0, 0), bool)
        names = model.states if len(shrunk) == model.n_states else range(len(shrunk))
        states = [name for name, row in zip(names, shrunk) if row.any() and name not in unused]
        if states:
            column = columns[emission.roles.responses[shrunk.any(axis=0).argmax()].source]
            yield Doubt(
                f"The states {states} have collapsed onto single values of {column!r}, which inflates the likelihood. "
                "If those mark missing cells, make them missing. If not, they may be codes, or the states too many.",
                (Option("emission", "categorical"), Option("n_states", max(model.n_states - len(states), 1))),
            )


def redundant_covariates(model: DiscreteModel, x: FloatArray, counts: Counts) -> Iterator[tuple[str, int]]:
    """Each covariate that is constant or a combination of those before it, and how many coefficients it has."""
    if model.chain.transitions.covariates:
        rule, products = model.chain.transitions.matrix, counts.transitions.products
        scatter = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / max(products[0, 0], 1e-300)
        yield from ((rule.covariates[k], int(rule.free.sum())) for k in _dependent(scatter, products.diagonal()[1:]))
    for emission, _, _, stats in _families(model, x, counts):
        if offers(emission, HasTerms):
            terms = emission.term_scatter(stats)
            yield from ((terms.names[k], terms.counts[k]) for k in _dependent(terms.scatter, terms.sizes))


def own_doubts(model: DiscreteModel, x: FloatArray, counts: Counts) -> Iterator[Doubt]:
    """Those that the families have of themselves."""
    for emission, _, _, stats in _families(model, x, counts):
        names = model.states if emission.n_states == model.n_states else range(emission.n_states)
        yield from map(Doubt, emission.doubts(stats, names) if offers(emission, HasDoubts) else ())


def _dependent(scatter: FloatArray, sizes: FloatArray) -> Iterator[int]:
    """By Cholesky elimination. Scatter that is tiny beside `sizes` is rounding error."""
    rest = scatter.copy()
    for k, floor in enumerate(_COLLINEAR * np.maximum(scatter.diagonal(), sizes)):
        if rest[k, k] <= floor:
            yield k
        else:
            rest -= np.outer(rest[k], rest[k]) / rest[k, k]


def has_twins(emission: Emission) -> bool:
    if not emission.parameters:
        return False
    table = np.hstack([values.reshape(emission.n_states, -1) for values in emission.parameters.values()])
    table = (table - table[0]) / np.maximum(np.ptp(table, axis=0), 1e-6 * np.abs(table[0]) + 1e-300)
    return len({row.tobytes() for row in table.round(4) + 0.0}) < len(table)
