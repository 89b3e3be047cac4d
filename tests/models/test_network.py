import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hidmark as hm

STICKY = [[0.95, 0.05], [0.1, 0.9]]


def random_network(seed):
    """Three variables with random parents, up to two steps back, and two observed ones."""
    rng, sizes = np.random.default_rng(seed), {"a": 2, "b": 3, "c": 2}
    order = list(rng.permutation(list(sizes)).tolist())

    def table(parents, size):
        return rng.dirichlet(np.ones(size), [sizes[parent[0]] for parent in parents])

    def some(options):
        return [option for option in rng.permutation(options).tolist() if rng.random() < 0.4]

    hidden = {}
    for name, size in sizes.items():
        parents = some([*order[: order.index(name)], "a[-1]", "b[-1]", "c[-1]", "a[-2]"])
        same_step = [parent for parent in parents if len(parent) == 1]
        start = None if same_step == parents else table(same_step if rng.random() < 0.5 else [], size)
        hidden[name] = hm.Hidden(parents, table(parents, size), start)
    first, second = some(["a", "b", "c", "c[-1]"]), some(["b", "a"])
    rates = rng.uniform(1, 6, math.prod(sizes[parent[0]] for parent in second))
    observed = {
        "y": hm.Observed(first, hm.Categorical(table(first, 3).reshape(-1, 3))),
        "k": hm.Observed(second, hm.Poisson(rates)),
    }
    return hm.Network(hidden, observed)


def enumerate_paths(network, x):
    """Each variable's (paths, T) values, and each path's joint probability with the data."""
    sizes = {name: len(variable.states) for name, variable in network.hidden.items()}
    grid = np.array(list(itertools.product(*(range(size) for size in sizes.values() for _ in x))))
    values, weights = dict(zip(sizes, np.split(grid, len(sizes), axis=1))), np.ones(len(grid))

    def at(parents, t):
        return tuple(values[parent[0]][:, max(t + int(parent[2:-1] or 0), 0)] for parent in parents)

    for t, row in enumerate(x):
        for name, variable in network.hidden.items():
            if t or variable.start is None:
                weights *= variable.table[at([*variable.parents, name], t)]
            else:
                same_step = [parent for parent in variable.parents if len(parent) == 1 and variable.start.ndim > 1]
                weights *= variable.start[at([*same_step, name], t)]
        for variable, cell in zip(network.observed.values(), row):
            density = np.exp(variable.emission.log_density([cell])[0])
            weights *= density.reshape([sizes[parent[0]] for parent in variable.parents])[at(variable.parents, t)]
    return values, weights, at


@given(st.integers(0, 9999))
def test_agrees_with_enumeration(seed):
    network, x = random_network(seed), [[0, 2], [2, np.nan], [1, 5]]
    values, weights, at = enumerate_paths(network, x)
    smoothed, path = network.smooth(x), network.viterbi(x)
    assert network.log_likelihood(x) == pytest.approx(np.log(weights.sum())) == smoothed.log_likelihood
    assert path.log_prob == pytest.approx(np.log(weights.max()))
    stepped = network.fit(x, max_iter=1, tol=None).model
    for name, variable in network.hidden.items():
        expected = [np.bincount(values[name][:, t], weights) / weights.sum() for t in range(3)]
        assert_allclose(smoothed[name].probs, expected, atol=1e-12)
        assert_allclose(network.filter(x)[name].probs[1], network.smooth(x[:2])[name].probs[1], atol=1e-12)
        assert path[name].states.tolist() == values[name][weights.argmax()].tolist()
        counts = np.zeros_like(variable.table)
        for t in range(variable.start is not None, 3):
            np.add.at(counts, at([*variable.parents, name], t), weights)
        assert_allclose(stepped.hidden[name].table, counts / counts.sum(axis=-1, keepdims=True), atol=1e-7)


def test_one_variable_is_an_hmm():
    hmm = hm.HMM([0.3, 0.7], STICKY, hm.Gaussian([0, 2], [1, 2]))
    network = hm.Network({"s": hm.Hidden("s[-1]", STICKY, hmm.start)}, {"x": hm.Observed("s", hmm.emission)})
    batch = hm.Batch.from_lengths(hmm.sample(900, seed=0).observations, [500, 400])
    assert_allclose(network.smooth(batch)[1]["s"].probs, hmm.smooth(batch)[1].probs, atol=1e-12)
    ours, expected = network.fit(batch, max_iter=4, tol=None), hm.fit(batch, init=hmm, max_iter=4, tol=None)
    assert_allclose(ours.history, expected.history)
    assert ours.bic == pytest.approx(expected.bic)


