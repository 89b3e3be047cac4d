"""What the model emits between a gene's ends, and between genes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.apps.genes.codes import AMINO_ACIDS, BASES, START_CODONS, check_code, stop_codons
from hidmark.apps.genes.kernels.frames import N_CLASSES, N_CODES
from hidmark.apps.genes.tables import checked, normalized, padded
from hidmark.arrays import FloatArray, IntArray
from hidmark.values import Value, storable

# Roughly the composition of known proteins, in percent.
_AMINO_ACID_SHARES = {
    **{"A": 8.3, "R": 5.5, "N": 4.1, "D": 5.5, "C": 1.2, "Q": 3.9, "E": 6.7, "G": 7.1, "H": 2.2, "I": 6.0},
    **{"L": 9.8, "K": 5.8, "M": 2.4, "F": 3.9, "P": 4.6, "S": 6.4, "T": 5.4, "W": 1.2, "Y": 3.0, "V": 6.9, "*": 0.0},
}
_IS_GC = (BASES == 1) | (BASES == 2)
# How freely each base of a codon follows the genome's GC content: the third seldom changes the protein.
_FREEDOM = np.array([0.3, 0.15, 1.0])
# The classes start this far from the genome's GC content. Genes from other species tend to be poorer in it.
_CLASS_GC = (-0.1, 0.0, 0.04)
_CLASS_SHARES = (0.1, 0.6, 0.3)
# How many observations each prior is worth.
_USAGE_PRIOR, _CONTEXT_PRIOR, _BACKGROUND_PRIOR, _CLASS_PRIOR = 2000.0, 30.0, 1000.0, 30.0
#: A Markov chain takes a protein's codons for more independent than they are, so their evidence is discounted.
EVIDENCE = 0.4


@storable("genes.content")
@dataclass(frozen=True, eq=False, repr=False)
class Content(Value):
    """A gene belongs to a class. Its codons form a Markov chain, so a base depends on the three to five before it.

    Parameters
    ----------
    code : the genetic code
    class_shares : (3,) the probability of each class
    usage : (3, 64) each class's codon frequencies. Those of the stop codons sum to 1 by themselves.
    context : (64, 64) the factor by which a codon favours the next
    background : (64,) frequencies of triplets outside genes, on both strands: a second-order Markov chain
    """

    code: int
    class_shares: FloatArray
    usage: FloatArray
    context: FloatArray
    background: FloatArray

    def __post_init__(self) -> None:
        shapes = {"class_shares": (N_CLASSES,), "usage": (N_CLASSES, 64), "context": (64, 64), "background": (64,)}
        self.set_fields(code=check_code(self.code), **checked(self, shapes))

    @classmethod
    def guess(cls, code: int, gc: float) -> Self:
        """Typical proteins, written in DNA of this GC content."""
        usage = [_typical_usage(code, gc + offset) for offset in _CLASS_GC]
        background = np.where(_IS_GC, gc, 1 - gc).prod(axis=1) / 8
        return cls(code, np.array(_CLASS_SHARES), np.array(usage), np.ones((64, 64)), background)

    def updated(self, pairs: IntArray, class_sizes: IntArray, triplets: IntArray, tied: bool) -> Self:
        """With this as the prior: from each class's (64, 64) codon pairs and genes, and triplets outside genes.

        Classes that are `tied` learn together, and differ only as they do in the prior.
        """
        is_stop = stop_codons(self.code)
        counts = pairs.sum(axis=1)
        if tied:
            usual = self.usage[1]
            usage = normalized((counts.sum(axis=0) + _USAGE_PRIOR * usual) * self.usage / usual * ~is_stop)
        else:
            usage = normalized((counts + _USAGE_PRIOR * self.usage) * ~is_stop)
        usage += normalized((counts.sum(axis=0) + 1) * is_stop)
        pairs = pairs * ~is_stop
        expected = np.einsum("ki,kj->ij", pairs.sum(axis=2), usage * ~is_stop)
        triplets = triplets + triplets[63 - BASES @ [1, 4, 16]]
        return self.replace(
            class_shares=normalized(class_sizes + _CLASS_PRIOR * self.class_shares),
            usage=usage,
            context=_context(pairs.sum(axis=0), expected),
            background=normalized(triplets + _BACKGROUND_PRIOR * self.background),
        )

    @cached_property
    def mean_usage(self) -> FloatArray:
        """(64,) codon frequencies inside genes."""
        return (self.class_shares[:, None] * self.usage).sum(axis=0) * ~stop_codons(self.code)

    @cached_property
    def background_pairs(self) -> FloatArray:
        """(64, 64) the probability of a triplet after another, outside genes."""
        step = normalized(self.background.reshape(4, 4, 4))
        return np.tile(np.einsum("abc,bcd,cde->abcde", step, step, step).reshape(16, 64), (4, 1))

    @cached_property
    def pair_scores(self) -> FloatArray:
        """(N_CODES, N_CODES, 3) the log odds of a codon after another, in each class against the background."""
        is_stop = stop_codons(self.code)
        usage = self.usage[:, None, :]
        coding = np.where(is_stop, usage, normalized(usage * self.context * ~is_stop))
        scores = np.zeros((N_CODES, N_CODES, N_CLASSES))
        scores[:64, :64] = np.log(coding / self.background_pairs).transpose(1, 2, 0)
        scores[64:, :64] = np.log(self.usage / self.background).T
        # That a frame stays open is evidence in full. Only the choice among the other codons is discounted.
        stays_open = -np.log(self.background[~is_stop].sum())
        sense = np.flatnonzero(~is_stop)
        scores[:, sense] = stays_open + EVIDENCE * (scores[:, sense] - stays_open)
        return scores

    def first_codon_scores(self, start_shares: FloatArray) -> FloatArray:
        """(N_CODES, 3) the log odds of opening a gene of each class."""
        odds = np.ones(64)
        odds[START_CODONS] = start_shares / self.background[START_CODONS]
        return np.log(padded(odds, 1.0)[:, None] * self.class_shares)


def _typical_usage(code: int, gc: float) -> FloatArray:
    amino_acids, is_stop = AMINO_ACIDS[code], stop_codons(code)
    even = np.array([_AMINO_ACID_SHARES[letter] / amino_acids.count(letter) for letter in amino_acids])
    tilts = np.linspace(-4, 4, 161)[:, None]
    usages = normalized(even * np.exp(tilts * (_IS_GC * _FREEDOM).sum(axis=1)))
    closest = np.abs((usages * _IS_GC.mean(axis=1)).sum(axis=1) - gc).argmin()
    return usages[closest] + normalized(is_stop)


def _context(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Observed over expected pairs. Each estimate leans on one that knows fewer of the bases around the join."""
    ratio = np.ones((64, 64))
    for before, after in ((4, 4), (4, 64), (64, 64)):
        shape = (64 // before, before, after, 64 // after)
        seen, wanted = (table.reshape(shape).sum(axis=(0, 3), keepdims=True) for table in (observed, expected * ratio))
        ratio = (ratio.reshape(shape) * (seen + _CONTEXT_PRIOR) / (wanted + _CONTEXT_PRIOR)).reshape(64, 64)
    return ratio
