"""The fixed-lag smoother of a model with one mode, at a cost for each row that does not grow with the lag.

Each step of the filter leaves a relation, `previous z = shift + B @ z + noise` (see `kalman_steps`). Relations compose,
so a queue made of two stacks holds the one that spans the whole lag.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.kalman_steps import Tape

Moments = tuple[FloatArray, FloatArray]


class Relation(NamedTuple):
    """An earlier variable is `shift + gain @ later`, plus noise of this covariance."""

    shift: FloatArray
    gain: FloatArray
    noise: FloatArray

    def then(self, later: "Relation") -> "Relation":
        shift, gain, noise = self
        return Relation(shift + gain.dot(later.shift), gain.dot(later.gain), noise + gain.dot(later.noise).dot(gain.T))

    def moments(self) -> Moments:
        """Of the earlier variable, if the later one is standard normal."""
        covariance = self.noise + self.gain.dot(self.gain.T)
        return self.shift, (covariance + covariance.T) / 2


def read_tape(tape: Tape, means: FloatArray, lasts: IntArray, first: int) -> Iterator[tuple[Relation, Relation]]:
    """For each row: the relation of the row before to its z, and that of its own state.

    A row's records end at its entry of `lasts`. Those before `first` were never written.
    """
    n = means.shape[1]
    for mean, last in zip(means, lasts.tolist()):
        steps = []
        for index in range(first, last + 1):
            record = tape.records[tape.places[index] :]
            columns = record[2 : 2 + n * (2 * n + int(record[0]))].reshape(-1, n).T.copy()
            noise = columns[:, 2 * n :]
            steps.append(Relation(tape.shifts[index].copy(), columns[:, n : 2 * n], noise.dot(noise.T)))
        yield reduce(Relation.then, steps), Relation(mean, columns[:, :n], np.zeros((n, n)))
        first = last + 1


class LagQueue:
    def __init__(self, lag: int) -> None:
        self._lag = lag
        #: The rows that wait. The oldest are in `_older`, oldest last, each as its state's relation to the z of the
        #: newest of them. The others are as `read_tape` gave them, and `_span` relates that z to the latest.
        self._older: list[Relation] = []
        self._newer: list[tuple[Relation, Relation]] = []
        self._span: Relation | None = None

    def add(self, step: Relation, state: Relation) -> Moments | None:
        """Take a row. Return the mean and covariance of the one `lag` rows back, if that is here."""
        self._newer.append((step, state))
        if self._older:
            self._span = step if self._span is None else self._span.then(step)
        return self._answer() if len(self._older) + len(self._newer) > self._lag else None

    def flush(self) -> list[Moments]:
        return [self._answer() for _ in range(len(self._older) + len(self._newer))]

    def _answer(self) -> Moments:
        if not self._older:
            steps, states = zip(*reversed(self._newer))
            spans = accumulate(steps[:-1], lambda later, earlier: earlier.then(later))
            self._older = [states[0], *map(Relation.then, states[1:], spans)]
            self._newer.clear()
            self._span = None
        oldest = self._older.pop()
        return (oldest if self._span is None else oldest.then(self._span)).moments()
