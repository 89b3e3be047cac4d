"""A model's free parameters as one unconstrained vector."""

from collections.abc import Collection, Iterable
from functools import cache

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.emissions import Emission, fitting
from hidmark.emissions.base import split_vector
from hidmark.emissions.links import Link
from hidmark.emissions.statistics import Statistics
from hidmark.models.base import Estimate, Model
from hidmark.models.constraints import Constraints


class Coordinates:
    """The origin is `model`. Every vector gives a model that keeps its zeros and obeys the constraints."""

    def __init__(self, model: Model, constraints: Constraints) -> None:
        self.model, self.constraints, self.links = model, constraints, model.links(constraints)
        self._origins = {name: link.free(model.parameter(name)) for name, link in self.links.items()}
        self.sizes = [len(origin) for origin in self._origins.values()]
        self.size = sum(self.sizes)

    def model_at(self, vector: FloatArray) -> Model:
        moved = {
            name: link.rebuilt(self.model.parameter(name), self._origins[name] + own)
            for (name, link), own in zip(self.links.items(), split_vector(vector, self.sizes))
            if own.any()
        }
        return self.model.with_parameters(moved, self.constraints)

    def locate(self, model: Model) -> FloatArray:
        """The inverse of `model_at`."""
        return _joined(link.free(model.parameter(name)) - self._origins[name] for name, link in self.links.items())

    def gradient(self, model: Model, counts: Statistics) -> FloatArray:
        """Of the log-likelihood plus the log prior, from one E-step at `model`; NaN where the model cannot tell.

        By Fisher's identity it is the gradient of EM's expected complete log-likelihood.
        """
        slopes = model.slopes(counts, self.constraints)
        pieces = (link.pull(model.parameter(k), slopes[k]) if k in slopes else None for k, link in self.links.items())
        return _joined(np.full(size, np.nan) if piece is None else piece for piece, size in zip(pieces, self.sizes))


def _joined(pieces: Iterable[FloatArray]) -> FloatArray:
    return np.concatenate([np.empty(0), *pieces])


def emission_link(emission: Emission, frozen: Collection[str]) -> Link:
    """The emission's `unconstrained`, without the entries that move a frozen field."""
    counts = emission.free_parameters()
    held = [name for name in counts if name in frozen]

    @cache
    def free() -> IntArray | slice:
        return _entries_that_spare(emission, held) if held else slice(None)

    def rebuilt(like: Emission, numbers: FloatArray) -> Emission:
        if not held:
            return like.from_unconstrained(numbers)
        vector = like.unconstrained()
        vector[free()] = numbers
        return like.from_unconstrained(vector)

    def pull(own: Emission, stats: Statistics) -> FloatArray | None:
        gradient = fitting.gradient(own, stats)
        return None if gradient is None else gradient[free()]

    size = sum(count for name, count in counts.items() if name not in held)
    return Link("real", lambda own: own.unconstrained()[free()] if size else np.empty(0), rebuilt, pull, size)


def _entries_that_spare(emission: Emission, held: list[str]) -> IntArray:
    """Found by trial, since a family may order its vector as it likes."""
    origin = emission.unconstrained()
    moves = np.vstack([0 * origin, np.diag(0.1 + 1e-6 * np.abs(origin))])
    still, *nudged = (emission.from_unconstrained(origin + move).parameters for move in moves)
    return np.flatnonzero([all(np.array_equal(own[name], still[name]) for name in held) for own in nudged])


def emission_estimates(emission: Emission) -> dict[str, Estimate]:
    named = {}
    for name, values in emission.parameters.items():
        if name.endswith("covariances") and values.shape[-1] == 1:
            named[name.removesuffix("covariances") + "variances"] = Estimate(values[..., 0], "positive")
        else:
            named[name] = Estimate(values, emission.link(name).range)
    return named
