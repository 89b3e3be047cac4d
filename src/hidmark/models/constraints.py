"""What a fit may change, and the priors and floors that it obeys."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hidmark.emissions.fitting import Settings
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import ModelError
from hidmark.transitions.ties import TiedTransitions


class Prior(NamedTuple):
    """Imaginary counts added to those of the data: each a number, or an array of the parameter's shape.

    A count of c is a Dirichlet prior of concentration c + 1. An emission's prior is an option of its `family`.
    """

    start: Any = 0.0
    transitions: Any = 0.0
    end: Any = 0.0


@dataclass(frozen=True)
class Constraints:
    #: The full names of the parameters that stay as they are: see `frozen_names`.
    frozen: frozenset[str] = frozenset()
    prior: Prior | None = None
    #: Options for the emission's M-step.
    settings: Settings = field(default_factory=dict)
    least_count: float = LEAST_COUNT
    #: Whether the start is the transitions' stationary distribution.
    stationary: bool = False
    ties: TiedTransitions | None = None


def frozen_names(frozen: Collection[str], parts: dict[str, list[str]], option: str = "frozen") -> frozenset[str]:
    """The parameters that `frozen` stands for. `parts` has those of each group, such as "emission".

    "angle.means" is also frozen by "angle", and by "means". Variances and covariances answer to both names.
    """
    names, found = [name for members in parts.values() for name in members], set[str]()
    for wanted in frozen:
        matches = parts.get(wanted) or [name for name in names if _spread_alike(wanted) in _spellings(name)]
        if not matches and wanted not in parts:
            known = ", ".join(dict.fromkeys([*parts, *names]))
            raise ModelError(f"{option} names {wanted!r}, but this model's parts are: {known}.")
        found.update(matches)
    return frozenset(found)


def _spread_alike(name: str) -> str:
    return name.removesuffix("covariances") + "variances" if name.endswith("covariances") else name


def _spellings(name: str) -> set[str]:
    owner, _, own = _spread_alike(name).rpartition(".")
    return {_spread_alike(name), owner or own, own}
