"""The hybrid's small network, as plain arrays: it is stored without pickle, and runs without PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hidmark.apps.speech.features import N_FEATURES
from hidmark.arrays import AnyArray, IntArray, check_shape, parameter, read_only
from hidmark.values import Value, storable


def spliced(features: AnyArray, context: IntArray, rows: IntArray | None = None) -> AnyArray:
    """Each frame, or each of `rows`, beside those that are `context` steps from it."""
    rows = np.arange(len(features)) if rows is None else rows
    return features[np.clip(rows[:, None] + context, 0, len(features) - 1)].reshape(
        len(rows), len(context) * N_FEATURES
    )


@storable("speech.perceptron")
@dataclass(frozen=True, eq=False, repr=False)
class Perceptron(Value):
    """Layers of rectified linear units, from a few frames to log P(state | frames) - log P(state).

    Parameters
    ----------
    context : which frames it sees, counted from the one that it scores
    weights, biases : an (inputs, outputs) and an (outputs,) array for each layer
    """

    context: IntArray
    weights: Sequence[AnyArray]
    biases: Sequence[AnyArray]
    log_priors: AnyArray

    def __post_init__(self) -> None:
        self.set_fields(context=parameter("context", self.context, 1).astype(np.int64))
        self.set_fields(weights=tuple(_single("weights", layer, 2) for layer in self.weights))
        self.set_fields(biases=tuple(_single("biases", layer, 1) for layer in self.biases))
        self.set_fields(log_priors=_single("log_priors", self.log_priors, 1))
        width = len(self.context) * N_FEATURES
        for weights, biases in zip(self.weights, self.biases, strict=True):
            check_shape("weights", weights, (width, len(biases)), "the layers beside it")
            width = len(biases)
        check_shape("log_priors", self.log_priors, (width,), "the layers")

    def __call__(self, features: AnyArray) -> AnyArray:
        x = spliced(features, self.context)
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases)):
            x = (np.maximum(x, 0) if depth else x) @ weights + biases
        x -= x.max(axis=1, keepdims=True)
        return np.asarray(x - np.log(np.exp(x).sum(axis=1, keepdims=True)) - self.log_priors)

    def __repr__(self) -> str:
        return f"Perceptron(layers of {[len(layer) for layer in self.biases]} units)"


def _single(name: str, values: AnyArray, dimensions: int) -> AnyArray:
    return read_only(parameter(name, values, dimensions).astype(np.float32))
