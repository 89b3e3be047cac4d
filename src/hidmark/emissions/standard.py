"""The base of the built-in families."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.emissions.base import CompiledEmission
from hidmark.emissions.links import Link, tied
from hidmark.emissions.statistics import Statistics
from hidmark.emissions.ties import Ties, leaders_of, pool, ties_among


class StandardEmission(CompiledEmission):
    """A family whose states can share parameters, whose fields can be frozen, and which knows its gradient."""

    shared: Ties | None = None

    @abstractmethod
    def update(self, stats: Statistics, frozen: Collection[str], **settings: Any) -> Self: ...

    @abstractmethod
    def slopes(self, stats: Statistics) -> dict[str, FloatArray]:
        """Derivatives of the expected log-density by each field, in the form that its link's `pull` takes."""

    def maximize(self, stats: Statistics, **settings: object) -> Self:
        return self.update(stats, (), **settings)

    def gradient(self, stats: Statistics) -> FloatArray:
        slopes, values = self.slopes(stats), self.parameters
        return np.concatenate([self.link(k).pull(values[k], slopes[k].reshape(values[k].shape)) for k in self.links])

    def take(self, states: AnyArray) -> Self:
        values = {name: value[states] for name, value in self.parameters.items()}
        return self.replace(**values, shared=ties_among(self.shared, states))

    def link(self, name: str) -> Link:
        return tied(super().link(name), self.leaders(name))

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
