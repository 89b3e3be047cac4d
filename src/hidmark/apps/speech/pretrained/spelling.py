"""From a transcript as it was typed to the tokens that a network has."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from hidmark.apps.speech.lexicon import Lexicon
from hidmark.apps.speech.pretrained.network import CtcNetwork
from hidmark.apps.speech.pretrained.numbers import read_aloud
from hidmark.apps.speech.words import UNSPACED, is_punctuation, joined_parts, split_tokens, split_words
from hidmark.errors import DataError

LONGEST_WORD = 200
#: A note such as [music] or <unk> is not said.
_NOTE = re.compile(r"\W*(\[.*\]|<.*>)\W*")
_UNSPACED_BREAK = re.compile(f"(?=[{UNSPACED}])|(?<=[{UNSPACED}])(?=\\w)")


class Part(NamedTuple):
    """One spoken word. "21" has two."""

    text: str
    tokens: tuple[int, ...]


class Word(NamedTuple):
    """A word as typed, and each way to say it. A note or a picture has none."""

    label: str
    readings: tuple[tuple[Part, ...], ...]

    @property
    def tokens(self) -> list[int]:
        """Those of the likeliest reading."""
        return [token for reading in self.readings[:1] for part in reading for token in part.tokens]

    @property
    def size(self) -> int:
        """How much there is to hear. Letters that the network cannot write count too, lest they pass unreported."""
        return len(self.tokens) or (0 if _NOTE.fullmatch(self.label) else sum(map(str.isalnum, self.label)))


def typed_words(text: str) -> list[str]:
    """What lies between spaces, and each Chinese or Japanese character. Lone punctuation joins the word it is for."""
    words: list[str] = []
    opening = ""
    for token in (part for spaced in split_tokens(text) for part in _UNSPACED_BREAK.split(spaced) if part):
        if not all(map(is_punctuation, token)):
            if len(token) > LONGEST_WORD:
                raise DataError(f"The word {token[:30]!r}... has over {LONGEST_WORD} characters. Put spaces in it.")
            words.append(opening + token)
            opening = ""
        elif opening or not words or unicodedata.category(token[0]) in ("Ps", "Pi"):
            opening += token + " "
        else:
            words[-1] += " " + token
    if words and opening:
        words[-1] += " " + opening.rstrip()
    return words


class Speller:
    """Spells transcripts for one network, each distinct word once."""

    def __init__(self, network: CtcNetwork, language: str, lexicon: Lexicon | None) -> None:
        self._language, self._lexicon, self._encode = language, lexicon, cache(network.encode)
        self._word, self._letter = cache(self._spell_word), cache(self._spell_letter)

    def words(self, text: str) -> list[Word]:
        return list(map(self._word, typed_words(text)))

    def _spell_word(self, label: str) -> Word:
        texts = [] if _NOTE.fullmatch(label) else read_aloud(unicodedata.normalize("NFC", label), self._language)
        readings = (tuple(part for part in map(self._spell_part, self._parts(text)) if part.tokens) for text in texts)
        return Word(label, tuple(filter(None, dict.fromkeys(readings))))

    def _parts(self, text: str) -> list[str]:
        """A compound is said as its parts, unless the lexicon has it whole."""
        known = self._lexicon.pronunciations if self._lexicon else lambda word: []
        words = split_words(text.replace("[", " ").replace("]", " "), known)
        return [part for word in words for part in ([word] if known(word) else joined_parts(word))]

    def _spell_part(self, text: str) -> Part:
        return Part(text, tuple(self._encode("".join(map(self._letter, text)))))

    def _spell_letter(self, letter: str) -> str:
        """The letter in the network's case. One that it lacks is written in plain Latin letters, or left out."""
        from anyascii import anyascii

        if unicodedata.category(letter)[0] not in "LM":
            return ""
        plain = unicodedata.normalize("NFKC", letter)  # parts a ligature
        unaccented = "".join(part for part in unicodedata.normalize("NFD", plain) if not unicodedata.combining(part))
        forms = (letter, plain, unaccented, "".join(filter(str.isalpha, anyascii(letter))))
        return next((cased for form in forms for cased in (form.lower(), form.upper()) if self._encode(cased)), "")
