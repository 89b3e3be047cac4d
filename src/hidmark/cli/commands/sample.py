"""hidmark sample"""

from typing import Annotated

import typer
from typer import Option

from hidmark.cli.options import Model, Output, Seed, check_output


def register(app: typer.Typer) -> None:
    app.command()(sample)


def sample(
    model: Model,
    length: Annotated[
        int | None,
        Option("--length", "--steps", "-n", metavar="N", help="Steps in each sequence: 100, or until it ends."),
    ] = None,
    sequences: Annotated[int | None, Option(metavar="N", help="Draw this many sequences.")] = None,
    given: Annotated[str | None, Option(metavar="FILE", help="A table of covariates: one draw for each row.")] = None,
    seed: Seed = 0,
    output: Output = None,
) -> None:
    """Draw states and observations from a model."""
    from hidmark.cli.describe import load_model
    from hidmark.io.tables import write_table
    from hidmark.io.tables.models import covariates_for_model

    check_output(output, model, given)
    loaded = load_model(model)
    covariates = None if given is None else covariates_for_model(given, loaded, None)
    length = 100 if length is None and getattr(loaded, "end", None) is None and given is None else length
    drawn = loaded.sample(length, seed, sequences=sequences, given=covariates)
    write_table(drawn.to_dict(), output)
