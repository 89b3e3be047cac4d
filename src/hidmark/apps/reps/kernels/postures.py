"""Postures as rows of features. A row is padded with zeros to a multiple of WIDTH."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, scalars, vectors
from hidmark.kernels.simd.vector import call_llvm, fma, maximum, operation, splat, sum_lanes

WIDTH = 8
_BLOCK = 64
Singles: TypeAlias = NDArray[np.float32]
square_root = operation(1)(lambda builder, _, x: call_llvm(builder, "sqrt", x))


@kernel
def normalize(body: FloatArray, size: float, sizes: FloatArray) -> None:
    """Take the (T, K, D) points from their centre, in units of `size`; if that is 0, of each frame's own size.

    The (T,) `sizes` that were used are written too.
    """
    n_points, n_axes = body.shape[1:]
    for t in range(len(body)):
        squares = 0.0
        for axis in range(n_axes):
            centre = 0.0
            for point in range(n_points):
                centre += body[t, point, axis]
            centre /= n_points
            for point in range(n_points):
                body[t, point, axis] -= centre
                squares += body[t, point, axis] ** 2
        sizes[t] = size or np.sqrt(squares / n_points) or 1.0
        scale = 1 / sizes[t]
        for point in range(n_points):
            for axis in range(n_axes):
                body[t, point, axis] *= scale


@kernel
def describe(body: FloatArray, terms: IntArray, weights: FloatArray, out: FloatArray) -> None:
    """Write the features of the (T, K, D) points. Each row (column, a, b) of `terms` adds, with its weight, the
    distance between the points a and b; or, if b is -1, the a-th of the K * D coordinates.

    A block of frames is turned on its side, so that each term is worked out for all of them at once.
    """
    n_axes, n_cells = body.shape[2], body.shape[1] * body.shape[2]
    flat, rows = scalars(body), scalars(out)
    cells, sums = np.zeros((n_cells, _BLOCK), np.float32), np.empty((out.shape[1], _BLOCK), np.float32)
    for first in range(0, len(body), _BLOCK):
        n_frames = min(_BLOCK, len(body) - first)
        for t in range(n_frames):
            for cell in range(n_cells):
                scalars(cells)[cell, t] = flat[(first + t) * n_cells + cell]
        sums[:] = 0
        for k in range(len(terms)):
            column, a, b, weight = terms[k, 0], terms[k, 1], terms[k, 2], weights[k]
            for lane in range(_BLOCK // WIDTH):
                total = splat(np.float32(0), WIDTH)
                for axis in range(n_axes if b >= 0 else 0):
                    gap = (
                        vectors(cells, WIDTH)[a * n_axes + axis, lane] - vectors(cells, WIDTH)[b * n_axes + axis, lane]
                    )
                    total = fma(gap, gap, total)
                value = square_root(total) if b >= 0 else vectors(cells, WIDTH)[a, lane]
                vectors(sums, WIDTH)[column, lane] += value * weight
        for t in range(n_frames):
            for column in range(len(sums)):
                rows[first + t, column] = scalars(sums)[column, t]


@inline
def _distance(rows: Pointer, n_vectors: int, first: int, second: int) -> float:
    total = splat(0.0, WIDTH)
    for k in range(n_vectors):
        gap = rows[first, k] - rows[second, k]
        total = fma(gap, gap, total)
    return math.sqrt(sum_lanes(total))


@kernel
def measure_jumps(features: FloatArray, out: FloatArray) -> None:
    """The distance from each row to the next."""
    for t in range(len(out)):
        out[t] = _distance(vectors(features, WIDTH), features.shape[1] // WIDTH, t, t + 1)


@kernel
def bridge_glitches(features: FloatArray, jumps: FloatArray, least: float, longest: int, seen: FloatArray) -> None:
    """Replace each glitch by a straight line, and mark it unseen.

    A glitch is up to `longest` rows between two `jumps` beyond `least`, of which the second mostly undoes the first.
    """
    rows, n_vectors, resumed = vectors(features, WIDTH), features.shape[1] // WIDTH, 0
    for before in range(len(jumps)):
        if before < resumed or jumps[before] <= least:
            continue
        for after in range(before + 2, min(before + longest + 1, len(jumps)) + 1):
            smaller = min(jumps[before], jumps[after - 1])
            if smaller > least and _distance(rows, n_vectors, before, after) < 0.7 * smaller:
                for t in range(before + 1, after):
                    seen[t], share = 0.0, (t - before) / (after - before)
                    for k in range(n_vectors):
                        rows[t, k] = fma(rows[after, k] - rows[before, k], share, rows[before, k])
                resumed = after
                break


@kernel
def measure_jitter(features: FloatArray, seen: FloatArray, stride: int, out: FloatArray) -> None:
    """Each feature's mean absolute second difference, over every `stride`-th of the rows that are seen."""
    rows, totals, count = vectors(features, WIDTH), vectors(out, WIDTH), 1e-9
    out[:] = 0
    for t in range(1, len(features) - 1, stride):
        count += seen[t]
        for k in range(len(out) // WIDTH):
            bend = rows[t + 1, k] + rows[t - 1, k] - rows[t, k] * 2.0
            totals[k] += maximum(bend, -bend) * seen[t]
    for k in range(len(out) // WIDTH):
        totals[k] = totals[k] / count


@kernel
def accumulate(values: FloatArray, weights: FloatArray) -> None:
    """Weight the columns, and add to each row all those before it. The first row is zeros."""
    rows = vectors(values, WIDTH)
    for t in range(1, len(values)):
        for k in range(len(weights) // WIDTH):
            rows[t, k] = fma(rows[t, k], vectors(weights, WIDTH)[k], rows[t - 1, k])


@kernel
def measure_joints(points: FloatArray, joints: IntArray, cosines: FloatArray) -> None:
    """The (T, J) cosines at the (J, 3) joints of (T, K, D) points; NaN where a limb has no length."""
    for t in range(len(points)):
        for j in range(len(joints)):
            product = upper = lower = 0.0
            for axis in range(points.shape[2]):
                middle = points[t, joints[j, 1], axis]
                a, b = points[t, joints[j, 0], axis] - middle, points[t, joints[j, 2], axis] - middle
                product, upper, lower = product + a * b, upper + a * a, lower + b * b
            cosine = product / math.sqrt(upper * lower)
            cosines[t, j] = math.copysign(1.0, cosine) if abs(cosine) > 1 else cosine
