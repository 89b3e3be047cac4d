"""hidmark score"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from hidmark.cli.console import print_json
from hidmark.cli.options import (
    Json,
    Model,
    Output,
    Scheduler,
    Source,
    check_output,
    check_output_or_folder,
    connected,
    reads_files,
)
from hidmark.errors import DataError

if TYPE_CHECKING:
    from hidmark.io.tables.folders import Files


def register(app: typer.Typer) -> None:
    app.command()(score)


@reads_files
def score(
    model: Model,
    data: Source,
    rows: Annotated[
        bool,
        typer.Option("--rows", help="Add each row's log-likelihood given the past, and its surprise. Live on a pipe."),
    ] = False,
    output: Output = None,
    json: Json = False,
    scheduler: Scheduler = None,
) -> None:
    """Give the log-likelihood of each sequence in a table. --json gives the total too."""
    import numpy as np

    from hidmark.analysis.bulk import score_files
    from hidmark.cli.describe import load_model
    from hidmark.io.tables import write_table

    files = data.files()
    if rows and json:
        raise DataError("--rows writes the table's rows, so it cannot go with --json.")
    if rows:
        return _score_rows(model, files, output, scheduler)
    check_output(output, model, *files.paths)
    with connected(scheduler) as client:
        parts = list(score_files(load_model(model), files, client))
    table: dict[str, Any] = {}
    if parts[0].files and len(files.paths) > 1:
        table["file"] = [path for part in parts for path in part.files]
    if by := parts[0].by:
        table["id" if json else by] = [name for part in parts for name in part.ids]
    table |= {name: np.concatenate([getattr(part, name) for part in parts]) for name in ("rows", "log_likelihood")}
    if json:
        totals = {name: table[name].sum() for name in ("log_likelihood", "rows")}
        print_json({**totals, "sequences": [dict(zip(table, row)) for row in zip(*table.values())]}, output)
    else:
        write_table(table, output)


def _score_rows(model: str, files: "Files", output: str | None, scheduler: str | None) -> None:
    from hidmark.analysis.bulk import write_beside
    from hidmark.cli.describe import load_model
    from hidmark.cli.live import is_live, score_live

    check_output_or_folder(output, model, *files.paths)
    loaded = load_model(model)
    # On a pipe, a row is not known to be the last, whose score includes the end's probability.
    if is_live(files) and not scheduler and getattr(loaded, "end", None) is None:
        return score_live(loaded, files, output)
    with connected(scheduler) as client:
        write_beside(loaded, files, "score_rows", output, client)
