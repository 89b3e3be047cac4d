"""A file read in pieces, a sequence read in stretches and small files read as one: reading each whole is the oracle."""

import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hidmark as hm
from hidmark.io.tables import pieces, read_table, stacks, write_table
from hidmark.io.tables.parts import parts_of
from hidmark.io.tables.writing import table_text

TRUTH = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0, 2], [1, 0.5]), columns=["x"])
FEATURES = ["title", "blanks", "subtotals", "total", "bare", "lines", "inch", "note", "commas", "tail", "missing"]


def untidy(features, n_rows=420, first=0):
    """A table's text, as a person might have left it."""
    x = np.abs(TRUTH.sample(n_rows, seed=first).observations).round(2) + 1
    if "missing" in features:
        x[5::31] = np.nan
    remark = '"two\nlines, ""quoted"""' if "lines" in features else "none"
    rows = [[f"s{k % 3}", str(first + k), f"{x[k]:.2f}".replace("nan", "-"), remark, ""] for k in range(n_rows)]
    rows[3][3] = '5" pipe' if "inch" in features else remark
    rows[2][4] = "checked" if "note" in features else ""
    if "total" in features or "bare" in features:
        rows.append(["Total" if "total" in features else "", "", f"{np.nansum(x):.2f}", "", ""])
    for end in range(n_rows - 10, 0, -70) if "subtotals" in features else ():
        rows.insert(end, ["Subtotal", "", f"{np.nansum(x[max(end - 70, 0) : end]):.2f}", "", ""])
    lines = [";".join(row) for row in [["shop", "t", "x", "remark", ""], *rows]]
    lines = [line + "\n;;;;\n" * (k % 9 == 8 and "blanks" in features) for k, line in enumerate(lines)]
    text = f"Sales from {first}\n\n" * ("title" in features) + "\n".join(lines) + "\n;;;;" * 900 * ("tail" in features)
    return text.replace(".", ",") if "commas" in features else text


