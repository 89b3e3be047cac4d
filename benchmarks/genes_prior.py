"""Make the gene finder's prior: python -m benchmarks.genes_prior GENOME...

The genomes must use genetic code 11. None needs an annotation: each is self-trained from a textbook guess, and a line
in GC content is fitted through each number of their models. docs/genes.md lists those behind the prior that ships.
"""

import sys
from typing import NamedTuple

import numpy as np

from hidmark.apps import genes
from hidmark.apps.genes.codes import AMINO_ACIDS, BASES, stop_codons
from hidmark.apps.genes.content import Content
from hidmark.apps.genes.layout import GAP_EDGES, Layout
from hidmark.apps.genes.prior import SHIPPED, Prior, logit
from hidmark.apps.genes.rna import STRONG, WORD, words_at
from hidmark.apps.genes.starts import FLANK_OFFSETS, SITE_OFFSETS, Starts
from hidmark.apps.genes.tables import normalized
from hidmark.apps.genes.training import adapt

# Roughly the composition of known proteins, in percent.
AMINO_ACID_SHARES = {
    **{"A": 8.3, "R": 5.5, "N": 4.1, "D": 5.5, "C": 1.2, "Q": 3.9, "E": 6.7, "G": 7.1, "H": 2.2, "I": 6.0},
    **{"L": 9.8, "K": 5.8, "M": 2.4, "F": 3.9, "P": 4.6, "S": 6.4, "T": 5.4, "W": 1.2, "Y": 3.0, "V": 6.9, "*": 0.0},
}
IS_GC = (BASES == 1) | (BASES == 2)
# How freely each base of a codon follows the genome's GC content: the third seldom changes the protein.
FREEDOM = np.array([0.3, 0.15, 1.0])
# The classes start this far from the genome's GC content. Genes from other species tend to be poorer in it.
CLASS_GC, CLASS_SHARES = (-0.06, 0.0, 0.04), (0.1, 0.6, 0.3)
# Slopes are shrunk by this ridge, except in the tables that must follow GC content all the way.
RIDGE, UNSHRUNK = 1.0, ("usage", "background", "site")
# A textbook guess is further from the truth than the prior is.
SAMPLE_ROUNDS = 4
# Outside genes, a word that so many genomes have is from ribosomal or transfer RNA.
SHARED_BY = 4


def typical_usage(gc):
    """The typical protein, written in DNA of this GC content."""
    even = np.array([AMINO_ACID_SHARES[letter] / AMINO_ACIDS[11].count(letter) for letter in AMINO_ACIDS[11]])
    usages = normalized(even * np.exp(np.linspace(-4, 4, 161)[:, None] * (IS_GC * FREEDOM).sum(axis=1)))
    return usages[np.abs(usages @ IS_GC.mean(axis=1) - gc).argmin()] + normalized(stop_codons(11))


def guess_content(gc):
    usage = [typical_usage(gc + offset) for offset in CLASS_GC]
    return Content(11, CLASS_SHARES, usage, np.ones((64, 64)), np.where(IS_GC, gc, 1 - gc).prod(axis=1) / 8)


def guess_starts():
    """Half of the genes have something like a Shine-Dalgarno sequence, AGGAGG, some seven bases before the start."""
    places = np.append(normalized(np.exp(-np.abs(SITE_OFFSETS + 13) / 3)), 1.0) / 2
    agg = np.where(np.equal(BASES, [0, 2, 2]), 0.7, 0.1).prod(axis=1)
    return Starts([0.75, 0.15, 0.1], np.outer(agg, agg), places, np.ones((len(FLANK_OFFSETS), 64)))


def guess_layout():
    """Neighbours mostly share a strand, and then often overlap as in ATGA or TAATG."""
    gaps = np.arange(GAP_EDGES[0], GAP_EDGES[-1])
    apart, overlapping = normalized(np.exp(-gaps / 60) * (gaps >= 0)), normalized(np.exp(gaps / 15) * (gaps < 0))
    same = 0.33 * apart + 0.06 * overlapping + 0.1 * (gaps == -4) + 0.03 * (gaps == -1)
    facing = 0.14 * apart + 0.04 * overlapping
    away = 0.08 * normalized(gaps >= 0) + 0.002 * overlapping
    return Layout(310.0, np.add.reduceat([same, facing, away], GAP_EDGES[:-1] - GAP_EDGES[0], axis=1), 0.35, 200.0)


class Learned(NamedTuple):
    gc: float
    tables: dict
    words: np.ndarray  # those of both strands that lie outside strong genes


def learn(genome):
    """Self-train on a genome. The prior that ships plays no part."""
    dna = genome.strands
    model = genes.GeneModel(guess_content(dna.gc), guess_starts(), guess_layout())
    model = adapt(model, genome, SAMPLE_ROUNDS)
    tables = {**model.content.fields(), **model.starts.fields(), **model.layout.fields()}
    return Learned(dna.gc, tables, words_between_genes(model, dna))


def words_between_genes(model, dna):
    parses = model.parses(dna)
    candidates = parses.candidates()
    rows, _ = candidates.winners()
    strong = candidates.take(rows[parses.weights[rows] >= STRONG])
    free = np.ones(dna.length, bool)
    for left, right, _ in zip(*dna.spans(strong.starts, strong.stops)):
        free[left:right] = False
    words = words_at(dna.codons, np.flatnonzero(np.append(free, free[::-1])[: -3 * WORD]))
    words = np.sort(words[words >= 0])
    return words[np.diff(words, prepend=-1) > 0]


def shared_words(learned):
    words, counts = np.unique(np.concatenate([genome.words for genome in learned]), return_counts=True)
    return words[counts >= SHARED_BY]


def fit_prior(learned):
    x = np.array([logit(genome.gc) for genome in learned])
    centred, lines = x - x.mean(), {}
    for name in sorted(learned[0].tables.keys() - {"code"}):
        logs = np.log([genome.tables[name] for genome in learned])
        slope = np.tensordot(centred, logs, 1) / (centred @ centred + RIDGE * (name not in UNSHRUNK))
        lines[name] = np.array([logs.mean(axis=0) - slope * x.mean(), slope])
    return Prior(lines, shared_words(learned))


if __name__ == "__main__":
    prior = fit_prior([learn(genes.read_genome(path)) for path in sys.argv[1:]])
    lines = {name: line.astype(np.float16) for name, line in prior.lines.items()}
    np.savez(SHIPPED, rna_words=prior.rna_words, **lines)
