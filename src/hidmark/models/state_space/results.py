"""What the verbs of a state-space model return. Only for a model that switches do they have `probs` and `modes`."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.models.state_space import clock
from hidmark.results import Result, label_array, probability_columns, time_column, unused_name

Columns = dict[str, AnyArray]


def means_and_sds(names: Iterable[Hashable], means: FloatArray, covariances: FloatArray, columns: Columns) -> Columns:
    for name, mean, sd in zip(names, means.T, np.sqrt(covariances.diagonal(axis1=1, axis2=2)).T):
        columns[unused_name(str(name), columns)] = mean
        columns[unused_name(f"{name}_sd", columns)] = sd
    return columns


def with_modes(names: tuple[Hashable, ...], probs: FloatArray, columns: Columns) -> Columns:
    for name, cells in probability_columns(names, probs).items() if names else ():
        columns[unused_name("mode" if name == "state" else name, columns)] = cells
    return columns


@dataclass(frozen=True, eq=False, repr=False)
class StateEstimate(Result):
    """The state's (T, n) means and (T, n, n) covariances, and the log-likelihood: one for each sequence of a Batch.

    A diffuse state that the data has not yet pinned down has infinite variance. `probs` is (T, modes).
    """

    means: FloatArray
    covariances: FloatArray
    log_likelihood: float | FloatArray
    probs: FloatArray
    mode_names: tuple[Hashable, ...]

    by_row, by_sequence = ("means", "covariances", "probs"), ("log_likelihood",)

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    @property
    def modes(self) -> IntArray:
        """Each row's most probable mode."""
        return self.probs.argmax(axis=1) if self.mode_names else np.zeros(len(self.means), np.int64)

    def _columns(self) -> Columns:
        return with_modes(
            self.mode_names, self.probs, means_and_sds(self.state_names, self.means, self.covariances, {})
        )

    def __repr__(self) -> str:
        return f"StateEstimate({self._size()}, log_likelihood={np.sum(self.log_likelihood):.4f})"


@dataclass(frozen=True, eq=False, repr=False)
class StateForecast(Result):
    """The coming observations' (steps, D) means and (steps, D, D) covariances, and those of the state.

    In continuous time, `elapsed` has each step's time since the last row of the data.
    """

    means: FloatArray
    covariances: FloatArray
    state_means: FloatArray
    state_covariances: FloatArray
    columns: tuple[str, ...]
    level: float
    lower: FloatArray
    upper: FloatArray
    elapsed: FloatArray
    probs: FloatArray
    mode_names: tuple[Hashable, ...]

    by_row = ("means", "covariances", "state_means", "state_covariances", "lower", "upper", "elapsed", "probs")

    @property
    def mean(self) -> FloatArray:
        return self.means

    @property
    def variances(self) -> FloatArray:
        return self.covariances.diagonal(axis1=1, axis2=2)

    def _columns(self) -> Columns:
        columns = {"ahead": self.batch.column(0)} | ({"elapsed": self.elapsed} if len(self.elapsed) else {})
        columns |= {unused_name(name, columns): times for name, times in time_column(self.batch).items()}
        means_and_sds(self.columns, self.means, self.covariances, columns)
        for part in ("mean", "lower", "upper"):
            columns |= {f"{name}_{part}": cells for name, cells in zip(self.columns, getattr(self, part).T)}
        means_and_sds(self.state_names, self.state_means, self.state_covariances, columns)
        return with_modes(self.mode_names, self.probs, columns)

    def __repr__(self) -> str:
        return f"StateForecast({self._size()})"


@dataclass(frozen=True, eq=False, repr=False)
class StateSample(Result):
    """(T, n) hidden states, the (T, D) observations drawn in them, and each row's mode."""

    states: FloatArray
    observations: FloatArray
    columns: tuple[str, ...]
    modes: IntArray
    mode_names: tuple[Hashable, ...]
    time: str | None  # the name of the time column, if the rows have times

    by_row = ("states", "observations", "modes")

    @property
    def data(self) -> Batch:
        """The observations as a Batch, ready to score or fit."""
        return self.batch.with_values(self.batch.as_sorted(self.observations), self.columns)

    def _columns(self) -> Columns:
        columns = {} if self.time is None else {self.time: self.batch.as_given(clock.time_column(self.batch))}
        hidden = [("mode", label_array(self.mode_names)[self.modes])] if self.mode_names else []
        for name, cells in [*hidden, *zip(self.state_names, self.states.T)]:
            columns[unused_name(str(name), [*columns, *self.columns])] = cells
        return columns | dict(zip(self.columns, self.observations.T))

    def __repr__(self) -> str:
        return f"StateSample({self._size()})"
