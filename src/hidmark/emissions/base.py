"""What every emission family provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.links import LINKS
from hidmark.emissions.statistics import Statistics
from hidmark.emissions.ties import Ties, leaders_of, pool
from hidmark.errors import DataError, ModelError
from hidmark.kernels.products import BLOCK_ROWS
from hidmark.values import Value

LARGEST = float(np.finfo(np.float64).max)


class Support(NamedTuple):
    """The values that a column may hold, besides NaN, and how an error message describes them."""

    description: str = "a finite number"
    low: float = -LARGEST
    high: float = LARGEST
    whole: bool = False


@dataclass(frozen=True)
class Family:
    """A kind of emission and the options for fitting it: what `Gaussian.family(...)` returns."""

    kind: type["Emission"]
    options: Mapping[str, Any] = field(default_factory=dict)

    def blank(self, data: Batch, n_states: int) -> "Emission":
        structure = {name: value for name, value in self.options.items() if name in self.kind.structure_options}
        return self.kind.blank(data, n_states, **structure)

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name in self.kind.fitting_options}


class Emission(Value, ABC):
    """The distribution of an observation in each state.

    A family is a frozen dataclass whose array fields have a row for each state. It defines four methods:
    `log_density`, `statistics`, `maximize` and `sample`. They see rows in no particular order, and never a row
    that is wholly missing. The other methods have defaults.
    """

    #: Options of `family` that go to `blank`, and those that go to `maximize`.
    structure_options: ClassVar[tuple[str, ...]] = ()
    fitting_options: ClassVar[tuple[str, ...]] = ()
    #: The range of each fitted field, for `unconstrained`: "real", "positive", "probability", "distribution" (along
    #: the last axis) or "covariance".
    links: ClassVar[Mapping[str, str]] = {}
    #: A field of the families that let states share parameters.
    shared: Ties | None = None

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
            return {name: len(self.free_entries(name)) for name in self.links}
        return {name: value.size for name, value in self.parameters.items()}

    def take(self, states: AnyArray) -> Self:
        """The emission of these states, in this order."""
        ties = {"shared": self.ties_among(states)} if self.shared else {}
        return self.replace(**{name: value[states] for name, value in self.parameters.items()}, **ties)

    # Shared parameters

    def leaders(self, name: str) -> IntArray | None:
        """For each state, the first of those that share this parameter with it. None if it is not shared."""
        return leaders_of(self.shared, name)

    def pooled(self, name: str, sums: FloatArray) -> FloatArray:
        """Each state's `sums`, added up over the states that share this parameter."""
        return pool(sums, self.leaders(name))

    def as_tied(self, name: str, values: FloatArray) -> FloatArray:
        """`values`, with each leader's copied to its group, so that rounding cannot part them."""
        leaders = self.leaders(name)
        return values if leaders is None else values[leaders]

    def ties_among(self, states: AnyArray) -> Any:
        """`shared` for the emission that `take` builds."""
        return self.shared and {name: np.array(groups)[states].tolist() for name, groups in self.shared.items()}

    # For standard errors, residuals, forecasts and plots

    def cdf(self, x: FloatArray) -> FloatArray:
        """(rows, N, D): P(X <= x) for each cell of encoded rows, its column taken alone. NaN where it is missing."""
        raise self._lacks("cdf")

    def cdf_below(self, x: FloatArray) -> FloatArray:
        """P(X < x), which differs from `cdf` at the values that have a probability of their own."""
        return self.cdf(np.where(self.discrete, np.ceil(x) - 1, x))

    @property
    def discrete(self) -> tuple[bool, ...]:
        """Whether each column holds whole numbers only."""
        return tuple(bool(column.whole) for column in self.support)

    @property
    def circular(self) -> tuple[bool, ...]:
        """Whether each column holds angles, which must be averaged as directions."""
        return (False,) * len(self.discrete)

    def expected(self) -> FloatArray:
        """(N, D): the mean of each column in each state."""
        raise self._lacks("expected")

    def unconstrained(self) -> FloatArray:
        """The free parameters as one flat array, on scales with no bounds. Zeros and ties are left out."""
        return np.concatenate(self._all_free_entries())

    def from_unconstrained(self, vector: Any) -> Self:
        """The inverse of `unconstrained`: an emission with this one's zeros, ties and structure."""
        parts = split_vector(vector, self._all_free_entries())
        return self.replace(**{name: self.rebuilt(name, part) for name, part in zip(self.links, parts)})

    def free_entries(self, name: str) -> FloatArray:
        """One field's part of `unconstrained`."""
        values, leaders = getattr(self, name), self.leaders(name)
        return LINKS[self.links[name]].free(values if leaders is None else values[np.unique(leaders)])

    def rebuilt(self, name: str, entries: FloatArray) -> FloatArray:
        """The field whose `free_entries` these are."""
        values, leaders, link = getattr(self, name), self.leaders(name), LINKS[self.links[name]]
        if leaders is None:
            return link.rebuilt(values, entries)
        firsts, groups = np.unique(leaders, return_inverse=True)
        return link.rebuilt(values[firsts], entries)[groups]

    def _all_free_entries(self) -> list[FloatArray]:
        if not self.links:
            raise self._lacks("links` or `unconstrained")
        return [self.free_entries(name) for name in self.links]

    def _lacks(self, method: str) -> ModelError:
        return ModelError(f"{type(self).__name__} defines no `{method}`, which this needs.")

    # Reading data

    @property
    def support(self) -> list[Support]:
        """What each column of `encode` may hold."""
        return [Support()] * self.n_columns

    @cached_property
    def bounds(self) -> FloatArray:
        """`support` for the kernels."""
        return np.array([column[1:] for column in self.support], dtype=np.float64).T.copy()

    def encode(self, data: Batch) -> AnyArray:
        """The (T, D) numbers whose rows `log_density` is given."""
        self.check_width(data)
        return data.numbers()

    def check_width(self, data: Batch) -> None:
        if data.n_columns != self.n_columns:
            named = f" ({', '.join(data.names)})" if data.names else ""
            hint = " A list of lists is one sequence; for several, use hm.Batch." if data.single and not named else ""
            raise DataError(f"The data has {data.n_columns} columns{named}, but the model has {self.n_columns}.{hint}")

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
        rows: Any = slice(None) if seen.all() else seen
        out[:, ~seen] = 0.0
        if seen.any():
            out[:, rows] = self.log_density(block[:, rows].T).T
        if not out.max() < np.inf:
            raise ModelError(f"{type(self).__name__}.log_density gave NaN or +inf. It must give numbers or -inf.")

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Statistics:
        seen = ~np.isnan(block).all(axis=0)
        rows: Any = slice(None) if seen.all() else seen
        return self.statistics(block[:, rows].T, weights[:, rows].T)

    # Fitting

    @classmethod
    def family(cls, **options: Any) -> Family:
        """This kind of emission, with options, to give to `fit`."""
        known = cls.structure_options + cls.fitting_options
        for name in options:
            if name not in known:
                raise ModelError(f"{cls.__name__} has no option {name!r}. It has: {', '.join(known) or 'none'}.")
        return Family(cls, options)

    @classmethod
    def blank(cls, data: Batch, n_states: int) -> Self:
        """Any valid parameters of the right shape for `data`. `fit` finds starting values from there."""
        raise ModelError(f"{cls.__name__} defines no `blank`. Give fit an instance as emission=, or a model as init=.")

    def default_settings(self, x: FloatArray) -> dict[str, Any]:
        """Options for `maximize` that scale with the data, such as floors, from a sample `x` of its rows."""
        return {}

    def settings(self, x: FloatArray, family: Family | None, least_count: float) -> dict[str, Any]:
        """All the options for `maximize`: the caller's, over those that suit the sample `x`."""
        if family and family.options.get("shared") and not self.shared:
            raise ModelError("emission asks for shared parameters, but those of init are not. Give init its shared=.")
        floor = {"least_count": least_count} if "least_count" in self.fitting_options else {}
        return {**floor, **self.default_settings(x), **(family.settings if family else {})}

    def update(self, stats: Statistics, frozen: Collection[str], **settings: Any) -> Self:
        """`maximize`, with the fields named in `frozen` left as they are."""
        best = self.maximize(stats, **settings)
        kept = {name: value for name, value in self.parameters.items() if name in frozen}
        return best.replace(**kept) if kept else best

    def log_prior(self, **settings: Any) -> float:
        """The log-density, up to a constant, of the prior that `maximize` applies."""
        return 0.0

    def features(self, x: FloatArray) -> FloatArray:
        """Columns in which nearness means a likely common state. Starting values come from clustering them."""
        return x

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: Any) -> Self:
        """Parameters for states that are newly defined by their (N, rows) `weights`."""
        return self.maximize(self.block_statistics(block, weights), **settings)


