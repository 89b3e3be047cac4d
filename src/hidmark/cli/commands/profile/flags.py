"""HMMER's flags, in the groups that its programs share. A command takes a group as one argument."""

import functools
import gc
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer
from typer import Argument, Option
from typer.models import OptionInfo

import hidmark
from hidmark.cli.options import Output, check_outputs
from hidmark.errors import HMMError

if TYPE_CHECKING:
    from hidmark.apps.profile.options import Keywords


Profiles = Annotated[str, Argument(metavar="HMMFILE", help="Profiles: HMMER3's text, pressed or not, or a .h3m file.")]
Sequences = Annotated[
    str, Argument(metavar="SEQFILE", help="FASTA, Swiss-Prot, EMBL or GenBank, gzipped or not; - for standard input.")
]
Seed = Annotated[int, Option("--seed", min=0, metavar="N", help="The same seed gives the same result.")]
Fragments = Annotated[float, Option(metavar="X", help="A fragment fills at most this share of an alignment's columns.")]
#: New objects between collections. Python's 700 would spend a tenth of a short search on objects that stay.
_COLLECT_AFTER = 200_000
_SEQUENCE_FORMATS = ("fasta", "embl", "genbank", "ddbj", "uniprot")


def valued(flag: str, help: str, metavar: str = "X") -> OptionInfo:
    return Option(flag, metavar=metavar, help=help, show_default=False)


def _check_sequence_format(name: str | None) -> None:
    if name and name.lower() not in _SEQUENCE_FORMATS:
        raise typer.BadParameter(f"it must be one of {', '.join(_SEQUENCE_FORMATS)}.")


def format_flag(flag: str) -> OptionInfo:
    """For scripts that name a sequence file's format. The first line tells it anyway."""
    return Option(flag, hidden=True, callback=_check_sequence_format)


TableFile = Annotated[str | None, valued("--tblout", "Write a table of hits.", "FILE")]
DomainFile = Annotated[str | None, valued("--domtblout", "Write a table of domains.", "FILE")]
PfamFile = Annotated[str | None, valued("--pfamtblout", "Write hits and domains in Pfam's layout.", "FILE")]
AlignmentFile = Annotated[str | None, valued("-A", "Write an alignment of the significant hits.", "FILE")]


class Layout(NamedTuple):
    output: Output = None
    noali: Annotated[bool, Option("--noali", help="Leave the alignments out.")] = False
    acc: Annotated[bool, Option("--acc", help="Show accessions, where there are any, in place of names.")] = False
    textw: Annotated[int | None, Option(min=40, metavar="N", help="The width of alignments (120).")] = None
    notextw: Annotated[bool, Option("--notextw", help="Keep each alignment on one line.")] = False
    qformat: Annotated[str | None, format_flag("--qformat")] = None
    tformat: Annotated[str | None, format_flag("--tformat")] = None


class Thresholds(NamedTuple):
    E: Annotated[float, valued("-E", "Report hits with an E-value up to this (10).")] = 10.0
    T: Annotated[float | None, valued("-T", "Report hits with at least this bit score instead.")] = None
    incE: Annotated[float | None, valued("--incE", "Hits are significant up to this (0.01; jackhmmer 0.001).")] = None
    incT: Annotated[float | None, valued("--incT", "Judge hits by bit score instead.")] = None
    Z: Annotated[float | None, valued("-Z", "The number of targets, for E-values; megabases, for DNA.")] = None

    def keywords(self) -> "Keywords":
        given: Keywords = {"E": self.E, "T": self.T, "incT": self.incT, "Z": self.Z}
        return given if self.incE is None else given | {"incE": self.incE}


class DomainThresholds(NamedTuple):
    domE: Annotated[float, valued("--domE", "Report domains with an E-value up to this (10).")] = 10.0
    domT: Annotated[float | None, valued("--domT", "Report domains by bit score instead.")] = None
    incdomE: Annotated[float | None, valued("--incdomE", "As --incE, for domains.")] = None
    incdomT: Annotated[float | None, valued("--incdomT", "Judge domains by bit score instead.")] = None
    domZ: Annotated[float | None, valued("--domZ", "The number of hits, for conditional E-values.")] = None

    def keywords(self) -> "Keywords":
        given: Keywords = {"domE": self.domE, "domT": self.domT, "incdomT": self.incdomT, "domZ": self.domZ}
        return given if self.incdomE is None else given | {"incdomE": self.incdomE}


