"""A pretrained network, and what it does: align, recognise, evaluate."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from textwrap import shorten
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.speech.alignment import Alignment
from hidmark.apps.speech.audio import Audio, Recording, listed, name_of, paired, read_audio
from hidmark.apps.speech.lexicon import Lexicon, LexiconLike
from hidmark.apps.speech.pretrained.ctc import match
from hidmark.apps.speech.pretrained.network import CtcNetwork, listen
from hidmark.apps.speech.pretrained.numbers import check_language
from hidmark.apps.speech.pretrained.refinement import refine
from hidmark.apps.speech.pretrained.segments import Segment, segments
from hidmark.apps.speech.pretrained.spelling import Speller, Word
from hidmark.apps.speech.pretrained.timeline import alignment_of
from hidmark.apps.speech.scoring import WordErrors, word_errors
from hidmark.apps.speech.voicing import has_voice_between
from hidmark.apps.speech.words import joined_parts, listing, split_words
from hidmark.arrays import AnyArray
from hidmark.errors import DataError
from hidmark.runtime import progress

#: Nobody says this many words in a second.
_MOST_WORDS_A_SECOND = 50
#: Tokens with a pause this long on each side may be a breath, if they last less than the second time.
_LONE_SECONDS, _BREATH_SECONDS = 0.3, 0.6
#: Up to this many recordings each show their own progress.
_FEW = 8
#: A warning quotes this many passages, and this many characters of each.
_QUOTED_PASSAGES, _QUOTED_LETTERS = 5, 60


class MismatchWarning(UserWarning):
    """A transcript, or a passage of it, is not what the network heard."""


class _Heard(NamedTuple):
    name: str
    audio: Audio
    log_probs: AnyArray


class _Draft(NamedTuple):
    """A recording with rough times. Its audio has been let go."""

    name: str
    words: list[Word]
    segments: list[Segment]
    seconds: float


@dataclass(frozen=True)
class Pretrained:
    """What `speech.load` returns for "hf:OWNER/MODEL" or a model's folder. `replace` gives a copy with other settings.

    Parameters
    ----------
    lexicon : with one, alignments have phonemes
    language : the language in which numbers are read, as num2words names it
    """

    network: CtcNetwork
    lexicon: Lexicon | None = None
    language: str = "en"

    def __post_init__(self) -> None:
        check_language(self.language)
        if self.lexicon is not None:
            object.__setattr__(self, "lexicon", Lexicon.of(self.lexicon))

    replace = replace

    def with_lexicon(self, lexicon: LexiconLike) -> Self:
        return replace(self, lexicon=Lexicon.of(lexicon))

    def align(self, recording: Recording, text: str) -> Alignment:
        """When each word of `text` was said. A passage that was not heard gives a MismatchWarning."""
        return self.align_all([recording], [text])[0]

    def align_all(self, recordings: Sequence[Recording], texts: Sequence[str]) -> list[Alignment]:
        """This is more accurate than aligning them one by one, since boundaries are learned from them all."""
        recordings, texts = paired(recordings, texts)
        transcripts = list(map(self._speller.words, texts))
        drafts = [self._draft(heard, words) for heard, words in zip(self._listen(recordings), transcripts, strict=True)]
        alignments = self._finish(drafts)
        for draft, alignment in zip(drafts, alignments):
            if alignment.mismatches:
                warnings.warn(_complaint(draft.name, alignment), MismatchWarning, stacklevel=2)
        return alignments

    def recognize(self, recording: Recording) -> str:
        """The words of a file, or of a pair (samples, rate), in the network's own spelling. Silence gives ""."""
        return self.recognize_all([recording])[0]

    def recognize_all(self, recordings: Sequence[Recording]) -> list[str]:
        return list(map(self._text, self._listen(listed(recordings))))

    def transcribe(self, recording: Recording) -> Alignment:
        """`recognize`, with times and confidences."""
        return self.transcribe_all([recording])[0]

    def transcribe_all(self, recordings: Sequence[Recording]) -> list[Alignment]:
        everything = self._listen(listed(recordings))
        return self._finish([self._draft(heard, self._speller.words(self._text(heard))) for heard in everything])

    def evaluate(self, recordings: Sequence[Recording], texts: Sequence[str]) -> WordErrors:
        """A compound counts as its parts, since networks write no hyphens."""
        recordings, texts = paired(recordings, texts)
        return word_errors(list(map(_parted, texts)), list(map(_parted, self.recognize_all(recordings))))

    @cached_property
    def _speller(self) -> Speller:
        return Speller(self.network, self.language, self.lexicon)

    def _listen(self, recordings: list[Recording]) -> Iterator[_Heard]:
        """One recording at a time: the network uses all threads itself."""
        overall = progress.task("Listening", len(recordings)) if len(recordings) > _FEW else nullcontext(lambda _: None)
        with overall as advance:
            for index, recording in enumerate(recordings):
                name = name_of(recording, index)
                audio = read_audio(recording, name, self.network.rate)
                yield _Heard(name, audio, listen(self.network, audio, name))
                advance(1)

    def _text(self, heard: _Heard) -> str:
        """With no grammar, CTC's best path is each frame's best token. Brief lone sounds with no voice are breaths."""
        path, frame = heard.log_probs.argmax(axis=1), self.network.hop / self.network.rate
        spikes = np.flatnonzero(self.network.spoken[path])
        for run in filter(len, np.split(spikes, np.flatnonzero(np.diff(spikes) * frame > _LONE_SECONDS) + 1)):
            start, end = run[0] * frame, (run[-1] + 1) * frame
            if end - start < _BREATH_SECONDS and not has_voice_between(heard.audio, start, end):
                path[run] = self.network.blank
        return self.network.decode(path.tolist())

    def _draft(self, heard: _Heard, words: list[Word]) -> _Draft:
        name, audio, log_probs = heard
        if len(words) > _MOST_WORDS_A_SECOND * audio.seconds:
            raise DataError(f"{name} is too short for its transcript: {audio.seconds:g} seconds, {len(words):,} words.")
        found = match(words, log_probs, self.network)
        return _Draft(name, words, segments(audio, found, self.network.hop / self.network.rate), audio.seconds)

    def _finish(self, drafts: list[_Draft]) -> list[Alignment]:
        everything = [segment for draft in drafts for segment in draft.segments]
        self._warn_of_unlisted([part.text for segment in everything for part in segment.parts])
        refined, alignments = iter(refine(everything, self.lexicon)), []
        for _, words, own, seconds in drafts:
            parts = [pair for segment, times in zip(own, refined) for pair in zip(segment.parts, times)]
            alignments.append(alignment_of(words, parts, seconds))
        return alignments

    def _warn_of_unlisted(self, spoken: list[str]) -> None:
        if self.lexicon and (missing := [word for word in spoken if not self.lexicon.pronunciations(word)]):
            warnings.warn(
                f"These words are missing from the lexicon, so get no phonemes: {listing(missing)}.", stacklevel=4
            )


def _parted(text: str) -> str:
    return " ".join(part for word in split_words(text) for part in joined_parts(word))


def _complaint(name: str, alignment: Alignment) -> str:
    quotes = [
        f"{shorten(text, _QUOTED_LETTERS, placeholder='...')!r} at {start:.1f}-{end:.1f} s"
        for text, start, end in alignment.mismatches[:_QUOTED_PASSAGES]
    ]
    more = f"; and {rest:,} more passages" if (rest := len(alignment.mismatches) - len(quotes)) else ""
    advice = "These words were not heard, so their times are guesses"
    return f"{name} does not match its transcript. {advice}: {'; '.join(quotes)}{more}."
