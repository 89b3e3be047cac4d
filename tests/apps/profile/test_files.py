"""Profile and sequence files, and the commands."""

import gzip
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hidmark.apps import profile
from hidmark.apps.profile import records
from hidmark.apps.profile.sequences import read_sequences
from hidmark.errors import FormatError

SearchIO = pytest.importorskip("Bio.SearchIO")
SAMPLE = Path(__file__).parents[2] / "samples/profile-3f.hmm"


def assert_close(a, b):
    assert (a.name, a.accession, a.cutoffs, a.consensus) == (b.name, b.accession, b.cutoffs, b.consensus)
    for part in ("match", "insert", "transitions", "composition"):
        assert getattr(a, part) == pytest.approx(getattr(b, part), rel=1e-4)


def test_a_stored_profile_still_opens():
    (model,) = profile.read_profiles(SAMPLE)
    assert (model.name, model.consensus.upper(), len(model.statistics)) == ("walker", "GPSGSGKST", 3)
    assert pickle.loads(pickle.dumps(model)) == model


@pytest.mark.parametrize("chunk", [1, 100, 1 << 18])
def test_many_profiles_read_back_with_crlf_and_blank_lines(files, toy, chunk, monkeypatch):
    monkeypatch.setattr(records, "_CHUNK", chunk)
    text = "\n" + files[0].read_text().replace("LENG", "\nLENG") + "\n\n"
    files[0].write_bytes(gzip.compress((text * 3).rstrip().replace("\n", "\r\n").encode()))
    found = list(profile.read_profiles(files[0]))
    assert len(found) == 3
    assert_close(found[2], toy)


@pytest.mark.parametrize("version", "bcde")
def test_older_versions(files, toy, version):
    text = re.sub(r"MM +no\n" if version == "e" else r"(MM +no|CONS +yes)\n", "", files[0].read_text())
    text = re.sub(r" (\w) - - -\n", r" \1 - -\n" if version == "e" else " - -\n", text)
    files[0].write_text(text.replace("HMMER3/f", f"HMMER3/{version}"))
    assert_close(*profile.read_profiles(files[0]), toy)


def test_hmmer_reads_rewritten_profiles_as_it_reads_the_originals(folder, tmp_path):
    pyhmmer = pytest.importorskip("pyhmmer")
    for path in folder.glob("*/*.hmm"):
        profile.write_profiles(profile.read_profiles(path), tmp_path / "again.hmm")
        assert pyhmmer.plan7.HMMFile(tmp_path / "again.hmm").read() == pyhmmer.plan7.HMMFile(path).read()


@given(st.data())
def test_a_damaged_profile_is_read_whole_or_refused(tmp_path_factory, draws):
    text, path = SAMPLE.read_text(), tmp_path_factory.getbasetemp() / "damaged.hmm"
    start = draws.draw(st.integers(0, len(text) - 3))
    stop = start + draws.draw(st.sampled_from([0, 1, 9, 200, len(text)]))
    path.write_text(
        text[:start] + draws.draw(st.sampled_from(["", "\n", "x", "-", "*", "nan", "\n//\n"])) + text[stop:]
    )
    try:
        (model,) = profile.read_profiles(path)
    except FormatError as error:
        assert "damaged.hmm" in str(error)
    else:
        assert stop < len(text) and len(model) == 9 and np.allclose(model.match.sum(axis=1), 1, atol=0.01)


@pytest.mark.parametrize(
    ("line", "replacement", "message"),
    [
        (30, None, "cut short at line 29"),
        (3, "LENG  nine", "line 3: 'LENG  nine'"),
        (21, "  1 2 3", "line 21: expected"),
        (22, "", "LENG is 9, but"),
    ],
)
def test_errors_name_the_line(tmp_path, line, replacement, message):
    lines = SAMPLE.read_text().splitlines()
    lines[line - 1 :] = [] if replacement is None else [replacement, *lines[line:]]
    (tmp_path / "p.hmm").write_text("\n".join(lines))
    with pytest.raises(FormatError, match=message):
        list(profile.read_profiles(tmp_path / "p.hmm"))


