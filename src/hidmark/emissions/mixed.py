"""Columns of different kinds, each with a family of its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from hidmark.data.batch import Batch
from hidmark.emissions.base import Emission, Family
from hidmark.emissions.composite import Composite
from hidmark.errors import ModelError
from hidmark.values import storable


@storable("mixed")
@dataclass(frozen=True, eq=False)
class Mixed(Composite):
    """Columns that are independent given the state.

    Parameters
    ----------
    parts : an emission for each column's name. A regression also reads the covariates that it names.
    """

    parts: dict[str, Emission]

    structure_options = ("families",)

    def __post_init__(self) -> None:
        parts = dict(self.parts) if isinstance(self.parts, Mapping) else {}
        if not parts or not all(isinstance(p, Emission) and len(p.roles.responses) == 1 for p in parts.values()):
            raise ModelError("parts must map each column's name to an emission of one column.")
        for name, part in parts.items():
            own = list(part.roles.names)
            if own.pop(part.roles.responses[0].source) not in (None, name) or None in own:
                raise ModelError(f"The part {name!r} must have that column as its response, and name its covariates.")
        sizes = {name: part.n_states for name, part in parts.items()}
        if len(set(sizes.values())) > 1:
            raise ModelError(f"The parts differ in their states: {sizes}.")
        self.set_fields(parts=parts)

    def columns_of(self, name: str) -> tuple[str, ...]:
        return tuple(own or name for own in self.parts[name].roles.names)

    @classmethod
    def blank(cls, data: Batch, n_states: int, families: Mapping[str, Family] | None = None) -> Self:
        parts = {}
        for index, (name, family) in enumerate((families or {}).items()):
            own = data.select([name, *family.covariates]) if data.names else data.take_columns([index])
            parts[name] = family.blank(own, n_states)
        return cls(parts)
