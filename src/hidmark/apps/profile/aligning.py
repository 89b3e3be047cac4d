"""Aligning whole sequences, or the hits of a search, to a profile."""

import math
from dataclasses import replace

import numpy as np

from hidmark.apps.profile.alignments import Alignment
from hidmark.apps.profile.clusters import envelopes_of
from hidmark.apps.profile.engine import Engine
from hidmark.apps.profile.hits import Hits, confidence_marks
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.sequences import Database, Record, Source
from hidmark.arrays import AnyArray, IntArray
from hidmark.errors import DataError
from hidmark.runtime.threads import parallel_map, thread_count
from hidmark.runtime.workspace import Workspace

_SEED = 42
_PER_TASK = 64


def align(profile: Profile, sequences: Source | Database, *, trim: bool = False) -> Alignment:
    """Align one domain of each sequence, with the most residues expected to be right.

    Matched residues are capitals, and the rest lower case. `trim` drops those before and after the domain.
    """
    records: list[Record] = []
    pieces: list[AnyArray] = []
    for block in Database.of(sequences):
        records += block.records
        pieces += np.split(block.codes(profile.residues), block.bounds[:-1, 1])

    def run(first: int) -> list[AnyArray]:
        with Workspace.borrow() as space:
            engine = Engine(profile.scoring, space)
            return [_path(engine, codes) for codes in pieces[first : first + _PER_TASK]]

    if not records:
        raise DataError("There are no sequences to align.")
    paths = [path for part in parallel_map(run, range(0, len(records), _PER_TASK), thread_count()) for path in part]
    return _lay_out(profile.name, len(profile), records, paths, trim)


def align_hits(hits: Hits, query: Record | None = None) -> Alignment | None:
    """The significant domains of a profile's search, named `target/from-to`; None if there are none.

    `query` is the sequence that the profile's nodes stand for, which then comes first.
    """
    nodes, records, paths = hits.query.length, [], []
    if query:
        records, paths = [query], [np.column_stack([np.arange(1, nodes + 1), np.ones(nodes)])]
    for hit in hits:
        for domain in (domain for domain in hit.domains if domain.included):
            residues = np.frombuffer(domain.consensus.residues.encode(), np.uint8)[domain.codes].tobytes().decode()
            source = f"[subseq from] {hit.target.description or hit.name}"
            records.append(Record(f"{hit.name}/{domain.ali_from}-{domain.ali_to}", residues, source))
            paths.append(domain.path)
    if not records:
        return None
    aligned = _lay_out(hits.query.name, nodes, records, paths, trim=False)
    confidence = ("", *aligned.confidence[1:]) if query else aligned.confidence
    return replace(aligned, accession=hits.query.accession, description=hits.query.description, confidence=confidence)


def _path(engine: Engine, codes: AnyArray) -> AnyArray:
    """Each residue's node (negative for an insert, 0 outside the domain) and posterior."""
    whole = engine.rescore(codes, len(codes)) if len(codes) else None
    if whole is not None and whole.is_exact:
        return whole.path
    # Strong repeats put the single-domain paths too far apart for float32. Find the domains, and align the best.
    path, best = np.tile(np.array([0, 1], np.float32), (len(codes), 1)), -math.inf
    surveys = list(engine.surveys(codes, np.array([[0, len(codes)]]), np.array([-np.inf]))) if whole else []
    for first, last, several in surveys[0][1].regions if surveys else ():
        region, part = codes[first - 1 : last], path[first - 1 : last]
        for start, end in envelopes_of(engine.sample(region, len(codes), _SEED)[0]) if several else [(1, len(region))]:
            domain = engine.rescore(region[start - 1 : end], len(codes))
            if domain is not None and domain.score > best:
                path[:], best = (0, 1), domain.score
                part[start - 1 : end] = domain.path
    return path


def _slots(path: AnyArray, nodes: int) -> IntArray:
    """Where each residue goes: slot 2k - 1 is node k, and slot 2k the inserts after it."""
    steps = path[:, 0].astype(np.int64)
    slots = np.where(steps > 0, 2 * steps - 1, -2 * steps)
    return np.where((steps == 0) & np.logical_or.accumulate(steps != 0), 2 * nodes, slots)


def _lay_out(name: str, nodes: int, records: list[Record], paths: list[AnyArray], trim: bool) -> Alignment:
    kept = [path[:, 0] != 0 if trim else slice(None) for path in paths]
    slots = [_slots(path, nodes)[keep] for path, keep in zip(paths, kept)]
    widths = np.arange(2 * nodes + 1) % 2
    for own in slots:
        widths = np.maximum(widths, np.bincount(own, minlength=len(widths)))
    starts, is_node = widths.cumsum() - widths, np.repeat(np.arange(len(widths)) % 2 == 1, widths)
    empty = np.array([np.where(is_node, ord("-"), ord(".")), np.full(len(is_node), ord("."))], np.uint8)
    rows, confidence = [], []
    for record, path, keep, own in zip(records, paths, kept, slots):
        counts, rank = np.bincount(own, minlength=len(widths))[own], np.arange(len(own)) - np.searchsorted(own, own)
        # Flanks lie against the domain, and an insert is split between its two sides.
        leftmost = np.where(own == 0, 0, np.where(own == len(widths) - 1, counts, counts // 2))
        columns = starts[own] + rank + (rank >= leftmost) * (widths[own] - counts)
        lines, letters = empty.copy(), np.frombuffer(record.residues.upper().encode(), np.uint8)[keep]
        lines[:, columns] = np.where(own % 2, letters, letters | 32), confidence_marks(path[keep, 1])
        rows.append(record._replace(residues=lines[0].tobytes().decode()))
        confidence.append(lines[1].tobytes().decode())
    reference = "".join(np.where(is_node, "x", "."))
    return Alignment(tuple(rows), name, reference=reference, confidence=tuple(confidence))
