"""Chains that never forget, cut into pieces that are joined by their transfer matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.inference import layout, seams
from hidmark.runtime.threads import limited_to
from tests.inference.test_routes import check, random_density, random_weights, tiny_pieces  # noqa: F401
from tests.oracles import log_space


@pytest.mark.usefixtures("tiny_pieces")
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:tests.oracles")  # on impossible sequences
@given(seed=st.integers(0, 2**32), wildness=st.sampled_from([0, 1, 30, 900]), periodic=st.booleans())
def test_tiny_pieces(monkeypatch, seed, wildness, periodic):
    monkeypatch.setattr(seams, "_SHORTEST_TRANSFERRED", 0)
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    matrix = random_weights(rng, (n, n), 0.1) * (np.roll(np.eye(n), 1, axis=1) if periodic else np.tri(n).T)
    shapes = [(length, n) for length in (rng.integers(64, 100), 1, 20)[: rng.integers(1, 4)]]
    # Whole numbers make many paths tie.
    densities = [random_density(rng, own, wildness) if wildness else -1.0 * rng.integers(2, size=own) for own in shapes]
    start, end = random_weights(rng, n, 0.3), random_weights(rng, n, 0.3)
    check(start, matrix if wildness else np.ceil(matrix), end, densities, oracle=log_space)


@pytest.fixture
def left_right():
    model = hm.HMM(np.eye(6)[0], hm.left_right(6, stay=0.9998), hm.Gaussian(np.arange(6.0), np.ones(6)))
    return model, model.sample(12_000, seed=1).observations


def test_a_long_sequence_needs_no_relay(left_right, monkeypatch):
    monkeypatch.delattr(layout.Layout, "relay")
    model, x = left_right
    check(model.start, model.transitions, np.ones(6), [model.emission.log_density(x)], oracle=log_space, tolerance=1e-7)


def test_threads_change_nothing(left_right):
    model, x = left_right
    x = np.repeat(x, 10)
    with limited_to(1):
        alone = model.smooth(x).probs
    with limited_to(3):
        assert (model.smooth(x).probs == alone).all()


def test_an_outlier_that_only_a_closed_state_explains(left_right):
    """The first row rules out state 0, so the outlier costs every path alike and changes no probability."""
    model, x = left_right
    density = model.emission.log_density(x)
    density[0, 0], density[7000] = -np.inf, 0.0
    model = hm.HMM(np.full(6, 1 / 6), model.transitions, hm.LogDensity(6))
    expected = model.smooth(density).probs
    density[7000, 1:] = -1e11
    np.testing.assert_allclose(model.smooth(density).probs, expected, atol=1e-4)
