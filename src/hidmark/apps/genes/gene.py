"""A gene, and its translation."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from hidmark.apps.genes.codes import AMINO_ACIDS, check_code
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.strands import BASE_CODES
from hidmark.errors import DataError

_COMPLEMENT = bytes.maketrans(b"ACGTRYKMBDHV", b"TGCAYRMKVHDB")
_LETTERS = {code: letters.encode().ljust(256, b"X") for code, letters in AMINO_ACIDS.items()}


class Gene(NamedTuple):
    """Positions count from 1 along the forward strand. They include both ends, and the stop codon.

    A gene across the origin of a circular contig has an `end` past the contig's length, as in GFF3.
    """

    contig: str
    start: int
    end: int
    strand: str  # + or -
    #: The probability that this reading frame is a gene, and that it is one with this very start.
    confidence: float = 1.0
    start_confidence: float = 1.0
    #: Whether the end of a contig, or a gap in it, cuts the gene off before `start`, and after `end`.
    partial_left: bool = False
    partial_right: bool = False
    code: int = 11

    @property
    def has_start(self) -> bool:
        return not (self.partial_left if self.strand == "+" else self.partial_right)

    def dna(self, genome: Genome) -> str:
        """The gene's bases, from its start codon to its stop codon."""
        return self.bases(genome).decode()

    def bases(self, genome: Genome) -> bytes:
        contig = genome.contigs.get(self.contig, b"")
        last = self.start - 1 + len(contig) if self.contig in genome.circular else len(contig)
        if not (1 <= self.start <= self.end <= last and self.start <= len(contig)):
            raise DataError(f"The genome has no bases {self.start} to {self.end} in a contig named {self.contig!r}.")
        return self._oriented(contig[self.start - 1 : self.end] + contig[: max(self.end - len(contig), 0)])

    def leader(self, genome: Genome, length: int) -> bytes:
        """Up to `length` bases before the start codon."""
        contig = genome.contigs[self.contig]
        first = self.start - 1 - length if self.strand == "+" else self.end
        if self.contig in genome.circular and not 0 <= first <= len(contig) - length:
            return self._oriented(bytes(contig[k % len(contig)] for k in range(first, first + length)))
        return self._oriented(contig[max(first, 0) : first + length])

    def _oriented(self, bases: bytes) -> bytes:
        return bases if self.strand == "+" else bases.translate(_COMPLEMENT)[::-1]

    def protein(self, genome: Genome) -> str:
        """The translation, without the stop. A start codon is M, and a codon with an ambiguous base is X."""
        return translate([self], [self.bases(genome)])[0].decode()


def translate(genes: Sequence[Gene], sequences: Sequence[bytes]) -> list[bytes]:
    """The proteins of these genes, from their bases."""
    joined = b"".join([bases[: len(bases) // 3 * 3] for bases in sequences]).translate(BASE_CODES)
    a, b, c = np.frombuffer(joined, np.uint8).reshape(-1, 3).T
    codons = np.where((a | b | c) < 4, 16 * a + 4 * b + c, 64).tobytes()
    letters = {code: _LETTERS[check_code(code)] for code in {gene.code for gene in genes}}
    proteins = []
    for gene, (first, end) in zip(genes, pairwise(accumulate((len(bases) // 3 for bases in sequences), initial=0))):
        protein = codons[first:end].translate(letters[gene.code])
        proteins.append((b"M" + protein[1:] if gene.has_start else protein).removesuffix(b"*"))
    return proteins
