"""Transitions held as a full matrix."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark.arrays import FloatArray, check_shape, non_negative, read_only, safe_log
from hidmark.emissions.statistics import proportions
from hidmark.kernels.products import padded_size
from hidmark.runtime.workspace import aligned_zeros
from hidmark.transitions.base import ArcList, Transitions

# An arc on its own costs about as much as this many cells of a matrix product.
_ARC_COST = 6
# The scaled recursion's safety margin assumes weights that are not far above 1.
_LARGEST_SCALED_WEIGHT = 1e10


class Dense(Transitions):
    """(N, N) weights, from row to column. Give `log_weights` too if some are beyond the range of a float."""

    def __init__(self, weights: FloatArray, log_weights: FloatArray | None = None) -> None:
        self.weights, self.n_states, self._log_weights = read_only(weights), len(weights), log_weights

    @classmethod
    def checked(cls, matrix: Any) -> Self:
        weights = non_negative("transitions", matrix, 2)
        check_shape("transitions", weights, (len(weights),) * 2, "its rows")
        return cls(weights)

    @classmethod
    def from_log(cls, log_weights: FloatArray) -> Self:
        return cls(np.exp(np.minimum(log_weights, 700.0)), log_weights)

    @property
    def matrix(self) -> FloatArray:
        return self.weights

    @cached_property
    def log_weights(self) -> FloatArray:
        return safe_log(self.weights) if self._log_weights is None else self._log_weights

    @cached_property
    def arc_list(self) -> ArcList:
        targets, sources = (index.copy() for index in np.nonzero(-np.inf < self.log_weights.T))
        return ArcList(sources, targets, self.log_weights[sources, targets])

    def with_weights(self, weights: FloatArray) -> Self:
        return type(self)(weights)

    def normalized(self, counts: FloatArray, totals: FloatArray, least: float) -> FloatArray:
        shares = proportions(counts, self.weights, least)
        return shares * (totals / np.maximum(shares.sum(axis=1), 1e-300))[:, None]

    def row_sums(self, values: FloatArray) -> FloatArray:
        return values.sum(axis=1)

    def by_source(self, values: FloatArray) -> FloatArray:
        return values[:, None]

    def from_arcs(self, values: FloatArray) -> FloatArray:
        matrix = np.zeros_like(self.weights)
        matrix[self.arc_list.sources, self.arc_list.targets] = values
        return matrix

    def align(self, matrix: Any) -> FloatArray:
        return np.broadcast_to(matrix.toarray() if hasattr(matrix, "toarray") else matrix, self.weights.shape)

    @cached_property
    def _is_crowded(self) -> bool:
        return int(np.count_nonzero(self.weights)) * _ARC_COST > self.weights.size

    @cached_property
    def products(self) -> FloatArray | None:
        if not self._is_crowded or self.weights.max() > _LARGEST_SCALED_WEIGHT:
            return None
        both = aligned_zeros(2, self.n_states, padded_size(self.n_states))
        # Smaller weights cannot matter where the scaled recursion is safe, and would make subnormal products.
        both[0, :, : self.n_states] = kept = self.weights * (self.weights > 1e-95)
        both[1, :, : self.n_states] = kept.T
        return both

    @cached_property
    def log_matrix(self) -> FloatArray | None:
        if not self._is_crowded:
            return None
        padded = aligned_zeros(self.n_states, padded_size(self.n_states))
        padded[:, : self.n_states] = self.log_weights
        return padded
