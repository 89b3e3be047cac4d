"""The Kalman filter and smoother, in square-root form, with an exact diffuse start.

The filtered state is `mean + factor @ z`, with z standard normal. A step writes the rows [observation; state;
previous z] as columns (see `kalman_factors`), and eliminates the observed cells and then the state. What that leaves
in the last rows is `previous z = shift + B @ z + C @ noise`. The smoother runs this relation backwards, so it inverts
nothing and subtracts no covariances.

Covariances depend only on which cells are missing. Once they stop changing, steps update the mean alone.
"""

import math
from typing import NamedTuple

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.kalman_factors import (
    WIDTH,
    Work,
    adopt_factor,
    column,
    combine,
    copy_column,
    eliminate,
    map_factor,
    multiply,
    vector_count,
    write_covariance,
)
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import fma

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# A cell that the model fixes exactly may miss its value by this share.
_MISMATCH = 1e-9


class System(NamedTuple):
    """A model as padded columns over the rows [observation; state; previous z]."""

    stay: FloatArray  # [H; I; 0]
    move: FloatArray  # [H F; F; 0]
    noise: FloatArray  # [H; I; 0] times a square root of Q
    errors: FloatArray  # the triangular square root of R
    units: FloatArray  # [0; 0; I]
    correlated: bool  # whether R has entries off its diagonal
    noiseless: bool  # whether R is singular


class Tape(NamedTuple):
    """What the smoother needs. A record is: C's counts of finite and diffuse columns, then the factor, B and C."""

    records: FloatArray
    places: IntArray  # where each step's record begins; steps with the same covariances share one
    shifts: FloatArray
    ends: FloatArray  # which columns of each sequence's last factor are diffuse


@inline
def _update_factor(system: System, work: Work, y: Pointer, moves: bool, blocks: int) -> tuple[int, int, float]:
    """Predict and update the covariance. Return the counts of C's columns, and the log-density at the mean."""
    n, d, tidy = len(system.stay), len(system.errors), system.noiseless
    matrix = column(system.move, 0, 0) if moves else column(system.stay, 0, 0)
    finite, diffuse = map_factor(work, n, d, matrix, column(system.units, 0, 0), blocks, tidy)
    for k in range(len(system.noise) if moves else 0):
        copy_column(column(system.noise, k, 0), column(work.finite, finite, 0), blocks)
        finite += 1
    constant, product = 0.0, 1.0
    for row in range(d + n):
        seen = row < d and y[row] == y[row]
        if seen or (row < d and system.correlated):
            copy_column(column(system.errors, row, 0), column(work.finite, finite, 0), blocks)
            finite += 1
        if seen or row >= d:
            finite, diffuse = eliminate(work, finite, diffuse, row, blocks, tidy)
            constant += 0.0 * scalars(work.norms)[row]  # NaN, if a variance has overflowed
        if seen and scalars(work.norms)[row] != 0:
            constant -= _LOG_ROOT_TWO_PI
            product *= scalars(work.norms)[row]
            if not 1e-100 < product < 1e100:
                constant, product = constant - math.log(product), 1.0
    return finite, diffuse, constant - math.log(product)


