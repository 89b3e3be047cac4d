import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hidmark as hm

MODEL = hm.HMM(
    [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0, 4], [1, 1]), ["low", "high"], columns=["x"], by="id", time="t"
)


def table(outcome):
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.fixture
def frame(run):
    """A shuffled panel in data.csv, and its model in model.json."""
    MODEL.save("model.json")
    frame = MODEL.sample(80, seed=0, sequences=3).to_frame().rename(columns={"step": "t", "state": "truth"})
    frame = frame.sample(frac=1, random_state=0).reset_index(drop=True)
    frame.to_csv("data.csv", index=False)
    return frame


def test_demo(run):
    out = run("demo").out
    assert "Active periods: 1905-1918, 1934-1951" in out
    assert "Decoded:         walk walk walk walk walk run run run run run" in out
    assert "Frame by frame:  walk walk run walk" in out
    assert "frame 3 wrong" in out


def test_help_needs_no_numba():
    code = "import sys, hidmark.cli\ntry: hidmark.cli.main(['--help'])\nfinally: assert 'numba' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "decode" in done.stdout


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("earthquakes", "--columns count --emission poisson --states 3", -328.5275),
        ("earthquakes", "--states 2", -341.8787),
        ("earthquakes", "--states 4", -326.4106),
        ("geyser", "--columns waiting --states 2", -1092.399),
        ("sp500_daily_returns", "--states 2", -3492.988),
    ],
)
def test_published_fits(run, data, name, options, expected):
    path = data / "series" / f"{name}.csv"
    summary = run("fit", path, *options.split(), "--start", "free", "-o", "model.json", "--json").json
    assert summary["log_likelihood"] >= expected - 6e-4
    assert summary["log_likelihood"] == pytest.approx(run("score", "model.json", path, "--json").json["log_likelihood"])
    assert summary["converged"]
    decoded = table(run("decode", "model.json", path))
    assert decoded.drop(columns="state").equals(pd.read_csv(path))
    assert decoded.state.nunique() == summary["n_states"]


@pytest.mark.parametrize("method", ["viterbi", "smooth", "filter"])
def test_decode_keeps_the_rows_in_input_order(run, frame, method):
    decoded = table(run("decode", "model.json", "data.csv", "--method", method))
    expected = getattr(MODEL, method)(MODEL.batch(frame)).to_frame().drop(columns=["id", "step"])
    pd.testing.assert_frame_equal(decoded, pd.concat([frame, expected], axis=1), check_dtype=False)


def test_fit_from_labels_then_show_and_sample(run, frame):
    summary = run("fit", "data.csv", "--labels", "TRUTH", "--by", "id", "--time", "t", "-o", "m.json", "--json").json
    assert (summary["columns"], summary["sequences"]) == ({"x": "gaussian"}, 3)
    assert run("show", "m.json", "--json").json["states"] == ["high", "low"]
    assert f"{frame.x[frame.truth == 'high'].mean():.4g}" in run("show", "m.json").out
    assert run("sample", "m.json", "-n", 5, "--sequences", 2, "-o", "drawn.parquet").status == 0
    assert table(run("score", "m.json", "drawn.parquet")).rows.tolist() == [5, 5]


def test_a_messy_panel_in_one_command(run):
    emission = hm.Mixed(
        {
            "sales": hm.Gaussian([100, 130, 170], [225, 225, 400]),
            "visits": hm.Poisson([3, 8, 14]),
            "weather": hm.Categorical([[0.7, 0.2, 0.1], [0.3, 0.4, 0.3], [0.1, 0.2, 0.7]], ["rain", "cloud", "sun"]),
        }
    )
    truth = hm.HMM(np.ones(3) / 3, 0.88 * np.eye(3) + 0.04, emission, columns=list(emission.parts), by="shop")
    drawn = truth.sample(200, seed=0, sequences=8).to_frame().sample(frac=1, random_state=0)
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(drawn.step, "D")).dt.strftime("%d/%m/%Y")
    values = drawn[list(emission.parts)].mask(np.random.default_rng(0).random((len(drawn), 3)) < 0.1)
    values.assign(shop=drawn.shop, date=dates).to_csv("shops.csv", sep=";", decimal=",", index=False)
    summary = run(
        "fit", "shops.csv", "--by", "shop", "--time", "date", "--states", "2-5", "-o", "m.json", "--json"
    ).json
    assert summary["n_states"] == 3
    assert summary["columns"] == {"sales": "gaussian", "visits": "poisson", "weather": "categorical"}
    assert (table(run("decode", "m.json", "shops.csv")).state == drawn.state.to_numpy()).mean() > 0.95


def test_filter_answers_a_pipe_before_it_ends(run, frame):
    rows = frame.sort_values("t").to_csv(index=False).splitlines(keepends=True)
    Path("sorted.csv").write_text("".join(rows))
    command = [sys.executable, "-m", "hidmark", "decode", "model.json", "-", "--method", "filter"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(*rows[:2], sep="", end="", file=process.stdin, flush=True)
        early = process.stdout.readline() + process.stdout.readline()
        process.stdin.write("".join(rows[2:]))
        process.stdin.close()
        live = pd.read_csv(io.StringIO(early + process.stdout.read()))
    pd.testing.assert_frame_equal(live, table(run("decode", "model.json", "sorted.csv", "--method", "filter")))
    lagged = table(run("decode", "model.json", "sorted.csv", "--method", "filter", "--lag", 80)).sort_values(
        ["id", "t"]
    )
    assert lagged.p_low.to_numpy() == pytest.approx(MODEL.smooth(MODEL.batch(lagged)).probs[:, 0])
    assert "is not after" in run("decode", "model.json", "data.csv", "--method", "filter", "--lag", 1).err


def test_walk_forward(run, frame):
    decoded = table(run("decode", "model.json", "data.csv", "--method", "walk-forward", "--initial", 50, "--every", 20))
    assert (decoded.state.isna() == (decoded.t < 50)).all()
    assert (decoded.state == (decoded.truth == "high"))[decoded.t >= 50].mean() > 0.9


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data.csv", "--states"),
        ("fit data.csv --states two", "--states is 'two'"),
        ("fit absent.csv --states 2", "absent.csv: No such file"),
        ("fit data.csv --states 2 --columns y", "no column 'y'"),
        ("fit data.csv --states 2 --columns x --emission poisson", "column 'x' is"),
        ("fit data.csv --states 2 -o data.csv", "is an input"),
        ("fit data.csv --states 2 -o nowhere/m.json", "cannot be written"),
        ("decode data.csv data.csv", "not a hidmark model"),
        ("decode model.json data.csv -o ./model.json", "is an input"),
        ("decode model.json data.csv --columns truth", "Row 2, column 'truth'"),
        ("sample model.json -n 0", "at least 1"),
    ],
)
def test_bad_input_exits_2_and_loses_nothing(run, frame, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run(*command.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
