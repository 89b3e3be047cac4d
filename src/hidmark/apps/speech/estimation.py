"""Embedded Baum-Welch: a flat start, re-estimation on whole utterances, and mixture splitting."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.graphs import Graph, transcript_network
from hidmark.apps.speech.units import SILENCE, Units
from hidmark.apps.speech.words import key_of
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.families.gaussian import GaussianPrior
from hidmark.emissions.families.mixture import GaussianMixture, MixtureStatistics
from hidmark.emissions.statistics import Moments, add, proportions
from hidmark.inference import Observations, expected_counts
from hidmark.runtime import progress
from hidmark.runtime.threads import parallel_map

#: Steps of Baum-Welch from the flat start, and after each split.
_FIRST_STEPS, _LATER_STEPS = 10, 4
#: This many of the last steps see all the data.
_FULL_STEPS = 3
#: Each variance is drawn towards the mean variance of all states, as if by this many frames.
_PRIOR_FRAMES = 10.0
#: No variance falls below this share of the data's.
_VARIANCE_FLOOR = 0.01
#: A component is split only if it has this many frames.
_FRAMES_TO_SPLIT = 40.0
_SPLIT_DISTANCE = 0.3
#: The utterances are summed in this many parts, whatever the number of threads, so the result is the same.
_PARTS = 8
_FEWEST_ABREAST = 6


class Utterance(NamedTuple):
    features: AnyArray
    words: Sequence[str]


class Acoustics(NamedTuple):
    units: Units
    mixtures: GaussianMixture


class Sums(NamedTuple):
    """What an E-step finds."""

    log_likelihood: float
    moves: FloatArray
    emission: MixtureStatistics


class _Group(NamedTuple):
    """The utterances that have one transcript. They share a graph, and so run side by side."""

    graph: Graph
    states: IntArray  # those of the units that the graph uses: no others are scored
    emission_of: IntArray  # indices into `states`
    batches: list[Observations]


class Corpus:
    """Utterances, ready for any number of E-steps with units of these names and sizes."""

    def __init__(self, utterances: Sequence[Utterance], units: Units) -> None:
        alike: dict[tuple[str, ...], list[AnyArray]] = {}
        for features, words in utterances:
            alike.setdefault(tuple(map(key_of, words)), []).append(features)
        self.groups = [self._group(words, features, units) for words, features in sorted(alike.items())]

    @staticmethod
    def _group(words: Sequence[str], features: list[AnyArray], units: Units) -> _Group:
        graph = Graph(transcript_network(units, words), units)
        states, emission_of = np.unique(graph.unit_state, return_inverse=True)
        # Empty lanes would be scored by the Gaussians too, which costs more than running a few utterances singly.
        batches = [Batch(features)] if len(features) >= _FEWEST_ABREAST else list(map(Batch.of, features))
        return _Group(graph, states, emission_of, [Observations(batch, batch.numbers()) for batch in batches])

    def expect(self, model: Acoustics) -> Sums:
        parts = [self.groups[first::_PARTS] for first in range(min(_PARTS, len(self.groups)))]
        return reduce(add, parallel_map(lambda groups: _expect(groups, model), parts))


def _expect(groups: list[_Group], model: Acoustics) -> Sums:
    units, mixtures = model
    shape = mixtures.means.shape
    log_likelihood, moves, counts, moments = 0.0, np.zeros_like(units.moves), np.zeros(shape[:2]), np.zeros((3, *shape))
    for graph, states, emission_of, batches in groups:
        chain, emission = graph.chain(units, emission_of), mixtures.take(states)
        scores, parts = zip(*(expected_counts(chain, emission, data) for data in batches))
        found = reduce(add, parts)
        log_likelihood += np.concatenate(scores).sum()
        moves += graph.move_counts(found, units.n_states)
        counts[states] += found.emission.counts
        merged = Moments(*moments[:, states].reshape(3, -1, shape[2])) + found.emission.moments
        for total, part in zip(moments, (merged.weight, merged.mean, merged.scatter)):
            total[states] = part.reshape(-1, *shape[1:])
    return Sums(log_likelihood, moves, MixtureStatistics(counts, Moments(*moments.reshape(3, -1, shape[2]))))


def estimate(
    utterances: Sequence[Utterance], units: Units, components: int, draft: Sequence[Utterance] = ()
) -> Acoustics:
    """Train `units` from nothing but transcripts, up to `components` Gaussians a state.

    If `draft`, a part of the utterances, is given, it stands in for them until the last few steps.
    """
    whole = Corpus(utterances, units)
    part = Corpus(draft, units) if draft else whole
    model, variance = _flat_start(utterances, units)
    sizes = schedule(components)
    with progress.task("Training", len(sizes)) as advance:
        for step, (size, following) in enumerate(pairwise([*sizes, components])):
            sums = (part if step < len(sizes) - _FULL_STEPS else whole).expect(model)
            model = maximize(model, sums, _VARIANCE_FLOOR * variance)
            if following > size:
                model = Acoustics(model.units, split(model.mixtures, sums.emission.counts, following))
            advance(1)
    return model


def schedule(components: int) -> list[int]:
    """How many Gaussians a state has at each step."""
    later = [min(2 << splits, components) for splits in range((components - 1).bit_length())]
    return [1] * _FIRST_STEPS + sorted(later * _LATER_STEPS)


def _flat_start(utterances: Sequence[Utterance], units: Units) -> tuple[Acoustics, FloatArray]:
    """Every state of speech starts as all the data; silence, as its quietest part. Also return the data's variance."""
    stride = sum(len(features) for features, _ in utterances) // 200_000 + 1
    x = np.concatenate([features[::stride] for features, _ in utterances], dtype=np.float64)
    quiet, variance = x[x[:, 0] <= np.quantile(x[:, 0], 0.1)], x.var(axis=0) + 1e-6
    means, variances = (np.tile(row, (units.n_states, 1, 1)) for row in (x.mean(axis=0), variance))
    means[: units.sizes[SILENCE]] = quiet.mean(axis=0)
    variances[: units.sizes[SILENCE]] = np.maximum(quiet.var(axis=0), _VARIANCE_FLOOR * variance)
    return Acoustics(units, GaussianMixture(np.ones((units.n_states, 1)), means, variances)), variance


