"""What a step is in a fit: a row, a stretch of time on a grid, or nothing, in continuous time."""

from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import BoolArray
from hidmark.data.batch import Batch
from hidmark.data.grid import Grid, find_grid, has_many_repeats
from hidmark.errors import DataError, ModelError, argument
from hidmark.learning.options import FitOptions
from hidmark.models.base import Model
from hidmark.models.hmm import HMM
from hidmark.transitions import Rates

#: Unasked, continuous time is kept if it gains this many nats over rows as steps.
LEAST_GAIN = 5.0
# No allowed move starts out rarer than once in this many rows: EM is slow to revive a rate.
_RAREST = 200
#: Continuous time is tried unasked for at most this many states.
_MOST_STATES_UNASKED = 16


class Timing(NamedTuple):
    step: str | float | None
    said: tuple[str, ...] = ()
    #: Whether continuous time is to be tried beside rows as steps.
    has_rival: bool = False


def timing_for(template: Model, options: FitOptions, preview: Batch) -> Timing:
    """What a step is in the fit of any kind of model."""
    if template.is_continuous and options.step not in ("auto", "continuous"):
        raise ModelError(f"{argument('step', options.step)} does not apply to a model in continuous time.")
    if template.is_continuous or (options.step == "auto" and template.step is not None):
        timing = Timing(template.step)
    elif options.step == "auto" and template.has_own_moves:
        timing = Timing(None)
    else:
        asked = "continuous" if options.is_continuous else options.step
        is_small = 1 < template.n_states <= _MOST_STATES_UNASKED
        is_plain = options.may_be_continuous and not template.emission.roles.lags
        timing = choose_step(asked, preview, is_plain and is_small, _way_to_continuous(template, options))
    return timing._replace(said=timing.said + _said_of_repeats(preview)) if template.takes_repeats else timing


def _way_to_continuous(template: Model, options: FitOptions) -> str:
    if template.takes_repeats:
        return " `LinearGaussian.continuous` moves by the time between rows."
    if options.init is None and options.covariates and not template.emission.roles.lags:
        return f" With {argument('step', 'continuous')}, the covariates act on rates, by the time between rows."
    return ""


def _said_of_repeats(preview: Batch) -> tuple[str, ...]:
    if preview.times is None or preview.time_fault or not has_many_repeats(preview):
        return ()
    advice = f"If they are of several sequences, name their id column with {argument('by')}."
    return (f"Rows of one {preview.time!r} are further readings of one state. {advice}",)


def choose_step(asked: str | float, preview: Batch, may_be_continuous: bool, advice: str = "") -> Timing:
    """`advice` is for times on no grid, if the rows must then be the steps."""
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
    return Timing("row", (f"The times are on no grid, and this model takes rows as steps.{advice}",))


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
