"""What the model emits between a gene's ends, and between genes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.apps.genes.codes import BASES, START_CODONS, check_code, stop_codons
from hidmark.apps.genes.kernels.frames import N_CLASSES, N_CODES
from hidmark.apps.genes.tables import checked, normalized, padded
from hidmark.arrays import FloatArray, IntArray
from hidmark.values import Value, storable

# How many observations each prior is worth.
_USAGE_PRIOR, _CONTEXT_PRIOR, _BACKGROUND_PRIOR, _CLASS_PRIOR, _STOP_PRIOR = 2000.0, 7.5, 1000.0, 30.0, 20.0
#: A Markov chain takes a protein's codons for more independent than they are, so their evidence is discounted.
EVIDENCE = 0.47
# The part of that evidence which comes from the codon before is discounted further.
_CONTEXT_EVIDENCE = 0.85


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
        usage += normalized((counts.sum(axis=0) + _STOP_PRIOR * self.usage) * is_stop)
        pairs = pairs * ~is_stop
        expected = np.einsum("ki,kj->ij", pairs.sum(axis=2), usage * ~is_stop)
        triplets = triplets + triplets[63 - BASES @ [1, 4, 16]]
        return self.replace(
            class_shares=normalized(class_sizes + _CLASS_PRIOR * self.class_shares),
            usage=usage,
            context=self.context * _context(pairs.sum(axis=0), expected * self.context),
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
        coding = np.where(is_stop, usage, normalized(usage * self.context**_CONTEXT_EVIDENCE * ~is_stop))
        scores = np.zeros((N_CODES, N_CODES, N_CLASSES))
        scores[:64, :64] = np.log(coding / self.background_pairs).transpose(1, 2, 0)
        scores[64:, :64] = np.log(self.usage / self.background).T
        # That a frame stays open is evidence in full. Only the choice among the other codons is discounted.
        sense = np.flatnonzero(~is_stop)
        scores[:, sense] = self.head_start + EVIDENCE * scores[:, sense]
        return scores

    @cached_property
    def head_start(self) -> float:
        """What each codon scores merely because the odds of its not being a stop are not discounted."""
        return float(-(1 - EVIDENCE) * np.log(self.background[~stop_codons(self.code)].sum()))

    def first_codon_scores(self, start_shares: FloatArray) -> FloatArray:
        """(N_CODES, 3) the log odds of opening a gene of each class."""
        odds = np.ones(64)
        odds[START_CODONS] = start_shares / self.background[START_CODONS]
        return np.log(padded(odds, 1.0)[:, None] * self.class_shares)


def _context(observed: FloatArray, expected: FloatArray) -> FloatArray:
    """Observed over expected pairs. Each estimate leans on one that knows fewer of the bases around the join."""
    ratio = np.ones((64, 64))
    for before, after in ((4, 4), (4, 64), (64, 64)):
        shape = (64 // before, before, after, 64 // after)
        seen, wanted = (table.reshape(shape).sum(axis=(0, 3), keepdims=True) for table in (observed, expected * ratio))
        ratio = (ratio.reshape(shape) * (seen + _CONTEXT_PRIOR) / (wanted + _CONTEXT_PRIOR)).reshape(64, 64)
    return ratio
