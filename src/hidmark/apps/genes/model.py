"""The model of a genome's genes."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from hidmark.apps.genes.codes import START_CODONS
from hidmark.apps.genes.content import Content
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome, GenomeLike
from hidmark.apps.genes.kernels.frames import BREAK
from hidmark.apps.genes.layout import Layout
from hidmark.apps.genes.parsing import Parses
from hidmark.apps.genes.starts import Starts
from hidmark.apps.genes.strands import Strands
from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.errors import ModelError
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import parallel_map
from hidmark.values import Value, storable

#: The bases that a thread takes at a time.
PART = 500_000
# A circular contig is parsed with this much of its other end on either side: more than the longest known gene.
_WRAP = 300_000
# A contig this long may be a finished replicon, rotated to begin at a gene.
_REPLICON = 20_000


@storable("genes.model")
@dataclass(frozen=True, eq=False, repr=False)
class GeneModel(Value):
    """A hidden semi-Markov model of genes on both strands, and of the DNA between them. `train` makes one."""

    content: Content
    starts: Starts
    layout: Layout
    #: Words of ribosomal and transfer RNA, as `rna.words_at` numbers them.
    rna_words: IntArray | None = None

    def __post_init__(self) -> None:
        for name, kind in (("content", Content), ("starts", Starts), ("layout", Layout)):
            if not isinstance(getattr(self, name), kind):
                raise ModelError(f"{name} must be a genes.{name}.")
        if self.rna_words is not None:
            words = np.sort(self.rna_words, axis=None)
            if words.dtype.kind != "i" or not len(words) or words[0] < 0:
                raise ModelError("rna_words must be one or more whole numbers, none of them negative.")
            self.set_fields(rna_words=words)

    @property
    def code(self) -> int:
        return self.content.code

    def parses(self, dna: Strands, closed: bool = False) -> Parses:
        return Parses(dna, self.content, self.starts, self.layout, self.rna_words, closed)

    def find(self, genome: GenomeLike, closed: bool = False) -> list[Gene]:
        """The genes, in order along the contigs. With `closed`, none runs off a contig's end or into a gap."""
        parts = list(Genome.of(genome).split(PART))
        return list(chain.from_iterable(parallel_map(partial(self.find_part, closed=closed), parts)))

    def find_part(self, genome: Genome, closed: bool) -> list[Gene]:
        """As `find`, all at once and on the calling thread."""
        dna, origins = _unrolled(genome)
        genes, confidences = self.parses(dna, closed).candidates().calls()
        lefts, rights, reverse = dna.spans(genes.starts, genes.stops)
        contigs = dna.contigs_at(lefts)
        lefts, rights = lefts - origins[contigs], rights - origins[contigs]
        lengths = np.fromiter(map(len, genome.contigs.values()), np.int64)[contigs]
        cuts = dna.codons[np.array([genes.starts, genes.stops])] == BREAK
        at_edge = np.where(reverse, rights == lengths, lefts == 0)
        cuts[0] &= ~(at_edge & _plausible_starts(dna.codons[genes.starts + 3], lengths))
        # A gene near the origin of a circle is found twice, and kept where its left end lies in the contig itself.
        kept = (lefts >= 0) & (lefts < lengths) & (rights - lefts <= lengths) & ~(closed & cuts.any(axis=0))
        columns = (
            np.array(list(genome.contigs), object)[contigs],
            lefts + 1,
            rights,
            np.where(reverse, "-", "+"),
            np.minimum(confidences, 1.0),
            genes.probs,
            *np.where(reverse, cuts[::-1], cuts),
            np.full(len(lefts), self.code),
        )
        order = np.lexsort((rights, lefts, contigs))
        return list(map(Gene._make, zip(*(column[order[kept[order]]].tolist() for column in columns))))

    def save(self, path: PathLike) -> None:
        from hidmark.io.model_file import save  # finding genes starts faster without it

        save(self, path)

    def __repr__(self) -> str:
        return f"GeneModel(code {self.code}, genes of {self.layout.mean_length:.0f} codons on average)"


def _unrolled(genome: Genome) -> tuple[Strands, IntArray]:
    """The contigs, with circular ones continued past both ends, and the position of each one's first base."""
    if not genome.circular:
        return genome.strands, genome.strands.offsets
    contigs = genome.records()
    dna = Strands(bases[-_WRAP:] + bases + bases[:_WRAP] if circular else bases for _, bases, circular in contigs)
    return dna, dna.offsets + [min(len(bases), _WRAP) * circular for _, bases, circular in contigs]


def _plausible_starts(codons: AnyArray, lengths: IntArray) -> BoolArray:
    """Whether a gene begins with this first codon of its contig. In a fragment, GTG and TTG are mostly chance."""
    return np.where(lengths >= _REPLICON, np.isin(codons, START_CODONS), codons == START_CODONS[0])
