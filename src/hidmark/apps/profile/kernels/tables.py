"""From a profile's probabilities to the tables that `layout` describes."""

import math

import numpy as np

from hidmark.apps.profile.kernels.layout import (
    DD,
    DM,
    ENTER,
    EXIT,
    II,
    IM,
    IMPOSSIBLE,
    MD,
    MI,
    MM,
    N_CODES,
    N_MOVES,
    N_SPANS,
    REACH,
)
from hidmark.apps.profile.kernels.rows import count_stripes
from hidmark.arrays import AnyArray, FloatArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, scalars, vectors
from hidmark.kernels.simd.saturating import FLUSH_SUBNORMALS, max_lanes, swap_float_mode
from hidmark.kernels.simd.vector import fma, maximum, splat, where

#: Viterbi's words hold no less than these for entering a node and for ending a deletion, since both are subtracted.
#: Raising so rare a move only makes the filter a little more lenient.
_LEAST_ENTRY, _LEAST_REJOIN = -20000.0, -7000.0
#: Smaller log-odds are stored as zero odds, so that no weight is subnormal.
_LEAST_LOG_ODDS = -80.0


@inline
def occupancy(transitions: FloatArray, used: FloatArray) -> int:
    """The chance that a path through the whole profile uses each match state."""
    t, share = scalars(transitions), 1.0
    for k in range(len(used)):
        used[k] = share = share * (t[k, MM] + t[k, MI]) + (1 - share) * t[k, DM]
    return 0


@inline
def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


@inline
def local_moves(transitions: FloatArray, used: FloatArray, moves: FloatArray) -> int:
    """The log weights of a local alignment's moves, up to ENTER. `used` is working memory, a number for each node."""
    nodes, out, spans = len(moves), scalars(moves), 0.0
    occupancy(transitions, used)
    for k in range(nodes):
        spans += used[k] * (nodes - k)
    for k in range(nodes):
        for move in range(N_MOVES):
            out[k, move] = _log(scalars(transitions)[k + 1, move]) if move < ENTER and k < nodes - 1 else -math.inf
        out[k, ENTER] = _log(used[k] / spans)
    return 0


@inline
def match_scores(match: FloatArray, background: FloatArray, shares: FloatArray, scores: FloatArray) -> float:
    """Fill (nodes, N_CODES) nats, and return the best. `shares[x, code]` is residue x's weight in a code's mean score.

    A code with no shares, such as `*`, is impossible.
    """
    weights, best = vectors(shares, N_CODES), splat(np.float64(0), N_CODES)
    unknown = splat(np.float64(IMPOSSIBLE), N_CODES)
    for x in range(len(background)):
        unknown = where(weights[x] > 0, 0.0, unknown)
    for k in range(len(match)):
        total = unknown
        for x in range(len(background)):
            total = fma(weights[x], max(_log(scalars(match)[k, x] / background[x]), IMPOSSIBLE), total)
        vectors(scores, N_CODES)[k], best = total, maximum(total, best)
    return max_lanes(best)


@inline
def _nearest(value: float) -> float:
    """Adding and removing 1.5 * 2**52 rounds to a whole number, and keeps infinities."""
    return (value + 6755399441055744.0) - 6755399441055744.0


@inline
def _word(value: float) -> float:
    return max(-32768.0, min(value, 32767.0))


@inline
def _odds(value: float) -> float:
    return math.exp(value) if value > _LEAST_LOG_ODDS else 0.0


@inline
def _add_deletions(moves: Pointer, nodes: int, stripes: int, lanes: int, spans: Pointer) -> None:
    """From the log weights DD, fill the column REACH and the (N_SPANS, lanes) spans."""
    deleted = -math.inf
    for lane in range(lanes):
        spans[0, lane], deleted = deleted, 0.0 if (lane + 1) * stripes <= nodes else -math.inf
        total = 0.0
        for k in range(lane * stripes, min((lane + 1) * stripes, nodes)):
            moves[k, REACH] = total
            total += moves[k, DD]
        deleted += total
    for level in range(1, N_SPANS):
        below = 1 << (level - 1)
        for lane in range(lanes):
            spans[level, lane] = spans[level - 1, lane] + spans[level - 1, lane - below] if lane >= below else -math.inf


