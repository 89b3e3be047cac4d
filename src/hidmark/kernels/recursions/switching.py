"""Interacting multiple models (Blom and Bar-Shalom, 1988), in square-root form, and a smoother for them.

The filter keeps one normal for each mode. Before each step it mixes them, by the chance of each having come before.

The smoother goes back from each mode's smoothed normal at the next row. At 2n points of that normal, it asks which
mode the state came from, and from where in it. This is expectation correction (Barber, 2006), with cubature in place
of the mean alone, which would favour the narrower modes. With one mode, it is the Rauch-Tung-Striebel smoother.
"""

import math
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.kalman_factors import (
    NO,
    WIDTH,
    YES,
    ZERO,
    Work,
    adopt_factor,
    column,
    copy_column,
    eliminate,
    vector_count,
    write_covariance,
)
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series, new_window, time_passes
from hidmark.kernels.recursions.kalman_steps import (
    Estimates,
    System,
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
)
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, scalars
from hidmark.kernels.simd.vector import fma


@inline
def _normalize(logs: Pointer, count: int) -> float:
    """Turn logarithms into shares that sum to 1, and return the log of their sum."""
    largest, total = -math.inf, 0.0
    for k in range(count):
        largest = logs[k] if logs[k] > largest or logs[k] != logs[k] else largest
    for k in range(count):
        logs[k] = math.exp(logs[k] - largest) if largest > -math.inf else 1.0
        total += logs[k]
    for k in range(count):
        logs[k] /= total
    return largest + math.log(total)


@inline
def _triangularise(work: Work, count: int, n: int) -> None:
    """Turn `count` columns into the n of `work.factor`."""
    for row in range(n):
        count, _ = eliminate(work, count, ZERO, row, vector_count(n), NO)
    adopt_factor(work, n, ZERO)


@inline
def _merge(work: Work, states: FloatArray, index: int, shares: Pointer, d: int) -> None:
    """Load the normal that has the mean and covariance of a mixture of the modes."""
    n, mean, columns, count = states.shape[3], at(scalars(work.mean), 0, d), scalars(work.finite), ZERO
    for i in range(n):
        mean[i] = 0.0
        for mode in range(states.shape[1]):
            mean[i] += shares[mode] * packed_at(states, index, mode)[n, i]
    for mode in range(states.shape[1]):
        packed, root = packed_at(states, index, mode), math.sqrt(shares[mode])
        for i in range(n):
            for k in range(n):
                columns[count + k, i] = root * packed[k, i]
            columns[count + n, i] = root * (packed[n, i] - mean[i])
        count += n + 1
    _triangularise(work, count, n)


@inline
def _summarize(work: Work, states: FloatArray, index: int, out: Estimates, t: int, d: int) -> None:
    """Write row t's mean and covariance, given its probabilities."""
    n = states.shape[3]
    _merge(work, states, index, at(scalars(out.probs), t, 0), d)
    copy_cells(at(scalars(work.mean), 0, d), at(scalars(out.means), t, 0), n)
    write_covariance(work, work.factor, n, ZERO, at(scalars(out.covariances), t * n, 0))


@inline
def _values_at(series: Series, mode: int, t: int) -> Pointer:
    return at(scalars(series.values), (mode if len(series.values) > 1 else 0) * series.values.shape[1] + t, 0)


