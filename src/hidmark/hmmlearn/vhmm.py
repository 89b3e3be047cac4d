"""The estimators of `hmmlearn.vhmm`."""

import math

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hidmark.arrays import AnyArray, FloatArray, check_shape, parameter
from hidmark.emissions.covariance import check_structure
from hidmark.hmmlearn._defaults import VARIATIONAL_STEPS, given
from hidmark.hmmlearn._estimator import Lengths, RandomState
from hidmark.hmmlearn._families import Measurements, Symbols
from hidmark.hmmlearn._starts import clusters, complete_rows, floor_for, overall_covars
from hidmark.hmmlearn._variational import VariationalBaseHMM
from hidmark.hmmlearn.utils import fill_covars
from hidmark.learning.variational_beliefs import Dirichlet, NormalWishart

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]


class VariationalCategoricalHMM(Symbols, VariationalBaseHMM):
    """Symbols 0, 1, ..., fitted by variational Bayes. The letter "e" stands for the emission.

    Parameters
    ----------
    emissionprob_prior : Dirichlet concentrations; by default 1 / n_features
    n_features : the size of the alphabet; by default the largest symbol's code plus one

    The others are those of VariationalBaseHMM.
    """

    emissionprob_prior_: FloatArray

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = VARIATIONAL_STEPS,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _belief(self, stage: str) -> Dirichlet:
        return self._dirichlet("emissionprob", stage)

    def _set_belief(self, posterior: Dirichlet, letters: str) -> None:
        self._set_dirichlet("emissionprob", posterior)

    def _set_emission_prior(self, X: AnyArray) -> None:
        self._set_flat_prior("emissionprob", (self.n_components, self.n_features))

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        if self._needs_any("e", "emissionprob"):
            self._set_emission_prior(X)
            rng = check_random_state(self.random_state)
            drawn = np.array([rng.dirichlet(row) for row in self.emissionprob_prior_])
            # A draw can round to zero, which would rule its symbol out for good.
            self.emissionprob_posterior_ = np.maximum(drawn, 1e-8) * len(X) / self.n_components

    def _check(self) -> None:
        super()._check()
        self.n_features = self.n_features or np.shape(self.emissionprob_posterior_)[-1]
        self._check_dirichlet("emissionprob", (self.n_components, self.n_features))

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_ = self._averaged.emission.expected_log


class VariationalGaussianHMM(Measurements, VariationalBaseHMM):
    """Normal measurements, fitted by variational Bayes. "m" stands for the means and "c" for the covariances.

    Parameters
    ----------
    covariance_type : "full", "tied", "diag" or "spherical"
    means_prior, beta_prior : the place and number of imaginary observations; by default one, at the data's mean
    dof_prior, scale_prior : a Wishart prior's degrees of freedom and inverse scale; by default n_features, and 0.001,
        times the column's variance where that is below 1

    The others are those of VariationalBaseHMM.
    """

    _emission_attributes = ("means_posterior_", "_covars_")

    means_posterior_: FloatArray

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = VARIATIONAL_STEPS,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @property
    def means_(self) -> FloatArray:
        return self.means_posterior_

    @means_.setter
    def means_(self, means: FloatArray) -> None:
        self.means_posterior_ = means

    @property
    def _constant(self) -> float:  # type: ignore[override]
        return self.n_features * math.log(2 * math.pi) / 2

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        n, d, kind = self.n_components, self.n_features, check_structure(self.covariance_type)
        scale = {"full": (n, d, d), "tied": (d, d), "diag": (n, d), "spherical": (n,)}[kind]
        return {"means": (n, d), "beta": (n,), "dof": () if kind == "tied" else (n,), "scale": scale}

    def _check(self) -> None:
        check_structure(self.covariance_type)
        super()._check()
        for stage in ("prior", "posterior"):
            self._check_stage(stage)

    def _check_stage(self, stage: str) -> None:
        for part, shape in self._shapes.items():
            values = parameter(name := f"{part}_{stage}_", getattr(self, name), len(shape))
            check_shape(name, values, shape, "n_components and the other settings")
            setattr(self, name, values.copy()[()])

    def _belief(self, stage: str) -> NormalWishart:
        means, weight, dof, scale = (getattr(self, f"{part}_{stage}_") for part in ("means", "beta", "dof", "scale"))
        scale = fill_covars(scale, self.covariance_type, 1, self.n_features)
        return NormalWishart(means, weight, np.atleast_1d(dof), scale, self.covariance_type)

    def _compact(self, matrices: FloatArray) -> FloatArray:
        """(N, D, D) matrices, or (1, D, D) if they are tied, in the form of `scale_prior_`."""
        variances = matrices.diagonal(axis1=1, axis2=2)
        forms = {"full": matrices, "tied": matrices[0], "diag": variances, "spherical": variances.mean(axis=1)}
        return np.array(forms[self.covariance_type])

    def _set_belief(self, posterior: NormalWishart, letters: str) -> None:
        if "m" in letters:
            self.means_posterior_, self.beta_posterior_ = posterior.means, posterior.weight
        if "c" in letters:
            self.dof_posterior_ = posterior.dof.reshape(self._shapes["dof"])[()]
            self.scale_posterior_ = self._compact(posterior.scale)
            self._covars_ = self._compact(posterior.scale / posterior.dof[:, None, None])

    def _ridge(self, x: FloatArray) -> FloatArray:
        return np.maximum(1e-3 * np.minimum(x.var(axis=0), 1.0), np.minimum(floor_for(x), 1e-3))

    def _set_priors(self, x: FloatArray, *parts: str) -> None:
        scale = self._compact(np.diag(self._ridge(x))[None])
        defaults = {"means": x.mean(axis=0), "beta": 1.0, "dof": self.n_features, "scale": scale}
        for part in parts:
            chosen = given(getattr(self, f"{part}_prior"), defaults[part])
            setattr(self, f"{part}_prior_", np.full(self._shapes[part], chosen, np.float64)[()])

    def _set_emission_prior(self, X: AnyArray) -> None:
        self._set_priors(complete_rows(X, len(X)), *self._shapes)

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        needs_means, needs_spread = self._needs_any("m", "means", "beta"), self._needs_any("c", "dof", "scale")
        if not needs_means and not needs_spread:
            return
        n, x = self.n_components, complete_rows(X, len(X))
        centres, labels = clusters(complete_rows(x), n, self.random_state)
        sizes = np.maximum(np.bincount(labels, minlength=n) * len(x) / len(labels), self.n_features)
        if needs_means:
            self._set_priors(x, "means", "beta")
            self.means_posterior_, self.beta_posterior_ = centres, sizes
        if needs_spread:
            self._set_priors(x, "dof", "scale")
            dof = sizes.sum(keepdims=True) if self.covariance_type == "tied" else sizes
            scale = overall_covars(x, self._ridge(x), "full", len(dof)) * dof[:, None, None]
            self._set_belief(NormalWishart(centres, sizes, dof, scale, self.covariance_type), "c")

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        counts = super()._get_n_fit_scalars_per_param()
        return {**counts, "m": counts["m"] + self.n_components, "c": counts["c"] + math.prod(self._shapes["dof"])}
