"""hidmark activity"""

from typing import TYPE_CHECKING, Annotated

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
from hidmark.errors import DataError, ModelError

if TYPE_CHECKING:
    from hidmark.io.tables import ReadOptions


Tables = Annotated[list[str], Argument(metavar="FILES...", help="CSV, TSV or Parquet files, gzipped or not.")]
Labels = Annotated[str, Option(metavar="COLUMN", help="The known activities; blank where unknown.")]
OtherRate = Annotated[
    float | None, Option(metavar="HZ", help="Rows per second, if that differs from training and no times show it.")
]
Sensitivity = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=FACTOR",
        help="Multiply an activity's odds: above 1 for fewer misses, below for fewer false alarms. Repeatable.",
    ),
]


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
    read_options: "ReadOptions | None" = None,
) -> None:
    """Learn activities from labelled, or partly labelled, recordings."""
    from hidmark.apps import activity
    from hidmark.apps.activity.files import read_for_training

    check_output(output, *files)
    recordings = read_for_training(files, labels, split_names(columns), by, time, rate, read_options)
    batch = recordings.batch
    *readings, labels = batch.names or ()
    model = activity.train(recordings, labels, rate=rate, columns=readings, unlabelled=unlabelled, seed=seed)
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
    sensitivity: Sensitivity = None,
    by: By = None,
    time: Time = None,
    rate: OtherRate = None,
    output: Output = None,
    read_options: "ReadOptions | None" = None,
) -> None:
    """Label each row of a table with its activity."""
    import hidmark as hm
    from hidmark.apps.activity import Episode, Recognizer
    from hidmark.apps.activity.files import read_for_model
    from hidmark.apps.activity.piped import run_live
    from hidmark.io.tables import read_table, write_table
    from hidmark.io.tables.live import read_live
    from hidmark.results import unused_name

    check_output(output, model, data)
    recognizer, factors = hm.load(model, Recognizer), _factors(sensitivity)
    if lag is not None:
        if segments or confidence or rate not in (None, recognizer.rate):
            raise DataError("--lag gives labels alone, at the model's own rate: no --segments, --confidence or --rate.")
        with read_live(data, read_options) as rows:
            return run_live(recognizer, rows, by, time, lag, factors, output)
    with read_table(data, read_options) as table:
        result = recognizer.decode(read_for_model(table, recognizer, by, time, rate), sensitivity=factors)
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
    sensitivity: Sensitivity = None,
    by: By = None,
    time: Time = None,
    rate: OtherRate = None,
    output: Output = None,
    json: Json = False,
    read_options: "ReadOptions | None" = None,
) -> None:
    """Compare a model with known labels: the rows that are right, and the episodes found, missed and false."""
    import hidmark as hm
    from hidmark.apps import activity
    from hidmark.apps.activity.files import read_for_evaluation

    check_output(output, model, *files)
    recognizer, factors = hm.load(model, activity.Recognizer), _factors(sensitivity)
    recordings = read_for_evaluation(files, recognizer, labels, by, time, rate, read_options)
    result = activity.evaluate(recognizer, recordings, labels, sensitivity=factors)
    if json:
        recalls = {name: recall._asdict() for name, recall in result.activities.items()}
        return print_json({**vars(result), "activities": recalls}, output)
    rows = [["activity", "rows", "recall", "without transitions", "episodes found", "missed", "false", "false an hour"]]
    for name, (count, recall, alone, episodes, found, missed, false, hourly) in result.activities.items():
        events = [f"{found} of {episodes}", str(missed), str(false), f"{hourly:.1f}"]
        rows.append([str(name), f"{count:,}", f"{recall:.1%}", f"{alone:.1%}", *events])
    shares = f"{result.accuracy:.1%}", f"{result.accuracy_without_transitions:.1%}"
    print_text(format_table([*rows, ["all", f"{result.rows:,}", *shares, "", "", "", ""]]), output)


def _factors(settings: list[str] | None) -> dict[str, float]:
    factors: dict[str, float] = {}
    for setting in settings or ():
        name, _, factor = (part.strip() for part in setting.rpartition("="))
        if name in factors:
            raise ModelError(f"--sensitivity names {name!r} twice.")
        try:
            factors[name] = float(factor if name else "")
        except ValueError:
            raise ModelError(f"--sensitivity is {setting!r}, but must be a name and a factor, as in fall=3.") from None
    return factors
