"""What a classifier must offer, whether it is the built-in network or one of scikit-learn's."""

from typing import Protocol, TypeAlias

import numpy as np

from hidmark.arrays import AnyArray, FloatArray


class Probabilistic(Protocol):
    def predict_proba(self, x: AnyArray, /) -> AnyArray: ...


class Voter(Protocol):
    classes_: AnyArray

    def predict(self, x: AnyArray, /) -> AnyArray: ...


Classifier: TypeAlias = Probabilistic | Voter


def probabilities(classifier: Classifier, features: AnyArray) -> FloatArray:
    """(steps, classes)."""
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(features), np.float64)
    # Margins have no common scale, so a classifier without probabilities just casts a vote.
    votes = classifier.predict(features)[:, None] == classifier.classes_
    return 0.99 * votes + 0.01 / votes.shape[1]