def factorial(terms, variance, table=STICKY):
    hidden = {name: hm.Hidden(f"{name}[-1]", table, states=["off", "on"]) for name in terms}
    return hm.Network(hidden, {"power": hm.Observed.sum_of(terms, variance)})


def test_em_learns_a_factorial_model_and_keeps_it_additive():
    truth = factorial({"a": [0, 1], "b": [0, 3], "c": [0, 8]}, 0.09)
    sample = truth.sample(3000, seed=0, sequences=2)
    start = factorial({"a": [0, 1.4], "b": [0, 2.5], "c": [0, 9]}, 1, [[0.8, 0.2], [0.2, 0.8]])
    fit = start.fit(sample.data, frozen=["a.start"])
    means = fit.model.observed["power"].emission.means.ravel()
    assert fit.converged and (np.diff(fit.history) > -1e-8).all() and fit.n_parameters == 6 + 2 + 4 + 1
    assert_allclose(means, truth.observed["power"].emission.means.ravel(), atol=0.05)
    assert means[7] - means[6] == pytest.approx(means[1] - means[0])
    assert_allclose(fit.model.hidden["b"].table, STICKY, atol=0.03)
    assert fit.model.hidden["a"].start.tolist() == [0.5, 0.5]
    assert start.fit(sample.data, frozen="power", max_iter=2).model.observed == start.observed
    assert (fit.model.viterbi(sample.data)[1]["a"].states == sample[1]["a"].states).mean() > 0.97


def test_frames():
    network = factorial({"a": [0, 1], "b": [0, 3]}, 0.01)
    frame = network.sample(20, seed=1).to_frame()
    assert network.viterbi(frame).to_frame().equals(frame[["a", "b"]])
    assert list(network.smooth(frame).to_frame()) == ["a", "p_a_off", "p_a_on", "b", "p_b_off", "p_b_on"]


def test_a_sample_at_interleaved_rows_keeps_each_sequence_and_its_times():
    echo = hm.Regression([0, 0], [[1], [1]], 1e-12, response="y", covariates="c")
    network = hm.Network({"s": hm.Hidden("s[-1]", STICKY)}, {"y": hm.Observed("s", echo)}, by="id", time="t", step=1)
    given = {"id": np.array([0, 1, 0, 1]), "t": np.array([0, 0, 1, 1]), "c": np.array([1.0, 2, 3, 4])}
    sample = network.sample(given=given, seed=0)
    assert_allclose([sequence.column(0) for sequence in sample.data], [[1, 3], [2, 4]], atol=1e-4)
    assert sample.to_dict()["t"].tolist() == [0, 0, 1, 1]


def test_files(tmp_path):
    network = factorial({"a": [0, 1], "b": [0, 3]}, 0.25)
    network.save(tmp_path / "model.json")
    stored = hm.load(Path(__file__).parents[1] / "samples" / "network-version-1.json")
    assert hm.load(tmp_path / "model.json") == network == stored


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ({"a": hm.Hidden("b", STICKY), "b": hm.Hidden("a", STICKY)}, "cycle of length 2 .* a -> b -> a"),
        ({"a": hm.Hidden("z[-1]", STICKY)}, "parent 'z'"),
        ({"a": hm.Hidden("a[-1]", [[0.5, 0.5]] * 3)}, r"table of 'a' has shape \(3, 2\)"),
        ({"a": hm.Hidden([], [0.2, 0.3, 0.5])}, "emission of 'x' has 2 states"),
        ({"a" + "_" * k: hm.Hidden("a[-1]", STICKY) for k in range(40)}, "1,099,511,627,776 joint states"),
        ({"a" + "_" * k: hm.Hidden("a[-1]", STICKY) for k in range(13)}, "8,192 joint states with 67,108,864"),
        ({"a": hm.Hidden("a[-9999]", STICKY)}, "about 1e3010 joint states"),
    ],
)
def test_bad_networks_are_refused(hidden, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.Network(hidden, {"x": hm.Observed("a", hm.Poisson([1, 2]))})
