"""Matrices by row, continuous time, the unscented filter and switching modes."""

import io
import itertools
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filterpy import kalman as filterpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import hidmark as hm
from tests.models.test_kalman import covariance, problem

SAMPLES = Path(__file__).parents[1] / "samples"
VELOCITY = np.eye(4, k=2)
STICKY = [[0.95, 0.05], [0.1, 0.9]]


def assert_same(found, expected, tolerance=1e-9):
    assert_allclose(found.means, expected.means, rtol=0, atol=tolerance)
    assert_allclose(found.covariances, expected.covariances, rtol=0, atol=tolerance)
    assert_allclose(found.log_likelihood, expected.log_likelihood, rtol=0, atol=100 * tolerance)


def by_row(seed, n, d, steps, names):
    model, y, u = problem(seed, n, d, steps, inputs=1)
    rng = np.random.default_rng(seed)
    stacks = {name: getattr(model, name) * rng.uniform(0.5, 1.1, (steps, 1, 1)) for name in names}
    stacks |= {
        name: own + [covariance(rng, own.shape[1]) for _ in own] for name, own in stacks.items() if "noise" in name
    }
    return model.replace(**stacks), y, u


PARTS = ["dynamics", "dynamics_noise", "observation", "observation_noise", "control", "observation_control"]


@given(st.integers(0, 999), st.integers(1, 10), st.integers(1, 5), st.sets(st.sampled_from(PARTS), min_size=1))
def test_matrices_by_row_agree_with_statsmodels(seed, n, d, names):
    model, y, u = by_row(seed, n, d, 30, sorted(names))
    f, q, h, r, b, c = (np.broadcast_to(own := getattr(model, name), (30, *own.shape[-2:])) for name in PARTS)
    peer = KalmanSmoother(d, n, tolerance=0)
    peer.bind(y.copy())
    peer["selection"], peer["obs_intercept"], peer["state_intercept"] = (
        np.eye(n),
        (c[..., 0] * u).T,
        np.roll(b[..., 0] * u, -1, 0).T,
    )
    for name, stack in [
        ("design", h),
        ("obs_cov", r),
        ("transition", np.roll(f, -1, 0)),
        ("state_cov", np.roll(q, -1, 0)),
    ]:
        peer[name] = stack.transpose(1, 2, 0).copy()
    peer.initialize_known(model.start_mean, model.start_covariance)
    expected, smoothed = peer.smooth(), model.smooth(y, u)
    assert smoothed.log_likelihood == pytest.approx(expected.llf, abs=1e-8)
    assert_allclose(model.filter(y, u).means, expected.filtered_state.T, atol=1e-8)
    assert_allclose(smoothed.means, expected.smoothed_state.T, atol=1e-8)
    assert_allclose(smoothed.covariances, expected.smoothed_state_cov.T, atol=1e-8)
    errors = expected.forecasts_error.T / np.sqrt(expected.forecasts_error_cov.diagonal())
    assert_allclose(hm.residuals(model, y, inputs=u), errors.clip(-7, 7), atol=1e-3)


def test_stacks_follow_their_rows_through_sorting_streams_and_forecasts():
    model, y, u = by_row(0, 2, 1, 12, PARTS)
    expected = model.filter(y, u)
    flipped = model.replace(**{name: getattr(model, name)[::-1] for name in PARTS})
    frame = pd.DataFrame({"x": y[:, 0], "t": range(12)})[::-1]
    assert_same(flipped.filter(hm.Batch.from_frame(frame, time="t"), u[::-1]), expected)
    stream = model.stream()
    pushed = [stream.push(y[t], u[t]).mean for t in range(5)]
    assert_allclose([*pushed, *stream.extend(y[5:], u[5:]).means], expected.means)
    with pytest.raises(hm.DataError, match="stack of 12"):
        stream.push(y[0], u[0])
    y[9:] = np.nan
    assert_allclose(model.forecast(y[:9], 3, u[:9], u[9:]).state_means, model.filter(y, u).means[9:])
    for call in (lambda: model.filter(y[:9], u[:9]), lambda: model.forecast(y, 1, u, u[:1])):
        with pytest.raises(hm.DataError, match="stack of 12"):
            call()


