"""Proportions with a beta distribution."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, require
from hidmark.emissions.base import Support, by_column, cells_of
from hidmark.emissions.covariance import variance_floor
from hidmark.emissions.parametric import ExponentialFamily, Limits, log_gamma, most_concentration
from hidmark.emissions.statistics import Floats
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import LOG, LOG_COMPLEMENT, ONE
from hidmark.values import storable

PROPORTION = Support("a number between 0 and 1, and neither of them", 1e-300, float(np.nextafter(1.0, 0.0)))


@storable("beta")
@dataclass(frozen=True, eq=False, repr=False)
class Beta(ExponentialFamily):
    """Numbers between 0 and 1, independent across columns given the state.

    Parameters
    ----------
    means, concentrations : (n_states,) or (n_states, n_columns) arrays. The usual `alphas` and `betas` read back:
        a concentration is their sum.

    Option of `family`: `min_variance`.
    """

    means: FloatArray
    concentrations: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"means": "probability", "concentrations": "positive"}
    cell, neutral = PROPORTION, (0.5, 2.0)
    kinds = np.array([ONE, LOG, LOG_COMPLEMENT])
    fitting_options = ("min_variance",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require((self.means > 0) & (self.means < 1), "means", self.means, "it must lie between 0 and 1")

    @property
    def alphas(self) -> FloatArray:
        return self.means * self.concentrations

    @property
    def betas(self) -> FloatArray:
        return (1 - self.means) * self.concentrations

    @staticmethod
    def natural(means: FloatArray, concentrations: FloatArray) -> tuple[FloatArray, ...]:
        alphas, betas = means * concentrations, (1 - means) * concentrations
        return log_gamma(concentrations) - log_gamma(alphas) - log_gamma(betas), alphas - 1, betas - 1

    def limits(self, min_variance: Floats = 0.0, **settings: object) -> Limits:
        return {"means": (1e-15, 1 - 1e-15), "concentrations": (1e-4, most_concentration(4 * np.asarray(min_variance)))}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        # This transformation has about the variance 1 / (4 * concentration) at every mean.
        return {"min_variance": variance_floor(np.arcsin(np.sqrt(x)))}

    def features(self, x: FloatArray) -> FloatArray:
        return np.arcsin(np.sqrt(x))

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return np.clip(rng.beta(self.alphas[states], self.betas[states]), PROPORTION.low, PROPORTION.high)

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import betainc

        return betainc(by_column(self.alphas), by_column(self.betas), np.clip(cells_of(x), 0.0, 1.0))
