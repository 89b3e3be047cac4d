"""The word error rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hidmark.apps.speech.words import key_of, split_words
from hidmark.errors import DataError


@dataclass(frozen=True)
class WordErrors:
    """The fewest edits that turn the transcripts into what was recognised."""

    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    wrong_utterances: int

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def word_error_rate(self) -> float:
        """Errors over the words of the transcripts; NaN if they have none."""
        return self.errors / self.words if self.words else np.nan

    @property
    def accuracy(self) -> float:
        """The share of utterances with no error."""
        return 1 - self.wrong_utterances / self.utterances


def word_errors(transcripts: Sequence[str], recognized: Sequence[str]) -> WordErrors:
    """Letter case and punctuation do not count."""
    if isinstance(transcripts, str) or len(transcripts) != len(recognized) or not len(transcripts):
        raise DataError("Scoring needs a list of transcripts, and a recognised text for each.")
    said, heard = ([list(map(key_of, split_words(text))) for text in texts] for texts in (transcripts, recognized))
    edits = np.array(list(map(_edits, said, heard)))
    substitutions, deletions, insertions = edits.sum(axis=0).tolist()
    return WordErrors(
        sum(map(len, said)), substitutions, deletions, insertions, len(said), int(edits.any(axis=1).sum())
    )


def _edits(said: list[str], heard: list[str]) -> tuple[int, int, int]:
    """Substitutions, deletions and insertions. Among the shortest lists of edits, that with most words right wins."""
    # A substitution costs one more than `edit`, so a total tells both how many edits and how many substitutions.
    edit, words = len(said) + 1, np.array(heard, dtype=str)
    costs = inserting = edit * np.arange(len(heard) + 1)
    for word in said:
        matched, costs = costs[:-1] + (edit + 1) * (words != word), costs + edit
        costs[1:] = np.minimum(costs[1:], matched)
        costs = np.minimum.accumulate(costs - inserting) + inserting
    total, substitutions = divmod(int(costs[-1]), edit)
    deletions = (total - substitutions + len(said) - len(heard)) // 2
    return substitutions, deletions, total - substitutions - deletions