def test_genbank_is_read_and_its_truncation_noticed(tmp_path):
    from Bio import Seq, SeqIO, SeqRecord

    entry = SeqRecord.SeqRecord(Seq.Seq("ACGTN" * 30), "X1.1", "locus", "a gene", annotations={"molecule_type": "DNA"})
    SeqIO.write([entry, entry], path := tmp_path / "a.gb", "genbank")
    assert list(read_sequences(path)) == [("locus", "ACGTN" * 30, "a gene", "X1.1")] * 2
    path.write_text(path.read_text()[:-40])
    with pytest.raises(FormatError, match="cut short at line"):
        list(read_sequences(path))


@pytest.mark.parametrize("verb", ["search", "scan"])
def test_biopython_parses_every_output(run, files, verb):
    assert run("profile", verb, "--tblout", "t", "--domtblout", "d", "-o", "o", "--cpu", "0", *files).status == 0
    results = getattr(profile, verb)(*files)
    expected = [(hits.query.name, hit.name, round(hit.score, 1)) for hits in results for hit in hits]
    spans = []
    for path, kind in {"t": "hmmer3-tab", "d": f"hmm{verb}3-domtab", "o": "hmmer3-text"}.items():
        hits = [hit for query in SearchIO.parse(path, kind) for hit in query]
        assert [(hit.query_id, hit.id, hit.bitscore) for hit in hits] == expected
        spans.append([(hsp.hit_range, hsp.query_range, hsp.bitscore) for hit in hits for hsp in hit if path != "t"])
    assert spans[1] == spans[2]
    assert all(len(str(hsp.hit.seq).replace("-", "").replace(".", "")) == hsp.hit_span for hit in hits for hsp in hit)


def test_tables_match_hmmers_published_ones(run, folder):
    inputs = folder / "pfam/PF02826.hmm", *folder.glob("*.faa.gz")
    assert (
        "Alignments" not in run("profile", "search", "--noali", "--tblout", "tbl", "--domtblout", "domtbl", *inputs).out
    )
    for name in ("tbl", "domtbl"):
        tables = Path(name), folder / f"expected/PF02826.{name}"
        ours, theirs = ([line.split() for line in t.read_text().splitlines() if line[0] != "#"] for t in tables)
        assert ours == theirs


def test_flags_reach_the_search(run, files):
    flags = ["-E", "1e-9", "--domE", "1e-3", "--incE", "1e-20", "-Z", "1000", "--domZ", "5", "--max", "--seed", "3"]
    rows = run("profile", "search", *flags, "--tblout", "-", "-o", "/dev/null", *files).out.splitlines()[3:-1]
    hits = next(profile.search(*files, E=1e-9, domE=1e-3, incE=1e-20, Z=1000, domZ=5, filters=False, seed=3))
    assert [row.split()[4] for row in rows] == [f"{hit.evalue:.2g}" for hit in hits] != []


def test_align_then_build(run, files):
    assert run("profile", "align", "--trim", "-o", "a.sto", *files).status == 0
    assert run("profile", "align", "--outformat", "A2M", *files).out.startswith(">decoy0 about decoy0\n")
    assert "match states from 57 amino" in run("profile", "build", "-n", "again", "b.hmm", "a.sto").err
    assert run("profile", "build", "-o", "log", "c.hmm", "a.sto").err == "" and "57" in Path("log").read_text()
    assert run("profile", "build", "-n", "again", "a.sto").out == Path("b.hmm").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("search --tblout kept toy.hmm toy.hmm", "is not FASTA"),
        ("search --tblout kept targets.fa toy.hmm", "not a profile"),
        ("search --tblout kept -o kept toy.hmm targets.fa", "same name"),
        ("search --tblout targets.fa toy.hmm targets.fa", "is an input"),
        ("scan --cut_ga --cut_tc toy.hmm targets.fa", "only one of"),
        ("scan -E 0 toy.hmm targets.fa", "must be positive"),
        ("align --outformat pdf toy.hmm targets.fa", "must be one of"),
        ("build kept targets.fa", "all of one length"),
        ("build targets.fa toy.hmm", "neither Stockholm"),
    ],
)
def test_bad_commands_say_why_and_lose_nothing(run, files, words, message):
    Path("kept").write_text("precious")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run("profile", *words.split())
    assert outcome.status == 2 and message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_what_hmmer_tolerates_is_read(files, toy):
    text = files[0].read_text()
    files[0].write_text(
        "# a library\n" + text.replace("NAME  toy", "NAME  toy family") + "# the next\n" + text + "# end"
    )
    assert [one.name for one in profile.read_profiles(files[0])] == ["toy", "toy"]
    files[1].write_bytes(b">a 5\xb4 end\nMKV\n")
    assert list(read_sequences(files[1])) == [("a", "MKV", "5\\xb4 end", "")]


