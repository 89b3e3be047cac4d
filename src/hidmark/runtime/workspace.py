"""Working memory that is kept between calls: fresh pages cost more than the arithmetic done in them."""

import math

import numpy as np
from numpy.typing import DTypeLike

from hidmark.arrays import AnyArray

_LARGEST_KEPT = 32 << 20
_CACHE_LINE = 64
_idle: list["Workspace"] = []


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float64) -> AnyArray:
    """Zeros that begin on a cache line: a vector that straddles two lines takes twice as long to load."""
    raw = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % _CACHE_LINE)


class Workspace:
    """Named, uninitialised buffers. `with Workspace.borrow() as space` gives one that nobody else is using."""

    def __init__(self) -> None:
        self._buffers: dict[str, AnyArray] = {}
        self._latest: dict[str, AnyArray] = {}

    @staticmethod
    def borrow() -> "Workspace":
        try:
            return _idle.pop()
        except IndexError:
            return Workspace()

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *exception: object) -> None:
        _idle.append(self)

    def array(self, name: str, *shape: int, dtype: DTypeLike = np.float64) -> AnyArray:
        """An array aligned to a cache line. It is valid until `name` is asked for again."""
        latest = self._latest.get(name)
        if latest is not None and latest.shape == shape and latest.dtype == dtype:
            return latest
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            buffer = aligned_zeros(size, dtype=np.uint8)
        array = np.ndarray(shape, dtype, buffer)
        if size <= _LARGEST_KEPT:
            self._buffers[name], self._latest[name] = buffer, array
        return array
