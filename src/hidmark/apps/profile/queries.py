"""Searches that start from sequences or from DNA: `phmmer`, `jackhmmer` and `nhmmer`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from hidmark.apps.profile.aligning import align_hits
from hidmark.apps.profile.alignments import Alignment, read_alignments
from hidmark.apps.profile.alphabets import AMINO, DNA
from hidmark.apps.profile.binary import is_binary
from hidmark.apps.profile.building import build
from hidmark.apps.profile.hits import Hits
from hidmark.apps.profile.library import Library, Profiles
from hidmark.apps.profile.model import Profile
from hidmark.apps.profile.options import Keywords, Options
from hidmark.apps.profile.records import batches, decoded, first_line
from hidmark.apps.profile.searching import search_with
from hidmark.apps.profile.sequences import Database, Record, Source, is_sequence_file, read_sequences
from hidmark.apps.profile.substitution import Substitution
from hidmark.arrays import whole_number
from hidmark.errors import ModelError
from hidmark.runtime.files import PathLike, open_bytes
from hidmark.runtime.threads import parallel_map

#: Queries whose profiles are built together. In `jackhmmer`, each round takes them through the database together.
_QUERIES = 64


class Round(NamedTuple):
    """One search of `jackhmmer`. `alignment` has the query and the significant domains, and builds the next profile."""

    number: int
    profile: Profile
    hits: Hits
    alignment: Alignment
    #: The names of the significant targets that were not so in the round before.
    new: frozenset[str]
    converged: bool


def phmmer(
    queries: Source,
    sequences: Source | Database,
    *,
    mx: PathLike | None = None,
    popen: float | None = None,
    pextend: float | None = None,
    **options: Unpack[Keywords],
) -> Iterator[Hits]:
    """For each protein of `queries` in turn, the sequences that match it. `options` are those of `Options`.

    Parameters
    ----------
    mx : the substitution matrix, by name or as a file; BLOSUM62 by default
    popen, pextend : the chances of opening a gap (0.02), and of extending it (0.4)
    """
    settings = Options(**options)
    groups = _query_profiles(queries, Substitution.of(AMINO, mx, popen, pextend), settings)
    return search_with((profile for group in groups for _, profile in group), Database.of(sequences), settings)


def jackhmmer(
    queries: Source,
    sequences: Source | Database,
    *,
    N: int = 5,
    mx: PathLike | None = None,
    popen: float | None = None,
    pextend: float | None = None,
    fragthresh: float = 0.5,
    **options: Unpack[Keywords],
) -> Iterator[list[Round]]:
    """For each protein of `queries` in turn, its rounds: `phmmer`, then searches with a profile of what was found.

    It stops after `N` rounds, or when one adds nothing. `incE` and `incdomE` are 0.001 by default.
    """
    settings, database = replace(Options(incE=1e-3, incdomE=1e-3), **options), Database.of(sequences)
    whole_number("N", N)
    if not 0 <= fragthresh <= 1:
        raise ModelError(f"fragthresh is {fragthresh}, but it must be from 0 to 1.")
    groups = _query_profiles(queries, Substitution.of(AMINO, mx, popen, pextend), settings)
    return (rounds for group in groups for rounds in _iterate(group, database, N, fragthresh, settings))


def _iterate(
    group: list[tuple[Record, Profile]], database: Database, limit: int, fragthresh: float, options: Options
) -> list[list[Round]]:
    histories: list[list[Round]] = [[] for _ in group]
    active, profiles = list(range(len(group))), [profile for _, profile in group]

    def rebuild(index: int) -> Profile:
        found = histories[index][-1].alignment
        return build(found, alphabet="amino", hand=True, fragthresh=fragthresh, seed=options.seed)

    while active:
        for index, profile, hits in zip(active, profiles, search_with(profiles, database, options)):
            histories[index].append(_round(group[index][0], profile, hits, histories[index]))
        active = [index for index in active if len(histories[index]) < limit and not histories[index][-1].converged]
        profiles = parallel_map(rebuild, active, options.threads)
    return histories


def _round(query: Record, profile: Profile, hits: Hits, earlier: list[Round]) -> Round:
    hits = replace(hits, query=hits.query._replace(name=query.name))
    alignment = align_hits(hits, query)
    assert alignment is not None, "the query is in it"
    known = {hit.name for hit in earlier[-1].hits if hit.included} if earlier else set()
    new = frozenset(hit.name for hit in hits if hit.included) - known
    has_grown = len(alignment.rows) > (len(earlier[-1].alignment.rows) if earlier else 1)
    number = len(earlier) + 1
    return Round(number, profile, hits, replace(alignment, name=f"{query.name}-i{number}"), new, not (new or has_grown))


def _query_profiles(queries: Source, scores: Substitution, options: Options) -> Iterator[list[tuple[Record, Profile]]]:
    for block in Database(queries):
        pairs = zip(block.records, np.split(block.codes(scores.alphabet), block.bounds[:-1, 1]))
        for group in batches(pairs, lambda _: 1, _QUERIES):
            yield parallel_map(lambda pair: (pair[0], scores.profile(*pair, options.seed)), group, options.threads)


def nhmmer(
    queries: Profiles | Library,
    sequences: Source | Database,
    *,
    mx: PathLike | None = None,
    popen: float | None = None,
    pextend: float | None = None,
    **options: Unpack[Keywords],
) -> Iterator[Hits]:
    """For each DNA or RNA query in turn, its loci. Each hit is one locus, which is its only domain.

    `queries` are profiles, or a file of profiles, alignments or sequences. A sequence is scored as in `phmmer`, but
    by default with the matrix DNA1, `popen` 0.03125 and `pextend` 0.75.
    """
    settings, kind = Options(**options), _kind_of(queries)
    if kind != "sequences" and (mx, popen, pextend) != (None,) * 3:
        raise ModelError(f"A matrix and gap chances are for queries that are single sequences, not {kind}.")
    if kind == "sequences":
        groups = _query_profiles(str(queries), Substitution.of(DNA, mx, popen, pextend), settings)
        queries = (profile for group in groups for _, profile in group)
    elif kind == "alignments":
        queries = (build(found, alphabet="DNA", seed=settings.seed) for found in read_alignments(str(queries)))
    return (hits.by_locus() for hits in search_with(queries, Database.of(sequences), settings, only_loci=True))


def _kind_of(queries: Profiles | Library) -> str:
    """FASTA is one alignment if its name says so or it has gaps. A pipe, which is read once, must hold profiles."""
    if not isinstance(queries, str | os.PathLike) or not os.path.isfile(queries):
        return "profiles"
    with open_bytes(queries) as stream:
        if is_binary(stream):
            return "profiles"
        with decoded(stream) as text:
            opening = first_line(text)[0]
    if is_sequence_file(opening):
        is_aligned = str(queries).lower().removesuffix(".gz").endswith((".afa", ".a2m"))
        return (
            "alignments" if is_aligned or any("-" in one.residues for one in read_sequences(queries)) else "sequences"
        )
    return "profiles" if opening.startswith("HMMER") or not opening else "alignments"