def outcome(model, data):
    """All that a user sees of scoring and decoding."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        hm.decode(model, data, "out.csv", "smooth")
    return sorted({str(one.message) for one in said}), pd.read_csv("out.csv", dtype={"x": str})


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(st.sampled_from(FEATURES), min_size=4), st.integers(1500, 4000))
def test_an_untidy_file_reads_the_same_in_pieces(monkeypatch, in_pieces, features, characters):
    Path("t.csv").write_text(untidy(features))
    monkeypatch.setattr(pieces, "LARGE_BYTES", 1 << 30)
    said, whole = outcome(model := TRUTH.replace(by="shop", time="t"), "t.csv")
    assert whole.t.tolist() == list(range(420))
    in_pieces(characters)
    said_again, pieced = outcome(model, "t.csv")
    assert said_again == said
    pd.testing.assert_frame_equal(pieced, whole)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sets(st.sampled_from(FEATURES).filter(lambda name: name != "note")), min_size=3, max_size=3))
def test_untidy_files_read_the_same_in_a_stack(monkeypatch, each):
    Path("parts").mkdir(exist_ok=True)
    for k, features in enumerate(each * 2):
        Path(f"parts/{k // 3 + k % 3 * 2}.csv").write_text(untidy(features, 90, 90 * k))
    monkeypatch.setattr(stacks, "SMALL_BYTES", 1 << 19)
    _, stacked = outcome(model := TRUTH.replace(by="shop", time="t"), "parts")
    assert stacked.t.tolist() == list(range(540))
    monkeypatch.setattr(stacks, "SMALL_BYTES", 0)
    pd.testing.assert_frame_equal(stacked, outcome(model, "parts")[1])


@pytest.mark.parametrize("ending", ["csv", "tsv.gz", "parquet"])
def test_small_files_are_read_as_one_table_and_stay_apart(run, ending):
    frames = [TRUTH.sample(20 + k, seed=k).to_frame()[["x"]].assign(word="=1+1") for k in range(5)]
    for k, frame in enumerate(frames):
        (path := Path(f"in/site={k}/a.{ending}")).parent.mkdir(parents=True)
        separator = "\t" if "tsv" in ending else ","
        frame.to_parquet(path) if ending == "parquet" else frame.to_csv(path, index=False, sep=separator)
    files = hm.Files("in", by="")
    assert [len(table.files) for table in pieces.read_files(files.paths, files.options)] == [5]
    TRUTH.save("m.json")
    scores = run("score", "m.json", "in", "--json", "--by", "site").json["sequences"]
    assert [(own["file"], own["id"]) for own in scores] == [(path, str(k)) for k, path in enumerate(files.paths)]
    assert [own["log_likelihood"] for own in scores] == pytest.approx(list(map(TRUTH.log_likelihood, frames)))
    hm.decode(TRUTH, files, "out/")
    for k, frame in enumerate(frames):
        path = f"out/site={k}/a.{ending}"
        written = pd.read_parquet(path) if ending == "parquet" else pd.read_csv(path, sep=separator)
        assert written.state.tolist() == TRUTH.viterbi(frame).labels
        assert set(written.word) == {"=1+1" if ending == "parquet" else "'=1+1"}


@pytest.mark.parametrize(("text", "message"), [("x\n1\noops\n", "Row 3"), ("x\n1\ninf\n", "Row 3"), ("x\n", "no rows")])
def test_a_fault_in_a_stack_is_named_by_its_file(text, message):
    for name, own in (("a", "x\n1\n2\n"), ("b", text), ("c", "x\n3\n")):
        Path(f"{name}.csv").write_text(own)
    with pytest.raises(hm.HMMError, match=rf"b\.csv: .*{message}|{message} of b\.csv"):
        hm.score(TRUTH, hm.Files("*.csv"))


def test_a_late_word_makes_the_whole_column_words(in_pieces):
    cells = ["007", "1.50", "none"] * 500 + ["other"]
    Path("t.csv").write_text("\n".join(["x", *cells]))
    in_pieces(2000, 10_000)
    fit = hm.fit("t.csv", 1, "categorical", columns=["x"], warn=False)
    assert set(fit.model.emission.symbols) == set(cells)


def test_pieces_that_disagree_on_the_decimal_mark_are_refused(in_pieces):
    Path("t.tsv").write_text("\n".join(["x\ty", *["1.200\ta"] * 600, *["7\ta"] * 900, "1,5\ta"]))
    in_pieces(2000, 10_000)
    with pytest.raises(hm.DataError, match=r"Row 1502, column 'x' is '1,5'.*decimal"):
        hm.score(TRUTH, "t.tsv")
    expected = TRUTH.log_likelihood([1200] * 600 + [7] * 900 + [1.5])
    assert hm.score(TRUTH, hm.Files("t.tsv", decimal=",")) == pytest.approx([expected])


def test_a_column_of_parquet_takes_its_type_from_all_the_pieces(in_pieces):
    frame = pd.DataFrame({"x": np.arange(901) % 3, "code": ["1.50"] * 900 + ["A"], "n": ["1"] * 900 + ["2.5"]})
    frame.to_csv("t.csv", index=False)
    in_pieces(2000, 10_000)
    hm.decode(TRUTH, "t.csv", "out.parquet")
    written = pd.read_parquet("out.parquet")
    assert (written.code.tolist(), written.n.tolist()) == (frame.code.tolist(), [1.0] * 900 + [2.5])


def log(n_rows=900):
    """One sensor's readings, with gaps only in their later half."""
    rng, t = np.random.default_rng(0), np.arange(n_rows)
    t[n_rows // 2 :] += (rng.random(n_rows - n_rows // 2) < 0.1).cumsum() * 3
    return pd.DataFrame({"t": t, "x": TRUTH.sample(n_rows, seed=0).observations.round(3), "z": rng.random(n_rows)})


def fitted(**options):
    return lambda frame: hm.fit(frame, 2, columns=["x"], time="t", max_iter=2, restarts=1, warn=False, **options).model


LONG = {
    "no time": (lambda _: TRUTH, "as it is"),
    "gaps": (lambda _: TRUTH.replace(time="t", step=1), "shuffled"),
    "off the grid": (lambda _: TRUTH.replace(time="t", step=0.7), "as it is"),
    "rates": (lambda _: TRUTH.replace(transitions=hm.Rates([[0, 0.1], [0.2, 0]]), time="t"), "reversed"),
    "lags": (fitted(emission=hm.Regression.family(lags=2)), "reversed"),
    "autoregression": (lambda frame: hm.fit_autoregression(frame[["x"]], 2, lags=2, max_iter=2).model, "as it is"),
    "changes": (fitted(transform="differences"), "shuffled"),
    "filled in": (fitted(covariates=["z"]), "shuffled"),
    "durations": (fitted(durations="poisson", max_duration=4), "as it is"),
}


@pytest.mark.filterwarnings("ignore::hidmark.FitWarning")
@pytest.mark.parametrize("kind", LONG)
def test_a_sequence_in_stretches_is_the_sequence(run, in_pieces, kind):
    (build, order), frame = LONG[kind], log()
    frame = frame.sample(frac=1, random_state=0) if order == "shuffled" else frame[:: -1 if order == "reversed" else 1]
    frame.to_csv("t.csv", index=False)
    (model := build(frame)).save("m.json")
    in_pieces(9000, 200)
    files = hm.Files("t.csv", time=model.time or "")
    assert len(parts_of(files.paths, files.reader_for_model(model), model.file_rules).each[0].stretches) > 3
    (score,) = run("score", "m.json", "t.csv", "--json", "--time", files.time).json["sequences"]
    assert (score["rows"], score["log_likelihood"]) == (900, pytest.approx(model.log_likelihood(frame), rel=1e-12))
    fits = [hm.fit(data, init=model, max_iter=2, tol=None) for data in (files, frame)]
    assert (fits[0].n_rows, fits[0].history) == (900, pytest.approx(fits[1].history, rel=1e-10))
    for method in ("viterbi", "smooth"):
        hm.decode(model, files, "out.csv", method)
        expected = pd.DataFrame(getattr(model, method)(frame).to_dict(keys=False))
        pd.testing.assert_frame_equal(pd.read_csv("out.csv")[list(expected)], expected, atol=1e-10)


def test_long_and_short_sequences_share_a_file(in_pieces):
    frame = log().assign(shop=np.where(np.arange(900) % 7, "long", np.arange(900) % 3))
    frame.to_csv("t.csv", index=False)
    in_pieces(9000, 100)
    model = TRUTH.replace(by="shop", time="t", step=1)
    assert model.log_likelihood("t.csv") == pytest.approx(model.log_likelihood(model.batch(frame)), rel=1e-12)
    hm.decode(model, "t.csv", "out.csv")
    assert pd.read_csv("out.csv").state.tolist() == model.viterbi(frame).labels


def test_a_fault_in_a_long_sequence_is_named_by_its_line(in_pieces):
    frame = log()[::-1]
    frame.iloc[300, 1] = np.inf
    frame.to_csv("t.csv", index=False)
    in_pieces(9000, 100)
    for verb in (hm.score, lambda model, data: hm.fit(data, init=model)):
        with pytest.raises(hm.DataError, match=r"t\.csv: Row 302, column 'x' is inf"):
            verb(TRUTH.replace(time="t", step=1), "t.csv")


def test_a_long_sequence_is_never_in_memory(monkeypatch, in_pieces):
    log(n_rows := 400_000)[["t", "x"]].to_parquet("t.parquet")
    in_pieces(rows=20_000)
    monkeypatch.setattr(pieces, "PIECE_CELLS", 40_000)
    model = TRUTH.replace(by="", time="t")
    model.viterbi(np.zeros(n_rows))  # the engine keeps its working memory
    hm.decode(model, "t.parquet", "out.parquet")  # imports and kernels load once, and take more than the rows would
    tracemalloc.start()
    try:
        hm.decode(model, "t.parquet", "out.parquet")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n_rows


CELLS = st.sampled_from(["1.5", "-2", "a b", " a", "=1+1", "'=1+1", "", "1,5", '"q"', "NA", "+x", "Total"])


@pytest.mark.filterwarnings("ignore::hidmark.ReadWarning")
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(CELLS, min_size=1, max_size=2), st.sampled_from(["\n", "\r\n", "\t\n", "\n\n"]))
def test_a_digit_added_to_each_line_is_what_writing_each_cell_gives(cells, ending):
    Path("t.tsv").write_bytes(
        ("x\tstate\n" + "".join(f"{k}.5\t{cell}{ending}" for k, cell in enumerate(cells * 3))).encode()
    )
    with read_table("t.tsv") as table:
        added = {"state": np.arange(table.n_rows)}
        write_table(added, "out.tsv", table)
        assert Path("out.tsv").read_bytes().decode() == table_text(added, table, "\t")


def test_a_table_may_be_read_before_the_model(run, monkeypatch):
    (frame := log()).to_csv("t.csv", index=False)
    TRUTH.save("m.json")
    monkeypatch.setattr(stacks, "SMALL_BYTES", 0)
    assert run("decode", "m.json", "t.csv").out == frame.assign(state=TRUTH.viterbi(frame).labels).to_csv(
        index=False, lineterminator="\n"
    )
    assert "is an input" in run("decode", "m.json", "t.csv", "-o", "t.csv").err


def test_the_clocks_may_first_change_after_the_rows_that_show_the_roles(monkeypatch, in_pieces):
    stamps = pd.date_range("2024-02-01", "2024-03-20", freq="h", tz="America/New_York")
    pd.DataFrame({"t": stamps, "x": np.sin(stamps.hour * np.pi / 12) + stamps.day % 3}).to_csv("t.csv", index=False)
    in_pieces(9000, 2000)
    monkeypatch.setattr(pieces, "_ENOUGH_ROWS", 100)
    family = hm.Regression.family(covariates=[], cycles={"day": 1})
    assert hm.fit("t.csv", 1, family, warn=False).model.emission.design.zone == "America/New_York"
