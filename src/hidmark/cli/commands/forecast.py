"""hidmark forecast"""

from typing import Annotated, Any

import typer
from typer import Option

from hidmark.cli.options import By, Columns, Data, Model, Output, Seed, Time, check_output, reads_tables, split_names


def register(app: typer.Typer) -> None:
    app.command()(forecast)


@reads_tables
def forecast(
    model: Model,
    data: Data,
    steps: Annotated[int | None, Option(metavar="N", help="How far ahead; 1 by default.")] = None,
    level: Annotated[float, Option(help="The probability within each interval.")] = 0.95,
    given: Annotated[str | None, Option(metavar="FILE", help="A table of the future rows' covariates.")] = None,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    seed: Seed = 0,
    output: Output = None,
    read_options: Any = None,
) -> None:
    """Forecast the states and the observations that follow each sequence of a table."""
    import hidmark as hm
    from hidmark.io.tables import read_table, write_table
    from hidmark.io.tables.models import batch_for_model, covariates_for_model

    check_output(output, model, data, given)
    hmm = hm.load(model, hm.HMM)
    future = None if given is None else covariates_for_model(given, hmm, read_options)
    with read_table(data, read_options) as table:
        result = hmm.forecast(batch_for_model(table, hmm, split_names(columns), by, time), steps, level, future, seed)
    ids = {result.batch.by: next(iter(result.to_dict().values()))} if result.batch.by else {}
    write_table(ids | result.to_dict(keys=False), output)
