"""From an alignment to weighted counts of a profile's emissions and moves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hidmark.apps.profile.alignments import Alignment
from hidmark.apps.profile.alphabets import INVALID, Alphabet
from hidmark.apps.profile.kernels.layout import DD, DM, II, IM, MD, MI, MM, N_CODES
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.errors import DataError, argument
from hidmark.kernels.simd.linking import Linked

#: A gap is a deletion. What lies beyond the ends of a fragment is missing, and counts for nothing.
GAP, MISSING = N_CODES - 2, N_CODES - 1
#: Cells that are widened to eight bytes at a time.
_CELLS = 1 << 20

_one_at_a_time = Linked("hidmark.apps.profile.kernels.checksum", "one_at_a_time")


class Counts(NamedTuple):
    """Arrays shaped as a Profile's are, the alignment column of each node, and the alignment's checksum."""

    match: FloatArray
    insert: FloatArray
    moves: FloatArray
    columns: IntArray
    checksum: int


def count(alignment: Alignment, alphabet: Alphabet, symfrac: float, fragthresh: float, hand: bool) -> Counts:
    """With `hand`, the nodes are the columns that the alignment's reference line marks."""
    codes, checksum = _encode(alignment, alphabet)
    is_residue = codes < GAP
    inside = np.logical_or.accumulate(is_residue) & np.logical_or.accumulate(is_residue[::-1])[::-1]
    codes[~inside & (is_residue.sum(axis=0) <= fragthresh * len(codes))] = MISSING
    if hand:
        columns = np.flatnonzero([mark not in "-._~" for mark in alignment.reference])
        if not len(columns):
            raise DataError(f"{argument('hand', True)} needs a #=GC RF line with marks, but {alignment.name} has none.")
        weights = _position_weights(codes[columns], alphabet.size)
    else:
        weights = _position_weights(codes[_mostly_residues(codes)], alphabet.size)
        columns = _occupied_columns(codes, weights, symfrac)
        if not len(columns):
            raise DataError(f"No column of {alignment.name} has residues in a share of {symfrac:g} of its sequences.")
    if "m" in alignment.mask:  # a masked column's residues count as unknown
        codes[is_residue & np.array([[mark == "m"] for mark in alignment.mask])] = alphabet.stop - 1
    states, inserted = _paths(codes, columns)
    # As in HMMER, a fragment's last match is left out along with the move that follows it.
    codes[columns] = np.where(states[2:] == MISSING, MISSING, states[1:-1])
    shares, tallies = alphabet.even_shares, _tally(codes, weights)
    insert = np.zeros((len(columns) + 1, alphabet.size))
    others = np.setdiff1d(np.arange(len(codes)), columns)
    np.add.at(insert, np.searchsorted(columns, others), tallies[others] @ shares)
    return Counts(tallies[columns] @ shares, insert, _count_moves(states, inserted, weights), columns, checksum)


def _encode(alignment: Alignment, alphabet: Alphabet) -> tuple[AnyArray, int]:
    """Codes, (n_columns, n_sequences); and the checksum of the rows as HMMER encodes them."""
    text = "".join(row.residues for row in alignment.rows)
    codes = alphabet.encode(text).copy()
    characters = np.frombuffer(text.encode("ascii", "replace"), np.uint8)
    codes[np.isin(characters, list(b"-._*"))], codes[characters == ord("~")] = GAP, MISSING
    if codes.max(initial=0) == INVALID:
        row, column = divmod(int(codes.argmax()), len(alignment.rows[0].residues))
        name, residues = alignment.rows[row][:2]
        raise DataError(f"{name} has {residues[column]!r} in column {column + 1}, which is not {alphabet.name}.")
    numbers = np.zeros(N_CODES, np.uint8)
    numbers[: alphabet.stop + 1], numbers[GAP:] = alphabet.file_codes, (alphabet.size, alphabet.n_file_codes - 1)
    checksum = _one_at_a_time(numbers[np.where(characters == ord("*"), np.uint8(alphabet.stop), codes)])
    return codes.reshape(len(alignment.rows), -1).T.copy(), int(checksum)


def _keyed(codes: AnyArray) -> Iterator[IntArray]:
    """Runs of columns, with each column's codes made distinct from those of the others in its run."""
    for run in np.array_split(codes, min(codes.size // _CELLS + 1, max(len(codes), 1))):
        yield run + N_CODES * np.arange(len(run))[:, None]


def _tally(codes: AnyArray, weights: FloatArray | None = None) -> FloatArray:
    """(n_columns, N_CODES) counts."""
    tallies = [
        np.bincount(keys.ravel(), None if weights is None else np.tile(weights, len(keys)), len(keys) * N_CODES)
        for keys in _keyed(codes)
    ]
    return np.concatenate(tallies, dtype=float).reshape(-1, N_CODES)


def _mostly_residues(codes: AnyArray) -> BoolArray:
    """Those columns; or all, if there are none."""
    chosen = (codes < GAP).sum(axis=1) > (codes == GAP).sum(axis=1)
    return chosen if chosen.any() else ~chosen


def _occupied_columns(codes: AnyArray, weights: FloatArray, symfrac: float) -> IntArray:
    tallies = _tally(codes, weights)
    residues = tallies[:, :GAP].sum(axis=1)
    return np.flatnonzero((residues > 0) & (residues >= (symfrac - 1e-9) * (residues + tallies[:, GAP])))


def _position_weights(codes: AnyArray, size: int) -> FloatArray:
    """Henikoff's weights: a rare residue marks a rare sequence."""
    totals, lengths = np.zeros(codes.shape[1]), (codes < size).sum(axis=0)
    for keys in _keyed(codes):
        seen = np.bincount(keys.ravel(), minlength=len(keys) * N_CODES).reshape(-1, N_CODES) * (
            np.arange(N_CODES) < size
        )
        credit = (seen > 0) / np.maximum(seen * np.count_nonzero(seen, axis=1, keepdims=True), 1)
        totals += credit.take(keys).sum(axis=0)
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
