"""One sequence's columns, from whatever holds them: a list, an array, a dict, a series or a data frame."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.errors import DataError

#: Either one (T, D) array, or a list of (T,) columns whose types may differ.
Values: TypeAlias = AnyArray | list[AnyArray]
_FRAME_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf", "dask", "duckdb", "_duckdb"}


class Columns(NamedTuple):
    """Values, and what their holder says about them. `Batch` describes each field."""

    values: Values
    names: tuple[str, ...] | None = None
    index: Any = None  # type: ignore[assignment]
    name: str | None = None
    categorical: frozenset[int] = frozenset()
    zone: str | None = None


def count_rows(values: Values) -> int:
    return len(values[0] if isinstance(values, list) else values)


@cache
def _is_frame_class(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in _FRAME_LIBRARIES for base in kind.__mro__)


def is_frame(data: object) -> bool:
    """Whether `data` is a frame or a series of some library, or of a subclass."""
    return _is_frame_class(type(data))  # type: ignore[arg-type]


def read_columns(data: object) -> Columns:
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _read_mapping({name: data[name] for name in data.dtype.names})
    if type(data) is np.ndarray:
        return Columns(_as_table(data))
    if isinstance(data, Mapping):
        return _read_mapping(data)
    return _read_frame(data) if is_frame(data) else Columns(_as_table(_as_array(data)))


def _read_mapping(data: Mapping[object, object]) -> Columns:
    parts = [read_columns(column) for column in data.values()]
    tables = [_as_list(part.values) for part in parts]
    if not tables or any(len(table) != 1 or len(table[0]) != len(tables[0][0]) for table in tables):
        raise DataError("A dict of columns needs flat columns of equal length.")
    indexes = [part.index for part in parts if part.index is not None]
    index = indexes[0] if indexes and all(indexes[0].equals(other) for other in indexes[1:]) else None
    categorical = frozenset(place for place, part in enumerate(parts) if part.categorical)
    zone = next((part.zone for part in parts if part.zone), None)
    return Columns([table[0] for table in tables], tuple(map(str, data)), index, None, categorical, zone)


def _read_frame(data: Any) -> Columns:
    import narwhals

    try:
        frame = narwhals.from_native(_known_to_narwhals(data), allow_series=True, pass_through=True)
    except narwhals.exceptions.DuplicateError:
        raise DataError("Two of the frame's columns have the same name. Rename one.") from None
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, narwhals.Series | narwhals.DataFrame):
        declared = str(getattr(data, "dtype", "")) == "category"
        return Columns(_as_table(np.asarray(data)), categorical=frozenset([0] if declared else []))
    columns = [frame] if isinstance(frame, narwhals.Series) else list(frame.iter_columns())
    if not columns:
        raise DataError("The frame has no columns.")
    symbolic = (narwhals.Categorical, narwhals.Enum)
    categorical = frozenset(place for place, column in enumerate(columns) if isinstance(column.dtype, symbolic))
    values, index = [column.to_numpy() for column in columns], narwhals.maybe_get_index(frame)
    zone = next(filter(None, (getattr(column.dtype, "time_zone", None) for column in columns)), None)
    zone = zone or (str(own) if (own := getattr(index, "tz", None)) else None)
    if isinstance(frame, narwhals.Series):
        return Columns(values, None, index, None if frame.name in (None, "") else str(frame.name), categorical, zone)
    return Columns(values, tuple(map(str, frame.columns)), index, None, categorical, zone)


def index_levels(index: Any) -> dict[str, AnyArray]:
    """The levels of a pandas index that have names. An unnamed one of dates is called "time"."""
    levels = {}
    for place, name in enumerate(index.names):
        level = index.get_level_values(place)
        if name is not None or level.inferred_type in ("datetime64", "datetime", "date", "period"):
            levels["time" if name is None else str(name)] = _as_list(_read_frame(level.to_series()).values)[0]
    return levels


def _known_to_narwhals(data: Any) -> Any:
    """Of PyArrow's containers, Narwhals knows only tables and chunked arrays."""
    if not type(data).__module__.startswith("pyarrow"):
        return data
    import pyarrow

    if isinstance(data, pyarrow.RecordBatch | pyarrow.RecordBatchReader):
        return pyarrow.table(data)
    return pyarrow.chunked_array([data]) if isinstance(data, pyarrow.Array) else data


def _as_array(data: object) -> AnyArray:
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan if data.dtype.kind in "fiub" else None, data.data)  # type: ignore[arg-type]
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


def _as_list(values: Values) -> list[AnyArray]:
    return values if isinstance(values, list) else list(values.T)


def join_columns(parts: Sequence[Columns]) -> Columns:
    """The rows of all the parts, in order. Named columns are matched by name, in the first part's order."""
    first = parts[0]
    index = None if any(part.index is None for part in parts) else first.index.append([p.index for p in parts[1:]])
    name = first.name if first.name and all(part.name == first.name for part in parts) else None
    return Columns(_join_values(parts), first.names, index, name, first.categorical, first.zone)


def _join_values(parts: Sequence[Columns]) -> Values:
    first, names = parts[0].values, parts[0].names
    arrays: list[Any] = [part.values for part in parts]
    if isinstance(first, np.ndarray) and all(
        isinstance(part.values, np.ndarray) and part.values.dtype == first.dtype and part.names == names
        for part in parts
    ):
        try:
            return np.concatenate(arrays)
        except ValueError:
            pass  # the widths differ, which is explained below
    tables = list(map(_as_list, arrays))
    for place, own in enumerate(part.names for part in parts):
        if len(tables[place]) != len(tables[0]) or (names and own and set(own) != set(names)):
            theirs, firsts = own or len(tables[place]), names or len(tables[0])
            raise DataError(f"The columns of sequence {place} ({theirs}) differ from those of sequence 0 ({firsts}).")
        if names and own:
            tables[place] = [tables[place][own.index(name)] for name in names]
    return [_concatenate(columns) for columns in zip(*tables)]


def _concatenate(columns: Sequence[AnyArray]) -> AnyArray:
    kinds = {column.dtype.kind for column in columns}
    return np.concatenate(columns, dtype=None if len(kinds) == 1 or kinds <= set("fiub") else object)
