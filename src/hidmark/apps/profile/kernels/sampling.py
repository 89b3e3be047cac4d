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
#: The generator's state times this is a roll between 0 and 1.
_UNIT = 2.0**-32


@inline
def _next(generator: int) -> int:
    return (generator * 69069 + 1) & 0xFFFFFFFF


@inline
def _leave_flank(flank: Pointer, column: int, i: int, loop: float, generator: int) -> tuple[int, int]:
    """Walk back through a flanking state from residue i. Return the residue where a domain ends, and the generator."""
    generator = _next(generator)
    while i > 1:
        stay = flank[i - 1, column] * loop
        if flank[i, SCALE] != flank[i - 1, SCALE]:
            stay *= math.exp(flank[i - 1, SCALE] - flank[i, SCALE])
        if generator * _UNIT * flank[i, column] >= stay:
            break
        i, generator = i - 1, _next(generator)
    return i, generator


@inline
def _exit_at(choice: int, quarter: int) -> tuple[int, int]:
    """Exits are tried four nodes at a time, a quarter of the profile apart: their match states, then their deletes."""
    return 1 + (choice >> 3) + (choice & 3) * quarter, _DELETE if choice & 4 else _MATCH


@inline
def _choose_exit(row: Pointer, places: IntArray, width: int, roll: float, totals: Pointer) -> tuple[int, int]:
    """The node and state that a domain ends in. `totals` keeps the row's running sums; it starts as -1."""
    nodes, quarter = len(places) - 1, max(2, (len(places) + 2) // 4)
    if totals[0] < 0:
        total = 0.0
        for choice in range(8 * quarter):
            node, state = _exit_at(choice, quarter)
            if node <= nodes:
                total += row[state * width + scalars(places)[node]]
            totals[choice] = total
    low, size = 0, 8 * quarter
    target = roll * totals[size - 1]
    while size > 1:
        half = size >> 1
        low, size = low + half * (totals[low + half - 1] <= target), size - half
    node, state = _exit_at(low, quarter)
    return min(node, nodes), state


@inline
def _weigh_sources(
    moves: Pointer, row: Pointer, width: int, begin: float, node: int, place: int, known: Pointer
) -> None:
    """Note the rolls below which the match state at `place` was reached from the begin, match and insert states."""
    begin *= move_at(moves, place, ENTER)
    match = insert = total = begin
    if node > 1:
        place = place_before(place, width // FLOAT_LANES)
        match = begin + row[place] * move_at(moves, place, MM)
        insert = match + row[width + place] * move_at(moves, place, IM)
        total = insert + row[2 * width + place] * move_at(moves, place, DM)
    scale = 1 / (_UNIT * max(total, 1e-200))
    known[0], known[1], known[2], known[3] = node, begin * scale, match * scale, insert * scale


@inline
def _walk_domain(
    table: AnyArray,
    node_odds: AnyArray,
    places: IntArray,
    cells: Pointer,
    flank: Pointer,
    sources: Pointer,
    i: int,
    node: int,
    state: int,
    generator: int,
    segment: Pointer,
) -> tuple[Vector, int]:
    """Sample back from a domain's end, and fill `segment`. Return the mean odds of the nodes used, and the generator.

    Most paths share most of their cells, so `sources` remembers the choices at each residue's latest match state.
    """
    moves, odds, place_of = scalars(table), vectors(node_odds, N_CODES), scalars(places)
    width, last, last_node, total = count_stripes(table) * FLOAT_LANES, i, 0, splat(np.float32(0), N_CODES)
    while state != _BEGIN and i > 0 and node > 0:
        if state == _MATCH:
            last_node = max(last_node, node)
            while True:
                known, generator = at(sources, i, 0), _next(generator)
                if known[0] != node:
                    _weigh_sources(
                        moves, at(cells, i - 1, 0), width, flank[i - 1, FLANK_B], node, place_of[node], known
                    )
                total += odds[node]
                i, node = i - 1, node - 1
                if not known[1] <= generator < known[2] or i == 0:
                    break
            state = _BEGIN if generator < known[2] else _INSERT if generator < known[3] else _DELETE
            continue
        if state == _INSERT:
            total += odds[node]
            i, opening, staying = i - 1, np.int64(MI), np.int64(II)
        else:
            node, opening, staying = node - 1, np.int64(MD), np.int64(DD)
        place, generator = place_of[max(node, 1)], _next(generator)
        opened = cells[i, place] * move_at(moves, place, opening)
        if generator * _UNIT * (opened + cells[i, state * width + place] * move_at(moves, place, staying)) <= opened:
            state = _MATCH
    segment[0], segment[1], segment[2], segment[3] = i + 1, last, node + 1, last_node
    return total * (1 / (last - i)), generator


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
    generator: int,
    rows: AnyArray,
    flanks: FloatArray,
    exits: AnyArray,
    sources: AnyArray,
    changes: AnyArray,
    segments: AnyArray,
    odds: FloatArray,
) -> int:
    """Sample paths through a region, and return how many matched segments they hold.

    A row of `segments` gets the first and last residue, the first and last node, the path and the cluster.
    `odds` gets each residue's mean odds under the composition of the domain that it fell in. The working memory has
    a row for each residue and one more: of `exits` as of `rows`, 4 integers of `sources`, N_CODES of `changes`.
    """
    flank, found, cells, change = scalars(flanks), scalars(segments), scalars(rows), vectors(changes, N_CODES)
    forward(table, residues, full_length, np.float64(0.5), rows, flanks)
    loop, count, width = flank_moves(full_length, np.float64(0.5))[0], 0, count_stripes(table) * FLOAT_LANES
    for i in range(len(residues) + 1):
        scalars(exits)[i, 0], scalars(sources)[i, 0], change[i] = -1, 0, np.float32(0)
    for sample in range(N_SAMPLES):
        i, column = len(residues), np.int64(FLANK_C)
        while i > 0:
            i, generator = _leave_flank(flank, column, i, loop, generator)
            segment, generator = at(found, count, 0), _next(generator)
            node, state = _choose_exit(at(cells, i, 0), places, width, generator * _UNIT, at(scalars(exits), i, 0))
            composition, generator = _walk_domain(
                table, node_odds, places, cells, flank, scalars(sources), i, node, state, generator, segment
            )
            first = min(segment[0], i)
            if first < i:
                change[first] += composition - 1
                change[i] -= composition - 1
            segment[4], count = sample, count + 1
            i, column, generator = first - 1, np.int64(FLANK_J), _next(generator)
            if generator * _UNIT * (flank[i, FLANK_N] + flank[i, FLANK_J]) < flank[i, FLANK_N]:
                break
    for i in range(len(residues)):
        odds[i] = 1 + scalars(changes)[i, residues[i]] / N_SAMPLES
        change[i + 1] += change[i]
    _cluster(found, count)
    return count
