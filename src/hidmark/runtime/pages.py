"""Working through a memory-mapped array without filling memory."""

import mmap
import os
import tempfile
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from hidmark.arrays import AnyArray
from hidmark.runtime.files import blaming_space_on

BYTES_KEPT_MAPPED = 64 << 20
_ROWS_AT_ONCE = 1 << 20


class Pages:
    """Hands the pages of a memory-mapped array back as it is worked through, so that it never fills memory."""

    def __init__(self, array: AnyArray) -> None:
        self._mapping, self._touched = None, 0
        owner: object = array
        while isinstance(owner, np.ndarray):
            # Changes to a copy-on-write mapping exist nowhere else, so its pages must stay.
            if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c":
                self._mapping = owner.base if hasattr(mmap, "MADV_DONTNEED") else None
            owner = owner.base
        self._row_size = array.strides[0]

    def __reduce__(self) -> tuple[object, ...]:
        return Pages, (np.empty(1),)

    @property
    def are_mapped(self) -> bool:
        return self._mapping is not None

    def touched(self, rows: int) -> None:
        if self._mapping is not None:
            self._touched += rows * self._row_size
            if self._touched > BYTES_KEPT_MAPPED:
                self.release()

    def take(self, array: AnyArray, rows: AnyArray) -> AnyArray:
        """`array[rows]`. Touching one row maps megabytes around it, so pages are handed back along the way."""
        if self._mapping is None:
            return array[rows]
        regions = rows * self._row_size // BYTES_KEPT_MAPPED
        taken = []
        for part in np.split(rows, np.flatnonzero(np.diff(regions)) + 1):
            taken.append(array[part])
            self.release()
        return np.concatenate(taken)

    def release(self) -> None:
        if self._mapping is not None:
            self._touched = 0
            self._mapping.madvise(mmap.MADV_DONTNEED)


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> AnyArray:
    """An array to fill, mapped from a temporary file that has no name and goes when the array does."""
    with blaming_space_on(tempfile.gettempdir()), tempfile.TemporaryFile(prefix="hidmark-") as file:
        array = np.memmap(file, dtype, "w+", shape=shape)
        if hasattr(os, "posix_fallocate"):  # on a write to mapped memory, a full disk would kill the process
            os.posix_fallocate(file.fileno(), 0, array.nbytes)
    return array


def is_on_disk(array: AnyArray) -> bool:
    """Whether the array is mapped, and too large to be copied freely."""
    return array.nbytes > BYTES_KEPT_MAPPED // 4 and Pages(array).are_mapped


def in_stretches(array: AnyArray) -> Iterator[tuple[int, AnyArray]]:
    """The array a part at a time, each with its first row."""
    pages = Pages(array)
    for first in range(0, len(array), _ROWS_AT_ONCE):
        yield first, array[first : first + _ROWS_AT_ONCE]
        pages.touched(_ROWS_AT_ONCE)


def applied(function: Callable[[AnyArray], AnyArray], array: AnyArray) -> AnyArray:
    """An elementwise function of the array, in the same type. The result is on disk if the array is."""
    if not is_on_disk(array):
        return function(array).astype(array.dtype, copy=False)
    result = scratch_array(array.shape, array.dtype)
    for (_, part), (_, target) in zip(in_stretches(array), in_stretches(result)):
        target[:] = function(part)
    return result
