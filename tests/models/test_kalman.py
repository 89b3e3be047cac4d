from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.initialization import Initialization
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import hidmark as hm
from hidmark.learning.expectation import InMemory
from hidmark.learning.objective import Objective
from hidmark.models.constraints import Constraints

STRUCTURE = ["dynamics", "observation"]


def covariance(rng, size, rank=None):
    root = rng.normal(size=(size, rank or size + 2))
    return root @ root.T / size


def problem(seed, n, d, steps=60, missing=0.2, inputs=0, **changes):
    rng = np.random.default_rng(seed)
    dynamics = 0.9 * np.linalg.qr(rng.normal(size=(n, n)))[0]
    controls = [rng.normal(size=(rows, inputs)) for rows in (n, d) if inputs]
    parts = [dynamics, covariance(rng, n), rng.normal(size=(d, n)), covariance(rng, d), *controls]
    model = hm.LinearGaussian(rng.normal(size=n), covariance(rng, n), *parts).replace(**changes)
    u = rng.normal(size=(steps, inputs)) if inputs else None
    y = model.sample(steps, seed=seed, inputs=u).observations
    return model, np.where(rng.random(y.shape) < missing, np.nan, y), u


def peer(model, y, u=None):
    n = model.n_states
    other = KalmanSmoother(model.n_columns, n, tolerance=0)
    other.bind(y.copy())
    other["design"], other["obs_cov"], other["selection"] = model.observation, model.observation_noise, np.eye(n)
    other["transition"], other["state_cov"] = model.dynamics, model.dynamics_noise
    if u is not None:
        other["state_intercept"] = model.control @ np.roll(u, -1, axis=0).T
        other["obs_intercept"] = model.observation_control @ u.T
    if not model.is_diffuse:
        other.initialize_known(model.start_mean, model.start_covariance)
        return other.smooth()
    start = Initialization(n)
    for k, variance in enumerate(model.start_covariance.diagonal()):
        if variance == np.inf:
            start.set(k, "diffuse")
        else:
            start.set(k, "known", constant=model.start_mean[k : k + 1], stationary_cov=[[variance]])
    other.initialize(start)
    return other.smooth()


def assert_agrees(model, y, u=None):
    expected, filtered, smoothed = peer(model, y, u), model.filter(y, u), model.smooth(y, u)
    known = slice(expected.nobs_diffuse, None)
    for score in (model.log_likelihood(y, u), filtered.log_likelihood, smoothed.log_likelihood):
        assert score == pytest.approx(expected.llf, abs=1e-8)
    assert_allclose(filtered.means[known], expected.filtered_state.T[known], rtol=0, atol=1e-8)
    assert_allclose(filtered.covariances[known], expected.filtered_state_cov.T[known], rtol=0, atol=1e-8)
    assert_allclose(smoothed.means, expected.smoothed_state.T, rtol=0, atol=1e-8)
    assert_allclose(smoothed.covariances, expected.smoothed_state_cov.T, rtol=0, atol=1e-8)


@given(st.integers(0, 999), st.integers(1, 19), st.integers(1, 11), st.sampled_from([0, 0.02, 0.5]), st.integers(0, 2))
def test_agrees_with_statsmodels(seed, n, d, missing, inputs):
    assert_agrees(*problem(seed, n, d, 150, missing, inputs))


@pytest.mark.parametrize("start", ["diffuse", [np.inf, 2.0, np.inf]])
@pytest.mark.parametrize("d", [1, 2, 5])
def test_diffuse_start_agrees_with_statsmodels(start, d):
    assert_agrees(*problem(d, 3, d, start_covariance=start, observation_noise=np.arange(1.0, d + 1)))


@pytest.mark.parametrize("missing", [0, 0.1])
def test_arma_has_singular_noise(missing):
    noise = np.outer([1, 0.4, -0.3], [1, 0.4, -0.3])
    dynamics = [[0.5, 1, 0], [0.2, 0, 1], [0, 0, 0]]
    assert_agrees(
        *problem(
            0, 3, 1, 900, missing, dynamics=dynamics, dynamics_noise=noise, observation=[1, 0, 0], observation_noise=0
        )
    )


def test_seasonal_model_with_a_late_diffuse_start():
    dynamics = np.zeros((13, 13))
    dynamics[:2, :2], dynamics[2, 2:], dynamics[3:, 2:-1] = [[1, 1], [0, 1]], -1, np.eye(10)
    model = hm.LinearGaussian(np.zeros(13), "diffuse", dynamics, [1, 0.1, 0.5] + [0] * 10, [1, 0, 1] + [0] * 10, 2)
    y = model.sample(80, seed=1).observations
    y[[0, 1, 5, 17, 40]] = np.nan
    assert_agrees(model, y)


