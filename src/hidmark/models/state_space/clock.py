"""The times of a model in continuous time: those of its data, and of the steps ahead."""

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.data.clock import gap_between
from hidmark.errors import DataError, argument


def gaps(batch: Batch, name: str | None) -> FloatArray:
    if batch.times is None:
        advice = f"Give a table with the column {name!r}" if name else f"Name their column with {argument('time')}"
        raise DataError(f"The model is in continuous time, so it needs each row's time. {advice}.")
    return batch.gaps()


def with_unit_steps(batch: Batch, name: str | None) -> Batch:
    batch.time, batch.times = name, np.arange(float(batch.n_rows)) - batch.offsets[:-1].repeat(batch.lengths)
    return batch


def gaps_ahead(batch: Batch, past: FloatArray, future: Batch | None, ahead: Batch) -> FloatArray:
    """Those that the `future` has, if it has times. Otherwise the median of the `past` ones, or one unit."""
    if future is None or future.times is None:
        return np.full(ahead.n_rows, np.median(past[past > 0]) if past.any() else 1.0)
    own = future.gaps()
    for last, first in zip(batch.offsets[1:] - 1, future.offsets[:-1]):
        own[first] = gap_between(time_column(batch)[last], future.times[first])
    return own


def times_ahead(batch: Batch, future: Batch | None, elapsed: FloatArray) -> AnyArray:
    """Those that the `future` has; or else each sequence's last time, with its row of `elapsed` added."""
    if future is not None and future.times is not None:
        return future.times
    last = time_column(batch)[batch.offsets[1:] - 1, None]
    passed = np.rint(elapsed * 86400e6).astype("timedelta64[us]") if last.dtype.kind == "M" else elapsed
    return (last + passed).ravel()


def time_column(batch: Batch) -> AnyArray:
    return np.asarray(batch.times)
