"""Extra zeros, on top of any other family."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, check_shape, parameter, require, safe_log
from hidmark.data.batch import Batch
from hidmark.emissions import fitting
from hidmark.emissions.base import Emission, Family, Support, as_block, cells_of, split_vector
from hidmark.emissions.families.von_mises import VonMises
from hidmark.emissions.links import Link
from hidmark.emissions.protocols import HasCDF, HasMean, offering
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import LEAST_COUNT, Statistics, add, chances
from hidmark.emissions.ties import Ties, checked_ties, ties_among
from hidmark.errors import ModelError
from hidmark.kernels.densities.features import inflate_zeros, split_zeros
from hidmark.kernels.products import BLOCK_ROWS, weighted_sums
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable


class InflatedStatistics(NamedTuple):
    extra: FloatArray  # (N,) weight of the extra zeros
    rest: FloatArray  # (N,) weight of the rows that the base explains
    base: Statistics


@storable("zero_inflated")
@dataclass(frozen=True, eq=False, repr=False)
class ZeroInflated(StandardEmission):
    """One column that is exactly zero with some probability, and otherwise comes from `base`.

    A base of counts can give zeros too. A continuous one gives none.

    Parameters
    ----------
    base : an emission of one column
    zero_probs : (n_states,) probabilities of an extra zero

    Option of `family`: `base`, a family's name or a family with its own options.
    """

    base: Emission
    zero_probs: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"zero_probs": "probability"}
    structure_options = ("base", "shared")
    fitting_options = ("least_count",)

    def __post_init__(self) -> None:
        if not isinstance(self.base, Emission) or len(self.base.support) != 1 or self.base.roles.responses[0].symbols:
            raise ModelError("base must be an emission of one column of numbers. For several columns, use hm.Mixed.")
        probs = parameter("zero_probs", self.zero_probs, 1)
        check_shape("zero_probs", probs, (self.base.n_states,), "the base's states")
        require((probs >= 0) & (probs <= 1), "zero_probs", probs, "it must be from 0 to 1")
        if isinstance(self.base, ZeroInflated):  # two layers of extra zeros cannot be told apart, so they are one
            probs = parameter("zero_probs", probs + (1 - probs) * self.base.zero_probs, 1)
            self.set_fields(base=self.base.base)
        self.set_fields(zero_probs=probs, shared=checked_ties(self.shared, {"zero_probs": probs}))

    @classmethod
    def family(cls, base: object = None, **options: object) -> Family:  # type: ignore[override]
        from hidmark.emissions.choice import named_family

        inner = named_family(base)
        return super().family(base=inner.options["base"] if inner.kind is cls else inner, **options)

    @property
    def circular(self) -> bool:  # type: ignore[override]
        return self.base.circular

    @property
    def parameters(self) -> dict[str, FloatArray]:
        return {**self.base.parameters, "zero_probs": self.zero_probs}

    @property
    def n_states(self) -> int:
        return len(self.zero_probs)

    @property
    def n_columns(self) -> int:
        return 1

    @property
    def support(self) -> list[Support]:
        own = self.base.support[0]
        if own.low <= 0:
            return [own]
        return [own._replace(description=f"0 or {own.description.partition(' (')[0]}", low=0.0)]

    def free_parameters(self) -> dict[str, int]:
        return {**self.base.free_parameters(), **super().free_parameters()}

    def replace(self, **changes: object) -> Self:
        """The base's parameters can be changed by their own names, as `parameters` gives them."""
        inner = {name: changes.pop(name) for name in changes.keys() & self.base.parameters.keys() - {"zero_probs"}}
        return super().replace(**changes, **({"base": self.base.replace(**inner)} if inner else {}))

    def take(self, states: AnyArray) -> Self:
        return type(self)(self.base.take(states), self.zero_probs[states], ties_among(self.shared, states))

    @cached_property
    def _log_terms(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The log probabilities of any zero, of drawing from the base, and of a zero that is drawn from it."""
        from_base, base_zero = safe_log(1 - self.zero_probs), np.full((self.n_states, BLOCK_ROWS), -np.inf)
        if self._base_has_zeros:
            self.base.block_log_density(np.zeros((1, BLOCK_ROWS)), base_zero)
        drawn = from_base + base_zero[:, 0]
        return np.logaddexp(safe_log(self.zero_probs), drawn), from_base, drawn

    @cached_property
    def _base_has_zeros(self) -> bool:
        return self.base.discrete[0] and self.base.support[0].low <= 0

    @staticmethod
    def _split(block: FloatArray, space: Workspace) -> tuple[FloatArray, FloatArray]:
        rest, marks = space.array("rest", *block.shape), space.array("marks", 2, block.shape[1])
        split_zeros(block, rest, marks)
        return rest, marks

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            self.base.block_log_density(block if self._base_has_zeros else self._split(block, space)[0], out)
        inflate_zeros(block, *self._log_terms[:2], out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> InflatedStatistics:
        with Workspace.borrow() as space:
            rest, marks = self._split(block, space)
            (zeros, others), stats = weighted_sums(weights, marks).T, self.base.block_statistics(rest, weights)
        if not self._base_has_zeros:
            return InflatedStatistics(zeros, others, stats)
        at_zero, _, drawn = self._log_terms
        own = zeros * np.exp(drawn - np.maximum(at_zero, -1e300))
        stats = add(stats, self.base.block_statistics(np.zeros((1, BLOCK_ROWS)), as_block(own[None], fill=0.0)))
        return InflatedStatistics(zeros - own, others + own, stats)

    def update(self, stats: InflatedStatistics, frozen: Collection[str], **settings: Any) -> Self:
        base = fitting.m_step(self.base, stats.base, frozen, settings.get("base", {}))
        return self._with_zeros(base, stats.extra, stats.rest, frozen, settings)

    def _with_zeros(
        self, base: Emission, extra: FloatArray, rest: FloatArray, frozen: Collection[str], settings: fitting.Settings
    ) -> Self:
        counts = self.pooled("zero_probs", extra), self.pooled("zero_probs", rest)
        probs = chances(counts[0], counts[1], self.zero_probs, settings.get("least_count", LEAST_COUNT))
        return self.replace(base=base, zero_probs=self.zero_probs if "zero_probs" in frozen else probs)

    def part_settings(self, x: FloatArray, family: Family | None, least_count: float) -> fitting.Settings:
        own = family.options["base"] if family else None
        return {"base": fitting.settings_for(self.base, self._of_base(x), own, least_count)}

    def _of_base(self, x: FloatArray) -> FloatArray:
        return x if self._base_has_zeros else np.where(x == 0, np.nan, x)

    def log_prior(self, **settings: Any) -> float:
        return fitting.log_prior(self.base, settings.get("base", {}))

    @classmethod
    def blank(cls, data: Batch, n_states: int, base: Family | None = None, shared: Ties | None = None) -> Self:
        if base is None:
            raise ModelError('Say what is inflated, as in "zero-inflated-gamma" or hm.ZeroInflated.family("gamma").')
        return cls(base.blank(data, n_states), np.full(n_states, 0.5), shared)

    def features(self, x: FloatArray) -> FloatArray:
        features = fitting.features(self.base, self._of_base(x))
        # As a column of its own, a rare zero would stand out so far as to take a cluster for itself.
        return np.hstack([features, np.where(np.isnan(x), np.nan, x == 0)]) if (x == 0).mean() > 0.05 else features

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: Any) -> Self:
        """The base starts from the other values, and half of the zeros if it can give any."""
        zeros = (block[0] == 0) * (0.5 if self._base_has_zeros else 1.0)
        base = fitting.restart(self.base, self._of_base(block), weights * (1 - zeros), rng, settings.get("base", {}))
        return self._with_zeros(base, weights @ zeros, weights @ (np.isfinite(block[0]) - zeros), (), settings)

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        values = self.base.sample(states, rng)
        values[rng.random(len(states)) < self.zero_probs[states]] = 0
        return values

    def cdf(self, x: FloatArray) -> FloatArray:
        own = offering(self.base, HasCDF).cdf(x)
        return self.zero_probs[:, None] * (cells_of(x) >= 0) + (1 - self.zero_probs[:, None]) * own

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return self.zero_probs[:, None] * (cells_of(x) > 0) + (1 - self.zero_probs[:, None]) * self.base.cdf_below(x)

    def expected(self) -> FloatArray:
        if isinstance(self.base, VonMises):
            return np.angle(self.zero_probs[:, None] + (1 - self.zero_probs[:, None]) * self.base.resultants())
        own = offering(self.base, HasMean).expected()
        return (1 - self.zero_probs[:, None]) * own

    def link(self, name: str) -> Link:
        return super().link(name) if name == "zero_probs" else self.base.link(name)

    def unconstrained(self) -> FloatArray:
        return np.concatenate([self.base.unconstrained(), super().unconstrained()])

    def slopes(self, stats: InflatedStatistics) -> dict[str, FloatArray]:
        return {"zero_probs": stats.extra - (stats.extra + stats.rest) * self.zero_probs}

    def gradient(self, stats: InflatedStatistics) -> Any:
        base = fitting.gradient(self.base, stats.base)
        return None if base is None else np.concatenate([base, super().gradient(stats)])

    def from_unconstrained(self, vector: ArrayLike) -> Self:
        base, own = split_vector(vector, [len(self.base.unconstrained()), len(super().unconstrained())])
        zero_probs = self.link("zero_probs").rebuilt(self.zero_probs, own)
        return self.replace(base=self.base.from_unconstrained(base), zero_probs=zero_probs)
