"""Progress reports from long work. The library prints nothing; the command line installs a reporter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Reporter:
    """Ignores every report. Subclass it and pass it to `reporting` to show them. Any thread may call."""

    def notice(self, message: str) -> None:
        """Say why the user is waiting. The same message may come many times."""

    @contextmanager
    def task(self, description: str, total: int | None) -> Iterator[Callable[[int], None]]:
        """Follow a piece of work. The function yielded is called with each amount done."""
        yield lambda amount: None


_reporter = Reporter()


@contextmanager
def reporting(reporter: Reporter) -> Iterator[None]:
    global _reporter
    previous, _reporter = _reporter, reporter
    try:
        yield
    finally:
        _reporter = previous


def notice(message: str) -> None:
    _reporter.notice(message)


@contextmanager
def task(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    with _reporter.task(description, total) as advance:
        yield advance