def test_a_stream_takes_missing_cells_however_they_are_spelled():
    expected = PLANE.filter([[1, np.nan]]).means[0]
    for row in ([1, None], np.array([1, np.nan]), np.ma.array([1, 99], mask=[0, 1]), {"a": 1, "b": None}):
        assert_allclose(PLANE.stream().push(row).mean, expected)


def test_a_stream_reads_a_time_that_is_in_two_columns():
    model = hm.LinearGaussian(0, 1, 1, 1, 1, 1, columns="x", time="Date+Time", step="1h")
    rows = pd.DataFrame({"Date": "2024-03-01", "Time": ["01:00", "02:00", "09:00"], "x": [1.0, 2, 0]})
    stream = model.stream()
    assert_allclose([stream.push(row).mean for row in rows.to_dict("records")], model.filter(rows).means)
    assert_allclose(stream.log_likelihood, model.replace(step=None, time=None).log_likelihood([1, 2, *[np.nan] * 6, 0]))


def test_a_stack_of_noises_is_fitted_by_one_factor():
    weights = np.random.default_rng(0).uniform(0.2, 5, (2000, 1, 1))
    truth = hm.LinearGaussian(0, "diffuse", 1, 0.1, 1, 3 * weights)
    fit = truth.replace(observation_noise=weights).fit(truth.sample(seed=0).observations)
    assert fit.converged and fit.n_parameters == 2
    assert_allclose(fit.model.observation_noise, truth.observation_noise, rtol=0.1)


def discretised(drift, diffusion, gap):
    """Van Loan's method, on short enough steps to keep its digits."""
    n, pieces = len(drift), int(gap * np.abs(drift).sum()) + 1
    whole = linalg.expm(np.block([[-drift, diffusion], [0 * drift, drift.T]]) * gap / pieces)
    step, f, q = whole[n:, n:].T, np.eye(n), np.zeros((n, n))
    for _ in range(pieces):
        f, q = step @ f, step @ q @ step.T + step @ whole[:n, n:]
    return f, q


def in_steps(model, times):
    f, q = zip(*(discretised(model.drift, model.diffusion, gap) for gap in np.diff(times, prepend=times[0])))
    return hm.LinearGaussian(model.start_mean, model.start_covariance, f, q, model.observation, model.observation_noise)


def tracker(diffusion=(0, 0, 0.5, 0.5), drift=VELOCITY, **names):
    return hm.LinearGaussian.continuous(
        np.zeros(4), 10, drift, diffusion, np.eye(2, 4), 4, **{"columns": ["x", "y"], "time": "t"} | names
    )


def fixes(model, count, seed=0):
    times = np.random.default_rng(seed).exponential(size=count).cumsum()
    return model.sample(seed=seed, given=times).to_frame()


@given(st.integers(0, 999), st.integers(1, 6), st.sampled_from(["stable", "integrators", "spin"]), st.booleans())
@settings(max_examples=25)
def test_gaps_are_discretised_exactly(seed, n, form, singular):
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(n, n))
    drift = {
        "stable": a - np.abs(np.linalg.eigvals(a)).max() * np.eye(n),
        "integrators": np.triu(a, 1) / 9,
        "spin": a - a.T,
    }[form]
    noise = covariance(rng, n, 1 if singular else None)
    model = hm.LinearGaussian.continuous(a[0], 1, drift, noise, rng.normal(size=(2, n)), 1, time="t")
    times, y = rng.choice([1e-6, 0.01, 0.5, 0.5, 1.7, 9], 20).cumsum(), rng.normal(size=(20, 2))
    assert_same(model.smooth({"a": y[:, 0], "t": times, "b": y[:, 1]}), in_steps(model, times).smooth(y), 1e-8)


