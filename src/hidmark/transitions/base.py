"""What the recursions and EM need from a set of transitions."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.design import Design
from hidmark.emissions.links import Link, multinomial_logit
from hidmark.emissions.statistics import Statistics
from hidmark.kernels.recursions.arcs import Arcs, mixing_steps
from hidmark.transitions.by_row import ByRow, Drivers, Powers, split_log_weights
from hidmark.transitions.ties import TiedTransitions


class ArcList(NamedTuple):
    """The arcs that have any weight, sorted by target and then by source."""

    sources: IntArray
    targets: IntArray
    log_weights: FloatArray


class Transitions(ABC):
    """Non-negative weights between states. They need not sum to 1.

    `weights` holds them, and expected counts come back in its shape.
    """

    n_states: int
    weights: FloatArray
    #: The terms that the weights depend on, and how they are made of the data (see `covariate.Varying`).
    covariates: tuple[str, ...] = ()
    design = Design()
    #: Whether they are rates, so that the data's gaps are elapsed times and not steps.
    is_continuous = False
    #: The states that a row is in only where its label says so.
    exact: tuple[int, ...] = ()

    @property
    @abstractmethod
    def matrix(self) -> Any:
        """The weights as users see them."""

    @property
    @abstractmethod
    def arc_list(self) -> ArcList: ...

    @abstractmethod
    def with_weights(self, weights: FloatArray) -> Self: ...

    @abstractmethod
    def row_sums(self, values: FloatArray) -> FloatArray:
        """Sum values that have the shape of `weights` over each source state."""

    @abstractmethod
    def by_source(self, values: AnyArray) -> AnyArray:
        """Spread one value per source state over the shape of `weights`."""

    @abstractmethod
    def from_arcs(self, values: FloatArray) -> FloatArray:
        """Values in the order of `arc_list`, put in the shape of `weights`."""

    @abstractmethod
    def align(self, matrix: Any) -> FloatArray:
        """A number or an (N, N) matrix, put in the shape of `weights`."""

    @property
    def products(self) -> FloatArray | None:
        """The padded matrix and its transpose, if the scaled recursion is worth trying."""
        return None

    @property
    def log_matrix(self) -> FloatArray | None:
        """The padded log matrix, if Viterbi is faster on it than on the arcs."""
        return None

    @cached_property
    def arcs(self) -> Arcs:
        return Arcs(np.searchsorted(self.arc_list.targets, np.arange(self.n_states + 1)), self.arc_list.sources)

    @cached_property
    def split_weights(self) -> tuple[FloatArray, FloatArray]:
        return split_log_weights(self.arc_list.log_weights)

    @cached_property
    def mixing_steps(self) -> int:
        return int(mixing_steps(self.arcs))

    @cached_property
    def forgets(self) -> bool:
        """Whether a filter is likely to forget its start, which left-right and periodic models do not."""
        return bool(self.weights.size == self.n_states**2 and self.weights.all()) or self.mixing_steps > 0

    @abstractmethod
    def normalized(self, counts: FloatArray, totals: FloatArray, least: float) -> FloatArray:
        """Share each state's `totals` among its arcs in proportion to `counts`.

        An arc counts at least `least`, zeros stay zero, and a state that was never left keeps its proportions.
        """

    @property
    def dense(self) -> FloatArray:
        return self.weights

    def by_row(self, data: Drivers) -> ByRow | None:
        """None if every row has the same `weights`."""
        return None if data.gaps is None else Powers(self.dense, data.distinct_gaps, self.align)

    def estimates(self) -> dict[str, tuple[FloatArray, str]]:
        """The parameters as users see them, each with its range."""
        return {"transitions": (self.weights, "probability")}

    @property
    def parameter(self) -> FloatArray:
        """What a fit estimates."""
        return self.weights

    def with_parameter(self, values: FloatArray, totals: FloatArray) -> Self:
        """Another `parameter`, with rows that sum to `totals`."""
        return self.with_weights(self.normalized(values, totals, 1e-300))

    def link(self, ties: TiedTransitions | None) -> Link:
        rows = np.broadcast_to(self.by_source(np.arange(self.n_states)), self.weights.shape)
        return multinomial_logit(self.weights, rows.ravel(), ties.groups.ravel() if ties else None)

    def uses(self, counts: Statistics) -> FloatArray:
        """From an E-step's counts, the expected number of times that each move is made."""
        return counts

    def maximize(self, counts: Statistics, totals: FloatArray, least: float, ties: TiedTransitions | None) -> Self:
        """The M-step."""
        return self.with_weights(self.normalized(ties.pooled(counts) if ties else counts, totals, least))
