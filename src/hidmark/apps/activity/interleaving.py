"""Noticing that the rows of several wearers take turns in what should be one recording."""

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.errors import DataError, argument

#: Fewer rows could look interleaved by chance.
FEWEST_ROWS = 200
_MOST_ROWS, _MOST_WEARERS = 100_000, 8
#: A body does not repeat a movement within this many seconds.
_QUICKEST = 0.125


def check_one_wearer(seconds: FloatArray, x: AnyArray) -> None:
    """Repeated times could be bursts, so the readings decide. An even clock is one device's, whatever it reads."""
    waits = np.diff(seconds[:_MOST_ROWS])
    if len(seconds) < FEWEST_ROWS or np.mean(np.abs(waits - (usual := np.median(waits))) < 0.1 * usual) > 0.9:
        return
    changes = [_usual_change(x[:_MOST_ROWS], 1)]
    for turn in range(2, _MOST_WEARERS + 1):
        if np.median(seconds[turn:_MOST_ROWS] - seconds[:_MOST_ROWS][:-turn]) > _QUICKEST:
            return
        own = _usual_change(x[:_MOST_ROWS], turn)
        # One wearer's rows draw apart with time. Other wearers' are all as far off, until one's own turn comes again.
        # A column that repeats exactly is a counter.
        if ((own > 0) & (own < 0.5 * np.min(changes, axis=0)) & (changes[0] > 0.8 * np.max(changes, axis=0))).any():
            raise DataError(
                f"The rows seem to come from {turn} wearers or sensors in turn: each is more like the row {turn} "
                f"before it than like its neighbour. Add a column that tells them apart; name it with {argument('by')}."
            )
        changes.append(own)


def _usual_change(x: AnyArray, lag: int) -> FloatArray:
    """(columns,) between readings that are `lag` rows apart; 0 for a column with too few.

    Roots are averaged, since a sensor rings after an impact, and those few rows would decide a plain mean.
    """
    roots = np.sqrt(np.abs(np.subtract(x[lag:], x[:-lag], dtype=np.float64)))
    pairs = np.count_nonzero(roots == roots, axis=0)
    return np.where(2 * pairs >= FEWEST_ROWS, np.nansum(roots, axis=0) / np.maximum(pairs, 1), 0.0) ** 2
