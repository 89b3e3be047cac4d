"""hidmark forecast"""

from typing import Annotated

import typer
from typer import Option

from hidmark.cli.options import Model, Output, Seed, Source, check_output, reads_files


def register(app: typer.Typer) -> None:
    app.command()(forecast)


@reads_files
def forecast(
    model: Model,
    data: Source,
    steps: Annotated[int | None, Option(metavar="N", help="How far ahead; 1 by default.")] = None,
    level: Annotated[float, Option(help="The probability within each interval.")] = 0.95,
    given: Annotated[str | None, Option(metavar="FILE", help="A table of the future rows' covariates.")] = None,
    seed: Seed = 0,
    output: Output = None,
) -> None:
    """Forecast the states and the observations that follow each sequence of a table."""
    from hidmark.cli.describe import load_model
    from hidmark.io.tables import write_table
    from hidmark.io.tables.models import covariates_for_model

    files = data.files()
    check_output(output, model, given, *files.paths)
    loaded = load_model(model)
    future = None if given is None else covariates_for_model(given, loaded, data.options)
    result = loaded.forecast(files, steps, level=level, given=future, seed=seed)
    ids = {result.batch.by: next(iter(result.to_dict().values()))} if result.batch.by else {}
    write_table(ids | result.to_dict(keys=False), output)