class CompiledEmission(Emission):
    """A family whose kernels work on blocks directly, and leave missing cells out themselves."""

    @abstractmethod
    def block_log_density(self, block: FloatArray, out: FloatArray) -> None: ...

    @abstractmethod
    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Statistics: ...

    def log_density(self, x: Any) -> FloatArray:
        block, n_rows = self._checked_block(x)
        out = np.empty((self.n_states, block.shape[1]))
        self.block_log_density(block, out)
        return out[:, :n_rows].T

    def statistics(self, x: Any, weights: FloatArray) -> Statistics:
        block, n_rows = self._checked_block(x)
        if np.shape(weights) != (n_rows, self.n_states):
            raise DataError(f"weights has shape {np.shape(weights)}, but must have {(n_rows, self.n_states)}.")
        return self.block_statistics(block, as_block(np.asarray(weights), fill=0.0))

    def _checked_block(self, x: Any) -> tuple[FloatArray, int]:
        data = Batch.of(x)
        values = self.encode(data)
        self.check_support(values, data)
        return as_block(values), len(values)


def as_block(rows: AnyArray, fill: float | None = None) -> FloatArray:
    """Transpose (rows, D) values to a block, padded with `fill` or else with copies of the first row."""
    block = np.empty((rows.shape[1], -(-len(rows) // BLOCK_ROWS) * BLOCK_ROWS))
    block[:, : len(rows)] = rows.T
    block[:, len(rows) :] = block[:, :1] if fill is None else fill
    return block


def by_column(parameter: FloatArray) -> FloatArray:
    """An (N,) or (N, D) parameter as (N, D)."""
    return parameter.reshape(len(parameter), -1)


def cells_of(x: Any) -> FloatArray:
    """(rows,) or (rows, D) values as (rows, 1, D), to broadcast against (N, D) parameters."""
    return np.asarray(x, np.float64).reshape(len(x), 1, -1)


def split_vector(vector: Any, like: Sequence[FloatArray]) -> list[FloatArray]:
    """Cut a flat array into parts as long as those of `like`."""
    vector, ends = np.asarray(vector, np.float64), np.cumsum([len(part) for part in like])
    if vector.shape != (ends[-1],):
        raise ModelError(f"The vector has shape {vector.shape}, but the emission has {ends[-1]} free parameters.")
    return np.split(vector, ends[:-1])