def test_uneven_times_agree_with_filterpy():
    model = tracker()
    frame, peer = fixes(model, 200), filterpy.KalmanFilter(4, 2)
    peer.x, peer.P, peer.H, peer.R = np.zeros(4), 10.0 * np.eye(4), np.eye(2, 4), 4.0 * np.eye(2)
    steps = in_steps(model, frame.t.to_numpy())
    means, covariances, _, _ = peer.batch_filter(
        frame[["x", "y"]].to_numpy(), list(steps.dynamics), list(steps.dynamics_noise)
    )
    assert_allclose(model.filter(frame).means, means, rtol=0, atol=1e-9)
    assert_allclose(model.filter(frame).covariances, covariances, rtol=0, atol=1e-9)


def test_inputs_hold_through_a_gap():
    model = hm.LinearGaussian.continuous([0, 0], 0, [[0, 1], [0, 0]], 0, [1, 0], 1, [0, 1], input_columns="a", time="t")
    falling = model.filter({"t": [0, 2, 5], "a": [7, 10, 0], "x": [None] * 3})
    assert_allclose(falling.means, [[0, 0], [20, 20], [80, 20]])


def test_times_reach_every_verb():
    model = tracker(by="id")
    frame = fixes(model, 30).assign(
        t=lambda own: pd.Timestamp("2024-05-01") + pd.to_timedelta(own.t, "D").dt.round("s")
    )
    in_days = frame.assign(t=(frame.t - frame.t[0]) / pd.Timedelta("1D"))
    expected = model.filter(in_days)
    mixed = frame.sample(frac=1, random_state=0)
    assert_allclose(model.filter(mixed).means, expected.means[mixed.index], atol=1e-9)
    assert_allclose(
        model.log_likelihood(pd.concat([frame.assign(id=1), frame.assign(id=2)])), 2 * expected.log_likelihood
    )
    stream, rows = model.stream(), frame.to_dict("records")
    pushed = [stream.push(rows[0]), stream.push([frame.x[1], frame.y[1]], time=frame.t[1].to_pydatetime())]
    pushed += [stream.push(rows[2] | {"t": str(frame.t[2])})]
    with pytest.raises(hm.DataError, match="must not come before"):
        stream.push(rows[0])
    assert_allclose([*(own.mean for own in pushed), *stream.extend(frame[3:]).means], expected.means, atol=1e-9)
    lagged = model.stream(4)
    assert_allclose([lagged.push(row) for row in rows][-1].mean, model.smooth(frame).means[-5], atol=1e-9)
    blanked = model.filter(frame.assign(x=frame.x[:27], y=frame.y[:27]))
    assert_allclose(model.forecast(frame[:27], given=frame[["t"]][27:]).state_covariances, blanked.covariances[27:])
    assert_allclose(model.forecast(in_days, 2).elapsed, np.median(np.diff(in_days.t)) * np.array([1, 2]))
    for call in (lambda: model.filter(np.zeros((3, 2))), lambda: stream.push([0, 0])):
        with pytest.raises(hm.DataError, match="time"):
            call()
    with pytest.raises(hm.DataError, match="both be"):
        model.forecast(in_days, given=[datetime(2025, 1, 1)])


def test_commands_use_the_times(run):
    model = tracker()
    model.save("model.json")
    frame = fixes(model, 600)[["t", "x", "y"]]
    frame.to_csv("fixes.csv", index=False)
    frame[:9].to_csv("some.csv", index=False)
    frame[["t"]][9:12].to_csv("later.csv", index=False)

    def table(*arguments):
        outcome = run(*arguments)
        assert outcome.status == 0, outcome.err
        return pd.read_csv(io.StringIO(outcome.out))

    live = table("decode", "model.json", "some.csv", "--method", "filter", "--lag", 9)
    assert_allclose(live.state2, model.smooth(frame[:9]).means[:, 2])
    assert_allclose(
        table("forecast", "model.json", "some.csv", "--given", "later.csv").elapsed, frame.t[9:12] - frame.t[8]
    )
    assert_allclose(table("sample", "model.json", "--given", "later.csv").t, frame.t[9:12])
    model.replace(diffusion=[0, 0, 9, 9], observation_noise=1).save("guess.json")
    assert "Held as given: drift" in run("fit", "fixes.csv", "--init", "guess.json", "-o", "fitted.json").out
    assert_allclose(hm.load("fitted.json").diffusion, model.diffusion, rtol=0.3)


