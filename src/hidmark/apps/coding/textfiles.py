"""Bits and soft values in text files, read a piece at a time as they arrive."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.errors import FormatError
from hidmark.runtime.files import PathLike, open_bytes, write_text

_PIECE = 1 << 20
_LONGEST_NUMBER = 1000
_RAW_HINT = " If the file is not UTF-8 text, name its --format."
_SPACES = " \t\r\n\xa0"
_SEPARATORS = _SPACES + ",;"
_WITHOUT_SEPARATORS = str.maketrans("", "", _SEPARATORS)
_NOT_A_BIT = re.compile(f"[^01{_SEPARATORS}]")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
#: What a file with decimal commas never has.
_COMMAS_SEPARATE = re.compile(r"\.|,\D|,\d+,")


def bits_in(path: PathLike) -> Iterator[AnyArray]:
    """0 and 1, with any spaces, line breaks, commas or semicolons among them."""
    for text, line in _pieces(path):
        bits = np.frombuffer(text.translate(_WITHOUT_SEPARATORS).encode(), np.uint8) - np.uint8(ord("0"))
        if bits.max(initial=0) > 1 and (found := _NOT_A_BIT.search(text)):
            hint = " To decode soft values, add --soft." if found[0] in "-+.23456789" else ""
            hint = _RAW_HINT if _is_binary(text) else hint
            raise FormatError(f"{_place(path, text, line, found.start())}: {found[0]!r} is not 0 or 1.{hint}")
        yield bits


def soft_values_in(path: PathLike) -> Iterator[FloatArray]:
    """Numbers with decimal points, parted by spaces, line breaks, commas or semicolons."""
    unfinished, commas_separate, first = "", False, True
    for piece, line in _pieces(path):
        text = unfinished + piece
        if first and re.search("(?<![^ \t\r\n,;])(0[01]|[01]{12})", text) and not _NOT_A_BIT.search(text):
            raise FormatError(f"{path} holds bits, not soft values. Leave out --soft.")
        if first and _numbers_its_lines(text):
            raise FormatError(f"{path} has row numbers in its first column. Save the soft values without them.")
        commas_separate, first = commas_separate or _COMMAS_SEPARATE.search(text) is not None, False
        end = max(map(text.rfind, _SEPARATORS if commas_separate else _SPACES + ";")) + 1 if piece else len(text)
        text, unfinished = text[:end], text[end:]
        if not commas_separate and (found := _DECIMAL_COMMA.search(text)):
            place = _place(path, text, line, found.start())
            raise FormatError(
                f"{place}: {found[0]} may be one number or two. Write decimal points, or part with spaces."
            )
        if len(unfinished) > _LONGEST_NUMBER:
            raise FormatError(f"{_place(path, text, line, end)}: {unfinished[:20]!r}... is not a number.{_RAW_HINT}")
        yield _numbers(text, path, line)


def _numbers_its_lines(text: str) -> bool:
    rows = [re.split(f"[{_SEPARATORS}]+", line.strip(), maxsplit=1) for line in text[:10_000].splitlines()[:8]]
    counters = [row[0] for row in rows if len(row) > 1]
    return any(counters == [str(first + k) for k in range(8)] for first in (0, 1))


def joined(pieces: Iterable[AnyArray], path: PathLike) -> AnyArray:
    parts = list(pieces)
    if not any(map(len, parts)):
        raise FormatError(f"{path} is empty.")
    return np.concatenate(parts)


def write_bits(pieces: Iterable[AnyArray], path: PathLike | None) -> None:
    """One line of 0 and 1. A reader at the other end of a pipe gets each piece at once."""
    with write_text(path) as stream:
        for bits in pieces:
            stream.write((bits + np.uint8(ord("0"))).tobytes().decode())
            stream.flush()
        stream.write("\n")


def ready_bytes(stream: IO[bytes], most: int) -> Iterator[bytes]:
    """Whatever a pipe has to give, without waiting for `most` bytes."""
    assert isinstance(stream, io.BufferedIOBase)
    while data := stream.read1(most):
        yield data


def _pieces(path: PathLike) -> Iterator[tuple[str, int]]:
    """Whatever text is ready, with the line on which it begins. The last piece, and no other, is empty."""
    decoder, line = codecs.getincrementaldecoder("utf-8-sig")("replace"), 1
    with open_bytes(path) as stream:
        for data in ready_bytes(stream, _PIECE):
            if text := decoder.decode(data):
                yield text, line
            line += text.count("\n")
    if text := decoder.decode(b"", final=True):
        yield text, line
    yield "", line


def _numbers(text: str, path: PathLike, line: int) -> FloatArray:
    spaced = text.replace(",", " ").replace(";", " ")
    try:
        return np.array(spaced.split(), np.float64)
    except ValueError:
        found = next(item for item in re.finditer(r"\S+", spaced) if not _is_number(item[0]))
        place, hint = _place(path, text, line, found.start()), _RAW_HINT * _is_binary(text)
        raise FormatError(f"{place}: {found[0][:40]!r} is not a number.{hint}") from None


def _is_binary(text: str) -> bool:
    return re.search("[\0-\10\ufffd]", text) is not None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _place(path: PathLike, text: str, line: int, index: int) -> str:
    return f"{path}, line {line + text.count(chr(10), 0, index)}"
