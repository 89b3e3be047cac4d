"""Plain text into sentences and words, the way that the training data has them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from hidmark.apps.tagging.words import normalize

_EMPTY_LINE = re.compile(r"(?:\n|\r(?!\n))\s*[\r\n]")
# Full stops of the Latin, Arabic, Devanagari and CJK scripts, and an ellipsis.
_FULL_STOP = re.compile("[.!?\u2026\u061f\u0964\u3002\uff01\uff1f]+")
_CLOSING = frozenset("\"')]}\u2019\u201d\u00bb")
_APOSTROPHE = re.compile("['\u2019]")


class Token(NamedTuple):
    text: str
    words: Sequence[str]  # several for a contraction
    space_after: bool
    start: int  # offsets in the text as it was given, whose accents may not be composed
    end: int


def words_of(tokens: Iterable[Token]) -> list[str]:
    return [word for token in tokens for word in token.words]


def word_offsets(token: Token, text: str) -> list[tuple[int, int]]:
    """Where each of a token's words lies in `text`. Those of "del" have no place of their own, and get the token's."""
    if len(token.words) == 1 or "".join(token.words) != token.text:
        return [(token.start, token.end)] * len(token.words)

    def offset(size: int) -> int:
        ends = range(token.start, token.end + 1)
        return ends[bisect_right(ends, size, key=lambda end: len(_composed(text[token.start : end]))) - 1]

    return list(pairwise(map(offset, accumulate(map(len, token.words), initial=0))))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@cache
def _pattern() -> re.Pattern[str]:
    # \w leaves out combining marks, without which Hindi or Arabic words would fall apart.
    codes = range(0x300, 0x10000)
    marks = "".join(chr(code) for code in codes if unicodedata.category(chr(code))[0] == "M")
    letter = f"[\\w{marks}\u200c\u200d]"
    return re.compile(
        r"(?:https?://|www\.)[^\s<>\"\0]*[\w/]"
        r"|\w[\w.+-]{0,63}@\w[\w-]*(?:\.[\w-]+)+"
        r"|(?:[^\W\d_]\.){2,}(?!\w)"
        r"|\d+(?:[.,:/]\d+)+"
        f"|{letter}+(?:[-'\u2019]{letter}+)*"
        rf"|[.!?]+|-{{2,}}|[^\s\0][{marks}]*"
    )


class Tokenizer:
    """Splits at spaces and punctuation. The known words settle abbreviations, clitics and contractions."""

    def __init__(self, vocabulary: Set[str], contractions: Mapping[str, Sequence[str]], marks: str) -> None:
        self._vocabulary, self._contractions, self._marks = vocabulary, contractions, marks

    def split(self, text: str) -> Iterator[list[Token]]:
        """Sentences. One ends at an empty line, or at a full stop unless a small letter follows."""
        edges = [0, *(found.end() for found in _EMPTY_LINE.finditer(text)), len(text)]
        for start, end in pairwise(edges):
            sentence: list[Token] = []
            stopped = False
            for token in self._tokens(text, start, end):
                trailing = stopped and token.text in _CLOSING and not sentence[-1].space_after
                if stopped and not trailing and _starts_sentence(sentence[-1], token):
                    yield sentence
                    sentence = []
                sentence.append(token)
                stopped = trailing or _FULL_STOP.fullmatch(token.text) is not None
            if sentence:
                yield sentence

    def _tokens(self, text: str, end: int, stop: int) -> Iterator[Token]:
        search = _pattern().search
        while found := search(text, end, stop):
            token, end = _composed(found[0]), found.end()
            if text[end : end + 1] == "." and text[end + 1 : end + 2] != "." and self._is_abbreviation(token):
                token, end = token + ".", end + 1
            yield Token(token, self._words(token), not text[end : end + 1].strip(), found.start(), end)

    def _is_abbreviation(self, token: str) -> bool:
        """As "Mr" is, or an initial. "no" is not, since it is also a word by itself."""
        initial = len(token) == 1 and token.isupper() and token != "I"
        return initial or (token + "." in self._vocabulary and token.lower() not in self._vocabulary)

    def _words(self, token: str) -> Sequence[str]:
        typed = normalize(token, self._marks)
        if typed in self._contractions:
            return _as_written(self._contractions[typed], token)
        if typed in self._vocabulary:
            return (token,)
        if typed.istitle() and (words := self._contractions.get(typed.lower())):
            return _as_written((words[0].capitalize(), *words[1:]), token)
        if apostrophe := _APOSTROPHE.search(token):
            # The cut is that of "is|n't", "Ann|'s" or "l'|eau", whichever leaves a known clitic.
            place = apostrophe.start()
            for cut, clitic in (
                (place - 1, token[place - 1 :]),
                (place, token[place:]),
                (place + 1, token[: place + 1]),
            ):
                if 0 < cut < len(token) and {clitic.lower(), _APOSTROPHE.sub("'", clitic.lower())} & self._vocabulary:
                    return (token[:cut], token[cut:])
        return (token,)


def _as_written(words: Sequence[str], token: str) -> Sequence[str]:
    """Words that only cut a token keep its own apostrophe."""
    joined = "".join(words)
    if joined == token or len(joined) != len(token) or normalize(joined) != normalize(token):
        return words
    return [token[start:end] for start, end in pairwise(accumulate(map(len, words), initial=0))]


def _starts_sentence(previous: Token, token: Token) -> bool:
    first = token.text[0]
    parted = previous.space_after or not previous.text.isascii()
    return parted and not first.islower() and first not in ",;:" and not _FULL_STOP.match(first)