def as_others(model):
    start = (model.start_mean, model.start_covariance)
    noises = {"dynamics_noise": model.dynamics_noise, "observation_noise": model.observation_noise}
    functions = {"dynamics": lambda x: x @ model.dynamics.T, "observation": lambda x: x @ model.observation.T}
    yield hm.NonlinearGaussian(*start, **functions, **noises)
    yield hm.NonlinearGaussian(*start, model.dynamics, observation=model.observation, **noises, alpha=1, beta=0)
    yield hm.SwitchingGaussian([1], [[1]], [model])
    yield hm.SwitchingGaussian([0.3, 0.7], STICKY, [model, model])


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_on_a_linear_model_all_kinds_agree(seed, n, d, singular):
    changes = {"start_covariance": 0, "dynamics_noise": covariance(np.random.default_rng(seed), n, (n + 1) // 2)}
    model, y, _ = problem(seed, n, d, 14, **changes if singular else {})
    y = hm.Batch.from_lengths(y, [10, 1, 3])
    for other in as_others(model):
        assert_same(other.filter(y), model.filter(y), 1e-8)
        assert_same(other.smooth(y), model.smooth(y), 1e-7)
        assert_allclose(other.forecast(y, 2).covariances, model.forecast(y, 2).covariances, atol=1e-8)
        assert_allclose(other.forecast(y, 2).upper, model.forecast(y, 2).upper, atol=1e-8)


def swing(x):
    return np.column_stack([x[:, 0] + 0.1 * x[:, 1], x[:, 1] - np.sin(x[:, 0])])


def sense(x):
    return np.column_stack([np.sin(x[:, 0]), x[:, 0] * x[:, 1]])


@pytest.mark.parametrize("shape", [(0.1, 2, 1), (1, 0, 1)])
def test_the_unscented_filter_and_smoother_follow_filterpys_transform(shape):
    model = hm.NonlinearGaussian([1, 0], 0.1, swing, 0.01, sense, 0.05, (), *shape)
    y, points = model.sample(40, seed=0).observations, filterpy.MerweScaledSigmaPoints(2, *shape)
    mean, spread, filtered = model.start_mean, model.start_covariance, []

    def transformed(function, noise):
        sigmas = points.sigma_points(mean, spread)
        centre, own = filterpy.unscented_transform(function(sigmas), points.Wm, points.Wc, noise)
        return centre, own, ((sigmas - mean).T * points.Wc) @ (function(sigmas) - centre)

    for row in y:
        expected, own, cross = transformed(sense, model.observation_noise)
        gain = cross @ np.linalg.inv(own)
        mean, spread = mean + gain @ (row - expected), spread - gain @ own @ gain.T
        filtered.append((mean, spread))
        mean, spread, _ = transformed(swing, model.dynamics_noise)
    means, covariances = map(np.array, zip(*filtered))
    assert_allclose(model.filter(y).means, means, atol=1e-9)
    peer = filterpy.UnscentedKalmanFilter(2, 2, 1, None, lambda x, dt: swing(x[None])[0], points)
    peer.Q = model.dynamics_noise
    means, covariances, _ = peer.rts_smoother(means, covariances)
    assert_allclose(model.smooth(y).means, means, atol=1e-9)
    assert_allclose(model.smooth(y).covariances, covariances, atol=1e-9)


def test_angles_wrap():
    """Turning the whole scene by half a circle moves the bearings onto the cut, and must change nothing else."""

    def radar(x):
        return np.column_stack([np.hypot(x[:, 0], x[:, 1]), np.arctan2(x[:, 1], x[:, 0])])

    east = hm.NonlinearGaussian([10, 0], 1, np.eye(2), 1e-3, radar, [0.1, 0.01], angles=[1])
    west, y = east.replace(start_mean=[-10, 0]), east.sample(100, seed=3).observations
    turned = np.column_stack([y[:, 0], np.angle(-np.exp(1j * y[:, 1]))])
    assert np.ptp(turned[:, 1]) > 6
    assert_allclose(west.smooth(turned).means, -east.smooth(y).means, atol=1e-8)
    assert_allclose(hm.residuals(west, turned), hm.residuals(east, y), atol=1e-7)
    assert np.abs(west.sample(100, seed=0).observations[:, 1]).max() <= np.pi


def test_lidar_and_radar(data):
    frame, dt = pd.read_csv(data / "series" / "lidar_radar.csv"), 0.05

    def sensors(x):
        distance = np.hypot(x[:, 0], x[:, 1])
        return np.column_stack(
            [x[:, :2], distance, np.arctan2(x[:, 1], x[:, 0]), (x[:, :2] * x[:, 2:]).sum(axis=1) / distance]
        )

    noise, errors = (
        9 * np.kron(np.outer([dt**2 / 2, dt], [dt**2 / 2, dt]), np.eye(2)),
        np.square([0.15, 0.15, 0.3, 0.03, 0.3]),
    )
    start = [frame.x[0], frame.y[0], 0, 0], [1, 1, 1000, 1000]
    model = hm.NonlinearGaussian(
        *start, np.eye(4) + dt * VELOCITY, noise, sensors, errors, ["bearing"], columns=frame.columns[1:6]
    )
    truth = frame.filter(like="true").to_numpy()
    filtered, smoothed = (
        np.sqrt(((verb(frame).means - truth) ** 2).mean(axis=0)) for verb in (model.filter, model.smooth)
    )
    assert (filtered <= 1.05 * np.array([0.097, 0.085, 0.451, 0.440])).all() and (smoothed < filtered).all()


def manoeuvres(**changes):
    noise = np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2))
    straight = hm.LinearGaussian(np.zeros(4), 10, np.eye(4) + VELOCITY, 0.01 * noise, np.eye(2, 4), 1)
    return hm.SwitchingGaussian(
        [0.5, 0.5], STICKY, {"straight": straight, "turning": straight.replace(dynamics_noise=4 * noise)} | changes
    )


