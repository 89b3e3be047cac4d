"""The kernels of the cyclic model, against plain NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import uniform_filter1d

from hidmark.apps.reps.kernels.cycles import first_guess, log_ratios
from hidmark.apps.reps.kernels.postures import bridge_glitches, describe, measure_jumps
from hidmark.apps.reps.postures import moving_mean


def totals_of(features):
    return np.concatenate([0 * features[:1], features.cumsum(axis=0)])


@given(st.integers(1, 30), st.integers(0, 40))
def test_a_moving_mean_repeats_the_ends(length, reach):
    x = np.random.default_rng(length).normal(size=length)
    np.testing.assert_allclose(moving_mean(x, reach), uniform_filter1d(x, 2 * reach + 1, mode="nearest"), atol=1e-12)


@given(st.integers(1, 150), st.integers(2, 3))
def test_features_are_sums_of_coordinates_and_distances(n_frames, n_axes):
    body, out = np.random.default_rng(n_frames).normal(size=(n_frames, 4, n_axes)), np.empty((n_frames, 8))
    describe(body, np.array([[0, n_axes + 1, -1], [1, 0, 3], [1, 1, 2]]), np.array([2, 0.5, 3]), out)
    spans = np.linalg.norm(body[:, :2] - body[:, :1:-1], axis=2)
    np.testing.assert_allclose(out[:, :2].T, [2 * body[:, 1, 1], spans @ [0.5, 3]], rtol=1e-5)
    assert not out[:, 2:].any()


def test_a_glitch_is_bridged_but_not_a_cut_or_a_long_visit():
    expected = np.outer(np.arange(60) / 100, np.ones(8))
    expected[20:] += 1
    expected[30:45] += 1
    features, jumps, seen = expected.copy(), np.empty(59), np.ones(60)
    features[5:9] -= 1
    measure_jumps(features, jumps)
    bridge_glitches(features, jumps, 0.7, 8, seen)
    np.testing.assert_allclose(features, expected, atol=1e-12)
    assert np.flatnonzero(seen == 0).tolist() == [5, 6, 7, 8]


def test_the_first_guess_is_the_direction_of_the_movement():
    rng, direction = np.random.default_rng(0), np.empty(16, np.float32)
    truth = np.linalg.qr(rng.normal(size=(16, 1)))[0][:, 0]
    features = np.outer(np.sin(np.arange(600) / 8), truth) + rng.normal(0, 0.03, (600, 16))
    speed = first_guess(totals_of(features), np.arange(601.0), 4.0, direction, np.zeros((151, 16), np.float32))
    assert abs(direction @ truth) > 0.99
    # Means over a radian on either side of the steepest point differ by 2 (1 - cos 1). The guess is 1.1 times a
    # geometric mean that favours such points; over the whole cycle, that mean is a half.
    assert 0.55 < speed / (2 * (1 - np.cos(1))) < 1.1


def test_emissions_are_student_t_in_the_velocity():
    rng, shares = np.random.default_rng(0), np.array([0.3, 0.7, 1, -0.3, -0.7, -1, 0, 0])
    features, direction = rng.normal(size=(1200, 8)), np.eye(8, dtype=np.float32)[:1]
    work, out = np.zeros((2, 8), np.float32), np.empty((600, 8))
    steps, speeds, offsets = np.array([2.0]), np.array([0.5]), np.array([0, 600])
    log_ratios(totals_of(features), np.arange(1201.0), steps, speeds, direction, shares, offsets, work, out)
    for row in range(2, 598, 7):
        middle = 2 * row + 1
        velocity = features[middle : middle + 4].mean(axis=0) - features[middle - 4 : middle].mean(axis=0)
        means = velocity[0].clip(*np.sort([0.4 * shares, 0.625 * shares], axis=0))
        squares = np.square(velocity - np.outer(means, direction)).sum(axis=1) + 0.035
        np.testing.assert_allclose(out[row], -3 * np.log(squares / squares[-1]), atol=1e-5)
