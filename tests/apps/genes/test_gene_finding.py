import json
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps import genes
from hidmark.io import model_file

SAMPLE = Path(__file__).parents[2] / "samples" / "genes-version-1.json"


@pytest.mark.parametrize(("gc", "code"), [(0.3, 11), (0.3, 4), (0.5, 11), (0.5, 4), (0.7, 11), (0.4, 15), (0.35, 25)])
def test_self_training_finds_the_genes_and_the_code(simulator, gc, code):
    dna, known = simulator(gc, code)
    found = genes.find_genes(dna)
    result = genes.evaluate(found, known)
    assert (found[0].code, result.f1 > 0.97, result.both_ends > 0.95) == (code, True, True), result


@pytest.mark.parametrize(
    ("name", "f1", "both_ends"),  # pyrodigal 3.7.1's, for lambda in its metagenomic mode
    [
        ("ecoli_NC_000913", 0.9607, 0.925),
        ("mgenitalium_G37", 0.9432, 0.92),
        ("lambda_NC_001416", 0.9323, 0.77),
        ("bsubtilis", 0.9837, 0.916),
        ("pfluorescens", 0.9642, 0.915),
        ("pfuriosus", 0.9655, 0.9),
    ],
)
def test_real_genomes(organism, name, f1, both_ends):
    genome, known = organism(name)
    result = genes.evaluate(genes.find_genes(genome), known)
    assert result.f1 >= f1
    assert result.both_ends >= both_ends


@pytest.mark.parametrize("code", [4, 11, 15, 25])
def test_a_model_from_an_annotation_carries_over(simulator, code):
    model = genes.train(*simulator(0.4, code))
    dna, known = simulator(0.4, code, 30, seed=1)
    assert model.code == code
    assert genes.evaluate(model.find(dna), known).both_ends > 0.95


def test_frames_in_ribosomal_rna_are_not_genes(organism):
    genome, _ = organism("bsubtilis")
    model, region = genes.train(genome), genome.contigs["Chromosome"][:20_000]
    unaware, aware = (
        [gene for gene in one.find(region) if 9800 < gene.start < 14_800]  # the operon rrnO
        for one in (model.replace(rna_words=None), model)
    )
    assert (len(unaware) > 0, aware) == (True, [])


def test_a_word_of_rna_rules_out_only_a_weak_gene(simulated, model):
    dna, known = simulated
    gene = next(gene for gene in known if gene.strand == "+" and gene.end - gene.start > 1200)
    word = dna[gene.start + 29 : gene.start + 47]
    marked = model.replace(rna_words=[int(word.translate(str.maketrans("ACGT", "0123")), 4)])
    whole = dna[gene.start - 60 : gene.end + 30]
    short = whole[: 59 + 120] + whole[-33:]
    assert [len(one.find(contig)) for contig in (whole, short) for one in (model, marked)] == [1, 1, 1, 0]


def test_an_annotation_of_another_genome_is_refused(simulated, simulator):
    with pytest.raises(hm.DataError, match="belong to this genome"):
        genes.train(simulated[0], simulator(seed=1)[1])
    with pytest.raises(hm.DataError, match="same names"):
        genes.train({"other": simulated[0]}, simulated[1])


def test_strands_are_alike_and_contigs_independent(simulated, model, mirror):
    a, b = simulated[0][:9000], simulated[0][9000:20000]
    together = model.find({"a": a, "empty": "", "b": mirror(b).lower()})
    other = {"+": "-", "-": "+"}
    mirrored = [
        gene._replace(start=len(b) + 1 - gene.end, end=len(b) + 1 - gene.start, strand=other[gene.strand])
        for gene in reversed(model.find({"b": b}))
    ]
    apart = model.find({"a": a}) + mirrored
    assert [gene[:4] for gene in together] == [gene[:4] for gene in apart]
    assert [gene.confidence for gene in together] == pytest.approx([gene.confidence for gene in apart])


@pytest.mark.parametrize("strand", "+-")
def test_ends_and_gaps_cut_genes_off(simulated, model, strand):
    dna, known = simulated
    gene = next(gene for gene in known[1:] if gene.strand == strand and gene.end - gene.start > 1100)
    middle = gene.start - 1 + 600
    for filler, cut in (("N" * 30, True), ("NRY", False)):
        found = model.find(dna[:middle] + filler + dna[middle + len(filler) :])
        pieces = [(*piece[1:3], *piece[6:8]) for piece in found if gene.start <= piece.start < gene.end]
        halves = [(gene.start, middle, False, True), (middle + 31, gene.end, True, False)]
        assert pieces == (halves if cut else [(gene.start, gene.end, False, False)])
    (inside,) = model.find(dna[gene.start + 29 : gene.end - 30])
    assert (inside.strand, inside.partial_left, inside.partial_right) == (strand, True, True)


