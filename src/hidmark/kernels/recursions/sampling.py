"""Drawing from the rows of a table of probabilities, held in compressed sparse row form."""

import math

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline, kernel


@inline
def _draw(offsets: IntArray, running: FloatArray, row: int, uniform: float) -> int:
    """Bisect for the entry of `row` that `uniform` falls in. `running` is the cumulative sum within each row."""
    low, high = offsets[row], offsets[row + 1] - 1
    target = uniform * running[high]
    while low < high:
        middle = (low + high) // 2
        if running[middle] > target:
            high = middle
        else:
            low = middle + 1
    return low


@kernel
def _draw_each(offsets: IntArray, running: FloatArray, rows: IntArray, uniforms: FloatArray, out: IntArray) -> None:
    """For each of `rows`, draw the position of one of its entries."""
    for t in range(len(rows)):
        out[t] = _draw(offsets, running, rows[t], uniforms[t]) - offsets[rows[t]]


def draw_from_rows(probs: FloatArray, rows: AnyArray, rng: np.random.Generator) -> IntArray:
    """For each of `rows`, draw a column from that row of the dense table `probs`."""
    rows, out = np.arange(len(probs))[rows], np.empty(len(rows), np.int64)
    offsets = np.arange(len(probs) + 1) * probs.shape[1]
    _draw_each(offsets, probs.cumsum(axis=1).ravel(), rows, rng.random(len(rows)), out)
    return out


@kernel
def walk(
    offsets: IntArray, targets: IntArray, running: FloatArray, state: int, uniforms: FloatArray, out: IntArray
) -> int:
    """Walk on from `state` until `out` is full or a negative target ends the walk. Return the steps taken."""
    for t in range(len(out)):
        state = targets[_draw(offsets, running, state, uniforms[t])]
        if state < 0:
            return t
        out[t] = state
    return len(out)


@kernel
def walk_by_row(
    sources: IntArray, targets: IntArray, log_weights: FloatArray, state: int, uniforms: FloatArray, out: IntArray
) -> None:
    """Walk on from `state`, by (arcs, rows) probabilities, into the rows of `out` that hold -1. The others are set."""
    for t in range(len(out)):
        left = uniforms[t] if out[t] < 0 else -1.0
        for arc in range(len(sources)):
            if left >= 0 and sources[arc] == state and log_weights[arc, t] > -math.inf:
                out[t], left = targets[arc], left - math.exp(log_weights[arc, t])
        state = out[t]


@kernel
def running_totals(offsets: IntArray, weights: FloatArray) -> None:
    """Replace `weights` by their cumulative sums within each row."""
    for row in range(len(offsets) - 1):
        for entry in range(offsets[row] + 1, offsets[row + 1]):
            weights[entry] += weights[entry - 1]
