"""A profile's local-alignment scores, laid out for the kernels as `kernels/layout.py` describes."""

import math
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hidmark.apps.profile.kernels import layout
from hidmark.apps.profile.kernels.layout import DD, DM, ENTER, EXIT, MD, MI, MM, N_CODES, N_MOVES, N_SPANS, REACH
from hidmark.arrays import AnyArray, FloatArray, IntArray, safe_log
from hidmark.runtime.workspace import aligned_zeros

if TYPE_CHECKING:
    from hidmark.apps.profile.model import Profile

#: Stands for -inf where scores are averaged, since 0 * -inf is NaN. Its exponential is exactly 0.
_IMPOSSIBLE = -1e6


class Consensus(NamedTuple):
    """What showing an alignment needs of a profile: its letters, and (node, code) whether a match scores above 0."""

    letters: str
    residues: str
    favoured: AnyArray


def occupancy(transitions: FloatArray) -> FloatArray:
    """The chance that a path through the whole profile uses each match state."""
    stay, rejoin = (transitions[:-1, MM] + transitions[:-1, MI]).tolist(), transitions[:-1, DM].tolist()
    steps = accumulate(zip(stay, rejoin), lambda used, move: used * move[0] + (1 - used) * move[1], initial=1.0)
    return np.array(list(steps)[1:])


