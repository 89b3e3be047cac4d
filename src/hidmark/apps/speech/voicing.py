"""Whether anybody speaks. Models ignore loudness, so to them a breath or a rustle alone looks like a word."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hidmark.apps.speech.audio import SPEECH_RATE, Audio
from hidmark.arrays import AnyArray

_PITCHES, _HARMONICS, _FIRST_FORMANT = (62, 400), (100, 2000), 1000  # Hz
_STEP_SECONDS = 0.01
#: A voice is at least this periodic for this many frames in a row. Hiss reaches about 0.17.
_PERIODIC, _RUN = 0.22, 4
#: A room's rumble is as periodic as a weak voice. So a frame must rise this many dB above the quietest one nearby,
#: unless it is this plainly periodic.
_RISE, _PLAINLY_PERIODIC = 6.0, 0.3
#: The loudest stretches are tried, each of this many frames.
_STRETCHES, _STRETCH = 24, 64
#: The seconds to each side of a word that show how quiet its surroundings are.
_SURROUNDINGS = 0.15


def has_voice(samples: AnyArray, rate: int) -> bool:
    step = round(rate * _STEP_SECONDS)
    window, size = np.hanning(_RUN * step).astype(np.float32), _STRETCH * step
    firsts = range(0, max(len(samples) - size // 2, 1), size)
    for first in sorted(firsts, key=lambda first: -samples[first : first + size].var())[:_STRETCHES]:
        last = first + size + 2 * len(window) if first < firsts[-1] else len(samples)
        if last - first >= 2 * len(window):
            frames = sliding_window_view(samples[first:last], len(window))[::step] * window
            if np.convolve(_periodicity(frames, rate), np.ones(_RUN) / _RUN).max() > _PERIODIC:
                return True
    return False


def has_voice_between(audio: Audio, start: float, end: float) -> bool:
    """For a word that stands between pauses. Times are in seconds."""
    first, last = (max(round(time * audio.rate), 0) for time in (start - _SURROUNDINGS, end + _SURROUNDINGS))
    samples = Audio(audio.samples[first:last], audio.rate).resampled(SPEECH_RATE).samples
    return bool(samples.any()) and has_voice((samples - samples.mean()) / np.abs(samples).max(), SPEECH_RATE)


def _periodicity(frames: AnyArray, rate: int) -> AnyArray:
    """The highest autocorrelation at any pitch. Magnitudes, not powers, keep one resonance from passing for a pitch."""
    size = frames.shape[1] * 8 // 5
    frequencies = np.fft.rfftfreq(size, 1 / rate)
    spectra = np.abs(np.fft.rfft(frames, size)) * ((frequencies > _HARMONICS[0]) & (frequencies < _HARMONICS[1]))
    correlation = np.fft.irfft(spectra)
    periodicity = correlation[:, rate // _PITCHES[1] : rate // _PITCHES[0]].max(axis=1) / (correlation[:, 0] + 1e-30)
    power = np.square(spectra[:, frequencies < _FIRST_FORMANT]).sum(axis=1)
    return np.asarray(periodicity * ((power > power.min() * 10 ** (_RISE / 10)) | (periodicity > _PLAINLY_PERIODIC)))
