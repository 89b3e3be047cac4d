"""The times of a state-space model: those of its data, and of the steps ahead."""

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.data.clock import Time, gap_between
from hidmark.data.grid import Grid, has_many_repeats, timed
from hidmark.errors import DataError, argument


def gaps(batch: Batch, name: str | None) -> FloatArray:
    if batch.times is None:
        advice = f"Give a table with the column {name!r}" if name else f"Name their column with {argument('time')}"
        raise DataError(f"The model is in continuous time, so it needs each row's time. {advice}.")
    return batch.gaps()


def with_unit_steps(batch: Batch, name: str | None) -> Batch:
    batch.time, batch.times = name, np.arange(float(batch.n_rows)) - batch.offsets[:-1].repeat(batch.lengths)
    return batch


def check_one_row_a_step(batch: Batch) -> None:
    if batch.times is not None and not batch.time_fault and has_many_repeats(batch):
        row = int(np.setdiff1d(np.flatnonzero(batch.gaps() == 0), batch.offsets)[0])
        raise DataError(
            f"{batch.locate(row)} repeats the time of another, as many do, and this model takes rows as steps. For "
            f"several readings of one instant, give it a {argument('step')} or use `LinearGaussian.continuous`. "
            f"For several sequences, name their id column with {argument('by')}."
        )


def steps_between(earlier: Time, later: Time, grid: Grid) -> float:
    gap_between(earlier, later)  # checks their kinds and their order
    return float(grid.steps_between(timed(np.array([earlier, later]), 2))[1])


def time_column(batch: Batch) -> AnyArray:
    return np.asarray(batch.times)
