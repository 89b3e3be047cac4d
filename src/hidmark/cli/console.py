"""What the commands print. Results go to standard output; messages and progress to standard error."""

import json
import math
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from hidmark.runtime.files import PathLike, write_text
from hidmark.runtime.progress import Reporter

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
#: Work that ends sooner than this many seconds shows no bar.
_PATIENCE = 0.7


def printable(text: str) -> str:
    """Users' text cannot steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def print_text(text: str, path: PathLike | None = None) -> None:
    with write_text(path) as stream:
        stream.write(printable(text) + "\n")


def print_json(value: object, path: PathLike | None = None) -> None:
    """Strict JSON: arrays become lists, and numbers that are not finite become null."""
    with write_text(path) as stream:
        stream.write(json.dumps(_plain(value), indent=2) + "\n")


def _plain(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_table(rows: Sequence[Sequence[object]], indent: str = "") -> str:
    """Aligned columns: the first to the left, the others to the right."""
    cells = [list(map(_spelled, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    return "\n".join((indent + line).rstrip() for line in lines)


def _spelled(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return format(cell, ".4g" if abs(cell) < 1e3 else ".1f" if abs(cell) < 1e8 else ".10g")


class Terminal(Reporter):
    """Says each notice once, and on a terminal shows a bar for the outermost task once it has run for a while."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._busy = threading.Lock()

    def notice(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        if not sys.stderr.isatty() or not self._busy.acquire(blocking=False):
            yield lambda amount: None
            return
        from rich import progress
        from rich.console import Console

        title = progress.TextColumn("{task.description}", markup=False)
        columns = (title, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
        bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        task, timer = bar.add_task(printable(description), total=total), threading.Timer(_PATIENCE, bar.start)
        timer.start()
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            timer.cancel()
            timer.join()
            if bar.live.is_started:
                bar.stop()
            self._busy.release()
