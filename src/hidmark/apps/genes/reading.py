"""Reading FASTA and GenBank files a record at a time."""

import codecs
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from hidmark.apps.genes.genome import LARGEST, Contig, Genome, batched, clean
from hidmark.errors import DataError, FormatError, extra, naming
from hidmark.runtime.files import PathLike, open_bytes

if TYPE_CHECKING:
    from Bio.SeqRecord import SeqRecord

_BLOCK = 1 << 20
# GenBank takes some three bytes a base, with its features.
_LARGEST_RECORD = 4 * LARGEST
_GENBANK = re.compile(rb"^LOCUS ", re.MULTILINE)
# As Unicycler, NCBI, Canu and others mark a FASTA header.
_CIRCULAR_HEADER = re.compile(rb"(?i)(?<![a-z-])(?<!non_)(?:(?:suggest)?circular=(?:true|yes|y)|topology=circular)\b")
_CIRCULAR_ROW = re.compile(rb"(?im)^([^\t\n]+)\t.*[\t;]Is_circular=true\b")


def read_genome(path: PathLike, circular: bool = False) -> Genome:
    """Read FASTA, GenBank, or the FASTA at the end of a GFF3 file. A contig's name is its header's first word.

    A contig is circular if its record says so, and all are with `circular`.
    """
    (genome,) = read_batches(path, np.iinfo(np.int64).max, circular)
    return genome


def read_batches(path: PathLike, size: int, circular: bool = False) -> Iterator[Genome]:
    """As `read_genome`, some `size` bases at a time."""
    return batched(_contigs(path, circular), size)


def _contigs(path: PathLike, circular: bool) -> Iterator[Contig]:
    blocks = read_blocks(path)
    first = next(blocks)
    records = (_genbank_contigs if is_genbank(first) else _fasta_contigs)(chain([first], blocks), path)
    names, empty = _Names(), True
    with naming(str(path)):
        for name, sequence, marked in records:
            if not names.add(name):
                raise FormatError(f"{path} has two sequences named {name!r}. Give each header its own first word.")
            bases = clean(name, sequence)
            empty = empty and not bases
            yield Contig(name, bases, circular or marked)
    if empty:
        raise DataError(f"{path} has no sequence in it.")


class _Names:
    """The names seen so far, in eight bytes each: a metagenome may have tens of millions."""

    _MOST_RECENT = 200_000

    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._sorted = np.empty(0, np.int64)

    def add(self, name: str) -> bool:
        """Whether the name is new."""
        key, earlier = hash(name), self._sorted
        if key in self._recent or (len(earlier) and earlier[earlier.searchsorted(key) % len(earlier)] == key):
            return False
        self._recent.add(key)
        if len(self._recent) == self._MOST_RECENT:
            self._sorted = np.sort(np.append(earlier, list(self._recent)))
            self._recent.clear()
        return True


def read_blocks(path: PathLike) -> Iterator[bytes]:
    """The file's text from its first word on, with Unix line ends. There is at least one block."""
    began = False
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            if b"\0" in block:
                raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.")
            if b"\r" in block:
                block += stream.read(block.endswith(b"\r"))
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if block := block if began else block.removeprefix(codecs.BOM_UTF8).lstrip():
                began = True
                yield block
    if not began:
        raise FormatError(f"{path} is empty.")


def split_blocks(blocks: Iterable[bytes], separator: bytes, path: PathLike) -> Iterator[bytes]:
    """`b"".join(blocks).split(separator)`, a piece at a time."""
    parts: list[bytes] = []
    size, held, n_held = 0, b"", len(separator) - 1  # the end of a block may be the beginning of a separator
    for block in blocks:
        *ends, rest = (held + block).split(separator)
        for end in ends:
            yield b"".join([*parts, end])
            parts, size = [], 0
        cut = max(len(rest) - n_held, 0)
        parts.append(rest[:cut])
        held, size = rest[cut:], size + cut
        if size > _LARGEST_RECORD:
            raise DataError(f"{path} has a record over the limit of {LARGEST:,} bases.")
    yield b"".join([*parts, held])


def _fasta_contigs(blocks: Iterable[bytes], path: PathLike) -> Iterator[tuple[str, bytes, bool]]:
    # Importing Biopython's reader would take as long as finding the genes.
    records = split_blocks(chain([b"\n"], blocks), b"\n>", path)
    preamble, first = next(records), next(records, None)
    if first is None or re.search(rb"(?im)^[ACGTN]{20,}\s*$", preamble):  # a title is skipped, but never DNA
        raise FormatError(f"{path} is neither FASTA, which starts with a line such as >name, nor GenBank.")
    circles = {unquote(name.decode(errors="replace")) for name in _CIRCULAR_ROW.findall(preamble)}
    for number, record in enumerate(chain([first], records), 1):
        header, _, sequence = record.partition(b"\n")
        name = (header.decode(errors="replace").split(maxsplit=1) or [f"sequence{number}"])[0]
        yield (
            name,
            sequence,
            name in circles or (b"circular" in header.lower() and bool(_CIRCULAR_HEADER.search(header))),
        )


def is_genbank(first_block: bytes) -> bool:
    return not first_block.startswith(b">") and bool(_GENBANK.search(first_block, 0, 10_000))


def genbank_records(blocks: Iterable[bytes], path: PathLike) -> Iterator["SeqRecord"]:
    with extra("bio"):
        from Bio import BiopythonParserWarning, SeqIO

    texts = split_blocks(blocks, b"\n//", path)
    text = next(texts)
    for following in texts:
        try:
            with warnings.catch_warnings(action="ignore", category=BiopythonParserWarning):
                records = list(SeqIO.parse(io.StringIO(text.decode(errors="replace") + "\n//\n"), "genbank"))
        except (ValueError, AssertionError, LookupError) as error:
            raise FormatError(f"{path} is not valid GenBank: {error}") from None
        yield from records
        text = following
    if text.strip():
        raise FormatError(f"{path} is cut short: a GenBank file ends with //.")


def _genbank_contigs(blocks: Iterable[bytes], path: PathLike) -> Iterator[tuple[str, bytes, bool]]:
    for record in genbank_records(blocks, path):
        if record.seq is None or not record.seq.defined:
            raise FormatError(f"{path} has no bases for {record.id}. Download the full GenBank record, or FASTA.")
        yield str(record.id), bytes(record.seq), record.annotations.get("topology") == "circular"
