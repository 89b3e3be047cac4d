"""From an alignment to weighted counts of a profile's emissions and moves."""

from typing import NamedTuple

import numpy as np

from hidmark.apps.profile.alignments import Alignment
from hidmark.apps.profile.alphabets import INVALID, Alphabet
from hidmark.apps.profile.kernels.layout import DD, DM, II, IM, MD, MI, MM, N_CODES
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.errors import DataError

#: A gap is a deletion. What lies beyond the ends of a fragment is missing, and counts for nothing.
GAP, MISSING = N_CODES - 2, N_CODES - 1


class Counts(NamedTuple):
    """Arrays shaped as a Profile's are, and the alignment column of each node."""

    match: FloatArray
    insert: FloatArray
    moves: FloatArray
    columns: IntArray


def count(alignment: Alignment, alphabet: Alphabet, symfrac: float, fragthresh: float) -> Counts:
    codes = _encode(alignment, alphabet)
    is_residue = codes < GAP
    inside = np.logical_or.accumulate(is_residue) & np.logical_or.accumulate(is_residue[::-1])[::-1]
    codes[~inside & (is_residue.sum(axis=0) <= fragthresh * len(codes))] = MISSING
    weights = _position_weights(codes, alphabet.size)
    tallies = _tally(codes, weights)
    residues = tallies[:, :GAP].sum(axis=1)
    columns = np.flatnonzero((residues > 0) & (residues >= (symfrac - 1e-9) * (residues + tallies[:, GAP])))
    if not len(columns):
        raise DataError(f"No column of {alignment.name} has residues in a share of {symfrac:g} of its sequences.")
    states, inserted = _paths(codes, columns)
    # As in HMMER, a fragment's last match is left out along with the move that follows it.
    codes[columns] = np.where(states[2:] == MISSING, MISSING, states[1:-1])
    shares, tallies = alphabet.shares(), _tally(codes, weights)
    insert = np.zeros((len(columns) + 1, alphabet.size))
    others = np.setdiff1d(np.arange(len(codes)), columns)
    np.add.at(insert, np.searchsorted(columns, others), tallies[others] @ shares)
    return Counts(tallies[columns] @ shares, insert, _count_moves(states, inserted, weights), columns)


def _encode(alignment: Alignment, alphabet: Alphabet) -> AnyArray:
    """Codes, (n_columns, n_sequences)."""
    text = "".join(row.residues for row in alignment.rows)
    codes = alphabet.encode(text).copy()
    characters = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
    codes[np.isin(characters, list(b"-._*"))], codes[characters == ord("~")] = GAP, MISSING
    if codes.max(initial=0) == INVALID:
        row, column = divmod(int(codes.argmax()), len(alignment.rows[0].residues))
        name, residues = alignment.rows[row][:2]
        raise DataError(f"{name} has {residues[column]!r} in column {column + 1}, which is not {alphabet.name}.")
    return codes.reshape(len(alignment.rows), -1).T.copy()


def _tally(codes: AnyArray, weights: FloatArray | None = None) -> FloatArray:
    return np.array([np.bincount(column, weights, N_CODES) for column in codes], float).reshape(-1, N_CODES)


def _position_weights(codes: AnyArray, size: int) -> FloatArray:
    """Henikoff's weights, over the columns that are mostly residues: a rare residue marks a rare sequence."""
    tallies = _tally(codes)
    chosen = np.flatnonzero(tallies[:, :GAP].sum(axis=1) > tallies[:, GAP])
    totals, lengths = np.zeros((2, codes.shape[1]))
    for column in chosen if len(chosen) else range(len(codes)):
        credit, seen = np.zeros(N_CODES), tallies[column, :size]
        credit[:size] = 1 / np.maximum(seen * np.count_nonzero(seen), 1)
        totals += credit[codes[column]]
        lengths += codes[column] < size
    weights = totals / np.maximum(lengths, 1)
    return weights / weights.mean() if weights.any() else np.ones(len(weights))


def _paths(codes: AnyArray, columns: IntArray) -> tuple[AnyArray, IntArray]:
    """Each sequence's code at the begin state, each node and the end; and how many residues it inserts after each.

    No move joins a delete and an insert, so such a delete takes the nearest inserted residue. `codes` is changed.
    """
    edges = [-1, *columns.tolist(), len(codes)]
    inserted = np.zeros((len(columns) + 1, codes.shape[1]), np.int64)
    for node in np.flatnonzero(np.diff(edges) > 1):
        left, right = edges[node], edges[node + 1]
        between = codes[left + 1 : right]
        for column, nearest_first in ((left, between), (right, between[::-1])):
            if 0 <= column < len(codes):
                rows = np.flatnonzero((codes[column] == GAP) & (between < GAP).any(axis=0))
                taken = (nearest_first[:, rows] < GAP).argmax(axis=0), rows
                codes[column, rows], nearest_first[taken] = nearest_first[taken], GAP
        inserted[node] = (between < GAP).sum(axis=0)
    begin, end = (np.where(codes[side] == MISSING, MISSING, 0).astype(np.uint8) for side in (0, -1))
    return np.vstack([begin, codes[columns], end]), inserted


def _count_moves(states: AnyArray, inserted: IntArray, weights: FloatArray) -> FloatArray:
    matched, deleted = states < GAP, states == GAP
    through = matched[:-1] & matched[1:]
    opened = through & (inserted > 0)
    moves: dict[int, AnyArray] = {MM: through & ~opened, MI: opened, IM: opened, II: opened * (inserted - 1)}
    moves |= {MD: matched[:-1] & deleted[1:], DM: deleted[:-1] & matched[1:], DD: deleted[:-1] & deleted[1:]}
    return np.column_stack([moves[move] @ weights for move in sorted(moves)])
