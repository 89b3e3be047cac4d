"""Stochastic gradient steps that make the given tags probable, with the transitions held fixed."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging.kernels.features import N_TEMPLATES, REACH, feature_key
from hidmark.apps.tagging.kernels.search import Lattice, Trigrams, mark_boundary, shortlist, tag_posteriors
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import splat

#: Weights are padded to whole cache lines.
WEIGHT_LANES = 16
#: Words whose tag is already this close to certain are passed over.
_LEAST_ERROR = 0.02


class Recipe(NamedTuple):
    epochs: int  # at least; small corpora get more
    rate: float
    dropout: float  # the share of features that a step leaves out at random, so that no tag rests on one clue
    novelty: float  # a feature seen n times is hidden with probability novelty / (novelty + n)
    beam: int  # the nats below a word's best score within which tags are weighed
    least_share: float  # pairs of tags with less of the forward weight than this are not followed
    n_kept: int  # how many of the first tags are on every shortlist
    margin: float  # the nats by which a word's true tag is to beat the first tag


class Examples(NamedTuple):
    features: AnyArray  # (words, templates) int32 rows of the weights; 0 for none
    tags: IntArray  # (words,), negative where not known
    counts: AnyArray  # (words, templates) int32: how often each of those features occurs


class Learner(NamedTuple):
    weights: AnyArray  # (features + 1, tags padded to WEIGHT_LANES) float32
    squares: FloatArray  # (features + 1,) summed squared errors, which slow a feature's steps (AdaGrad)
    kinship: AnyArray  # (tags, as many) float32: how far a step for one tag moves each
    lattice: Lattice  # from here on, working memory for one piece
    scores: AnyArray  # (longest piece, padded tags) float32
    active: AnyArray  # (longest piece, templates) int32


@inline
def _hide(examples: Examples, word: int, rarity: float, seed: int, dropout: float, active: Pointer) -> None:
    """List a word's features as if those seen at most `rarity` times, and a random few others, were unknown."""
    features, counts = at(scalars(examples.features), word, 0), at(scalars(examples.counts), word, 0)
    for template in range(N_TEMPLATES):
        kept = feature_key(template, word, seed) & 1023 >= dropout * 1024
        active[template] = features[template] * ((counts[template] > rarity) & kept)


@inline
def _score(truth: int, recipe: Recipe, learner: Learner, t: int) -> None:
    weights = vectors(learner.weights, WEIGHT_LANES)
    for part in range(learner.weights.shape[1] // WEIGHT_LANES):
        total = splat(np.float32(0), WEIGHT_LANES)
        for template in range(N_TEMPLATES):
            total += weights[scalars(learner.active)[t, template], part]
        vectors(learner.scores, WEIGHT_LANES)[t, part] = total * (1 / (1 - recipe.dropout))
    scalars(learner.scores)[t, 0] += recipe.margin * (truth > 0)


@inline
def _update(learner: Learner, t: int, probs: FloatArray, truth: int, rate: float) -> None:
    """The gradient is 1 at the true tag, less each candidate's posterior."""
    tags, squares, error = scalars(learner.lattice.tags), scalars(learner.squares), 1.0
    for k in range(tags[t, 0]):
        error -= scalars(probs)[t, k] * (tags[t, 1 + k] == truth)
    if error < _LEAST_ERROR or truth < 0:
        return
    weights, kinship = vectors(learner.weights, WEIGHT_LANES), vectors(learner.kinship, WEIGHT_LANES)
    direction, parts = at(vectors(learner.scores, WEIGHT_LANES), t, 0), learner.weights.shape[1] // WEIGHT_LANES
    for part in range(parts):
        direction[part] = kinship[truth, part]
        for k in range(tags[t, 0]):
            direction[part] -= kinship[tags[t, 1 + k], part] * scalars(probs)[t, k]
    for template in range(N_TEMPLATES):
        row = scalars(learner.active)[t, template]
        if row:
            squares[row] += error * error
            step = rate / np.sqrt(squares[row] + 0.1)
            for part in range(parts):
                weights[row, part] += direction[part] * step


@kernel
def train_pieces(
    examples: Examples,
    trigrams: Trigrams,
    pieces: IntArray,
    rarity: FloatArray,
    seed: int,
    recipe: Recipe,
    learner: Learner,
) -> None:
    """Take a step on each (first, end) piece of the words. Its first and last REACH count as boundaries."""
    n_tags = len(trigrams.row_of) - 1
    for index in range(len(pieces)):
        first, n = pieces[index, 0], pieces[index, 1] - pieces[index, 0]
        # Short loops let the processor wait for many words' cache misses at once.
        for t in range(REACH, n - REACH):
            _hide(examples, first + t, rarity[first + t], seed, recipe.dropout, at(scalars(learner.active), t, 0))
        for t in range(REACH, n - REACH):
            _score(examples.tags[first + t], recipe, learner, t)
        for t in range(n):
            if REACH <= t < n - REACH:
                scores = at(scalars(learner.scores), t, 0)
                shortlist(scores, n_tags, recipe.n_kept, np.int16(recipe.beam), 1.0, learner.lattice, t)
            else:
                mark_boundary(learner.lattice, t, n_tags)
        probs = tag_posteriors(learner.lattice, trigrams, n, recipe.least_share)
        for t in range(REACH, n - REACH):
            _update(learner, t, probs, examples.tags[first + t], recipe.rate)
