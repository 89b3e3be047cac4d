"""Transitions held as a list of arcs."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, IntArray, check_shape, read_only, safe_log
from hidmark.emissions.statistics import NO_DATA
from hidmark.errors import ModelError
from hidmark.transitions.base import ArcList, Transitions


class Sparse(Transitions):
    """Arcs with `weights`, sorted by target and then by source. Build one with `of` or `checked`."""

    def __init__(self, n_states: int, sources: IntArray, targets: IntArray, weights: FloatArray) -> None:
        self.n_states, self.sources, self.targets, self.weights = n_states, sources, targets, weights

    @classmethod
    def of(cls, n_states: int, sources: ArrayLike, targets: ArrayLike, weights: ArrayLike) -> Self:
        """From arcs in any order. Those that join the same two states are added."""
        sources, targets = np.asarray(sources, np.int64), np.asarray(targets, np.int64)
        if len(sources) and not 0 <= min(sources.min(), targets.min()) <= max(sources.max(), targets.max()) < n_states:
            raise ModelError(f"An arc names a state outside 0 to {n_states - 1}.")
        cells, places = np.unique(targets * n_states + sources, return_inverse=True)
        totals = np.bincount(places, weights, len(cells)).astype(np.float64)
        return cls(n_states, cells % n_states, cells // n_states, totals)

    @classmethod
    def from_log(cls, n_states: int, arcs: ArcList) -> Self:
        """The recursions use the logs, which may be beyond the range of a float."""
        own = cls(n_states, arcs.sources, arcs.targets, np.exp(np.minimum(arcs.log_weights, 700.0)))
        own.arc_list = arcs
        return own

    @classmethod
    def checked(cls, matrix: Any) -> Self:
        check_shape("transitions", matrix, (matrix.shape[0],) * 2, "its rows")
        cells = matrix.tocoo()
        wrong = ~((cells.data >= 0) & (cells.data < np.inf))
        if wrong.any():
            k = wrong.argmax()
            raise ModelError(
                f"transitions[{cells.row[k]}, {cells.col[k]}] is {cells.data[k]:g}, not a finite weight of 0 or more."
            )
        kept = cells.data > 0
        return cls.of(matrix.shape[0], cells.row[kept], cells.col[kept], cells.data[kept])

    @cached_property
    def matrix(self) -> Any:
        from scipy.sparse import csr_array

        matrix = csr_array((self.weights, (self.sources, self.targets)), shape=(self.n_states,) * 2)
        read_only(matrix.data)
        return matrix

    @property
    def dense(self) -> FloatArray:
        return self.matrix.toarray()

    @cached_property
    def arc_list(self) -> ArcList:
        return ArcList(self.sources, self.targets, safe_log(self.weights))

    def with_weights(self, weights: FloatArray) -> Self:
        return type(self)(self.n_states, self.sources, self.targets, weights)

    def normalized(self, counts: FloatArray, totals: FloatArray, least: float) -> FloatArray:
        possible = self.weights > 0
        counts = np.where(possible, np.maximum(counts, 0.0), 0.0)
        sums = self.by_source(self.row_sums(counts))
        counts = np.where(sums > NO_DATA, np.maximum(counts, possible * (least * np.minimum(sums, 1.0))), self.weights)
        return counts * self.by_source(totals / np.maximum(self.row_sums(counts), 1e-300))

    def row_sums(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.sources, values, self.n_states).astype(np.float64)

    def by_source(self, values: FloatArray) -> FloatArray:
        return values[self.sources]

    def from_arcs(self, values: FloatArray) -> FloatArray:
        return values

    def align(self, matrix: Any) -> FloatArray:
        if hasattr(matrix, "tocsr"):
            return np.asarray(matrix.tocsr()[self.sources, self.targets]).ravel()
        return np.broadcast_to(matrix, (self.n_states,) * 2)[self.sources, self.targets]
