"""The best ungapped runs of many profiles at once, on bytes.

Each profile lies within one lane of a pack, so a run never changes lanes: every load is aligned and nothing is
shuffled. A pack is a (tiles, N_CODES, TILE_NODES, PACK_LANES) array. A tile's nodes stay in registers while the
residues go by, and hand the runs that leave them to the next tile.
"""

import numpy as np

from hidmark.apps.profile.kernels.layout import N_CODES, PACK_LANES, TILE_NODES
from hidmark.arrays import AnyArray, IntArray
from hidmark.kernels.simd.jit import inline
from hidmark.kernels.simd.pointer import Pointer, at, restride, scalars, vectors
from hidmark.kernels.simd.saturating import add_saturated
from hidmark.kernels.simd.vector import HAS_AVX512, Vector, maximum, minimum, splat

#: The lanes in one register. A wider pack is swept in parts.
_WIDTH = 64 if HAS_AVX512 else 32
_TILE_BYTES = TILE_NODES * PACK_LANES
#: Columns of the places of a pack's profiles.
_INDEX, _LANE, _FIRST_TILE, _LAST_TILE = range(4)


@inline
def _extend(a: Vector, b: Vector, c: Vector, scores: Pointer, node: int, best: Vector) -> tuple[Vector, ...]:
    """Move three runs on to `node` and the two after it."""
    c = add_saturated(c, scores[node + 2, 0])
    b = add_saturated(b, scores[node + 1, 0])
    a = add_saturated(a, scores[node, 0])
    return a, b, c, maximum(maximum(maximum(c, b), a), best)


@inline
def _sweep_tile(tile: Pointer, gate: Vector, codes: Pointer, length: int, handed: Pointer, best: Vector) -> Vector:
    """Swap the runs in `handed`, one for each residue, for those that leave this tile. Return the best so far.

    Saturation at -128 restarts a losing run, and `gate` is -128 in the lanes where a new profile starts.
    """
    a = b = c = d = e = f = g = h = j = k = m = n = splat(np.int8(-128), _WIDTH)
    best, other = minimum(best, gate), a
    for i in range(length):
        scores = restride(at(tile, codes[i], 0), PACK_LANES)
        entering, handed[i] = minimum(handed[i], gate), n
        k, m, n, best = _extend(j, k, m, scores, np.int64(9), best)
        g, h, j, other = _extend(f, g, h, scores, np.int64(6), other)
        d, e, f, best = _extend(c, d, e, scores, np.int64(3), best)
        a, b, c, other = _extend(entering, a, b, scores, np.int64(0), other)
    return maximum(best, other)


@inline
def sweep_pack(
    pack: AnyArray,
    gates: AnyArray,
    places: IntArray,
    residues: AnyArray,
    bounds: IntArray,
    first: int,
    last: int,
    handed: AnyArray,
    bests: AnyArray,
    runs: AnyArray,
) -> int:
    """Fill `runs[profile, n]` with the best run's score, for the sequences n from `first` up to `last`.

    They lie end to end. `handed` has PACK_LANES bytes for each of their residues, and `bests` for each of them.
    `places` is in the order of the profiles' last tiles.
    """
    edges, place, best = scalars(bounds), scalars(places), vectors(bests, _WIDTH)
    for lane in range(0, PACK_LANES, _WIDTH):
        done = 0
        for tile in range(len(pack)):
            scores = restride(vectors(at(scalars(pack), 0, tile * N_CODES * _TILE_BYTES + lane), _WIDTH), _TILE_BYTES)
            gate = vectors(at(scalars(gates), tile, lane), _WIDTH)[0]
            for n in range(first, last):
                codes, length = at(scalars(residues), 0, edges[n, 0]), edges[n, 1] - edges[n, 0]
                own = at(vectors(handed, _WIDTH), 0, edges[n, 0] - edges[first, 0])
                best[n - first] = _sweep_tile(scores, gate, codes, length, own, best[n - first])
            while done < len(places) and place[done, _LAST_TILE] == tile:
                offset = place[done, _LANE] - lane
                if 0 <= offset < _WIDTH:
                    for n in range(first, last):
                        scalars(runs)[place[done, _INDEX], n] = scalars(bests)[(n - first) * _WIDTH + offset] + 128
                done += 1
    return 0


@inline
def fill_pack(source: AnyArray, shapes: IntArray, rows: IntArray, places: IntArray, pack: AnyArray) -> int:
    """Lay profiles in a pack that holds -128, from costs striped as in a pressed file.

    A row of `shapes` has the offset of a profile's costs in `source`, its nodes, its stripes, its lanes, and the cost
    of a zero score. The costs of residue code c are row `rows[c]` of them.
    """
    costs, out = scalars(source), scalars(pack)
    for index in range(len(places)):
        place = at(scalars(places), index, 0)
        shape = at(scalars(shapes), place[_INDEX], 0)
        nodes, stripes, lanes, zero = shape[1], shape[2], shape[3], shape[4]
        target = place[_FIRST_TILE] * N_CODES * _TILE_BYTES + place[_LANE]
        stripe = lane = within = 0
        for _ in range(nodes):
            origin = shape[0] + stripe * lanes + lane
            for code in range(len(rows)):
                score = zero - np.int64(costs[origin + scalars(rows)[code] * stripes * lanes])
                out[target + within * PACK_LANES + code * _TILE_BYTES] = max(-128, min(score, 127))
            stripe, lane = (stripe + 1, lane) if stripe + 1 < stripes else (0, lane + 1)
            within, target = (within + 1, target) if within + 1 < TILE_NODES else (0, target + N_CODES * _TILE_BYTES)
    return 0
