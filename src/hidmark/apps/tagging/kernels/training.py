"""Stochastic gradient steps that make the given tags probable, with the transitions held fixed."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging.kernels.features import REACH, feature_key
from hidmark.apps.tagging.kernels.search import TAG_LANES, Lattice, Trigrams, mark_boundary, shortlist, tag_posteriors
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import at, scalars, vectors

_BEAM = 6
#: The share of features that a step leaves out at random, so that no tag rests on one clue.
_DROPOUT = 0.2
#: Words whose tag is already this close to certain are passed over.
_LEAST_ERROR = 0.02


class Examples(NamedTuple):
    features: AnyArray  # (words, templates) int32 rows of the weights; 0 for none
    tags: IntArray  # (words,)
    counts: IntArray  # (features + 1,) how often each occurs


class Learner(NamedTuple):
    weights: AnyArray  # (features + 1, padded tags) float32
    squares: FloatArray  # (features + 1,) summed squared errors, which slow a feature's steps (AdaGrad)
    lattice: Lattice  # from here on, working memory for one span
    scores: AnyArray  # (longest span, padded tags) float32
    active: AnyArray  # (longest span, templates) int32


@inline
def _score(examples: Examples, word: int, rarity: float, seed: int, learner: Learner, t: int) -> None:
    """Score a word as if the features seen at most `rarity` times, and a random few others, were unknown."""
    scores, weights = vectors(learner.scores, TAG_LANES), vectors(learner.weights, TAG_LANES)
    parts = learner.weights.shape[1] // TAG_LANES
    for part in range(parts):
        scores[t, part] = 0.0
    for template in range(examples.features.shape[1]):
        row = scalars(examples.features)[word, template]
        dropped = feature_key(template, word, seed) & 1023 < _DROPOUT * 1024
        row *= (scalars(examples.counts)[row] > rarity) & (not dropped)
        scalars(learner.active)[t, template] = row
        for part in range(parts):
            scores[t, part] += weights[row, part] * (1 / (1 - _DROPOUT))


@inline
def _update(learner: Learner, t: int, probs: FloatArray, truth: int, rate: float) -> None:
    """The gradient is 1 at the true tag, less each candidate's posterior."""
    tags, weights, squares = scalars(learner.lattice.tags), scalars(learner.weights), scalars(learner.squares)
    error = 1.0
    for k in range(tags[t, 0]):
        error -= scalars(probs)[t, k] * (tags[t, 1 + k] == truth)
    for template in range(learner.active.shape[1] if error >= _LEAST_ERROR else 0):
        row = scalars(learner.active)[t, template]
        if row:
            squares[row] += error * error
            step = rate / np.sqrt(squares[row] + 0.1)
            weights[row, truth] += step
            for k in range(tags[t, 0]):
                weights[row, tags[t, 1 + k]] -= step * scalars(probs)[t, k]


@kernel
def train_spans(
    examples: Examples,
    trigrams: Trigrams,
    spans: IntArray,
    rarity: FloatArray,
    seed: int,
    rate: float,
    learner: Learner,
) -> None:
    """Take a step on each (first, end) span of the words. Its first and last REACH count as boundaries."""
    n_tags = len(trigrams.row_of) - 1
    for index in range(len(spans)):
        first, n = spans[index, 0], spans[index, 1] - spans[index, 0]
        for t in range(n):
            if REACH <= t < n - REACH:
                _score(examples, first + t, rarity[first + t], seed, learner, t)
                shortlist(at(scalars(learner.scores), t, 0), n_tags, np.int16(_BEAM), 1.0, learner.lattice, t)
            else:
                mark_boundary(learner.lattice, t, n_tags)
        probs = tag_posteriors(learner.lattice, trigrams, n)
        for t in range(REACH, n - REACH):
            _update(learner, t, probs, examples.tags[first + t], rate)
