"""hidmark activity"""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import (
    By,
    Columns,
    Data,
    Json,
    Model,
    ModelOutput,
    Output,
    Seed,
    Time,
    check_output,
    reads_tables,
    split_names,
)
from hidmark.errors import DataError

Tables = Annotated[list[str], Argument(metavar="FILES...", help="CSV, TSV or Parquet files, gzipped or not.")]
Labels = Annotated[str, Option(metavar="COLUMN", help="The known activities; blank where unknown.")]
OtherRate = Annotated[float | None, Option(metavar="HZ", help="Rows per second, if that differs from training.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Recognise activities from wearable sensors or pose points.")
    for command in (train, run, evaluate):
        group.command()(command)
    app.add_typer(group, name="activity")


@reads_tables
def train(
    files: Tables,
    labels: Labels,
    output: ModelOutput,
    columns: Columns = None,
    by: By = None,
    time: Time = None,
    rate: Annotated[float | None, Option(metavar="HZ", help="Rows per second.")] = None,
    unlabelled: Annotated[str | None, Option(metavar="NAME", help="Take blank labels for this activity.")] = None,
    seed: Seed = 0,
    json: Json = False,
    read_options: Any = None,
) -> None:
    """Learn activities from labelled, or partly labelled, recordings."""
    from hidmark.apps import activity
    from hidmark.apps.activity.files import read_for_training

    check_output(output, *files)
    batch, shown = read_for_training(files, labels, split_names(columns), by, time, read_options)
    rate = shown if rate is None else rate
    if rate is None:
        raise DataError("Say how many rows there are in a second (--rate).")
    *readings, labels = batch.names or ()
    model = activity.train(batch, labels, rate=rate, columns=readings, unlabelled=unlabelled, seed=seed)
    model.save(output)
    if json and output != "-":
        sizes = {"rows": batch.n_rows, "recordings": len(batch), "rate": model.rate}
        print_json({**sizes, "columns": model.columns, "by": model.by, "activities": model.activities})
    else:
        split = f" by {model.by}" if model.by else ""
        (say if output == "-" else print_text)(
            f"Read {batch.n_rows:,} rows at {model.rate:g} Hz. Recordings{split}: {len(batch):,}.\n"
            f"Columns used: {', '.join(model.columns)}.\nActivities: {', '.join(map(str, model.activities))}."
        )


@reads_tables
def run(
    model: Model,
    data: Data,
    segments: Annotated[bool, Option("--segments", help="Give one row for each episode, timed in seconds.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="Add each label's probability.")] = False,
    lag: Annotated[float | None, Option(metavar="SECONDS", help="Run live: write each row this much later.")] = None,
    by: By = None,
    time: Time = None,
    rate: OtherRate = None,
    output: Output = None,
    read_options: Any = None,
) -> None:
    """Label each row of a table with its activity."""
    import hidmark as hm
    from hidmark.apps.activity import Episode, Recognizer
    from hidmark.apps.activity.files import read_for_model, run_live
    from hidmark.io.tables import read_table, write_table
    from hidmark.io.tables.live import read_live
    from hidmark.results import unused_name
    from hidmark.runtime.files import write_text

    check_output(output, model, data)
    recognizer = hm.load(model, Recognizer)
    if lag is not None:
        if segments or confidence or rate not in (None, recognizer.rate):
            raise DataError("--lag gives labels alone, at the model's own rate: no --segments, --confidence or --rate.")
        with read_live(data, read_options) as rows, write_text(output) as stream:
            return run_live(recognizer, rows, by, time, lag, stream)
    with read_table(data, read_options) as table:
        result = recognizer.decode(read_for_model(table, recognizer, by, time, rate), rate=rate)
        if segments:
            found = dict(zip(Episode._fields, map(list, zip(*result.episodes()))))
            ids = found.pop("recording")
            write_table({unused_name(result.batch.by, found): ids, **found} if result.batch.by else found, output)
        else:
            if (name := unused_name("activity", table.names)) != "activity":
                say(f"The table has a column 'activity' already, so the result is in {name!r}.")
            added = result.to_dict(keys=False)
            write_table(added if confidence else {"activity": added["activity"]}, output, beside=table)


@reads_tables
def evaluate(
    model: Model,
    files: Tables,
    labels: Labels,
    by: By = None,
    time: Time = None,
    rate: OtherRate = None,
    output: Output = None,
    json: Json = False,
    read_options: Any = None,
) -> None:
    """Compare a model with known labels: accuracy, and each activity's recall, with and without transitions."""
    import hidmark as hm
    from hidmark.apps import activity
    from hidmark.apps.activity.files import read_for_evaluation

    check_output(output, model, *files)
    recognizer = hm.load(model, activity.Recognizer)
    batch = read_for_evaluation(files, recognizer, labels, by, time, rate, read_options)
    result = activity.evaluate(recognizer, batch, labels, rate=rate)
    if json:
        recalls = {name: recall._asdict() for name, recall in result.activities.items()}
        return print_json({**vars(result), "activities": recalls}, output)
    rows = [["activity", "rows", "recall", "without transitions", "episodes found"]]
    for name, (count, recall, alone, episodes, found) in result.activities.items():
        rows.append([name, f"{count:,}", f"{recall:.1%}", f"{alone:.1%}", f"{found} of {episodes}"])
    rows.append(["all", f"{result.rows:,}", f"{result.accuracy:.1%}", f"{result.accuracy_without_transitions:.1%}", ""])
    print_text(format_table(rows), output)
