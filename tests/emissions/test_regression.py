"""Switching regressions and Hamilton's autoregression, against statsmodels and enumeration."""

import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import hidmark as hm
from hidmark import SwitchingAutoregression, fit_autoregression

MOVES = np.array([[0.95, 0.05], [0.1, 0.9]])
TRUTH = hm.Regression([0, 1], [[1, -0.5, 0.5], [-1, -0.5, 0.1]], [0.5, 1.5], 1, "y", ["a", "b"])
VECTOR = hm.Regression(
    [[0, 1], [2, 0]], [[[0.5, 0.2], [0, 0.3]], [[-0.4, 0], [0.3, 0.3]]], lags=1, covariances=[[1, 0.6], [0.6, 2]]
)
HAMILTON = SwitchingAutoregression(MOVES, [-1, 2], [[0.5, -0.2], [0.1, 0.3]], [0.5, 1])


def path(rows, seed=0):
    return hm.HMM([2 / 3, 1 / 3], MOVES, hm.Poisson([1, 1])).sample(rows, seed=seed).states


def table(emission=TRUTH, rows=400, seed=0):
    rng = np.random.default_rng(seed)
    given = {"a": rng.normal(size=rows), "b": rng.normal(2, 1, rows)}
    return {**given, "y": emission.simulate(path(rows, seed), rng, covariates=given)}


