"""A trained tagger."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.tagging import schemes, transitions
from hidmark.apps.tagging.kernels import features
from hidmark.apps.tagging.kernels.features import REACH, Scorer
from hidmark.apps.tagging.kernels.search import TAG_LANES, Lattice, Trigrams, best_tags, empty_lattice, tag_posteriors
from hidmark.apps.tagging.text import Token, Tokenizer, word_offsets, words_of
from hidmark.apps.tagging.words import Text, alphabet, check_words, encode, marks_unknown_to, normalize, traits_of
from hidmark.arrays import AnyArray, FloatArray, IntArray, read_only
from hidmark.errors import DataError, ModelError
from hidmark.inference import Chain
from hidmark.io import model_file
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import aligned_zeros
from hidmark.values import Value, storable

MOST_TAGS = 1000
MOST_WEIGHTS = 1 << 29
COLUMNS = ("upos", "xpos")
#: How many nats below a word's best score a tag may lie and still be tried, and still count against a confidence.
BEAM, CONFIDENCE_BEAM = 3.0, 10.0
#: A span's tags depend on each other more than parts of speech do, so more of them are tried.
SPAN_BEAM = 4.0
_WORDS_AT_ONCE = 4096

T = TypeVar("T")
Sentences = Iterable[Sequence[str]]


class Span(NamedTuple):
    """A name, or whatever else the tags mark. `text` is what lies from offset `start` up to `end`."""

    start: int
    end: int
    type: str
    text: str


@storable("tagging.tagger")
@dataclass(frozen=True, eq=False, repr=False)
class Tagger(Value):
    """Second-order transitions between tags, and log-linear scores for words. Make one with `train`.

    Parameters
    ----------
    tags, words : those seen in training
    trigrams : rows of (first, second, third, count). The tag after the last stands for a sentence's boundary.
    keys : (features,) array; see `kernels.features`
    weights : (features, tags) array, in sixteenths of a nat
    contractions : the words that a token of plain text stands for, such as "del": ["de", "el"]
    column : the CoNLL-U field that the tags belong in, "upos" or "xpos"
    scheme : "BIO", "BIOES" or "BILOU" if the tags mark spans. The first tag is then O, and all output is legal.
    """

    tags: tuple[str, ...]
    words: tuple[str, ...]
    trigrams: IntArray
    keys: IntArray
    weights: AnyArray
    contractions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    column: str = "upos"
    scheme: str | None = None

    def __post_init__(self) -> None:
        tags, keys = tuple(self.tags), _integers("keys", self.keys, np.int64, ())
        check_size(len(tags), len(keys) + len(self.words))
        if len(set(tags)) < len(tags) or not all(map(is_tag, tags)):
            raise ModelError("tags must be distinct strings, on one line each and without tabs.")
        if self.scheme is not None and (self.scheme not in schemes.SCHEMES or tags[0] != schemes.OUTSIDE):
            raise ModelError(f"scheme must be one of {', '.join(schemes.SCHEMES)}, with O as the first tag.")
        trigrams = _integers("trigrams", self.trigrams, np.int32, (4,)).astype(np.int64)
        if trigrams.min(initial=0) < 0 or trigrams[:, :3].max(initial=0) > len(tags):
            raise ModelError(f"trigrams must be rows of three tags, from 0 to {len(tags)}, and a count.")
        weights = _integers("weights", self.weights, np.int8, (len(tags),))
        if len(weights) != len(keys):
            raise ModelError(f"weights has {len(weights)} rows, but there are {len(keys)} keys.")
        contractions = {token: tuple(words) for token, words in self.contractions.items()}
        if not self.words or not all(contractions.values()):
            raise ModelError("words cannot be empty, and nor can a contraction.")
        check_words([self.words, *contractions.values()])
        self.set_fields(tags=tags, words=tuple(self.words), trigrams=read_only(trigrams), keys=keys, weights=weights)
        self.set_fields(contractions=contractions, column=checked_column(self.column))

    def __repr__(self) -> str:
        return f"<Tagger of {len(self.tags)} tags, {len(self.words):,} words and {len(self.keys):,} features>"

    def save(self, path: PathLike) -> None:
        model_file.save(self, path)

    def tag(self, words: Sequence[str]) -> list[str]:
        """The most probable tags of one sentence's words."""
        return self.tag_sentences([words])[0]

    def tag_sentences(self, sentences: Sentences) -> list[list[str]]:
        """The tags of many sentences, each a list of words. It is much faster than a loop over `tag`."""
        return _per_sentence(sentences, self._marks, lambda text: self._names[self._decode(text)].tolist())

    def tag_with_confidence(self, sentences: Sentences) -> list[list[tuple[str, float]]]:
        """As `tag_sentences`, with the probability of each word's tag given its whole sentence."""
        return _per_sentence(sentences, self._marks, self._with_confidence)

    def tag_text(self, text: str) -> list[list[tuple[str, str]]]:
        """Split plain text into sentences and words, and give each sentence's (word, tag) pairs."""
        sentences = list(map(words_of, self.tokenizer.split(text)))
        return [list(zip(words, tags)) for words, tags in zip(sentences, self.tag_sentences(sentences))]

    def find_spans(self, text: str) -> list[Span]:
        """The spans that the tags mark in plain text, with their offsets in it."""
        return [span for spans in self.spans_of(list(self.tokenizer.split(text)), text) for span in spans]

    def spans_of(self, sentences: Sequence[Sequence[Token]], text: str) -> list[list[Span]]:
        """The spans in each of these sentences, whose tokens lie in `text`."""
        if self.scheme is None:
            raise ModelError("This tagger marks no spans. Train one on tags such as B-PER, I-PER and O.")
        found: list[list[Span]] = [[] for _ in sentences]
        for tokens, tags, spans in zip(sentences, self.tag_sentences(map(words_of, sentences)), found):
            if marked := list(schemes.spans_in(tags)):
                offsets = [pair for token in tokens for pair in word_offsets(token, text)]
                for first, end, kind in marked:
                    start, stop = offsets[first][0], offsets[end - 1][1]
                    spans.append(Span(start, stop, kind, text[start:stop]))
        return found

    def knows(self, word: str) -> bool:
        """Whether training saw this word, in this case."""
        return normalize(word, self._marks) in self._vocabulary

    def scores(self, words: Sequence[str], beam: float | None = None) -> FloatArray:
        """The (words, tags) log scores that go with `chain`. Tags that are not on a word's shortlist have -inf."""
        beam = self._beam if beam is None else beam
        if not 0 <= beam <= 100:
            raise ModelError(f"beam is {beam}, but must be from 0 to 100.")

        def spread(text: Text) -> list[FloatArray]:
            lattice, dense = self._shortlist(text, beam), np.full((len(text.words), len(self.tags) + 1), -np.inf)
            rows, places = np.nonzero(_listed(lattice))
            dense[rows, lattice.tags[rows, places + 1]] = lattice.scores[rows, places + 1]
            return list(dense[:, :-1])

        return np.reshape(_per_sentence([words], self._marks, spread)[0], (len(words), len(self.tags)))

    @cached_property
    def chain(self) -> Chain:
        """The transitions for `hidmark.inference`. A state is a pair of tags, and `emission_of` gives the later."""
        return transitions.as_chain(self._log_transitions)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._vocabulary, self.contractions, self._marks)

    @property
    def _beam(self) -> float:
        return SPAN_BEAM if self.scheme else BEAM

    def _shortlist(self, text: Text, beam: float) -> Lattice:
        lattice = empty_lattice(len(text.words))
        features.score_words(*text, self._scorer, float(beam), lattice)
        return lattice

    def _decode(self, text: Text) -> IntArray:
        return best_tags(self._shortlist(text, self._beam), self._log_transitions)

    def _with_confidence(self, text: Text) -> list[tuple[str, float]]:
        path, lattice = self._decode(text), self._shortlist(text, CONFIDENCE_BEAM)
        probs = tag_posteriors(lattice, self._transitions, len(path), 0.0)
        chosen = (lattice.tags[:, 1:] == path[:, None]).argmax(axis=1)
        return list(zip(self._names[path].tolist(), np.minimum(probs[np.arange(len(path)), chosen], 1.0).tolist()))

    @cached_property
    def _names(self) -> AnyArray:
        return np.array([*self.tags, ""], dtype=object)

    @cached_property
    def _marks(self) -> str:
        return marks_unknown_to(self.words)

    @cached_property
    def _vocabulary(self) -> frozenset[str]:
        return frozenset(self.words)

    @cached_property
    def _log_transitions(self) -> Trigrams:
        legal = schemes.legal_moves(self.tags, self.scheme) if self.scheme else None
        return transitions.log_weights(self.trigrams, len(self.tags), legal)

    @cached_property
    def _transitions(self) -> Trigrams:
        return transitions.exponentiate(self._log_transitions)

    @cached_property
    def _scorer(self) -> Scorer:
        """The features of each known word are summed here, once."""
        width, traits, slots = padded(len(self.tags)), traits_of(self.words), _hash_table(self.keys)
        weights = aligned_zeros(len(self.keys) + 1, width, dtype=np.int8)
        weights[1:, : len(self.tags)] = self.weights
        profiles = aligned_zeros(len(traits) + 1, (2 * REACH + 1) * width, dtype=np.int16)
        features.sum_profiles(slots, weights, traits, profiles[1:])
        word_slots = _hash_table(features.feature_key.py_func(0, traits[:, features.WORD], 0))
        paired = np.concatenate([traits[:1, :2], traits[:, :2]])
        return Scorer(len(self.tags), int(bool(self.scheme)), alphabet(), slots, weights, word_slots, paired, profiles)


