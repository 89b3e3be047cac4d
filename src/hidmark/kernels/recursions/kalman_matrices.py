"""Each row's matrices: constant, taken from a stack, or discretised from a drift and a diffusion for the row's gap.

Eight matrices at a time are discretised or factorised, one in each vector lane.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.kernels.recursions.kalman_factors import WIDTH
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, call_llvm, fma, operation, splat, where

#: In units of correlation: what rounding leaves of a zero pivot, and of the rest of its column.
ZERO_PIVOT, _LEFT_OVER = 1e-15, 1e-13
# As many as a float has powers of two, so that an infinite gap ends too.
_MOST_HALVINGS = 2100


class Matrices(NamedTuple):
    """The flattened matrices of one or more modes: (modes, rows, cells), with one row where they are constant."""

    dynamics: FloatArray
    noise: FloatArray  # square roots of Q
    observation: FloatArray
    errors: FloatArray  # triangular square roots of R
    #: (modes, terms, cells): the Taylor series of F and then Q in `rate * gap`. In discrete time it has no terms.
    flow: FloatArray
    rate: float
    reach: float  # the series hold while `rate * gap` is no more than this
    correlated: bool  # whether any R has entries off its diagonal
    noiseless: bool  # whether any R is singular


class Series(NamedTuple):
    """The rows of data. Where the modes agree, `values` has one entry for all. Unused arrays are empty."""

    values: FloatArray  # (modes, T, D) observations, less the inputs' effect on them
    pushes: FloatArray  # (modes, T, n) the inputs' effect on the state
    gaps: FloatArray  # the time since the row before; in steps, 1 or 0
    places: IntArray  # each row's place in the stacks


class Window(NamedTuple):
    """For each mode, F, Q and Q's root at eight neighbouring rows."""

    cells: FloatArray
    firsts: IntArray  # the first of those rows


@operation(1)
def _sqrt(builder: Any, dtype: Any, x: Any) -> Any:
    return call_llvm(builder, "sqrt", x)


@inline
def _cholesky(matrix: Pointer, root: Pointer, n: int) -> Vector:
    """A zero pivot leaves a column of zeros. Return 1 where that drops more than rounding, or for asymmetry."""
    inexact = scale = splat(0.0, WIDTH)
    for k in range(n):
        for i in range(k, n):
            rest = matrix[i * n + k]
            for j in range(k):
                rest = fma(-root[i * n + j], root[k * n + j], rest)
            if i == k:  # an overflow stays NaN
                scale = where(rest > matrix[k * n + k] * (ZERO_PIVOT * n), 1.0 / _sqrt(rest), 0.0 * rest)
            inexact = where(matrix[i * n + k] != matrix[k * n + i], 1.0, inexact)
            root[k * n + i] = 0.0
            root[i * n + k] = rest * scale
            if any_lane(scale == 0.0):
                allowed = _sqrt(matrix[i * n + i]) * _sqrt(matrix[k * n + k]) * _LEFT_OVER
                inexact = where((scale == 0.0) & ((rest > allowed) | (-rest > allowed)), 1.0, inexact)
    return inexact


@kernel
def cholesky_each(matrices: FloatArray, roots: FloatArray, inexact: BoolArray, lanes: FloatArray) -> None:
    """Factorise a stack, or just check it if `roots` is empty. `lanes` is scratch memory of shape (2, 8 n n)."""
    count, n = matrices.shape[:2]
    for first in range(0, count, WIDTH):
        for lane in range(WIDTH):
            for cell in range(n * n):
                scalars(lanes)[cell * WIDTH + lane] = scalars(matrices)[min(first + lane, count - 1) * n, cell]
        failed = _cholesky(vectors(lanes, WIDTH), at(vectors(lanes, WIDTH), 1, 0), n)
        for lane in range(min(WIDTH, count - first)):
            inexact[first + lane] = failed[lane] > 0
            for cell in range(n * n if len(roots) else 0):
                scalars(roots)[(first + lane) * n, cell] = scalars(lanes)[1, cell * WIDTH + lane]


@inline
def _dot(left: Pointer, right: Pointer, stride: int, n: int) -> Vector:
    total = splat(0.0, WIDTH)
    for k in range(n):
        total = fma(left[k], right[k * stride], total)
    return total


