"""How sequences are cut into pieces and packed into lanes, blocks and tasks (see `kernels.recursions.pieces`).

A layout depends on the data's lengths and the model's size, never on the number of threads. So do the results.
"""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hidmark.arrays import IntArray
from hidmark.kernels.products import BLOCK_ROWS
from hidmark.kernels.recursions.pieces import FIRST_ROW, LENGTH, PIECE, SEAM_AFTER, SEAM_BEFORE, SEQUENCE
from hidmark.kernels.simd.vector import Lanes

WIDTH = 8
_LANES = {width: tuple(range(width)) for width in (1, 2, WIDTH)}
#: Numbers in a block: enough to make Python's share of the time small, and few enough to stay in cache.
BLOCK_CELLS = 1 << 19
#: Numbers in the lattice of a piece that is kept whole only to spare it a second pass.
LATTICE_CELLS = 1 << 23
SHORTEST_PIECE = 512
SHORTEST_WARM_UP = 128
#: Below this much work, in about a cycle each, seams and threads cost more than they save.
SMALL_JOB = 600_000
FEWEST_TASKS, MOST_TASKS = 8, 64
MANY_STATES = 96


class Block(NamedTuple):
    groups: IntArray  # (groups, fields, lanes)
    used_rows: int
    n_rows: int  # with padding
    steps: int  # of the longest piece
    lanes: Lanes

    @property
    def reach(self) -> int:
        """How many rows of the data lie from the block's first to its last."""
        return int(np.ptp(self.groups[:, FIRST_ROW])) + self.steps


class Size(NamedTuple):
    """What a row of data costs a model."""

    n_states: int
    cells: int  # numbers held in a block
    work: int  # about a cycle each, in one lane of many
    forgets: bool
    #: Whether a chain that does not forget is cut all the same, since its transfer matrices are cheap.
    transfers: bool = False
    #: For how many steps it remembers by design, as a semi-Markov chain or a ring does.
    memory: int = 0
    #: Numbers that a block returns. A block must outweigh them, and each task keeps as many.
    statistics: int = 0


