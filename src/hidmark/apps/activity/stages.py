"""The chain that is decoded, in which each short event is several stages in a row."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions import LogDensity
from hidmark.models.hmm import HMM

_STEPS_PER_STAGE, _MOST_STAGES = 2, 4


class Stages(NamedTuple):
    """The chain, and the activity of each of its states."""

    hmm: HMM
    owners: IntArray

    @classmethod
    def of(cls, hmm: HMM, events: Sequence[int]) -> Self:
        start, transitions, owners = with_stages(hmm.start, np.asarray(hmm.transitions), events)
        return cls(HMM(start, transitions, LogDensity(len(owners))), owners)

    def pooled(self, probs: FloatArray) -> FloatArray:
        """From the probabilities of states to those of activities."""
        return np.add.reduceat(probs, np.flatnonzero(np.diff(self.owners, prepend=-1)), axis=1)

    def smooth(self, scores: FloatArray, lengths: list[int]) -> FloatArray:
        return self.pooled(self.hmm.smooth(Batch.from_lengths(scores[:, self.owners], lengths)).probs)


def with_stages(
    start: FloatArray, transitions: FloatArray, events: Sequence[int]
) -> tuple[FloatArray, FloatArray, IntArray]:
    """A chain in which each event is several stages in a row, and the activity of each of its states.

    The mean durations are unchanged, but an event far shorter or longer than usual becomes unlikely.
    """
    leaving, stages = 1 - np.diag(transitions), np.ones(len(start), np.int64)
    stages[list(events)] = np.clip(1 / (_STEPS_PER_STAGE * leaving[list(events)]), 1, _MOST_STAGES)
    owners, lasts = np.repeat(np.arange(len(start)), stages), np.cumsum(stages) - 1
    moving_on, firsts = (stages * leaving)[owners], lasts - stages + 1
    staged = np.diag(moving_on[:-1], 1)
    staged[lasts] = 0
    staged[np.ix_(lasts, firsts)] = (transitions - np.diag(1 - leaving)) * stages[:, None]
    np.fill_diagonal(staged, 1 - moving_on)
    return (start / stages)[owners], staged, owners
