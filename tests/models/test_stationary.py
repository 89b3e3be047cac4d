"""The long run of chains with many states, against closed forms and the balance of flows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, special

import hidmark as hm
from hidmark.transitions.stationary import stationary_distribution


def ladder(up, down):
    """A birth-death chain, and its stationary distribution from detailed balance."""
    moves = sparse.diags_array([up, down], offsets=[1, -1])
    logs = np.append(0, np.log(up / down).cumsum())
    return sparse.csr_array(moves + sparse.diags_array(1 - moves.sum(axis=1))), special.softmax(logs)


@pytest.mark.parametrize(("up", "down"), [(0.3, 0.3), (0.45, 0.05), (0.05, 0.45), (1e-20, 1.01e-20)])
def test_a_long_ladder_keeps_the_digits_of_rare_states(up, down):
    matrix, expected = ladder(np.full(4999, up), np.full(4999, down))
    model = hm.HMM(np.eye(1, 5000)[0], matrix, hm.Gaussian(np.zeros(5000), 1.0))
    assert_allclose(model.stationary_distribution(), expected, rtol=1e-8, atol=1e-270)


def test_two_wells_are_shared_out_or_refused():
    def wells(depth):
        return ladder(np.repeat([0.05, 0.45], depth), np.repeat([0.45, 0.05], depth))

    matrix, expected = wells(200)
    assert_allclose(stationary_distribution(matrix), expected, rtol=1e-8)
    for depth in (2000, 20_000):
        with pytest.raises(hm.ModelError, match="too rarely"):
            stationary_distribution(wells(depth)[0])


@given(st.integers(2, 400), st.sampled_from([0.005, 0.1, 1.0]), st.integers(0, 9))
def test_flows_balance(n, density, seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((n, n)) < density) * 10 ** rng.uniform(-9, 0, (n, n)) + np.roll(np.eye(n), 1, axis=1)
    matrix /= matrix.sum(axis=1, keepdims=True)
    shares = stationary_distribution(matrix)
    assert shares.sum() == pytest.approx(1)
    assert_allclose(shares @ matrix, shares, rtol=1e-10)
