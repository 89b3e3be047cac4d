"""Nucleotide searches find nhmmer's loci, whatever the genome's composition."""

from pathlib import Path

import numpy as np
import pytest

from hidmark.apps import profile
from hidmark.apps.profile import strands
from hidmark.errors import DataError, ModelError

pyhmmer = pytest.importorskip("pyhmmer")
GC = [0.25, 0.35, 0.5, 0.65, 0.75]


def reverse_complement(text):
    return text[::-1].translate(str.maketrans("ACGT", "TGCA"))


def dna_maker(make, gc, length, seed=0):
    return make("ACGT", np.array([1 - gc, gc, gc, 1 - gc]), length, seed)


def peer_loci(path, genome):
    target = pyhmmer.easel.TextSequence(name="g", sequence=genome).digitize(pyhmmer.easel.Alphabet.dna())
    hits = next(pyhmmer.nhmmer(pyhmmer.plan7.HMMFile(path).read(), [target], cpus=1, F2=3e-3, F3=3e-5))
    places = ((hit.best_domain.alignment, hit.score) for hit in hits.reported if hit.evalue <= 1e-3)
    return {(shown.target_from, shown.target_to): score for shown, score in places}


@pytest.mark.parametrize("gc", GC)
def test_planted_loci_are_nhmmers(make, tmp_path, gc):
    maker = dna_maker(make, gc, 300)
    profile.write_profiles(profile.build(maker.family(8, 0.2)), path := tmp_path / "p.hmm")
    copies = [maker.relative(0.1 + k / 60, gaps=0.02).replace("-", "")[k % 3 * 90 :] for k in range(24)]
    genome = "".join(maker.random(1200) + (reverse_complement(c) if k % 2 else c) for k, c in enumerate(copies))
    theirs = peer_loci(path, genome)
    (hits,) = profile.nhmmer(path, {"g": genome})
    ours = {(hit.best_domain.ali_from, hit.best_domain.ali_to): hit.score for hit in hits}
    # Where paths are sampled, a window that differs by a few bases can give other ends.
    assert all(any(abs(a - c) + abs(b - d) <= 20 for c, d in ours) for a, b in theirs) and len(theirs) >= 18
    assert sum(ours.get(place) == pytest.approx(score, abs=0.3) for place, score in theirs.items()) >= len(theirs) - 1
    (whole,) = next(profile.search(path, {"g": genome}))
    assert {(locus.ali_from, locus.ali_to) for locus in whole.reported_domains} == ours.keys()


@pytest.mark.parametrize("gc", GC)
def test_random_dna_has_no_more_hits_than_its_evalues_say(make, gc):
    maker = dna_maker(make, gc, 80, seed=1)
    model = profile.build(maker.family(8, 0.2))
    (hits,) = profile.nhmmer(model, {"g": maker.random(60_000)}, F1=0.3, F2=0.3, F3=0.05, E=10)
    assert len(hits) <= 20 and not any(hit.evalue < 0.01 for hit in hits)


def test_loci_are_found_once_wherever_the_stretches_end(make, monkeypatch):
    monkeypatch.setattr(strands, "_STRETCH", 1000)
    maker = make("ACGT", np.ones(4), 70)
    model, genome, expected = profile.build(maker.family(change=0.1)), "", []
    for k in range(60):
        genome += maker.random(400 + 13 * k) * (k > 0)
        expected.append((len(genome) + 1, len(genome) + 70)[:: -1 if k % 2 else 1])
        genome += reverse_complement(maker.ancestor) if k % 2 else maker.ancestor
    sequences = {"other": maker.random(99), "empty": "", "unknown": "N" * 500, "one": "A", "genome": genome}
    cases = [
        (profile.search, {}, expected),
        (profile.scan, {}, expected),
        (profile.search, {"filters": False}, expected),
    ]
    cases += [(profile.search, {"strand": name}, expected[k::2]) for k, name in enumerate(["watson", "crick"])]
    for verb, options, wanted in cases:
        (hit,) = list(verb(model, sequences, E=1e-3, **options))[-1]
        assert sorted((d.ali_from, d.ali_to) for d in hit.reported_domains) == wanted
    with pytest.raises(DataError, match="protein has 'L' at position 3"):
        next(profile.search(model, {"protein": "MKLE"}))


def test_a_repeat_that_matches_everywhere(make):
    model = profile.build({"a": "ACGT" * 10})
    (hits,) = profile.nhmmer(model, {"g": make("ACGT", np.ones(4)).random(300) + "ACGT" * 500})
    assert len(hits) > 1 and all(hit.best_domain.ali_from > 290 and hit.score > 20 for hit in hits)


def test_the_command_writes_nhmmers_tables(run, folder):
    inputs = folder / "tutorial/MADE1.hmm", folder / "tutorial/dna_target.fa"
    shown = run("profile", "nhmmer", "--tblout", "t", "--dfamtblout", "d", "-A", "a", *inputs).out
    table, dfam = ([row.split() for row in Path(name).read_text().splitlines() if row[0] != "#"] for name in "td")
    assert " ".join(table[0][2:]) == "MADE1 DF0000629.2 4 80 302390 302466 302387 302466 330000 + 9.6e-11 38.8 7.4 -"
    assert [row[6] for row in table[:5]] == ["302390", "174456", "302466", "174493", "304073"]
    assert [row[6:12] for row in table] == [[*row[9:14], row[8]] for row in dfam]
    assert "9.6e-11   38.8   7.4  humanchr1_frag 302390 302466" in shown
    assert len(pyhmmer.easel.MSAFile("a").read().sequences) == 4


def test_queries_may_be_alignments_or_sequences(make, toy, tmp_path):
    maker = dna_maker(make, 0.5, 90)
    genome = {"g": maker.random(500) + reverse_complement(maker.ancestor) + maker.random(500)}
    profile.Alignment.of(maker.family(change=0.1)).write(tmp_path / "a.sto")
    (tmp_path / "q.fa").write_text(f">q\n{maker.ancestor}\n")
    for name in ("a.sto", "q.fa"):
        (hits,) = profile.nhmmer(tmp_path / name, genome, E=1e-3)
        assert [(hit.best_domain.ali_from, hit.best_domain.ali_to) for hit in hits] == [(590, 501)]
    with pytest.raises(ModelError, match="toy is a protein profile"):
        next(profile.nhmmer(toy, genome))
    with pytest.raises(ModelError, match="single sequences"):
        profile.nhmmer(tmp_path / "a.sto", genome, popen=0.1)
