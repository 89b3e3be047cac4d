"""The Kalman filter and smoother, in square-root form, with an exact diffuse start.

Each step leaves a relation between its state and the one before (see `kalman_steps`). The smoother runs these
backwards, so it inverts nothing and subtracts no covariances.

Covariances depend only on the matrices and on which cells are missing. Once they stop changing, steps update the mean
alone.
"""

import math

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.kalman_factors import (
    NO,
    WIDTH,
    ZERO,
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
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series, new_window, time_passes
from hidmark.kernels.recursions.kalman_steps import (
    Estimates,
    Plain,
    Tape,
    condition,
    copy_cells,
    load_motion,
    load_sensor,
    load_state,
    packed_at,
    predict_factor,
    predict_mean,
    save_state,
    scratch,
    update_mean,
    write_prediction,
    write_record,
)
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors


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


@kernel
def forward(parts: Plain, offsets: IntArray, starts: FloatArray, resumes: bool) -> None:
    """Filter each sequence. With a tape, whose rows count from `offsets[0]`, covariances are left to the smoother.

    `starts` has a packed state for each sequence, or one for all. It is the state at the first row; or, if the filter
    `resumes`, at the row before.
    """
    matrices, series, out, tape = Matrices(*parts[0]), Series(*parts[1]), Estimates(*parts[2]), Tape(*parts[3])
    n, d = starts.shape[3], series.values.shape[2]
    (system, work), window = scratch(n, d, 2 * n + d), new_window(matrices, n)
    smooths, predicts = len(tape.places) > 0, len(out.predictions) > 0
    blocks, y, tidy = vector_count(d + n + n * smooths), scalars(series.values), matrices.noiseless
    state, covariances = at(scalars(work.mean), 0, d), restride(scalars(out.covariances), n * n)
    first, writes, timed = offsets[0], len(out.covariances) > 0 and not smooths, len(series.gaps) > 0
    sensor_varies = matrices.observation.shape[1] > 1 or matrices.errors.shape[1] > 1
    varies = sensor_varies or matrices.dynamics.shape[1] > 1 or matrices.noise.shape[1] > 1
    place = end = shocks = ZERO
    for sequence in range(len(offsets) - 1):
        load_state(packed_at(starts, sequence if len(starts) > 1 else 0, 0), work, n, d)
        settled, constant, total, spread, possible = False, 0.0, 0.0, 0.0, offsets[sequence]
        for t in range(offsets[sequence], offsets[sequence + 1]):
            row, moves = at(y, t, 0), (resumes or t > offsets[sequence]) and time_passes(series, t)
            if t == first or varies or (timed and scalars(series.gaps)[t] != scalars(series.gaps)[t - 1]):
                if t == first or sensor_varies:
                    load_sensor(system, matrices, series, ZERO, t)
                shocks, settled = load_motion(system, matrices, series, window, ZERO, t), False
            predict_mean(system, work, series, ZERO, t, moves, blocks)
            if settled and _same_cells_missing(y, t, d):
                copy_cells(at(covariances, t - 1, 0), at(covariances, t, 0), n * n * writes)
            else:
                was_diffuse = _any_diffuse(work, d, d + n)
                finite, diffuse = predict_factor(system, work, moves, shocks, blocks, tidy)
                if predicts:
                    write_prediction(system, work, finite, diffuse, out.predictions, t, ZERO, 1.0)
                finite, diffuse, constant = condition(
                    system, work, row, finite, diffuse, blocks, matrices.correlated, tidy
                )
                settled = adopt_factor(work, n, d) and moves and not (was_diffuse or predicts)
                if writes:
                    write_covariance(work, work.factor, n, d, at(covariances, t, 0))
                if smooths:
                    place = end
                    end += write_record(work, n, d, finite, diffuse, at(scalars(tape.records), 0, end))
            distance, own_spread = update_mean(work, row, d, blocks, out.innovations, t, ZERO)
            total, spread = total + (constant - 0.5 * distance), spread + own_spread
            possible += total > -math.inf
            copy_cells(state, at(scalars(out.means), t, 0), n if len(out.means) else 0)
            if smooths:
                scalars(tape.places)[t - first] = place
                copy_cells(at(state, 0, n), at(scalars(tape.shifts), t - first, 0), n)
        out.scores[sequence, 0], out.scores[sequence, 1], out.scores[sequence, 2] = total, spread, possible
        copy_cells(at(scalars(work.is_diffuse), 0, d), at(scalars(tape.ends), sequence, 0), n * smooths)
        if len(out.ends):
            save_state(work, packed_at(out.ends, sequence, 0), n, d)


@inline
def _step_back(work: Work, record: Pointer, n: int) -> bool:
    """Turn the factor of z's smoothed covariance into that of the previous z. Return whether it has settled."""
    columns, blocks, was_diffuse = restride(at(record, 0, 2), n), vector_count(n), _any_diffuse(work, 0, n)
    zeros = restride(column(work.zeros, 0, 0), 0)
    finite, diffuse = map_factor(work, n, ZERO, column(columns, n, 0), zeros, blocks, NO)
    for k in range(int(record[0] + record[1])):
        is_diffuse = k >= record[0]
        target = column(work.diffuse, diffuse, 0) if is_diffuse else column(work.finite, finite, 0)
        copy_column(column(columns, 2 * n + k, 0), target, blocks)
        diffuse += is_diffuse
        finite += not is_diffuse
    for row in range(n):
        finite, diffuse = eliminate(work, finite, diffuse, row, blocks, NO)
    return adopt_factor(work, n, ZERO) and not was_diffuse and record[1] == 0


@inline
def _start_back(work: Work, tape: Tape, sequence: int, n: int) -> None:
    """Nothing follows the last step, so its z is still standard normal."""
    for k in range(n):
        scalars(work.mean)[k] = 0.0
        scalars(work.is_diffuse)[k] = scalars(tape.ends)[sequence, k]
        for i in range(n):
            scalars(work.factor)[k, i] = i == k


@kernel
def backward(tape: Tape, offsets: IntArray, d: int, means: FloatArray, covariances: FloatArray) -> None:
    """Turn filtered `means` into smoothed ones, and write the smoothed `covariances`. Rows count as on the tape."""
    n = means.shape[1]
    _, work = scratch(n, ZERO, 3 * n + d)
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
                copy_cells(at(out, t + 1, 0), at(out, t, 0), n * n)
                continue
            for k in range(n):
                weights, tidy = at(scalars(work.factor), k, 0), scalars(work.is_diffuse)[k] > 0
                multiply(column(work.finite, k, 0), zeros, factor, weights, (k, n), blocks, tidy)
            write_covariance(work, work.finite, n, ZERO, at(out, t, 0))
