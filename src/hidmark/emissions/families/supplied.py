"""Log-densities that the caller computes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions.base import CompiledEmission, Support
from hidmark.errors import DataError, ModelError
from hidmark.values import storable


@storable("log_density")
@dataclass(frozen=True, eq=False)
class LogDensity(CompiledEmission):
    """The data are themselves (T, n_states) log-densities, or scores from a classifier or a network.

    They need not be normalised. -inf rules a state out, and a row of NaN is a missing observation.
    """

    size: int

    cell = Support("a log-density below 1e300", -np.inf, 1e300)

    def __post_init__(self) -> None:
        self.set_fields(size=whole_number("The number of states", self.size))

    @property
    def n_states(self) -> int:
        return self.size

    @property
    def n_columns(self) -> int:
        return self.size

    def encode(self, data: Batch) -> AnyArray:
        values = super().encode(data)
        if np.isnan(values.min()):
            missing = np.isnan(values)
            partial = missing & ~missing.all(axis=1, keepdims=True)
            if partial.any():
                raise DataError(f"{data.locate(*np.argwhere(partial)[0])} is NaN, but the rest of its row is not.")
            return np.where(missing, 0.0, values)
        return values

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        out[...] = block

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> None:
        return None

    def maximize(self, stats: None) -> Self:
        return self

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        raise ModelError("A LogDensity emission has no distribution to draw observations from.")

    @classmethod
    def blank(cls, data: Batch, n_states: int) -> Self:
        return cls(n_states)
