"""A data frame as a table, so that its columns get the roles that a file's would."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Protocol

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch, factorize
from hidmark.data.cells import is_missing, is_missing_cell, read_numbers
from hidmark.data.joined import joined_name, joined_parts
from hidmark.data.times import as_times, looks_like_time
from hidmark.errors import argument
from hidmark.io.tables.reading import EITHER, NUMBERS


class Tabular(Protocol):
    """What giving roles to columns asks of a table. `Table` describes each member."""

    @property
    def names(self) -> list[str]: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def partitions(self) -> Collection[str]: ...

    @property
    def aside(self) -> Collection[str]: ...

    @property
    def span(self) -> str | None: ...

    def option(self, name: str, value: object = None) -> str: ...

    def name(self, name: str) -> str: ...

    def is_nested(self, name: str) -> bool: ...

    def holds_dates(self, name: str) -> bool: ...

    def has_blanks(self, name: str) -> bool: ...

    def n_distinct(self, *names: str) -> int: ...

    def row_number(self, row: int) -> int | str: ...

    def cell(self, row: int, name: str) -> str: ...

    def column(self, name: str, reading: str = EITHER) -> AnyArray: ...

    def times(self, name: str) -> AnyArray: ...

    def batch(
        self, readings: Mapping[str, str], by: str | None = None, time: str | None = None, repeats: bool = False
    ) -> Batch: ...


class FrameTable:
    """Its cells stay as they are typed. The levels of a pandas index that are dates, or named, count as columns."""

    partitions: Collection[str] = ()
    aside: Collection[str] = ()
    span = None
    option = staticmethod(argument)

    def __init__(self, frame: Batch) -> None:
        self._frame, self._columns = frame.with_index(), dict[str, AnyArray]()
        self.names, self.n_rows = list(self._frame.names or ()), frame.n_rows
        #: They may be the id or the time, but are not observed.
        self.index_levels = self.names[frame.n_columns :]

    def _cells(self, name: str) -> AnyArray:
        if name not in self._columns:
            frame = self._frame.with_index([name])
            self._columns[name] = frame.column(frame.index_of(name))
        return self._columns[name]

    def _first(self, name: str) -> object:
        return next((cell for cell in self._cells(name) if not is_missing_cell(cell)), None)

    def _locate(self, name: str, row: int) -> str:
        return f"{self._frame.locate(row)}, column {self.name(name)!r}"

    def _is_categorical(self, name: str) -> bool:
        return self._frame.index_of(name) in self._frame.categorical

    def name(self, name: str) -> str:
        return joined_name(joined_parts(name, self.names)) or self.names[self._frame.index_of(name)]

    def is_nested(self, name: str) -> bool:
        return self._cells(name).dtype.kind == "O" and isinstance(self._first(name), list | dict | np.ndarray | bytes)

    def holds_dates(self, name: str) -> bool:
        kind = self._cells(name).dtype.kind
        return kind in "Mm" or (kind in "OUT" and looks_like_time(str(self._first(name))))

    def has_blanks(self, name: str) -> bool:
        return bool(is_missing(self._cells(name)).any())

    def n_distinct(self, *names: str) -> int:
        codes = np.zeros(self.n_rows, np.int64)
        for cells in map(self._cells, names):
            own = factorize(cells)[1] if cells.dtype.kind == "O" else np.unique(cells, return_inverse=True)[1]
            codes = np.unique(codes * self.n_rows + own, return_inverse=True)[1] if codes.any() else own
        return int(codes.max()) + 1

    def row_number(self, row: int) -> int:
        return row

    def cell(self, row: int, name: str) -> str:
        return str(self._cells(name)[row])

    def column(self, name: str, reading: str = EITHER) -> AnyArray:
        cells = self._cells(name)
        if cells.dtype.kind not in "OUST":
            return cells
        if reading in (NUMBERS, EITHER) and not self._is_categorical(name):
            numbers = read_numbers(cells, partial(self._locate, name), required=reading == NUMBERS)
            if numbers is not None:
                return numbers
        return np.where(is_missing(cells), None, cells.astype(object))  # type: ignore[call-overload]

    def times(self, name: str) -> AnyArray:
        return as_times(self._cells(name), partial(self._locate, name))

    def batch(
        self, readings: Mapping[str, str], by: str | None = None, time: str | None = None, repeats: bool = False
    ) -> Batch:
        columns = [self.column(name, own) if own == NUMBERS else self._cells(name) for name, own in readings.items()]
        keys = list(filter(None, (by, time)))
        own = self._frame.with_values([*columns, *map(self._cells, keys)], tuple(map(self.name, [*readings, *keys])))
        own.categorical = frozenset(place for place, name in enumerate(readings) if self._is_categorical(name))
        return Batch.from_frame(own, by, time, repeats=repeats) if keys else own
