"""What a network's verbs return: the core's results, one for each hidden variable."""

from dataclasses import dataclass
from typing import Any

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.results import Result, time_column, unused_name, variable_columns


@dataclass(frozen=True, eq=False, repr=False)
class ByVariable(Result):
    """`result["name"]` is a variable's own result. For a Batch, `result[i]` is sequence i's."""

    results: dict[str, Any]

    @property
    def variables(self) -> dict[str, Any]:
        return self.results

    def __getitem__(self, key: int | str) -> Any:
        return self.variables[key] if isinstance(key, str) else super().__getitem__(key)

    def _sequence(self, index: int, rows: slice) -> dict[str, object]:
        own = {name: result[index] for name, result in self.variables.items()}
        return super()._sequence(index, rows) | {"results": own}

    def _columns(self) -> dict[str, AnyArray]:
        return variable_columns({name: result._columns() for name, result in self.variables.items()})

    @property
    def _first(self) -> Any:
        return next(iter(self.variables.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.variables)}; {self._size()})"


class Marginals(ByVariable):
    """A Posterior for each hidden variable."""

    @property
    def log_likelihood(self) -> float | FloatArray:
        return self._first.log_likelihood


class JointPath(ByVariable):
    """The most probable path of all the variables together, as a Path for each."""

    @property
    def log_prob(self) -> float | FloatArray:
        return self._first.log_prob


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSample(ByVariable):
    """Each hidden variable's `.states` and `.labels`, and the (T, D) observations."""

    observations: AnyArray
    columns: tuple[str, ...]

    by_row = ("observations",)

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        return self.batch.with_values(self.batch.as_sorted(self.observations), self.columns)

    def _columns(self) -> dict[str, AnyArray]:
        hidden = {unused_name(name, self.columns): cells for name, cells in super()._columns().items()}
        return time_column(self.batch) | hidden | dict(zip(self.columns, self.observations.T))
