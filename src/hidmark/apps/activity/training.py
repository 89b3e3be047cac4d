"""Learning an activity model from labelled, or partly labelled, recordings."""

from collections.abc import Hashable, Sequence

import numpy as np

from hidmark.apps.activity.classifiers import Classifier
from hidmark.apps.activity.durations import count_transitions, mark_surroundings, short_events
from hidmark.apps.activity.examples import Examples, make_examples
from hidmark.apps.activity.features import Features, checked_rate, standardize
from hidmark.apps.activity.fitting import best_classifier, outages
from hidmark.apps.activity.labels import code_labels, labels_of
from hidmark.apps.activity.network import Lesson
from hidmark.apps.activity.recognizer import LEAST_PROBABILITY, Recognizer
from hidmark.apps.activity.recordings import Recordings, finite_numbers, unknown_rate
from hidmark.apps.activity.sensors import Ranges
from hidmark.arrays import AnyArray, FloatArray, IntArray, Seed
from hidmark.data.batch import Batch
from hidmark.emissions import LogDensity
from hidmark.errors import DataError, argument
from hidmark.models.hmm import HMM

# Chosen by holding out subjects among HAPT's 1 to 7, and among nine of WEDA-FALL's.
_LEAST_WEIGHT, _LEAST_EVENT_WEIGHT = 0.07, 0.1
#: Events that were labelled amid blanks are mostly staged, and far commoner in training than in life. Their odds are
#: divided by this. A recording is also less likely to begin within an event, by the second factor.
_CAUTION, _EVENT_AT_START = 2.0, 0.2
#: Their labels are loose too, so only some steps of each are clear. Their evidence counts this much more.
_LOOSE_LABELS = 1.6
#: An event stands out from the blanks around it if a twentieth of the features differ by this many deviations.
_STANDS_OUT = 0.8
#: Varied copies of the data: for the network, whose training takes no longer for them, and for other classifiers.
_COPIES, _COPIES_FOR_OTHERS = 30, 2


def train(
    data: object,
    labels: object,
    *,
    rate: float | None = None,
    columns: Sequence[str] | None = None,
    by: str | None = None,
    time: str | None = None,
    unlabelled: Hashable = None,
    classifier: Classifier | None = None,
    seed: Seed = 0,
) -> Recognizer:
    """Learn to recognise the labelled activities.

    Parameters
    ----------
    data : an array, a data frame, or a Batch of recordings. NaN is a missing reading.
    labels : the name of a column, or each row's activity. None, NaN and "" are unknown.
    rate : rows per second, at which the model works. A time column may show it.
    columns : the columns of a frame to read, or names for those of an array. Names such as acc_x, acc_y and acc_z,
        or left_knee_x and left_knee_y, tell which belong to one sensor or to a body.
    by, time : a frame's columns that tell recordings apart and say when each row came, evenly or not
    unlabelled : a name for the unlabelled rows, if they are an activity of their own rather than unknown
    classifier : an unfitted scikit-learn classifier, in place of the built-in network
    """
    given = Recordings.of(data, by, time)
    batch, rate = given.batch, given.rate if rate is None else rate
    names, codes = code_labels(labels_of(batch, labels), unlabelled)
    x, columns = _readings(batch, columns, labels)
    if rate is None:
        raise unknown_rate()
    rate = checked_rate(rate)
    even = given.timed(rate).resampled(x, rate)
    features = Features.suited_to(np.concatenate([part.rows for part in even]), columns, rate)
    known = [np.append(own, -1)[part.nearest] for own, part in zip(np.split(codes, batch.offsets[1:-1]), even)]
    known, rng = mark_surroundings(known, len(names), features.hop), np.random.default_rng(seed)
    copies = _COPIES if classifier is None else _COPIES_FOR_OTHERS
    examples = make_examples(features, [(part.rows, own) for part, own in zip(even, known)], copies, rng)
    sizes = np.bincount(examples.classes, minlength=len(names))[: len(names)]
    if not sizes.all():
        raise DataError(f"The rows labelled {names[sizes.argmin()]!r} have no readings.")
    ranges = Ranges.seen_in(features, examples.features[~examples.is_varied]) if len(features.layout.sensed) else None
    means, spreads = _moments(examples.features)
    if alike := _like_their_surroundings(examples, len(names), means, spreads):
        examples = Examples._make(field[~np.isin(examples.classes, alike)] for field in examples)
        known = [np.where(np.isin(own, alike), -1, own) for own in known]
    spreads /= _relevance(examples, means, spreads)
    standardize(examples.features, means, spreads)
    (trained, priors), factors = best_classifier(examples, classifier, Lesson(len(names), outages(features)), rng)
    transitions = count_transitions(known, len(names), features.hop)
    events = short_events(transitions)
    start = np.where(np.isin(np.arange(len(names)), events), _EVENT_AT_START, 1)
    hmm = HMM(start / start.sum(), transitions, LogDensity(len(names)), names, by=batch.by, time=batch.time)
    is_amid_blanks = np.isin(len(names) + np.arange(len(names)), examples.classes)
    priors = priors * np.where(is_amid_blanks, _CAUTION, 1)
    weight, event_weight = _weights(transitions, events)
    event_weight *= _LOOSE_LABELS if is_amid_blanks.any() else 1
    return Recognizer(
        features,
        means,
        spreads * factors,
        trained,
        priors / priors.sum(),
        weight,
        hmm,
        events.tolist(),
        event_weight,
        ranges,
    )


