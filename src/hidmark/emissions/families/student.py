"""Heavy-tailed measurements with Student's t distribution."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray
from hidmark.emissions.base import cells_of
from hidmark.emissions.covariance import NEAR_FLOOR, variance_floor
from hidmark.emissions.families.gaussian import MEASUREMENT, Gaussian
from hidmark.emissions.parametric import Limits, Parametric, Values, log_gamma
from hidmark.emissions.statistics import Floats, ratio
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.student import N_SUMS, student_log_density, student_sums
from hidmark.values import storable

_FEWEST_DOF, _MOST_DOF, _STARTING_DOF = 0.5, 1e5, 8.0
_SUM_OF_TWO = np.add.outer(np.arange(3), np.arange(3))
_SUM_OF_THREE = np.add.outer(_SUM_OF_TWO, np.arange(3))
#: This share of the values at each end does not steer the starting values.
_TAIL = 0.01


class StudentStatistics(NamedTuple):
    """No fixed statistics exist. These give the first three derivatives of the objective at one set of parameters."""

    sums: FloatArray  # (N_SUMS, N, D), from `student_sums`
    #: (3, N, D): those parameters, times the weight. Sums from several sets, as in online EM, count from their mean.
    anchors: FloatArray


@storable("student_t")
@dataclass(frozen=True, eq=False, repr=False)
class StudentT(Parametric):
    """Measurements with outliers, independent across columns given the state.

    Parameters
    ----------
    locations, scales, dof : (n_states,) or (n_states, n_columns) arrays. Degrees of freedom are fitted from 0.5
        to 100,000. The locations serve as means, though with one degree of freedom or less none exists.

    Option of `family`: `min_variance`, the least square of a scale.
    """

    locations: FloatArray
    scales: FloatArray
    dof: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"locations": "real", "scales": "positive", "dof": "positive"}
    cell, neutral = MEASUREMENT, (0.0, 1.0, _STARTING_DOF)
    fitting_options = ("min_variance",)

    @cached_property
    def _table(self) -> FloatArray:
        locations, scales, dof = self.values.values()
        terms = [locations, 1 / (scales * np.sqrt(dof)), -(dof + 1) / 2, _log_normaliser(scales, dof)]
        return np.stack(terms, axis=-1)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        student_log_density(block, self._table, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> StudentStatistics:
        sums = np.zeros((N_SUMS, self.n_states, self.n_columns))
        student_sums(block, weights, self._table, sums)
        return StudentStatistics(sums, sums[0] * np.array(list(self.values.values())))

    def update(
        self, stats: StudentStatistics, frozen: Collection[str], min_variance: Floats = 0.0, **_: object
    ) -> Self:
        weight, origin = stats.sums[0], dict(self.values)
        for name, anchor in zip(self.links, stats.anchors):
            if name not in frozen:
                origin[name] = ratio(self.pooled(name, anchor), self.pooled(name, weight), origin[name])
        # Locations move in units of the scale, so that the data's units cannot matter.
        unit = self.pooled("locations", origin["scales"]) / self.pooled("locations", np.ones_like(weight))
        least = np.sqrt(np.maximum(min_variance, 1e-300))
        limits: Limits = {"locations": (-np.inf, np.inf), "scales": (least, np.inf), "dof": (_FEWEST_DOF, _MOST_DOF)}
        bound = _lower_bound(stats.sums, origin, unit)
        best = self.newton_update(bound, weight, origin | {"locations": np.zeros_like(weight)}, limits, frozen)
        return self.with_values(best | {"locations": origin["locations"] + unit * best["locations"]})

    def slopes(self, stats: StudentStatistics) -> Values:
        unit = self.values["scales"]
        slopes = self.numerical_slopes(
            _lower_bound(stats.sums, self.values, unit), self.values | {"locations": 0 * unit}
        )
        return slopes | {"locations": slopes["locations"] / unit}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        return {"min_variance": variance_floor(self.features(x))}

    def at_floor(self, min_variance: FloatArray, **_: object) -> BoolArray:
        return self.values["scales"] ** 2 <= NEAR_FLOOR * min_variance

    def features(self, x: FloatArray) -> FloatArray:
        """Values are winsorised, or each outlier would get a cluster of its own."""
        cut = (np.isfinite(x).sum(axis=0) * _TAIL).astype(np.int64)
        ordered, columns = np.sort(x, axis=0), np.arange(x.shape[1])
        return np.clip(x, ordered[cut, columns], ordered[np.isfinite(x).sum(axis=0) - 1 - cut, columns])

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: object) -> Self:
        """An M-step only improves locally, so a new state starts from a Gaussian's moments."""
        names = {"locations": "means", "scales": "variances"}
        ties = {names[name]: groups for name, groups in (self.shared or {}).items() if name in names}
        normal = Gaussian(np.zeros_like(self.values["dof"]), 1.0, covariance="diag", shared=ties)
        clipped = np.ascontiguousarray(self.features(block.T).T)
        normal = normal.maximize(normal.block_statistics(clipped, weights), **settings)
        dof = np.full(normal.means.shape, _STARTING_DOF)
        return self.with_values({"locations": normal.means, "scales": np.sqrt(normal.variances), "dof": dof})

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return self.locations[states] + self.scales[states] * rng.standard_t(self.dof[states])

    def cdf(self, x: FloatArray) -> FloatArray:
        from scipy.special import stdtr

        locations, scales, dof = self.values.values()
        return stdtr(dof, (cells_of(x) - locations) / scales)


def _log_normaliser(scales: FloatArray, dof: FloatArray) -> FloatArray:
    return log_gamma((dof + 1) / 2) - log_gamma(dof / 2) - np.log(scales * np.sqrt(np.pi * dof))


def _lower_bound(sums: FloatArray, origin: Values, unit: FloatArray) -> Callable[..., FloatArray]:
    """A minorant of the objective, as in an MM algorithm, that has its first three derivatives at `origin`.

    New parameters multiply each 1 + z**2 by 1 + t, where t is a quadratic in z over 1 + z**2. The sums give those of
    t, t**2 and t**3, and log(1 + t) is at most t - t**2 / 2 + t**3 / 3. So raising this never lowers the objective.
    """
    weight, logs, cubes = sums[0], sums[1], sums[2:]
    squares = cubes[:-2] + cubes[2:]
    first, second, third = squares[:-2] + squares[2:], squares[_SUM_OF_TWO] / -2, cubes[_SUM_OF_THREE] / 3
    width = origin["scales"] * np.sqrt(origin["dof"])

    def bound(locations: FloatArray, scales: FloatArray, dof: FloatArray) -> FloatArray:
        shift, stretch = locations * (unit / width), (width / scales) ** 2 / dof
        q = np.array(np.broadcast_arrays(stretch * shift**2, -2 * stretch * shift, stretch - 1))
        terms = np.einsum("ijknd,ktnd->ijtnd", third, q) + second[:, :, None]
        change = (((terms * q).sum(axis=1) + first[:, None]) * q).sum(axis=0)
        return weight * _log_normaliser(scales, dof) - (dof + 1) / 2 * (logs + change)

    return bound
