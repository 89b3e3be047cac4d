"""Files as parts that each hold whole sequences. Every use of files goes through these."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from hidmark.data.batch import Batch
from hidmark.errors import DataError, naming
from hidmark.io.tables.columns import Extract, extracts
from hidmark.io.tables.folders import Reader, reported
from hidmark.io.tables.joining import NO_TIME, Rules, said_apart
from hidmark.io.tables.models import Plan
from hidmark.io.tables.pieces import is_large
from hidmark.io.tables.regrouping import Regrouped
from hidmark.io.tables.stacks import grouped
from hidmark.io.tables.survey import Survey

#: A part has about this many rows, or fewer if that would be more than so many cells.
PART_ROWS, _PART_CELLS = 1_000_000, 8_000_000
T = TypeVar("T")
Opener = Callable[[], AbstractContextManager[Batch]]


class Runner(Protocol):
    """Who does the work: this process, or a cluster."""

    remote: bool

    def each(self, description: str, function: Callable[..., T], items: Sequence[list[str]]) -> Iterator[T]: ...


class Part(NamedTuple):
    #: Its file, or "" if its rows come from several.
    name: str
    #: One batch; or the stretches, in order, of a sequence that is too long for one. Within a `with` block, errors
    #: name the file.
    stretches: list[Opener]
    #: If the files stay apart: each sequence's file, or the one file of them all.
    files: Sequence[str] = ()


class Parts(NamedTuple):
    each: list[Part]
    #: Whether the files were joined, and why.
    said: tuple[str, ...] = ()
    #: None if each part is a file, which is read where it is needed.
    regrouped: Regrouped | None = None
    #: Where each part is a file: those parts with the small files together, as they would be if regrouped.
    groups: list[Part] | None = None


def parts_of(
    paths: list[str], read: Reader, rules: Rules, runner: Runner | None = None, cut: bool = True, whole: bool = False
) -> Parts:
    """Long sequences come in stretches, if they may be `cut`. With `whole`, a part may be of any size.

    Then the parts follow each other as the files' rows do.
    """
    plan, rules, is_remote = read.plan, replace(rules, join=read.join), runner is not None and runner.remote
    files = [Part(path, [partial(read, path)], [path]) for path in paths]
    if not isinstance(plan, Plan):
        return Parts(files)
    plan, groups = reported(plan), grouped(found := list(map(read.found, paths)))
    has_large = any(is_large(path) for path, *_ in groups)
    must_regroup = has_large or (len(paths) > 1 and (rules.join or (rules.join is None and plan.time)))
    said = said_apart(len(paths), NO_TIME if rules.join is None else "as asked", rules)
    as_they_are = Parts(files, said, groups=[_group(plan, read, group) for group in groups])
    # Otherwise it pays only for small files. Decoding reads them again, which a pipe does not allow.
    if not must_regroup and (is_remote or len(groups) == len(paths) or not all(map(os.path.isfile, found))):
        return as_they_are
    rows = math.inf if whole else min(PART_ROWS, _PART_CELLS // len(plan.readings))
    try:
        survey = Survey(plan, read.options, _extracts(plan, read, groups, runner))
        regrouped = Regrouped(
            survey, rules, rows, 2 * rows if cut and not is_remote else math.inf, {own[0] for own in groups}
        )
    except DataError:
        if must_regroup:
            raise
        return Parts(files, said)  # each may have its own kind of times
    if is_remote and not (regrouped.joins or has_large):
        return as_they_are._replace(said=regrouped.said)
    each = [_part(regrouped, read, index, is_remote) for index in range(len(regrouped.parts))]
    return Parts(each, regrouped.said, regrouped)


def read_whole(part: Part) -> Batch:
    (opened,) = part.stretches
    with opened() as batch:
        return batch


def _extracts(plan: Plan, read: Reader, groups: list[list[str]], runner: Runner | None) -> Iterator[Extract]:
    """A large file is read here, a piece at a time. The others may be read anywhere."""
    extract = partial(_extract_whole, plan, read)
    for are_large, run in itertools.groupby(groups, lambda group: is_large(group[0])):
        own = list(run)
        if are_large:
            yield from extracts(plan, read.options, [path for (path,) in own])
        else:
            yield from itertools.chain.from_iterable(
                runner.each("Reading", extract, own) if runner else map(extract, own)
            )


def _extract_whole(plan: Plan, read: Reader, paths: list[str]) -> list[Extract]:
    found = dict(zip(map(read.found, paths), paths))  # a worker may have another working folder
    each = extracts(plan, read.options, list(found))
    return [own._replace(files={found[path]: n_rows for path, n_rows in own.files.items()}) for own in each]


def _group(plan: Plan, read: Reader, paths: list[str]) -> Part:
    if len(paths) == 1:
        return Part(paths[0], [partial(read, paths[0])], paths)
    return Part("", [partial(_opened_group, plan, read, paths)])


@contextmanager
def _opened_group(plan: Plan, read: Reader, paths: list[str]) -> Iterator[Batch]:
    try:
        survey = Survey(plan, read.options, extracts(plan, read.options, list(map(read.found, paths))))
        regrouped = Regrouped(survey, Rules(join=False), math.inf, math.inf)
        batch = read.named(regrouped.batch(0, ""), regrouped.files(0))
    except DataError:  # each may have its own kind of times
        batch = Batch.concatenate([read_whole(_group(plan, read, [path])) for path in paths])
    yield batch


def _part(regrouped: Regrouped, read: Reader, index: int, is_remote: bool) -> Part:
    name, files = regrouped.name(index), regrouped.files(index)
    loads: list[Callable[[], Batch]] = [partial(regrouped.batch, stretch, name) for stretch in regrouped.parts[index]]
    if is_remote:  # workers cannot see the temporary file, so they are sent the rows
        loads = [partial(Batch.of, load()) for load in loads]
    return Part(name, [partial(_opened, name, load, read, files) for load in loads], files)


@contextmanager
def _opened(name: str, load: Callable[[], Batch], read: Reader, files: list[str]) -> Iterator[Batch]:
    with naming(name):
        yield read.named(load(), files)
