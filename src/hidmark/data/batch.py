"""Observations: one sequence or a ragged batch, from lists, arrays or data frames."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.cells import is_missing, read_numbers
from hidmark.data.names import find_name, index_of
from hidmark.data.times import as_times
from hidmark.errors import DataError
from hidmark.runtime.pages import Pages

# Kernels read these in place; any other numbers are converted to float64.
_NATIVE = frozenset(map(np.dtype, ["float64", "float32", "int64", "int32", "int8", "uint8"]))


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
    """

    names: tuple[str, ...] | None
    ids: list[Any] | None = None
    rows: IntArray | None = None
    by: str | None = None
    time: str | None = None
    #: Whether the caller gave a bare sequence, which gets results for one.
    single = False
    #: Whether the sequences were flat, with no axis for columns. Fitted parameters then have none either.
    flat = False
    #: For a frame that was read from a file: the number by which messages call each of its rows.
    row_numbers: Callable[[int], int] | None = None

    def __init__(self, sequences: Iterable[Any], weights: Any = None) -> None:
        if isinstance(sequences, str) or _is_frame(sequences):
            raise DataError("Batch takes a list of sequences. To split one data frame, use Batch.from_frame.")
        sequences = list(sequences)
        parts = [_read(sequence) for sequence in sequences]
        if not parts:
            raise DataError("The batch has no sequences.")
        lengths = _checked_lengths([_n_rows(values) for values, _ in parts])
        self._set(*_join(parts), lengths, weights)
        self.flat = _is_flat(sequences[0])

    def _set(self, values: Any, names: tuple[str, ...] | None, lengths: IntArray, weights: Any = None) -> Self:
        # Either one (T, D) array, or a list of columns whose types may differ.
        self._values: AnyArray | list[AnyArray] = values
        self.names, self.lengths, self.n_rows = names, lengths, _n_rows(values)
        self.weights = None if weights is None else _checked_weights(weights, len(lengths))
        return self

    @classmethod
    def of(cls, data: Any) -> "Batch":
        """`data` itself if it is a Batch, and otherwise a batch of that one sequence."""
        if isinstance(data, Batch):
            return data
        values, names = _read(data)
        if _n_rows(values) == 0:
            raise DataError("The sequence is empty.")
        batch = cls.__new__(cls)._set(values, names, np.array([_n_rows(values)]))
        batch.single, batch.flat = True, _is_flat(data)
        return batch

    @classmethod
    def from_lengths(cls, data: Any, lengths: Any, weights: Any = None) -> Self:
        """Cut `data` into consecutive sequences of these lengths, without copying it."""
        values, names = _read(data)
        lengths = _checked_lengths(lengths)
        if lengths.sum() != _n_rows(values):
            raise DataError(f"lengths sum to {lengths.sum()}, but the data has {_n_rows(values)} rows.")
        batch = cls.__new__(cls)._set(values, names, lengths, weights)
        batch.flat = _is_flat(data)
        return batch

    @classmethod
    def from_frame(cls, frame: Any, by: str | None = None, time: str | None = None, weights: Any = None) -> Self:
        """One sequence for each value of the column `by`, in order of first appearance, sorted by the column `time`.

        Those two columns are not observations. `rows` maps results back to the frame's order.
        """
        whole = Batch.of(frame)
        if whole.names is None:
            raise DataError("from_frame needs a data frame, or a dict of columns.")
        keys = {name: whole.index_of(name) for name in (by, time) if name is not None}
        kept = [index for index in range(whole.n_columns) if index not in keys.values()]
        if not kept:
            raise DataError("There are no columns besides the id and time columns.")
        if not keys:
            batch = cls.__new__(cls)._set(whole._values, whole.names, whole.lengths, weights)
            batch.row_numbers = whole.row_numbers
            return batch
        ids, codes = (None, np.zeros(whole.n_rows, np.int64)) if by is None else _factorize(whole._key(keys[by]))
        order = np.argsort(codes, kind="stable") if time is None else whole._time_order(keys[time], codes)
        batch = cls.__new__(cls)
        in_order = bool((order[1:] > order[:-1]).all())
        columns = [whole.column(index) if in_order else whole.column(index)[order] for index in kept]
        batch._set(columns, tuple(whole.names[index] for index in kept), np.bincount(codes), weights)
        batch.ids, batch.rows, batch.by, batch.time = ids, None if in_order else order, by, time
        batch.row_numbers = whole.row_numbers
        return batch

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """The sequences of all the batches, in order."""
        first, whole = batches[0], Batch.__new__(Batch)
        weighted = any(batch.weights is not None for batch in batches)
        weights = (
            np.concatenate([np.ones(len(b)) if b.weights is None else b.weights for b in batches]) if weighted else None
        )
        values, names = _join([(batch._values, batch.names) for batch in batches])
        whole._set(values, names, np.concatenate([batch.lengths for batch in batches]), weights)
        whole.by, whole.time = first.by, first.time
        whole.ids = first.ids and [name for batch in batches for name in batch.ids or [None] * len(batch)]
        if any(batch.rows is not None for batch in batches):
            firsts = np.cumsum([0, *(batch.n_rows for batch in batches)])
            whole.rows = np.concatenate(
                [k + (np.arange(b.n_rows) if b.rows is None else b.rows) for k, b in zip(firsts, batches)]
            )
        return whole

    def _key(self, index: int) -> AnyArray:
        column = self.column(index)
        missing = is_missing(column)
        if missing.any():
            raise DataError(
                f"{self.locate(int(missing.argmax()), index)} is empty, but each row needs its id and time."
            )
        return column

    def check_single_id(self, by: str) -> None:
        """Refuse a table of several sequences that is about to be read as one."""
        if self.single and find_name(by, self.names or ()) is not None:
            ids = self.column(self.index_of(by))
            if (ids != ids[0]).any():
                raise DataError(f"The frame has several values of {by!r}. Split it first: model.batch(frame).")

    def _time_order(self, index: int, codes: IntArray) -> IntArray:
        times = as_times(self._key(index), lambda row: self.locate(row, index))
        order = np.lexsort((times, codes))
        repeated = (times[order][1:] == times[order][:-1]) & (codes[order][1:] == codes[order][:-1])
        if repeated.any():
            row = int(order[repeated.argmax() + 1])
            raise DataError(
                f"{self.locate(row, index)} repeats the time {self.column(index)[row]} within one sequence. "
                "If the table holds several sequences, name their id column (by=, or --by)."
            )
        return order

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
        return self.with_values([self.column(index) for index in indices], names)

    def with_values(self, values: AnyArray | list[AnyArray], names: tuple[str, ...] | None = None) -> Self:
        """The same sequences, with other columns: a (T, D) array, or a list of (T,) arrays."""
        return copy.copy(self)._set(values, names, self.lengths, self.weights)

    def windows(self, starts: IntArray, lengths: IntArray) -> "Batch":
        """A batch of the stretches that begin at the rows `starts`. Each lies within one sequence."""
        rows: Any = slice(starts[0], starts[0] + lengths[0])
        if len(starts) > 1:
            rows = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        owners = np.searchsorted(self.offsets, starts, side="right") - 1
        arrays = self._values if isinstance(self._values, list) else [self._values]
        cut = [array[rows] if len(starts) == 1 else Pages(array).take(array, rows) for array in arrays]
        values = cut if isinstance(self._values, list) else cut[0]
        batch = Batch.__new__(Batch)
        batch._set(values, self.names, lengths, None if self.weights is None else self.weights[owners])
        batch.ids = self.ids and [self.ids[owner] for owner in owners]
        batch.by, batch.time, batch.flat = self.by, self.time, self.flat
        return batch

    def joined(self) -> "Batch":
        """All the rows as one bare sequence."""
        batch = Batch.__new__(Batch)._set(self._values, self.names, np.array([self.n_rows]))
        batch.single = True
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


