"""Files as parts that each hold whole sequences, and fit in memory. Every use of files goes through these."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from hidmark.data.batch import Batch
from hidmark.errors import naming
from hidmark.io.tables.columns import Extract, extracts
from hidmark.io.tables.folders import Reader, reported
from hidmark.io.tables.joining import NO_TIME, Rules, said_apart
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import is_large
from hidmark.io.tables.regrouping import Regrouped, Survey

#: A part has about this many rows, or fewer if that would be more than so many cells.
PART_ROWS, _PART_CELLS = 1_000_000, 8_000_000
T = TypeVar("T")


class Runner(Protocol):
    """Who does the work: this process, or a cluster."""

    remote: bool

    def each(self, description: str, function: Callable[..., T], items: Sequence[str]) -> Iterator[T]: ...


class Part(NamedTuple):
    #: Its file, or "" if its rows come from several.
    name: str
    #: Within the `with` block, errors name the file.
    open: Callable[[], AbstractContextManager[Batch]]


class Parts(NamedTuple):
    each: list[Part]
    #: Whether the files were joined, and why.
    said: tuple[str, ...] = ()
    #: None if each part is a file, which is read where it is needed.
    regrouped: Regrouped | None = None


def parts_of(paths: list[str], read: Reader, rules: Rules, runner: Runner | None = None, whole: bool = False) -> Parts:
    """With `whole`, the parts follow each other as the files' rows do, whatever their size."""
    plan, rules = read.plan, replace(rules, join=read.join)
    files = [Part(path, partial(read, path)) for path in paths]
    if not isinstance(plan, Plan):
        return Parts(files)
    plan, paths = reported(plan), list(map(read.found, paths))
    large = set(filter(is_large, paths))
    if not large and (len(paths) == 1 or not (rules.join or (rules.join is None and plan.time))):
        return Parts(files, said_apart(len(paths), NO_TIME if rules.join is None else "as asked", rules))
    small, extract = [path for path in paths if path not in large], partial(_extract_whole, plan, read)
    extracted = runner.each("Reading", extract, small) if runner else map(extract, small)
    pieces = (extracts(plan, read.options, path) if path in large else next(extracted) for path in paths)
    survey = Survey(paths, plan, read.options, pieces)
    list(extracted)  # ends its progress bar
    part_rows = float("inf") if whole else min(PART_ROWS, _PART_CELLS // len(plan.readings))
    regrouped, is_remote = Regrouped(survey, rules, part_rows), runner is not None and runner.remote
    if is_remote and not (regrouped.joins or large):
        return Parts(files, regrouped.said)
    return Parts([_part(regrouped, read, k, is_remote) for k in range(len(regrouped))], regrouped.said, regrouped)


def _extract_whole(plan: Plan, read: Reader, path: str) -> list[Extract]:
    return list(extracts(plan, read.options, read.found(path)))


def _part(regrouped: Regrouped, read: Reader, index: int, is_remote: bool) -> Part:
    name = regrouped.name(index)
    # Workers cannot see the temporary file, so they are sent the rows.
    load = partial(Batch.of, regrouped.batch(index)) if is_remote else partial(regrouped.batch, index)
    return Part(name, partial(_opened, name, load, read))


@contextmanager
def _opened(name: str, load: Callable[[], Batch], read: Reader) -> Iterator[Batch]:
    with naming(name):
        yield read.named(load(), name)
