"""The command line. Each module of `commands` adds its commands with `register(app)`.

Those modules import the library inside their functions, so that `--help` need not wait for Numba.
"""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import sys
import warnings
from typing import Annotated

import typer

import hidmark
from hidmark.cli import commands
from hidmark.cli.console import Terminal, say
from hidmark.cli.signals import stopping_cleanly
from hidmark.cli.vocabulary import as_flag
from hidmark.errors import HMMError, MissingExtra, ReadWarning, spelling_arguments
from hidmark.runtime import forking, progress

_FIRST = ("demo", "fit", "decode", "score", "sample", "forecast", "show", "report")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hidmark {hidmark.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Hidden Markov models: score, decode and learn."""


def build_app(only: str | None = None) -> typer.Typer:
    """The whole command line; or, to start faster, just the command `only` if its module has that name."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    names.sort(key=lambda name: _FIRST.index(name) if name in _FIRST else len(_FIRST))
    for name in [only] if only in names else names:
        importlib.import_module(f"{commands.__name__}.{name}").register(app)
    return app


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if isinstance(message, ReadWarning):
        progress.notice(str(message))
    else:
        say(f"Warning: {message}")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input ends with a message and exit status 2; a signal, with 128 plus its number."""
    if arguments is None:
        arguments = sys.argv[1:]
        forking.allow()
        atexit.register(gc.freeze)  # collecting at exit would take a tenth of a short run
        gc.set_threshold(1_000_000)  # and so would collecting among what the imports make
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # the same bytes on Windows as in a file
    try:
        with stopping_cleanly(), progress.reporting(Terminal()), spelling_arguments(as_flag), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.simplefilter("always", ReadWarning)
            _run(arguments)
    except BrokenPipeError:
        _discard_output()  # the reader has all that it wanted, as with `| head`
    except (HMMError, OSError, MemoryError, MissingExtra) as error:
        say(f"Error: {_explain(error)}")
        sys.exit(2)


def _run(arguments: list[str]) -> None:
    try:
        build_app(arguments[0] if arguments else None)(arguments, prog_name="hidmark")
    finally:
        try:
            sys.stdout.flush()
        except OSError as error:
            _discard_output()
            raise OSError(error.errno, error.strerror, "Standard output") from None


def _discard_output() -> None:
    """Python would otherwise fail again on closing the stream."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return f"There is not enough memory. {error}" if isinstance(error, MemoryError) else str(error)
