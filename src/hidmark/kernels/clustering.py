"""k-means, for starting values."""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import scalars, vectors
from hidmark.kernels.simd.vector import fma, minimum, splat, where

_ROUNDS = 10


def standardize(x: FloatArray) -> FloatArray:
    """(rows, D) values as (D, rows) points with mean 0 and variance 1 in each coordinate. NaN becomes 0."""
    points = np.array(x.T, dtype=np.float64, order="C")
    missing = np.isnan(points)
    counts = np.maximum((~missing).sum(axis=1, keepdims=True), 1)
    # The second round removes the rounding error of the first, which matters under a large offset.
    for _ in range(2):
        points[missing] = 0.0
        points -= points.sum(axis=1, keepdims=True) / counts
    points[missing] = 0.0
    spread = np.sqrt((points**2).sum(axis=1, keepdims=True) / counts)
    return points / np.where(spread > 0, spread, 1.0)


def k_means(points: FloatArray, k: int, rng: np.random.Generator, rows: IntArray | None = None) -> IntArray:
    """Label each of the (D, rows) points, a multiple of 8 of them. The centres are learned from `rows`, or all."""
    training = points if rows is None else np.ascontiguousarray(points[:, np.resize(rows, -(-len(rows) // 8) * 8)])
    centres, totals = np.zeros((k, len(points))), np.zeros((k, len(points) + 1))
    _learn_centres(
        training, rng.random(k), centres, totals, np.empty(training.shape[1]), np.empty(training.shape[1], int)
    )
    labels = np.empty(points.shape[1], np.int64)
    _assign(points, centres, k, np.empty(len(labels)), labels)
    return labels


@kernel
def _assign(points: FloatArray, centres: FloatArray, k: int, distances: FloatArray, labels: IntArray) -> None:
    """Find the nearest of the first k centres to each point."""
    x = vectors(points, 8)
    for chunk in range(points.shape[1] // 8):
        nearest, label = splat(np.inf, 8), splat(0, 8)
        for centre in range(k):
            distance = splat(0.0, 8)
            for axis in range(len(points)):
                difference = x[axis, chunk] - scalars(centres)[centre, axis]
                distance = fma(difference, difference, distance)
            # The margin sends ties to the first centre whatever the rounding, and so whatever the data's units.
            label = where(distance < nearest - 1e-6, centre, label)
            nearest = minimum(distance, nearest)
        vectors(distances, 8)[chunk], vectors(labels, 8)[chunk] = nearest, label


@inline
def _draw_far_point(distances: FloatArray, uniform: float) -> int:
    total = 0.0
    for row in range(len(distances)):
        total += distances[row]
    remaining = total * uniform
    for row in range(len(distances)):
        remaining -= distances[row]
        if remaining < 0:
            return row
    return int(uniform * len(distances))


@kernel
def _learn_centres(
    points: FloatArray,
    uniforms: FloatArray,
    centres: FloatArray,
    totals: FloatArray,
    distances: FloatArray,
    labels: IntArray,
) -> None:
    """Seed as k-means++ does, then take Lloyd's steps."""
    k, n_axes = centres.shape
    x, sums = scalars(points), scalars(totals)
    for centre in range(k):
        row = _draw_far_point(distances, uniforms[centre]) if centre else int(uniforms[0] * len(distances))
        for axis in range(n_axes):
            centres[centre, axis] = x[axis, row]
        _assign(points, centres, centre + 1, distances, labels)
    for _ in range(_ROUNDS):
        for cell in range(totals.size):
            sums[cell] = 0.0
        for row in range(len(labels)):
            sums[labels[row], n_axes] += 1.0
            for axis in range(n_axes):
                sums[labels[row], axis] += x[axis, row]
        for centre in range(k):
            for axis in range(n_axes if sums[centre, n_axes] else 0):
                centres[centre, axis] = sums[centre, axis] / sums[centre, n_axes]
        _assign(points, centres, k, distances, labels)
