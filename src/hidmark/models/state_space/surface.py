"""The likelihood near a model, as a function of the numbers that a fit may change."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.errors import DataError, ModelError
from hidmark.models.state_space.covariances import diffuse_states, finite_part, square_root
from hidmark.models.state_space.gradient import Parts, gradient
from hidmark.models.state_space.model import LinearGaussian
from hidmark.models.state_space.passes import SCORE, Recursion, Series, packed_start

COVARIANCES = ("start_covariance", "dynamics_noise", "observation_noise")
MATRICES = ("dynamics", "observation", "control", "observation_control")
# With no more numbers than this, differences cost no more than the smoothing pass for an exact gradient.
_FEW = 6
# Beyond this, a factor would overflow.
_LARGEST_LOG = 100.0


def free_entries(model: LinearGaussian, frozen: Collection[str], n_sequences: int) -> dict[str, BoolArray]:
    """Which entries of each parameter are estimated. For a covariance they are entries of its square root."""
    names = ("start_mean", *COVARIANCES, *MATRICES)
    for name in frozen:
        if name not in names:
            raise ModelError(f"frozen names {name!r}, but this model's parts are: {', '.join(names)}.")
    free = {name: getattr(model, name) != 0 for name in MATRICES if getattr(model, name) is not None}
    free["start_mean"] = ~diffuse_states(model.start_covariance)
    # From too few sequences, the start's estimated covariance would be singular, and rule out fresh data.
    for name in COVARIANCES[n_sequences <= model.n_states :]:
        free[name] = square_root(finite_part(getattr(model, name))) != 0
    return {name: entries for name, entries in free.items() if name not in frozen and entries.any()}


class Surface:
    """Zero stands for `model`. A root's diagonal moves by factors, and all else by steps of its own size.

    With a diffuse start the height is the likelihood given the cells that pin the start down. That differs from the
    diffuse likelihood by a term in `dynamics` and `observation` alone, which grows without bound as they shrink.
    """

    def __init__(self, model: LinearGaussian, free: dict[str, BoolArray], data: tuple[Any, ...]) -> None:
        self.model, self.free, self.data = model, free, data
        self.weights = np.ones(len(data[0])) if data[0].weights is None else data[0].weights
        self._parts = {name: getattr(model, name) for name in ("start_mean", *MATRICES)}
        self._parts |= {name: square_root(finite_part(getattr(model, name))) for name in COVARIANCES}
        self._origin = self._gather(self._parts)
        self._sizes = self._gather({name: _sizes(name, self._parts[name]) for name in free})
        diagonals = {name: np.eye(len(free[name])) if name in COVARIANCES else 0 * free[name] for name in free}
        #: Which numbers are logarithms of standard deviations.
        self.is_spread = self._gather(diagonals) > 0
        self.size = len(self._origin)

    def _gather(self, parts: Parts) -> FloatArray:
        return np.concatenate([np.empty(0), *(parts[name][entries] for name, entries in self.free.items())])

    def _numbers(self, point: FloatArray) -> FloatArray:
        factors = np.exp(np.clip(point, -_LARGEST_LOG, _LARGEST_LOG))
        return np.where(self.is_spread, self._origin * factors, self._origin + point * self._sizes)

    def _parts_at(self, point: FloatArray) -> Parts:
        parts, numbers = dict(self._parts), self._numbers(point)
        for name, entries in self.free.items():
            count, parts[name] = np.count_nonzero(entries), parts[name].copy()
            parts[name][entries], numbers = numbers[:count], numbers[count:]
        root, given = parts["start_covariance"], self.model.start_covariance
        start = np.where(np.isinf(given), given, root @ root.T) if "start_covariance" in self.free else given
        return {**parts, "start_root": root, "start_covariance": start}

    def model_at(self, point: FloatArray) -> LinearGaussian:
        parts = self._parts_at(point)
        parts |= {name: parts[name] @ parts[name].T for name in COVARIANCES[1:]}
        return self.model.replace(**{name: parts[name] for name in self.free})

    def _series(self, parts: Parts) -> Series:
        return Series.of(*self.data, parts["control"], parts["observation_control"])  # type: ignore[call-arg]

    def height(self, point: FloatArray) -> float:
        parts = self._parts_at(point)
        matrices = (parts[name] for name in ("dynamics", "dynamics_noise", "observation", "observation_noise"))
        start = packed_start(parts["start_mean"], parts["start_covariance"])
        try:
            found = Recursion(*matrices).run(self._series(parts), start, SCORE)
        except DataError:  # the dynamics have overflowed
            return -math.inf
        return float((found.scores + found.spreads)[self.weights > 0] @ self.weights[self.weights > 0])

    def slope(self, point: FloatArray, steps: FloatArray, exact: bool = True) -> FloatArray:
        """The gradient: from the smoother where that is quicker and applies, and else by differences of `steps`."""
        parts = self._parts_at(point)
        if not (exact and self.size > _FEW and self._has_gradient(parts)):
            return np.array([self.height(point + step) - self.height(point - step) for step in np.diag(steps)]) / (
                2 * steps
            )
        slopes = gradient(parts, self._series(parts), self.data[2], np.repeat(self.weights, self.data[0].lengths))
        roots = {**parts, "start_covariance": parts["start_root"]}
        slopes |= {name: 2 * slopes[name] @ roots[name] for name in COVARIANCES}
        return self._gather(slopes) * np.where(self.is_spread, self._numbers(point), self._sizes)

    def _has_gradient(self, parts: Parts) -> bool:
        if self.model.is_diffuse and {"dynamics", "observation"} & self.free.keys():
            return False
        known = ~diffuse_states(self.model.start_covariance)
        roots = (parts["start_root"][np.ix_(known, known)], parts["dynamics_noise"], parts["observation_noise"])
        return all((root.diagonal() > 1e-6 * np.linalg.norm(root, axis=1)).all() for root in roots)


def _sizes(name: str, values: FloatArray) -> FloatArray:
    if name in COVARIANCES:
        return np.broadcast_to(np.linalg.norm(values, axis=1, keepdims=True), values.shape)
    return np.maximum(np.abs(values), 0.1 * np.abs(values).max()) if values.any() else np.ones_like(values)
