"""Classifying whole sequences, with one model for each class. Needs the sklearn extra."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, Seed, safe_log
from hidmark.data.batch import Batch
from hidmark.emissions import Categorical, Family, Mixed
from hidmark.emissions.choice import family_for
from hidmark.errors import DataError, ImpossibleSequence, extra
from hidmark.learning import Prior, fit

with extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.validation import check_is_fitted

# Half a count keeps one unseen symbol, or move, from outweighing all else in a sequence.
_SMOOTHING = 0.5


class SequenceClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier whose `X` is a list of sequences, or an array of shape (sequences, steps, ...).

    The parameters are those of `fit`. After fitting, `models_` has a model for each of `classes_`.
    """

    def __init__(
        self, n_states: int = 3, emission: object = None, topology: object = None, restarts: int = 10, seed: Seed = 0
    ) -> None:
        self.n_states, self.emission, self.topology = n_states, emission, topology
        self.restarts, self.seed = restarts, seed

    def fit(self, X: Iterable[object], y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        batch = _batch(X, sample_weight)
        y = np.ravel(y) if np.shape(y)[1:] == (1,) else np.asarray(y)
        if y.dtype.kind == "f" and (y % 1 != 0).any():
            raise DataError(f"y has the value {y[y % 1 != 0][0]:g}. It must hold classes, not continuous values.")
        if np.shape(y) != (len(batch),):
            raise DataError(f"y has shape {np.shape(y)}, but there are {len(batch)} sequences.")
        self.classes_, members = np.unique(np.asarray(y), return_inverse=True)
        sizes = np.bincount(members, batch.weights)
        self.class_prior_ = sizes / sizes.sum()
        # Every class must read the data alike, or their likelihoods could not be compared.
        family = _shared(family_for(self.emission, batch), batch)
        options: dict[str, Any] = {
            "topology": self.topology,
            "restarts": self.restarts,
            "seed": self.seed,
            "warn": False,
        }
        classes = (
            batch.windows(batch.offsets[:-1][members == k], batch.lengths[members == k]) for k in range(len(sizes))
        )
        prior = Prior(_SMOOTHING, _SMOOTHING)
        self.models_ = [fit(own, self.n_states, family, prior=prior, **options).model for own in classes]
        return self

    def predict_log_proba(self, X: Iterable[object]) -> FloatArray:
        check_is_fitted(self)
        batch = _batch(X)
        joint = np.stack([model.log_likelihood(batch) for model in self.models_], axis=1) + safe_log(self.class_prior_)
        total = np.logaddexp.reduce(joint, axis=1, keepdims=True)
        if total.min() == -np.inf:
            raise ImpossibleSequence(f"Sequence {total.argmin()} is impossible under the model of every class.")
        return joint - total

    def predict_proba(self, X: Iterable[object]) -> FloatArray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Iterable[object]) -> AnyArray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


def _batch(X: Iterable[object], weights: ArrayLike | None = None) -> Batch:
    return (
        X if isinstance(X, Batch) and weights is None else Batch(X.to_numpy() if hasattr(X, "to_numpy") else X, weights)
    )


def _shared(family: Family, batch: Batch) -> Family:
    """`family`, with the symbols of all the data."""
    if family.kind is Mixed:
        parts = enumerate(family.options["families"].items())
        columns = {
            name: (part, batch.select([name]) if batch.names else batch.take_columns([k])) for k, (name, part) in parts
        }
        return Mixed.family(families={name: _shared(*pair) for name, pair in columns.items()})
    if family.kind is not Categorical:
        return family
    blank: Any = family.blank(batch, 1)
    alphabet = {"symbols": blank.symbols, "n_symbols": blank.n_symbols}
    return Categorical.family(**{"pseudocount": _SMOOTHING, **family.options, **alphabet})
