"""The steps of a stream that still await their answer, for the fixed-lag smoother."""

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.inference.online import Moves, stretches
from hidmark.kernels.recursions.online import END, OLDEST, SPLIT, WAITING, smooth_back, smooth_rows

#: The limit on lag x states x states, for a smoother that keeps products of steps. Past it, each answer steps back.
_MOST_PRODUCT_CELLS = 1 << 26
_SPARE_STEPS = 64


class Window:
    """See `kernels.recursions.online`. Its arrays grow with the steps that wait, and never with those answered."""

    def __init__(self, moves: Moves, lag: int) -> None:
        self._arcs, self._lag, self._n = moves[:2], lag, len(moves.offsets) - 1
        self._multiplies = self._n < lag <= _MOST_PRODUCT_CELLS // self._n**2
        self._places, self._room = np.array([0, -1, 0, 0]), 0
        self._shares, self._waits = np.empty((0, len(moves.sources))), np.empty(0, bool)
        self._products = np.empty((0, self._n**2))

    def add(self, moves: Moves, earlier: FloatArray, trace: FloatArray, asks: BoolArray) -> FloatArray:
        """Take the steps of `trace`, which follows `earlier`. Return the (ready, N) answers that are now due."""
        if len(trace) > self._room:
            self._make_room(len(trace))
        self._room -= len(trace)
        answers, arrays = np.empty((len(trace) + 1, self._n)), (self._shares, self._waits, self._products)
        return answers[: smooth_rows(*moves, earlier, trace, asks, self._lag, self._places, *arrays, answers)]

    def add_many(self, moves: Moves, earlier: FloatArray, trace: FloatArray, asks: BoolArray) -> list[FloatArray]:
        """`add`, a stretch at a time."""
        answers = []
        for rows in stretches(len(trace), self._shares.shape[1] + self._multiplies * self._n**2 + 1):
            varies = moves.mantissas.shape[1] > 1
            own = Moves(*moves[:2], *(part[:, rows].copy() for part in moves[2:])) if varies else moves
            answers.append(self.add(own, earlier, earlier := trace[rows], asks[rows]))
        return answers

    def _make_room(self, count: int) -> None:
        held, n_held = slice(*self._places[[OLDEST, END]]), self._places[END] - self._places[OLDEST]
        size, shares, waits = int(2 * n_held + count + _SPARE_STEPS), self._shares[held], self._waits[held]
        if not size // 2 <= len(self._shares) - n_held - count <= 2 * size:
            self._shares, self._waits = np.empty((size, shares.shape[1])), np.empty(size, bool)
            self._products = np.zeros(((size + 2) * self._multiplies, self._n**2))
        self._shares[:n_held], self._waits[:n_held] = shares, waits
        # With no split, the next answer multiplies the steps up afresh.
        self._places[[OLDEST, SPLIT, END]], self._room = (0, -1, n_held), int(len(self._shares) - n_held)

    def flush(self, latest: FloatArray) -> FloatArray:
        """Answer all that wait, given the newest step's filtered probabilities."""
        held = slice(*self._places[[OLDEST, END]])
        probs = np.tile(latest, (held.stop - held.start, 1))
        smooth_back(*self._arcs, self._shares[held], probs)
        self._places[[OLDEST, WAITING]] = held.stop, 0
        return probs[self._waits[held]]
