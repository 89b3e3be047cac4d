"""Reading frames, and their scores.

`codons` holds the triplet that starts at each position: 0 to 63 in the order AAA, AAC, ... TTT, or one of the two
codes below. It begins and ends with enough BREAKs for any window here. A candidate gene is the positions of its
start and stop codons; where a contig's end cuts it off, that codon is a BREAK. Indices are unsigned, which spares
Numba's check for negative ones.
"""

import numpy as np
from numpy import uint8, uint32, uint64

from hidmark.arrays import AnyArray, FloatArray
from hidmark.kernels.simd.linking import standalone

UNKNOWN, BREAK, N_CODES = 64, 65, 66
#: Codes of bases, besides 0 to 3 for A, C, G and T.
UNKNOWN_BASE, BREAK_BASE = 4, 8
#: What a codon can do.
START, STOP = 1, 2
#: The fewest bases in a whole gene, with its stop codon, and in one that is cut off.
SHORTEST_GENE, SHORTEST_PART = 90, 60
#: Kinds of gene, by codon usage. `shortlist` keeps each one's sum in a register.
N_CLASSES = 3
MOST_STARTS = 64


@standalone
def read_codons(bases: AnyArray, codons: AnyArray) -> int:
    """Fill (2 * len(bases),) `codons` with the forward strand's, followed by the reverse strand's."""
    n = len(bases)
    # Each loop is simple enough for LLVM to vectorise.
    for i in range(n - 2):
        a, b, c = bases[uint64(i)], bases[uint64(i + 1)], bases[uint64(i + 2)]
        flags, codon = uint8(a | b | c), uint8(16 * a + 4 * b + c)
        codons[uint64(i)] = codon if flags < UNKNOWN_BASE else uint8(UNKNOWN + (flags >= BREAK_BASE))
    for i in range(n - 2):
        codon = codons[uint64(n - 3 - i)]
        mirrored = uint8(63 ^ ((codon & 3) << 4 | codon & 12 | codon >> 4))
        codons[uint64(n + i)] = mirrored if codon < UNKNOWN else codon
    for i in (n - 2, n - 1, 2 * n - 2, 2 * n - 1):
        codons[i] = BREAK
    return 0


@standalone
def find_candidates(codons: AnyArray, roles: AnyArray, starts: AnyArray, stops: AnyArray) -> int:
    """List every candidate, and return their number. Those that share a stop are together, the shortest first.

    `starts` and `stops` are as long as `codons`.
    """
    count = 0
    for frame in range(3):
        stop = len(codons) - 1 - frame
        latest = stop  # the last position at which a start would make a gene long enough
        for i in range(stop, -1, -3):
            codon = codons[uint64(i)]
            # Writing every position and counting only the starts avoids a branch that cannot be predicted.
            starts[uint64(count)], stops[uint64(count)] = i, stop
            if codon == BREAK:
                count += stop - i - (3 if codons[uint64(stop)] == BREAK else 0) >= SHORTEST_PART
                stop, latest = i, i - SHORTEST_PART
            else:
                role = roles[codon]
                count += role & (i <= latest)
                stop, latest = (i, i + 3 - SHORTEST_GENE) if role == STOP else (stop, latest)
    return count


