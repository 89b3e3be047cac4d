import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps import genes
from hidmark.apps.genes import finding, grouping
from hidmark.apps.genes.prior import shipped_prior
from hidmark.runtime.threads import limited_to


def cut(name, dna, known, size):
    """Contigs of this size, and the genes in them that have their stop codon and a hundred bases."""
    contigs = {f"{name}_{k}": dna[k * size : (k + 1) * size] for k in range(len(dna) // size)}
    pieces = []
    for gene in known:
        k = ((gene.end if gene.strand == "+" else gene.start) - 1) // size
        start, end = max(gene.start - k * size, 1), min(gene.end - k * size, size)
        if k < len(contigs) and end - start >= 100:
            pieces.append(genes.Gene(f"{name}_{k}", start, end, gene.strand))
    return contigs, pieces


def with_stops(found):
    return [gene for gene in found if not (gene.partial_right if gene.strand == "+" else gene.partial_left)]


def write(contigs):
    Path("g.fna").write_text("".join(f">{name}\n{dna}\n" for name, dna in contigs.items()))


@pytest.fixture(scope="module")
def mixture(simulator):
    """Contigs that are named after their genetic code, shuffled, and their genes."""
    organisms = ((0.3, 4), (0.42, 15), (0.52, 11), (0.68, 11))
    parts = [cut(f"{code}_{gc}", *simulator(gc, code, seed=1), 3000) for gc, code in organisms]
    contigs = [item for contigs, _ in parts for item in contigs.items()]
    order = np.random.default_rng(0).permutation(len(contigs))
    return dict(contigs[k] for k in order), [gene for _, known in parts for gene in known]


def test_each_contig_of_a_mixture_gets_its_own_model_and_code(mixture):
    contigs, known = mixture
    found = genes.find_genes(contigs)
    assert genes.evaluate(with_stops(found), known).f1 > 0.97
    assert genes.evaluate(with_stops(genes.find_genes(contigs, mode="single")), known).f1 < 0.85
    assert np.mean([gene.contig.startswith(f"{gene.code}_") for gene in found]) > 0.99
    order = list(contigs)
    assert found == sorted(found, key=lambda gene: (order.index(gene.contig), gene.start))
    with limited_to(1):
        assert genes.find_genes(contigs, mode="meta") == found


def test_a_stated_code_holds_for_every_contig(mixture):
    assert {gene.code for gene in genes.find_genes(mixture[0], 25, mode="meta")} == {25}


def test_the_command_says_which_mode_it_took(run, mixture, simulated):
    one_code = {name: dna for name, dna in mixture[0].items() if name.startswith("11_")}
    for contigs, said in (
        (mixture[0], "meta, since the contigs look like several"),
        (one_code, "meta, since the contigs look like several"),
        (cut("a", *simulated, 3000)[0], "single"),
        ({"a": simulated[0]}, "single"),
        ({"a": simulated[0][:5000]}, "meta, since 5,000 bases are too few"),
        ({"a": "ACGT", "b": ""}, "meta, since 4 bases are too few"),
    ):
        write(contigs)
        outcome = run("genes", "find", "g.fna")
        assert (outcome.status, f"Mode: {said}" in outcome.err) == (0, True), outcome.err


def test_batches_make_one_file(run, mixture, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 150_000)
    write(mixture[0])
    assert len(list(genes.stream_genes("g.fna"))) > 2
    gff, genome, proteins = run("genes", "find", "g.fna", "-a", "p.faa").out, genes.Genome(mixture[0]), io.StringIO()
    found = genes.find_genes(genome)
    genes.write_fasta(found, genome, proteins, proteins=True)
    assert Path("p.faa").read_text() == proteins.getvalue()
    assert re.findall(r"ID=([^;]+)", gff) == re.findall(r">(\S+)", proteins.getvalue())
    assert (gff.count("##gff-version"), gff.count("##sequence-region")) == (1, len(genome.contigs))


def test_a_fault_in_a_late_batch_leaves_no_file(run, mixture, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 150_000)
    write({**mixture[0], "last": "AC?T"})
    outcome = run("genes", "find", "g.fna", "-o", "g.gff3", "-a", "p.faa")
    assert (outcome.status, "last has '?'" in outcome.err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["g.fna"]


def test_options_that_cannot_hold_are_refused(model):
    with pytest.raises(hm.ModelError, match="mode='anon' is unknown"):
        genes.find_genes("ACGT", mode="anon")
    with pytest.raises(hm.ModelError, match="leave out model="):
        next(genes.stream_genes("unread.fna", mode="meta", model=model))


@given(st.integers(0, 10_000), st.integers(1, 4))
def test_groups_are_the_organisms(seed, n_organisms):
    rng = np.random.default_rng(seed)
    usages, truth = rng.dirichlet(np.full(64, 3.0), n_organisms), np.arange(60) % n_organisms
    counts = rng.multinomial(rng.integers(300, 2000, 60), usages[truth]).astype(np.float32)
    labels = grouping.merge(counts, grouping.split(counts, 10))
    assert len(set(grouping.merge(counts, np.arange(60) % (3 * n_organisms)))) == n_organisms
    assert len(set(zip(truth, labels))) == len(set(labels)) == n_organisms


@pytest.mark.parametrize("gc", [0.27, 0.39, 0.51, 0.63, 0.72])
def test_the_prior_writes_genes_at_the_gc_content_asked_for(gc):
    usage = shipped_prior().model(11, gc).content.mean_usage
    codon_gc = [sum(base in (1, 2) for base in codon) / 3 for codon in np.ndindex(4, 4, 4)]
    assert usage @ codon_gc == pytest.approx(gc, abs=0.025)


def test_real_contigs_of_three_organisms(organism):
    contigs, known = {}, []
    for name in ("ecoli_NC_000913", "pfuriosus", "mgenitalium_G37"):
        genome, annotation = organism(name)
        pieces, genes_in_them = cut(name, next(iter(genome.contigs.values()))[:500_000], annotation, 2500)
        contigs, known = contigs | pieces, known + genes_in_them
    found = genes.find_genes(contigs)
    assert genes.evaluate(with_stops(found), known).f1 > 0.94
    codes = Counter((gene.contig.startswith("mgenitalium"), gene.code) for gene in found)
    assert codes[True, 4] + codes[False, 11] > 0.99 * len(found)
