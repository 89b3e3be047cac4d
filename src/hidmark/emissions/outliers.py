"""Cells so far from the rest of their column, such as a logger's 9.97e36, that they would set its scale."""

import numpy as np

from hidmark.arrays import BoolArray, FloatArray

#: A column's bulk leaves out this share at each end, and a wild cell lies this many times its width beyond it.
_TAIL, _WIDTHS = 0.02, 1e3


def fences(x: FloatArray) -> FloatArray:
    """(2, D): for each column of the sample `x`, the limits beyond which a cell is wild."""
    ordered, count, columns = np.sort(x, axis=0), (x == x).sum(axis=0), np.arange(x.shape[1])
    cut = np.minimum(np.ceil(_TAIL * count), count // 2).astype(np.int64)
    low, high = ordered[np.minimum(cut, len(x) - 1), columns], ordered[count - 1 - cut, columns]
    with np.errstate(invalid="ignore"):
        reach = np.where((high > low) & (count >= 10), _WIDTHS * (high - low), np.inf)
        return np.stack([np.fmax(low - reach, -np.inf), np.fmin(high + reach, np.inf)])


def is_wild(x: FloatArray, limits: FloatArray) -> BoolArray:
    return (x < limits[0]) | (x > limits[1])


def tamed(x: FloatArray, limits: FloatArray) -> FloatArray:
    """`x`, with each row that has a wild cell missing."""
    wild = is_wild(x, limits).any(axis=1, keepdims=True)
    return np.where(wild, np.nan, x) if wild.any() else x
