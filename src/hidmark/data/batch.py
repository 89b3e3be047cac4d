"""Observations: one sequence or a ragged batch, from lists, arrays or data frames."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.cells import is_missing, read_numbers, refuse_empty_keys
from hidmark.data.frames import Columns, Values, count_rows, index_levels, is_frame, join_columns, read_columns
from hidmark.data.joined import joined_column, joined_parts
from hidmark.data.names import if_present, index_of
from hidmark.data.offsets import zone_behind
from hidmark.data.times import as_times, plain_times
from hidmark.data.wide import columns_between, span_name, stacked
from hidmark.data.zones import is_zone
from hidmark.errors import DataError, argument
from hidmark.runtime.pages import Pages

# Kernels read these in place; any other numbers are converted to float64.
_NATIVE = frozenset(map(np.dtype, ["float64", "float32", "int64", "int32", "int8", "uint8"]))
#: With more repeated times than this share of the rows, an id column is wanting.
MOST_REPEATS = 0.05


class Batch:
    """Several sequences, which may differ in length.

    Parameters
    ----------
    sequences : lists, arrays or data frames, each with time along its first axis
    weights : how much each sequence counts in fitting

    Attributes
    ----------
    lengths : (sequences,) array
    names : the columns' names, or None if they have none
    ids : each sequence's value of the `by` column, or None
    rows : for `from_frame`, where each row stood in the frame; None if the order is the same
    times : each row's time, as numbers or datetime64; None if there is no `time` column
    index : the pandas index of the rows, in the frame's own order; None if they had none
    name : the name of a series. Its column is still matched by position, so `names` is None.
    categorical : the positions of the columns whose declared type is categorical
    """

    names: tuple[str, ...] | None
    index: Any
    name: str | None
    categorical: frozenset[int]
    #: The time zone that the dates had, before they were put in UTC: empty if none, and None if that is not known.
    zone: str | None
    ids: list[Any] | None = None
    rows: IntArray | None = None
    by: str | None = None
    time: str | None = None
    times: AnyArray | None = None
    #: Why `times` gives only the rows' order and not their gaps, if so.
    time_fault: str | None = None
    #: If its columns' roles were guessed: how, in plain sentences.
    choices: tuple[str, ...] | None = None
    #: For `from_wide`: the column of each step.
    wide: tuple[str, ...] | None = None
    #: Whether the caller gave a bare sequence, which gets results for one.
    single = False
    #: For a result's batch: whether the result's arrays are in the frame's order, and not in this one.
    in_frame_order = False
    #: Whether the sequences were flat, with no axis for columns. Fitted parameters then have none either.
    flat = False
    #: For a frame that was read from a file: the number by which messages call each of its rows.
    row_numbers: Callable[[int], int | str] | None = None
    #: For such a frame: a row's time as the file spells it.
    time_cells: Callable[[int], str] | None = None

    def __init__(self, sequences: Iterable[object], weights: ArrayLike | None = None) -> None:
        if isinstance(sequences, str) or is_frame(sequences):
            raise DataError("Batch takes a list of sequences. To split one data frame, use Batch.from_frame.")
        sequences = list(sequences)
        parts = [_read(sequence) for sequence in sequences]
        if not parts:
            raise DataError("The batch has no sequences.")
        lengths = _checked_lengths([count_rows(part.values) for part in parts])
        self._set(join_columns(parts), lengths, weights)
        self.flat = _is_flat(sequences[0])

    def _set(self, columns: Columns, lengths: IntArray, weights: ArrayLike | None = None) -> Self:
        self._values, self.names, self.index, self.name, self.categorical, self.zone = columns
        self.lengths, self.n_rows = lengths, count_rows(columns.values)
        self.weights = None if weights is None else _checked_weights(weights, len(lengths))
        return self

    @property
    def _columns(self) -> Columns:
        return Columns(self._values, self.names, self.index, self.name, self.categorical, self.zone)

    def _index_at(self, rows: slice | IntArray) -> Any:
        """The index of these rows of the batch, in the batch's order."""
        return None if self.index is None else self.index[rows if self.rows is None else self.rows[rows]]

    @classmethod
    def of(cls, data: object) -> "Batch":
        """`data` itself if it is a Batch, and otherwise a batch of that one sequence."""
        if isinstance(data, Batch):
            return data
        columns = _read(data)
        if count_rows(columns.values) == 0:
            raise DataError("The sequence is empty.")
        batch = cls.__new__(cls)._set(columns, np.array([count_rows(columns.values)]))
        batch.single, batch.flat = True, _is_flat(data)
        return batch

    @classmethod
    def from_lengths(cls, data: object, lengths: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """Cut `data` into consecutive sequences of these lengths, without copying it."""
        columns = _read(data)
        lengths = _checked_lengths(lengths)
        if lengths.sum() != count_rows(columns.values):
            raise DataError(f"lengths sum to {lengths.sum()}, but the data has {count_rows(columns.values)} rows.")
        batch = cls.__new__(cls)._set(columns, lengths, weights)
        batch.flat = _is_flat(data)
        return batch

    @classmethod
    def from_frame(
        cls,
        frame: object,
        by: str | None = None,
        time: str | None = None,
        weights: ArrayLike | None = None,
        *,
        repeats: bool = False,
    ) -> Self:
        """One sequence for each value of the column `by`, in order of first appearance, sorted by the column `time`.

        Those two are not observations, and may be levels of a pandas index. `rows` maps results to the frame's order.
        Unless `repeats`, only a few rows may repeat a time.
        """
        whole = Batch.of(frame).with_index([by, time])
        if whole.names is None:
            raise DataError("from_frame needs a data frame, or a dict of columns.")
        keys = {name: whole.index_of(name) for name in (by, time) if name is not None}
        kept = [index for index in range(whole.n_columns) if index not in keys.values()]
        if not kept:
            raise DataError("There are no columns besides the id and time columns.")
        if not keys:
            batch = cls.__new__(cls)._set(whole._columns, whole.lengths, weights)
            batch.row_numbers = whole.row_numbers
            return batch
        ids, codes = (None, np.zeros(whole.n_rows, np.int64)) if by is None else factorize(whole._key(keys[by]))
        codes = codes.astype(np.min_scalar_type(len(ids or ())))  # narrow numbers sort in linear time
        batch, order = cls.__new__(cls), np.argsort(codes, kind="stable")
        if time is not None:
            times, batch.time_fault = whole.read_times(keys[time])
            order = whole._time_order(keys[time], times, codes, order, repeats)
            batch.times = times[order]
        in_order = bool((order[1:] > order[:-1]).all())
        values = [whole.column(index) if in_order else whole.column(index)[order] for index in kept]
        batch._set(whole.take_columns(kept)._columns._replace(values=values), np.bincount(codes), weights)
        batch.ids, batch.rows, batch.by, batch.time = ids, None if in_order else order, by, time
        batch.zone = whole.zone_in(keys[time]) if time else None
        batch.row_numbers = whole.row_numbers
        return batch

    @classmethod
    def from_wide(cls, frame: object, first: str, last: str, by: str | None = None, beside: Sequence[str] = ()) -> Self:
        """A sequence from each row: its cells from the column `first` to `last`, up to the last that is not empty.

        They make one column, named "first:last". `by` names the rows' ids, and `beside` columns to repeat at each step.
        """
        whole = Batch.of(frame).with_index([by])
        steps = whole.select(columns_between(first, last, whole.names or ()))
        cells, lengths = stacked(list(map(steps.column, range(steps.n_columns))))
        names, repeated = steps.names or (), [whole.column(whole.index_of(name)).repeat(lengths) for name in beside]
        name, declared = span_name(names[0], names[-1]), frozenset([0] if steps.categorical else [])
        columns = Columns([cells, *repeated], (name, *beside) if beside else None, None, name, declared)
        batch, ends, number = cls.__new__(cls)._set(columns, lengths), lengths.cumsum(), whole.row_numbers or int
        batch.wide, batch.by = names, by
        batch.ids = None if by is None else whole._key(whole.index_of(by)).tolist()
        batch.row_numbers = partial(_place_in_wide, ends, names, number)
        return batch

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """The sequences of all the batches, in order."""
        first, whole = batches[0], Batch.__new__(Batch)
        weights = None
        if any(batch.weights is not None for batch in batches):
            weights = np.concatenate([np.ones(len(own)) if own.weights is None else own.weights for own in batches])
        columns = join_columns([batch._columns for batch in batches])
        whole._set(columns, np.concatenate([batch.lengths for batch in batches]), weights)
        whole.by, whole.time, whole.choices, whole.wide = first.by, first.time, first.choices, first.wide
        whole.time_fault = next((batch.time_fault for batch in batches if batch.time_fault), None)
        if all(
            batch.times is not None and batch.times.dtype.kind == np.asarray(first.times).dtype.kind
            for batch in batches
        ):
            whole.times = np.concatenate([np.asarray(batch.times) for batch in batches])
        whole.ids = first.ids and [name for batch in batches for name in batch.ids or [None] * len(batch)]
        if any(batch.rows is not None for batch in batches):
            firsts = np.cumsum([0, *(batch.n_rows for batch in batches)])
            whole.rows = np.concatenate(
                [k + (np.arange(b.n_rows) if b.rows is None else b.rows) for k, b in zip(firsts, batches)]
            )
        return whole

    def _key(self, index: int) -> AnyArray:
        refuse_empty_keys(is_missing(self.column(index)), partial(self.locate, column=index))
        return self.column(index)

    def read_times(self, index: int) -> tuple[AnyArray, str | None]:
        """A column as float64 or datetime64 times. If only their order can be told: their ranks, and why."""
        column, locate = self._key(index), lambda row: self.locate(row, index)
        try:
            return plain_times(as_times(column, locate, elapsed=True)), self.time_fault
        except DataError as error:
            return plain_times(as_times(column, locate)), str(error)

    def zone_in(self, index: int) -> str:
        """That of a column of times, from its type or its offsets."""
        return self.zone or zone_behind(self.column(index).__getitem__, self.n_rows)

    def _time_order(self, index: int, times: AnyArray, codes: IntArray, by_id: IntArray, repeats: bool) -> IntArray:
        """Rows of one time keep their order, or the reverse if the table runs from new to old."""
        ordered, within = times[by_id], np.diff(codes[by_id]) == 0
        order, n_backward = by_id, np.count_nonzero((ordered[1:] < ordered[:-1]) & within)
        if n_backward:
            order = by_id[::-1] if n_backward > np.count_nonzero((ordered[1:] > ordered[:-1]) & within) else by_id
            ordered = times[order := order[np.lexsort((times[order], codes[order]))]]
        repeated = (ordered[1:] == ordered[:-1]) & within
        if not repeats and repeated.sum() > MOST_REPEATS * len(times):
            row = int(order[repeated.argmax() + 1])
            cell = self.column(index)[row] if self.time_cells is None else self.time_cells(row)
            spelled = np.datetime_as_string(cell, "auto") if isinstance(cell, np.datetime64) else cell
            raise DataError(
                f"{self.locate(row, index)} repeats the time {spelled} within one sequence, and {repeated.sum():,} "
                f"rows do so. If the table holds several sequences, name their id column with {argument('by')}."
            )
        return order

    def gaps(self) -> FloatArray:
        """The time since the row before, in days for dates; 0 at each sequence's first row."""
        if self.times is None or self.time_fault:
            raise DataError(self.time_fault or "The model needs each row's time, and the data has no time column.")
        gaps = np.diff(self.times, prepend=self.times[:1])
        gaps = gaps / np.timedelta64(1, "D") if gaps.dtype.kind == "m" else gaps
        gaps[self.offsets[:-1]] = 0.0
        return gaps

    def as_given(self, values: AnyArray) -> AnyArray:
        """A value for each row, put in the frame's order if results are to be in that."""
        return values[np.argsort(self.rows)] if self.in_frame_order and self.rows is not None else values

    def as_sorted(self, values: AnyArray) -> AnyArray:
        """The inverse of `as_given`."""
        return values[self.rows] if self.in_frame_order and self.rows is not None else values

    def cut_at(self, rows: IntArray) -> Self:
        """The same rows, with a sequence also beginning at each of these."""
        batch = copy.copy(self)
        batch.offsets = np.union1d(self.offsets, rows)
        batch.lengths, batch.weights = np.diff(batch.offsets), None
        batch.ids = self.ids and [self.ids[k] for k in np.searchsorted(self.offsets, batch.offsets[:-1], "right") - 1]
        return batch

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> "Batch":
        """Sequence `index` on its own. Any method takes it as one bare sequence."""
        index = range(len(self))[index]
        batch = self.windows(self.offsets[index : index + 1], self.lengths[index : index + 1])
        batch.single = True
        return batch

    def __iter__(self) -> Iterator["Batch"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Batch({len(self)} sequences, {self.n_rows} rows, columns={self.names or self.n_columns})"

    @cached_property
    def offsets(self) -> IntArray:
        """Sequence i has the rows from offsets[i] up to offsets[i + 1]."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @property
    def n_columns(self) -> int:
        return len(self._values) if isinstance(self._values, list) else self._values.shape[1]

    @property
    def named_zone(self) -> str:
        """Empty if the times have no zone, or only a fixed offset."""
        return self.zone if self.zone and self.zone != "UTC" and is_zone(self.zone) else ""

    def column(self, index: int) -> AnyArray:
        return self._values[index] if isinstance(self._values, list) else self._values[:, index]

    def index_of(self, name: str) -> int:
        return index_of(name, self.names)

    def select(self, names: Sequence[str]) -> Self:
        """The same sequences, with just these columns in this order."""
        return self.take_columns([self.index_of(name) for name in names])

    def without(self, names: Sequence[str]) -> Self:
        """The same sequences, with all but these columns."""
        dropped = {self.index_of(name) for name in names}
        if len(dropped) == self.n_columns:
            raise DataError(f"There are no columns of observations besides {', '.join(map(repr, names))}.")
        return self.take_columns([index for index in range(self.n_columns) if index not in dropped])

    def take_columns(self, indices: Sequence[int]) -> Self:
        if list(indices) == list(range(self.n_columns)):
            return self
        names = self.names and tuple(self.names[index] for index in indices)
        batch = self.with_values([self.column(index) for index in indices], names)
        batch.categorical = frozenset(place for place, index in enumerate(indices) if index in self.categorical)
        return batch

    def with_values(self, values: Values, names: tuple[str, ...] | None = None) -> Self:
        """The same sequences, with other columns: a (T, D) array, or a list of (T,) arrays. None is `categorical`."""
        columns = Columns(values, names, self.index, self.name, zone=self.zone)
        return copy.copy(self)._set(columns, self.lengths, self.weights)

    def with_index(self, wanted: Sequence[str | None] | None = None) -> Self:
        """A bare frame, with the `index_levels` that no column is named as, or just those `wanted`, as columns.

        A name that is wanted may also join several columns, as "Date+Time" does. It then takes their place.
        """
        if self.names is None or not self.single or self.rows is not None:
            return self
        lacking = [name for name in wanted or () if name and not if_present(name, self.names)]
        if wanted is not None and not lacking:
            return self
        levels = {} if self.index is None else index_levels(self.index)
        levels = {name: cells for name, cells in levels.items() if not if_present(name, self.names)}
        columns = dict(zip(self.names, map(self.column, range(self.n_columns)))) | levels
        for name in lacking:
            if parts := joined_parts(name, list(columns)):
                columns[name] = joined_column(parts, [columns.pop(part) for part in parts])
        names = [name for name in columns if name not in levels or wanted is None or if_present(name, lacking)]
        batch = self.with_values([columns[name] for name in names], tuple(names))
        declared = {self.names[place] for place in self.categorical}
        batch.categorical = frozenset(place for place, name in enumerate(names) if name in declared)
        return batch

    def windows(self, starts: IntArray, lengths: IntArray) -> "Batch":
        """A batch of the stretches that begin at the rows `starts`. Each lies within one sequence."""
        rows: slice | IntArray = slice(starts[0], starts[0] + lengths[0])
        if len(starts) > 1:
            rows = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        owners = np.searchsorted(self.offsets, starts, side="right") - 1
        arrays = self._values if isinstance(self._values, list) else [self._values]
        cut = [array[rows] if isinstance(rows, slice) else Pages(array).take(array, rows) for array in arrays]
        values = cut if isinstance(self._values, list) else cut[0]
        batch = Batch.__new__(Batch)
        columns = Columns(values, self.names, self._index_at(rows), self.name, self.categorical, self.zone)
        batch._set(columns, lengths, None if self.weights is None else self.weights[owners])
        batch.ids = self.ids and [self.ids[owner] for owner in owners]
        batch.by, batch.time, batch.flat, batch.time_fault = self.by, self.time, self.flat, self.time_fault
        batch.times, batch.choices = None if self.times is None else self.times[rows], self.choices
        return batch

    def joined(self) -> "Batch":
        """All the rows as one bare sequence."""
        columns = self._columns._replace(index=self._index_at(slice(None)))
        batch = Batch.__new__(Batch)._set(columns, np.array([self.n_rows]))
        batch.single, batch.time, batch.times = True, self.time, self.times
        return batch

    def numbers(self) -> AnyArray:
        """The observations as one C-contiguous (T, D) array of numbers, with NaN where missing."""
        if isinstance(self._values, np.ndarray) and self._values.dtype.kind in "fiub":
            return np.ascontiguousarray(self._values, None if self._values.dtype in _NATIVE else np.float64)
        if self.n_columns == 1 and self.column(0).dtype in _NATIVE:
            return np.ascontiguousarray(self.column(0))[:, None]
        values = np.empty((self.n_rows, self.n_columns))
        for index in range(self.n_columns):
            values[:, index] = self._numeric_column(index)
        return values

    def _numeric_column(self, index: int) -> AnyArray:
        column = self.column(index)
        if column.dtype.kind in "fiub":
            return column
        if column.dtype.kind not in "OUT":
            raise DataError(f"{self.locate(0, index)} is {str(column[0])!r}, but this model needs a number there.")
        return np.asarray(read_numbers(column, lambda row: self.locate(row, index), required=True))

    def locate(self, row: int, column: int | None = None) -> str:
        """Name a row, or a cell, as its owner knows it."""
        sequence = int(np.searchsorted(self.offsets, row, side="right")) - 1
        if self.ids is not None or self.rows is not None or self.row_numbers is not None:
            row = int(row if self.rows is None else self.rows[row])
            place = f"Row {row if self.row_numbers is None else self.row_numbers(row)}"
            place += f" (sequence {self.ids[sequence]!r})" if self.ids else ""
        else:
            place = f"Row {row}" if self.single else f"Sequence {sequence}, row {row - self.offsets[sequence]}"
        if column is not None and column < self.n_columns and (self.names or self.n_columns > 1):
            place += f", column {self.names[column]!r}" if self.names else f", column {column}"
        return place


def factorize(column: AnyArray) -> tuple[list[Any], IntArray]:
    """The distinct values in order of first appearance, and each row's place among them."""
    if column.dtype.kind in "iu" and len(column) > 1000 and column.min() >= 0 and column.max() < len(column):
        firsts = np.full(int(column.max()) + 1, len(column))
        np.minimum.at(firsts, column, np.arange(len(column)))
        order = np.argsort(firsts, kind="stable")
        return order[: np.count_nonzero(firsts < len(column))].tolist(), np.argsort(order)[column]
    cells = column.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def _place_in_wide(ends: IntArray, names: Sequence[str], number: Callable[[int], int | str], row: int) -> str:
    sequence = int(np.searchsorted(ends, row, side="right"))
    return f"{number(sequence)}, column {names[row - (ends[sequence - 1] if sequence else 0)]!r}"


def _is_flat(data: object) -> bool:
    if isinstance(data, Batch):
        return data.flat
    if isinstance(data, list | tuple):
        return not data or np.ndim(data[0]) == 0
    return len(getattr(data, "shape", ())) == 1 and not getattr(getattr(data, "dtype", None), "names", None)


def _read(data: object) -> Columns:
    if not isinstance(data, Batch):
        return read_columns(data)
    if len(data) > 1:
        raise DataError("One sequence is needed here, not a Batch of several.")
    return data._columns._replace(index=data._index_at(slice(None)))


def _checked_lengths(lengths: ArrayLike) -> IntArray:
    array = np.asarray(lengths)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iuf" or (array % 1).any():
        raise DataError("lengths must be a non-empty list of whole numbers.")
    if array.min() < 1:
        raise DataError(f"Sequence {array.argmin()} is empty (length {array.min()}). Leave it out.")
    return array.astype(np.int64)


def _checked_weights(weights: ArrayLike, count: int) -> FloatArray:
    array = np.array(weights, dtype=np.float64)
    if array.shape != (count,) or not (np.isfinite(array) & (array >= 0)).all():
        raise DataError(f"weights must be {count} finite, non-negative numbers: one for each sequence.")
    return array
