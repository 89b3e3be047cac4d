"""A wrong model is doubted, with advice that helps; a true one is not."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.stattools import acf

import hidmark as hm
from hidmark.learning import adequacy
from hidmark.learning.excerpt import MOST_ROWS
from hidmark.learning.residuals import autocorrelations

MOVES, LEVELS = [[0.95, 0.05], [0.1, 0.9]], hm.Gaussian([0, 3], [1, 2])
PLAIN = hm.HMM([0.5, 0.5], MOVES, LEVELS)
LAGGED = PLAIN.replace(emission=hm.Regression([0, 3], [[0.6], [0.6]], [1, 1], lags=1))
STEADY = hm.SemiMarkov([0.5, 0.5], [[0, 1], [1, 0]], LEVELS, [[0] * 7 + [0.2] * 5] * 2)
COUNTS = PLAIN.replace(emission=hm.GLM([0.5, 1.0], [[0.7], [0.7]], "poisson", lags=1))
ONWARD = hm.HMM([1, 0], [[0.9, 0.1], [0, 1]], LEVELS)


@pytest.mark.parametrize(
    ("truth", "length", "sequences"),
    [
        (PLAIN, 80, None),
        (PLAIN, 100_000, None),
        (PLAIN, 8, 4000),
        (PLAIN.replace(emission=hm.Poisson([1, 5])), 500, 2),
        (PLAIN.replace(emission=hm.Categorical([[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]])), 200, 10),
        (ONWARD, 3000, 10),
        (LAGGED, 500, None),
    ],
)
def test_a_true_model_is_not_doubted(truth, length, sequences):
    for seed in range(4):
        data = truth.sample(length, seed, sequences=sequences).data
        cells = np.where(np.random.default_rng(seed).random((data.n_rows, 1)) < 0.1, np.nan, data.numbers())
        fit = truth.fit(data.with_values(cells))
        assert fit.diagnostics == ()
        assert fit.excerpt[1].batch.n_rows < 1.2 * MOST_ROWS


def test_a_slight_departure_is_not_doubted_however_certain():
    x = PLAIN.replace(emission=hm.Regression([0, 3], [[0.08], [0.08]], [1, 1], lags=1)).sample(50_000, 0).observations
    fit = PLAIN.fit(x)
    assert acf(hm.residuals(fit.model, x)[:, 0], nlags=1)[1] > 5 / np.sqrt(MOST_ROWS)
    assert fit.diagnostics == ()


@pytest.mark.parametrize(
    ("truth", "finding", "option", "flag"),
    [
        (LAGGED, "autocorrelated", "emission=hm.Regression.family(lags=1)", "--lags 1"),
        (
            COUNTS,
            "autocorrelated",
            "emission=hm.Regression.family(lags=1, distribution='poisson')",
            "--lags 1 --distribution poisson",
        ),
        (STEADY, "far from geometric", "durations='negative-binomial'", "--durations negative-binomial"),
    ],
)
def test_the_advice_removes_the_doubt(truth, finding, option, flag, run):
    x = truth.sample(1000, seed=0).observations
    with warnings.catch_warnings(action="error"):
        fit = hm.fit(x, 2)
    assert any(finding in doubt and option in doubt for doubt in fit.diagnostics) and finding in str(fit)
    assert eval(f"hm.fit(x, 2, {option})").diagnostics == ()
    pd.DataFrame({"x": x}).to_csv("data.csv", index=False)
    assert flag in run("fit", "data.csv", "--states", "2", "--json").out
    assert '"diagnostics": []' in run("fit", "data.csv", "--states", "2", "--json", *flag.split()).out


def test_doubts_wait_until_they_are_read_and_outlive_the_data(monkeypatch):
    x, calls = LAGGED.sample(500, seed=0).observations.copy(), []
    monkeypatch.setattr(
        hm.HMM, "predictive_cdf", lambda *given, own=hm.HMM.predictive_cdf: calls.append(1) or own(*given)
    )
    fit = hm.fit(x, 2)
    x[:] = np.nan
    assert not calls
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.excerpt is None and "autocorrelated" in copy.diagnostics[0]
    assert copy.diagnostics == fit.diagnostics and len(calls) == 1


def test_a_daily_cycle_is_named():
    hours = np.arange(2000)
    table = {"t": np.datetime64("2024-01-01T00") + hours, "x": 3 * PLAIN.sample(2000, 0).observations}
    table["x"] += 3 * np.sin(hours * np.pi / 12)
    assert "cycles=['day']" in hm.fit(table, 2).diagnostics[0]
    assert hm.fit(table, 2, cycles=["day"]).diagnostics == ()
    scores = hm.select(table, [2], criterion="held-out", cycles=["day"]).scores
    assert scores[2] < hm.select(table, [2], criterion="held-out").scores[2] - 200


def test_an_exactly_timed_event_has_no_residual():
    model = hm.HMM([1, 0], hm.Rates([[0, 1], [0, 0]]), time="t", labels="seen", exact=[1])
    found = hm.residuals(model, {"t": [0, 0.5, 0.7], "seen": [0, 0, 1]})
    assert np.isnan(found).ravel().tolist() == [False, False, True]


def test_a_folder_is_checked_too(tmp_path):
    for seed in range(3):
        pd.DataFrame({"x": LAGGED.sample(9000, seed).observations}).to_csv(tmp_path / f"{seed}.csv", index=False)
    assert "autocorrelated" in hm.fit(tmp_path, 2).diagnostics[0]


def test_a_state_for_a_few_outliers_is_nearly_unused():
    x = PLAIN.sample(2000, seed=0).observations.copy()
    x[[100, 700, 1200, 1900]] = [30, 33, 28, 35]
    (doubt,) = hm.fit(x, 3).diagnostics
    assert "State 2 is nearly unused" in doubt and "4 of 2,000 rows" in doubt and "n_states=2" in doubt


def test_the_top_of_the_range(run):
    x = PLAIN.sample(500, seed=0).observations
    assert hm.select(x, range(1, 4)).best.diagnostics == hm.select(x, [2]).best.diagnostics == ()
    with pytest.warns(hm.FitWarning, match=r"top of the range.*n_states=range\(2, 6\)"):
        assert len(hm.select(x, range(1, 3)).best.diagnostics) == 1
    pd.DataFrame({"x": x}).to_csv("data.csv", index=False)
    assert "Try --states 2-5." in run("fit", "data.csv", "--states", "1-2").err


def test_autocorrelations_stay_within_sequences():
    values = np.random.default_rng(0).normal(size=(3000, 1))
    values[1:] += 0.5 * values[:-1]
    values = np.clip(values, -4, 4)
    assert_allclose(autocorrelations(values, np.array([3000]))[0][:, 0], acf(values[:, 0], True, 20)[1:])
    found, pairs = autocorrelations(values, np.full(1000, 3))
    assert pairs[:3, 0].tolist() == [2000, 1000, 0] and not found[2:].any()


def test_the_life_table_is_that_of_all_paths():
    model, x = PLAIN.replace(transitions=[[0.6, 0.4], [0.3, 0.7]]), PLAIN.sample(9, seed=3).observations
    paths, densities = np.array(list(itertools.product(range(2), repeat=9))), np.exp(LEVELS.log_density(x))
    weights = model.matrix[paths[:, :-1], paths[:, 1:]].prod(axis=1) * densities[range(9), paths].prod(axis=1)
    enters = np.diff(paths, prepend=0) == 1
    here, stays = adequacy._staying(model, model.observations(x))
    table = list(adequacy._life_table(here[1], stays[1], np.arange(9, 0, -1)))
    assert table
    for steps, _, seen, _ in table:
        lasts = np.lib.stride_tricks.sliding_window_view(paths, steps, axis=1).all(axis=2)
        room = enters[:, : lasts.shape[1]]
        assert seen == pytest.approx(weights @ (room & lasts).sum(axis=1) / (weights @ room.sum(axis=1)))
