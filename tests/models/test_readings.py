"""State-space models on a grid, and with several readings of one instant."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hidmark as hm

NAMES = {"columns": ["a", "b"], "time": "t"}
SENSORS = {"observation": [[1, 0], [1, 0.5]], "observation_noise": [0.5, 2]}
LINEAR = hm.LinearGaussian([0, 1], 2, [[0.9, 0.3], [0, 0.8]], [0.3, 0.1], **SENSORS, **NAMES, step=1)
MODELS = {
    "linear": LINEAR,
    "diffuse": LINEAR.replace(start_covariance="diffuse"),
    "driven": LINEAR.replace(control=[1, 0], input_columns=["u"]),
    "continuous": hm.LinearGaussian.continuous([0, 1], 2, [[-0.1, 1], [0, -0.3]], [0.3, 0.1], **SENSORS, **NAMES),
    "nonlinear": hm.NonlinearGaussian([0, 1], 2, lambda x: np.sin(x[:, ::-1]), [0.3, 0.1], **SENSORS, **NAMES, step=1),
    "switching": hm.SwitchingGaussian([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]], [LINEAR, LINEAR.replace(dynamics_noise=3)]),
}


def tables(count=40):
    """Two sensors in one row for each time, and in a row each."""
    rng = np.random.default_rng(0)
    wide = LINEAR.sample(times=rng.geometric(0.6, count).cumsum(), seed=0).to_frame()[["t", "a", "b"]]
    wide["u"] = rng.normal(size=count)
    return wide, pd.concat([wide.drop(columns="b"), wide.drop(columns="a")], ignore_index=True)


@pytest.mark.parametrize("name", MODELS)
def test_two_rows_of_one_time_are_one_row_with_both_readings(name):
    model, (wide, long) = MODELS[name], tables()
    assert model.log_likelihood(long) == pytest.approx(model.log_likelihood(wide))
    assert_allclose(model.filter(long).means[40:], model.filter(wide).means, atol=1e-9)
    whole, apart = model.smooth(wide), model.smooth(long)
    assert_allclose(apart.means, np.tile(whole.means, (2, 1)), atol=1e-8)
    assert_allclose(apart.covariances, np.tile(whole.covariances, (2, 1, 1)), atol=1e-8)
    assert model.score_rows(long).log_likelihood.sum() == pytest.approx(model.score_rows(wide).log_likelihood.sum())
    stream = model.stream()
    means = [stream.push(row).mean for row in long.sort_values("t", kind="stable").to_dict("records")]
    assert_allclose(means[1::2], model.filter(wide).means, atol=1e-9)
    drawn = model.sample(given=long[["t", "u"]], seed=0)
    assert_array_equal(drawn.states[:40], drawn.states[40:])


@pytest.mark.parametrize("name", ["driven", "continuous"])
def test_further_readings_fit_as_one_row_does(name):
    model = MODELS[name] if name == "continuous" else MODELS[name].replace(step=None)
    whole, apart = (model.fit(own, time="t", free=["dynamics"]) for own in tables(300))
    assert apart.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-4)
    assert "further readings" in str(apart) and "further readings" not in str(whole)


def test_the_commands_take_further_readings(run):
    wide, long = tables()
    long.to_csv("data.csv", index=False)
    LINEAR.save("model.json")
    assert run("score", "model.json", "data.csv", "--json").json["log_likelihood"] == pytest.approx(
        LINEAR.log_likelihood(wide)
    )
    ahead = pd.read_csv(io.StringIO(run("forecast", "model.json", "data.csv").out))
    assert ahead.t[0] == wide.t.max() + 1


def test_with_no_step_rows_are_steps():
    model, (wide, long) = LINEAR.replace(step=None), tables()
    assert model.log_likelihood(wide) == model.log_likelihood(wide[["a", "b"]])
    with pytest.raises(hm.DataError, match=r"Row 40 repeats .* readings of one instant, give it a step"):
        model.smooth(long)


def test_a_fit_finds_the_grid_and_forecasts_to_its_dates():
    padded = LINEAR.sample(60, seed=0).to_frame()[["a", "b"]].assign(t=pd.bdate_range(end="2024-03-08", periods=60))
    padded.loc[20:24, ["a", "b"]] = np.nan
    table = padded.dropna()
    fit = LINEAR.replace(step=None).fit(table)
    assert fit.model.step == "1d except Sat,Sun"
    assert fit.log_likelihood == pytest.approx(LINEAR.fit(padded[["a", "b"]]).log_likelihood, abs=1e-5)
    ahead = fit.model.forecast(table, 6)
    assert_array_equal(ahead.times, pd.bdate_range("2024-03-11", periods=6))
    assert_allclose(fit.model.forecast(table, times=ahead.times[[1, 5]]).upper, ahead.upper[[1, 5]])


def test_a_late_answer_waits_for_rows_and_not_for_missing_steps():
    wide, stream = tables()[0], LINEAR.stream(lag=2)
    answers = stream.extend(wide[:9]).means
    assert_allclose(answers, [LINEAR.smooth(wide[: row + 3]).means[row] for row in range(7)])


def test_dynamics_for_each_row_span_its_gap():
    wide = tables()[0]
    stack = [np.linalg.matrix_power(LINEAR.dynamics, gap) for gap in np.diff(wide.t, prepend=0).astype(int)]
    assert LINEAR.replace(step=None, dynamics=stack).fit(wide).model.step is None


def test_a_gap_too_long_to_fill_in_is_named():
    with pytest.raises(hm.DataError, match="Row 1 follows a gap of 100,000,000 steps"):
        LINEAR.filter({"t": [0, 1e8], "a": [0, 1], "b": [0, 1]})
