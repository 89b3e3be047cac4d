"""What decoding returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hidmark.apps.activity.sensors import Fault
from hidmark.arrays import AnyArray, FloatArray
from hidmark.results import Labelled, label_array


class Episode(NamedTuple):
    """A stay in one activity, in seconds from the start of its recording."""

    activity: Hashable
    start: float
    end: float
    confidence: float
    recording: Hashable = 0


@dataclass(frozen=True, eq=False, repr=False)
class Activities(Labelled):
    """Each row's activity (`labels`), and its probability under the model (`confidence`).

    Parameters
    ----------
    rate : the usual rows per second
    seconds : each row's time, from the start of its recording
    faults : the stretches in which a column was taken as missing
    """

    confidence: FloatArray
    rate: float
    seconds: FloatArray
    faults: tuple[Fault, ...] = ()

    def episodes(self) -> list[Episode]:
        """`segments`, with times and the mean confidence."""
        episodes = []
        for label, start, stop, _, sequence in self.segments():
            first, last = self.batch.offsets[sequence : sequence + 2]
            rows = slice(first + start, first + stop)
            begin, end = np.append(self.seconds[rows][:1], _end(self.seconds[:last], rows.stop, self.rate)).round(6)
            recording = self.batch.ids[sequence] if self.batch.ids else sequence
            episodes.append(Episode(label, float(begin), float(end), float(self.confidence[rows].mean()), recording))
        return episodes

    def _sequence(self, index: int, rows: slice) -> dict[str, object]:
        recording = self.batch.ids[index] if self.batch.ids else index
        faults = tuple(fault for fault in self.faults if fault.recording == recording)
        return {name: getattr(self, name)[rows] for name in ("states", "confidence", "seconds")} | {"faults": faults}

    def _columns(self) -> dict[str, AnyArray]:
        return {"activity": label_array(self.state_names)[self.states], "confidence": self.confidence}

    def __repr__(self) -> str:
        return f"Activities({self._size()}, {len(self.segments())} episodes)"


def _end(seconds: FloatArray, stop: int, rate: float) -> float:
    """When the rows before `stop` end: at the next row, unless that is over a second late or there is none."""
    last = float(seconds[stop - 1])
    return float(seconds[stop]) if stop < len(seconds) and 0 <= seconds[stop] - last <= 1 else last + 1 / rate
