"""The left-right models that words are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.apps.speech.features import FRAMES_PER_SECOND
from hidmark.apps.speech.lexicon import Lexicon
from hidmark.apps.speech.words import key_of, listing, split_words
from hidmark.arrays import FloatArray, IntArray, check_shape, distributions, whole_number
from hidmark.errors import DataError, ModelError
from hidmark.values import Value, storable

#: Unit 0 is always silence.
SILENCE = 0
SILENCE_NAME = "<sil>"
#: The columns of `moves`. Each is also the number of states that the move advances.
STAY, NEXT, SKIP = range(3)


@storable("speech.units")
@dataclass(frozen=True, eq=False)
class Units(Value):
    """Silence, then one model for each word; or, with a lexicon, for each phoneme.

    Parameters
    ----------
    sizes : how many states each unit has. States are numbered through all the units in turn.
    moves : (states, 3) probabilities of STAY, NEXT and SKIP. A unit is entered at its first state, and left by NEXT
        from its last.
    """

    names: Sequence[str]
    sizes: IntArray
    moves: FloatArray
    lexicon: Lexicon | None = None

    def __post_init__(self) -> None:
        # With one state, staying in a unit could not be told from saying it again.
        sizes = np.array([whole_number("The number of states", size, 2, 100) for size in self.sizes])
        self.set_fields(names=tuple(self.names), sizes=sizes, moves=distributions("moves", self.moves, 2))
        check_shape("sizes", sizes, (len(self.names),), "the names")
        check_shape("moves", self.moves, (int(sizes.sum()), 3), "the sizes")
        if self.moves[self.offsets[1:] - 1, SKIP].any() or self.moves[self.offsets[1:] - 2, SKIP].any():
            raise ModelError("No move may skip the last state of a unit.")

    @classmethod
    def blank(cls, names: Sequence[str], sizes: Sequence[int], lexicon: Lexicon | None) -> Self:
        after = np.concatenate([np.arange(size)[::-1] for size in sizes])
        moves = np.where(after[:, None] >= SKIP, [0.65, 0.33, 0.02], [0.65, 0.35, 0.0])
        return cls(names, np.array(sizes), moves, lexicon)

    @property
    def n_states(self) -> int:
        return len(self.moves)

    @cached_property
    def offsets(self) -> IntArray:
        """Unit u has the states from offsets[u] up to offsets[u + 1]."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name if self.lexicon else key_of(name): unit for unit, name in enumerate(self.names)}

    def spellings(self, word: str) -> list[tuple[int, ...]]:
        """The sequences of units that say `word`."""
        ways = self.lexicon.pronunciations(word) if self.lexicon else [(key_of(word),)]
        return [tuple(self._numbers[name] for name in way) for way in ways if all(map(self._numbers.get, way))]

    def split_words(self, text: str) -> list[str]:
        """The words of a transcript, in the forms that these units know."""
        return split_words(text, self.lexicon.pronunciations if self.lexicon else self.spellings)

    def fewest_frames(self, words: Sequence[str]) -> int:
        """The length of the shortest path through these words, or else through silence."""
        ways = [self.spellings(word) for word in words] or [[(SILENCE,)]]
        return sum(min(sum(int(self.sizes[unit]) // SKIP + 1 for unit in way) for way in word) for word in ways)

    def check_duration(self, name: str, words: Sequence[str], n_frames: int) -> None:
        if n_frames < (needed := self.fewest_frames(words)):
            seconds = needed / FRAMES_PER_SECOND
            raise DataError(f"{name} is too short for its transcript, which takes at least {seconds:g} seconds to say.")

    def check_words(self, words: Iterable[str]) -> None:
        """Name the words that cannot be said."""
        unknown = [word for word in dict.fromkeys(words) if not self.spellings(word)]
        if unknown and self.lexicon is None:
            raise DataError(f"The model was not trained on these words: {listing(unknown)}.")
        if unknown and self.lexicon is not None:
            check_listed(unknown, self.lexicon)
            needed = (name for word in unknown for name in self.lexicon.pronunciations(word)[0])
            untrained = listing(name for name in needed if name not in self._numbers)
            raise DataError(f"The words {listing(unknown)} need phonemes that no training word had: {untrained}.")


def check_listed(words: Iterable[str], lexicon: Lexicon) -> None:
    missing = [word for word in dict.fromkeys(words) if not lexicon.pronunciations(word)]
    if missing:
        raise DataError(f"These words are missing from the lexicon: {listing(missing)}. Add their pronunciations.")
