"""An emission made of parts that are independent given the state. Whatever it is asked, it asks of them."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions import fitting
from hidmark.emissions.base import (
    CellCodes,
    CompiledEmission,
    Emission,
    Family,
    Roles,
    Support,
    check_width,
    densities_of,
    split_vector,
)
from hidmark.emissions.links import Link
from hidmark.emissions.protocols import HasCDF, HasMean, Simulates, offering
from hidmark.emissions.statistics import Statistics
from hidmark.emissions.tails import Tail, pooled, tails_of
from hidmark.kernels.blocks import pool_states
from hidmark.runtime.workspace import Workspace

T = TypeVar("T")


class Member(NamedTuple):
    name: str
    emission: Emission
    columns: tuple[str, ...]  # the names of those that it reads
    span: slice  # its own among the encoded columns
    states: IntArray | None  # its state in each of the composite's; None if they are the same

    def per_state(self, values: AnyArray, axis: int) -> AnyArray:
        """Values for its own states, as values for the composite's."""
        return values if self.states is None else values.take(self.states, axis)

    def state_in(self, states: IntArray) -> IntArray:
        return states if self.states is None else self.states[states]


class Composite(CompiledEmission):
    """A part's parameters are named after it, as in "angle.means". `composite[name]` reads a part back."""

    parts: dict[str, Emission]

    @abstractmethod
    def columns_of(self, name: str) -> tuple[str, ...]:
        """The names of the columns that a part reads."""

    def states_of(self, name: str) -> IntArray | None:
        return None

    def __getitem__(self, name: str) -> Emission:
        return self.parts[name]

    @cached_property
    def members(self) -> list[Member]:
        members: list[Member] = []
        for name, part in self.parts.items():
            first = members[-1].span.stop if members else 0
            span = slice(first, first + len(part.support))
            members.append(Member(name, part, self.columns_of(name), span, self.states_of(name)))
        return members

    def _with(self, change: Callable[[Member], Emission]) -> Self:
        return self.replace(parts={member.name: change(member) for member in self.members})

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for member in self.members for name in member.columns))

    @cached_property
    def roles(self) -> Roles:
        names, responses, covariates = self.column_names, [], []
        for _, part, columns, span, _ in self.members:
            sources = [names.index(name) for name in columns]
            responses += [
                r._replace(source=sources[r.source], place=span.start + r.place) for r in part.roles.responses
            ]
            covariates += [sources[place] for place in part.roles.covariates]
        lags = max(part.roles.lags for part in self.parts.values())
        designs = tuple(design for part in self.parts.values() for design in part.roles.designs)
        return Roles(names, tuple(responses), tuple(dict.fromkeys(covariates)), lags, designs)

    @property
    def n_states(self) -> int:
        first = self.members[0]
        return first.emission.n_states if first.states is None else len(first.states)

    @property
    def n_columns(self) -> int:
        return len(self.column_names)

    @property
    def support(self) -> list[Support]:
        return [column for part in self.parts.values() for column in part.support]

    @property
    def discrete(self) -> tuple[bool, ...]:
        return tuple(flag for part in self.parts.values() for flag in part.discrete)

    def _named(self, of_part: Callable[[Emission], dict[str, T]]) -> dict[str, T]:
        return {f"{name}.{field}": value for name, part in self.parts.items() for field, value in of_part(part).items()}

    @property
    def parameters(self) -> dict[str, FloatArray]:
        return self._named(lambda part: part.parameters)

    def free_parameters(self) -> dict[str, int]:
        return self._named(lambda part: part.free_parameters())

    def link(self, name: str) -> Link:
        return self._named(lambda part: {field: part.link(field) for field in part.parameters})[name]

    def take(self, states: AnyArray) -> Self:
        return self._with(lambda member: member.emission.take(states))

    def _select(self, data: Batch, wanted: Sequence[str], order: Sequence[str]) -> Batch:
        """Columns by name; or, from data without names, by their places in `order`."""
        return data.select(wanted) if data.names else data.take_columns([order.index(name) for name in wanted])

    def encode(self, data: Batch) -> AnyArray:
        if data.names is None:
            check_width(self, data)
        encoded = []
        for member in self.members:
            own = self._select(data, member.columns, self.column_names)
            encoded.append(member.emission.encode(own))
            member.emission.check_support(encoded[-1], own)
        return np.concatenate(encoded, axis=1, dtype=np.float64)

    @property
    def cell_codes(self) -> CellCodes | None:
        each = [member.emission.cell_codes for member in self.members]
        codes = tuple(column for own in each for column in own or ())
        return codes if all(each) and len(codes) == self.n_columns else None

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            for _, part, _, span, states in self.members:
                term = space.array("term", *out.shape) if span.start else out
                if states is None:
                    part.block_log_density(block[span], term)
                else:
                    part.block_log_density(block[span], own := space.array("own", part.n_states, out.shape[1]))
                    np.take(own, states, axis=0, out=term, mode="clip")
                if span.start:
                    out += term

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> dict[str, Statistics]:
        stats = {}
        with Workspace.borrow() as space:
            for name, part, _, span, states in self.members:
                own = weights
                if states is not None:
                    pool_states(weights, states, own := space.array("own", part.n_states, weights.shape[1]))
                stats[name] = part.block_statistics(block[span], own)
        return stats

    # Fitting

    def part_settings(self, x: FloatArray, family: Family | None, least_count: float) -> fitting.Settings:
        families = family.options.get("families", {}) if family else {}
        by_part = {
            name: fitting.settings_for(part, x[:, span], families.get(name), least_count)
            for name, part, _, span, _ in self.members
        }
        return {"of": by_part}

    def maximize(self, stats: dict[str, Statistics], **settings: object) -> Self:
        return self.update(stats, (), **settings)

    def update(self, stats: dict[str, Statistics], frozen: Collection[str], **settings: object) -> Self:
        def m_step(member: Member) -> Emission:
            own = [name.removeprefix(f"{member.name}.") for name in frozen if name.startswith(f"{member.name}.")]
            return fitting.m_step(member.emission, stats[member.name], own, _own(settings, member))

        return self._with(m_step)

    def log_prior(self, **settings: object) -> float:
        return sum(fitting.log_prior(member.emission, _own(settings, member)) for member in self.members)

    def features(self, x: FloatArray) -> FloatArray:
        return np.hstack([fitting.features(member.emission, x[:, member.span]) for member in self.members])

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: object) -> Self:
        return self._with(lambda m: fitting.restart(m.emission, block[m.span], weights, rng, _own(settings, m)))

    def unconstrained(self) -> FloatArray:
        return np.concatenate([part.unconstrained() for part in self.parts.values()])

    def from_unconstrained(self, vector: ArrayLike) -> Self:
        pieces = iter(split_vector(vector, (len(part.unconstrained()) for part in self.parts.values())))
        return self._with(lambda member: member.emission.from_unconstrained(next(pieces)))

    def gradient(self, stats: dict[str, Statistics]) -> FloatArray | None:
        known = [own for name, part in self.parts.items() if (own := fitting.gradient(part, stats[name])) is not None]
        return np.concatenate(known) if len(known) == len(self.parts) else None

    # Distributions

    def cdf(self, x: FloatArray) -> FloatArray:
        return np.dstack(
            [m.per_state(offering(m.emission, HasCDF).cdf(np.asarray(x)[:, m.span]), 1) for m in self.members]
        )

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return np.dstack([m.per_state(m.emission.cdf_below(np.asarray(x)[:, m.span]), 1) for m in self.members])

    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        tails: list[Tail] = []
        for member in self.members:
            part, own = member.emission, x[:, member.span]
            tails += tails_of(part, own, pooled(log_weights, member.states, part.n_states)) or []
            log_weights = log_weights + member.per_state(densities_of(part, own), 0)
        return tails

    def expected(self) -> FloatArray:
        return np.hstack([m.per_state(offering(m.emission, HasMean).expected(), 0) for m in self.members])

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return self.simulate(states, rng, None, None)

    def inputs_of(
        self, member: Member, history: Batch | None, covariates: Batch | None
    ) -> tuple[Batch | None, Batch | None]:
        """A part's own columns of the earlier rows and of the covariates."""
        wanted = [member.columns[place] for place in member.emission.roles.covariates]
        order = [self.column_names[place] for place in self.roles.covariates]
        given = self._select(covariates, wanted, order) if covariates and wanted else covariates
        return history and self._select(history, member.columns, self.column_names), given

    def simulate(
        self, states: IntArray, rng: np.random.Generator, history: Batch | None, covariates: Batch | None
    ) -> AnyArray:
        columns = []
        for member in self.members:
            part, own = member.emission, member.state_in(states)
            if part.roles.are_conditional:
                drawn = offering(part, Simulates).simulate(own, rng, *self.inputs_of(member, history, covariates))
            else:
                drawn = part.sample(own.ravel(), rng)
            columns.append(drawn.reshape(*states.shape, -1))
        return np.concatenate(columns, axis=-1, dtype=None if len({c.dtype for c in columns}) == 1 else object)


def _own(settings: fitting.Settings, member: Member) -> fitting.Settings:
    return settings.get("of", {}).get(member.name, {})
