"""The gene finder's accuracy beside pyrodigal's: python -m benchmarks.genes FOLDER...

The folders hold NAME.fna[.gz] genomes. Those with a NAME.cds.csv of start,end,strand are scored; they have one contig.
All that are large and of code 11 make the priors, and no genome is scored with a prior that it helped to make.
"""

import csv
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyrodigal

from benchmarks.genes_prior import fit_prior, learn, shared_words
from benchmarks.timing import print_header, print_row
from hidmark.apps import genes

# Below this many bases, pyrodigal advises its metagenomic mode.
SMALL = 100_000
# A prior leaves out the genomes this close in GC content too, and so any close relative.
GC_MARGIN = 0.02


class Organism(NamedTuple):
    name: str
    path: Path
    genome: genes.Genome
    known: list[genes.Gene]
    code: int


def read_organisms(folders):
    for path in sorted(path for folder in folders for path in Path(folder).glob("*.fna*")):
        name, genome, known = path.name.split(".")[0], genes.read_genome(path), []
        if (table := path.with_name(f"{name}.cds.csv")).exists():
            (contig,) = genome.contigs
            with table.open() as stream:
                known = [
                    genes.Gene(contig, int(r["start"]), int(r["end"]), r["strand"]) for r in csv.DictReader(stream)
                ]
        yield Organism(name, path, genome, known, genes.train(genome, known or None).code)


def cut(organism, shortest, longest, most):
    """Up to `most` contigs from the genome's second half, on which nothing was tuned, and the genes in them.

    A gene that a contig cuts off is known as its whole codons, if they come to 60 bases.
    """
    rng, (bases,) = np.random.default_rng(0), organism.genome.contigs.values()
    edges = len(bases) // 2 + np.cumsum(rng.integers(shortest, longest + 1, len(bases) // shortest))
    edges = edges[edges <= len(bases)].tolist()
    contigs, known = {}, []
    for k in rng.permutation(len(edges) - 1)[:most]:
        name, first, last = f"{organism.name}_{k}", edges[k], edges[k + 1]
        contigs[name] = bases[first:last]
        for gene in organism.known:
            start = gene.start - first if gene.start > first else (gene.start - first - 1) % 3 + 1
            end = min(gene.end, last - (last - gene.end) % 3) - first
            known += [genes.Gene(name, start, end, gene.strand)] * (end - start + 1 >= 60)
    return contigs, known


def run_peer(contigs, code=None):
    """Trained on the contigs if it is given their code, and otherwise in its metagenomic mode."""
    finder = pyrodigal.GeneFinder(meta=code is None)
    if code is not None:
        finder.train(*contigs.values(), translation_table=code)
    found = [(name, gene) for name, contig in contigs.items() for gene in finder.find_genes(contig)]
    return [genes.Gene(name, gene.begin, gene.end, "+" if gene.strand > 0 else "-") for name, gene in found]


def accuracy(found, known):
    result = genes.evaluate(found, known)
    return f"{100 * result.f1:.2f} / {100 * result.both_ends:.1f}"


def whole_genomes(organisms, prior_far_from):
    print_header("genome", "GC", "hidmark", "pyrodigal", "hidmark, second half", "pyrodigal, second half")
    for name, _, genome, known, code in organisms:
        ours = genes.find_genes(genome, prior=prior_far_from(genome))
        theirs = run_peer(genome.contigs, code if genome.n_bases > SMALL else None)
        *halves, known_half = ([g for g in found if g.start > genome.n_bases / 2] for found in (ours, theirs, known))
        scores = [accuracy(ours, known), accuracy(theirs, known), *(accuracy(half, known_half) for half in halves)]
        print_row(name, f"{genome.strands.gc:.0%}", *scores)


def lone_contigs(organisms, prior_far_from):
    print_header("5,000 bases alone, of", "contigs", "hidmark", "pyrodigal")
    for organism in organisms:
        (contigs, known), prior = cut(organism, 5000, 5000, 200), prior_far_from(organism.genome)
        ours = [gene for name, bases in contigs.items() for gene in genes.find_genes({name: bases}, prior=prior)]
        print_row(organism.name, len(contigs), accuracy(ours, known), accuracy(run_peer(contigs), known))


def mixtures(organisms, prior_without):
    """Each organism of another code, with the others two at a time in order of GC content, and with all of them."""
    print_header("mixture", "contigs", "hidmark", "pyrodigal", "contigs given the wrong code")
    usual = sorted((organism for organism in organisms if organism.code == 11), key=lambda o: o.genome.strands.gc)
    others = [organism for organism in organisms if organism.code != 11]
    pieces = {organism.name: cut(organism, 500, 5000, 300) for organism in organisms}
    peer = {name: run_peer(contigs) for name, (contigs, _) in pieces.items()}
    for members in [*(usual[k : k + 2] + others for k in range(0, len(usual) - 1, 2)), usual + others]:
        names = [organism.name for organism in members]
        contigs = {contig: bases for name in names for contig, bases in pieces[name][0].items()}
        codes = {contig: organism.code for organism in members for contig in pieces[organism.name][0]}
        known, theirs = [g for name in names for g in pieces[name][1]], [g for name in names for g in peer[name]]
        ours = genes.find_genes(contigs, prior=prior_without(names))
        wrong = len({gene.contig for gene in ours if gene.code != codes[gene.contig]})
        print_row(", ".join(names), len(contigs), accuracy(ours, known), accuracy(theirs, known), wrong)


def main(folders):
    organisms = list(read_organisms(folders))
    learned = {o.name: learn(o.genome) for o in organisms if o.code == 11 and o.genome.n_bases > SMALL}

    shared = shared_words(learned.values())  # no other word can matter, and dropping them saves time
    learned = {name: one._replace(words=np.intersect1d(one.words, shared, True)) for name, one in learned.items()}

    def prior_without(names):
        return fit_prior([one for name, one in learned.items() if name not in names])

    def prior_far_from(genome):
        return prior_without([name for name, one in learned.items() if abs(one.gc - genome.strands.gc) < GC_MARGIN])

    scored = [organism for organism in organisms if organism.known]
    large = [organism for organism in scored if organism.genome.n_bases > SMALL]
    print("Each score is F1 by stop codon / the share of known genes with both ends right, in percent.\n")
    whole_genomes(scored, prior_far_from)
    print()
    mixtures(large, prior_without)
    print()
    lone_contigs(large, prior_far_from)


if __name__ == "__main__":
    main(sys.argv[1:])
