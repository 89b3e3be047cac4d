"""When each word and phoneme was said."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.features import DELTA_REACH
from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.runtime.files import PathLike, write_text

#: A frame that is at most this many dB above a pause may belong to it.
_PAUSE_MARGIN = 3.0


class Interval(NamedTuple):
    """Times are in seconds."""

    label: str
    start: float
    end: float


@dataclass(frozen=True)
class Alignment:
    """Silence lies between the intervals. Word models give no phonemes."""

    words: tuple[Interval, ...]
    phonemes: tuple[Interval, ...]
    seconds: float

    @property
    def text(self) -> str:
        return " ".join(word.label for word in self.words)

    def rows(self) -> list[tuple[str, str, float, float]]:
        """The tier ("word" or "phoneme"), label, start and end of each interval."""
        return [("word", *word) for word in self.words] + [("phoneme", *phoneme) for phoneme in self.phonemes]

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

    def save_textgrid(self, path: PathLike) -> None:
        with write_text(path) as stream:
            stream.write(self.to_textgrid())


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
