"""Splitting a region into domains: sample paths through it, and cluster their matched segments.

The generator, and the order in which choices are laid out, are those that give HMMER's samples for the same seed.
"""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    DD,
    DM,
    ENTER,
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
    N_CODES,
    N_SAMPLES,
    SCALE,
)
from hidmark.apps.profile.kernels.posteriors import flank_moves, forward
from hidmark.apps.profile.kernels.rows import count_stripes, move_at, place_before
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Vector, splat

_MATCH, _INSERT, _DELETE, _BEGIN = range(4)
#: Segments are linked if they overlap by this share of the shorter, and one pair of ends is on nearby diagonals.
_OVERLAP, _DIAGONALS = 0.8, 4


@inline
def _roll(generator: Pointer) -> float:
    generator[0] = (generator[0] * 69069 + 1) & 0xFFFFFFFF
    return generator[0] * 2.0**-32


@inline
def _leave_flank(flank: Pointer, column: int, i: int, loop: float, generator: Pointer) -> int:
    """Walk back through a flanking state from residue i. Return the residue at which a domain ends."""
    while i > 1:
        stay = flank[i - 1, column] * loop
        if flank[i, SCALE] != flank[i - 1, SCALE]:
            stay *= math.exp(flank[i - 1, SCALE] - flank[i, SCALE])
        if _roll(generator) * flank[i, column] >= stay:
            return i
        i -= 1
    _roll(generator)
    return i


@inline
def _choose_exit(row: Pointer, places: IntArray, width: int, remaining: float) -> tuple[int, int]:
    """The node and state that a domain ends in. Nodes are tried four at a time, a quarter of the profile apart."""
    nodes, place = len(places) - 1, scalars(places)
    quarter = max(2, (nodes + 3) // 4)
    best, chosen = 0.0, (1, 0)
    for first in range(1, quarter + 1):
        for choice in range(8):
            node, state = first + choice % 4 * quarter, _DELETE * (choice // 4)
            if node <= nodes:
                weight = row[state * width + place[node]]
                remaining -= weight
                if remaining < 0:
                    return node, state
                if weight > best:
                    best, chosen = weight, (node, state)
    return chosen  # rounding left a sliver unclaimed


@inline
def _walk_domain(
    table: AnyArray,
    node_odds: AnyArray,
    places: IntArray,
    cells: Pointer,
    flank: Pointer,
    i: int,
    generator: Pointer,
    segment: Pointer,
) -> Vector:
    """Sample back from a domain's end at residue i, and fill `segment`. Return the mean odds of the nodes used."""
    stripes, moves, odds = count_stripes(table), scalars(table), vectors(node_odds, N_CODES)
    width, last = stripes * FLOAT_LANES, i
    node, state = _choose_exit(at(cells, i, 0), places, width, _roll(generator) * flank[i, FLANK_E])
    place, total = scalars(places)[node], splat(np.float32(0), N_CODES)
    segment[1], segment[3] = last, 0
    while state != _BEGIN and i > 0 and node > 0:
        roll = _roll(generator)
        if state == _MATCH:
            total += odds[node]
            segment[3] = max(segment[3], node)
            begin = flank[i - 1, FLANK_B] * move_at(moves, place, ENTER)
            i, node, place = i - 1, node - 1, place_before(place, stripes)
            if node:
                match = begin + cells[i, place] * move_at(moves, place, MM)
                insert = match + cells[i, width + place] * move_at(moves, place, IM)
                roll *= insert + cells[i, 2 * width + place] * move_at(moves, place, DM)
                state = _BEGIN if roll < begin else _MATCH if roll < match else _INSERT if roll < insert else _DELETE
            continue
        if state == _INSERT:
            total += odds[node]
            i, opening, staying = i - 1, np.int64(MI), np.int64(II)
        else:
            node, place, opening, staying = node - 1, place_before(place, stripes), np.int64(MD), np.int64(DD)
        opened = cells[i, place] * move_at(moves, place, opening)
        if roll * (opened + cells[i, state * width + place] * move_at(moves, place, staying)) <= opened:
            state = _MATCH
    segment[0], segment[2] = i + 1, node + 1
    return total * (1 / (last - i))


@inline
def _overlap(a: Pointer, b: Pointer, first: int, extra: int) -> bool:
    shared = min(a[first + 1], b[first + 1]) - max(a[first], b[first]) + extra
    return shared / (min(a[first + 1] - a[first], b[first + 1] - b[first]) + 1) >= _OVERLAP


@inline
def _linked(a: Pointer, b: Pointer) -> bool:
    near = abs(a[0] - a[2] - b[0] + b[2]) <= _DIAGONALS or abs(a[1] - a[3] - b[1] + b[3]) <= _DIAGONALS
    return near and _overlap(a, b, np.int64(0), np.int64(1)) and _overlap(a, b, np.int64(2), np.int64(0))


@inline
def _cluster(segments: Pointer, count: int) -> None:
    """Single linkage. Segments are moved so that each cluster is contiguous, and numbered in their last column."""
    settled, cluster = 0, 0
    for current in range(count):
        if current == settled:
            settled, cluster = settled + 1, cluster + 1
        segments[current, 5] = cluster
        for other in range(settled, count):
            if _linked(at(segments, current, 0), at(segments, other, 0)):
                for k in range(5):
                    segments[other, k], segments[settled, k] = segments[settled, k], segments[other, k]
                settled += 1


@inline
def sample_domains(
    table: AnyArray,
    node_odds: AnyArray,
    places: IntArray,
    residues: AnyArray,
    full_length: int,
    generator: IntArray,
    rows: AnyArray,
    flanks: FloatArray,
    segments: AnyArray,
    odds: FloatArray,
) -> int:
    """Sample paths through a region, and return how many matched segments they hold.

    A row of `segments` gets the first and last residue, the first and last node, the path and the cluster.
    `odds`, ones on entry, gets each residue's mean odds under the composition of the domain that it fell in.
    """
    flank, found, state, mean = scalars(flanks), scalars(segments), scalars(generator), scalars(odds)
    forward(table, residues, full_length, np.float64(0.5), rows, flanks)
    loop, count = flank_moves(full_length, np.float64(0.5))[0], 0
    for sample in range(N_SAMPLES):
        i, column = len(residues), np.int64(FLANK_C)
        while i > 0:
            i, segment = _leave_flank(flank, column, i, loop, state), at(found, count, 0)
            composition = _walk_domain(table, node_odds, places, scalars(rows), flank, i, state, segment)
            for inside in range(segment[0], i):
                mean[inside] += (composition[scalars(residues)[inside]] - 1) * (1 / N_SAMPLES)
            segment[4], count = sample, count + 1
            i, column = min(segment[0], i) - 1, np.int64(FLANK_J)
            if _roll(state) * (flank[i, FLANK_N] + flank[i, FLANK_J]) < flank[i, FLANK_N]:
                break
    _cluster(found, count)
    return count
