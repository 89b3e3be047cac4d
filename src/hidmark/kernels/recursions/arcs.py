"""Transitions as a list of arcs, which the sparse recursions pay for one by one."""

import math
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.elementary import split_exp
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import scalars, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, splat


class Arcs(NamedTuple):
    """Arcs `offsets[j]` to `offsets[j + 1]` lead into state j, in order of their sources."""

    offsets: IntArray
    sources: IntArray


@inline
def arc_value(values: FloatArray, arc: int, step: int, lanes: Lanes) -> Vector:
    """Read (arcs,) constants, or an (arcs, rows) block that gives each row the arcs that lead into it."""
    if values.ndim == 1:
        return splat(scalars(values)[arc], lanes)
    return vectors(values, lanes)[arc, step]


@kernel
def split_weights(log_weights: FloatArray, mantissas: FloatArray, exponents: FloatArray) -> None:
    """Write flat log weights as mantissa * 2**exponent."""
    whole = len(log_weights) // 8
    for k in range(whole):
        vectors(mantissas, 8)[k], vectors(exponents, 8)[k] = split_exp(vectors(log_weights, 8)[k])
    for k in range(8 * whole, len(log_weights)):
        vectors(mantissas, 1)[k], vectors(exponents, 1)[k] = split_exp(vectors(log_weights, 1)[k])


@kernel
def mixing_steps(arcs: Arcs) -> int:
    """The states on the longest of the shortest ways to state 0; or 0 if one has no way, or the chain is periodic.

    It is a quick sign of how soon a filter forgets its start. It steers how long sequences are run, never the result.
    """
    n = len(arcs.offsets) - 1
    depth, queue = np.zeros(n, np.int64), np.zeros(n, np.int64)
    depth[0], found, period = 1, 1, 0
    for visit in range(n):
        if visit == found:
            return 0
        state = queue[visit]
        for arc in range(arcs.offsets[state], arcs.offsets[state + 1]):
            source = arcs.sources[arc]
            if depth[source] == 0:
                depth[source], queue[found] = depth[state] + 1, source
                found += 1
            period = math.gcd(period, depth[state] + 1 - depth[source])
    return depth[queue[n - 1]] if period == 1 else 0
