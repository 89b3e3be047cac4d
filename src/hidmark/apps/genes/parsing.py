"""The probability of each candidate gene, over all the ways to parse a genome."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.genes.content import Content
from hidmark.apps.genes.kernels.frames import BREAK, N_CLASSES, shortlist
from hidmark.apps.genes.kernels.parse import forward
from hidmark.apps.genes.layout import LONGEST_OVERLAP, Layout
from hidmark.apps.genes.rna import STRONG, holds_rna
from hidmark.apps.genes.starts import Starts
from hidmark.apps.genes.strands import Strands
from hidmark.arrays import AnyArray, FloatArray, IntArray

# A candidate is dropped if its log odds are below the floor, or this far below another start's of the same frame.
# The margin is wide because a frame's best starts may all lie inside the gene next to it.
FLOOR, MARGIN = -8.0, 40.0


class Candidates(NamedTuple):
    """Possible genes, as positions in `Strands`. Those that share a stop are together."""

    starts: IntArray
    stops: IntArray
    classes: IntArray
    probs: FloatArray

    def take(self, rows: AnyArray) -> "Candidates":
        return Candidates(self.starts[rows], self.stops[rows], self.classes[rows], self.probs[rows])

    def calls(self) -> tuple["Candidates", FloatArray]:
        rows, totals = self.winners()
        return self.take(rows), totals

    def winners(self) -> tuple[IntArray, FloatArray]:
        """The likeliest start of each frame that is more likely a gene than not, and that frame's probability."""
        firsts = np.flatnonzero(np.diff(self.stops, prepend=-1))
        totals = np.add.reduceat(self.probs, firsts)
        best = np.repeat(np.maximum.reduceat(self.probs, firsts), np.diff(firsts, append=len(self.stops)))
        winners = np.maximum.reduceat(np.arange(len(best)) * (self.probs == best), firsts)
        return winners[totals > 0.5], totals[totals > 0.5]


class Lattice:
    """Forward-backward over weighted genes. `kernels.parse` defines a parse and its weight."""

    def __init__(
        self, lefts: IntArray, rights: IntArray, strands: AnyArray, weights: FloatArray, gaps: FloatArray, overlap: int
    ) -> None:
        """`weights` and `gaps` are logarithms."""
        self._genes, self._gaps, self._overlap = (lefts, rights, strands, weights), gaps, overlap
        self._by_left, self._by_right = np.argsort(lefts, kind="stable"), np.argsort(rights, kind="stable")
        self._alpha = np.empty(len(lefts))
        forward(*self._genes, self._by_left, self._by_right, gaps, overlap, self._alpha)

    def log_totals(self, ends: IntArray) -> FloatArray:
        """The log of the summed weight of all parses that lie before each of `ends`."""
        running = np.logaddexp.accumulate(np.append(0.0, self._alpha[self._by_right]))
        return running[np.searchsorted(self._genes[1][self._by_right], ends, "right")]

    def posteriors(self) -> FloatArray:
        (lefts, rights, strands, weights), alpha = self._genes, self._alpha
        mirrored = (self._by_right[::-1].copy(), self._by_left[::-1].copy(), self._gaps.transpose(1, 0, 2).copy())
        beta = np.empty_like(alpha)
        forward(-rights, -lefts, strands, weights, *mirrored, self._overlap, beta)
        top = alpha.max(initial=0.0)
        log_total = top + np.log(np.exp(-top) + np.exp(alpha[alpha > top - 50] - top).sum())
        return np.exp(np.clip(alpha + beta - weights - log_total, -100, 0))


class Parses:
    """All the parses of some DNA, from the candidates that stand a chance.

    With `closed`, a gene that has its stop codon must have its start codon too.
    """

    def __init__(
        self, dna: Strands, content: Content, starts: Starts, layout: Layout, rna_words: IntArray | None, closed: bool
    ) -> None:
        firsts, lasts = dna.candidates(content.code)
        if closed:
            allowed = (dna.codons[firsts] != BREAK) | (dna.codons[lasts] == BREAK)
            firsts, lasts = firsts[allowed], lasts[allowed]
        kept, self._scores = _shortlist(dna, firsts, lasts, content, starts, layout, FLOOR)
        self._dna, self._firsts, self._lasts = dna, firsts[kept].astype(np.int64), lasts[kept].astype(np.int64)
        top = self._scores.max(axis=0)
        weights = top + np.log(np.exp(np.maximum(self._scores - top, -50)).sum(axis=0))
        weights += starts.scores(dna.codons, self._firsts, content)
        self.weights, self._rna_words = weights, rna_words
        self._lattice = Lattice(*dna.spans(self._firsts, self._lasts), weights, layout.gap_scores, LONGEST_OVERLAP)

    def log_odds(self) -> FloatArray:
        """Of each contig, against its having no genes. Contigs are independent, so their odds multiply."""
        return np.diff(self._lattice.log_totals(np.append(self._dna.offsets, self._dna.length)))

    def candidates(self) -> Candidates:
        """With their posterior probabilities. A weak frame that lies in RNA has none."""
        found = Candidates(self._firsts, self._lasts, self._scores.argmax(axis=0), self._lattice.posteriors())
        if self._rna_words is not None:
            rows, _ = found.winners()
            weak = found.take(rows[self.weights[rows] < STRONG])
            in_rna = holds_rna(self._dna.codons, weak.starts, weak.stops, self._rna_words)
            found.probs[np.isin(found.stops, weak.stops[in_rna], kind="sort")] = 0
        return found

    def codon_counts(self) -> IntArray:
        """(contigs, 64) between the start and stop codons of the genes that are called."""
        dna, (genes, _) = self._dna, self.candidates().calls()
        contigs = dna.contigs_at(dna.spans(genes.starts, genes.stops)[0])
        return dna.count_codons(genes.starts + 3, genes.stops, contigs, len(dna.offsets))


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
