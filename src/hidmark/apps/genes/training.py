"""Learning a model from the genome itself, or from its annotation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from hidmark.apps.genes.codes import AMINO_ACIDS, CODONS, FRAME_CODES, check_code
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome, GenomeLike
from hidmark.apps.genes.kernels.frames import BREAK, N_CLASSES
from hidmark.apps.genes.model import GeneModel
from hidmark.apps.genes.parsing import Candidates, classify
from hidmark.apps.genes.prior import Prior, shipped_prior
from hidmark.apps.genes.strands import Strands
from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.errors import DataError, argument
from hidmark.runtime import progress

#: The fewest known bases, and annotated genes, to train on.
FEWEST_BASES, FEWEST_GENES = 20_000, 20
#: How much better another genetic code must explain DNA, in nats per base, to be preferred to code 11.
CODE_MARGIN = 0.002
# Early rounds only have to get near, so they see a small sample: pieces from all along the genome. A genome of up
# to twice a sample's size is taken whole.
_SMALL_SAMPLE, _LARGE_SAMPLE, _PIECE = 300_000, 5_000_000, 20_000
_SAMPLE_ROUNDS, _ANNOTATED_ROUNDS = 2, 5
# TGA and TGG against the four GGN codons: at most as tryptophan is to glycine in code 4, and about so in code 25.
_TRYPTOPHAN_RATIO, _CODE_25_RATIO = 0.25, 0.7
# The log odds by which code 25 must win, since it is the rarer.
_CODE_25_MARGIN = 10.0


def train(
    genome: GenomeLike, annotation: Sequence[Gene] | None = None, code: int | None = None, prior: Prior | None = None
) -> GeneModel:
    """Learn one organism's model from its `annotation`, or from its own best parse.

    The genetic `code` is 11, 4, 15 or 25, or else detected.
    """
    genome, prior, stated = Genome.of(genome), prior or shipped_prior(), None if code is None else check_code(code)
    sample = _sample(genome, _SMALL_SAMPLE)
    if sample.n_known < FEWEST_BASES and genome.strands.n_known < FEWEST_BASES:
        raise DataError(
            f"The genome has {genome.strands.n_known:,} known bases, and training needs {FEWEST_BASES:,}. "
            f"For less, find genes with {argument('mode', 'meta')}, or with a related genome's model."
        )
    if annotation is not None:
        return _train_on_annotation(genome, annotation, stated, prior, sample.gc)
    if stated is not None:
        return adapt(prior.model(stated, sample.gc), genome)
    model = settle_tga(adapt(prior.model(_detect_code(sample, prior), sample.gc), genome), genome)
    if model.code != 11:
        progress.notice(f"Genes here read through a stop codon, so genetic code {model.code} is used.")
    return model


def adapt(
    prior: GeneModel, genome: Genome, sample_rounds: int = _SAMPLE_ROUNDS, last_sample: int = _LARGE_SAMPLE
) -> GeneModel:
    """Self-training: parse, count, and parse again."""
    sample, model = _sample(genome, _SMALL_SAMPLE), prior
    # At high GC, the first parses take some frames opposite genes for genes. A class that was free to fit them would
    # keep them for good, so the classes stay tied until the last round.
    for _ in range(sample_rounds):
        model = _estimate(prior, model, sample, model.parses(sample).candidates(), tied=True)
    sample = _sample(genome, last_sample)
    return _estimate(prior, model, sample, model.parses(sample).candidates())


def _sample(genome: Genome, size: int) -> Strands:
    if genome.n_bases <= 2 * size:
        return genome.strands
    pieces = [(contig, first) for contig in genome.contigs.values() for first in range(0, len(contig), _PIECE)]
    chosen = np.linspace(0, len(pieces) - 1, max(len(pieces) * size // genome.n_bases, 1)).astype(int)
    return Strands(contig[first : first + _PIECE] for contig, first in (pieces[k] for k in chosen))


def _detect_code(dna: Strands, prior: Prior) -> int:
    log_odds, _ = compare_codes([prior.model(code, dna.gc) for code in FRAME_CODES], dna)
    return FRAME_CODES[np.argmax(log_odds.sum(axis=0) - CODE_MARGIN * dna.n_known * np.not_equal(FRAME_CODES, 11))]


def compare_codes(models: Sequence[GeneModel], dna: Strands) -> tuple[FloatArray, IntArray]:
    """(contigs, models) log odds under models that differ in code, and (contigs, 64) codons in the first's genes."""
    first = models[0].parses(dna)
    counts = first.codon_counts()
    log_odds = np.column_stack([first.log_odds(), *(model.parses(dna).log_odds() for model in models[1:])])
    # A code with more stop codons would otherwise lead on any gene that holds none of them.
    return log_odds - np.outer(counts.sum(axis=1), [model.content.head_start for model in models]), counts


def settle_tga(model: GeneModel, genome: Genome) -> GeneModel:
    """Turn a model of code 4 into one of code 25, if TGA is too common in these genes to be tryptophan."""
    if model.code != 4:
        return model
    counts = dict(zip(CODONS, model.parses(_sample(genome, _SMALL_SAMPLE)).codon_counts().sum(axis=0)))
    doubtful, glycine = counts["TGA"] + counts["TGG"], sum(counts[f"GG{base}"] for base in "ACGT")
    code_4, code_25 = (
        doubtful * np.log(ratio) - (doubtful + glycine) * np.log1p(ratio)
        for ratio in (_TRYPTOPHAN_RATIO, _CODE_25_RATIO)
    )
    return model.replace(content=model.content.replace(code=25)) if code_25 - code_4 > _CODE_25_MARGIN else model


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
    layout = prior.layout.updated(lefts, rights, strands, dna.contigs_at(lefts), whole)
    return prior.replace(content=content, starts=starts, layout=layout)


def _train_on_annotation(
    genome: Genome, annotation: Sequence[Gene], code: int | None, prior: Prior, gc: float
) -> GeneModel:
    dna = genome.strands
    whole = [gene for gene in annotation if not gene.partial_left and not gene.partial_right]
    starts, stops = _positions(genome, whole)
    # Codes 4 and 25 have the same frames. A tie goes to the first, which is the code that the annotation names.
    named = [option for option, _ in Counter(gene.code for gene in whole).most_common(1) if option in AMINO_ACIDS]
    options = [*named, *FRAME_CODES] if code is None else [code]
    readable = {option: _open_frames(dna, starts, stops, option) for option in options}
    code = max(readable, key=lambda option: readable[option].sum())
    kept = np.flatnonzero(readable[code])
    if len(kept) < max(FEWEST_GENES, len(whole) / 2):
        raise DataError(
            f"Only {len(kept):,} of the {len(whole):,} annotated genes are open reading frames in genetic code {code}; "
            f"training needs half, and at least {FEWEST_GENES}. Check the code, and that they belong to this genome."
        )
    kept = kept[np.unique(stops[kept], return_index=True)[1]]
    starts, stops = starts[kept], stops[kept]
    first = model = prior.model(code, gc)
    # The genes are known, but their classes and binding sites are still hidden.
    for _ in range(_ANNOTATED_ROUNDS):
        classes = classify(dna, starts, stops, model.content, model.starts, model.layout)
        model = _estimate(first, model, dna, Candidates(starts, stops, classes, np.ones(len(starts))))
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
