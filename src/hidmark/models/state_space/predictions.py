"""Each row's distribution given the rows before it: a mixture of normals, one for each mode."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from hidmark.arrays import FloatArray

_BISECTIONS = 60


def wrap(values: FloatArray, angles: Sequence[int]) -> FloatArray:
    """Bring these columns within pi of zero, in place."""
    values[..., list(angles)] = (values[..., list(angles)] + np.pi) % (2 * np.pi) - np.pi
    return values


class Predictions:
    """`table` is the `predictions` of the kernels' `Estimates`."""

    def __init__(self, table: FloatArray, angles: Sequence[int]) -> None:
        self.probs, self.spreads, self.angles = table[:, :, 0], table[:, :, 2:], angles
        self.means = wrap(table[:, :, 1], angles)
        self.sds = np.sqrt(table[:, :, 2] if table.shape[2] == 3 else self.spreads.diagonal(axis1=2, axis2=3))

    def moments(self) -> tuple[FloatArray, FloatArray]:
        means = (self.probs * self.means).sum(axis=1)
        apart = self.means - means[:, None]
        return means, (self.probs[..., None] * (self.spreads + apart[..., None] * apart[:, :, None])).sum(axis=1)

    def cdf(self, values: FloatArray) -> FloatArray:
        """NaN where a cell is certain, or nothing is known of it."""
        spread = (self.probs * self.sds).sum(axis=1)
        return np.where((spread > 0) & (spread < np.inf), self._cdf(values), np.nan)

    def _cdf(self, values: FloatArray) -> FloatArray:
        from scipy.special import ndtr

        with np.errstate(over="ignore"):
            scores = wrap(values[:, None] - self.means, self.angles) / self.sds.clip(1e-300)
        return (self.probs * ndtr(scores)).sum(axis=1)

    def interval(self, level: float) -> tuple[FloatArray, FloatArray]:
        """That of an angle lies about its mean, so it may pass pi."""
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def _quantile(self, share: float) -> FloatArray:
        each = self.means + NormalDist().inv_cdf(share) * self.sds
        low, high = each.min(axis=1), each.max(axis=1)
        for _ in range(_BISECTIONS if (low < high).any() else 0):
            is_above = self._cdf(middle := (low + high) / 2) >= share
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        return high
