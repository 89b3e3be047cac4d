"""Where hmmlearn's defaults give a wrong answer, and the habits of scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import hidmark as hm
from hidmark.hmmlearn import from_hidmark, hmm, to_hidmark, vhmm

STATES = np.arange(200) // 25 % 2
NOISE = np.random.default_rng(0).normal(size=200)
X = (10 * STATES + NOISE)[:, None]
RETURNS = (np.random.default_rng(1).normal(size=400) * np.where(np.arange(400) // 100 % 2, 0.015, 0.005))[:, None]


def started(means=(0, 10), variances=(1, 1), **options):
    n = len(means)
    model = hm.HMM(np.ones(n) / n, 0.8 * np.eye(n) + 0.2 / n, hm.Gaussian(means, variances))
    return from_hidmark(model).set_params(**options)


def spreads(model):
    return np.sqrt(model.covars_.ravel())


@pytest.mark.parametrize("kind", [hmm.GaussianHMM, hmm.GMMHMM, vhmm.VariationalGaussianHMM])
def test_daily_returns_keep_their_spread(kind):
    most_likely = np.sqrt(np.sort(hm.fit(RETURNS, 2).model.emission.variances.ravel()))
    assert_allclose(most_likely, [0.00442, 0.01401], rtol=0.1)
    assert_allclose(np.sort(spreads(kind(2, random_state=0).fit(RETURNS))), most_likely, rtol=0.01)


def test_units_do_not_change_a_fit_and_the_objective_never_falls():
    small = started((0, 0), (0.005**2, 0.015**2)).fit(RETURNS)
    assert_allclose(spreads(started((0, 0), (0.5**2, 1.5**2)).fit(100 * RETURNS)), 100 * spreads(small), rtol=1e-8)
    assert np.diff(small.monitor_.history).min() >= 0
    assert_allclose(spreads(started((1e9, 1e9 + 10)).fit(X + 1e9)), [0.936071, 0.985626], rtol=1e-5)


def test_running_out_of_steps_is_not_convergence():
    x = (2 * STATES + NOISE)[:, None]
    model = started(n_iter=2).fit(x)
    assert (model.monitor_.iter, model.monitor_.converged) == (2, False)
    model = started(tol=1e-9).fit(x)
    assert model.monitor_.iter > 10 and model.monitor_.converged


def test_the_default_fit_is_the_best_fit(case):
    x, lengths = case.data(hmm)
    fitted = getattr(hmm, case.name)(3, random_state=0, **case.options).fit(x, lengths)
    assert fitted.monitor_.converged
    assert fitted.score(x, lengths) > case.build(hmm).score(x, lengths)


def test_variational_defaults_empty_spare_states():
    model = vhmm.VariationalGaussianHMM(5, random_state=0).fit(X)
    assert len(set(model.predict(X))) == 2 and model.monitor_.converged


def test_min_covar_is_a_floor():
    assert started(min_covar=0.5).fit(X * STATES[:, None]).covars_.min() == 0.5
    assert hmm.GaussianHMM(2, min_covar=0.5, random_state=0).fit(X * STATES[:, None]).covars_.min() == 0.5


def test_an_unvisited_state_stays_valid():
    model = started((0, 10, 1000), (1, 1, 1)).fit(X)
    assert model.means_[2, 0] == 1000 and np.isfinite(model.score(X))
    assert_allclose(model.transmat_.sum(axis=1), 1)


def test_a_symbol_absent_from_training_can_be_scored():
    model = hmm.CategoricalHMM(2, n_features=3, random_state=0).fit([[0, 0, 1, 1] * 25])
    assert np.isfinite(model.score([[0], [2], [1]]))


def test_covars_takes_its_own_value(case):
    model, data = case.build(hmm, n_iter=1), case.data(hmm)
    score = model.fit(*data).score(*data)
    for name in case.parameters:
        setattr(model, name, getattr(model, name))
    assert model.score(*data) == score
    if case.name == "GaussianHMM":
        assert model.covars_.shape == (3, case.width, case.width)


def test_impossible_data_has_no_path():
    model = from_hidmark(hm.HMM([1, 0], [[0.5, 0.5], [0, 1]], hm.Categorical(np.eye(2))))
    assert model.score([[0, 1, 0]]) == -np.inf
    for method in (model.predict, model.predict_proba, model.fit):
        with pytest.raises(hm.ImpossibleSequence, match="step 2"):
            method([[0, 1, 0]])


def test_bad_input_is_named():
    symbols = from_hidmark(hm.HMM([1.0], [[1.0]], hm.Categorical([[0.5, 0.5]])))
    wide = from_hidmark(hm.HMM([1.0], [[1.0]], hm.Gaussian([[0, 0]], [[1, 1]])))
    for model, data, message in [
        (symbols, ([[0], [-1]],), "Row 1"),
        (symbols, ([[0], [2]],), "Row 1|symbol 2"),
        (wide, (X,), "1 columns"),
        (started(), (X.ravel(),), "reshape"),
        (started(), (X, [100, 99]), "lengths sum to 199"),
        (started(), ([[0], [np.inf]],), "Row 1"),
    ]:
        for method in (model.score, model.fit):
            with pytest.raises(hm.HMMError, match=message):
                method(*data)
    with pytest.raises(NotFittedError, match="startprob_"):
        hmm.GaussianHMM(2).predict(X)
    with pytest.raises(ValueError, match="off the diagonal"):
        wide.covars_ = [[[1, 0.5], [0.5, 1]]]
    with pytest.raises(hm.ModelError, match="no ends"):
        from_hidmark(hm.HMM([1.0], [[0.5]], hm.Poisson([1.0]), end=[0.5]))
    with pytest.raises(hm.ModelError, match="no transforms"):
        from_hidmark(hm.HMM([1.0], [[1.0]], hm.Gaussian([0.0], [1.0]), columns=["price"], transform="log"))


def test_nan_is_missing():
    x = np.where(np.arange(200)[:, None] % 10 == 5, np.nan, X)
    for options in ({}, {"n_iter": 9}):
        model = hmm.GaussianHMM(2, random_state=0, **options).fit(x)
        assert_allclose(np.sort(spreads(model)), [0.9445, 1.005], rtol=1e-3)


def test_changes_in_place_are_seen():
    model = started()
    model.score(X)
    model.means_[1] = 9.0
    assert model.score(X) == started((0, 9)).score(X)
    model.transmat_[0, 0] = 2.0
    with pytest.raises(ValueError, match="Row 0 of transmat_"):
        model.score(X)


def test_clone_and_pickle_keep_the_defaults():
    model = hmm.GaussianHMM(2, random_state=0).fit(pd.DataFrame(RETURNS))
    assert model.get_params()["n_iter"] == 10
    assert repr(model) == "GaussianHMM(n_components=2, random_state=0)"
    restored = pickle.loads(pickle.dumps(model))
    assert to_hidmark(restored) == to_hidmark(model)
    assert_array_equal(clone(restored).fit(RETURNS).covars_, model.covars_)


def test_grid_search():
    search = GridSearchCV(hmm.GaussianHMM(random_state=0), {"n_components": [1, 2]}, cv=2).fit(X)
    assert search.best_params_ == {"n_components": 2}


def test_samples_after_a_categorical_fit_go_on_from_one_another():
    model = hmm.CategoricalHMM(2, random_state=0).fit((NOISE > 0).astype(int)[:, None])
    assert not np.array_equal(model.sample(50)[0], model.sample(50)[0])
