"""Words as the kernels read them."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hidmark.apps.tagging.kernels.features import N_TRAITS, REACH, describe_words, split_words
from hidmark.arrays import AnyArray, IntArray
from hidmark.errors import DataError, ModelError

_GAP = "\0" * (REACH + 1)
#: Characters from here up are ideographs, or have no use in words.
_IDEOGRAPHS = 0x20000
_ASCII = 0x80
#: Typeset marks, and how they are typed.
TYPED_AS = {
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2039\u203a", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
    "\u2026": "...",
}
#: Training keeps angle quotes, which some languages type, and which tell where a quotation opens.
LEARNED_AS_TYPED = "".join(mark for mark in TYPED_AS if mark not in "\u00ab\u00bb\u2039\u203a")


class Text(NamedTuple):
    """Sentences end to end, with REACH empty words before, between and after them."""

    characters: AnyArray  # code points, with a zero after each word
    words: IntArray  # (words, 2): where each ends, and its digest


def encode(sentences: Sequence[Sequence[str]], n_words: int, marks: Iterable[str]) -> Text | None:
    """None unless the sentences, of which none is empty, hold `n_words` words that `check_words` would pass."""
    try:
        joined = _GAP.join(["", *map("\0".join, sentences), ""])
    except TypeError:
        return None
    characters = np.frombuffer(normalize(joined, marks).encode("utf-32-le", "surrogatepass"), np.uint32, offset=4)
    n_empty = REACH * (len(sentences) + 1)
    words = np.empty((n_words + n_empty, 2), np.int64)
    return Text(characters, words) if split_words(characters, words, n_empty) else None


def normalize(text: str, marks: Iterable[str] = TYPED_AS) -> str:
    """A word is the same however its accents were composed, and whether these `marks` were typed or typeset."""
    if text.isascii():
        return text
    for mark in marks:
        text = text.replace(mark, TYPED_AS[mark])
    return unicodedata.normalize("NFC", text)


def marks_unknown_to(vocabulary: Iterable[str]) -> str:
    """The typeset marks that a model should read as typed. It has weights of its own for the others."""
    known = "".join(vocabulary)
    return "".join(mark for mark in TYPED_AS if mark not in known)


def check_words(sentences: Sequence[Sequence[str]]) -> None:
    """Raise a DataError that names the first word that cannot be tagged."""
    for number, sentence in enumerate(sentences):
        for place, word in enumerate(sentence):
            if not isinstance(word, str) or not word or "\0" in word:
                raise DataError(
                    f"Word {place} of sentence {number} is {word!r}, but must be a string, not empty and without NUL."
                )


def traits_of(vocabulary: Sequence[str]) -> IntArray:
    """The (words + 1, traits) of the empty word, and then of each of `vocabulary`."""
    text = encode([vocabulary], len(vocabulary), "")
    if text is None:
        raise ModelError("words must be strings, not empty and without NUL.")
    traits = np.empty((len(text.words), N_TRAITS), np.int64)
    describe_words(*text, alphabet(), traits)
    return traits[REACH - 1 : -REACH]


@cache
def alphabet() -> AnyArray:
    """Each character's lower case, and its kind: X or x for a letter, 9 for a digit, and else itself or *."""
    codes = np.arange(_IDEOGRAPHS + 1, dtype=np.int32)
    characters = codes.view("U1")
    upper = np.strings.isupper(characters)
    lower = codes.copy()
    lower[upper] = [ord(character.lower()[0]) for character in characters[upper].tolist()]
    kinds = np.where(codes < _ASCII, codes, ord("*"))
    kinds[np.strings.isalpha(characters)] = ord("x")
    kinds[upper], kinds[np.strings.isdigit(characters)] = ord("X"), ord("9")
    others = np.flatnonzero(kinds[:0x3100] == ord("*"))
    groups = np.array([unicodedata.category(chr(code))[0] for code in others.tolist()])
    # Vowel signs and accents are part of a word. Other scripts' punctuation is no emoji.
    kinds[others[groups == "M"]], kinds[others[groups == "P"]] = ord("x"), ord(",")
    return np.stack([lower, kinds], axis=1).astype(np.int32)
