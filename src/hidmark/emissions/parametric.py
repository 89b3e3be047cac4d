"""Bases for families with a few parameters in each state and column, and columns independent given the state."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property, reduce
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import BoolArray, FloatArray, IntArray, check_shape, parameter, positive, read_only, require
from hidmark.data.batch import Batch
from hidmark.emissions.ascent import ascend
from hidmark.emissions.base import by_column
from hidmark.emissions.covariance import NEAR_FLOOR
from hidmark.emissions.links import Entrywise, logistic, logit
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import NO_DATA, Floats
from hidmark.emissions.ties import checked_ties, pool
from hidmark.kernels.densities.features import cell_features
from hidmark.kernels.products import combine_features, weighted_sums
from hidmark.runtime.workspace import Workspace

#: Parameters by name, each (N, D).
Values: TypeAlias = dict[str, FloatArray]
#: The lowest and highest value of each parameter that is found by Newton steps.
Limits: TypeAlias = dict[str, tuple[Floats, Floats]]

#: A density more concentrated than this is the difference of terms too large to leave enough digits.
MOST_CONCENTRATED = 1e8
_DIFFERENCE = 1e-5
# Each link, as a function and its inverse on single entries.
_SCALES: dict[str, tuple[Entrywise, Entrywise]] = {
    "real": (np.positive, np.positive),
    "positive": (np.log, np.exp),
    "probability": (logit, logistic),
}


class Parametric(StandardEmission):
    """A dataclass with the fields that `links` names, then `shared`. Each is (N,) or (N, D), like the first.

    The first is the mean, unless the family defines `expected`.
    """

    #: The parameters of `blank`.
    neutral: ClassVar[tuple[float, ...]]

    structure_options: ClassVar[tuple[str, ...]] = ("shared",)

    def __post_init__(self) -> None:
        first = next(iter(self.links))
        shape = parameter(first, getattr(self, first), 1, 2).shape
        values = {name: _checked(name, link, getattr(self, name), shape) for name, link in self.links.items()}
        self.set_fields(**values, shared=checked_ties(self.shared, values))

    @cached_property
    def values(self) -> Values:
        return {name: by_column(getattr(self, name)) for name in self.links}

    @property
    def _first(self) -> FloatArray:
        return next(iter(self.values.values()))

    def expected(self) -> FloatArray:
        return self._first

    @property
    def n_states(self) -> int:
        return len(self._first)

    @property
    def n_columns(self) -> int:
        return self._first.shape[1]

    @classmethod
    def blank(cls, data: Batch, n_states: int, shared: object = None) -> Self:
        values = [np.full((n_states, data.n_columns), value) for value in cls.neutral]
        return cls(*values, shared)  # type: ignore[call-arg]

    def with_values(self, values: Values) -> Self:
        shape = getattr(self, next(iter(self.links))).shape
        return self.replace(**{name: self.as_tied(name, value).reshape(shape) for name, value in values.items()})

    def numerical_slopes(self, objective: Callable[..., FloatArray], values: Values) -> Values:
        """Central differences of an objective as `newton_update` takes it, for all states and columns at once."""
        slopes, steps = {}, np.array([_DIFFERENCE, -_DIFFERENCE])[:, None, None]
        with np.errstate(all="ignore"):
            for name, value in values.items():
                forth, back = _SCALES[self.links[name]]
                ahead, behind = objective(**values | {name: back(forth(value) + steps)})
                slopes[name] = (ahead - behind) / (2 * _DIFFERENCE)
        return slopes

    def newton_update(
        self,
        objective: Callable[..., FloatArray],
        weight: FloatArray,
        values: Values,
        limits: Limits,
        frozen: Collection[str],
    ) -> Values:
        """`values`, after Newton steps in those that `limits` names. Parameters with the same ties take a joint step.

        `objective(**values)` is each state and column's weighted log-likelihood, and broadcasts over a first axis.
        """
        ties, moving = self.shared or {}, [name for name in limits if name not in frozen]
        for groups in dict.fromkeys(map(ties.get, moving)):
            together = {name: limits[name] for name in moving if ties.get(name) == groups}
            values = values | self._newton_together(objective, weight, values, together)
        return values

    def _newton_together(
        self, objective: Callable[..., FloatArray], weight: FloatArray, values: Values, limits: Limits
    ) -> Values:
        leaders, scales = self.leaders(next(iter(limits))), {name: _SCALES[self.links[name]] for name in limits}
        weight = pool(weight, leaders)
        per_row = np.where(weight > NO_DATA, 1 / np.maximum(weight, NO_DATA), 0.0)
        origin, bounds = np.empty((*weight.shape, len(limits))), np.empty((2, *weight.shape, len(limits)))
        for k, (name, (link, _)) in enumerate(scales.items()):
            origin[..., k], bounds[0, ..., k], bounds[1, ..., k] = map(link, (values[name], *limits[name]))
        # A model from elsewhere may lie past the limits, where the objective is rounding noise.
        origin = np.clip(origin, *bounds)

        def moved(moves: FloatArray) -> Values:
            places = origin + moves.reshape(*moves.shape[:-2], *origin.shape)
            return {name: back(places[..., k]) for k, (name, (_, back)) in enumerate(scales.items())}

        def pooled_objective(moves: FloatArray) -> FloatArray:
            totals = pool(objective(**(values | moved(moves))).swapaxes(0, 1), leaders).swapaxes(0, 1)
            return (totals * per_row).reshape(len(moves), -1)

        with np.errstate(all="ignore"):
            best = moved(ascend(pooled_objective, *(bounds - origin).reshape(2, -1, len(limits))))
        return {name: np.where(per_row > 0, value, values[name]) for name, value in best.items()}


class ExponentialFamily(Parametric):
    """A log-density that is linear in fixed features of a cell. Their weighted sums are the statistics."""

    #: Codes from `kernels.densities.features`. A family that takes Newton steps has ONE first.
    kinds: ClassVar[IntArray]

    @staticmethod
    @abstractmethod
    def natural(*args: Any, **values: Any) -> tuple[FloatArray, ...]:
        """The coefficient of each feature, from the parameters by name."""

    def closed_form(self, sums: FloatArray, **settings: Any) -> Values:
        """The parameters that have a closed form given the others, from (features, N, D) sums."""
        return {}

    def limits(self, **settings: Any) -> Limits:
        return {}

    def at_floor(self, **floors: Any) -> BoolArray:
        """Where the last parameter, a concentration, has reached its limit."""
        limits, name = self.limits(**floors), list(self.links)[-1]
        return NEAR_FLOOR * self.values[name] >= (limits[name][1] if name in limits else np.inf)

    @cached_property
    def _coefficients(self) -> FloatArray:
        return np.hstack(self.natural(**self.values))

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            combine_logs(self._coefficients, features_of(block, self.kinds, space), out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> FloatArray:
        """(N, features * D) weighted sums."""
        with Workspace.borrow() as space:
            return weighted_sums(weights, features_of(block, self.kinds, space))

    def _sums(self, stats: FloatArray) -> FloatArray:
        return stats.reshape(len(stats), len(self.kinds), -1).swapaxes(0, 1)

    def _objective(self, sums: FloatArray) -> Callable[..., FloatArray]:
        return lambda **values: reduce(np.add, map(np.multiply, self.natural(**values), sums))

    def update(self, stats: FloatArray, frozen: Collection[str], **settings: object) -> Self:
        sums, limits = self._sums(stats), self.limits(**settings)
        solved = {name: value for name, value in self.closed_form(sums, **settings).items() if name not in frozen}
        best = self.newton_update(self._objective(sums), sums[0], self.values | solved, limits, frozen)
        return self.with_values(best)

    def slopes(self, stats: FloatArray) -> Values:
        return self.numerical_slopes(self._objective(self._sums(stats)), self.values)


def features_of(block: FloatArray, kinds: IntArray, space: Workspace, missing: float = 0.0) -> FloatArray:
    features = space.array("features", len(kinds) * len(block), block.shape[1])
    cell_features(block, kinds, missing, features)
    return features


def combine_logs(coefficients: FloatArray, features: FloatArray, out: FloatArray) -> None:
    """`combine_features`, where a coefficient of -inf rules out the rows that have its feature, and no others."""
    impossible = coefficients == -np.inf
    if not impossible.any():
        combine_features(coefficients, features, out)
        return
    combine_features(np.where(impossible, 0.0, coefficients), features, out)
    for state, feature in np.argwhere(impossible):
        out[state, features[feature] > 0] = -np.inf


def log_gamma(values: FloatArray) -> FloatArray:
    """For a few parameters. Loading SciPy for this would double the time that a short command takes."""
    return np.array(list(map(math.lgamma, values.clip(1e-300, 1e300).ravel().tolist()))).reshape(values.shape)


def most_concentration(min_variance: ArrayLike) -> FloatArray:
    """The limit on a parameter that is about 1 / variance."""
    return 1 / np.maximum(min_variance, 1 / MOST_CONCENTRATED)


def _checked(name: str, link: str, given: object, shape: tuple[int, ...]) -> FloatArray:
    values = (positive if link == "positive" else parameter)(name, given, 0, 1, 2)
    if link == "probability":
        require((values >= 0) & (values <= 1), name, values, "it must be from 0 to 1")
    if not values.ndim:
        return read_only(np.full(shape, values))
    check_shape(name, values, shape, "the other parameters")
    return values
