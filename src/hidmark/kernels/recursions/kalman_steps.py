"""The parts of one Kalman step, which the linear, switching and unscented filters share.

The filtered state is `mean + factor @ z`, with z standard normal. A step writes the rows [observation; state;
previous z] as columns (see `kalman_factors`), and eliminates the observed cells and then the state. What that leaves
in the last rows is `previous z = shift + B @ z + C @ noise`.

Between calls a state is *packed* as n + 3 rows: the factor's n columns, the mean, which columns are diffuse, and in
the first cell of the last row the log probability of its mode.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.extending import register_jitable

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.kalman_factors import (
    WIDTH,
    ZERO,
    Work,
    column,
    combine,
    copy_column,
    eliminate,
    map_factor,
    vector_count,
)
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series, Window, matrix_at, motion_at
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars
from hidmark.kernels.simd.vector import any_lane, fma, splat

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# A cell that the model fixes exactly may miss its value by this share.
_MISMATCH = 1e-9


class System(NamedTuple):
    """One row's matrices, as padded columns over the rows [observation; state; previous z]."""

    stay: FloatArray  # [H; I; 0]
    move: FloatArray  # [H F; F; 0]
    noise: FloatArray  # [H; I; 0] times a square root of Q
    errors: FloatArray  # the triangular square root of R
    units: FloatArray  # [0; 0; I]
    unseen: FloatArray  # a row with every cell missing


class Estimates(NamedTuple):
    """What a filter writes. Any but `scores` is left out if it is empty."""

    #: For each sequence: the log-likelihood, the diffuse log-determinant that has been taken from it, and the row at
    #: which it stopped being finite.
    scores: FloatArray
    ends: FloatArray  # (sequences, modes, n + 3, n) the packed state at the last row
    means: FloatArray  # (T, n)
    covariances: FloatArray  # (T, n, n)
    probs: FloatArray  # (T, modes)
    #: (T, modes, 2 + w, D): given the rows before, each mode's probability (in every cell), and the observation's
    #: mean and its variances (w = 1) or covariance matrix (w = D).
    predictions: FloatArray
    #: (T, modes, 3, D): each mode's predicted log probability (in every cell); and given the cells before it, each
    #: cell's standard score and log-density. They stay NaN and 0 where there is none.
    innovations: FloatArray


class Tape(NamedTuple):
    """What the smoother needs. A record is: C's counts of finite and diffuse columns, then the factor, B and C."""

    records: FloatArray
    places: IntArray  # where each step's record begins; steps with the same covariances share one
    shifts: FloatArray
    ends: FloatArray  # which columns of each sequence's last factor are diffuse


Plain: TypeAlias = tuple[tuple[Any, ...], ...]


def plain(*named: tuple[Any, ...]) -> Plain:
    """For a kernel that is called row by row: Numba takes longer to recognise named tuples than a step takes."""
    return tuple(map(tuple, named))


