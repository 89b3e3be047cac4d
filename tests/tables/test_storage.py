"""Files are only storage: however a table is split, or read in pieces, the single small file is the oracle."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hidmark as hm
from hidmark.io.tables import pieces

TRUTH = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0, 2], [1, 0.5]), columns=["x"])
MODEL = TRUTH.replace(by="shop", time="day", step="1d")


def panel(days=8, shops=30):
    """A row for each shop and day, in order of days, with some absent."""
    x = TRUTH.sample(days, seed=0, sequences=shops).observations.reshape(shops, days).T.ravel().round(4)
    dates = pd.date_range("2024-01-09", periods=days).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"day": np.repeat(dates, shops), "shop": [f"s{k}" for k in range(shops)] * days, "x": x})
    return frame[np.random.default_rng(0).random(len(frame)) > 0.1].reset_index(drop=True)


def split(frame, keys, **options):
    """Write all.csv, and a file for each key, named so that the first sorts last."""
    frame.to_csv("all.csv", index=False, **options)
    Path("parts").mkdir()
    for number, (_, rows) in enumerate(frame.groupby(keys, sort=False)):
        rows.to_csv(f"parts/{99 - number}.csv", index=False, **options)


def assert_same(fit, other):
    assert (fit.n_rows, fit.n_sequences) == (other.n_rows, other.n_sequences)
    assert (fit.model.by, fit.model.time, fit.model.step) == (other.model.by, other.model.time, other.model.step)
    assert fit.history == pytest.approx(other.history, rel=1e-10)
    assert fit.model.transitions == pytest.approx(other.model.transitions, abs=1e-9)


def test_a_file_a_day_is_the_single_file(run):
    split(frame := panel(), frame.day)
    fit = hm.fit("parts", 2)
    assert_same(fit, hm.fit("all.csv", 2))
    assert fit.choices[0] == "The 8 files are joined for each 'shop', in order of 'day'."
    assert np.array_equal(hm.score(fit.model, "parts"), hm.score(fit.model, "all.csv"))
    pd.testing.assert_frame_equal(*(MODEL.smooth(data).to_frame() for data in ("parts", "all.csv")))
    assert "files are joined" in run("fit", "parts", "--states", 2, "-o", "m.json").out
    for command in ("score", "forecast", "decode"):
        assert run(command, "m.json", "parts").out == run(command, "m.json", "all.csv").out != ""
    hm.decode(fit.model, "parts", "out/")
    decoded = pd.concat([pd.read_csv(f"out/{99 - day}.csv") for day in range(8)], ignore_index=True)
    pd.testing.assert_frame_equal(decoded, frame.assign(state=fit.model.viterbi(frame).labels))


def test_dates_and_words_are_settled_over_all_the_files():
    frame = panel(6)  # only the 13th and 14th show that days come first
    frame["day"] = pd.to_datetime(frame.day).dt.strftime("%d/%m/%Y")
    frame["x"] = np.where(frame.x > 1, "rain", "sun")
    frame.loc[frame.day == "09/01/2024", "x"] = "Rain"
    frame.loc[frame.day == "10/01/2024", "x"] = "7"
    split(frame, frame.day)
    fit = hm.fit("parts", 2, max_iter=5, warn=False)
    assert_same(fit, hm.fit("all.csv", 2, max_iter=5, warn=False))
    assert fit.model.emission.symbols == ("7", "rain", "sun")


def test_folders_may_hold_the_time_and_files_may_differ_in_format():
    frame = panel(4).assign(shop=lambda rows: rows.shop.str[1:].astype(int))
    frame.to_parquet("days", partition_cols=["day"])
    (first,) = Path("days/day=2024-01-10").iterdir()
    pd.read_parquet(first).to_csv(first.with_name("a.csv"), index=False)
    first.unlink()
    assert TRUTH.replace(step="1d").log_likelihood("days").sum() == pytest.approx(MODEL.log_likelihood(frame))


def test_ids_whose_times_overlap_stay_apart(run):
    frame = panel(6, 3)
    split(frame, (frame.day > "2024-01-11") ^ ((frame.shop == "s1") & (frame.day == "2024-01-10")))
    fit = hm.fit("parts", init=MODEL, max_iter=1, tol=None)
    assert (fit.n_sequences, "except for 1 whose times overlap" in fit.choices[0]) == (4, True)
    assert hm.score(MODEL, hm.Files("parts", join=True)).sum() == pytest.approx(MODEL.log_likelihood(frame))
    MODEL.save("m.json")
    for flags, count in (("--join", 3), ("--no-join", 6), ("--by file", 6)):
        assert len(run("score", "m.json", "parts", "--json", *flags.split()).json["sequences"]) == count


@pytest.mark.parametrize(
    ("times", "options", "count", "said"),
    [
        ([range(10), range(10, 20)], {}, 1, "are joined in order of 'day'."),
        ([[0], [1], [2], [3]], {}, 1, "are joined"),
        ([[0, 1, 2, 6, 7], range(11, 20)], {}, 1, "are joined"),
        ([range(10), range(11, 20)], {}, 2, "since the gaps between them are longer"),
        ([range(10), range(10, 20), range(30, 40)], {}, 2, "but not across 1 gap"),
        ([range(10), range(5, 20)], {}, 2, "since their times overlap"),
        ([range(10), range(10, 20)], {"topology": "left-right"}, 2, "an end or a topology"),
        ([range(10), range(10, 20)], {"by": "file"}, 2, "as asked"),
        ([range(10), range(10, 20)], {"time": ""}, 2, "no time column"),
    ],
)
def test_files_with_no_id_join_where_time_goes_on(times, options, count, said):
    rng = np.random.default_rng(0)
    for number, own in enumerate(times):
        pd.DataFrame({"day": own, "x": rng.normal(size=len(own))}).to_csv(f"{9 - number}.csv", index=False)
    fit = hm.fit(Path(), 2, "gaussian", columns=["x"], max_iter=2, warn=False, **{"time": "day"} | options)
    assert (fit.n_sequences, len(hm.score(fit.model, Path()))) == (count, count)
    assert said in fit.choices[0]


def test_a_weekend_between_files_is_one_step():
    days = pd.bdate_range("2024-01-01", periods=25)
    frame = pd.DataFrame({"day": days, "x": TRUTH.sample(25, seed=0).observations})
    split(frame, days.isocalendar().week.to_numpy())
    assert_same(*(hm.fit(data, init=TRUTH, max_iter=2, tol=None) for data in ("parts", "all.csv")))


def test_files_with_no_time_join_if_asked():
    split(frame := panel(1, 60)[["x"]], frame.index // 20)
    in_name_order = pd.concat([pd.read_csv(path) for path in sorted(Path("parts").iterdir())])
    assert hm.score(TRUTH, hm.Files("parts", join=True)) == pytest.approx([TRUTH.log_likelihood(in_name_order)])


@settings(max_examples=4)
@given(st.randoms(use_true_random=False))
def test_any_split_that_is_joined_decodes_as_the_frame_does(tmp_path_factory, random):
    folder, frame = tmp_path_factory.mktemp("parts"), panel(7, 5).sample(frac=1, random_state=random.randint(0, 99))
    frame["state"] = MODEL.viterbi(frame).labels
    for number, rows in frame.groupby(np.array([random.randint(0, 2) for _ in frame.x])):
        rows.to_parquet(folder / f"{number}.parquet", index=False)
    hm.decode(MODEL, hm.Files(folder, join=True), "out.csv")
    decoded = pd.read_csv("out.csv")
    assert (len(decoded), decoded.state.tolist()) == (len(frame), decoded.state_2.tolist())


@pytest.mark.parametrize(("name", "output"), [("t.csv", "o.csv"), ("t.csv.gz", "o.parquet"), ("t.parquet", "o.tsv")])
def test_a_large_file_is_the_small_one(run, in_pieces, name, output):
    frame = panel(40, 20).assign(note='two\n"lines"')[::-1]
    frame.to_parquet(name, index=False) if "parquet" in name else frame.to_csv(name, index=False)
    MODEL.save("m.json")

    def results():
        assert run("decode", "m.json", name, "--method", "smooth", "-o", output).status == 0
        written = pd.read_parquet(output) if "parquet" in output else pd.read_csv(output, sep=None, engine="python")
        return hm.fit(name, init=MODEL, max_iter=2, tol=None), hm.score(MODEL, name), written

    small = results()
    in_pieces()
    assert sum(1 for _ in pieces.read_pieces(name, hm.Files(name).options)) > 2
    large = results()
    assert_same(large[0], small[0])
    assert large[1] == pytest.approx(small[1], rel=1e-12)
    pd.testing.assert_frame_equal(large[2], small[2])


def test_an_id_that_does_not_come_round_within_one_piece_is_found(in_pieces):
    panel(4, 500).to_csv("t.csv", index=False)
    in_pieces()
    fit = hm.fit("t.csv", init=TRUTH, max_iter=1, tol=None)
    assert (fit.model.by, fit.model.time, fit.n_sequences) == ("shop", "day", 500)


@pytest.mark.parametrize(
    ("cells", "message"),
    [("2024-03-01,s1,inf", "is inf"), ("2024-03-01,s1,oops", "'oops'"), ("2024-03-01,,1", "empty"), ("1,2", "fewer")],
)
def test_a_fault_deep_in_a_large_file_is_named_by_its_line(in_pieces, cells, message):
    lines = panel(40, 20).to_csv(index=False).splitlines()
    Path("t.csv").write_text("\n".join([*lines[:649], cells, *lines[649:]]))
    in_pieces()
    with pytest.raises(hm.HMMError, match=rf"t\.csv: Row 650\b.*{message}"):
        hm.decode(MODEL, "t.csv", "out.csv")
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@pytest.mark.parametrize("cell", ["inf", "oops"])
def test_a_fault_among_joined_files_is_named_by_its_file(cell):
    split(frame := panel(3), frame.day)
    Path("parts/98.csv").write_text(f"day,shop,x\n2024-01-10,s1,1\n2024-01-10,s2,{cell}\n")
    for options in ({"n_states": 2, "by": "shop", "time": "day"}, {"init": MODEL}):
        with pytest.raises(hm.DataError, match=r"Row 3 of parts.98\.csv|98\.csv: Row 3"):
            hm.fit("parts", **options)