@inline
def _double(f: Pointer, q: Pointer, spare: Pointer, chosen: Vector, n: int) -> None:
    """In the chosen lanes, turn F and Q into those of twice the gap: F F, and F Q F' + Q."""
    for i in range(n):
        for j in range(n):
            spare[i * n + j] = _dot(at(f, 0, i * n), at(q, 0, j), n, n)
    for i in range(n):
        for j in range(i + 1):
            gained = _dot(at(spare, 0, i * n), at(f, 0, j * n), 1, n)
            q[j * n + i] = q[i * n + j] = where(chosen, q[i * n + j] + gained, q[i * n + j])
    for i in range(n):
        for j in range(n):
            spare[i * n + j] = _dot(at(f, 0, i * n), at(f, 0, j), n, n)
    for cell in range(n * n):
        f[cell] = where(chosen, spare[cell], f[cell])


@inline
def _discretise(matrices: Matrices, mode: int, gaps: Vector, f: Pointer, n: int) -> None:
    """Write F, Q and Q's root from `f` on. A long gap is halved until the series hold, and then doubled again."""
    time, halvings, terms = gaps * matrices.rate, splat(0.0, WIDTH), matrices.flow.shape[1]
    q, root, flow = at(f, 0, n * n), at(f, 0, 2 * n * n), at(scalars(matrices.flow), mode * terms, 0)
    for _ in range(_MOST_HALVINGS):
        long = time > matrices.reach
        if not any_lane(long):
            break
        time, halvings = where(long, time * 0.5, time), where(long, halvings + 1.0, halvings)
    for cell in range(2 * n * n):
        total = splat(0.0, WIDTH)
        for k in range(terms):
            total = fma(total, time, flow[terms - 1 - k, cell])
        f[cell] = total
    while any_lane(halvings > 0.0):
        _double(f, q, root, halvings > 0.0, n)
        halvings = halvings - 1.0
    for k in range(n):
        # Q is often singular but for rounding. A few more units in the last place make Cholesky's method stable.
        q[k * n + k] = q[k * n + k] * (1 + 2 * n * ZERO_PIVOT)
    _cholesky(q, root, n)


@register_jitable
def new_window(matrices: Matrices, n: int) -> Window:
    modes = len(matrices.flow) if matrices.flow.shape[1] else 0
    firsts = np.empty(modes, np.int64)
    for mode in range(modes):
        firsts[mode] = -1
    return Window(np.empty((modes, 3 * n * n * WIDTH)), firsts)


@inline
def time_passes(series: Series, t: int) -> bool:
    """False for a further reading of the instant before, into which nothing moves."""
    return len(series.gaps) == 0 or scalars(series.gaps)[t] > 0


@inline
def matrix_at(stack: FloatArray, series: Series, mode: int, t: int) -> Pointer:
    rows = stack.shape[1]
    return at(scalars(stack), mode * rows + (scalars(series.places)[t] if rows > 1 else 0), 0)


@inline
def motion_at(matrices: Matrices, series: Series, window: Window, mode: int, t: int, n: int) -> tuple[Pointer, Pointer]:
    """F and Q's root for the move into row t. Cell (i, k) of each is at `[i * n + k, 0]`."""
    if not matrices.flow.shape[1]:
        dynamics, noise = matrix_at(matrices.dynamics, series, mode, t), matrix_at(matrices.noise, series, mode, t)
        return restride(dynamics, 1), restride(noise, 1)
    lane, cells = t % WIDTH, at(scalars(window.cells), mode, 0)
    if scalars(window.firsts)[mode] != t - lane:
        scalars(window.firsts)[mode] = t - lane
        for k in range(WIDTH):
            cells[k] = scalars(series.gaps)[min(t - lane + k, len(series.gaps) - 1)]
        _discretise(matrices, mode, vectors(cells, WIDTH)[0], vectors(cells, WIDTH), n)
    return restride(at(cells, 0, lane), WIDTH), restride(at(cells, 0, 2 * n * n * WIDTH + lane), WIDTH)


@kernel
def move_each(
    matrices: Matrices, series: Series, modes: IntArray, before: FloatArray, shocks: FloatArray, out: FloatArray
) -> None:
    """Add `F @ before[t] + root @ shocks[t]` to `out[t]`, in order, except where the row's mode is negative.

    If `before` is a view of `out` from one row earlier, this simulates the state.
    """
    n = out.shape[1]
    window = new_window(matrices, n)
    for t in range(len(out)):
        if modes[t] < 0:
            continue
        if not time_passes(series, t):
            for i in range(n):
                out[t, i] = before[t, i]
            continue
        dynamics, root = motion_at(matrices, series, window, modes[t], t, n)
        for i in range(n):
            for k in range(n):
                out[t, i] += dynamics[i * n + k, 0] * before[t, k] + root[i * n + k, 0] * shocks[t, k]
