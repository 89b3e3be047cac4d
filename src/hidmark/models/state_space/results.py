"""What a linear Gaussian model's verbs return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.results import Result, unused_name


def _means_and_sds(names: Any, means: FloatArray, covariances: FloatArray, columns: dict[str, AnyArray]) -> Any:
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

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        score = float(np.atleast_1d(self.log_likelihood)[index])
        return {"means": self.means[rows], "covariances": self.covariances[rows], "log_likelihood": score}

    def _columns(self) -> dict[str, AnyArray]:
        return _means_and_sds(self.state_names, self.means, self.covariances, {})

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

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        return {
            name: getattr(self, name)[rows] for name in ("means", "covariances", "state_means", "state_covariances")
        }

    def _columns(self) -> dict[str, AnyArray]:
        columns = _means_and_sds(self.columns, self.means, self.covariances, {})
        return _means_and_sds(self.state_names, self.state_means, self.state_covariances, columns)

    def __repr__(self) -> str:
        return f"LinearForecast({self._size()})"


@dataclass(frozen=True, eq=False, repr=False)
class LinearSample(Result):
    """(T, n) hidden states, and the (T, D) observations drawn in them."""

    states: FloatArray
    observations: FloatArray
    columns: tuple[str, ...]

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        return self.batch.with_values(self.observations, self.columns)

    def _sequence(self, index: int, rows: slice) -> dict[str, Any]:
        return {"states": self.states[rows], "observations": self.observations[rows]}

    def _columns(self) -> dict[str, AnyArray]:
        states = {unused_name(str(name), self.columns): cells for name, cells in zip(self.state_names, self.states.T)}
        return {**states, **dict(zip(self.columns, self.observations.T))}

    def __repr__(self) -> str:
        return f"LinearSample({self._size()})"
