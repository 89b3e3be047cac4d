"""A trained recogniser, and what it does: recognise, align, evaluate."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.speech.alignment import Alignment, Interval, widen_pauses
from hidmark.apps.speech.audio import Audio, Recording, map_recordings, name_of, paired, read_audio
from hidmark.apps.speech.features import FRAMES_PER_SECOND, N_FEATURES, Frames, Frontend
from hidmark.apps.speech.graphs import NO_WORD, Graph, Network, connected_network, isolated_network, transcript_network
from hidmark.apps.speech.language import GRAMMARS, Language
from hidmark.apps.speech.lexicon import Lexicon, LexiconLike
from hidmark.apps.speech.scoring import WordErrors, word_errors
from hidmark.apps.speech.search import Route, Search, best_path
from hidmark.apps.speech.units import SILENCE, Units
from hidmark.apps.speech.voicing import has_voice_between
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.emissions.families.mixture import GaussianMixture
from hidmark.errors import DataError, ModelError, argument
from hidmark.io import model_file
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable

#: Beams, in nats, for graphs too large to search exactly. A transcript has few paths, so its beam can be wide.
RECOGNITION_BEAM, ALIGNMENT_BEAM = 250.0, 2000.0
#: Frames are scored in blocks of this many. A network also sees a margin to each side.
_BLOCK, _MARGIN = 2048, 64
#: What it costs, in nats a frame, to call steady sound speech.
_STEADY_COST = 20.0
#: A word this many dB below the speech nearby may be a breath. A louder one with no pitch is more likely creaky.
_FAINT = 10.0


class _Decoder(NamedTuple):
    graph: Graph
    search: Search
    words: Sequence[str]


@storable("speech.recognizer")
@dataclass(frozen=True, eq=False, repr=False)
class Recognizer(Value):
    """What `speech.train` returns. `replace` gives a copy with other settings.

    Parameters
    ----------
    grammar : "isolated" for one word at most, "loop" for any words with equal odds, or "bigram"
    word_penalty : what each word of connected speech costs, in nats. More gives fewer words.
    language_weight : the power to which the bigram's probabilities are raised
    network : a function from (T, 39) features to (T, n_states) scores, which then stands in for `mixtures`
    network_weight : multiplies the network's scores, which are flatter than those of Gaussians
    beam : follow only the paths that are within this many nats of the best. None is exact where that is quick.
    """

    frontend: Frontend
    units: Units
    mixtures: GaussianMixture
    language: Language
    grammar: str
    word_penalty: float = 45.0
    language_weight: float = 10.0
    network: Callable[[AnyArray], AnyArray] | None = None
    network_weight: float = 2.0
    beam: float | None = None

    def __post_init__(self) -> None:
        check_grammar(self.grammar)
        ranges = {"word_penalty": (-200, 200), "language_weight": (0, 20), "network_weight": (0.01, 100)}
        for name, (low, high) in (ranges | ({} if self.beam is None else {"beam": (1, math.inf)})).items():
            if not low <= getattr(self, name) <= high:
                raise ModelError(f"{name} is {getattr(self, name)}, but must be from {low} to {high}.")
        if self.mixtures.means.shape[::2] != (self.n_states, N_FEATURES):
            raise ModelError(f"The mixtures must have {self.n_states} states and {N_FEATURES} columns.")
        self.units.check_words(self.language.words)

    @property
    def n_states(self) -> int:
        return self.units.n_states

    @property
    def words(self) -> Sequence[str]:
        """The words that can be recognised."""
        return self.language.words

    def __repr__(self) -> str:
        units = f"{len(self.units.names) - 1} {'phoneme' if self.units.lexicon else 'word'} models"
        emission = f"{self.mixtures.weights.shape[1]} Gaussians a state" if self.network is None else "a network"
        return f"Recognizer({len(self.words)} words, {units}, {self.n_states} states, {emission}, {self.grammar})"

    def save(self, path: PathLike) -> None:
        model_file.save(self, path)

    def with_sentences(self, sentences: Sequence[str]) -> Self:
        """A copy with the vocabulary and the bigram of these sentences. A lexicon admits words that are new."""
        language = Language.counted(
            map(self.units.split_words, [sentences] if isinstance(sentences, str) else sentences)
        )
        return self.replace(language=language, grammar=language.usual_grammar)

    def with_lexicon(self, lexicon: LexiconLike) -> Self:
        """A copy that also has these pronunciations."""
        if self.units.lexicon is None:
            raise ModelError(f"This model has no phonemes. Train it with {argument('lexicon')} too.")
        entries = dict.fromkeys([*self.units.lexicon.entries, *Lexicon.of(lexicon).entries])
        return self.replace(units=self.units.replace(lexicon=Lexicon(list(entries))))

    def recognize(self, recording: Recording) -> str:
        """The words of a file, or of a pair (samples, rate). Silence gives ""."""
        return self.transcribe(recording).text

    def recognize_all(self, recordings: Sequence[Recording]) -> list[str]:
        decoder = self._decoder
        return map_recordings(lambda audio, _: self._transcribe(audio, decoder).text, recordings, "Recognising")

    def transcribe(self, recording: Recording) -> Alignment:
        """`recognize`, with times."""
        return self._transcribe(read_audio(recording), self._decoder)

    def evaluate(self, recordings: Sequence[Recording], texts: Sequence[str]) -> WordErrors:
        recordings, texts = paired(recordings, texts)
        said = [" ".join(self.units.split_words(text)) for text in texts]
        return word_errors(said, self.recognize_all(recordings))

    def align(self, recording: Recording, text: str) -> Alignment:
        """When each word of `text`, and each of its phonemes, was said."""
        return self.align_all([recording], [text])[0]

    def align_all(self, recordings: Sequence[Recording], texts: Sequence[str]) -> list[Alignment]:
        recordings, texts = paired(recordings, texts)
        sentences = [self.units.split_words(text) for text in texts]
        self.units.check_words(word for words in sentences for word in words)
        return map_recordings(
            lambda audio, k: self._align(audio, sentences[k], name_of(recordings[k], k)), recordings, "Aligning"
        )

    def state_path(self, frames: Frames, words: Sequence[str]) -> IntArray:
        """The state at each frame of an utterance: the labels on which a network is trained."""
        graph, search, _ = self._decoder_of(transcript_network(self.units, words), words)
        return graph.unit_state[best_path(search.chain, np.concatenate(list(self._scores(frames))))[1]]

    def _transcribe(self, audio: Audio, decoder: _Decoder) -> Alignment:
        frames = self.frontend.frames(audio)
        route = self._route(frames, decoder.search, RECOGNITION_BEAM) if frames.may_be_speech else None
        alignment = self._alignment(route, decoder, frames)
        level = frames.values[:, 0] + self.frontend.mean[0]
        return _without_breaths(alignment, audio, level) if self.frontend.needs_voice else alignment

    def _align(self, audio: Audio, words: Sequence[str], name: str) -> Alignment:
        frames, decoder = self.frontend.frames(audio), self._decoder_of(transcript_network(self.units, words), words)
        if not words:
            return self._alignment(None, decoder, frames)
        self.units.check_duration(name, words, len(frames.values))
        if frames.steady.all():
            raise DataError(f"{name} is silent, but its transcript has words.")
        route = self._route(frames, decoder.search, ALIGNMENT_BEAM)
        if route is None:
            raise DataError(f"{name} does not fit its transcript. Check that the two belong together.")
        return self._alignment(route, decoder, frames)

    @cached_property
    def _decoder(self) -> _Decoder:
        if self.grammar == "isolated":
            return self._decoder_of(isolated_network(self.units, self.words), self.words)
        bigram = self.language.bigram() if self.grammar == "bigram" else self.language.uniform()
        network = connected_network(self.units, self.words, bigram, self.language_weight, self.word_penalty)
        return self._decoder_of(network, self.words)

    def _decoder_of(self, network: Network, words: Sequence[str]) -> _Decoder:
        graph = Graph(network, self.units)
        return _Decoder(graph, Search(graph.chain(self.units), graph.opens), words)

    def _route(self, frames: Frames, search: Search, usual_beam: float) -> Route | None:
        if self.beam is None and search.is_small(len(frames.values)):
            return search.exact(np.concatenate(list(self._scores(frames))))
        return search.widening(lambda: self._scores(frames), self.beam or usual_beam)

    def _scores(self, frames: Frames) -> Iterator[FloatArray]:
        """(frames, n_states) scores, block by block."""
        silent = self.units.sizes[SILENCE]
        for first in range(0, len(frames.values), _BLOCK):
            rows = slice(first, first + _BLOCK)
            if self.network is None:
                scores = self.mixtures.log_density(frames.values[rows])
            else:
                margin = min(first, _MARGIN)
                heard = frames.values[first - margin : rows.stop + _MARGIN]
                scores = self._scores_of(self.network, heard)[margin:][:_BLOCK]
            if frames.steady[rows].any():
                scores[frames.steady[rows]] = -_STEADY_COST * (np.arange(self.n_states) >= silent)
            yield scores

    def _scores_of(self, network: Callable[[AnyArray], AnyArray], features: AnyArray) -> FloatArray:
        scores = np.asarray(network(features), np.float64)
        if scores.shape != (len(features), self.n_states) or not np.isfinite(scores).all():
            raise ModelError(f"The network must give finite scores of shape (frames, {self.n_states}).")
        return self.network_weight * scores

    def _alignment(self, route: Route | None, decoder: _Decoder, frames: Frames) -> Alignment:
        if route is None:
            return Alignment((), (), frames.seconds)
        nodes = decoder.graph.node_of[route.states]
        units = decoder.graph.node_units[nodes]
        starts = widen_pauses(route.steps, units == SILENCE, frames.values[:, 0])
        times = [*(starts / FRAMES_PER_SECOND).tolist(), frames.seconds]
        words: list[Interval] = []
        phonemes: list[Interval] = []
        opening = 0  # the first phoneme of the word under way
        for k, (unit, word) in enumerate(zip(units, decoder.graph.node_words[nodes])):
            if unit != SILENCE:
                phonemes.append(Interval(self.units.names[unit], times[k], times[k + 1]))
            if word != NO_WORD:
                words.append(Interval(decoder.words[word], phonemes[opening].start, times[k + 1]))
                opening = len(phonemes)
        return Alignment(tuple(words), tuple(phonemes) if self.units.lexicon else (), frames.seconds)


def _without_breaths(alignment: Alignment, audio: Audio, level: FloatArray) -> Alignment:
    """Drop each faint word that stands between pauses and has no voice. `level` is in dB from the speech nearby."""
    words = alignment.words
    starts, ends = {word.start for word in words}, {word.end for word in words}
    breaths = [
        word
        for word in words
        if word.start not in ends
        and word.end not in starts
        and level[round(word.start * FRAMES_PER_SECOND) : round(word.end * FRAMES_PER_SECOND)].max() < -_FAINT
        and not has_voice_between(audio, word.start, word.end)
    ]

    def spoken(tier: tuple[Interval, ...]) -> tuple[Interval, ...]:
        return tuple(item for item in tier if not any(start <= item.start < end for _, start, end in breaths))

    return Alignment(spoken(words), spoken(alignment.phonemes), alignment.seconds)


def check_grammar(grammar: str) -> None:
    if grammar not in GRAMMARS:
        raise ModelError(f"The grammar is {grammar!r}, but must be one of: {', '.join(GRAMMARS)}.")
