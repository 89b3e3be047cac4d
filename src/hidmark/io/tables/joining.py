"""Which files' rows continue each other, and in what order the files come."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.data.grid import Grid, find_grid, timed
from hidmark.errors import file_argument

#: Without a model's step, the grid is found from about this many times.
_TIMES_EXAMINED = 1_000_000


@dataclass(frozen=True)
class Rules:
    """`join` is the caller's word, if any. A model that `has_course`, an end or a topology, runs once in each file."""

    join: bool | None = None
    has_course: bool = False
    grid: Grid | None = None


class Spans(NamedTuple):
    """A file's ids, as codes in order of first appearance, each with its rows' count and its first and last time."""

    ids: IntArray
    counts: IntArray
    first: AnyArray
    last: AnyArray

    def merged(self) -> "Spans":
        """With one entry for each id."""
        order = np.argsort(self.ids, kind="stable")
        starts = np.flatnonzero(np.diff(self.ids[order], prepend=-1))
        shown = np.argsort(order[starts])
        folds = zip((np.minimum, np.add, np.minimum, np.maximum), self)
        return Spans(*(fold.reduceat(values[order], starts)[shown] for fold, values in folds))

    @staticmethod
    def concatenate(spans: Sequence["Spans"]) -> "Spans":
        return Spans(*map(np.concatenate, zip(*spans)))


class Joining(NamedTuple):
    order: list[int]
    #: For each file, the sequence of each of its ids. They are numbered as they first appear, in that order of files.
    sequences: list[IntArray]
    #: Whether any sequence has rows in two files.
    joins: bool
    said: tuple[str, ...]


def join_files(
    spans: list[Spans], by: str | None, time: str | None, rules: Rules, times_of: Callable[[int], Iterable[AnyArray]]
) -> Joining:
    """`times_of` gives a file's times in order, some at a time."""
    order = np.argsort([span.first.min() for span in spans], kind="stable").tolist()
    whole = Spans.concatenate([spans[file] for file in order])
    alone = np.arange(len(whole.ids))
    if len(spans) == 1 or rules.join is not None or not time:
        keys, why = whole.ids if rules.join else alone, "as asked" if rules.join is not None else NO_TIME
    elif by:
        keys, why = _join_ids(whole, by)
    else:
        keys, why = _join_stretches(whole, rules, lambda place: times_of(order[place]))
    sizes = np.cumsum([len(spans[file].ids) for file in order])[:-1]
    _, firsts, keys = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) == len(keys):
        sizes = np.cumsum([len(span.ids) for span in spans])[:-1]
        return Joining(list(range(len(spans))), np.split(alone, sizes), False, said_apart(len(spans), why, rules))
    numbered = dict(zip(order, np.split(np.argsort(np.argsort(firsts))[keys], sizes)))
    how = f"for each {by!r}, " * bool(by) + (f"in order of {time!r}" if time else "in order of their names")
    said = f"The {len(spans):,} files are joined {how}{', ' * bool(why)}{why}."
    return Joining(order, [numbered[file] for file in range(len(spans))], True, (said,))


NO_TIME = "since no time column orders them"


def said_apart(n_files: int, why: str, rules: Rules) -> tuple[str, ...]:
    advice = f" To join them, use {file_argument('join', True)}." if rules.join is None and why else ""
    return (f"The {n_files:,} files stay apart, {why or 'since no id is in two of them'}.{advice}",) * (n_files > 1)


def _overlaps(first: AnyArray, last: AnyArray) -> BoolArray:
    """For spans sorted by their first time. One may begin as another ends, like exports from midnight to midnight."""
    return np.asarray((first[1:] < last[:-1]) | (first[1:] == first[:-1]))


def _join_ids(whole: Spans, by: str) -> tuple[IntArray, str]:
    order = np.lexsort((whole.first, whole.ids))
    ids = whole.ids[order]
    clashing = np.unique(ids[1:][(ids[1:] == ids[:-1]) & _overlaps(whole.first[order], whole.last[order])])
    is_apart = np.isin(whole.ids, clashing)
    keys = np.where(is_apart, -1 - np.arange(len(ids)), whole.ids)
    if not len(clashing):
        return keys, ""
    if np.bincount(whole.ids[~is_apart]).max(initial=0) < 2:
        return keys, f"since the times of each {by!r} that they share overlap"
    return keys, f"except for {len(clashing):,} whose times overlap: those are a sequence in each file"


def _join_stretches(whole: Spans, rules: Rules, times_of: Callable[[int], Iterable[AnyArray]]) -> tuple[IntArray, str]:
    """With no id, each file has one span."""
    alone = np.arange(len(whole.ids))
    if rules.has_course:
        return alone, "since the model has an end or a topology"
    if _overlaps(whole.first, whole.last).any():
        return alone, "since their times overlap"
    longest, opening, n_rows = 0.0, [], 0
    for place in alone.tolist():
        last = whole.first[place : place + 1]
        for times in times_of(place):
            longest, last = max(longest, timed(np.append(last, times), len(times) + 1).gaps().max()), times[-1:]
            if n_rows < _TIMES_EXAMINED:
                opening.append(times[:_TIMES_EXAMINED])
                n_rows += len(times)
    seams = timed(np.stack([whole.last[:-1], whole.first[1:]], axis=1).ravel(), 2)
    breaks = seams.gaps()[1::2] > longest * (1 + 1e-6)
    times = np.concatenate(opening)
    if breaks.any() and (grid := rules.grid or find_grid(timed(times, len(times)))):
        breaks &= grid.steps_between(seams)[1::2] > 1
    gap = "longer than a step and than any within a file"
    why = f"since the gaps between them are {gap}" if breaks.all() else f"but not across {breaks.sum():,} gap(s) {gap}"
    return np.append(0, breaks.cumsum()), why if breaks.any() else ""
