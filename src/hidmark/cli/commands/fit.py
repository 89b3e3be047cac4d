"""hidmark fit"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from hidmark.cli.console import format_table, print_json, print_text, say
from hidmark.cli.options import Json, Scheduler, Seed, Source, check_output, connected, reads_files, split_names
from hidmark.errors import ModelError

if TYPE_CHECKING:
    from hidmark import Batch, Files, Fit, Selection
    from hidmark.io.tables.models import Plan
    from hidmark.models.base import Model


def register(app: typer.Typer) -> None:
    app.command()(fit)


@reads_files
def fit(
    data: Source,
    states: Annotated[str | None, Option(metavar="N|A-B", help="How many hidden states, or a range to try.")] = None,
    criterion: Annotated[
        Literal["bic", "aic", "held-out"] | None, Option(help="What chooses within a range; bic by default.")
    ] = None,
    transform: Annotated[
        str | None, Option(metavar="KIND", help="log, differences, log-returns or none; or column=kind,...")
    ] = None,
    track: Annotated[str | None, Option(metavar="X,Y", help="Model the steps and turns of these positions.")] = None,
    emission: Annotated[
        str | None,
        Option(metavar="NAME", help="A family such as gaussian, gmm, poisson or categorical; or column=family,..."),
    ] = None,
    covariance: Annotated[str | None, Option(metavar="KIND", help="full, diag, spherical or tied.")] = None,
    components: Annotated[int | None, Option(metavar="N", help="Components in each state of a gmm.")] = None,
    response: Annotated[str | None, Option(metavar="A,B", help="For a regression: the columns to explain.")] = None,
    regressors: Annotated[str | None, Option(metavar="A,B", help="For a regression: those that explain.")] = None,
    lags: Annotated[int | None, Option(metavar="N", help="For a regression: how many of its own past values.")] = None,
    distribution: Annotated[
        str | None,
        Option(metavar="NAME", help="For a regression: gaussian, bernoulli, poisson and so on; or column=name,..."),
    ] = None,
    cycles: Annotated[
        str | None, Option(metavar="A,B", help="Fourier terms of the time: day, week, year; or day=3 for 3 harmonics.")
    ] = None,
    shared: Annotated[str | None, Option(metavar="A,B", help="Parameters that all states share.")] = None,
    topology: Annotated[
        str | None, Option(metavar="NAME", help="left-right, banded, cyclic, or moves as in 1>2,2>1.")
    ] = None,
    start: Annotated[
        Literal["free", "stationary"] | None,
        Option(help="The first state: the plain maximum, or the long run. By default it leaves every state open."),
    ] = None,
    covariates: Annotated[str | None, Option(metavar="A,B", help="Columns that the transitions depend on.")] = None,
    durations: Annotated[str | None, Option(metavar="NAME", help="negative-binomial, poisson or free.")] = None,
    method: Annotated[Literal["em", "variational"], Option(help="Maximum likelihood, or Bayes.")] = "em",
    step: Annotated[
        str, Option(metavar="auto|row|continuous|TIME", help="What one step is; a time is as 0.25 or 5min.")
    ] = "auto",
    exact: Annotated[
        list[str] | None, Option(metavar="STATE", help="Its label marks the time of entering it. Repeatable.")
    ] = None,
    labels: Annotated[str | None, Option(metavar="COLUMN", help="Known states; blank where unknown.")] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Start from this model, without a search.")] = None,
    free: Annotated[
        str | None,
        Option(metavar="PARTS", help="With a state-space model as --init: what to learn besides its noises."),
    ] = None,
    max_iter: Annotated[int, Option(metavar="N", help="The most steps of the final run.")] = 1000,
    seed: Seed = 0,
    output: Annotated[str | None, Option("--output", "-o", metavar="MODEL", help="The model file to write.")] = None,
    report: Annotated[str | None, Option(metavar="FILE", help="Also write an HTML report.")] = None,
    json: Json = False,
    scheduler: Scheduler = None,
) -> None:
    """Learn a model from a table, and print a summary. A long fit resumes from MODEL.checkpoint if it is run again."""
    import hidmark as hm
    from hidmark.cli.describe import load_model
    from hidmark.learning.transforming import with_track

    if data.columns == "" and labels is None:
        raise ModelError('With --columns "", the states must be seen: name their column with --labels.')
    explained = [labels] if labels and data.columns == "" else split_names(response or data.columns)
    files = data.files()
    files.columns = explained and [*explained, *(split_names(regressors) or ())]
    for target in (output, report):
        check_output(target, init, *files.paths)
    if output and report and os.path.realpath(output) == os.path.realpath(report):
        raise ModelError(f"The model and the report cannot both be written to {output}.")
    if states is None and labels is None and init is None and ">" not in (topology or ""):
        raise ModelError("Say how many states to fit (--states), or name the column of known states (--labels).")
    candidates, families = _parse_states(states), _by_column("emission", emission)
    if criterion and len(candidates) == 1:
        raise ModelError("--criterion chooses within a range of states, such as --states 2-6.")
    options: dict[str, Any] = {"labels": labels, "topology": topology, "start": start, "durations": durations}
    options |= {"covariates": split_names(covariates) or (), "max_iter": max_iter, "seed": seed, "method": method}
    options |= {"init": None if init is None else load_model(init), "free": split_names(free)}
    options |= {"step": step, "exact": exact or None, "track": split_names(track)}
    options |= {"transform": _by_column("transform", transform)}
    options |= {"cycles": _parse_cycles(cycles)}
    regression = {"response": split_names(response), "covariates": split_names(regressors), "lags": lags}
    form = {"covariance": covariance, "components": components, "shared": split_names(shared)}
    distributions = _by_column("distribution", distribution)
    choice = _with_distributions(distributions, families, regression | form)
    files.columns = with_track(options["track"], files.columns, choice, init)
    with connected(scheduler) as client, _opened(files, choice, options) as (source, plan):
        if isinstance(choice, dict) and distributions is None:
            choice = plan.families(choice, options["track"] or ())
        options |= {"covariates": plan.spelled(options["covariates"]), "client": client, "warn": False}
        if len(candidates) > 1:
            selection = hm.select(source, candidates, choice, criterion or "bic", **options)
        else:
            is_file = output and output != "-" and not output.startswith("/dev/")
            checkpoint = f"{output}.checkpoint" if is_file and method == "em" else None
            selection, result = None, hm.fit(source, candidates[0], choice, checkpoint=checkpoint, **options)
        result = selection.best if selection else result
        if output is not None:
            result.model.save(output)
        if report is not None:
            hm.report(result, source, report, data.title)
    summary = _summary(result, selection, plan.left_out)
    if json and output != "-":
        print_json(summary)
    else:
        (say if output == "-" else print_text)(_describe(summary, result.model, "row" if plan.wide else "file"))
    for doubt in summary["diagnostics"]:
        say(f"Warning: {doubt}")


@contextmanager
def _opened(files: "Files", choice: object, options: dict[str, Any]) -> Iterator[tuple["Files | Batch", "Plan"]]:
    """What to fit, and the plan for reading it. One table is read once and kept; more are left to `fit`."""
    from hidmark.io.tables import read_table
    from hidmark.io.tables.pieces import read_piece

    if options["init"] is None:
        read = files.fitting_reader = files.reader_for_fitting(choice, options["labels"], options["covariates"])
    else:
        read = files.reader_for_model(options["init"], options["labels"])
    if not files.is_one_table:
        plan = read.plan
        if callable(plan):
            with read_piece(files.paths[0], files.options) as first:
                plan = plan(first)
        yield files, plan
        return
    with read_table(files.paths[0], files.options) as table:
        plan = read.plan_for(table)
        yield plan.batch(table), plan


def _parse_states(states: str | None) -> Sequence[Any]:
    if states is None:
        return [None]
    if found := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:-|\u2013|\.\.|:)\s*([0-9]{1,3})\s*", states):
        candidates: Sequence[int] = range(int(found[1]), int(found[2]) + 1)
    else:
        candidates = (
            [int(count) for count in states.split(",")] if re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", states) else []
        )
    if not candidates:
        raise ModelError(f"--states is {states!r}. Give a number such as 3, or a range such as 2-6.")
    return candidates


def _by_column(flag: str, text: str | None) -> str | dict[str, str] | None:
    if text is None or "=" not in text:
        return text
    pairs = [item.rpartition("=") for item in text.split(",")]
    if not all(column.strip() for column, _, _ in pairs):
        raise ModelError(f"--{flag} is {text!r}. Give one name, or column=name for each column.")
    return {column.strip(): name.strip() for column, _, name in pairs}


def _parse_cycles(text: str | None) -> dict[str, int | None]:
    pairs = [item.partition("=") for item in split_names(text) or ()]
    if not all(count.strip().isdecimal() for _, sign, count in pairs if sign):
        raise ModelError(f"--cycles is {text!r}. Give names such as day,week, or harmonics as in day=3,week=10.")
    return {name: int(count) if sign else None for name, sign, count in pairs}


def _with_distributions(distributions: str | dict[str, str] | None, families: Any, options: dict[str, Any]) -> Any:
    """Responses that are not jointly Gaussian have a regression each."""
    from hidmark.emissions.choice import canonical_name

    responses = options["response"] or []
    if isinstance(distributions, str) and len(responses) > 1 and canonical_name(distributions) != "gaussian":
        distributions = dict.fromkeys(responses, distributions)
    if not isinstance(distributions, dict):
        return _with_options(families, options | {"distribution": distributions})
    return {
        name: _with_options(families or "regression", options | {"response": None, "distribution": own})
        for name, own in (dict.fromkeys(responses) | distributions).items()
    }


def _with_options(families: Any, options: dict[str, Any]) -> Any:
    """`fit`'s emission=, with the options that were given."""
    from hidmark.emissions.choice import FAMILIES, canonical_name

    options = {name: value for name, value in options.items() if value is not None}
    if not options:
        return families
    name = families or ("regression" if {"response", "covariates", "lags", "distribution"} & set(options) else None)
    name = name or ("gmm" if "components" in options else "gaussian")
    if isinstance(name, dict) or canonical_name(name) not in FAMILIES:
        raise ModelError("A family's options go with one family for all the columns, such as gaussian.")
    return FAMILIES[canonical_name(name)].family(**options)


