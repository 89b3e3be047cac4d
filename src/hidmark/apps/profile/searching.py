"""`search` and `scan`: every profile against every sequence, a bounded number of each at a time."""

import math
from collections.abc import Iterator
from typing import Any

from hidmark.apps.profile.hits import Hit, Hits
from hidmark.apps.profile.library import Batch, Library, Profiles, batches_of
from hidmark.apps.profile.options import Options
from hidmark.apps.profile.pipeline import Parse, Pipeline, entry_of
from hidmark.apps.profile.records import Replay
from hidmark.apps.profile.sequences import Block, Database, Source
from hidmark.apps.profile.strands import StrandPipeline
from hidmark.runtime import progress
from hidmark.runtime.threads import parallel_map, thread_count

#: A thread is given at least this many cells (nodes times residues), and about this many tasks.
_LEAST_CELLS, _TASKS = 20_000_000, 2
#: A residue costs about as much as if each profile were this much longer.
_OVERHEAD_NODES = 64


def search(profiles: Profiles | Library, sequences: Source | Database, **options: Any) -> Iterator[Hits]:
    """For each profile in turn, the sequences that match it. `options` are those of `Options`."""
    return _search(profiles, Database.of(sequences), Options(**options))


def scan(profiles: Profiles | Library, sequences: Source | Database, **options: Any) -> Iterator[Hits]:
    """For each sequence in turn, the profiles that match it. `options` are those of `Options`."""
    return _scan(profiles, Database.of(sequences), Options(**options))


def _search(profiles: Profiles | Library, database: Database, options: Options) -> Iterator[Hits]:
    for batch in batches_of(profiles, options):
        found: dict[Pipeline, list[Hit]] = {pipeline: [] for pipeline in batch.pipelines}
        n_sequences = n_residues = 0
        with progress.task("Searching sequences") as advance:
            for block in database.read_ahead(options.threads):
                n_sequences, n_residues = n_sequences + len(block.records), n_residues + block.n_residues
                for pipeline, hits in _compare(batch, block, options):
                    # E-values only grow as more is read, so a hit that fails now never passes.
                    size = pipeline.size(n_sequences, n_residues)
                    found[pipeline] += [hit for _, hit in hits if hit.is_reportable(options, size)]
                advance(len(block.records))
        for pipeline, kept in found.items():
            size = pipeline.size(n_sequences, n_residues)
            yield Hits.of(pipeline.entry, kept, n_sequences, size, options, pipeline.finds_loci)


def _scan(profiles: Profiles | Library, database: Database, options: Options) -> Iterator[Hits]:
    library = Replay(lambda: batches_of(profiles, options), profiles, kept=2)
    for block in database:
        found: dict[int, list[Hit]] = {}
        n_profiles, loci = 0, False
        with progress.task("Scanning profiles") as advance:
            for batch in library:
                n_profiles, loci = n_profiles + len(batch.pipelines), batch.pipelines[0].finds_loci
                for pipeline, hits in _compare(batch, block, options):
                    for index, hit in hits:
                        if _turned(hit, pipeline).is_reportable(options, options.Z or n_profiles):
                            found.setdefault(index, []).append(hit)
                advance(len(batch.pipelines))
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
    pipelines = [batch.pipelines[index] for index in batch.contenders(block)]
    if not pipelines:
        return
    cells = block.n_residues * sum(pipeline.entry.length + _OVERHEAD_NODES for pipeline in pipelines)
    threads = max(min(options.threads or thread_count(), cells // _LEAST_CELLS), 1)
    parts = -(-threads * _TASKS // len(pipelines)) if threads > 1 else 1
    pipelines[0].targets(block)  # encode once, before the threads need it

    def run(task: int) -> list[tuple[int, Parse]]:
        pipeline, part = pipelines[task // parts], task % parts
        codes, bounds = pipeline.targets(block)
        return pipeline.run(codes, bounds, slice(len(bounds) * part // parts, len(bounds) * (part + 1) // parts))

    parses = parallel_map(run, range(len(pipelines) * parts), threads)
    for index, pipeline in enumerate(pipelines):
        own = parses[index * parts : (index + 1) * parts]
        if any(own):
            yield pipeline, pipeline.hits(block, [parse for part in own for parse in part])
