"""SQUAREM: extrapolating from three consecutive EM iterates (Varadhan and Roland)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.coordinates import Coordinates

# No odds are changed by a larger factor than e to this power: EM is slow to undo a probability that is far too small.
_LARGEST_LOG_CHANGE = 4.0
#: These follow the rest within a step, so they are left to EM.
QUICK_TO_SETTLE = frozenset(["start", "end", "durations"])


def step_length(moves: Sequence[FloatArray]) -> float:
    """About how many steps' worth is left at the present pace. It is judged on counts, which have no units."""
    first, second, third = map(np.sqrt, moves)
    ratio = np.linalg.norm(second - first) / (np.linalg.norm(third - 2 * second + first) + 1e-300)
    # Coarse values keep rounding error from steering the run.
    return float(2 ** (np.round(4 * np.log2(np.clip(ratio, 1.0, 1e6))) / 4))


def extrapolate(models: Sequence[Model], length: float, constraints: Constraints) -> Model | None:
    """The model `length` steps on; None if that is no further than EM goes, or the parameters cannot be moved."""
    if length <= 1:
        return None
    constraints = replace(constraints, frozen=constraints.frozen | QUICK_TO_SETTLE)
    with np.errstate(all="ignore"):
        try:
            space = Coordinates(models[-1], constraints)
            first, second = map(space.locate, models[:-1])
        except ValueError:  # a family without links, or one whose zeros have changed
            return None
        change = first + 2 * length * (second - first) + length**2 * (first - 2 * second)
        return moved(space, change)


def moved(space: Coordinates, change: FloatArray) -> Model | None:
    limits = [_LARGEST_LOG_CHANGE if link.range == "probability" else np.inf for link in space.links.values()]
    limit = np.repeat(limits, space.sizes)
    far = space.model_at(np.clip(change, -limit, limit))
    # A probability that has underflowed would be taken for a structural zero.
    before, after = space.model.emission, far.emission
    return far if after is before or after.free_parameters() == before.free_parameters() else None
