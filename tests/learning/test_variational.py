import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import gammaln

import hidmark as hm
from hidmark.inference import expected_counts
from hidmark.learning.variational import default_prior

STATES = np.arange(400) // 25 % 2
X = np.random.default_rng(0).normal(size=(400, 2)) + 6 * STATES[:, None]
SYMBOLS = np.where(np.random.default_rng(1).random(400) < 0.5, 2 * STATES, 2 * STATES + 1)


def variational(data, n_states, emission, **options):
    return hm.fit(data, n_states, emission, method="variational", warn=False, **options)


def test_with_one_state_the_bound_is_the_evidence_of_symbols():
    counts = np.bincount(SYMBOLS)
    evidence = (gammaln(counts + 0.25) - gammaln(0.25)).sum() - gammaln(401)
    assert variational(SYMBOLS, 1, "categorical").history[-1] == pytest.approx(evidence, rel=1e-12)


def test_with_one_state_the_bound_is_the_evidence_of_measurements():
    x = X[:30]
    model = hm.fit(x, 1, "gaussian").model
    observed = model.observations(x)
    prior = default_prior(model, expected_counts(model.chain, model.emission, observed)[1], hm.Prior()).emission
    mean, weight, dof, scale, evidence = prior.means[0], prior.weight[0], prior.dof[0], prior.scale[0], 0.0
    for row in x:  # the product of each row's Student-t prediction from those before
        evidence += stats.multivariate_t(mean, scale * (weight + 1) / (weight * (dof - 1)), dof - 1).logpdf(row)
        scale = scale + weight / (weight + 1) * np.outer(row - mean, row - mean)
        mean, weight, dof = (weight * mean + row) / (weight + 1), weight + 1, dof + 1
    assert model.fit(x, method="variational").history[-1] == pytest.approx(evidence, rel=1e-10)


@pytest.mark.parametrize("covariance", ["full", "diag", "spherical", "tied", None])
def test_spare_states_are_emptied_and_the_bound_rises(covariance):
    data, family = (X, hm.Gaussian.family(covariance=covariance)) if covariance else (SYMBOLS, "categorical")
    fit = variational(data, 5, family)
    assert fit.converged and len(fit.unused_states) == 3
    assert np.diff(fit.history).min() > -1e-8
    assert fit.history[-1] < fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data))
    path = fit.model.viterbi(data).states
    assert ((path != path[0]) == STATES).all()


def test_needed_states_are_kept():
    truth = hm.HMM(np.ones(4) / 4, 0.8 * np.eye(4) + 0.05, hm.Gaussian([0, 2, 4, 6], [1, 1, 1, 1]))
    fit = variational(truth.sample(2000, seed=0).observations, 4, "gaussian")
    assert_allclose(fit.model.emission.means.ravel(), [0, 2, 4, 6], atol=0.2)


def test_units_change_nothing_and_far_states_stay_narrow():
    x = X[:, 0] + 1e4 * STATES
    plain, scaled = (variational(data, 2, "gaussian").model.emission for data in (x, 1e-6 * x + 1e3))
    assert_allclose(plain.variances.ravel(), [x[STATES == 0].var(), x[STATES == 1].var()], rtol=0.02)
    assert_allclose(scaled.variances, 1e-12 * plain.variances, rtol=1e-4)


def test_zeros_ends_and_names_are_kept():
    data = hm.Batch([["a"] * 6 + ["b"] * 4, ["a"] * 3 + ["b"] * 5] * 4)
    model = variational(data, 2, "categorical", topology="left-right", end=True).model
    assert model.transitions[1, 0] == model.start[1] == 0 and model.emission.symbols == ("a", "b")
    assert model.end[1] == pytest.approx(8.5 / 37, abs=0.01)


def test_weights_count_as_copies_and_missing_rows_as_nothing():
    model = hm.fit(X, 2, "gaussian").model
    batches = hm.Batch([X, X[:90]], weights=[1, 2]), hm.Batch([X, X[:90], X[:90]])
    first, second = (model.fit(batch, method="variational", max_iter=3, tol=None) for batch in batches)
    assert_allclose(first.history, second.history, rtol=1e-10)
    gaps = np.vstack([X, np.full((9, 2), np.nan)])
    assert variational(gaps, 1, "gaussian").history[-1] == pytest.approx(variational(X, 1, "gaussian").history[-1])


def test_what_it_cannot_fit_is_refused():
    with pytest.raises(hm.ModelError, match="categorical or Gaussian"):
        variational(SYMBOLS, 2, "poisson")
    with pytest.raises(hm.DataError, match="only some columns"):
        variational(np.vstack([X, [[1.0, np.nan]]]), 2, "gaussian")
