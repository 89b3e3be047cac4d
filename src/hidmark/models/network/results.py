"""What a network's verbs return: the core's results, one for each hidden variable."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.results import Result, unused_name


@dataclass(frozen=True, eq=False, repr=False)
class ByVariable(Result):
    """`result["name"]` is a variable's own result. For a Batch, `result[i]` is sequence i's."""

    variables: dict[str, Any]

    def __getitem__(self, key: int | str) -> Any:
        return self.variables[key] if isinstance(key, str) else super().__getitem__(key)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        return {"variables": {name: result[index] for name, result in self.variables.items()}}

    def _columns(self) -> dict[str, AnyArray]:
        columns: dict[str, AnyArray] = {}
        for name, result in self.variables.items():
            for key, cells in result._columns().items():
                columns[unused_name(name if key == "state" else f"p_{name}{key[1:]}", columns)] = cells
        return columns

    @property
    def _any(self) -> Any:
        return next(iter(self.variables.values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.variables)}; {self._size()})"


class Marginals(ByVariable):
    """A Posterior for each hidden variable."""

    @property
    def log_likelihood(self) -> Any:
        return self._any.log_likelihood


class JointPath(ByVariable):
    """The most probable path of all the variables together, as a Path for each."""

    @property
    def log_prob(self) -> Any:
        return self._any.log_prob


@dataclass(frozen=True, eq=False, repr=False)
class NetworkSample(ByVariable):
    """Each hidden variable's `.states` and `.labels`, and the (T, D) observations."""

    observations: AnyArray
    columns: tuple[str, ...]

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        return self.batch.with_values(self.observations, self.columns)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        own = {
            name: result.__class__(self.batch[index], result.state_names, result.states[rows])
            for name, result in self.variables.items()
        }
        return {"variables": own, "observations": self.observations[rows]}

    def _columns(self) -> dict[str, AnyArray]:
        hidden = {unused_name(name, self.columns): cells for name, cells in super()._columns().items()}
        return {**hidden, **dict(zip(self.columns, np.transpose(self.observations)))}
