"""Forward and Backward for a local profile, in scaled float32, and the regions where domains lie."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    AFTER,
    BEFORE,
    DD,
    DM,
    ENDS,
    ENTER,
    EXIT,
    FLANK_B,
    FLANK_C,
    FLANK_E,
    FLANK_J,
    FLANK_N,
    FLOAT_LANES,
    II,
    IM,
    MD,
    MI,
    MM,
    SCALE,
    STARTS,
)
from hidmark.apps.profile.kernels.rows import advance_forward, count_stripes, emissions_of, fill_row, moves_of
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import FLUSH_SUBNORMALS, shift, swap_float_mode
from hidmark.kernels.simd.vector import Vector, fma, splat, sum_lanes

_RESCALE_ABOVE = 1e4
#: Posterior thresholds: to open a region, to find its edges, and to suspect that it holds several domains.
_TRIGGER, _EDGE, _SEVERAL = 0.25, 0.10, 0.20


@inline
def _rescale(row: Pointer, stripes: int, factor: float) -> None:
    for q in range(3 * stripes):
        row[q] = row[q] * factor


@inline
def flank_moves(full_length: int, again: float) -> tuple[float, float]:
    """The chances that a flanking state loops and leaves, if `again` is the chance of another domain."""
    leave = (3 if again else 2) / (full_length + (3 if again else 2))
    return 1 - leave, leave


@inline
def forward(
    table: AnyArray, residues: AnyArray, full_length: int, again: float, rows: AnyArray, flanks: FloatArray
) -> float:
    """The log-odds of `residues`, part of a sequence of `full_length`. `rows` has a row per residue and one more, or
    only one to reuse."""
    stripes, weights, cells = count_stripes(table), vectors(table, FLOAT_LANES), vectors(rows, FLOAT_LANES)
    codes, flank, step = scalars(residues), scalars(flanks), int(len(rows) > 1)
    loop, leave = flank_moves(full_length, again)
    nothing = splat(np.float32(0), FLOAT_LANES)
    mode = swap_float_mode(FLUSH_SUBNORMALS)
    fill_row(cells, stripes, nothing)
    n, j, c, b, e, scale = 1.0, 0.0, 0.0, leave, 0.0, 0.0
    for i in range(len(residues) + 1):
        if i > 0:
            before, row = at(cells, (i - 1) * step, 0), at(cells, i * step, 0)
            match, begin = emissions_of(weights, stripes, codes[i - 1]), splat(np.float32(b), FLOAT_LANES)
            e = sum_lanes(advance_forward(weights, stripes, match, begin, before, row, nothing))
            n, j, c = n * loop, j * loop + e * again, c * loop + e * (1 - again)
            if e > _RESCALE_ABOVE:
                _rescale(row, stripes, 1 / e)
                n, j, c, e, scale = n / e, j / e, c / e, 1.0, scale + math.log(e)
            b = (n + j) * leave
        flank[i, FLANK_N], flank[i, FLANK_J], flank[i, FLANK_C] = n, j, c
        flank[i, FLANK_B], flank[i, FLANK_E], flank[i, SCALE] = b, e, scale
    swap_float_mode(mode)
    return scale + math.log(c * leave)


@inline
def _emit_back(table: Pointer, stripes: int, match: Pointer, row: Pointer, nothing: Vector) -> tuple[float, Vector]:
    """Let the row's match states emit. Return the begin state's value, and what each lane's last delete leads to."""
    ahead = shift(row[0] * match[0], nothing, -1)
    begin = delete = nothing
    for q in range(stripes - 1, -1, -1):
        moves = moves_of(table, q)
        delete = fma(delete, moves[DD], ahead * moves[DM])
        ahead = row[q] * match[q]
        row[q] = ahead
        begin = fma(ahead, moves[ENTER], begin)
    delete += shift(delete * table[0], nothing, -1)
    delete += shift(delete * table[1], nothing, -2)
    delete += shift(delete * table[2], nothing, -4)
    delete += shift(delete * table[3], nothing, -8)
    return sum_lanes(begin), shift(delete, nothing, -1)


@inline
def _step_back(table: Pointer, stripes: int, row: Pointer, delete: Vector, end: float, nothing: Vector) -> None:
    """Finish the row before. Deletes that run on to the end are counted in EXIT, so none are stored."""
    ahead = shift(row[0], nothing, -1)
    for q in range(stripes - 1, -1, -1):
        moves, insert, emitted = moves_of(table, q), row[stripes + q], row[q]
        row[q] = fma(delete, moves[MD], fma(moves[EXIT], end, fma(ahead, moves[MM], insert * moves[MI])))
        row[stripes + q] = fma(ahead, moves[IM], insert * moves[II])
        delete = fma(delete, moves[DD], ahead * moves[DM])
        ahead = emitted


