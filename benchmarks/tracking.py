"""Tracking against filterpy and statsmodels: `python -m benchmarks.tracking`.

Peers get each row's matrices ready made; hidmark's time includes reading the table and discretising the gaps.
The last column also counts building and checking hidmark's model.
"""

import sys

import numpy as np
from filterpy import kalman as filterpy
from scipy.linalg import expm
from statsmodels.tsa.statespace import kalman_smoother as sm
from statsmodels.tsa.statespace.kalman_filter import MEMORY_NO_GAIN, MEMORY_NO_SMOOTHING

import hidmark as hm
from benchmarks.timing import best_time, print_header, print_row

RNG = np.random.default_rng(0)


def compare(name, steps, build, ours, peer_name, peers, tolerance=1e-6):
    """`ours` takes the model that `build` makes."""
    expected = ours(model := build())
    for peer in peers:
        np.testing.assert_allclose(peer(), expected, rtol=0, atol=tolerance)
    own, whole = best_time(lambda: ours(model)), best_time(lambda: ours(build()), 0.1)
    best = min(best_time(peer, 0, 2) for peer in peers)
    times = (f"{seconds / steps * 1e6:.3g}" for seconds in (own, best))
    print_row(name, f"{steps:,}", peer_name, *times, f"{best / own:.1f}x", f"{best / whole:.1f}x")


def tracker(axes, order, damping=0.0):
    """Each axis has a position and `order - 1` derivatives, of which the last diffuses."""
    n = axes * order
    last = np.arange(n) >= n - axes
    parts = np.eye(n, k=axes) - damping * np.diag(last), 0.5 * last, np.eye(axes, n), 4.0
    return lambda: hm.LinearGaussian.continuous(np.zeros(n), 10.0, *parts, columns=list("xyz"[:axes]), time="t")


def uneven(model, steps):
    """A table, its observations, and each row's F and Q by Van Loan's method."""
    gaps, n = np.append(0, RNG.exponential(size=steps - 1)), model.n_states
    y = model.sample(seed=0, given=gaps.cumsum()).observations
    whole = expm(
        np.block([[-model.drift, model.diffusion], [0 * model.drift, model.drift.T]])
        * np.diff(gaps.cumsum(), prepend=0)[:, None, None]
    )
    f = whole[:, n:, n:].mT.copy()
    return {"t": gaps.cumsum(), **dict(zip(model.columns, y.T))}, y, list(f), list(f @ whole[:, :n, n:])


def peer_filter(model):
    peer = filterpy.KalmanFilter(model.n_states, model.n_columns)
    peer.x, peer.P = model.start_mean.copy(), model.start_covariance.copy()
    peer.H, peer.R = model.observation, model.observation_noise
    if not model.is_continuous:
        peer.F, peer.Q = model.dynamics, model.dynamics_noise
    return peer


def uneven_times(name, build, steps):
    table, y, f, q = uneven(model := build(), steps)

    def theirs():
        return peer_filter(model).batch_filter(y, f, q)

    compare(
        f"{name}: filter", steps, build, lambda own: own.filter(table).means, "filterpy", [lambda: theirs()[0]], 1e-5
    )
    smoother = [lambda: peer_filter(model).rts_smoother(*theirs()[:2], f, q)[0]]
    compare(f"{name}: smooth", steps, build, lambda own: own.smooth(table).means, "filterpy", smoother, 1e-5)


def pushed(model, y, times=None):
    stream = model.stream()
    if times is None:
        return np.array([stream.push(row).mean for row in y])
    return np.array([stream.push(row, time=time).mean for row, time in zip(y, times)])


def stepped(peer, y, predict=None):
    means = []
    for t, row in enumerate(y):
        if t:
            peer.predict() if predict is None else predict(peer, t)
        peer.update(row)
        means.append(peer.x)
    return np.array(means)


def straight(noise=0.01):
    return hm.LinearGaussian(
        np.zeros(4),
        10,
        np.eye(4) + np.eye(4, k=2),
        noise * np.kron([[1 / 3, 1 / 2], [1 / 2, 1]], np.eye(2)),
        np.eye(2, 4),
        1,
    )


def live(steps):
    y = (model := straight()).sample(steps, seed=0).observations
    compare(
        "live, even steps",
        steps,
        model.replace,
        lambda own: pushed(own, y),
        "filterpy",
        [lambda: stepped(peer_filter(model), y)],
    )
    table, z, f, q = uneven(timed := tracker(2, 2)(), steps)
    peers = [lambda: stepped(peer_filter(timed), z, lambda peer, t: peer.predict(F=f[t], Q=q[t]))]
    compare("live, uneven times", steps, timed.replace, lambda own: pushed(own, z, table["t"]), "filterpy", peers)