def test_modes_agree_with_filterpy_and_smoothing_improves_on_them():
    model, filters = manoeuvres(), [filterpy.KalmanFilter(4, 2) for _ in range(2)]
    drawn = model.sample(400, seed=0)
    for own, mode in zip(filters, model.modes):
        own.x, own.P, own.F, own.Q, own.H, own.R = (np.array(part) for part in list(mode.fields().values())[:6])
    peer, probs, means = filterpy.IMMEstimator(filters, model.start, model.transitions), [], []
    for row in drawn.observations:
        peer.predict()
        peer.update(row)
        probs.append(peer.mu.copy())
        means.append(peer.x.copy())
    filtered, smoothed = model.filter(drawn.observations), model.smooth(drawn.observations)
    assert_allclose(filtered.probs[100:], probs[100:], atol=1e-8)
    assert_allclose(filtered.means[100:], means[100:], atol=1e-7)
    assert (smoothed.modes != drawn.modes).mean() < 0.7 * (filtered.modes != drawn.modes).mean()
    assert ((smoothed.means - drawn.states).std(axis=0) < 0.8 * (filtered.means - drawn.states).std(axis=0)).all()
    assert 0.85 < ((smoothed.means - drawn.states) / np.sqrt(smoothed.variances)).std() < 1.15
    assert set(smoothed.to_dict()["mode"]) == {"straight", "turning"}


