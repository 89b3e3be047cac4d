"""Genomes, from text or from FASTA and GenBank files."""

import codecs
import io
import re
import string
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from hidmark.apps.genes.strands import SEPARATION, Strands
from hidmark.errors import DataError, FormatError, extra
from hidmark.runtime.files import PathLike, open_bytes

#: The most bases in a genome, counting SEPARATION more for each contig.
LARGEST = 500_000_000

_CAPITALS = bytes.maketrans(
    f"{string.ascii_lowercase}U".encode(), f"{string.ascii_uppercase}U".replace("U", "T").encode()
)
_IGNORED = (string.whitespace + string.digits).encode()
_AMBIGUOUS = b"RYSWKMBDHV"
_GENBANK = re.compile(rb"^LOCUS ", re.MULTILINE)


class Genome:
    """Named contigs of DNA, from a mapping or from one sequence. Case, white space and digits do not matter."""

    def __init__(self, contigs: Any) -> None:
        named = contigs if isinstance(contigs, Mapping) else {"sequence": contigs}
        self.contigs = {str(name): _clean(str(name), sequence) for name, sequence in named.items()}
        self.n_bases = sum(map(len, self.contigs.values()))
        if not self.n_bases:
            raise DataError("The genome has no sequence in it.")
        if self.n_bases + SEPARATION * len(self.contigs) > LARGEST:
            raise DataError(f"The genome is over the limit of {LARGEST:,} bases. Split it by contig.")

    @classmethod
    def of(cls, genome: Any) -> Self:
        return genome if isinstance(genome, cls) else cls(genome)

    @cached_property
    def strands(self) -> Strands:
        return Strands(self.contigs.values())

    def __repr__(self) -> str:
        return f"Genome({len(self.contigs):,} contigs, {self.n_bases:,} bases)"


def _clean(name: str, sequence: Any) -> bytes:
    if isinstance(sequence, int) or (not isinstance(sequence, str | bytes) and not hasattr(sequence, "__bytes__")):
        raise DataError(f"{name} is a {type(sequence).__name__}. Give DNA as text, or a file through read_genome.")
    letters = (sequence.encode() if isinstance(sequence, str) else bytes(sequence)).translate(_CAPITALS, _IGNORED)
    others = letters.translate(None, b"ACGTNX-")
    foreign = others.translate(None, _AMBIGUOUS)
    if len(others) > 10 + len(letters) / 4 and others.replace(b"*", b"").isalpha():
        raise DataError(f"{name} looks like protein, not DNA. Give the genome's nucleotide sequence (often .fna).")
    if foreign:
        place, letter = letters.index(foreign[:1]) + 1, ascii(chr(foreign[0]))
        raise DataError(f"{name} has {letter} at position {place:,}, which is not a DNA letter. Is it protein?")
    return letters


def read_genome(path: PathLike) -> Genome:
    """Read FASTA, GenBank, or the FASTA at the end of a GFF3 file. A contig's name is its header's first word."""
    text = read_bytes(path)
    records = ((record.id, _sequence(record, path)) for record in genbank_records(text, path))
    contigs: dict[str, bytes] = {}
    for name, sequence in records if is_genbank(text) else _fasta_records(text, path):
        if name in contigs:
            raise FormatError(f"{path} has two sequences named {name!r}. Give each header its own first word.")
        contigs[name] = sequence
    try:
        return Genome(contigs)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def read_bytes(path: PathLike) -> bytes:
    with open_bytes(path) as stream:
        text = stream.read(4 * LARGEST + 1)
    if len(text) > 4 * LARGEST:
        raise DataError(f"{path} is over the limit of {4 * LARGEST:,} bytes.")
    if not text or text.isspace():
        raise FormatError(f"{path} is empty.")
    if b"\0" in text:
        raise FormatError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    text = text.removeprefix(codecs.BOM_UTF8).lstrip()
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def is_genbank(text: bytes) -> bool:
    return not text.startswith(b">") and bool(_GENBANK.search(text, 0, 10_000))


def genbank_records(text: bytes, path: PathLike) -> Iterator[Any]:
    with extra("bio"):
        from Bio import BiopythonParserWarning, SeqIO

    if not text.rstrip().endswith(b"//"):
        raise FormatError(f"{path} is cut short: a GenBank file ends with //.")
    try:
        with warnings.catch_warnings(action="ignore", category=BiopythonParserWarning):
            records = list(SeqIO.parse(io.StringIO(text.decode(errors="replace")), "genbank"))
    except (ValueError, AssertionError, LookupError) as error:
        raise FormatError(f"{path} is not valid GenBank: {error}") from None
    yield from records


def _sequence(record: Any, path: PathLike) -> bytes:
    if not record.seq.defined:
        raise FormatError(f"{path} has no bases for {record.id}. Download the full GenBank record, or FASTA.")
    return bytes(record.seq)


def _fasta_records(text: bytes, path: PathLike) -> Iterator[tuple[str, bytes]]:
    # Importing Biopython's reader would take as long as finding the genes.
    first, *records = text.split(b"\n>")
    if first.startswith(b">"):
        records.insert(0, first[1:])
    elif not records or re.search(rb"(?im)^[ACGTN]{20,}\s*$", first):  # a title is skipped, but never DNA
        raise FormatError(f"{path} is neither FASTA, which starts with a line such as >name, nor GenBank.")
    for number, record in enumerate(records, 1):
        header, _, sequence = record.partition(b"\n")
        yield (header.decode(errors="replace").split() or [f"sequence{number}"])[0], sequence
