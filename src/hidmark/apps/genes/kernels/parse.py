"""The forward recursion of a semi-Markov model whose segments are genes. It takes a step per candidate, not per base.

A parse is a list of genes whose left ends rise, and whose right ends rise. Its weight is the product of the genes'
weights and of one for each gap between neighbours. That depends on the two strands and on the gap's length, which is
negative for an overlap, and it is 1 for every gap past the end of the table. Mirrored, this is the backward recursion.
"""

import math

from numpy import uint64

from hidmark.arrays import AnyArray, FloatArray
from hidmark.kernels.simd.linking import standalone

# A term this far below the largest, in nats, is lost in rounding.
_NEGLIGIBLE = -37.0


@standalone
def forward(
    lefts: AnyArray,
    rights: AnyArray,
    strands: AnyArray,
    log_weights: FloatArray,
    by_left: AnyArray,
    by_right: AnyArray,
    log_gaps: FloatArray,
    longest_overlap: int,
    alpha: FloatArray,
) -> int:
    """Set alpha[k] to the log of the summed weight of all parses that end with gene k.

    Parameters
    ----------
    lefts, rights, strands, log_weights : (genes,); a gene covers left to right - 1, on strand 0 or 1
    by_left, by_right : (genes,) the orders that sort them
    log_gaps : (2, 2, lengths) by the strands before and after, from -longest_overlap upward
    """
    reach = log_gaps.shape[2] - longest_overlap
    # The parses that end beyond reach, the empty one among them, weigh far_sum * exp(far_top).
    n_far, far_top, far_sum = 0, 0.0, 1.0
    for step in range(len(lefts)):
        gene = uint64(by_left[step])
        left = lefts[gene]
        while rights[uint64(by_right[uint64(n_far)])] + reach <= left:
            excess = alpha[uint64(by_right[uint64(n_far)])] - far_top
            if excess > 0:
                far_top, far_sum = far_top + excess, far_sum * math.exp(-excess) + 1.0
            elif excess > _NEGLIGIBLE:
                far_sum += math.exp(excess)
            n_far += 1
        top, total, limit = far_top, far_sum, min(left + longest_overlap, rights[gene] - 1)
        for rank in range(n_far, len(lefts)):
            before = uint64(by_right[uint64(rank)])
            if rights[before] > limit:
                break
            if lefts[before] < left:
                gap = log_gaps[strands[before], strands[gene], uint64(left - rights[before] + longest_overlap)]
                excess = alpha[before] + gap - top
                if excess > 0:
                    top, total = top + excess, total * math.exp(-excess) + 1.0
                elif excess > _NEGLIGIBLE:
                    total += math.exp(excess)
        alpha[gene] = top + math.log(total) + log_weights[gene]
    return 0
