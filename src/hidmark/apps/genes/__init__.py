"""Find the protein-coding genes of bacteria, archaea, plasmids and phages, in genomes and metagenomes."""

from hidmark.apps.genes.annotation import Evaluation, evaluate, read_annotation
from hidmark.apps.genes.finding import find_genes, stream_genes
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.model import GeneModel
from hidmark.apps.genes.reading import read_genome
from hidmark.apps.genes.training import train
from hidmark.apps.genes.writing import write_fasta, write_gff

__all__ = [
    "Evaluation",
    "Gene",
    "GeneModel",
    "Genome",
    "evaluate",
    "find_genes",
    "read_annotation",
    "read_genome",
    "stream_genes",
    "train",
    "write_fasta",
    "write_gff",
]
