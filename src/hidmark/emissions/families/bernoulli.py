"""Events that happen or do not."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, safe_log
from hidmark.emissions.base import Support, cells_of
from hidmark.emissions.parametric import ExponentialFamily, Values
from hidmark.emissions.statistics import LEAST_COUNT, chances
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import COMPLEMENT, VALUE
from hidmark.values import storable


@storable("bernoulli")
@dataclass(frozen=True, eq=False, repr=False)
class Bernoulli(ExponentialFamily):
    """Zeros and ones, independent across columns given the state.

    Parameters
    ----------
    probs : (n_states,) or (n_states, n_columns) probabilities of a one
    """

    probs: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"probs": "probability"}
    cell, neutral = Support("0 or 1", 0, 1, whole=True), (0.5,)
    kinds = np.array([VALUE, COMPLEMENT])
    fitting_options = ("least_count",)

    @staticmethod
    def natural(probs: FloatArray) -> tuple[FloatArray, ...]:
        return safe_log(probs), safe_log(1 - probs)

    def closed_form(self, sums: FloatArray, least_count: float = LEAST_COUNT, **settings: object) -> Values:
        ones, zeros = (self.pooled("probs", counts) for counts in sums)
        return {"probs": chances(ones, zeros, self.values["probs"], least_count)}

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.binomial(1, self.probs[states])

    def cdf(self, x: FloatArray) -> FloatArray:
        cells = cells_of(x)
        return np.heaviside(cells, 1.0) * np.where(cells >= 1, 1.0, 1 - self.values["probs"])