@inline
def _relative_moves(logs: Pointer, nodes: int, scale: float, moves: Pointer) -> None:
    """Round the moves, and restate them as `viterbi` needs. The column EXIT gets the most that deleting can gain."""
    for k in range(nodes):
        for move in range(ENTER + 1):
            moves[k, move] = _nearest(logs[k, move] * scale)
        moves[k, ENTER] = max(moves[k, ENTER], _LEAST_ENTRY)
    later, gain = -math.inf, 0.0
    moves[nodes - 1, EXIT] = 0.0
    for k in range(nodes - 2, -1, -1):
        node, entry = at(moves, k, 0), moves[k + 1, ENTER]
        rejoin = max(node[DM], _LEAST_REJOIN) - entry
        node[MM], node[MI], node[II] = node[MM] - entry, node[MI] + node[IM] - entry, min(node[II], -1.0)
        node[MD], node[DD] = node[MD] + later, node[DD] + later - rejoin
        later, gain = rejoin, max(0.0, node[DD] + gain)
        node[EXIT] = gain


@inline
def fill_words(
    logs: FloatArray, scores: FloatArray, scale: float, moves: FloatArray, spans: FloatArray, table: AnyArray
) -> int:
    """Viterbi's table, from (nodes, N_MOVES) and (nodes, N_CODES) nats. `moves` and `spans` are working memory.

    The first stripe's EXIT holds the most that a deletion can gain after it leaves each lane.
    """
    nodes, stripes, lanes = len(logs), count_stripes(table), table.shape[1]
    relative, match, out = scalars(moves), scalars(scores), scalars(table)
    _relative_moves(scalars(logs), nodes, scale, relative)
    _add_deletions(relative, nodes, stripes, lanes, scalars(spans))
    for place in range(table.size):
        out[place] = _word(scalars(spans)[place]) if place < N_SPANS * lanes else -32768.0
    for k in range(nodes):
        lane, q = divmod(k, stripes)
        for move in range(N_MOVES):
            out[N_SPANS + q * N_MOVES + move, lane] = _word(relative[k, move])
        for code in range(N_CODES):
            score = _nearest(match[k, code] * scale) + relative[k, ENTER]
            out[N_SPANS + stripes * (N_MOVES + code) + q, lane] = _word(score)
    for lane in range(lanes):
        following = (lane + 1) * stripes
        out[N_SPANS + EXIT, lane] = _word(relative[following, EXIT]) if following < nodes else 0.0
    return 0


@inline
def fill_floats(moves: FloatArray, scores: FloatArray, spans: FloatArray, table: AnyArray, allowed: AnyArray) -> int:
    """Forward's table of odds, and optimal accuracy's: 0 for each possible move and -inf for the rest.

    Both are zero on entry. The columns EXIT and REACH of the log weights `moves` are filled here.
    """
    nodes, stripes, lanes = len(moves), count_stripes(table), table.shape[1]
    logs, out, possible = scalars(moves), scalars(table), scalars(allowed)
    _add_deletions(logs, nodes, stripes, lanes, scalars(spans))
    for place in range((N_SPANS + stripes * N_MOVES) * lanes):
        span = scalars(spans)[place] if place < N_SPANS * lanes else -math.inf
        out[place], possible[place] = _odds(span), 0.0 if span > -math.inf else -math.inf
    ways_out = 0.0
    for k in range(nodes - 1, -1, -1):
        lane, q = divmod(k, stripes)
        logs[k, EXIT] = math.log(1 + _odds(logs[k, MD]) * ways_out)
        ways_out = 1 + _odds(logs[k, DD]) * ways_out
        for move in range(N_MOVES):
            row = N_SPANS + q * N_MOVES + move
            out[row, lane], possible[row, lane] = _odds(logs[k, move]), 0.0 if logs[k, move] > -math.inf else -math.inf
        for code in range(N_CODES):
            out[N_SPANS + stripes * (N_MOVES + code) + q, lane] = _odds(scalars(scores)[k, code])
    return 0


@inline
def longest_emission(transitions: FloatArray, tail: float, bound: int, states: FloatArray) -> int:
    """The length that only a `tail` of the paths from the first match state to the last node reach; at most `bound`.

    `states` is (nodes + 1, 2) zeros, for the chance that each match and insert state emits the next residue.
    """
    t, nodes, chance = scalars(transitions), len(transitions) - 1, scalars(states)
    mode = swap_float_mode(FLUSH_SUBNORMALS)
    chance[1, 0], length, ended, going = 1.0, 1, 0.0, 1.0
    while length < bound and going >= tail * (going + ended):
        arriving = delete = going = 0.0
        for k in range(1, nodes):
            match, insert = chance[k, 0], chance[k, 1]
            chance[k, 0], chance[k, 1] = arriving, match * t[k, MI] + insert * t[k, II]
            going += arriving + chance[k, 1]
            arriving = match * t[k, MM] + insert * t[k, IM] + delete * t[k, DM]
            delete = match * t[k, MD] + delete * t[k, DD]
        ended += chance[nodes, 0] + delete
        chance[nodes, 0], going, length = arriving, going + arriving, length + 1
    swap_float_mode(mode)
    return length
