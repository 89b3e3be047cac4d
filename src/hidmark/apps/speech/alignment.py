"""When each word and phoneme was said."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.speech import subtitles
from hidmark.apps.speech.features import DELTA_REACH
from hidmark.apps.speech.words import join_words
from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.errors import FormatError
from hidmark.runtime.files import PathLike, write_text

#: A frame that is at most this many dB above a pause may belong to it.
_PAUSE_MARGIN = 3.0


class Interval(NamedTuple):
    """Times are in seconds."""

    label: str
    start: float
    end: float


class ScoredInterval(Interval):
    """An interval with a `confidence` from 0 to 1. It unpacks as any other does, to a label, a start and an end."""

    confidence: float

    def __new__(cls, label: str, start: float, end: float, confidence: float = 0.0) -> Self:
        interval = super().__new__(cls, label, start, end)
        interval.confidence = confidence
        return interval

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, confidence={self.confidence!r})"


@dataclass(frozen=True)
class Alignment:
    """Silence lies between the intervals. There are phonemes only where there is a lexicon.

    A pretrained network gives each interval a `confidence`, and lists in `mismatches` the passages it did not hear.
    """

    words: tuple[Interval, ...]
    phonemes: tuple[Interval, ...]
    seconds: float
    mismatches: tuple[Interval, ...] = ()

    @property
    def text(self) -> str:
        return join_words(word.label for word in self.words)

    @property
    def confidence(self) -> float | None:
        """The mean of the words' confidences, if they have any."""
        own = [word.confidence for word in self.words if isinstance(word, ScoredInterval)]
        return round(sum(own) / len(own), 3) if own else None

    def rows(self) -> list[tuple[str | float, ...]]:
        """The tier ("word" or "phoneme"), label, start and end of each interval, then its confidence if it has one."""
        return [
            (tier, *interval, *([interval.confidence] if isinstance(interval, ScoredInterval) else []))
            for tier, intervals in (("word", self.words), ("phoneme", self.phonemes))
            for interval in intervals
        ]

    def to_srt(self) -> str:
        return subtitles.to_srt(self.words)

    def to_vtt(self) -> str:
        return subtitles.to_vtt(self.words)

    def to_textgrid(self) -> str:
        """Praat's long text format, with the tier "words" and, if there are any phonemes, "phones"."""
        tiers = {"words": self.words, **({"phones": self.phonemes} if self.phonemes else {})}
        span = ["xmin = 0", f"xmax = {self.seconds!r}"]
        lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
        lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
        for number, (name, intervals) in enumerate(tiers.items(), start=1):
            filled = _without_gaps(intervals, self.seconds)
            fields = ['class = "IntervalTier"', f'name = "{name}"', *span, f"intervals: size = {len(filled)}"]
            for place, (label, start, end) in enumerate(filled, start=1):
                text = label.replace('"', '""')
                fields += [
                    f"intervals [{place}]:",
                    f"    xmin = {start!r}",
                    f"    xmax = {end!r}",
                    f'    text = "{text}"',
                ]
            lines += [f"    item [{number}]:", *(" " * 8 + field for field in fields)]
        return "\n".join(lines) + "\n"

    def save(self, path: PathLike) -> None:
        """Write NAME.TextGrid, NAME.srt or NAME.vtt."""
        if (writer := writer_for(path)) is None:
            raise FormatError(f"{path} must end in .TextGrid, .srt or .vtt, to say which format is wanted.")
        with write_text(path) as stream:
            stream.write(writer(self))

    def save_textgrid(self, path: PathLike) -> None:
        with write_text(path) as stream:
            stream.write(self.to_textgrid())


def writer_for(path: PathLike) -> Callable[[Alignment], str] | None:
    """What writes an alignment in the format that a file's name asks for; None for any other name."""
    writers = {".textgrid": Alignment.to_textgrid, ".srt": Alignment.to_srt, ".vtt": Alignment.to_vtt}
    return writers.get(os.path.splitext(str(path).lower().removesuffix(".gz"))[1])


def widen_pauses(starts: IntArray, is_pause: BoolArray, level: AnyArray) -> IntArray:
    """The first frames of a row of units, after each pause has taken the frames beside it that are as quiet as it is.

    The features' differences see a word coming and going, so its model claims a few silent frames at each end.
    """
    edges = np.append(starts, len(level))
    for k in np.flatnonzero(is_pause):
        quiet = np.median(level[edges[k] : edges[k + 1]]) + _PAUSE_MARGIN
        for _ in range(DELTA_REACH):
            if k > 0 and edges[k] - 1 > edges[k - 1] and level[edges[k] - 1] <= quiet:
                edges[k] -= 1
            if k + 1 < len(starts) and edges[k + 1] + 1 < edges[k + 2] and level[edges[k + 1]] <= quiet:
                edges[k + 1] += 1
    return edges[:-1]


def _without_gaps(intervals: tuple[Interval, ...], seconds: float) -> list[Interval]:
    """A tier must cover the whole recording, so silence gets intervals with no text."""
    filled, reached = [], 0.0
    for interval in intervals:
        filled += [Interval("", reached, interval.start), interval]
        reached = interval.end
    filled.append(Interval("", reached, seconds))
    return [interval for interval in filled if interval.end > interval.start] or filled[-1:]
