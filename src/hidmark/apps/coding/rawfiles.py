"""Bits and soft values as radios store them, with no header, read and written a piece at a time."""

import gzip
import io
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np

from hidmark.apps.coding.code import ConvolutionalCode
from hidmark.apps.coding.textfiles import ready_bytes
from hidmark.arrays import AnyArray
from hidmark.errors import FormatError, argument
from hidmark.runtime.files import PathLike, open_bytes, replacing

_PIECE = 1 << 22
_TYPES = {"packed": "u1", "unpacked": "u1", "int8": "i1", "float32": "<f4"}
_TEXT_OF_NUMBERS = re.compile(rb"(\xef\xbb\xbf)?[-+.,;\deE\s]{12,}")


def values_in(path: PathLike, format: str, coded: bool = True) -> Iterator[AnyArray]:
    """The bits of a packed or unpacked file, or the soft values of an int8 or float32 one.

    A packed byte's highest bit comes first. Unless the file is `coded`, it is a message, which may well be text.
    """
    dtype, done, unfinished = np.dtype(_TYPES[format]), 0, b""
    for piece in _pieces(path):
        if coded and not done:
            _check_opening(piece[:1000], path, format)
        data = unfinished + piece
        values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        if format == "unpacked" and values.max(initial=0) > 1:
            place = int((values > 1).argmax())
            raise FormatError(f"{path}: byte {done + place:,} is {values[place]}, but an unpacked bit is 0 or 1.")
        done, unfinished = done + values.nbytes, data[values.nbytes :]
        yield np.unpackbits(values) if format == "packed" else values
    if unfinished:
        raise FormatError(f"{path} has {done + len(unfinished):,} bytes, but a {format} value takes {dtype.itemsize}.")


def _check_opening(data: bytes, path: PathLike, format: str) -> None:
    """Any bytes decode to something, so a file of another kind must be known by its look."""
    if _TEXT_OF_NUMBERS.fullmatch(data):
        raise FormatError(f"{path} holds text, and not {format} values. Leave out {argument('format')}.")
    if data.startswith(np.lib.format.MAGIC_PREFIX):
        raise FormatError(f"{path} is a .npy file, with a header. Write the bare values, as NumPy's tofile does.")
    if format == "float32" and _is_another_float(np.frombuffer(data, "<u4", len(data) // 4)):
        raise FormatError(f"{path} seems to hold float64 or big-endian values. Save them as little-endian float32.")


def _is_another_float(words: AnyArray) -> bool:
    """Digits that are read as exponents lie far out on both sides, as no fade or outlier does."""
    if len(words) < 32:
        return False
    if np.isin(np.frombuffer(words, "<f8", len(words) // 2), (-1, 1)).all():
        return True  # symbols with no noise have no digits
    exponents = (words >> 23 & 0xFF).astype(np.int64)
    exponents = exponents[(exponents > 0) & (exponents < 0xFF)]  # not erasures, nor certain bits
    offsets = exponents - np.median(exponents) if len(exponents) else exponents
    return bool(16 * min(np.count_nonzero(offsets > 40), np.count_nonzero(offsets < -40)) > len(words))


def without_padding(
    pieces: Iterable[AnyArray], code: ConvolutionalCode, tail: bool, message_bits: int | None
) -> Iterator[AnyArray]:
    """Packed coded bits, less those that only fill the last byte. The message is whole bytes, unless stated."""
    last, total = np.empty(0, np.uint8), 0
    for bits in pieces:
        bits, total = np.concatenate([last, bits]), total + len(bits)
        yield bits[:-8]
        last = bits[-8:]
    longest = max(code.message_length(total, tail), 0)
    sent = code.coded_length(longest // 8 * 8 if message_bits is None else message_bits, tail)
    if not total - 8 < sent <= total and message_bits is None and not tail:
        sent = code.coded_length(longest, tail)  # a recording may stop anywhere
    if total and not total - 8 < sent <= total:
        message = "whole bytes" if message_bits is None else f"{message_bits:,} bits"
        raise FormatError(
            f"There are {total // 8:,} coded bytes, which this code never sends for a message of {message}. "
            f"Check the code, or give the message's length with {argument('bits')}."
        )
    yield last[: len(last) - (total - sent)]


def write_raw(pieces: Iterable[AnyArray], path: PathLike | None, format: str) -> None:
    """Write bits. As int8 or float32, 0 is sent as 1 and 1 as -1. A reader of a pipe gets each piece at once."""
    is_signed = format in ("int8", "float32")
    with _created(path) as stream:
        for values in _packed(pieces) if format == "packed" else pieces:
            stream.write((1 - 2 * values.astype(_TYPES[format], copy=False) if is_signed else values).tobytes())
            stream.flush()


@contextmanager
def _created(path: PathLike | None) -> Iterator[IO[bytes] | io.BufferedIOBase]:
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
        return
    with replacing(path) as draft, gzip.open(draft, "wb") if str(path).endswith(".gz") else open(draft, "wb") as stream:
        yield stream


def _packed(pieces: Iterable[AnyArray]) -> Iterator[AnyArray]:
    unfinished = np.empty(0, np.uint8)
    for piece in pieces:
        bits, unfinished = np.split(np.concatenate([unfinished, piece]), [(len(unfinished) + len(piece)) // 8 * 8])
        yield np.packbits(bits)
    yield np.packbits(unfinished)


def _pieces(path: PathLike) -> Iterator[bytes]:
    """Any bytes may begin a raw file, so only its name tells that it is gzipped."""
    if str(path) == "-":
        yield from ready_bytes(sys.stdin.buffer, _PIECE)
        return
    with open_bytes(path) if str(path).endswith(".gz") else open(path, "rb") as stream:
        yield from ready_bytes(stream, _PIECE)
