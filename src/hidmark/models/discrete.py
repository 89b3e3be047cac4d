"""The verbs of every model with discrete states. It compiles to a chain and an emission, and maps the result back."""

import os
from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark import inference
from hidmark.arrays import AnyArray, FloatArray, IntArray, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions.protocols import Simulates, offering
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts, Observations
from hidmark.inference.alternatives import drawn_paths, ranked_paths
from hidmark.inference.sampling import LONGEST_SAMPLE, Walker, paths_from
from hidmark.inference.stream import Stream
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.forecast import Forecast, forecast, predictive_cdf
from hidmark.results import Path, Posterior, Sample, View, per_sequence
from hidmark.runtime.files import new_array_file
from hidmark.transitions.covariate import read_covariates
from hidmark.transitions.stationary import stationary_distribution


class DiscreteModel(Model):
    #: Each state's probability of ending a sequence.
    end: FloatArray | None = None

    @property
    @abstractmethod
    def chain(self) -> Chain: ...

    @property
    def path_chain(self) -> Chain:
        """The chain on which paths are compared. It is `chain`, unless that has several paths for each of ours."""
        return self.chain

    @cached_property
    def view(self) -> View:
        """The way from the chain's states back to the model's own."""
        return View("", self.states)

    @property
    def views(self) -> list[View]:
        """The hidden variables that results are given for."""
        return [self.view]

    @abstractmethod
    def maximize(self, counts: Counts, constraints: Constraints) -> Self:
        """The M-step."""

    def _as_posterior(self, batch: Batch, probs: FloatArray, log_likelihood: Any) -> Any:
        return Posterior(batch, self.states, probs, log_likelihood)

    def _as_path(self, batch: Batch, path: IntArray, log_prob: Any) -> Any:
        return Path(batch, self.states, path, log_prob)

    def _as_sample(self, batch: Batch, path: IntArray, x: AnyArray) -> Any:
        named = self.columns or any(self.emission.roles.names) or self.emission.roles.covariates
        return Sample(batch, self.states, path, x, self.observed_columns if named else None)

    @property
    def driving_columns(self) -> tuple[str, ...]:
        return self.chain.transitions.covariates

    def log_likelihoods(self, observed: Observations) -> FloatArray:
        return inference.log_likelihoods(self.chain, self.emission, observed)

    def expect(self, observed: Observations) -> tuple[FloatArray, Counts]:
        return inference.expected_counts(self.chain, self.emission, observed)

    def occupancy(self, counts: Counts) -> FloatArray:
        transitions = self.chain.transitions
        return self.view.probs(transitions.row_sums(transitions.uses(counts.transitions)) + counts.end)

    def predictive_cdf(self, observed: Observations) -> FloatArray:
        return predictive_cdf(self.chain, self.emission, observed)

    def viterbi(self, data: Any) -> Path:
        """The most probable path. Ties go to the lowest state."""
        observed = self.observations(data)
        scores, path = inference.best_paths(self.path_chain, self.emission, observed)
        return self._as_path(observed.batch, self.view.path(path), per_sequence(scores, observed.batch))

    def best_paths(self, data: Any, count: int) -> list[Path]:
        """The `count` most probable paths of one sequence, best first; fewer if fewer are possible."""
        observed = self.observations(data)
        scores, paths = ranked_paths(self.path_chain, self.emission, observed, count)
        return [self._as_path(observed.batch, self.view.path(path), float(s)) for s, path in zip(scores, paths)]

    def sample_paths(self, data: Any, count: int, seed: Any = None) -> IntArray:
        """(count, T) paths of one sequence, each drawn with its probability given the observations."""
        rng = np.random.default_rng(seed)
        return self.view.path(drawn_paths(self.chain, self.emission, self.observations(data), count, rng))

    def smooth(self, data: Any, out: Any = None) -> Posterior:
        """The probability of each state at each step, given the whole sequence.

        `out` is a (T, N) array to fill, or the name of a .npy file to write block by block.
        """
        return self._posterior(data, True, out)

    def filter(self, data: Any, out: Any = None) -> Posterior:
        """The probability of each state at each step, given the past and the present only. `out` is as for `smooth`."""
        return self._posterior(data, False, out)

    def _posterior(self, data: Any, smooth: bool, out: Any) -> Posterior:
        observed = self.observations(data)
        if isinstance(out, str | os.PathLike):
            with new_array_file(out, (observed.batch.n_rows, self.n_states)) as probs:
                scores, _ = inference.posteriors(self.chain, self.emission, observed, smooth, probs, self.view)
            probs = np.load(out, mmap_mode="r")
        else:
            scores, probs = inference.posteriors(self.chain, self.emission, observed, smooth, out, self.view)
        return self._as_posterior(observed.batch, probs, per_sequence(scores, observed.batch))

    def stream(self, lag: int = 0) -> Stream:
        """Follow one sequence live, an observation at a time. Answers come `lag` steps late."""
        return Stream(self.chain, self.emission, self.observations, self.views, lag)

    def forecast(
        self, data: Any, steps: int | None = None, level: float = 0.95, given: Any = None, seed: Any = 0
    ) -> Forecast:
        """The states and observations of the `steps` steps after each sequence, if it goes on; by default of one.

        A model with covariates needs their future values `given`: a frame, or a Batch with a sequence for each.
        `seed` matters only where the observations have to be simulated.
        """
        return forecast(self, self.observations(data), steps, level, given, np.random.default_rng(seed))

    @property
    def matrix(self) -> FloatArray:
        """The transitions between the model's states as a dense array; with covariates, those at their means."""
        return self.chain.transitions.dense

    def dwell_times(self) -> FloatArray:
        """The expected number of steps in one stay in each state."""
        with np.errstate(divide="ignore"):
            return 1 / (1 - self.matrix.diagonal())

    def stationary_distribution(self) -> FloatArray:
        """The share of the steps that each state gets in the long run."""
        if self.end is not None:
            raise ModelError("A model with end probabilities has no long run.")
        return stationary_distribution(self.matrix)

    def sample(
        self, length: int | None = None, seed: Any = None, *, sequences: int | None = None, given: Any = None
    ) -> Sample:
        """Draw one sequence of `length` steps, or as many as `sequences`.

        With end probabilities a sequence stops when it ends, and `length` is an optional limit. A model with
        covariates needs them `given`, as a frame or a Batch, and draws one observation for each of its rows.
        """
        rng = np.random.default_rng(seed)
        if given is None:
            path, batch = self._draw_paths(length, sequences, rng)
        elif length is not None or sequences is not None or self.end is not None:
            raise ModelError("given= settles the lengths, so it cannot go with length, sequences or end probabilities.")
        else:
            batch = Batch.of(given)
            path = np.concatenate([self._path_given(sequence, rng) for sequence in batch])
        emitting = self.chain.emission_of[path]
        if self.emission.roles.are_conditional:
            simulate, each = offering(self.emission, Simulates).simulate, np.split(emitting, batch.offsets[1:-1])
            x = np.concatenate([simulate(own, rng, None, None if given is None else b) for own, b in zip(each, batch)])
        else:
            x = self.emission.sample(emitting, rng)
        return self._as_sample(batch, self.view.path(path), x)

    def _draw_paths(
        self, length: int | None, sequences: int | None, rng: np.random.Generator
    ) -> tuple[IntArray, Batch]:
        if self.driving_columns:
            raise ModelError(f"The transitions depend on {', '.join(self.driving_columns)}. Pass those as given=.")
        if length is not None or self.end is None:
            whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // (length or 1))
        paths = [self._walker.path(length, rng) for _ in range(count)]
        states = np.concatenate(paths)
        batch = Batch.of(states) if sequences is None else Batch.from_lengths(states, [len(path) for path in paths])
        batch.by = self.by
        return states, batch

    def _path_given(self, sequence: Batch, rng: np.random.Generator) -> IntArray:
        if not self.driving_columns:
            return self._walker.path(sequence.n_rows, rng)
        covariates = read_covariates(sequence, self.driving_columns)
        return paths_from(self.chain, np.exp(self.chain.log_start), sequence.n_rows, covariates, 1, rng)[0]

    @cached_property
    def _walker(self) -> Walker:
        return Walker(np.exp(self.chain.log_start), self.chain.transitions, self.end)