def test_lags_stay_within_sequences_and_incomplete_rows_are_conditioned_on():
    emission = hm.Regression([0.5], [[0.3, -0.2]], 2.0, lags=2)
    data = hm.Batch([[1, 2, 3, 5], [7], [8, 9, np.nan, 4, 6, 1]])
    scores = hm.HMM([1], [[1]], emission).log_likelihood(data)
    row = lambda y, one, two: stats.norm.logpdf(y, 0.5 + 0.3 * one - 0.2 * two, 2**0.5)  # noqa: E731
    np.testing.assert_allclose(scores, [row(3, 2, 1) + row(5, 3, 2), 0, row(1, 6, 4)], atol=1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shared", [(), ("variances",), ("b", "lags"), ("intercepts",), ("coefficients",)])
def test_default_fit_agrees_with_statsmodels(shared):
    peer = pytest.importorskip("statsmodels.tsa.regime_switching.markov_regression")
    data = table()
    family = hm.Regression.family(response="y", covariates=["a", "b"], lags=1, shared=shared)
    fit = hm.fit(data, 2, family, start="stationary")
    switches = [name not in shared and "coefficients" not in shared for name in ("a", "b", "lags")]
    theirs = peer.MarkovRegression(
        data["y"][1:],
        2,
        exog=np.column_stack([data["a"][1:], data["b"][1:], data["y"][:-1]]),
        switching_trend="intercepts" not in shared,
        switching_exog=switches,
        switching_variance="variances" not in shared,
    )
    vector, emission = np.empty(theirs.k_params), fit.model.emission
    vector[:2] = fit.model.transitions[:, 0]
    for state in range(2):
        vector[theirs.parameters[state, "exog"]] = [emission.intercepts[state], *emission.coefficients[state]]
        vector[theirs.parameters[state, "variance"]] = emission.variances[state]
    assert fit.n_parameters == theirs.k_params and fit.n_observations == 399
    assert fit.log_likelihood == pytest.approx(theirs.loglike(vector), abs=1e-8)
    assert fit.log_likelihood > theirs.fit(vector, em_iter=0, cov_type="none").llf - 1e-4
    assert np.diff(fit.history).min() > -1e-8


@pytest.mark.parametrize("seed", range(3))
def test_regimes_that_differ_in_slope_alone_are_found_in_any_units(seed):
    truth = hm.Regression([0, 0], [[1, 0], [-1, 0]], 1.0, response="y", covariates=["a", "b"])
    data, family = table(truth, seed=seed), hm.Regression.family(response="y")
    fit = hm.fit(data, 2, family, start="free")
    assert fit.log_likelihood > hm.fit(data, init=hm.HMM([0.5, 0.5], MOVES, truth)).log_likelihood - 0.01
    moved = {"a": data["a"] * 1e-8, "b": data["b"] + 1e7, "y": data["y"] * 1e6, "constant": np.full(400, 0.1)}
    assert hm.fit(moved, 2, family, start="free").log_likelihood + 400 * np.log(1e6) == pytest.approx(
        fit.log_likelihood, abs=1e-3
    )


@pytest.mark.parametrize("shared", [(), ("lags",), ("intercepts", "variances")])
def test_vector_autoregression_reaches_its_maximum(shared, tmp_path):
    x = VECTOR.simulate(path(300), np.random.default_rng(0))
    model = hm.fit(x, 2, hm.Regression.family(lags=1, shared=shared), tol=1e-7).model

    def loss(vector):
        return -model.replace(emission=model.emission.from_unconstrained(vector)).log_likelihood(x)

    start = model.emission.unconstrained()
    assert optimize.minimize(loss, start, options={"maxiter": 3}).fun > loss(start) - 1e-4
    model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == model
    assert model.emission.take([1, 0]).take([1, 0]) == model.emission


def test_simulation_goes_on_from_its_history():
    quiet = TRUTH.replace(variances=1e-20)
    drawn = quiet.simulate([[0, 1], [1, 1]], np.random.default_rng(0), [9, 4], [[1, 2], [0, 2]])
    np.testing.assert_allclose(drawn, [[2, 0.2], [-0.6, -0.06]], atol=1e-8)
    with pytest.raises(hm.ModelError, match="needs its covariates: a, b"):
        TRUTH.simulate([0], np.random.default_rng(0))


def test_residuals_of_the_true_regression_are_normal():
    residuals = hm.residuals(hm.HMM([2 / 3, 1 / 3], MOVES, TRUTH), table(rows=2000))
    assert np.isnan(residuals[0, 0]) and stats.kstest(residuals[1:, 0], "norm").pvalue > 0.01


def test_wrong_data_names_the_cell():
    data, family = table(), hm.Regression.family(response="y", covariates=["b"], lags=2)
    with pytest.raises(hm.DataError, match="no column 'b'"):
        hm.fit({"y": data["y"], "a": data["a"]}, 2, family)
    data["b"][5] = np.inf
    with pytest.raises(hm.DataError, match="Row 5, column 'b' is inf"):
        hm.fit(data, 2, family)


def test_switching_mean_against_enumeration():
    model, y = HAMILTON, HAMILTON.sample(7, seed=3).observations
    paths = np.array(list(itertools.product(range(2), repeat=7)))
    gaps, now = y - model.means[paths], paths[:, 2:]
    centres = model.coefficients[now, 0] * gaps[:, 1:-1] + model.coefficients[now, 1] * gaps[:, :-2]
    joint = model.start[paths[:, 0]] * MOVES[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    joint *= stats.norm.pdf(gaps[:, 2:], centres, np.sqrt(model.variances[now])).prod(axis=1)
    assert model.log_likelihood(y) == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(model.smooth(y).probs[:, 1], joint @ paths / joint.sum())
    best = model.viterbi(y)
    assert best.states.tolist() == paths[joint.argmax()].tolist() and best.log_prob == pytest.approx(
        np.log(joint.max())
    )
    ahead = MOVES[paths[:, -1]] * joint[:, None] / joint.sum()
    forecast = model.forecast(y)
    np.testing.assert_allclose(forecast.probs[0], ahead.sum(axis=0))
    mean = (ahead * (model.means + gaps[:, :-3:-1] @ model.coefficients.T)).sum()
    assert forecast.mean[0, 0] == pytest.approx(mean, abs=0.04)


def test_switching_mean_fit_with_nothing_shared(tmp_path):
    data = HAMILTON.sample(150, seed=1, sequences=3).data
    fit = fit_autoregression(data, 2, 2, shared=())
    assert fit.converged and fit.n_parameters == 10 and np.diff(fit.history).min() > -1e-8
    assert fit.log_likelihood == pytest.approx(hm.fit(data, init=HAMILTON).log_likelihood, abs=1e-3)
    np.testing.assert_allclose(fit.model.means, HAMILTON.means, atol=0.3)
    fit.model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == fit.model


def test_too_many_histories_are_refused():
    with pytest.raises(hm.ModelError, match="4,096 histories"):
        fit_autoregression(np.arange(99.0), 4, 12)


def test_hamiltons_gnp(data, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(data / "series" / "hamilton_gnp.csv")])
    fit = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "hamilton.py"))["fit"]
    assert fit.log_likelihood == pytest.approx(-181.26339, abs=2e-5)
    np.testing.assert_allclose(fit.model.means, [-0.358811, 1.163516], atol=2e-3)
    np.testing.assert_allclose(fit.model.coefficients[0], [0.013486, -0.057521, -0.246983, -0.212923], atol=2e-3)


def test_named_regimes_are_fitted_as_numbered_ones_are():
    numbered = hm.SwitchingAutoregression([[0.9, 0.1], [0.2, 0.8]], [0, 3], [[0.5], [0.1]], [1, 2])
    x, named = numbered.sample(200, seed=0).observations, numbered.replace(states=["low", "high"])
    assert named.fit(x).model == numbered.fit(x).model.replace(states=["low", "high"])
    assert set(named.viterbi(x).labels) == {"low", "high"}