@register_jitable
def _aligned_zeros(count: int, width: int) -> FloatArray:
    raw = np.empty(count * width + WIDTH)
    for k in range(len(raw)):
        scalars(raw)[k] = 0.0
    skipped = (WIDTH - np.int64(raw.ctypes.data) // 8 % WIDTH) % WIDTH
    return raw[skipped : skipped + count * width].reshape(count, width)


@register_jitable
def scratch(n: int, d: int, most_columns: int) -> tuple[System, Work]:
    """Working memory. It is freed at a kernel's last mention of it, whatever pointers remain."""
    # Columns are read from any row on, a whole vector at a time. An odd number of vectors spreads them over the
    # cache's sets.
    width = ((d + 3 * n) // WIDTH + 2 | 1) * WIDTH
    memory = _aligned_zeros(6 + 9 * n + 2 * d + most_columns + (most_columns + n) // width + 1, width)
    mean, norms, is_diffuse, memory = memory[:1], memory[1:2], memory[2:3], memory[3:]
    numbers, zeros, unseen, memory = memory[:1], memory[1:2], memory[2:3], memory[3:]
    stay, move, noise, memory = memory[:n], memory[n : 2 * n], memory[2 * n : 3 * n], memory[3 * n :]
    units, factor, square, memory = memory[:n], memory[n : 2 * n], memory[2 * n : 3 * n], memory[3 * n :]
    errors, pivots, memory = memory[:d], memory[d : 2 * d + n], memory[2 * d + n :]
    diffuse, memory = memory[: 2 * n], memory[2 * n :]
    finite, saved, owners = memory[:most_columns], memory[most_columns:], np.empty(most_columns + 2 * n, np.int64)
    system = System(stay, move, noise, errors, units, unseen)
    work = Work(finite, diffuse, pivots, factor, square, mean, norms, is_diffuse, saved, numbers, zeros, owners)
    for k in range(width):
        scalars(work.numbers)[k], scalars(system.unseen)[k] = k, math.nan
    for k in range(n):
        scalars(stay)[k, d + k] = scalars(units)[k, d + n + k] = 1.0
    return system, work


@inline
def copy_cells(source: Pointer, target: Pointer, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def packed_at(states: FloatArray, index: int, mode: int) -> Pointer:
    return at(scalars(states), (index * states.shape[1] + mode) * states.shape[2], 0)


@inline
def load_state(packed: Pointer, work: Work, n: int, d: int) -> None:
    for k in range(n):
        copy_cells(at(packed, k, 0), at(scalars(work.factor), k, 0), n)
    copy_cells(at(packed, n, 0), at(scalars(work.mean), 0, d), n)
    copy_cells(at(packed, n + 1, 0), at(scalars(work.is_diffuse), 0, d), n)


@inline
def save_state(work: Work, packed: Pointer, n: int, d: int) -> None:
    for k in range(n):
        copy_cells(at(scalars(work.factor), k, 0), at(packed, k, 0), n)
    copy_cells(at(scalars(work.mean), 0, d), at(packed, n, 0), n)
    copy_cells(at(scalars(work.is_diffuse), 0, d), at(packed, n + 1, 0), n)


@inline
def load_sensor(system: System, matrices: Matrices, series: Series, mode: int, t: int) -> None:
    """Take H and R for row t. `load_motion` must follow, since its columns have H in them."""
    n, d = len(system.stay), len(system.errors)
    observation, root = matrix_at(matrices.observation, series, mode, t), matrix_at(matrices.errors, series, mode, t)
    for i in range(d):
        for k in range(n):
            scalars(system.stay)[k, i] = observation[i * n + k]
        for k in range(i + 1):
            scalars(system.errors)[k, i] = root[i * d + k]


@inline
def load_motion(system: System, matrices: Matrices, series: Series, window: Window, mode: int, t: int) -> int:
    """Take F and Q for row t. Return how many columns of noise are not zero."""
    n, stay, shocks = len(system.stay), column(system.stay, 0, 0), ZERO
    dynamics, root = motion_at(matrices, series, window, mode, t, n)
    for k in range(n):
        is_used = False
        for b in range(vector_count(len(system.errors) + n)):
            moved = pushed = splat(0.0, WIDTH)
            for i in range(n):
                moved = fma(stay[i, b], dynamics[i * n + k, 0], moved)
                pushed = fma(stay[i, b], root[i * n + k, 0], pushed)
            column(system.move, k, 0)[b], column(system.noise, shocks, 0)[b] = moved, pushed
            is_used |= any_lane(pushed != 0.0)
        shocks += is_used
    return shocks


@inline
def add_noise(system: System, work: Work, finite: int, shocks: int, blocks: int) -> int:
    for k in range(shocks):
        copy_column(column(system.noise, k, 0), column(work.finite, finite + k, 0), blocks)
    return finite + shocks


@inline
def predict_factor(system: System, work: Work, moves: bool, shocks: int, blocks: int, tidy: bool) -> tuple[int, int]:
    """Write the columns of the coming row, without its errors. Return how many are finite, and how many diffuse."""
    matrix = column(system.move, 0, 0) if moves else column(system.stay, 0, 0)
    finite, diffuse = map_factor(
        work, len(system.stay), len(system.errors), matrix, column(system.units, 0, 0), blocks, tidy
    )
    return add_noise(system, work, finite, shocks if moves else 0, blocks), diffuse


@inline
def predict_mean(system: System, work: Work, series: Series, mode: int, t: int, moves: bool, blocks: int) -> None:
    n, stay, spare = len(system.stay), column(system.stay, 0, 0), column(work.square, 0, 0)
    matrix, state = column(system.move, 0, 0) if moves else stay, at(scalars(work.mean), 0, len(system.errors))
    combine(spare, column(work.zeros, 0, 0), matrix, state, (0, n), blocks)
    push = at(scalars(series.pushes), mode * series.pushes.shape[1] + t, 0)
    combine(column(work.mean, 0, 0), spare, stay, push, (0, n if moves and len(series.pushes) else 0), blocks)


@inline
def write_prediction(
    system: System, work: Work, finite: int, diffuse: int, out: FloatArray, t: int, mode: int, prob: float
) -> None:
    """Call it between predicting and conditioning."""
    d, cells, whole = len(system.errors), packed_at(out, t, mode), out.shape[2] > 3
    for i in range(d):
        cells[0, i], cells[1, i] = prob, scalars(work.mean)[i]
        for j in range(0 if whole else i, d if whole else i + 1):
            total = 0.0
            for k in range(finite):
                total += scalars(work.finite)[k, i] * scalars(work.finite)[k, j]
            for k in range(d):
                total += scalars(system.errors)[k, i] * scalars(system.errors)[k, j]
            for k in range(diffuse):
                total += math.inf if scalars(work.diffuse)[k, i] * scalars(work.diffuse)[k, j] else 0.0
            cells[2 + j * whole, i] = total


@inline
def condition(
    system: System, work: Work, y: Pointer, finite: int, diffuse: int, blocks: int, correlated: bool, tidy: bool
) -> tuple[int, int, float]:
    """Update the covariance. Return the counts of C's columns, and the log-density at the mean."""
    n, d = len(system.stay), len(system.errors)
    constant, product = 0.0, 1.0
    for row in range(d + n):
        seen = row < d and y[row] == y[row]
        if seen or (row < d and correlated):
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
def update_mean(work: Work, y: Pointer, d: int, blocks: int, out: FloatArray, t: int, mode: int) -> tuple[float, float]:
    """Move the predicted mean to the cells seen. Return their squared distance, and the diffuse log-determinant.

    `out` is the `innovations`.
    """
    mean, cells, distance, spread = column(work.mean, 0, 0), packed_at(out, t, mode), 0.0, 0.0
    for row in range(d):
        if y[row] != y[row]:
            continue
        norm, expected = scalars(work.norms)[row], scalars(work.mean)[row]
        if norm == 0:
            distance += math.inf if abs(y[row] - expected) > _MISMATCH * (abs(y[row]) + abs(expected)) else 0.0
            if len(out) and distance == math.inf:
                cells[2, row] = -math.inf
            continue
        surprise = (y[row] - expected) * (1 / norm)
        for b in range(row // WIDTH, blocks):
            mean[b] = fma(column(work.pivots, row, 0)[b], surprise, mean[b])
        if scalars(work.is_diffuse)[row]:
            spread += math.log(norm)
        else:
            distance += surprise * surprise
        if len(out):
            cells[2, row] = -_LOG_ROOT_TWO_PI - math.log(norm)
            if not scalars(work.is_diffuse)[row]:
                cells[1, row], cells[2, row] = surprise, cells[2, row] - 0.5 * surprise * surprise
    return distance, spread


@inline
def write_record(work: Work, n: int, d: int, finite: int, diffuse: int, out: Pointer) -> int:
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
