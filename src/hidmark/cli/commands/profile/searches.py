"""The commands that search."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Generic, NamedTuple, TypeVar

from typer import Argument, Option

from hidmark.cli.commands.profile.flags import (
    AlignmentFile,
    Cutoffs,
    DomainFile,
    DomainThresholds,
    Effort,
    Fragments,
    Layout,
    PfamFile,
    Profiles,
    Scores,
    Sequences,
    TableFile,
    Thresholds,
    banner,
    check_files,
    keywords,
    one_of,
    valued,
)
from hidmark.cli.console import printable
from hidmark.runtime.files import write_text

if TYPE_CHECKING:
    from hidmark.apps.profile import Hits, Round
    from hidmark.apps.profile.reports import Report

Result = TypeVar("Result")
Queries = Annotated[str, Argument(metavar="QUERY", help="Proteins, in any format that SEQFILE may have.")]


class _File(NamedTuple, Generic[Result]):
    """An output, and its lines for each query's result. One that `is_optional` is made only if it has any."""

    path: str | None
    lines: Callable[[Result], Iterable[str]]
    header: str = ""
    footer: str = "# [ok]\n"
    is_optional: bool = False


def search(
    profiles: Profiles,
    sequences: Sequences,
    *,
    layout: Layout,
    tblout: TableFile = None,
    domtblout: DomainFile = None,
    pfamtblout: PfamFile = None,
    aligned: AlignmentFile = None,
    thresholds: Thresholds,
    domains: DomainThresholds,
    cutoffs: Cutoffs,
    effort: Effort,
) -> None:
    """For each profile, find the sequences that match it."""
    from hidmark.apps import profile

    files = [_main_file("search", layout), *_tables(tblout, domtblout, pfamtblout), _alignment_file(aligned)]
    results = profile.search(profiles, sequences, **keywords(thresholds, domains, cutoffs, effort))
    _write(results, files, profiles, sequences)


def scan(
    profiles: Profiles,
    sequences: Sequences,
    *,
    layout: Layout,
    tblout: TableFile = None,
    domtblout: DomainFile = None,
    pfamtblout: PfamFile = None,
    thresholds: Thresholds,
    domains: DomainThresholds,
    cutoffs: Cutoffs,
    effort: Effort,
) -> None:
    """For each sequence, find the profiles that match it."""
    from hidmark.apps import profile

    results = profile.scan(profiles, sequences, **keywords(thresholds, domains, cutoffs, effort))
    _write(results, [_main_file("scan", layout), *_tables(tblout, domtblout, pfamtblout)], profiles, sequences)


def nhmmer(
    queries: Annotated[str, Argument(metavar="HMMFILE", help="DNA or RNA profiles, alignments or sequences.")],
    sequences: Sequences,
    *,
    layout: Layout,
    tblout: TableFile = None,
    dfamtblout: Annotated[str | None, valued("--dfamtblout", "Write the loci in Dfam's layout.", "FILE")] = None,
    aligned: AlignmentFile = None,
    watson: Annotated[bool, Option("--watson", help="Search only the given strand.")] = False,
    crick: Annotated[bool, Option("--crick", help="Search only the reverse strand.")] = False,
    nucleic: Annotated[bool, Option("--dna", "--rna", hidden=True)] = False,  # nothing else is searched
    thresholds: Thresholds,
    cutoffs: Cutoffs,
    scores: Scores,
    effort: Effort,
) -> None:
    """For each DNA or RNA query, find its loci on both strands."""
    from hidmark.apps import profile
    from hidmark.apps.profile import tables

    strand = one_of({"watson": watson, "crick": crick}, "--watson and --crick")
    files = [_main_file("nhmmer", layout), _File(tblout, tables.locus_rows, tables.LOCUS_HEADER)]
    files += [_File(dfamtblout, tables.dfam_rows), _alignment_file(aligned)]
    options = keywords(thresholds, cutoffs, effort) | {"strand": strand}
    results = profile.nhmmer(queries, sequences, **scores._asdict(), **options)
    _write(results, files, queries, sequences)


def phmmer(
    queries: Queries,
    sequences: Sequences,
    *,
    layout: Layout,
    tblout: TableFile = None,
    domtblout: DomainFile = None,
    pfamtblout: PfamFile = None,
    aligned: AlignmentFile = None,
    thresholds: Thresholds,
    domains: DomainThresholds,
    scores: Scores,
    effort: Effort,
) -> None:
    """For each protein, find the sequences that match it."""
    from hidmark.apps import profile

    files = [_main_file("phmmer", layout), *_tables(tblout, domtblout, pfamtblout), _alignment_file(aligned)]
    results = profile.phmmer(queries, sequences, **scores._asdict(), **keywords(thresholds, domains, effort))
    _write(results, files, queries, sequences)


