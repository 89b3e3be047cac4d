"""Estimators that are fitted by EM."""

import inspect
import string
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from hidmark.arrays import AnyArray, FloatArray, distributions
from hidmark.emissions import Emission
from hidmark.emissions.statistics import LEAST_COUNT, Floats, Statistics, proportions
from hidmark.hmmlearn._defaults import EM_STEPS, START_PRIOR, given
from hidmark.hmmlearn._estimator import Lengths, Parts, RandomState
from hidmark.hmmlearn._fitting import AbstractHMM, Stats
from hidmark.hmmlearn._monitor import ConvergenceMonitor
from hidmark.models.hmm import HMM
from hidmark.transitions.stationary import stationary_distribution

# Steps from the user's own values keep probabilities off zero by too little to show in any result.
_PLAIN_LEAST_COUNT = 1e-40
_LEAST_FALL = 1e-3


class BaseHMM(AbstractHMM):
    """The base of estimators that are fitted by EM. A subclass supplies its emission through the hooks.

    Parameters
    ----------
    n_components : the number of states
    startprob_prior, transmat_prior : Dirichlet concentrations; 1 is no prior
    algorithm : the default of `decode` and `predict`: "viterbi" or "map"
    random_state : None, a seed or a RandomState
    n_iter, tol : stop after `n_iter` steps, or after one that gains less than `tol`. If `n_iter` is left at its
        default, the fit goes on until it converges.
    params, init_params : the letters of what `fit` updates and initialises: "s" for `startprob_`, "t" for
        `transmat_`, and those of the emission
    implementation : "log" or "scaling": the form of the lattices that hooks are given. Results do not depend on it.
    """

    _searched = False

    startprob_prior: ArrayLike
    transmat_prior: ArrayLike

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def get_stationary_distribution(self) -> FloatArray:
        """The probabilities of the states in the long run."""
        if not hasattr(self, "transmat_"):
            raise NotFittedError(f"This {type(self).__name__} has no transmat_. Set it, or call fit.")
        return stationary_distribution(distributions("transmat_", self.transmat_, 2))

    def aic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return -2 * self.score(X, lengths) + float(np.log(len(self._rows(X, lengths)[0]))) * self._n_parameters()

    def _n_parameters(self) -> int:
        if not self._emission_letters and not self._overrides("_get_n_fit_scalars_per_param"):
            raise NotImplementedError("For aic and bic, a subclass must define _get_n_fit_scalars_per_param.")
        return sum((self._get_n_fit_scalars_per_param() or {}).values())

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        n = self.n_components
        if self._needs_init("s", "startprob_"):
            self.startprob_ = np.full(n, 1 / n)
        if self._needs_init("t", "transmat_"):
            # Sticky and well away from zero, which EM is slow to leave; and uneven, to part states that start alike.
            self.transmat_ = (np.eye(n) + check_random_state(self.random_state).dirichlet(np.full(n, 5.0), n)) / 2

    @property
    def _attribute_of(self) -> dict[str, str]:
        """The attribute that holds what each letter stands for."""
        return dict(zip("st" + self._emission_letters, ("startprob_", "transmat_", *self._emission_attributes)))

    def _start_from(self, model: HMM, X: AnyArray, lengths: Lengths) -> None:
        letters = [code for code, name in self._attribute_of.items() if self._needs_init(code, name.lstrip("_"))]
        self._adopt(model, "".join(letters))

    def _fits_as_core(self) -> bool:
        is_stock = type(self).__module__.startswith(f"{__package__}.") and type(self.monitor_) is ConvergenceMonitor
        if not is_stock or self._overrides("_check", "_estep_begin", "_compute_lower_bound"):
            return False
        kind: type = type(self)
        priors = ((getattr(self, name), default) for name, default in _default_priors(kind))
        return all(type(own) is type(default) and own == default for own, default in priors)

    def _iterate(self, X: AnyArray, lengths: Lengths, steps: int) -> None:
        # From the search's maximum, priors lower the likelihood, which a monitor would take for convergence.
        previous = np.inf
        for _ in range(steps if self._searched and not self._fits_as_core() else 0):
            stats, log_prob = self._do_estep(X, lengths)
            self._do_mstep(stats)
            if log_prob > previous - _LEAST_FALL:
                break
            previous = log_prob
        super()._iterate(X, lengths, steps)

    def _given_chain(self) -> dict[str, FloatArray]:
        names = {"s": ("start", "startprob_"), "t": ("transitions", "transmat_")}
        kept = (pair for code, pair in names.items() if code not in self.init_params and hasattr(self, pair[1]))
        return {part: np.asarray(getattr(self, attribute), float) for part, attribute in kept}

    def _adopt(self, model: HMM | Parts, letters: str) -> None:
        """Set the attributes with these letters from `model`, whose other parts are already this estimator's."""
        values = {"s": model.start, "t": model.transitions, **self._parameters_of(model.emission)}
        names = self._attribute_of
        for letter, value in values.items():
            if letter in letters:
                setattr(self, names[letter], np.array(value))

    def _parameters_of(self, emission: Any) -> dict[str, FloatArray]:
        """The emission's parameters in hmmlearn's shapes, by letter."""
        return {}

    @property
    def _least_count(self) -> float:
        return LEAST_COUNT if self._searched else _PLAIN_LEAST_COUNT

    def _do_mstep(self, stats: Stats) -> None:
        model, least = self._model(), self._least_count
        start, transitions, emission = model.start, model.transitions, model.emission
        if "s" in self.params:
            spread = 1 / np.count_nonzero(start) if self._searched else 0.0
            start = proportions(stats["start"] + pseudocounts(given(self.startprob_prior, 1.0 + spread)), start, least)
        if "t" in self.params:
            transitions = proportions(stats["trans"] + pseudocounts(self.transmat_prior), transitions, least)
        if not set(self._emission_letters).isdisjoint(self.params):
            emission = self._maximize(emission, self._emission_statistics(stats))
        model = Parts(start, transitions, emission)
        self._adopt(model, self.params)
        self._built = self._values(), model

    def _maximize(self, emission: Any, statistics: Statistics) -> Emission:
        """The emission's own update, with hmmlearn's priors put in its terms."""
        return emission


@cache
def _default_priors(kind: type) -> list[tuple[str, object]]:
    parameters = inspect.signature(kind).parameters
    return [(name, own.default) for name, own in parameters.items() if name.endswith(("_prior", "_weight"))]


def pseudocounts(concentration: ArrayLike) -> Floats:
    """A Dirichlet prior as imaginary counts."""
    return concentration - 1 if isinstance(concentration, float) else np.subtract(concentration, 1)
