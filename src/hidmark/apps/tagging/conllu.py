"""CoNLL-U (https://universaldependencies.org/format.html), read so that it can be written back unchanged."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hidmark.apps.tagging.text import Token
from hidmark.errors import FormatError

N_FIELDS = 10
ID, FORM, MISC = 0, 1, 9
FIELD_OF = {"upos": 3, "xpos": 4}
RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")


class Sentence(NamedTuple):
    rows: list[list[str]]  # each line's fields; a comment is one field
    words: list[list[str]]  # those of `rows` whose ID is a whole number
    first_line: int

    @property
    def forms(self) -> list[str]:
        return [word[FORM] for word in self.words]

    def line_of(self, word: list[str]) -> int:
        return self.first_line + next(place for place, row in enumerate(self.rows) if row is word)

    def multiword_tokens(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for row in self.rows:
            if len(row) == N_FIELDS and "-" in row[ID]:
                first, last = map(int, row[ID].split("-"))
                if 0 < first < last <= len(self.words):
                    yield row[FORM], tuple(word[FORM] for word in self.words[first - 1 : last])

    def fill(self, column: str, tags: Sequence[str]) -> None:
        field = FIELD_OF[column]
        for word, tag in zip(self.words, tags):
            word[field] = tag

    def note_confidence(self, probs: Sequence[float]) -> None:
        for word, prob in zip(self.words, probs):
            notes = [note for note in word[MISC].split("|") if note not in ("_", "") and note[:11] != "Confidence="]
            word[MISC] = "|".join([*notes, f"Confidence={prob:.4f}"])

    def __str__(self) -> str:
        return "\n".join(map("\t".join, self.rows)) + "\n\n"


def parse(lines: Iterable[str], name: str) -> Iterator[Sentence]:
    rows: list[list[str]] = []
    words: list[list[str]] = []
    number = 0
    for number, line in enumerate(lines, 1):
        fields = line.rstrip("\r\n").split("\t")
        if len(fields) == N_FIELDS and fields[ID] == str(len(words) + 1) and fields[FORM]:
            rows.append(fields)
            words.append(fields)
        elif line.isspace():
            if rows:
                yield Sentence(rows, words, number - len(rows))
            rows, words = [], []
        elif line.startswith("#"):
            rows.append([line.rstrip("\r\n")])
        elif len(fields) == N_FIELDS and RANGE_OR_EMPTY_NODE.fullmatch(fields[ID]) and fields[FORM]:
            rows.append(fields)
        else:
            raise FormatError(f"{name}, line {number}: {_fault(fields, len(words) + 1)}")
    if rows:
        yield Sentence(rows, words, number + 1 - len(rows))


def _fault(fields: list[str], expected: int) -> str:
    if len(fields) != N_FIELDS:
        return f"a CoNLL-U line has {N_FIELDS} fields parted by tabs, or begins with #. This one has {len(fields)}."
    if not fields[FORM]:
        return "the word (FORM) is empty."
    return f"the ID is {fields[ID]!r}, but word {expected} comes next. Sentences are parted by one empty line."


def from_tokens(tokens: Sequence[Token], number: int) -> Sentence:
    text = "".join(token.text + " " * token.space_after for token in tokens).rstrip()
    rows: list[list[str]] = [[f"# sent_id = {number}"], [f"# text = {text}"]]
    words: list[list[str]] = []
    for token in tokens:
        first, own = len(words) + 1, len(rows)
        if len(token.words) > 1:
            rows.append(_blank_row(f"{first}-{len(words) + len(token.words)}", token.text))
        added = [_blank_row(str(place), word) for place, word in enumerate(token.words, first)]
        rows += added
        words += added
        rows[own][MISC] = "_" if token.space_after else "SpaceAfter=No"
    return Sentence(rows, words, 0)


def _blank_row(identifier: str, form: str) -> list[str]:
    return [identifier, form, *["_"] * (N_FIELDS - 2)]