@kernel
def forward(
    matrices: Matrices,
    log_transitions: FloatArray,
    series: Series,
    offsets: IntArray,
    starts: FloatArray,
    resumes: bool,
    out: Estimates,
    history: FloatArray,
) -> None:
    """As the Kalman filter's. `history` has room for two rows' packed states; to smooth, for two more than all."""
    modes, n, d, shares = starts.shape[1], starts.shape[3], series.values.shape[2], np.empty(starts.shape[1])
    (system, work), window = scratch(n, d, max(2 * n + d, modes * (n + 1))), new_window(matrices, n)
    blocks, size, tidy = vector_count(d + n), modes * (n + 3) * n, matrices.noiseless
    for sequence in range(len(offsets) - 1):
        total, possible = 0.0, offsets[sequence]
        before, now = len(history) - 1, len(history) - 1
        copy_cells(packed_at(starts, sequence if len(starts) > 1 else 0, 0), packed_at(history, now, 0), size)
        for t in range(offsets[sequence], offsets[sequence + 1]):
            moves, before, now = (
                (resumes or t > offsets[sequence]) and time_passes(series, t),
                now,
                t - offsets[0] if len(history) > 2 else (now + 1) % 2,
            )
            for mode in range(modes):
                for j in range(modes):
                    stays = 0.0 if j == mode else -math.inf
                    shares[j] = packed_at(history, before, j)[n + 2, 0] + (log_transitions[j, mode] if moves else stays)
                log_prob, y = _normalize(scalars(shares), modes), _values_at(series, mode, t)
                _merge(work, history, before, scalars(shares), d)
                load_sensor(system, matrices, series, mode, t)
                shocks = load_motion(system, matrices, series, window, mode, t)
                predict_mean(system, work, series, mode, t, moves, blocks)
                finite, diffuse = predict_factor(system, work, moves, shocks, blocks, tidy)
                if len(out.predictions):
                    write_prediction(system, work, finite, diffuse, out.predictions, t, mode, math.exp(log_prob))
                _, _, constant = condition(system, work, y, finite, diffuse, blocks, matrices.correlated, tidy)
                adopt_factor(work, n, d)
                for cell in range(d if len(out.innovations) else 0):
                    packed_at(out.innovations, t, mode)[0, cell] = log_prob
                log_prob += constant - 0.5 * update_mean(work, y, d, blocks, out.innovations, t, mode)[0]
                save_state(work, packed_at(history, now, mode), n, d)
                packed_at(history, now, mode)[n + 2, 0] = log_prob
            for mode in range(modes):
                shares[mode] = packed_at(history, now, mode)[n + 2, 0]
            gain = _normalize(scalars(shares), modes)
            for mode in range(modes):
                packed_at(history, now, mode)[n + 2, 0] -= gain if gain > -math.inf else 0.0
            total += gain
            possible += total > -math.inf
            if len(out.means) and len(history) == 2:
                copy_cells(scalars(shares), at(scalars(out.probs), t, 0), modes)
                _summarize(work, history, now, out, t, d)
        out.scores[sequence, 0], out.scores[sequence, 1], out.scores[sequence, 2] = total, 0.0, possible
        if len(out.ends):
            copy_cells(packed_at(history, now, 0), packed_at(out.ends, sequence, 0), size)


class Origins(NamedTuple):
    """Where the next row's points came from. A pair of modes has the index `earlier * modes + later`."""

    states: FloatArray  # (pairs, 2n, n) the mean of this row's state, given each point
    spreads: FloatArray  # (pairs, 2n, n) columns of its covariance, which is the same at all points
    weights: FloatArray  # (modes, 2n, modes) by later mode, point and earlier mode
    point: FloatArray  # (2, padded rows) scratch memory


