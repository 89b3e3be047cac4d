"""A thread pool for kernels that release the GIL. It is safe with callers' own threads, and across a fork."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from hidmark.errors import HMMError

T = TypeVar("T")
R = TypeVar("R")


_local = threading.local()


@contextmanager
def limited_to(threads: int) -> Iterator[None]:
    """Use this many threads for the calling thread's work."""
    previous, _local.limit = getattr(_local, "limit", None), threads
    try:
        yield
    finally:
        _local.limit = previous


def thread_count() -> int:
    """HIDMARK_THREADS, or else the number of processors that this process may use."""
    if limit := getattr(_local, "limit", None):
        return limit
    setting = os.environ.get("HIDMARK_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise HMMError(f"HIDMARK_THREADS is {setting!r}, but it must be a positive whole number.")
    return int(setting)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, "hidmark")  # threads start only as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def start(function: Callable[..., R], *arguments: object) -> Future[R]:
    """Begin a call in the background."""
    return _pool().submit(function, *arguments)


def read_ahead(items: Iterable[T], is_worth_it: Callable[[T], bool]) -> Iterator[T]:
    """The items. After one that `is_worth_it`, another thread gets the next while the caller works."""
    remaining = iter(items)
    item = next(remaining, None)
    while item is not None:
        following = start(next, remaining, None) if is_worth_it(item) else None
        yield item
        item = following.result() if following else next(remaining, None)


def parallel_map(function: Callable[[T], R], items: Sequence[T], threads: int | None = None) -> list[R]:
    """`[function(item) for item in items]`. The caller works too, so nested calls cannot starve each other."""
    if len(items) < 2:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items) - 1, -1, -1))

    def work() -> None:
        try:
            while waiting:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            waiting.clear()

    helpers = [start(work) for _ in range(min(threads or thread_count(), len(items)) - 1)]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        errors = [helper.exception() for helper in started]
    for error in filter(None, errors):
        raise error
    return results
