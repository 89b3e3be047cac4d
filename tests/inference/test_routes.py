"""Every recursion against path enumeration, on every route through the engine."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark import inference
from hidmark.inference import Chain, Observations, layout, seams
from hidmark.kernels.recursions import extended
from hidmark.transitions import Dense, Sparse
from tests.oracles import enumerate_paths, log, log_space, path_scores


def random_weights(rng, shape, zeros):
    """Not normalised, with a share `zeros` of them zero or nearly so."""
    return np.where(rng.random(shape) < zeros, rng.choice([0, 0, 1e-200, 1e-70], shape), rng.uniform(0.05, 1, shape))


def random_density(rng, shape, wildness):
    density = rng.normal(size=shape) * np.where(rng.random((shape[0], 1)) < 0.3, wildness, 1)
    return np.where(rng.random(shape) < 0.04 * (wildness > 1), -np.inf, density)


def check(start, matrix, end, densities, sparse=False, emission_of=None, oracle=enumerate_paths, tolerance=1e-9):
    n = len(start)
    operator = Sparse.of(n, *np.nonzero(matrix), matrix[matrix > 0]) if sparse else Dense(matrix)
    chain, emission = Chain(log(start), operator, log(end), emission_of), hm.LogDensity(densities[0].shape[1])
    by_state = [density[:, chain.emission_of] for density in densities]
    weights = (log(start), log(matrix), log(end))
    answers = [oracle(*weights, density) for density in by_state]
    scores = inference.log_likelihoods(chain, emission, Observations.of(hm.Batch(densities), emission))
    np.testing.assert_allclose(scores, [answer.log_likelihood for answer in answers], rtol=1e-11, atol=1e-10)

    possible = np.flatnonzero(scores > -np.inf)
    if len(possible) < len(scores):
        for decode in (inference.posteriors, inference.best_paths, inference.expected_counts):
            with pytest.raises(hm.ImpossibleSequence):
                decode(chain, emission, Observations.of(hm.Batch(densities), emission))
    if not len(possible):
        return
    answers, batch = [answers[k] for k in possible], hm.Batch([densities[k] for k in possible])
    data = Observations.of(batch, emission)

    def close(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)

    close(inference.posteriors(chain, emission, data)[1], np.vstack([answer.smoothed for answer in answers]))
    close(inference.posteriors(chain, emission, data, False)[1], np.vstack([answer.filtered for answer in answers]))
    counts = inference.expected_counts(chain, emission, data)[1]
    close(counts.start, sum(answer.smoothed[0] for answer in answers))
    close(counts.end, sum(answer.smoothed[-1] for answer in answers))
    close(counts.transitions, operator.align(sum(answer.transitions for answer in answers)))
    best, states = inference.best_paths(chain, emission, data)
    close(best, [answer.best_score for answer in answers])
    paths = np.split(states, batch.offsets[1:-1])
    close(best, [path_scores(*weights, by_state[k], path)[0] for k, path in zip(possible, paths)])


@st.composite
def problems(draw, sequences):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, zeros, wildness = draw(st.integers(1, 4)), draw(st.sampled_from([0, 0.4])), draw(st.sampled_from([1, 30, 900]))
    emission_of = rng.integers(0, 3, n) if draw(st.booleans()) else None
    lengths = rng.integers(1, 7 if n > 2 else 10, draw(sequences))
    return {
        "start": random_weights(rng, n, draw(st.sampled_from([0, 0.4]))),
        "matrix": random_weights(rng, (n, n), zeros),
        "end": random_weights(rng, n, 0.4) if draw(st.booleans()) else np.ones(n),
        "densities": [random_density(rng, (length, n if emission_of is None else 3), wildness) for length in lengths],
        "emission_of": emission_of,
    }


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Cut even the shortest sequences, with warm-ups too short to be right."""
    for name, value in {"SHORTEST_PIECE": 2, "SHORTEST_WARM_UP": 1, "SMALL_JOB": 0, "BLOCK_CELLS": 64}.items():
        monkeypatch.setattr(layout, name, value)
    monkeypatch.setattr(layout, "LATTICE_CELLS", 12)
    monkeypatch.setattr(layout, "_lay_out_one", layout._lay_out_one.__wrapped__)


