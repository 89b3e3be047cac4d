"""What every estimator does with given parameters: check them, score, decode and sample."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from hidmark import inference
from hidmark.arrays import AnyArray, FloatArray, IntArray, check_shape, distributions, safe_log, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Emission, LogDensity
from hidmark.errors import DataError, ModelError
from hidmark.hmmlearn._lattices import supplied
from hidmark.inference import Chain, Observations
from hidmark.inference.plain import PlainRows
from hidmark.inference.sampling import LONGEST_SAMPLE
from hidmark.inference.short import MOST_ROWS, Short
from hidmark.transitions import Dense

DECODER_ALGORITHMS = frozenset(("viterbi", "map"))
_PACKAGE = f"{__package__}."
#: Attributes that only save time, and are left out of pickles.
_DERIVED = ("_built", "_averaged")
DENSITY_HOOKS = ("_compute_log_likelihood", "_compute_likelihood")
Lengths: TypeAlias = ArrayLike | None
RandomState: TypeAlias = int | np.random.RandomState | None
#: What to draw in a state, and how the states and their draws become observations.
Sampler: TypeAlias = tuple[Callable[[int], object], Callable[[IntArray, list[Any]], AnyArray]]


class Parts:
    """Checked parameters. An `HMM` would check them again after every step, which on short data takes as long."""

    def __init__(self, start: FloatArray, transitions: FloatArray, emission: Emission) -> None:
        self.start, self.transitions, self.emission = start, transitions, emission

    @cached_property
    def chain(self) -> Chain:
        return Chain(safe_log(self.start), Dense(self.transitions))

    @cached_property
    def short(self) -> Short:
        codes = self.emission.cell_codes
        return Short(self.chain, self.emission, PlainRows.of(codes) if codes else None)


class Estimator(BaseEstimator):
    """Mutable attributes in front of the core's immutable values, which are built again whenever they change.

    `X` is always (n_samples, n_features), and `lengths` cuts it into sequences.
    """

    #: The attributes that the emission is built from. With none, a subclass's hooks give the densities.
    _emission_attributes: ClassVar[tuple[str, ...]] = ()
    #: The latest model, after the values that it was built from.
    _built: tuple[list[object], Parts] | None = None
    #: The random numbers that `sample` goes on with, if it does not start again from `random_state`.
    _stream: np.random.RandomState | None = None

    n_components: int
    algorithm: str
    random_state: RandomState
    startprob_: FloatArray
    transmat_: FloatArray

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name not in _DERIVED}

    def _overrides(self, *hooks: str) -> bool:
        """Whether the user has replaced any of these methods."""
        if type(self).__module__.startswith(_PACKAGE):
            return not vars(self).keys().isdisjoint(hooks)
        return any(not getattr(getattr(self, hook), "__module__", "").startswith(_PACKAGE) for hook in hooks)

    # From attributes to a model

    def _emission(self) -> Emission:
        return LogDensity(self.n_components)

    def _values(self) -> list[object]:
        """All that the model depends on. Contents count, since programs change the arrays in place."""
        values: list[object] = [self.n_components, *map(vars(self).get, ("n_features", "n_mix", "covariance_type"))]
        for name in ("startprob_", "transmat_", *self._emission_attributes):
            if not hasattr(self, name):
                raise NotFittedError(f"This {type(self).__name__} has no {name.lstrip('_')}. Set it, or call fit.")
            array = np.asarray(getattr(self, name), np.float64)
            values += array.shape, array.tobytes()
        return values

    def _model(self) -> Parts:
        values = self._values()
        if self._built is None or self._built[0] != values:
            n = whole_number("n_components", self.n_components)
            start = distributions("startprob_", self._array("startprob_", (n,)), 1)
            transitions = distributions("transmat_", self._array("transmat_", (n, n)), 2)
            model = Parts(start, transitions, self._emission())
            self._built = self._values(), model  # building the emission may have set n_features
        return self._built[1]

    def _array(self, name: str, shape: tuple[int, ...]) -> AnyArray:
        """The attribute, which becomes an array if it was a list."""
        array = np.asarray(value := getattr(self, name))
        check_shape(name, array, shape, "n_components and the other settings")
        if array is not value:
            setattr(self, name, array)
        return array

    def _check(self) -> None:
        """Hook: raise a ValueError if a parameter is invalid."""
        self._model()

    def _check_sum_1(self, name: str) -> None:
        distributions(name, getattr(self, name), 1, 2)

    # From data to densities

    def _rows(self, X: ArrayLike, lengths: Lengths) -> tuple[AnyArray, Lengths]:
        X = np.asarray(X)
        if X.ndim != 2 or not X.size:
            hint = " For one feature, use X.reshape(-1, 1)." if X.ndim == 1 else ""
            raise DataError(f"X has shape {X.shape}, but must be (n_samples, n_features), and not empty.{hint}")
        return X if X.dtype.kind in "fiub" else Batch.of(X).numbers(), lengths

    def _compute_log_likelihood(self, X: AnyArray) -> FloatArray:
        """Hook: one sequence's (n_samples, n_components) log-densities. Define this or `_compute_likelihood`."""
        if self._emission_attributes:
            return self._model().emission.log_density(self._rows(X, None)[0])
        if not self._overrides("_compute_likelihood"):
            raise NotImplementedError("A subclass must define _compute_log_likelihood or _compute_likelihood.")
        return safe_log(self._compute_likelihood(X))

    def _compute_likelihood(self, X: AnyArray) -> FloatArray:
        """Hook: one sequence's (n_samples, n_components) densities."""
        # A subclass's log-densities may be built on these, so a family answers for itself where it can.
        own = self._emission_attributes or not self._overrides("_compute_log_likelihood")
        if not self._emission_attributes and own:
            raise NotImplementedError("A subclass must define _compute_log_likelihood or _compute_likelihood.")
        with np.errstate(under="ignore"):
            return np.exp(Estimator._compute_log_likelihood(self, X) if own else self._compute_log_likelihood(X))

    def _hooked_log_density(self, X: AnyArray) -> FloatArray:
        if self._overrides("_compute_likelihood") and not self._overrides("_compute_log_likelihood"):
            return safe_log(self._compute_likelihood(X))
        return self._compute_log_likelihood(X)

    def _by_sequence(
        self, hook: Callable[[AnyArray], ArrayLike], X: AnyArray, lengths: Lengths
    ) -> tuple[FloatArray, IntArray]:
        """The log-densities that `hook` gives for each sequence, end to end, and their lengths."""
        parts = [np.asarray(hook(part), np.float64) for part in split(X, lengths)]
        log_density = np.concatenate(parts)
        check_shape("The subclass's likelihood", log_density, (len(log_density), self.n_components), "the states")
        if np.isnan(log_density.min()):
            row = np.isnan(log_density).any(axis=1).argmax()
            raise ModelError(f"{type(self).__name__} gave a likelihood of NaN for row {row}.")
        return log_density, np.array([len(part) for part in parts])

    def _problem(self, X: ArrayLike, lengths: Lengths) -> tuple[Chain, Emission, Observations]:
        """The arguments of the recursions."""
        if self._overrides("_check"):
            self._check()
        model = self._model()
        X, lengths = self._rows(X, lengths)
        if self._emission_attributes and not self._overrides(*DENSITY_HOOKS):
            return model.chain, model.emission, Observations.of(batch_of(X, lengths), model.emission)
        return model.chain, *supplied(*self._by_sequence(self._hooked_log_density, X, lengths))

    def _short(self, X: object, lengths: object) -> Short | None:
        """The quick route, for one sequence in an array, and no hooks."""
        if lengths is not None or not isinstance(X, np.ndarray) or X.ndim != 2 or len(X) > MOST_ROWS:
            return None
        is_own = self._emission_attributes and not self._overrides("_check", *DENSITY_HOOKS)
        return self._model().short if is_own else None

    # The verbs

    def score(self, X: ArrayLike, lengths: Lengths = None) -> float:
        """The log-likelihood, summed over the sequences; -inf if they are impossible."""
        if (short := self._short(X, lengths)) and (score := short.log_likelihood(X)) is not None:
            return score
        return float(inference.log_likelihoods(*self._problem(X, lengths)).sum())

    def score_samples(self, X: ArrayLike, lengths: Lengths = None) -> tuple[float, FloatArray]:
        """The log-likelihood, and the (n_samples, n_components) smoothed state probabilities."""
        if (short := self._short(X, lengths)) and (found := short.posterior(X, smooth=True)):
            return found
        scores, probs = inference.posteriors(*self._problem(X, lengths))
        return float(scores.sum()), probs

    def predict_proba(self, X: ArrayLike, lengths: Lengths = None) -> FloatArray:
        """The (n_samples, n_components) smoothed state probabilities."""
        return self.score_samples(X, lengths)[1]

    def decode(self, X: ArrayLike, lengths: Lengths = None, algorithm: str | None = None) -> tuple[float, IntArray]:
        """A score and a state for each sample.

        "viterbi" gives the best path, with its log probability. "map" gives the likeliest state at each step, with
        the number of them that can be expected to be right.
        """
        algorithm = algorithm or self.algorithm
        if algorithm not in DECODER_ALGORITHMS:
            raise ModelError(f"algorithm is {algorithm!r}, but must be 'viterbi' or 'map'.")
        if algorithm == "viterbi":
            if (short := self._short(X, lengths)) and (found := short.best_path(X)):
                return found
            scores, states = inference.best_paths(*self._problem(X, lengths))
        else:
            probs = self.predict_proba(X, lengths)
            states = probs.argmax(axis=1)
            scores = np.take_along_axis(probs, states[:, None], axis=1)
        return float(scores.sum()), states

    def predict(self, X: ArrayLike, lengths: Lengths = None) -> IntArray:
        """The states of `decode`."""
        return self.decode(X, lengths)[1]

    def sample(
        self, n_samples: int = 1, random_state: RandomState = None, currstate: int | None = None
    ) -> tuple[AnyArray, IntArray]:
        """Draw observations and their states, the first being `currstate` if that is given.

        Random numbers are used in hmmlearn's order, a state and then its observation, so a seed gives its sample.
        """
        if self._overrides("_check"):
            self._check()
        model = self._model()
        if random_state is None:
            random_state = self._stream or self.random_state
        rng = check_random_state(random_state)
        hooked = self._overrides("_generate_sample_from_state") or not self._emission_attributes
        draw, finish = Estimator._sampler(self, rng) if hooked else self._sampler(rng)
        rows, uniform = running_totals(model.transitions), rng.random_sample
        if currstate is None:
            currstate = bisect_right(running_totals(model.start), uniform())
        states = [state := whole_number("currstate", currstate, 0, self.n_components - 1)]
        draws = [draw(state)]
        for _ in range(whole_number("n_samples", n_samples, 1, LONGEST_SAMPLE) - 1):
            states.append(state := bisect_right(rows[state], uniform()))
            draws.append(draw(state))
        path = np.array(states)
        return finish(path, draws), path

    def _sampler(self, rng: np.random.RandomState) -> Sampler:
        return lambda state: self._generate_sample_from_state(state, random_state=rng), as_drawn

    def _generate_sample_from_state(self, state: int, random_state: RandomState = None) -> ArrayLike:
        """Hook: one (n_features,) observation."""
        if not self._emission_attributes:
            return ()
        draw, finish = self._sampler(check_random_state(random_state))
        return finish(np.array([state]), [draw(state)])[0]


def as_drawn(states: IntArray, draws: list[ArrayLike]) -> AnyArray:
    return np.atleast_2d(np.array(draws))


def running_totals(probs: FloatArray) -> list[Any]:
    """Cumulative probabilities to bisect. They end at exactly 1, so that no draw falls past them."""
    totals = probs.cumsum(axis=-1)
    return (totals / totals[..., -1:]).tolist()


def batch_of(X: AnyArray, lengths: Lengths) -> Batch:
    return Batch.of(X) if lengths is None else Batch.from_lengths(X, lengths)


def split(X: AnyArray, lengths: Lengths) -> list[AnyArray]:
    offsets = batch_of(X, lengths).offsets
    return [X[first:last] for first, last in pairwise(offsets)]
