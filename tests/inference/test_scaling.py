"""The shortcuts of the dense recursions: few rescalings, densities without logs, and paths without back-pointers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark import inference
from hidmark.inference import Chain, Observations, layout
from hidmark.transitions import Dense
from tests.inference.test_routes import check, random_weights
from tests.oracles import log, log_space


@pytest.mark.parametrize("size", [1e-30, 1e-3, 7.0, 1e9])
@pytest.mark.parametrize("sequences", [1, 9])
def test_weights_that_shrink_or_grow_at_every_step(size, sequences):
    rng = np.random.default_rng(0)
    densities = [rng.normal(size=(length, 3)) * 20 for length in rng.integers(60, 150, sequences)]
    check(np.ones(3), size * rng.random((3, 3)), np.ones(3), densities, oracle=log_space)


def test_a_dropped_state_wins_after_the_weights_have_grown():
    density = np.zeros((40, 2))
    density[20, 1], density[21, 0] = -400, -900
    check(np.ones(2), np.array([[1e9, 1e-200], [1, 1e9]]), np.ones(2), [density], oracle=log_space)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:tests.oracles")  # on impossible sequences
@given(seed=st.integers(0, 2**32), sequences=st.sampled_from([1, 3, 20]), rare=st.sampled_from([0, 1e-99, 1e-250]))
def test_symbols_need_no_logs(seed, sequences, rare):
    rng = np.random.default_rng(seed)
    n, size = rng.integers(1, 7), rng.integers(2, 12)
    probs = np.where(rng.random((n, size)) < 0.3, rare, rng.random((n, size))) + np.eye(1, size)
    emission = hm.Categorical(probs / probs.sum(axis=1, keepdims=True))
    weights = [log(random_weights(rng, shape, 0.2)) for shape in (n, (n, n), n)]
    chain = Chain(weights[0], Dense(np.exp(weights[1])), weights[2])
    codes = [rng.choice([np.nan, *range(size)], length) for length in rng.integers(1, 60, sequences)]
    answers = [log_space(*weights, emission.log_density(own)) for own in codes]
    scores = inference.log_likelihoods(chain, emission, Observations.of(hm.Batch(codes), emission))
    np.testing.assert_allclose(scores, [answer.log_likelihood for answer in answers], rtol=1e-12, atol=1e-11)
    if len(possible := np.flatnonzero(scores > -np.inf)):
        data = Observations.of(hm.Batch([codes[k] for k in possible]), emission)
        smoothed = np.vstack([answers[k].smoothed for k in possible])
        np.testing.assert_allclose(inference.posteriors(chain, emission, data)[1], smoothed, atol=1e-10)


@pytest.mark.parametrize("sequences", [1, 9])
def test_a_retraced_path_takes_the_lowest_of_tied_states(sequences):
    rng, n = np.random.default_rng(0), 19
    allowed = rng.random((sequences, 30, n)) < 0.4
    allowed[:, :, -1] = True
    emission = hm.LogDensity(n)
    data = Observations.of(hm.Batch(list(np.where(allowed, 0.0, -np.inf))), emission)
    _, path = inference.best_paths(Chain(np.zeros(n), Dense(np.full((n, n), 1 / n))), emission, data)
    assert path.tolist() == allowed.argmax(axis=2).ravel().tolist()


def test_a_few_sequences_of_many_states_run_in_pairs():
    rng, n = np.random.default_rng(0), 101
    lengths = np.array([90, 85, 70])
    blocks = layout.pack(layout.lay_out(lengths, size := layout.Size(n, 2 * n, 1, True)).pieces, size)
    assert [len(block.lanes) for block in blocks] == [2]
    densities = [rng.normal(size=(length, n)) for length in lengths]
    check(rng.random(n), rng.random((n, n)), rng.random(n), densities, oracle=log_space)


@pytest.mark.parametrize("n", [1, 3, 4, 7, 13])
@pytest.mark.parametrize("size", [3, 30])
def test_symbols_are_looked_up_and_counted_in_tiles(n, size):
    rng = np.random.default_rng(0)
    emission, codes = hm.Categorical(rng.dirichlet(np.ones(size), n)), rng.choice([np.nan, *range(size)], 77)
    matches, weights = codes[:, None] == np.arange(size), rng.random((77, n))
    np.testing.assert_allclose(emission.log_density(codes), matches @ np.log(emission.probs.T))
    np.testing.assert_allclose(emission.statistics(codes, weights), weights.T @ matches)