def test_a_state_never_pinned_down_has_infinite_variance():
    model = hm.LinearGaussian([0, 0], "diffuse", np.eye(2), 1, [1, 0], 1)
    alone = hm.LinearGaussian(0, "diffuse", 1, 1, 1, 1).smooth([1.0, 2, 4])
    both = model.smooth([1.0, 2, 4])
    assert_allclose(both.variances, np.column_stack([alone.variances, [np.inf] * 3]))
    assert both.log_likelihood == pytest.approx(alone.log_likelihood)
    with pytest.raises(hm.DataError, match="pin down"):
        model.forecast([1.0, 2, 4])


def rational_smoother(model, y):
    """The textbook recursions in exact arithmetic, for two states and one column."""
    exact = np.vectorize(Fraction)
    mean, spread, f, q, h, r = (exact(value) for value in list(model.fields().values())[:6])
    steps = []
    for value in exact(y):
        gain = spread @ h.T / (h @ spread @ h.T + r)
        steps.append((mean + gain @ (value - h @ mean), spread - gain @ h @ spread))
        mean, spread = f @ steps[-1][0], f @ steps[-1][1] @ f.T + q
    for t in range(len(y) - 2, -1, -1):
        (mean, spread), (later, its_spread) = steps[t : t + 2]
        (a, b), (c, d) = ahead = f @ spread @ f.T + q
        gain = spread @ f.T @ np.array([[d, -b], [-c, a]]) / (a * d - b * c)
        steps[t] = mean + gain @ (later - f @ mean), spread + gain @ (its_spread - ahead) @ gain.T
    return (np.array(part, float) for part in zip(*steps))


@pytest.mark.parametrize(("start", "noise", "error"), [(1e12, 1e-12, 1e-10), (1e20, 1e-14, 1e-12), (1e8, 0, 1e-9)])
def test_ill_conditioned_covariances_match_exact_arithmetic(start, noise, error):
    model = hm.LinearGaussian([0, 0], start, [[1, 1], [0, 1]], noise, [1, 0.5], error)
    y = model.replace(start_covariance=1).sample(12, seed=0).observations
    means, covariances = rational_smoother(model, y)
    smoothed = model.smooth(y)
    sd = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    assert np.abs((smoothed.covariances - covariances) / (sd[:, :, None] * sd[:, None])).max() < 1e-12
    assert_allclose(smoothed.means, means, rtol=0, atol=1e-12)
    assert (smoothed.covariances == smoothed.covariances.transpose(0, 2, 1)).all()
    assert np.linalg.eigvalsh(smoothed.covariances).min() > 0


def test_exact_observations_are_checked_not_divided_by():
    model = hm.LinearGaussian([0, 0], [[2, 0.3], [0.3, 1]], np.eye(2), 0, [0.3, 0.7], 0)
    assert model.log_likelihood([1.0, 1.0, 1.0]) == pytest.approx(model.log_likelihood([1.0]))
    assert model.log_likelihood([1.0, 1.0, 1.1]) == -np.inf
    with pytest.raises(hm.ImpossibleSequence, match="Row 2"):
        model.smooth([1.0, 1.0, 1.1])


def test_batches_equal_their_sequences(monkeypatch):
    monkeypatch.setenv("HIDMARK_THREADS", "2")
    model, y, u = problem(0, 3, 2, 9000, 0.01, inputs=1)
    lengths = [1, 5000, 2, 3997]
    batch = hm.Batch.from_lengths(y, lengths)
    for verb in (model.filter, model.smooth):
        for own, rows, pushes in zip(verb(batch, u), batch, hm.Batch.from_lengths(u, lengths)):
            alone = verb(rows, pushes)
            assert own.log_likelihood == alone.log_likelihood
            assert (own.means == alone.means).all() and (own.covariances == alone.covariances).all()


def test_frames_are_matched_by_name_and_keep_their_order():
    model, y, u = problem(0, 2, 2, 8, inputs=1, columns=["a", "b"], states=["level", "slope"])
    frame = pd.DataFrame({"b": y[:, 1], "t": range(8), "a": y[:, 0]})[::-1]
    table = model.smooth(hm.Batch.from_frame(frame, time="t"), u[::-1]).to_frame()
    assert_allclose(table[["level", "slope"]], model.smooth(y, u).means[::-1])


def test_forecast_agrees_with_statsmodels():
    model, y, u = problem(3, 3, 2, 40, inputs=2)
    y[35:] = np.nan
    expected, forecast = peer(model, y, u), model.forecast(y[:35], 5, u[:35], u[35:])
    assert_allclose(forecast.means, expected.forecasts.T[35:], atol=1e-10)
    assert_allclose(forecast.covariances, expected.forecasts_error_cov.T[35:], atol=1e-10)
    twice = model.forecast(hm.Batch([y[:9], y[:35]]), 5, np.vstack([u[:9], u[:35]]), np.vstack([u[:5], u[35:]]))
    assert_allclose(twice[1].means, forecast.means)
    assert len(twice.to_frame()) == 10


