"""Rows that need none of the general reader, which takes far longer than a few steps do.

Whatever is not plainly valid is left to that reader, so the results and the errors are its own.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hidmark.arrays import FloatArray, read_only
from hidmark.emissions.base import CellCodes

_FLOAT, _OBJECT = np.dtype(np.float64), np.dtype(object)
_BARE = frozenset([float, int, type(None), list, tuple, str, np.ndarray, np.float64, np.float32, np.int64, np.int32])


class PlainRows(NamedTuple):
    """How a model reads bare cells."""

    codes: CellCodes
    has_codes: bool
    names: tuple[str, ...] | None = None
    #: Whether a further cell in a dict could matter, as a time does.
    reads_more: bool = False

    @classmethod
    def of(cls, codes: CellCodes, names: tuple[str, ...] | None = None, reads_more: bool = False) -> "PlainRows":
        return cls(codes, any(codes), names, reads_more)

    def row(self, row: object) -> FloatArray | None:
        """A read-only (1, D) copy of a value, a list of values or a dict of them; None if it is anything else."""
        try:
            if type(row) is dict and self.names and not (self.reads_more and len(row) > len(self.names)):
                row = [row[name] for name in self.names]
            if type(row) not in _BARE:
                return None
            if self.has_codes:
                cells = row if isinstance(row, list | tuple | np.ndarray) else [row]
                row = [own[cell] if own else cell for own, cell in zip(self.codes, cells, strict=True)]
            values = np.array(row, ndmin=2)
            if values.dtype is _OBJECT and len(values) == 1:
                values = np.array([np.nan if cell is None else cell for cell in values[0]], ndmin=2)
        except (KeyError, TypeError, ValueError):
            return None
        return _as_floats(values) if values.shape == (1, len(self.codes)) else None

    def sequence(self, data: object, longest: int) -> FloatArray | None:
        """A read-only (T, D) view of an array or a list of up to `longest` rows; None if it is anything else."""
        if self.has_codes and type(data) is np.ndarray and data.ndim == 1 and len(data) <= longest:
            data = data.tolist()
        try:
            if type(data) is list and len(data) <= longest:
                data = np.array(_coded(data, self.codes) if self.has_codes else data)
            elif self.has_codes:
                return None
        except (KeyError, TypeError, ValueError):
            return None
        if type(data) is not np.ndarray or not 0 < data.ndim < 3 or not 0 < len(data) <= longest:
            return None
        values = data.reshape(len(data), -1) if data.size else data
        return _as_floats(values) if values.shape == (len(data), len(self.codes)) else None


def _coded(cells: Sequence[object], codes: Sequence[Mapping[object, float] | None]) -> list[float]:
    (own,) = codes
    return list(map((own or {}).__getitem__, cells))


def _as_floats(values: FloatArray) -> FloatArray | None:
    if values.dtype is not _FLOAT or not values.flags.c_contiguous:
        if values.dtype.kind not in "fiu":
            return None
        values = values.astype(_FLOAT, order="C")
    return read_only(values)
