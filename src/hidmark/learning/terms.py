"""An emission as terms that are linear in features of the rows, which is how `kernels.baum_welch` takes it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.emissions import GLM, Categorical, Emission, Gaussian, Mixed, Poisson, Regression
from hidmark.emissions.families.poisson import count_features_of
from hidmark.emissions.fitting import Settings
from hidmark.kernels.baum_welch import CATEGORICAL, GAUSSIAN, LOGIT, POISSON, TIED_GAUSSIAN
from hidmark.runtime.workspace import Workspace

#: Features are not centred on each state, so they lose digits. Past these, too few would be left: a square over the
#: variance's floor, and a count.
_LARGEST_SQUARE, _LARGEST_COUNT = 1e14, 1e6
#: A term's variance in a state is taken to be at least this share of its largest square.
_COLLINEAR = 1e-10
#: With fewer, a state's regression may pass through its rows, which only the emission's own M-step guards against.
_ROWS_PER_TERM = 15


class Terms:
    """The terms for one (D, rows) block. A missing cell's features are 0."""

    def __init__(self, n_rows: int, most_features: int) -> None:
        self.rows: list[tuple[int, int, int, int, int]] = []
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
        kind, size = (
            TIED_GAUSSIAN if emission.covariance == "tied" else GAUSSIAN,
            1 if emission.is_diagonal else len(block),
        )
        return emission.covariance != "spherical" and self._normal(kind, size, block, settings)

    def _regression(self, emission: Regression, block: FloatArray, settings: Settings) -> bool:
        """A Gaussian of the terms and the responses together, of which the terms are given."""
        d = len(emission.response)
        if np.count_nonzero(block[0] == block[0]) < _ROWS_PER_TERM * emission.n_states * len(block):
            return False
        return self._normal(GAUSSIAN, len(block), np.concatenate([block[d:], block[:d]]), settings, len(block) - d)

    def _normal(self, kind: int, size: int, block: FloatArray, settings: Settings, given: int = 0) -> bool:
        if not self._has_room((d := len(block)) * (size + 3) // 2):
            return False
        x, seen, counts = _centred(block)
        squares, floors = x * x, np.empty(d)
        floors[:given], floors[given:] = _COLLINEAR * squares[:given].max(axis=1) + 1e-300, settings["min_variance"]
        places = self._append_seen(seen)
        if (size > 1 and places[0] != places[-1]) or (squares.max(axis=1) >= _LARGEST_SQUARE * floors).any():
            return False
        units = squares.sum(axis=1) / counts[:, 0] + floors
        x *= units[:, None] ** -0.5
        self.base -= (0.5 * np.log(units)[:, None] * seen)[given:].sum(axis=0)
        left, right = _products(d, size)
        z = np.concatenate([x, np.ones((1, x.shape[1]))])
        first = self._append(z[left] * z[right], (floors / units)[left].tolist())
        self.rows += [(kind, size, first + 2 * column, places[column], given) for column in range(0, d, size)]
        return True

    def _logit(self, emission: GLM, block: FloatArray, settings: Settings) -> bool:
        size = len(block)
        if emission.distribution != "bernoulli" or not self._has_room(size * (size + 3) // 2):
            return False
        z, seen, counts = _centred(block)
        z *= (np.square(z).sum(axis=1, keepdims=True) / counts + 1e-300) ** -0.5
        z[0], (left, right) = seen[0], np.tril_indices(size)
        first = self._append(np.concatenate([z * np.where(seen[0], block[0] - 0.5, 0.0), z[left] * z[right] / 4]))
        self.base += np.log(2) * ~seen[0]  # the kernel takes a missing choice as an even one
        self.rows.append((LOGIT, size, first, 0, 0))
        return True

    def _poisson(self, emission: Poisson, block: FloatArray, settings: Settings) -> bool:
        d = len(block)
        if not (self._has_room(d) and emission.rates.all()) or (block > _LARGEST_COUNT).any():
            return False
        features = count_features_of(block, Workspace())
        places, first = self._append_seen(block == block), self._append(features[:d])
        self.base -= features[-1]
        self.rows += [(POISSON, 1, first + column, places[column], 0) for column in range(d)]
        return True

    def _categorical(self, emission: Categorical, block: FloatArray, settings: Settings) -> bool:
        size = emission.n_symbols
        if not (self._has_room(size) and emission.probs.all()):
            return False
        self.rows.append(
            (CATEGORICAL, size, self._append((block == np.arange(size)[:, None]).astype(np.float64)), 0, 0)
        )
        return True

    def _mixed(self, emission: Mixed, block: FloatArray, settings: Settings) -> bool:
        return all(self.add(own.emission, block[own.span], settings["of"][own.name]) for own in emission.members)


_ADDERS: dict[type, Callable[..., bool]] = {
    Gaussian: Terms._gaussian,
    Poisson: Terms._poisson,
    Categorical: Terms._categorical,
    Regression: Terms._regression,
    GLM: Terms._logit,
    Mixed: Terms._mixed,
}


def _centred(block: FloatArray) -> tuple[FloatArray, BoolArray, IntArray]:
    """With zeros for missing cells; which cells are there, and how many in each column."""
    seen = block == block
    counts = np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return np.where(seen, block - np.where(seen, block, 0.0).sum(axis=1, keepdims=True) / counts, 0.0), seen, counts


def curved_parts(logits: IntArray, coefficients: FloatArray, features: FloatArray) -> FloatArray | float:
    """What the (N, rows) log-densities have besides their linear part."""
    total: FloatArray | float = 0.0
    for _, size, first, *_ in logits.tolist():
        terms = first + size + np.arange(size).cumsum()
        half = 2 * coefficients[:, first : first + size] @ features[terms]
        total -= np.logaddexp(half, -half)
    return total


@cache
def _products(n_columns: int, size: int) -> IntArray:
    """For each column: itself, then its products with the columns of its term up to itself. -1 stands for 1."""
    return np.array([(i, j) for i in range(n_columns) for j in (-1, *range(i - i % size, i + 1))]).T
