"""Data as the state-space recursions take it, and what they give back."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, read_only
from hidmark.data.grid import padded_counts
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.kernels.recursions.kalman_steps import Estimates

NO_GAPS, NO_PLACES = read_only(np.empty(0)), read_only(np.empty(0, np.int64))
_NOTHING = {dimensions: np.empty((0,) * dimensions) for dimensions in (2, 3, 4)}


class Rows(NamedTuple):
    """Sequences, end to end. All arrays but `offsets` are read-only, and any that a model does not use is empty."""

    values: FloatArray  # (T, D)
    inputs: FloatArray  # (T, K)
    gaps: FloatArray  # the time, or the steps of a grid, since the row before
    places: IntArray  # each row's place in the model's stacks
    offsets: IntArray
    locate: Callable[[int], str]  # names a row for a message

    @property
    def _arrays(self) -> tuple[AnyArray, ...]:
        return self[:4]

    def cut(self, first: int, stop: int) -> "Rows":
        """Of one sequence."""
        values, inputs, gaps, places = (part[first:stop] for part in self._arrays)
        return Rows(values, inputs, gaps, places, np.array([0, len(values)]), self.locate)

    def followed_by(self, other: "Rows") -> "Rows":
        """Of one sequence."""
        values, inputs, gaps, places = (read_only(np.concatenate(pair)) for pair in zip(self._arrays, other._arrays))
        return Rows(values, inputs, gaps, places, np.array([0, len(values)]), self.locate)

    def padded(self, resumes: bool) -> tuple["Rows", IntArray | None]:
        """With an empty row for each missing step, driven as the next row is; and where these rows then stand."""
        steps = self.gaps.copy()
        if not resumes:
            steps[self.offsets[:-1]] = 1.0
        if steps.max() <= 1:
            return self._replace(gaps=read_only(steps)), None
        counts = padded_counts(steps, self.locate).astype(np.int64)
        kept = counts.cumsum() - 1
        values = np.full((kept[-1] + 1, self.values.shape[1]), np.nan)
        values[kept] = self.values
        driving = (self.inputs, np.minimum(steps, 1.0), self.places)
        inputs, gaps, places = (read_only(own.repeat(counts, axis=0) if len(own) else own) for own in driving)
        offsets = np.append(0, kept + 1)[self.offsets]
        return Rows(
            read_only(values), inputs, gaps, places, offsets, lambda row: self.locate(int(np.searchsorted(kept, row)))
        ), kept


class Task(IntEnum):
    SCORE = 0
    PREDICT = 1  # each cell's distribution, given the rows before
    INNOVATE = 2  # each cell's score, given the cells before
    FILTER = 3
    FORECAST = 4  # the filter, and each row's joint distribution
    SMOOTH = 5


def blank_estimates(rows: Rows, starts: FloatArray, task: Task, keeps_ends: bool) -> Estimates:
    (steps, d), (_, modes, _, n), count = rows.values.shape, starts.shape, len(rows.offsets) - 1
    has_states, predicts = task >= Task.FILTER, task in (Task.PREDICT, Task.FORECAST)
    return Estimates(
        np.empty((count, 3)),
        np.zeros((count, *starts.shape[1:])) if keeps_ends else _NOTHING[4],
        np.empty((steps, n)) if has_states else _NOTHING[2],
        np.empty((steps, n, n)) if has_states else _NOTHING[3],
        _NOTHING[2],
        np.empty((steps, modes, 2 + (d if has_states else 1), d)) if predicts else _NOTHING[4],
        np.tile([[0.0], [np.nan], [0.0]], (steps, modes, 1, d)) if task is Task.INNOVATE else _NOTHING[4],
    )


def check_scores(found: Estimates, rows: Rows, task: Task) -> Estimates:
    """Name the first row at which the state overflowed, or that the model rules out. A score may be -inf."""
    if found.scores.item(0) > -np.inf and (len(found.scores) == 1 or found.scores[:, 0].min() > -np.inf):
        return found
    for score, _, row in found.scores:
        if np.isnan(score):
            raise DataError(f"{rows.locate(int(row))}: the state has overflowed, for the dynamics grow without bound.")
        if task > Task.SCORE and score == -np.inf:
            raise ImpossibleSequence(
                f"{rows.locate(int(row))}: the model leaves no room for this observation. Give it observation_noise."
            )
    return found
