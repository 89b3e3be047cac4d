"""Densities and counts of symbols. Codes are floats; NaN takes the last row of a table."""

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, take, vectors
from hidmark.kernels.simd.vector import (
    HAS_AVX512,
    Vector,
    convert,
    minimum,
    permute,
    splat,
    sum_lanes,
    transpose,
    where,
)

# An alphabet that fits in one vector needs no scattered loads and stores.
_SMALL = 8 if HAS_AVX512 else 0
_CHUNKS_IN_CACHE = 128
_FIRST_EIGHT = np.arange(8.0)


@inline
def square_at(source: Pointer, places: Vector) -> tuple[Vector, ...]:
    """Eight numbers from each of eight places, transposed: far quicker than scattered loads or stores."""
    low = (_eight(source, places[0]), _eight(source, places[1]), _eight(source, places[2]), _eight(source, places[3]))
    high = (_eight(source, places[4]), _eight(source, places[5]), _eight(source, places[6]), _eight(source, places[7]))
    return transpose(low + high)


@inline
def _eight(source: Pointer, place: int) -> Vector:
    return vectors(at(source, 0, place), 8)[0]


@inline
def _places(codes: FloatArray, chunk: int, table: FloatArray) -> tuple[int, ...]:
    """Where the table's rows for four codes begin."""
    rows, width = minimum(vectors(codes, 4)[chunk], len(table) - 1.0), table.shape[1]
    return int(rows[0]) * width, int(rows[1]) * width, int(rows[2]) * width, int(rows[3]) * width


@inline
def _four_at(source: Pointer, places: tuple[int, ...]) -> tuple[Vector, ...]:
    """Four numbers from each of four places, transposed."""
    rows = restride(vectors(source, 4), 1)
    return transpose((rows[places[0], 0], rows[places[1], 0], rows[places[2], 0], rows[places[3], 0]))


@kernel
def look_up(table: FloatArray, codes: FloatArray, out: FloatArray) -> None:
    """out[state, row] = table[codes[0, row], state]."""
    n_states, result, n_chunks, last = table.shape[1], vectors(out, 8), out.shape[1] // 8, len(table) - 1.0
    if len(table) <= _SMALL:
        everything = convert(minimum(vectors(_FIRST_EIGHT, 8)[0], last) * n_states, np.int64)
        for begin in range(0, n_chunks, _CHUNKS_IN_CACHE):
            for state in range(n_states):
                own = take(at(scalars(table), 0, state), everything)
                for chunk in range(begin, min(begin + _CHUNKS_IN_CACHE, n_chunks)):
                    result[state, chunk] = permute(own, convert(minimum(vectors(codes, 8)[chunk], last), np.int64))
        return
    source, fours = scalars(table), vectors(out, 4)
    for chunk in range(2 * n_chunks):
        rows = _places(codes, chunk, table)
        # The last tile overlaps the one before.
        for tile in range(0, n_states if n_states >= 4 else 0, 4):
            first = min(tile, n_states - 4)
            square = _four_at(at(source, 0, first), rows)
            for state in range(4):
                fours[first + state, chunk] = square[state]
        for state in range(0 if n_states >= 4 else n_states):
            for lane in range(4):
                scalars(out)[state, 4 * chunk + lane] = source[rows[lane] + state]


@kernel
def tally(codes: FloatArray, weights: FloatArray, counts: FloatArray) -> None:
    """counts[codes[0, row], state] += weights[state, row]. The last row of `counts` is not to be used."""
    n_states, n_rows = weights.shape
    if len(counts) <= _SMALL:
        for begin in range(0, n_rows // 32, _CHUNKS_IN_CACHE // 4):
            for state in range(n_states):
                for code in range(len(counts) - 1):
                    total = splat(0.0, 32)
                    for chunk in range(begin, min(begin + _CHUNKS_IN_CACHE // 4, n_rows // 32)):
                        matches = vectors(codes, 32)[chunk] == code
                        total = where(matches, total + vectors(weights, 32)[state, chunk], total)
                    counts[code, state] += sum_lanes(total)
        return
    for chunk in range(n_rows // 4):
        rows = _places(codes, chunk, counts)
        for first in range(0, n_states - 3, 4):
            square = _four_at(at(scalars(weights), first, 4 * chunk), (0, n_rows, 2 * n_rows, 3 * n_rows))
            for lane in range(4):
                vectors(at(scalars(counts), 0, rows[lane] + first), 4)[0] += square[lane]
        for state in range(n_states & -4, n_states):
            into, out_of = at(scalars(counts), 0, state), at(scalars(weights), state, 4 * chunk)
            for lane in range(4):
                into[rows[lane]] += out_of[lane]
