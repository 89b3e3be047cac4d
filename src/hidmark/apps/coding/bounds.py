"""A code's distance spectrum, and the union bound on its bit-error rate."""

from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from hidmark.apps.coding.code import ConvolutionalCode
from hidmark.arrays import FloatArray, IntArray, whole_number
from hidmark.errors import ModelError


def is_catastrophic(code: ConvolutionalCode) -> bool:
    """Whether an input that never dies away can be sent as zeros, so that a few errors can spoil endless bits."""
    silent = _weights(code) == 0
    silent[:, 0] = False
    alive = np.ones(silent.shape[1], bool)
    while True:
        before = alive
        for allowed in silent:
            alive = np.tile(alive[0::2] | alive[1::2], 2) & allowed
        if (alive == before).all():
            return bool(alive.any())


def spectrum(code: ConvolutionalCode, span: int = 16) -> dict[int, float]:
    """The input ones of all error events at each distance, per step, from the free distance to `span` above it."""
    if is_catastrophic(code):
        raise ModelError(f"{code} is catastrophic, so it has no distance spectrum.")
    weights = _weights(code)
    # The response to a single 1 is an error event, and so bounds the free distance.
    size = sum(generator.bit_count() for generator in code.generators) + whole_number("span", span, 0, 100) + 1
    totals = _event_inputs(weights, size) / len(weights)
    distances = np.flatnonzero(totals)
    return {int(distance): float(totals[distance]) for distance in distances[distances <= distances[0] + span]}


def union_bound(code: ConvolutionalCode, ebn0: ArrayLike, soft: bool = True) -> FloatArray:
    """The bound for BPSK in white Gaussian noise, at each Eb/N0 in dB. It is tight only where errors are rare."""
    from scipy.special import bdtrc, erfc

    terms = spectrum(code)
    distances, symbol_snr = np.array(list(terms)), code.rate * 10 ** (np.asarray(ebn0, np.float64)[..., None] / 10)
    if soft:
        mistaken = erfc(np.sqrt(distances * symbol_snr)) / 2
    else:
        flip = erfc(np.sqrt(symbol_snr)) / 2
        # More than half of the bits flip, or just half do and the tie is lost.
        mistaken = (bdtrc(distances // 2, distances, flip) + bdtrc((distances - 1) // 2, distances, flip)) / 2
    return mistaken @ np.array(list(terms.values()))


def _weights(code: ConvolutionalCode) -> IntArray:
    """How many ones each state sends, at each step of the mask's period."""
    return code.mask.astype(np.int64) @ code.trellis.outputs.T


def _event_inputs(weights: IntArray, size: int) -> FloatArray:
    """Follow all paths that leave state 0, at any step of the first period, until they return or weigh `size`."""
    period, n_states = weights.shape
    half, totals = n_states // 2, np.zeros(size)
    # Paths and their input ones, by state and weight.
    paths, ones = tallies = np.zeros((2, n_states, size))
    for step in count():
        if step >= period and not paths.any():
            break
        tallies[:] = np.tile(tallies[:, 0::2] + tallies[:, 1::2], (1, 2, 1))
        paths[half, 0] += step < period
        ones[half:] += paths[half:]
        earlier = np.arange(size) - weights[step % period][:, None]
        tallies[:] = np.take_along_axis(tallies, np.maximum(earlier, 0)[None], axis=2) * (earlier >= 0)
        totals += ones[1]
        tallies[:, 1] = 0.0
    return totals
