"""From characters to each word's shortlist of tags, by log-linear scores.

A word has *traits*, such as its last three letters. A *feature* is a trait of a nearby word, or a pair of traits,
and is known by a 64-bit key. Stored models hold these keys, so the hashes and templates here must never change.
"""

from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging.kernels.search import TAG_LANES, Lattice, mark_boundary, shortlist
from hidmark.arrays import AnyArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import convert

LOWER, SHAPE, WORD, LENGTH, SUFFIX = range(5)
LONGEST_SUFFIX, LONGEST_PREFIX = 5, 4
PREFIX = SUFFIX + LONGEST_SUFFIX
N_TRAITS = PREFIX + LONGEST_PREFIX
#: How far features look to each side. As many empty words part one sentence from the next.
REACH = 2
#: Rows of (trait, where its word stands from the one being tagged).
SINGLES = np.array(
    [(trait, 0) for trait in range(N_TRAITS)]
    + [(trait, side) for side in (-1, 1) for trait in (LOWER, SHAPE, SUFFIX + 1, SUFFIX + 2)]
    + [(LOWER, -2), (LOWER, 2)]
)
#: Rows of (trait of the word being tagged, trait of its neighbour, where that stands).
PAIRS = np.array([(LOWER, LOWER, -1), (LOWER, LOWER, 1), (SHAPE, SHAPE, -1), (SHAPE, SHAPE, 1)])
N_TEMPLATES = len(SINGLES) + len(PAIRS)
#: Weights are whole numbers of this many nats, so that a word's scores for 32 tags fill one cache line.
UNIT = 1 / 16
#: A slot of a hash table holds the top of a key, and below it a row number in this many bits.
ROW_BITS = 24
_ROW_MASK = (1 << ROW_BITS) - 1
_ODD, _SEED = 0x2545F4914F6CDD1D, 0x1B873593CC9E2D51
_LONGEST_SHAPE, _LONGEST_LENGTH = 6, 12
_ROW, _EMPTY_WORD = 2, 1


class Scorer(NamedTuple):
    n_tags: int
    n_kept: int  # how many of the first tags are on every shortlist
    alphabet: AnyArray  # (characters, 2) int32: each one's lower case, and the character that stands for its kind
    feature_slots: IntArray
    weights: AnyArray  # (features + 1, padded tags) int8. Row 0 is for unknown features
    word_slots: IntArray
    traits: IntArray  # (words + 2, 2): LOWER and SHAPE. Row 0 is for unknown words, and row 1 the empty word
    profiles: AnyArray  # (words + 2, places * padded tags) int16: what each word adds to the scores around it


@inline
def feature_key(template: int, first: int, second: int) -> int:
    """Also runs on arrays, as `feature_key.py_func`."""
    key = (first * _SEED + second + template) * _ODD
    key = (key ^ (key >> 29)) * _ODD
    return key ^ (key >> 32)


@inline
def _extend(digest: int, character: int) -> int:
    # The rotation brings the well-mixed high bits down, where the next product can spread them.
    return (((digest << 23) | ((digest >> 41) & 0x7FFFFF)) ^ character) * _ODD


@inline
def _row_of(slots: IntArray, key: int) -> int:
    """The key's row, or 0. A hit and a miss leave by the same branch, which the processor can then predict."""
    table, place = scalars(slots), key & (len(slots) - 1)
    while min(np.uint64(table[place] ^ key), np.uint64(table[place])) > _ROW_MASK:
        place = (place + 1) & (len(slots) - 1)
    return table[place] & _ROW_MASK


@kernel
def fill_slots(keys: IntArray, slots: IntArray) -> None:
    """Give `keys` the rows 1, 2, ... in an empty table, whose size is a larger power of two."""
    for index in range(len(keys)):
        place = keys[index] & (len(slots) - 1)
        while slots[place]:
            place = (place + 1) & (len(slots) - 1)
        slots[place] = (keys[index] & ~_ROW_MASK) | (index + 1)


@kernel
def split_words(text: AnyArray, words: IntArray, n_empty: int) -> bool:
    """Fill the rows of `words` with each word's end and digest. `text` is code points, a zero after each word.

    Return whether there are just that many words, and `n_empty` empty ones among them.
    """
    out, count, digest, last = scalars(words), 0, _SEED, len(words) - 1
    for place in range(len(text)):
        character = np.int64(scalars(text)[place])
        out[min(count, last), 0], out[min(count, last), 1] = place, digest
        count += character == 0
        n_empty -= (character == 0) & (digest == _SEED)
        digest = _extend(digest, character) if character else _SEED
    return count == len(words) and n_empty == 0


