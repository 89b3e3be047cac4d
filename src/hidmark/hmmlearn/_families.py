"""What the EM and variational estimators of one family share: reading data, attributes, statistics and sampling."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, IntArray, distributions
from hidmark.emissions import Categorical, Family, Gaussian
from hidmark.emissions.covariance import STRUCTURES, check_structure, free_entries
from hidmark.emissions.statistics import Floats, Moments, ratio
from hidmark.errors import DataError, ModelError
from hidmark.hmmlearn._estimator import Lengths, Sampler, running_totals
from hidmark.hmmlearn._fitting import AbstractHMM, Stats
from hidmark.hmmlearn.stats import gaussian
from hidmark.hmmlearn.utils import fill_covars

COVARIANCE_TYPES = frozenset(STRUCTURES)


class Tabular(AbstractHMM):
    """An emission whose one parameter is (n_components, n_features), as are its statistics."""

    _keeps_stream = True

    def _table(self) -> AnyArray:
        (name,) = self._emission_attributes
        setattr(self, name, table := np.atleast_2d(getattr(self, name)))
        if getattr(self, "n_features", None) is None:
            self.n_features = table.shape[1]
        return self._array(name, (self.n_components, self.n_features))

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        letter = self._emission_letters
        free = self.n_features - (letter == "e")
        return {**(super()._get_n_fit_scalars_per_param() or {}), letter: self.n_components * free}

    def _shapes_of_sums(self) -> dict[str, tuple[int, ...]]:
        return {"obs": (self.n_components, self.n_features)}

    def _as_sums(self, statistics: FloatArray) -> Stats:
        return {"obs": statistics}

    def _from_sums(self, stats: Stats) -> FloatArray:
        return stats["obs"]


class Symbols(Tabular):
    """Categorical emissions."""

    _emission_letters, _emission_attributes = "e", ("emissionprob_",)

    emissionprob_: FloatArray

    def _emission(self) -> Categorical:
        try:
            return Categorical(self._table())
        except ModelError:
            distributions("emissionprob_", self._table(), 2)
            raise

    def _rows(self, X: ArrayLike, lengths: Lengths) -> tuple[AnyArray, Lengths]:
        X, lengths = super()._rows(X, lengths)
        if X.shape[1] == 1:
            return X, lengths
        if len(X) > 1:
            warnings.warn("The rows of X are read as consecutive symbols. Give one column.", DeprecationWarning, 4)
        if lengths is not None and np.sum(lengths) == len(X):
            lengths = np.multiply(lengths, X.shape[1])
        return X.reshape(-1, 1), lengths

    def _check_and_set_n_features(self, X: AnyArray) -> None:
        check_counts(X, "symbols")
        largest = int(X.max())
        if self.n_features is None:
            given = hasattr(self, "emissionprob_") and "e" not in self.init_params
            self.n_features = np.shape(self.emissionprob_)[-1] if given else largest + 1
        if largest >= self.n_features:
            raise DataError(f"X has the symbol {largest}, but the model's run from 0 to {self.n_features - 1}.")

    def _family(self) -> Family:
        return Categorical.family(n_symbols=self.n_features)

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        rows = np.array(running_totals(np.asarray(self.emissionprob_, np.float64)))

        def finish(states: IntArray, uniforms: list[float]) -> AnyArray:
            return choose(rows, states, np.array(uniforms))[:, None]

        return lambda state: rng.random_sample(), finish


class Measurements(AbstractHMM):
    """Gaussian emissions. `_covars_` holds the covariances in the compact form of their type."""

    _emission_letters, _emission_attributes = "mc", ("means_", "_covars_")

    covariance_type: str
    means_: FloatArray
    _covars_: AnyArray

    @property
    def covars_(self) -> AnyArray:
        """Reads as (n_components, n_features, n_features). It takes that, or the compact form of its type."""
        width = np.shape(self.means_)[-1] if hasattr(self, "means_") else getattr(self, "n_features", 1)
        return fill_covars(self._covars_, self.covariance_type, self.n_components, width)

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        covars = compact(np.array(covars, np.float64), check_structure(self.covariance_type))
        width = covars.shape[-1] if covars.ndim > 1 else 1
        try:
            gaussian(np.zeros((self.n_components, width)), covars, self.covariance_type)
        except ModelError as fault:
            raise ModelError(f"covars_ does not suit the type {self.covariance_type!r}: {fault}") from None
        self._covars_ = covars

    def _emission(self) -> Gaussian:
        self.n_features = np.shape(self.means_)[-1] if np.ndim(self.means_) > 1 else 1
        means = self._array("means_", (self.n_components, self.n_features))
        return gaussian(means, self._covars_, self.covariance_type)

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n, d = self.n_components, self.n_features
        spread = free_entries(self.covariance_type, d) * (1 if self.covariance_type == "tied" else n)
        return {**(super()._get_n_fit_scalars_per_param() or {}), "m": n * d, "c": spread}

    def _family(self) -> Family:
        return Gaussian.family(covariance=self.covariance_type)

    def _shapes_of_sums(self) -> dict[str, tuple[int, ...]]:
        n, d = self.n_components, self.n_features
        products = {"obs*obs.T": (n, d, d)} if self.covariance_type in ("full", "tied") else {}
        return {"post": (n,), "obs": (n, d), "obs**2": (n, d), **products}

    def _as_sums(self, statistics: Moments) -> Stats:
        squares = statistics.scatter_about(np.zeros_like(statistics.mean))
        sums = {"post": statistics.weight[:, 0], "obs": statistics.weight * statistics.mean}
        if self.covariance_type in ("full", "tied"):
            return {**sums, "obs*obs.T": squares.reshape(*statistics.mean.shape, -1)}
        return {**sums, "obs**2": squares}

    def _from_sums(self, stats: Stats) -> Moments:
        squares = stats["obs*obs.T" if self.covariance_type in ("full", "tied") else "obs**2"]
        return moments(stats["post"], stats["obs"], squares, 0.0)

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        emission: Any = self._model().emission
        return lambda state: rng.standard_normal(emission.n_columns), lambda *drawn: from_noise(emission, *drawn)


def compact(covars: FloatArray, covariance_type: str) -> FloatArray:
    """Covariances in the form of their type, where they were given as one matrix for each state."""
    if covariance_type == "full":
        if covars.ndim != 3:
            raise ModelError(f"covars_ has shape {covars.shape}, but needs a matrix for each state.")
        return covars
    if covariance_type == "tied":
        return covars[0] if covars.ndim == 3 and (covars == covars[0]).all() else covars
    if covars.ndim < 3:
        if covariance_type == "diag" and covars.ndim < 2:
            raise ModelError(f"covars_ has shape {covars.shape}, but must be (n_components, n_features).")
        return covars
    matrices = covars.reshape(len(covars), -1, covars.shape[-1])
    variances = matrices.diagonal(axis1=1, axis2=2).copy()
    if not np.array_equal(matrices, fill_covars(variances, "diag")):
        raise ModelError(f"covars_ has entries off the diagonal, but its type is {covariance_type!r}.")
    return variances


def moments(weights: FloatArray, totals: FloatArray, squares: FloatArray, centres: Floats) -> Moments:
    """From (N,) weights, (N, D) totals, and sums of squares or of products about `centres`."""
    means = ratio(totals, weights[:, None], centres)
    squares = squares.reshape(len(means), 1) if means.shape[1] == 1 else squares
    weight = weights[:, None] if squares.ndim == 3 else weights[:, None] + np.zeros_like(means)
    return Moments(weight, means, squares - Moments(weight, means, squares).square(means - centres, weight))


def check_counts(X: AnyArray, what: str) -> None:
    if X.dtype.kind not in "iu":
        raise DataError(f"X holds {X.dtype}, but {what} must be integers.")
    if X.min() < 0:
        raise DataError(f"Row {X.min(axis=1).argmin()} of X has {X.min()}, but {what} cannot be negative.")


def choose(totals: FloatArray, rows: IntArray, uniforms: FloatArray) -> IntArray:
    """For each of `rows`, the place of its uniform among that row's running totals."""
    chosen = np.empty(len(rows), np.int64)
    for row in np.unique(rows):
        chosen[rows == row] = np.searchsorted(totals[row], uniforms[rows == row], side="right")
    return chosen


def from_noise(emission: Gaussian, states: IntArray, noise: Sequence[FloatArray]) -> FloatArray:
    """Observations from white noise, by the factors that RandomState.multivariate_normal takes."""
    x, used = np.array(noise), np.unique(states)
    for state, _, strengths, axes in zip(used, *np.linalg.svd(emission.covariances[used])):
        x[states == state] = x[states == state] @ (np.sqrt(strengths)[:, None] * axes)
    return x + emission.means[states]
