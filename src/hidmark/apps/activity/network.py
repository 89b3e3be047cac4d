"""The built-in classifier: a perceptron with one hidden layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, check_shape, parameter
from hidmark.runtime import progress
from hidmark.values import Value, storable

_HIDDEN, _BATCH, _UPDATES = 96, 256, 1500
_LEARNING_RATE, _DECAY, _INPUT_DROPOUT = 4e-3, 0.3, 0.3
#: The share of the examples that are shown without some sensor.
_OUTAGES = 0.1


class Lesson(NamedTuple):
    """Class `n_classes + k` stands for any class but k. A row of `outages` marks features that go missing together."""

    n_classes: int
    outages: AnyArray


@storable("activity.network")
@dataclass(frozen=True, eq=False)
class Network(Value):
    """Weights of shape (features, units) and (units, classes), and a bias for each unit and class."""

    hidden: FloatArray
    hidden_bias: FloatArray
    output: FloatArray
    output_bias: FloatArray

    def __post_init__(self) -> None:
        for name, value in self.fields().items():
            self.set_fields(**{name: parameter(name, value, 1 if name.endswith("bias") else 2)})
        check_shape("hidden_bias", self.hidden_bias, self.hidden.shape[1:], "the hidden weights")
        check_shape("output", self.output, self.hidden_bias.shape + self.output_bias.shape, "the biases")

    @cached_property
    def _layers(self) -> list[AnyArray]:
        return [weights.astype(np.float32) for weights in self.fields().values()]

    def predict_proba(self, x: AnyArray) -> AnyArray:
        return _forward(self._layers, x)[1]

    @classmethod
    def train(cls, x: AnyArray, y: IntArray, chances: FloatArray, lesson: Lesson, rng: np.random.Generator) -> Self:
        """AdamW on the cross-entropy of float32 rows `x` with classes `y`, each drawn with its one of `chances`."""
        shapes = [(x.shape[1], _HIDDEN), (_HIDDEN,), (_HIDDEN, lesson.n_classes), (lesson.n_classes,)]
        layers = [rng.standard_normal(shape, np.float32) * (len(shape) - 1) / shape[0] ** 0.5 for shape in shapes]
        moments = [(np.zeros_like(weights), np.zeros_like(weights)) for weights in layers]
        # Dropped inputs keep any one feature from deciding, and are what a missing reading looks like.
        masks = (rng.random((4 * _BATCH, x.shape[1])) > _INPUT_DROPOUT) / np.float32(1 - _INPUT_DROPOUT)
        if len(lesson.outages):
            is_out = rng.random(len(masks)) < _OUTAGES
            masks[is_out] *= 1 - lesson.outages[rng.integers(len(lesson.outages), size=is_out.sum())]
        with progress.task("Training", _UPDATES) as advance:
            for update, rows in enumerate(rng.choice(len(x), (_UPDATES, _BATCH), p=chances), start=1):
                first = rng.integers(3 * _BATCH)
                gradients = _gradients(layers, x[rows] * masks[first : first + _BATCH], y[rows])
                rate = _LEARNING_RATE * min(update / 50, 1 - (update - 1) / _UPDATES)
                for weights, gradient, (mean, square) in zip(layers, gradients, moments):
                    mean += 0.1 * (gradient - mean)
                    square += max(0.01, 1 / update) * (gradient * gradient - square)
                    weights -= rate * (mean / (np.sqrt(square) + 1e-6) + _DECAY * weights)
                advance(1)
        return cls(*layers)


def _forward(layers: list[AnyArray], x: AnyArray) -> tuple[AnyArray, AnyArray]:
    units = np.maximum(x @ layers[0] + layers[1], 0)
    logits = units @ layers[2] + layers[3]
    # The floor keeps subnormal numbers, which are slow, out of the gradients.
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
    return units, odds / odds.sum(axis=1, keepdims=True)


def _gradients(layers: list[AnyArray], x: AnyArray, y: IntArray) -> list[AnyArray]:
    units, error = _forward(layers, x)
    is_negated, classes = np.divmod(y, error.shape[1])
    # The target is the network's own belief among the classes that the label allows.
    target = error * ((classes[:, None] == np.arange(error.shape[1])) != is_negated[:, None])
    error -= target / target.sum(axis=1, keepdims=True)
    error /= len(y)
    back = (error @ layers[2].T) * (units > 0)
    return [x.T @ back, back.sum(axis=0), units.T @ error, error.sum(axis=0)]
