"""Searches give pyhmmer's hits, scores, envelopes and alignments."""

import pytest

from hidmark.apps import profile
from hidmark.apps.profile import engine, library, searching, sequences
from hidmark.errors import DataError, HMMError, ModelError

pyhmmer = pytest.importorskip("pyhmmer")
PROTEIN = ["tutorial/globins4", "tutorial/fn3", "tutorial/Pkinase"]
PROTEIN += ["pfam/RRM_1", "pfam/Caudal_act", "pfam/LuxC", "pfam/PF02826"]
PROTEOME = "938293.PRJEB85.HG003687.faa.gz"


def peer(verb, hmms, fasta, **options):
    block = pyhmmer.easel.SequenceFile(fasta, digital=True, alphabet=pyhmmer.easel.Alphabet.amino()).read_block()
    models = list(pyhmmer.plan7.HMMFile(hmms))
    pipeline = pyhmmer.plan7.Pipeline(block.alphabet, **options)
    if verb == "search":
        return [pipeline.search_hmm(models[0], block)]
    return list(pyhmmer.hmmscan(block, models, cpus=1, **options))


def assert_same(ours, theirs):
    assert sorted(hit.name for hit in ours) == sorted(hit.name for hit in theirs.reported)
    found = {hit.name: hit for hit in ours}
    for hit in theirs.reported:
        mine = found[hit.name]
        assert (mine.score, mine.bias) == pytest.approx((hit.score, hit.bias), abs=0.01)
        assert mine.evalue == pytest.approx(hit.evalue, rel=0.01, abs=1e-300) and mine.included == hit.included
        assert [(d.env_from, d.env_to) for d in mine.domains] == [(d.env_from, d.env_to) for d in hit.domains]
        for a, b in zip(mine.domains, hit.domains):
            shown = b.alignment
            assert (a.reported, a.included) == (b.reported, b.included)
            assert a.score == pytest.approx(b.score, abs=0.01)
            assert (a.c_evalue, a.i_evalue) == pytest.approx((b.c_evalue, b.i_evalue), rel=0.01, abs=1e-300)
            assert (a.ali_from, a.hmm_from) == (shown.target_from, shown.hmm_from)
            assert a.display()[:3] == (shown.hmm_sequence, shown.identity_sequence, shown.target_sequence)


def summary(results):
    return [[(hit.name, hit.score, hit.evalue, len(hit.domains)) for hit in hits] for hits in results]


@pytest.mark.parametrize("name", PROTEIN)
@pytest.mark.parametrize("database", [PROTEOME, "tutorial/globins45.fa", "tutorial/7LESS_DROME"])
def test_real_families(folder, name, database):
    paths = folder / f"{name}.hmm", folder / database
    assert_same(next(profile.search(*paths)), *peer("search", *paths))


def test_sevenless_scores_178_bits(folder):
    (hit,) = next(profile.search(folder / "tutorial/fn3.hmm", folder / "tutorial/7LESS_DROME"))
    assert (hit.name, hit.target.accession, round(hit.score, 1)) == ("7LESS_DROME", "P13368", 178.0)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, None),
        ({"filters": False, "E": 1000}, {"F1": 1, "F2": 1, "F3": 1, "bias_filter": False, "E": 1000}),
        ({"bias_filter": False, "null2": False, "seed": 7}, None),
        ({"T": 20, "domT": 15, "incT": 60, "incdomT": 40}, None),
        ({"E": 1e-3, "domE": 1e-6, "incE": 1e-12, "incdomE": 1e-9, "Z": 1e5, "domZ": 50}, None),
        ({"cutoffs": "GA"}, {"bit_cutoffs": "gathering"}),
    ],
)
def test_options(files, ours, theirs):
    hits = next(profile.search(*files, **ours))
    assert len(hits) > 5
    assert_same(hits, *peer("search", *files, **(theirs or ours)))


def test_scan(files, toy, make):
    profile.write_profiles(
        [toy, profile.build(make().family(4), "few"), profile.build(make(seed=1).family())], files[0]
    )
    ours, theirs = list(profile.scan(*files)), peer("scan", *files)
    assert len(ours) == len(theirs) and max(map(len, ours)) == 2
    for pair in zip(ours, theirs):
        assert_same(*pair)


def test_a_long_strong_match_keeps_its_range(files, make):
    maker = make(length=1500)
    profile.write_profiles(profile.build(maker.family(4, change=0.05)), files[0])
    files[1].write_text(f">twice\n{maker.ancestor}{maker.random(300)}{maker.relative(0.1)}\n>short\nW\n")
    hits = next(profile.search(*files))
    assert hits[0].score > 3000
    assert_same(hits, *peer("search", *files))


