"""The first filter for many profiles at once. `kernels/packs.py` describes the layout."""

import heapq
from typing import NamedTuple

import numpy as np

from hidmark.apps.profile.engine import Targets
from hidmark.apps.profile.kernels.layout import N_CODES, PACK_LANES, TILE_NODES
from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace, aligned_zeros

_fill_pack = Linked("hidmark.apps.profile.kernels.packs", "fill_pack")
_sweep_pack = Linked("hidmark.apps.profile.kernels.packs", "sweep_pack")

#: A pack this full is about as fast as taking its profiles one at a time.
_LEAST_FILL = 0.35
#: Residues in one sweep. The runs that tiles hand on must stay in the second-level cache.
_SWEEP_RESIDUES = 3000


class ByteCosts(NamedTuple):
    """Profiles' match scores, as `fill_pack` takes them."""

    source: AnyArray
    shapes: IntArray
    rows: IntArray


def worth_packing(nodes: IntArray) -> BoolArray:
    """The profiles to pack: all but those so long that the other lanes would stand mostly empty."""
    ordered = np.sort(nodes)
    fitting = ordered[ordered.cumsum() >= _LEAST_FILL * PACK_LANES * np.maximum(ordered, TILE_NODES)]
    return nodes <= fitting.max(initial=0)


class Pack:
    def __init__(self, costs: ByteCosts, chosen: BoolArray) -> None:
        self._count, self._places = len(chosen), _place(costs.shapes[:, 1], chosen)
        depth = int(self._places[-1, 3]) + 1
        self._tiles = aligned_zeros(depth, N_CODES * TILE_NODES * PACK_LANES, dtype=np.int8)
        self._tiles[:] = -128
        _fill_pack(*costs, self._places, self._tiles)
        self._gates = np.full((depth, PACK_LANES), 127, np.int8)
        self._gates[0] = self._gates[self._places[:, 2], self._places[:, 1]] = -128

    def best_runs(self, targets: Targets, threads: int) -> AnyArray:
        """(profiles, sequences) scores in bytes, for sequences that lie end to end."""
        runs = np.zeros((self._count, len(targets.bounds)), np.uint8)

        def sweep(part: slice) -> None:
            with Workspace.borrow() as space:
                length = int(targets.bounds[part.stop - 1, 1] - targets.bounds[part.start, 0])
                handed = space.array("handed", (max(length, 4 * _SWEEP_RESIDUES) + 1) * PACK_LANES, dtype=np.int8)
                bests = space.array("bests", (part.stop - part.start) * PACK_LANES, dtype=np.int8)
                layout = self._tiles, self._gates, self._places
                _sweep_pack(*layout, targets.codes, targets.bounds, part.start, part.stop, handed, bests, runs)

        parallel_map(sweep, targets.split(len(targets.codes) // _SWEEP_RESIDUES + 1), threads)
        return runs


def _place(nodes: IntArray, chosen: BoolArray) -> IntArray:
    """Rows of (profile, lane, first tile, last tile), by last tile. Longest first, each takes the emptiest lane."""
    tiles, lanes, places = (-(-nodes // TILE_NODES)).tolist(), [(0, lane) for lane in range(PACK_LANES)], []
    for index in sorted(np.flatnonzero(chosen).tolist(), key=tiles.__getitem__, reverse=True):
        used, lane = lanes[0]
        heapq.heapreplace(lanes, (used + tiles[index], lane))
        places.append((index, lane, used, used + tiles[index] - 1))
    return np.array(sorted(places, key=lambda place: place[3]))
