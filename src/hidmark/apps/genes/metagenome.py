"""Genes in contigs of many organisms. Each contig gets a genetic code, and like contigs train a model together."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from hidmark.apps.genes.codes import FRAME_CODES
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.grouping import gain, group_sums, merge, split
from hidmark.apps.genes.model import PART, GeneModel
from hidmark.apps.genes.prior import Prior, rounded_gc
from hidmark.apps.genes.strands import SEPARATION, Strands, base_counts
from hidmark.apps.genes.tables import normalized
from hidmark.apps.genes.training import CODE_MARGIN, FEWEST_BASES, adapt, compare_codes, settle_tga
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.runtime.threads import parallel_map

# A long contig is judged by this many pieces of this length.
_N_PIECES, _PIECE = 10, 5_000
# Each GC content costs a model for every code, so the survey takes it in these steps.
_SURVEY_STEP = 0.06
# A group trains on a sample of this many bases, which bounds the memory that each thread needs.
_GROUP_SAMPLE = 1_000_000
# Each group costs a training, so there are at most this many, and one more for every so many bases.
_FEW_GROUPS, _BASES_A_GROUP = 8, 600_000
# Before its group is heard, a contig's odds of codes 4 and 15 against code 11.
_CODE_ODDS = np.array([1e-2, 1e-5])
# So that a few mistaken contigs draw no more after them, this many votes for a code are ignored and the rest squared.
_STRAY_VOTES, _CODE_STEPS = 2, 5
# A contig leaves its group if the prior explains its codons better by this many nats.
_OUTLIER = 20.0
# Contigs are a mixture if their groups gain this many nats a codon, or if some misfit the pooled usage by this many.
_DIVERSE, _FOREIGN = 0.008, 0.15
# The further allowances, of nats and of bases in misfits, where no contig is longer than a few genes.
_DIVERSE_IF_SHORT, _FOREIGN_SHARE_IF_SHORT, _FEW_GENES = 0.015, 0.04, 3_000
#: In place of a group: the contig uses the prior for its own GC content.
_ALONE = -1


class Survey:
    """What the prior makes of each contig, and the groups of like contigs that follow from it."""

    def __init__(self, genome: Genome, prior: Prior, code: int | None) -> None:
        """Parse every contig with the prior for its GC content, in the stated `code` or else in each of them."""
        self._contigs, self._prior, self._stated_code = genome.records(), prior, code
        self._options = FRAME_CODES if code is None else (code,)
        bases = base_counts([contig.bases for contig in self._contigs])
        self.n_known, self._n_gc = bases.sum(axis=1), bases[:, 1:3].sum(axis=1)
        gc = (self._n_gc + 1) / (self.n_known + 2)
        self._gc, self._rough_gc = rounded_gc(gc), np.round(gc / _SURVEY_STEP) * _SURVEY_STEP
        self._log_odds = np.zeros((len(bases), len(self._options)))
        self._counts: AnyArray = np.zeros((len(bases), 64), np.float32)
        self._spans = np.array([len(contig.bases) for contig in self._contigs]) + SEPARATION
        seen = np.minimum(self._spans, _N_PIECES * _PIECE)
        parallel_map(self._survey, [part for rows in _rows_by(self._rough_gc) for part in _parts(rows, seen)])

    def _survey(self, rows: IntArray) -> None:
        dna = Strands(_excerpt(self._contigs[row].bases) for row in rows)
        models = [self._prior.model(code, self._rough_gc[rows[0]]) for code in self._options]
        self._log_odds[rows], self._counts[rows] = compare_codes(models, dna)

    @cached_property
    def _coding(self) -> IntArray:
        """The contigs that have a gene."""
        return np.flatnonzero(self._counts.any(axis=1))

    @cached_property
    def _fine_groups(self) -> IntArray:
        return split(self._counts[self._coding], _FEW_GROUPS + int(self.n_known.sum()) // _BASES_A_GROUP)

    @cached_property
    def groups(self) -> IntArray:
        """Each contig's group, or _ALONE."""
        groups = np.full(len(self._counts), _ALONE)
        if len(self._coding):
            labels = merge(self._counts[self._coding], self._fine_groups)
            groups[self._coding] = np.where(self._misfit(labels) > _OUTLIER, _ALONE, labels)
        return groups

    def _misfit(self, labels: IntArray) -> FloatArray:
        """How much better the prior explains the codons of each contig that has any than its group does."""
        counts = self._counts[self._coding]
        steps, step_of = np.unique(self._rough_gc[self._coding], return_inverse=True)
        usage = np.array([self._prior.model(self._options[0], step).content.mean_usage for step in steps])
        usual, shared = np.log(usage + 1e-9, dtype=np.float32), np.log(normalized(group_sums(counts, labels) + 1))
        return np.einsum("ij,ij->i", counts, usual[step_of] - shared[labels])

    @cached_property
    def codes(self) -> IntArray:
        """A short contig says little about its code, so it leans on the others in its group."""
        likelihood = np.exp(np.maximum(self._log_odds - self._log_odds.max(axis=1, keepdims=True), -600))
        # Repeats can mimic another code. The longer a contig and the more there are, the more evidence one needs alone.
        doubt = np.exp(-CODE_MARGIN * np.minimum(self.n_known, _N_PIECES * _PIECE)) / len(likelihood)
        odds = np.column_stack([np.ones_like(doubt), doubt[:, None] * _CODE_ODDS])[:, : len(self._options)]
        probs, grouped = normalized(likelihood * odds), (self.groups != _ALONE)[:, None]
        for _ in range(_CODE_STEPS):
            votes = np.eye(len(self._options))[probs.argmax(axis=1)] * grouped
            others = np.maximum(group_sums(votes, self.groups)[self.groups] - votes - _STRAY_VOTES, 0) * grouped
            probs = normalized(likelihood * (odds + others**2))
        return np.array(self._options)[probs.argmax(axis=1)]

    def is_mixture(self) -> bool:
        """Whether the contigs differ more than those of one organism do. Short ones differ more by chance."""
        if (n_codes := len(np.unique(self.codes[self._coding]))) != 1:
            return n_codes > 1
        counts, sizes = self._counts[self._coding], self.n_known[self._coding]
        shortness = np.minimum(sizes, _FEW_GENES).sum() / sizes.sum()
        foreign = self._misfit(np.zeros_like(sizes)) > _OUTLIER + _FOREIGN * counts.sum(axis=1)
        return bool(
            gain(counts, self._fine_groups) / counts.sum() > _DIVERSE + _DIVERSE_IF_SHORT * shortness
            or sizes[foreign].sum() / sizes.sum() > _FOREIGN_SHARE_IF_SHORT * shortness
        )

    def find(self, closed: bool) -> list[Gene]:
        """The genes of all the contigs, in order."""
        jobs = sorted(self._jobs(), key=lambda job: -self.n_known[job[0]].sum())
        models = parallel_map(lambda job: self._model(*job), jobs)
        parts = [(model, part) for model, (rows, _) in zip(models, jobs) for part in _parts(rows, self._spans)]
        found = parallel_map(lambda part: part[0].find_part(self._genome(part[1]), closed), parts)
        place = {contig.name: row for row, contig in enumerate(self._contigs)}
        return sorted(chain.from_iterable(found), key=lambda gene: place[gene.contig])

    def _jobs(self) -> Iterator[tuple[IntArray, bool]]:
        """Contigs that share a model, and whether they are enough to train it."""
        alone = []
        for rows in _rows_by(self.groups, self.codes):
            if self.groups[rows[0]] != _ALONE and self.n_known[rows].sum() >= FEWEST_BASES:
                yield rows, True
            else:
                alone += rows.tolist()
        rest = np.array(alone, np.int64)
        yield from ((rest[rows], False) for rows in _rows_by(self._gc[rest], self.codes[rest]))

    def _genome(self, rows: IntArray) -> Genome:
        return Genome.from_contigs([self._contigs[row] for row in rows])

    def _model(self, rows: IntArray, trained: bool) -> GeneModel:
        genome = self._genome(rows)
        gc = (self._n_gc[rows].sum() + 1) / (self.n_known[rows].sum() + 2) if trained else self._gc[rows[0]]
        model = self._prior.model(int(self.codes[rows[0]]), gc)
        model = adapt(model, genome, sample_rounds=1, last_sample=_GROUP_SAMPLE) if trained else model
        return settle_tga(model, genome) if self._stated_code is None else model


def _excerpt(bases: bytes) -> bytes:
    if len(bases) <= _N_PIECES * _PIECE:
        return bases
    step = len(bases) // _N_PIECES
    return (b"N" * SEPARATION).join(bases[k * step : k * step + _PIECE] for k in range(_N_PIECES))


def _parts(rows: IntArray, sizes: IntArray) -> list[IntArray]:
    """The rows, in runs of about PART bases."""
    return [rows[run] for run in _rows_by(np.cumsum(sizes[rows]) // PART)]


def _rows_by(*keys: AnyArray) -> list[IntArray]:
    """The row numbers, split into those that agree in all the keys."""
    order = np.lexsort(keys)
    changes = np.flatnonzero(np.any([np.diff(key[order]) for key in keys], axis=0)) + 1
    return np.split(order, changes) if len(order) else []
