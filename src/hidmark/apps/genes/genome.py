"""Named contigs of DNA, and batches of them."""

import string
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, Self, SupportsBytes, TypeAlias

from hidmark.apps.genes.strands import SEPARATION, Strands
from hidmark.errors import DataError

#: The most bases in a contig.
LARGEST = 500_000_000

Bases: TypeAlias = str | bytes | SupportsBytes
GenomeLike: TypeAlias = "Genome | Mapping[str, Bases] | Bases"

_CAPITALS = bytes.maketrans(
    f"{string.ascii_lowercase}U".encode(), f"{string.ascii_uppercase}U".replace("U", "T").encode()
)
_IGNORED = (string.whitespace + string.digits).encode()
_AMBIGUOUS = b"RYSWKMBDHV"


class Contig(NamedTuple):
    name: str
    bases: bytes  # as `clean` leaves them
    circular: bool


class Genome:
    """Named contigs of DNA, from a mapping or from one sequence. Case, white space and digits do not matter.

    `circular` is True if all the contigs are circular, or else names those that are.
    """

    _strands: Strands | None = None

    def __init__(self, contigs: Mapping[str, Bases] | Bases, circular: bool | Collection[str] = False) -> None:
        named = contigs if isinstance(contigs, Mapping) else {"sequence": contigs}
        self.contigs = {str(name): clean(str(name), sequence) for name, sequence in named.items()}
        if isinstance(circular, bool):
            circular = self.contigs if circular else ()
        self.circular = frozenset([circular] if isinstance(circular, str) else circular)
        if unknown := self.circular - self.contigs.keys():
            raise DataError(f"{min(unknown)!r} is said to be circular, but no contig has that name.")
        if not self.n_bases:
            raise DataError("The genome has no sequence in it.")

    @classmethod
    def of(cls, genome: GenomeLike) -> "Genome":
        return genome if isinstance(genome, Genome) else cls(genome)

    @classmethod
    def from_contigs(cls, contigs: Collection[Contig]) -> Self:
        genome = cls.__new__(cls)
        genome.contigs = {name: bases for name, bases, _ in contigs}
        genome.circular = frozenset(name for name, _, circular in contigs if circular)
        return genome

    def records(self) -> list[Contig]:
        return [Contig(name, bases, name in self.circular) for name, bases in self.contigs.items()]

    def split(self, size: int) -> Iterator["Genome"]:
        """Its contigs in order, in batches of about `size` bases."""
        return iter([self]) if self.span < size or len(self.contigs) == 1 else batched(self.records(), size)

    @cached_property
    def n_bases(self) -> int:
        return sum(map(len, self.contigs.values()))

    @property
    def span(self) -> int:
        """Its size as the kernels lay it out, with room between the contigs."""
        return self.n_bases + SEPARATION * len(self.contigs)

    @property
    def strands(self) -> Strands:
        # Until Python 3.12, a cached_property would make all threads take turns at this.
        if self._strands is None:
            if self.span > LARGEST + SEPARATION:
                raise DataError(f"The contigs are over the limit of {LARGEST:,} bases for one organism.")
            self._strands = Strands(self.contigs.values())
        return self._strands

    def __repr__(self) -> str:
        return f"Genome({len(self.contigs):,} contigs, {self.n_bases:,} bases)"


def batched(contigs: Iterable[Contig], size: int) -> Iterator[Genome]:
    """Batches of about `size` bases. A remainder too small to learn from joins the batch before it."""
    full: list[Contig] = []
    batch: list[Contig] = []
    span = 0
    for contig in contigs:
        batch.append(contig)
        span += len(contig.bases) + SEPARATION
        if full and span > size // 4:
            yield Genome.from_contigs(full)
            full = []
        if span >= size:
            full, batch, span = batch, [], 0
    if full or batch:
        yield Genome.from_contigs(full + batch)


def clean(name: str, sequence: Bases) -> bytes:
    """The letters in capitals, once they are known to be DNA."""
    if isinstance(sequence, int) or (not isinstance(sequence, str | bytes) and not hasattr(sequence, "__bytes__")):
        raise DataError(f"{name} is a {type(sequence).__name__}. Give DNA as text, or a file through read_genome.")
    letters = (sequence.encode() if isinstance(sequence, str) else bytes(sequence)).translate(_CAPITALS, _IGNORED)
    if len(letters) > LARGEST:
        raise DataError(f"{name} is over the limit of {LARGEST:,} bases for one contig.")
    others = letters.translate(None, b"ACGTNX-")
    foreign = others.translate(None, _AMBIGUOUS)
    if len(others) > 10 + len(letters) / 4 and others.replace(b"*", b"").isalpha():
        raise DataError(f"{name} looks like protein, not DNA. Give the genome's nucleotide sequence (often .fna).")
    if foreign:
        place, letter = letters.index(foreign[:1]) + 1, ascii(chr(foreign[0]))
        hint = "Is it protein?" if foreign[:1].isalpha() or foreign[:1] == b"*" else "Remove it."
        hint = "A header must begin its line: were files joined with no line break?" if b">" in foreign else hint
        raise DataError(f"{name} has {letter} at position {place:,}, which is not a DNA letter. {hint}")
    return letters
