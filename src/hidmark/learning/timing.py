"""What a step is in a fit: a row, a stretch of time on a grid, or nothing, in continuous time."""

from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import BoolArray
from hidmark.data.batch import Batch
from hidmark.data.grid import Grid, find_grid
from hidmark.errors import DataError, ModelError, argument
from hidmark.models.base import Model
from hidmark.models.hmm import HMM
from hidmark.transitions import Rates

#: Unasked, continuous time is kept if it gains this many nats over rows as steps.
LEAST_GAIN = 5.0
# No allowed move starts out rarer than once in this many rows: EM is slow to revive a rate.
_RAREST = 200


class Timing(NamedTuple):
    step: str | float | None
    said: tuple[str, ...] = ()
    #: Whether continuous time is to be tried beside rows as steps.
    has_rival: bool = False


def choose_step(asked: Any, preview: Batch, may_be_continuous: bool) -> Timing:
    if preview.times is None:
        if asked not in ("auto", "row"):
            raise ModelError(
                f"{argument('step', asked)} needs the rows' times. Name their column with {argument('time')}."
            )
        return Timing(None)
    if asked != "auto":
        return Timing(asked if asked in ("row", "continuous") else Grid.parse(asked).spelled)
    if preview.time_fault:
        raise DataError(f"{preview.time_fault} Or take the rows as steps, with {argument('step', 'row')}.")
    if (grid := find_grid(preview)) is not None:
        absent = " Absent rows are missing steps." * bool((grid.steps_between(preview) > 1).any())
        return Timing(grid.spelled, (f"A step is {grid.spelled} of {preview.time!r}.{absent}",))
    if may_be_continuous and preview.gaps().any():
        return Timing("row", has_rival=True)
    return Timing("row", ("The times are on no grid, and this model takes rows as steps.",))


def fixed_step(model: Model, asked: Any, preview: Batch) -> Timing:
    """For a kind of model whose matrices settle what a step is."""
    if asked not in ("auto", "continuous" if model.is_continuous else "row"):
        raise ModelError(f"{argument('step', asked)} does not apply to a {type(model).__name__}.")
    if model.is_continuous or preview.times is None or asked == "row":
        return Timing(None)
    grid = find_grid(preview)
    is_even = grid is not None and (grid.steps_between(preview) == 1).all()
    advice = "Rows are steps, though the times are uneven. `LinearGaussian.continuous` moves by the time between rows."
    return Timing(None, () if is_even else (advice,))


def reachable(allowed: BoolArray) -> BoolArray:
    """Where a chain in continuous time can get to between two rows."""
    for _ in range(len(allowed).bit_length()):
        allowed = allowed @ allowed
    return allowed


def in_continuous_time(model: HMM, allowed: BoolArray, mean_gap: float, **fields: Any) -> HMM:
    """`model`, with rates for the `allowed` moves that about match its transitions over the mean gap."""
    staying = np.clip(model.matrix.diagonal(), 0.05, 1 - 1e-9)[:, None]
    rates = np.maximum(model.matrix * -np.log(staying) / (1 - staying), 1 / _RAREST) * allowed / mean_gap
    return model.replace(transitions=Rates(rates), step="continuous", **fields)