@dataclass(frozen=True)
class Layout:
    pieces: IntArray  # (pieces, fields), in the order of the data
    size: Size
    n_seams: int = 0
    _warm_ups: dict[int, tuple[list[Block], list[Block]]] = field(default_factory=dict)

    @cached_property
    def tasks(self) -> list[list[Block]]:
        """Runs of blocks for threads to take. Their number is bounded, since each one's statistics are kept."""
        blocks = pack(self.pieces, self.size)
        count = min(len(blocks), MOST_TASKS, max(LATTICE_CELLS // (self.size.statistics + 1), FEWEST_TASKS))
        return [blocks[len(blocks) * k // count : len(blocks) * (k + 1) // count] for k in range(count)]

    @cached_property
    def task_of_piece(self) -> IntArray:
        owners = np.empty(len(self.pieces), np.int64)
        for index, task in enumerate(self.tasks):
            for block in task:
                owners[block.groups[:, PIECE]] = index
        return owners

    @cached_property
    def before_seams(self) -> IntArray:
        """The pieces that end at seams 1, 2, ... Each is followed by the piece that starts there."""
        return np.flatnonzero(self.pieces[:, SEAM_AFTER])

    def warm_ups(self, factor: int) -> tuple[list[Block], list[Block]]:
        """Short runs up to each seam, and short runs on from it, which are `factor` times as long as usual."""
        if factor not in self._warm_ups:
            self._warm_ups[factor] = self._plan_warm_ups(factor)
        return self._warm_ups[factor]

    def _plan_warm_ups(self, factor: int) -> tuple[list[Block], list[Block]]:
        leading, trailing = self.pieces[self.before_seams], self.pieces[self.before_seams + 1]
        usual = leading[:, LENGTH] // 48 + SHORTEST_WARM_UP + 2 * self.size.memory
        steps = np.minimum(factor * usual, leading[:, LENGTH])
        leading[:, FIRST_ROW] += leading[:, LENGTH] - steps
        leading[:, LENGTH], leading[:, SEAM_BEFORE] = steps, leading[:, SEAM_AFTER]
        trailing[:, LENGTH], trailing[:, SEAM_AFTER] = np.minimum(steps, trailing[:, LENGTH]), 0
        return pack(leading, self.size), pack(trailing, self.size)

    @cached_property
    def apart(self) -> list[Block]:
        """Every piece, with seam 1 before it if it has one, and seam k + 2 after piece k."""
        pieces = self.pieces.copy()
        pieces[:, SEAM_BEFORE], pieces[:, SEAM_AFTER] = pieces[:, SEAM_BEFORE] > 0, pieces[:, PIECE] + 2
        return pack(pieces, self.size)

    @cached_property
    def relay(self) -> list[list[Block]]:
        """The first pieces of the sequences that are cut, then their second pieces, and so on."""
        cut = self.pieces[self.pieces[:, SEAM_BEFORE] + self.pieces[:, SEAM_AFTER] > 0]
        places = np.arange(len(cut)) - np.searchsorted(cut[:, SEQUENCE], cut[:, SEQUENCE])
        legs = np.split(cut[np.argsort(places, kind="stable")], np.cumsum(np.bincount(places))[:-1])
        return [pack(leg, self.size) for leg in legs]


def lay_out(lengths: IntArray, size: Size) -> Layout:
    return _lay_out_one(int(lengths[0]), size) if len(lengths) == 1 else _lay_out(lengths, size)


@lru_cache(maxsize=256)
def _lay_out_one(length: int, size: Size) -> Layout:
    """Planning takes longer than decoding a short sequence, and such calls tend to come in loops."""
    return _lay_out(np.array([length]), size)


def _lay_out(lengths: IntArray, size: Size) -> Layout:
    counts = _piece_counts(lengths, size)
    sequences = np.repeat(np.arange(len(lengths)), counts)
    places = np.arange(len(sequences)) - (np.cumsum(counts) - counts)[sequences]
    moves, shares = lengths[sequences] - 1, counts[sequences]
    firsts, lasts = moves * places // shares, moves * (places + 1) // shares
    seams = np.cumsum(places > 0)
    pieces = np.empty((len(sequences), 6), np.int64)
    pieces[:, FIRST_ROW] = (np.cumsum(lengths) - lengths)[sequences] + firsts
    pieces[:, LENGTH] = lasts - firsts + 1
    pieces[:, SEAM_BEFORE], pieces[:, SEAM_AFTER] = seams * (places > 0), (seams + 1) * (places + 1 < shares)
    pieces[:, SEQUENCE], pieces[:, PIECE] = sequences, np.arange(len(sequences))
    return Layout(pieces, size, int(seams[-1]))


def _piece_counts(lengths: IntArray, size: Size) -> IntArray:
    total = int(lengths.sum())
    if not (size.forgets or size.transfers):
        lanes = WIDTH if len(lengths) > 2 else 1
        longest = max(LATTICE_CELLS // (size.cells * lanes), SHORTEST_PIECE // 8)
        return -(-lengths // longest)
    if total * size.work < SMALL_JOB // 4:
        return np.ones_like(lengths)
    # A block holds several groups where it can, so that they take turns with one lattice that stays in cache.
    longest = min(max(BLOCK_CELLS // (2 * WIDTH * size.cells), 4 * SHORTEST_PIECE), 8 * SHORTEST_PIECE)
    groups = 2 * -(-total // (2 * WIDTH * longest)) if total * size.work >= SMALL_JOB else 1
    target = max(total / (WIDTH * groups), SHORTEST_PIECE)
    return np.where(lengths < 1.5 * target, 1, np.rint(lengths / target)).astype(np.int64)


def pack(pieces: IntArray, size: Size) -> list[Block]:
    """Put pieces of like length side by side. One that would leave the other lanes nearly empty runs alone."""
    pieces = pieces[np.argsort(-pieces[:, LENGTH], kind="stable")]
    lengths = pieces[:, LENGTH]
    running = np.concatenate([[0], np.cumsum(lengths)])
    beside = running[np.minimum(np.arange(len(pieces)) + WIDTH, len(pieces))] - running[:-1]
    alone = int(np.append(beside > 2 * lengths, True).argmax())
    # With many states, one or two lanes are efficient across them, and a few last pieces share out better so.
    few = (len(pieces) - alone) % WIDTH
    last = len(pieces) - (few if size.n_states >= MANY_STATES and size.forgets and few <= WIDTH // 2 else 0)
    parts = [(pieces[:alone], 1), (pieces[alone:last], WIDTH), (pieces[last:], 2 if few > 2 else 1)]
    return [block for part, width in parts if len(part) for block in _blocks(_side_by_side(part, width), size)]


def _side_by_side(pieces: IntArray, width: int) -> IntArray:
    padded = np.concatenate([pieces, pieces[-1:].repeat(-len(pieces) % width, axis=0)])
    padded[len(pieces) :, LENGTH] = 0
    return np.ascontiguousarray(padded.reshape(-1, width, pieces.shape[1]).transpose(0, 2, 1))


def _blocks(groups: IntArray, size: Size) -> list[Block]:
    width, steps = groups.shape[2], groups[:, LENGTH, 0]
    ends = np.cumsum(steps) * width
    total = int(ends[-1])
    # Large jobs get an even number of blocks at least, so that two threads finish together.
    room = max(BLOCK_CELLS, 2 * size.statistics)
    wanted = 2 * -(-total * size.cells // (2 * room)) if total * size.work >= SMALL_JOB else 1
    owners = (ends - steps * width // 2 - 1) * wanted // total
    edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(groups)]
    rows, longest = [0, *ends[np.array(edges[1:]) - 1].tolist()], steps[edges[:-1]].tolist()
    return [
        Block(groups[edges[k] : edges[k + 1]], used := rows[k + 1] - rows[k], _padded(used), longest[k], _LANES[width])
        for k in range(len(longest))
    ]


def _padded(rows: int) -> int:
    """An odd multiple of BLOCK_ROWS: rows a power of two apart would evict each other from the cache."""
    return (-(-rows // BLOCK_ROWS) | 1) * BLOCK_ROWS
