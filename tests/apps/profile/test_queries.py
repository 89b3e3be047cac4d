"""phmmer and jackhmmer give HMMER's hits."""

from pathlib import Path

import pytest

from hidmark.apps import profile
from hidmark.errors import DataError, ModelError

pyhmmer = pytest.importorskip("pyhmmer")
AMINO = pyhmmer.easel.Alphabet.amino()


def digital(sequences):
    texts = (pyhmmer.easel.TextSequence(name=name, sequence=text) for name, text in sequences.items())
    return pyhmmer.easel.TextSequenceBlock(texts).digitize(AMINO)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"mx": "pam120", "popen": 0.05, "pextend": 0.6}, {"score_matrix": "PAM120", "popen": 0.05, "pextend": 0.6}),
    ],
)
def test_phmmer(targets, ours, theirs):
    queries = {name: targets[name] for name in ("relative0", "relative5", "ambiguous")}
    builder = pyhmmer.plan7.Builder(AMINO, **theirs)
    expected = [pyhmmer.plan7.Pipeline(AMINO).search_seq(one, digital(targets), builder) for one in digital(queries)]
    for mine, hits in zip(profile.phmmer(queries, targets, **ours), expected, strict=True):
        assert {hit.name: hit.score for hit in mine} == pytest.approx(
            {h.name: h.score for h in hits.reported}, abs=0.02
        )
        assert [hit.evalue for hit in mine] == pytest.approx([hit.evalue for hit in hits.reported], rel=0.02, abs=0)
        assert len(mine) > 3


def test_jackhmmer_finds_more_in_each_round_as_hmmer_does(targets):
    query = {"q": targets["relative6"]}
    (rounds,) = profile.jackhmmer(query, targets)
    (theirs,) = pyhmmer.hmmer.jackhmmer(
        digital(query), digital(targets), cpus=1, checkpoints=True, incE=1e-3, incdomE=1e-3
    )
    found = [{hit.name for hit in one.hits if hit.included} for one in rounds]
    assert found == [{hit.name for hit in one.hits.included} for one in theirs] and len(found[-1]) > len(found[0])
    assert rounds[-1].converged and rounds[0].new == found[0]
    assert [hit.score for hit in rounds[1].hits][:5] == pytest.approx(
        [hit.score for hit in theirs[1].hits][:5], abs=0.2
    )


def test_the_commands(run, files, make):
    from Bio import SearchIO

    Path("q.fa").write_text(f">q a query\n{make().ancestor}\n")
    assert run("profile", "phmmer", "-o", "o", "--tblout", "first", "q.fa", files[1]).status == 0
    (parsed,), (hits,) = SearchIO.parse("o", "hmmer3-text"), profile.phmmer("q.fa", files[1])
    assert [hit.id for hit in parsed] == [hit.name for hit in hits] != []
    flags = ["-N", "2", "--chkhmm", "c", "--chkali", "c", "-A", "a.sto", "--tblout", "last"]
    assert "@@ Round:                  2" in run("profile", "jackhmmer", *flags, "q.fa", files[1]).out
    assert (
        Path("a.sto").read_text() == Path("c-2.sto").read_text()
        and Path("last").read_text() != Path("first").read_text()
    )
    assert pyhmmer.easel.MSAFile("a.sto").read().names[0] == "q"
    assert [pyhmmer.plan7.HMMFile(f"c-{n}.hmm").read().name for n in (1, 2)] == ["q", "q-i1"]


def test_refusals(targets, tmp_path):
    with pytest.raises(DataError, match="query none must have"):
        next(profile.phmmer({"none": "*"}, targets))
    with pytest.raises(ModelError, match=r"popen=0\.5 must be"):
        profile.phmmer({"q": "MKV"}, targets, popen=0.5)
    with pytest.raises(ModelError, match="neither a file nor one of"):
        profile.phmmer({"q": "MKV"}, targets, mx="BLOSUM1")


def test_no_checkpoint_is_left_for_a_round_that_was_not_reached(run, files):
    Path("q.fa").write_text(">q\nWWCCHHWWCCHHWWCCHH\n")
    assert "CONVERGED (in 1 rounds)" in run("profile", "jackhmmer", "--chkhmm", "c", "q.fa", files[1]).out
    assert [path.name for path in Path().glob("c-*")] == ["c-1.hmm"]
