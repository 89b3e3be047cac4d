import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from tests.oracles import log, path_scores

MODEL = hm.HMM([0.6, 0.3, 0.1], [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.5, 0, 0.5]], hm.Gaussian([0, 1, 2], [1, 1, 1]))
X = MODEL.sample(40, seed=0).observations


@given(st.integers(0, 6), st.lists(st.integers(0, 40), max_size=6))
def test_a_stream_equals_smoothing_what_has_come_however_it_is_fed(lag, cuts):
    stream = MODEL.stream(lag)
    probs = np.vstack([*map(stream.extend, np.split(X, sorted(cuts))), stream.flush()])
    assert probs == pytest.approx(np.array([MODEL.smooth(X[: t + lag + 1]).probs[t] for t in range(40)]), abs=1e-12)
    assert stream.log_likelihood == pytest.approx(MODEL.log_likelihood(X))


def test_a_stream_keeps_states_that_underflow_and_only_its_lag():
    model = hm.HMM([1, 0], [[0.9, 0.1], [0, 1]], hm.Gaussian([0, 40], [1, 1]), columns=["x"])
    stream = model.stream(lag=2)
    answers = [stream.push({"x": value}) for value in [0, 40, 0, None, *[0] * 50]]
    assert answers[:2] == [None, None]
    assert answers[-1].tolist() == [1, 0]
    assert stream.log_likelihood == pytest.approx(model.log_likelihood([0, 40, 0, None, *[0] * 50]))
    size = len(pickle.dumps(stream))
    for _ in range(1000):
        stream.push(0.0)
    assert len(pickle.dumps(stream)) < 1.1 * size


def test_bad_rows_leave_a_stream_as_it_was():
    model = hm.HMM([1, 0], [[0.5, 0.5], [0, 1]], hm.Categorical(np.eye(2), ["a", "b"]))
    stream = model.stream()
    stream.extend(["a", "b"])
    with pytest.raises(hm.ImpossibleSequence, match="step 2"):
        stream.push("a")
    with pytest.raises(hm.DataError):
        stream.push("c")
    assert (stream.push("b").tolist(), stream.steps) == ([0, 1], 3)


def enumerated(model, x):
    paths = np.array(list(itertools.product(range(3), repeat=len(x))))
    end = np.zeros(3) if model.end is None else log(model.end)
    return paths, path_scores(log(model.start), log(model.transitions), end, model.emission.log_density(x), paths)


@given(st.integers(1, 5), st.integers(1, 30), st.booleans())
def test_the_n_best_paths(steps, count, ends):
    model = MODEL.replace(transitions=MODEL.transitions * [[0.9], [1], [0.5]], end=[0.1, 0, 0.5]) if ends else MODEL
    paths, scores = enumerated(model, X[:steps])
    order = np.argsort(-scores)[: min(count, np.isfinite(scores).sum())]
    best = model.best_paths(X[:steps], count)
    assert [path.log_prob for path in best] == pytest.approx(scores[order])
    assert [path.states.tolist() for path in best] == paths[order].tolist()


def test_drawn_paths_follow_the_posterior():
    paths, scores = enumerated(MODEL, X[:4])
    drawn = MODEL.sample_paths(X[:4], 100_000, seed=0)
    shares = np.bincount(drawn @ 3 ** np.arange(3, -1, -1), minlength=len(paths)) / len(drawn)
    assert shares == pytest.approx(np.exp(scores) / np.exp(scores).sum(), abs=0.005)
    assert not shares[scores == -np.inf].any()


def test_drawn_paths_pass_through_states_that_underflow():
    model = hm.HMM([1, 0], [[0.9, 0.1], [0, 1]], hm.Gaussian([0, 40], [1, 1]))
    assert not model.sample_paths([0, 40, 0, 0], 20, seed=0).any()
