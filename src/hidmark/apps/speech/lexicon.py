"""How words are pronounced."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

from hidmark.apps.speech.words import key_of
from hidmark.errors import FormatError
from hidmark.runtime.files import PathLike, open_bytes
from hidmark.values import Value, storable

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_STRESS = re.compile(r"(?<=^[AEIOU][A-Z])[012]$", re.IGNORECASE)
_COMMENT = re.compile(r"^\s*(;;;|#\s|##).*|\s#(\s.*|$)")
_PROBABILITY = re.compile(r"\d*\.\d+(e-?\d+)?|\d+e-\d+|[01]", re.IGNORECASE)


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
        """Comments, the (2) of a second pronunciation, columns of probabilities and stress marks are dropped."""
        lines, entries, plain = text.splitlines(), [], {}
        rows = [(_COMMENT.sub("", line) if "#" in line or ";" in line else line).split() for line in lines]
        weighted = _has_probabilities(rows)
        for number, (line, row) in enumerate(zip(lines, rows), start=1):
            word, *phonemes = row or [""]
            while weighted and phonemes and _PROBABILITY.fullmatch(phonemes[0]):
                del phonemes[0]
            if word and not phonemes:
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
    def of(cls, source: "LexiconLike") -> "Lexicon":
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


LexiconLike: TypeAlias = Lexicon | PathLike | Mapping[str, str | Sequence[str]]


def _has_probabilities(rows: list[list[str]]) -> bool:
    """Whether numbers stand before the phonemes, as in Kaldi's and MFA's files. In SAMPA, a bare 1 is a vowel."""
    seconds = {row[1] for row in rows if len(row) > 1}
    numbers = set(filter(_PROBABILITY.fullmatch, seconds))
    return numbers == seconds or bool(numbers - {"0", "1"})