@inline
def backward(
    table: AnyArray,
    residues: AnyArray,
    full_length: int,
    again: float,
    total: float,
    rows: AnyArray,
    flanks: FloatArray,
    spare: AnyArray,
) -> None:
    """After `forward` gave `total`: fill the posteriors in `flanks`, and make any kept rows posteriors too."""
    stripes, weights, cells = count_stripes(table), vectors(table, FLOAT_LANES), vectors(rows, FLOAT_LANES)
    codes, flank, row = scalars(residues), scalars(flanks), vectors(spare, FLOAT_LANES)
    loop, leave = flank_moves(full_length, again)
    nothing = splat(np.float32(0), FLOAT_LANES)
    mode = swap_float_mode(FLUSH_SUBNORMALS)
    fill_row(row, stripes, nothing)
    n, j, c, scale, delete = 0.0, 0.0, leave, 0.0, nothing
    here = math.exp(flank[len(residues), SCALE] - total)
    for i in range(len(residues), 0, -1):
        e = j * again + c * (1 - again)
        _step_back(weights, stripes, row, delete, e, nothing)
        if len(rows) > 1:
            for q in range(2 * stripes):
                cells[i, q] = cells[i, q] * row[q] * here
        flank[i, ENDS] = flank[i, FLANK_E] * e * here
        b, delete = _emit_back(weights, stripes, emissions_of(weights, stripes, codes[i - 1]), row, nothing)
        rescaled = b > _RESCALE_ABOVE
        if rescaled:
            _rescale(row, stripes, 1 / b)
            n, j, c, delete, scale, b = n / b, j / b, c / b, delete * (1 / b), scale + math.log(b), 1.0
        if rescaled or flank[i - 1, SCALE] != flank[i, SCALE]:
            here = math.exp(flank[i - 1, SCALE] + scale - total)
        flank[i, STARTS] = flank[i - 1, FLANK_B] * b * here
        flank[i, BEFORE] = flank[i - 1, FLANK_N] * n * loop * here
        flank[i, AFTER] = (flank[i - 1, FLANK_J] * j + flank[i - 1, FLANK_C] * c) * loop * here
        n, j, c = n * loop + b * leave, j * loop + b * leave, c * loop
    swap_float_mode(mode)


@inline
def _holds_several(flank: Pointer, first: int, last: int) -> bool:
    """Whether some cut is likely to have a domain's end before it and another's start after it."""
    ends = starts = 0.0
    for i in range(first, last + 1):
        starts += flank[i, STARTS]
    for i in range(first, last + 1):
        ends += flank[i, ENDS]
        if min(ends, starts) >= _SEVERAL:
            return True
        starts -= flank[i, STARTS]
    return False


@inline
def _find_regions(flank: Pointer, length: int, found: Pointer) -> None:
    first, is_open, expected = 0, False, 0.0
    found[0, 0] = 0
    for i in range(1, length + 1):
        inside = 1 - flank[i, BEFORE] - flank[i, AFTER]
        expected += flank[i, STARTS]
        if not is_open:
            if first == 0 or inside - flank[i, STARTS] < _EDGE:
                first = i
            is_open = inside >= _TRIGGER
        elif inside - flank[i, ENDS] < _EDGE:
            found[0, 0] += 1
            region = at(found, found[0, 0], 0)
            region[0], region[1], region[2] = first, i, _holds_several(flank, first, i)
            first, is_open = 0, False
    flank[0, STARTS] = expected


@inline
def survey(
    table: AnyArray,
    residues: AnyArray,
    bounds: IntArray,
    needed: FloatArray,
    first: int,
    row: AnyArray,
    flanks: FloatArray,
    regions: IntArray,
    scores: FloatArray,
) -> int:
    """Fill in the multi-hit Forward `scores` of the sequences in `bounds`, from `first` on.

    Stop at one that reaches its `needed` score, find the regions that hold its domains, and return its index. Their
    number goes in `regions[0, 0]`, and the expected number of domains in `flanks[0, STARTS]`. Later rows of `regions`
    get the first and last residue (from 1), and whether there may be several domains.
    """
    for n in range(first, len(bounds)):
        sequence = residues[bounds[n, 0] : bounds[n, 1]]
        scores[n] = total = forward(table, sequence, len(sequence), np.float64(0.5), row, flanks)
        if total >= needed[n] and total > -math.inf:
            backward(table, sequence, len(sequence), np.float64(0.5), total, row, flanks, row)
            _find_regions(scalars(flanks), len(sequence), scalars(regions))
            return n
    return len(bounds)
