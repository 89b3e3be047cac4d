"""hidmark decode"""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from hidmark.cli.options import Model, Output, Scheduler, Source, check_output_or_folder, connected, reads_files
from hidmark.errors import DataError

if TYPE_CHECKING:
    from hidmark.io.tables.folders import Files
    from hidmark.models.base import Model as AnyModel


def register(app: typer.Typer) -> None:
    app.command()(decode)


@reads_files
def decode(
    model: Model,
    data: Source,
    method: Annotated[
        Literal["viterbi", "smooth", "filter", "walk-forward"],
        Option(
            help="The best path; probabilities given all rows; probabilities given the rows so far, live on a pipe; "
            "or those, from refits to the rows so far."
        ),
    ] = "viterbi",
    lag: Annotated[int, Option(min=0, metavar="N", help="With filter: also draw on this many later rows.")] = 0,
    initial: Annotated[
        int | None, Option(metavar="N", help="With walk-forward: the rows of the first fit; 250.")
    ] = None,
    every: Annotated[int | None, Option(metavar="N", help="With walk-forward: the rows between refits; 50.")] = None,
    output: Output = None,
    scheduler: Scheduler = None,
) -> None:
    """Label each row of a table with its hidden state. For several files, -o may be a folder."""
    from hidmark.cli.ahead import table_ahead

    if lag and method != "filter":
        raise DataError("--lag goes with --method filter.")
    schedule = {name: rows for name, rows in (("initial", initial), ("every", every)) if rows is not None}
    if schedule and method != "walk-forward":
        raise DataError(f"--{min(schedule)} goes with --method walk-forward.")
    is_in_order = lag > 0 or method == "walk-forward"
    with (
        nullcontext()
        if is_in_order or scheduler
        else table_ahead(data.paths, data.options, "hidmark.analysis") as table
    ):
        import hidmark as hm
        from hidmark.cli.describe import load_model
        from hidmark.cli.live import decode_live, is_live

        files = data.files()
        check_output_or_folder(output, model, *files.paths)
        loaded, files.table = load_model(model), table
        by_row = lag > 0 or (method == "filter" and is_live(files))
        if scheduler and (by_row or is_in_order):
            raise DataError("This goes through the rows in order, so it cannot use --scheduler.")
        if (by_row or is_in_order) and len(files.paths) > 1:
            raise DataError("This method takes one file at a time.")
        if by_row:
            decode_live(loaded, files, lag, output)
        elif method == "walk-forward":
            _walk_forward(loaded, files, schedule, output)
        else:
            with connected(scheduler) as client:
                hm.decode(loaded, files, output, method, client)


def _walk_forward(loaded: "AnyModel", files: "Files", schedule: dict[str, Any], output: str | None) -> None:
    """Only the model's form is used: its estimates may have seen the future."""
    import hidmark as hm
    from hidmark.io.tables import read_table, write_table
    from hidmark.io.tables.models import plan_for_model

    if not isinstance(loaded, hm.HMM):
        raise DataError(f"--method walk-forward refits an HMM from nothing, and this is a {type(loaded).__name__}.")
    design, durations = loaded.operator.design, getattr(loaded, "family", None)
    form: dict[str, Any] = {"covariates": design.columns, "cycles": design.cycles, "durations": durations}
    if not any(form.values()):
        form = {"topology": getattr(loaded.transitions, "rates", loaded.transitions)}
    form["step"] = loaded.step or "row"
    with read_table(files.paths[0], files.options) as table:
        batch = plan_for_model(table, loaded, files.columns, files.by, files.time).batch(table)
        result = hm.walk_forward(batch, loaded.n_states, loaded.emission, **schedule, **form)
        write_table(result.to_dict(keys=False), output, beside=table)
