"""How transcripts are split into words, and when two words are the same."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby

from hidmark.errors import DataError

#: Whether a model, or a lexicon, has a word.
Known = Callable[[str], object]

_MARKERS = {"<s>", "</s>", "<sil>"}
APOSTROPHES = "'\u2019\u02bc"
#: Unicode calls these punctuation, but they are said aloud, or mark a noise such as [cough].
_NOT_PUNCTUATION = "#%&@_[]\u00a7\u2030"
#: Long dashes and ellipses part words, with or without spaces.
_BREAK = re.compile(r"--+|\.{3,}|[\u2014\u2015\u2026]")
#: Chinese and Japanese characters, between which no spaces are written.
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_NEEDLESS_SPACE = re.compile(f"(?<=[{UNSPACED}\u3001\u3002\uff01\uff0c\uff1f]) (?=[{UNSPACED}])")
_NAMED = 10


def split_tokens(text: str) -> list[str]:
    """What lies between the spaces of a transcript, but for markers such as <sil>."""
    if not isinstance(text, str):
        raise DataError(f"A transcript must be text, not {text!r}.")
    return [token for token in text.split() if token.lower() not in _MARKERS]


def split_words(text: str, known: Known = lambda word: False) -> list[str]:
    """The words of a transcript, without the punctuation around them.

    What is `known` settles the doubtful marks: "U.S." and "'em" may keep theirs, and "sea-green" may be two words.
    """
    tokens = (part for token in split_tokens(text) for part in _BREAK.split(token))
    return [word for token in tokens for word in _words_in(token, known)]


def join_words(words: Iterable[str]) -> str:
    return _NEEDLESS_SPACE.sub("", " ".join(words))


def is_punctuation(character: str) -> bool:
    """Invisible characters, such as the marks of writing direction, count too."""
    category = unicodedata.category(character)
    return (category[0] == "P" or category == "Cf") and character not in _NOT_PUNCTUATION


def joined_parts(word: str) -> list[str]:
    """The parts between hyphens and other punctuation. An apostrophe parts nothing."""
    runs = groupby(word, lambda character: character in APOSTROPHES or not _parts_words(character))
    return ["".join(run) for is_part, run in runs if is_part]


def _parts_words(character: str) -> bool:
    return is_punctuation(character) and unicodedata.category(character) != "Cf"


def _words_in(token: str, known: Known) -> list[str]:
    bare = token.strip("".join(filter(is_punctuation, token)))
    if not bare:
        return []
    before, _, after = token.partition(bare)
    opening, closing = (mark if mark in APOSTROPHES else "" for mark in (before[-1:], after[:1]))
    dotted = [bare + "."] if after.startswith(".") else []
    # A full stop that merely ends the sentence must not turn "in." into the abbreviation of "inch".
    forms = (
        [*dotted, bare] if "." in bare else [opening + bare + closing, opening + bare, bare + closing, bare, *dotted]
    )
    for form in [*forms, token]:
        if known(form):
            return [form]
    parts = joined_parts(bare)
    return parts if all(map(known, parts)) else [bare]


def key_of(word: str) -> str:
    """Words are the same if their keys are: letter case, and the coding of accents and apostrophes, do not count."""
    return unicodedata.normalize("NFC", word.casefold()).replace("\u2019", "'").replace("\u02bc", "'")


def listing(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(map(repr, distinct[:_NAMED])) + more
