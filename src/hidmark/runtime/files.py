"""Opening users' files: `-` is a standard stream, input may be gzipped, and output is written atomically."""

import contextlib
import gzip
import io
import os
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

from hidmark.errors import FormatError

PathLike: TypeAlias = str | os.PathLike[str]
GZIP_MAGIC = b"\x1f\x8b"


@contextlib.contextmanager
def open_bytes(path: PathLike) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        stream: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(open(path, "rb"))
        if not hasattr(stream, "peek"):
            stream = io.BufferedReader(stream)
        try:
            if stream.peek(2)[:2] == GZIP_MAGIC:
                stream = stack.enter_context(gzip.open(stream))
            yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise FormatError(f"{path} is cut short or damaged: {error}.") from None


@contextlib.contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """UTF-8 text, with or without a byte-order mark, and with any line ending."""
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        try:
            yield text
        except UnicodeDecodeError:
            raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
        finally:
            text.detach()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path` only once it is whole and on disk."""
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a device or a pipe cannot be replaced
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        draft.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with open(draft, "r+b") as written:
            os.fsync(written.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def write_text(path: PathLike | None) -> Iterator[IO[str]]:
    """A UTF-8 stream to `path` (gzipped if it ends in .gz), or standard output for None and `-`."""
    if path is None or str(path) == "-":
        yield sys.stdout
        return
    opener: Any = gzip.open if str(path).endswith(".gz") else open
    with replacing(path) as draft, opener(draft, "wt", encoding="utf-8", newline="") as stream:
        yield stream


@contextlib.contextmanager
def new_array_file(path: PathLike, shape: tuple[int, ...]) -> Iterator[Any]:
    """A memory-mapped float64 array that becomes the .npy file `path` once it has been filled."""
    from numpy.lib.format import open_memmap

    with replacing(path) as draft:
        array = open_memmap(draft, "w+", "float64", shape)
        if hasattr(os, "posix_fallocate"):
            # A full disk must be an error now: on a write to mapped memory it would kill the process.
            with open(draft, "r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        yield array
        array.flush()
