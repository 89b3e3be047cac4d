"""Wide tables, which have a sequence in each row and a column for each step."""

from collections.abc import Sequence

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, IntArray
from hidmark.data.cells import is_missing
from hidmark.data.names import find_name, index_of
from hidmark.errors import DataError


def span_name(first: str, last: str) -> str:
    """What the observations from `first` to `last` are called, as one column."""
    return f"{first}:{last}"


def find_span(span: str, names: Sequence[str]) -> tuple[str, str] | None:
    """The two columns that a `span_name` stands for, if there is no column of that name. They may hold colons too."""
    cuts = ((span[:place], span[place + 1 :]) for place, mark in enumerate(span) if mark == ":")
    found = (cut for cut in cuts if all(find_name(end, names) is not None for end in cut))
    return next(found, None) if ":" in span and find_name(span, names) is None else None


def columns_between(first: str, last: str, names: Sequence[str]) -> list[str]:
    start, stop = index_of(first, names), index_of(last, names)
    if start >= stop:
        raise DataError(f"The column {first!r} must stand before {last!r}.")
    return list(names[start : stop + 1])


def stacked(columns: Sequence[AnyArray]) -> tuple[AnyArray, IntArray]:
    """The cells row after row, and each row's length. Empty cells at its end are no steps."""
    is_numeric = all(cells.dtype.kind in "fiub" for cells in columns)
    table = np.stack(columns, axis=1, dtype=None if is_numeric else object)
    seen = ~is_missing(table.ravel()).reshape(table.shape)
    lengths = np.where(seen.any(axis=1), len(columns) - seen[:, ::-1].argmax(axis=1), 1)
    return table[_steps(lengths, len(columns))], lengths


def widened(columns: dict[str, AnyArray], lengths: IntArray, names: Sequence[str]) -> dict[str, AnyArray]:
    """A value for each step as a row for each sequence: `state` becomes `state_a15`, `state_a16` and so on."""
    steps = _steps(lengths, len(names))
    wide: dict[str, AnyArray] = {}
    for name, cells in columns.items():
        is_float = cells.dtype.kind == "f"
        table = (
            np.empty(steps.shape, cells.dtype) if steps.all() else np.full(steps.shape, np.nan if is_float else None)
        )
        table[steps] = cells
        wide |= {f"{name}_{step}": own for step, own in zip(names, table.T.copy())}
    return wide


def _steps(lengths: IntArray, width: int) -> BoolArray:
    return np.arange(width) < lengths[:, None]