def enumerated(model, y):
    """The exact smoothed probabilities, means and standard deviations: a Kalman smoother for each path."""
    paths, first = np.array(list(itertools.product(range(2), repeat=len(y)))), model.modes[0]
    noises = np.array([mode.dynamics_noise for mode in model.modes])
    each = [first.replace(dynamics_noise=noises[path]).smooth(y) for path in paths]
    priors = model.start[paths[:, 0]] * model.transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    weights = special.softmax(np.log(priors) + [own.log_likelihood for own in each])
    means, squares = (
        np.average(part, 0, weights) for part in zip(*((own.means, own.variances + own.means**2) for own in each))
    )
    return weights @ paths, means, np.sqrt(squares - means**2)


def test_the_switching_smoother_is_nearer_to_enumeration_than_kims():
    model, misses = manoeuvres(), []
    for seed in range(6):
        y = model.sample(8, seed=seed).observations
        (probs, means, sds), found = enumerated(model, y), model.smooth(y)
        filtered = model.filter(y)
        kim = filtered.probs.copy()
        for t in range(len(y) - 2, -1, -1):
            kim[t] *= model.transitions @ (kim[t + 1] / (kim[t] @ model.transitions))
        errors = [own[:, 1] - probs for own in (found.probs, kim)] + [
            (own.means - means) / sds for own in (found, filtered)
        ]
        misses.append([np.abs(error).mean() for error in errors])
    probs, kims_probs, means, filtered_means = np.mean(misses, axis=0)
    assert probs < 0.75 * kims_probs and means < 0.2 * filtered_means


def test_modes_without_memory_are_an_hmm():
    modes = [hm.LinearGaussian(mean, 1, 0, 1, 1, error, control=mean) for mean, error in [(0, 0.5), (3, 1)]]
    model, chain = (
        hm.SwitchingGaussian([0.3, 0.7], STICKY, modes),
        hm.HMM([0.3, 0.7], STICKY, hm.Gaussian([0, 3], [1.5, 2])),
    )
    y, ones = chain.sample(50, seed=0).observations, np.ones(50)
    assert model.log_likelihood(y, ones) == pytest.approx(chain.log_likelihood(y))
    assert_allclose(model.smooth(y, ones).probs, chain.smooth(y).probs, atol=1e-12)
    assert_allclose(hm.residuals(model, y, inputs=ones), hm.residuals(chain, y), atol=1e-9)
    found, expected = model.forecast(y, 3, ones, ones[:3]), chain.forecast(y, 3)
    for part in ("probs", "mean", "lower", "upper"):
        assert_allclose(getattr(found, part), getattr(expected, part), atol=1e-6)


def test_a_mode_comes_back_from_below_the_smallest_float():
    modes = [hm.LinearGaussian(mean, 0, 1, 0, 1, 1) for mean in (0, 10)]
    probs = hm.SwitchingGaussian([0.5, 0.5], np.eye(2), modes).filter([0.0] * 30 + [10.0] * 31).probs
    assert probs[29, 1] == 0 and probs[-1, 1] == pytest.approx(1)


def test_modes_in_continuous_time():
    modes = [tracker(), tracker([0, 0, 20, 20], VELOCITY - np.diag([0, 0, 1, 1]))]
    model = hm.SwitchingGaussian([0.5, 0.5], STICKY, modes)
    frame = fixes(model, 300)
    stacked = hm.SwitchingGaussian([0.5, 0.5], STICKY, [in_steps(mode, frame.t.to_numpy()) for mode in modes])
    assert_same(model.smooth(frame), stacked.smooth(frame[["x", "y"]].to_numpy()), 1e-7)
    assert stats.kstest(hm.residuals(model, frame).ravel(), "norm").pvalue > 0.01
    stream = model.stream(3)
    assert_allclose(
        [stream.push(row) for row in frame[:20].to_dict("records")][-1].probs, model.smooth(frame[:20]).probs[-4]
    )


def test_transitions_and_noises_are_learned():
    def switching(transitions, quiet, wild, error):
        return hm.SwitchingGaussian(
            [0.5, 0.5], transitions, [hm.LinearGaussian(0, 1, 1, q, 1, error) for q in (quiet, wild)]
        )

    y = switching(STICKY, 0.1, 25, 1).sample(2500, seed=0).observations
    fit = switching([[0.7, 0.3], [0.3, 0.7]], 1, 5, 3).fit(y)
    assert fit.converged and fit.n_parameters == 7 and "1.dynamics, 1.observation" in str(fit)
    assert_allclose(fit.model.transitions, STICKY, atol=0.03)
    assert_allclose([mode.dynamics_noise.item() for mode in fit.model.modes], [0.1, 25], rtol=0.3)


