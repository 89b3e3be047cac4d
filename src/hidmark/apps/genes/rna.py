"""Open frames inside ribosomal and transfer RNA, which pass for short genes. Conserved words give them away."""

import numpy as np

from hidmark.apps.genes.kernels.frames import N_CODES, UNKNOWN
from hidmark.arrays import AnyArray, BoolArray, IntArray

#: The codons in a word.
WORD = 6
#: A frame with higher log odds than this is a gene, whatever words it holds.
STRONG = 20.0


def words_at(codons: AnyArray, positions: IntArray) -> IntArray:
    """The 18 bases from each position as a number, or -1 if any is unknown."""
    words, flags = np.zeros(len(positions), np.int64), np.zeros(len(positions), np.uint8)
    for k in range(WORD):
        triplets = codons[3 * k :].take(positions)
        words, flags = words << 6 | triplets, flags | triplets
    return np.where(flags < UNKNOWN, words, -1)


def holds_rna(codons: AnyArray, starts: IntArray, stops: IntArray, rna_words: IntArray) -> BoolArray:
    """Which of these frames have one of the sorted `rna_words` at some codon."""
    sizes = np.maximum((stops - starts) // 3 + 2 - WORD, 0)
    ends = np.cumsum(sizes)
    positions = np.repeat(starts - 3 * (ends - sizes), sizes) + np.arange(0, 3 * sizes.sum(), 3)
    # Few places pass on their first three codons, and a table is much faster than a search.
    openings = np.zeros((N_CODES,) * 3, bool)
    openings[tuple(rna_words >> 6 * (WORD - 1 - k) & 63 for k in range(3))] = True
    places = np.flatnonzero(openings[tuple(codons[3 * k :].take(positions) for k in range(3))])
    words = words_at(codons, positions[places])
    found = places[rna_words.take(np.searchsorted(rna_words, words), mode="clip") == words]
    return np.bincount(np.searchsorted(ends, found, "right"), minlength=len(starts)) > 0
