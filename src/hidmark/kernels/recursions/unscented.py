"""Half a step of the unscented filter: from a function's values at the sigma points to the next sigma points.

The weighted sum over the 2n + 1 scaled points is regrouped into n columns of slopes and n of curvatures. So the
central point's negative weight never meets a covariance, and the step is the square-root filter's own. Each half is
a row of the Kalman smoother's tape, which makes that the unscented Rauch-Tung-Striebel smoother.
"""

import math
from typing import NamedTuple

from hidmark.arrays import BoolArray, FloatArray
from hidmark.kernels.recursions.kalman_factors import (
    ZERO,
    Work,
    adopt_factor,
    column,
    copy_column,
    vector_count,
    write_covariance,
)
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series, new_window, time_passes
from hidmark.kernels.recursions.kalman_steps import (
    Estimates,
    Plain,
    Tape,
    add_noise,
    condition,
    copy_cells,
    load_motion,
    load_sensor,
    load_state,
    packed_at,
    save_state,
    scratch,
    update_mean,
    write_prediction,
    write_record,
)
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import at, scalars


class Sigma(NamedTuple):
    """The points are the mean, then `distance` times each column of the factor ahead of it, then as far behind."""

    points: FloatArray  # (2n + 1, n)
    state: FloatArray  # (1, 1, n + 3, n), packed
    angles: BoolArray  # which observed columns wrap
    distance: float
    shared_bend: float  # each column of curvatures gains this share of their sum


@inline
def _wrapped(angle: float) -> float:
    return angle - 2 * math.pi * math.floor(angle / (2 * math.pi) + 0.5) if math.pi < abs(angle) < 1e15 else angle


@inline
def _transform(work: Work, sigma: Sigma, images: FloatArray, cell: int, row: int, wraps: bool) -> None:
    """Write the mean, slopes and curvatures of one of the function's outputs into `row`."""
    n, centre, columns, bends = sigma.points.shape[1], scalars(images)[0, cell], scalars(work.finite), 0.0
    for k in range(n):
        ahead, behind = scalars(images)[1 + k, cell] - centre, scalars(images)[1 + n + k, cell] - centre
        if wraps:
            ahead, behind = _wrapped(ahead), _wrapped(behind)
        columns[k, row] = (ahead - behind) / (2 * sigma.distance)
        columns[n + k, row] = (ahead + behind) / (2 * sigma.distance)
        bends += columns[n + k, row]
    for k in range(n):
        columns[n + k, row] += sigma.shared_bend * bends
    scalars(work.mean)[row] = centre + bends / sigma.distance


@inline
def _is_finite(images: FloatArray, cell: int) -> bool:
    total = 0.0
    for point in range(len(images)):
        total += 0.0 * scalars(images)[point, cell]
    return total == 0


@inline
def _place_points(sigma: Sigma, n: int) -> None:
    points, packed = scalars(sigma.points), packed_at(sigma.state, 0, 0)
    copy_cells(at(packed, n, 0), points, n)
    for k in range(n):
        for i in range(n):
            points[1 + k, i] = packed[n, i] + sigma.distance * packed[k, i]
            points[1 + n + k, i] = packed[n, i] - sigma.distance * packed[k, i]


@kernel
def place_points(sigma: Sigma) -> None:
    _place_points(sigma, sigma.points.shape[1])


@kernel
def half_step(parts: Plain, images: FloatArray, t: int, observes: bool, half: int) -> float:
    """Move into row t, or observe it, given the function's `images` of the points. `half` is its row of the tape.

    Return the log-density of what was observed; or +inf if an image that is needed is not finite.
    """
    matrices, series, sigma = Matrices(*parts[0]), Series(*parts[1]), Sigma(*parts[2])
    out, tape = Estimates(*parts[3]), Tape(*parts[4])
    n, d, packed = sigma.points.shape[1], series.values.shape[2], packed_at(sigma.state, 0, 0)
    (system, work), window = scratch(n, d, 3 * n + d), new_window(matrices, n)
    blocks, finite, state = vector_count(d + 2 * n), 2 * n, at(scalars(work.mean), 0, d)
    y = at(scalars(series.values), t, 0) if observes else scalars(system.unseen)
    load_state(packed, work, n, d)
    for k in range(n):
        copy_column(column(system.units, k, 0), column(work.finite, k, 0), blocks)
        copy_cells(at(packed, k, 0), at(scalars(work.finite), k, d), n)
    for cell in range(images.shape[1]):
        # A sensor that is silent may be undefined here, as a bearing is at the origin. A forecast needs them all.
        if not observes or y[cell] == y[cell] or len(out.predictions) * len(out.means):
            if not _is_finite(images, cell):
                return math.inf
            _transform(work, sigma, images, cell, cell if observes else d + cell, observes and sigma.angles[cell])
        if observes and sigma.angles[cell] and y[cell] == y[cell]:
            scalars(work.mean)[cell] = y[cell] - _wrapped(y[cell] - scalars(work.mean)[cell])
    if observes:
        load_sensor(system, matrices, series, ZERO, t)
    else:
        shocks = load_motion(system, matrices, series, window, ZERO, t)
        finite = add_noise(system, work, finite, shocks * time_passes(series, t), blocks)
    if observes and len(out.predictions):
        write_prediction(system, work, finite, ZERO, out.predictions, t, ZERO, 1.0)
    finite, diffuse, constant = condition(
        system, work, y, finite, ZERO, blocks, matrices.correlated, matrices.noiseless
    )
    adopt_factor(work, n, d)
    distance, _ = update_mean(work, y, d, blocks, out.innovations, t, ZERO)
    save_state(work, packed, n, d)
    _place_points(sigma, n)
    if len(tape.places):
        write_record(work, n, d, finite, diffuse, at(scalars(tape.records), 0, scalars(tape.places)[half]))
        copy_cells(at(scalars(work.mean), 0, d + n), at(scalars(tape.shifts), half, 0), n)
    if observes and len(out.means):
        copy_cells(state, at(scalars(out.means), t, 0), n)
        write_covariance(work, work.factor, n, d, at(scalars(out.covariances), t * n, 0))
    return constant - 0.5 * distance
