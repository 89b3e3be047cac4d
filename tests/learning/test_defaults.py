"""A fit with defaults serves fresh data from the same source, and says what is amiss."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hidmark as hm
from hidmark.hmmlearn import hmm

Z = np.arange(600) // 20 % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def share_right(model, data, truth):
    right = (model.viterbi(data).states == truth).mean()
    return max(right, 1 - right)


def test_fresh_data_may_begin_in_any_state(rng):
    x = 6 * Z + rng.normal(size=600)
    for model in (hm.fit(x, 2).model, hm.fit(x, labels=Z).model):
        assert_allclose(model.start, [0.75, 0.25], atol=1e-3)
        assert model.stream().push(6.0)[1] > 0.99
    assert hm.fit(x, 2, start="free").model.start[1] < 1e-7
    assert hm.fit(np.sort(x), 2, topology="left-right").model.start.tolist() == [1, 0]
    assert hmm.GaussianHMM(2, random_state=0).fit(x[:, None]).predict([[6.0]]) != hmm.GaussianHMM(
        2, random_state=0
    ).fit(x[:, None]).predict([[0.0]])
    assert hmm.GaussianHMM(2, startprob_prior=1.0, random_state=0).fit(x[:, None]).startprob_.min() < 1e-7


@pytest.mark.parametrize(("rows", "columns", "shift"), [(200, 20, 1.0), (400, 200, 0.5)])
def test_many_columns_get_only_the_covariance_that_they_support(rows, columns, shift, rng):
    known, fresh = shift * Z[:rows, None] + rng.normal(size=(2, rows, columns))
    fit = hm.fit(known, 2)
    assert fit.model.emission.covariance == "diag" and "diagonal" in str(fit)
    assert share_right(fit.model, fresh, Z[:rows]) > 0.96


@pytest.mark.parametrize("seed", range(6))
def test_the_luck_of_a_sample_does_not_choose_the_covariance_of_all_the_rows(seed):
    x = np.random.default_rng(seed).normal(size=(400_000, 2)) + 4 * (np.arange(400_000) // 50 % 2)[:, None]
    assert hm.fit(x, 2).model.emission.covariance == "diag"


def test_correlations_are_kept_where_they_matter(rng):
    a, b = rng.normal(size=(2, 600))
    assert hm.fit(np.c_[a, np.where(Z, 0.9, -0.9) * a + 0.4 * b], 2).model.emission.covariance == "full"
    assert hm.fit((a + 3 * Z)[:, None] + 0.5 * rng.normal(size=(600, 6)), 2).model.emission.covariance == "tied"
    noisy = Z[:300, None] + rng.normal(size=(300, 12))
    assert share_right(hm.fit(noisy, 2, hm.Gaussian.family(covariance="full")).model, noisy, Z[:300]) > 0.96


def test_a_regression_on_many_covariates_does_not_fit_noise(rng):
    covariates = rng.normal(size=(2, 200, 40))
    y = 4 * Z[:200] + covariates[..., 0] + rng.normal(size=(2, 200))
    known, fresh = np.concatenate([y[..., None], covariates], axis=2)
    assert share_right(hm.fit(known, 2, "regression").model, fresh, Z[:200]) > 0.95


@pytest.mark.parametrize("names", [[1, 2, 3, 4], ["1", "2", "3", "4"], [200, 301, 404, 500]])
@pytest.mark.parametrize("dtype", ["category", None])
def test_codes_are_symbols(names, dtype):
    codes = hm.Categorical([[0.45, 0.05, 0.05, 0.45], [0.05, 0.45, 0.45, 0.05]]).sample(Z, np.random.default_rng(0))
    frame = pd.DataFrame({"event": pd.Series(np.array(names)[codes], dtype=dtype)})
    model = hm.fit(frame, 2).model
    assert isinstance(model.emission, hm.Categorical) and share_right(model, frame, Z) > 0.9


@pytest.mark.parametrize("form", [np.array, lambda cells: {"n": cells}])
def test_a_number_that_training_never_showed_is_scored_and_reported(form, rng, tmp_path):
    hm.fit(form((rng.random(600) < 0.05 + 0.5 * Z).astype(int)), 2).model.save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    with pytest.warns(hm.ReadWarning, match="Row 1.* is 2"):
        score = model.log_likelihood(form([0, 2, 1]))
    assert score == pytest.approx(model.log_likelihood(form([0, np.nan, 1])) + np.log(1e-8))
    with pytest.raises(hm.DataError):
        model.log_likelihood(form([0, 0.5]))


def test_a_state_that_no_row_follows_stays_put(rng):
    labels = [[0, 0, 1, 2], [0, 1, 1, 2], [1, 0, 0, 2]]
    model = hm.fit(hm.Batch([rng.normal(size=4) for _ in labels]), labels=labels, warn=False).model
    assert_allclose(model.transitions[2], [1e-8, 1e-8, 1], rtol=1e-6)


def test_a_collapsed_state_is_reported(rng):
    with pytest.warns(hm.FitWarning, match="collapsed onto single values of 'x'"):
        hm.fit(np.where(Z, 5.0, rng.normal(size=600)), 2, "gaussian")
    with pytest.warns(hm.FitWarning, match="collapsed onto single values of 'b'"):
        hm.fit({"a": rng.normal(size=600), "b": np.where(Z, 5.0, rng.gamma(2, size=600))}, 2, {"a": "t", "b": "gamma"})


@pytest.mark.parametrize("wild", [1e20, 9.97e36, -1e7])
@pytest.mark.parametrize("rows", [600, 60_000])
def test_one_wild_cell_spoils_nothing_else(wild, rows, rng):
    x = 5 * np.resize(Z, rows) + rng.normal(size=rows)
    x[333] = np.nan
    clean = hm.fit(x, 2).model.emission
    x[333] = wild
    with pytest.warns(hm.FitWarning, match="Row 333 is"):
        emission = hm.fit(x, 3).model.emission.take([0, 1] if wild > 0 else [1, 2])
    assert_allclose(emission.means, clean.means, atol=1e-3)
    assert_allclose(emission.variances, clean.variances, atol=1e-3)
    with pytest.warns(hm.FitWarning, match="Row 333 is"):
        hm.fit(x, 2)


@pytest.mark.parametrize("seed", range(6))
def test_a_spare_component_is_no_spike(seed):
    truth = np.arange(600) // [300, 50][seed % 2] % 2
    x = truth * np.random.default_rng(seed).normal(8, 1, 600)
    assert share_right(hm.fit(x, 2, "gmm", warn=False).model, x, truth) == 1


def test_what_the_data_cannot_show_is_said(rng):
    x = 5 * Z + rng.normal(size=600)
    with pytest.warns(hm.FitWarning, match="no transition was seen"):
        hm.fit(hm.Batch.from_lengths(x, [1] * 600), 2)
    parts = {"a": hm.Poisson([2, 2]), "b": hm.Gaussian([0, 0], [1, 1])}
    with pytest.warns(hm.FitWarning, match="same emission"):
        hm.HMM([0.5, 0.5], np.full((2, 2), 0.5), hm.Mixed(parts)).fit({"a": rng.poisson(2, 600), "b": x})
    with warnings.catch_warnings(action="error"):
        assert hm.fit(5 * ((rng.random(600) < 0.05).cumsum() % 2) + rng.normal(size=600), 2).diagnostics == ()
        hm.fit(np.c_[x, rng.normal(size=600)].astype(np.float32), 2, "regression")


@pytest.mark.parametrize("regression", [False, True])
def test_a_redundant_covariate_is_named_and_not_counted(regression, rng):
    table = {"x": 5 * Z + rng.normal(size=600), "c": rng.normal(size=600), "const": np.ones(600)}
    table["twice"] = 2 * table["c"] + 1

    def fitted(*names):
        data = {name: table[name] for name in ("x", *names)}
        return hm.fit(data, 2, **{"emission": "regression"} if regression else {"covariates": names}, warn=False)

    plain, padded = fitted("c"), fitted("const", "c", "twice")
    assert padded.bic == pytest.approx(plain.bic, abs=0.01)
    assert [text.split("'")[1] for text in padded.diagnostics if text not in plain.diagnostics] == ["const", "twice"]


@pytest.mark.parametrize("origin", [0, 2010, 1.7e9])
def test_errors_do_not_depend_on_the_origin(origin, rng):
    time = np.arange(600.0)
    table = {"y": np.where(Z, 50 - 0.03 * time, 0.03 * time) + rng.normal(size=600), "t": time + origin}
    table["n"] = rng.poisson(3 + 5 * Z)
    fit = hm.fit(table, 2, {"y": hm.Regression.family(covariates=["t"]), "n": "zero-inflated-poisson"})
    found, expected = hm.standard_errors(fit), [1 / np.sqrt(300) / time[k == Z].std() for k in (0, 1)]
    assert_allclose(found.errors["y.coefficients"].ravel(), expected * fit.model.emission["y"].variances ** 0.5, 0.01)
    assert (found.lower["n.rates"] > 0).all()


def test_more_restarts_never_fit_worse(rng):
    x = rng.integers(6, size=300)
    scores = [
        hm.fit(x, 4, "categorical", restarts=count, max_iter=60, warn=False).log_likelihood for count in (1, 10, 15, 30)
    ]
    assert scores == sorted(scores)


def test_family_lives(data):
    lives = pd.read_csv(data / "series" / "biofam.csv.gz").loc[:, "a15":"a30"].to_numpy()
    assert hm.fit(hm.Batch(list(lives)), 5, "categorical", start="free").log_likelihood >= -13888.75


@pytest.mark.parametrize("seed", range(4))
def test_the_adapter_searches_under_given_transitions(seed, rng):
    states = np.tile(np.repeat(range(4), 10), 12)
    x = np.array([[0, 2], [4, -2], [-3, 1], [2, 5]])[states] + rng.normal(size=(480, 2))
    model = hmm.GaussianHMM(4, init_params="cm", params="cmt", n_iter=100, random_state=seed)
    model.startprob_, model.transmat_ = np.eye(4)[0], hm.left_right(4)
    assert (model.fit(x, [40] * 12).predict(x, [40] * 12) == states).mean() > 0.98


def test_thinning_hides_no_symbol():
    model = hm.HMM([1], [[1]], hm.Categorical(np.full((1, 8), 1 / 8)))
    marks = hm.plot_states(model, np.arange(32_000) % 8).axes[0].lines[0].get_ydata()
    assert set(marks) == set(range(8))
