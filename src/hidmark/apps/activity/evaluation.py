"""How well a model labels recordings whose activities are known."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hidmark.apps.activity.durations import episodes_in
from hidmark.apps.activity.features import hop_at
from hidmark.apps.activity.labels import labels_of
from hidmark.apps.activity.recognizer import Recognizer, Sensitivity
from hidmark.apps.activity.results import Activities
from hidmark.apps.activity.sensors import SensorWarning
from hidmark.arrays import BoolArray, IntArray
from hidmark.errors import DataError

#: Seconds. A longer wait between rows is no time in which an alarm could have come.
_PAUSE = 5.0


class Recall(NamedTuple):
    """Of an activity's labelled rows, the share recognised; and its episodes, as `evaluate` counts them."""

    rows: int
    recall: float
    recall_without_transitions: float
    episodes: int
    episodes_found: int
    episodes_missed: int
    false_alarms: int
    false_alarms_an_hour: float


@dataclass(frozen=True)
class Evaluation:
    """Shares of the labelled rows, with the HMM and with its classifier alone; and the `hours` recorded."""

    rows: int
    accuracy: float
    accuracy_without_transitions: float
    hours: float
    activities: dict[Hashable, Recall]


def evaluate(
    model: Recognizer, data: object, labels: object, *, rate: float | None = None, sensitivity: Sensitivity = None
) -> Evaluation:
    """Compare the model with `labels`, given as for `train`. An activity that it never learned has recall 0.

    A labelled episode is found if any of its rows is. A decoded episode is a false alarm if none of its rows has its
    label, while some have another. For a short event, blank rows count as another.
    """
    recordings = model.recordings(data, rate)
    names, truth = _code(model, labels_of(recordings.batch, labels))
    if not (known := truth >= 0).any():
        raise DataError("No row has a label.")
    result = model.decode(recordings, sensitivity=sensitivity)
    with warnings.catch_warnings(action="ignore", category=SensorWarning):
        alone = model.decode(recordings, transitions=False, sensitivity=sensitivity)
    right, right_alone = result.states == truth, alone.states == truth
    rows, hits, hits_alone = (np.bincount(truth[own], minlength=len(names)) for own in (known, right, right_alone))
    episodes, found = _labelled_episodes(result, truth, right, len(names))
    false, hours = _false_alarms(model, result, known, right, len(names)), _hours(result)
    recalls = {}
    for code in np.flatnonzero(rows + false).tolist():
        shares = (float(own[code] / max(rows[code], 1)) for own in (hits, hits_alone))
        counts = (int(own[code]) for own in (episodes, found, episodes - found, false))
        recalls[names[code]] = Recall._make([int(rows[code]), *shares, *counts, float(false[code] / hours)])
    return Evaluation(int(known.sum()), float(right[known].mean()), float(right_alone[known].mean()), hours, recalls)


def _code(model: Recognizer, labels: list[Hashable]) -> tuple[list[Hashable], IntArray]:
    """The model's activities followed by any others, and each row's place among them or else -1."""
    names = list(model.activities)
    places: dict[Hashable, int] = {None: -1}
    for label in dict.fromkeys(labels):
        if label is not None:
            place = model.place_of(label)
            places[label] = len(names) if place is None else place
            names += [label] if place is None else []
    return names, np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))


def _labelled_episodes(result: Activities, truth: IntArray, right: BoolArray, n_names: int) -> IntArray:
    """(2, names): how many there are, and how many of them were found."""
    counts, totals = np.zeros((2, n_names), np.int64), np.append(0, np.cumsum(right))
    for begin, end in zip(result.batch.offsets, result.batch.offsets[1:]):
        firsts, stops = (begin + rows for rows in episodes_in(truth[begin:end], hop_at(result.rate)))
        np.add.at(counts[0], truth[firsts], 1)
        np.add.at(counts[1], truth[firsts], totals[stops] > totals[firsts])
    return counts


def _false_alarms(model: Recognizer, result: Activities, known: BoolArray, right: BoolArray, n_names: int) -> IntArray:
    firsts = np.union1d(np.flatnonzero(np.diff(result.states)) + 1, result.batch.offsets[:-1])
    states, (is_labelled, is_right) = result.states[firsts], np.logical_or.reduceat([known, right], firsts, axis=1)
    return np.bincount(states[~is_right & (is_labelled | np.isin(states, model.events))], minlength=n_names)


def _hours(result: Activities) -> float:
    waits = np.diff(result.seconds, prepend=np.nan)
    waits[result.batch.offsets[:-1]] = np.nan
    is_recorded = (waits >= 0) & (waits <= max(_PAUSE, 5 / result.rate))
    return float(np.where(is_recorded, waits, 1 / result.rate).sum() / 3600)
