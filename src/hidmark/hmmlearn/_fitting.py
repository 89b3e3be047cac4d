"""How an estimator is fitted: its starting values, and the loop that calls a subclass's hooks."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hidmark import inference, learning
from hidmark.arrays import AnyArray, FloatArray, safe_log, whole_number
from hidmark.emissions import Emission, Family
from hidmark.emissions.statistics import Statistics
from hidmark.errors import DataError, ModelError
from hidmark.hmmlearn._defaults import given, step_limit
from hidmark.hmmlearn._estimator import DENSITY_HOOKS, Estimator, Lengths, RandomState, batch_of, split
from hidmark.hmmlearn._lattices import lattices, supplied
from hidmark.hmmlearn._monitor import ConvergenceMonitor, log
from hidmark.inference import Chain, Observations
from hidmark.learning.structure import suiting
from hidmark.models.hmm import HMM

Stats = dict[str, Any]

#: A search takes a few hundred steps, on a sample. A user who allows fewer than this gets one start.
_FEWEST_STEPS_FOR_SEARCH = 100


class AbstractHMM(Estimator):
    """An estimator that can be fitted.

    While no hook is replaced, a step is one pass of the core over all the sequences, and the statistics stay in the
    core's form, under "emission". A subclass that replaces one gets them in hmmlearn's form.
    """

    #: The letter in `params` and `init_params` for each part of the emission.
    _emission_letters: ClassVar[str] = ""
    _expectation_hooks: ClassVar[tuple[str, ...]] = (*DENSITY_HOOKS, "_accumulate_sufficient_statistics")
    _statistics_hooks: ClassVar[tuple[str, ...]] = ("_initialize_sufficient_statistics", "_do_estep", "_do_mstep")
    #: Whether, after a fit, each call of `sample` goes on from the one before even if `random_state` is a number.
    _keeps_stream: ClassVar[bool] = False
    #: During a fit: its `X`, and that as the recursions take it.
    _training: tuple[AnyArray, Observations] | None = None

    n_iter: int
    tol: float
    verbose: bool
    params: str
    init_params: str
    implementation: str
    n_features: Any

    def __init__(
        self,
        n_components: int,
        algorithm: str,
        random_state: RandomState,
        n_iter: int,
        tol: float,
        verbose: bool,
        params: str,
        init_params: str,
        implementation: str,
    ) -> None:
        self._keep(locals())

    def _keep(self, arguments: dict[str, object]) -> None:
        """Store a constructor's arguments untouched, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def __setattr__(self, name: str, value: object) -> None:
        # The monitor has copies of these, which would otherwise overrule `set_params`.
        if name in ("tol", "n_iter", "verbose") and "monitor_" in vars(self):
            setattr(self.monitor_, name, value)
        elif name == "random_state":
            self.__dict__.pop("_stream", None)
        super().__setattr__(name, value)

    def fit(self, X: ArrayLike, lengths: Lengths = None) -> Self:
        """Estimate the parameters named in `params`, first initialising those that are unset or in `init_params`."""
        X, lengths = self._rows(X, lengths)
        if self.implementation not in ("log", "scaling"):
            raise ModelError(f"implementation is {self.implementation!r}, but must be 'log' or 'scaling'.")
        steps = whole_number("n_iter", step_limit(self.n_iter), 0)
        batch = batch_of(X, lengths)
        self._searched = steps >= _FEWEST_STEPS_FOR_SEARCH and self._may_search()
        if self._searched:
            is_done = self._search(X, batch.lengths, steps)
        else:
            is_done = False
            self._init(X, batch.lengths)
        if not is_done:
            self._check()
            self._begin_fit(X)
            self._training = X, Observations(batch, batch.numbers())
            try:
                self._iterate(X, batch.lengths, min(steps, step_limit(getattr(self.monitor_, "n_iter", steps))))
            finally:
                del self._training
        if self._keeps_stream and self.random_state is not None:
            self._stream = check_random_state(self.random_state)
        return self

    def _iterate(self, X: AnyArray, lengths: Lengths, steps: int) -> None:
        self.monitor_._reset()
        for _ in range(steps):
            stats, log_prob = self._do_estep(X, lengths)
            objective = self._compute_lower_bound(log_prob)
            self._do_mstep(stats)
            self.monitor_.report(objective)
            if self.monitor_.converged:
                return
        if steps and steps != self.n_iter and steps == step_limit(self.n_iter):
            log.warning("The fit had not converged after %d steps. Raise n_iter, or use fewer states.", steps)

    # Starting values

    def _may_search(self) -> bool:
        """Whether the search may choose the emission's starting values. The chain's may be the user's."""
        ours, chain = {*self.init_params} & {*self.params}, self._given_chain()
        settled = {"s"} if "start" in chain else set()
        settled |= {"t"} if "transitions" in chain else set()
        if not self._emission_letters or not {*"st", *self._emission_letters} <= ours | settled:
            return False
        return not self._overrides("_init", *self._expectation_hooks, *self._statistics_hooks)

    def _given_chain(self) -> dict[str, FloatArray]:
        """The "start" and "transitions" that the user has set, and that `fit` is to begin from."""
        return {}

    def _search(self, X: AnyArray, lengths: Lengths, steps: int) -> bool:
        """Start from the best fit that `hidmark.fit` finds. Return whether that leaves nothing to do."""
        self._check_and_set_n_features(X)
        self._warn_if_too_little(X)
        seed = int(check_random_state(self.random_state).randint(2**31))
        data, family, chain = batch_of(X, lengths), self._family(), self._given_chain()
        options: Any = {"seed": seed, "max_iter": steps, "warn": False, "topology": chain.get("transitions")}
        options["start"] = None if given(getattr(self, "startprob_prior", None), None) is None else "free"
        with np.errstate(under="ignore"):
            fit = learning.fit(data, self.n_components, family, **options)
        if fit.unused_states:
            log.warning("The data never visits the states %s, so their parameters mean nothing.", fit.unused_states)
        self._start_from(suiting(fit.model, chain, data) if chain else fit.model, X, lengths)
        if chain or not (fit.converged and self._fits_as_core()):
            return False
        self.monitor_._reset()
        for objective in fit.history:  # less the start's prior, which hmmlearn's histories leave out
            self.monitor_.report(objective - fit.history[-1] + fit.log_likelihood)
        return self.monitor_.converged

    def _fits_as_core(self) -> bool:
        """Whether this estimator's own steps would maximise just what `hidmark.fit` has."""
        return False

    def _family(self) -> Family:
        raise NotImplementedError

    def _start_from(self, model: HMM, X: AnyArray, lengths: Lengths) -> None:
        raise NotImplementedError

    def _init(self, X: AnyArray, lengths: Lengths = None) -> None:
        """Hook: set each parameter for which `_needs_init` is true."""
        whole_number("n_components", self.n_components)
        self._check_and_set_n_features(X)
        self._warn_if_too_little(X)

    def _needs_init(self, code: str, name: str) -> bool:
        if not hasattr(self, name):
            return True
        if code in self.init_params:
            log.warning("%s is set, but will be overwritten, since init_params has %r.", name, code)
        return code in self.init_params

    def _check_and_set_n_features(self, X: AnyArray) -> None:
        if self.__dict__.setdefault("n_features", X.shape[1]) != X.shape[1]:
            raise DataError(f"X has {X.shape[1]} columns, but the model has {self.n_features}.")

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """Hook: how many free numbers each letter stands for."""
        n = self.n_components
        return {"s": n - 1, "t": n * (n - 1)}

    def _warn_if_too_little(self, X: AnyArray) -> None:
        counts = self._get_n_fit_scalars_per_param() or {}
        free = sum(count for letter, count in counts.items() if letter in self.params)
        if free > X.size:
            log.warning("%d values cannot settle %d free parameters: expect a degenerate solution.", X.size, free)

    # Steps

    def _begin_fit(self, X: AnyArray) -> None:
        """Work out what all the steps share."""

    def _estep_begin(self) -> None:
        """Hook: called before each E-step."""

    def _step_chain(self) -> Chain:
        return self._model().chain

    def _step_emission(self) -> Emission:
        return self._model().emission

    def _step_log_density(self, X: AnyArray) -> FloatArray:
        return self._hooked_log_density(X)

    def _do_estep(self, X: AnyArray, lengths: Lengths) -> tuple[Stats, float]:
        self._estep_begin()
        if not self._emission_letters or self._overrides(*self._expectation_hooks):
            return self._expect_by_sequence(X, lengths)
        emission = self._step_emission()
        prepared = self._training
        observed = prepared[1] if prepared and X is prepared[0] else Observations.of(batch_of(X, lengths), emission)
        scores, counts = inference.expected_counts(self._step_chain(), emission, observed)
        chain = {"nobs": len(scores), "start": counts.start, "trans": counts.transitions}
        if not self._overrides(*self._statistics_hooks):
            return {**chain, "emission": counts.emission}, float(scores.sum())
        stats = self._initialize_sufficient_statistics()
        _add_to(stats, {**chain, **self._as_sums(counts.emission)})
        return stats, float(scores.sum())

    def _expect_by_sequence(self, X: AnyArray, lengths: Lengths) -> tuple[Stats, float]:
        stats, total = self._initialize_sufficient_statistics(), 0.0
        densities = self._by_sequence(self._step_log_density, X, lengths)
        results = lattices(self._step_chain(), *densities, scaling=self.implementation == "scaling")
        for sequence, (score, arrays) in zip(split(X, lengths), results):
            self._accumulate_sufficient_statistics(stats, sequence, *arrays)
            total += score
        return stats, total

    def _initialize_sufficient_statistics(self) -> Stats:
        """Hook: the sums of an E-step, at zero."""
        n = self.n_components
        sums = {name: np.zeros(shape) for name, shape in self._shapes_of_sums().items()}
        return {"nobs": 0, "start": np.zeros(n), "trans": np.zeros((n, n)), **sums}

    def _accumulate_sufficient_statistics(
        self,
        stats: Stats,
        X: AnyArray,
        lattice: FloatArray,
        posteriors: FloatArray,
        fwdlattice: FloatArray,
        bwdlattice: FloatArray,
    ) -> None:
        """Hook: add one sequence to `stats`. `lattice` has its densities: logarithms, unless "scaling" was chosen."""
        stats["nobs"] += 1
        if "s" in self.params:
            stats["start"] += posteriors[0]
        if "t" in self.params:
            log_density = safe_log(lattice) if self.implementation == "scaling" else lattice
            stats["trans"] += inference.expected_counts(self._step_chain(), *supplied(log_density))[1].transitions
        if self._emission_letters:
            _add_to(stats, self._as_sums(self._step_emission().statistics(X, posteriors)))

    def _shapes_of_sums(self) -> dict[str, tuple[int, ...]]:
        """The emission's entries in hmmlearn's statistics."""
        return {}

    def _as_sums(self, statistics: Statistics) -> Stats:
        """The core's statistics in hmmlearn's form. `_from_sums` is the reverse."""
        return {}

    def _from_sums(self, stats: Stats) -> Statistics:
        return None

    def _emission_statistics(self, stats: Stats) -> Statistics:
        return stats["emission"] if self._emission_letters and "emission" in stats else self._from_sums(stats)

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        return curr_logprob

    def _do_mstep(self, stats: Stats) -> None:
        """Hook: update the parameters named in `params`."""


def _add_to(stats: Stats, sums: Stats) -> None:
    for name, value in sums.items():
        stats[name] += value
