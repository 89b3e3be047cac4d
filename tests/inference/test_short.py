"""Short calls and plain pushes skip the general reader, and must give its results and its errors."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import hidmark as hm

RNG = np.random.default_rng(0)
START, DENSE = [0.5, 0.3, 0.2], RNG.dirichlet(np.ones(3), 3)
ONWARD = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
NORMAL, WORDS = hm.Gaussian([0, 2, 60], [1, 1, 1]), hm.Categorical(RNG.dirichlet(np.ones(3), 3), list("abc"))
PARTS = hm.Mixed({"x": NORMAL, "n": hm.Poisson([1, 5, 9])})
MODELS = {
    "dense": hm.HMM(START, DENSE, NORMAL),
    "left-right": hm.HMM([1, 0, 0], ONWARD, NORMAL),
    "sparse": hm.HMM(START, sparse.csr_array(ONWARD), hm.Poisson([[1, 2], [5, 1], [9, 9]])),
    "ends": hm.HMM(START, DENSE * 0.9, NORMAL, end=[0.1] * 3),
    "words": hm.HMM(START, DENSE, WORDS),
    "parts": hm.HMM(START, DENSE, PARTS),
    "durations": hm.SemiMarkov(START, (1 - np.eye(3)) / 2, NORMAL, RNG.dirichlet(np.ones(4), 3)),
}


@given(st.sampled_from(list(MODELS)), st.sampled_from([1, 2, 12, 32, 33, 256]), st.integers(0, 9))
def test_short_calls_equal_the_general_route(name, length, seed):
    model = MODELS[name]
    x = RNG.permutation(model.sample(length, seed=seed).observations)
    x, batch = x.tolist() if x.dtype == object or seed % 2 else x, hm.Batch([x])
    assert model._short.log_likelihood(x) == pytest.approx(model.log_likelihood(batch)[0], 1e-12)
    for verb in (model.filter, model.smooth):
        assert_allclose(verb(x).probs, verb(batch).probs, atol=1e-12)
    assert model.viterbi(x).segments() == model.viterbi(batch).segments()


@pytest.mark.parametrize(
    ("name", "x", "message"),
    [
        ("dense", np.array([0, np.inf]), "Row 1 is inf"),
        ("dense", np.zeros((2, 2)), "2 columns"),
        ("dense", np.zeros(0), "empty"),
        ("sparse", np.array([[1, 2], [1, 0.5]]), "Row 1, column 1 is 0.5"),
        ("words", ["a", "z"], "Row 1 is 'z'"),
    ],
)
def test_bad_data_is_still_named(name, x, message):
    for verb in ("log_likelihood", "smooth", "viterbi"):
        with pytest.raises(hm.DataError, match=message):
            getattr(MODELS[name], verb)(x)


@pytest.mark.parametrize("row", [np.inf, [1, 2], "much", {"y": 1.0, "z": 2.0}])
def test_bad_pushes_are_still_refused(row):
    stream = MODELS["dense"].stream()
    with pytest.raises(hm.DataError):
        stream.push(row)
    assert stream.steps == 0


def test_a_dict_is_matched_by_name_and_its_arrays_stay_the_callers():
    model, x = hm.HMM(START, DENSE, PARTS, columns=["n", "x"]), np.array([[2.0, 7.0]])
    assert_allclose(model.stream().push({"n": 7, "x": 2.0}), model.filter({"n": [7], "x": [2.0]}).probs[0])
    first = model.smooth(x).probs
    kept, x[0, 0] = first.copy(), 60.0
    assert not np.allclose(model.smooth(x).probs, first) and (first == kept).all()


def test_a_used_model_is_shared_by_threads_and_pickled():
    model, each = MODELS["dense"], RNG.normal(size=(400, 12))
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(model.log_likelihood, each)), model.log_likelihood(hm.Batch(each)))
    assert pickle.loads(pickle.dumps(model)).log_likelihood(each[0]) == model.log_likelihood(each[0])


@pytest.mark.parametrize("name", ["dense", "left-right", "words", "durations"])
@pytest.mark.parametrize("lag", [1, 4, 70])
def test_pushes_at_any_lag(name, lag):
    model = MODELS[name]
    x, stream = model.sample(330, seed=0).observations.tolist(), model.stream(lag)
    answers = [stream.push(row) for row in x[:100]][lag:] + list(stream.flush())
    assert_allclose(answers[-lag:], model.smooth(x[:100]).probs[-lag:], atol=1e-12)
    answers = [stream.push(row) for row in x[100:]][lag:]
    expected = [model.smooth(x[: 101 + t + lag]).probs[100 + t] for t in range(len(answers))]
    assert_allclose(answers, expected, atol=1e-12)
