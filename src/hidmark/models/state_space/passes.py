"""Feeds the Kalman kernels: padded matrices, scratch memory, and threads across sequences."""

from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray, read_only
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ImpossibleSequence
from hidmark.kernels.recursions.kalman import System, Tape, backward, forward
from hidmark.kernels.recursions.kalman_factors import WIDTH, Work
from hidmark.models.state_space.covariances import diffuse_states, finite_part, square_root
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace, aligned_zeros

SCORE, MEANS, FILTER, SMOOTH = range(4)
# Short sequences go to a thread together, in runs of about this many rows.
_RUN = 4096
_NO_WORK: tuple[Any, Any] = (None, None)


class Series(NamedTuple):
    """Observations less the inputs' effect on them, and the inputs' push on the state (no rows if there is none)."""

    batch: Batch
    values: FloatArray
    drift: FloatArray


class Estimates(NamedTuple):
    scores: FloatArray  # each sequence's log-likelihood
    spreads: FloatArray  # the diffuse log-determinant that has been taken from each
    means: FloatArray
    covariances: FloatArray


def packed_start(mean: FloatArray, covariance: FloatArray) -> FloatArray:
    """The start as the filter takes it: the factor's columns, the mean, and which columns are diffuse."""
    diffuse = diffuse_states(covariance)
    return np.vstack([square_root(finite_part(covariance)).T + np.diag(diffuse), mean, diffuse])


class Recursion:
    """The filter and smoother of one model, given square roots of its noise covariances."""

    def __init__(self, dynamics: FloatArray, noise: FloatArray, observation: FloatArray, errors: FloatArray) -> None:
        self.d, self.n = d, n = observation.shape
        noise = noise[:, noise.any(axis=0)]
        # Columns are read from any row on, a whole vector at a time; a row also holds one entry of each column.
        # An odd number of vectors spreads the columns over the cache's sets.
        self.rows = ((d + 3 * n) // WIDTH + 2 | 1) * WIDTH
        columns = aligned_zeros(3 * n + d + noise.shape[1], self.rows)
        stay, move, units, own, shocks = (columns[a:b] for a, b in _spans(n, n, n, d, noise.shape[1]))
        stay[:, :d], stay[:, d : d + n] = observation.T, np.eye(n)
        move[:], shocks[:] = dynamics.T @ stay, noise.T @ stay
        units[:, d + n : d + 2 * n], own[:, :d] = np.eye(n), errors.T
        exact = (errors.diagonal() ** 2 <= 1e-14 * (errors**2).sum(axis=1)).any()
        correlated = np.count_nonzero(errors) > np.count_nonzero(errors.diagonal())
        self.system = System(stay, move, shocks, own, units, bool(correlated), bool(exact))
        self._spans = _spans(3 * n + d, 2 * n, d + n, n, n)
        self._numbers, self._latest = np.arange(float(self.rows)), _NO_WORK

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": _NO_WORK}

    def run(self, series: Series, start: FloatArray, mode: int, resumes: bool = False, end: bool = False) -> Estimates:
        """Run over every sequence. With `end`, `start` is overwritten by the filtered state at the last row."""
        batch, n = series.batch, self.n
        scores = np.empty((len(batch), 3))
        means = np.empty((batch.n_rows if mode > SCORE else 0, n))
        covariances = np.empty((batch.n_rows if mode > MEANS else 0, n, n))
        values, nothing = read_only(series.values.view()), covariances[:0]

        def run_some(sequences: slice) -> None:
            offsets = batch.offsets[sequences.start : sequences.stop + 1]
            rows = slice(int(offsets[0]), int(offsets[-1]))
            offsets = offsets - rows.start if rows.start else offsets
            with Workspace.borrow() as space:
                work, tape = self._work(space), self._tape(space, offsets if mode == SMOOTH else None)
                inputs = (self.system, work, values[rows], series.drift[rows], offsets, start, resumes)
                forward(*inputs, scores[sequences], means[rows], covariances[rows] if mode == FILTER else nothing, tape)
                if end:
                    state = slice(self.d, self.d + n)
                    start[:n], start[n], start[n + 1] = work.factor[:, :n], work.mean[state], work.is_diffuse[state]
                if mode == SMOOTH:
                    backward(work, tape, offsets, means[rows], covariances[rows])
            if rows.start:
                scores[sequences, 2] += rows.start

        parallel_map(run_some, _runs(batch.offsets))
        _check(scores, batch, strict=mode > SCORE)
        return Estimates(scores[:, 0].copy(), scores[:, 1], means, covariances)

    def _work(self, space: Workspace) -> Work:
        memory = space.array("kalman", self._spans[-1][1] + 6, self.rows)
        memory.fill(0.0)
        memory[-2] = self._numbers
        # A workspace gives the same array again, and cutting it up anew would take as long as a hundred steps.
        known, work = self._latest
        if known is not memory:
            work = Work(*(memory[a:b] for a, b in self._spans), *memory[-6:])
            self._latest = memory, work
        return work

    def _tape(self, space: Workspace, offsets: IntArray | None) -> Tape:
        if offsets is None:
            return _NO_TAPE
        n, steps = self.n, int(offsets[-1])
        # Room for the longest records. Pages that are never written cost nothing.
        longest = 2 + n * (4 * n + self.d)
        shifts = space.array("shifts", steps + WIDTH, n)
        shifts[steps:] = 0.0
        records, places = space.array("records", steps * longest + WIDTH), space.array("places", steps, dtype=np.int64)
        return Tape(records, places, shifts, np.empty((len(offsets) - 1, n)))


_NO_TAPE = Tape(np.empty(0), np.empty(0, np.int64), np.empty((0, 0)), np.empty((0, 0)))


def _spans(*sizes: int) -> list[tuple[int, int]]:
    return [(sum(sizes[:k]), sum(sizes[: k + 1])) for k in range(len(sizes))]


def _runs(offsets: IntArray) -> list[slice]:
    if len(offsets) == 2:
        return [slice(0, 1)]
    edges = [0, *(np.flatnonzero(np.diff(offsets[:-1] // _RUN)) + 1).tolist(), len(offsets) - 1]
    return list(map(slice, edges[:-1], edges[1:]))


def _check(scores: FloatArray, batch: Batch, strict: bool) -> None:
    if scores[:, 0].min() > -np.inf:
        return
    for score, _, row in scores:
        if np.isnan(score):
            raise DataError(f"{batch.locate(int(row))}: the state has overflowed, for the dynamics grow without bound.")
        if strict and score == -np.inf:
            raise ImpossibleSequence(
                f"{batch.locate(int(row))}: the model leaves no room for this observation. Give it observation_noise."
            )
