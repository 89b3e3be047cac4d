"""Training: count the transitions, and then fit the words' scores to go with them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging import schemes, transitions
from hidmark.apps.tagging.kernels.features import N_TEMPLATES, PAIRS, REACH, SINGLES, UNIT, feature_key
from hidmark.apps.tagging.kernels.search import Trigrams, empty_lattice
from hidmark.apps.tagging.kernels.training import WEIGHT_LANES, Examples, Learner, Recipe, train_pieces
from hidmark.apps.tagging.tagger import Tagger, check_size, checked_column, is_tag, padded
from hidmark.apps.tagging.words import LEARNED_AS_TYPED, check_words, normalize, traits_of
from hidmark.arrays import AnyArray, FloatArray, IntArray, whole_number
from hidmark.errors import DataError
from hidmark.runtime import progress
from hidmark.runtime.workspace import aligned_zeros

TaggedSentence = Sequence[tuple[str, str | None]]

_MOST_EPOCHS, _FEWEST_STEPS = 40, 40_000
#: With `novelty`, rare words stand in for unseen ones, and teach the endings, shapes and neighbours to do without them.
_FOR_WORDS = Recipe(epochs=8, rate=0.22, dropout=0.2, novelty=0.5, beam=6, least_share=0.0, n_kept=0, margin=0.0)
#: The first tag is O, which is always legal. Nearly all words have it, so without a margin most names are missed.
_FOR_SPANS = Recipe(epochs=6, rate=0.12, dropout=0.2, novelty=0.3, beam=8, least_share=1e-5, n_kept=1, margin=1.0)
_UNKNOWN = -1
_PAIR, _TAG = (tuple, list), (str, type(None))
#: A step takes in this many words at most, even where the data marks no sentences.
_LONGEST_PIECE = 200
#: Features with no weight above this many units are dropped.
_NEGLIGIBLE = 2


class _Coded(NamedTuple):
    """Sentences end to end, parted by empty words, whose code is 0 and whose tag is the boundary."""

    vocabulary: list[str]
    tag_names: list[str]
    words: IntArray
    tags: IntArray
    pieces: IntArray


def train(
    sentences: Iterable[TaggedSentence],
    seed: int = 0,
    contractions: Mapping[str, Sequence[str]] | None = None,
    column: str = "upos",
) -> Tagger:
    """Learn a tagger from sentences of (word, tag) pairs. A word whose tag is None is only context.

    Tags such as B-PER, I-PER and O are taken to mark spans. For the last two arguments, see `Tagger`.
    """
    rng, column = np.random.default_rng(whole_number("seed", seed, 0)), checked_column(column)
    words, tags = unzip(sentences)
    scheme = scheme_in(tags)
    if scheme:
        tags = [list(schemes.rewritten(row, scheme)) for row in tags]
    coded = _code(words, tags, scheme)
    n_tags = len(coded.tag_names)
    check_size(n_tags, 0)
    keys, examples = _examples(coded)
    check_size(n_tags, len(keys) + len(coded.vocabulary))
    trigrams = transitions.count_trigrams(coded.tags, n_tags)
    legal = schemes.legal_moves(coded.tag_names, scheme) if scheme else None
    moves = transitions.exponentiate(transitions.log_weights(trigrams, n_tags, legal))
    recipe, kinship = (_FOR_SPANS, schemes.kinship(coded.tag_names)) if scheme else (_FOR_WORDS, np.eye(n_tags))
    weights = _fit(examples, len(keys), moves, coded.pieces, recipe, kinship, rng)
    kept = np.abs(weights).max(axis=1) > _NEGLIGIBLE
    names, vocabulary = tuple(coded.tag_names), tuple(coded.vocabulary)
    return Tagger(names, vocabulary, trigrams, keys[kept], weights[kept], contractions or {}, column, scheme)


def unzip(sentences: Iterable[TaggedSentence]) -> tuple[list[list[str]], list[list[str | None]]]:
    """Each sentence's words and its tags, checked."""
    words, tags = [], []
    for number, sentence in enumerate(sentences):
        pairs = list(sentence) if isinstance(sentence, Iterable) else [sentence]
        for pair in pairs:
            if not isinstance(pair, _PAIR) or len(pair) != 2 or not isinstance(pair[1], _TAG):
                raise DataError(
                    f"Sentence {number} holds {pair!r}, but must be a list of (word, tag) pairs of strings."
                )
        words.append([word for word, _ in pairs])
        tags.append([tag for _, tag in pairs])
    check_words(words)
    if all(tag is None for tag in chain.from_iterable(tags)):
        raise DataError("There are no tagged words.")
    return words, tags


