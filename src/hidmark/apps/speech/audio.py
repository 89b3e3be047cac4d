"""Recordings: reading them, and bringing them to one channel at one rate."""

import io
import math
import os
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.errors import DataError, FormatError, extra
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike, open_bytes
from hidmark.runtime.threads import parallel_map

T = TypeVar("T")

#: Models hear the telephone band alone, so a recording at this rate or any higher one gives the same features.
SPEECH_RATE = 8_000
LONGEST_HOURS = 4
LOWEST_RATE, HIGHEST_RATE = 4_000, 768_000
#: How libsndfile's log gives the bytes that a WAV header promises, and those that follow.
_SHORTFALL = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
#: A program that writes to a pipe cannot know the length, and gives at least this. Others are a little out.
_UNKNOWN_BYTES, _SLACK_BYTES = 0x7FFF0000, 1024


class Audio(NamedTuple):
    """(samples,) or (samples, channels) values on any scale, and how many there are a second."""

    samples: AnyArray
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def resampled(self, rate: int) -> "Audio":
        if rate == self.rate or not len(self.samples):
            return Audio(self.samples, rate)
        from scipy.signal import resample_poly

        common = math.gcd(rate, self.rate)
        up, down = rate // common, self.rate // common
        # Padding with the mean keeps a constant offset from becoming a click at each end.
        return Audio(resample_poly(self.samples, up, down, window=_low_pass(max(up, down)), padtype="mean"), rate)


@lru_cache(maxsize=8)
def _low_pass(factor: int) -> AnyArray:
    """Designing the filter takes longer than applying it to a word."""
    from scipy.signal import firwin

    return np.asarray(firwin(20 * factor + 1, 1 / factor, window=("kaiser", 5.0)), np.float32)


#: A WAV or FLAC file, or a pair (samples, rate).
Recording: TypeAlias = PathLike | tuple[Any, int]


def name_of(recording: Recording, index: int = 0) -> str:
    return str(recording) if isinstance(recording, str | os.PathLike) else f"Recording {index}"


def read_audio(recording: Recording, name: str | None = None) -> Audio:
    """The recording as one channel of float32. A file may be gzipped, and `-` is standard input."""
    name = name or name_of(recording)
    if isinstance(recording, str | os.PathLike):
        recording = _decode(recording)
    if not isinstance(recording, tuple | list) or len(recording) != 2 or not isinstance(recording[1], Real):
        raise DataError(f"{name} must be the path of an audio file, or a pair (samples, rate).")
    samples, rate = np.asarray(recording[0]), float(recording[1])
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or samples.shape[1:] > (max(len(samples), 2),):
        raise DataError(f"{name} must be numbers of shape (samples,) or (samples, channels), not {samples.shape}.")
    _check_size(name, len(samples), rate)
    if not np.isfinite(samples).all():
        raise DataError(f"{name} has samples that are NaN or infinite.")
    if rate < SPEECH_RATE:
        warnings.warn(f"{name} has a rate below {SPEECH_RATE} Hz, which loses part of speech.", stacklevel=2)
    return Audio(_one_channel(samples.astype(np.float32, copy=False)), int(rate))


def map_recordings(function: Callable[[Audio, int], T], recordings: Sequence[Recording], description: str) -> list[T]:
    """`function(audio, index)` of each recording, on all threads. The audio is let go as soon as it is used."""
    recordings = _listed(recordings)

    def apply(index: int) -> T:
        result = function(read_audio(recordings[index], name_of(recordings[index], index)), index)
        advance(1)
        return result

    with progress.task(description, len(recordings)) as advance:
        return parallel_map(apply, range(len(recordings)))


def paired(recordings: Sequence[Recording], texts: Sequence[str]) -> tuple[list[Recording], list[str]]:
    recordings, texts = _listed(recordings), _listed(texts)
    if len(recordings) != len(texts) or not texts:
        raise DataError(f"There are {len(recordings)} recordings and {len(texts)} transcripts, but each needs one.")
    return recordings, texts


def _listed(items: Any) -> list[Any]:
    if isinstance(items, str | os.PathLike | Audio):
        raise DataError("This takes lists of recordings and of transcripts. Put a single one in a list.")
    return list(items)


def _decode(path: PathLike) -> tuple[AnyArray, int]:
    with extra("speech"):
        import soundfile

    with open_bytes(path) as stream:
        content = io.BytesIO(stream.read())
    try:
        with soundfile.SoundFile(content) as sound:
            sizes = _SHORTFALL.search(sound.extra_info)
            if sizes and int(sizes[2]) + _SLACK_BYTES < int(sizes[1]) < _UNKNOWN_BYTES:
                raise FormatError(f"{path} is cut short: it has {sizes[2]} of its {sizes[1]} bytes of audio.")
            _check_size(str(path), sound.frames, sound.samplerate)
            return sound.read(dtype="float32"), sound.samplerate
    except soundfile.LibsndfileError as error:
        raise FormatError(f"{path} cannot be read as audio: {error.error_string} Save it as WAV or FLAC.") from None


def _check_size(name: str, n_samples: int, rate: float) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE or rate % 1:
        raise DataError(
            f"{name} has a rate of {rate:g} Hz, not a whole number from {LOWEST_RATE:,} to {HIGHEST_RATE:,}."
        )
    if n_samples > LONGEST_HOURS * 3600 * rate:
        raise DataError(f"{name} lasts more than {LONGEST_HOURS} hours, which is the limit. Cut it into parts.")


def _one_channel(samples: AnyArray) -> AnyArray:
    """The mean of the channels. One that is wired in opposite phase is turned over, lest it cancel the others."""
    if samples.ndim == 1:
        return samples
    products = samples.T @ samples
    signs = np.where(products[products.diagonal().argmax()] < 0, -1, 1)
    return np.asarray(samples @ (signs / len(signs)).astype(np.float32))