def maximize(model: Acoustics, sums: Sums, min_variance: FloatArray) -> Acoustics:
    units, mixtures = model
    moments = sums.emission.moments
    pooled = moments.scatter.sum(axis=0) / moments.weight.sum(axis=0)
    prior = GaussianPrior(scatter=_PRIOR_FRAMES * pooled, scatter_weight=_PRIOR_FRAMES)
    mixtures = mixtures.maximize(sums.emission, min_variance=min_variance, prior=prior, pseudocount=1.0)
    # The extra count leaves room for speech that is faster or slower than any in training.
    return Acoustics(units.replace(moves=proportions(sums.moves + 0.5, units.moves)), mixtures)


def split(mixtures: GaussianMixture, counts: FloatArray, size: int) -> GaussianMixture:
    """Halve the heaviest components of each state, to make `size` of them: at most twice as many.

    The halves of a component with little data are left alike, and so go on acting as one.
    """
    rows = np.arange(mixtures.n_states)[:, None]
    heaviest = np.argsort(-counts, axis=1, kind="stable")[:, : size - counts.shape[1]]
    weights, means, variances = mixtures.weights.copy(), mixtures.means.copy(), mixtures.variances
    shift = _SPLIT_DISTANCE * np.sqrt(variances[rows, heaviest]) * (counts[rows, heaviest, None] >= _FRAMES_TO_SPLIT)
    weights[rows, heaviest] /= 2
    means[rows, heaviest] -= shift
    added = (weights[rows, heaviest], means[rows, heaviest] + 2 * shift, variances[rows, heaviest])
    weights, means, variances = (np.concatenate(pair, axis=1) for pair in zip((weights, means, variances), added))
    return GaussianMixture(weights, means, variances)
