"""Gaps on a grid: a table with absent rows gives what the same table gives padded with empty ones."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hidmark as hm
from hidmark.data.grid import Grid
from tests.models.kinds import KINDS

TRUTH = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0.0, 3.0], [1.0, 1.0]), columns=["x"], time="t")
GRIDDED = [name for name, kind in KINDS.items() if "step" in kind.model.fields()]


def thinned(model, length, share):
    """A table with that share of its rows dropped, and the same with those rows empty."""
    x = np.ravel(model.sample(length, seed=0).observations)
    kept = np.random.default_rng(1).random(length) >= share
    kept[[0, -1]] = True
    padded = pd.DataFrame({"t": np.arange(length), "x": np.where(kept, x, np.nan)})
    return padded[kept], padded


def dated(times, seed=0):
    return pd.DataFrame({"t": times, "x": np.ravel(TRUTH.sample(len(times), seed=seed).observations)})


@pytest.mark.parametrize("name", GRIDDED)
def test_every_verb_takes_an_absent_row_as_a_missing_one(name):
    model = KINDS[name].model.replace(step=1)
    table, padded = thinned(model, 120, 0.4)
    assert model.log_likelihood(table) == pytest.approx(model.log_likelihood(padded))
    for verb in (model.smooth, model.filter):
        pd.testing.assert_frame_equal(verb(table).to_frame(), verb(padded).to_frame().loc[table.index])
    assert_allclose(hm.residuals(model, table), hm.residuals(model, padded)[table.index], atol=1e-9)
    assert model.forecast(table, 3).times.tolist() == [120, 121, 122]
    assert_allclose(model.forecast(table, 3).mean, model.forecast(padded, 3).mean)
    stream = model.stream()
    answers = [stream.to_dict(stream.extend(table[first : first + 7])) for first in range(0, len(table), 7)]
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(padded))
    column = list(answers[0])[-1]
    assert_allclose(np.concatenate([own[column] for own in answers]), model.filter(table).to_dict()[column], atol=1e-9)
    fits = [hm.fit(own, init=model, frozen=KINDS[name].frozen, max_iter=4, tol=None) for own in (table, padded)]
    assert_allclose(fits[0].history, fits[1].history)


def test_the_best_path_sums_over_the_missing_steps():
    model, x = TRUTH.replace(step=1), np.array([0.2, 1.7, 1.4])
    moves = [np.linalg.matrix_power(model.transitions, k) for k in (4, 1)]
    density = np.exp(model.emission.log_density(x))
    joint = np.einsum("a,a,ab,b,bc,c->abc", model.start, density[0], moves[0], density[1], moves[1], density[2])
    path = model.viterbi({"t": [0, 4, 5], "x": x})
    assert path.log_prob == pytest.approx(np.log(joint.max()))
    assert_array_equal(path.states, np.unravel_index(joint.argmax(), joint.shape))


@pytest.mark.parametrize("n", [2, 3, 4, 7])
@pytest.mark.parametrize("rarest", [0.05, 1e-90])
def test_counts_across_gaps_are_those_of_the_padded_table(n, rarest):
    """A move so rare sends some groups of sequences, and not others, to the exact recursion."""
    rng = np.random.default_rng(n)
    moves = rng.dirichlet(np.ones(n), n) * np.r_[rarest, np.ones(n - 1)]
    emission = hm.Gaussian(np.arange(n) * 1.0, np.ones(n))
    model = TRUTH.replace(
        start=np.full(n, 1 / n),
        transitions=moves / moves.sum(axis=1)[:, None],
        emission=emission,
        states=None,
        by="id",
        step=1,
    )
    times = rng.geometric(0.3, 3000).cumsum()
    table = pd.DataFrame(
        {"t": times, "x": rng.normal(n / 2, 2, 3000), "id": np.minimum(np.sort(rng.integers(40, size=3000)), 30)}
    )
    table.loc[table.id.between(1, 9), "id"] = 1000 + table.index[table.id.between(1, 9)]  # one row makes no move
    padded = table.set_index("t").groupby("id").x.apply(lambda own: own.reindex(range(own.index[0], own.index[-1] + 1)))
    (scores, counts), (expected, in_steps) = (
        model.expect(model.observations(own)) for own in (table, padded.reset_index())
    )
    assert scores.sum() == pytest.approx(expected.sum(), rel=1e-12)
    assert_allclose(counts.transitions, in_steps.transitions, rtol=1e-9)


def test_a_very_long_gap_costs_no_padding():
    model = TRUTH.replace(step=1)
    fresh = model.replace(start=model.stationary_distribution())
    score = model.log_likelihood({"t": [0, 1, 10**14], "x": [0.1, 0.3, 2.0]})
    assert score == pytest.approx(model.log_likelihood([0.1, 0.3]) + fresh.log_likelihood([2.0]), abs=1e-12)


def test_covariates_across_a_gap_are_those_of_the_next_row():
    table, padded = thinned(TRUTH, 300, 0.3)
    table = table.assign(heat=np.cos(table.t))
    padded["heat"] = table.heat.reindex(padded.index).bfill()
    model = hm.fit(table, 2, time="t", covariates=["heat"]).model
    assert model.step == 1 and model.log_likelihood(table) == pytest.approx(model.log_likelihood(padded))
    assert_allclose(model.smooth(table).probs, model.smooth(padded).probs[table.index], atol=1e-12)


def test_most_rows_dropped_still_give_the_true_transitions():
    table, padded = thinned(TRUTH, 20_000, 0.6)
    fit = hm.fit(table, 2, time="t")
    assert "Absent rows are missing steps" in str(fit) and fit.model.step == 1
    assert_allclose(fit.model.transitions, TRUTH.transitions, atol=0.015)
    assert fit.log_likelihood == pytest.approx(hm.fit(padded, 2, time="t").log_likelihood, abs=1e-3)
    assert hm.fit(table, 2, time="t", step="row").model.transitions[0, 0] < 0.85


@pytest.mark.parametrize(
    ("times", "step", "following"),
    [
        (pd.bdate_range(end="2024-03-08", periods=90), "1d except Sat,Sun", "2024-03-11"),
        (pd.date_range(end="2024-01-31", periods=90, freq="ME"), "1mo", "2024-02-29"),
        (pd.date_range(end="2024-01-01", periods=90, freq="QS"), "1q", "2024-04-01"),
        (pd.date_range(end="2024-01-01", periods=90, freq="YS"), "1y", "2025-01-01"),
        (pd.date_range(end="2024-01-01", periods=90, freq="28D"), "4w", "2024-01-29"),
        (pd.date_range(end="2024-01-01", periods=90, freq="5min"), "5min", "2024-01-01 00:05"),
        (pd.date_range("2024-03-29", periods=90, freq="h", tz="Europe/Paris"), "1h", "2024-04-01 17:00"),
        (np.arange(90) * 0.1, 0.1, 9.0),
    ],
)
def test_regular_times_have_no_gaps_and_forecasts_go_on_from_them(times, step, following):
    model = hm.fit(table := dated(times), 2, time="t").model
    assert model.step == step
    assert model.log_likelihood(table) == pytest.approx(model.log_likelihood(table[["x"]]))
    (found,) = model.forecast(table).times
    assert found == (pytest.approx(following) if isinstance(following, float) else np.datetime64(following))


def test_closed_hours_are_not_steps_but_a_holiday_is():
    hours = pd.date_range("2024-01-01", periods=24 * 28, freq="h")
    hours = hours[(hours.hour >= 9) & (hours.hour < 17) & (hours.day_of_week < 5)]
    padded = dated(hours)
    padded.loc[hours.day == 15, "x"] = np.nan
    model = hm.fit(padded.dropna(), 2, time="t").model
    assert model.log_likelihood(padded.dropna()) == pytest.approx(model.log_likelihood(padded[["x"]]))


@pytest.mark.parametrize("every", ["h", "30min"])
def test_hours_that_move_with_daylight_saving_leave_no_gaps(every):
    times = pd.date_range("2024-02-05", "2024-04-13", freq=every, tz="America/New_York")
    padded = dated(times := times[(times.hour >= 10) & (times.hour < 16) & (times.day_of_week < 5)])
    padded.loc[times.day == 19, "x"] = np.nan
    model = hm.fit(padded.dropna(), 2, time="t").model
    assert model.step.endswith("except Sat,Sun,0:00-10:00,16:00-24:00 in America/New_York")
    assert model.log_likelihood(padded.dropna()) == pytest.approx(model.log_likelihood(padded[["x"]]))


@pytest.mark.parametrize(
    ("step", "opens", "closes", "spans"),
    [("30min", "9:30", "15:30", "0:00-9:30,16:00-24:00"), ("5min", "9:35", "16:00", "0:00-9:35,16:05-24:00")],
)
def test_a_market_may_open_and_close_within_an_hour(step, opens, closes, spans):
    times = pd.date_range("2024-01-01", "2024-02-23 23:59", freq=step)
    times = times[times.indexer_between_time(opens, closes)]
    padded = dated(times[times.day_of_week < 5])
    padded.loc[30:90, "x"] = np.nan
    model = hm.fit(padded.dropna(), 2, time="t").model
    assert model.step.endswith(f"Sun,{spans}")
    assert model.log_likelihood(padded.dropna()) == pytest.approx(model.log_likelihood(padded[["x"]]))
    assert model.forecast(padded).times[0] == pd.Timestamp(f"2024-02-26 {opens}")


def test_a_repeated_time_is_a_further_reading_of_one_step():
    model, x = TRUTH.replace(step=1), np.linspace(-1, 4, 30)
    density = model.emission.log_density(x)
    merged = np.vstack([density[:9], density[9] + density[10], density[11:]])
    expected = hm.HMM(model.start, model.transitions, hm.LogDensity(2)).log_likelihood(merged)
    assert model.log_likelihood({"t": np.r_[0:10, 9:29], "x": x}) == pytest.approx(expected)


def test_results_keep_the_frames_order_and_index():
    model, table = TRUTH.replace(step=1, by="id"), thinned(TRUTH, 60, 0.3)[0]
    table = table.assign(id=np.arange(len(table)) % 2)
    mixed = table.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(model.smooth(mixed).to_frame(), model.smooth(table).to_frame().loc[mixed.index])
    assert_allclose(model.smooth(mixed).probs[:, 1], model.smooth(mixed).to_frame().p_1)
    assert_array_equal(model.viterbi(mixed).states, model.viterbi(table).to_frame().state[mixed.index])


def test_the_commands_keep_the_step_and_date_their_forecasts(run):
    table = thinned(TRUTH, 400, 0.3)[0]
    table = table.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.t, "D")).rename(columns={"t": "date"})
    table.to_csv("data.csv", index=False)
    assert "A step is 1d" in run("fit", "data.csv", "--states", 2, "-o", "model.json").out
    expected = hm.load("model.json").smooth(table).probs[:, 1]
    for how in (["smooth"], ["filter", "--lag", 400]):
        decoded = pd.read_csv(io.StringIO(run("decode", "model.json", "data.csv", "--method", *how).out))
        assert_allclose(decoded.p_1, expected, atol=1e-9)
    assert "step 1d" in run("show", "model.json").out
    assert "2025-02-04" in run("forecast", "model.json", "data.csv").out
    assert "--step" in run("fit", "data.csv", "--states", 2, "--step", "fortnightly").err


def test_a_model_remembers_that_it_has_no_id_or_time(run):
    table = dated(pd.date_range("2024-01-01", periods=200)[::-1]).assign(id=np.arange(200) % 2)
    table.to_csv("data.csv", index=False)
    fitted = run("fit", "data.csv", "--states", 2, "--time", "", "--by", "", "-o", "model.json", "--json").json
    assert run("score", "model.json", "data.csv", "--json").json["log_likelihood"] == pytest.approx(
        fitted["log_likelihood"]
    )
    assert hm.load("model.json").log_likelihood(table) == pytest.approx(fitted["log_likelihood"])


@given(st.text("0123456789.e dminhsxcpt,au", max_size=12))
def test_a_step_is_refused_or_reads_back(text):
    try:
        grid = Grid.parse(text)
    except hm.ModelError as error:
        assert "step" in str(error)
    else:
        assert Grid.parse(grid.spelled).length == pytest.approx(grid.length)


@pytest.mark.parametrize(("name", "step"), [("ambient", "1h"), ("machine", "5min")])
def test_sensor_files_fit_with_no_flags(data, name, step):
    assert hm.fit(data / f"series/{name}_temperature.csv.gz", 2).model.step == step


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.bdate_range("2020-01-01", periods=900, tz="Europe/London"), "1d except Sat,Sun in Europe/London"),
        (
            pd.to_datetime(60_000 * np.arange(900) + np.random.default_rng(0).integers(2000, size=900), unit="ms"),
            "1min",
        ),
        (np.round(np.arange(900) / 30, 3), pytest.approx(1 / 30, rel=2e-3)),
        (17 * 10**17 + np.arange(900) * 10**6, 1e6),
    ],
)
def test_a_grid_is_found_through_jitter_rounding_and_daylight_saving(times, step):
    padded = dated(times)
    padded.loc[400:499, "x"] = np.nan
    model = hm.fit(padded.dropna(), 2, time="t").model
    assert model.step == step
    assert (model.grid.steps_between(model.batch(padded.dropna()))[399:402] == [1, 101, 1]).all()
    assert model.log_likelihood(padded.dropna()) == pytest.approx(model.log_likelihood(padded[["x"]]))


@pytest.mark.parametrize("transitions", [[[0.7, 0.3], [0.3, 0.7]], hm.Rates([[0, 0.4], [0.4, 0]])])
def test_online_em_counts_the_gaps_however_the_rows_come(transitions):
    table, found = thinned(TRUTH, 60_000, 0.6)[0], []
    first = TRUTH.replace(transitions=transitions, step="continuous" if isinstance(transitions, hm.Rates) else 1)
    for size in (170, len(table)):
        online = hm.OnlineEM(first, block=200)
        for row in range(0, len(table), size):
            model = online.update(table[row : row + size].sample(frac=1, random_state=0))
        found.append(model.transitions.at(1.0) if model.is_continuous else model.transitions)
    assert_allclose(found[0], found[1])
    assert_allclose(found[0], TRUTH.transitions, atol=0.025)


def test_online_em_fills_in_the_gaps_of_a_long_chain():
    model = hm.SemiMarkov([1, 0], [[0, 1], [1, 0]], TRUTH.emission, np.full((2, 15), 1 / 15), columns=["x"], time="t")
    found = []
    for own in thinned(model, 600, 0.4):
        online = hm.OnlineEM(model.replace(step=1), block=100)
        found.append([online.update(own[row : row + 70]) for row in range(0, len(own), 70)][-1])
    assert_allclose(found[0].mean_durations, found[1].mean_durations)


def test_analyses_that_cut_a_frame_up_take_its_roles():
    table = thinned(TRUTH, 400, 0.3)[0]
    table = table.assign(id=table.t // 200, note="a")
    mixed, roles = table.sample(frac=1, random_state=0), {"columns": ["x"], "by": "id", "time": "t"}
    batch = hm.Batch.from_frame(mixed, "id", "t").select(["x"])
    walks = [hm.walk_forward(data, 2, initial=80, every=100, **own) for data, own in ((mixed, roles), (batch, {}))]
    pd.testing.assert_frame_equal(walks[0].to_frame(), walks[1].to_frame())
    assert_array_equal(np.isnan(walks[0].probs[:, 0]), mixed.groupby("id").t.rank() <= 80)
    assert_allclose(walks[0][1].probs, walks[1][1].probs)
    assert list(walks[0][1].models) == [80]
    scores = [hm.select(data, [1, 2], None, "held-out", **own).scores for data, own in ((mixed, roles), (batch, {}))]
    assert scores[0] == scores[1]


def test_an_autoregression_is_searched_for_and_fitted_across_gaps():
    table, padded = thinned(hm.SwitchingAutoregression([[0.9, 0.1], [0.1, 0.9]], [-2, 2], [0.5], 0.6), 500, 0.2)
    fit = hm.fit_autoregression(table.sample(frac=1, random_state=0).assign(note="a"), 2, 1, columns=["x"], time="t")
    assert fit.model.step == 1 and "Absent rows are missing steps" in str(fit)
    assert fit.log_likelihood == pytest.approx(hm.fit_autoregression(padded.x, 2, 1).log_likelihood)