class Cutoffs(NamedTuple):
    cut_ga: Annotated[bool, Option("--cut_ga", help="Use each profile's gathering cutoffs.")] = False
    cut_tc: Annotated[bool, Option("--cut_tc", help="Use each profile's trusted cutoffs.")] = False
    cut_nc: Annotated[bool, Option("--cut_nc", help="Use each profile's noise cutoffs.")] = False

    def keywords(self) -> "Keywords":
        return {"cutoffs": one_of(dict(zip(("GA", "TC", "NC"), self)), "--cut_ga, --cut_tc and --cut_nc")}


class Effort(NamedTuple):
    no_filters: Annotated[bool, Option("--max", help="Turn every filter off: slow, and most sensitive.")] = False
    nobias: Annotated[bool, Option("--nobias", help="Turn the composition filter off.")] = False
    nonull2: Annotated[bool, Option("--nonull2", help="Do not correct scores for composition.")] = False
    F1: Annotated[float, valued("--F1", "The P-value that passes the MSV filter (0.02).")] = 0.02
    F2: Annotated[float | None, valued("--F2", "The same for Viterbi (1e-3; DNA 3e-3).")] = None
    F3: Annotated[float | None, valued("--F3", "The same for Forward (1e-5; DNA 3e-5).")] = None
    cpu: Annotated[int | None, Option("--cpu", min=0, metavar="N", help="Threads; by default, all.")] = None
    seed: Seed = 42

    def keywords(self) -> "Keywords":
        given: Keywords = {"filters": not self.no_filters, "bias_filter": not self.nobias, "null2": not self.nonull2}
        threads = None if self.cpu is None else max(self.cpu, 1)
        return given | {"F1": self.F1, "F2": self.F2, "F3": self.F3, "seed": self.seed, "threads": threads}


class Scores(NamedTuple):
    popen: Annotated[float | None, valued("--popen", "The chance of opening a gap (0.02; DNA 0.03125).")] = None
    pextend: Annotated[float | None, valued("--pextend", "The chance of extending it (0.4; DNA 0.75).")] = None
    mx: Annotated[
        str | None, Option("--mx", "--mxfile", metavar="MATRIX", help="A matrix's name or file (BLOSUM62; DNA DNA1).")
    ] = None


def keywords(*groups: Thresholds | DomainThresholds | Cutoffs | Effort) -> "Keywords":
    """The library's arguments, for the flags that were given."""
    given: Keywords = {}
    for group in groups:
        given |= group.keywords()
    return given


def banner(command: str) -> str:
    """Pipelines read the HMMER program from the first line, and its version from the second."""
    program = command if command.endswith("hmmer") else f"hmm{command}"
    return (
        f"# {program} :: its flags and layout, in hidmark {hidmark.__version__} profile {command}\n"
        "# HMMER 3.4 (the version that this is compatible with)\n"
    )


def _show_help(ctx: typer.Context, asked: bool) -> None:
    if asked:
        print(banner(str(ctx.info_name)) + ctx.get_help())
        raise typer.Exit


_Help = Annotated[bool, Option("-h", is_eager=True, callback=_show_help, help="This message, under HMMER's banner.")]


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer takes it: with each group's flags in place of the group, and with -h."""
    own = inspect.signature(command).parameters
    groups = {name: item.annotation for name, item in own.items() if hasattr(item.annotation, "_fields")}

    @functools.wraps(command)
    def wrapped(h: bool, **given: object) -> None:
        for name, group in groups.items():
            given[name] = group(*map(given.pop, group._fields))
        thresholds = gc.get_threshold()
        gc.set_threshold(_COLLECT_AFTER)
        try:
            command(**given)
        finally:
            gc.set_threshold(*thresholds)

    keyword, flags = inspect.Parameter.KEYWORD_ONLY, []
    for name, item in own.items():
        if name not in groups:
            flags.append(item.replace(kind=keyword))
            continue
        kinds, defaults = groups[name].__annotations__, groups[name]._field_defaults
        flags += [
            inspect.Parameter(field, keyword, default=defaults[field], annotation=kinds[field]) for field in kinds
        ]
    flags.append(inspect.Parameter("h", keyword, default=False, annotation=_Help))
    wrapped.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {item.name: item.annotation for item in flags}
    return wrapped


def one_of(flags: dict[str, bool], names: str) -> str | None:
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise HMMError(f"Give only one of {names}.")
    return chosen[0] if chosen else None


def check_files(outputs: list[str | None], *inputs: str) -> None:
    if inputs.count("-") > 1:
        raise HMMError("Only one of the inputs can be standard input.")
    pressed = [f"{name}.h3{letter}" for name in inputs for letter in "mifp"]
    check_outputs(outputs, *inputs, *pressed)
