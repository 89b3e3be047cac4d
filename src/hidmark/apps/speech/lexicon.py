"""Words: how transcripts are split into them, and how they are pronounced."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from hidmark.errors import DataError, FormatError
from hidmark.runtime.files import PathLike, open_bytes
from hidmark.values import Value, storable

_MARKERS = {"<s>", "</s>", "<sil>"}
_PUNCTUATION = '.,;:!?"()\u2026\u201c\u201d\u201e\u00ab\u00bb\u00bf\u00a1\u2013\u2014-'
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_STRESS = re.compile(r"(?<=^[AEIOU][A-Z])[012]$", re.IGNORECASE)
_COMMENT = re.compile(r"^\s*(;;;|#\s|##).*|\s#(\s.*|$)")
_NUMBER = re.compile(r"\d*\.\d+|1")
_NAMED = 10


def split_words(text: str) -> list[str]:
    """The words of a transcript, without the punctuation around them."""
    if not isinstance(text, str):
        raise DataError(f"A transcript must be text, not {text!r}.")
    words = (token.strip(_PUNCTUATION) for token in text.split() if token.lower() not in _MARKERS)
    return [word for word in words if word]


def key_of(word: str) -> str:
    """Words are the same if their keys are: letter case, and the coding of accents and apostrophes, do not count."""
    return unicodedata.normalize("NFC", word.casefold()).replace("\u2019", "'")


def listing(words: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(words))
    more = f" and {len(distinct) - _NAMED:,} more" if len(distinct) > _NAMED else ""
    return ", ".join(map(repr, distinct[:_NAMED])) + more


@storable("speech.lexicon")
@dataclass(frozen=True, eq=False, repr=False)
class Lexicon(Value):
    """Pronunciations. Each of `entries` is a word and its phonemes, separated by spaces."""

    entries: Sequence[str]

    def __post_init__(self) -> None:
        self.set_fields(entries=tuple(self.entries))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a file in the style of the CMU Pronouncing Dictionary."""
        # The best-known edition has one word in Latin-1. A word that is garbled here is named if it is ever needed.
        with open_bytes(path) as stream:
            text = stream.read().decode("utf-8-sig", "replace")
        if "\0" in text:
            raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.")
        return cls.parse(text, str(path))

    @classmethod
    def parse(cls, text: str, name: str = "The lexicon") -> Self:
        """Comments, the (2) of a second pronunciation, and stress marks are dropped."""
        entries, plain = [], {}
        for number, line in enumerate(text.splitlines(), start=1):
            word, *phonemes = (_COMMENT.sub("", line) if "#" in line or ";" in line else line).split() or [""]
            if word and (not phonemes or _NUMBER.fullmatch(phonemes[0])):
                raise FormatError(f"{name}, line {number}: {line.strip()[:60]!r} is not a word, then its phonemes.")
            for phoneme in phonemes:
                if phoneme not in plain:
                    plain[phoneme] = _STRESS.sub("", phoneme)
            if word:
                entries.append(" ".join([_VARIANT.sub("", word), *map(plain.__getitem__, phonemes)]))
        if not entries:
            raise FormatError(f"{name} has no pronunciations.")
        return cls(list(dict.fromkeys(entries)))

    @classmethod
    def of(cls, source: Any) -> "Lexicon":
        """From a Lexicon, a file, or a mapping from each word to "PH ON EMES" or to a list of such variants."""
        if isinstance(source, Mapping):
            variants = {word: [spoken] if isinstance(spoken, str) else spoken for word, spoken in source.items()}
            return cls.parse("\n".join(f"{word} {spoken}" for word in variants for spoken in variants[word]))
        return source if isinstance(source, Lexicon) else cls.read(source)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        table: dict[str, list[str]] = {}
        for entry in self.entries:
            word, _, phonemes = entry.partition(" ")
            table.setdefault(key_of(word), []).append(phonemes)
        return table

    def pronunciations(self, word: str) -> list[tuple[str, ...]]:
        """The ways to say `word`; none if it is missing."""
        return [tuple(phonemes.split()) for phonemes in dict.fromkeys(self._by_key.get(key_of(word), ()))]

    def __repr__(self) -> str:
        return f"Lexicon({len(self.entries):,} pronunciations)"
