"""How long genes are, and how far apart: the durations of the semi-Markov model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hidmark.apps.genes.tables import checked, normalized
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import ModelError
from hidmark.values import Value, storable

#: Gaps between genes are counted in these bins, and a negative gap is an overlap. Longer gaps are geometric.
GAP_EDGES = np.array([-120, -90, -60, -40, -25, -15, -9, *range(-8, 1), 3, 6, 9, 12, 16, 22, 30, 45, 65, 90, 120])
LONGEST_OVERLAP, _REACH = -int(GAP_EDGES[0]), int(GAP_EDGES[-1])
_GAPS = np.arange(-LONGEST_OVERLAP, _REACH)
_WIDTHS = np.diff(GAP_EDGES)
# Codons past which a gene's length no longer matters.
_LONGEST = 4096
_LENGTH_SHAPE = 2.5
# Every gene gains this many nats. The shortest whole ones lose the penalty, which fades over as many codons again.
_GENE_BONUS, _SHORT_PENALTY, _SHORT = 0.7, 2.0, 30
# How many genes the prior is worth.
_PRIOR = 50.0
# A gap longer than this holds something else, such as RNA genes, and would distort the mean.
_LONGEST_GAP = 1000


@storable("genes.layout")
@dataclass(frozen=True, eq=False, repr=False)
class Layout(Value):
    """The lengths of genes and of the gaps between them.

    Parameters
    ----------
    mean_length : of a gene, in codons. Lengths follow a gamma distribution.
    gaps : (3, bins) the probability that the next gene is in each bin of GAP_EDGES and on the same strand, or facing
        this one, or facing away
    far_share : the probability that it lies beyond the bins
    mean_far : how far beyond, in bases
    """

    mean_length: float
    gaps: FloatArray
    far_share: float
    mean_far: float

    def __post_init__(self) -> None:
        arrays = checked(self, {"mean_length": (), "gaps": (3, len(_WIDTHS)), "far_share": (), "mean_far": ()})
        self.set_fields(**{name: array if array.ndim else float(array) for name, array in arrays.items()})
        if min(self.mean_length, self.mean_far) < 20:
            raise ModelError("mean_length and mean_far must be at least 20.")

    def updated(self, lefts: IntArray, rights: IntArray, strands: AnyArray, contigs: IntArray, whole: AnyArray) -> Self:
        """With this as the prior: from genes in order, of which those that are `whole` show their length."""
        neighbours = contigs[1:] == contigs[:-1]
        gaps = (lefts[1:] - rights[:-1])[neighbours]
        kinds = np.where(strands[1:] == strands[:-1], 0, 1 + strands[:-1])[neighbours]
        counts = np.array([np.histogram(gaps[kinds == kind], GAP_EDGES - 0.5)[0] for kind in range(3)])
        far = np.minimum(gaps[gaps >= _REACH], _LONGEST_GAP) - _REACH
        # A gene on a given strand can face only one way, so each way has had half of the chances.
        counts = counts * [[1], [2], [2]]
        return type(self)(
            ((rights - lefts).sum() / 3 + _PRIOR * self.mean_length) / (len(lefts) - (~whole).sum() / 2 + _PRIOR),
            (counts + _PRIOR * self.gaps) / (len(gaps) + _PRIOR),
            (len(far) + _PRIOR * self.far_share) / (len(gaps) + _PRIOR),
            max((far.sum() + _PRIOR * self.mean_far) / (len(far) + _PRIOR), 20.0),
        )

    # The recursion wants all far gaps to weigh 1. Dividing every parse by the same geometric decay along the contig,
    # and moving what is left of a far gap's probability to the gene after it, does that and changes no posterior.

    @cached_property
    def _log_far(self) -> float:
        return float(np.log(self.far_share / 2 / self.mean_far) + _REACH / self.mean_far)

    @cached_property
    def length_scores(self) -> FloatArray:
        """(3, codons) the log weight of a gene by how many ends are cut off, which hides some of its length."""
        codons = np.arange(1, _LONGEST + 1)
        density = codons ** (_LENGTH_SHAPE - 1) * np.exp(-_LENGTH_SHAPE * codons / self.mean_length)
        exactly = normalized(density)
        at_least = np.cumsum(exactly[::-1])[::-1]
        spanning = np.cumsum(at_least[::-1])[::-1]
        scores = np.log([exactly, at_least, spanning]) + 3 * codons / self.mean_far + self._log_far + _GENE_BONUS
        scores[0] -= _SHORT_PENALTY * np.exp(np.minimum(1 - codons / _SHORT, 0))
        return scores

    @cached_property
    def gap_scores(self) -> FloatArray:
        """(2, 2, gaps) log weights, by the strands before and after."""
        scores = np.log(np.repeat(self.gaps / _WIDTHS, _WIDTHS, axis=1)) + _GAPS / self.mean_far - self._log_far
        # Where the codons that end two genes share bases, both genes have claimed the odds of those bases.
        same, facing, away = scores - np.log(4) * np.maximum(3 - np.abs(_GAPS + 3), 0)
        return np.array([[same, facing], [away, same]])