def _factorize(column: AnyArray) -> tuple[list[Any], IntArray]:
    """The distinct values in order of first appearance, and each row's place among them."""
    cells = column.tolist()
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int64, len(cells))


def _is_frame(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] in {"pandas", "polars", "pyarrow", "narwhals", "modin"}


def _is_flat(data: Any) -> bool:
    if isinstance(data, Batch):
        return data.flat
    if isinstance(data, list | tuple):
        return not data or np.ndim(data[0]) == 0
    return len(getattr(data, "shape", ())) == 1


def _n_rows(values: AnyArray | list[AnyArray]) -> int:
    return len(values[0] if isinstance(values, list) else values)


def _read(data: Any) -> tuple[Any, tuple[str, ...] | None]:
    """One sequence's values (see `Batch._set`) and column names."""
    if type(data) is np.ndarray:
        return _as_table(data), None
    if isinstance(data, Batch):
        if len(data) > 1:
            raise DataError("One sequence is needed here, not a Batch of several.")
        return data._values, data.names
    if isinstance(data, Mapping):
        columns = [_as_table(_as_array(column)) for column in data.values()]
        if not columns or any(column.shape != (len(columns[0]), 1) for column in columns):
            raise DataError("A dict of columns needs flat columns of equal length.")
        return [column[:, 0] for column in columns], tuple(map(str, data))
    return _read_frame(data) if _is_frame(data) else (_as_table(_as_array(data)), None)


