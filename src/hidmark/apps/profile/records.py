"""Reading files whose records end with a `//` line, and reading a source more than once."""

import contextlib
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Generic, TypeVar

from hidmark.errors import FormatError, HMMError
from hidmark.runtime.files import PathLike, is_stream, open_bytes

T = TypeVar("T")
_CHUNK = 1 << 18
_FILLER = re.compile(r"(?:[^\S\n]*(?:#(?! STOCKHOLM).*)?\n)+")
_END = re.compile(r"\n//.*")


@contextlib.contextmanager
def open_lines(path: PathLike) -> Iterator[IO[str]]:
    with open_bytes(path) as stream, decoded(stream) as text:
        yield text


@contextlib.contextmanager
def decoded(stream: IO[bytes]) -> Iterator[IO[str]]:
    """UTF-8 text. Old databases have other bytes in their descriptions, which are kept as escapes such as \\xb4."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace")
    try:
        yield text
    finally:
        text.detach()


def read_chunks(stream: IO[str]) -> Iterator[str]:
    """Runs of whole lines, with a line break before each line and none after the last."""
    while chunk := stream.read(_CHUNK) + stream.readline():
        yield "\n" + chunk.removesuffix("\n")


def split_records(seen: list[str], stream: IO[str], path: PathLike) -> Iterator[tuple[int, str]]:
    """Each record's first line number, and its text up to the line `//`. `seen` has been read from `stream`."""
    pieces, first = ["".join(seen).removesuffix("\n")], 1
    for chunk in read_chunks(stream):
        *ends, rest = _END.split(chunk)
        for end in ends:
            text = "".join([*pieces, end, "\n"])
            begin = _skip_filler(text)
            yield first + text.count("\n", 0, begin), text[begin:]
            pieces, first = [], first + text.count("\n")
        pieces.append(rest)
    text = "".join([*pieces, "\n"])
    if (begin := _skip_filler(text)) < len(text):
        first, last = first + text.count("\n", 0, begin), first + text.count("\n") - 1
        raise FormatError(f"{path} is cut short at line {last}: the record from line {first} has no closing //.")


def _skip_filler(text: str) -> int:
    """The length of the blank lines and comments that `text` begins with, as may stand between records."""
    found = _FILLER.match(text)
    return found.end() if found else 0


def first_line(lines: Iterator[str]) -> tuple[str, list[str]]:
    """The first line that is not blank or a comment, stripped; and all the lines that were read to find it."""
    seen = []
    for line in lines:
        seen.append(line)
        if not _skip_filler(line + "\n"):
            return line.strip(), seen
    return "", seen


def batches(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Runs of items, each ended by the item that takes its size to `limit`."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Replay(Generic[T]):
    """Iterates over `read()` any number of times. Up to `kept` items stay in memory; more are read afresh."""

    def __init__(self, read: Callable[[], Iterable[T]], source: object, kept: int) -> None:
        self._read, self._source, self._limit = read, source, kept
        self._kept: list[T] | None = None
        self._started = False

    def __iter__(self) -> Iterator[T]:
        if self._kept is not None:
            yield from self._kept
            return
        source = self._source
        is_path = isinstance(source, str | os.PathLike)
        is_read_once = is_stream(str(source)) if is_path else isinstance(source, Iterator)
        if self._started and is_read_once:
            raise HMMError("This many queries need several passes over the targets. Give those as a file, not a pipe.")
        self._started = True
        kept: list[T] | None = []
        for count, item in enumerate(self._read()):
            if kept is not None and count < self._limit:
                kept.append(item)
            else:
                kept = None
            yield item
        self._kept = kept
