"""A classifier scores each step, and an HMM over the activities joins the scores up."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hidmark.apps.activity.features import Features, checked_rate
from hidmark.apps.activity.network import Network
from hidmark.arrays import AnyArray, FloatArray, IntArray, check_shape, parameter, positive
from hidmark.data.batch import Batch
from hidmark.data.names import find_name
from hidmark.errors import DataError, ModelError
from hidmark.io import model_file
from hidmark.models.hmm import HMM
from hidmark.results import Labelled, label_array
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import parallel_map
from hidmark.values import Value, storable

#: A classifier is believed only down to this probability.
LEAST_PROBABILITY = 1e-4
_STEPS_AT_ONCE = 1024
_FURTHEST_FEATURE = 6
_MOST_STRETCH = 20


class Episode(NamedTuple):
    """A stay in one activity, in seconds from the start of its recording."""

    activity: Any
    start: float
    end: float
    confidence: float
    recording: Any = 0


@dataclass(frozen=True, eq=False, repr=False)
class Activities(Labelled):
    """Each row's activity (`labels`), and its probability under the model (`confidence`)."""

    confidence: FloatArray
    rate: float

    def episodes(self) -> list[Episode]:
        """`segments`, with times and the mean confidence."""
        episodes = []
        for label, start, stop, _, sequence in self.segments():
            confidence = float(self.confidence[self.batch.offsets[sequence] :][start:stop].mean())
            recording = self.batch.ids[sequence] if self.batch.ids else sequence
            episodes.append(Episode(label, start / self.rate, stop / self.rate, confidence, recording))
        return episodes

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        return {"states": self.states[rows], "confidence": self.confidence[rows]}

    def _columns(self) -> dict[str, AnyArray]:
        return {"activity": label_array(self.state_names)[self.states], "confidence": self.confidence}

    def __repr__(self) -> str:
        return f"Activities({self._size()}, {len(self.segments())} episodes)"


@storable("activity.recognizer")
@dataclass(frozen=True, eq=False, repr=False)
class Recognizer(Value):
    """A trained activity model. See `train`.

    Parameters
    ----------
    features : the columns and rate that it reads
    means, spreads : (features,) what standardises them
    classifier : the built-in network, or a fitted scikit-learn classifier
    priors : (activities,) how common each activity was in the classifier's training
    weight : how much a step's score counts. Windows overlap, so steps are far from independent.
    hmm : the activities' names and transitions per step, and the id and time columns
    """

    features: Features
    means: FloatArray
    spreads: FloatArray
    classifier: Any
    priors: FloatArray
    weight: float
    hmm: HMM

    def __post_init__(self) -> None:
        self.set_fields(means=parameter("means", self.means, 1), spreads=positive("spreads", self.spreads, 1))
        self.set_fields(priors=positive("priors", self.priors, 1), weight=float(positive("weight", self.weight, 0)))
        for name in ("means", "spreads"):
            check_shape(name, getattr(self, name), (self.features.size,), "the columns")
        check_shape("priors", self.priors, (self.hmm.n_states,), "the activities")
        if isinstance(self.classifier, Network):
            check_shape("hidden", self.classifier.hidden[:, 0], self.means.shape, "the columns")
            check_shape("output_bias", self.classifier.output_bias, self.priors.shape, "the activities")

    @property
    def activities(self) -> tuple[Any, ...]:
        return self.hmm.states

    @property
    def columns(self) -> tuple[str, ...]:
        return self.features.columns

    @property
    def rate(self) -> float:
        return self.features.rate

    @property
    def by(self) -> str | None:
        return self.hmm.by

    @property
    def time(self) -> str | None:
        return self.hmm.time

    def __repr__(self) -> str:
        names, columns = ", ".join(map(str, self.activities)), ", ".join(self.columns)
        return f"Recognizer(activities: {names}; columns: {columns}; {self.rate:g} Hz)"

    def decode(self, data: Any, *, rate: float | None = None, transitions: bool = True) -> Activities:
        """The most probable activity of each row, given the whole recording.

        Parameters
        ----------
        data : an array, a data frame or a Batch. A frame is split and sorted by the model's id and time columns.
        rate : rows per second, if that differs from training. The rows are then resampled.
        transitions : False labels each step from the classifier alone, for comparison
        """
        batch = self.batch(data)
        rate = self.rate if rate is None else checked_rate(rate)
        if self.rate > _MOST_STRETCH * rate:
            raise ModelError(f"{rate:g} rows a second are too few for a model that was trained on {self.rate:g}.")
        recordings = np.split(self.readings(batch), batch.offsets[1:-1])
        resampled, steps = zip(*(_resample(x, self.rate / rate, self.features.hop) for x in recordings))
        lengths = [int(own[-1]) + 1 for own in steps]
        pieces = [
            (x, first, min(first + _STEPS_AT_ONCE, length))
            for x, length in zip(resampled, lengths)
            for first in range(0, length, _STEPS_AT_ONCE)
        ]
        scores = self._score_pieces(pieces)
        if transitions:
            probs = self.hmm.smooth(Batch.from_lengths(scores, lengths)).probs
        else:
            probs = np.exp(scores / self.weight) * self.priors
            probs /= probs.sum(axis=1, keepdims=True)
        step_of_row = np.concatenate([own + first for own, first in zip(steps, np.cumsum([0, *lengths]))])
        states, confidence = probs.argmax(axis=1)[step_of_row], probs.max(axis=1)[step_of_row]
        return Activities(batch, self.activities, states, confidence, rate)

    def _score_pieces(self, pieces: list[tuple[AnyArray, int, int]]) -> FloatArray:
        # The classifier runs on the calling thread, since BLAS and scikit-learn have threads of their own.
        groups = (pieces[first : first + 32] for first in range(0, len(pieces), 32))
        described = (parallel_map(lambda piece: self.describe(*piece), group) for group in groups)
        return np.concatenate([self.scores(*map(np.concatenate, zip(*group))) for group in described])

    def batch(self, data: Any) -> Batch:
        """`data` as recordings, split and sorted by those of the model's id and time columns that it has."""
        return recordings_of(data, self.by, self.time, optional=True)

    def readings(self, batch: Batch) -> AnyArray:
        """The model's columns of a batch, as (T, columns) numbers."""
        if batch.names is None and batch.n_columns != len(self.columns):
            wanted = ", ".join(self.columns)
            raise DataError(f"The data has {batch.n_columns} columns, but the model reads {wanted}, time first.")
        return finite_numbers(batch if batch.names is None else batch.select(self.columns))

    def describe(self, x: AnyArray, first: int, stop: int) -> tuple[AnyArray, AnyArray]:
        """`Features.of_steps`, standardised."""
        features, seen = self.features.of_steps(x, first, stop)
        return standardize(features, self.means, self.spreads), seen

    def scores(self, features: AnyArray, seen: AnyArray) -> FloatArray:
        """(steps, activities) log-likelihood ratios. A step without readings favours none."""
        ratios = np.log((probabilities(self.classifier, features) + LEAST_PROBABILITY) / self.priors)
        return ratios * (self.weight * seen)[:, None]

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        if not isinstance(self.classifier, Network):
            raise ModelError(
                f"Model files hold no code, so not a {type(self.classifier).__name__}. "
                "Train with the built-in classifier, or keep this model with pickle."
            )
        model_file.save(self, path)


