"""EM estimators for symbols and counts."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hidmark.arrays import AnyArray, FloatArray, distributions, non_negative
from hidmark.emissions import Categorical, Emission, Family, Multinomial, Poisson
from hidmark.emissions.base import by_column
from hidmark.emissions.families.poisson import GammaPrior
from hidmark.errors import DataError, ModelError
from hidmark.hmmlearn._defaults import EM_STEPS, START_PRIOR
from hidmark.hmmlearn._em import BaseHMM, pseudocounts
from hidmark.hmmlearn._estimator import Lengths, RandomState, Sampler, as_drawn
from hidmark.hmmlearn._families import Symbols, Tabular, check_counts
from hidmark.hmmlearn._fitting import Stats
from hidmark.hmmlearn._starts import complete_rows


class _Proportions(Tabular, BaseHMM):
    """An emission whose parameter is a distribution over the features."""

    _emission_letters, _emission_attributes = "e", ("emissionprob_",)

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        if self._needs_init("e", "emissionprob_"):
            weights = check_random_state(self.random_state).random_sample((self.n_components, self.n_features))
            self.emissionprob_ = weights / weights.sum(axis=1, keepdims=True)

    def _parameters_of(self, emission: Categorical | Multinomial) -> dict[str, FloatArray]:
        return {"e": emission.probs}


class CategoricalHMM(Symbols, _Proportions):
    """Symbols 0, 1, ..., in one column or one row. The letter "e" stands for `emissionprob_`.

    Parameters
    ----------
    emissionprob_prior : Dirichlet concentrations; 1 is no prior
    n_features : the size of the alphabet; by default the largest symbol's code plus one

    The others are those of BaseHMM.
    """

    emissionprob_prior: ArrayLike

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _maximize(self, emission: Categorical, statistics: FloatArray) -> Emission:
        pseudocount = pseudocounts(self.emissionprob_prior)
        if np.count_nonzero(pseudocount):
            # Here a zero is not structure: a prior lifts it.
            emission = Categorical(emission.probs + 1e-300 * (pseudocount > 0))
        return emission.maximize(statistics, pseudocount=pseudocount, least_count=self._least_count)


class MultinomialHMM(_Proportions):
    """Rows of counts, one for each category. The letter "e" stands for `emissionprob_`.

    Parameters
    ----------
    n_trials : each row's total, as a number or one for each row. By default `fit` reads them from the data.

    The others are those of BaseHMM.
    """

    n_trials: ArrayLike | None

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _emission(self) -> Multinomial:
        return Multinomial(distributions("emissionprob_", self._table(), 2))

    def _check_and_set_n_features(self, X: AnyArray) -> None:
        if X.shape[1] == 1:
            raise DataError("MultinomialHMM needs a column of counts for each category. For symbols: CategoricalHMM.")
        super()._check_and_set_n_features(X)
        check_counts(X, "counts")
        totals = np.einsum("rc->r", X, dtype=np.int64, casting="unsafe")
        if self.n_trials is None:
            self.n_trials = totals
        elif np.size(self.n_trials) not in (1, len(X)) or (totals != self.n_trials).any():
            raise DataError("The rows of X do not add up to n_trials. Set it to None to take the totals as they are.")

    def _family(self) -> Family:
        return Multinomial.family()

    def _maximize(self, emission: Multinomial, statistics: FloatArray) -> Emission:
        return emission.maximize(statistics, least_count=self._least_count)

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        if self.n_trials is None or np.ptp(self.n_trials):
            raise ModelError("To draw a sample, n_trials must be one number.")
        trials, probs = int(np.max(self.n_trials)), list(self._emission().probs)
        return lambda state: rng.multinomial(trials, probs[state]), as_drawn


class PoissonHMM(Tabular, BaseHMM):
    """Counts, independent across the columns. The letter "l" stands for the rates, `lambdas_`.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : imaginary events, and the imaginary steps that they took. Each state gets a share
        of both in proportion to its use.

    The others are those of BaseHMM.
    """

    _emission_letters, _emission_attributes = "l", ("lambdas_",)

    lambdas_prior: ArrayLike
    lambdas_weight: ArrayLike

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = START_PRIOR,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: RandomState = None,
        n_iter: int = EM_STEPS,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
    ) -> None:
        self._keep(locals())

    def _emission(self) -> Poisson:
        return Poisson(non_negative("lambdas_", self._table(), 2))

    def _parameters_of(self, emission: Poisson) -> dict[str, FloatArray]:
        return {"l": by_column(emission.rates)}

    def _family(self) -> Family:
        return Poisson.family()

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        super()._init(X, lengths)
        if self._needs_init("l", "lambdas_"):
            # Rates at spread-out quantiles, moved a little so that no two are equal and none is zero.
            n, rng = self.n_components, check_random_state(self.random_state)
            quantiles = np.quantile(np.abs(complete_rows(X)), (np.arange(n) + 0.5) / n, axis=0)
            self.lambdas_ = quantiles + rng.uniform(0.05, 0.5, quantiles.shape)

    def _maximize(self, emission: Poisson, statistics: FloatArray) -> Emission:
        use = statistics[:, self.n_features :]
        share = use / np.maximum(use.sum(axis=0), 1e-300)
        prior = GammaPrior(share * self.lambdas_prior, share * self.lambdas_weight)
        return emission.maximize(statistics, prior=prior, least_count=self._least_count)

    def _shapes_of_sums(self) -> dict[str, tuple[int, ...]]:
        return {**super()._shapes_of_sums(), "post": (self.n_components,)}

    def _as_sums(self, statistics: FloatArray) -> Stats:
        return {"obs": statistics[:, : self.n_features], "post": statistics[:, -1]}

    def _from_sums(self, stats: Stats) -> FloatArray:
        return np.hstack([stats["obs"], np.repeat(stats["post"][:, None], self.n_features, axis=1)])

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        rates = np.asarray(self.lambdas_, np.float64)
        if self.n_features > 8:
            return lambda state: rng.poisson(rates[state]), as_drawn
        # A call with an array costs as much as several with numbers, and draws the same.
        rows = rates.tolist()
        return lambda state: [rng.poisson(rate) for rate in rows[state]], as_drawn
