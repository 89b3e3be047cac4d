"""Timed words as subtitles, in SubRip (SRT) and WebVTT."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence

from hidmark.apps.speech.words import join_words

#: A label, and its start and end in seconds.
Timed = tuple[str, float, float]

#: The usual bounds of a cue: characters in each of its two lines, and seconds.
_LINE, _LONGEST = 42, 7.0
#: A pause of this many seconds ends a cue.
_PAUSE = 0.8
#: Four letters or more, or a small first letter, tell the end of a sentence from "Mr." and "U.S."
_SENTENCE_END = re.compile(r"(?:(?:\w{4}|(?<![\w.])[a-z\d][\w']*)\.|[!?\u2026\u3002\uff01\uff1f\u061f\u0964])\W*$")
#: SubRip has no escapes. An invisible word joiner after these keeps players from seeing a tag or a time.
_SUBRIP_MARKUP = re.compile(r"[<{]|--(?=>)")


def to_srt(words: Sequence[Timed]) -> str:
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{_SUBRIP_MARKUP.sub(_defused, text)}\n\n"
        for number, (text, start, end) in enumerate(_cues(words), start=1)
    )


def to_vtt(words: Sequence[Timed]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for text, start, end in _cues(words)
    )


def _defused(markup: re.Match[str]) -> str:
    return markup[0] + "\u2060"


def _cues(words: Sequence[Timed]) -> Iterator[Timed]:
    first = 0
    for last, (label, _, end) in enumerate(words):
        if last + 1 == len(words) or _SENTENCE_END.search(label) or not _is_one_cue(words[first : last + 2]):
            yield "\n".join(_lines(words[first : last + 1])), words[first][1], end
            first = last + 1


def _is_one_cue(words: Sequence[Timed]) -> bool:
    """Whether the last word can join the others."""
    _, start, end = words[-1]
    return start - words[-2][2] < _PAUSE and end - words[0][1] <= _LONGEST and len(_lines(words)) <= 2


def _lines(words: Sequence[Timed]) -> list[str]:
    return textwrap.wrap(join_words([label for label, _, _ in words]), _LINE, break_on_hyphens=False)


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"
