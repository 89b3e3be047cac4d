"""Transitions that differ from row to row, as one pass over the data takes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np

from hidmark.arrays import FloatArray, IntArray, safe_log
from hidmark.emissions.statistics import Statistics
from hidmark.kernels.densities.categorical import look_up, tally
from hidmark.kernels.recursions.arcs import Arcs, split_weights
from hidmark.kernels.recursions.generators import split_probabilities
from hidmark.kernels.recursions.row_weights import RowWeights
from hidmark.runtime.workspace import Workspace

#: Gives a block of the data's "covariates", "labels", "gaps" or "gap_codes", in the order of the recursion's lanes.
Gather = Callable[[str], FloatArray]


class Drivers(Protocol):
    """What the data holds beside its observations."""

    labels: FloatArray | None
    gaps: FloatArray | None

    @property
    def distinct_gaps(self) -> IntArray: ...


class ByRow(ABC):
    """Weights are (arcs, rows) blocks, which give each row the arcs that lead into it."""

    arcs: Arcs
    #: Whether there is an arc for every pair of states, with weights that `fill` can give.
    is_dense = False
    #: Whether `looked_up` gives anything.
    has_table = False

    def looked_up(self, gather: Gather, counts: bool, space: Workspace) -> RowWeights | None:
        """The block's weights, if they are rows of a table. Their uses then stand for `statistics`."""
        return None

    @abstractmethod
    def block_log_weights(self, gather: Gather, n_rows: int, space: Workspace) -> FloatArray: ...

    @abstractmethod
    def statistics(self, gather: Gather, weights: FloatArray, uses: FloatArray, space: Workspace) -> Statistics:
        """From the expected `uses` of each arc, which may be overwritten. Unless dense, `weights` are logarithms."""

    def split(self, weights: FloatArray, space: Workspace) -> tuple[FloatArray, FloatArray]:
        """The block's weights as the exact recursion takes them."""
        return split_log_weights(weights)

    def total(self, statistics: Statistics) -> Statistics:
        """The E-step's transition counts, from the sum of `statistics` over the blocks."""
        return statistics


class DenseByRow(ByRow):
    is_dense = True

    def __init__(self, n_states: int) -> None:
        self.n_states, self.arcs = n_states, all_arcs(n_states)

    @abstractmethod
    def fill(self, gather: Gather, out: FloatArray, space: Workspace) -> None: ...

    def block_log_weights(self, gather: Gather, n_rows: int, space: Workspace) -> FloatArray:
        self.fill(gather, weights := space.array("arc weights", self.n_states**2, n_rows), space)
        return safe_log(weights)

    def split(self, weights: FloatArray, space: Workspace) -> tuple[FloatArray, FloatArray]:
        mantissas, exponents = (space.array(name, *weights.shape) for name in ("mantissas", "exponents"))
        split_probabilities(weights, mantissas, exponents)
        return mantissas, exponents


def split_log_weights(log_weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The (mantissas, exponents) that the exact recursion takes."""
    mantissas, exponents = np.empty_like(log_weights), np.empty_like(log_weights)
    split_weights(log_weights.ravel(), mantissas.ravel(), exponents.ravel())
    return mantissas, exponents


@cache
def all_arcs(n: int) -> Arcs:
    return Arcs(np.arange(n + 1) * n, np.tile(np.arange(n), n))


def by_arc(matrices: FloatArray) -> FloatArray:
    """(..., N, N) matrices with their entries in the order of the arcs: by target, then by source."""
    return np.ascontiguousarray(matrices.swapaxes(-1, -2)).reshape(*matrices.shape[:-2], -1)


def as_matrices(values: FloatArray, n: int) -> FloatArray:
    """The inverse of `by_arc`."""
    return values.reshape(*values.shape[:-1], n, n).swapaxes(-1, -2)


class Powers(DenseByRow):
    """A gap of k steps is crossed by the k-th power of the matrix. The counts are those of the single steps in it."""

    has_table = True

    def __init__(self, matrix: FloatArray, exponents: IntArray, align: Callable[[FloatArray], FloatArray]) -> None:
        super().__init__(len(matrix))
        self.matrix, self.exponents, self.align = matrix, exponents, align
        # The look-up kernels keep a last row for missing codes.
        self.table = by_arc(powers(matrix, np.append(exponents, 0))[0])

    def looked_up(self, gather: Gather, counts: bool, space: Workspace) -> RowWeights:
        n_codes, n_arcs = self.table.shape
        table, uses = both = space.array("table of weights", 2, n_codes, -(-n_arcs // 8) * 8)
        step = space.array("step's weights", 2 * n_arcs + 8, 8)
        both[:] = step[:] = 0.0
        table[:, :n_arcs] = self.table
        return RowWeights(step, table, gather("gap_codes"), uses if counts else uses[:0])

    def fill(self, gather: Gather, out: FloatArray, space: Workspace) -> None:
        look_up(self.table, gather("gap_codes"), out)

    def statistics(self, gather: Gather, weights: FloatArray, uses: FloatArray, space: Workspace) -> FloatArray:
        tally(gather("gap_codes"), uses, counts := np.zeros_like(self.table))
        return counts[:-1]

    def total(self, statistics: FloatArray) -> FloatArray:
        slopes = as_matrices(statistics / np.maximum(self.table[:-1], 1e-300), self.n_states)
        return self.align(self.matrix * powers(self.matrix, self.exponents, slopes)[1])


def powers(matrix: FloatArray, exponents: IntArray, slopes: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """The (K, N, N) powers, by squaring; and the derivative by `matrix` of their sum weighted by `slopes`."""
    n, is_stochastic = len(matrix), bool(np.abs(matrix.sum(axis=1) - 1).max() < 1e-12)
    result, derivative = np.tile(np.eye(n), (len(exponents), 1, 1)), np.zeros((len(exponents), n, n))
    for bit in range(int(exponents.max()).bit_length() - 1, -1, -1):
        is_set = ((exponents >> bit) & 1).astype(bool)[:, None, None]
        square = result @ result
        if slopes is not None:
            derivative = derivative @ result + result @ derivative
            derivative = np.where(is_set, derivative @ matrix + square @ slopes.swapaxes(1, 2), derivative)
        result = np.where(is_set, square @ matrix, square)
        if is_stochastic and bit % 4 == 0:  # each squaring would double the error in the rows' sums
            result /= result.sum(axis=2, keepdims=True)
    return result, derivative.sum(axis=0).T
