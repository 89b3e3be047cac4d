"""The probability of each candidate gene, over all the ways to parse a genome."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.genes.content import Content
from hidmark.apps.genes.kernels.frames import N_CLASSES, shortlist
from hidmark.apps.genes.kernels.parse import forward
from hidmark.apps.genes.layout import LONGEST_OVERLAP, Layout
from hidmark.apps.genes.starts import Starts
from hidmark.apps.genes.strands import Strands
from hidmark.arrays import AnyArray, FloatArray, IntArray

# A candidate is dropped if its log odds are below the floor, or this far below another start's of the same frame.
# The best of binding sites and of neighbours could hardly make up for either.
FLOOR, MARGIN = -8.0, 15.0
# The margin once the binding sites are known.
LAST_MARGIN = 12.0


class Candidates(NamedTuple):
    """Possible genes, as positions in `Strands`. Those that share a stop are together."""

    starts: IntArray
    stops: IntArray
    classes: IntArray
    probs: FloatArray

    def take(self, rows: AnyArray) -> "Candidates":
        return Candidates(self.starts[rows], self.stops[rows], self.classes[rows], self.probs[rows])

    def calls(self) -> tuple["Candidates", FloatArray]:
        """The likeliest start of each frame that is more likely a gene than not, and that frame's probability."""
        firsts = np.flatnonzero(np.diff(self.stops, prepend=-1))
        totals = np.add.reduceat(self.probs, firsts)
        best = _best_of_frame(self.probs, self.stops)
        winners = np.maximum.reduceat(np.arange(len(best)) * (self.probs == best), firsts)
        return self.take(winners[totals > 0.5]), totals[totals > 0.5]


def weigh(dna: Strands, content: Content, starts: Starts, layout: Layout) -> tuple[Candidates, float]:
    """The candidates that stand a chance, and the log odds of the genome against its having no genes."""
    every_start, every_stop = dna.candidates(content.code)
    kept, scores = _shortlist(dna, every_start, every_stop, content, starts, layout, FLOOR)
    firsts, lasts = every_start[kept].astype(np.int64), every_stop[kept].astype(np.int64)
    top = scores.max(axis=0)
    log_weights = top + np.log(np.exp(np.maximum(scores - top, -50)).sum(axis=0))
    log_weights += starts.scores(dna.codons, firsts, content)
    kept = np.flatnonzero(log_weights > np.maximum(_best_of_frame(log_weights, lasts) - LAST_MARGIN, FLOOR))
    firsts, lasts = firsts[kept], lasts[kept]
    probs, log_total = posteriors(*dna.spans(firsts, lasts), log_weights[kept], layout.gap_scores, LONGEST_OVERLAP)
    return Candidates(firsts, lasts, scores[:, kept].argmax(axis=0), probs), log_total


def _best_of_frame(values: FloatArray, stops: IntArray) -> FloatArray:
    """For each candidate, the largest value among those that share its stop."""
    firsts = np.flatnonzero(np.diff(stops, prepend=-1))
    return np.repeat(np.maximum.reduceat(values, firsts), np.diff(firsts, append=len(stops)))


def classify(
    dna: Strands, firsts: IntArray, lasts: IntArray, content: Content, starts: Starts, layout: Layout
) -> IntArray:
    """The likeliest class of each of these genes, no two of which share a stop."""
    _, scores = _shortlist(dna, firsts.astype(np.int32), lasts.astype(np.int32), content, starts, layout, -np.inf)
    return scores.argmax(axis=0)


def _shortlist(
    dna: Strands, firsts: AnyArray, lasts: AnyArray, content: Content, starts: Starts, layout: Layout, floor: float
) -> tuple[AnyArray, FloatArray]:
    """The candidates that are kept, and their (classes, kept) log odds."""
    kept, scores = np.empty_like(firsts), np.empty((len(firsts), N_CLASSES))
    tables = (content.pair_scores, content.first_codon_scores(starts.codon_shares), layout.length_scores)
    count = shortlist(dna.codons, firsts, lasts, *tables, floor, MARGIN, kept, scores)
    return kept[:count], np.ascontiguousarray(scores[:count].T)


def posteriors(
    lefts: IntArray, rights: IntArray, strands: AnyArray, log_weights: FloatArray, log_gaps: FloatArray, overlap: int
) -> tuple[FloatArray, float]:
    """Each gene's probability, and the log of the summed weight of all parses (see `kernels.genes_parse`)."""
    by_left, by_right = np.argsort(lefts, kind="stable"), np.argsort(rights, kind="stable")
    alpha, beta = np.empty((2, len(lefts)))
    forward(lefts, rights, strands, log_weights, by_left, by_right, log_gaps, overlap, alpha)
    mirrored = (by_right[::-1].copy(), by_left[::-1].copy(), log_gaps.transpose(1, 0, 2).copy())
    forward(-rights, -lefts, strands, log_weights, *mirrored, overlap, beta)
    top = alpha.max(initial=0.0)
    log_total = top + np.log(np.exp(-top) + np.exp(alpha[alpha > top - 50] - top).sum())
    return np.exp(np.clip(alpha + beta - log_weights - log_total, -100, 0)), float(log_total)
