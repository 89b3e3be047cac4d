"""The semi-Markov recursion against the log-space oracle on the chain of ages, and the M-step of durations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import hidmark as hm
from hidmark import inference
from hidmark.inference import Observations
from hidmark.kernels.recursions import extended
from hidmark.models.durations import Stays, best_shapes, hazards_of
from tests.inference.test_routes import tiny_pieces  # noqa: F401
from tests.oracles import log, log_space


def semi_markov(rng, n, size, emission, rare=1.0):
    jumps = rng.random((n, n)) * (1 - np.eye(n))
    durations = rng.random((n, size)) * np.where(rng.random((n, size)) < 0.2, rare, 1) + 1e-300
    durations, tail = durations / durations.sum(axis=1, keepdims=True), rng.random(n) * rng.integers(2)
    start = rng.dirichlet(np.ones(n)) if rng.integers(2) else np.eye(n)[0]
    return hm.SemiMarkov(start, jumps / jumps.sum(axis=1, keepdims=True), emission, durations, tail=tail)


def check(model, densities):
    chain, emission = model.chain, model.emission
    weights = (chain.log_start, log(chain.transitions.dense), chain.log_end)
    answers = [log_space(*weights, density[:, chain.emission_of]) for density in densities]
    batch = hm.Batch(densities)

    def close(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-20)

    close(model.log_likelihood(batch), [answer.log_likelihood for answer in answers])
    close(model.smooth(batch).probs, model.view.probs(np.vstack([answer.smoothed for answer in answers])))
    close(model.filter(batch).probs, model.view.probs(np.vstack([answer.filtered for answer in answers])))
    counts = inference.expected_counts(chain, emission, Observations.of(batch, emission))[1]
    close(counts.start, sum(answer.smoothed[0] for answer in answers))
    close(counts.end, sum(answer.smoothed[-1] for answer in answers))
    close(counts.transitions, chain.transitions.align(sum(answer.transitions for answer in answers)))


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, wildness = draw(st.integers(2, 5)), draw(st.sampled_from([1, 30, 100, 900]))
    model = semi_markov(rng, n, draw(st.integers(1, 7)), hm.LogDensity(n), draw(st.sampled_from([1, 1e-9, 1e-40])))
    lengths = rng.integers(1, 30, draw(st.sampled_from([1, 11])))
    return model, [rng.normal(size=(k, n)) * np.where(rng.random((k, 1)) < 0.2, wildness, 1) for k in lengths]


@given(problem=problems())
def test_whole_sequences(problem):
    check(*problem)


@pytest.mark.usefixtures("tiny_pieces")
@given(problem=problems())
def test_pieces(problem):
    check(*problem)


def test_ordinary_durations_need_no_exact_route(monkeypatch):
    monkeypatch.delattr(extended, "forward_backward")
    rng = np.random.default_rng(0)
    model = semi_markov(rng, 3, 12, hm.LogDensity(3))
    check(model, [3 * rng.normal(size=(2500, 3))])


@pytest.mark.parametrize("family", ["negative-binomial", "poisson"])
@pytest.mark.parametrize("size", [2, 15, 200])
def test_durations_are_as_likely_as_a_general_optimiser_makes_them(family, size):
    rng = np.random.default_rng(size)
    draws = [rng.negative_binomial(0.3, 0.02, 300), rng.poisson(9, 500), rng.binomial(20, 0.6, 90), [0, 0, 0], [3, 40]]
    ended = np.array([np.bincount(np.minimum(own, size - 1), minlength=size) for own in draws], float)
    continued = ended[:, ::-1].cumsum(axis=1)[:, ::-1] - ended
    continued[:, -1] = [np.maximum(np.array(own) - size + 1, 0).sum() for own in draws]
    for shape, *counts in zip(best_shapes(Stays(ended, continued), family), ended, continued):

        def loss(shape, counts=counts):
            hazards = hazards_of(shape, size)
            return -(counts[0] @ np.log(hazards) + counts[1] @ np.log1p(-hazards))

        bounds = [(-10, 16), (-5, 12)][: len(shape)]
        assert loss(shape) <= optimize.minimize(loss, np.ones_like(shape), bounds=bounds, tol=1e-12).fun + 1e-6


def test_hazards_are_those_of_a_negative_binomial():
    count, ages = stats.nbinom(2.5, 2.5 / (2.5 + 7)), np.arange(30)
    np.testing.assert_allclose(hazards_of(np.log([7, 2.5]), 30), count.pmf(ages) / count.sf(ages - 1), rtol=1e-10)
