"""Dense transition weights that differ by row, as the scaled recursion reads them and counts their uses."""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.densities.categorical import square_at
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Lanes, transpose

_NOTHING = np.empty((0, 0))


class RowWeights(NamedTuple):
    """Either a whole block's weights, or a table from which each step's are taken as it comes, and so stay in cache."""

    #: (2 * N * N, rows): the weights of the arcs into each row; then, as output, their uses. With a table, it has
    #: one step's eight rows, and eight arcs to spare.
    cells: FloatArray
    #: (codes, arcs up to a multiple of eight). A missing code takes the last row.
    table: FloatArray = _NOTHING
    codes: FloatArray = _NOTHING  # (1, rows)
    #: In the table's shape: the uses are added here, unless it is empty.
    uses: FloatArray = _NOTHING


@inline
def _place(by_row: RowWeights, row: int) -> int:
    code, last = scalars(by_row.codes)[row], len(by_row.table) - 1
    return (int(code) if code < last else last) * by_row.table.shape[1]


@inline
def _places(by_row: RowWeights, step: int) -> tuple[int, ...]:
    """Where each lane's weights begin in the table. Scalar loads beat taking a vector apart."""
    row = 8 * step
    low = (_place(by_row, row), _place(by_row, row + 1), _place(by_row, row + 2), _place(by_row, row + 3))
    high = (_place(by_row, row + 4), _place(by_row, row + 5), _place(by_row, row + 6), _place(by_row, row + 7))
    return low + high


@inline
def weights_at(by_row: RowWeights, step: int, lanes: Lanes) -> Pointer:
    """Arc k's weight is at `[k, 0]`, and its use goes to `[N * N + k, 0]`. A table needs eight lanes."""
    if len(by_row.table) == 0:
        return at(vectors(by_row.cells, lanes), 0, step)
    places, cells = _places(by_row, step), vectors(by_row.cells, 8)
    for first in range(0, by_row.table.shape[1], 8):
        square = square_at(at(scalars(by_row.table), 0, first), places)
        for arc in range(8):
            cells[first + arc] = square[arc]
    return vectors(by_row.cells, lanes)


@inline
def keep_uses(by_row: RowWeights, n_arcs: int, step: int) -> None:
    """With a table, add a step's uses to those of its codes."""
    if len(by_row.uses) == 0:
        return
    places = _places(by_row, step)
    for first in range(0, by_row.uses.shape[1], 8):
        own = at(vectors(by_row.cells, 8), 0, n_arcs + first)
        square = transpose((own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]))
        for lane in range(8):
            vectors(at(scalars(by_row.uses), 0, places[lane] + first), 8)[0] += square[lane]


@inline
def clear_uses(by_row: RowWeights, n_arcs: int, step: int, lanes: Lanes) -> None:
    for arc in range(0 if len(by_row.table) else n_arcs):
        vectors(by_row.cells, lanes)[n_arcs + arc, step] = 0.0