def switching(count, steps):
    modes, even = [straight(noise) for noise in np.geomspace(0.01, 4, count)], np.full(count, 1 / count)
    model = hm.SwitchingGaussian(even, 0.9 * np.eye(count) + 0.1 / count, modes)
    y = model.sample(steps, seed=0).observations

    def theirs():
        peer, means = filterpy.IMMEstimator(list(map(peer_filter, modes)), even, model.transitions), []
        for t, row in enumerate(y):
            if t:
                peer.predict()
            peer.update(row)
            means.append(peer.x.copy())
        return np.array(means)

    compare(f"{count} modes: filter", steps, model.replace, lambda own: own.filter(y).means, "filterpy", [theirs])
    if count == 2:
        compare("2 modes: live", steps, model.replace, lambda own: pushed(own, y), "filterpy", [theirs])


def unscented(steps):
    """A pendulum. With little noise in its dynamics, it hardly matters that filterpy draws its points once a step."""

    def swing(x, dt=None):
        return np.array([x[..., 0] + 0.1 * x[..., 1], x[..., 1] - np.sin(x[..., 0] + 0.1 * x[..., 1])]).T

    def sense(x):
        return np.array([np.sin(x[..., 0]), np.cos(x[..., 0])]).T

    model = hm.NonlinearGaussian([1, 0], 0.01, swing, 1e-6, sense, [0.01, 0.01])
    y = model.sample(steps, seed=0).observations
    y[0] = np.nan

    def theirs():
        peer = filterpy.UnscentedKalmanFilter(2, 2, 1, sense, swing, filterpy.MerweScaledSigmaPoints(2, 0.1, 2, 1))
        peer.x, peer.P, peer.Q, peer.R = (
            model.start_mean.copy(),
            model.start_covariance.copy(),
            model.dynamics_noise,
            model.observation_noise,
        )
        return np.vstack([model.start_mean, peer.batch_filter(y[1:])[0]])

    compare("unscented: filter", steps, model.replace, lambda own: own.filter(y).means, "filterpy", [theirs], 1e-3)
    compare("unscented: live", steps, model.replace, lambda own: pushed(own, y), "filterpy", [theirs], 1e-3)


def by_row(name, n, d, steps, varying):
    scales = RNG.uniform(0.8, 1, (steps, 1, 1))
    parts = {
        "dynamics": 0.95 * np.linalg.qr(RNG.normal(size=(n, n)))[0] * (scales if varying else 1),
        "dynamics_noise": (0.1 * np.eye(n) + 0.02) * (scales if varying else 1),
        "observation": RNG.normal(size=(steps, d, n)),
        "observation_noise": np.eye(d) * (scales if varying else 1),
    }
    y, peers = hm.LinearGaussian(np.zeros(n), 1, **parts).sample(seed=0).observations, []
    for univariate in (False, True):
        peers.append(peer := sm.KalmanSmoother(d, n, filter_univariate=univariate))
        peer.bind(y.copy())
        peer["selection"] = np.eye(n)
        for key, own, shift in zip(("transition", "state_cov", "design", "obs_cov"), parts.values(), (-1, -1, 0, 0)):
            peer[key] = own if own.ndim == 2 else np.asfortranarray(np.roll(own, shift, 0).transpose(1, 2, 0))
        peer.initialize_known(np.zeros(n), np.eye(n))
        peer.set_smoother_output(sm.SMOOTHER_STATE | sm.SMOOTHER_STATE_COV)
    spare = MEMORY_NO_GAIN | MEMORY_NO_SMOOTHING
    runs = {
        "filter": [lambda own=own: own.filter(conserve_memory=spare).filtered_state.T for own in peers],
        "smooth": [lambda own=own: own.smooth().smoothed_state.T for own in peers],
    }
    for verb in ("smooth", "filter"):
        compare(
            f"{name}: {verb}",
            steps,
            lambda: hm.LinearGaussian(np.zeros(n), 1, **parts),
            lambda own, verb=verb: getattr(own, verb)(y).means,
            "statsmodels",
            runs[verb],
        )


def main(parts):
    print_header("job", "rows", "peer", "hidmark, µs a row", "the peer", "ratio", "with building")
    if "uneven" in parts:
        uneven_times("uneven times, 4 states", tracker(2, 2), 200)
        uneven_times("uneven times, 4 states", tracker(2, 2), 5000)
        uneven_times("uneven times, 4 states, damped", tracker(2, 2, 0.3), 5000)
        uneven_times("uneven times, 6 states", tracker(3, 2), 5000)
        uneven_times("uneven times, 9 states", tracker(3, 3), 2000)
    if "switching" in parts:
        switching(2, 600)
        switching(4, 400)
    if "unscented" in parts:
        unscented(600)
    if "live" in parts:
        live(2000)
    if "stacks" in parts:
        by_row("regression on 3 covariates", 3, 1, 20_000, varying=False)
        by_row("all by row, 4 states, 2 columns", 4, 2, 10_000, varying=True)
        by_row("all by row, 16 states, 8 columns", 16, 8, 2000, varying=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["uneven", "switching", "unscented", "live", "stacks"])
