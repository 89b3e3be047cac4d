"""Binary profiles and pressed libraries, in both directions with HMMER."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hidmark.apps import profile
from hidmark.apps.profile.pressed import SUFFIXES, Pressed
from hidmark.errors import DataError, FormatError

pyhmmer = pytest.importorskip("pyhmmer")


@pytest.fixture(scope="module")
def text(toy, make, tmp_path_factory):
    """Enough profiles to be packed, most of them unrelated to the targets."""
    others = [profile.build(make(length=length, seed=length).family(4)) for length in (9, 40, 70)]
    profiles = [
        one.replace(name=f"p{k}", accession=f"A{99 - k}" * (k % 3 > 0)) for k, one in enumerate([toy, *others] * 12)
    ]
    profile.write_profiles(profiles, path := tmp_path_factory.mktemp("library") / "lib.hmm")
    return path.read_text()


@pytest.fixture
def library(tmp_path, text):
    (path := tmp_path / "lib.hmm").write_text(text)
    assert profile.press(path) == 48
    return path


def found(results):
    return [[(hit.name, round(hit.score, 1), hit.best_domain.ali_from) for hit in hits] for hits in results]


def test_hmmer_scans_what_we_press_as_what_it_presses(library, files, tmp_path):
    pyhmmer.hmmer.hmmpress(pyhmmer.plan7.HMMFile(library, db=False), theirs := tmp_path / "peer.hmm")
    queries = pyhmmer.easel.SequenceFile(files[1], digital=True).read_block()[40:]
    results = []
    for path in (library, theirs):
        scans = pyhmmer.hmmscan(queries, pyhmmer.plan7.HMMPressedFile(path), cpus=1)
        results.append([[(hit.name, round(hit.score, 2)) for hit in hits] for hits in scans])
    assert results[0] == results[1] and sum(map(len, results[0])) > 100
    for suffix in (".h3m", ".h3f", ".h3p"):
        assert os.path.getsize(f"{library}{suffix}") == os.path.getsize(f"{theirs}{suffix}")
    stored = pyhmmer.plan7.HMMFile(f"{library}.h3m").read()
    assert (stored.name, stored.M, stored.cutoffs.gathering) == ("p0", 60, (30, 25))


@pytest.mark.parametrize("verb", [profile.search, profile.scan])
def test_every_form_of_a_library_gives_the_same_hits(library, targets, tmp_path, verb):
    pyhmmer.hmmer.hmmpress(pyhmmer.plan7.HMMFile(library, db=False), tmp_path / "peer.hmm")
    (tmp_path / "lone.gz").write_bytes(gzip.compress(Path(f"{library}.h3m").read_bytes(), 1))
    queries = dict(list(targets.items())[38:46])
    expected = found(verb(list(profile.read_profiles(library)), queries))
    for path in (library, tmp_path / "peer.hmm", tmp_path / "peer.hmm.h3m", tmp_path / "lone.gz"):
        assert found(verb(path, queries)) == expected
    assert sum(map(len, expected)) >= 72


def test_a_pressed_dna_library(make, tmp_path):
    maker = make("ACGT", np.ones(4), 70)
    profile.write_profiles(profile.build(maker.family(change=0.1)), path := tmp_path / "dna.hmm")
    genome = {"g": maker.random(300) + maker.ancestor}
    before = found(profile.nhmmer(path, genome))
    profile.press(path)
    assert found(profile.nhmmer(path, genome)) == before != [[]]
    assert next(iter(pyhmmer.plan7.HMMPressedFile(path))).M == 70


def test_a_scan_reads_only_the_profiles_that_pass_the_first_filter(library, make, monkeypatch):
    read, original = [], Pressed.profile
    monkeypatch.setattr(Pressed, "profile", lambda self, index: read.append(index) or original(self, index))
    (hits,) = profile.scan(library, {"q": make().ancestor})
    assert len(hits) == 12 and 12 <= len(read) <= 24


@pytest.mark.parametrize("age", [100, -100])
def test_a_changed_library_is_read_as_text(library, toy, make, age):
    profile.write_profiles(toy, library)
    os.utime(library, (os.path.getmtime(f"{library}.h3m") + age,) * 2)
    with pytest.warns(UserWarning, match="changed since it was pressed"):
        assert [hits.query.name for hits in profile.search(library, {"q": make().ancestor})] == ["toy"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_cut_or_foreign_file_is_refused_by_name(library, suffix):
    whole = (path := Path(f"{library}{suffix}")).read_bytes()
    last_record = whole.rfind(whole[:8])
    for damaged in (b"", whole[:3], whole[:100], whole[:last_record], whole[:-1], b"%PDF" * len(whole)):
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match=f"lib.hmm{suffix}"):
            next(profile.scan(library, {"q": "MKV"}))


@pytest.fixture(scope="module")
def small(toy, tmp_path_factory):
    profile.write_profiles([toy, toy.replace(name="two", accession="")], path := tmp_path_factory.mktemp("small") / "s")
    profile.press(path)
    path.unlink()
    return path, {suffix: Path(f"{path}{suffix}").read_bytes() for suffix in SUFFIXES}


@given(st.sampled_from([".h3m", ".h3f"]), st.integers(-500, 40), st.sampled_from([b"\xff" * 4, b"\0" * 4, b"\x7f"]))
def test_a_damaged_header_is_read_or_refused(small, suffix, place, patch):
    path, whole = small
    for name, data in whole.items():
        start = place % len(data)
        Path(f"{path}{name}").write_bytes(data[:start] + patch + data[start + len(patch) :] if name == suffix else data)
    try:
        assert len(list(profile.search(path, {"q": "MKV"}))) == 2
    except FormatError as error:
        assert f"{path}.h3" in str(error)


def test_pressing_loses_nothing(run, library, text):
    before = {path: path.read_bytes() for path in Path().glob("lib.hmm.*")}
    assert "--force" in run("profile", "press", library).err
    library.write_text(text * 2)
    with pytest.raises(DataError, match="two profiles called p0"):
        profile.press(library, force=True)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.name != "lib.hmm"} == before
    library.write_text(text)
    assert "Pressed 48 profiles" in run("profile", "press", "-f", library).err