def _like_their_surroundings(examples: Examples, n_classes: int, means: FloatArray, spreads: FloatArray) -> list[int]:
    """The codes of the surroundings that look like their class: its labels are samples of a longer activity."""
    alike, classes = [], np.where(examples.is_varied, -1, examples.classes)
    for code in np.unique(classes[classes >= n_classes]).tolist():
        inside, around = (
            standardize(examples.features[classes == k], means, spreads) for k in (code - n_classes, code)
        )
        deviations = np.sqrt((inside.var(axis=0) + around.var(axis=0)) / 2 + 1e-2)
        if np.quantile(np.abs(inside.mean(axis=0) - around.mean(axis=0)) / deviations, 0.95) < _STANDS_OUT:
            alike.append(code)
    return alike


def _readings(batch: Batch, columns: Sequence[str] | None, labels: object) -> tuple[AnyArray, Sequence[str]]:
    columns = [columns] if isinstance(columns, str) else columns
    if batch.names is None:
        columns = [f"column{index + 1}" for index in range(batch.n_columns)] if columns is None else columns
        if len(set(columns)) != batch.n_columns or len(columns) != batch.n_columns:
            raise DataError(f"The data has {batch.n_columns} columns, so columns= needs as many different names.")
    elif columns is None or not len(columns):
        raise DataError(
            f"Say which columns hold the readings ({argument('columns')}), among: {', '.join(batch.names)}."
        )
    elif isinstance(labels, str) and batch.index_of(labels) in map(batch.index_of, columns):
        raise DataError(f"The column {labels!r} cannot hold both the labels and readings.")
    else:
        batch = batch.select(columns)
    return finite_numbers(batch), batch.names or columns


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


def _moments(examples: AnyArray) -> tuple[FloatArray, FloatArray]:
    """Each feature's mean and spread, with its most extreme hundredth at either end pulled in."""
    sample = examples[:: len(examples) // 5000 + 1].astype(np.float64)
    missing = ~np.isfinite(sample)
    sample[missing] = 0
    sample = np.where(missing, sample.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1), sample)
    sample = np.clip(sample, *np.quantile(sample, [0.01, 0.99], axis=0))
    return sample.mean(axis=0), np.maximum(sample.std(axis=0), 0.05)


def _weights(transitions: FloatArray, events: IntArray) -> tuple[float, float]:
    """The weights of evidence, for lasting activities and for events, at which a clear episode of each, half as long
    as usual, pays for entering and leaving it. Less would smooth it away, and more would let confusions through."""
    changes = transitions * (1 - np.eye(len(transitions)))
    cost = -np.log(changes.max(axis=0)) - np.log(changes.max(axis=1))
    evidence = -np.log(LEAST_PROBABILITY) * 0.5 / changes.sum(axis=1)
    needed = np.clip(cost / evidence, _LEAST_WEIGHT, 1)
    return float(np.delete(needed, events).max()), float(max(needed.max(), _LEAST_EVENT_WEIGHT))
