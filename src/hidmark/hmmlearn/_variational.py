"""Estimators that are fitted by variational Bayes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hidmark import inference
from hidmark.arrays import AnyArray, FloatArray, non_negative, safe_log
from hidmark.emissions import Emission
from hidmark.emissions.statistics import Statistics
from hidmark.hmmlearn._defaults import VARIATIONAL_STEPS, given
from hidmark.hmmlearn._estimator import Lengths, RandomState, batch_of
from hidmark.hmmlearn._fitting import AbstractHMM, Stats
from hidmark.inference import Chain, Observations
from hidmark.learning.expectation import InMemory
from hidmark.learning.variational import Beliefs, begin, pruned
from hidmark.learning.variational_beliefs import Dirichlet
from hidmark.models.hmm import HMM

_SUBNORM_HOOKS = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")
_CHAIN = {"s": "startprob", "t": "transmat"}


class VariationalBaseHMM(AbstractHMM):
    """The base of estimators that are fitted by variational Bayes. Scoring and decoding use the posterior means.

    Parameters
    ----------
    startprob_prior, transmat_prior : Dirichlet concentrations; by default 1 / n_components

    The others are those of BaseHMM. Each parameter `x_` has its concentrations in `x_prior_` and `x_posterior_`.
    """

    _expectation_hooks = (*_SUBNORM_HOOKS, "_accumulate_sufficient_statistics")
    #: What each row adds to hmmlearn's bound, by leaving a constant out of the density.
    _constant = 0.0
    #: The posterior that the latest E-step averaged over.
    _averaged: Beliefs

    startprob_prior: ArrayLike | None
    transmat_prior: ArrayLike | None
    startprob_posterior_: FloatArray
    transmat_posterior_: FloatArray

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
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

    # Between attributes and beliefs. A `stage` is "prior" or "posterior".

    def _dirichlet(self, name: str, stage: str) -> Dirichlet:
        return Dirichlet(np.asarray(getattr(self, f"{name}_{stage}_"), np.float64))

    def _belief(self, stage: str) -> Any:
        """The emission's."""
        return None

    def _beliefs(self, stage: str) -> Beliefs:
        return Beliefs(self._dirichlet("startprob", stage), self._dirichlet("transmat", stage), self._belief(stage))

    def _set_dirichlet(self, name: str, posterior: Dirichlet) -> None:
        setattr(self, f"{name}_posterior_", posterior.concentration)
        setattr(self, f"{name}_", posterior.mean)

    def _set_belief(self, posterior: Any, letters: str) -> None:
        """Set the emission's posterior and its mean, for the parts with these letters."""

    def _check_dirichlet(self, name: str, shape: tuple[int, ...]) -> None:
        for stage in ("prior", "posterior"):
            concentration = self._array(attribute := f"{name}_{stage}_", shape)
            if not concentration.min() >= 0:
                non_negative(attribute, concentration, len(shape))

    def _check(self) -> None:
        self._check_dirichlet("startprob", (self.n_components,))
        self._check_dirichlet("transmat", (self.n_components, self.n_components))

    # Starting values

    def _needs_any(self, code: str, *names: str) -> bool:
        return any(self._needs_init(code, f"{name}_{stage}_") for name in names for stage in ("posterior", "prior"))

    def _set_flat_prior(self, name: str, shape: tuple[int, ...]) -> None:
        setattr(self, f"{name}_prior_", np.full(shape, given(getattr(self, f"{name}_prior"), 1 / shape[-1]), float))

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        n, rng = self.n_components, check_random_state(self.random_state)
        if self._needs_any("s", "startprob"):
            self._set_flat_prior("startprob", (n,))
            self.startprob_posterior_ = np.full(n, np.asarray(lengths).size / n)
        if self._needs_any("t", "transmat"):
            self._set_flat_prior("transmat", (n, n))
            self.transmat_posterior_ = (np.eye(n) + rng.dirichlet(np.full(n, 5.0), n)) * len(X) / (2 * n)

    def _set_emission_prior(self, X: AnyArray) -> None:
        raise NotImplementedError

    def _start_from(self, model: HMM, X: AnyArray, lengths: Lengths) -> None:
        n = self.n_components
        self._needs_any("s", "startprob"), self._needs_any("t", "transmat")
        self._set_flat_prior("startprob", (n,))
        self._set_flat_prior("transmat", (n, n))
        self._set_emission_prior(X)
        observed = Observations.of(batch_of(X, lengths), model.emission)
        counts = inference.expected_counts(model.chain, model.emission, observed)[1]
        with np.errstate(under="ignore"):
            best = pruned(begin(self._beliefs("prior"), InMemory(observed), counts)).model.posterior
        self._set_dirichlet("startprob", best.start)
        self._set_dirichlet("transmat", best.transitions)
        self._set_belief(best.emission, self._emission_letters)

    def _begin_fit(self, X: AnyArray) -> None:
        """Parts that no step will update need their means too."""
        for name in _CHAIN.values():
            self._set_dirichlet(name, self._dirichlet(name, "posterior"))
        self._set_belief(self._belief("posterior"), self._emission_letters)

    # Steps

    def _estep_begin(self) -> None:
        self._averaged = posterior = self._beliefs("posterior")
        with np.errstate(under="ignore"):
            self.startprob_subnorm_, self.transmat_subnorm_ = (np.exp(part.expected_log) for part in posterior[:2])

    def _step_chain(self) -> Chain:
        with np.errstate(under="ignore"):
            return self._averaged.chain()

    def _step_emission(self) -> Emission:
        return self._averaged.emission.expected

    def _step_log_density(self, X: AnyArray) -> FloatArray:
        if self._overrides("_compute_subnorm_likelihood") and not self._overrides("_compute_subnorm_log_likelihood"):
            return safe_log(self._compute_subnorm_likelihood(X))
        return self._compute_subnorm_log_likelihood(X)

    def _compute_subnorm_log_likelihood(self, X: AnyArray) -> FloatArray:
        """Hook: one sequence's log-densities, averaged over the posterior."""
        if not self._emission_letters:
            raise NotImplementedError(f"A subclass must define one of: {', '.join(_SUBNORM_HOOKS)}.")
        return self._belief("posterior").expected.log_density(X) + self._constant

    def _compute_subnorm_likelihood(self, X: AnyArray) -> FloatArray:
        """Hook: the exponential of `_compute_subnorm_log_likelihood`."""
        return np.exp(self._compute_subnorm_log_likelihood(X))

    def _do_estep(self, X: AnyArray, lengths: Lengths) -> tuple[Stats, float]:
        stats, log_prob = super()._do_estep(X, lengths)
        return stats, log_prob + (0.0 if self._overrides(*self._expectation_hooks) else self._constant * len(X))

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        pairs = zip(self._averaged, self._beliefs("prior"))
        return curr_logprob - sum(posterior.divergence(prior) for posterior, prior in pairs if prior is not None)

    def _do_mstep(self, stats: Stats) -> None:
        for (letter, name), counts in zip(_CHAIN.items(), (stats["start"], stats["trans"])):
            if letter in self.params:
                prior = self._dirichlet(name, "prior")
                self._set_dirichlet(name, prior.updated(prior, counts))
        if set(self._emission_letters) & set(self.params):
            self._set_belief(self._updated_belief(self._emission_statistics(stats)), self.params)

    def _updated_belief(self, statistics: Statistics) -> Any:
        frozen = [name for name in ("means", "covariances") if name[0] not in self.params]
        return self._belief("posterior").updated(self._belief("prior"), statistics, frozen)
