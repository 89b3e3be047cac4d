"""The shape of a model that is fitted from nothing: its zeros, its ends, and the order of its states."""

import itertools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray, check_shape, parameter
from hidmark.data.batch import Batch
from hidmark.data.cells import fold
from hidmark.emissions import Emission
from hidmark.emissions.outliers import fences
from hidmark.emissions.statistics import proportions
from hidmark.errors import ModelError, argument
from hidmark.learning.expectation import spread_windows
from hidmark.learning.search import Search
from hidmark.learning.starts import Starts
from hidmark.models.hmm import HMM
from hidmark.transitions import as_transitions
from hidmark.transitions.topologies import TOPOLOGIES

_SEGMENTATIONS = 6
_MOST_STATES_ARRANGED = 32
_ROWS_COMPARED = 2000


def named_moves(topology: object) -> list[tuple[Any, Any]]:
    """The pairs in a topology such as "1>2,2>1"; none for any other."""
    if not (isinstance(topology, str) and ">" in topology):
        return []
    pairs = [[name.strip() for name in move.replace("->", ">").split(">")] for move in topology.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ModelError(f'{argument("topology")} is {topology!r}, but a list of moves is written as "1>2,2>1".')
    return [tuple(int(name) if name.isdecimal() else name for name in pair) for pair in pairs]  # type: ignore[misc]


def allowed_moves(topology: object, states: tuple[Hashable, ...], may_always_stay: bool = False) -> BoolArray:
    """Where transitions may be non-zero, from a topology's name, its list of moves, or a matrix with its zeros."""
    n = len(states)
    if topology is None:
        return np.ones((n, n), bool)
    if moves := named_moves(topology):
        topology, places = np.eye(n), {str(state): place for place, state in enumerate(states)}
        for move in moves:
            if not places.keys() >= set(map(str, move)):
                raise ModelError(
                    f"{argument('topology')} has the move {move[0]}>{move[1]}, but the states are: {', '.join(places)}."
                )
            topology[places[str(move[0])], places[str(move[1])]] = 1.0
    elif isinstance(topology, str):
        build = TOPOLOGIES.get(fold(topology).replace("_", "-"))
        if build is None:
            raise ModelError(
                f'{argument("topology")} is {topology!r}, but must be a matrix, moves as in "1>2,2>1", '
                f"or one of: {', '.join(TOPOLOGIES)}."
            )
        topology = build(n)
    elif may_always_stay and not hasattr(topology, "tocsr"):
        topology = np.abs(parameter("topology", topology, 2))  # it may be a generator
    allowed = as_transitions(topology).dense > 0
    check_shape("topology", allowed, (n, n), "the states")
    allowed |= np.eye(n, dtype=bool) & may_always_stay
    if not allowed.any(axis=1).all():
        raise ModelError(f"topology allows no move from state {allowed.any(axis=1).argmin()}.")
    return allowed


def runs_one_way(allowed: BoolArray) -> bool:
    return len(allowed) > 1 and not np.tril(allowed, -1).any()


def blank_model(emission: Emission, allowed: BoolArray, with_end: bool, data: Batch, **names: Any) -> HMM:
    """A model in which all that is allowed is equally likely. One that runs one way starts in its first state."""
    n = len(allowed)
    start = np.eye(1, n)[0] if runs_one_way(allowed) else np.full(n, 1 / n)
    stop = len(data) / (data.n_rows + 1) if with_end else 0.0
    transitions = allowed / allowed.sum(axis=1, keepdims=True) * (1 - stop)
    return HMM(start, transitions, emission, end=np.full(n, stop) if with_end else None, **names)


def reordered(model: HMM, order: AnyArray) -> HMM:
    """The same model with state `order[k]` in place k. The names stay where they are."""
    return model.replace(
        start=model.start[order],
        transitions=model.transitions[np.ix_(order, order)],
        end=None if model.end is None else model.end[order],
        emission=model.emission.take(order),
    )


def suiting(model: HMM, chain: dict[str, FloatArray], data: Batch) -> HMM:
    """`model`, with its states in the order that best suits a given start, or given transitions, or both."""
    starts, lengths = spread_windows(data, _ROWS_COMPARED / data.n_rows, np.random.default_rng(0), whole=len(data) > 1)
    observed = model.observations(data.windows(starts, lengths))

    def score(order: IntArray) -> float:
        return float(reordered(model, order).replace(**chain).log_likelihoods(observed).sum())

    return reordered(model, _arranged(np.arange(model.n_states), score))


def staying_where_unseen(model: HMM, moves: FloatArray) -> HMM:
    """`model`, in which a state that no row follows, by the expected `moves`, stays put. The rest keep their floor."""
    unseen = (moves.sum(axis=1) < 1e-4) & (model.transitions.diagonal() > 0)
    if not unseen.any():
        return model
    staying = proportions(np.eye(model.n_states), model.transitions)
    return model.replace(transitions=np.where(unseen[:, None], staying, model.transitions))


def stable_order(x: FloatArray, probs: FloatArray) -> IntArray:
    """States by their mean of the first column, then of the next, and so on. Unused states go last."""
    x, seen = np.clip(x, *fences(x[:: len(x) // 1024 + 1])), ~np.isnan(x)
    x = np.where(seen, x - x[seen.argmax(axis=0), np.arange(x.shape[1])], 0.0)
    means = probs.T @ x / (probs.T @ seen + 1e-300)
    keys = np.round(means / np.maximum(np.abs(x).max(axis=0), 1e-300), 9)
    return np.lexsort([*keys.T[::-1], probs.sum(axis=0) < 1e-3])


def best_with_zeros(search: Search, free: HMM) -> HMM:
    """Fit the zeros of the search's template, starting from a fit without them and from cuts of the sequences."""
    starts = search.starts
    allowed, probs = starts.template.transitions > 0, search.evidence.posterior(free)
    weights = np.zeros((len(allowed), starts.block.shape[1]))
    weights[:, : len(probs)] = probs.T
    progress = _progress(starts.batch)
    orders = [np.argsort(progress @ probs / (probs.sum(axis=0) + 1e-300), kind="stable")]
    if not runs_one_way(allowed):
        moves = probs[:-1].T @ probs[1:]
        firsts = [*orders, stable_order(starts.block.T[: len(probs)], probs), _follow(moves)]
        orders = [_arranged(first, lambda order: moves[np.ix_(order, order)][allowed].sum()) for first in firsts]
    cuts = [_segmented(starts, progress, even=not count) for count in range(_SEGMENTATIONS)]
    return search.race([starts.from_weights(weights[order], 0.2) for order in orders] + cuts).model


def _progress(batch: Batch) -> FloatArray:
    """How far through its sequence each row is, from 0 to 1."""
    steps = np.arange(batch.n_rows) - np.repeat(batch.offsets[:-1], batch.lengths)
    return (steps + 0.5) / np.repeat(batch.lengths, batch.lengths)


def _segmented(starts: Starts, progress: FloatArray, even: bool) -> HMM:
    n = starts.template.n_states
    shares = np.ones(n) / n if even else starts.rng.dirichlet(np.full(n, 3.0))
    return starts.from_labels(np.searchsorted(shares.cumsum()[:-1], progress), 0.2)


def _follow(moves: FloatArray) -> IntArray:
    """From state 0, keep taking the commonest move to a state not yet taken."""
    order = [0]
    while len(order) < len(moves):
        order.append(int(np.where(np.isin(np.arange(len(moves)), order), -1, moves[order[-1]]).argmax()))
    return np.array(order)


def _arranged(order: IntArray, score: Callable[[IntArray], float]) -> IntArray:
    """Swap states, or reverse a run of them, for as long as that raises the score."""
    while len(order) <= _MOST_STATES_ARRANGED:
        rivals = [order]
        for i, j in itertools.combinations(range(len(order)), 2):
            swapped, flipped = order.copy(), order.copy()
            swapped[[i, j]], flipped[i : j + 1] = order[[j, i]], order[i : j + 1][::-1]
            rivals += [swapped, flipped]
        best = max(rivals, key=lambda rival: round(score(rival), 6))
        if best is order:
            break
        order = best
    return order