@pytest.mark.parametrize("verb", [profile.search, profile.scan])
def test_blocks_batches_and_threads_change_nothing(files, toy, verb, monkeypatch):
    profile.write_profiles([toy.replace(name=f"toy{k}") for k in range(4)], files[0])
    whole = summary(verb(*files, threads=1))
    monkeypatch.setattr(sequences, "BLOCK_SIZE", 400)
    monkeypatch.setattr(library, "_BATCH_NODES", 1)
    monkeypatch.setattr(searching, "_LEAST_CELLS", 1)
    assert summary(verb(*files, threads=3)) == whole


def test_a_library_scans_one_sequence_as_it_would_many(make, targets):
    profiles = [profile.build(make(length=20 + 40 * k, seed=k % 2).family(4), f"p{k}") for k in range(10)]
    kept, queries = profile.Library(profiles), {**targets, "empty": ""}
    for options in ({}, {"F2": 0.5, "F3": 0.5, "E": 100}):
        together = summary(profile.scan(profiles, queries, **options))
        assert [summary(profile.scan(kept, [query], **options))[0] for query in queries.items()] == together
        assert sum(map(len, together)) > 50


def test_a_spent_stream_is_not_taken_for_an_empty_database(toy, targets, monkeypatch):
    monkeypatch.setattr(sequences, "BLOCK_SIZE", 100)
    monkeypatch.setattr(library, "_BATCH_NODES", 1)
    with pytest.raises(HMMError, match="several passes"):
        list(profile.search([toy, toy], iter(targets.items())))


def test_odd_sequences(toy, make):
    odd = {
        "empty": "",
        "stop": "***",
        "one": "w",
        "unknown": "X" * 99,
        "spaced": " 1 " + "-".join(make().ancestor.lower()),
    }
    hits = next(profile.search(toy, odd, filters=False))
    assert hits.n_targets == 5 and [hit.name for hit in hits if hit.included] == ["spaced"]
    assert hits.to_frame().iloc[0][["ali_from", "ali_to"]].tolist() == [1, 60]


def test_refusals(toy, make, monkeypatch):
    with pytest.raises(DataError, match="from gene on are DNA"):
        next(profile.search(toy, {"gene": "ACGT" * 20}))
    with pytest.raises(DataError, match=r"second has '\?' at position 3"):
        next(profile.search(toy, {"first": "MKV", "second": "MK?V"}))
    with pytest.raises(ModelError, match="no TC cutoffs"):
        next(profile.search(toy, {"a": "MKV"}, cutoffs="TC"))
    with pytest.raises(ModelError, match="STATS"):
        next(profile.search(toy.replace(statistics={}), {"a": "MKV"}))
    monkeypatch.setattr(engine, "MAX_CELLS", 100)
    with pytest.raises(DataError, match="limit of 100"):
        next(profile.search(toy, {"a": make().ancestor}))


def test_packed_profiles_find_what_each_finds_alone(toy, make, targets):
    """Enough profiles to fill a pack, several to a lane, and one too long for it."""
    profiles = [slice_of(toy, k % 31, 60 - k % 23).replace(name=f"p{k}") for k in range(150)]
    profiles.append(profile.build(make(length=700).family(3), "long"))
    queries = {**dict(list(targets.items())[35:]), "empty": ""}
    assert next(iter(library.batches_of(profiles, profile.Options()))).is_packed.sum() == 150
    alone = [summary(profile.search(one, queries))[0] for one in profiles]
    assert summary(profile.search(profiles, queries)) == alone and sum(map(len, alone)) > 500
    kept = profile.Library(profiles)
    for name in ("decoy39", "relative9", "relative15", "empty"):
        (hits,) = profile.scan(kept, {name: queries[name]}, T=-100)
        expected = {one.name: score for one, found in zip(profiles, alone) for key, score, *_ in found if key == name}
        assert {hit.name: hit.score for hit in hits} == expected


def slice_of(model, first, last):
    parts = {"match": model.match[first:last], "columns": {}}
    return model.replace(
        **parts, insert=model.insert[first : last + 1], transitions=model.transitions[first : last + 1]
    )


def test_a_bit_score_threshold_only_hides_hits(files):
    everything = next(profile.search(*files, T=-100))
    for least in [hit.score - 0.01 for hit in everything]:
        assert [hit.name for hit in next(profile.search(*files, T=least))] == [
            hit.name for hit in everything if hit.score >= least
        ]
