"""Copies between time order and the lane order of a block (see `pieces`).

In time order a piece is one run of numbers. Eight numbers from each of eight pieces, transposed, are eight vectors
of the block, whatever the number of columns.
"""

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.products import ROWS
from hidmark.kernels.recursions.pieces import FIRST_ROW, LENGTH, SEAM_BEFORE
from hidmark.kernels.simd.jit import ZERO, inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, prefetch, scalars, vectors
from hidmark.kernels.simd.vector import Vector, any_lane, convert, floor, transpose

# Eight short runs at once are more than the processor foresees, so they are fetched this many numbers ahead.
_AHEAD = 96


@inline
def _next_cell(column: int, row: int, n_columns: int, width: int) -> tuple[int, int]:
    return (column + 1, row) if column + 1 < n_columns else (0, row + width)


@inline
def _eight(source: Pointer, row: int) -> Vector:
    prefetch(at(source, row, _AHEAD))
    return convert(vectors(at(source, row, 0), 8)[0], np.float64)


@inline
def _gather_squares(source: Pointer, rows: Pointer, count: int, target: Pointer, n_columns: int, width: int) -> None:
    """Copy the first `count` numbers, a multiple of eight, of the eight pieces that begin at `rows`."""
    column = row = ZERO
    for k in range(0, count, 8):
        ahead = at(source, 0, k)
        low = (_eight(ahead, rows[0]), _eight(ahead, rows[1]), _eight(ahead, rows[2]), _eight(ahead, rows[3]))
        high = (_eight(ahead, rows[4]), _eight(ahead, rows[5]), _eight(ahead, rows[6]), _eight(ahead, rows[7]))
        square = transpose(low + high)
        for line in range(8):
            vectors(at(target, column, row), 8)[0] = square[line]
            column, row = _next_cell(column, row, n_columns, width)


@inline
def _within(block: FloatArray, bounds: FloatArray) -> bool:
    x = vectors(block, ROWS)
    for column in range(len(block)):
        low, high, whole = bounds[0, column], bounds[1, column], bounds[2, column]
        for chunk in range(block.shape[1] // ROWS):
            value = x[column, chunk]
            if any_lane((value < low) | (value > high)) or (whole and any_lane(floor(value) < value)):
                return False
    return True


@kernel
def gather(values: FloatArray, groups: IntArray, bounds: FloatArray, block: FloatArray) -> bool:
    """Fill a (D, rows) block from (T, D) values. Padding repeats real rows, so every row is valid input.

    Return whether each number is NaN or within `bounds`: each column's lowest value, highest value, and whether
    it must be whole. Checking here, in cache, spares a pass over the data.
    """
    (n_rows, n_columns), width = values.shape, groups.shape[2]
    source, target = scalars(values), scalars(block)
    offset = 0
    for index in range(len(groups)):
        steps, first_rows = groups[index, LENGTH, 0], at(scalars(groups), index * groups.shape[1] + FIRST_ROW, 0)
        # A lane runs on past its piece into the rows that follow, up to the end of the data.
        safe = steps if width == 8 else 0
        for lane in range(width):
            safe = min(safe, n_rows - first_rows[lane])
        count = safe * n_columns // 8 * 8
        for lane in range(0, width if count else 0, 8):
            _gather_squares(source, at(first_rows, 0, lane), count, at(target, 0, offset + lane), n_columns, width)
        for lane in range(width):
            for column in range(n_columns):
                for t in range(count // n_columns, steps):
                    target[column, offset + t * width + lane] = source[min(first_rows[lane] + t, n_rows - 1), column]
        offset += steps * width
    for column in range(n_columns):
        for row in range(offset, block.shape[1]):
            target[column, row] = target[column, 0]
    return _within(block, bounds)


@inline
def _scatter_squares(source: Pointer, pieces: Pointer, count: int, target: Pointer, n: int, width: int) -> None:
    """Copy those of the first `count` numbers, a multiple of eight, that each of eight pieces owns."""
    state = row = ZERO
    for k in range(0, count, 8):
        a, state, row = _read_on(source, state, row, n, width)
        b, state, row = _read_on(source, state, row, n, width)
        square = transpose(a + b)
        for lane in range(8):
            into = at(target, pieces[FIRST_ROW, lane], k)
            first, end = (n if pieces[SEAM_BEFORE, lane] else 0) - k, pieces[LENGTH, lane] * n - k
            if first <= 0 and end >= 8:
                vectors(into, 8)[0] = square[lane]
            else:
                for position in range(max(first, 0), min(end, 8)):
                    into[position] = square[lane][position]


@inline
def _read_on(source: Pointer, state: int, row: int, n: int, width: int) -> tuple[tuple[Vector, ...], int, int]:
    """The next four vectors in time order, and the cell after them."""
    a, (state, row) = vectors(at(source, state, row), 8)[0], _next_cell(state, row, n, width)
    b, (state, row) = vectors(at(source, state, row), 8)[0], _next_cell(state, row, n, width)
    c, (state, row) = vectors(at(source, state, row), 8)[0], _next_cell(state, row, n, width)
    d, (state, row) = vectors(at(source, state, row), 8)[0], _next_cell(state, row, n, width)
    return (a, b, c, d), state, row


@kernel
def scatter(block: FloatArray, groups: IntArray, out: FloatArray) -> None:
    """Copy an (N, rows) block to the rows of (T, N) `out` that its pieces own."""
    n, width, source, target = len(block), groups.shape[2], scalars(block), scalars(out)
    offset = 0
    for index in range(len(groups)):
        pieces = at(scalars(groups), index * groups.shape[1], 0)
        count = pieces[LENGTH, 0] * n // 8 * 8 if width == 8 else 0
        for lane in range(0, width if count else 0, 8):
            _scatter_squares(at(source, 0, offset + lane), at(pieces, 0, lane), count, target, n, width)
        for lane in range(width):
            for t in range(max(count // n, 1 if pieces[SEAM_BEFORE, lane] else 0), pieces[LENGTH, lane]):
                for state in range(n):
                    target[pieces[FIRST_ROW, lane] + t, state] = source[state, offset + t * width + lane]
        offset += pieces[LENGTH, 0] * width


@kernel
def pool_states(posterior: FloatArray, emission_of: IntArray, out: FloatArray) -> None:
    """Sum the (N, rows) posterior over the states that share an emission, into (emissions, rows) `out`."""
    source, target, n_chunks = vectors(posterior, ROWS), vectors(out, ROWS), out.shape[1] // ROWS
    for chunk in range(len(out) * n_chunks):
        target[chunk] = 0.0
    for state in range(len(posterior)):
        for chunk in range(n_chunks):
            target[emission_of[state], chunk] += source[state, chunk]
