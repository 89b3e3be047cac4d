"""Scoring one domain: its composition, and the alignment with the most residues expected to be right."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    AFTER,
    BEFORE,
    DD,
    DM,
    ENTER,
    FLANK_C,
    FLANK_E,
    FLANK_N,
    FLOAT_LANES,
    II,
    IM,
    MD,
    MI,
    MM,
    N_CODES,
)
from hidmark.apps.profile.kernels.posteriors import backward, forward
from hidmark.apps.profile.kernels.rows import advance_accuracy, count_stripes, fill_row, move_at, place_before, place_of
from hidmark.arrays import AnyArray, FloatArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import max_lanes
from hidmark.kernels.simd.vector import fma, splat, sum_lanes

_MATCH, _INSERT, _DELETE, _BEGIN = range(4)


@inline
def _composition(
    node_odds: AnyArray, stripes: int, residues: AnyArray, posteriors: AnyArray, flank: Pointer, spare: AnyArray
) -> tuple[float, float]:
    """The residues' log-odds under the average of the states that emit them; and their mean total posterior."""
    cells, usage, length = vectors(posteriors, FLOAT_LANES), vectors(spare, FLOAT_LANES), len(residues)
    inserted = matched = splat(np.float32(0), FLOAT_LANES)
    fill_row(usage, stripes, matched)
    outside = 0.0
    for i in range(1, length + 1):
        outside += flank[i, BEFORE] + flank[i, AFTER]
        for q in range(2 * stripes):
            usage[q] += cells[i, q]
    for q in range(stripes):
        matched, inserted = matched + usage[q], inserted + usage[stripes + q]
    outside += sum_lanes(inserted)
    odds = splat(np.float32(outside), N_CODES)
    for node in range(1, len(node_odds)):
        odds = fma(vectors(node_odds, N_CODES)[node], scalars(spare)[place_of(node, stripes)], odds)
    vectors(spare, N_CODES)[0] = odds * (1 / length)
    product, log_odds = 1.0, 0.0
    for i in range(length):
        product *= scalars(spare)[scalars(residues)[i]]
        if i % 16 == 15 or i == length - 1:
            product, log_odds = 1.0, log_odds + math.log(product)
    return log_odds, (outside + sum_lanes(matched)) / length


@inline
def _accuracies(allowed: AnyArray, length: int, posteriors: AnyArray, flank: Pointer, rows: AnyArray) -> float:
    """Fill `rows` and `flank` with the largest sum of posteriors along a path to each state."""
    stripes, weights = count_stripes(allowed), vectors(allowed, FLOAT_LANES)
    chances, cells = vectors(posteriors, FLOAT_LANES), vectors(rows, FLOAT_LANES)
    nothing = splat(np.float32(-math.inf), FLOAT_LANES)
    fill_row(cells, stripes, nothing)
    flank[0, FLANK_N], flank[0, FLANK_C] = 0.0, -math.inf
    for i in range(1, length + 1):
        begin, row = splat(np.float32(flank[i - 1, FLANK_N]), FLOAT_LANES), at(cells, i, 0)
        end = advance_accuracy(weights, stripes, at(chances, i, 0), begin, at(cells, i - 1, 0), row, nothing)
        for q in range(stripes, 2 * stripes):
            row[q] += chances[i, q]
        flank[i, FLANK_E] = max_lanes(end)
        flank[i, FLANK_N] = np.float32(flank[i - 1, FLANK_N] + flank[i, BEFORE])
        flank[i, FLANK_C] = max(np.float32(flank[i - 1, FLANK_C] + flank[i, AFTER]), flank[i, FLANK_E])
    return flank[length, FLANK_C]


@inline
def _source_of_match(moves: Pointer, row: Pointer, place: int, width: int, begin: float) -> int:
    match = row[place] + move_at(moves, place, MM)
    insert = row[width + place] + move_at(moves, place, IM)
    delete = row[2 * width + place] + move_at(moves, place, DM)
    if begin > max(match, insert, delete):
        return _BEGIN
    return _MATCH if match >= max(insert, delete) else _INSERT if insert >= delete else _DELETE


@inline
def _trace(
    allowed: AnyArray, nodes: int, posteriors: AnyArray, flank: Pointer, rows: AnyArray, path: AnyArray
) -> tuple[int, int]:
    """Follow the best path back. Return the first and last residue (from 1) that it matches."""
    stripes, moves = count_stripes(allowed), scalars(allowed)
    cells, chances, steps, width = scalars(rows), scalars(posteriors), scalars(path), stripes * FLOAT_LANES
    i = len(path)
    while i > 1 and flank[i, FLANK_C] > flank[i, FLANK_E]:
        steps[i - 1, 0], steps[i - 1, 1] = 0, flank[i, AFTER]
        i -= 1
    last, node = i, 1
    while node < nodes and cells[i, place_of(node, stripes)] < flank[i, FLANK_E]:
        node += 1
    place, state = place_of(node, stripes), int(_MATCH)
    while state != _BEGIN and i > 0 and node > 0:
        if state == _MATCH:
            steps[i - 1, 0], steps[i - 1, 1] = node, chances[i, place]
            begin = flank[i - 1, FLANK_N] + move_at(moves, place, ENTER)
            i, node, place = i - 1, node - 1, place_before(place, stripes)
            state = _source_of_match(moves, at(cells, i, 0), place, width, begin) if node else _BEGIN
            continue
        if state == _INSERT:
            steps[i - 1, 0], steps[i - 1, 1] = -node, chances[i, width + place]
            i, opening, staying = i - 1, np.int64(MI), np.int64(II)
        else:
            node, place, opening, staying = node - 1, place_before(place, stripes), np.int64(MD), np.int64(DD)
        stay = cells[i, state * width + place] + move_at(moves, place, staying)
        if cells[i, place] + move_at(moves, place, opening) >= stay:
            state = _MATCH
    for outside in range(i):
        steps[outside, 0], steps[outside, 1] = 0, flank[outside + 1, BEFORE]
    return i + 1, last


@inline
def rescore(
    table: AnyArray,
    allowed: AnyArray,
    node_odds: AnyArray,
    residues: AnyArray,
    full_length: int,
    posteriors: AnyArray,
    rows: AnyArray,
    flanks: FloatArray,
    path: AnyArray,
    results: FloatArray,
) -> float:
    """The Forward score of `residues` as one domain of a longer sequence.

    `path` gets each residue's node (negative for an insert, 0 outside) and posterior. `results` gets the composition's
    log-odds, the sum of the path's posteriors, the first and last residue matched, and the mean total posterior of a
    residue, which is 1 unless float32 lost a path.
    """
    flank, out = scalars(flanks), scalars(results)
    total = forward(table, residues, full_length, np.float64(0), posteriors, flanks)
    if total == -math.inf:
        return total
    backward(table, residues, full_length, np.float64(0), total, posteriors, flanks, rows)
    out[0], out[4] = _composition(node_odds, count_stripes(table), residues, posteriors, flank, rows)
    out[1] = _accuracies(allowed, len(residues), posteriors, flank, rows)
    out[2], out[3] = _trace(allowed, len(node_odds) - 1, posteriors, flank, rows, path)
    return total
