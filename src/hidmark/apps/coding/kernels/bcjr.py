"""Forward-backward on a shift register (Bahl, Cocke, Jelinek and Raviv).

It is written once, for weights and for their logarithms. Forward weights are stored once a segment and computed
again on the way back, so a long block needs little memory.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from hidmark.apps.coding.kernels.lanes import deinterleave, interleave, magnitude
from hidmark.apps.coding.kernels.layout import SEGMENT
from hidmark.arrays import FloatArray
from hidmark.kernels.simd.elementary import exp, log
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import max_lanes, shift
from hidmark.kernels.simd.vector import Vector, maximum, splat, where

_LANES = 8
_Operator: TypeAlias = Callable[[Vector, Vector], Vector]


@inline
def _add(a: Vector, b: Vector) -> Vector:
    return a + b


@inline
def _multiply(a: Vector, b: Vector) -> Vector:
    return a * b


@inline
def _reciprocal(a: float) -> float:
    return 1 / a


@inline
def _log_add(a: Vector, b: Vector) -> Vector:
    return maximum(a, b) + log(1.0 + exp(-magnitude(a - b)))


@inline
def _negative(a: float) -> float:
    return -a


@inline
def _copy(source: Pointer, target: Pointer, parts: int) -> None:
    for part in range(2 * parts):
        target[part] = source[part]


def _forward_backward(
    plus: _Operator, times: _Operator, inverse: Callable[[float], float], zero: float, one: float
) -> Callable[..., int]:
    @inline
    def gamma(signs: FloatArray, kind: int, part: int, evidence: Pointer, scale: float) -> Vector:
        """The weights of one kind of branch, in a vector of butterflies."""
        weight = splat(scale, _LANES)
        for output in range(signs.shape[1]):
            sends_zero = vectors(signs, _LANES)[kind * signs.shape[1] + output, part] > 0.0
            weight = times(weight, where(sends_zero, evidence[2 * output], evidence[2 * output + 1]))
        return weight

    @inline
    def forward(signs: FloatArray, evidence: Pointer, count: int, alpha: Pointer) -> None:
        """Fill rows 1 to `count` of `alpha` from row 0. Each step divides by the largest weight before it."""
        parts, top = signs.shape[2] // _LANES, splat(zero, _LANES)
        for part in range(2 * parts):
            top = maximum(alpha[0, part], top)
        for t in range(count):
            heard, scale, top = at(evidence, t, 0), inverse(max_lanes(top)), splat(zero, _LANES)
            for k in range(parts):
                low, high = alpha[t, k], alpha[t, parts + k]
                even = plus(times(low, gamma(signs, 0, k, heard, scale)), times(high, gamma(signs, 1, k, heard, scale)))
                odd = plus(times(low, gamma(signs, 2, k, heard, scale)), times(high, gamma(signs, 3, k, heard, scale)))
                alpha[t + 1, 2 * k], alpha[t + 1, 2 * k + 1] = interleave(even, odd)
                top = maximum(maximum(even, odd), top)

    @inline
    def totals(zeros: Vector, ones: Vector) -> tuple[float, float]:
        first, second = interleave(zeros, ones)
        both = plus(first, second)
        both = plus(both, shift(both, both, -4))
        both = plus(both, shift(both, both, -2))
        return both[0], both[1]

    @inline
    def backward(
        signs: FloatArray, evidence: Pointer, count: int, alpha: Pointer, beta: Pointer, odds: Pointer
    ) -> None:
        """Take row 0 of `beta` back over `count` steps, and write each step's weights of input 0 and of input 1."""
        parts, top = signs.shape[2] // _LANES, splat(zero, _LANES)
        for part in range(2 * parts):
            top = maximum(beta[0, part], top)
        for done in range(count):
            t, later, earlier = count - 1 - done, at(beta, done & 1, 0), at(beta, ~done & 1, 0)
            heard, scale = at(evidence, t, 0), inverse(max_lanes(top))
            top = zeros = ones = splat(zero, _LANES)
            for k in range(parts):
                even, odd = deinterleave(later[2 * k], later[2 * k + 1])
                reached = deinterleave(alpha[t + 1, 2 * k], alpha[t + 1, 2 * k + 1])
                zeros, ones = plus(zeros, times(reached[0], even)), plus(ones, times(reached[1], odd))
                low = plus(times(even, gamma(signs, 0, k, heard, scale)), times(odd, gamma(signs, 2, k, heard, scale)))
                high = plus(times(even, gamma(signs, 1, k, heard, scale)), times(odd, gamma(signs, 3, k, heard, scale)))
                earlier[k], earlier[parts + k] = low, high
                top = maximum(maximum(low, high), top)
            odds[t, 0], odds[t, 1] = totals(zeros, ones)
        _copy(at(beta, count & 1, 0), beta, parts)

    @inline
    def input_odds(
        evidence: FloatArray,
        signs: FloatArray,
        zeros: int,
        checkpoints: FloatArray,
        alphas: FloatArray,
        betas: FloatArray,
        odds: FloatArray,
    ) -> int:
        """Fill the (blocks, steps, 2) `odds` of each input being 0 and 1, on paths that end in `zeros` zeros.

        Parameters
        ----------
        evidence : (blocks, steps, 2 * outputs) each coded bit's weight of being 0, and of being 1
        checkpoints, alphas, betas : working memory, with rows of states: one a segment, SEGMENT + 1, and 2
        """
        steps, parts = evidence.shape[1], signs.shape[2] // _LANES
        stored, alpha, last = vectors(checkpoints, _LANES), vectors(alphas, _LANES), len(checkpoints) - 1
        for block in range(len(evidence)):
            for state in range(alphas.shape[1]):
                scalars(checkpoints)[state] = zero if state else one
                scalars(betas)[state] = zero if state & ((1 << zeros) - 1) else one
            # Out to the last segment, and back again.
            for visit in range(-last, last + 1):
                segment = last - abs(visit)
                first, count = block * steps + segment * SEGMENT, min(SEGMENT, steps - segment * SEGMENT)
                heard = at(scalars(evidence), first, 0)
                _copy(at(stored, segment, 0), alpha, parts)
                forward(signs, heard, count, alpha)
                if visit < 0:
                    _copy(at(alpha, count, 0), at(stored, segment + 1, 0), parts)
                else:
                    backward(signs, heard, count, alpha, vectors(betas, _LANES), at(scalars(odds), first, 0))
        return 0

    return input_odds


input_odds = _forward_backward(_add, _multiply, _reciprocal, 0.0, 1.0)
input_log_odds = _forward_backward(_log_add, _add, _negative, -np.inf, 0.0)
