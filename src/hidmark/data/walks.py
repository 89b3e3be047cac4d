"""Telling a random walk, whose levels have no regimes, from a slow sensor or a staircase."""

from collections.abc import Mapping, Sequence

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.transforms import DIFFERENCES, LOG_RETURNS

#: Fewer rows than this do not show a random walk, and more than that add nothing.
_LEAST_WALK, _LONGEST_WALK = 200, 5_000_000
#: In standard errors of the mean change.
_PLAIN_DRIFT = 5


def random_walks(batch: Batch) -> dict[str, str]:
    """Where roles were guessed: the columns that are plainly random walks, and the kind of change that suits each."""
    walks = {}
    for place, name in enumerate((batch.names or ()) if batch.choices is not None else ()):
        column = batch.column(place)[:_LONGEST_WALK]
        if column.dtype.kind in "fiu" and place not in batch.categorical and not np.isinf(column).any():
            rows = np.flatnonzero(column == column)
            values, is_positive = column[rows].astype(np.float64), not (column <= 0).any()
            if _is_random_walk(
                np.log(values) if is_positive else values, np.searchsorted(batch.offsets, rows, "right")
            ):
                walks[name] = LOG_RETURNS if is_positive else DIFFERENCES
    return walks


def _is_random_walk(values: FloatArray, sequence: IntArray) -> bool:
    """Its changes are uncorrelated and add up at every scale, or else drift; and are more than a staircase's jumps."""

    def changes_over(rows: int) -> FloatArray:
        return (values[rows:] - values[:-rows])[sequence[rows:] == sequence[:-rows]]

    if (
        len(values) < _LEAST_WALK
        or len(changes := changes_over(1)) < _LEAST_WALK / 2
        or not (variance := changes.var())
    ):
        return False
    centred = changes - changes.mean()
    correlation = centred[1:] @ centred[:-1] / (variance * len(changes))
    squares, n_largest = centred**2, len(changes) // 20
    # In a panel, the long span must fit well within a typical sequence.
    far = min(len(values) // 20, int(np.median(np.bincount(sequence)[sequence])) // 2)
    if far < 10 or correlation < -0.2 or np.partition(squares, -n_largest)[-n_largest:].sum() >= 0.6 * squares.sum():
        return False
    ratios = np.array([changes_over(rows).var() / (rows * variance) for rows in (10, far)])
    # Growth, as of an economy, has changes that go together, though less than a smooth sensor's do.
    drifts = abs(changes.mean()) > _PLAIN_DRIFT * np.sqrt(variance * max(1, *ratios) / len(changes))
    return bool((drifts and correlation <= 0.8) or (correlation <= 0.2 and ((ratios >= 1 / 3) & (ratios <= 2)).all()))


def agreed_walks(parts: Sequence[Mapping[str, str]], sizes: Sequence[int]) -> dict[str, str]:
    """The `random_walks` of several parts, which vote by their rows. Parts too short to tell have no vote."""
    votes = np.where(np.array(sizes) >= _LEAST_WALK, sizes, 0)
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: DIFFERENCES if any(part.get(name) == DIFFERENCES for part in parts) else LOG_RETURNS
        for name in names
        if 2 * votes @ [name in part for part in parts] > votes.sum()
    }
