"""Angles with a von Mises distribution."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.emissions.base import Support, cells_of
from hidmark.emissions.covariance import variance_floor
from hidmark.emissions.parametric import ExponentialFamily, Limits, Values, most_concentration
from hidmark.emissions.statistics import NO_DATA, Floats
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import COSINE, ONE, SINE
from hidmark.values import storable

# A little more than a turn, for angles that were rounded. Degrees lie outside.
ANGLE = Support("an angle in radians, from -2 pi to 2 pi", -6.3, 6.3)


@storable("von_mises")
@dataclass(frozen=True, eq=False, repr=False)
class VonMises(ExponentialFamily):
    """Angles in radians, independent across columns given the state.

    Parameters
    ----------
    means, concentrations : (n_states,) or (n_states, n_columns) arrays. Fitted means lie from -pi to pi.

    Option of `family`: `min_variance`.
    """

    means: FloatArray
    concentrations: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"means": "real", "concentrations": "positive"}
    cell, neutral = ANGLE, (0.0, 1.0)
    kinds = np.array([ONE, COSINE, SINE])
    fitting_options = ("min_variance",)
    circular = True

    @staticmethod
    def natural(means: FloatArray, concentrations: FloatArray) -> tuple[FloatArray, ...]:
        from scipy.special import i0e

        constant = -concentrations - np.log(2 * np.pi * i0e(concentrations))
        return constant, concentrations * np.cos(means), concentrations * np.sin(means)

    def closed_form(self, sums: FloatArray, **settings: object) -> Values:
        weight, cosine, sine = (self.pooled("means", part * self.values["concentrations"]) for part in sums)
        return {"means": np.where(weight > NO_DATA, np.arctan2(sine, cosine), self.values["means"])}

    def limits(self, min_variance: Floats = 0.0, **settings: object) -> Limits:
        return {"concentrations": (1e-7, most_concentration(min_variance))}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        return {"min_variance": variance_floor(_wrapped(x))}

    def features(self, x: FloatArray) -> FloatArray:
        return np.hstack([np.cos(x), np.sin(x)])

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.vonmises(self.means[states], self.concentrations[states])

    def cdf(self, x: FloatArray) -> FloatArray:
        """The probability from -pi up to each angle, which is first brought within half a turn of zero."""
        from scipy.stats import vonmises

        means, concentrations = self.values.values()
        cells = _wrapped(cells_of(x))
        at_cut = vonmises.cdf(-np.pi - means, concentrations)
        below = vonmises.cdf(np.nan_to_num(cells) - means, concentrations) - at_cut
        return np.where(np.isnan(cells), np.nan, np.clip(below, 0.0, 1.0))

    def expected(self) -> FloatArray:
        """The mean directions."""
        return _wrapped(self.values["means"])

    def resultants(self) -> AnyArray:
        """The mean of each angle's point on the unit circle, as a complex number."""
        from scipy.special import i0e, i1e

        means, concentrations = self.values.values()
        return np.asarray(i1e(concentrations) / i0e(concentrations) * np.exp(1j * means))


def _wrapped(angles: FloatArray) -> FloatArray:
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))
