"""Profiles in batches that are ready to search."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np

from hidmark.apps.profile.alphabets import AMINO
from hidmark.apps.profile.hmmfile import read_profiles
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.pipeline import Pipeline
from hidmark.apps.profile.records import batches
from hidmark.apps.profile.sequences import Block
from hidmark.apps.profile.strands import StrandPipeline
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.files import PathLike

Profiles: TypeAlias = Profile | Iterable[Profile] | PathLike

#: Nodes in a batch of profiles. Each takes about 1.5 kB with all its tables.
_BATCH_NODES = 100_000
#: Against this few sequences, most profiles fail the first filter outright.
_FEW = 8

_shortlist = Linked("hidmark.apps.profile.kernels.filters", "shortlist")


class Batch:
    def __init__(self, profiles: list[Profile], options: Options) -> None:
        self.pipelines = [(Pipeline if one.alphabet == "amino" else StrandPipeline)(one, options) for one in profiles]
        self._is_protein = not any(pipeline.finds_loci for pipeline in self.pipelines)

    def contenders(self, block: Block) -> list[int]:
        """The pipelines that may have hits in the block. One kernel call rules out the rest, where that pays."""
        if not self._is_protein or not len(block.records) <= _FEW < len(self.pipelines):
            return list(range(len(self.pipelines)))
        chosen = np.empty(len(self.pipelines), np.int64)
        return chosen[: int(_shortlist(*self._packed, block.codes(AMINO), block.bounds, chosen))].tolist()

    @cached_property
    def _packed(self) -> tuple[AnyArray, IntArray, FloatArray]:
        rings = [pipeline.scoring.ring for pipeline in self.pipelines]
        cuts = np.array([pipeline.cuts[0] for pipeline in self.pipelines])
        return np.concatenate(rings, axis=None), np.array([ring.shape[1] for ring in rings]), cuts


class Library:
    """Profiles kept in memory and prepared once, for scanning one sequence after another."""

    def __init__(self, profiles: Profiles) -> None:
        self.profiles = tuple(_each(profiles))
        self._latest: tuple[Options, list[Batch]] | None = None

    def batches(self, options: Options) -> list[Batch]:
        latest = self._latest
        if latest is None or latest[0] != options:
            self._latest = latest = options, list(batches_of(self.profiles, options))
        return latest[1]


def batches_of(profiles: Profiles | Library, options: Options) -> Iterable[Batch]:
    if isinstance(profiles, Library):
        return profiles.batches(options)
    return (Batch(run, options) for run in batches(_each(profiles), len, _BATCH_NODES))


def _each(profiles: Profiles) -> Iterator[Profile]:
    if isinstance(profiles, str | os.PathLike):
        return read_profiles(profiles)
    return iter([profiles] if isinstance(profiles, Profile) else profiles)
