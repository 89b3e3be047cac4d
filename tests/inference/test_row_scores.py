"""Each row's log-likelihood and surprise, against SciPy's distributions and the model's own samples."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import hidmark as hm

STICKY = np.array([[0.9, 0.1], [0.2, 0.8]])
CORRELATED = np.array([[1, 0.9, 0.3], [0.9, 1, 0.1], [0.3, 0.1, 2]])
TEN = np.log(10)


def two_states(emission, **names):
    return hm.HMM([0.5, 0.5], STICKY, emission, **names)


def surprise(emission, x):
    return hm.HMM([1], [[1]], emission).score_rows(x).surprise


def test_a_normal_tail_is_exact_at_any_distance():
    z = np.array([0, 1, -3, 9, -40, 500, 1e6])
    assert_allclose(surprise(hm.Gaussian([5], [4]), 5 + 2 * z), -(special.log_ndtr(-abs(z)) + np.log(2)) / TEN)


@pytest.mark.parametrize(
    ("emission", "oracle", "x"),
    [
        (hm.StudentT([1e6], [2], [4]), stats.t(4, 1e6, 2), 1e6 + np.array([1, -30, 1e4, -1e9, 1e30])),
        (hm.Gamma(shapes=[3], means=[6]), stats.gamma(3, scale=2), [1e-40, 1e-5, 4, 70, 1000]),
        (hm.Exponential([2]), stats.expon(scale=2), [0.1, 60, 1200]),
        (hm.LogNormal([0], [1]), stats.lognorm(1), [1e-12, 2, 1e4, 1e15]),
    ],
)
def test_other_tails_equal_scipys(emission, oracle, x):
    expected = -(np.minimum(oracle.logcdf(x), oracle.logsf(x)) + np.log(2)) / TEN
    assert_allclose(surprise(emission, x), expected, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.5, 3000])
def test_a_count_takes_half_its_own_probability(rate):
    x, every = np.array([0, 2, 30, 2600, 3010, 3500, 9000]), np.arange(20_000)
    terms = stats.poisson.logpmf(every, rate) + np.log(np.where(every == x[:, None], 0.5, 1))
    sides = [special.logsumexp(terms, axis=1, b=side) for side in (every <= x[:, None], every >= x[:, None])]
    assert_allclose(surprise(hm.Poisson([rate]), x), -(np.minimum(*sides) + np.log(2)) / TEN, rtol=1e-3)


def test_symbols_are_ranked_by_probability_not_by_code():
    emission = hm.Categorical([[0.3, 0.01, 0.6, 0.045, 0.045]], list("abcde"))
    assert_allclose(10 ** -surprise(emission, [*"abcde", None]), [0.25, 0.005, 0.7, 0.055, 0.055, 1])


def test_columns_give_the_mahalanobis_distance_of_those_seen():
    x = np.array([[1, -1, 0], [2, 2, 1], [np.nan, 3, -1], [1, np.nan, np.nan], [np.nan] * 3])
    expected = []
    for row in x[:-1]:
        seen = ~np.isnan(row)
        expected.append(stats.chi2.sf(row[seen] @ np.linalg.solve(CORRELATED[seen][:, seen], row[seen]), seen.sum()))
    assert_allclose(10 ** -surprise(hm.Gaussian([[0, 0, 0]], covariances=[CORRELATED]), x), [*expected, 1])
    # With two columns, the tail of chi-square is exp(-s / 2).
    assert_allclose(surprise(hm.Gaussian([[0, 0]], [[1, 1]]), [[300, 400]]), 500**2 / 2 / TEN)


def test_a_value_between_distant_states_is_surprising():
    found = two_states(hm.Gaussian([0, 100], [1, 1])).score_rows([0, 0, 100, 100, 80, 50]).surprise
    assert found[:4].max() < 1 < 50 < found[4] < found[5]


def test_an_angle_is_judged_around_the_circle():
    found = surprise(hm.VonMises([3.1], [20]), [3.1, -3.1, 2.6, 3.6 - 2 * np.pi, 1.5, 0.2])
    assert found[1] < 0.2 and found[2] == pytest.approx(found[3]) and found[3] < found[4] < found[5] < np.inf
    assert found[2] == pytest.approx(-np.log10(2 * stats.vonmises(20).cdf(-0.5)))


CONTINUOUS = {
    "full": hm.Gaussian([[0, 0, 0], [2, 0, 1]], covariances=[CORRELATED, 3 * np.eye(3)]),
    "mixture": hm.GaussianMixture([[0.3, 0.7]] * 2, [[[0, 0], [3, 3]], [[1, 5], [9, 0]]], 1.0),
    "student": hm.StudentT([[0, 0], [3, 1]], 1.0, 3.0),
    "angles": hm.VonMises([3, 1], [5, 1]),
    "parts": hm.Mixed({"step": hm.Gamma(shapes=[2, 3], means=[1, 9]), "turn": hm.VonMises([3, 0], [1, 4])}),
}
DISCRETE = {
    "counts": hm.Poisson([[20, 40], [50, 30]]),
    "sparse counts": hm.Poisson([[0.5] * 20, [1.0] * 20]),
    "flags": hm.Bernoulli([[0.05] * 40, [0.15] * 40]),
    "symbols": hm.Categorical(np.random.default_rng(0).dirichlet(np.ones(30), 2)),
    "multinomial": hm.Multinomial([[0.2, 0.3, 0.5], [0.4, 0.4, 0.2]], 200),
    "zeros": hm.ZeroInflated(hm.Gamma(shapes=[2, 3], means=[1, 9]), [0.02, 0.05]),
    "angles and zeros": hm.ZeroInflated(hm.VonMises([3, 1], [4, 2]), [0.02, 0.05]),
    "parts": hm.Mixed({"x": hm.Gaussian([0, 2], [1, 1]), "w": hm.Categorical([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])}),
}


def own_tails(emission):
    model = two_states(emission)
    x = model.sample(4000, seed=0).observations.astype(float).reshape(4000, -1)
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    rows = model.score_rows(x)
    assert rows.log_likelihood.sum() == pytest.approx(model.log_likelihood(x))
    return 10 ** -rows.surprise[~np.isnan(x).all(axis=1)]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_tails_of_measurements_are_uniform(name):
    assert stats.kstest(own_tails(CONTINUOUS[name]), "uniform").pvalue > 0.001


@pytest.mark.parametrize("name", DISCRETE)
def test_tails_of_counts_and_symbols_are_about_uniform(name):
    tails = own_tails(DISCRETE[name])
    assert 0.45 < tails.mean() < 0.55 and 0.02 < (tails < 0.05).mean() < 0.07


def test_an_impossible_row_is_marked_and_then_passed_over():
    model = two_states(hm.Categorical([[0.7, 0.3, 0], [0.1, 0.9, 0]]))
    rows, without = model.score_rows([0, 2, 1]), model.score_rows([0, None, 1])
    assert (rows.log_likelihood[1], rows.surprise[1]) == (-np.inf, np.inf)
    assert_allclose(rows.log_likelihood[::2], without.log_likelihood[::2])


def test_with_no_cdf_there_are_still_log_likelihoods():
    rows = two_states(hm.LogDensity(2)).score_rows([[-1.0, -2.0]])
    assert rows.log_likelihood == pytest.approx(np.log(np.exp([-1, -2]).mean())) and np.isnan(rows.surprise).all()


def timed_models():
    emission, names = hm.Gaussian([0, 3], [1, 1]), {"columns": ["x"], "time": "t"}
    ring = sparse.csr_array((np.eye(30) + np.roll(np.eye(30), 1, axis=1)) / 2)
    rates = hm.Rates([[0, 0.3], [0.1, 0]])
    return {
        "powers": hm.HMM([1, 0], [[0.9, 0.1], [0, 1]], emission, step=1, **names),
        "filled in": hm.HMM(np.ones(30) / 30, ring, hm.Gaussian(np.arange(30) % 4, 1.0), step=1, **names),
        "rates": hm.HMM([0.5, 0.5], rates, emission, **names),
        "labels": hm.HMM([0.5, 0.5], rates, emission, labels="seen", **names),
        "ends": hm.HMM([0.5, 0.5], STICKY * [[0.9], [0.8]], emission, end=[0.1, 0.2], step=1, **names),
    }


@pytest.mark.parametrize("name", timed_models())
@pytest.mark.parametrize("lag", [1, 35])
def test_rows_and_streams_across_gaps(name, lag):
    model, rng = timed_models()[name], np.random.default_rng(0)
    frame = pd.DataFrame({"t": rng.choice([1, 1, 1, 4], 90).cumsum(), "x": rng.normal(1.5, 2, 90)})
    frame["seen"] = rng.choice([0, 1, np.nan, np.nan], 90)
    rows = model.score_rows(frame)
    assert rows.log_likelihood.sum() == pytest.approx(model.log_likelihood(frame))
    if model.end is None:
        assert rows.log_likelihood[:40].sum() == pytest.approx(model.log_likelihood(frame[:40]))
        stream = model.stream(lag)
        answers = [stream.push(row) for row in frame[:50].to_dict("records")][lag:]
        answers += [*stream.extend(frame[50:]), *stream.flush()]
        assert_allclose(stream.scores, [rows.log_likelihood[50:], rows.surprise[50:]], atol=1e-10)
        for t in range(0, 90, 7):
            assert_allclose(answers[t], model.smooth(frame[: t + lag + 1]).probs[t], atol=1e-10)


def test_state_space_rows_with_a_diffuse_start_and_correlated_sensors():
    sensors = {"observation": [[1], [2], [0]], "observation_noise": CORRELATED}
    model = hm.LinearGaussian(0, np.inf, dynamics=1, dynamics_noise=1, **sensors)
    x = model.sample(2000, seed=0).observations
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    rows = model.score_rows(x)
    assert_allclose(rows.log_likelihood.cumsum()[[0, 1, -1]], [model.log_likelihood(x[:t]) for t in (1, 2, 2000)])
    assert stats.kstest(10**-rows.surprise, "uniform").pvalue > 0.001