class Scoring:
    """Each table is made when it is first needed: in a scan, most profiles never get past the filters."""

    def __init__(self, profile: "Profile") -> None:
        self.alphabet = alphabet = profile.residues
        self.nodes = nodes = len(profile)
        self._letters = profile.consensus
        self._odds = profile.match / alphabet.background
        # An ambiguous residue gets the mean score of those that it may be. No state emits `*`.
        self._scores = np.maximum(safe_log(self._odds), _IMPOSSIBLE) @ alphabet.shares(alphabet.background).T
        self._scores[:, alphabet.stop :] = _IMPOSSIBLE
        self._moves = np.full((nodes, N_MOVES), -np.inf)
        self._moves[:-1, :ENTER] = safe_log(profile.transitions[1:-1])
        used = occupancy(profile.transitions)
        self._moves[:, ENTER] = safe_log(used / (used @ np.arange(nodes, 0, -1)))
        self._moves[:, EXIT] = 0
        self.composition = np.ones(N_CODES)
        known = alphabet.members[: alphabet.stop]
        # Where a file has no COMPO line, HMMER's biased state emits nothing.
        mean = np.zeros(alphabet.size) if profile.composition is None else profile.composition
        self.composition[: alphabet.stop] = known @ mean / (known @ alphabet.background)

    @cached_property
    def ring(self) -> AnyArray:
        """(N_CODES, nodes + 1 + BAND) bytes: the match scores, a node that nothing passes, and round again."""
        cut = np.full((N_CODES, self.nodes + 1), -128, np.int8)
        cut[:, :-1] = _rounded(self._scores, layout.BYTE_SCALE).clip(-128, 127).T
        return cut.take(np.arange(self.nodes + 1 + layout.BAND), axis=1, mode="wrap")

    @cached_property
    def filters(self) -> tuple[AnyArray, AnyArray, AnyArray]:
        """The ring, and the tables of words for MSV and for Viterbi."""
        nodes, coarse = self.nodes, _rounded(self._scores, layout.BYTE_SCALE)
        straight = np.full_like(self._moves, -np.inf)
        straight[:, [MM, EXIT, ENTER]] = 0, 0, round(layout.BYTE_SCALE * math.log(2 / (nodes * (nodes + 1))))
        fine = (_rounded(values, layout.WORD_SCALE) for values in (self._moves, self._scores))
        return self.ring, _words(straight, coarse), _words(*fine)

    @cached_property
    def ceiling(self) -> int:
        """Where HMMER's MSV bytes overflow, and the sequence passes whatever its composition."""
        return 255 - round(layout.BYTE_SCALE * max(float(self._scores.max()), 0.0))

    @cached_property
    def table(self) -> AnyArray:
        """Odds, for Forward and Backward."""
        moves = self._moves.copy()
        onward = np.exp(moves[:0:-1, DD]).tolist()
        ways_out = list(accumulate(onward, lambda later, move: 1 + move * later, initial=0.0))[::-1]
        moves[:, EXIT] = np.log1p(np.exp(moves[:, MD]) * ways_out)
        logs = _striped(moves, self._scores, layout.FLOAT_LANES)
        return _aligned(np.exp(logs.clip(-80)) * (logs > -80), np.float32)

    def table_against(self, background: FloatArray) -> AnyArray:
        """`table`, with other background frequencies."""
        table, usual = _aligned(self.table, np.float32), self.alphabet.background
        emissions = table[-N_CODES * -(-self.nodes // layout.FLOAT_LANES) :].reshape(N_CODES, -1)
        emissions *= np.exp(self.alphabet.shares(usual) @ np.log(usual / background))[:, None]
        return table

    @cached_property
    def allowed(self) -> AnyArray:
        """0 for each possible move and -inf for the rest, for optimal accuracy."""
        moves = np.where(self._moves > -np.inf, 0, -np.inf)
        return _aligned(_striped(moves, self._scores, layout.FLOAT_LANES), np.float32)

    @cached_property
    def node_odds(self) -> AnyArray:
        """(nodes + 1, N_CODES): emission odds, from which a domain's own composition is averaged."""
        odds = np.ones((self.nodes + 1, N_CODES))
        odds[1:, : self.alphabet.stop] = self._odds @ self.alphabet.shares()[: self.alphabet.stop].T
        return _aligned(odds, np.float32)

    @cached_property
    def places(self) -> IntArray:
        """Where each node (from 1) lies in a row of floats."""
        lane, stripe = np.divmod(np.arange(-1, self.nodes), -(-self.nodes // layout.FLOAT_LANES))
        return stripe * layout.FLOAT_LANES + lane

    @cached_property
    def consensus(self) -> Consensus:
        return Consensus(self._letters, self.alphabet.letters, self._scores > 0)


def _rounded(values: FloatArray, scale: float) -> FloatArray:
    return np.rint(values * scale)


def _words(moves: FloatArray, scores: FloatArray) -> AnyArray:
    return _aligned(_striped(moves, scores, layout.WORD_LANES).clip(-32768, 32767), np.int16)


def _aligned(values: AnyArray, dtype: Any) -> AnyArray:
    array = aligned_zeros(*values.shape, dtype=dtype)
    array[:] = values
    return array


def _striped(moves: FloatArray, scores: FloatArray, lanes: int) -> FloatArray:
    """A table of log weights."""
    stripes = -(-len(moves) // lanes)
    padded = np.full((lanes * stripes, N_MOVES + N_CODES), -np.inf)
    padded[: len(moves), :N_MOVES], padded[: len(moves), N_MOVES:] = moves, scores
    nodes = padded.reshape(lanes, stripes, -1)
    deleted = nodes[:, :, DD].cumsum(axis=1)
    nodes[:, 0, REACH], nodes[:, 1:, REACH] = 0, deleted[:, :-1]
    table = np.full((N_SPANS + stripes * (N_MOVES + N_CODES), lanes), -np.inf)
    table[0, 1:] = deleted[:-1, -1]
    for level in range(N_SPANS - 1):
        table[level + 1, 2**level :] = table[level, 2**level :] + table[level, : -(2**level)]
    first_emission = N_SPANS + stripes * N_MOVES
    table[N_SPANS:first_emission].reshape(stripes, N_MOVES, lanes)[:] = nodes[:, :, :N_MOVES].transpose(1, 2, 0)
    table[first_emission:].reshape(N_CODES, stripes, lanes)[:] = nodes[:, :, N_MOVES:].T
    return table
