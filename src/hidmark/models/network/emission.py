"""A network's observed variables, as one emission of its joint state."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.base import CompiledEmission, Emission, Support
from hidmark.emissions.statistics import Statistics
from hidmark.kernels.blocks import pool_states
from hidmark.runtime.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Product(CompiledEmission):
    """Emissions of consecutive columns. In state s, part k is in its own state `rows[k, s]`."""

    parts: tuple[Emission, ...]
    rows: IntArray

    @property
    def n_states(self) -> int:
        return self.rows.shape[1]

    @property
    def n_columns(self) -> int:
        return sum(part.n_columns for part in self.parts)

    @property
    def support(self) -> list[Support]:
        return [column for part in self.parts for column in part.support]

    @cached_property
    def spans(self) -> list[slice]:
        """Each part's columns among the encoded ones."""
        ends = np.cumsum([len(part.support) for part in self.parts]).tolist()
        return list(map(slice, [0, *ends], ends))

    def _each(self) -> Iterator[tuple[Emission, slice, IntArray]]:
        return zip(self.parts, self.spans, self.rows)

    def encode(self, data: Batch) -> AnyArray:
        self.check_width(data)
        encoded, first = [], 0
        for part in self.parts:
            own = data.take_columns(range(first, first := first + part.n_columns))
            encoded.append(part.encode(own))
            part.check_support(encoded[-1], own)
        return np.concatenate(encoded, axis=1, dtype=np.float64)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        out[:] = 0.0
        with Workspace.borrow() as space:
            for part, span, rows in self._each():
                part.block_log_density(block[span], own := space.array("own", part.n_states, out.shape[1]))
                out += np.take(own, rows, axis=0, out=space.array("term", *out.shape), mode="clip")

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> tuple[Statistics, ...]:
        stats = []
        with Workspace.borrow() as space:
            for part, span, rows in self._each():
                pool_states(weights, rows, own := space.array("own", part.n_states, weights.shape[1]))
                stats.append(part.block_statistics(block[span], own))
        return tuple(stats)

    def maximize(self, stats: Any) -> Self:
        return self.replace(parts=tuple(part.maximize(own) for part, own in zip(self.parts, stats)))

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        columns = [part.sample(rows[states], rng).reshape(len(states), -1) for part, _, rows in self._each()]
        return np.concatenate(columns, axis=1, dtype=None if len({column.dtype for column in columns}) == 1 else object)
