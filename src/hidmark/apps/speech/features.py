"""From audio to normalised MFCCs with their first and second differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.speech.audio import HIGHEST_RATE, LOWEST_RATE, Audio
from hidmark.apps.speech.voicing import has_voice
from hidmark.arrays import AnyArray, BoolArray, FloatArray, check_shape, parameter, whole_number
from hidmark.errors import extra
from hidmark.values import Value, storable

# Stored models depend on every number here. To change one, add a field to Frontend whose default is the old value.
FRAMES_PER_SECOND = 100
N_CEPSTRA = 13
N_FEATURES = 3 * N_CEPSTRA
#: How many frames to each side the second differences draw on.
DELTA_REACH = 4
_BANDS = 23
DECIBELS_PER_C0 = 10 / math.log(10) / math.sqrt(_BANDS)
#: Noise is added this many dB below the loudest frame, so that digital silence and faint hiss look alike.
_NOISE_FLOOR = 60.0
#: Frames within this many dB of the loudest one nearby count as speech.
_SPEECH_RANGE = 25.0
#: How many frames to each side settle the level, the channel, and whether the sound is steady.
_LEVEL_REACH, _CHANNEL_REACH, _STEADY_REACH = 200, 400, 50
#: The training data's mean counts as this many frames, since a short word says little about its channel.
_PRIOR_FRAMES = 100.0
STEADY_DECIBELS = 6.0


class Frames(NamedTuple):
    """A recording, 100 frames a second."""

    values: AnyArray  # (T, N_FEATURES)
    steady: BoolArray  # (T,) where the level does not move, so that nobody is speaking
    may_be_speech: bool
    seconds: float


class Cepstra(NamedTuple):
    """MFCCs before the channel is removed. Column 0 is the level in dB, relative to the speech nearby."""

    values: FloatArray  # (T, N_CEPSTRA)
    swing: FloatArray  # (T,) how many dB the level moves around each frame
    voiced: bool
    seconds: float

    @property
    def loud(self) -> BoolArray:
        return self.values[:, 0] > -_SPEECH_RANGE


@storable("speech.frontend")
@dataclass(frozen=True, eq=False)
class Frontend(Value):
    """How features are made.

    Parameters
    ----------
    rate : audio is resampled to this
    mean : (N_CEPSTRA,) the mean of the training speech
    steady_decibels : a second of sound whose level moves less than this is not speech
    needs_voice : whether a recording with no pitch in it is taken to hold no words
    """

    rate: int
    mean: FloatArray
    steady_decibels: float = STEADY_DECIBELS
    needs_voice: bool = True

    def __post_init__(self) -> None:
        self.set_fields(rate=whole_number("rate", self.rate, LOWEST_RATE, HIGHEST_RATE))
        self.set_fields(mean=parameter("mean", self.mean, 1), steady_decibels=float(self.steady_decibels))
        check_shape("mean", self.mean, (N_CEPSTRA,), "the features")

    @classmethod
    def fitted(cls, rate: int, spoken: Sequence[Cepstra]) -> Self:
        mean = sum(part.values[part.loud].sum(axis=0) for part in spoken) / sum(part.loud.sum() for part in spoken)
        # Where the words themselves are steady or whispered, that is no sign of silence.
        swing = np.quantile([part.swing.max() for part in spoken], 0.1)
        voiced = np.mean([part.voiced for part in spoken])
        return cls(rate, np.asarray(mean), min(STEADY_DECIBELS, float(swing) / 2), bool(voiced >= 0.98))

    def frames(self, audio: Audio) -> Frames:
        return self.normalized(cepstra(audio, self.rate))

    def normalized(self, raw: Cepstra) -> Frames:
        """Take away the mean of the speech nearby, which is mostly the microphone's and the speaker's."""
        with extra("speech"):
            import kaldi_native_fbank as kaldi

        if not len(raw.values):
            return Frames(np.empty((0, N_FEATURES), np.float32), np.empty(0, bool), False, raw.seconds)
        # A clip that is trimmed to a short vowel is steady too. Digital silence has no swing at all.
        steady = raw.swing <= self.steady_decibels * (len(raw.values) >= _STEADY_REACH)
        speech, values = (raw.loud & ~steady)[:, None], raw.values - self.mean
        channel = _nearby_sum(values * speech, _CHANNEL_REACH) / (_nearby_sum(speech, _CHANNEL_REACH) + _PRIOR_FRAMES)
        values[:, 1:] -= channel[:, 1:]
        features = kaldi.compute_deltas(kaldi.DeltaOptions(), values.astype(np.float32))
        return Frames(features, steady, not steady.all() and (raw.voiced or not self.needs_voice), raw.seconds)


def cepstra(audio: Audio, rate: int, voiced: bool | None = None) -> Cepstra:
    """Giving `voiced`, where it is known, saves the time of finding out."""
    samples, step = audio.resampled(rate).samples, rate // FRAMES_PER_SECOND
    if len(samples) < 3 * step:
        return Cepstra(np.empty((0, N_CEPSTRA)), np.empty(0), False, audio.seconds)
    silent, samples = np.ptp(audio.samples) == 0, levelled(samples, step)
    values = mfcc(samples, rate)
    level = values[:, 0] * DECIBELS_PER_C0
    # The outermost frames are filled out with a mirror image, which makes a click of a steady hum.
    inner = level[np.clip(np.arange(len(level)), 1, len(level) - 2)]
    swing = _nearby_max(inner, _STEADY_REACH) + _nearby_max(-inner, _STEADY_REACH)
    # The bound keeps a rustle in a long pause from being raised to the level of speech.
    values[:, 0] = level - np.maximum(_nearby_max(level, _LEVEL_REACH), level.max() - _SPEECH_RANGE)
    voiced = has_voice(samples, rate) if voiced is None else voiced
    return Cepstra(values, swing * (not silent), voiced, audio.seconds)


def loudest_frame(samples: AnyArray, step: int) -> float:
    """The greatest standard deviation of `step` samples in a row."""
    return float(samples[: len(samples) // step * step].reshape(-1, step).std(axis=1).max())


def levelled(samples: AnyArray, step: int) -> AnyArray:
    """The samples at a fixed loudness, over a fixed floor of noise."""
    scaled = (samples - samples.mean()) / np.float32(loudest_frame(samples, step) or 1.0)
    return np.asarray(1000 * (scaled + np.resize(_noise(), len(samples)) * np.float32(10 ** (-_NOISE_FLOOR / 20))))


@cache
def _noise() -> AnyArray:
    # NumPy promises that this generator's stream will never change.
    return np.random.RandomState(0).standard_normal(1 << 15).astype(np.float32)


def mfcc(samples: AnyArray, rate: int, window_ms: float = 25.0) -> FloatArray:
    """Frame t is centred on the t-th hundredth of a second."""
    with extra("speech"):
        import kaldi_native_fbank as kaldi

    options = kaldi.MfccOptions()
    options.frame_opts.samp_freq, options.frame_opts.dither, options.frame_opts.snip_edges = rate, 0.0, False
    options.frame_opts.frame_length_ms = window_ms
    # Resamplers differ in what they leave of the top of the band.
    options.mel_opts.num_bins, options.mel_opts.low_freq, options.mel_opts.high_freq = _BANDS, 60, 0.46 * rate
    options.num_ceps, options.use_energy = N_CEPSTRA, False
    extractor = kaldi.OnlineMfcc(options)
    for first in range(0, len(samples), 10 * rate):
        extractor.accept_waveform(rate, samples[first : first + 10 * rate].data)
    extractor.input_finished()
    return np.array(list(map(extractor.get_frame, range(extractor.num_frames_ready))), np.float64)


def _nearby_sum(values: AnyArray, reach: int) -> FloatArray:
    """The sum of the rows within `reach` of each row."""
    running, rows = np.zeros((len(values) + 1, values.shape[1])), np.arange(len(values))
    np.cumsum(values, axis=0, out=running[1:])
    return running[np.minimum(rows + reach + 1, len(values))] - running[np.maximum(rows - reach, 0)]


def _nearby_max(values: FloatArray, reach: int) -> FloatArray:
    """The greatest value within `reach` of each one. Each pass doubles the distance covered."""
    if len(values) <= reach + 1:
        return np.full(len(values), values.max())
    result, covered = values.copy(), 0
    while covered < min(reach, len(values)):
        shift, before = min(covered + 1, reach - covered), result.copy()
        np.maximum(result[shift:], before[:-shift], out=result[shift:])
        np.maximum(result[:-shift], before[shift:], out=result[:-shift])
        covered += shift
    return result
