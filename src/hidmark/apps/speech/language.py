"""Which words there are, and how likely each is to follow another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.speech.words import key_of
from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import DataError, ModelError
from hidmark.values import Value, storable

GRAMMARS = ("isolated", "loop", "bigram")
MOST_WORDS = 50_000


class Bigram(NamedTuple):
    """P(b | a) is `seen[a, b]` if that is given, and otherwise the smaller `backoff[a] * unigram[b]`.

    The index after the last word's stands for the start or the end of a sentence.
    """

    unigram: FloatArray
    backoff: FloatArray
    seen: dict[tuple[int, int], float]


@storable("speech.language")
@dataclass(frozen=True, eq=False)
class Language(Value):
    """The vocabulary, and (pairs, 3) rows of: a word, the next word, and how often. See `Bigram` for the indices."""

    words: Sequence[str]
    pairs: IntArray

    def __post_init__(self) -> None:
        pairs = np.array(self.pairs, np.int64).reshape(-1, 3)
        if not self.words or len(self.words) > MOST_WORDS:
            raise DataError(f"The text has {len(self.words):,} different words, but needs from 1 to {MOST_WORDS:,}.")
        if pairs.min() < 0 or pairs[:, :2].max() > len(self.words) or pairs[:, 2].min() < 1:
            raise ModelError("pairs must hold two indices of words, then a positive count.")
        self.set_fields(words=tuple(self.words), pairs=pairs)

    @classmethod
    def counted(cls, sentences: Iterable[Sequence[str]]) -> Self:
        """Each word keeps its commonest spelling."""
        sentences = [sentence for sentence in sentences if sentence]
        spellings = Counter(word for sentence in sentences for word in sentence).most_common()
        words = dict(sorted({key_of(word): word for word, _ in reversed(spellings)}.items()))
        numbers, edge = {key: number for number, key in enumerate(words)}, len(words)
        coded = ([edge, *(numbers[key_of(word)] for word in sentence), edge] for sentence in sentences)
        counts = Counter(pair for sentence in coded for pair in pairwise(sentence))
        return cls(list(words.values()), np.array([(*pair, count) for pair, count in sorted(counts.items())]))

    @property
    def usual_grammar(self) -> str:
        """Isolated words, if no word ever followed another."""
        return "isolated" if (self.pairs[:, :2].max(axis=1) == len(self.words)).all() else "bigram"

    def uniform(self) -> Bigram:
        size = len(self.words) + 1
        return Bigram(np.full(size, 1 / size), np.ones(size), {})

    def bigram(self) -> Bigram:
        """Witten-Bell interpolation: a word is trusted less the more different words followed it."""
        size, (first, second, counts) = len(self.words) + 1, self.pairs.T
        unigram = (np.bincount(second, counts, size) + 1) / (counts.sum() + size)
        kinds = np.maximum(np.bincount(first, minlength=size), 1)
        totals = np.bincount(first, counts, size) + kinds
        backoff = kinds / totals
        seen = counts / totals[first] + backoff[first] * unigram[second]
        return Bigram(unigram, backoff, dict(zip(zip(first.tolist(), second.tolist()), seen.tolist())))
