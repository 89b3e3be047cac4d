"""Immutable values, and the names under which they are stored."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np

T = TypeVar("T", bound=type)
stored_classes: dict[str, type] = {}
stored_kinds: dict[type, str] = {}


def storable(kind: str) -> Callable[[T], T]:
    """Register a class under the name `kind`. Its `fields()` are stored, and given back to its constructor.

    They may be numbers, text, arrays, sparse matrices, lists, dicts with text keys, and other storable objects.
    Small arrays come back as lists.
    """

    def register(cls: T) -> T:
        stored_classes[kind], stored_kinds[cls] = cls, kind
        return cls

    return register


class Value:
    """Base of the immutable dataclasses that hold arrays: equal when their fields are."""

    def set_fields(self, **fields: object) -> None:
        """Store checked fields. For `__post_init__` only."""
        self.__dict__.update(fields)

    def fields(self) -> dict[str, Any]:
        """The arguments that would build this value again."""
        return {name: getattr(self, name) for name in _argument_names(type(self))}  # type: ignore[arg-type]

    def stored_fields(self) -> dict[str, Any]:
        """`fields`, for the model file. A value that cannot be stored says why."""
        return self.fields()

    def replace(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        return type(self)(**{**self.fields(), **changes})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and type(self) is type(other) and _same(self.fields(), other.fields())

    def __repr__(self) -> str:
        shown = {name: value for name, value in self.fields().items() if value is not None}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def __hash__(self) -> int:
        return hash((type(self), *(value.shape for value in self.fields().values() if hasattr(value, "shape"))))


@cache
def _argument_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if field.init)


def _same(a: Any, b: Any) -> bool:
    if hasattr(a, "nnz"):
        return hasattr(b, "nnz") and a.shape == b.shape and (a != b).nnz == 0
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)
