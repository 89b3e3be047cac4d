"""Opening users' files: `-` is a standard stream, input may be gzipped, and output is written atomically."""

import contextlib
import errno
import gzip
import io
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from hidmark.errors import FormatError, ModelError

if TYPE_CHECKING:
    import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]
GZIP_MAGIC = b"\x1f\x8b"
_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_BINARY_ENDING = re.compile(r"\.(xls[xmb]?|ods|parquet|pq|feather|arrow|np[yz]|zip|bz2|xz|zst)(\.gz)?$", re.IGNORECASE)
_RENAMES_MAPPED_FILES = os.name != "nt"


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
def open_text(
    path: PathLike, encoding: str = "utf-8-sig", advice: str = "Save it as UTF-8."
) -> Iterator[io.TextIOWrapper]:
    """Text with any line ending: by default UTF-8, with or without a byte-order mark."""
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding=encoding)
        try:
            yield text
        except UnicodeError:
            raise FormatError(f"{path} is not {encoding.removesuffix('-sig').upper()} text. {advice}") from None
        finally:
            text.detach()


@contextlib.contextmanager
def blaming_space_on(path: PathLike) -> Iterator[None]:
    """A write to a full disk fails without a file's name. Give it this one."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_SPACE and error.filename is None:
            error.filename = os.fspath(path)
        raise


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path` only once it is whole and on disk."""
    with blaming_space_on(path):
        if Path(path).exists() and not Path(path).is_file():
            yield Path(path)  # a device or a pipe cannot be replaced
            return
        target = Path(path).resolve()
        draft = target.with_name(f".{uuid.uuid4().hex[:12]}{target.suffix}")
        try:
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with open(draft, "r+b") as written:
                os.fsync(written.fileno())
            os.replace(draft, target)
        except OSError as error:
            if str(error.filename) == str(draft):
                raise OSError(error.errno, error.strerror, os.fspath(path)) from None
            raise
        finally:
            with contextlib.suppress(OSError):
                draft.unlink()


def check_ending(path: PathLike | None, parquet: bool = False) -> None:
    """Refuse an output whose name promises a format that it would not have. It is text, or Parquet if allowed."""
    found = _BINARY_ENDING.search(str(path))
    if found and not (parquet and is_parquet_name(path)):
        raise FormatError(
            f"{path}: this output cannot be written as {found[0]}. Give it another ending, such as .csv for a table."
        )


def is_parquet_name(path: PathLike | None) -> bool:
    return str(path).lower().endswith((".parquet", ".pq"))


def picture_format(path: PathLike) -> str:
    if (kind := Path(path).suffix[1:].lower()) not in ("png", "svg", "pdf"):
        raise ModelError(f"The plot's name, {str(path)!r}, must end in .png, .svg or .pdf.")
    return kind


def is_stream(path: PathLike) -> bool:
    """Whether `path` is `-`, a pipe or a device: something that can be read only once, and cannot be replaced."""
    return str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path))


@contextlib.contextmanager
def write_text(path: PathLike | None, live: bool = False) -> Iterator[IO[str]]:
    """A UTF-8 stream to `path` (gzipped if it ends in .gz), or standard output for None and `-`.

    A `live` file is written in place, so that it can be followed, and keeps what it has when the writer is stopped.
    """
    if path is None or str(path) == "-":
        yield sys.stdout
        return
    check_ending(path)
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    with (
        blaming_space_on(path),
        contextlib.nullcontext(path) if live else replacing(path) as target,
        opener(target, "wt", encoding="utf-8", newline="") as stream,
    ):
        yield stream


@contextlib.contextmanager
def new_array_file(path: PathLike, shape: tuple[int, ...]) -> Iterator["np.memmap"]:
    """A memory-mapped float64 array that becomes the .npy file `path` once it has been filled.

    The array must not be used after the `with` block: open the file again.
    """
    from numpy.lib.format import open_memmap

    with replacing(path) as draft:
        array = open_memmap(draft, "w+", "float64", shape)
        if hasattr(os, "posix_fallocate"):
            # A full disk must be an error now: on a write to mapped memory it would kill the process.
            with open(draft, "r+b") as file:
                os.posix_fallocate(file.fileno(), 0, draft.stat().st_size)
        yield array
        array.flush()
        if not _RENAMES_MAPPED_FILES:
            array.base.close()  # type: ignore[union-attr]
