"""How a network's variables are declared."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, distinct_names, distributions, parameter
from hidmark.emissions import Emission, Gaussian
from hidmark.emissions.base import by_column
from hidmark.errors import ModelError
from hidmark.models.base import column_names
from hidmark.values import Value, storable

MOST_STATES = 1 << 16
_PARENT = re.compile(r"\s*([^\[\]]*[^\[\]\s])\s*(?:\[\s*-\s*(\d{1,4})\s*\])?\s*")


class Slot(NamedTuple):
    """A hidden variable, `lag` steps ago."""

    name: str
    lag: int

    @classmethod
    def parse(cls, text: object) -> Self:
        found = _PARENT.fullmatch(text) if isinstance(text, str) else None
        if found is None:
            raise ModelError(f'The parent {text!r} must be a name such as "rain", or "rain[-1]" for the step before.')
        return cls(found[1], int(found[2] or 0))

    def __str__(self) -> str:
        return f"{self.name}[-{self.lag}]" if self.lag else self.name


def check_size(what: str, sizes: list[int]) -> int:
    """The number of joint states, which must be within the limit."""
    count = math.prod(sizes)
    if count > MOST_STATES:
        size = f"{count:,}" if count < 10**18 else f"about 1e{math.log10(count):.0f}"
        raise ModelError(f"{what} have {size} joint states, but the limit is {MOST_STATES:,}.")
    return count


def _checked_parents(parents: str | Iterable[str]) -> tuple[str, ...]:
    is_one = isinstance(parents, str) or not isinstance(parents, Iterable)
    slots = [str(Slot.parse(parent)) for parent in ([parents] if is_one else parents)]
    return distinct_names("parents", slots, len(slots))


@storable("network.hidden")
@dataclass(frozen=True, eq=False, repr=False)
class Hidden(Value):
    """A discrete hidden variable.

    Parameters
    ----------
    parents : hidden variables: "rain" in the same step, "rain[-1]" in the step before, "rain[-2]" before that
    table : probabilities, with an axis for each parent in order, and a last one for this variable
    start : probabilities at the first step, if some parent is in an earlier one; uniform by default. They may have
        an axis for each parent in the same step.
    states : the names of its values; by default 0, 1, ...
    """

    parents: Sequence[str]
    table: Any
    start: Any = None
    states: Any = None

    def __post_init__(self) -> None:
        self.set_fields(parents=_checked_parents(self.parents))
        table = distributions("table", self.table, len(self.parents) + 1)
        size, start = table.shape[-1], self.start
        if size < 2:
            raise ModelError("A hidden variable needs at least two values.")
        same_step = sum(not slot.lag for slot in self.slots)
        if same_step < len(self.parents):
            start = distributions("start", np.full(size, 1 / size) if start is None else start, *{1, same_step + 1})
        elif start is not None:
            raise ModelError("start is for variables with a parent in an earlier step. Here `table` serves every step.")
        states = tuple(range(size)) if self.states is None else distinct_names("states", self.states, size)
        self.set_fields(table=table, start=start, states=states)

    @property
    def slots(self) -> list[Slot]:
        return [Slot.parse(parent) for parent in self.parents]

    @property
    def tables(self) -> dict[str, FloatArray]:
        return {"table": self.table} if self.start is None else {"table": self.table, "start": self.start}

    @property
    def start_slots(self) -> list[Slot]:
        """The parents that `start` has an axis for."""
        return [slot for slot in self.slots if not slot.lag] if self.start.ndim > 1 else []


@storable("network.observed")
@dataclass(frozen=True, eq=False, repr=False)
class Observed(Value):
    """An observed variable.

    Parameters
    ----------
    parents : hidden variables, written as for `Hidden`
    emission : any emission, with a state for each combination of the parents' values; the last parent varies fastest
    columns : the data frame's columns that it reads; by default the one with this variable's name
    additive : whether fitting keeps a Gaussian's mean a sum of one term for each parent (see `sum_of`)
    """

    parents: Sequence[str]
    emission: Any
    columns: Any = None
    additive: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.emission, Emission):
            raise ModelError(f"emission is {self.emission!r}, but must be an emission such as hm.Poisson(rates).")
        if self.additive and not (isinstance(self.emission, Gaussian) and self.emission.covariance == "tied"):
            raise ModelError("An additive variable needs a Gaussian with one covariance. Use hm.Observed.sum_of.")
        self.set_fields(columns=column_names("columns", self.columns, self.emission.n_columns))
        self.set_fields(parents=_checked_parents(self.parents))

    @classmethod
    def sum_of(cls, terms: Mapping[str, ArrayLike], variance: ArrayLike, columns: Iterable[str] | None = None) -> Self:
        """One term for each parent, plus Gaussian noise: the emission of a factorial HMM.

        `terms` has a number, or a row of D, for each value of each parent. `variance` may be a (D, D) covariance.
        """
        levels = [by_column(parameter(f"The term of {name}", values, 1, 2)) for name, values in terms.items()]
        if len({term.shape[1] for term in levels}) != 1:
            raise ModelError("sum_of needs at least one term, and all with the same number of columns.")
        check_size("The terms", [len(term) for term in levels])
        means = reduce(lambda total, term: (total[:, None] + term).reshape(-1, term.shape[1]), levels)
        spread = parameter("variance", variance, 0, 1, 2)
        spread = spread if spread.ndim == 2 else np.diag(spread if spread.ndim else np.full(means.shape[1], spread))
        return cls(list(terms), Gaussian(means, covariances=spread, covariance="tied"), columns, additive=True)

    def columns_as(self, name: str) -> tuple[str, ...]:
        """The columns that it reads, when it is called `name`."""
        roles = self.emission.roles
        alone = {roles.responses[0].source: name} if len(roles.responses) == 1 else {}
        return self.columns or tuple(own or alone.get(k, f"{name}{k}") for k, own in enumerate(roles.names))

    @property
    def slots(self) -> list[Slot]:
        return [Slot.parse(parent) for parent in self.parents]