def _read_frame(data: Any) -> tuple[Any, tuple[str, ...] | None]:
    import narwhals

    try:
        frame = narwhals.from_native(data, allow_series=True, pass_through=True)
    except narwhals.exceptions.DuplicateError:
        raise DataError("Two of the frame's columns have the same name. Rename one.") from None
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, narwhals.Series):
        return [frame.to_numpy()], None
    if not isinstance(frame, narwhals.DataFrame):
        return _as_table(np.asarray(data)), None
    if not frame.columns:
        raise DataError("The frame has no columns.")
    return [column.to_numpy() for column in frame.iter_columns()], tuple(map(str, frame.columns))


def _as_array(data: Any) -> AnyArray:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan if data.dtype.kind in "fiub" else None, data.data)  # type: ignore[arg-type]
    if _is_frame(data) and not hasattr(data, "columns"):
        return _read_frame(data)[0][0]
    if hasattr(data, "__array__"):
        return np.asarray(data)
    if not isinstance(data, Iterable):
        raise DataError(f"A sequence is a list, an array or a data frame, not {data!r}.")
    cells = data if isinstance(data, list) else list(data)
    if not (cells and isinstance(cells[0], str)):
        try:
            array = np.array(cells)
        except ValueError:
            return np.fromiter(cells, object, len(cells))
        if array.dtype.kind not in "US":
            return array
    # As text, a NaN among words would become the word "nan".
    return np.array(cells, dtype=object)


def _as_table(array: AnyArray) -> AnyArray:
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise DataError(
            f"A sequence has shape (steps,) or (steps, columns), not {array.shape}. "
            "For several sequences, use hm.Batch([first, second, ...])."
        )
    return array[:, None] if array.ndim == 1 else array


def _join(parts: list[tuple[Any, tuple[str, ...] | None]]) -> tuple[Any, tuple[str, ...] | None]:
    first, names = parts[0]
    if all(isinstance(values, np.ndarray) and values.dtype == first.dtype for values, _ in parts):
        try:
            return np.concatenate([values for values, _ in parts]), None
        except ValueError:
            pass
    tables = [values if isinstance(values, list) else list(values.T) for values, _ in parts]
    for index, (_, own) in enumerate(parts):
        if len(tables[index]) != len(tables[0]) or (names and own and set(own) != set(names)):
            theirs, firsts = own or len(tables[index]), names or len(tables[0])
            raise DataError(f"The columns of sequence {index} ({theirs}) differ from those of sequence 0 ({firsts}).")
        if names and own:
            tables[index] = [tables[index][own.index(name)] for name in names]
    return [_concatenate(columns) for columns in zip(*tables)], names


def _concatenate(columns: Sequence[AnyArray]) -> AnyArray:
    kinds = {column.dtype.kind for column in columns}
    return np.concatenate(columns, dtype=None if len(kinds) == 1 or kinds <= set("fiub") else object)


def _checked_lengths(lengths: Any) -> IntArray:
    array = np.asarray(lengths)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iuf" or (array % 1).any():
        raise DataError("lengths must be a non-empty list of whole numbers.")
    if array.min() < 1:
        raise DataError(f"Sequence {array.argmin()} is empty (length {array.min()}). Leave it out.")
    return array.astype(np.int64)


def _checked_weights(weights: Any, count: int) -> FloatArray:
    array = np.array(weights, dtype=np.float64)
    if array.shape != (count,) or not (np.isfinite(array) & (array >= 0)).all():
        raise DataError(f"weights must be {count} finite, non-negative numbers: one for each sequence.")
    return array
