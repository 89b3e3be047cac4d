"""Array types, and the checks that turn a caller's parameters into read-only arrays."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hidmark.errors import ModelError

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]
#: What `np.random.default_rng` takes.
Seed: TypeAlias = "int | Sequence[int] | np.random.Generator | np.random.SeedSequence | None"

#: How far from 1 a typed-in distribution may sum; it is then rescaled.
SUM_TOLERANCE = 1e-5


def read_only(array: AnyArray) -> AnyArray:
    array.setflags(False)  # type: ignore[call-arg]
    return array


def require(holds: BoolArray, name: str, array: AnyArray, rule: str) -> None:
    """Raise a ModelError that names the first entry of `array` for which `holds` is false."""
    if not holds.all():
        index = tuple(int(i) for i in np.argwhere(~holds)[0])
        raise ModelError(f"{name}{list(index) or ''} is {array[index]:g}, but {rule}.")


def parameter(name: str, values: object, *dimensions: int) -> FloatArray:
    """A read-only float64 copy of `values`, which must be finite and have one of these numbers of dimensions."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise ModelError(f"{name} must be numbers, in rows of equal length.") from None
    if array.ndim not in dimensions or array.size == 0:
        wanted = " or ".join(map(str, dimensions))
        raise ModelError(f"{name} has shape {array.shape}, but must be a non-empty array of {wanted} dimensions.")
    require(np.isfinite(array), name, array, "it must be finite")
    return read_only(array)


def positive(name: str, values: object, *dimensions: int) -> FloatArray:
    array = parameter(name, values, *dimensions)
    require(array > 0, name, array, "it must be positive")
    return array


def non_negative(name: str, values: object, *dimensions: int) -> FloatArray:
    array = parameter(name, values, *dimensions)
    require(array >= 0, name, array, "it cannot be negative")
    return array


def check_sums(name: str, sums: FloatArray) -> bool:
    """Raise unless each of `sums` is about 1. Return whether any is off by more than rounding."""
    error = np.abs(sums - 1)
    worst = error.max()
    if worst > SUM_TOLERANCE:
        row = int(error.argmax())
        place = f"Row {row} of {name}" if sums.ndim else name
        raise ModelError(f"{place} sums to {sums.flat[row]:.8g}, but probabilities must sum to 1.")
    return bool(worst > 1e-12)


def distributions(name: str, values: object, *dimensions: int) -> FloatArray:
    """A parameter whose last axis holds probabilities."""
    array = non_negative(name, values, *dimensions)
    sums = array.sum(axis=-1)
    return read_only(array / sums[..., None]) if check_sums(name, sums) else array


def check_shape(name: str, array: AnyArray, shape: tuple[int, ...], reason: str) -> None:
    if array.shape != shape:
        raise ModelError(f"{name} has shape {array.shape}, but {reason} call for {shape}.")


def whole_number(name: str, value: object, lowest: int = 1, highest: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < lowest:
        raise ModelError(f"{name} is {value!r}, but it must be a whole number, at least {lowest}.")
    if value > highest:
        raise ModelError(f"{name} is {value:,}, but the limit is {highest:,}.")
    return int(value)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ModelError(f"level is {level}, but it must lie between 0 and 1.")


def distinct_names(name: str, values: Iterable[object], count: int) -> tuple[Any, ...]:
    """`count` different labels, as plain Python values."""
    labels = tuple(value.item() if isinstance(value, np.generic) else value for value in values)
    if len(labels) != count:
        raise ModelError(f"{name} has {len(labels)} entries, but the model has {count}.")
    if any(label is None or label != label or not isinstance(label, Hashable) for label in labels):
        raise ModelError(f"{name} must be words or numbers, and not None or NaN, which mean missing.")
    if len(set(labels)) != count:
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ModelError(f"{name} has {repeated!r} twice; each must be different.")
    return labels


def safe_log(values: ArrayLike) -> FloatArray:
    """The logarithm, with -inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)
