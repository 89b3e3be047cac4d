"""Ending a command on Ctrl-C or a request to stop, with its drafts and temporary folders removed."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from hidmark.cli.console import say

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
#: For this many seconds a repeated signal is ignored, so that it cannot cut the tidying short.
_GRACE = 2.0


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Within the block, each signal to stop raises KeyboardInterrupt. After one, say so and exit as shells expect."""
    received: list[tuple[int, float]] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if not received or time.monotonic() > received[-1][1] + _GRACE:
            received.append((number, time.monotonic()))
            raise KeyboardInterrupt

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name) and in_main_thread]
    # A signal that the caller has set aside, as nohup does, stays so.
    previous = {n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield
    except BaseException:
        # Libraries turn the interruption into errors of their own, so it is known by the signal and not by its type.
        if not received:
            raise
        number = received[0][0]
        with suppress(OSError):
            say("Interrupted." if number == signal.SIGINT else f"Stopped by {signal.Signals(number).name}.")
        sys.exit(128 + number)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