def test_samples_have_the_predicted_distribution():
    model, _, _ = problem(1, 2, 2)
    last = model.sample(4, seed=0, sequences=40_000).observations[3::4]
    expected = model.forecast([[None, None]], 3)
    assert_allclose(last.mean(axis=0), expected.means[-1], atol=0.05)
    assert_allclose(np.cov(last.T), expected.covariances[-1], rtol=0.03, atol=0.05)


@pytest.mark.parametrize("lag", [0, 3])
def test_stream_equals_smoothing_what_has_come(lag):
    model, y, u = problem(2, 2, 2, 12, inputs=1, start_covariance=[np.inf, 1])
    stream = model.stream(lag)
    answers = [stream.push(y[t], u[t]) for t in range(5)]
    assert answers[:lag] == [None] * lag
    with pytest.raises(hm.DataError):
        stream.push([np.inf, 0], u[5])
    answers = [*answers[lag:], *zip(*stream.extend(y[5:], u[5:])), *zip(*stream.flush())]
    assert len(answers) == 12 and stream.log_likelihood == pytest.approx(model.log_likelihood(y, u))
    for t, (mean, spread) in enumerate(answers):
        expected = model.smooth(y[: t + lag + 1], u[: t + lag + 1])
        assert_allclose(mean, expected.means[t], atol=1e-12)
        assert_allclose(spread, expected.covariances[t], atol=1e-12)


@pytest.mark.parametrize(("level", "error"), [(1, 1), (1e-6, 1e9), (1e10, 1e-4), (1000, 10000)])
def test_nile(data, level, error):
    flow = pd.read_csv(data / "series" / "nile.csv")["volume"]
    fit = hm.LinearGaussian(0, "diffuse", 1, level, 1, error).fit(flow, frozen=STRUCTURE)
    assert fit.model.observation_noise.item() == pytest.approx(15099, rel=1e-3)
    assert fit.model.dynamics_noise.item() == pytest.approx(1469.1, rel=1e-3)
    assert fit.converged and fit.log_likelihood == pytest.approx(-633.4646, abs=1e-4)
    assert fit.aic == pytest.approx(4 - 2 * fit.log_likelihood)


@pytest.mark.parametrize(("start", "frozen"), [({}, []), ({"start_covariance": [np.inf, 2.0]}, STRUCTURE)])
def test_the_smoothers_gradient_equals_differences(start, frozen):
    model, y, u = problem(4, 2, 3, inputs=2, **start)
    batch = hm.Batch.from_lengths(y, [10, 20, 30], weights=[1, 2, 0.5])
    objective = Objective(model, InMemory(model.observations(batch, u)), Constraints(frozenset(frozen)))
    point, steps = np.linspace(-0.05, 0.05, objective.size), np.full(objective.size, 1e-5)
    exact, differences = objective.slope(point, steps), objective.slope(point, steps, by_differences=True)
    assert_allclose(exact, differences, rtol=1e-6, atol=1e-6)
    assert (exact != differences).any()


def test_fitting_everything_beats_the_truth_and_keeps_zeros():
    truth, y, _ = problem(5, 2, 3, 800, 0.1, observation_noise=[0.5, 1, 2])
    start = truth.replace(dynamics=[[0.5, 0.1], [-0.1, 0.5]], dynamics_noise=1, observation_noise=1)
    fit = start.fit(y, frozen=["dynamics_noise"])
    assert fit.converged and fit.log_likelihood > truth.log_likelihood(y)
    assert (np.diff(fit.history) > 0).all() and fit.history[-1] == pytest.approx(fit.model.log_likelihood(y))
    assert_allclose(fit.model.observation_noise, truth.observation_noise, rtol=0.35)
    assert (fit.model.dynamics_noise == np.eye(2)).all() and (
        fit.model.start_covariance == truth.start_covariance
    ).all()
    stopped = start.fit(y, max_iter=3)
    assert not stopped.converged and stopped.n_iter == 3


def test_a_variance_can_be_fitted_as_zero():
    y = np.random.default_rng(3).normal(5, 2, 300)
    fit = hm.LinearGaussian(0, "diffuse", 1, 1, 1, 1).fit(y, frozen=STRUCTURE)
    assert fit.converged and fit.model.dynamics_noise.item() < 1e-6
    assert fit.model.observation_noise.item() == pytest.approx(y.var(ddof=1), rel=1e-4)


