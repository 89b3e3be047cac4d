"""The gradient from one E-step equals differences of the likelihood, for every family and structure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hidmark as hm
from hidmark.learning.objective import Objective
from tests.models.kinds import KINDS

MOVES = [[0.8, 0.2], [0.3, 0.7]]
SPREADS = [[[1, 0.5], [0.5, 2]], [[2, -0.3], [-0.3, 1]]]
PAIRS, WEIGHTS = [[0, 1], [2, -1]], [[0.3, 0.7], [0.6, 0.4]]
SLOPES = hm.Regression([0, 2], [[1, 0.5], [-1, 0.5]], [1, 2], 1, "y", "u", shared=["lags"])
EMISSIONS = [
    hm.Gaussian(PAIRS, [[1, 2], [2, 1]]),
    hm.Gaussian(PAIRS, [1, 2]),
    hm.Gaussian(PAIRS, covariances=SPREADS),
    hm.Gaussian(PAIRS, covariances=SPREADS[0]),
    hm.Gaussian([0, 2], [1, 1], shared="variances"),
    hm.GaussianMixture(WEIGHTS, [[0, 3], [1, 5]], [[1, 2], [1, 2]], shared="variances"),
    hm.GaussianMixture([WEIGHTS[0]] * 2, [PAIRS, np.add(PAIRS, 1)], covariances=SPREADS, shared="weights"),
    hm.StudentT([0, 30], [10, 20], [3, 6]),
    hm.Gamma([1, 3], [2, 3]),
    hm.LogNormal([0, 1], [1, 0.5]),
    hm.Exponential([1, 4]),
    hm.Beta([0.3, 0.6], [4, 9]),
    hm.VonMises([0, 2], [1, 3]),
    hm.Poisson([1, 4]),
    hm.NegativeBinomial([2, 9], [2, 3]),
    hm.Bernoulli([0.2, 0.7]),
    hm.Multinomial([[0.2, 0.3, 0.5], [0.5, 0.4, 0.1]], 6),
    hm.Categorical([[0.2, 0.8, 0], [0.5, 0.2, 0.3]]),
    hm.ZeroInflated(hm.Poisson([2, 5]), [0.1, 0.4]),
    hm.Regression(PAIRS, 0.2 * np.array(SPREADS), lags=1, covariances=SPREADS),
    hm.Mixed({"y": SLOPES, "n": hm.Poisson([1, 4])}),
]
PLAIN = hm.HMM([0.4, 0.6], MOVES, hm.Gaussian([0, 2], [1, 2]))
RULE = hm.CovariateTransitions([[[0, 0], [-2, 1.5]], [[-1, -1], [0, 0]]], ["u"])
TIMED = KINDS["semi-markov"].model
CASES = [(hm.HMM([0.4, 0.6], MOVES, emission), {}) for emission in EMISSIONS]
# Approximate filters have no such identity: they are differentiated numerically.
APPROXIMATE = hm.NonlinearGaussian | hm.SwitchingGaussian
CASES += [(kind.model, {}) for kind in KINDS.values() if not isinstance(kind.model, APPROXIMATE)]
CASES += [
    (PLAIN, {"start": "stationary", "prior": hm.Prior(1, 2)}),
    (PLAIN, {"tied": np.eye(2), "frozen": ["means"]}),
    (PLAIN.replace(transitions=np.multiply(MOVES, 0.9), end=[0.1, 0.1]), {}),
    (PLAIN.replace(transitions=hm.banded(2, sparse=True)), {}),
    (PLAIN.replace(transitions=RULE, columns=["x"]), {}),
    (TIMED.replace(tail=[0.3, 0.3]), {"durations": "negative-binomial"}),
    (hm.SwitchingAutoregression(MOVES, [0, 2], [[0.3, 0.1], [-0.2, 0.2]], [1, 2]), {}),
]


@pytest.mark.parametrize(("model", "options"), CASES)
def test_fishers_identity(model, options):
    rng = np.random.default_rng(0)
    given = {"u": rng.normal(size=200)} if model.covariates else {}
    x = model.sample(seed=0, **{"given": given} if given else {"length": 200}).observations.astype(float)
    x[rng.random(x.shape) < 0.05] = np.nan
    table = dict(zip(model.observed_columns, x.reshape(len(x), -1).T)) | given
    fit = hm.fit(table, init=model, max_iter=1, warn=False, **options)
    objective = Objective(fit.model, fit.evidence, fit.constraints)
    point = rng.normal(0, 0.1, objective.size)
    moved = objective.model_at(point)
    assert objective.size == fit.n_parameters
    assert_allclose(objective.locate(moved), point, atol=1e-6)
    differences = objective.slope(point, np.full(objective.size, 1e-5), by_differences=True)
    assert_allclose(objective.gradient(moved, fit.evidence.expect(moved)[1]), differences, rtol=1e-5, atol=1e-5)


def test_a_regression_is_a_part_like_any_other(run):
    truth = hm.HMM([0.4, 0.6], MOVES, EMISSIONS[-1])
    given = {"u": np.random.default_rng(0).normal(size=1500)}
    table = truth.sample(given=given, seed=0).to_frame().assign(**given)
    family = hm.Regression.family(covariates=["u"], lags=1, shared=["lags"])
    table.to_csv("data.csv", index=False)
    for data in (table, "data.csv"):
        model = hm.fit(data, 2, {"y": family, "n": "poisson"}).model
        assert_allclose(model.emission["y"].coefficients, SLOPES.coefficients, atol=0.15)
    assert model.covariates == ("u",) and model.observed_columns == ("y", "n")
    forecast = truth.forecast(table, given={"u": [2.0]})
    expected = forecast.probs[0] @ np.array([[2, 1], [0, 4]]) + [table.y.iloc[-1] / 2, 0]
    assert_allclose(forecast.mean[0], expected, atol=0.05)
    assert_allclose(np.nanstd(hm.residuals(truth, table), axis=0), 1, atol=0.06)
    assert_allclose(truth.stream().extend(table[:9]), truth.filter(table[:9]).probs)
    hm.report(model, table, "page.html")
    with open("page.html", encoding="utf-8") as page:
        assert "Not shown" not in page.read()


def test_mixtures_share_parameters():
    x = hm.HMM([0.4, 0.6], MOVES, EMISSIONS[5]).sample(800, seed=0).observations
    fit = hm.fit(x, 2, hm.GaussianMixture.family(shared=["means", "variances"]), warn=False)
    mixture = fit.model.emission
    assert (mixture.means[0] == mixture.means[1]).all() and (mixture.variances[0] == mixture.variances[1]).all()
    assert fit.n_parameters == 1 + 2 + 2 + 2 + 2 and np.diff(fit.history).min() > -1e-8
