"""The hidden Markov model."""

import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark import inference
from hidmark.arrays import (
    FloatArray,
    IntArray,
    check_shape,
    check_sums,
    distinct_names,
    distributions,
    non_negative,
    read_only,
    safe_log,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.emissions import Emission, Mixed, Regression
from hidmark.emissions.choice import family_name
from hidmark.errors import ModelError
from hidmark.inference import Chain, Observations
from hidmark.inference.alternatives import drawn_paths, ranked_paths
from hidmark.inference.forecast import Forecast, forecast
from hidmark.inference.sampling import LONGEST_SAMPLE, Walker, paths_from
from hidmark.inference.stream import Stream
from hidmark.io import model_file
from hidmark.io.tables.folders import Files
from hidmark.results import Path, Posterior, Sample
from hidmark.runtime.files import PathLike, new_array_file
from hidmark.transitions import Transitions, as_transitions
from hidmark.transitions.covariate import read_covariates
from hidmark.transitions.stationary import stationary_distribution
from hidmark.values import Value, storable


@storable("hmm")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class HMM(Value):
    """A hidden Markov model: an immutable value, checked once.

    Every method takes one sequence (a list, an array or a data frame, time first) or a `Batch` of several.
    It also takes a table's path, a folder, a glob or `Files`, as a Batch.

    Parameters
    ----------
    start : (n_states,) probabilities of the first state
    transitions : (n_states, n_states) probabilities from row to column; an array, a SciPy sparse matrix, or
        CovariateTransitions
    emission : the distribution of an observation in each state
    states : the states' names; by default 0, 1, ...
    end : (n_states,) probabilities that the sequence stops after each state. With its row, each sums to 1.
    columns : the names of the columns that the emission reads from a data frame
    by, time : the names of a data frame's id and time columns, for `batch` and the command line
    """

    start: FloatArray
    transitions: Any
    emission: Emission
    states: tuple[Any, ...]
    end: FloatArray | None
    columns: tuple[str, ...] | None
    by: str | None
    time: str | None

    def __init__(
        self,
        start: Any,
        transitions: Any,
        emission: Emission,
        states: Any = None,
        end: Any = None,
        columns: Any = None,
        by: str | None = None,
        time: str | None = None,
    ) -> None:
        start = distributions("start", start, 1)
        operator, end = _checked_transitions(as_transitions(transitions), end, len(start))
        if not isinstance(emission, Emission):
            raise ModelError(
                f"emission is {emission!r}, but must be an emission such as hm.Gaussian(means, variances)."
            )
        if emission.n_states != len(start):
            raise ModelError(f"The emission has {emission.n_states} states, but start has {len(start)}.")
        states = tuple(range(len(start))) if states is None else distinct_names("states", states, len(start))
        if columns is not None:
            names = [columns] if isinstance(columns, str) else map(str, columns)
            columns = distinct_names("columns", names, emission.n_columns)
        if not all(name is None or isinstance(name, str) for name in (by, time)):
            raise ModelError("by and time must be the names of columns.")
        self.set_fields(start=start, transitions=operator.matrix, emission=emission, states=states, end=end)
        self.set_fields(columns=columns, by=by, time=time, _operator=operator)

    def with_estimates(self, transitions: Any, **fields: Any) -> Self:
        """`replace`, without the checks: for an M-step, whose results are valid, and which on short data they slow."""
        model, operator = object.__new__(type(self)), as_transitions(transitions)
        estimates = {
            name: read_only(value) if isinstance(value, np.ndarray) else value for name, value in fields.items()
        }
        model.set_fields(**self.fields() | estimates | {"transitions": operator.matrix, "_operator": operator})
        return model

    @property
    def n_states(self) -> int:
        return len(self.start)

    @property
    def operator(self) -> Transitions:
        """The transitions, as the recursions take them."""
        return self.__dict__["_operator"]

    @cached_property
    def chain(self) -> Chain:
        return Chain(safe_log(self.start), self.operator, None if self.end is None else safe_log(self.end))

    @property
    def path_chain(self) -> Chain:
        """The chain on which paths are compared. It is `chain`, unless that has several paths for each of ours."""
        return self.chain

    def n_parameters(self, frozen: Collection[str] = ()) -> int:
        """How many numbers a fit estimates. Zeros are structure, not estimates."""
        ends = 0 if self.end is None else np.count_nonzero(self.end)
        free_moves = (np.count_nonzero(self.operator.weights) - self.n_states) * (1 + len(self.operator.covariates))
        counts = {"start": np.count_nonzero(self.start) - 1, "transitions": free_moves, "end": ends}
        if "emission" not in frozen:
            counts.update(self.emission.free_parameters())
        return int(sum(count for name, count in counts.items() if name not in frozen))

    @property
    def observed_columns(self) -> tuple[str, ...]:
        """The names of the columns that are modelled, which leaves out any covariates."""
        if isinstance(self.emission, Mixed):
            return tuple(self.emission.parts)
        count = self.emission.n_columns
        names = self.columns or (("x",) if count == 1 else tuple(f"x{index}" for index in range(count)))
        if isinstance(self.emission, Regression):
            return tuple(key if isinstance(key, str) else names[key] for key in self.emission.response)
        return names

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the columns that the transitions or the emission depend on, but that are not modelled."""
        own = self.emission.covariates if isinstance(self.emission, Regression) else ()
        names = (self.columns[key] if self.columns and isinstance(key, int) else key for key in own)
        return tuple(dict.fromkeys([*self.operator.covariates, *map(str, names)]))

    @property
    def column_families(self) -> dict[str, str]:
        """The name of each observed column's family."""
        parts = self.emission.parts if isinstance(self.emission, Mixed) else {}
        return {name: family_name(parts.get(name, self.emission)) for name in self.observed_columns}

    def batch(self, frame: Any) -> Batch:
        """Split and sort a data frame by this model's id and time columns."""
        return Batch.from_frame(frame, by=self.by, time=self.time)

    def observations(self, data: Any) -> Observations:
        """`data` ready for the recursions, with a frame's columns matched by name."""
        if (files := Files.of(data)) is not None:
            return self.observations(Batch.concatenate(list(self._each_file(files, lambda batch: batch))))
        batch, covariates = Batch.of(data), None
        if batch.names is not None and self.by is not None and batch.by is None:
            batch.check_single_id(self.by)
        if self.operator.covariates:
            covariates = read_covariates(batch, self.operator.covariates)
            batch = batch if self.columns else batch.without(self.operator.covariates)
        if batch.names is not None and self.columns is not None:
            batch = batch.select(self.columns)
        return Observations(batch, self.emission.encode(batch), covariates)

    def _each_file(self, files: Files, function: Callable[[Batch], Any]) -> Iterator[Any]:
        read = files.reader_for_model(self)
        for path in files.paths:
            with read(path) as batch:
                yield function(batch)

    def log_likelihood(self, data: Any) -> Any:
        """log P(observations): a float, or an array with one for each sequence of a Batch. -inf if impossible."""
        if (files := Files.of(data)) is not None:
            return np.concatenate(list(self._each_file(files, self.log_likelihood)))
        observed = self.observations(data)
        return per_sequence(inference.log_likelihoods(self.chain, self.emission, observed), observed.batch)

    def viterbi(self, data: Any) -> Path:
        """The most probable path. Ties go to the lowest state."""
        observed = self.observations(data)
        scores, states = inference.best_paths(self.path_chain, self.emission, observed)
        return Path(observed.batch, self.states, self._visible(states), per_sequence(scores, observed.batch))

    def best_paths(self, data: Any, count: int) -> list[Path]:
        """The `count` most probable paths of one sequence, best first; fewer if fewer are possible."""
        observed = self.observations(data)
        scores, paths = ranked_paths(self.path_chain, self.emission, observed, count)
        return [Path(observed.batch, self.states, self._visible(path), float(s)) for s, path in zip(scores, paths)]

    def sample_paths(self, data: Any, count: int, seed: Any = None) -> IntArray:
        """(count, T) paths of one sequence, each drawn with its probability given the observations."""
        rng = np.random.default_rng(seed)
        return self._visible(drawn_paths(self.chain, self.emission, self.observations(data), count, rng))

    def _visible(self, path: IntArray) -> IntArray:
        return self.chain.emission_of[path] if self.chain.shares_emissions else path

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
        shape = (observed.batch.n_rows, self.n_states)
        if isinstance(out, str | os.PathLike):
            with new_array_file(out, shape) as probs:
                scores, _ = inference.posteriors(self.chain, self.emission, observed, smooth, probs)
            probs = np.load(out, mmap_mode="r")
        else:
            out = np.empty(shape) if out is None else out
            scores, probs = inference.posteriors(self.chain, self.emission, observed, smooth, out)
        return Posterior(observed.batch, self.states, probs, per_sequence(scores, observed.batch))

    def stream(self, lag: int = 0) -> Stream:
        """Follow one sequence live, an observation at a time. Answers come `lag` steps late."""
        return Stream(self.chain, self.emission, self.observations, self.states, lag)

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
        """The transitions as a dense array; with covariates, those at their means."""
        return self.transitions.toarray() if hasattr(self.transitions, "toarray") else self.operator.weights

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
            states, batch = self._draw_paths(length, sequences, rng)
        elif length is not None or sequences is not None or self.end is not None:
            raise ModelError("given= settles the lengths, so it cannot go with length, sequences or end probabilities.")
        else:
            batch = Batch.of(given)
            states = np.concatenate([self._path_given(sequence, rng) for sequence in batch])
        if isinstance(self.emission, Regression):
            each = zip(np.split(states, batch.offsets[1:-1]), batch)
            x = np.concatenate(
                [self.emission.simulate(path, rng, None, given if given is None else rows) for path, rows in each]
            )
        else:
            x = self.emission.sample(states, rng)
        named = self.columns or isinstance(self.emission, Mixed | Regression)
        return Sample(batch, self.states, states, x, self.observed_columns if named else None)

    def _draw_paths(
        self, length: int | None, sequences: int | None, rng: np.random.Generator
    ) -> tuple[IntArray, Batch]:
        if self.operator.covariates:
            raise ModelError(f"The transitions depend on {', '.join(self.operator.covariates)}. Pass those as given=.")
        if length is not None or self.end is None:
            whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // (length or 1))
        paths = [self._walker.path(length, rng) for _ in range(count)]
        states = self._visible(np.concatenate(paths))
        batch = Batch.of(states) if sequences is None else Batch.from_lengths(states, [len(path) for path in paths])
        batch.by = self.by
        return states, batch

    def _path_given(self, sequence: Batch, rng: np.random.Generator) -> IntArray:
        if not self.operator.covariates:
            return self._visible(self._walker.path(sequence.n_rows, rng))
        covariates = read_covariates(sequence, self.operator.covariates)
        return paths_from(self.chain, self.start, sequence.n_rows, covariates, 1, rng)[0]

    @cached_property
    def _walker(self) -> Walker:
        return Walker(np.exp(self.chain.log_start), self.chain.transitions, self.end)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        model_file.save(self, path)


def per_sequence(scores: FloatArray, batch: Batch) -> Any:
    """A float for a bare sequence, and the array for a Batch."""
    return float(scores[0]) if batch.single else scores


def _checked_transitions(operator: Transitions, end: Any, n_states: int) -> tuple[Transitions, FloatArray | None]:
    if operator.n_states != n_states:
        raise ModelError(f"transitions has {operator.n_states} states, but start has {n_states}.")
    if operator.covariates and end is not None:
        raise ModelError("Transitions with covariates cannot have end probabilities.")
    sums = operator.row_sums(operator.weights)
    if end is not None:
        end = non_negative("end", end, 1)
        check_shape("end", end, (n_states,), "the start probabilities")
        sums = sums + end
    if check_sums("transitions" if end is None else "transitions, with its end probability,", sums):
        operator = operator.with_weights(operator.weights / operator.by_source(sums))
        end = None if end is None else read_only(end / sums)
    return operator, end
