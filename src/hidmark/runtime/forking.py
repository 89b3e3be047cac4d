"""Compiling on a second core. Numba compiles one function at a time, so that takes a second process."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hidmark.runtime import progress

#: After this long, a rehearsal is given up, and its kernels are compiled here.
_LONGEST_WAIT, _SECONDS_BETWEEN_LOOKS = 30.0, 0.005

_is_allowed = False
_waiting: list[Callable[[], object]] = []
_children: list[int] = []


def allow() -> None:
    """For the command line, which owns its process. The library never forks a caller's."""
    global _is_allowed
    _is_allowed = sys.platform == "linux"


@contextmanager
def rehearsing(later: Callable[[], object]) -> Iterator[None]:
    """If the block has to compile, a child meanwhile calls `later`, so that its kernels are in the cache afterwards."""
    from hidmark.runtime.threads import thread_count  # every command imports this module, and few need a pool

    if not _is_allowed or thread_count() < 2:
        yield
        return
    _waiting.append(later)
    patience = 0.0
    try:
        yield
        patience = _LONGEST_WAIT
    finally:
        _waiting.clear()
        while _children:
            _end(_children.pop(), time.monotonic() + patience)


def begin_rehearsal() -> None:
    """Called before a kernel is compiled."""
    with suppress(IndexError, OSError), warnings.catch_warnings(action="ignore"):
        later = _waiting.pop()
        if child := os.fork():
            _children.append(child)
            return
        try:
            with progress.reporting(progress.Reporter()):
                later()
        finally:
            os._exit(0)  # the parent meets any error for itself


def _end(child: int, deadline: float) -> None:
    with suppress(ChildProcessError):
        while not os.waitpid(child, os.WNOHANG)[0]:
            if time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