@inline
def _trace_point(work: Work, target: Pointer, out: Pointer, n: int, d: int, blocks: int) -> float:
    """Condition the predicted mean, which `out` holds, on the state being `target`. Return its squared distance."""
    distance = 0.0
    for row in range(d, d + n):
        norm = scalars(work.norms)[row]
        surprise = (target[row - d] - scalars(out)[row]) / norm if norm else 0.0
        for b in range(row // WIDTH, blocks):
            out[b] = fma(column(work.pivots, row, 0)[b], surprise, out[b])
        distance += surprise * surprise
    return distance


@inline
def _trace_pair(
    system: System,
    work: Work,
    series: Series,
    origins: Origins,
    earlier: Pointer,
    later: Pointer,
    pair: int,
    t: int,
    shocks: int,
    log_prior: float,
) -> None:
    """Trace the points of the packed state `later` at row t back to the filtered state `earlier`."""
    n, d, modes = len(system.stay), len(system.errors), len(origins.weights)
    blocks, target, traced = vector_count(d + 2 * n), at(scalars(origins.point), 1, 0), column(origins.point, 0, 0)
    load_state(earlier, work, n, d)
    # The last rows hold the earlier state itself, in place of its z.
    for k in range(n):
        copy_cells(at(earlier, k, 0), at(scalars(system.units), k, d + n), n)
    predict_mean(system, work, series, pair % modes, t, time_passes(series, t), blocks)
    copy_cells(at(earlier, n, 0), at(scalars(work.mean), 0, d + n), n)
    finite, diffuse = predict_factor(system, work, time_passes(series, t), shocks, blocks, YES)
    finite, _, _ = condition(system, work, scalars(system.unseen), finite, diffuse, blocks, NO, YES)
    for k in range(n):
        log_prior -= math.log(scalars(work.norms)[d + k]) if scalars(work.norms)[d + k] else 0.0
    for point in range(2 * n):
        step = math.sqrt(n) if point < n else -math.sqrt(n)
        for i in range(n):
            target[i] = later[n, i] + step * later[point % n, i]
            scalars(origins.spreads)[pair * 2 * n + point, i] = (
                scalars(work.finite)[point, d + n + i] if point < finite else 0.0
            )
        copy_column(column(work.mean, 0, 0), traced, blocks)
        distance = _trace_point(work, target, traced, n, d, blocks)
        scalars(origins.weights)[pair % modes * 2 * n + point, pair // modes] = log_prior - 0.5 * distance
        copy_cells(at(scalars(traced), 0, d + n), at(scalars(origins.states), pair * 2 * n + point, 0), n)


@inline
def _gather(work: Work, origins: Origins, mode: int, packed: Pointer, n: int, d: int) -> float:
    """Replace a mode's packed state by the normal of all that was traced back to it. Return its probability."""
    modes, weights, columns = len(origins.weights), at(scalars(origins.weights), 0, mode), scalars(work.finite)
    states, spreads = (
        at(scalars(origins.states), mode * modes * 2 * n, 0),
        at(scalars(origins.spreads), mode * modes * 2 * n, 0),
    )
    mean, prob, count = at(scalars(work.mean), 0, d), 0.0, modes * 2 * n
    for point in range(count):
        prob += weights[point, 0]
    if prob == 0:
        return prob
    for i in range(n):
        mean[i] = 0.0
        for point in range(count):
            mean[i] += weights[point, 0] / prob * states[point, i]
    for later in range(modes):
        share = 0.0
        for point in range(later * 2 * n, (later + 1) * 2 * n):
            share += weights[point, 0] / prob
        for point in range(later * 2 * n, (later + 1) * 2 * n):
            own, shared = math.sqrt(weights[point, 0] / prob), math.sqrt(share)
            for i in range(n):
                columns[point, i], columns[count + point, i] = (
                    own * (states[point, i] - mean[i]),
                    shared * spreads[point, i],
                )
    _triangularise(work, 2 * count, n)
    save_state(work, packed, n, d)
    return prob


@kernel
def backward(
    matrices: Matrices,
    log_transitions: FloatArray,
    series: Series,
    offsets: IntArray,
    out: Estimates,
    history: FloatArray,
) -> None:
    """Write the smoothed probabilities, means and covariances, from the filter's `history`, which is used up."""
    modes, n, d, probs = history.shape[1], history.shape[3], series.values.shape[2], scalars(out.probs)
    (system, work), window = scratch(n, d, 4 * n * modes), new_window(matrices, n)
    states, spreads = np.empty((modes * modes, 2 * n, n)), np.empty((modes * modes, 2 * n, n))
    origins = Origins(states, spreads, np.empty((modes, 2 * n, modes)), np.empty((2, work.mean.shape[1])))
    for sequence in range(len(offsets) - 1):
        last = offsets[sequence + 1] - 1
        for t in range(last, offsets[sequence] - 1, -1):
            now = t - offsets[0]
            for later in range(modes if t < last else 0):
                shocks = load_motion(system, matrices, series, window, later, t + 1)
                for mode in range(modes):
                    earlier, ahead = packed_at(history, now, mode), packed_at(history, now + 1, later)
                    stays = 0.0 if mode == later else -math.inf
                    log_prior = earlier[n + 2, 0] + (
                        log_transitions[mode, later] if time_passes(series, t + 1) else stays
                    )
                    _trace_pair(
                        system, work, series, origins, earlier, ahead, mode * modes + later, t + 1, shocks, log_prior
                    )
                for point in range(2 * n):
                    weights = at(scalars(origins.weights), later * 2 * n + point, 0)
                    _normalize(weights, modes)
                    for mode in range(modes):
                        weights[mode] *= probs[t + 1, later] / (2 * n)
            for mode in range(modes):
                packed = packed_at(history, now, mode)
                probs[t, mode] = _gather(work, origins, mode, packed, n, d) if t < last else math.exp(packed[n + 2, 0])
            _summarize(work, history, now, out, t, d)
