"""CTC's spikes made into rough word times, and a recording cut into the short segments that refinement works on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.audio import Audio
from hidmark.apps.speech.features import DECIBELS_PER_C0, FRAMES_PER_SECOND, levelled, mfcc
from hidmark.apps.speech.pretrained.ctc import Heard, Match
from hidmark.arrays import AnyArray, BoolArray, FloatArray

# Times are in seconds.
#: Beside a pause, a word starts this long before its first spike, and ends this long after its last.
_LEAD, _TAIL = 0.02, 0.08
#: Words whose spikes are nearer than this touch: before the later spike, by a lag and a share of the distance.
_TOUCHING, _LAG, _SHARE = 0.17, 0.025, 0.33
#: A segment takes in this much of the pauses around it. A longer one than the second is cut at its widest gap.
_MARGIN, _LONGEST = 0.2, 8.0

#: A short window and few coefficients place boundaries better than those that suit recognition.
_WINDOW_MS, _N_CEPSTRA = 15.0, 9
#: Frames within this many dB of the loudest count towards the mean of the speech.
_SPEECH_RANGE = 25.0
#: The recording's mean counts as this many frames in a segment's own.
_PRIOR_FRAMES = 50.0
#: Undoes the extractor's lifter, so that distances between cepstra are distances between log spectra.
_UNLIFTER = 1 / (1 + 11 * np.sin(np.pi * np.arange(_N_CEPSTRA) / 22))


class Segment(NamedTuple):
    """Some spoken words, and the 10 ms frames around them. Times are in seconds from `start`."""

    start: float
    parts: list[Heard]
    rough: FloatArray  # (parts, 2) the start and end of each
    features: AnyArray  # (frames, columns)
    change: AnyArray  # (frames + 1,) how far the spectrum moves at each edge of a frame
    untranscribed: BoolArray  # (frames,)


def rough_times(spikes: FloatArray, seconds: float) -> FloatArray:
    """(n, 2) starts and ends, from those of the spikes, which come late and are too brief."""
    times = spikes + np.array([-_LEAD, _TAIL])
    gaps = spikes[1:, 0] - spikes[:-1, 1]
    touching, meeting = gaps < _TOUCHING, spikes[1:, 0] - _LAG - _SHARE * gaps
    times[1:, 0][touching] = times[:-1, 1][touching] = meeting[touching]
    return np.maximum.accumulate(times.clip(0, seconds).ravel()).reshape(-1, 2)


def segments(audio: Audio, found: Match, frame_seconds: float) -> list[Segment]:
    if not found.parts:
        return []
    rough, other = _with_other_speech(found, frame_seconds, audio.seconds)
    middles = np.concatenate([[0], (rough[:-1, 1] + rough[1:, 0]) / 2, [audio.seconds]])
    step, spans, cepstra = audio.rate // FRAMES_PER_SECOND, [], []
    for first, last in _runs(rough):
        bounds = max(rough[first, 0] - _MARGIN, middles[first]), min(rough[last - 1, 1] + _MARGIN, middles[last])
        opening, closing = (int(bound * FRAMES_PER_SECOND + 1e-6) for bound in bounds)
        samples = audio.samples[opening * audio.rate // FRAMES_PER_SECOND :][: (closing - opening) * step]
        spans.append((first, last, opening))
        cepstra.append(_cepstra(samples, audio.rate))
    speech = [values[values[:, 0] > -_SPEECH_RANGE / DECIBELS_PER_C0] for values in cepstra]
    usual = np.sum([part.sum(axis=0) for part in speech], axis=0) / max(sum(map(len, speech)), 1)
    made = []
    for (first, last, opening), values, loud in zip(spans, cepstra, speech):
        start, (features, change) = opening / FRAMES_PER_SECOND, _features(values, loud, usual)
        mask = other[opening : opening + len(values)]
        made.append(Segment(start, found.parts[first:last], rough[first:last] - start, features, change, mask))
    return made


def _with_other_speech(found: Match, frame_seconds: float, seconds: float) -> tuple[FloatArray, BoolArray]:
    """The parts' rough times, given the untranscribed speech beside them; and which 10 ms frames hold such speech."""
    strays = np.flatnonzero(found.untranscribed)
    spikes = np.concatenate([[(part.first, part.last) for part in found.parts], np.column_stack([strays, strays + 1])])
    order, times = np.argsort(spikes[:, 0]), np.empty(spikes.shape)
    times[order] = rough_times(spikes[order] * frame_seconds, seconds)
    other = np.zeros(int(seconds * FRAMES_PER_SECOND) + 1, bool)
    for first, last in (times[len(found.parts) :] * FRAMES_PER_SECOND).round().astype(int):
        other[first:last] = True
    return times[: len(found.parts)], other


def _runs(rough: FloatArray) -> Iterator[tuple[int, int]]:
    """Ranges of words, parted by long pauses. Speech that has none is cut where its words are furthest apart."""
    gaps, first = rough[1:, 0] - rough[:-1, 1], 0
    while first < len(rough):
        last = max(int(np.searchsorted(rough[:, 1], rough[first, 0] + _LONGEST)), first + 1)
        inner = gaps[first:last]
        if (inner > 2 * _MARGIN).any():
            last = first + 1 + int((inner > 2 * _MARGIN).argmax())
        elif last < len(rough):
            last -= int(inner[len(inner) // 4 :][::-1].argmax())
        yield first, last
        first = last


def _cepstra(samples: AnyArray, rate: int) -> FloatArray:
    """Column 0 is relative to the loudest frame."""
    step = rate // FRAMES_PER_SECOND
    if len(samples) < 3 * step:
        return np.empty((0, _N_CEPSTRA))
    values = mfcc(levelled(samples, step), rate, _WINDOW_MS)[:, :_N_CEPSTRA] * _UNLIFTER
    values[:, 0] -= values[:, 0].max()
    return values


def _features(cepstra: FloatArray, speech: FloatArray, usual: FloatArray) -> tuple[AnyArray, AnyArray]:
    """The cepstra less the channel, beside their slopes; and how far they move at each edge of a frame."""
    channel = (speech.sum(axis=0) + _PRIOR_FRAMES * usual) / (len(speech) + _PRIOR_FRAMES)
    channel[0] = 0.0
    steps = np.diff(cepstra, axis=0, prepend=cepstra[:1], append=cepstra[-1:])
    features = np.hstack([cepstra - channel, steps[1:] + steps[:-1]])
    return features.astype(np.float32), np.linalg.norm(steps, axis=1).astype(np.float32)
