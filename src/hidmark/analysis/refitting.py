"""Decoding as it could have been done at the time: no row's answer draws on a later row, not even through the fit."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Emission
from hidmark.errors import DataError
from hidmark.learning import fit
from hidmark.learning.roles import take_roles
from hidmark.models.hmm import HMM
from hidmark.results import Result, label_array
from hidmark.runtime import progress

_SEARCH_ONLY = ("topology", "end", "restarts")


@dataclass(frozen=True, eq=False, repr=False)
class WalkForward(Result):
    """(T, N) filtered `probs`, which are NaN until the first fit; and `models`, by the first row that each decoded.

    A frame's `probs` are in its own order. The keys of `models` count its rows once they are sorted.
    """

    probs: FloatArray
    models: dict[int, HMM]

    @property
    def labels(self) -> list[object]:
        """The name of each row's most probable state, or None."""
        codes = np.where(np.isnan(self.probs[:, 0]), -1, self.probs.argmax(axis=1))
        return label_array((*self.state_names, None))[codes].tolist()

    def _sequence(self, index: int, rows: slice) -> dict[str, object]:
        first, stop = self.batch.offsets[index : index + 2].tolist()
        own = {row - first: model for row, model in self.models.items() if first <= row < stop}
        return {"probs": self.probs[rows], "models": own}

    def _columns(self) -> dict[str, AnyArray]:
        probabilities = {f"p_{name}": column for name, column in zip(self.state_names, self.probs.T)}
        return {"state": np.array(self.labels, dtype=object), **probabilities}

    def __repr__(self) -> str:
        return f"WalkForward({self._size()}, {len(self.models)} fits)"


def walk_forward(
    data: object,
    n_states: int,
    emission: object = None,
    *,
    initial: int = 250,
    every: int = 50,
    window: int | None = None,
    **options: Any,
) -> WalkForward:
    """Fit to the first `initial` rows, filter the next `every`, refit to all rows so far, and so on.

    With `window`, a fit sees only that many of the latest rows. Each refit starts from the one before, so a state
    keeps its meaning. Each sequence of a Batch is taken on its own. Other options go to `fit`.
    """
    batch = copy.copy(Batch.of(take_roles(data, emission, options)))
    schedule = (whole_number("initial", initial), whole_number("every", every))
    span = batch.n_rows if window is None else whole_number("window", window)
    if batch.lengths.max() <= initial:
        raise DataError(f"No sequence is longer than the {initial} rows of the first fit. Lower initial.")
    probs, models = np.full((batch.n_rows, n_states), np.nan), {}
    later = {name: value for name, value in options.items() if name not in _SEARCH_ONLY}
    later["emission"] = None if isinstance(emission, Emission) else emission
    with progress.task("Walking forward", batch.n_rows) as advance:
        for first, length in zip(batch.offsets.tolist(), batch.lengths.tolist()):
            model = None
            for now in range(first + schedule[0], first + length, schedule[1]):
                begin, end = max(first, now - span), min(now + every, first + length)
                past, onward = (batch.windows(np.array([begin]), np.array([stop - begin])) for stop in (now, end))
                if model is None:
                    model = fit(past, n_states, emission, warn=False, **options).model
                else:
                    reopened = model.replace(start=np.full(n_states, 1 / n_states)) if window else model
                    model = fit(past, init=reopened, warn=False, **later).model
                probs[now:end], models[now] = model.filter(onward).probs[now - begin :], model
                advance(end - now)
    if not isinstance(data, Batch):
        batch.in_frame_order, batch.single = True, len(batch) == 1
    return WalkForward(batch, next(iter(models.values())).states, batch.as_given(probs), models)
