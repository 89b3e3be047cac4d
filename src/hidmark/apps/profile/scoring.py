"""A profile's local-alignment scores, laid out for the kernels as `kernels/layout.py` describes."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.apps.profile.alphabets import Alphabet
from hidmark.apps.profile.kernels import layout
from hidmark.apps.profile.kernels.layout import BYTE_SCALE, ENTER, FLOAT_LANES, MM, N_CODES, N_MOVES, N_SPANS
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.workspace import aligned_zeros

if TYPE_CHECKING:
    from hidmark.apps.profile.model import Profile

_occupancy, _local_moves, _match_scores, _fill_words, _fill_floats, _longest_emission = (
    Linked("hidmark.apps.profile.kernels.tables", name)
    for name in ("occupancy", "local_moves", "match_scores", "fill_words", "fill_floats", "longest_emission")
)

#: The share of a profile's paths that may be longer than its longest likely hit.
LENGTH_TAIL = 1e-7


class Consensus(NamedTuple):
    """What showing an alignment needs of a profile: its letters, and (node, code) whether a match scores above 0."""

    letters: str
    residues: str
    favoured: AnyArray


def occupancy(transitions: FloatArray) -> FloatArray:
    """The chance that a path through the whole profile uses each match state."""
    _occupancy(transitions, used := np.empty(len(transitions) - 1))
    return used


def longest_hit(transitions: FloatArray) -> int:
    """HMMER's MAXL: the length that all but LENGTH_TAIL of the profile's paths stay within."""
    nodes = len(transitions) - 1
    bound = max(nodes, min(20 * nodes, 100_000))
    return int(_longest_emission(transitions, LENGTH_TAIL, bound, np.zeros((nodes + 1, 2))))


def match_scores(match: FloatArray, alphabet: Alphabet) -> tuple[FloatArray, float]:
    """(nodes, N_CODES) nats, and the best. An ambiguous residue gets the mean score of those that it may be."""
    scores = np.empty((len(match), N_CODES))
    return scores, _match_scores(match, alphabet.background, alphabet.shares_by_residue, scores)


def byte_scores(scores: FloatArray) -> AnyArray:
    """(N_CODES, nodes), as the ungapped filter takes them."""
    return np.rint(scores * BYTE_SCALE).clip(-128, 127).astype(np.int8).T


def entry_cost(nodes: int | IntArray) -> AnyArray:
    """The bytes that an ungapped match pays to start at its node."""
    return np.rint(BYTE_SCALE * np.log(2 / (nodes * (nodes + 1.0))))


def toll(nodes: int | IntArray) -> AnyArray:
    """The bytes that an ungapped match pays to start and to end."""
    return entry_cost(nodes) + round(BYTE_SCALE * math.log(0.5))


class Scoring:
    """Each table is made when it is first needed: in a scan, most profiles never get past the filters."""

    def __init__(self, profile: "Profile") -> None:
        self.alphabet = alphabet = profile.residues
        self.nodes = nodes = len(profile)
        self._letters, self._match = profile.consensus, profile.match
        #: (nodes, N_CODES) and (nodes, N_MOVES) nats.
        (self.scores, best), self.moves = match_scores(profile.match, alphabet), np.empty((nodes, N_MOVES))
        _local_moves(profile.transitions, np.empty(nodes), self.moves)
        # Where a file has no COMPO line, HMMER's biased state emits nothing.
        self.composition = (
            np.zeros(N_CODES) if profile.composition is None else alphabet.odds_weights @ profile.composition
        )
        self.composition[alphabet.stop :] = 1
        self.toll = int(toll(nodes))
        #: The best match score in bytes, which HMMER adds to them all to keep them unsigned.
        self.byte_bias = round(BYTE_SCALE * best)

    @cached_property
    def ring(self) -> AnyArray:
        """(N_CODES, nodes + 1 + BAND) bytes: the match scores, a node that nothing passes, and round again."""
        cut = np.full((N_CODES, self.nodes + 1), -128, np.int8)
        cut[:, :-1] = byte_scores(self.scores)
        return cut.take(np.arange(self.nodes + 1 + layout.BAND) % (self.nodes + 1), axis=1)

    @cached_property
    def ungapped(self) -> AnyArray:
        """Words for MSV, which is Viterbi with no gaps."""
        straight = np.full_like(self.moves, -np.inf)
        straight[:-1, MM], straight[:, ENTER] = 0, entry_cost(self.nodes) / BYTE_SCALE
        return self._words(straight, BYTE_SCALE)

    @cached_property
    def gapped(self) -> AnyArray:
        """Words for Viterbi."""
        return self._words(self.moves, layout.WORD_SCALE)

    def _words(self, moves: FloatArray, scale: float) -> AnyArray:
        table, spans = self._blank(layout.WORD_LANES, np.int16), np.empty((N_SPANS, layout.WORD_LANES))
        _fill_words(moves, self.scores, scale, np.zeros_like(moves), spans, table)
        return table

    def _blank(self, lanes: int, dtype: type) -> AnyArray:
        return aligned_zeros(N_SPANS + -(-self.nodes // lanes) * (N_MOVES + N_CODES), lanes, dtype=dtype)

    @cached_property
    def _floats(self) -> tuple[AnyArray, AnyArray]:
        tables = self._blank(FLOAT_LANES, np.float32), self._blank(FLOAT_LANES, np.float32)
        _fill_floats(self.moves.copy(), self.scores, np.empty((N_SPANS, FLOAT_LANES)), *tables)
        return tables

    @property
    def table(self) -> AnyArray:
        """Odds, for Forward and Backward."""
        return self._floats[0]

    @property
    def allowed(self) -> AnyArray:
        """0 for each possible move and -inf for the rest, for optimal accuracy."""
        return self._floats[1]

    def table_against(self, background: FloatArray) -> AnyArray:
        """`table`, with other background frequencies."""
        table = self._blank(FLOAT_LANES, np.float32)
        table[:] = self.table
        emissions = table[-N_CODES * -(-self.nodes // FLOAT_LANES) :].reshape(N_CODES, -1)
        changes = np.exp(self.alphabet.likely_shares @ np.log(self.alphabet.background / background))
        emissions *= changes.astype(np.float32)[:, None]
        return table

    @cached_property
    def node_odds(self) -> AnyArray:
        """(nodes + 1, N_CODES): emission odds, from which a domain's own composition is averaged."""
        odds, alphabet = aligned_zeros(self.nodes + 1, N_CODES, dtype=np.float32), self.alphabet
        odds[:] = 1
        odds[1:, : alphabet.size] = plain = self._match / alphabet.background
        # Not a matrix product: for a long profile that wakes the BLAS's threads, which spin while ours want the cores.
        ambiguous = slice(alphabet.size, alphabet.stop)
        odds[1:, ambiguous] = np.einsum("nx,cx->nc", plain, alphabet.even_shares[ambiguous])
        return odds

    @cached_property
    def places(self) -> IntArray:
        """Where each node (from 1) lies in a row of floats."""
        lane, stripe = np.divmod(np.arange(-1, self.nodes), -(-self.nodes // FLOAT_LANES))
        return stripe * FLOAT_LANES + lane

    @cached_property
    def consensus(self) -> Consensus:
        return Consensus(self._letters, self.alphabet.letters, self.scores > 0)
