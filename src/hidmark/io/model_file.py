"""The model file: versioned JSON. Loading builds registered classes from plain data, and runs no code of the file's."""

import base64
import importlib
import json
import math
import zlib
from typing import Any

import msgspec
import numpy as np

from hidmark.arrays import AnyArray
from hidmark.errors import FormatError, HMMError, ModelError
from hidmark.runtime.files import PathLike, open_text, write_text
from hidmark.values import Value, stored_classes, stored_kinds

FORMAT_VERSION = 1
#: Arrays with more numbers than this are packed as base64, which is smaller and faster but not for reading.
LARGEST_PLAIN_ARRAY = 10_000
LARGEST_ARRAY_BYTES = 1 << 32
# What building a value from plain data raises, if the data is wrong.
_INVALID = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError, zlib.error)

# Where to find the kinds outside the core, by the part of their name before the dot.
_HOMES = {
    "kalman": "hidmark.models.state_space",
    "network": "hidmark.models.network",
    "decision": "hidmark.decision",
    **{name: f"hidmark.apps.{name}" for name in ("tagging", "activity", "speech", "genes")},
}


class _PackedArray(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    shape: list[int]
    data: bytes


class _SparseMatrix(msgspec.Struct, forbid_unknown_fields=True):
    shape: tuple[int, int]
    rows: Any
    columns: Any
    values: Any


def to_plain(value: Any) -> Any:
    """`value` as JSON's types."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"kind": "number", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return _plain_array(value)
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        items = {key: to_plain(item) for key, item in value.items()}
        return {"kind": "mapping", "items": items} if "kind" in value else items
    if hasattr(value, "tocoo"):
        matrix = value.tocoo()
        parts = {"shape": matrix.shape, "rows": matrix.row, "columns": matrix.col, "values": matrix.data}
        return {"kind": "sparse", **to_plain(parts)}
    if type(value) not in stored_kinds:
        raise ModelError(f"A {type(value).__name__} cannot be saved. Register your own classes with hm.storable.")
    given = value.stored_fields() if isinstance(value, Value) else value.fields()
    fields = {name: to_plain(field) for name, field in given.items() if field is not None}
    return {"kind": stored_kinds[type(value)], **fields}


def _plain_array(array: AnyArray) -> object:
    if array.dtype.kind not in "fiub":
        return to_plain(array.tolist())
    if 0 < array.size <= LARGEST_PLAIN_ARRAY and np.isfinite(array).all():
        return array.tolist()
    packed = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
    return {"kind": "array", "dtype": array.dtype.str, "shape": list(array.shape), "data": packed}


def from_plain(value: object) -> Any:
    """The inverse of `to_plain`."""
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    kind = value.get("kind")
    items = value["items"] if kind == "mapping" else {name: item for name, item in value.items() if name != "kind"}
    fields = {name: from_plain(item) for name, item in items.items()}
    if kind in (None, "mapping"):
        return fields
    if kind == "number":
        return float(fields["value"])
    if kind == "array":
        return _unpack(msgspec.convert(fields, _PackedArray))
    if kind == "sparse":
        from scipy.sparse import coo_array

        matrix = msgspec.convert(fields, _SparseMatrix)
        # Stored matrices hold probabilities, in nearly every row. A few bytes must not claim hours or all of memory.
        if max(matrix.shape) > max(100 * np.size(matrix.values), LARGEST_PLAIN_ARRAY):
            raise FormatError(f"a sparse matrix of shape {matrix.shape} has too few entries.")
        return coo_array((matrix.values, (matrix.rows, matrix.columns)), shape=matrix.shape)
    return _class_of(str(kind))(**fields)


def _unpack(packed: _PackedArray) -> AnyArray:
    dtype = np.dtype(packed.dtype)
    size = math.prod(packed.shape) * dtype.itemsize
    if dtype.kind not in "fiub" or not 0 <= size <= LARGEST_ARRAY_BYTES:
        raise FormatError(f"a packed array must hold numbers, in at most {LARGEST_ARRAY_BYTES >> 30} GiB.")
    stream = zlib.decompressobj()
    data = stream.decompress(packed.data, size + 1)
    if len(data) != size or not stream.eof:
        raise FormatError(f"a packed array does not have the shape {packed.shape} that it states.")
    return np.frombuffer(data, dtype).reshape(packed.shape).astype(dtype.newbyteorder("="))


def _class_of(kind: str) -> type:
    if kind not in stored_classes:
        importlib.import_module(_HOMES.get(kind.partition(".")[0], "hidmark.api"))
    if kind not in stored_classes:
        raise FormatError(f"the kind {kind!r} is unknown. If it is your own class, import it first.")
    return stored_classes[kind]


def _lay_out(value: object, indent: str = "") -> str:
    """JSON with each row of numbers on a line of its own."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [
            f"{inner}{json.dumps(key, ensure_ascii=False)}: {_lay_out(item, inner)}" for key, item in value.items()
        ]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + _lay_out(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def save(model: object, path: PathLike) -> None:
    """Write any of hidmark's models. An existing file is replaced whole, or not at all."""
    if type(model) not in stored_kinds:
        raise ModelError(f"A {type(model).__name__} cannot be saved. Register your own classes with hm.storable.")
    plain = to_plain(model)
    text = _lay_out({"format": "hidmark", "version": FORMAT_VERSION, **plain})
    try:
        text.encode()
        from_plain(plain)
    except _INVALID as error:
        raise ModelError(f"This model cannot be saved, since it could not be loaded again: {error}") from None
    with write_text(path) as stream:
        stream.write(text + "\n")


def load(path: PathLike, expected: type | None = None) -> Any:
    """Read a model file of any kind, or only one that holds the `expected` class."""
    with open_text(path) as stream:
        text = stream.read()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not a hidmark model: it is not whole, valid JSON ({error}).") from None
    if not isinstance(document, dict) or document.pop("format", None) != "hidmark" or "kind" not in document:
        raise FormatError(f'{path} is not a hidmark model: it needs "format": "hidmark", a "version" and a "kind".')
    version = document.pop("version", None)
    if version != FORMAT_VERSION:
        raise FormatError(f"{path} has format version {version!r}; this hidmark reads up to {FORMAT_VERSION}.")
    try:
        model = from_plain(document)
    except HMMError as error:
        raise FormatError(f"{path} is not a valid model: {error}") from None
    except _INVALID as error:
        raise FormatError(f"{path} is not a valid model: {error}.") from None
    if type(model) not in stored_kinds or (expected is not None and not isinstance(model, expected)):
        wanted = f"a model of kind {stored_kinds[expected]!r}" if expected in stored_kinds else "another kind of model"
        raise FormatError(f"{path} holds a {document['kind']!r}, but this needs {wanted}.")
    return model
