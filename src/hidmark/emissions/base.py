"""What every emission family provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.data.design import Design, Level
from hidmark.emissions.links import LINKS, Link
from hidmark.emissions.protocols import HasBlank, HasCDF, offering
from hidmark.emissions.statistics import Statistics
from hidmark.errors import DataError, ModelError
from hidmark.kernels.products import BLOCK_ROWS
from hidmark.values import Value

LARGEST = float(np.finfo(np.float64).max)
#: For each column, the number that stands for each of its cells; or None if the cells are those numbers.
CellCodes: TypeAlias = tuple[Mapping[object, float] | None, ...]


class Support(NamedTuple):
    """The values that a column may hold, besides NaN, and how an error message describes them."""

    description: str = "a finite number"
    low: float = -LARGEST
    high: float = LARGEST
    whole: bool = False


class Response(NamedTuple):
    """A column that an emission models."""

    source: int  # its place among the data's columns
    place: int  # its place among the encoded ones
    emission: "Emission"  # the family that models it, with no composite around it
    symbols: tuple[Level, ...] | None = None  # its alphabet, unless it holds numbers


class Roles(NamedTuple):
    """What an emission does with the data's columns."""

    names: tuple[str | None, ...]  # of each column; None where the emission leaves that to the model
    responses: tuple[Response, ...]
    covariates: tuple[int, ...] = ()  # the places of the columns that it depends on
    lags: int = 0  # how many earlier rows it depends on
    designs: tuple[Design, ...] = ()  # how its regressions make terms of those columns, and of the times

    @property
    def are_conditional(self) -> bool:
        return bool(self.covariates or self.lags or self.designs)


@dataclass(frozen=True)
class Family:
    """A kind of emission and the options for fitting it: what `Gaussian.family(...)` returns."""

    kind: type["Emission"]
    options: Mapping[str, Any] = field(default_factory=dict)

    def blank(self, data: Batch, n_states: int) -> "Emission":
        structure = {name: value for name, value in self.options.items() if name in self.kind.structure_options}
        if not issubclass(self.kind, HasBlank):
            raise ModelError(f"{self.kind.__name__} defines no `blank`. Give fit an instance of it, or a whole model.")
        return self.kind.blank(data, n_states, **structure)

    @property
    def settings(self) -> dict[str, object]:
        return {name: value for name, value in self.options.items() if name in self.kind.fitting_options}

    @property
    def covariates(self) -> list[str]:
        """The columns that its options name as covariates."""
        named = np.ravel(np.array(self.options.get("covariates") or (), object))
        return [name for name in named if isinstance(name, str)]


