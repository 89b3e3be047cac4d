"""Learning an activity model from labelled, or partly labelled, recordings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hidmark.apps.activity.examples import Examples, make_examples
from hidmark.apps.activity.features import Features, checked_rate
from hidmark.apps.activity.network import Network
from hidmark.apps.activity.recognizer import (
    LEAST_PROBABILITY,
    Recognizer,
    finite_numbers,
    probabilities,
    recordings_of,
    standardize,
)
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing_cell
from hidmark.emissions import LogDensity
from hidmark.errors import DataError
from hidmark.learning.labels import label_column
from hidmark.models.hmm import HMM

MOST_ACTIVITIES = 500
# Chosen by holding out subjects among HAPT's 1 to 7.
_UNSEEN_CHANGE, _LEAST_WEIGHT = 0.05, 0.15
#: Varied copies of the data: for the network, whose training takes no longer for them, and for other classifiers.
_COPIES, _COPIES_FOR_OTHERS = 30, 2
#: On steps kept back: the worst recall that calls the copies into question, and what training without must add to it.
_BLURRED, _CLEAR_GAIN = 0.6, 0.2


def train(
    data: Any,
    labels: Any,
    *,
    rate: float,
    columns: Sequence[str] | None = None,
    by: str | None = None,
    time: str | None = None,
    unlabelled: Any = None,
    classifier: Any = None,
    seed: Any = 0,
) -> Recognizer:
    """Learn to recognise the labelled activities.

    Parameters
    ----------
    data : an array, a data frame, or a Batch of recordings. NaN is a missing reading.
    labels : the name of a column, or each row's activity. None, NaN and "" are unknown.
    rate : rows per second
    columns : the columns of a frame to read, or names for those of an array. Names such as acc_x, acc_y and acc_z,
        or left_knee_x and left_knee_y, tell which belong to one sensor or to a body.
    by, time : a frame's columns that tell recordings apart and order their rows
    unlabelled : a name for the unlabelled rows, if they are an activity of their own rather than unknown
    classifier : an unfitted scikit-learn classifier, in place of the built-in network
    """
    batch = recordings_of(data, by, time)
    names, codes = _code_labels(labels_of(batch, labels), unlabelled)
    x, columns = _readings(batch, columns, labels)
    features = Features.suited_to(x, columns, checked_rate(rate))
    recordings = list(zip(np.split(x, batch.offsets[1:-1]), np.split(codes, batch.offsets[1:-1])))
    rng = np.random.default_rng(seed)
    examples = make_examples(features, recordings, _COPIES if classifier is None else _COPIES_FOR_OTHERS, rng)
    sizes = np.bincount(examples.classes, minlength=len(names))
    if not sizes.all():
        raise DataError(f"The rows labelled {names[sizes.argmin()]!r} have no readings.")
    means, spreads = _moments(examples.features)
    spreads /= _relevance(examples, means, spreads)
    standardize(examples.features, means, spreads)
    (classifier, priors), factors = _best_classifier(examples, classifier, rng)
    changes, steps = _count_changes([own for _, own in recordings], len(names), features.hop)
    transitions = _transitions(changes, steps)
    start = np.full(len(names), 1 / len(names))
    hmm = HMM(start, transitions, LogDensity(len(names)), names, by=batch.by, time=batch.time)
    return Recognizer(features, means, spreads * factors, classifier, priors, _weight(transitions), hmm)


def labels_of(batch: Batch, labels: Any) -> list[Any]:
    """Each row's label, with None where it is unknown. Whole numbers are ints, even in a column with gaps."""
    column = batch.column(batch.index_of(labels)) if isinstance(labels, str) else label_column(labels, batch).column(0)
    if column.dtype.kind == "f":
        column = np.ma.masked_invalid(column)
    cells = column.tolist()
    tidy = {cell: tidy_label(cell) for cell in set(cells)}
    return list(map(tidy.__getitem__, cells))


def tidy_label(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    return None if is_missing_cell(cell) else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _code_labels(labels: list[Any], unlabelled: Any) -> tuple[list[Any], IntArray]:
    """The activities in order, and each row's place among them or else -1."""
    found = {unlabelled if label is None else label for label in set(labels)} - {None}
    if len(found) < 2:
        raise DataError(
            f"Training needs at least two activities, but the labels have {len(found)}. "
            "If the unlabelled rows are everything else, give them a name (unlabelled=, or --unlabelled)."
        )
    if len(found) > MOST_ACTIVITIES:
        raise DataError(f"There are {len(found):,} different labels; the limit is {MOST_ACTIVITIES}.")
    names = sorted(found, key=lambda name: (1, name.casefold(), name) if isinstance(name, str) else (0, name))
    places = {name: place for place, name in enumerate(names)}
    places[None] = places.get(unlabelled, -1)
    return names, np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))


def _readings(batch: Batch, columns: Sequence[str] | None, labels: Any) -> tuple[AnyArray, Sequence[str]]:
    columns = [columns] if isinstance(columns, str) else columns
    if batch.names is None:
        columns = [f"column{index + 1}" for index in range(batch.n_columns)] if columns is None else columns
        if len(set(columns)) != batch.n_columns or len(columns) != batch.n_columns:
            raise DataError(f"The data has {batch.n_columns} columns, so columns= needs as many different names.")
    elif columns is None or not len(columns):
        raise DataError(f"Say which columns hold the readings (columns=), among: {', '.join(batch.names)}.")
    elif isinstance(labels, str) and batch.index_of(labels) in map(batch.index_of, columns):
        raise DataError(f"The column {labels!r} cannot hold both the labels and readings.")
    else:
        batch = batch.select(columns)
    return finite_numbers(batch), batch.names or columns


