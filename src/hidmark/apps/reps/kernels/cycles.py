"""The cyclic model's emissions. They read a posture's velocity from the running `totals` of its features.

A step is `step` frames. The velocity at its middle is the mean posture in a window after, less that in one before.
`seen_totals` are the running sums of how far each frame counts. `work` has a row of zeros, which
gathers sums and is left clear, and then a row for each step's velocity, up to MOST_STEPS.
"""

import math

import numpy as np

from hidmark.apps.reps.kernels.postures import WIDTH, Singles, square_root
from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.elementary import log
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, vectors
from hidmark.kernels.simd.vector import convert, fma, maximum, minimum, splat, sum_lanes, where

#: The emissions are Student's t, so a wild pose says little: the exponent, and the squared scale as a constant plus
#: a share of the top speed's square. The speed may be off by the factor `_LEEWAY` at no cost.
_TAIL, _NOISE, _RELATIVE_NOISE, _LEEWAY = 3.0, 0.02, 0.06, 1.25
#: Nats for each phase in which nothing is seen. The tempo carries the count through a dropout, but not an absence.
_UNSEEN = 0.03
#: A direction is fitted to this many steps at most.
MOST_STEPS = 4000
_POWER_STEPS, _FRAMES_IN_CACHE = 6, 512


@inline
def _noise(speed: float) -> float:
    return _NOISE + _RELATIVE_NOISE * speed * speed


@inline
def _place(time: float, n_frames: int) -> tuple[int, float]:
    frame = min(int(time), n_frames - 1)
    return frame, time - frame


