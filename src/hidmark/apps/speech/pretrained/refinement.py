"""Boundaries better than CTC's: Gaussian models of phonemes or letters, trained on the recordings at hand.

The rough times hold each word near its place, as a prior. With little speech the Gaussians say little, and so the rough
times stand; with minutes of it they decide.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.features import FRAMES_PER_SECOND
from hidmark.apps.speech.graphs import NO_WORD, Graph, transcript_network
from hidmark.apps.speech.lexicon import Lexicon
from hidmark.apps.speech.pretrained.segments import Segment
from hidmark.apps.speech.search import as_observations
from hidmark.apps.speech.units import SILENCE, SILENCE_NAME, Units
from hidmark.apps.speech.words import key_of
from hidmark.arrays import BoolArray, FloatArray
from hidmark.emissions import Gaussian
from hidmark.emissions.statistics import add, proportions
from hidmark.inference import Counts, expected_counts
from hidmark.runtime import progress
from hidmark.runtime.threads import parallel_map

_STATES, _SILENCE_STATES, _STEPS = 3, 5, 7
#: Training sees at most about this many frames, spread over the recordings, and only segments this sure.
_TRAINING_FRAMES, _TRUSTED = 120_000, 0.6
#: Neighbouring frames are far from independent, so their log densities are scaled down.
_ACOUSTIC_SCALE = 0.25
#: Imaginary frames: at the mean of all sound for each state, with unit variance for the covariance, and for the moves.
_MEAN_PRIOR, _COVARIANCE_PRIOR, _MOVES_PRIOR = 5.0, 20.0, 5.0
#: The standard deviation, in seconds, of a rough boundary between words, and of one beside a pause.
_SPREAD, _PAUSE_SPREAD = 0.025, 0.05
#: At first, each state lies about this near to its even share of its word.
_FIRST_SPREAD = 0.04
#: A pause may hold music or a cough: it scores as the best state of all, less this many nats a frame.
#: That is free from this many seconds beyond the words.
_NOISE_COST, _NOISE_REACH = 4.0, 0.2
#: People mark a boundary where the spectrum changes, so its posterior is weighted by this power of the change.
_CHANGE_POWER = 2.0
#: A pause of fewer seconds than this is shared out between its words.
_SHORTEST_PAUSE = 0.02

#: Begins the name of a unit that is a letter and no phoneme.
_LETTER = "\0"
_SOUND = re.compile(r"[cpstw]h|ng|ck|ea|ou|er|([a-z0-9])\1?")


class Timed(NamedTuple):
    """The phonemes of a spoken word, and their edges in seconds. A word that the lexicon lacks has two edges only."""

    phonemes: list[str]
    edges: FloatArray


class _Sums(NamedTuple):
    frames: FloatArray  # (states,)
    totals: FloatArray  # (states, columns)
    products: FloatArray  # (columns, columns)
    moves: FloatArray


class _Model(NamedTuple):
    """Gaussians with one covariance, which `whitener` takes to the identity."""

    units: Units
    whitener: FloatArray
    gaussians: Gaussian | None


def refine(segments: Sequence[Segment], lexicon: Lexicon | None) -> list[list[Timed]]:
    """The times of each segment's parts."""
    units = _blank_units((part.text for segment in segments for part in segment.parts), lexicon)
    model = _train([segment for segment in segments if _has_room(segment, units)], units)

    def place(segment: Segment) -> list[Timed]:
        timed = _Lattice(segment, units).times(model) if _has_room(segment, units) else _evenly(segment, units)
        advance(1)
        return timed

    with progress.task("Placing boundaries", len(segments)) as advance:
        return parallel_map(place, segments)


def _blank_units(words: Iterable[str], lexicon: Lexicon | None) -> Units:
    """A word that the lexicon lacks is said as its letters."""
    from anyascii import anyascii

    entries = []
    for word in sorted(set(map(key_of, words))):
        letters = [_LETTER + sound[0] for sound in _SOUND.finditer(anyascii(word).lower())] or [_LETTER]
        entries += [(word, *way) for way in (lexicon and lexicon.pronunciations(word)) or [tuple(letters)]]
    names = sorted({name for entry in entries for name in entry[1:]})
    sizes = [_SILENCE_STATES] + [_STATES] * len(names)
    return Units.blank([SILENCE_NAME, *names], sizes, Lexicon(list(map(" ".join, entries))))


