"""hidmark report"""

import os
from typing import Annotated, Any

import typer

from hidmark.cli.options import (
    By,
    Columns,
    DataFiles,
    Join,
    Model,
    Output,
    Time,
    check_output,
    reads_tables,
    split_names,
)


def register(app: typer.Typer) -> None:
    app.command()(report)


@reads_tables
def report(
    model: Model,
    data: DataFiles,
    title: Annotated[str | None, typer.Option(help="The page's heading; by default the table's name.")] = None,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    join: Join = None,
    output: Output = None,
    read_options: Any = None,
) -> None:
    """Write one self-contained HTML page of pictures and tables about a model and a table."""
    import hidmark as hm
    from hidmark.cli.describe import load_model

    files = hm.Files(data, split_names(columns), by, time, read_options, join)
    check_output(output, model, *files.paths)
    name = "the data" if data == ["-"] else os.path.basename(os.path.normpath(data[0]))
    hm.report(load_model(model), files, output, title or f"Regimes in {name}")
