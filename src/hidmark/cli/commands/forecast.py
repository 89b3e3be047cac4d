"""hidmark forecast"""

from typing import Annotated, Any

import typer
from typer import Option

from hidmark.cli.options import (
    By,
    Columns,
    DataFiles,
    Join,
    Model,
    Output,
    Seed,
    Time,
    check_output,
    reads_tables,
    split_names,
)


def register(app: typer.Typer) -> None:
    app.command()(forecast)


@reads_tables
def forecast(
    model: Model,
    data: DataFiles,
    steps: Annotated[int | None, Option(metavar="N", help="How far ahead; 1 by default.")] = None,
    level: Annotated[float, Option(help="The probability within each interval.")] = 0.95,
    given: Annotated[str | None, Option(metavar="FILE", help="A table of the future rows' covariates.")] = None,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    join: Join = None,
    seed: Seed = 0,
    output: Output = None,
    read_options: Any = None,
) -> None:
    """Forecast the states and the observations that follow each sequence of a table."""
    import hidmark as hm
    from hidmark.cli.describe import load_model
    from hidmark.io.tables import write_table
    from hidmark.io.tables.models import covariates_for_model

    files = hm.Files(data, split_names(columns), by, time, read_options, join)
    check_output(output, model, given, *files.paths)
    loaded = load_model(model)
    future = None if given is None else covariates_for_model(given, loaded, read_options)
    result = loaded.forecast(files, steps, level=level, given=future, seed=seed)
    ids = {result.batch.by: next(iter(result.to_dict().values()))} if result.batch.by else {}
    write_table(ids | result.to_dict(keys=False), output)