@given(
    st.lists(st.tuples(st.text("ab>|", min_size=1), st.text("ACGT*", max_size=30), st.text("x >")), min_size=1),
    st.integers(1, 40),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_fasta_reads_back_wherever_its_chunks_end(tmp_path_factory, rows, chunk, ending):
    lines = [[f">{name} {about}", *re.findall(".{1,7}", residues)] for name, residues, about in rows]
    (path := tmp_path_factory.getbasetemp() / "any.fa").write_bytes(ending.join(map(ending.join, lines)).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_CHUNK", chunk)
        assert list(read_sequences(path)) == [(name, residues, about.strip(), "") for name, residues, about in rows]


@pytest.mark.parametrize("command", ["search", "scan", "nhmmer", "phmmer", "jackhmmer", "build", "align", "press"])
def test_pipelines_find_a_version_in_the_help(run, command):
    outcome = run("profile", command, "-h")
    assert outcome.status == 0 and outcome.out.splitlines()[1].split()[:3] == ["#", "HMMER", "3.4"]
    assert f"Usage: hidmark profile {command}" in outcome.out


def test_the_flags_that_pipelines_pass(run, files):
    flags = ["--noali", "--notextw", "--acc", "-E", "1e-9", "--cpu", "1", "-o", "o"]
    assert run("profile", "scan", *flags, *files).status == 0
    assert {hit.id for query in SearchIO.parse("o", "hmmer3-text") for hit in query} == {"T1.1"}
    whole = run("profile", "search", "--notextw", "-A", "a.sto", "--pfamtblout", "p", *files).out
    assert (
        whole.count(" PP\n")
        == whole.count("== domain")
        < run("profile", "search", "--textw", "50", *files).out.count(" PP\n")
    )
    hits = next(profile.search(*files))
    included = [f"{hit.name}/{d.ali_from}-{d.ali_to}" for hit in hits for d in hit.domains if d.included]
    assert [row.name for row in next(profile.read_alignments("a.sto")).rows] == included
    rows = [line.split() for line in Path("p").read_text().splitlines() if line and line[0] != "#"]
    assert [row[:2] for row in rows[: len(hits)]] == [[hit.name, f"{hit.score:.1f}"] for hit in hits]
    assert len(rows) == len(hits) + sum(len(hit.reported_domains) for hit in hits)
    assert "#=GC RF" in run("profile", "align", "--allcol", "--outformat", "Pfam", *files).out


@given(st.floats(1e-9, 20), st.sampled_from(["{:.5f}", "{:.12f}", "{:e}", "{:+.3E}", "{:.17g}"]))
def test_a_score_is_read_however_it_is_written(tmp_path_factory, score, template):
    written, path = template.format(score), tmp_path_factory.getbasetemp() / "scores.hmm"
    path.write_text(re.sub(r"COMPO +\S+", f"COMPO\t{written}", SAMPLE.read_text()))
    assert next(profile.read_profiles(path)).composition[0] == pytest.approx(np.exp(-float(written)), rel=1e-12)
