import csv

import numpy as np
import pytest

from hidmark.apps import genes
from hidmark.apps.genes.codes import AMINO_ACIDS, CODONS


def reverse_complement(dna):
    return dna.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def simulate(gc=0.5, code=11, n_genes=120, seed=0):
    """Random genes whose third bases carry the GC bias, with binding sites, between random spacers."""
    rng = np.random.default_rng(seed)
    # Codes 4 and 25 are told apart by how common TGA is, so it is as rare, or as common, as in life.
    rarity = {4: {"TGA": 0.3, "TGG": 0.5}, 25: {"TGA": 5}}.get(code, {})
    third = 0.5 + 2 * (gc - 0.5)
    usage = [
        (letter != "*")
        * (2 if codon[0] in "AG" else 1)
        * rarity.get(codon, 1)
        * (third if codon[2] in "GC" else 1 - third)
        for codon, letter in zip(CODONS, AMINO_ACIDS[code])
    ] * np.array([(gc / (1 - gc)) ** (sum(base in "GC" for base in codon[:2]) / 2) for codon in CODONS])
    stops = [codon for codon, letter in zip(CODONS, AMINO_ACIDS[code]) if letter == "*"]
    dna, known = "", []
    for _ in range(n_genes):
        before, between, after = (
            "".join(rng.choice(list("ACGT"), size, p=np.array([1 - gc, gc, gc, 1 - gc]) / 2)) for size in (60, 7, 40)
        )
        gene = "ATG" + "".join(rng.choice(CODONS, rng.integers(100, 500), p=usage / usage.sum())) + rng.choice(stops)
        unit, forward = before + "AGGAGG" + between + gene + after, rng.random() < 0.5
        first = len(dna) + (74 if forward else 41)
        known.append(genes.Gene("sequence", first, first + len(gene) - 1, "+" if forward else "-", code=code))
        dna += unit if forward else reverse_complement(unit)
    return dna, known


@pytest.fixture(scope="session")
def simulator():
    return simulate


@pytest.fixture(scope="session")
def organism(data):
    def read(name):
        genome = genes.read_genome(next(data.glob(f"genes/{name}.fna*")))
        (contig,) = genome.contigs
        with (data / "genes" / f"{name}.cds.csv").open() as stream:
            rows = list(csv.DictReader(stream))
        return genome, [genes.Gene(contig, int(row["start"]), int(row["end"]), row["strand"]) for row in rows]

    return read


@pytest.fixture(scope="session")
def mirror():
    return reverse_complement


@pytest.fixture(scope="session")
def simulated():
    return simulate()


@pytest.fixture(scope="session")
def model(simulated):
    return genes.train(simulated[0])