def test_stored_kinds_open_and_functions_are_refused(tmp_path):
    bearing = hm.NonlinearGaussian(0, 1, 1, 0.1, 1, 0.5, angles=[0])
    for name, model in {"continuous": tracker(), "nonlinear": bearing, "switching": manoeuvres()}.items():
        model.save(tmp_path / "model.json")
        assert hm.load(tmp_path / "model.json") == model == hm.load(SAMPLES / f"kalman-{name}-version-1.json")
    with pytest.raises(hm.ModelError, match="observation is a function"):
        bearing.replace(observation=np.sin).save(tmp_path / "other.json")
    assert not (tmp_path / "other.json").exists()


def spoiled(row, matrix):
    stack = np.tile(np.eye(2), (5, 1, 1))
    stack[row] = matrix
    return stack


PLANE = hm.LinearGaussian([0, 0], 1, np.eye(2), 1, np.eye(2), 1)
BENT = hm.NonlinearGaussian([0, 0], 1, np.eye(2), 1, np.eye(2), [1, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PLANE.replace(dynamics_noise=spoiled(3, [[1, 2], [2, 1]])), "Row 3 of dynamics_noise is not a cov"),
        (lambda: PLANE.replace(observation_noise=spoiled(2, [[1, 0], [0.5, 1]])), "Row 2 of observation_noise must be"),
        (lambda: PLANE.replace(dynamics_noise=spoiled(4, [[1, 0], [0, -1]])), "Row 4 of dynamics_noise has the var"),
        (lambda: PLANE.replace(dynamics=spoiled(1, np.nan)), r"dynamics\[1, 0, 0\] is nan"),
        (lambda: PLANE.replace(observation=np.ones((5, 2, 3))), "observation has shape"),
        (lambda: PLANE.replace(observation=np.ones((4, 2, 2)), dynamics=spoiled(0, 1)), "observation has 4"),
        (lambda: tracker(drift=np.eye(3)), "drift has shape"),
        (lambda: tracker([0, 0, -1, 1]), "diffusion has the variance -1"),
        (lambda: BENT.replace(dynamics=lambda x: x.T), "Row 1: dynamics returned shape"),
        (lambda: BENT.replace(observation=lambda x: np.where(x > 2, np.nan, x)), "Row 3: observation returned nan"),
        (lambda: BENT.replace(angles=[2]), "angles has 2"),
        (lambda: BENT.replace(start_covariance="diffuse"), "start_covariance must be finite"),
        (lambda: hm.SwitchingGaussian([1], STICKY, [PLANE, PLANE]), "start has shape"),
        (lambda: hm.SwitchingGaussian([1, 0], STICKY, [PLANE, tracker()]), r"modes\[1\] has 4 states"),
        (lambda: hm.SwitchingGaussian([1, 0], STICKY, [PLANE, BENT]), "modes must be"),
    ],
)
def test_faults_are_named(build, message):
    with pytest.raises(hm.HMMError, match=message):
        build().smooth([[0, 0], [0, 0], [9, 9], [9, 9], [9, 9]])


def test_forecasts_carry_their_times():
    model, table = tracker(), pd.DataFrame({"t": [0.0, 2, 4, 7], "x": [0.0, 1, 2, 3], "y": [0.0, 1, 0, 1]})
    assert_allclose(model.forecast(table, 2).to_frame().t, [9, 11])
    assert_allclose(model.forecast(table, times=[20, 8]).times, [8, 20])
    dated = table.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(table.t, "s"))
    assert model.forecast(dated, 2).to_frame().t.tolist()[-1] == pd.Timestamp("2024-01-01 00:00:11")
