"""The messages at the seams of a chain that never forgets, from each piece's transfer matrix.

Entry (i, j) of that matrix is the log weight of going from state i at the piece's first row to j at its last.
"""

import math

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.pieces import LOWEST, SEAM_AFTER, SEAM_BEFORE, SEQUENCE, Boundaries
from hidmark.kernels.simd.jit import inline, kernel
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars

#: A matrix is scaled by its best entry. If the entries that matter lie this far below, they have lost digits.
_FURTHEST = -1e5


@inline
def _combine(message: Pointer, column: Pointer, n: int, maximizes: bool, shares: Pointer) -> float:
    """The log of the sum, or the largest, of exp(message[i] + column[i, 0]). Each i's part in it goes to `shares`."""
    best, winner, total = -np.inf, 0, 0.0
    for state in range(n):
        if message[state] + column[state, 0] > best:
            best, winner = message[state] + column[state, 0], state
    for state in range(n):
        gap = message[state] + column[state, 0] - best
        shares[state] = 1.0 if state == winner else math.exp(gap) if gap > -700 and not maximizes else 0.0
        total += shares[state]
    for state in range(n):
        shares[state] /= total
    return best + math.log(total)


@kernel
def cross_seams(
    matrices: FloatArray, scales: FloatArray, pieces: IntArray, ends: Boundaries, maximizes: bool, shares: FloatArray
) -> bool:
    """Write every entry, exit and score of `ends`. Return whether they kept their precision.

    Parameters
    ----------
    matrices : (pieces, N, N), each less its log scale in `scales`. A sequence's first has the density of its first row.
    pieces : (pieces, fields), in the order of the data
    shares : (pieces, N + 2, N) working memory: where each last state comes from, their posterior, and their weights
    """
    n, entry, exit, table = matrices.shape[1], scalars(ends.entry), scalars(ends.exit), scalars(pieces)
    for piece in range(len(pieces)):
        own, matrix = at(scalars(shares), piece * (n + 2), 0), at(scalars(matrices), piece * n, 0)
        message, after, top = at(entry, table[piece, SEAM_BEFORE], 0), table[piece, SEAM_AFTER], LOWEST
        for state in range(n):
            own[n + 1, state] = _combine(message, at(matrix, 0, state), n, maximizes, at(own, state, 0))
            top = max(own[n + 1, state], top)
        for state in range(n if after else 0):
            entry[after, state] = own[n + 1, state] - top
        if top < _FURTHEST:
            return False
        if not after:
            top = _combine(at(own, n + 1, 0), restride(exit, 1), n, maximizes, at(own, n, 0))
        scalars(ends.scores)[piece] = scalars(scales)[piece] + top
    for piece in range(len(pieces) - 1, 0, -1):
        own, before = at(scalars(shares), piece * (n + 2), 0), table[piece, SEAM_BEFORE]
        for source in range(n if before else 0):
            total = 0.0
            for state in range(n):
                total += own[n, state] * own[state, source]
            own[-2, source] = total
            exit[before, source] = total * scalars(ends.weights)[table[piece, SEQUENCE]]
    return True