def test_a_diffuse_start_does_not_reward_shrinking_the_observation():
    model, y, _ = problem(6, 1, 1, 200, start_covariance="diffuse")
    free, fixed = model.fit(y, frozen=[]), model.fit(y, frozen=["observation"])
    assert free.converged
    assert_allclose(free.model.forecast(y).means, fixed.model.forecast(y).means, rtol=1e-3)


@pytest.mark.parametrize("start", [1, "diffuse"])
@pytest.mark.parametrize("free", [None, ["dynamics", "observation"]])
def test_a_level_keeps_its_scale(start, free):
    rng = np.random.default_rng(0)
    prices = 3200 + rng.normal(0, 2, 300).cumsum() + rng.normal(0, 3, 300)
    fit = hm.LinearGaussian(0, start, 1, 1, 1, prices.var()).fit(prices, free=free)
    assert fit.converged and 6 < fit.model.observation_noise.item() < 12
    assert fit.model.smooth(prices).means.mean() == pytest.approx(prices.mean(), abs=0.1)
    assert ("observation[0, 0], start_covariance" if free else "dynamics, observation, start_covariance") in str(fit)


def test_free_factors_have_their_noises_pinned():
    truth, y, _ = problem(7, 2, 5, 200, 0, dynamics_noise=1, observation_noise=1)
    start = truth.replace(dynamics=[[0.5, 0.01], [0.01, 0.5]], observation=truth.observation[::-1])
    fit = start.fit(y, free=["dynamics", "observation"])
    assert fit.converged and fit.log_likelihood > truth.log_likelihood(y)
    assert (fit.model.dynamics_noise == np.eye(2)).all()


def test_a_scale_that_held_parts_fix_is_not_pinned():
    trend = hm.LinearGaussian([0, 0], 1, [[1, 1], [0, 1]], 1, [[1, 0], [2, 0]], 1)
    assert trend.held_by_default(frozenset(["observation"])) == {"dynamics", "start_covariance", "dynamics_noise[0, 0]"}
    assert trend.held_by_default(frozenset(["dynamics"])) == {"observation", "start_covariance", "dynamics[0, 1]"}
    for options in ({"free": ["dynamics"], "frozen": []}, {"free": ["nonsense"]}, {"free": ["control"]}):
        with pytest.raises(hm.ModelError, match="free"):
            trend.fit(np.eye(2), **options)


@pytest.mark.parametrize("gap", [0.01, 1 / 30, 0.05, 0.37, 7 / 3])
def test_a_singular_noise_may_be_rounded(gap):
    noise = np.kron(np.outer([gap**2 / 2, gap], [gap**2 / 2, gap]), np.eye(2))
    model = problem(0, 4, 2, dynamics_noise=noise.round(8))[0]
    assert_allclose(model.dynamics_noise, noise, rtol=0, atol=2e-8)
    assert model.replace() == model and (model.dynamics_noise[noise == 0] == 0).all()


def test_constant_data_has_no_best_fit():
    assert not hm.LinearGaussian(0, "diffuse", 1, 1, 1, 1).fit([3.0] * 20, frozen=STRUCTURE).converged


def test_files(tmp_path):
    model = hm.LinearGaussian([0, 1], [np.inf, 2], [[1, 1], [0, 1]], [0.5, 0], [1, 0], 3, [0.5, 1], columns="x")
    model.save(tmp_path / "model.json")
    assert (
        hm.load(tmp_path / "model.json")
        == model
        == hm.load(Path(__file__).parents[1] / "samples" / "kalman-version-1.json")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dynamics": np.eye(3)}, "dynamics has shape"),
        ({"dynamics_noise": [[1, 2], [2, 1]]}, "negative variance"),
        ({"dynamics_noise": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"observation_noise": np.inf}, "finite"),
        ({"start_covariance": "vague"}, "diffuse"),
        ({"control": np.ones((3, 1))}, "control has shape"),
    ],
)
def test_bad_models_are_named(change, message):
    with pytest.raises(hm.ModelError, match=message):
        problem(0, 2, 1, **change)


def test_bad_data_is_named():
    model, y, u = problem(0, 2, 1, inputs=1)
    for arguments, message in [
        ((y,), "needs inputs"),
        ((y, u[1:]), "inputs has shape"),
        (([[1, 2]], [0]), "2 columns"),
    ]:
        with pytest.raises(hm.DataError, match=message):
            model.filter(*arguments)
    with pytest.raises(hm.DataError, match="overflowed"):
        hm.LinearGaussian(0, 1, 10, 1, 1, 1).smooth([1.0] + [None] * 400)
    with pytest.raises(hm.ModelError, match="'noise'"):
        model.fit(y, ["noise"], inputs=u)
