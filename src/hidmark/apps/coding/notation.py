"""Generators, puncturing masks, bits and soft values, as callers give them."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, BoolArray
from hidmark.errors import DataError, ModelError, argument

LONGEST_CONSTRAINT = 9
MOST_GENERATORS = 64
LONGEST_MASK = 4096
#: The types that the kernels read.
_SOFT_TYPES = frozenset(map(np.dtype, (np.int8, np.float32, np.float64)))
_SEPARATORS = re.compile(r"[\s,;]+")
# Well-known codes whose octal digits, typed as Python integers, would silently give another code.
_MISTYPED = ({15, 17}, {23, 33}, {23, 35}, {53, 75}, {133, 171}, {133, 165, 171}, {133, 145, 175}, {247, 371})


def read_generators(given: ArrayLike) -> tuple[int, ...]:
    """From octal text, such as "133,171", or from integers, such as [0o133, 0o171]."""
    items = _SEPARATORS.split(given.strip(" []()")) if isinstance(given, str) else np.ravel(given).tolist()
    if not 1 <= len(items) <= MOST_GENERATORS:
        raise ModelError(f"There are {len(items)} generators, but a code takes from 1 to {MOST_GENERATORS}.")
    if all(isinstance(item, int) for item in items) and set(items) in _MISTYPED:
        digits = ",".join(map(str, items))
        raise ModelError(f'Generators are octal: write "{digits}", or 0o{items[0]} and so on, and not {items}.')
    return tuple(map(_read_generator, items))


def _read_generator(item: object) -> int:
    value = int(item, 8) if isinstance(item, str) and re.fullmatch(r"(0o)?[0-7]+", item.lower()) else item
    if not isinstance(value, int) or value < 1:
        raise ModelError(f"The generator {item!r} must be an octal number above 0, such as 133.")
    if value.bit_length() > LONGEST_CONSTRAINT:
        raise ModelError(
            f"The generator {value:o} (octal) has {value.bit_length()} bits, "
            f"but the constraint length is at most {LONGEST_CONSTRAINT}."
        )
    return value


def read_mask(given: ArrayLike | None, n_outputs: int) -> BoolArray:
    """The (period, outputs) bits that are sent, from one run over the coded bits or from a row for each generator."""
    if given is None:
        return np.ones((1, n_outputs), bool)
    items = _SEPARATORS.split(given.strip()) if isinstance(given, str) else given
    if not isinstance(items, Iterable) or not np.iterable(items):
        raise ModelError(f'The puncturing mask is {given!r}, but must be text or a list, such as "111001".')
    rows = [
        item if isinstance(item, str) else "".join(str(bit * 1) for bit in np.ravel(item).tolist()) for item in items
    ]
    flat = "".join(rows)
    if not re.fullmatch(f"[01]{{1,{LONGEST_MASK}}}", flat):
        raise ModelError(f"The puncturing mask must be up to {LONGEST_MASK:,} ones (sent) and zeros (left out).")
    bits = np.array(list(flat)) == "1"
    if len(rows) in (1, len(flat)):
        mask = np.resize(bits, np.lcm(len(bits), n_outputs)).reshape(-1, n_outputs)
    elif len(rows) == n_outputs and len(set(map(len, rows))) == 1:
        mask = bits.reshape(n_outputs, -1).T
    else:
        raise ModelError(
            f"The puncturing mask must be one row, or {n_outputs} of equal length, one for each generator."
        )
    if not mask.any(axis=1).all():
        raise ModelError(f"The puncturing mask sends nothing for input bit {mask.any(axis=1).argmin()} of its period.")
    return mask


def read_bits(given: ArrayLike) -> AnyArray:
    """(bits,) or (blocks, bits) uint8, from numbers or from a string of 0 and 1."""
    if isinstance(given, str):
        text = "".join(given.split())
        if found := re.search("[^01]", text):
            raise DataError(f"Bit {found.start()} is {found[0]!r}, but must be 0 or 1.")
        return np.frombuffer(text.encode(), np.uint8) & 1
    values = _numbers(given)
    if values.dtype.kind == "f" or values.min(initial=0) < 0 or values.max(initial=0) > 1:
        _check_bits(values, (values != 0) & (values != 1))
    return values.astype(np.uint8, copy=False)


def read_received(given: ArrayLike, soft: bool) -> AnyArray:
    """Each coded bit's evidence for 0 over 1, as the kernels read it. An erasure is 0 or NaN."""
    if not soft:
        return _bits_as_evidence(given)
    values = _numbers(given)
    if values.dtype.kind in "ub":
        raise DataError(f"Soft values are positive for 0 and negative for 1, so they cannot be {values.dtype}.")
    return np.ascontiguousarray(values, None if values.dtype in _SOFT_TYPES else np.float64)


def check_signed(values: AnyArray) -> None:
    """Refuse bits, probabilities and the like, which would all decode as zeros.

    A true run of zeros has no negative values either, but then noise has left few of them near zero.
    """
    flat = values.ravel()
    # The first few values nearly always settle it, without a pass over them all.
    if min(flat[:16].tolist(), default=0) < 0 or (flat < 0).any():
        return
    finite = flat[np.isfinite(flat)]
    if len(finite) >= 16 and 4 * np.count_nonzero(finite < np.quantile(finite, 0.9, method="higher") / 4) > len(finite):
        raise DataError(
            "No soft value is negative, and many are near zero, so these look like bits or probabilities. "
            "Soft values are positive for 0 and negative for 1."
        )


def _bits_as_evidence(given: ArrayLike) -> AnyArray:
    values = read_bits(given) if isinstance(given, str) else _numbers(given)
    if values.dtype.kind == "f":
        zeros, ones = values == 0, values == 1
        _check_bits(values, ~(zeros | ones | np.isnan(values)))
        return np.subtract(zeros, ones, dtype=np.int8, order="C")
    evidence = np.multiply(read_bits(values).view(np.int8), -2, order="C")
    evidence += 1
    return evidence


def _check_bits(values: AnyArray, wrong: BoolArray) -> None:
    if wrong.any():
        raise DataError(
            f"Bit {_first(values, wrong)}, but must be 0 or 1. To decode soft values, pass {argument('soft', True)}."
        )


def _numbers(given: ArrayLike) -> AnyArray:
    try:
        values = np.where(np.ma.getmask(given), np.nan, given) if np.ma.is_masked(given) else np.asarray(given)
        values = values.astype(np.float64) if values.dtype == object else values
    except (TypeError, ValueError):
        values = np.array("")
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
        raise DataError("Give a list of numbers, or a row of them for each of several blocks of equal length.")
    return values


def _first(values: AnyArray, wrong: BoolArray) -> str:
    index = np.argwhere(wrong)[0]
    return f"{index[-1]}{f' of block {index[0]}' if values.ndim == 2 else ''} is {values[tuple(index)]:g}"
