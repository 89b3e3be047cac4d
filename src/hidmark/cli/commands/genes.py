"""hidmark genes"""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text
from hidmark.cli.options import Json, ModelOutput, Output, check_output, check_outputs
from hidmark.errors import HMMError
from hidmark.runtime import progress
from hidmark.runtime.files import write_text

if TYPE_CHECKING:
    from hidmark.apps.genes import Gene, GeneModel, Genome

_FORMATS = "FASTA or GenBank, gzipped or not; - for standard input."
GenomeFile = Annotated[str, Argument(metavar="GENOME", help=_FORMATS)]
Code = Annotated[
    int | None, Option("--code", "-g", metavar="11|4|15|25", help="The genetic code. By default it is detected.")
]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Find the genes of bacteria, archaea, plasmids and phages.", no_args_is_help=True)
    for command in (find, train, evaluate):
        group.command()(command)
    app.add_typer(group, name="genes")


def find(
    contigs: Annotated[str | None, Argument(metavar="CONTIGS", help=_FORMATS)] = None,
    source: Annotated[str | None, Option("--input", "-i", metavar="FILE", help="Another way to give CONTIGS.")] = None,
    mode: Annotated[
        Literal["auto", "single", "meta"],
        Option("--mode", "-p", help="One organism, or a mixture. By default the data decide."),
    ] = "auto",
    code: Code = None,
    circular: Annotated[
        bool, Option("--circular", help="Every contig is circular: genes may cross its origin.")
    ] = False,
    closed: Annotated[bool, Option("--closed", "-c", help="Allow no gene to run off an end.")] = False,
    model: Annotated[str | None, Option(metavar="FILE", help="Use this model, and do not train.")] = None,
    proteins: Annotated[str | None, Option("--proteins", "-a", metavar="FILE", help="Also write the proteins.")] = None,
    sequences: Annotated[
        str | None, Option("--sequences", "-d", metavar="FILE", help="Also write the genes' DNA.")
    ] = None,
    output: Output = None,
    form: Annotated[Literal["gff"], Option("--format", "-f", help="The format of the output.")] = "gff",
    mask: Annotated[bool, Option("--mask", "-m", help="No gene crosses a run of ten or more N. Always on.")] = True,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no messages, except errors.")] = False,
) -> None:
    """Write the protein-coding genes of a genome or a metagenome as GFF3."""
    if "numpy" not in sys.modules:  # the matrices here are tiny, and idle BLAS threads spin on the cores that parse
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from hidmark.apps import genes

    path = _input(contigs, source)
    check_outputs([output, proteins, sequences], path, model)
    if [output or "-", proteins, sequences].count("-") > 1:
        raise HMMError("Only one of the GFF3, --proteins and --sequences can go to standard output.")
    stored = None if model is None else _load(model)
    with progress.reporting(progress.Reporter()) if quiet else nullcontext():
        batches = genes.stream_genes(path, code, mode=mode, closed=closed, circular=circular, model=stored)
        _write(batches, output, proteins, sequences)


def _load(path: str) -> "GeneModel":
    from hidmark.apps.genes import GeneModel
    from hidmark.io.model_file import load

    return load(path, GeneModel)


def _input(contigs: str | None, source: str | None) -> str:
    if contigs is not None and source is not None:
        raise HMMError("Give the contigs once: as CONTIGS, or with -i.")
    if contigs is None and source is None and sys.stdin.isatty():
        raise HMMError("Give a file of contigs, or pipe them in.")
    return contigs or source or "-"


def _write(
    batches: Iterable[tuple["Genome", list["Gene"]]], output: str | None, proteins: str | None, sequences: str | None
) -> None:
    from hidmark.apps import genes

    n_contigs = n_bases = 0
    codes: Counter[int] = Counter()
    with ExitStack() as files:  # no file is replaced unless all have been written
        advance = files.enter_context(progress.task("Bases"))
        targets = ((proteins, True), (sequences, False))
        fasta = [(files.enter_context(write_text(path)), translated) for path, translated in targets if path]
        gff = files.enter_context(write_text(output))
        for genome, found in batches:
            for stream, translated in fasta:
                genes.write_fasta(found, genome, stream, translated, n_contigs)
            genes.write_gff(found, genome, gff, n_contigs)
            n_contigs, n_bases = n_contigs + len(genome.contigs), n_bases + genome.n_bases
            codes.update(gene.code for gene in found)
            advance(genome.n_bases)
    unusual = "".join(f" {count:,} use genetic code {code}." for code, count in sorted(codes.items()) if code != 11)
    progress.notice(f"Found {codes.total():,} genes in {n_bases:,} bases.{unusual}")


def train(
    genome: GenomeFile,
    output: ModelOutput,
    annotation: Annotated[str | None, Option(metavar="FILE", help="Learn from these genes: GenBank or GFF3.")] = None,
    code: Code = None,
) -> None:
    """Learn a model from a genome, or from its annotation, to use on other sequences."""
    from hidmark.apps import genes

    check_output(output, genome, annotation)
    dna = genes.read_genome(genome)
    genes.train(dna, None if annotation is None else genes.read_annotation(annotation), code).save(output)


def evaluate(
    found: Annotated[str, Argument(metavar="GENES", help="The GFF3 file that find wrote.")],
    annotation: Annotated[str, Argument(metavar="ANNOTATION", help="The known genes: GenBank or GFF3.")],
    output: Output = None,
    json: Json = False,
) -> None:
    """Compare genes with an annotation: by stop codon, and by both ends."""
    from hidmark.apps import genes

    check_output(output, found, annotation)
    result = genes.evaluate(genes.read_annotation(found), genes.read_annotation(annotation))._asdict()
    if json:
        print_json(result, output)
    else:
        print_text(format_table([(name.replace("_", " "), value) for name, value in result.items()]), output)
