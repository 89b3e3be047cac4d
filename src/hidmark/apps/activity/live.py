"""Recognising activities as the rows arrive."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hidmark.apps.activity.features import HISTORY, REACH
from hidmark.apps.activity.recognizer import Recognizer
from hidmark.data.batch import Batch
from hidmark.errors import ModelError
from hidmark.results import label_array

_LONGEST_LAG = 3600


class LiveRecognizer:
    """Labels one recording's rows in order, each at most `lag` seconds after it came. Memory stays constant.

    The features look ahead, so the lag is at least nine steps: 1.8 s at rates of 5 Hz and more. By default it is 15.
    """

    def __init__(self, model: Recognizer, lag: float | None = None) -> None:
        step = model.features.hop / model.rate
        lag = 15 * step if lag is None else lag
        if not (REACH + 1) * step - 1e-9 <= lag <= max(_LONGEST_LAG, 100 * step):
            raise ModelError(f"lag is {lag!r}, but must be from {(REACH + 1) * step:.4g} to {_LONGEST_LAG} seconds.")
        self.model, self._smoothing = model, int(lag / step + 1e-6) - REACH - 1
        self._names = label_array(model.activities)
        self._reset()

    def _reset(self) -> None:
        self._stream = self.model.hmm.stream(lag=self._smoothing)
        self._rows = np.empty((0, len(self.model.columns)))
        self._scored = 0  # steps of `_rows`
        self._unlabelled = 0  # rows

    def push(self, row: Any) -> list[Any]:
        """Add one row: its readings in order, or a dict by column. Return the labels that are now due."""
        return self.extend({name: [cell] for name, cell in row.items()} if isinstance(row, Mapping) else [row])

    def extend(self, rows: Any) -> list[Any]:
        """Add an array or a frame of rows. Return the labels that are now due."""
        if hasattr(rows, "__len__") and not len(rows):
            return []
        x = self.model.readings(Batch.of(rows))
        self._rows = np.concatenate([self._rows, x])
        self._unlabelled += len(x)
        return self._advance(len(self._rows) // self.model.features.hop - REACH)

    def flush(self) -> list[Any]:
        """End the recording, and return the remaining labels. Further rows begin another."""
        labels = self._advance(-(-len(self._rows) // self.model.features.hop))
        labels += self._labels(self._stream.flush())
        self._reset()
        return labels

    def _advance(self, stop: int) -> list[Any]:
        if stop <= self._scored:
            return []
        scores = self.model.scores(*self.model.describe(self._rows, self._scored, stop))
        self._scored = min(stop, HISTORY)
        self._rows = self._rows[(stop - self._scored) * self.model.features.hop :]
        return self._labels(self._stream.extend(scores))

    def _labels(self, probs: Any) -> list[Any]:
        states = probs.argmax(axis=1).repeat(self.model.features.hop)[: self._unlabelled]
        self._unlabelled -= len(states)
        return self._names[states].tolist()