@pytest.mark.parametrize("sparse", [False, True])
@given(problem=problems(st.just(1)))
def test_one_lane(problem, sparse):
    check(**problem, sparse=sparse)


@pytest.mark.parametrize("sparse", [False, True])
@given(problem=problems(st.integers(2, 19)))
def test_ragged_lanes(problem, sparse):
    check(**problem, sparse=sparse)


@pytest.mark.parametrize("sparse", [False, True])
@given(problem=problems(st.integers(1, 5)))
def test_pieces(tiny_pieces, problem, sparse):
    check(**problem, sparse=sparse)


def test_tiny_pieces_do_cut(tiny_pieces):
    for forgets in (True, False):
        assert layout.lay_out(np.array([9]), layout.Size(2, 4, 20, forgets)).n_seams > 1


@given(problem=problems(st.just(1)))
def test_the_long_oracle_agrees_with_enumeration(problem):
    density = problem["densities"][0]
    density = density if problem["emission_of"] is None else density[:, problem["emission_of"]]
    weights = (log(problem["start"]), log(problem["matrix"]), log(problem["end"]), density)
    exact = enumerate_paths(*weights)
    if exact.log_likelihood > -np.inf:
        for ours, theirs in zip(log_space(*weights), exact):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("n", [5, 8, 9, 13, 31, 37, 70, 300])
@pytest.mark.parametrize("sequences", [1, 11])
def test_every_tile_shape(n, sequences):
    rng = np.random.default_rng(n)
    densities = [rng.normal(size=(length, n)) for length in rng.integers(5, 20 if n > 100 else 90, sequences)]
    check(rng.random(n), rng.random((n, n)), rng.random(n), densities, oracle=log_space)


LONG = {
    "ordinary": (0.8 * np.eye(3) + 0.2 / 3, 1.0),
    "barely distinguishable": (0.9999 * np.eye(3) + 0.0001 / 3, 0.003),
    "never switching": (np.eye(3) + 1e-45, 1.0),
    "periodic": (hm.cyclic(3, stay=0), 1.0),
    "cyclic, with outliers": (hm.cyclic(3, stay=0.7), 400.0),
    "left-right": (hm.left_right(3, stay=0.999), 1.0),
}


@pytest.mark.parametrize("name", LONG)
def test_long_sequences(name, monkeypatch):
    monkeypatch.setattr(layout, "LATTICE_CELLS", 20_000)
    monkeypatch.setattr(layout, "_lay_out_one", layout._lay_out_one.__wrapped__)
    (matrix, contrast), rng = LONG[name], np.random.default_rng(0)
    densities = [
        rng.normal(size=(length, 3)) * np.where(rng.random((length, 1)) < 0.01, contrast, min(contrast, 1))
        for length in (9000, 3)
    ]
    check(np.ones(3), matrix, np.ones(3), densities, oracle=log_space, tolerance=1e-7)
    check(np.ones(3), matrix, np.ones(3), densities[:1], oracle=log_space, tolerance=1e-7)


def test_ordinary_models_take_the_fast_routes(monkeypatch):
    def forbidden(*arguments):
        raise AssertionError("a slow route was taken")

    monkeypatch.setattr(extended, "forward_backward", forbidden)
    monkeypatch.setattr(layout.Layout, "relay", property(forbidden))
    monkeypatch.setattr(seams, "_ATTEMPTS", 1)
    model = hm.HMM([1, 0], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0, 2], [1, 1]))
    x = model.sample(200_000, seed=0).observations
    x[1000] = 1e6
    assert model.smooth(x).log_likelihood == pytest.approx(model.log_likelihood(x), rel=1e-14)
    assert model.viterbi(x).log_prob < model.log_likelihood(x)
