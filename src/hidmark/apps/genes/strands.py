"""A genome as the kernels read it: all its contigs end to end, and then the reverse complement of that."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from hidmark.apps.genes.codes import codon_roles
from hidmark.apps.genes.kernels import frames as kernels
from hidmark.apps.genes.kernels.frames import BREAK, BREAK_BASE, N_CODES, UNKNOWN_BASE
from hidmark.arrays import AnyArray, IntArray

#: Bases between contigs: more than any part of the model looks across, so that contigs are independent.
SEPARATION = 128
#: So many unknown bases in a row are a gap in the assembly. Its true length, and so the frame after it, is unknown.
SHORTEST_GAP = 10

_SEPARATOR = b"|" * SEPARATION
_CODE_OF = {**dict(zip(b"ACGT", range(4))), _SEPARATOR[0]: BREAK_BASE}
BASE_CODES = bytes(_CODE_OF.get(letter, UNKNOWN_BASE) for letter in range(256))
_GAP = re.compile(bytes([UNKNOWN_BASE]) * SHORTEST_GAP + b"+")


class Strands:
    """Positions below `length` are on the forward strand. Position p faces position 2 * length - 1 - p."""

    def __init__(self, sequences: Iterable[bytes]) -> None:
        sequences = list(sequences)
        bases = _SEPARATOR.join([b"", *sequences, b""]).translate(BASE_CODES)
        if UNKNOWN_BASE in bases:
            bases = _GAP.sub(lambda gap: bytes([BREAK_BASE]) * len(gap[0]), bases)
        self.length = len(bases)
        #: Where each contig begins.
        self.offsets = np.cumsum([SEPARATION, *(len(sequence) + SEPARATION for sequence in sequences)])[:-1]
        self.codons = np.empty(2 * self.length, np.uint8)
        self._bases = np.frombuffer(bases, np.uint8)
        kernels.read_codons(self._bases, self.codons)
        self._candidates: dict[int, tuple[AnyArray, AnyArray]] = {}

    def candidates(self, code: int) -> tuple[AnyArray, AnyArray]:
        """The positions of the start and stop codons of everything that could be a gene."""
        if code not in self._candidates:
            starts, stops = np.empty_like(self.codons, np.int32), np.empty_like(self.codons, np.int32)
            count = kernels.find_candidates(self.codons, codon_roles(code), starts, stops)
            self._candidates[code] = starts[:count], stops[:count]
        return self._candidates[code]

    def spans(self, starts: IntArray, stops: IntArray) -> tuple[IntArray, IntArray, AnyArray]:
        """Genes on the forward strand's scale: their first bases, those after their last, and 1 if reversed."""
        firsts = starts + 3 * (self.codons[starts] == BREAK)
        ends = stops + 3 * (self.codons[stops] != BREAK)
        reverse, total = starts >= self.length, 2 * self.length
        return np.where(reverse, total - ends, firsts), np.where(reverse, total - firsts, ends), reverse.view(np.uint8)

    def contigs_at(self, positions: IntArray) -> IntArray:
        return np.searchsorted(self.offsets, positions, "right") - 1

    def count_pairs(self, firsts: IntArray, lasts: IntArray, step: int, groups: IntArray, n_groups: int) -> IntArray:
        """(n_groups, 64, 64) counts of the triplets from each first up to its last, with the triplets after them."""
        counts = np.zeros((n_groups, N_CODES, N_CODES), np.int64)
        kernels.count_pairs(self.codons, firsts, lasts, step, groups, counts)
        return counts[:, :64, :64]

    def count_codons(self, firsts: IntArray, lasts: IntArray, groups: IntArray, n_groups: int) -> IntArray:
        """(n_groups, 64) counts of the codons from each first up to its last."""
        counts = np.zeros((n_groups, N_CODES), np.int64)
        kernels.count_values(self.codons, firsts, lasts, 3, groups, counts)
        return counts[:, :64]

    @cached_property
    def _base_counts(self) -> IntArray:
        return _count_bases(self._bases, [self.length])[0]

    @property
    def n_known(self) -> int:
        """How many bases are A, C, G or T."""
        return int(self._base_counts.sum())

    @property
    def gc(self) -> float:
        """The share of G and C among the known bases."""
        return float(self._base_counts[1:3].sum() + 1) / (self.n_known + 2)


def base_counts(sequences: Sequence[bytes]) -> IntArray:
    """(sequences, 4) counts of A, C, G and T."""
    bases = np.frombuffer(b"".join(sequences).translate(BASE_CODES), np.uint8)
    return _count_bases(bases, list(map(len, sequences)))


def _count_bases(bases: AnyArray, lengths: Sequence[int]) -> IntArray:
    edges, counts = np.cumsum([0, *lengths]), np.zeros((len(lengths), BREAK_BASE + 1), np.int64)
    kernels.count_values(bases, edges[:-1], edges[1:], 1, np.arange(len(lengths)), counts)
    return counts[:, :4]
