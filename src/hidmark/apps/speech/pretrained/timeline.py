"""From the times of the spoken parts to an alignment in which every typed word has its place."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from hidmark.apps.speech.alignment import Alignment, Interval, ScoredInterval
from hidmark.apps.speech.pretrained.ctc import Heard
from hidmark.apps.speech.pretrained.mismatches import mismatches
from hidmark.apps.speech.pretrained.refinement import Timed
from hidmark.apps.speech.pretrained.spelling import Word
from hidmark.apps.speech.words import join_words
from hidmark.arrays import FloatArray

#: A word that was not heard is given at most this many seconds of the gap between its neighbours.
_UNHEARD_SECONDS = 0.3


def alignment_of(words: Sequence[Word], parts: Sequence[tuple[Heard, Timed]], seconds: float) -> Alignment:
    spans: list[list[tuple[str, float, float]]] = [[] for _ in words]  # each word's phonemes; "" where none is known
    sure, letters = np.zeros((2, len(words)))
    for heard, (phonemes, edges) in parts:
        spans[heard.word] += zip(phonemes or [""], edges, edges[1:])
        sure[heard.word] += heard.confidence * len(heard.text)
        letters[heard.word] += len(heard.text)
    confidences = (sure / np.maximum(letters, 1)).round(3).tolist()
    _place_unheard(spans, seconds)
    times = iter(_in_milliseconds(np.array([span[1:] for own in spans for span in own]), seconds).tolist())
    timed, sounds = [], []
    for word, own, confidence in zip(words, spans, confidences):
        found = [ScoredInterval(name, start, end, confidence) for (name, _, _), (start, end) in zip(own, times)]
        timed.append(ScoredInterval(word.label, found[0].start, found[-1].end, confidence))
        sounds += [interval for interval in found if interval.label]
    passages = [timed[passage] for passage in mismatches(confidences, [word.size for word in words])]
    doubts = (Interval(join_words(word.label for word in own), own[0].start, own[-1].end) for own in passages)
    return Alignment(tuple(timed), tuple(sounds), seconds, tuple(doubts))


def _place_unheard(spans: list[list[tuple[str, float, float]]], seconds: float) -> None:
    """Each run of words that have no span goes in the middle of the gap where it belongs."""
    runs = [list(run) for heard, run in groupby(range(len(spans)), lambda word: bool(spans[word])) if not heard]
    for run in runs:
        start = spans[run[0] - 1][-1][2] if run[0] else 0.0
        end = spans[run[-1] + 1][0][1] if run[-1] + 1 < len(spans) else seconds
        spare = max(end - start - _UNHEARD_SECONDS * len(run), 0.0) / 2
        edges = np.linspace(start + spare, end - spare, len(run) + 1)
        for word, first, last in zip(run, edges, edges[1:]):
            spans[word] = [("", first, last)]


def _in_milliseconds(times: FloatArray, seconds: float) -> FloatArray:
    """(n, 2) starts and ends, rounded, and moved just enough that each lasts a millisecond and none overlap."""
    needed = (np.arange(times.size) + 1) // 2
    slack = np.maximum.accumulate(np.round(times.ravel() * 1000) - needed)
    return (slack.clip(0, max(int(seconds * 1000) - len(times), 0)) + needed).reshape(-1, 2) / 1000