def jackhmmer(
    queries: Queries,
    sequences: Sequences,
    *,
    rounds: Annotated[int, Option("-N", min=1, metavar="N", help="The most rounds.")] = 5,
    layout: Layout,
    tblout: TableFile = None,
    domtblout: DomainFile = None,
    aligned: AlignmentFile = None,
    chkhmm: Annotated[str | None, valued("--chkhmm", "Write round n's profiles to PREFIX-n.hmm.", "PREFIX")] = None,
    chkali: Annotated[str | None, valued("--chkali", "Write round n's alignments to PREFIX-n.sto.", "PREFIX")] = None,
    fragthresh: Fragments = 0.5,
    thresholds: Thresholds,
    domains: DomainThresholds,
    scores: Scores,
    effort: Effort,
) -> None:
    """For each protein, search again and again with a profile of what was found."""
    from hidmark.apps import profile
    from hidmark.apps.profile.hmmfile import profile_lines

    files = [_File(_main_path(layout), _report("jackhmmer", layout).round_lines, banner("jackhmmer"), "[ok]\n")]
    files += map(_of_last_round, _tables(tblout, domtblout, None))
    files.append(_File(aligned, lambda found: found[-1].alignment.lines(), footer=""))
    files += _checkpoints(chkhmm, "hmm", rounds, lambda one: profile_lines(one.profile))
    files += _checkpoints(chkali, "sto", rounds, lambda one: one.alignment.lines())
    options = keywords(thresholds, domains, effort)
    results = profile.jackhmmer(queries, sequences, N=rounds, fragthresh=fragthresh, **scores._asdict(), **options)
    _write(results, files, queries, sequences)


def _of_last_round(file: "_File[Hits]") -> "_File[list[Round]]":
    return _File(file.path, lambda rounds: file.lines(rounds[-1].hits), file.header, file.footer)


def _checkpoints(
    prefix: str | None, suffix: str, count: int, lines: Callable[["Round"], Iterable[str]]
) -> "list[_File[list[Round]]]":
    def of_round(number: int) -> "_File[list[Round]]":
        def reached(rounds: list["Round"]) -> Iterable[str]:
            return lines(rounds[number - 1]) if number <= len(rounds) else ()

        return _File(f"{prefix}-{number}.{suffix}", reached, footer="", is_optional=True)

    return list(map(of_round, range(1, count + 1))) if prefix else []


def _main_file(command: str, layout: Layout) -> "_File[Hits]":
    return _File(_main_path(layout), _report(command, layout).lines, banner(command), "[ok]\n")


def _main_path(layout: Layout) -> str | None:
    return None if layout.output == os.devnull else layout.output or "-"


def _report(command: str, layout: Layout) -> "Report":
    from hidmark.apps.profile.reports import Report

    one_of({"textw": bool(layout.textw), "notextw": layout.notextw}, "--textw and --notextw")
    return Report(command, not layout.noali, layout.acc, None if layout.notextw else layout.textw or 120)


def _tables(tblout: str | None, domtblout: str | None, pfamtblout: str | None) -> "list[_File[Hits]]":
    from hidmark.apps.profile import tables

    return [
        _File(tblout, tables.target_rows, tables.TARGET_HEADER),
        _File(domtblout, tables.domain_rows, tables.DOMAIN_HEADER),
        _File(pfamtblout, tables.pfam_rows),
    ]


def _alignment_file(path: str | None) -> "_File[Hits]":
    def lines(hits: "Hits") -> Iterator[str]:
        from hidmark.apps.profile import align_hits

        alignment = align_hits(hits)
        yield from alignment.lines() if alignment else ()

    return _File(path, lines, footer="")


def _write(results: Iterable[Result], files: list[_File[Result]], *inputs: str) -> None:
    """The search runs as its results are taken. Nothing is written before the first, so a bad input prints nothing."""
    files = [file for file in files if file.path]
    check_files([file.path for file in files], *inputs)
    with contextlib.ExitStack() as stack:
        streams = {file: stack.enter_context(write_text(file.path)) for file in files if not file.is_optional}
        for count, result in enumerate(results):
            for file in files:
                header = [file.header] if file.header and not count else []
                if lines := [*header, *file.lines(result)]:
                    if file not in streams:
                        streams[file] = stack.enter_context(write_text(file.path))
                    streams[file].write(printable("\n".join(lines) + "\n"))
        for file, stream in streams.items():
            stream.write(file.footer)
