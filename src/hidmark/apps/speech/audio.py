"""Recordings: reading them, and bringing them to one channel at one rate."""

import io
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count, pairwise, takewhile
from numbers import Real
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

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
#: The length that libsndfile gives a file whose header has none.
_UNKNOWN_FRAMES = 2**63 - 1
_BLOCK_SECONDS = 30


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


#: An audio file, or a pair (samples, rate).
Recording: TypeAlias = PathLike | tuple[ArrayLike, int]


def name_of(recording: Recording, index: int = 0) -> str:
    return str(recording) if isinstance(recording, str | os.PathLike) else f"Recording {index}"


def read_audio(recording: Recording, name: str | None = None, rate: int | None = None) -> Audio:
    """The recording as one channel of float32, at its own rate or at `rate`.

    A file may be gzipped, and `-` is standard input. It is resampled as it is read, so only the result is held whole.
    """
    name = name or name_of(recording)
    if isinstance(recording, str | os.PathLike):
        return _decode(recording, name, rate)
    if not isinstance(recording, tuple | list) or len(recording) != 2 or not isinstance(recording[1], Real):
        raise DataError(f"{name} must be the path of an audio file, or a pair (samples, rate).")
    samples, own_rate = np.asarray(recording[0]), float(recording[1])
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or samples.shape[1:] > (max(len(samples), 2),):
        raise DataError(f"{name} must be numbers of shape (samples,) or (samples, channels), not {samples.shape}.")
    _check_rate(name, own_rate)
    size = _BLOCK_SECONDS * int(own_rate)
    blocks = (samples[first : first + size].astype(np.float32) for first in range(0, len(samples), size))
    return _assembled(blocks, name, int(own_rate), rate)


def map_recordings(function: Callable[[Audio, int], T], recordings: Sequence[Recording], description: str) -> list[T]:
    """`function(audio, index)` of each recording, on all threads. The audio is let go as soon as it is used."""
    recordings = listed(recordings)

    def apply(index: int) -> T:
        result = function(read_audio(recordings[index], name_of(recordings[index], index)), index)
        advance(1)
        return result

    with progress.task(description, len(recordings)) as advance:
        return parallel_map(apply, range(len(recordings)))


def paired(recordings: Sequence[Recording], texts: Sequence[str]) -> tuple[list[Recording], list[str]]:
    recordings, texts = listed(recordings), listed(texts)
    if len(recordings) != len(texts) or not texts:
        raise DataError(f"There are {len(recordings)} recordings and {len(texts)} transcripts, but each needs one.")
    return recordings, texts


def listed(items: Iterable[T]) -> list[T]:
    if isinstance(items, str | os.PathLike | Audio):
        raise DataError("This takes lists of recordings and of transcripts. Put a single one in a list.")
    return list(items)


def _decode(path: PathLike, name: str, rate: int | None) -> Audio:
    with extra("speech"):
        import soundfile

    class Forward(soundfile.SoundFile):
        """soundfile seeks after each read unless it cannot, which fails in a FLAC file of unknown length."""

        def seekable(self) -> bool:
            return False

    with open_bytes(path) as stream:
        source = stream if isinstance(stream, io.BufferedReader) and stream.seekable() else io.BytesIO(stream.read())
        try:
            with Forward(source, "r") as sound:
                sizes = _SHORTFALL.search(sound.extra_info)
                if sizes and int(sizes[2]) + _SLACK_BYTES < int(sizes[1]) < _UNKNOWN_BYTES:
                    raise FormatError(f"{path} is cut short: it has {sizes[2]} of its {sizes[1]} bytes of audio.")
                _check_rate(name, sound.samplerate)
                _check_length(name, sound.frames % _UNKNOWN_FRAMES, sound.samplerate)
                size = min(_BLOCK_SECONDS * sound.samplerate, sound.frames)
                blocks = takewhile(len, (sound.read(size, "float32") for _ in count()))
                return _assembled(blocks, name, sound.samplerate, rate)
        except soundfile.LibsndfileError as error:
            advice = "Save it as WAV, FLAC, MP3 or Ogg."
            raise FormatError(f"{path} cannot be read as audio: {error.error_string} {advice}") from None


def _assembled(blocks: Iterable[AnyArray], name: str, own_rate: int, rate: int | None) -> Audio:
    blocks = _checked(blocks, name, own_rate)
    parts = list(blocks if rate in (None, own_rate) else _resampled(blocks, own_rate, rate or own_rate))
    if parts and parts[0].ndim == 2:
        weights = _channel_weights(np.sum([part.T @ part for part in parts], axis=0))
        for k, part in enumerate(parts):
            parts[k] = part @ weights
    return Audio(np.concatenate([np.empty(0, np.float32), *parts]), rate or own_rate)


def _checked(blocks: Iterable[AnyArray], name: str, rate: int) -> Iterator[AnyArray]:
    n_samples = 0
    for block in blocks:
        _check_length(name, n_samples := n_samples + len(block), rate)
        if not np.isfinite(block).all():
            raise DataError(f"{name} has samples that are NaN or infinite.")
        yield block


def _resampled(blocks: Iterable[AnyArray], old: int, new: int) -> Iterator[AnyArray]:
    """Each block, of whole seconds, is resampled along with a second of its neighbours, so that no seam shows."""
    before: list[AnyArray] = []
    for block, following in pairwise(chain(blocks, [np.empty(0)])):
        padded = np.concatenate([*before, block, *([following[:old]] if len(following) else [])])
        yield Audio(padded, old).resampled(new).samples[new * len(before) :][: len(block) * new // old]
        before = [block[-old:]]


def _check_rate(name: str, rate: float) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE or rate % 1:
        raise DataError(
            f"{name} has a rate of {rate:g} Hz, not a whole number from {LOWEST_RATE:,} to {HIGHEST_RATE:,}."
        )
    if rate < SPEECH_RATE:
        warnings.warn(f"{name} has a rate below {SPEECH_RATE} Hz, which loses part of speech.", stacklevel=3)


def _check_length(name: str, n_samples: int, rate: int) -> None:
    if n_samples > LONGEST_HOURS * 3600 * rate:
        raise DataError(f"{name} lasts more than {LONGEST_HOURS} hours, which is the limit. Cut it into parts.")


def _channel_weights(products: AnyArray) -> AnyArray:
    """Weights for the mean of the channels. One wired in opposite phase is turned over, lest it cancel others."""
    signs = np.where(products[products.diagonal().argmax()] < 0, -1, 1)
    return (signs / len(signs)).astype(np.float32)
