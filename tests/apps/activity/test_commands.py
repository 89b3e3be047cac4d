import io
from pathlib import Path

import pandas as pd
import pytest

from tests.apps.activity.wearer import COLUMNS, RATE, in_bursts, table
from tests.apps.pipes import interrupted_after


@pytest.fixture(scope="module")
def model(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("activity") / "model.json"
    trained.save(path)
    return path


def rows(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


def test_training_on_files_that_were_saved_differently(run):
    first, second = table([0]), table([1])
    first.loc[first.index % 200 < 30, "label"] = None
    first.to_csv("a.csv", index=False)
    second.assign(label=second.label.str.upper())[second.columns[::-1]].to_csv("b.csv", sep=";", decimal=",")
    summary = run("activity", "train", "a.csv", "b.csv", "--labels", "label", "-o", "m.json", "--json").json
    assert (summary["columns"], summary["by"], summary["rate"], summary["recordings"]) == (COLUMNS, "session", 25, 2)
    assert [name.lower() for name in summary["activities"]] == ["fall", "lie", "run", "stand", "walk"]
    table([5]).to_csv("c.csv", index=False)
    assert run("activity", "evaluate", "m.json", "c.csv", "--labels", "label", "--json").json["accuracy"] > 0.95


def test_numbered_labels_stay_whole_numbers(run):
    frame = table([0], rounds=2)
    frame.assign(label=frame.label.map({"walk": 1, "run": 2, "lie": 3}).astype("Int64")).to_csv("a.csv", index=False)
    assert run("activity", "train", "a.csv", "--labels", "label", "-o", "m.json").status == 0
    assert {line.rpartition(",")[2] for line in run("activity", "run", "m.json", "a.csv").out.split()[1:]} == {*"123"}


def test_run_keeps_the_rows_and_their_order(run, model):
    frame = table([5, 6], rounds=1).sample(frac=1, random_state=0, ignore_index=True)
    frame.to_csv("a.csv", index=False)
    result = rows(run("activity", "run", model, "a.csv"))
    pd.testing.assert_frame_equal(result.drop(columns="activity"), frame, check_dtype=False)
    assert (result.activity == result.label).mean() > 0.95
    segments = rows(run("activity", "run", model, "a.csv", "--segments"))
    assert list(segments) == ["session", "activity", "start", "end", "confidence"]
    assert segments.activity.value_counts().tolist() == [2] * 5


def test_live_rows_of_interleaved_recordings(run, model):
    frame = table([5, 6], rounds=1).sort_values("time", kind="stable").assign(note="=1+1")
    frame.to_csv("a.csv", index=False)
    live = rows(run("activity", "run", model, "a.csv", "--lag", 600))
    offline = rows(run("activity", "run", model, "a.csv"))
    pd.testing.assert_frame_equal(
        *(result.sort_values(["session", "time"], ignore_index=True) for result in (live, offline))
    )
    assert live.note[0] == "'=1+1"
    frame[::-1].to_csv("a.csv", index=False)
    assert "is earlier than the rows before" in run("activity", "run", model, "a.csv", "--lag", 3).err


@pytest.mark.parametrize("options", [[], ["--rate", 100], ["--lag", 3], ["--time", "", "--rate", 100]])
def test_another_rate_is_resampled(run, model, options):
    table([5], rounds=1, rate=100).to_csv("a.csv", index=False)
    result = rows(run("activity", "run", model, "a.csv", *options))
    assert (result.activity == result.label).mean() > 0.9


@pytest.mark.parametrize("live", [[], ["--lag", 3]])
def test_bursts_with_dates(run, model, live):
    frame = in_bursts(table([5], rounds=1, rate=50))
    dates = pd.Timestamp("2024-03-01 12:00") + pd.to_timedelta(frame.time, "s")
    frame.assign(time=dates.dt.strftime("%Y-%m-%d %H:%M:%S.%f")).to_csv("a.csv", index=False)
    result = rows(run("activity", "run", model, "a.csv", *live))
    assert result.acc_x.tolist() == frame.acc_x.tolist()
    assert (result.activity == result.label).mean() > 0.9


@pytest.mark.parametrize("live", [[], ["--lag", 3]])
@pytest.mark.parametrize(("wearers", "offset"), [(2, 0), (2, 0.013), (3, 0), (2, 1 / 50), (3, 1 / 75)])
def test_wearers_in_turn_need_an_id(run, model, live, wearers, offset):
    frames = [table([seed], rounds=1)[:600] for seed in range(5, 5 + wearers)]
    mixed = pd.concat(frame.assign(time=frame.time + k * offset) for k, frame in enumerate(frames))
    mixed.sort_values("time", kind="stable").drop(columns=["session", "label"]).to_csv("a.csv", index=False)
    outcome = run("activity", "run", model, "a.csv", *live)
    assert outcome.status == 2
    assert f"from {wearers} wearers" in outcome.err and "--by" in outcome.err


@pytest.mark.parametrize("size", [2, 3, 5, 9])
def test_bursts_are_not_taken_for_wearers(run, model, size):
    frame = table([5], rounds=1)
    frame.assign(time=frame.index // size * size / RATE).to_csv("a.csv", index=False)
    assert (rows(run("activity", "run", model, "a.csv", "--time", "time")).activity == frame.label).mean() > 0.9


def test_a_sensor_that_rings_after_an_impact_is_one_wearer(run, model):
    frame = in_bursts(table([5], rounds=1, rate=50))
    frame.loc[100:119, "acc_x"] += [8, -8] * 10
    frame.to_csv("a.csv", index=False)
    for live in ([], ["--lag", 3]):
        assert (rows(run("activity", "run", model, "a.csv", *live)).activity == frame.label).mean() > 0.8


def test_ctrl_c_keeps_every_row_of_a_pipe(run, model, monkeypatch):
    table([5], rounds=1).to_csv("a.csv", index=False)
    with interrupted_after(Path("a.csv").read_text(), monkeypatch):
        assert run("activity", "run", model, "-", "--lag", 3, "-o", "b.tsv").status == 130
    whole = rows(run("activity", "run", model, "a.csv", "--lag", 3))
    pd.testing.assert_frame_equal(pd.read_csv("b.tsv", sep="\t"), whole)


def test_a_lost_time_does_not_end_a_live_run(run, model):
    frame = table([5], rounds=1)
    frame.assign(time=frame.time.mask(frame.index == 100)).to_csv("a.csv", index=False)
    assert (rows(run("activity", "run", model, "a.csv", "--lag", 3)).activity == frame.label).mean() > 0.9


def test_sensitivity_trades_misses_for_false_alarms(run, model):
    table([5]).to_csv("a.csv", index=False)
    command = ["activity", "evaluate", model, "a.csv", "--labels", "label"]
    low, usual, high = (
        run(*command, "--json", "--sensitivity", f"Fall={factor}").json["activities"]["fall"]
        for factor in (1e-6, 1, 1e6)
    )
    assert (usual["episodes_found"], usual["episodes_missed"], usual["false_alarms"]) == (4, 0, 0)
    assert low["episodes_missed"] > 0
    assert high["recall"] >= usual["recall"]
    assert "false an hour" in run(*command).out
    for live in ([], ["--lag", 3]):
        falls = [
            (
                rows(run("activity", "run", model, "a.csv", "--sensitivity", f"fall={factor}", *live)).activity
                == "fall"
            ).sum()
            for factor in (1e-4, 1e4)
        ]
        assert falls[0] < falls[1]
    for setting, message in [("fall", "a name and a factor"), ("fall=0", "from 1e-6"), ("trip=2", "activities are")]:
        assert message in run(*command, "--sensitivity", setting).err


@pytest.mark.parametrize("live", [[], ["--lag", 3]])
def test_a_dead_column_is_named(run, model, live):
    table([5], rounds=1).assign(acc_y=0).to_csv("a.csv", index=False)
    outcome = run("activity", "run", model, "a.csv", *live)
    assert (outcome.status, outcome.err.count("'acc_y' is stuck")) == (0, 1)


@pytest.mark.parametrize("cell", ["oops", "inf"])
def test_a_bad_cell_names_its_file_and_line(run, cell):
    frame = table([0], rounds=1).astype({"acc_y": object})
    frame.loc[7, "acc_y"] = cell
    frame.to_csv("a.csv", index=False)
    outcome = run("activity", "train", "a.csv", "--labels", "label", "--columns", "acc_x,acc_y", "-o", "m.json")
    assert outcome.status == 2
    assert all(part in outcome.err for part in ("a.csv", "Row 9", "acc_y"))
