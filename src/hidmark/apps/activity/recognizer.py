"""A classifier scores each step, and an HMM over the activities joins the scores up."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from hidmark.apps.activity.classifiers import Classifier, probabilities
from hidmark.apps.activity.features import REACH, Features, checked_rate, standardize
from hidmark.apps.activity.network import Network
from hidmark.apps.activity.recordings import Recordings, finite_numbers, other_rate
from hidmark.apps.activity.results import Activities
from hidmark.apps.activity.sensors import OFF_SCALE, SOUND, Fault, Ranges, off_scale, report
from hidmark.apps.activity.stages import Stages
from hidmark.arrays import AnyArray, BoolArray, FloatArray, check_shape, parameter, positive
from hidmark.data.batch import Batch
from hidmark.data.cells import fold
from hidmark.errors import DataError, ModelError, argument
from hidmark.io import model_file
from hidmark.models.hmm import HMM
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import parallel_map
from hidmark.values import Value, storable

#: A classifier is believed only down to this probability.
LEAST_PROBABILITY = 1e-4
#: Without one of its sensors, the model's probabilities overstate what it knows.
_MOST_CONFIDENCE_WITH_FAULT = 0.5
_OFTEN_OFF_SCALE = 0.1
_STEPS_AT_ONCE = 1024
_MOST_SENSITIVITY = 1e6
#: Factors for the odds of activities, which are named by words or by whole numbers.
Sensitivity: TypeAlias = Mapping[str, float] | Mapping[int, float] | None


class Steps(NamedTuple):
    """Standardised features; whether each step has a reading; and what `Ranges.check` gives."""

    features: AnyArray
    seen: BoolArray
    faults: AnyArray
    is_outside: BoolArray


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
    events : the places of the short activities, and `event_weight`, how much the odds of those count
    ranges : what the sensors did in training; without it, none is checked
    """

    features: Features
    means: FloatArray
    spreads: FloatArray
    classifier: Classifier
    priors: FloatArray
    weight: float
    hmm: HMM
    events: Sequence[int] = ()
    event_weight: float = 1.0
    ranges: Ranges | None = None

    def __post_init__(self) -> None:
        self.set_fields(means=parameter("means", self.means, 1), spreads=positive("spreads", self.spreads, 1))
        self.set_fields(priors=positive("priors", self.priors, 1), weight=float(positive("weight", self.weight, 0)))
        for name in ("means", "spreads"):
            check_shape(name, getattr(self, name), (self.features.size,), "the columns")
        check_shape("priors", self.priors, (self.hmm.n_states,), "the activities")
        self.set_fields(events=tuple(self.events), event_weight=float(positive("event_weight", self.event_weight, 0)))
        if not set(self.events) < set(range(self.hmm.n_states)):
            raise ModelError(f"events is {self.events!r}, but must be the places of some of the activities.")
        for name, bounds in self.ranges.fields().items() if self.ranges else ():
            if bounds is not None:
                check_shape(name, bounds, self.features.layout.sensed.shape, "the columns")
        if isinstance(self.classifier, Network):
            check_shape("hidden", self.classifier.hidden[:, 0], self.means.shape, "the columns")
            check_shape("output_bias", self.classifier.output_bias, self.priors.shape, "the activities")

    @property
    def activities(self) -> tuple[Hashable, ...]:
        return self.hmm.states

    @property
    def columns(self) -> tuple[str, ...]:
        return self.features.columns

    @cached_property
    def stages(self) -> Stages:
        return Stages.of(self.hmm, self.events)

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

    def decode(
        self, data: object, *, rate: float | None = None, transitions: bool = True, sensitivity: Sensitivity = None
    ) -> Activities:
        """The most probable activity of each row, given the whole recording.

        Parameters
        ----------
        data : an array, a data frame or a Batch. A frame is split and timed by the model's id and time columns.
        rate : rows per second, if that differs from training and no time column shows it
        transitions : False labels each step from the classifier alone, for comparison
        sensitivity : factors for the odds of some activities. Above 1, fewer are missed and more are false alarms.
        """
        factors, recordings = self.factors(sensitivity), self.recordings(data, rate)
        batch, hop, seconds = recordings.batch, self.features.hop, recordings.seconds
        even = recordings.resampled(self.readings(batch), self.rate)
        lengths = [-(-len(part.rows) // hop) for part in even]
        scores, faults = self._score_recordings([part.rows for part in even], lengths, factors, transitions)
        probs = self.stages.smooth(scores, lengths) if transitions else scores
        step_of_row = np.concatenate(
            [part.places // hop + first for part, first in zip(even, np.cumsum([0, *lengths]))]
        )
        confidence = probs.max(axis=1)
        found: tuple[Fault, ...] = ()
        if faults.any():
            # A sensor that is often off scale is probably so even where its readings happen to look usual.
            is_doubtful = faults.any(axis=1) | ((faults == OFF_SCALE).any(axis=1).mean() > _OFTEN_OFF_SCALE)
            confidence = np.minimum(confidence, np.where(is_doubtful, _MOST_CONFIDENCE_WITH_FAULT, 1))
            found = report(faults[step_of_row], self.features, batch, seconds)
        states = probs.argmax(axis=1)[step_of_row]
        return Activities(batch, self.activities, states, confidence[step_of_row], 1 / recordings.wait, seconds, found)

    def _score_recordings(
        self, recordings: list[AnyArray], lengths: list[int], factors: FloatArray, as_ratios: bool
    ) -> tuple[FloatArray, AnyArray]:
        """Each step's `scores`, or else the classifier's probabilities; and its columns' faults."""

        def describe(piece: tuple[AnyArray, int, int]) -> Steps:
            steps = self.describe(*piece)
            return self.without_faults(steps, off_scale(steps.is_outside))

        pieces = []
        for x, length in zip(recordings, lengths):
            edges = np.linspace(0, length, -(-length // _STEPS_AT_ONCE) + 1).astype(np.int64).tolist()
            pieces += [(x, first, stop) for first, stop in itertools.pairwise(edges)]
        scores, faults = [], []
        # The classifier runs on the calling thread, since BLAS and scikit-learn have threads of their own.
        for first in range(0, len(pieces), 32):
            steps = Steps(*map(np.concatenate, zip(*parallel_map(describe, pieces[first : first + 32]))))
            scores.append(self.scores(steps, factors) if as_ratios else self._probabilities(steps, factors))
            faults.append(steps.faults)
        return np.concatenate(scores), np.concatenate(faults)

    def recordings(self, data: object, rate: float | None = None) -> Recordings:
        """`data` split and timed by those of the model's id and time columns that it has."""
        recordings = Recordings.of(data, self.by, self.time, optional=True)
        if rate is None and recordings.times is None and (rate := other_rate(recordings.batch, self.rate)):
            progress.notice(f"The times show {rate:g} rows a second, so the rows are resampled to {self.rate:g}.")
        return recordings.timed(self.rate) if rate is None else recordings.timed(checked_rate(rate), insist=True)

    def factors(self, sensitivity: Sensitivity) -> FloatArray:
        """(activities,) from factors by name."""
        factors = np.ones(len(self.activities))
        for name, factor in (sensitivity or {}).items():
            if (place := self.place_of(name)) is None:
                known = ", ".join(map(str, self.activities))
                raise ModelError(f"{argument('sensitivity')} names {name!r}, but the activities are: {known}.")
            if not (
                isinstance(factor, int | float | np.number) and 1 / _MOST_SENSITIVITY <= factor <= _MOST_SENSITIVITY
            ):
                raise ModelError(f"The sensitivity of {name!r} is {factor!r}, but must be a factor from 1e-6 to 1e6.")
            factors[place] = factor
        return factors

    def place_of(self, name: Hashable) -> int | None:
        """Which activity has this name; failing that, which has it in another letter case, or as text."""
        if name in self.activities:
            return self.activities.index(name)
        return next((k for k, own in enumerate(self.activities) if fold(str(own)) == fold(str(name))), None)

    def readings(self, batch: Batch) -> AnyArray:
        """The model's columns of a batch, as (T, columns) numbers."""
        if batch.names is None and batch.n_columns != len(self.columns):
            wanted = ", ".join(self.columns)
            raise DataError(f"The data has {batch.n_columns} columns, but the model reads {wanted}, time first.")
        return finite_numbers(batch if batch.names is None else batch.select(self.columns))

    def describe(self, x: AnyArray, first: int, stop: int) -> Steps:
        """The steps `first` to `stop - 1` of a recording at the model's rate."""
        values, seen = self.features.of_steps(x, first, stop)
        if self.ranges is None or len(x) < REACH * self.features.hop:
            shape = len(seen), len(self.features.layout.sensed)
            checks = np.zeros(shape, np.int8), np.zeros(shape, bool)
        else:
            checks = self.ranges.check(self.features, values)
        return Steps(standardize(values, self.means, self.spreads), seen, *checks)

    def without_faults(self, steps: Steps, is_off_scale: BoolArray) -> Steps:
        """In place, the features of faulty columns become missing."""
        steps.faults[is_off_scale & (steps.faults == SOUND)] = OFF_SCALE
        if steps.faults.any():
            is_sound = (steps.faults != SOUND).astype(np.float32) @ self.features.using == 0
            np.multiply(steps.features, is_sound, out=steps.features)
            np.logical_and(steps.seen, is_sound.any(axis=1), out=steps.seen)
        return steps

    def _probabilities(self, steps: Steps, factors: FloatArray) -> FloatArray:
        odds = np.where(steps.seen[:, None], probabilities(self.classifier, steps.features) * factors, self.priors)
        return odds / odds.sum(axis=1, keepdims=True)

    def scores(self, steps: Steps, factors: FloatArray) -> FloatArray:
        """(steps, activities) log-likelihood ratios. A step without readings favours none.

        Whether there is an event, and which lasting activity there is otherwise, are weighted separately.
        """
        probs, is_event = self._probabilities(steps, factors), np.zeros(len(self.priors), bool)
        is_event[list(self.events)] = True
        no_event = np.log((probs @ ~is_event + LEAST_PROBABILITY) / (self.priors @ ~is_event))
        ratios = np.log((probs + LEAST_PROBABILITY) / self.priors) - no_event[:, None]
        return ratios * np.where(is_event, self.event_weight, self.weight) * steps.seen[:, None]

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        if not isinstance(self.classifier, Network):
            raise ModelError(
                f"Model files hold no code, so not a {type(self.classifier).__name__}. "
                "Train with the built-in classifier, or keep this model with pickle."
            )
        model_file.save(self, path)
