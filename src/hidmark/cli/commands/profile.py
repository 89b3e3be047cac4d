"""hidmark profile"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import typer
from typer import Argument, Option

from hidmark.cli.console import print_text, printable, say
from hidmark.cli.options import Output, check_output
from hidmark.errors import HMMError
from hidmark.runtime.files import write_text

Profiles = Annotated[str, Argument(metavar="HMMFILE", help="Profiles in HMMER3's text format.")]
Sequences = Annotated[
    str, Argument(metavar="SEQFILE", help="FASTA, Swiss-Prot, EMBL or GenBank, gzipped or not; - for standard input.")
]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="The same seed gives the same result.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    group.command("search", help="For each profile, find the sequences that match it.")(_comparison(is_scan=False))
    group.command("scan", help="For each sequence, find the profiles that match it.")(_comparison(is_scan=True))
    group.command()(build)
    group.command()(align)
    app.add_typer(group, name="profile", help="Profile HMMs of protein and DNA families, with HMMER's files and flags.")


def _value(flag: str, help: str, metavar: str = "X") -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


def _comparison(is_scan: bool) -> Callable[..., None]:
    def command(
        profiles: Profiles,
        sequences: Sequences,
        output: Output = None,
        tblout: Annotated[str | None, _value("--tblout", "Write a table of hits.", "FILE")] = None,
        domtblout: Annotated[str | None, _value("--domtblout", "Write a table of domains.", "FILE")] = None,
        noali: Annotated[bool, Option("--noali", help="Leave the alignments out.")] = False,
        e: Annotated[float, _value("-E", "Report hits with an E-value up to this (10).")] = 10.0,
        t: Annotated[float | None, _value("-T", "Report hits with at least this bit score instead.")] = None,
        dom_e: Annotated[float, _value("--domE", "Report domains with an E-value up to this (10).")] = 10.0,
        dom_t: Annotated[float | None, _value("--domT", "Report domains by bit score instead.")] = None,
        inc_e: Annotated[float, _value("--incE", "Hits are significant up to this E-value (0.01).")] = 0.01,
        inc_t: Annotated[float | None, _value("--incT", "Judge hits by bit score instead.")] = None,
        incdom_e: Annotated[float, _value("--incdomE", "Domains are significant up to this E-value (0.01).")] = 0.01,
        incdom_t: Annotated[float | None, _value("--incdomT", "Judge domains by bit score instead.")] = None,
        cut_ga: Annotated[bool, Option("--cut_ga", help="Use each profile's gathering cutoffs.")] = False,
        cut_tc: Annotated[bool, Option("--cut_tc", help="Use each profile's trusted cutoffs.")] = False,
        cut_nc: Annotated[bool, Option("--cut_nc", help="Use each profile's noise cutoffs.")] = False,
        z: Annotated[float | None, _value("-Z", "The number of targets, for E-values.")] = None,
        dom_z: Annotated[float | None, _value("--domZ", "The number of hits, for conditional E-values.")] = None,
        no_filters: Annotated[bool, Option("--max", help="Turn every filter off: slow, and most sensitive.")] = False,
        nobias: Annotated[bool, Option("--nobias", help="Turn the composition filter off.")] = False,
        nonull2: Annotated[bool, Option("--nonull2", help="Do not correct scores for composition.")] = False,
        f1: Annotated[float, _value("--F1", "The P-value that passes the MSV filter (0.02).")] = 0.02,
        f2: Annotated[float, _value("--F2", "The P-value that passes the Viterbi filter (1e-3).")] = 1e-3,
        f3: Annotated[float, _value("--F3", "The P-value that passes the Forward filter (1e-5).")] = 1e-5,
        cpu: Annotated[int | None, Option("--cpu", min=0, metavar="N", help="Threads; by default, all.")] = None,
        seed: Seed = 42,
        notextw: Annotated[bool, Option("--notextw", hidden=True)] = False,  # descriptions are never cut
    ) -> None:
        from hidmark.apps.profile import scan, search

        _check_files([output, tblout, domtblout], profiles, sequences)
        results = (scan if is_scan else search)(
            profiles,
            sequences,
            **{"E": e, "T": t, "domE": dom_e, "domT": dom_t, "Z": z, "domZ": dom_z, "F1": f1, "F2": f2, "F3": f3},
            **{"incE": inc_e, "incT": inc_t, "incdomE": incdom_e, "incdomT": incdom_t},
            cutoffs=_one_of({"GA": cut_ga, "TC": cut_tc, "NC": cut_nc}, "--cut_ga, --cut_tc and --cut_nc"),
            filters=not no_filters,
            bias_filter=not nobias,
            null2=not nonull2,
            seed=seed,
            threads=None if cpu is None else max(cpu, 1),
        )
        _write_results(results, is_scan, not noali, output, tblout, domtblout)

    return command


def _one_of(flags: dict[str, bool], names: str) -> str | None:
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise HMMError(f"Give only one of {names}.")
    return chosen[0] if chosen else None


def _check_files(outputs: list[str | None], *inputs: str) -> None:
    if inputs.count("-") > 1:
        raise HMMError("Only one of the inputs can be standard input.")
    for output in outputs:
        check_output(output, *inputs)
    files = [os.path.realpath(name) for name in outputs if name and name != "-" and not _is_device(name)]
    if len(set(files)) < len(files):
        raise HMMError("Two outputs have the same name. Give each its own.")


def _is_device(name: str) -> bool:
    return os.path.exists(name) and not os.path.isfile(name)


def _write_results(
    results: Iterable[Any],
    is_scan: bool,
    alignments: bool,
    output: str | None,
    tblout: str | None,
    domtblout: str | None,
) -> None:
    from hidmark.apps.profile import reports

    writers: list[tuple[str | None, str, Callable[[Any], Iterator[str]], str]] = [
        (tblout, reports.TARGET_HEADER, reports.target_rows, "# [ok]\n"),
        (domtblout, reports.DOMAIN_HEADER, reports.domain_rows, "# [ok]\n"),
    ]
    if output != os.devnull:
        header = reports.report_header(is_scan)
        writers.append((output or "-", header, lambda hits: reports.report_lines(hits, is_scan, alignments), "[ok]\n"))
    with contextlib.ExitStack() as stack:
        streams = [(stack.enter_context(write_text(writer[0])), *writer[1:]) for writer in writers if writer[0]]
        for count, hits in enumerate(results):
            for stream, header, lines_of, _ in streams:
                stream.write(("" if count else header) + printable("".join(f"{line}\n" for line in lines_of(hits))))
        for stream, _, _, footer in streams:
            stream.write(footer)


def build(
    files: Annotated[
        list[str],
        Argument(metavar="[HMMFILE] MSAFILE", help="The profile file to write; a Stockholm or aligned FASTA file."),
    ],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="For the summary; or, with no HMMFILE, the profiles.")
    ] = None,
    name: Annotated[str | None, _value("-n", "The profile's name.", "NAME")] = None,
    amino: Annotated[bool, Option("--amino", help="The sequences are proteins.")] = False,
    dna: Annotated[bool, Option("--dna", help="The sequences are DNA.")] = False,
    rna: Annotated[bool, Option("--rna", help="The sequences are RNA.")] = False,
    symfrac: Annotated[float, Option(metavar="X", help="The share of residues that makes a column a node.")] = 0.5,
    fragthresh: Annotated[float, Option(metavar="X", help="A fragment fills at most this share of columns.")] = 0.5,
    seed: Seed = 42,
) -> None:
    """Build a profile from each alignment in a file."""
    from hidmark.apps import profile

    *targets, source = files
    if len(targets) > 1:
        raise HMMError("Name one profile file to write and one alignment file: hidmark profile build HMMFILE MSAFILE")
    _check_files([*targets, output], source)
    target, summary_file = (targets[0], output) if targets else (output, None)
    summary: list[str] = []
    alphabet = _one_of({"amino": amino, "DNA": dna, "RNA": rna}, "--amino, --dna and --rna")

    def profiles() -> Iterator[profile.Profile]:
        for count, alignment in enumerate(profile.read_alignments(source)):
            if count and name:
                raise HMMError(f"-n names one profile, but {source} has several alignments.")
            built = profile.build(alignment, name, alphabet=alphabet, symfrac=symfrac, fragthresh=fragthresh, seed=seed)
            summary.append(
                f"{built.name}: {len(built)} match states from {len(alignment.rows)} {built.alphabet} sequences"
            )
            yield built

    profile.write_profiles(profiles(), target)
    if summary_file:
        print_text("\n".join(summary), summary_file)
    else:
        say("\n".join(summary))


def align(
    profiles: Profiles,
    sequences: Sequences,
    output: Output = None,
    outformat: Annotated[str, Option(metavar="FORMAT", help="Stockholm, A2M or afa (aligned FASTA).")] = "Stockholm",
    trim: Annotated[bool, Option("--trim", help="Drop the residues before and after the match.")] = False,
) -> None:
    """Align sequences to a profile."""
    from hidmark.apps import profile
    from hidmark.apps.profile.alignments import check_format

    _check_files([output], profiles, sequences)
    check_format(outformat)
    found = profile.read_profiles(profiles)
    only = next(found)
    if next(found, None) is not None:
        raise HMMError(f"{profiles} has several profiles, but sequences are aligned to one.")
    profile.align(only, sequences, trim=trim).write(output, outformat)
