"""What an emission may offer besides its four methods. Each protocol is optional, and `offers` asks for one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeGuard, TypeVar, runtime_checkable

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.statistics import Statistics
from hidmark.errors import ModelError

P = TypeVar("P")


def offers(emission: object, protocol: type[P]) -> TypeGuard[P]:
    return issubclass(type(emission), protocol)  # cached, unlike isinstance


def offering(emission: object, protocol: type[P]) -> P:
    """`emission`, which has to offer the protocol."""
    if not offers(emission, protocol):
        method = next(name for name in vars(protocol) if not name.startswith("_"))
        raise ModelError(f"{type(emission).__name__} defines no `{method}`, which this needs.")
    return emission


@runtime_checkable
class HasCDF(Protocol):
    def cdf(self, x: FloatArray) -> FloatArray:
        """(rows, N, D): P(X <= x) for each response of encoded rows, taken alone. NaN where it is missing."""


@runtime_checkable
class HasMean(Protocol):
    def expected(self) -> FloatArray:
        """(N, D): the mean of each response in each state."""


@runtime_checkable
class HasPlainDensity(Protocol):
    def block_density(self, block: FloatArray, out: FloatArray) -> None:
        """The exponential of `block_log_density`, for a family that gets it as cheaply. No value is above 1."""

    def least_density(self) -> float:
        """The least value, other than 0, that `block_density` gives."""


@runtime_checkable
class Simulates(Protocol):
    def simulate(
        self, states: IntArray, rng: np.random.Generator, history: Batch | None, covariates: Batch | None
    ) -> FloatArray:
        """Responses along (paths, steps) states, for a family that depends on covariates or on its own past."""


@runtime_checkable
class HasBlank(Protocol):
    @classmethod
    def blank(cls, data: Batch, n_states: int) -> Self:
        """Any valid parameters of the right shape for `data`. `fit` finds starting values from there."""


@runtime_checkable
class HasFloors(Protocol):
    def default_settings(self, x: FloatArray) -> Mapping[str, object]:
        """Options for `maximize` that scale with the data, from a sample `x` of its rows."""


@runtime_checkable
class CanCollapse(Protocol):
    def at_floor(self, **floors: Any) -> BoolArray:
        """(N, D): whether each state has shrunk onto one value of each response, given `default_settings`."""


@runtime_checkable
class HasDoubts(Protocol):
    def doubts(self, stats: Statistics, states: Sequence[object]) -> Iterable[str]:
        """What makes its estimates doubtful, in plain sentences, from an E-step at them and the states' names."""


class TermScatter(NamedTuple):
    names: Sequence[str]
    counts: Sequence[int]  # of each term's coefficients
    scatter: FloatArray  # (K, K), about the means
    sizes: FloatArray  # (K,) the terms' magnitudes: scatter that is tiny beside these is rounding error


@runtime_checkable
class HasTerms(Protocol):
    def term_scatter(self, stats: Statistics) -> TermScatter:
        """How its covariates vary over all the states, which shows any that are collinear."""


@runtime_checkable
class HasPrior(Protocol):
    def log_prior(self, **settings: Any) -> float:
        """The log-density, up to a constant, of the prior that `maximize` applies."""


@runtime_checkable
class Freezes(Protocol):
    def update(self, stats: Statistics, frozen: Collection[str], **settings: Any) -> Self:
        """`maximize` over the other fields, given those named in `frozen`."""


@runtime_checkable
class HasFeatures(Protocol):
    def features(self, x: FloatArray) -> FloatArray:
        """Columns in which nearness means a likely common state. Starting values come from clustering them."""


@runtime_checkable
class Restarts(Protocol):
    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: Any) -> Self:
        """Parameters for states newly defined by (N, rows) `weights`, where one M-step would not do."""


@runtime_checkable
class HasGradient(Protocol):
    def gradient(self, stats: Statistics) -> FloatArray | None:
        """The gradient of the expected log-density with respect to `unconstrained`; None if it is not known."""