def _has_room(segment: Segment, units: Units) -> bool:
    return len(segment.features) >= units.fewest_frames([part.text for part in segment.parts])


def _evenly(segment: Segment, units: Units) -> list[Timed]:
    ways = [[units.names[unit] for unit in units.spellings(part.text)[0]] for part in segment.parts]
    spans = zip(ways, segment.rough + segment.start)
    return [_timed(way, np.linspace(start, end, len(way) + 1)) for way, (start, end) in spans]


def _timed(names: list[str], edges: FloatArray) -> Timed:
    return Timed([], edges[[0, -1]]) if names[0].startswith(_LETTER) else Timed(names, edges)


def _train(segments: list[Segment], units: Units) -> _Model:
    model = _Model(units, np.empty(0), None)
    if not segments:
        return model
    segments = [one for one in segments if np.mean([part.confidence for part in one.parts]) >= _TRUSTED] or segments
    stride = sum(len(segment.features) for segment in segments) // _TRAINING_FRAMES + 1
    lattices = [_Lattice(segment, units) for segment in segments[::stride]]
    with progress.task("Learning the voices", _STEPS) as advance:
        for _ in range(_STEPS):
            model = _maximize(model, reduce(add, parallel_map(partial(_Lattice.expect, model=model), lattices)), units)
            advance(1)
    return model


def _maximize(model: _Model, sums: _Sums, blank: Units) -> _Model:
    n_frames = sums.frames.sum()
    centre = sums.totals.sum(axis=0) / n_frames
    variances = sums.products.diagonal() / n_frames - centre**2 + 1e-6
    within = (sums.products - sums.totals.T @ (sums.totals / (sums.frames[:, None] + 1e-9))) / n_frames
    whitener = np.linalg.inv(np.linalg.cholesky(within + np.diag(variances * (_COVARIANCE_PRIOR / n_frames + 1e-3)))).T
    means = (sums.totals + _MEAN_PRIOR * centre) / (sums.frames[:, None] + _MEAN_PRIOR) @ whitener
    # The first step's moves show nothing but the even spread that it was given.
    moves = (
        blank.moves if model.gaussians is None else proportions(sums.moves + _MOVES_PRIOR * blank.moves, blank.moves)
    )
    return _Model(blank.replace(moves=moves), whitener, Gaussian(means, np.ones(means.shape)))


