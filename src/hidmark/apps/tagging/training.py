"""Training: count the transitions, and then fit the words' scores to go with them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging import transitions
from hidmark.apps.tagging.kernels.features import PAIRS, REACH, SINGLES, UNIT, feature_key
from hidmark.apps.tagging.kernels.search import Trigrams, empty_lattice
from hidmark.apps.tagging.kernels.training import Examples, Learner, train_spans
from hidmark.apps.tagging.tagger import Tagger, check_size, checked_column, is_tag, padded
from hidmark.apps.tagging.words import check_words, normalize, traits_of
from hidmark.arrays import AnyArray, IntArray, whole_number
from hidmark.errors import DataError
from hidmark.runtime import progress
from hidmark.runtime.workspace import aligned_zeros

TaggedSentence = Sequence[tuple[str, str]]

_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 8, 40, 40_000
_RATE = 0.22
#: A feature seen n times is hidden with probability _NOVELTY / (_NOVELTY + n). Rare words then stand in for unseen
#: ones, and teach the endings, shapes and neighbours to do without the word itself.
_NOVELTY = 0.5
#: A step takes in this many words at most, even where the data marks no sentences.
_LONGEST_SPAN = 200
#: Features with no weight above this many units are dropped.
_NEGLIGIBLE = 2


class _Coded(NamedTuple):
    """Sentences end to end, parted by empty words, whose code is 0 and whose tag is the boundary."""

    vocabulary: list[str]
    tag_names: list[str]
    words: IntArray
    tags: IntArray
    spans: IntArray


def train(
    sentences: Iterable[TaggedSentence],
    seed: int = 0,
    contractions: Mapping[str, Sequence[str]] | None = None,
    column: str = "upos",
) -> Tagger:
    """Learn a tagger from sentences of (word, tag) pairs. For the last two arguments, see `Tagger`."""
    rng, column = np.random.default_rng(whole_number("seed", seed, 0)), checked_column(column)
    coded = _code(*unzip(sentences))
    n_tags = len(coded.tag_names)
    check_size(n_tags, 0)
    keys, examples = _examples(coded)
    check_size(n_tags, len(keys) + len(coded.vocabulary))
    trigrams = transitions.count_trigrams(coded.tags, n_tags)
    weights = _fit(examples, transitions.exponentiate(transitions.log_weights(trigrams, n_tags)), coded.spans, rng)
    kept = np.abs(weights).max(axis=1) > _NEGLIGIBLE
    names, words = tuple(coded.tag_names), tuple(coded.vocabulary)
    return Tagger(names, words, trigrams, keys[kept], weights[kept], contractions or {}, column)


def unzip(sentences: Iterable[TaggedSentence]) -> tuple[list[list[str]], list[list[str]]]:
    """Each sentence's words and its tags, checked."""
    words, tags = [], []
    for number, sentence in enumerate(sentences):
        pairs = list(sentence) if isinstance(sentence, Iterable) else [sentence]
        for pair in pairs:
            if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[1], str):
                raise DataError(
                    f"Sentence {number} holds {pair!r}, but must be a list of (word, tag) pairs of strings."
                )
        words.append([word for word, _ in pairs])
        tags.append([tag for _, tag in pairs])
    check_words(words)
    if not any(words):
        raise DataError("There are no tagged words.")
    return words, tags


def _code(words: list[list[str]], tags: list[list[str]]) -> _Coded:
    names = sorted({tag for sentence in tags for tag in sentence})
    for name in names:
        if not is_tag(name):
            raise DataError(f"{name!r} cannot be a tag, which is not empty and has no tab or line break.")
    tag_codes, word_codes = {name: code for code, name in enumerate(names)}, {"": 0}
    coded_words, coded_tags, spans = [0] * REACH, [len(names)] * REACH, []
    for sentence, labels in zip(words, tags):
        if sentence:
            first, end = len(coded_words), len(coded_words) + len(sentence)
            spans += [(at - REACH, min(at + _LONGEST_SPAN, end) + REACH) for at in range(first, end, _LONGEST_SPAN)]
            coded_words += [word_codes.setdefault(normalize(word), len(word_codes)) for word in sentence] + [0] * REACH
            coded_tags += [tag_codes[tag] for tag in labels] + [len(names)] * REACH
    return _Coded(list(word_codes)[1:], names, np.array(coded_words), np.array(coded_tags), np.array(spans))


def _examples(coded: _Coded) -> tuple[IntArray, Examples]:
    """Number the features from 1, template by template, and give their keys."""
    traits, key_of = traits_of(coded.vocabulary), feature_key.py_func
    rows = np.empty((len(SINGLES) + len(PAIRS), len(coded.words)), np.int32)
    keys: list[IntArray] = []
    for template, (trait, place) in enumerate(SINGLES):
        found, numbers = np.unique(key_of(template, traits[:, trait], 0), return_inverse=True)
        rows[template] = numbers[np.roll(coded.words, -place)] + 1 + sum(map(len, keys))
        keys.append(found)
    for template, (own, other, place) in enumerate(PAIRS, len(SINGLES)):
        pairs = key_of(template, traits[coded.words, own], traits[np.roll(coded.words, -place), other])
        found, numbers, counts = np.unique(pairs, return_inverse=True, return_counts=True)
        repeated = counts > 1
        rows[template] = ((np.cumsum(repeated) + sum(map(len, keys))) * repeated)[numbers]
        keys.append(found[repeated])
    size = 1 + sum(map(len, keys))
    counts = np.sum([np.bincount(column, minlength=size) for column in rows], axis=0)
    return np.concatenate(keys), Examples(np.ascontiguousarray(rows.T), coded.tags, counts)


def _fit(examples: Examples, trigrams: Trigrams, spans: IntArray, rng: np.random.Generator) -> AnyArray:
    """The (features, tags) weights, as whole units."""
    n_tags, (n_words, n_templates) = len(trigrams.row_of) - 1, examples.features.shape
    longest = _LONGEST_SPAN + 2 * REACH
    learner = Learner(
        aligned_zeros(len(examples.counts), padded(n_tags), dtype=np.float32),
        np.zeros(len(examples.counts)),
        empty_lattice(longest),
        aligned_zeros(longest, padded(n_tags), dtype=np.float32),
        np.empty((longest, n_templates), np.int32),
    )
    epochs = min(max(_EPOCHS, _FEWEST_STEPS // n_words), _MOST_EPOCHS)
    with progress.task("Training the tagger", epochs) as advance:
        for epoch in range(epochs):
            rarity, rate = _NOVELTY * rng.pareto(1.0, n_words), _RATE * (1 - epoch / (2 * epochs))
            train_spans(examples, trigrams, rng.permutation(spans), rarity, int(rng.integers(1 << 62)), rate, learner)
            advance(1)
    units = learner.weights[1:, :n_tags]
    units /= UNIT
    return np.clip(np.rint(units, out=units), -127, 127, out=units).astype(np.int8)
