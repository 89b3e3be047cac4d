"""What a linear Gaussian model's verbs return."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.results import Result, unused_name


def means_and_sds(names: Any, means: FloatArray, covariances: FloatArray, columns: dict[str, AnyArray]) -> Any:
    for name, mean, sd in zip(names, means.T, np.sqrt(covariances.diagonal(axis1=1, axis2=2)).T):
        columns[unused_name(str(name), columns)] = mean
        columns[unused_name(f"{name}_sd", columns)] = sd
    return columns


@dataclass(frozen=True, eq=False, repr=False)
class StateEstimate(Result):
    """The state's (T, n) means and (T, n, n) covariances, and the log-likelihood: one for each sequence of a Batch.

    A diffuse state that the data has not yet pinned down has infinite variance.
    """

    means: FloatArray
    covariances: FloatArray
    log_likelihood: Any

    by_row, by_sequence = ("means", "covariances"), ("log_likelihood",)

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    def _columns(self) -> dict[str, AnyArray]:
        return means_and_sds(self.state_names, self.means, self.covariances, {})

    def __repr__(self) -> str:
        return f"StateEstimate({self._size()}, log_likelihood={np.sum(self.log_likelihood):.4f})"


@dataclass(frozen=True, eq=False, repr=False)
class LinearForecast(Result):
    """The coming observations' (steps, D) means and (steps, D, D) covariances, and those of the state."""

    means: FloatArray
    covariances: FloatArray
    state_means: FloatArray
    state_covariances: FloatArray
    columns: tuple[str, ...]
    level: float

    by_row = ("means", "covariances", "state_means", "state_covariances")

    @property
    def mean(self) -> FloatArray:
        return self.means

    @property
    def lower(self) -> FloatArray:
        return self.means + NormalDist().inv_cdf((1 - self.level) / 2) * np.sqrt(self.variances)

    @property
    def upper(self) -> FloatArray:
        return 2 * self.means - self.lower

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    def _columns(self) -> dict[str, AnyArray]:
        columns = means_and_sds(self.columns, self.means, self.covariances, {"ahead": self.batch.column(0)})
        for part in ("mean", "lower", "upper"):
            columns |= {f"{name}_{part}": cells for name, cells in zip(self.columns, getattr(self, part).T)}
        return means_and_sds(self.state_names, self.state_means, self.state_covariances, columns)

    def __repr__(self) -> str:
        return f"LinearForecast({self._size()})"


@dataclass(frozen=True, eq=False, repr=False)
class LinearSample(Result):
    """(T, n) hidden states, and the (T, D) observations drawn in them."""

    states: FloatArray
    observations: FloatArray
    columns: tuple[str, ...]

    by_row = ("states", "observations")

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        return self.batch.with_values(self.observations, self.columns)

    def _columns(self) -> dict[str, AnyArray]:
        states = {unused_name(str(name), self.columns): cells for name, cells in zip(self.state_names, self.states.T)}
        return {**states, **dict(zip(self.columns, self.observations.T))}

    def __repr__(self) -> str:
        return f"LinearSample({self._size()})"