class _Lattice:
    """A segment's frames against the states of its words. Its slots are, in turn, a pause, a word, a pause..."""

    def __init__(self, segment: Segment, units: Units) -> None:
        self.segment = segment
        self.graph = graph = Graph(transcript_network(units, [part.text for part in segment.parts]), units)
        pauses = graph.node_units == SILENCE
        self.node_slots = 2 * np.cumsum(pauses) - 1 - pauses
        self.slots = self.node_slots[graph.node_of]
        #: For each node, which row of nodes it is in: a pause, or one pronunciation of one word.
        self.rows = np.searchsorted(np.flatnonzero(pauses | (graph.node_words != NO_WORD)), np.arange(len(pauses)))
        self.clock = (np.arange(len(segment.features))[:, None] + 0.5) / FRAMES_PER_SECOND
        self.edges = np.concatenate([[-1.0], segment.rough.ravel(), [self.clock[-1, 0] + 1]])

    def expect(self, model: _Model) -> _Sums:
        scores, is_noise = self._scores(model) if model.gaussians else (self._even_scores(), self.segment.untranscribed)
        probs, counts = self._posteriors(model.units, scores)
        # What a pause holds besides silence must not be learned as silence.
        probs[np.ix_(is_noise, self.slots % 2 == 0)] = 0.0
        x, states, n_states = self.segment.features.astype(np.float64), self.graph.unit_state, model.units.n_states
        totals = np.zeros((n_states, x.shape[1]))
        np.add.at(totals, states, probs.T @ x)
        frames, products = np.bincount(states, probs.sum(axis=0), n_states), (x.T * probs.sum(axis=1)) @ x
        return _Sums(frames.astype(np.float64), totals, products, self.graph.move_counts(counts, n_states))

    def times(self, model: _Model) -> list[Timed]:
        scores = self._scores(model)[0]
        probs = self._posteriors(model.units, scores)[0]
        kept = self._likeliest_nodes(probs)
        if not kept.all():
            scores[:, ~kept[self.graph.node_of]] = -np.inf
            probs = self._posteriors(model.units, scores)[0]
        edges = self._mean_edges(np.add.reduceat(probs, np.flatnonzero(self.graph.opens), axis=1)[:, kept])
        slots, names = self.node_slots[kept], [model.units.names[unit] for unit in self.graph.node_units[kept]]
        bounds = np.searchsorted(slots, np.arange(1, slots[-1] + 1)).reshape(-1, 2)
        for (_, end), (start, _) in pairwise(bounds):
            if edges[start] - edges[end] < _SHORTEST_PAUSE:
                edges[start] = edges[end] = (edges[start] + edges[end]) / 2
        return [_timed(names[first:last], edges[first : last + 1] + self.segment.start) for first, last in bounds]

    def _log_prior(self) -> FloatArray:
        """(frames, slots) costs that grow with the distance outside a slot. Summed, they make its edges Gaussian."""
        apart = np.concatenate([[True], self.segment.rough[1:, 0] > self.segment.rough[:-1, 1], [True]])
        slopes = 1 / np.where(apart, _PAUSE_SPREAD, _SPREAD).repeat(2) ** 2 / FRAMES_PER_SECOND
        early, late = (self.edges[:-1] - self.clock) * slopes[:-1], (self.clock - self.edges[1:]) * slopes[1:]
        return -np.maximum(early, 0) - np.maximum(late, 0)

    def _even_scores(self) -> FloatArray:
        """(frames, states) scores that spread each word's states evenly over its rough span."""
        rows = self.rows[self.graph.node_of]
        shares = (np.arange(len(rows)) - np.searchsorted(rows, rows) + 0.5) / np.bincount(rows)[rows]
        centres = self.edges[self.slots] + shares * np.diff(self.edges)[self.slots]
        return (
            10 * self._log_prior()[:, self.slots] - self.slots % 2 * ((self.clock - centres) / _FIRST_SPREAD) ** 2 / 2
        )

    def _scores(self, model: _Model) -> tuple[FloatArray, BoolArray]:
        """(frames, states) scores, and the frames in which a pause would hold something other than silence."""
        assert model.gaussians is not None
        densities = _ACOUSTIC_SCALE * model.gaussians.log_density(self.segment.features @ model.whitener)
        starts, ends = self.segment.rough.T
        distance = np.maximum(starts - self.clock, self.clock - ends).min(axis=1)
        cost = _NOISE_COST * np.clip(1 - distance / _NOISE_REACH, 0, None) * ~self.segment.untranscribed
        noise, silence = densities.max(axis=1) - cost, densities[:, :_SILENCE_STATES]
        is_noise = noise > silence.max(axis=1)
        np.maximum(silence, noise[:, None], out=silence)
        return densities[:, self.graph.unit_state] + self._log_prior()[:, self.slots], is_noise

    def _posteriors(self, units: Units, scores: FloatArray) -> tuple[FloatArray, Counts]:
        probs, chain = np.empty(scores.shape), self.graph.chain(units, np.arange(self.graph.n_states))
        return probs, expected_counts(chain, *as_observations(scores), probs)[1]

    def _likeliest_nodes(self, probs: FloatArray) -> BoolArray:
        """The pauses, and one pronunciation of each word."""
        weights = np.bincount(self.rows[self.graph.node_of], probs.sum(axis=0))[self.rows]
        order = np.lexsort((-weights, self.node_slots))
        firsts = np.searchsorted(self.node_slots, self.node_slots)
        return np.asarray(self.rows == self.rows[order[firsts]])

    def _mean_edges(self, probs: FloatArray) -> FloatArray:
        """The expected times at which nodes begin, and the last ends, from (frames, nodes) probabilities."""
        begun = np.cumsum(probs[:, ::-1], axis=1)[:, ::-1]
        beginning = np.maximum(np.diff(begun, axis=0, prepend=0.0, append=1.0), 0.0)
        beginning *= (1 + self.segment.change[:, None]) ** _CHANGE_POWER
        frames = np.arange(len(beginning)) @ beginning / beginning.sum(axis=0)
        return np.maximum.accumulate(np.append(frames, len(probs))) / FRAMES_PER_SECOND
