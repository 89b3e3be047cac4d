"""The transitions of a semi-Markov model, as a sparse chain that counts each stay's age.

Each state becomes D + 1 in the chain: going on at each age, and the last step of a stay.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.kernels.recursions.stays import ENDS, GOES_ON, REACHES
from hidmark.transitions.sparse import Sparse

#: What enters a state must be this large, times how far an old stay can outdo a new one (see `recursions.stays`).
_LEAST_ENTRY = 1e-130
_LARGEST_ADVANTAGE = 1e100
_LEAST_SURVIVAL = 1e-280


class _Arcs(NamedTuple):
    sources: IntArray
    targets: IntArray
    order: IntArray  # sorts (2, N, D) arcs within stays followed by (N, 2, N) between them; going on comes first


@lru_cache(maxsize=4)
def _arcs(n: int, size: int) -> _Arcs:
    base = np.arange(n)[:, None] * (size + 1)
    within = np.broadcast_arrays(base + np.arange(size), base + np.stack([next_ages(size), [size] * size])[:, None])
    between = np.broadcast_arrays(base[:, :, None] + size, base.T + np.array([[0], [size]]))
    sources, targets = (np.concatenate([within[k].ravel(), between[k].ravel()]) for k in (0, 1))
    order = np.lexsort((sources, targets))
    return _Arcs(sources[order], targets[order], order)


def next_ages(size: int) -> IntArray:
    return np.minimum(np.arange(1, size + 1), size - 1)


def by_age(within: FloatArray, between: FloatArray) -> Sparse:
    """A chain of this form with any (2, N, D) and (N, 2, N) weights."""
    _, n, size = within.shape
    sources, targets, _ = _arcs(n, size)
    return Sparse(n * (size + 1), sources, targets, _sorted(within, between))


def _sorted(within: FloatArray, between: FloatArray) -> FloatArray:
    return np.concatenate([within.ravel(), between.ravel()])[_arcs(*within.shape[1:]).order]


class Ages(Sparse):
    """`jumps` is the (N, N) matrix of where a stay leads, and `hazards` the (N, D) probabilities that it ends."""

    def __init__(self, jumps: FloatArray, hazards: FloatArray) -> None:
        self.jumps, self.hazards = np.array(jumps), hazards
        both = np.stack([1 - hazards, hazards])
        arcs = by_age(both[:, :, next_ages(hazards.shape[1])], jumps[:, None] * both[:, :, 0])
        super().__init__(arcs.n_states, arcs.sources, arcs.targets, arcs.weights)

    def with_weights(self, weights: FloatArray) -> Sparse:  # type: ignore[override]
        return Sparse(self.n_states, self.sources, self.targets, weights)

    def parted(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Values in the order of the arcs, as those within stays and those between them."""
        (n, size), flat = self.hazards.shape, np.empty(len(values))
        flat[_arcs(n, size).order] = values
        return flat[: 2 * n * size].reshape(2, n, size), flat[2 * n * size :].reshape(n, 2, n)

    @cached_property
    def tables(self) -> FloatArray:
        """For `recursions.stays`."""
        n, size = self.hazards.shape
        tables = np.zeros((3, size + 1, -(-n // 4) * 4))
        own, hazards = tables[:, :, :n], np.vstack([self.hazards.T, self.hazards[:, -1]])
        own[REACHES] = 1.0
        own[REACHES, 1:size] = np.cumprod(1 - hazards[: size - 1], axis=0)
        own[ENDS], own[GOES_ON] = own[REACHES] * hazards, own[REACHES] * (1 - hazards)
        return tables

    @cached_property
    def least_entry(self) -> float | None:
        """The bound that `recursions.stays` checks; None where a new stay cannot stand in for an old one."""
        if not self.hazards.all() or self.jumps.min(where=self.jumps > 0, initial=1.0) < 1 / _LARGEST_ADVANTAGE:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log([1 - self.hazards, self.hazards])
            rises = np.fmax(np.maximum.accumulate(logs[:, :, ::-1], axis=2)[:, :, ::-1] - logs, 0.0)
        # The scale follows the stays that end, which may be as few as the least hazard.
        advantage = rises[0].sum(axis=1).max() + rises[1].max() - logs[1].min()
        survival = logs[0].sum(axis=1, where=logs[0] > -np.inf).min()
        is_bounded = advantage < np.log(_LARGEST_ADVANTAGE) and survival > np.log(_LEAST_SURVIVAL)
        return float(_LEAST_ENTRY * np.exp(advantage)) if is_bounded else None

    def counts_of(self, lengths: FloatArray, moves: FloatArray) -> FloatArray:
        """The arcs' counts, from the kernel's. Those that go on to a higher age are left to `completed`."""
        within = np.zeros((2, *self.hazards.shape))
        within[1], within[0, :, -1] = lengths[1:, : len(moves)].T, lengths[0, : len(moves)]
        return _sorted(within, moves * self.jumps[:, None])

    def completed(self, counts: FloatArray, first: FloatArray, last: FloatArray) -> FloatArray:
        """Every stay that goes on to an age later ends, or is in the `last` states of a sequence."""
        within, between = self.parted(counts)
        leaving = within[1] + (last - first).reshape(len(between), -1)[:, :-1]
        within[0, :, :-1] = leaving[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return _sorted(within, between)
