"""From clusters of sampled segments to envelopes."""

import math
from itertools import combinations, pairwise

import numpy as np

from hidmark.apps.profile.kernels.layout import N_SAMPLES
from hidmark.arrays import AnyArray

#: A cluster counts if this share of the paths has it, and reaches as far as this share of those do.
_LEAST_PATHS, _LEAST_AT_END = 0.25, 0.02
#: Of two envelopes that overlap by this share of the shorter, only the likelier is kept.
_SAME_PLACE = 0.8


def envelopes_of(segments: AnyArray) -> list[tuple[int, int]]:
    """First and last residues, in order. Rows of `segments`: residues from and to, nodes from and to, path, cluster."""
    found = []
    edges = (np.flatnonzero(np.diff(segments[:, 5])) + 1).tolist()
    for start, stop in pairwise([0, *edges, len(segments)]):
        if stop - start < _LEAST_PATHS * N_SAMPLES:
            continue
        columns = segments[start:stop].T
        paths = np.count_nonzero(np.bincount(columns[4]))
        if paths >= _LEAST_PATHS * N_SAMPLES:
            needed = math.ceil(paths * _LEAST_AT_END)
            first, last, first_node, last_node = (_widest(columns[k], needed, -(k % 2)) for k in range(4))
            if first <= last and first_node <= last_node:
                found.append((first, last, paths))
    found.sort(key=lambda envelope: envelope[0])
    beaten = set()
    for (i, a), (j, b) in combinations(enumerate(found), 2):
        if (min(a[1], b[1]) - b[0] + 1) / (min(a[1] - a[0], b[1] - b[0]) + 1) >= _SAME_PLACE:
            beaten.add(j if a[2] > b[2] else i)
    return [envelope[:2] for index, envelope in enumerate(found) if index not in beaten]


def _widest(ends: AnyArray, needed: int, side: int) -> int:
    """The lowest (side 0) or highest (side -1) end that is common enough, or else the commonest."""
    counts = np.bincount(ends)
    common = (counts >= needed).nonzero()[0]
    return int(common[side] if len(common) else counts.argmax())
