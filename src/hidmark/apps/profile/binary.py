"""HMMER3's binary format for profiles (.h3m): versions 3/b to 3/f are read, and 3/f is written."""

import io
import mmap
import os
import struct
from collections.abc import Iterator
from typing import IO, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.profile.alphabets import AMINO, DNA, RNA, Alphabet
from hidmark.apps.profile.model import CUTOFFS, MAX_NODES, STATISTICS, Profile
from hidmark.arrays import AnyArray
from hidmark.errors import FormatError, ModelError
from hidmark.runtime.files import PathLike

Bytes: TypeAlias = bytes | mmap.mmap

MAGIC = b"\xba\xed\xed\xe8"
_VERSIONS = {bytes([first]) + MAGIC[1:]: version for first, version in zip(b"\xb7\xb8\xb9\xb0\xba", "bcdef")}
ALPHABETS = {1: RNA, 2: DNA, 3: AMINO}
#: Stands for a cutoff or a statistic that a profile lacks.
UNSET = -99999.0
#: The bit that says that a record has each part. Labels are in the file's order.
_LABEL_BITS = {"RF": 2, "MM": 17, "CONS": 16, "CS": 3, "CA": 13}
_BITS = _LABEL_BITS | {
    "DESC": 1,
    "STATS": 7,
    "MAP": 8,
    "ACC": 9,
    "GA": 10,
    "TC": 11,
    "NC": 12,
    "COMPO": 14,
    "CKSUM": 15,
}


def is_binary(stream: IO[bytes]) -> bool:
    """For a stream from `open_bytes`, which is left where it is."""
    return cast(io.BufferedReader, stream).peek(4)[:4] in _VERSIONS


def map_file(path: PathLike) -> Bytes:
    """The file's bytes, each page read when it is first used."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.fstat(file.fileno()).st_size else b""


class Cursor:
    """Reads little-endian values in turn, and never past the end."""

    def __init__(self, data: Bytes, path: PathLike, offset: int = 0) -> None:
        self.data, self.path, self.offset = data, path, offset

    def fault(self, problem: str) -> FormatError:
        return FormatError(f"{self.path} is cut short, damaged or not a file of HMMER3's: {problem}.")

    def skip(self, size: int) -> int:
        """Move on by `size` bytes, and return where they start."""
        start, self.offset = self.offset, self.offset + size
        if not 0 <= start <= self.offset <= len(self.data):
            raise self.fault(f"it has {len(self.data):,} bytes, but {size:,} are called for at byte {start:,}")
        return start

    def take(self, size: int) -> bytes:
        return self.data[self.skip(size) : self.offset]

    def integers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from("<" + layout, self.data, self.skip(4 * len(layout)))

    def floats(self, count: int) -> tuple[float, ...]:
        return struct.unpack_from(f"<{count}f", self.data, self.skip(4 * count))

    def array(self, dtype: str, rows: int, columns: int) -> AnyArray:
        """Four-byte numbers, which are not copied."""
        return np.ndarray((rows, columns), dtype, self.data, self.skip(4 * rows * columns))

    def text(self) -> str:
        return self.take(self.integers("i")[0]).rstrip(b"\0").decode(errors="backslashreplace")

    def shape(self) -> tuple[int, Alphabet]:
        """A profile's nodes and alphabet."""
        nodes, kind = self.integers("ii")
        if not 0 < nodes <= MAX_NODES or kind not in ALPHABETS:
            raise self.fault(f"byte {self.offset - 8:,} gives a profile {nodes:,} nodes and alphabet {kind}")
        return nodes, ALPHABETS[kind]


