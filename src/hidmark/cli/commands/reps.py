"""hidmark reps"""

import itertools
import re
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hidmark.cli.console import format_table, print_json, print_text, printable, say
from hidmark.cli.options import Json, Output, check_outputs, reads_tables
from hidmark.errors import ModelError
from hidmark.runtime.files import picture_format

if TYPE_CHECKING:
    from hidmark.apps.reps import Count, Exercise, LiveCounter, Rule
    from hidmark.io.tables import ReadOptions


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Count exercise repetitions from pose keypoints.")
    for command in (count, exercises):
        group.command()(command)
    app.add_typer(group, name="reps")


@reads_tables
def count(
    file: Annotated[
        str, Argument(metavar="FILE", help="A table, a .npy array, or Ultralytics' JSON or label folder; - for a pipe.")
    ],
    exercise: Annotated[str | None, Option(metavar="NAME", help="A preset. By default the movement is found.")] = None,
    joint: Annotated[str | None, Option(metavar="NAME|A,B,C", help="Follow this joint, such as left_knee.")] = None,
    rule: Annotated[bool, Option("--rule", help="Use the plain rule of two thresholds, not the HMM.")] = False,
    up: Annotated[float | None, Option(metavar="DEGREES", help="The rule's upper threshold; 145.")] = None,
    down: Annotated[float | None, Option(metavar="DEGREES", help="The rule's lower threshold; 90.")] = None,
    fps: Annotated[float | None, Option(metavar="N", help="Frames per second.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="The image's size, for normalised coordinates.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help='A table\'s column of track ids; "" for none.')] = None,
    live: Annotated[bool, Option("--live", help="Read CSV or JSON lines as they come; print each change.")] = False,
    plot: Annotated[
        str | None, Option(metavar="FILE", help="Draw the signal and its repetitions: PNG, SVG or PDF.")
    ] = None,
    output: Output = None,
    json: Json = False,
    read_options: "ReadOptions | None" = None,
) -> None:
    """Count each person's repetitions."""
    from hidmark.apps import reps

    if output or plot:
        check_outputs([output, plot], file, *Path(file).rglob("*[0-9].*"))
    if plot is not None:
        picture_format(plot)
        if live:
            raise ModelError("--plot needs a whole recording, so leave out --live.")
    method, shape = _method(exercise, joint, rule, up, down), _size(size)
    if live:
        return _count_live(reps.LiveCounter(method, fps=fps, size=shape), file, by, read_options, output, json)
    counts = reps.count(reps.read_poses(file, by, read_options), method, fps=fps, size=shape)
    if not counts:
        say("Nobody appears in any frame.")
    elif plot is not None:
        reps.plot(counts, plot)
    if json:
        print_json([found.to_dict() for found in counts], output)
    else:
        print_text("\n\n".join(map(_describe, counts)), output)


def exercises() -> None:
    """List the presets, and the joint that each expects to move."""
    from hidmark.apps.reps import EXERCISES

    print_text(format_table([["exercise", "joint"], *([name, preset.joint] for name, preset in EXERCISES.items())]))


def _method(
    exercise: str | None, joint: str | None, rule: bool, up: float | None, down: float | None
) -> "Exercise | Rule | None":
    from hidmark.apps.reps import Exercise, Rule
    from hidmark.apps.reps.skeleton import exercise_named

    if exercise and joint:
        raise ModelError("Give --exercise or --joint, not both.")
    preset = exercise_named(exercise) if exercise else Exercise(joint) if joint else None
    if not rule and up is None and down is None:
        return preset
    return Rule(
        preset.joint if preset else Rule.joint, Rule.up if up is None else up, Rule.down if down is None else down
    )


def _size(size: str | None) -> tuple[float, float] | None:
    if size is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,6})\s*[x\u00d7:,]\s*(\d{1,6})\s*", size, re.IGNORECASE)
    if not found:
        raise ModelError(f"--size is {size!r}, but must be a width and a height, such as 1920x1080.")
    return int(found[1]), int(found[2])


def _describe(found: "Count") -> str:
    if not found.reps:
        return f"{found.headline()}. {found.reason}"
    rows: list[list[object]] = [["rep", "start frame", "end frame", "start (s)", "end (s)", f"range ({found.unit})"]]
    rows += [[k, rep.start, rep.end, rep.start_time, rep.end_time, rep.range] for k, rep in enumerate(found.reps, 1)]
    known = [column for column in zip(*rows) if column[1] is not None]
    where = f", measured at {found.joint}" if found.joint else ""
    return f"{found.headline()}{where}.\n{format_table(list(zip(*known)), '  ')}"


def _count_live(
    counter: "LiveCounter", file: str, by: str | None, options: "ReadOptions | None", output: str | None, json: bool
) -> None:
    from hidmark.apps.reps.piped import changes
    from hidmark.io.tables.live import is_pipe
    from hidmark.runtime.files import write_text

    counts = changes(counter, file, by, options)
    first = list(itertools.islice(counts, 1))  # input that is refused leaves an earlier output as it was
    with write_text(output, live=is_pipe(file)) as stream:
        for found in itertools.chain(first, counts):
            latest = [rep._asdict() for rep in found.reps[-1:]]
            line = dumps(found.to_dict() | {"reps": latest}) if json else printable(found.headline())
            print(line, file=stream, flush=True)
