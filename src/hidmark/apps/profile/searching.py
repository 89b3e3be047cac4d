"""`search` and `scan`: every profile against every sequence, a bounded number of each at a time."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Unpack

import numpy as np

from hidmark.apps.profile.hits import Hit, Hits
from hidmark.apps.profile.library import OVERHEAD_NODES, Batch, Library, Profiles, batches_of
from hidmark.apps.profile.options import Keywords, Options
from hidmark.apps.profile.pipeline import Parse, Pipeline, entry_of
from hidmark.apps.profile.records import Replay
from hidmark.apps.profile.sequences import Block, Database, Source
from hidmark.apps.profile.strands import StrandPipeline
from hidmark.arrays import IntArray
from hidmark.errors import ModelError
from hidmark.runtime import progress
from hidmark.runtime.threads import parallel_map, thread_count

#: A thread is given at least this many cells (nodes times residues), and about this many tasks.
_LEAST_CELLS, _TASKS = 20_000_000, 4
#: The most residues in one task.
_TASK_RESIDUES = 4_000_000


def search(profiles: Profiles | Library, sequences: Source | Database, **options: Unpack[Keywords]) -> Iterator[Hits]:
    """For each profile in turn, the sequences that match it. `options` are those of `Options`."""
    return search_with(profiles, Database.of(sequences), Options(**options))


def scan(profiles: Profiles | Library, sequences: Source | Database, **options: Unpack[Keywords]) -> Iterator[Hits]:
    """For each sequence in turn, the profiles that match it. `options` are those of `Options`."""
    return _scan(profiles, Database.of(sequences), Options(**options))


def search_with(
    profiles: Profiles | Library, database: Database, options: Options, only_loci: bool = False
) -> Iterator[Hits]:
    for batch in batches_of(profiles, options):
        for pipeline in map(batch.pipeline, range(len(batch) if only_loci else 0)):
            if not pipeline.finds_loci:
                raise ModelError(
                    f"{pipeline.entry.name} is a protein profile, but nhmmer takes DNA or RNA. Use search."
                )
        found: dict[Pipeline, list[Hit]] = defaultdict(list)
        n_sequences = n_residues = 0
        with progress.task("Searching sequences") as advance:
            for block in database.read_ahead(options.threads):
                n_sequences, n_residues = n_sequences + len(block.records), n_residues + block.n_residues
                for pipeline, hits in _compare(batch, block, options):
                    # E-values only grow as more is read, so a hit that fails now never passes.
                    size = pipeline.size(n_sequences, n_residues)
                    found[pipeline] += [hit for _, hit in hits if hit.is_reportable(options, size)]
                advance(len(block.records))
        for pipeline in map(batch.pipeline, range(len(batch))):
            size = pipeline.size(n_sequences, n_residues)
            yield Hits.of(pipeline.entry, found[pipeline], n_sequences, size, options, pipeline.finds_loci)


def _scan(profiles: Profiles | Library, database: Database, options: Options) -> Iterator[Hits]:
    library = Replay(lambda: batches_of(profiles, options), profiles, kept=2)
    for block in database:
        found: dict[int, list[Hit]] = {}
        n_profiles, loci = 0, False
        with progress.task("Scanning profiles") as advance:
            for batch in library:
                n_profiles += len(batch)
                for pipeline, hits in _compare(batch, block, options):
                    loci = pipeline.finds_loci
                    for index, hit in hits:
                        if _turned(hit, pipeline).is_reportable(options, options.Z or n_profiles):
                            found.setdefault(index, []).append(hit)
                advance(len(batch))
        for index, record in enumerate(block.records):
            yield Hits.of(entry_of(record), found.get(index, []), n_profiles, options.Z or n_profiles, options, loci)


def _turned(hit: Hit, pipeline: Pipeline) -> Hit:
    """Make the profile the hit's target. A locus's P-value becomes that of the whole sequence."""
    if isinstance(pipeline, StrandPipeline):
        chances = math.log(pipeline.chances(hit.target.length))
        hit.log_p += chances
        for domain in hit.domains:
            domain.log_p += chances
    hit.target = pipeline.entry
    return hit


def _compare(batch: Batch, block: Block, options: Options) -> Iterator[tuple[Pipeline, Iterator[tuple[int, Hit]]]]:
    """Each pipeline that finds something in the block; and its hits, with their sequences' indices."""
    contenders = batch.first_filter(block, _threads(batch.nodes, block, options))
    threads = _threads(batch.nodes[list(contenders)], block, options)
    work = batch.nodes[list(contenders)] + OVERHEAD_NODES
    counts = np.maximum(threads * _TASKS * work // work.sum() * (threads > 1), -(-block.n_residues // _TASK_RESIDUES))
    tasks = [
        (index, part)
        for index, count in zip(contenders, counts.tolist())
        for part in (batch.pipeline(index).targets(block).split(count) if count > 1 else [slice(0, None)])
    ]

    def run(task: tuple[int, slice]) -> list[tuple[int, Parse]]:
        pipeline = batch.pipeline(task[0])
        return pipeline.run(pipeline.targets(block), task[1], contenders[task[0]])

    parses: dict[int, list[tuple[int, Parse]]] = defaultdict(list)
    for (index, _), found in zip(tasks, parallel_map(run, tasks, threads)):
        parses[index] += found
    for index in sorted(parses):
        if parses[index]:
            yield batch.pipeline(index), batch.pipeline(index).hits(block, parses[index])


def _threads(nodes: IntArray, block: Block, options: Options) -> int:
    cells = block.n_residues * int((nodes + OVERHEAD_NODES).sum())
    return max(min(options.threads or thread_count(), cells // _LEAST_CELLS), 1)