class Stored:
    """One record. Its arrays stay in the file until `profile` is called."""

    def __init__(self, cursor: Cursor) -> None:
        self._path, self._offset = cursor.path, cursor.offset
        version = _VERSIONS.get(cursor.take(4))
        if version is None:
            raise cursor.fault(f"no profile begins at byte {self._offset:,}")
        (flags,) = cursor.integers("i")
        has = {part for part, bit in _BITS.items() if flags >> bit & 1}
        nodes, self.residues = cursor.shape()
        self.match = cursor.array("<f4", nodes, self.residues.size)
        self._arrays = cursor.array("<f4", nodes + 1, self.residues.size), cursor.array("<f4", nodes + 1, 7)
        self.name = cursor.text()
        self._texts = [cursor.text() if part in has else "" for part in ("ACC", "DESC")]
        self._labels = {part: cursor.take(nodes + 2)[1:-1] for part in _LABEL_BITS if part in has}
        commands, (count,), (effective,) = cursor.text(), cursor.integers("i"), cursor.floats(1)
        self._longest = cursor.integers("i")[0] if version > "b" else -1
        date = cursor.text()
        self._map = cursor.array("<i4", 1, nodes + 1)[0, 1:] if "MAP" in has else None
        (checksum,), numbers = cursor.integers("I"), cursor.floats(12)
        pairs = list(zip(numbers[::2], numbers[1::2]))
        self.statistics = dict(zip(STATISTICS, pairs)) if "STATS" in has else {}
        self._cutoffs = {name: pair for name, pair in zip(CUTOFFS, pairs[3:]) if name in has}
        self._composition = cursor.array("<f4", 1, self.residues.size)[0] if "COMPO" in has else None
        self._notes = [("DATE", date), *(("COM", f"[{n}] {line}") for n, line in enumerate(commands.splitlines(), 1))]
        self._notes += [("NSEQ", str(count))] * (count > 0) + [("EFFN", f"{effective:f}")] * (effective > 0)
        self._notes += [("CKSUM", str(checksum))] * ("CKSUM" in has)

    def __len__(self) -> int:
        return len(self.match)

    def profile(self) -> Profile:
        columns = {name: tuple(labels.decode("latin-1")) for name, labels in self._labels.items() if name != "CA"}
        if self._map is not None:
            columns["MAP"] = tuple(map(str, self._map.tolist()))
        cutoffs = {name: _as_typed(*pair) for name, pair in self._cutoffs.items()}
        try:
            with np.errstate(invalid="ignore"):  # a damaged float may be a signalling NaN
                return Profile(
                    "".join(self.name.split()[:1]),
                    self.residues.name,
                    self.match,
                    *self._arrays,
                    statistics=self.statistics,
                    accession=self._texts[0],
                    description=self._texts[1],
                    cutoffs=cutoffs,
                    composition=self._composition,
                    max_length=self._longest if self._longest > 0 else None,
                    columns=columns,
                    notes=tuple(note for note in self._notes if note[1]),
                )
        except ModelError as error:
            raise FormatError(f"{self._path}, in the profile from byte {self._offset:,}: {error}") from None


def _as_typed(sequence: float, domain: float) -> tuple[float, float]:
    """Cutoffs without the digits that float32 added. A DNA family has one, for both."""
    return round(sequence, 4), round(sequence if domain == UNSET else domain, 4)


def read_stored(data: Bytes, path: PathLike) -> Iterator[Stored]:
    cursor = Cursor(data, path)
    yield Stored(cursor)
    while cursor.offset < len(data):
        yield Stored(cursor)


def alphabet_number(alphabet: Alphabet) -> int:
    return next(number for number, known in ALPHABETS.items() if known is alphabet)


def floats(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f4").tobytes()


def label_bytes(profile: Profile, name: str) -> bytes:
    """One character for each node, between a space and a zero."""
    labels = profile.consensus if name == "CONS" else "".join(label[0] for label in profile.columns[name])
    return b" " + labels.encode("latin-1", "replace") + b"\0"


def statistics_bytes(profile: Profile) -> bytes:
    return floats([profile.statistics.get(name, (UNSET, UNSET)) for name in STATISTICS])


def cutoff_bytes(profile: Profile) -> bytes:
    return floats([profile.cutoffs.get(name, (UNSET, UNSET)) for name in CUTOFFS])


def _text_bytes(text: str) -> bytes:
    encoded = text.encode() + b"\0" if text else b""
    return struct.pack("<i", len(encoded)) + encoded


def record_bytes(profile: Profile) -> bytes:
    """The profile as one record of a .h3m file."""
    notes = dict(profile.notes)
    optional: dict[str, object] = {"ACC": profile.accession, "DESC": profile.description, "CKSUM": notes.get("CKSUM")}
    optional |= {"STATS": len(profile.statistics) == len(STATISTICS), "COMPO": profile.composition is not None}
    has = {"CONS", *profile.columns, *profile.cutoffs, *(part for part, present in optional.items() if present)}
    flags = sum(1 << bit for part, bit in _BITS.items() if part in has)
    commands = "\n".join(text.split(None, 1)[-1] for tag, text in profile.notes if tag == "COM" and text)
    try:
        counts = struct.pack("<ifi", int(notes.get("NSEQ", -1)), float(notes.get("EFFN", -1)), profile.max_length or -1)
        alignment = np.array([0, *map(int, profile.columns["MAP"])] if "MAP" in has else [], "<i4").tobytes()
        checksum = struct.pack("<I", int(notes.get("CKSUM", 0)))
    except (ValueError, OverflowError, struct.error) as error:
        raise ModelError(
            f"The NSEQ, EFFN, MAXL, CKSUM or MAP of {profile.name} is not a valid number: {error}."
        ) from None
    parts = [MAGIC, struct.pack("<3i", flags, len(profile), alphabet_number(profile.residues))]
    parts += map(floats, (profile.match, profile.insert, profile.transitions))
    parts += map(_text_bytes, filter(None, (profile.name, profile.accession, profile.description)))
    parts += [label_bytes(profile, name) for name in _LABEL_BITS if name in has]
    parts += [_text_bytes(commands), counts, _text_bytes(notes.get("DATE", "")), alignment, checksum]
    parts += [
        statistics_bytes(profile),
        cutoff_bytes(profile),
        floats([] if profile.composition is None else profile.composition),
    ]
    return b"".join(parts)