@standalone
def shortlist(
    codons: AnyArray,
    starts: AnyArray,
    stops: AnyArray,
    pair_scores: AnyArray,
    start_scores: FloatArray,
    length_scores: FloatArray,
    floor: float,
    margin: float,
    kept: AnyArray,
    scores: FloatArray,
) -> int:
    """Score the candidates as each class of gene, and keep those that stand a chance. Return their number.

    A candidate is kept if its best score is above `floor` and within `margin` of the best with the same stop, and if
    it is among the MOST_STARTS longest of those.

    Parameters
    ----------
    pair_scores : (N_CODES, N_CODES, N_CLASSES) for a codon, after the one before it
    start_scores : (N_CODES, N_CLASSES) for the first codon
    length_scores : (3, lengths) by the number of ends that are cut off, and of codons; the last stands for any more
    kept, scores : (candidates,) and (candidates, N_CLASSES) results
    """
    count, k = 0, uint64(0)
    while k < len(starts):
        stop = i = np.int64(stops[k])
        first, best = count, floor + margin
        a = b = c = 0.0
        while k < len(starts) and stops[k] == stop:
            codon = codons[uint64(i)]
            while i > starts[k]:
                i -= 3
                before = codons[uint64(i)]
                a += pair_scores[before, codon, 0]
                b += pair_scores[before, codon, 1]
                c += pair_scores[before, codon, 2]
                codon = before
            cuts = uint32((codon == BREAK) + (codons[uint64(stop)] == BREAK))
            length = length_scores[cuts, min(uint32(stop - i) // uint32(3), uint32(length_scores.shape[1] - 1))]
            row = uint64(count)
            kept[row] = k
            scores[row, 0] = a + start_scores[codon, 0] + length
            scores[row, 1] = b + start_scores[codon, 1] + length
            scores[row, 2] = c + start_scores[codon, 2] + length
            top = max(scores[row, 0], scores[row, 1], scores[row, 2])
            best = max(best, top)
            count += top > floor
            k += uint64(1)
        spare = -MOST_STARTS
        for j in range(first, count if count - first > MOST_STARTS else first):
            spare += max(scores[j, 0], scores[j, 1], scores[j, 2]) > best - margin
        listed, count = count, first
        for j in range(first, listed):
            row, source = uint64(count), uint64(j)
            a, b, c = scores[source, 0], scores[source, 1], scores[source, 2]
            kept[row], scores[row, 0], scores[row, 1], scores[row, 2] = kept[source], a, b, c
            close = max(a, b, c) > best - margin
            spare -= close
            count += close & (spare < 0)
    return count


@standalone
def score_surroundings(
    codons: AnyArray,
    starts: AnyArray,
    flank_offsets: AnyArray,
    flank_scores: FloatArray,
    site_offsets: AnyArray,
    site_weights: FloatArray,
    site_ratios: FloatArray,
    flanks: FloatArray,
    sites: FloatArray,
) -> int:
    """Around each start, sum the scores of the flanking triplets, and the odds of a six-base site at each offset.

    Parameters
    ----------
    flank_scores : (flank offsets, N_CODES)
    site_weights : (site offsets,)
    site_ratios : (N_CODES, N_CODES) likelihood ratios of two triplets in a row
    flanks, sites : (starts,) results
    """
    for k in range(len(starts)):
        flank = site = 0.0
        for j in range(len(flank_offsets)):
            flank += flank_scores[j, codons[uint64(starts[k] + flank_offsets[j])]]
        for j in range(len(site_offsets)):
            i = starts[k] + site_offsets[j]
            site += site_weights[j] * site_ratios[codons[uint64(i)], codons[uint64(i + 3)]]
        flanks[k], sites[k] = flank, site
    return 0


@standalone
def count_values(
    values: AnyArray, firsts: AnyArray, lasts: AnyArray, step: int, groups: AnyArray, counts: AnyArray
) -> int:
    """Add to (groups, values) `counts` the bases or codons from each first up to its last."""
    for k in range(len(firsts)):
        group, i = uint64(groups[k]), firsts[k]
        while i < lasts[k]:
            counts[group, values[uint64(i)]] += 1
            i += step
    return 0


@standalone
def count_pairs(
    codons: AnyArray, firsts: AnyArray, lasts: AnyArray, step: int, groups: AnyArray, counts: AnyArray
) -> int:
    """Add to (groups, N_CODES, N_CODES) `counts` the triplets from each first up to its last, with those after."""
    for k in range(len(firsts)):
        group, i = uint64(groups[k]), firsts[k]
        while i < lasts[k]:
            counts[group, codons[uint64(i)], codons[uint64(i + 3)]] += 1
            i += step
    return 0
