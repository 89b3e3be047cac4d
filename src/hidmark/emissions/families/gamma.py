"""Positive measurements with a gamma distribution."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, safe_log
from hidmark.emissions.base import Support, by_column, cells_of
from hidmark.emissions.covariance import variance_floor
from hidmark.emissions.parametric import ExponentialFamily, Limits, Values, log_gamma, most_concentration
from hidmark.emissions.statistics import Floats, ratio
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import LOG, ONE, VALUE
from hidmark.values import storable

POSITIVE = Support("a positive number up to 1e150 (for exact zeros, use the zero-inflated family)", 1e-300, 1e150)


@storable("gamma")
@dataclass(frozen=True, eq=False, repr=False)
class Gamma(ExponentialFamily):
    """Positive numbers, independent across columns given the state.

    Parameters
    ----------
    means, shapes : (n_states,) or (n_states, n_columns) arrays. `scales` and `variances` read back.

    Option of `family`: `min_log_variance`, the least variance of the values' logarithms.
    """

    means: FloatArray
    shapes: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"means": "positive", "shapes": "positive"}
    cell, neutral = POSITIVE, (1.0, 1.0)
    kinds = np.array([ONE, VALUE, LOG])
    fitting_options = ("min_log_variance",)

    @property
    def scales(self) -> FloatArray:
        return self.means / self.shapes

    @property
    def variances(self) -> FloatArray:
        return self.means * self.scales

    @staticmethod
    def natural(means: FloatArray, shapes: FloatArray) -> tuple[FloatArray, ...]:
        rates = shapes / means
        return shapes * np.log(rates) - log_gamma(shapes), -rates, shapes - 1

    def closed_form(self, sums: FloatArray, **settings: object) -> Values:
        weight, total = (self.pooled("means", part * self.values["shapes"]) for part in sums[:2])
        return {"means": np.maximum(ratio(total, weight, self.values["means"]), POSITIVE.low)}

    def limits(self, min_log_variance: Floats = 0.0, **settings: object) -> Limits:
        return {"shapes": (1e-4, most_concentration(min_log_variance))}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        return {"min_log_variance": log_variance_floor(x)}

    def features(self, x: FloatArray) -> FloatArray:
        return np.log(x)

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return np.maximum(rng.gamma(self.shapes[states], self.scales[states]), POSITIVE.low)

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import gammainc

        return gammainc(self.values["shapes"], np.maximum(cells_of(x), 0.0) / by_column(self.scales))


def log_variance_floor(x: FloatArray) -> FloatArray:
    """`variance_floor` of the logarithms. They are taken about the largest, so that the units cannot matter."""
    return variance_floor(safe_log(x / np.fmax.reduce(x, axis=0)))
