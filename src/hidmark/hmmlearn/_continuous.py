"""EM estimators for measurements."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import AnyArray, FloatArray, IntArray, check_shape, distributions, whole_number
from hidmark.emissions import Emission, Family, Gaussian, GaussianMixture
from hidmark.emissions.covariance import check_structure, free_entries
from hidmark.emissions.families.gaussian import GaussianPrior
from hidmark.emissions.families.mixture import MixtureStatistics
from hidmark.emissions.statistics import Floats, Moments
from hidmark.hmmlearn._defaults import COVARS_PRIOR, EM_STEPS, MIN_COVAR, START_PRIOR, given
from hidmark.hmmlearn._em import BaseHMM, pseudocounts
from hidmark.hmmlearn._estimator import Lengths, RandomState, Sampler, running_totals
from hidmark.hmmlearn._families import (
    Measurements,
    choose,
    from_noise,
    moments,
)
from hidmark.hmmlearn._fitting import Stats
from hidmark.hmmlearn._starts import clusters, complete_rows, floor_for, overall_covars

_SPREADS = ("variances", "covariances")


class _Floored(BaseHMM):
    """An estimator whose variances stay above `min_covar`, or else above what the data can resolve."""

    min_covar: float
    covariance_type: str
    _floor: Floats = 0.0

    def _floor_for(self, X: AnyArray) -> Floats:
        return self.min_covar if given(self.min_covar, 0.0) > 0 else floor_for(X)

    def _begin_fit(self, X: AnyArray) -> None:
        self._floor = self._floor_for(X) if "c" in self.params else 0.0

    def _options(self) -> dict[str, object]:
        floor = given(self.min_covar, 0.0)
        return {"covariance": self.covariance_type, **({"min_variance": floor} if floor > 0 else {})}

    def _first_covars(self, x: FloatArray, count: int) -> FloatArray:
        return overall_covars(x, self._floor_for(x), self.covariance_type, count)

    @property
    def _by_column(self) -> bool:
        """Whether the core holds a variance for each column, and not a matrix."""
        return self.covariance_type in ("diag", "spherical") or self.n_features == 1


class GaussianHMM(Measurements, _Floored):
    """Normal measurements. The letters "m" and "c" stand for `means_` and `covars_`.

    Parameters
    ----------
    covariance_type : "diag", "spherical", "full" or "tied"
    min_covar : the least variance. Left at its default, it scales with the data.
    means_prior, means_weight : the place and number of imaginary observations
    covars_prior, covars_weight : an inverse gamma or inverse Wishart prior. Left at its default, there is none.

    The others are those of BaseHMM.
    """

    means_prior: ArrayLike
    means_weight: ArrayLike
    covars_prior: ArrayLike
    covars_weight: ArrayLike

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = MIN_COVAR,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = COVARS_PRIOR,
        covars_weight: ArrayLike = 1,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _family(self) -> Family:
        return Gaussian.family(**self._options())

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        if self._needs_init("m", "means_"):
            self.means_ = clusters(complete_rows(X), self.n_components, self.random_state)[0]
        if self._needs_init("c", "_covars_"):
            self.covars_ = self._first_covars(complete_rows(X), self.n_components)

    def _begin_fit(self, X: AnyArray) -> None:
        # A prior that the user chose keeps the variances positive by itself.
        if np.count_nonzero(given(self.covars_prior, 0.0)):
            self._floor = given(self.min_covar, 0.0)
        else:
            super()._begin_fit(X)

    def _parameters_of(self, emission: Gaussian) -> dict[str, FloatArray]:
        n, tied = emission.n_states, emission.covariance == "tied"
        if emission.is_diagonal:
            return {"m": emission.means.reshape(n, -1), "c": emission.variances.reshape(n, -1)}
        return {"m": emission.means.reshape(n, -1), "c": emission.covariances[0] if tied else emission.covariances}

    def _maximize(self, emission: Gaussian, statistics: Moments) -> Emission:
        d, scatter = self.n_features, np.asarray(given(self.covars_prior, 0.0), np.float64)
        if not emission.is_diagonal:
            scatter = scatter.reshape(-1, 1) if self._by_column else scatter + np.zeros((d, d))
        weight = np.maximum(np.subtract(self.covars_weight, 1 if emission.is_diagonal else d), 0)
        prior = GaussianPrior(np.asarray(self.means_prior), np.asarray(self.means_weight), scatter, weight)
        frozen = ("means",) * ("m" not in self.params) + _SPREADS * ("c" not in self.params)
        return emission.update(statistics, frozen, min_variance=self._floor, prior=prior)


class GMMHMM(_Floored):
    """A mixture of normal distributions in each state. "w", "m" and "c" stand for `weights_`, `means_` and `covars_`.

    Parameters
    ----------
    n_mix : the components of each mixture
    weights_prior : Dirichlet concentrations; 1 is no prior
    covariance_type : as for GaussianHMM, but "tied" covariances are shared within each state
    covars_prior, covars_weight : the matrix and degrees of freedom of an inverse Wishart prior; or, for "diag" and
        "spherical", the shape and scale of an inverse gamma

    The others are those of GaussianHMM.
    """

    _emission_letters, _emission_attributes = "mcw", ("means_", "covars_", "weights_")

    n_mix: int
    weights_prior: ArrayLike
    means_prior: ArrayLike
    means_weight: ArrayLike
    covars_prior: ArrayLike | None
    covars_weight: ArrayLike | None

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = MIN_COVAR,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    @property
    def _covars_shape(self) -> tuple[int, ...]:
        n, m, d = self.n_components, self.n_mix, self.n_features
        shapes = {"spherical": (n, m), "diag": (n, m, d), "tied": (n, d, d), "full": (n, m, d, d)}
        return shapes[check_structure(self.covariance_type)]

    def _emission(self) -> GaussianMixture:
        shape = (self.n_components, self.n_mix)
        self.n_features = np.shape(self.means_)[-1] if np.ndim(self.means_) > 2 else 1
        weights = distributions("weights_", self._array("weights_", shape), 2)
        means, covars = self._array("means_", (*shape, self.n_features)), self._array("covars_", self._covars_shape)
        spread = {_SPREADS[self.covariance_type in ("full", "tied")]: covars}
        return GaussianMixture(weights, means, **spread, covariance=self.covariance_type)

    def _parameters_of(self, emission: GaussianMixture) -> dict[str, FloatArray]:
        shape, kind = (*emission.weights.shape, -1), emission.covariance
        covars = emission.covariances if kind in ("full", "tied") else emission.variances.reshape(shape)
        covars = covars[:, 0] if kind == "tied" else covars[..., 0] if kind == "spherical" else covars
        return {"m": emission.means.reshape(shape), "c": covars, "w": emission.weights}

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n, m, d = self.n_components, self.n_mix, self.n_features
        spread = n * free_entries(self.covariance_type, d) * (1 if self.covariance_type == "tied" else m)
        # hmmlearn counts the weights of one state only, and its criteria are kept comparable.
        return {**(super()._get_n_fit_scalars_per_param() or {}), "m": n * m * d, "c": spread, "w": m - 1}

    def _family(self) -> Family:
        return GaussianMixture.family(components=self.n_mix, **self._options())

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        n, m = self.n_components, whole_number("n_mix", self.n_mix)
        if self._needs_init("w", "weights_"):
            self.weights_ = np.full((n, m), 1 / m)
        if self._needs_init("m", "means_"):
            x = complete_rows(X)
            labels = clusters(x, n, self.random_state)[1][: len(x)]
            groups = [x[labels == state] if state in labels else x for state in range(n)]
            self.means_ = np.array([clusters(rows, m, self.random_state)[0] for rows in groups])
        if self._needs_init("c", "covars_"):
            covars = self._first_covars(complete_rows(X), 1)
            covars = covars[0, 0] if self.covariance_type == "spherical" else covars
            self.covars_ = covars + np.zeros(self._covars_shape)

    def _flat(self, values: ArrayLike, *shape: int) -> FloatArray:
        """Values of this shape for each state and component, with a row for each of the core's Gaussians."""
        return np.add(values, np.zeros((self.n_components, self.n_mix, *shape))).reshape(-1, *(shape or (1,)))

    def _scatter_prior(self) -> tuple[FloatArray, FloatArray]:
        """`covars_prior` and `covars_weight` as an imaginary sum of squares and its weight."""
        m, d, prior, weight = self.n_mix, self.n_features, self.covars_prior, self.covars_weight
        if self.covariance_type == "diag":
            return 2 * self._flat(given(weight, 0.0), d), 2 * self._flat(given(prior, -1.5), d) + 3
        if self.covariance_type == "spherical":
            # hmmlearn's default is neutral only if m equals d, so it would undo a little of the search's work.
            shape = self._flat(given(prior, -1 - (d if self._searched else m) / 2))
            return 2 * self._flat(given(weight, 0.0)) / d, 1 + 2 * (shape + 1) / d
        scatter = np.full(self._covars_shape, given(prior, 0.0), np.float64)
        neutral = -(d + 1 + (m if self.covariance_type == "tied" else 1))
        weight = np.full(scatter.shape[:-2], given(weight, neutral), np.float64) - neutral
        if self.covariance_type == "tied":
            scatter, weight = scatter.repeat(m, axis=0), weight.repeat(m)
        return scatter.reshape((-1, 1) if self._by_column else (-1, d, d)), weight.reshape(-1, 1)

    def _given_chain(self) -> dict[str, FloatArray]:
        # Mixtures have many optima of like height. Under dense transitions, one start keeps to the same among them
        # however the rows are cut into sequences, which hmmlearn's users count on.
        chain = super()._given_chain()
        return {} if chain.get("transitions", np.ones(1)).all() else chain

    def _maximize(self, emission: GaussianMixture, statistics: MixtureStatistics) -> Emission:
        """As in hmmlearn, the covariances are taken about the old means. That is EM in two conditional steps."""
        place, pull = self._flat(self.means_prior, self.n_features), self._flat(self.means_weight)
        frozen = _SPREADS + tuple(name for name in ("means", "weights") if name[0] not in self.params)
        pseudocount = pseudocounts(self.weights_prior)
        moved = emission.update(statistics, frozen, pseudocount, self._least_count, prior=GaussianPrior(place, pull))
        if "c" not in self.params:
            return moved
        # The prior on the means is charged for the new ones.
        shift = (emission.means - moved.means).reshape(place.shape)
        prior = GaussianPrior(place + shift, pull, *self._scatter_prior())
        spread = emission.update(statistics, ("means", "weights"), prior=prior, min_variance=self._floor)
        return spread.replace(weights=moved.weights, means=moved.means)

    def _shapes_of_sums(self) -> dict[str, tuple[int, ...]]:
        shape = (self.n_components, self.n_mix)
        sums = {"m_n": (*shape, self.n_features), "c_n": self._covars_shape}
        return {"post_mix_sum": shape, "post_sum": shape[:1], **sums}

    def _prior_totals(self) -> FloatArray:
        return self._flat(self.means_weight) * self._flat(self.means_prior, self.n_features)

    def _initialize_sufficient_statistics(self) -> Stats:
        stats = super()._initialize_sufficient_statistics()
        stats["m_n"] += self._prior_totals().reshape(stats["m_n"].shape)
        return stats

    def _as_sums(self, statistics: MixtureStatistics) -> Stats:
        counts, seen = statistics
        squares = seen.scatter_about(self._flat(self.means_, self.n_features)).reshape(*counts.shape, -1)
        if self.covariance_type in ("tied", "spherical"):
            squares = squares.sum(axis=1 if self.covariance_type == "tied" else 2)
        totals = (seen.weight * seen.mean).reshape(*counts.shape, -1)
        sums = {"m_n": totals, "c_n": squares.reshape(self._covars_shape)}
        return {"post_mix_sum": counts, "post_sum": counts.sum(axis=1), **sums}

    def _from_sums(self, stats: Stats) -> MixtureStatistics:
        counts, squares, d = stats["post_mix_sum"], stats["c_n"], self.n_features
        check_shape("stats['c_n']", squares, self._covars_shape, "the covariances")
        # Sums that the update pools anyway may be shared out evenly.
        if self.covariance_type == "tied":
            squares = squares[:, None] / self.n_mix
        elif self.covariance_type == "spherical":
            squares = squares[..., None] / d
        squares = self._flat(squares, d, d) if self.covariance_type in ("full", "tied") else self._flat(squares, d)
        totals = self._flat(stats["m_n"], d) - self._prior_totals()
        return MixtureStatistics(counts, moments(counts.ravel(), totals, squares, self._flat(self.means_, d)))

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        emission: Any = self._model().emission

        def finish(states: IntArray, draws: list[tuple[float, FloatArray]]) -> FloatArray:
            uniforms, noise = zip(*draws)
            chosen = choose(np.array(running_totals(emission.weights)), states, np.array(uniforms))
            return from_noise(emission.components, states * self.n_mix + chosen, noise)

        return lambda state: (rng.random_sample(), rng.standard_normal(self.n_features)), finish