def _summary(result: "Fit", selection: "Selection | None", left_out: dict[str, str]) -> dict[str, Any]:
    figures = ("log_likelihood", "n_states", "converged", "n_iter", "n_parameters", "aic", "bic", "unused_states")
    summary = {name: getattr(result, name) for name in figures} | {
        "rows": result.n_rows,
        "sequences": result.n_sequences,
    }
    summary |= {
        "columns": result.model.column_families,
        "by": result.model.by,
        "time": result.model.time,
        "step": result.model.step,
        "transform": result.model.transform or {},
    }
    summary |= {"left_out": left_out, "choices": result.choices, "diagnostics": result.diagnostics}
    if selection is not None:
        table = {name: values.tolist() for name, values in selection.to_dict().items()}
        summary |= {
            "criterion": selection.criterion,
            "candidates": [dict(zip(table, row)) for row in zip(*table.values())],
        }
    return summary


def _describe(summary: dict[str, Any], model: "Model", unit: str) -> str:
    """Each `unit` is a sequence, if there is no id."""
    from hidmark.cli.describe import describe_model

    order = f"in order of {summary['time']}" if summary["time"] else "in file order"
    split = f"{summary['sequences']:,} sequences by {summary['by'] or unit}"
    split = split if summary["by"] or summary["sequences"] > 1 else "one sequence"
    lines = [f"Read {summary['rows']:,} rows as {split}, {order}."]
    lines.append(f"Columns used: {', '.join(f'{name} ({what})' for name, what in summary['columns'].items())}.")
    lines += summary["choices"]
    if candidates := summary.get("candidates"):
        table = format_table([list(candidates[0]), *(list(row.values()) for row in candidates)], "  ")
        lines += ["", f"Chosen by {summary['criterion']}, where lower is better:", table, ""]
    ending = "Converged" if summary["converged"] else f"NOT converged after {summary['n_iter']} steps"
    lines.append("{n_states} states, log-likelihood {log_likelihood:.4f}, BIC {bic:.4f}. {}.".format(ending, **summary))
    return "\n".join([*lines, "", describe_model(model)])