@inline
def _describe(text: AnyArray, words: IntArray, index: int, alphabet: AnyArray, traits: Pointer) -> None:
    first, end = scalars(words)[index - 1, 0] + 1 if index else 0, scalars(words)[index, 0]
    letters, last_letter = scalars(alphabet), len(alphabet) - 1
    lower, shape, suffix, previous, runs = _SEED, _SEED, _SEED, 0, 0
    for k in range(LONGEST_PREFIX):
        traits[PREFIX + k] = k
    for place in range(first, end):
        character = np.int64(scalars(text)[place])
        kind = letters[min(character, last_letter), 1]
        lower = _extend(lower, letters[character, 0] if character < last_letter else character)
        if kind != previous and runs < _LONGEST_SHAPE:
            shape, runs = _extend(shape, kind), runs + 1
        if place - first < LONGEST_PREFIX:
            traits[PREFIX + place - first] = lower
        previous = kind
    for k in range(LONGEST_SUFFIX):
        character = np.int64(scalars(text)[end - 1 - k]) if k < end - first else np.int64(0)
        suffix = _extend(suffix, letters[character, 0] if character < last_letter else character)
        traits[SUFFIX + k] = suffix
    traits[LOWER], traits[SHAPE], traits[WORD] = lower, shape, scalars(words)[index, 1]
    traits[LENGTH] = min(end - first, _LONGEST_LENGTH) * _ODD


@kernel
def describe_words(text: AnyArray, words: IntArray, alphabet: AnyArray, traits: IntArray) -> None:
    for index in range(len(words)):
        _describe(text, words, index, alphabet, at(scalars(traits), index, 0))


@inline
def _add_feature(slots: IntArray, weights: AnyArray, key: int, scores: Pointer) -> None:
    row = _row_of(slots, key)
    for part in range(weights.shape[1] // TAG_LANES):
        scores[part] += convert(vectors(weights, TAG_LANES)[row, part], np.int16)


@inline
def _add_singles(slots: IntArray, weights: AnyArray, traits: Pointer, scores: Pointer) -> None:
    """Add what a word says of itself and of the words around it to their scores, which begin REACH words earlier."""
    for template in range(len(SINGLES)):
        target = at(scores, 0, (REACH - SINGLES[template, 1]) * (weights.shape[1] // TAG_LANES))
        _add_feature(slots, weights, feature_key(template, traits[SINGLES[template, 0]], 0), target)


@kernel
def sum_profiles(slots: IntArray, weights: AnyArray, traits: IntArray, profiles: AnyArray) -> None:
    for word in range(len(traits)):
        _add_singles(slots, weights, at(scalars(traits), word, 0), at(vectors(profiles, TAG_LANES), word, 0))


@inline
def _add_words(text: AnyArray, words: IntArray, scorer: Scorer, work: IntArray, scores: Pointer) -> None:
    """Add each word's profile to `scores`. Row t of `work` gets its LOWER, SHAPE and row in the vocabulary.

    Short loops let the processor wait for many words' cache misses at once.
    """
    found, traits = scalars(work), at(scalars(work), len(words), 0)
    for t in range(len(words)):
        found[t, _ROW] = _row_of(scorer.word_slots, feature_key(0, scalars(words)[t, 1], 0))
    for t in range(len(words)):
        row = found[t, _ROW]
        for part in range(scorer.profiles.shape[1] // TAG_LANES):
            scores[t, part] += vectors(scorer.profiles, TAG_LANES)[row, part]
        vectors(work, 2)[t, 0] = vectors(scorer.traits, 2)[row, 0]
    for t in range(len(words)):
        if found[t, _ROW] == 0:
            _describe(text, words, t, scorer.alphabet, traits)
            _add_singles(scorer.feature_slots, scorer.weights, traits, at(scores, t, 0))
            found[t, LOWER], found[t, SHAPE] = traits[LOWER], traits[SHAPE]


@inline
def _add_pairs(scorer: Scorer, n: int, traits: Pointer, scores: Pointer) -> None:
    for t in range(REACH, n - REACH):
        for pair in range(len(PAIRS)):
            own, other = traits[t, PAIRS[pair, 0]], traits[t + PAIRS[pair, 2], PAIRS[pair, 1]]
            key = feature_key(len(SINGLES) + pair, own, other)
            _add_feature(scorer.feature_slots, scorer.weights, key, at(scores, t + REACH, 0))


@inline
def _shortlist_words(
    text: AnyArray, words: IntArray, scorer: Scorer, beam: float, work: IntArray, totals: AnyArray, lattice: Lattice
) -> None:
    _add_words(text, words, scorer, work, vectors(totals, TAG_LANES))
    _add_pairs(scorer, len(words), scalars(work), vectors(totals, TAG_LANES))
    for t in range(len(words)):
        if scalars(work)[t, _ROW] == _EMPTY_WORD:
            mark_boundary(lattice, t, scorer.n_tags)
        else:
            scores = at(scalars(totals), t + REACH, 0)
            shortlist(scores, scorer.n_tags, scorer.n_kept, np.int16(beam / UNIT), UNIT, lattice, t)


@kernel
def score_words(text: AnyArray, words: IntArray, scorer: Scorer, beam: float, lattice: Lattice) -> None:
    """Shortlist the tags of `words`, of which the first and last REACH are empty."""
    work = np.empty((len(words) + N_TRAITS, _ROW + 1), np.int64)
    totals = np.zeros((len(words) + 2 * REACH, scorer.weights.shape[1]), np.int16)
    _shortlist_words(text, words, scorer, beam, work, totals, lattice)
