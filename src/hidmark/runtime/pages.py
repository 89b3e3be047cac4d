"""Working through a memory-mapped array without filling memory."""

import mmap
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray

BYTES_KEPT_MAPPED = 64 << 20


class Pages:
    """Hands the pages of a memory-mapped array back as it is worked through, so that it never fills memory."""

    def __init__(self, array: AnyArray) -> None:
        self._mapping, self._touched = None, 0
        owner: Any = array
        while isinstance(owner, np.ndarray):
            # Changes to a copy-on-write mapping exist nowhere else, so its pages must stay.
            if isinstance(owner, np.memmap) and isinstance(owner.base, mmap.mmap) and owner.mode != "c":
                self._mapping = owner.base if hasattr(mmap, "MADV_DONTNEED") else None
            owner = owner.base
        self._row_size = array.strides[0]

    def __reduce__(self) -> tuple[Any, ...]:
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
        return np.concatenate(
            [(array[part], self.release())[0] for part in np.split(rows, np.flatnonzero(np.diff(regions)) + 1)]
        )

    def release(self) -> None:
        if self._mapping is not None:
            self._touched = 0
            self._mapping.madvise(mmap.MADV_DONTNEED)
