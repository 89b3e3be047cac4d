"""hidmark report"""

import os
from typing import Annotated, Any

import typer

from hidmark.cli.options import By, Columns, Data, Model, Output, Time, check_output, reads_tables, split_names


def register(app: typer.Typer) -> None:
    app.command()(report)


@reads_tables
def report(
    model: Model,
    data: Data,
    title: Annotated[str | None, typer.Option(help="The page's heading; by default the table's name.")] = None,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    output: Output = None,
    read_options: Any = None,
) -> None:
    """Write one self-contained HTML page of pictures and tables about a model and a table."""
    import hidmark as hm
    from hidmark.io.tables import read_table
    from hidmark.io.tables.models import batch_for_model

    check_output(output, model, data)
    hmm = hm.load(model, hm.HMM)
    with read_table(data, read_options) as table:
        batch = batch_for_model(table, hmm, split_names(columns), by, time)
        hm.report(hmm, batch, output, title or f"Regimes in {'the data' if data == '-' else os.path.basename(data)}")
