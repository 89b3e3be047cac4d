"""Learning a model from the genome itself, or from its annotation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hidmark.apps.genes.codes import check_code
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.kernels.frames import BREAK, N_CLASSES
from hidmark.apps.genes.model import GeneModel
from hidmark.apps.genes.parsing import Candidates, classify
from hidmark.apps.genes.strands import Strands
from hidmark.arrays import BoolArray, IntArray
from hidmark.errors import DataError
from hidmark.runtime import progress

#: The fewest known bases, and annotated genes, to train on.
FEWEST_BASES, FEWEST_GENES = 20_000, 20
# Early rounds only have to get near, so they see a sample: pieces from all along the genome.
_SAMPLE, _PIECE = 300_000, 20_000
_SAMPLE_ROUNDS, _ANNOTATED_ROUNDS = 4, 5
# How much better code 4 must explain a genome, in nats per base, to be preferred to the usual code.
_CODE_4_MARGIN = 0.002


def find_genes(genome: Any, code: int | None = None) -> list[Gene]:
    """Train on a `Genome`, or on what one can be made from, and find its genes."""
    genome = Genome.of(genome)
    return train(genome, code=code).find(genome)


def train(genome: Any, annotation: Sequence[Gene] | None = None, code: int | None = None) -> GeneModel:
    """Learn from the genome's `annotation`, or from its own best parse. The genetic `code` is 11, 4 or detected."""
    genome = Genome.of(genome)
    sample = _sample(genome)
    if sample.n_known < FEWEST_BASES and genome.strands.n_known < FEWEST_BASES:
        raise DataError(
            f"The genome has {genome.strands.n_known:,} known bases, and training needs {FEWEST_BASES:,}. Add the rest "
            "of the genome, or use a model of a related one: hidmark genes train, and then find with --model."
        )
    if annotation is not None:
        return _train_on_annotation(genome, annotation, code, sample.gc)
    prior = model = GeneModel.guess(_detect_code(sample) if code is None else check_code(code), sample.gc)
    # At high GC, the first parses take some frames opposite genes for genes. A class that was free to fit them would
    # keep them for good, so the classes stay tied until the last round.
    for _ in range(_SAMPLE_ROUNDS):
        model = _estimate(prior, model, sample, model.weigh(sample)[0], tied=True)
    return _estimate(prior, model, genome.strands, model.weigh(genome.strands)[0])


def _sample(genome: Genome) -> Strands:
    if genome.n_bases <= 2 * _SAMPLE:
        return genome.strands
    pieces = [(contig, first) for contig in genome.contigs.values() for first in range(0, len(contig), _PIECE)]
    chosen = np.linspace(0, len(pieces) - 1, max(len(pieces) * _SAMPLE // genome.n_bases, 1)).astype(int)
    return Strands(contig[first : first + _PIECE] for contig, first in (pieces[k] for k in chosen))


def _detect_code(dna: Strands) -> int:
    usual, other = (GeneModel.guess(code, dna.gc).weigh(dna)[1] for code in (11, 4))
    if other - usual <= _CODE_4_MARGIN * dna.n_known:
        return 11
    progress.notice("Genes here read through TGA, so genetic code 4 is used.")
    return 4


def _estimate(prior: GeneModel, last: GeneModel, dna: Strands, found: Candidates, tied: bool = False) -> GeneModel:
    """Count in the genes that are called. Starts are less certain, so each counts with its probability."""
    genes, _ = found.calls()
    genes = genes.take(np.argsort(dna.spans(genes.starts, genes.stops)[0], kind="stable"))
    lefts, rights, strands = dna.spans(genes.starts, genes.stops)
    pairs = dna.count_pairs(genes.starts, genes.stops, 3, genes.classes, N_CLASSES)
    # Each count reads six bases, which must all lie between genes.
    firsts, lasts = np.append(0, np.maximum.accumulate(rights)), np.append(lefts, dna.length) - 5
    between = dna.count_pairs(firsts, lasts, 1, np.zeros_like(firsts), 1)[0].sum(axis=1)
    content = prior.content.updated(pairs, np.bincount(genes.classes, minlength=N_CLASSES), between, tied)
    likely = found.take(found.probs > 0.05)
    starts = prior.starts.updated(last.starts, dna.codons, likely.starts, likely.probs, content)
    whole = (dna.codons[genes.starts] != BREAK) & (dna.codons[genes.stops] != BREAK)
    return GeneModel(content, starts, prior.layout.updated(lefts, rights, strands, dna.contigs_at(lefts), whole))


def _train_on_annotation(genome: Genome, annotation: Sequence[Gene], code: int | None, gc: float) -> GeneModel:
    dna = genome.strands
    whole = [gene for gene in annotation if not gene.partial_left and not gene.partial_right]
    starts, stops = _positions(genome, whole)
    readable = {option: _open_frames(dna, starts, stops, option) for option in (11, 4)}
    code = max(readable, key=lambda option: readable[option].sum()) if code is None else check_code(code)
    kept = np.flatnonzero(readable[code])
    if len(kept) < max(FEWEST_GENES, len(whole) / 2):
        raise DataError(
            f"Only {len(kept):,} of the {len(whole):,} annotated genes are open reading frames in genetic code {code}; "
            f"training needs half, and at least {FEWEST_GENES}. Check the code, and that they belong to this genome."
        )
    kept = kept[np.unique(stops[kept], return_index=True)[1]]
    starts, stops = starts[kept], stops[kept]
    prior = model = GeneModel.guess(code, gc)
    # The genes are known, but their classes and binding sites are still hidden.
    for _ in range(_ANNOTATED_ROUNDS):
        classes = classify(dna, starts, stops, model.content, model.starts, model.layout)
        model = _estimate(prior, model, dna, Candidates(starts, stops, classes, np.ones(len(starts))))
    return model


def _positions(genome: Genome, genes: Sequence[Gene]) -> IntArray:
    """(2, genes) the start and stop codons of those that lie within their contigs, as positions in `Strands`."""
    offsets, total = dict(zip(genome.contigs, genome.strands.offsets.tolist())), 2 * genome.strands.length
    if genes and not any(gene.contig in offsets for gene in genes):
        raise DataError(
            f"The annotation is of {genes[0].contig!r}, but the genome has {next(iter(offsets))!r}. "
            "The contigs must have the same names in both."
        )
    codons = []
    for gene in genes:
        if 1 <= gene.start <= gene.end - 5 and gene.end <= len(genome.contigs.get(gene.contig, b"")):
            left, right = offsets[gene.contig] + gene.start - 1, offsets[gene.contig] + gene.end
            codons.append((left, right - 3) if gene.strand == "+" else (total - right, total - left - 3))
    return np.array(codons, np.int64).reshape(-1, 2).T


def _open_frames(dna: Strands, starts: IntArray, stops: IntArray, code: int) -> BoolArray:
    """Which of these are among the candidates, and so run from a start codon to the first stop in frame."""
    every_start, every_stop = dna.candidates(code)
    return np.isin(starts << 32 | stops, every_start.astype(np.int64) << 32 | every_stop)
