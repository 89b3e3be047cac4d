"""A network in place of the Gaussians, trained on their alignments. PyTorch is needed only here."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypedDict, Unpack

import numpy as np

from hidmark.apps.speech.audio import Recording, paired
from hidmark.apps.speech.features import N_FEATURES
from hidmark.apps.speech.perceptron import Perceptron, spliced
from hidmark.apps.speech.recognizer import Recognizer
from hidmark.apps.speech.training import read_corpus
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.runtime.threads import parallel_map

if TYPE_CHECKING:
    from torch.nn import Module


_CONTEXT = np.array([-8, -4, -2, 0, 2, 4, 8])
_WIDTH, _DROPOUT = 256, 0.2
#: The perceptron learns from a shuffled sample of at most this many frames, handed over in short runs.
_MOST_FRAMES, _RUN = 500_000, 32
_PASSES, _FEWEST_STEPS = 12, 200


class _Training(TypedDict, total=False):
    steps: int
    batch_size: int
    learning_rate: float
    seed: int


def train_hybrid(
    recognizer: Recognizer,
    recordings: Sequence[Recording],
    texts: Sequence[str],
    network: "Module | None" = None,
    *,
    augment: bool = True,
    **options: Unpack[_Training],
) -> Recognizer:
    """A copy of `recognizer` whose states are scored by a network.

    Parameters
    ----------
    network : a torch module from (sequences, frames, 39) standardised features to (sequences, frames,
        recognizer.n_states) logits, which is trained in place. By default, a small perceptron: only that can be saved.
    options : for `hidmark.torch.minimize`: steps, batch_size, learning_rate, seed
    """
    import hidmark.torch  # noqa: F401  (fail now, if the extra is missing)

    recordings, texts = paired(recordings, texts)
    sentences = [recognizer.units.split_words(text) for text in texts]
    recognizer.units.check_words(word for words in sentences for word in words)
    copies = read_corpus(recordings, texts, recognizer.units, augment, recognizer.frontend.rate)
    spoken = [
        (recognizer.frontend.normalized(part), words) for parts, words in zip(copies, sentences) for part in parts
    ]
    states = parallel_map(lambda utterance: recognizer.state_path(*utterance), spoken)
    features = [frames.values for frames, _ in spoken]
    if network is None:
        return recognizer.replace(network=_fit_perceptron(features, states, recognizer.n_states, **options))
    return recognizer.replace(network=_fit_module(network, features, states, recognizer.n_states, **options))


def _standardized(features: list[AnyArray]) -> tuple[list[AnyArray], FloatArray, FloatArray]:
    whole = np.concatenate(features)
    mean, spread = whole.mean(axis=0, dtype=np.float64), whole.std(axis=0, dtype=np.float64) + 1e-3
    return [((part - mean) / spread).astype(np.float32) for part in features], mean, spread


def _fit_module(
    network: "Module", features: list[AnyArray], states: list[IntArray], n_states: int, **options: Unpack[_Training]
) -> Callable[[AnyArray], AnyArray]:
    import torch

    from hidmark.torch import fit_alignments

    inputs, mean, spread = _standardized(features)
    emission = fit_alignments(network, n_states, inputs, states, **options)

    def scores(values: AnyArray) -> AnyArray:
        with torch.no_grad():
            x = torch.from_numpy((values - mean) / spread).to(emission.log_priors)
            return np.asarray(emission(x[None])[0].cpu().double())

    return scores


def _fit_perceptron(
    features: list[AnyArray], states: list[IntArray], n_states: int, **options: Unpack[_Training]
) -> Perceptron:
    import torch
    from torch import nn

    from hidmark.torch import fit_alignments

    (inputs, mean, spread), seed = _standardized(features), options.get("seed", 0)
    x, y = _shuffled_frames(inputs, states, np.random.default_rng(seed))
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        layers = [nn.Linear(N_FEATURES * len(_CONTEXT), _WIDTH), nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, n_states)]
    hidden = [part for layer in layers[:-1] for part in (layer, nn.ReLU(), nn.Dropout(_DROPOUT))]
    options = {"batch_size": 16, "steps": max(_PASSES * len(x) // 16, _FEWEST_STEPS), **options}
    emission = fit_alignments(nn.Sequential(nn.Dropout(_DROPOUT), *hidden, layers[-1]), n_states, x, y, **options)
    weights = [layer.weight.numpy(force=True).T for layer in layers]
    biases = [layer.bias.numpy(force=True) for layer in layers]
    # The first layer takes over the standardising.
    weights[0] = weights[0] / np.tile(spread, len(_CONTEXT))[:, None]
    biases[0] = biases[0] - np.tile(mean, len(_CONTEXT)) @ weights[0]
    return Perceptron(_CONTEXT, weights, biases, emission.log_priors.numpy(force=True))


def _shuffled_frames(
    features: list[AnyArray], states: list[IntArray], rng: np.random.Generator
) -> tuple[list[AnyArray], list[AnyArray]]:
    """Neighbouring frames are much alike, so a batch of them from all over the data teaches more."""
    share = _MOST_FRAMES / sum(map(len, states))
    chosen = [np.flatnonzero(rng.random(len(path)) < share) for path in states]
    x = np.concatenate([spliced(part, _CONTEXT, rows) for part, rows in zip(features, chosen)])
    y = np.concatenate([path[rows] for path, rows in zip(states, chosen)])
    runs = np.array_split(rng.permutation(len(y)), -(-len(y) // _RUN))
    return [x[rows] for rows in runs], [y[rows] for rows in runs]
