"""Training and decoding graphs: copies of units, linked into a sparse chain whose states share their emissions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hidmark.apps.speech.language import Bigram
from hidmark.apps.speech.units import NEXT, SILENCE, Units
from hidmark.arrays import FloatArray, IntArray, safe_log
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts
from hidmark.transitions import Sparse

NO_WORD = -1
MOST_LINKS = 20_000_000


class Network:
    """Nodes, each a copy of a unit, and weighted links from the end of one to the start of another."""

    def __init__(self) -> None:
        self.units: list[int] = []
        #: The word that each node completes, or NO_WORD.
        self.words: list[int] = []
        self.starts: dict[int, float] = {}
        self.ends: dict[int, float] = {}
        self.links: list[tuple[int, int, float]] = []
        #: More links, as arrays of sources, targets and weights.
        self.bulk: list[tuple[IntArray, IntArray, FloatArray]] = []

    def add(self, units: Sequence[int], word: int = NO_WORD) -> range:
        """Add a row of linked nodes."""
        nodes = range(len(self.units), len(self.units) + len(units))
        self.units += units
        self.words += [NO_WORD] * (len(units) - 1) + [word]
        self.links += [(node, node + 1, 1.0) for node in nodes[:-1]]
        return nodes

    def add_pause(self, after: Sequence[int]) -> list[int]:
        """Add an optional silence after these nodes. Return them with it: all that the next word may follow."""
        pause = self.add([SILENCE])[0]
        self.links += [(node, pause, 1.0) for node in after]
        return [*after, pause]

    def link_all(self, sources: dict[int, float], targets: dict[int, float]) -> None:
        if len(sources) * len(targets) > MOST_LINKS:
            raise ModelError(f"The vocabulary needs over {MOST_LINKS:,} links, which is the limit. Use fewer words.")
        weights = np.outer(list(sources.values()), list(targets.values())).ravel()
        self.bulk.append((np.repeat(list(sources), len(targets)), np.tile(list(targets), len(sources)), weights))

    def link_arrays(self) -> tuple[IntArray, IntArray, FloatArray]:
        single = np.array(self.links).reshape(-1, 3).T
        sources, targets, weights = (np.concatenate(parts) for parts in zip(single, *self.bulk))
        return sources.astype(np.int64), targets.astype(np.int64), weights


def transcript_network(units: Units, words: Sequence[str]) -> Network:
    """These words in order, in any of their pronunciations, with optional silence around each."""
    network = Network()
    previous = network.add_pause([])
    network.starts[previous[0]] = 1.0
    for place, word in enumerate(words):
        rows = [network.add(spelling, place) for spelling in units.spellings(word)]
        network.links += [(node, row[0], 1.0) for node in previous for row in rows]
        network.starts |= {row[0]: 1.0 for row in rows if place == 0}
        previous = network.add_pause([row[-1] for row in rows])
    network.ends = dict.fromkeys(previous, 1.0)
    return network


def isolated_network(units: Units, words: Sequence[str]) -> Network:
    """Any one of the words, with optional silence around it."""
    network = Network()
    pause = network.add([SILENCE])[0]
    rows = [network.add(spelling, number) for number, word in enumerate(words) for spelling in units.spellings(word)]
    network.links += [(pause, row[0], 1.0) for row in rows]
    network.starts = dict.fromkeys([pause, *(row[0] for row in rows)], 1.0)
    network.ends = dict.fromkeys(network.add_pause([row[-1] for row in rows]), 1.0)
    return network


def connected_network(units: Units, words: Sequence[str], bigram: Bigram, scale: float, penalty: float) -> Network:
    """Any number of words. Their probabilities are raised to the power `scale`, and each costs `penalty` nats."""
    network, cost = Network(), np.exp(-penalty)
    rows = [[network.add(spelling, number) for spelling in units.spellings(word)] for number, word in enumerate(words)]
    # Each word has a pause of its own, so that the next word knows what it follows.
    exits = [network.add_pause([row[-1] for row in ways]) for ways in rows] + [network.add_pause([])]
    unigram, backoff, edge = bigram.unigram**scale, bigram.backoff**scale, len(words)
    entries = _backoff_entries(network, rows, unigram * cost)
    network.link_all({node: backoff[word] for word, nodes in enumerate(exits) for node in nodes}, entries)
    network.starts = {exits[edge][0]: 1.0} | {node: backoff[edge] * weight for node, weight in entries.items()}
    network.ends = {node: backoff[word] * unigram[edge] for word, nodes in enumerate(exits) for node in nodes}
    for (first, second), probability in bigram.seen.items():
        weight = probability**scale
        if second == edge:
            network.ends |= dict.fromkeys(exits[first], weight)
            continue
        network.links += [(node, row[0], weight * cost) for node in exits[first] for row in rows[second]]
        network.starts |= {row[0]: weight * cost for row in rows[second] if first == edge}
    return network


def _backoff_entries(network: Network, rows: list[list[range]], weights: FloatArray) -> dict[int, float]:
    """The nodes by which any word may follow any other, and their weights.

    Words that begin alike share a copy of their first phoneme, so that links grow with the words, not their square.
    """
    entries: dict[int, float] = {}
    alike: dict[int, list[tuple[int, float]]] = {}
    for word, ways in enumerate(rows):
        for row in ways:
            if len(row) == 1:
                entries[row[0]] = weights[word]
            else:
                alike.setdefault(network.units[row[0]], []).append((row[1], weights[word]))
    for unit, followers in alike.items():
        head = network.add([unit])[0]
        # Charging for the likeliest word at once lets a beam compare this node fairly with others.
        entries[head] = best = max(weight for _, weight in followers)
        network.links += [(head, node, weight / best) for node, weight in followers]
    return entries


class _Arcs(NamedTuple):
    sources: IntArray
    targets: IntArray
    moves: IntArray  # which of the units' flattened `moves` each arc makes
    weights: FloatArray  # of the link that it follows, or 1


class Graph:
    """A network, spelled out state by state.

    Attributes
    ----------
    unit_state : (states,) which of the units' states each state is a copy of
    node_of : (states,) the node that each state belongs to
    opens : (states,) whether each state is the first of its node
    """

    def __init__(self, network: Network, units: Units) -> None:
        self.node_units, self.node_words = np.array(network.units), np.array(network.words)
        sizes = units.sizes[self.node_units]
        lasts = np.cumsum(sizes) - 1
        firsts = lasts - sizes + 1
        self.node_of = np.repeat(np.arange(len(sizes)), sizes)
        self.n_states = len(self.node_of)
        places = np.arange(self.n_states) - firsts[self.node_of]
        self.unit_state, self.opens = units.offsets[self.node_units][self.node_of] + places, places == 0
        self._start, self._end = np.zeros((2, self.n_states))
        self._start[firsts[list(network.starts)]] = list(network.starts.values())
        self._end[lasts[list(network.ends)]] = list(network.ends.values())

        inner, steps = np.nonzero(places[:, None] + np.arange(3) < sizes[self.node_of, None])
        before, after, weights = network.link_arrays()
        sources = np.concatenate([inner, lasts[before]])
        moves = 3 * self.unit_state[sources] + np.concatenate([steps, np.full(len(before), NEXT)])
        targets = np.concatenate([inner + steps, firsts[after]])
        self._arcs = _in_order(_Arcs(sources, targets, moves, np.concatenate([np.ones(len(inner)), weights])))

    def chain(self, units: Units, emission_of: IntArray | None = None) -> Chain:
        """The graph with the moves of `units`. Its states use the units' emissions, unless `emission_of` is given."""
        arcs = self._arcs
        transitions = Sparse(self.n_states, arcs.sources, arcs.targets, arcs.weights * units.moves.ravel()[arcs.moves])
        log_end = safe_log(self._end * units.moves[self.unit_state, NEXT])
        return Chain(
            safe_log(self._start), transitions, log_end, self.unit_state if emission_of is None else emission_of
        )

    def move_counts(self, counts: Counts, n_states: int) -> FloatArray:
        """The chain's expected counts, pooled in the shape of the units' `moves`."""
        pooled = np.bincount(self._arcs.moves, counts.transitions, 3 * n_states).reshape(n_states, 3)
        pooled[:, NEXT] += np.bincount(self.unit_state, counts.end, n_states)
        return np.asarray(pooled, np.float64)


def _in_order(arcs: _Arcs) -> _Arcs:
    """Sorted as `Sparse` needs. Of two arcs between the same states, a bigram's and its backoff, the greater stays."""
    order = np.lexsort((-arcs.weights, arcs.sources, arcs.targets))
    fresh = (np.diff(arcs.sources[order], prepend=-1) != 0) | (np.diff(arcs.targets[order], prepend=-1) != 0)
    return _Arcs(*(values[order[fresh]] for values in arcs))
