"""The model of a genome's genes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hidmark.apps.genes.content import Content
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.kernels.frames import BREAK
from hidmark.apps.genes.layout import Layout
from hidmark.apps.genes.parsing import Candidates, weigh
from hidmark.apps.genes.starts import Starts
from hidmark.apps.genes.strands import Strands
from hidmark.errors import ModelError
from hidmark.io.model_file import save
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable


@storable("genes.model")
@dataclass(frozen=True, eq=False, repr=False)
class GeneModel(Value):
    """A hidden semi-Markov model of genes on both strands, and of the DNA between them. `train` makes one."""

    content: Content
    starts: Starts
    layout: Layout

    def __post_init__(self) -> None:
        for name, kind in (("content", Content), ("starts", Starts), ("layout", Layout)):
            if not isinstance(getattr(self, name), kind):
                raise ModelError(f"{name} must be a genes.{name}.")

    @classmethod
    def guess(cls, code: int, gc: float) -> Self:
        """What can be said of a genome from its GC content alone."""
        return cls(Content.guess(code, gc), Starts.guess(), Layout.guess())

    @property
    def code(self) -> int:
        return self.content.code

    def weigh(self, dna: Strands) -> tuple[Candidates, float]:
        return weigh(dna, self.content, self.starts, self.layout)

    def find(self, genome: Any) -> list[Gene]:
        """The genes of a `Genome`, or of what one can be made from, in order along its contigs."""
        genome = Genome.of(genome)
        dna = genome.strands
        genes, confidences = self.weigh(dna)[0].calls()
        lefts, rights, reverse = dna.spans(genes.starts, genes.stops)
        cuts = dna.codons[np.array([genes.starts, genes.stops])] == BREAK
        contigs = dna.contigs_at(lefts)
        columns = (
            np.array(list(genome.contigs), object)[contigs],
            lefts - dna.offsets[contigs] + 1,
            rights - dna.offsets[contigs],
            np.where(reverse, "-", "+"),
            np.minimum(confidences, 1.0),
            genes.probs,
            *np.where(reverse, cuts[::-1], cuts),
            np.full(len(lefts), self.code),
        )
        order = np.lexsort((rights, lefts))
        return list(map(Gene._make, zip(*(column[order].tolist() for column in columns))))

    def save(self, path: PathLike) -> None:
        save(self, path)

    def __repr__(self) -> str:
        return f"GeneModel(code {self.code}, genes of {self.layout.mean_length:.0f} codons on average)"