def padded(n_tags: int) -> int:
    return -(-n_tags // TAG_LANES) * TAG_LANES


def is_tag(tag: object) -> bool:
    return isinstance(tag, str) and tag.splitlines() == [tag] and "\t" not in tag


def checked_column(column: str) -> str:
    if str(column).lower() not in COLUMNS:
        raise ModelError(f"The column is {column!r}, but must be upos or xpos.")
    return column.lower()


def check_size(n_tags: int, n_features: int) -> None:
    if not 0 < n_tags <= MOST_TAGS:
        raise ModelError(f"There are {n_tags:,} different tags, but a tagger takes from 1 to {MOST_TAGS:,}.")
    if (n_features + 2) * padded(n_tags) > MOST_WEIGHTS:
        most = MOST_WEIGHTS // padded(n_tags)
        raise ModelError(f"There are {n_features:,} features, but with {n_tags} tags the limit is {most:,}.")


def _integers(name: str, values: ArrayLike, dtype: type[np.integer], row_shape: tuple[int, ...]) -> AnyArray:
    array = np.asarray(values)
    if (
        array.dtype.kind != "i"
        or array.ndim == 0
        or array.shape[1:] != row_shape
        or (array.astype(dtype) != array).any()
    ):
        raise ModelError(f"{name} must be {np.dtype(dtype)} numbers, in rows of shape {row_shape}.")
    return read_only(array.astype(dtype))


def _hash_table(keys: IntArray) -> IntArray:
    """At most a quarter full, so that few searches meet another key."""
    slots = np.zeros(4 << len(keys).bit_length(), np.int64)
    features.fill_slots(np.array(keys), slots)
    return slots


def _listed(lattice: Lattice) -> AnyArray:
    return np.arange(lattice.tags.shape[1] - 1) < lattice.tags[:, :1]


def _per_sentence(given: Sentences, marks: str, run: Callable[[Text], list[T]]) -> list[list[T]]:
    """Call `run` on stretches of whole sentences, and cut what it gives for their words into sentences again."""
    sentences = list(given)
    if any(issubclass(kind, str) or not hasattr(kind, "__len__") for kind in set(map(type, sentences))):
        raise DataError("A sentence must be a list of words. For a string of plain text, use tag_text.")
    lengths = list(map(len, sentences))

    def stretch(span: tuple[int, int]) -> list[list[T]]:
        part, sizes = sentences[slice(*span)], lengths[slice(*span)]
        text = encode([sentence for sentence in part if len(sentence)] if 0 in sizes else part, sum(sizes), marks)
        if text is None:
            check_words(sentences)
            raise DataError("The sentences changed while they were being read.")
        values, end = run(text), 0
        return [values[end + REACH : (end := end + REACH + size)] if size else [] for size in sizes]

    if sum(lengths) <= _WORDS_AT_ONCE:
        return stretch((0, len(lengths)))
    owners = np.fromiter(accumulate(lengths), np.int64, len(lengths)) // _WORDS_AT_ONCE
    edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(lengths)]
    return [values for part in parallel_map(stretch, list(pairwise(edges))) for values in part]