def scheme_in(tags: list[list[str | None]]) -> str | None:
    """The scheme by which these tags mark spans, if they do."""
    counts = Counter(filter(None, chain.from_iterable(tags)))
    marking = schemes.span_tags(counts)
    if not marking:
        return None
    for number, row in enumerate(tags):
        if not marking.issuperset(row):
            stray = next(tag for tag in row if tag not in marking)
            raise DataError(f"Sentence {number} has the tag {stray!r}, but the others mark spans, as B-, I- and O do.")
    return schemes.scheme_of(marking)


def _code(words: list[list[str]], tags: list[list[str | None]], scheme: str | None) -> _Coded:
    first_names = [schemes.OUTSIDE] if scheme else []
    names = first_names + sorted({tag for tag in chain.from_iterable(tags) if tag is not None} - set(first_names))
    for name in names:
        if not is_tag(name):
            raise DataError(f"{name!r} cannot be a tag, which is not empty and has no tab or line break.")
    tag_codes = {None: _UNKNOWN} | {name: code for code, name in enumerate(names)}
    forms, coded_tags, pieces = [""] * REACH, [len(names)] * REACH, []
    for sentence, labels in zip(words, tags):
        if sentence:
            first, end = len(forms), len(forms) + len(sentence)
            pieces += [(at - REACH, min(at + _LONGEST_PIECE, end) + REACH) for at in range(first, end, _LONGEST_PIECE)]
            forms += [*sentence, *[""] * REACH]
            coded_tags += [*map(tag_codes.__getitem__, labels), *[len(names)] * REACH]
    vocabulary: dict[str, int] = {}
    codes = {
        form: vocabulary.setdefault(normalize(form, LEARNED_AS_TYPED), len(vocabulary)) for form in dict.fromkeys(forms)
    }
    coded_words = np.fromiter(map(codes.__getitem__, forms), np.int64, len(forms))
    return _Coded(list(vocabulary)[1:], names, coded_words, np.array(coded_tags), np.array(pieces))


def _examples(coded: _Coded) -> tuple[IntArray, Examples]:
    """Number the features from 1, template by template, and give their keys."""
    traits, key_of = traits_of(coded.vocabulary), feature_key.py_func
    rows = np.empty((N_TEMPLATES, len(coded.words)), np.int32)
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
    features, counts = np.ascontiguousarray(rows.T), np.bincount(rows.ravel()).astype(np.int32)
    return np.concatenate(keys), Examples(features, coded.tags, counts[features])


def _fit(
    examples: Examples,
    n_features: int,
    trigrams: Trigrams,
    pieces: IntArray,
    recipe: Recipe,
    kinship: FloatArray,
    rng: np.random.Generator,
) -> AnyArray:
    """The (features, tags) weights, as whole units."""
    n_tags, n_words, n_rows = len(kinship), len(examples.tags), n_features + 1
    longest, width = _LONGEST_PIECE + 2 * REACH, -(-n_tags // WEIGHT_LANES) * WEIGHT_LANES
    learner = Learner(
        aligned_zeros(n_rows, width, dtype=np.float32),
        np.zeros(n_rows),
        np.pad(kinship, [(0, 0), (0, width - n_tags)]).astype(np.float32),
        empty_lattice(longest),
        aligned_zeros(longest, padded(n_tags), dtype=np.float32),
        np.empty((longest, N_TEMPLATES), np.int32),
    )
    epochs = min(max(recipe.epochs, _FEWEST_STEPS // n_words), _MOST_EPOCHS)
    with progress.task("Training the tagger", epochs) as advance:
        for epoch in range(epochs):
            rarity, order = recipe.novelty * rng.pareto(1.0, n_words), rng.permutation(pieces)
            slowed = recipe._replace(rate=recipe.rate * (1 - epoch / (2 * epochs)))
            train_pieces(examples, trigrams, order, rarity, int(rng.integers(1 << 62)), slowed, learner)
            advance(1)
    units = learner.weights[1:, :n_tags]
    units /= UNIT
    return np.clip(np.rint(units, out=units), -127, 127, out=units).astype(np.int8)
