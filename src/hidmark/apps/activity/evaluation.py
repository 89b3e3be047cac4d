"""How well a model labels recordings whose activities are known."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hidmark.apps.activity.recognizer import Recognizer
from hidmark.apps.activity.training import labels_of
from hidmark.data.cells import fold
from hidmark.errors import DataError


class Recall(NamedTuple):
    """Of an activity's labelled rows, the share recognised; of its episodes, how many were recognised at all."""

    rows: int
    recall: float
    recall_without_transitions: float
    episodes: int
    episodes_found: int


@dataclass(frozen=True)
class Evaluation:
    """Shares of the labelled rows, with the HMM and with its classifier alone."""

    rows: int
    accuracy: float
    accuracy_without_transitions: float
    activities: dict[Any, Recall]


def evaluate(model: Recognizer, data: Any, labels: Any, *, rate: float | None = None) -> Evaluation:
    """Compare the model with `labels`, given as for `train`. An activity that it never learned has recall 0."""
    batch = model.batch(data)
    given = labels_of(batch, labels)
    names, places = list(model.activities), {None: -1}
    for label in dict.fromkeys(given):
        if label is not None:
            alike = [name for name in names if fold(str(name)) == fold(str(label))]
            names += [] if alike else [label]
            places[label] = names.index(alike[0] if alike and label not in names else label)
    truth = np.fromiter(map(places.__getitem__, given), np.int64, len(given))
    known = truth >= 0
    if not known.any():
        raise DataError("No row has a label.")
    right, alone = (model.decode(batch, rate=rate, transitions=on).states == truth for on in (True, False))
    starts = np.union1d(np.flatnonzero(np.diff(truth)) + 1, batch.offsets[:-1])
    found = np.logical_or.reduceat(right, starts)
    recalls = {}
    for code in np.unique(truth[known]):
        rows, episodes = truth == code, found[truth[starts] == code]
        shares = float(right[rows].mean()), float(alone[rows].mean())
        recalls[names[code]] = Recall(int(rows.sum()), *shares, len(episodes), int(episodes.sum()))
    return Evaluation(int(known.sum()), float(right[known].mean()), float(alone[known].mean()), recalls)
