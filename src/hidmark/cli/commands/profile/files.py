"""The commands that make profiles, alignments and pressed libraries."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from hidmark.cli.commands.profile.flags import (
    Fragments,
    Profiles,
    Seed,
    Sequences,
    check_files,
    format_flag,
    one_of,
    valued,
)
from hidmark.cli.console import print_text, say
from hidmark.cli.options import Output
from hidmark.errors import HMMError


def build(
    files: Annotated[
        list[str],
        Argument(
            metavar="[HMMFILE] MSAFILE",
            help="The profile file to write; a Stockholm, aligned FASTA, A2M, Clustal or PHYLIP file.",
        ),
    ],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="For the summary; or, with no HMMFILE, the profiles.")
    ] = None,
    name: Annotated[str | None, valued("-n", "The profile's name.", "NAME")] = None,
    alphabet: Annotated[str | None, valued("--alphabet", "amino, DNA or RNA.", "NAME")] = None,
    amino: Annotated[bool, Option("--amino", help="The sequences are proteins.")] = False,
    dna: Annotated[bool, Option("--dna", help="The sequences are DNA.")] = False,
    rna: Annotated[bool, Option("--rna", help="The sequences are RNA.")] = False,
    informat: Annotated[str | None, valued("--informat", "a2m or afa, phylip or phylips, if in doubt.", "NAME")] = None,
    hand: Annotated[bool, Option("--hand", help="The nodes are the columns that #=GC RF marks.")] = False,
    symfrac: Annotated[float, Option(metavar="X", help="The share of residues that makes a column a node.")] = 0.5,
    fragthresh: Fragments = 0.5,
    seed: Seed = 42,
) -> None:
    """Build a profile from each alignment in a file."""
    from hidmark.apps import profile

    *targets, source = files
    if len(targets) > 1:
        raise HMMError("Name one profile file to write and one alignment file: hidmark profile build HMMFILE MSAFILE")
    check_files([*targets, output], source)
    target, summary_file = (targets[0], output) if targets else (output, None)
    summary: list[str] = []
    named = {"amino": amino, "DNA": dna, "RNA": rna} | ({alphabet: True} if alphabet else {})
    alphabet = one_of(named, "--alphabet, --amino, --dna and --rna")

    def profiles() -> Iterator[profile.Profile]:
        for count, alignment in enumerate(profile.read_alignments(source, informat)):
            if count and name:
                raise HMMError(f"-n names one profile, but {source} has several alignments.")
            built = profile.build(
                alignment, name, alphabet=alphabet, symfrac=symfrac, fragthresh=fragthresh, hand=hand, seed=seed
            )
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
    outformat: Annotated[
        str, Option(metavar="FORMAT", help="Stockholm, Pfam, A2M, afa (aligned FASTA) or PSIBLAST.")
    ] = "Stockholm",
    trim: Annotated[bool, Option("--trim", help="Drop the residues before and after the match.")] = False,
    allcol: Annotated[bool, Option("--allcol", hidden=True)] = False,  # every node always has its column
    informat: Annotated[str | None, format_flag("--informat")] = None,
) -> None:
    """Align sequences to a profile."""
    from hidmark.apps import profile
    from hidmark.apps.profile.alignments import UNNAMED, check_format

    check_files([output], profiles, sequences)
    check_format(outformat)
    found = profile.read_profiles(profiles)
    only = next(found)
    if next(found, None) is not None:
        raise HMMError(f"{profiles} has several profiles, but sequences are aligned to one.")
    replace(profile.align(only, sequences, trim=trim), name=UNNAMED).write(output, outformat)


def press(
    profiles: Annotated[str, Argument(metavar="HMMFILE", help="Profiles, all of one alphabet.")],
    force: Annotated[bool, Option("--force", "-f", help="Replace pressed files that are there.")] = False,
) -> None:
    """Write HMMER's four pressed files beside a library, from which it loads at once."""
    from hidmark.apps import profile

    count = profile.press(profiles, force=force)
    say(f"Pressed {count:,} profile{'s' * (count != 1)} into {profiles}.h3m, .h3i, .h3f and .h3p.")
