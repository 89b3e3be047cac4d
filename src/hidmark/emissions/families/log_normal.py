"""Positive measurements whose logarithms are normal."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, safe_log
from hidmark.emissions.families.gamma import POSITIVE, log_variance_floor
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.parametric import Parametric, features_of
from hidmark.emissions.statistics import Floats, Moments
from hidmark.emissions.ties import Ties
from hidmark.kernels.densities.features import LOG
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable

_LOGS = np.array([LOG])


@storable("log_normal")
@dataclass(frozen=True, eq=False, repr=False)
class LogNormal(Parametric):
    """Positive numbers, independent across columns given the state.

    Parameters
    ----------
    log_means, log_variances : (n_states,) or (n_states, n_columns) means and variances of the values' logarithms

    Option of `family`: `min_log_variance`.
    """

    log_means: FloatArray
    log_variances: FloatArray
    shared: Ties | None = None

    links: ClassVar = {"log_means": "real", "log_variances": "positive"}
    cell, neutral = POSITIVE, (0.0, 1.0)
    fitting_options = ("min_log_variance",)

    @cached_property
    def _of_logs(self) -> Gaussian:
        ties = self.shared and {name.removeprefix("log_"): groups for name, groups in self.shared.items()}
        return Gaussian(self.log_means, self.log_variances, covariance="diag", shared=ties)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            logs = features_of(block, _LOGS, space, missing=np.nan)
            self._of_logs.block_log_density(logs, out)
            np.copyto(logs, 0.0, where=np.isnan(block))
            out -= logs[0] if len(logs) == 1 else logs.sum(axis=0)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> Moments:
        with Workspace.borrow() as space:
            return self._of_logs.block_statistics(features_of(block, _LOGS, space, missing=np.nan), weights)

    def update(
        self, stats: Moments, frozen: Collection[str], min_log_variance: Floats = 0.0, **settings: object
    ) -> Self:
        kept = [name.removeprefix("log_") for name in self.links if name in frozen]
        best = self._of_logs.update(stats, kept, min_variance=min_log_variance)
        return self.replace(log_means=best.means, log_variances=best.variances)

    def slopes(self, stats: Moments) -> dict[str, FloatArray]:
        return {f"log_{name}": values for name, values in self._of_logs.slopes(stats).items()}

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray]:
        return {"min_log_variance": log_variance_floor(x)}

    def at_floor(self, min_log_variance: FloatArray, **_: object) -> BoolArray:
        return self._of_logs.at_floor(min_log_variance)

    def features(self, x: FloatArray) -> FloatArray:
        return np.log(x)

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return np.exp(self._of_logs.sample(states, rng))

    def cdf(self, x: FloatArray) -> FloatArray:
        return self._of_logs.cdf(safe_log(np.maximum(x, 0.0)))

    def expected(self) -> FloatArray:
        return np.exp(self.values["log_means"] + self.values["log_variances"] / 2)
