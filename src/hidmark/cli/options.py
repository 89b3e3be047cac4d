"""Arguments and options that several commands share."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from hidmark.errors import HMMError, extra
from hidmark.runtime.files import PathLike, check_ending, is_stream

if TYPE_CHECKING:
    from distributed import Client

    from hidmark.io.tables import ReadOptions
    from hidmark.io.tables.folders import Files

Data = Annotated[
    str, Argument(metavar="DATA", help="A CSV, TSV, Parquet or Excel file, gzipped or not; - for standard input.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")]
Model = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")]
ModelOutput = Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")]
Json = Annotated[bool, Option("--json", help="Give the summary as JSON.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Columns = Annotated[str | None, Option(metavar="A,B", help="The columns that hold the observations.")]
By = Annotated[str | None, Option(metavar="COLUMN", help='The column that tells sequences apart; "" for none.')]
Time = Annotated[str | None, Option(metavar="COLUMN", help='The column that orders the rows; "" for file order.')]

_TABLE_OPTIONS = {
    "separator": Annotated[str | None, Option(metavar="CHAR", help="What separates cells, if it is misjudged.")],
    "decimal": Annotated[str | None, Option(metavar=".|,", help="The decimal mark, where 1,234 is ambiguous.")],
    "skip": Annotated[int | None, Option(min=0, metavar="N", help="How many lines lie above the header.")],
    "header": Annotated[bool | None, Option("--header/--no-header", help="Whether the table has a header.")],
    "missing": Annotated[list[str] | None, Option(metavar="CELL", help="A cell that means missing. Repeatable.")],
    "date_format": Annotated[str | None, Option(metavar="FORMAT", help="How times are written, as in %d/%m/%Y.")],
    "encoding": Annotated[str | None, Option(metavar="NAME", help="For text that is not UTF-8, as in cp1252.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number from 1.")],
    "quotes": Annotated[bool | None, Option("--quotes/--no-quotes", help="Whether quotes enclose cells.")],
}
_DATA_FILES = Annotated[
    list[str],
    Argument(metavar="DATA...", help="CSV, TSV, Parquet or Excel files; a folder; a glob; - for standard input."),
]
_SEQUENCE_OPTIONS = {
    "columns": Columns,
    "by": By,
    "time": Time,
    "join": Annotated[
        bool | None,
        Option("--join/--no-join", help="Whether sequences go on across files. By default their times say."),
    ],
    "wide": Annotated[str | None, Option(metavar="FIRST:LAST", help="Each row is a sequence, in these columns.")],
}
Command = Callable[..., None]


class Source(NamedTuple):
    """A command's data, and how to read it. Unlike `Files`, it does not wait for the library to be imported."""

    paths: list[str]
    columns: str | None
    by: str | None
    time: str | None
    join: bool | None
    options: "ReadOptions"

    @property
    def title(self) -> str:
        return f"Regimes in {'the data' if self.paths == ['-'] else os.path.basename(os.path.normpath(self.paths[0]))}"

    def files(self) -> "Files":
        from hidmark.io.tables.folders import Files

        return Files(self.paths, split_names(self.columns), self.by, self.time, self.options, self.join)


def reads_tables(command: Command) -> Command:
    """Give a command the options that settle how a table is read. It gets them as `read_options`, a ReadOptions."""

    @functools.wraps(command)
    def wrapped(**arguments: object) -> None:
        options = _pop_read_options(arguments)
        command(**arguments, read_options=options)

    own = [item for name, item in inspect.signature(command).parameters.items() if name != "read_options"]
    return _with_parameters(wrapped, own, _TABLE_OPTIONS)


def reads_files(command: Command) -> Command:
    """Make a command's parameter `data`, a `Source`, from its files and all the options that say how to read them."""

    @functools.wraps(command)
    def wrapped(**arguments: object) -> None:
        roles = [arguments.pop(name) for name in ("data", "columns", "by", "time", "join")]
        source = Source._make([*roles, _pop_read_options(arguments)])
        command(**arguments, data=source)

    parameters = dict(inspect.signature(command).parameters)
    parameters["data"] = parameters["data"].replace(annotation=_DATA_FILES)
    return _with_parameters(wrapped, list(parameters.values()), _SEQUENCE_OPTIONS | _TABLE_OPTIONS)


def _pop_read_options(arguments: dict[str, Any]) -> "ReadOptions":
    from hidmark.io.tables import ReadOptions

    return ReadOptions(**{name: arguments.pop(name) for name in (*_TABLE_OPTIONS, "wide") if name in arguments})


def _with_parameters(command: Command, own: list[inspect.Parameter], flags: Mapping[str, object]) -> Command:
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in flags.items()]
    command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    command.__annotations__ = {item.name: item.annotation for item in own + added}
    return command


@contextmanager
def connected(scheduler: str | None) -> Iterator["Client | None"]:
    """A Dask client, or None without a scheduler."""
    if scheduler is None:
        yield None
        return
    with extra("dask"):
        from distributed import Client

    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HMMError(f"No Dask scheduler answers at {scheduler}: {error}") from None
    with client:
        yield client


def split_names(names: str | None) -> list[str] | None:
    return None if names is None else [name.strip() for name in names.split(",") if name.strip()] or None


def check_output(output: str | None, *inputs: PathLike | None) -> None:
    """Refuse, before any work is done, an output that would replace an input, or that cannot be written."""
    if output is None or output == "-":
        return
    check_ending(output, parquet=True)
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise HMMError(f"{output} cannot be written: it is a folder, or its folder does not exist.")
    for source in filter(None, inputs) if os.path.isfile(output) else ():
        found = _standard_input() if source == "-" else os.stat(source) if os.path.exists(source) else None
        if found is not None and os.path.samestat(found, os.stat(output)):
            raise HMMError(f"{output} is an input of this command. Choose another name for the output.")


def check_outputs(outputs: Iterable[str | None], *inputs: PathLike | None) -> None:
    """As `check_output`, for a command with several, which must also differ from each other."""
    named = list(filter(None, outputs))
    for output in named:
        check_output(output, *inputs)
    files = [os.path.realpath(output) for output in named if not is_stream(output)]
    if len(set(files)) < len(files):
        raise HMMError("Two outputs have the same name. Each must go to a different file.")


def check_output_or_folder(output: str | None, *inputs: str) -> None:
    if not (output and (os.path.isdir(output) or output.endswith("/"))):
        check_output(output, *inputs)


def _standard_input() -> os.stat_result | None:
    try:
        return os.fstat(0)
    except OSError:
        return None
