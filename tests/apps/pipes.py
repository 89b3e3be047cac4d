"""Standard input as a pipe whose reader is stopped by Ctrl-C."""

import io
import os
import sys
from contextlib import contextmanager


class _Interrupted(io.RawIOBase):
    def __init__(self, text, descriptor):
        self._source, self._descriptor = io.BytesIO(text.encode()), descriptor

    def readable(self):
        return True

    def fileno(self):
        return self._descriptor

    def readinto(self, buffer):
        if not (count := self._source.readinto(buffer)):
            raise KeyboardInterrupt
        return count


@contextmanager
def interrupted_after(text, monkeypatch):
    with open(os.devnull) as device, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(_Interrupted(text, device.fileno()))))
        yield
