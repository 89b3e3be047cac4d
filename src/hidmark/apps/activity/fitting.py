"""Fitting a classifier to standardised examples."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.activity.classifiers import Classifier, probabilities
from hidmark.apps.activity.examples import Examples
from hidmark.apps.activity.features import Features, standardize
from hidmark.apps.activity.network import Lesson, Network
from hidmark.arrays import AnyArray, BoolArray, FloatArray

#: On steps kept back: the worst recall that calls the copies into question, and what training without must add to it.
_BLURRED, _CLEAR_GAIN = 0.6, 0.2


class Trained(NamedTuple):
    classifier: Classifier
    priors: FloatArray  # each class's share of its training


def best_classifier(
    examples: Examples, template: Classifier | None, lesson: Lesson, rng: np.random.Generator
) -> tuple[Trained, FloatArray | float]:
    """The classifier, and a factor for each feature's spread.

    Varied copies help with new people, but blur activities that differ by just a tilt or a change of pace.
    """
    recorded, kept_back = ~examples.is_varied, examples.is_kept_back
    checks = recorded & kept_back & (examples.classes < lesson.n_classes)
    if recorded.all() or not checks.any():
        return _fit_classifier(examples, np.ones_like(recorded), template, lesson, rng), 1.0
    varied = _fit_classifier(examples, ~kept_back, template, lesson, rng)
    recall = _worst_recall(varied.classifier, examples, checks)
    if recall >= _BLURRED:
        return varied, 1.0
    examples = Examples._make(field[recorded] for field in examples)
    # Such fine differences show in the features that are steady within an activity, so those are magnified.
    within = [examples.features[examples.classes == code].std(axis=0) for code in np.unique(examples.classes)]
    factors = np.clip(np.median(within, axis=0) / (examples.features.std(axis=0) + 1e-9), 0.2, 1).astype(np.float64)
    standardize(examples.features, np.zeros_like(factors), factors)
    plain = _fit_classifier(examples, ~examples.is_kept_back, template, lesson, rng)
    if _worst_recall(plain.classifier, examples, checks[recorded]) <= recall + _CLEAR_GAIN:
        return varied, 1.0
    return _fit_classifier(examples, np.ones(len(examples.classes), bool), template, lesson, rng), factors


def _fit_classifier(
    examples: Examples, chosen: BoolArray, template: Classifier | None, lesson: Lesson, rng: np.random.Generator
) -> Trained:
    x, classes, rows, *_ = examples
    if template is not None:
        from sklearn.base import clone

        chosen = chosen & (classes < lesson.n_classes)
        return Trained(clone(template).fit(x[chosen], classes[chosen]), np.bincount(classes[chosen]) / chosen.sum())
    # Rare activities are drawn more often than they occur, though not as often as the common ones.
    shares = np.sqrt(np.bincount(classes, rows * chosen, 2 * lesson.n_classes))
    chances = rows * chosen / np.maximum(shares[classes], 1)
    named, negated = shares.reshape(2, -1)
    priors = named + negated @ ((1 - np.eye(len(named))) * named / (named.sum() - named)[:, None])
    return Trained(Network.train(x, classes, chances / chances.sum(), lesson, rng), priors / priors.sum())


def _worst_recall(classifier: Classifier, examples: Examples, chosen: BoolArray) -> float:
    classes = examples.classes[chosen]
    right = probabilities(classifier, examples.features[chosen]).argmax(axis=1) == classes
    return min(float(right[classes == code].mean()) for code in np.unique(classes))


def outages(features: Features) -> AnyArray:
    """The features that go missing with each column and with each sensor, as long as others remain."""
    layout = features.layout
    failing = np.unique(np.vstack([np.eye(len(layout.sensed)), layout.same_sensor]), axis=0)
    missing = np.minimum(failing @ features.using, 1)
    return missing[~missing.all(axis=1)].astype(np.float32)
