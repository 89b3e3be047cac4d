"""The verbs of every model with discrete states. It compiles to a chain and an emission, and maps the result back."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark import inference
from hidmark.arrays import AnyArray, FloatArray, IntArray, Seed, whole_number
from hidmark.data.batch import Batch
from hidmark.data.design import Design
from hidmark.data.grid import padded_counts
from hidmark.emissions.families.categorical import label_codes
from hidmark.emissions.protocols import Simulates, offering
from hidmark.errors import ModelError, argument
from hidmark.inference import Chain, Counts, Observations
from hidmark.inference.alternatives import drawn_paths, ranked_paths
from hidmark.inference.online import row_scores
from hidmark.inference.plain import PlainRows
from hidmark.inference.sampling import LONGEST_SAMPLE, Walker, path_by_row
from hidmark.inference.short import Short
from hidmark.inference.stream import Stream
from hidmark.io.tables.parts import Part
from hidmark.io.tables.stretches import Encoder, by_stretch, encoded
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.exact_times import ended_exactly
from hidmark.models.forecast import Forecast, forecast
from hidmark.models.predictive import predictive_cdf
from hidmark.results import Path, Posterior, Sample, View, per_sequence
from hidmark.runtime.files import PathLike, new_array_file
from hidmark.runtime.pages import scratch_array
from hidmark.transitions import Continuous
from hidmark.transitions.stationary import stationary_distribution

#: A gap is crossed by a power of the matrix in a chain of up to this many states. Each row then has N * N weights.
#: Larger chains, and those with covariates, fill in the missing steps.
_MOST_STATES_POWERED = 24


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

    def _as_posterior(self, batch: Batch, probs: FloatArray, log_likelihood: float | FloatArray) -> Any:
        return Posterior(batch, self.states, probs, log_likelihood)

    def _as_path(self, batch: Batch, path: IntArray, log_prob: float | FloatArray) -> Any:
        return Path(batch, self.states, path, log_prob)

    def _as_sample(self, batch: Batch, path: IntArray, x: AnyArray) -> Any:
        named = self.columns or any(self.emission.roles.names) or self.emission.roles.covariates
        return Sample(batch, self.states, path, x, self.shown_columns if named else None)

    @property
    def shown_columns(self) -> tuple[str, ...]:
        """The columns of forecasts and samples: `observed_columns`, as a table has them."""
        return self.transforms.in_table(self.observed_columns) if self.transforms else self.observed_columns

    @property
    def is_continuous(self) -> bool:  # type: ignore[override]
        return self.step == "continuous"

    @property
    def driving_columns(self) -> tuple[str, ...]:
        return tuple(map(str, self.chain.transitions.design.columns))

    @property
    def designs(self) -> tuple[Design, ...]:
        return (*super().designs, self.chain.transitions.design)

    def _observe(self, batch: Batch, inputs: object) -> Observations:
        self._read_inputs(inputs, batch)
        reads_labels = self.labels is not None and batch.names is not None
        own = self._emitted(batch, [*self.driving_columns, *[self.labels or ""] * reads_labels])
        gaps, labels = self._gaps(batch), None
        if self.labels:
            unknown = np.full((batch.n_rows, 1), np.nan)
            labels = label_codes(batch.select([self.labels]), self.states) if reads_labels else unknown
        return self._timed(Observations(own, self._encoded(own, gaps), self._covariates(batch), labels), gaps)

    def _encoded(self, own: Batch, gaps: FloatArray | None) -> AnyArray:
        breaks = np.flatnonzero(gaps != 1) if self.grid and gaps is not None else None
        own = own if self.transforms is None else self.transforms.apply(own, breaks)
        # Across a gap, lags are missing.
        return self.emission.encode(own.cut_at(breaks) if breaks is not None and self.emission.roles.lags else own)

    def drivers(self, batch: Batch, terms: FloatArray | None = None) -> Observations:
        """What the moves into these rows depend on, with nothing observed. `terms` stand in for their covariates."""
        nothing = np.full((batch.n_rows, len(self.emission.support)), np.nan)
        return self._timed(Observations(batch, nothing, self._covariates(batch, terms)), self._gaps(batch))

    def _covariates(self, batch: Batch, terms: FloatArray | None = None) -> FloatArray | None:
        """Rates take the earlier row's."""
        transitions = self.chain.transitions
        if not transitions.covariates:
            return None
        terms = transitions.design.matrix(batch, but_last=transitions.is_continuous) if terms is None else terms
        return np.roll(terms, 1, axis=0) if transitions.is_continuous else terms

    @property
    def pads_gaps(self) -> bool:
        return self.grid is not None and (
            bool(self.chain.transitions.covariates) or self.chain.n_states > _MOST_STATES_POWERED
        )

    @property
    def powers_gaps(self) -> bool:
        return self.grid is not None and not self.pads_gaps

    @property
    def encoder(self) -> Encoder:
        return super().encoder._replace(needs_origin=self.powers_gaps)

    def _timed(self, observed: Observations, gaps: FloatArray | None) -> Observations:
        if gaps is None:
            return observed
        if not self.pads_gaps:
            return Observations(observed.batch, observed.values, observed.covariates, observed.labels, gaps[:, None])
        # Such a chain has no move that stays in one step, so a repeated time is a step of its own.
        return observed.padded(padded_counts(gaps, observed.batch.locate), self.blank_row)

    @property
    def blank_row(self) -> FloatArray:
        """Nothing is observed, but a regressor must be a number."""
        return np.where(self.emission.bounds[0] == -np.inf, 0.0, np.nan)

    def as_read(self, observed: Observations) -> Observations:
        """One reading of the data serves both rivals, where a fit compares rows as steps with continuous time."""
        return observed if observed.gaps is None or self.step not in (None, "row") else observed.without_gaps

    def log_likelihoods(self, observed: Observations) -> FloatArray:
        return inference.log_likelihoods(self.chain, self.emission, self.as_read(observed))

    def expect(self, observed: Observations) -> tuple[FloatArray, Counts]:
        observed = observed.filled_if_cheaper(self.blank_row) if self.grid else self.as_read(observed)
        return inference.expected_counts(self.chain, self.emission, observed)

    def occupancy(self, counts: Counts) -> FloatArray:
        transitions = self.chain.transitions
        return self.view.probs(transitions.row_sums(transitions.uses(counts.transitions)) + counts.end)

    def predictive_cdf(self, observed: Observations) -> FloatArray:
        return predictive_cdf(self.chain, self.emission, observed)

    def row_scores(self, observed: Observations) -> tuple[FloatArray, FloatArray]:
        gains, surprise = row_scores(self.chain, self.emission, observed)
        return observed.shown_sums(gains), observed.shown(surprise)

    @cached_property
    def plain_rows(self) -> PlainRows | None:
        """None if a row is more than its own cells, so that only the general reader will do."""
        codes = self.emission.cell_codes
        if codes is None or self.transforms or self.chain.transitions.covariates or self.labels or self.is_continuous:
            return None
        own = tuple(filter(None, self.emission.roles.names))  # a composite reads its columns in its own order
        return PlainRows.of(codes, own or self.columns, self.uses_times)

    @cached_property
    def _short(self) -> Short:
        return Short(self.chain, self.emission, self.plain_rows)

    @cached_property
    def _short_paths(self) -> Short:
        return Short(self.path_chain, self.emission, self.plain_rows)

    def log_likelihood(self, data: object, inputs: object = None) -> Any:
        score = self._short.log_likelihood(data) if inputs is None else None
        return super().log_likelihood(data, inputs) if score is None else score

    def viterbi(self, data: object) -> Path:
        """The most probable path. Ties go to the lowest state."""
        if found := self._short_paths.best_path(data):
            return self._as_path(Batch.of(data), self.view.path(found[1]), found[0])
        observed = self.observations(data)
        scores, path = inference.best_paths(self.path_chain, self.emission, observed)
        return self._as_path(
            observed.shown_batch, observed.shown(self.view.path(path)), per_sequence(scores, observed.batch)
        )

    def best_paths(self, data: object, count: int) -> list[Path]:
        """The `count` most probable paths of one sequence, best first; fewer if fewer are possible."""
        observed = self.observations(data)
        scores, paths = ranked_paths(self.path_chain, self.emission, observed, count)
        shown = observed.shown(self.view.path(paths).T).T
        return [self._as_path(observed.shown_batch, path, float(score)) for score, path in zip(scores, shown)]

    def sample_paths(self, data: object, count: int, seed: Seed = None) -> IntArray:
        """(count, T) paths of one sequence, each drawn with its probability given the observations."""
        observed, rng = self.observations(data), np.random.default_rng(seed)
        return observed.shown(self.view.path(drawn_paths(self.chain, self.emission, observed, count, rng)).T).T

    def smooth(self, data: object, out: FloatArray | PathLike | None = None) -> Posterior:
        """The probability of each state at each step, given the whole sequence.

        `out` is a (T, N) array to fill, or the name of a .npy file to write block by block.
        """
        return self._posterior(data, True, out)

    def filter(self, data: object, out: FloatArray | PathLike | None = None) -> Posterior:
        """The probability of each state at each step, given the past and the present only. `out` is as for `smooth`."""
        return self._posterior(data, False, out)

    def _posterior(self, data: object, smooth: bool, out: FloatArray | PathLike | None) -> Posterior:
        if out is None and (found := self._short.posterior(data, smooth)):
            return self._as_posterior(Batch.of(data), self.view.probs(found[1]), found[0])
        observed = self.observations(data)
        batch = observed.shown_batch
        if isinstance(out, str | os.PathLike):
            with new_array_file(out, (batch.n_rows, self.n_states)) as target:
                scores, _ = self._probabilities(observed, smooth, target)
            probs = np.load(out, mmap_mode="r")
        else:
            scores, probs = self._probabilities(observed, smooth, out)
        return self._as_posterior(batch, probs, per_sequence(scores, batch))

    def _probabilities(
        self, observed: Observations, smooth: bool, out: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Each sequence's score, and the probabilities for the caller's own rows."""
        direct = None if observed.is_rearranged else out
        scores, probs = inference.posteriors(self.chain, self.emission, observed, smooth, direct, self.view)
        if out is None or out is direct:
            return scores, observed.shown(probs)
        out[...] = observed.shown(probs)
        return scores, out

    def decode_stretches(self, part: Part, method: str) -> Iterator[Path | Posterior]:
        """`viterbi`, `smooth` or `filter`, for a sequence that is too long for memory: each stretch's result."""
        with encoded(part, self.encoder) as observed:
            if method == "viterbi":
                out = scratch_array((observed.batch.n_rows,), np.int64)
                scores, _ = inference.best_paths(self.path_chain, self.emission, observed, out)
            else:
                out = scratch_array((observed.batch.n_rows, self.n_states))
                scores, _ = inference.posteriors(
                    self.chain, self.emission, observed, method == "smooth", out, self.view
                )
        for batch, own in by_stretch(out, part, self.encoder):
            if method == "viterbi":
                yield self._as_path(batch, self.view.path(own), scores)
            else:
                yield self._as_posterior(batch, own, scores)

    def stream(self, lag: int = 0) -> Stream:
        """Follow one sequence live, an observation at a time. Answers come `lag` steps late."""
        return Stream(self, lag)

    def forecast(
        self,
        data: object,
        steps: int | None = None,
        level: float = 0.95,
        given: object = None,
        seed: Seed = 0,
        *,
        times: object = None,
    ) -> Forecast:
        """The states and observations of the `steps` steps after each sequence, if it goes on; by default of one.

        A model with covariates needs their future values `given`: a frame, or a Batch with a sequence for each.
        A model that uses times forecasts to the `times`, or to those in `given`.
        `seed` matters only where the observations have to be simulated.
        """
        return forecast(
            self, self.observations(data), steps, level, self.given_rows(given, times), np.random.default_rng(seed)
        )

    @property
    def matrix(self) -> FloatArray:
        """The transitions between the model's states as a dense array; with covariates, those at their means."""
        return self.chain.transitions.dense

    def dwell_times(self) -> FloatArray:
        """The expected number of steps, or in continuous time the expected time, of one stay in each state."""
        if self.is_continuous:
            return self.estimates()["dwell_times"].values
        with np.errstate(divide="ignore"):
            return 1 / (1 - self.matrix.diagonal())

    def stationary_distribution(self) -> FloatArray:
        """The share of the steps that each state gets in the long run."""
        if self.end is not None:
            raise ModelError("A model with end probabilities has no long run.")
        given = getattr(self, "transitions", None)
        return stationary_distribution(given if hasattr(given, "nnz") else self.matrix)

    def sample(
        self,
        length: int | None = None,
        seed: Seed = None,
        *,
        sequences: int | None = None,
        given: object = None,
        times: object = None,
    ) -> Sample:
        """Draw one sequence of `length` steps, or as many as `sequences`.

        With end probabilities a sequence stops when it ends, and `length` is an optional limit. A model with
        covariates needs them `given`, as a frame or a Batch, and draws one observation for each of its rows.
        A model that uses times draws at the `times`, or at those in `given`; by default a unit or a step apart.
        A sequence that enters an `exact` state ends with a row at the time of that entry.
        """
        rng, given = np.random.default_rng(seed), self.given_rows(given, times)
        if given is None and self.has_cycles:
            raise ModelError(f"The model has cycles, so it needs the times to draw at: a table as {argument('given')}.")
        if given is None and self.is_continuous and not self.covariates:
            length = whole_number("length", length, 1, LONGEST_SAMPLE)
            given, length = self.given_rows(None, np.arange(length)), None
        if given is not None and sequences is not None and given.single:
            given, sequences = Batch.concatenate([given] * whole_number("sequences", sequences)), None
            given.by = self.by
        if given is None:
            path, batch = self._draw_paths(length, sequences, rng)
        elif length is not None or sequences is not None or self.end is not None:
            raise ModelError("given= settles the lengths, so it cannot go with length, sequences or end probabilities.")
        else:
            path, batch = self._paths_given(given, rng)
        emitting = self.chain.emission_of[path]
        if self.emission.roles.are_conditional:
            simulate, each = offering(self.emission, Simulates).simulate, np.split(emitting, batch.offsets[1:-1])
            x = np.concatenate([simulate(own, rng, None, None if given is None else b) for own, b in zip(each, batch)])
        else:
            x = self.emission.sample(emitting, rng)
        x = x if self.transforms is None else self.transforms.sampled(x, self.observed_columns, batch, rng)
        return self._as_sample(batch, batch.as_given(self.view.path(path)), batch.as_given(x))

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

    def _paths_given(self, given: Batch, rng: np.random.Generator) -> tuple[IntArray, Batch]:
        rows, transitions = self.drivers(given), self.chain.transitions
        if by_row := transitions.by_row(rows):
            path = path_by_row(np.exp(self.chain.log_start), by_row, rows, rng)
        else:
            path = np.concatenate([self._walker.path(length, rng) for length in rows.batch.lengths.tolist()])
        if isinstance(transitions, Continuous) and transitions.exact:
            return ended_exactly(transitions, rows, path, rng)
        return path if rows.kept is None else path[rows.kept], given

    @cached_property
    def _walker(self) -> Walker:
        return Walker(np.exp(self.chain.log_start), self.chain.transitions, self.end)