def recordings_of(data: Any, by: str | None, time: str | None, optional: bool = False) -> Batch:
    batch = Batch.of(data)
    if optional:
        by, time = (
            name if name and batch.single and batch.names and _has(batch, name) else None for name in (by, time)
        )
    return Batch.from_frame(batch, by, time) if by or time else batch


def _has(batch: Batch, name: str) -> bool:
    return find_name(name, batch.names or ()) is not None


def finite_numbers(batch: Batch) -> AnyArray:
    x = batch.numbers()
    if np.isinf(x).any():
        raise DataError(f"{batch.locate(*np.argwhere(np.isinf(x))[0])} is infinite. Leave it empty if it is missing.")
    return x


def standardize(features: AnyArray, means: FloatArray, spreads: FloatArray) -> AnyArray:
    """In place. What is missing becomes typical, and what is wild becomes merely extreme."""
    features -= means.astype(np.float32)
    features /= spreads.astype(np.float32)
    np.copyto(features, 0, where=np.isnan(features))
    return np.clip(features, -_FURTHEST_FEATURE, _FURTHEST_FEATURE, out=features)


def probabilities(classifier: Any, features: AnyArray) -> FloatArray:
    if hasattr(classifier, "predict_proba"):
        return np.asarray(classifier.predict_proba(features), np.float64)
    # Margins have no common scale, so a classifier without probabilities just casts a vote.
    votes = classifier.predict(features)[:, None] == classifier.classes_
    return 0.99 * votes + 0.01 / votes.shape[1]


def _resample(x: AnyArray, ratio: float, hop: int) -> tuple[AnyArray, IntArray]:
    """The recording with `ratio` times as many rows, and the step in which each of its own rows falls."""
    if ratio == 1:
        return x, np.arange(len(x)) // hop
    rows = np.arange(len(x))
    places = (rows * ratio).astype(np.int64)
    times = np.arange(places[-1] + 1) / ratio
    return np.column_stack([np.interp(times, rows, column) for column in x.T]), places // hop
