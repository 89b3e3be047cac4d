"""`hidmark score --rows`, on files and on a pipe."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hidmark as hm


@pytest.fixture
def table(run):
    """Two shops' rows, interleaved, whose choices depend on a word and on the time of day."""
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=100, freq="h").repeat(2)
    frame = pd.DataFrame({"shop": ["a", "b"] * 100, "when": times, "sky": rng.choice(["sun", "rain"], 200)})
    frame = frame.assign(pick=rng.choice(["tea", "milk", "juice"], 200), sales=rng.normal(9, 1, 200).round(2))
    frame.loc[150, "sales"] = 500
    frame.to_csv("sales.csv", index=False)
    pick = hm.Regression.family(covariates=["sky"], cycles={"day": 1}, distribution="categorical")
    fit = hm.fit(frame[:140], 1, {"pick": pick, "sales": "gaussian"}, by="shop", time="when")
    fit.model.save("model.json")
    return frame.join(fit.model.score_rows(frame).to_frame()[["log_likelihood", "surprise"]])


def test_a_files_rows_get_their_scores(run, table):
    found = pd.read_csv(io.StringIO(run("score", "model.json", "sales.csv", "--rows").out), parse_dates=["when"])
    pd.testing.assert_frame_equal(found, table, check_dtype=False)
    assert found.surprise.idxmax() == 150
    assert "--json" in run("score", "model.json", "sales.csv", "--rows", "--json").err


def test_a_pipe_is_answered_before_it_ends(table):
    rows = table.iloc[:, :-2].to_csv(index=False).splitlines(keepends=True)
    command = [sys.executable, "-m", "hidmark", "score", "model.json", "-", "--rows"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(*rows[:2], sep="", end="", file=process.stdin, flush=True)
        early = process.stdout.readline() + process.stdout.readline()
        process.stdin.write("".join(rows[2:]))
        process.stdin.close()
        live = pd.read_csv(io.StringIO(early + process.stdout.read()))
    assert_allclose(live.iloc[:, -2:], table.iloc[:, -2:], rtol=1e-6)
