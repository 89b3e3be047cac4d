"""Building profiles, and aligning to them."""

import dataclasses
import io
import re

import numpy as np
import pytest

from hidmark.apps import profile
from hidmark.errors import DataError, FormatError, HMMError

pyhmmer = pytest.importorskip("pyhmmer")
FAMILIES = ["tutorial/globins4", "tutorial/fn3", "tutorial/Pkinase", "pfam/RRM_1", "pfam/Caudal_act", "pfam/LuxC"]


def peer_build(path):
    alignment = pyhmmer.easel.MSAFile(path, digital=True).read()
    alignment.name = "peer"
    background = pyhmmer.plan7.Background(alignment.alphabet)
    return pyhmmer.plan7.Builder(alignment.alphabet).build_msa(alignment, background)[0]


def assert_same_profile(ours, theirs):
    assert len(ours) == theirs.M
    assert ours.match == pytest.approx(np.array(theirs.match_emissions)[1:], abs=1e-4)
    assert ours.transitions == pytest.approx(np.array(theirs.transition_probabilities), abs=1e-4)
    fitted = np.ravel(list(ours.statistics.values()))
    assert fitted == pytest.approx(np.array(theirs.evalue_parameters.as_vector()), abs=0.02)
    assert dict(ours.notes)["CKSUM"] == str(theirs.checksum)
    theirs.write(text := io.BytesIO())
    assert re.findall(rb"MAXL +(\d+)", text.getvalue()) == [b"%d" % n for n in [ours.max_length] if n]


@pytest.mark.parametrize("name", FAMILIES)
def test_real_families_build_as_in_hmmer_and_find_its_hits(folder, name):
    path = folder / f"{name}.sto"
    ours, theirs = profile.build(*profile.read_alignments(path)), peer_build(path)
    assert_same_profile(ours, theirs)
    assert len(ours) == 149 or "globins" not in name
    for database in [*folder.glob("*.faa.gz"), folder / "tutorial/globins45.fa", folder / "tutorial/7LESS_DROME"]:
        block = pyhmmer.easel.SequenceFile(database, digital=True).read_block()
        significant = {hit.name for hit in next(pyhmmer.hmmsearch(theirs, block, cpus=1)).included}
        assert significant <= {hit.name for hit in next(profile.search(ours, database)) if hit.included}


@pytest.mark.parametrize("letters", ["ACDEFGHIKLMNPQRSTVWY", "ACGT"])
def test_inserts_deletes_and_fragments_count_as_in_hmmer(make, tmp_path, letters):
    maker = make(letters, np.ones(len(letters)))
    rows = {}
    for k in range(20):
        row, extra = maker.relative(0.3, gaps=0.2), maker.random(k % 4 * (k < 8)).ljust(3, "-")
        rows[f"s{k}"] = extra + row[:30] + extra + row[30:] + extra
    rows["fragment"] = ("-" * 10 + maker.ancestor[7:25]).ljust(69, "-")
    profile.Alignment.of(rows).write(tmp_path / "a.sto")
    assert_same_profile(profile.build(rows), peer_build(tmp_path / "a.sto"))


def test_a_real_dna_family_builds_as_in_hmmer(folder):
    path = folder / "tutorial/MADE1.sto"
    assert_same_profile(profile.build(*profile.read_alignments(path)), peer_build(path))


def test_evalues_of_random_sequences_are_calibrated(toy, make):
    maker = make(seed=5)
    hits = next(profile.search(toy, {str(k): maker.random(300) for k in range(5000)}, F1=1, F2=1, F3=0.05, E=100))
    assert 50 <= len(hits) <= 200


@pytest.mark.parametrize("rows", [{"a": "W"}, {"a": "MK", "b": "M-"}, {"a": "XXXX"}, {"a": "W" * 50}])
def test_tiny_alignments_give_usable_profiles(rows):
    assert next(profile.search(profile.build(rows), {"a": "MKW"}, filters=False, E=1e9)).n_targets == 1


def test_bad_alignments(tmp_path):
    with pytest.raises(DataError, match="b has 2 columns"):
        profile.build({"a": "MKV", "b": "MK"})
    with pytest.raises(DataError, match="b has '!' in column 2"):
        profile.build({"a": "MKV", "b": "M!V"})
    with pytest.raises(DataError, match="No column"):
        profile.build({"a": "---"})
    (tmp_path / "a.sto").write_text("# STOCKHOLM 1.0\na MKV\nb MK")
    with pytest.raises(FormatError, match="cut short at line 3"):
        list(profile.read_alignments(tmp_path / "a.sto"))


