"""k-means, for starting values."""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, scalars, vectors
from hidmark.kernels.simd.vector import fma, minimum, splat, sum_lanes, where

_ROUNDS = 6
#: The points are standardised, and centres whose squared moves add up to less than this have settled.
_SETTLED = 1e-2
_WIDTH = 16


def standardize(x: FloatArray) -> FloatArray:
    """(rows, D) values as (D, rows) points with mean 0 and variance 1 in each coordinate. NaN becomes 0."""
    points = np.array(x.T, dtype=np.float64, order="C")
    missing = np.isnan(points)
    has_missing = missing.any()
    counts = np.maximum((~missing).sum(axis=1, keepdims=True), 1) if has_missing else len(x)
    # The second round removes the rounding error of the first, which matters under a large offset.
    for is_last in (False, False, True):
        if has_missing:
            points[missing] = 0.0
        if not is_last:
            points -= points.sum(axis=1, keepdims=True) / counts
    spread = np.sqrt(np.einsum("ij,ij->i", points, points)[:, None] / counts)
    points *= 1 / np.where(spread > 0, spread, 1.0)
    return points


def k_means(points: FloatArray, k: int, rng: np.random.Generator, rows: IntArray | int) -> IntArray:
    """Label each of the (D, rows) points, a multiple of 16 of them.

    The centres are learned from the `rows` with these numbers, or from this many of the first.
    """
    count, training = (rows, points) if isinstance(rows, int) else (len(rows), _taken(points, rows))
    centres, nearest = np.empty((k, len(points))), np.empty((2, max(points.shape[1], training.shape[1])))
    _k_means(training, count, rng.random(k), centres, nearest, points)
    return nearest[1, : points.shape[1]].astype(np.int64)


def _taken(points: FloatArray, rows: IntArray) -> FloatArray:
    return points.take(np.resize(rows, -(-len(rows) // _WIDTH) * _WIDTH), axis=1)


@inline
def _approach(points: FloatArray, centres: Pointer, first: int, last: int, nearest: Pointer) -> None:
    """Update each point's squared distance from its nearest centre, and that centre's number, for these centres."""
    x = vectors(points, _WIDTH)
    for chunk in range(points.shape[1] // _WIDTH):
        least, label = nearest[0, chunk] if first else splat(math.inf, _WIDTH), nearest[1, chunk]
        for centre in range(first, last):
            distance = splat(0.0, _WIDTH)
            for axis in range(len(points)):
                difference = x[axis, chunk] - centres[centre, axis]
                distance = fma(difference, difference, distance)
            # The margin sends ties to the first centre whatever the rounding, and so whatever the data's units.
            label = where(distance < least - 1e-6, centre, label)
            least = minimum(distance, least)
        nearest[0, chunk], nearest[1, chunk] = least, label


@inline
def _draw_far_point(nearest: Pointer, count: int, uniform: float) -> int:
    """With chances in proportion to the squared distances, among the first `count` points."""
    distances, totals = scalars(nearest), splat(0.0, _WIDTH)
    for row in range(count, -(-count // _WIDTH) * _WIDTH):
        distances[row] = 0.0
    for chunk in range(-(-count // _WIDTH)):
        totals += nearest[chunk]
    remaining, row = sum_lanes(totals) * uniform, 0
    while row + _WIDTH < count and remaining >= sum_lanes(nearest[row // _WIDTH]):
        remaining, row = remaining - sum_lanes(nearest[row // _WIDTH]), row + _WIDTH
    while row + 1 < count and remaining >= distances[row]:
        remaining, row = remaining - distances[row], row + 1
    return row


@inline
def _recentre(points: FloatArray, count: int, nearest: Pointer, k: int, centres: Pointer) -> float:
    """Move each centre to the mean of its points. Return the sum of the squared moves."""
    x, n_axes, moved = vectors(points, _WIDTH), len(points), 0.0
    for row in range(count, -(-count // _WIDTH) * _WIDTH):
        scalars(nearest)[1, row] = -1.0
    for centre in range(k):
        size = splat(0.0, _WIDTH)
        for chunk in range(-(-count // _WIDTH)):
            size += where(nearest[1, chunk] == centre, 1.0, 0.0)
        for axis in range(n_axes if sum_lanes(size) else 0):
            total = splat(0.0, _WIDTH)
            for chunk in range(-(-count // _WIDTH)):
                total += where(nearest[1, chunk] == centre, x[axis, chunk], 0.0)
            step = sum_lanes(total) / sum_lanes(size) - centres[centre, axis]
            centres[centre, axis] += step
            moved += step * step
    return moved


@kernel
def _k_means(
    training: FloatArray,
    count: int,
    uniforms: FloatArray,
    means: FloatArray,
    work: FloatArray,
    points: FloatArray,
) -> None:
    """Seed as k-means++ does, then take Lloyd's steps. Leave the labels of the `points` in `work[1]`."""
    k, centres, nearest = len(means), scalars(means), vectors(work, _WIDTH)
    for centre in range(k):
        uniform = scalars(uniforms)[centre]
        row = _draw_far_point(nearest, count, uniform) if centre else int(uniform * count)
        for axis in range(len(training)):
            centres[centre, axis] = scalars(training)[axis, row]
        _approach(training, centres, centre, centre + 1, nearest)
    for _ in range(_ROUNDS):
        if _recentre(training, count, nearest, k, centres) < _SETTLED:
            break
        _approach(training, centres, ZERO, k, nearest)
    _approach(points, centres, ZERO, k, nearest)
