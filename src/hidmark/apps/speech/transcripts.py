"""Reading what is said in one recording from a file: plain text, or SubRip or WebVTT subtitles."""

import html
import itertools
import re
from typing import TYPE_CHECKING

from hidmark.errors import DataError, FormatError, file_argument
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from hidmark.io.tables import ReadOptions

_TIME = r"(?:\d+:)?\d+:\d+(?:[.,]\d+)?"
_TIMING = re.compile(rf"{_TIME}\s*-->\s*{_TIME}.*")
_WEBVTT = re.compile(r"\s*WEBVTT\b")
_WEBVTT_TAG = re.compile(r"<rt>.*?</rt>|<[^<>]*>")
_SUBRIP_TAG = re.compile(r"</?(?:[biu]|font\b[^<>]*)>|\{\\[^{}]*\}|\u2060", re.IGNORECASE)
_WORD_TIME = re.compile(rf"<{_TIME}>")


def read_transcript(path: PathLike, options: "ReadOptions | None" = None) -> str:
    """A file's text. Of subtitles, whatever the file's name, that is the cues' words without times or markup."""
    from hidmark.io.tables.dialect import ReadOptions, open_table_text

    with open_table_text(path, options or ReadOptions()) as stream:
        text = stream.read()
    if "\0" in text:
        raise FormatError(f"{path} is not UTF-8 text. Name its encoding, as in {file_argument('encoding', 'utf-16')}.")
    if _WEBVTT.match(text):
        text = _webvtt_words(text)
    elif any(_TIMING.fullmatch(line.strip()) for line in text.splitlines()):
        text = _subrip_words(text)
    if not text.strip():
        raise DataError(f"{path} has no words.")
    return text


def _subrip_words(text: str) -> str:
    """Blank lines are not relied on, since editing by hand adds and loses them."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    spoken = (
        line
        for line, after in itertools.pairwise([*lines, ""])
        if not _TIMING.fullmatch(line) and not (line.isdigit() and _TIMING.fullmatch(after))
    )
    return _SUBRIP_TAG.sub("", "\n".join(spoken))


def _webvtt_words(text: str) -> str:
    """Only what follows a timing within its block is spoken: not the header, notes, styles or the names of cues."""
    spoken = []
    for block in text.split("\n\n"):
        cue = itertools.dropwhile(lambda line: not _TIMING.fullmatch(line), map(str.strip, block.splitlines()))
        spoken += [_WEBVTT_TAG.sub("", line).strip() for line in cue if not _TIMING.fullmatch(line)]
    if _WORD_TIME.search(text):
        # Automatic captions, which time each word, roll: each line is shown again above the next.
        spoken = [line for line, _ in itertools.groupby(filter(None, spoken))]
    return html.unescape("\n".join(spoken))
