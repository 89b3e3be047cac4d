"""Columns of different kinds, each with a family of its own."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.emissions.base import CompiledEmission, Emission, Family, Support, split_vector
from hidmark.emissions.statistics import Statistics
from hidmark.errors import ModelError
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable


@storable("mixed")
@dataclass(frozen=True, eq=False)
class Mixed(CompiledEmission):
    """Columns that are independent given the state.

    Parameters
    ----------
    parts : an emission of one column for each column's name. `mixed[name]` reads one back.
    """

    parts: dict[str, Emission]

    structure_options = ("families",)

    def __post_init__(self) -> None:
        parts = dict(self.parts) if isinstance(self.parts, Mapping) else {}
        if not parts or not all(isinstance(part, Emission) and part.n_columns == 1 for part in parts.values()):
            raise ModelError("parts must map each column's name to an emission of one column.")
        if any(hasattr(part, "lags") for part in parts.values()):
            raise ModelError("A regression cannot be a part of Mixed. Give it as the whole emission.")
        if len({part.n_states for part in parts.values()}) > 1:
            raise ModelError(
                f"The parts differ in their states: { {name: part.n_states for name, part in parts.items()} }."
            )
        self.set_fields(parts=parts)

    def __getitem__(self, name: str) -> Emission:
        return self.parts[name]

    @property
    def n_states(self) -> int:
        return next(iter(self.parts.values())).n_states

    @property
    def n_columns(self) -> int:
        return len(self.parts)

    @property
    def support(self) -> list[Support]:
        return [column for part in self.parts.values() for column in part.support]

    @cached_property
    def _spans(self) -> list[slice]:
        edges = np.cumsum([0, *(len(part.support) for part in self.parts.values())]).tolist()
        return [slice(first, last) for first, last in pairwise(edges)]

    def _each(self) -> Iterator[tuple[str, Emission, slice]]:
        """Each part's name, the part, and its columns among the encoded ones."""
        return zip(self.parts, self.parts.values(), self._spans)

    def free_parameters(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for part in self.parts.values():
            counts.update(part.free_parameters())
        return dict(counts)

    def take(self, states: AnyArray) -> Self:
        return type(self)({name: part.take(states) for name, part in self.parts.items()})

    def encode(self, data: Batch) -> AnyArray:
        if data.names is None:
            self.check_width(data)
        encoded = []
        for index, (name, part) in enumerate(self.parts.items()):
            column = _column(data, name, index)
            encoded.append(part.encode(column))
            part.check_support(encoded[-1], column)
        return np.concatenate(encoded, axis=1, dtype=np.float64)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            for _, part, span in self._each():
                if span.start == 0:
                    part.block_log_density(block[span], out)
                else:
                    part.block_log_density(block[span], term := space.array("term", *out.shape))
                    out += term

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> dict[str, Statistics]:
        return {name: part.block_statistics(block[span], weights) for name, part, span in self._each()}

    def settings(self, x: FloatArray, family: Family | None, least_count: float) -> dict[str, Any]:
        families = family.options.get("families", {}) if family else {}
        return {
            "of": {
                name: part.settings(x[:, span], families.get(name), least_count) for name, part, span in self._each()
            }
        }

    def maximize(self, stats: dict[str, Statistics], **settings: Any) -> Self:
        return self.update(stats, (), **settings)

    def update(self, stats: dict[str, Statistics], frozen: Collection[str], **settings: Any) -> Self:
        parts = self.parts.items()
        return type(self)({name: part.update(stats[name], frozen, **_own(settings, name)) for name, part in parts})

    def log_prior(self, **settings: Any) -> float:
        return sum(part.log_prior(**_own(settings, name)) for name, part in self.parts.items())

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        columns = [part.sample(states, rng).reshape(-1, 1) for part in self.parts.values()]
        alike = len({column.dtype for column in columns}) == 1
        return np.concatenate(columns, axis=1, dtype=None if alike else object)

    @classmethod
    def blank(cls, data: Batch, n_states: int, families: Mapping[str, Family] | None = None) -> Self:
        named = enumerate((families or {}).items())
        return cls({name: family.blank(_column(data, name, index), n_states) for index, (name, family) in named})

    def features(self, x: FloatArray) -> FloatArray:
        return np.hstack([part.features(x[:, span]) for _, part, span in self._each()])

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: Any) -> Self:
        return type(self)(
            {name: part.restart(block[span], weights, rng, **_own(settings, name)) for name, part, span in self._each()}
        )

    def cdf(self, x: FloatArray) -> FloatArray:
        return np.concatenate([part.cdf(np.asarray(x)[:, span]) for _, part, span in self._each()], axis=2)

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return np.concatenate([part.cdf_below(np.asarray(x)[:, span]) for _, part, span in self._each()], axis=2)

    @property
    def discrete(self) -> tuple[bool, ...]:
        return tuple(flag for part in self.parts.values() for flag in part.discrete)

    @property
    def circular(self) -> tuple[bool, ...]:
        return tuple(flag for part in self.parts.values() for flag in part.circular)

    def expected(self) -> FloatArray:
        return np.hstack([part.expected() for part in self.parts.values()])

    def unconstrained(self) -> FloatArray:
        return np.concatenate([part.unconstrained() for part in self.parts.values()])

    def from_unconstrained(self, vector: Any) -> Self:
        pieces = split_vector(vector, [part.unconstrained() for part in self.parts.values()])
        return type(self)(
            {name: part.from_unconstrained(piece) for (name, part), piece in zip(self.parts.items(), pieces)}
        )


def _column(data: Batch, name: str, index: int) -> Batch:
    return data.take_columns([index]) if data.names is None else data.select([name])


def _own(settings: dict[str, Any], name: str) -> dict[str, Any]:
    return settings.get("of", {}).get(name, {})
