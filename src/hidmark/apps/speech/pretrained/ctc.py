"""The best CTC path of a transcript, on a chain that also allows speech which is not in it, and words never said."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.pretrained.anchors import pieces
from hidmark.apps.speech.pretrained.network import CtcNetwork
from hidmark.apps.speech.pretrained.spelling import Part, Word
from hidmark.apps.speech.search import best_path
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray, safe_log
from hidmark.errors import ImpossibleSequence
from hidmark.inference import Chain
from hidmark.transitions import Sparse

#: Emissions: between words, between the tokens of a word, and untranscribed speech. The tokens' own follow.
_PAUSE, _BLANK, _OTHER, _FIRST_TOKEN = range(4)

# Costs, in nats.
#: Networks are too sure of themselves where they misspell, so a frame's cost all but stops here. The slope that is left
#: draws a word that was misheard to the frames most like it.
_WORST_FRAME, _SLOPE_BEYOND = 5.0, 0.15
#: A frame of a word in which the network hears a token too many, or a space.
_EXTRA_TOKEN, _EXTRA_SPACE = 4.5, 1.0
#: Each blank frame between words, so that untranscribed speech begins and ends at the longest pauses;
#: and each within a word, lest it reach across a pause for a stray token.
_PAUSING, _WAITING = 0.1, 0.12
#: Each token of untranscribed speech; and each further frame of one, so that words keep their own.
_OTHER_TOKEN, _OTHER_HELD = 2.5, 0.8
#: Entering such speech. A long stretch of it resembles any word somewhere, so past this many frames the cost grows.
_LEAVING_TEXT, _SHORT_PIECE = 10.0, 1000
#: Each token of a word that is passed over, up to a total whose weight a float can hold.
_SKIPPED_TOKEN, _DEAREST_WORD = 3.0, 600.0

#: Confidence is a token's odds against the network's favourite, softened: in noise the right token is a near miss.
_TEMPERATURE = 4.0


class Heard(NamedTuple):
    """A spoken part of word number `word`: the frames from its first token up to its last."""

    word: int
    text: str
    first: int
    last: int
    confidence: float


class Match(NamedTuple):
    parts: list[Heard]  # in order. A word that was passed over has none.
    untranscribed: BoolArray  # (frames,) where a token is heard outside every word


def match(words: Sequence[Word], log_probs: AnyArray, network: CtcNetwork) -> Match:
    sayable = [number for number, word in enumerate(words) if word.readings]
    spellings = [words[number].tokens for number in sayable]
    guess = log_probs.argmax(axis=1)
    sounding = network.spoken[guess]
    onsets = np.flatnonzero(sounding & (np.diff(guess, prepend=-1) != 0))
    parts: list[Heard] = []
    for own, frames in pieces(spellings, guess[onsets], onsets, len(log_probs)):
        graph = _Graph({number: words[number] for number in sayable[own]}, frames.stop - frames.start)
        found = graph.search(log_probs[frames], network) if frames.stop > frames.start else []
        parts += [part._replace(first=part.first + frames.start, last=part.last + frames.start) for part in found]
    for part in parts:
        sounding[part.first : part.last] = False
    return Match(parts, sounding)


class _Graph:
    """CTC's states for each reading of each word. Around every word lie a pause and a state for any other speech."""

    def __init__(self, words: dict[int, Word], n_frames: int) -> None:
        self._leaving = _LEAVING_TEXT * (1 + math.log(max(n_frames / _SHORT_PIECE, 1)) / 2)
        self._emissions: list[int] = []
        self._part_of: list[int] = []  # for each state, an index into `_parts`, or -1
        self._parts: list[tuple[int, str]] = []
        self._columns: dict[int, int] = {}
        self._arcs: list[tuple[int, int, float]] = []
        others, ends = [], self._add_gap([])
        self._starts = {ends[0]: 0.0, ends[1]: self._leaving}
        for number, word in words.items():
            others.append(ends[-1])
            # Rewarding each word that is said ranks paths as charging for the others would, and leaves jumps free.
            reward = min(_SKIPPED_TOKEN * len(word.tokens), _DEAREST_WORD)
            lasts = [self._add_reading(number, reading, ends, reward, len(others) == 1) for reading in word.readings]
            ends = self._add_gap(lasts)
        self._ends = ends
        self._add_jumps([*others, ends[-1]])

    def _add_state(self, emission: int, sources: Sequence[int], part: int = -1, cost: float = 0.0) -> int:
        state = len(self._emissions)
        # CTC needs a blank between two tokens that are alike.
        self._arcs += [(source, state, cost) for source in sources if self._emissions[source] != emission]
        self._arcs.append((state, state, 0.0))
        self._emissions.append(emission)
        self._part_of.append(part)
        return state

    def _add_gap(self, lasts: list[int]) -> list[int]:
        """Return all that the next word may follow, with the state for other speech last."""
        pause, other = self._add_state(_PAUSE, lasts), self._add_state(_OTHER, [])
        self._arcs += [(source, other, self._leaving) for source in [*lasts, pause]]
        return [*lasts, pause, other]

    def _add_reading(self, number: int, reading: Sequence[Part], sources: list[int], reward: float, opens: bool) -> int:
        """Return its last state."""
        first = len(self._emissions)
        for text, tokens in reading:
            self._parts.append((number, text))
            for place, token in enumerate(tokens):
                if len(self._emissions) > first:
                    between = (_BLANK, sources, len(self._parts) - 1) if place else (_PAUSE, sources)
                    sources = [*sources, self._add_state(*between)]
                column = _FIRST_TOKEN + self._columns.setdefault(token, len(self._columns))
                cost = -reward if len(self._emissions) == first else 0.0
                sources = [self._add_state(column, sources, len(self._parts) - 1, cost)]
        if opens:
            self._starts[first] = -reward
        return sources[0]

    def _add_jumps(self, others: list[int]) -> None:
        """Arcs past 1, 2, 4... words, so that a passage of any length is passed over in a few frames."""
        for power in range((len(others) - 1).bit_length()):
            self._arcs += [(source, target, 0.0) for source, target in zip(others, others[1 << power :])]

    def _chain(self) -> Chain:
        size, (sources, targets, costs) = len(self._emissions), np.array(self._arcs).T
        log_start, log_end = np.full((2, size), -np.inf)
        log_start[list(self._starts)], log_end[self._ends] = np.negative(list(self._starts.values())), 0.0
        return Chain(log_start, Sparse.of(size, sources, targets, np.exp(-costs)), log_end, self._emissions)

    def search(self, log_probs: AnyArray, network: CtcNetwork) -> list[Heard]:
        quiet = np.minimum(np.exp(log_probs[:, ~network.spoken], dtype=np.float64).sum(axis=1), 1.0)
        tokens = log_probs[:, list(self._columns)].astype(np.float64)
        try:
            _, path = best_path(self._chain(), _scores(log_probs, safe_log(quiet), network.blank, tokens))
        except ImpossibleSequence:  # too few frames even to jump over the words
            return []
        columns = np.array(self._emissions)[path] - _FIRST_TOKEN
        on_token = columns >= 0
        chances = np.zeros(len(path))
        chances[on_token] = np.exp(
            (tokens[on_token, columns[on_token]] - log_probs.max(axis=1)[on_token]) / _TEMPERATURE
        )
        # Frames that both the path and the network leave blank say nothing about the word.
        return self._heard(np.array(self._part_of)[path], chances, np.where(on_token, 1.0, 1 - quiet))

    def _heard(self, parts: IntArray, chances: FloatArray, telling: FloatArray) -> list[Heard]:
        edges = np.flatnonzero(np.diff(parts, prepend=-2, append=-2))
        confidences = np.add.reduceat(chances, edges[:-1]) / np.maximum(np.add.reduceat(telling, edges[:-1]), 1.0)
        spans = zip(parts[edges[:-1]].tolist(), edges.tolist(), edges[1:].tolist(), confidences.tolist())
        return [Heard._make((*self._parts[part], *span)) for part, *span in spans if part >= 0]


def _scores(log_probs: AnyArray, log_quiet: FloatArray, blank: int, tokens: FloatArray) -> FloatArray:
    """(frames, emissions) log weights. `log_quiet` is that of a blank or a space."""
    scores = np.empty((len(tokens), _FIRST_TOKEN + tokens.shape[1]))
    scores[:, _PAUSE] = np.maximum(log_quiet, -_WORST_FRAME) - _PAUSING
    scores[:, _BLANK] = np.maximum(np.maximum(log_probs[:, blank], log_quiet - _EXTRA_SPACE), -_EXTRA_TOKEN) - _WAITING
    onsets = np.diff(log_probs.argmax(axis=1), prepend=-1) != 0
    scores[:, _OTHER] = np.maximum(log_quiet, -np.where(onsets, _OTHER_TOKEN, _OTHER_HELD))
    scores[:, _FIRST_TOKEN:] = np.maximum(
        tokens, _SLOPE_BEYOND * (np.maximum(tokens, -100.0) + _WORST_FRAME) - _WORST_FRAME
    )
    return scores
