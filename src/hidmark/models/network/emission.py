"""A network's observed variables, as one emission of its joint state."""

from dataclasses import dataclass

from hidmark.arrays import IntArray
from hidmark.emissions import Emission
from hidmark.emissions.composite import Composite


@dataclass(frozen=True, eq=False)
class JointEmission(Composite):
    """Each variable reads its `columns`, and is in the state that its parents have, as `states` gives it."""

    parts: dict[str, Emission]
    columns: dict[str, tuple[str, ...]]
    states: dict[str, IntArray]

    def columns_of(self, name: str) -> tuple[str, ...]:
        return self.columns[name]

    def states_of(self, name: str) -> IntArray:
        return self.states[name]
