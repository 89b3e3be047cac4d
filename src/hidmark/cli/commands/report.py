"""hidmark report"""

from typing import Annotated

import typer

from hidmark.cli.options import Model, Output, Source, check_output, reads_files


def register(app: typer.Typer) -> None:
    app.command()(report)


@reads_files
def report(
    model: Model,
    data: Source,
    title: Annotated[str | None, typer.Option(help="The page's heading; by default the table's name.")] = None,
    output: Output = None,
) -> None:
    """Write one self-contained HTML page of pictures and tables about a model and a table."""
    import hidmark as hm
    from hidmark.cli.describe import load_model

    files = data.files()
    check_output(output, model, *files.paths)
    hm.report(load_model(model), files, output, title or data.title)
