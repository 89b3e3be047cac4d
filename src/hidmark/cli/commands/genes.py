"""hidmark genes"""

import os
from contextlib import ExitStack
from typing import Annotated

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, ModelOutput, Output, check_output
from hidmark.errors import HMMError
from hidmark.runtime.files import write_text

GenomeFile = Annotated[str, Argument(metavar="GENOME", help="FASTA or GenBank, gzipped or not; - for standard input.")]
Code = Annotated[int | None, Option(metavar="11|4", help="The genetic code. By default it is detected.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Find the genes of a bacterial, archaeal or phage genome.", no_args_is_help=True)
    for command in (find, train, evaluate):
        group.command()(command)
    app.add_typer(group, name="genes")


def find(
    genome: GenomeFile,
    code: Code = None,
    model: Annotated[str | None, Option(metavar="FILE", help="Use this model, and do not train.")] = None,
    proteins: Annotated[str | None, Option(metavar="FILE", help="Also write the proteins, as FASTA.")] = None,
    sequences: Annotated[str | None, Option(metavar="FILE", help="Also write the genes' DNA, as FASTA.")] = None,
    output: Output = None,
) -> None:
    """Train on a genome and write its protein-coding genes as GFF3."""
    from hidmark.apps import genes
    from hidmark.io.model_file import load

    paths = [path for path in (output or "-", proteins, sequences) if path is not None]
    for path in paths:
        check_output(path, genome, model)
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise HMMError("The GFF3, --proteins and --sequences must each go to a different file.")
    stored = None if model is None else load(model, genes.GeneModel)
    if stored is not None and code not in (None, stored.code):
        raise HMMError(f"{model} was trained with genetic code {stored.code}, not {code}. Leave out --code.")
    dna = genes.read_genome(genome)
    found = genes.find_genes(dna, code) if stored is None else stored.find(dna)
    with ExitStack() as files:  # no file is replaced unless all have been written
        for target, translated in ((proteins, True), (sequences, False)):
            if target is not None:
                genes.write_fasta(found, dna, files.enter_context(write_text(target)), translated)
        genes.write_gff(found, dna, files.enter_context(write_text(output)))
    say(f"Found {len(found):,} genes in {dna.n_bases:,} bases.")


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
