"""Reading a pressed library: the first filter's bytes from .h3f, and whole profiles from .h3m as they are needed."""

import os
import struct
import warnings

import numpy as np

from hidmark.apps.profile.alphabets import AMINO
from hidmark.apps.profile.binary import ALPHABETS, Cursor, Stored, map_file
from hidmark.apps.profile.hmmfile import read_profiles
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.packing import ByteCosts
from hidmark.arrays import AnyArray
from hidmark.errors import FormatError
from hidmark.runtime.files import PathLike

SUFFIXES = (".h3m", ".h3i", ".h3f", ".h3p")
FILTER_MAGIC, REST_MAGIC, INDEX_MAGIC = b"\xf3\xe6\xe6\xb3", b"\xf3\xf0\xe6\xb3", b"\xd3\xd3\xc9\xb3"
#: HMMER's vectors have this many bytes. Its signed scores repeat this many vectors after the last stripe.
VECTOR_BYTES, REPEATED_VECTORS = 16, 17
#: A filter record: its opening, then a name, limits, the scores twice, and its closing.
OPENING, LIMITS, CLOSING = struct.Struct("<4s3i"), struct.Struct("<i3Bf2B"), struct.Struct("<6f3q20f4s")
#: Magic, flags, the size of an offset; numbers of files, names and accessions; 3 text and 3 record sizes; 3 offsets.
INDEX_HEADER = struct.Struct(">4s2IH2Q6I3Q")
_CLOSING_FIELDS = np.dtype([("statistics", "<f4", 6), ("offsets", "<i8", 3)])


def count_vectors(nodes: int, lanes: int) -> int:
    return max(2, -(-nodes // lanes))


def pressed_source(path: PathLike) -> "Pressed | PathLike":
    """What to read for the library `path`: its pressed files if they are whole and current; else a file."""
    present = [name for name in (f"{path}{suffix}" for suffix in SUFFIXES) if os.path.isfile(name)]
    binary, has_text = f"{path}.h3m", os.path.exists(path)
    if binary not in present:
        return path
    if has_text and _is_stale(path, present):
        again = f"hidmark profile press -f {path}"
        warnings.warn(f"{path} has changed since it was pressed, so its text is read. Run: {again}", stacklevel=1)
        return path
    return Pressed(path) if len(present) == len(SUFFIXES) else binary


def _is_stale(path: PathLike, pressed: list[str]) -> bool:
    if os.path.getmtime(path) > min(map(os.path.getmtime, pressed)):
        return True
    # Moving or unpacking a file keeps its old date, so the first profile is compared too.
    text, stored = next(read_profiles(path)), Stored(Cursor(map_file(pressed[0]), pressed[0])).profile()
    is_same = (text.name, len(text), text.alphabet) == (stored.name, len(stored), stored.alphabet)
    return not (
        is_same and text.cutoffs.keys() == stored.cutoffs.keys() and abs(text.match - stored.match).max() < 1e-4
    )


class Pressed:
    """The four files of a library, checked against each other."""

    def __init__(self, path: PathLike) -> None:
        self._models, index, self._filters, rest = (Cursor(map_file(f"{path}{s}"), f"{path}{s}") for s in SUFFIXES)
        self._bytes = np.frombuffer(self._filters.data, np.uint8)
        kinds, self.nodes, self._costs, closings = np.array(_walk(self._filters)).T.copy()
        self.is_protein = all(ALPHABETS[kind] is AMINO for kind in set(kinds.tolist()))
        fields = self._bytes[closings[:, None] + np.arange(_CLOSING_FIELDS.itemsize)].view(_CLOSING_FIELDS)[:, 0]
        #: (profiles, 2): the location and slope of MSV scores.
        self.msv, self._offsets = fields["statistics"][:, :2].astype(float), fields["offsets"]
        self._check_ends(index, rest)

    def _check_ends(self, index: Cursor, rest: Cursor) -> None:
        """Whichever file is cut short, its last record is not the library's last."""
        if index.data[:4] != INDEX_MAGIC:
            raise index.fault("it does not begin as an index")
        header = INDEX_HEADER.unpack(index.take(INDEX_HEADER.size))
        names, accessions, record_size, start = header[4], header[5], header[11], header[14]
        index.skip(start + accessions * record_size - index.offset)
        if names != len(self.nodes):
            raise self._filters.fault(f"it has {len(self.nodes):,} profiles, and {index.path} has {names:,}")
        if (last := self._stored(-1))[1] != len(self._models.data):
            raise self._models.fault(f"it does not end with {last[0].name}, as {self._filters.path} does")
        rest.offset = int(self._offsets[-1, 2])
        if rest.take(4) != REST_MAGIC or rest.shape()[0] != self.nodes[-1] or rest.data[-4:] != REST_MAGIC:
            raise rest.fault(f"it does not end with {last[0].name}, as {self._filters.path} does")

    def _stored(self, index: int) -> tuple[Stored, int]:
        """A record, and where it ends."""
        cursor = Cursor(self._models.data, self._models.path, int(self._offsets[index, 0]))
        stored = Stored(cursor)
        if len(stored) != self.nodes[index] or stored.statistics.get("MSV", (0, 0))[0] not in (0, self.msv[index, 0]):
            raise FormatError(f"{cursor.path} and {self._filters.path} hold different profiles. Press them again.")
        return stored, cursor.offset

    def profile(self, index: int) -> Profile:
        return self._stored(index)[0].profile()

    def byte_costs(self, part: slice) -> ByteCosts:
        """For protein profiles."""
        nodes, starts = self.nodes[part], self._costs[part]
        stripes: AnyArray = np.maximum(2, -(-nodes // VECTOR_BYTES))
        zeros = self._bytes[starts - (stripes + REPEATED_VECTORS) * VECTOR_BYTES * AMINO.n_file_codes - 1]
        shapes = np.column_stack([starts, nodes, stripes, np.full_like(nodes, VECTOR_BYTES), zeros])
        return ByteCosts(self._bytes, shapes, AMINO.file_codes)


def _walk(cursor: Cursor) -> list[tuple[int, int, int, int]]:
    """Each filter record's alphabet and nodes, and the offsets of its costs and of its closing."""
    data = cursor.data
    records: list[tuple[int, int, int, int]] = []
    while cursor.offset < len(data) or not records:
        magic, nodes, kind, name_length = OPENING.unpack_from(data, start := cursor.skip(OPENING.size))
        if magic != FILTER_MAGIC or nodes < 1 or name_length < 0 or kind not in ALPHABETS:
            raise cursor.fault(f"no filter of version 3/f begins at byte {start:,}. Press the library again")
        row, stripes = VECTOR_BYTES * ALPHABETS[kind].n_file_codes, count_vectors(nodes, VECTOR_BYTES)
        costs = cursor.offset + name_length + 1 + LIMITS.size + row * (stripes + REPEATED_VECTORS)
        cursor.skip(costs + row * stripes + CLOSING.size - cursor.offset)
        records.append((kind, nodes, costs, cursor.offset - CLOSING.size))
    if data[-4:] != FILTER_MAGIC:
        raise cursor.fault("its last filter is not closed")
    return records
