"""Profiles in batches that are ready to search. A profile is prepared only once a target passes its first filter."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from hidmark.apps.profile.alphabets import AMINO
from hidmark.apps.profile.binary import UNSET, Stored
from hidmark.apps.profile.engine import Targets
from hidmark.apps.profile.hmmfile import read_records
from hidmark.apps.profile.kernels.layout import BYTE_SCALE, LOOP_NATS
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.packing import ByteCosts, Pack, worth_packing
from hidmark.apps.profile.pipeline import Pipeline, gumbel_cut
from hidmark.apps.profile.pressed import Pressed, pressed_source
from hidmark.apps.profile.records import batches
from hidmark.apps.profile.scoring import byte_scores, match_scores, toll
from hidmark.apps.profile.sequences import Block
from hidmark.apps.profile.strands import StrandPipeline
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import read_ahead, thread_count

Profiles: TypeAlias = Profile | Iterable[Profile] | PathLike

#: Nodes in a batch of profiles. Each takes about 1.5 kB with all its tables.
_BATCH_NODES = 130_000
#: A profile costs about as much as if it were this much longer.
OVERHEAD_NODES = 64
#: Against more sequences than this, nearly every profile has one that passes its first filter.
_FEW = 200


class Shelf(Protocol):
    """Profiles whose first filter can be had without the rest. `msv` has each one's location and slope."""

    nodes: IntArray
    msv: FloatArray
    is_protein: bool

    def profile(self, index: int) -> Profile: ...

    def byte_costs(self, part: slice) -> ByteCosts: ...


class _Listed:
    """A shelf of profiles in memory, or of a binary file's records."""

    def __init__(self, items: Sequence[Profile | Stored]) -> None:
        self._items, self.nodes = items, np.array([len(item) for item in items])
        self.msv = np.array([item.statistics.get("MSV", (UNSET, UNSET)) for item in items])
        self.is_protein = all(item.residues is AMINO for item in items)

    def profile(self, index: int) -> Profile:
        item = self._items[index]
        return item if isinstance(item, Profile) else item.profile()

    def byte_costs(self, part: slice) -> ByteCosts:
        nodes, rows = self.nodes[part], np.arange(AMINO.stop)
        scores = [self._bytes(index)[: len(rows)] for index in range(len(self.nodes))[part]]
        costs = np.uint8(127) - np.concatenate(scores, axis=None).view(np.uint8)
        starts, ones = len(rows) * (nodes.cumsum() - nodes), np.ones_like(nodes)
        return ByteCosts(costs, np.column_stack([starts, nodes, ones, nodes, 127 * ones]), rows)

    def _bytes(self, index: int) -> AnyArray:
        match = self._items[index].match
        if not (match.min() >= 0 and abs(match.sum() - len(match)) < 0.5):
            match = self.profile(index).match  # which names the fault in a damaged record
        return byte_scores(match_scores(np.asarray(match, float), AMINO)[0])


class Batch:
    """The profiles `part` of a shelf."""

    def __init__(self, shelf: Shelf, part: slice, options: Options) -> None:
        self._shelf, self._part, self._options = shelf, part, options
        self.nodes = shelf.nodes[part]
        self._pipelines: dict[int, Pipeline] = {}
        is_filtered = shelf.is_protein and options.filters and options.F1 < 1 and not options.strand
        # A profile with no statistics stays out, so that its pipeline can say so.
        self.is_packed: BoolArray = worth_packing(self.nodes) & (shelf.msv[part, 1] > 0) & is_filtered
        self._pack = Pack(shelf.byte_costs(part), self.is_packed) if self.is_packed.any() else None

    def __len__(self) -> int:
        return len(self.nodes)

    def pipeline(self, index: int) -> Pipeline:
        if index not in self._pipelines:
            profile = self._shelf.profile(self._part.start + index)
            self._pipelines[index] = (Pipeline if profile.residues is AMINO else StrandPipeline)(profile, self._options)
        return self._pipelines[index]

    def first_filter(self, block: Block, threads: int) -> dict[int, AnyArray | None]:
        """The profiles that may have hits in the block, longest first; and their best runs, if they are packed."""
        order = np.argsort(-self.nodes, kind="stable")
        if self._pack is None:
            return dict.fromkeys(order.tolist())
        runs = self._pack.best_runs(block.proteins, threads)
        if len(block.records) <= _FEW:
            order = order[(self._may_pass(runs, block.proteins) | ~self.is_packed)[order]]
        return {index: runs[index] if self.is_packed[index] else None for index in order.tolist()}

    def _may_pass(self, runs: AnyArray, targets: Targets) -> BoolArray:
        """As `screen` judges a run, with a margin for rounding."""
        (nulls, moves), tolls = targets.baselines.T, toll(self.nodes)
        best = ((runs + 2 * moves) / BYTE_SCALE - nulls).max(axis=1) + tolls / BYTE_SCALE - LOOP_NATS
        needed = gumbel_cut(self._options.F1, *self._shelf.msv[self._part].T)
        return (best >= needed - 1e-6) | ((runs + moves).max(axis=1) + tolls > 0)


class Library:
    """Profiles that stay ready between searches, for scanning one sequence after another."""

    def __init__(self, profiles: Profiles) -> None:
        self._shelves = list(_shelves(profiles))
        self._latest: tuple[Options, list[Batch]] | None = None

    @property
    def profiles(self) -> tuple[Profile, ...]:
        return tuple(shelf.profile(index) for shelf, part in self._shelves for index in range(part.start, part.stop))

    def batches(self, options: Options) -> list[Batch]:
        latest = self._latest
        if latest is None or latest[0] != options:
            self._latest = latest = options, [Batch(*run, options) for run in self._shelves]
        return latest[1]


def batches_of(profiles: Profiles | Library, options: Options) -> Iterable[Batch]:
    if isinstance(profiles, Library):
        return profiles.batches(options)
    ready = (Batch(*run, options) for run in _shelves(profiles))
    # A caller's own iterator stays in the caller's thread.
    is_shared = isinstance(profiles, str | os.PathLike) and (options.threads or thread_count()) > 1
    return read_ahead(ready, lambda batch: is_shared and batch.nodes.sum() > _BATCH_NODES // 4)


def _shelves(profiles: Profiles) -> Iterator[tuple[Shelf, slice]]:
    source = pressed_source(profiles) if isinstance(profiles, str | os.PathLike) else profiles
    if isinstance(source, Pressed):
        sizes = (source.nodes + OVERHEAD_NODES).tolist()
        for indices in batches(range(len(sizes)), sizes.__getitem__, _BATCH_NODES):
            yield source, slice(indices[0], indices[-1] + 1)
        return
    items: Iterable[Profile | Stored]
    if isinstance(source, str | os.PathLike):
        items = read_records(source)
    else:
        items = [source] if isinstance(source, Profile) else source
    for run in batches(items, lambda item: len(item) + OVERHEAD_NODES, _BATCH_NODES):
        yield _Listed(run), slice(0, len(run))