@inline
def _velocity(totals: FloatArray, seen_totals: FloatArray, step: float, row: int, out: Pointer) -> tuple[float, float]:
    """Write the velocity in one step. Return its squared length, and the share of its frames that are seen."""
    n_frames, middle, reach = len(totals) - 1, (row + 0.5) * step, max(2 * step, 1.5)
    first, last = max(middle - reach, 0.0), min(middle + reach, n_frames)
    (i, a), (j, b), (k, c) = _place(first, n_frames), _place(middle, n_frames), _place(last, n_frames)
    before, after = 1 / (middle - first), 1 / (last - middle)
    rows, squares = vectors(totals, WIDTH), splat(0.0, WIDTH)
    for f in range(totals.shape[1] // WIDTH):
        low = fma(rows[i + 1, f] - rows[i, f], a, rows[i, f])
        here = fma(rows[j + 1, f] - rows[j, f], b, rows[j, f])
        high = fma(rows[k + 1, f] - rows[k, f], c, rows[k, f])
        velocity = (high - here) * after - (here - low) * before
        squares, out[f] = fma(velocity, velocity, squares), convert(velocity, np.float32)
    return sum_lanes(squares), (seen_totals[k + 1] - seen_totals[i]) / (k + 1 - i)


@inline
def _dot(a: Pointer, b: Pointer, n_vectors: int) -> float:
    total = a[0] * b[0]
    for f in range(1, n_vectors):
        total = fma(a[f], b[f], total)
    return sum_lanes(total)


@inline
def _add(total: Pointer, row: Pointer, weight: float, n_vectors: int) -> None:
    for f in range(n_vectors):
        total[f] = fma(row[f], weight, total[f])


@inline
def _normalize(total: Pointer, n_vectors: int, out: Pointer) -> float:
    """Write the unit vector, unless `total` is 0. Return its length, and clear it."""
    length = math.sqrt(_dot(total, total, n_vectors))
    for f in range(n_vectors):
        out[f] = total[f] / length if length > 0 else out[f]
        total[f] = splat(np.float32(0), WIDTH)
    return length


@inline
def _stride(n_steps: int) -> int:
    """Neighbouring steps say the same. An odd stride is unlikely to keep step with the movement."""
    return 2 * n_steps // MOST_STEPS | 1


@kernel
def first_guess(totals: FloatArray, seen_totals: FloatArray, step: float, direction: Singles, work: Singles) -> float:
    """Write the velocities' first principal component, in which no step counts for more than 1, to `direction`.

    Return the top speed, or 0 if nothing moves. The power iteration starts from each feature's spread.
    """
    n_steps, n_vectors = int((len(totals) - 1) / step), len(direction) // WIDTH
    stride = _stride(n_steps)
    weights = np.empty(-(-n_steps // stride))
    total, sample, unit = vectors(work, WIDTH), at(vectors(work, WIDTH), 1, 0), vectors(direction, WIDTH)
    direction[:] = 0
    for row in range(len(weights)):
        square, seen = _velocity(totals, seen_totals, step, row * stride, at(sample, row, 0))
        weights[row] = seen / (square + _NOISE)
        for f in range(n_vectors):
            unit[f] = fma(sample[row, f] * sample[row, f], weights[row], unit[f])
    for f in range(n_vectors):
        unit[f] = square_root(unit[f])
    for _ in range(_POWER_STEPS):
        for row in range(len(weights)):
            _add(total, at(sample, row, 0), weights[row] * _dot(at(sample, row, 0), unit, n_vectors), n_vectors)
        if _normalize(total, n_vectors, unit) < 1e-12:
            return 0.0
    # The top speed is a geometric mean, over the steps that lie most nearly along the direction.
    logs = emphasis = 0.0
    for row in range(len(weights)):
        along = abs(_dot(at(sample, row, 0), unit, n_vectors)) + 1e-9
        weight = (weights[row] * along * along) ** 2
        logs, emphasis = logs + weight * math.log(along), emphasis + weight
    return 1.1 * math.exp(logs / emphasis)


@kernel
def refit(
    totals: FloatArray,
    seen_totals: FloatArray,
    step: float,
    shares: FloatArray,
    speed: float,
    direction: Singles,
    work: Singles,
) -> float:
    """Refit `direction` and return the top speed, by the weighted least squares of Student's t.

    Each step is expected to go at its one of `shares` of that speed.
    """
    n_vectors = len(direction) // WIDTH
    total, velocity, unit = vectors(work, WIDTH), at(vectors(work, WIDTH), 1, 0), vectors(direction, WIDTH)
    noise, norm = _noise(speed), 0.0
    for row in range(0, len(shares), _stride(len(shares))):
        if shares[row]:
            square, seen = _velocity(totals, seen_totals, step, row, velocity)
            mean = speed * shares[row]
            weight = shares[row] * seen / (square + mean * (mean - 2 * _dot(velocity, unit, n_vectors)) + noise)
            _add(total, velocity, weight, n_vectors)
            norm += weight * shares[row]
    length = _normalize(total, n_vectors, unit)
    return length / norm if length else speed


@kernel
def log_ratios(
    totals: FloatArray,
    seen_totals: FloatArray,
    steps: FloatArray,
    speeds: FloatArray,
    directions: Singles,
    shares: FloatArray,
    offsets: IntArray,
    work: Singles,
    out: FloatArray,
) -> None:
    """The log densities of velocities at WIDTH `shares` of each period's top speed, over that of one with mean 0.

    Each period's steps are the rows of `out` from its one of `offsets`. All take a block of frames in turn.
    """
    n_vectors, n_blocks = directions.shape[1] // WIDTH, len(totals) // _FRAMES_IN_CACHE + 1
    velocity, ratios, seen = at(vectors(work, WIDTH), 1, 0), vectors(out, WIDTH), np.empty(len(out))
    for block in range(n_blocks):
        for period in range(len(steps)):
            mean, unit = vectors(shares, WIDTH)[0] * speeds[period], at(vectors(directions, WIDTH), period, 0)
            lowest, highest = minimum(mean / _LEEWAY, mean * _LEEWAY), maximum(mean / _LEEWAY, mean * _LEEWAY)
            first, n_steps = offsets[period], offsets[period + 1] - offsets[period]
            rows = range(first + n_steps * block // n_blocks, first + n_steps * (block + 1) // n_blocks)
            for row in rows:
                square, seen[row] = _velocity(totals, seen_totals, steps[period], row - first, velocity)
                along = float(_dot(velocity, unit, n_vectors))
                nearest = minimum(maximum(lowest, along), highest)
                ratios[row, 0] = nearest * (nearest - 2 * along) * (1 / (square + _noise(speeds[period]))) + 1.0
            # In a loop of their own, the processor overlaps several rows' logarithms.
            blind = where(mean == 0.0, 0.0, -_UNSEEN)
            for row in rows:
                ratios[row, 0] = log(ratios[row, 0]) * (-_TAIL * seen[row]) if seen[row] else blind


@kernel
def count_turns(path: IntArray, n_phases: int) -> int:
    """How often a path changes from one half of the ring to the other. Later states are not on the ring."""
    turns, half = -1, -1
    for state in path:
        if state < n_phases and 2 * state // n_phases != half:
            turns, half = turns + 1, 2 * state // n_phases
    return max(turns, 0)
