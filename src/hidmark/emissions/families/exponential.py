"""Waiting times with an exponential distribution."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray
from hidmark.emissions.base import Support, cells_of
from hidmark.emissions.covariance import NEAR_FLOOR, variance_floor
from hidmark.emissions.parametric import ExponentialFamily, Values
from hidmark.emissions.statistics import Floats, ratio
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import ONE, VALUE
from hidmark.values import storable


@storable("exponential")
@dataclass(frozen=True, eq=False, repr=False)
class Exponential(ExponentialFamily):
    """Numbers that are not negative, independent across columns given the state.

    Parameters
    ----------
    means : (n_states,) or (n_states, n_columns) array. `rates` reads back their inverses.

    Option of `family`: `min_variance`.
    """

    means: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"means": "positive"}
    cell, neutral = Support("a number from 0 to 1e150", 0, 1e150), (1.0,)
    kinds = np.array([ONE, VALUE])
    fitting_options = ("min_variance",)

    @property
    def rates(self) -> FloatArray:
        return 1 / self.means

    @staticmethod
    def natural(means: FloatArray) -> tuple[FloatArray, ...]:
        return -np.log(means), -1 / means

    def closed_form(self, sums: FloatArray, min_variance: Floats = 0.0, **settings: object) -> Values:
        weight, total = (self.pooled("means", part) for part in sums)
        least = np.sqrt(np.maximum(min_variance, 1e-300))
        return {"means": ratio(np.maximum(total, least * weight), weight, self.values["means"])}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        # Only zeros can make a state collapse. One whose mean is far below every other value has no more to gain.
        smallest = np.where(x > 0, x, np.inf).min(axis=0)
        return {"min_variance": np.minimum(variance_floor(x), smallest**2 / 12)}

    def at_floor(self, min_variance: Floats = 0.0, **_: object) -> BoolArray:
        return self.values["means"] ** 2 <= NEAR_FLOOR * min_variance

    def features(self, x: FloatArray) -> FloatArray:
        """Fourth roots of exponential values are nearly normal."""
        return x**0.25

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.exponential(self.means[states])

    def cdf(self, x: FloatArray) -> FloatArray:
        return -np.expm1(-np.maximum(cells_of(x), 0.0) / self.values["means"])