class Emission(Value, ABC):
    """The distribution of an observation in each state.

    A family is a frozen dataclass whose array fields have a row for each state. It defines four methods:
    `log_density`, `statistics`, `maximize` and `sample`. They see rows in no particular order, and never a row
    that is wholly missing. The other members follow from its fields, `support` and `links`.
    What is optional is in `protocols`.
    """

    #: Options of `family` that go to `blank`, and those that go to `maximize`.
    structure_options: ClassVar[tuple[str, ...]] = ()
    fitting_options: ClassVar[tuple[str, ...]] = ()
    #: The range of each fitted field, for `unconstrained`: "real", "positive", "probability", "distribution" (along
    #: the last axis) or "covariance".
    links: ClassVar[Mapping[str, str]] = {}
    #: Whether the responses are angles, which must be averaged as directions.
    circular: ClassVar[bool] = False

    @abstractmethod
    def log_density(self, x: FloatArray) -> FloatArray:
        """(rows, N) log-densities of (rows, D) observations."""

    @abstractmethod
    def statistics(self, x: FloatArray, weights: FloatArray) -> Statistics:
        """What `maximize` needs to know of (rows, D) observations with (rows, N) weights. Statistics add and scale."""

    @abstractmethod
    def maximize(self, stats: Statistics) -> Self:
        """The parameters that suit the statistics best. A state that saw no data keeps its own."""

    @abstractmethod
    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        """One observation for each of `states`."""

    @property
    def parameters(self) -> dict[str, FloatArray]:
        return {name: value for name, value in self.fields().items() if isinstance(value, np.ndarray)}

    @property
    def n_states(self) -> int:
        return len(next(iter(self.parameters.values())))

    @property
    def n_columns(self) -> int:
        """How many columns the data has."""
        first = next(iter(self.parameters.values()))
        return 1 if first.ndim == 1 else first.shape[-1]

    def free_parameters(self) -> dict[str, int]:
        """How many numbers are estimated in each field, for AIC and BIC."""
        if self.links:
            return {name: len(self.link(name).free(getattr(self, name))) for name in self.links}
        return {name: value.size for name, value in self.parameters.items()}

    def take(self, states: AnyArray) -> Self:
        """The emission of these states, in this order."""
        return self.replace(**{name: value[states] for name, value in self.parameters.items()})

    def cdf_below(self, x: FloatArray) -> FloatArray:
        """P(X < x), which differs from `cdf` at the values that have a probability of their own."""
        return offering(self, HasCDF).cdf(np.where(self.discrete, np.ceil(x) - 1, x))

    @property
    def discrete(self) -> tuple[bool, ...]:
        """Whether each response holds whole numbers only."""
        return tuple(bool(column.whole) for column in self.support)

    def link(self, name: str) -> Link:
        """The map between a field and its part of `unconstrained`."""
        return LINKS[self.links.get(name, "real")]

    def unconstrained(self) -> FloatArray:
        """The free parameters as one flat array, on scales with no bounds. Zeros and ties are left out."""
        if self.parameters and not self.links:
            raise ModelError(f"{type(self).__name__} defines no `links` or `unconstrained`, which this needs.")
        return np.concatenate([np.empty(0), *(self.link(name).free(getattr(self, name)) for name in self.links)])

    def from_unconstrained(self, vector: ArrayLike) -> Self:
        """The inverse of `unconstrained`: an emission with this one's zeros, ties and structure."""
        parts = zip(self.links, split_vector(vector, self.free_parameters().values()))
        return self.replace(**{name: self.link(name).rebuilt(getattr(self, name), part) for name, part in parts})

    # Reading data

    @property
    def support(self) -> list[Support]:
        """What each column of `encode` may hold."""
        return [Support()] * self.n_columns

    @cached_property
    def roles(self) -> Roles:
        return Roles((None,) * self.n_columns, tuple(Response(k, k, self) for k in range(self.n_columns)))

    @cached_property
    def bounds(self) -> FloatArray:
        """`support` for the kernels."""
        return np.array([column[1:] for column in self.support], dtype=np.float64).T.copy()

    def encode(self, data: Batch) -> AnyArray:
        """The (T, D) numbers whose rows `log_density` is given."""
        check_width(self, data)
        return data.numbers()

    @property
    def cell_codes(self) -> CellCodes | None:
        """What `encode` does to each column's cells; None if it does more than look them up."""
        return (None,) * self.n_columns if type(self).encode is Emission.encode else None

    def check_support(self, values: AnyArray, data: Batch) -> None:
        """Raise a DataError that names the first of the encoded `values` that this family cannot emit."""
        low, high, whole = self.bounds
        for first in range(0, len(values), 1 << 16):
            part = values[first : first + (1 << 16)]
            wrong = (part < low) | (part > high) | ((np.floor(part) < part) & (whole > 0))
            if wrong.any():
                row, column = np.argwhere(wrong)[0]
                place, wanted = data.locate(first + row, column), self.support[column].description
                raise DataError(f"{place} is {part[row, column]:g}, but must be {wanted}, or NaN if it is missing.")

    # Blocks, as the recursions hold them: (D, rows) observations, and (N, rows) densities or weights

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        seen = ~np.isnan(block).all(axis=0)
        rows = slice(None) if seen.all() else seen
        out[:, ~seen] = 0.0
        if seen.any():
            out[:, rows] = self.log_density(block[:, rows].T).T
        if not out.max() < np.inf:
            raise ModelError(f"{type(self).__name__}.log_density gave NaN or +inf. It must give numbers or -inf.")

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Statistics:
        seen = ~np.isnan(block).all(axis=0)
        rows = slice(None) if seen.all() else seen
        return self.statistics(block[:, rows].T, weights[:, rows].T)

    @classmethod
    def family(cls, **options: object) -> Family:
        """This kind of emission, with options, to give to `fit`."""
        known = cls.structure_options + cls.fitting_options
        for name in options:
            if name not in known:
                raise ModelError(f"{cls.__name__} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
        return Family(cls, options)


class CompiledEmission(Emission):
    """A family whose kernels work on blocks directly, and leave missing cells out themselves."""

    #: What any cell may hold, unless the family defines `support` column by column.
    cell: ClassVar[Support] = Support()

    @property
    def support(self) -> list[Support]:
        return [self.cell] * self.n_columns

    @abstractmethod
    def block_log_density(self, block: FloatArray, out: FloatArray) -> None: ...

    @abstractmethod
    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Statistics: ...

    def log_density(self, x: object) -> FloatArray:
        return densities_of(self, self._checked_rows(x)).T

    def statistics(self, x: object, weights: FloatArray) -> Statistics:
        rows = self._checked_rows(x)
        if np.shape(weights) != (len(rows), self.n_states):
            raise DataError(f"weights has shape {np.shape(weights)}, but must have {(len(rows), self.n_states)}.")
        return self.block_statistics(as_block(rows), as_block(np.asarray(weights), fill=0.0))

    def _checked_rows(self, x: object) -> AnyArray:
        data = Batch.of(x)
        values = self.encode(data)
        self.check_support(values, data)
        return values


def as_block(rows: AnyArray, fill: float | None = None) -> FloatArray:
    """Transpose (rows, D) values to a block, padded with `fill` or else with copies of the first row."""
    block = np.empty((rows.shape[1], -(-len(rows) // BLOCK_ROWS) * BLOCK_ROWS))
    block[:, : len(rows)] = rows.T
    block[:, len(rows) :] = block[:, :1] if fill is None else fill
    return block


def densities_of(emission: Emission, x: AnyArray) -> FloatArray:
    """(N, rows) log-densities of encoded rows."""
    block = as_block(x)
    emission.block_log_density(block, out := np.empty((emission.n_states, block.shape[1])))
    return out[:, : len(x)]


def by_column(parameter: FloatArray) -> FloatArray:
    """An (N,) or (N, D) parameter as (N, D)."""
    return parameter.reshape(len(parameter), -1)


def cells_of(x: AnyArray) -> FloatArray:
    """(rows,) or (rows, D) values as (rows, 1, D), to broadcast against (N, D) parameters."""
    return np.asarray(x, np.float64).reshape(len(x), 1, -1)


def check_width(emission: Emission, data: Batch) -> None:
    if data.n_columns != emission.n_columns:
        named = f" ({', '.join(data.names)})" if data.names else ""
        hint = " A list of lists is one sequence; for several, use hm.Batch." if data.single and not named else ""
        raise DataError(f"The data has {data.n_columns} columns{named}, but the model has {emission.n_columns}.{hint}")


def split_vector(vector: ArrayLike, sizes: Iterable[int]) -> list[FloatArray]:
    vector, ends = np.asarray(vector, np.float64), np.cumsum([0, *sizes])
    if vector.shape != (ends[-1],):
        raise ModelError(f"The vector has shape {vector.shape}, but the emission has {ends[-1]} free parameters.")
    return np.split(vector, ends[1:-1])
