import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from hidmark.apps.coding import ConvolutionalCode, viterbi

K7 = ConvolutionalCode("133,171")
SMALL = ConvolutionalCode("7,5")
PUNCTURED = ConvolutionalCode("133,171", "111001")


def transmit(code, shape, noise, seed=0):
    rng = np.random.default_rng(seed)
    message = rng.integers(0, 2, shape)
    return message, rng.normal(1.0 - 2 * code.encode(message), noise)


def cost(code, message, received):
    """The weight of the evidence against a message."""
    return np.maximum((2.0 * code.encode(message) - 1) * received, 0).sum(axis=-1)


def least_cost(code, received):
    """Viterbi's recursion in plain float64, over the contents of the register."""
    n = len(code.generators)
    steps = code.trellis.count_steps(received.shape[1])
    spread = np.zeros((len(received), steps * n))
    spread[:, code.trellis.sent_in(0, steps)] = received
    signs = 2.0 * code.trellis.outputs - 1
    costs = np.full((len(received), len(signs)), np.inf)
    costs[:, 0] = 0
    for values in spread.reshape(len(received), steps, n).transpose(1, 0, 2):
        best = np.minimum(costs[:, ::2], costs[:, 1::2])
        costs = np.hstack([best, best]) + np.maximum(values[:, None] * signs, 0).sum(axis=2)
    return costs[:, :2].min(axis=1)


@pytest.mark.parametrize("code", [K7, SMALL, PUNCTURED])
@pytest.mark.parametrize("shape", [(2, 257), (2, 1500), (37, 301)])
def test_hard_decisions_are_maximum_likelihood(code, shape):
    signs = np.sign(transmit(code, shape, 1.5)[1])
    assert np.array_equal(cost(code, code.decode(signs < 0), signs), least_cost(code, signs))


@pytest.mark.parametrize("code, noise", [(K7, 0.7), (K7, 0.95), (K7, 9), (PUNCTURED, 0.6), (SMALL, 0.9)])
@pytest.mark.parametrize("depth", [None, 32])
def test_pieces_of_a_long_block_join_into_the_best_path(code, noise, depth, monkeypatch):
    signs = np.sign(transmit(code, 131_071, noise)[1])
    if depth:
        monkeypatch.setattr(code.trellis, "merging_depth", depth)
        monkeypatch.setattr(viterbi, "_MOST_MENDED", 1)
    in_pieces = code.decode(signs < 0)
    monkeypatch.setattr(viterbi, "_SHORTEST_PIECE", 1 << 30)
    assert cost(code, in_pieces, signs) == cost(code, code.decode(signs < 0), signs)


def test_survivors_that_never_merge():
    # All ones are sent as zeros, so only the last values tell the two paths apart.
    code, message = ConvolutionalCode("6,5"), np.ones(40_000, int)
    received = 1.0 - 2 * code.encode(message)
    received[:8] = 0
    assert np.array_equal(code.decode(received, soft=True)[8:], message[8:])


def rescaled(received, rng):
    places = np.arange(received.shape[1])
    yield from (received * scale for scale in (1e-200, 1e-20, 3e7, 1e200))
    yield received * 10.0 ** rng.integers(-9, 9, (len(received), 1))
    yield received * np.where(places % 500 < 60, 1e-4, 1)
    yield received * np.where(places < 512, 1e-6, 1)
    yield received * np.where(rng.random(received.shape) < 0.004, 1e6, 1)
    yield received * (rng.random(received.shape) < 0.7)


@pytest.mark.parametrize("blocks", [3, 20])
def test_rounding_costs_nothing_whatever_the_units_and_outliers(blocks):
    for received in rescaled(transmit(K7, (blocks, 600), 0.8)[1], np.random.default_rng(0)):
        assert cost(K7, K7.decode(received, soft=True), received) == pytest.approx(least_cost(K7, received), 1e-3, 0)


@pytest.mark.parametrize("shape", [(1, 70_000), (20, 1000), (1, 1000)])
@pytest.mark.parametrize("size", [np.inf, 1e30])
def test_a_certain_bit_outweighs_all_else(shape, size):
    received = 1.0 - 2 * K7.encode(np.random.default_rng(0).integers(0, 2, shape)).astype(np.float32)
    places = slice(101, None, 30_001)
    received[:, places] *= -size
    coded = K7.encode(K7.decode(received, soft=True))
    assert np.array_equal(coded[:, places], received[:, places] < 0)
    # The nearest other codeword is the free distance away.
    assert np.sum(coded != (received < 0)) == 9 * received[:, places].size


@pytest.mark.parametrize("generators, mask", [("1,1", None), ("7,5", "1110"), ("13,15,3", None), ("561,753", None)])
@pytest.mark.parametrize("tail", [True, False])
@pytest.mark.parametrize("scale", [2, 500, np.inf])
def test_posteriors_equal_enumeration(generators, mask, tail, scale):
    code, messages = ConvolutionalCode(generators, mask), np.array(list(itertools.product((0, 1), repeat=9)))
    signs = 1.0 - 2 * code.encode(messages, tail)
    llrs = np.random.default_rng(0).normal(signs[77], 1.0) * min(scale, 500)
    llrs[4] = scale * signs[77, 4]
    scores = np.minimum(signs * llrs, 0).sum(axis=1)
    expected = [logsumexp(scores[bit == 0]) - logsumexp(scores[bit == 1]) for bit in messages.T]
    assert code.posterior(llrs, tail) == pytest.approx(expected, abs=1e-9)


def test_posteriors_of_long_blocks_do_not_depend_on_segments_or_arithmetic():
    llrs = 3 * transmit(K7, (2, 700), 0.8)[1]
    llrs[:, 600:620] = np.nan
    # A start of certain zeros moves the segments, and takes the recursion to logarithms.
    later = K7.posterior(np.hstack([np.full((2, 2 * 45), np.inf), llrs]))
    assert np.isposinf(later[:, :45]).all() and later[:, 45:] == pytest.approx(K7.posterior(llrs), abs=1e-9)
