"""What the recursions share: how pieces of sequences sit in lanes, and how each piece begins and ends.

A *piece* is a sequence or a stretch of one. A *group* has one piece in each lane, the longest first. A *block* is
a run of groups, held as a (columns, rows) array in which the lanes of one step are adjacent rows.

Neighbouring pieces overlap in one row, their *seam*, which belongs to the earlier piece. Two messages cross it:
the log filtered weights go forward, and the posterior comes back. Seam 0 stands for the ends of a sequence.
"""

from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.simd.elementary import exp, log
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.vector import Lanes, Vector, maximum, splat

# The fields of a group's table of pieces. An empty lane has length 0.
FIRST_ROW, LENGTH, SEAM_BEFORE, SEAM_AFTER, SEQUENCE, PIECE = range(6)
# How far a pass goes.
SCORE, FILTER, LOG_FILTER, SMOOTH, COUNT = range(5)
#: Stands in for -inf where it would be subtracted from itself.
LOWEST = -1.7e308


class Boundaries(NamedTuple):
    """What each piece is given at its two ends, and what it finds there."""

    entry: FloatArray  # (seams, N) log weights that the later piece starts from; row 0 is the log start
    exit: FloatArray  # (seams, N) posterior that the earlier piece goes back from; row 0 is the log end
    reached: FloatArray  # (seams, N) the earlier piece's own value for `entry`
    returned: FloatArray  # (seams, N) the later piece's own value for `exit`
    scores: FloatArray  # (pieces,) each piece's share of its sequence's log-likelihood
    weights: FloatArray  # (sequences,) what each sequence's posterior sums to


class Group(NamedTuple):
    pieces: Pointer  # scalars [field, lane]
    log_density: Pointer  # vectors [emission, step]
    emission_of: Pointer  # scalars [state]
    n_states: int
    steps: int
    last_step: Vector


@inline
def group_at(
    groups: IntArray, index: int, offset: int, log_density: FloatArray, emission_of: IntArray, lanes: Lanes
) -> Group:
    """Group `index` of a (groups, fields, lanes) table, which begins `offset` steps into its block."""
    pieces = at(scalars(groups), index * groups.shape[1], 0)
    densities = at(vectors(log_density, lanes), 0, offset)
    last_step = vectors(pieces, lanes)[LENGTH] - 1
    return Group(pieces, densities, scalars(emission_of), len(emission_of), pieces[LENGTH, 0], last_step)


@inline
def open_pieces(group: Group, entry: FloatArray, log_alpha: Pointer) -> None:
    """Write the log weights at each piece's first row.

    The start weights meet the density in log space, so a zero among them needs no special care later.
    """
    width = len(group.last_step)
    out, density = scalars(log_alpha), scalars(group.log_density)
    for lane in range(width):
        seam = group.pieces[SEAM_BEFORE, lane]
        for state in range(group.n_states):
            own = density[group.emission_of[state], lane] if seam == 0 else 0.0
            out[state * width + lane] = scalars(entry)[seam, state] + own


@inline
def pass_forward(group: Group, ends: Boundaries, last: Pointer, scale: Vector, end_score: Vector) -> None:
    """Record each piece's score, and its message if a seam follows.

    `last + scale` are the log weights at the piece's last row, and `end_score + scale` its score if none follows.
    """
    top = splat(-np.inf, scale)
    for state in range(group.n_states):
        top = maximum(last[state], top)
    for lane in range(len(scale)):
        if group.pieces[LENGTH, lane] > 0:
            seam = group.pieces[SEAM_AFTER, lane]
            scalars(ends.scores)[group.pieces[PIECE, lane]] = scale[lane] + (top[lane] if seam else end_score[lane])
            for state in range(group.n_states if seam else 0):
                weight = scalars(last)[state * len(scale) + lane]
                scalars(ends.reached)[seam, state] = weight - max(top[lane], LOWEST)


@inline
def close_pieces(group: Group, ends: Boundaries, last: Pointer, scale: Vector, gamma: Pointer) -> None:
    """Finish a forward pass (see `pass_forward`), and write the posterior at each piece's last row to `gamma`."""
    n, exits = group.n_states, scalars(ends.exit)
    top, total = splat(LOWEST, scale), splat(0.0, scale)
    for state in range(n):
        top = maximum(last[state] + exits[state], top)
    for state in range(n):
        gamma[state] = exp(last[state] + exits[state] - top)
        total += gamma[state]
    pass_forward(group, ends, last, scale, top + log(total))
    for lane in range(len(scale)):
        seam = group.pieces[SEAM_AFTER, lane]
        share = scalars(ends.weights)[group.pieces[SEQUENCE, lane]] / max(total[lane], 1.0)
        for state in range(n):
            cell = state * len(scale) + lane
            scalars(gamma)[cell] = exits[seam, state] if seam else scalars(gamma)[cell] * share


@inline
def pass_back(group: Group, ends: Boundaries, posterior: Pointer, last: Pointer, edge_counts: FloatArray) -> None:
    """Hand the posterior at a shared first row to its owner, and count the sequences' first and last states."""
    width, first, counts = len(group.last_step), scalars(posterior), scalars(edge_counts)
    for lane in range(width):
        before, after = group.pieces[SEAM_BEFORE, lane], group.pieces[SEAM_AFTER, lane]
        for state in range(group.n_states if group.pieces[LENGTH, lane] else 0):
            if before:
                scalars(ends.returned)[before, state] = first[state, lane]
                first[state, lane] = 0.0
            else:
                counts[0, state] += first[state, lane]
            if not after:
                counts[1, state] += scalars(last)[state * width + lane]