@pytest.mark.parametrize("strand", "+-")
def test_a_gene_that_begins_a_contig_is_whole(simulated, model, mirror, strand):
    dna, known = simulated
    gene = next(gene for gene in known if gene.strand == "+")
    rest, length = dna[gene.start + 2 :], gene.end - gene.start + 1
    for contig, whole in (("ATG" + rest, 1), ("TTG" + rest, 1), ("ATG" + rest[:3000], 1), ("TTG" + rest[:3000], 0)):
        found = model.find(contig)[0] if strand == "+" else model.find(mirror(contig))[-1]
        assert (found.end - found.start + 1, found.partial_left + found.partial_right) == (length, 1 - whole)


def test_closed_ends_leave_no_partial_gene(simulated, model):
    contigs = {str(first): simulated[0][first : first + 3000] for first in range(0, 90_000, 3000)}
    usual, closed = model.find(contigs), model.find(contigs, closed=True)
    whole = {gene[:4] for gene in usual if not (gene.partial_left or gene.partial_right)}
    assert len(whole) < len(usual) - 30
    assert whole <= {gene[:4] for gene in closed}
    for gene in closed:
        bases = gene.dna(genes.Genome(contigs))
        assert (bases[:3] in ("ATG", "GTG", "TTG"), bases[-3:] in ("TAA", "TAG", "TGA")) == (True, True)


@given(st.integers(0, 6000))
def test_a_circle_has_the_same_genes_from_any_origin(simulated, model, origin):
    dna, known = simulated
    plasmid = dna[: known[7].end + 40]
    genome = genes.Genome(plasmid[origin:] + plasmid[:origin], circular=True)
    found = model.find(genome)
    assert sorted(gene.dna(genome) for gene in found) == sorted(gene.dna(genes.Genome(dna)) for gene in known[:8])
    assert all(1 <= gene.start <= len(plasmid) and not (gene.partial_left or gene.partial_right) for gene in found)


PARTS = st.lists(st.sampled_from(["ATG", "TAA", "GCT" * 30, "N" * 12, "n", "CAT" * 90, "A", "ATG" * 90]), min_size=1)


@given(st.lists(PARTS, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_any_sequence_gives_valid_genes(model, contigs, circular, closed):
    genome = genes.Genome({str(k): "".join(parts) for k, parts in enumerate(contigs)}, circular)
    for gene in model.find(genome, closed) + genes.find_genes(genome, mode="meta", closed=closed):
        assert len(gene.dna(genome)) % 3 == 0
        assert "*" not in gene.protein(genome)
        assert 0 < gene.start_confidence <= gene.confidence <= 1


@pytest.mark.parametrize("dna", ["A" * 30_000, "GC" * 15_000, "TTAA" * 8_000, "ATG" * 10_000], ids=lambda dna: dna[:4])
def test_training_survives_degenerate_genomes(dna):
    found = genes.find_genes(dna) + genes.find_genes({"a": dna, "b": dna})
    assert all(0.5 < gene.confidence <= 1 for gene in found)


def test_format_version_1_opens_whole(simulated):
    model = hm.load(SAMPLE)
    assert json.loads(SAMPLE.read_text()) == {"format": "hidmark", "version": 1, **model_file.to_plain(model)}
    assert genes.evaluate(model.find(simulated[0]), simulated[1]).f1 > 0.97


def test_a_table_of_the_wrong_shape_is_refused(model):
    with pytest.raises(hm.ModelError, match="flanks has shape"):
        model.starts.replace(flanks=model.starts.flanks[:3])


def test_the_composition_example(simulator, tmp_path, monkeypatch, capsys):
    poor, rich = simulator(0.3, n_genes=8)[0], simulator(0.7, n_genes=8)[0]
    (tmp_path / "g.fna").write_text(f">g\n{poor}N{rich}\n")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path / "g.fna")])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "genome_composition.py"))
    first, second = (line.split("\t") for line in capsys.readouterr().out.splitlines()[2:])
    assert (first[3], second[3], int(first[2])) == ("AT-rich", "GC-rich", pytest.approx(len(poor), abs=100))
