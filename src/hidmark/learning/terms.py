"""An emission as terms that are linear in features of the rows, which is how `kernels.baum_welch` takes it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.emissions import Categorical, Emission, Gaussian, Mixed, Poisson
from hidmark.emissions.families.poisson import count_features_of
from hidmark.emissions.fitting import Settings
from hidmark.kernels.baum_welch import CATEGORICAL, GAUSSIAN, POISSON, TIED_GAUSSIAN
from hidmark.runtime.workspace import Workspace

#: Features are not centred on each state, so they lose digits. Past these, too few would be left: a square over the
#: variance's floor, and a count.
_LARGEST_SQUARE, _LARGEST_COUNT = 1e14, 1e6


class Terms:
    """The terms for one (D, rows) block. A missing cell's features are 0."""

    def __init__(self, n_rows: int, most_features: int) -> None:
        self.rows: list[tuple[int, int, int, int]] = []
        self.features: list[FloatArray] = []
        #: For each feature, the least variance if it is a Gaussian's; and otherwise 0.
        self.floors: list[float] = []
        #: The part of each row's log-density that all states share.
        self.base = np.zeros(n_rows)
        self._most_features = most_features

    def add(self, emission: Emission, block: FloatArray, settings: Settings) -> bool:
        """Return whether the emission has such terms. A subclass has none, since it may have changed anything."""
        adder = _ADDERS.get(type(emission))
        is_plain = not (getattr(emission, "shared", None) or settings.get("prior") or "pseudocount" in settings)
        return adder is not None and is_plain and adder(self, emission, block, settings)

    def _has_room(self, count: int) -> bool:
        return len(self.floors) + count <= self._most_features

    def _append(self, features: FloatArray, floors: list[float] | None = None) -> int:
        first = len(self.floors)
        self.features.append(features)
        self.floors += floors or [0.0] * len(features)
        return first

    def _append_seen(self, seen: BoolArray) -> list[int]:
        """Each column's feature of being observed. Columns that are observed together share one."""
        if (seen == seen[0]).all():
            return [self._append(seen[:1].astype(np.float64))] * len(seen)
        first = self._append(seen.astype(np.float64))
        return list(range(first, first + len(seen)))

    def _gaussian(self, emission: Gaussian, block: FloatArray, settings: Settings) -> bool:
        d, kind = len(block), TIED_GAUSSIAN if emission.covariance == "tied" else GAUSSIAN
        size = 1 if emission.is_diagonal else d
        if emission.covariance == "spherical" or not self._has_room(d * (size + 3) // 2):
            return False
        seen = block == block
        counts = np.maximum(seen.sum(axis=1, keepdims=True), 1)
        x = np.where(seen, block - np.where(seen, block, 0.0).sum(axis=1, keepdims=True) / counts, 0.0)
        squares, floors = x * x, np.full(d, settings["min_variance"], np.float64)
        places = self._append_seen(seen)
        if (size > 1 and places[0] != places[-1]) or (squares.max(axis=1) >= _LARGEST_SQUARE * floors).any():
            return False
        units = squares.sum(axis=1) / counts[:, 0] + floors
        x *= units[:, None] ** -0.5
        self.base -= (0.5 * np.log(units)[:, None] * seen).sum(axis=0)
        left, right = _products(d, size)
        z = np.concatenate([x, np.ones((1, x.shape[1]))])
        first = self._append(z[left] * z[right], (floors / units)[left].tolist())
        self.rows += [(kind, size, first + 2 * column, places[column]) for column in range(0, d, size)]
        return True

    def _poisson(self, emission: Poisson, block: FloatArray, settings: Settings) -> bool:
        d = len(block)
        if not (self._has_room(d) and emission.rates.all()) or (block > _LARGEST_COUNT).any():
            return False
        features = count_features_of(block, Workspace())
        places, first = self._append_seen(block == block), self._append(features[:d])
        self.base -= features[-1]
        self.rows += [(POISSON, 1, first + column, places[column]) for column in range(d)]
        return True

    def _categorical(self, emission: Categorical, block: FloatArray, settings: Settings) -> bool:
        size = emission.n_symbols
        if not (self._has_room(size) and emission.probs.all()):
            return False
        self.rows.append((CATEGORICAL, size, self._append((block == np.arange(size)[:, None]).astype(np.float64)), 0))
        return True

    def _mixed(self, emission: Mixed, block: FloatArray, settings: Settings) -> bool:
        return all(self.add(own.emission, block[own.span], settings["of"][own.name]) for own in emission.members)


_ADDERS: dict[type, Callable[..., bool]] = {
    Gaussian: Terms._gaussian,
    Poisson: Terms._poisson,
    Categorical: Terms._categorical,
    Mixed: Terms._mixed,
}


@cache
def _products(n_columns: int, size: int) -> IntArray:
    """For each column: itself, then its products with the columns of its term up to itself. -1 stands for 1."""
    return np.array([(i, j) for i in range(n_columns) for j in (-1, *range(i - i % size, i + 1))]).T
