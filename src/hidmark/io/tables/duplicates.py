"""Columns that only repeat another: the same numbers in other units, or the same symbols under other names."""

from collections.abc import Iterator, Mapping

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import factorize
from hidmark.data.cells import is_missing
from hidmark.io.tables.ids import CONVINCING

#: A copy differs from its original by less than this share of the usual change from row to row.
_ROUNDING = 1e-3
_ROWS_SKETCHED, _MOST_SYMBOLS = 256, 1000


def duplicates(columns: Mapping[str, AnyArray]) -> dict[str, str]:
    """For each column that repeats an earlier one, that one's name."""
    if len(columns) < 2 or len(next(iter(columns.values()))) < CONVINCING:
        return {}
    numeric = {name: cells for name, cells in columns.items() if cells.dtype.kind in "fiub"}
    copies = dict(_numbers_repeated(numeric)) if len(numeric) > 1 else {}
    if len(numeric) < len(columns):
        copies |= _symbols_repeated({name: cells for name, cells in columns.items() if name not in copies})
    return copies


def _numbers_repeated(columns: dict[str, AnyArray]) -> Iterator[tuple[str, str]]:
    """Only columns with about the same sketch are compared, since there may be thousands."""
    names = list(columns)
    sketches, is_original = _sketches(list(columns.values())), np.ones(len(names), bool)
    for place, name in enumerate(names):
        alike = np.flatnonzero((np.abs(sketches[:place] - sketches[place]) < 0.01).all(axis=1) & is_original[:place])
        if original := next((names[k] for k in alike if _is_linear(columns[names[k]], columns[name])), None):
            is_original[place] = False
            yield name, original


def _sketches(columns: list[AnyArray]) -> FloatArray:
    """A few numbers for each column that its origin, unit and sign do not change."""
    rows = np.array([cells[:: len(cells) // _ROWS_SKETCHED + 1] for cells in columns], np.float64)
    seen = np.isfinite(rows)
    rows[~seen] = 0.0
    rows = (rows - rows.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)) * seen
    rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    return np.abs(rows @ np.sin(np.outer(np.arange(rows.shape[1]) ** 2, [1.0, 2.0, 3.0])))


def _is_linear(first: AnyArray, second: AnyArray) -> bool:
    seen = np.isfinite(first)
    if (seen != np.isfinite(second)).any() or seen.sum() < CONVINCING:
        return False
    x, y = (own - own.mean() for own in (first[seen].astype(np.float64), second[seen].astype(np.float64)))
    changes = np.abs(np.diff(y))
    if not (x.any() and changes.any()):
        return False
    x /= np.abs(x).max()
    return bool(np.abs(y - x * (x @ y) / (x @ x)).max() <= _ROUNDING * np.median(changes[changes > 0]))


def _symbols_repeated(columns: dict[str, AnyArray]) -> dict[str, str]:
    originals, copies = dict[bytes, str](), {}
    for name, cells in columns.items():
        if 2 * len(set(cells[: 2 * _MOST_SYMBOLS].tolist())) <= min(len(cells), 2 * _MOST_SYMBOLS):
            codes = factorize(np.where(is_missing(cells), None, cells))[1]  # type: ignore[call-overload]
            if (original := originals.setdefault(codes.tobytes(), name)) != name:
                copies[name] = original
    return copies