@inline
def _update_mean(work: Work, y: Pointer, d: int, blocks: int) -> tuple[float, float]:
    """Move the predicted mean to the cells seen. Return their squared distance, and the diffuse log-determinant."""
    mean, distance, spread = column(work.mean, 0, 0), 0.0, 0.0
    for row in range(d):
        if y[row] != y[row]:
            continue
        norm, expected = scalars(work.norms)[row], scalars(work.mean)[row]
        if norm == 0:
            distance += math.inf if abs(y[row] - expected) > _MISMATCH * (abs(y[row]) + abs(expected)) else 0.0
            continue
        surprise = (y[row] - expected) * (1 / norm)
        for b in range(row // WIDTH, blocks):
            mean[b] = fma(column(work.pivots, row, 0)[b], surprise, mean[b])
        if scalars(work.is_diffuse)[row]:
            spread += math.log(norm)
        else:
            distance += surprise * surprise
    return distance, spread


@inline
def _record(work: Work, n: int, d: int, finite: int, diffuse: int, out: Pointer) -> int:
    """Write a record, and return its length. Each column's padding is overwritten by the next column."""
    out[0], out[1] = finite, diffuse
    blocks, columns = vector_count(n), restride(at(out, 0, 2), n)
    for k in range(n):
        copy_column(column(work.factor, k, 0), column(columns, k, 0), blocks)
    for k in range(n):
        copy_column(column(work.pivots, d + k, d + n), column(columns, n + k, 0), blocks)
    for k in range(finite + diffuse):
        source = column(work.finite, k, d + n) if k < finite else column(work.diffuse, k - finite, d + n)
        copy_column(source, column(columns, 2 * n + k, 0), blocks)
    return 2 + n * (2 * n + finite + diffuse)


@inline
def _same_cells_missing(y: Pointer, t: int, d: int) -> bool:
    same = True
    for row in range(d):
        same &= (y[t, row] == y[t, row]) == (y[t - 1, row] == y[t - 1, row])
    return same


@inline
def _any_diffuse(work: Work, first: int, stop: int) -> bool:
    found = False
    for row in range(first, stop):
        found |= scalars(work.is_diffuse)[row] > 0
    return found


@inline
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def _load_state(state: FloatArray, work: Work, n: int, d: int) -> None:
    for k in range(n):
        _copy(at(scalars(state), k, 0), at(scalars(work.factor), k, 0), n)
    _copy(at(scalars(state), n, 0), at(scalars(work.mean), 0, d), n)
    _copy(at(scalars(state), n + 1, 0), at(scalars(work.is_diffuse), 0, d), n)


@kernel
def forward(
    system: System,
    work: Work,
    y: FloatArray,
    drift: FloatArray,
    offsets: IntArray,
    start: FloatArray,
    resumes: bool,
    scores: FloatArray,
    means: FloatArray,
    covariances: FloatArray,
    tape: Tape,
) -> None:
    """Filter each sequence. `drift`, `means`, `covariances` and the tape's places are left out if they are empty.

    `start` has the factor's n columns, the mean, and which columns are diffuse. It is the state at the first row; or,
    if the filter `resumes`, at the row before. Each row of `scores` gets the log-likelihood, the diffuse
    log-determinant that has been taken from it, and the row at which it stopped being finite.
    """
    n, d, smooths = len(system.stay), len(system.errors), len(tape.places) > 0
    blocks = vector_count(d + n + n * smooths)
    mean, state, zeros = column(work.mean, 0, 0), at(scalars(work.mean), 0, d), column(work.zeros, 0, 0)
    spare, out = column(work.square, 0, 0), restride(scalars(covariances), n * n)
    place = end = 0
    for sequence in range(len(offsets) - 1):
        _load_state(start, work, n, d)
        settled, constant, total, spread, possible = False, 0.0, 0.0, 0.0, offsets[sequence]
        for t in range(offsets[sequence], offsets[sequence + 1]):
            row, moves = at(scalars(y), t, 0), resumes or t > offsets[sequence]
            if settled and _same_cells_missing(scalars(y), t, d):
                _copy(at(out, t - 1, 0), at(out, t, 0), n * n if len(covariances) else 0)
            else:
                was_diffuse = _any_diffuse(work, d, d + n)
                finite, diffuse, constant = _update_factor(system, work, row, moves, blocks)
                settled = adopt_factor(work, n, d) and moves and not was_diffuse
                if len(covariances):
                    write_covariance(work, work.factor, n, d, at(out, t, 0))
                if smooths:
                    place, end = end, end + _record(work, n, d, finite, diffuse, at(scalars(tape.records), 0, end))
            matrix = column(system.move, 0, 0) if moves else column(system.stay, 0, 0)
            combine(spare, zeros, matrix, state, (0, n), blocks)
            pushes = n if moves and len(drift) else 0
            combine(mean, spare, column(system.stay, 0, 0), at(scalars(drift), t, 0), (0, pushes), blocks)
            distance, own_spread = _update_mean(work, row, d, blocks)
            total, spread = total + (constant - 0.5 * distance), spread + own_spread
            possible += total > -math.inf
            _copy(state, at(scalars(means), t, 0), n if len(means) else 0)
            if smooths:
                scalars(tape.places)[t] = place
                _copy(at(state, 0, n), at(scalars(tape.shifts), t, 0), n)
        scores[sequence, 0], scores[sequence, 1], scores[sequence, 2] = total, spread, possible
        _copy(at(scalars(work.is_diffuse), 0, d), at(scalars(tape.ends), sequence, 0), n if smooths else 0)


@inline
def _step_back(work: Work, record: Pointer, n: int) -> bool:
    """Turn the factor of z's smoothed covariance into that of the previous z. Return whether it has settled."""
    columns, blocks, was_diffuse = restride(at(record, 0, 2), n), vector_count(n), _any_diffuse(work, 0, n)
    zeros = restride(column(work.zeros, 0, 0), 0)
    finite, diffuse = map_factor(work, n, 0, column(columns, n, 0), zeros, blocks, False)
    for k in range(int(record[0] + record[1])):
        is_diffuse = k >= record[0]
        target = column(work.diffuse, diffuse, 0) if is_diffuse else column(work.finite, finite, 0)
        copy_column(column(columns, 2 * n + k, 0), target, blocks)
        diffuse += is_diffuse
        finite += not is_diffuse
    for row in range(n):
        finite, diffuse = eliminate(work, finite, diffuse, row, blocks, False)
    return adopt_factor(work, n, 0) and not was_diffuse and record[1] == 0


@kernel
def backward(work: Work, tape: Tape, offsets: IntArray, means: FloatArray, covariances: FloatArray) -> None:
    """Turn filtered `means` into smoothed ones, and write the smoothed `covariances`."""
    n = means.shape[1]
    blocks, zeros, out = vector_count(n), column(work.zeros, 0, 0), restride(scalars(covariances), n * n)
    z, spare, places = scalars(work.mean), column(work.square, 0, 0), scalars(tape.places)
    for sequence in range(len(offsets) - 1):
        last, settled = offsets[sequence + 1] - 1, False
        _start_back(work, tape, sequence, n)
        for t in range(last, offsets[sequence] - 1, -1):
            factor = column(restride(at(scalars(tape.records), 0, places[t] + 2), n), 0, 0)
            unchanged = settled and places[t] == places[t + 1] == places[t + 2]
            if t < last:
                record = at(scalars(tape.records), 0, places[t + 1])
                if not (settled and places[t + 1] == places[t + 2]):
                    settled = _step_back(work, record, n)
                gain = column(restride(at(record, 0, 2), n), n, 0)
                combine(spare, column(tape.shifts, t + 1, 0), gain, z, (0, n), blocks)
                copy_column(spare, vectors(z, WIDTH), blocks)
            combine(spare, zeros, factor, z, (0, n), blocks)
            for i in range(n):
                scalars(means)[t, i] += scalars(work.square)[i]
            if unchanged:
                _copy(at(out, t + 1, 0), at(out, t, 0), n * n)
                continue
            for k in range(n):
                weights, tidy = at(scalars(work.factor), k, 0), scalars(work.is_diffuse)[k] > 0
                multiply(column(work.finite, k, 0), zeros, factor, weights, (k, n), blocks, tidy)
            write_covariance(work, work.finite, n, 0, at(out, t, 0))


@inline
def _start_back(work: Work, tape: Tape, sequence: int, n: int) -> None:
    """Nothing follows the last step, so its z is still standard normal."""
    for k in range(n):
        scalars(work.mean)[k] = 0.0
        scalars(work.is_diffuse)[k] = scalars(tape.ends)[sequence, k]
        for i in range(n):
            scalars(work.factor)[k, i] = i == k