def _best_classifier(examples: Examples, template: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    """What `_fit_classifier` gives, and a factor for each feature's spread.

    Varied copies help with new people, but blur activities that differ by just a tilt or a change of pace.
    """
    recorded, kept_back = ~examples.is_varied, examples.is_kept_back
    checks = recorded & kept_back
    if recorded.all() or not checks.any():
        return _fit_classifier(examples, np.ones_like(recorded), template, rng), 1.0
    varied = _fit_classifier(examples, ~kept_back, template, rng)
    recall = _worst_recall(varied[0], examples, checks)
    if recall >= _BLURRED:
        return varied, 1.0
    examples = Examples._make(field[recorded] for field in examples)
    # Such fine differences show in the features that are steady within an activity, so those are magnified.
    within = [examples.features[examples.classes == code].std(axis=0) for code in np.unique(examples.classes)]
    factors = np.clip(np.median(within, axis=0) / (examples.features.std(axis=0) + 1e-9), 0.2, 1).astype(np.float64)
    standardize(examples.features, np.zeros_like(factors), factors)
    plain = _fit_classifier(examples, ~examples.is_kept_back, template, rng)
    if _worst_recall(plain[0], examples, examples.is_kept_back) <= recall + _CLEAR_GAIN:
        return varied, 1.0
    return _fit_classifier(examples, np.ones(len(examples.classes), bool), template, rng), factors


def _relevance(examples: Examples, means: FloatArray, spreads: FloatArray) -> FloatArray:
    """Up to 1, by the share of a feature's variance that lies between the activities as recorded.

    A classifier can learn a few episodes by heart from features that are only noise, unless those are turned down.
    """
    classes = np.where(examples.is_varied, -1, examples.classes)
    rows = (np.flatnonzero(classes == code) for code in range(classes.max() + 1))
    groups = [standardize(examples.features[own[:: len(own) // 1000 + 1]], means, spreads) for own in rows if len(own)]
    between = np.var([group.mean(axis=0, dtype=np.float64) for group in groups], axis=0)
    within = np.mean([group.var(axis=0, dtype=np.float64) for group in groups], axis=0)
    return np.clip(4 * between / (between + within + 1e-9), 0.03, 1)


def _fit_classifier(
    examples: Examples, chosen: BoolArray, template: Any, rng: np.random.Generator
) -> tuple[Any, FloatArray]:
    """The classifier, and each class's share of its training."""
    x, classes, rows, *_ = examples
    if template is not None:
        from sklearn.base import clone

        return clone(template).fit(x[chosen], classes[chosen]), np.bincount(classes[chosen]) / chosen.sum()
    # Rare activities are drawn more often than they occur, though not as often as the common ones.
    shares = np.sqrt(np.bincount(classes, rows * chosen))
    chances = rows * chosen / shares[classes]
    return Network.train(x, classes, chances / chances.sum(), rng), shares / shares.sum()


def _worst_recall(classifier: Any, examples: Examples, chosen: BoolArray) -> float:
    classes = examples.classes[chosen]
    right = probabilities(classifier, examples.features[chosen]).argmax(axis=1) == classes
    return min(float(right[classes == code].mean()) for code in np.unique(classes))


def _moments(examples: AnyArray) -> tuple[FloatArray, FloatArray]:
    """Each feature's mean and spread, with its most extreme hundredth at either end pulled in."""
    sample = examples[:: len(examples) // 5000 + 1].astype(np.float64)
    missing = ~np.isfinite(sample)
    sample[missing] = 0
    sample = np.where(missing, sample.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1), sample)
    sample = np.clip(sample, *np.quantile(sample, [0.01, 0.99], axis=0))
    return sample.mean(axis=0), np.maximum(sample.std(axis=0), 0.05)


def _count_changes(recordings: list[IntArray], n_classes: int, hop: int) -> tuple[FloatArray, FloatArray]:
    """How often each activity gives way to each other, and how many steps each fills.

    An unlabelled stretch between two rows of one activity counts as that activity.
    """
    changes, rows = np.zeros((n_classes, n_classes)), np.zeros(n_classes)
    for codes in recordings:
        known = np.flatnonzero(codes >= 0)
        before, after = codes[known[:-1]], codes[known[1:]]
        same = before == after
        np.add.at(changes, (before[~same], after[~same]), 1)
        rows += np.bincount(before, np.where(same, np.diff(known), 1), n_classes)
    return changes, rows / hop


def _transitions(changes: FloatArray, steps: FloatArray) -> FloatArray:
    """Any change stays possible. An activity that was never seen to end, as in clips of one each, still does."""
    others = 1 - np.eye(len(steps))
    unseen = np.where(changes.any(axis=1), _UNSEEN_CHANGE, max(_UNSEEN_CHANGE, 1 / (len(steps) - 1)))
    changes = changes + unseen[:, None] * others
    counts = changes + np.diag(np.maximum(steps - changes.sum(axis=1), changes.sum(axis=1)))
    return counts / counts.sum(axis=1, keepdims=True)


def _weight(transitions: FloatArray) -> float:
    """The weight of evidence at which a clear episode of each activity, half as long as usual, pays for entering
    and leaving it. Less would smooth short events away, and more would let brief confusions through."""
    changes = transitions * (1 - np.eye(len(transitions)))
    cost = -np.log(changes.max(axis=0)) - np.log(changes.max(axis=1))
    evidence = -np.log(LEAST_PROBABILITY) * 0.5 / changes.sum(axis=1)
    return float(np.clip((cost / evidence).max(), _LEAST_WEIGHT, 1))