def test_alignments_are_hmmaligns(files, toy, targets):
    single = {
        name: text for name, text in targets.items() if name in ("relative0", "relative3", "relative6", "ambiguous")
    }
    amino = pyhmmer.easel.Alphabet.amino()
    block = [pyhmmer.easel.TextSequence(name=name, sequence=text).digitize(amino) for name, text in single.items()]
    for trim in (False, True):
        theirs = pyhmmer.hmmalign(pyhmmer.plan7.HMMFile(files[0]).read(), block, all_consensus_cols=True, trim=trim)
        assert [row.residues for row in profile.align(toy, single, trim=trim).rows] == list(theirs.alignment)


def test_the_best_of_several_strong_repeats_is_aligned(make):
    maker = make(length=400)
    model = profile.build({str(k): maker.relative(0.05) for k in range(4)})
    weaker = maker.relative(0.15)
    texts = {
        "late": weaker + maker.random(900) + maker.ancestor,
        "early": maker.ancestor + weaker,
        "none": "*",
        "no": "",
    }
    rows = profile.align(model, texts).rows
    assert ["".join(filter(str.isupper, row.residues)) for row in rows] == [maker.ancestor] * 2 + [""] * 2
    assert [row.residues.replace(".", "").replace("-", "").upper() for row in rows] == list(texts.values())


@pytest.mark.parametrize("format", ["stockholm", "pfam", "a2m", "afa"])
def test_written_alignments_read_back(toy, targets, tmp_path, format):
    aligned = profile.align(toy, {name: targets[name] for name in ("relative0", "relative3", "relative6")})
    aligned.write(tmp_path / "a", format)
    assert len(pyhmmer.easel.MSAFile(tmp_path / "a", format=format).read().sequences) == 3
    (back,) = profile.read_alignments(tmp_path / "a")
    nodes = [[[c for c in row.residues if c.isupper()] for row in one.rows] for one in (aligned, back)]
    assert nodes[0] == nodes[1] and len(back.rows[0].residues) == len(aligned.reference)


def test_psiblast_is_read_by_hmmer(toy, targets, tmp_path):
    aligned = profile.align(toy, {name: targets[name] for name in ("relative0", "relative3", "relative6")})
    aligned.write(tmp_path / "a", "PSIBLAST")
    theirs = pyhmmer.easel.MSAFile(tmp_path / "a", format="psiblast").read()
    assert list(theirs.alignment) == [row.residues.replace(".", "-") for row in aligned.rows]


ROWS = {"a": "CPECGKSFSQSSNLQKHQRTH", "b": "CDVCGKAFSRSDHLTRHQRIH", "c": "CNECGKGFSQ-SSLIRHQRVH"}


@pytest.mark.parametrize(
    ("opening", "template"),
    [
        ("CLUSTAL W (1.83) multiple sequence alignment\n\n", "{:<8}{}\n"),
        ("MUSCLE (3.8) multiple sequence alignment\n\n\n", "{:<8}{}\n"),
        (" 3 21\n", "{:<10}{}\n"),
        ("3 21\n", "{} {}\n"),
    ],
)
def test_clustal_and_phylip(tmp_path, opening, template):
    text = opening + "".join(template.format(*row) for row in ROWS.items())
    (path := tmp_path / "a").write_text(text)
    assert {row.name: row.residues for row in next(profile.read_alignments(path)).rows} == ROWS
    path.write_text(text[:-5])
    with pytest.raises(HMMError):
        next(profile.read_alignments(path))


@pytest.mark.parametrize("name", ["a.a2m", "a.fasta"])
def test_a2m_rows_of_one_length_are_not_taken_as_aligned(tmp_path, name):
    (tmp_path / name).write_text(">a\nCPaaECGK\n>b\nCDVCkkGK\n")
    assert [row.residues for row in next(profile.read_alignments(tmp_path / name)).rows] == ["CPaaEC..GK", "CD..VCkkGK"]
    assert len(next(profile.read_alignments(tmp_path / name, "afa")).rows[0].residues) == 8


def test_masked_columns_and_chosen_nodes(tmp_path):
    marks = {"mask": "." * 7 + "m" * 7 + "." * 7, "reference": ".." + "x" * 19}
    dataclasses.replace(profile.Alignment.of(ROWS), **marks).write(path := tmp_path / "a.sto")
    ours = profile.build(*profile.read_alignments(path))
    assert ours.match == pytest.approx(np.array(peer_build(path).match_emissions)[1:], abs=1e-4)
    assert ours.match[7] == pytest.approx(ours.residues.background) and ours.columns["MM"][7] == "m"
    assert profile.build(*profile.read_alignments(path), hand=True).columns["MAP"][0] == "3"
    with pytest.raises(DataError, match="RF line"):
        profile.build(ROWS, hand=True)


def test_dna_is_not_built_as_protein(make):
    assert profile.build({"a": make("ACGTRYKM", np.array([10] * 4 + [1] * 4), 100).ancestor}).alphabet == "DNA"
    with pytest.raises(DataError, match="nucleotides or amino acids"):
        profile.build({"a": "AGGAGAAG" * 5})
    assert profile.build({"a": "AGGAGAAG" * 5}, alphabet="DNA").max_length > 40
