"""The verbs of every model whose state is continuous."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import ClassVar

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, Seed, read_only, whole_number
from hidmark.data.batch import Batch
from hidmark.data.grid import timeline
from hidmark.emissions import Gaussian
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.errors import DataError, ModelError
from hidmark.inference import Observations
from hidmark.inference.sampling import LONGEST_SAMPLE
from hidmark.kernels.recursions.kalman_steps import Estimates, Tape
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.forecast import plan_ahead
from hidmark.models.state_space import clock
from hidmark.models.state_space.lagged import Relation, read_tape
from hidmark.models.state_space.passes import blank_tape
from hidmark.models.state_space.predictions import Predictions
from hidmark.models.state_space.results import StateEstimate, StateForecast, StateSample
from hidmark.models.state_space.rows import NO_GAPS, NO_PLACES, Rows, Task
from hidmark.models.state_space.scores import scores_of
from hidmark.models.state_space.stream import StateStream
from hidmark.results import per_sequence
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.covariate import read_covariates
from hidmark.values import Value

MOST_DIMENSIONS = 2048


class StateSpaceModel(Model):
    """A kind supplies `first_state`, `run_steps` and `draw`.

    The `covariates` of its Observations have all that drives a row, so that it stays with the row wherever a fit
    keeps it: the inputs; then, if it uses times, the gap; then, with stacks, the row's place in them.
    """

    has_m_step, takes_repeats = False, True
    fit_options: ClassVar[tuple[str, ...]] = ("inputs", "free")
    input_columns: tuple[str, ...] | None
    #: The observed columns that are angles.
    angles: tuple[int, ...] = ()
    #: The names of the modes, if the model switches.
    mode_names: tuple[Hashable, ...] = ()
    #: How many records a step leaves on the smoother's tape; 0 if its steps do not compose.
    records_per_step: ClassVar[int] = 0

    @property
    @abstractmethod
    def n_columns(self) -> int: ...

    @property
    def n_inputs(self) -> int:
        return 0

    @property
    @abstractmethod
    def stacks(self) -> dict[str, int]:
        """The name and the length of each matrix that differs by row."""

    @property
    @abstractmethod
    def first_state(self) -> FloatArray:
        """(1, modes, n + 3, n): the start, packed as in `kalman_steps`."""

    @abstractmethod
    def run_steps(self, rows: Rows, starts: FloatArray, task: Task, resumes: bool, keeps_ends: bool) -> Estimates:
        """`run`, on rows between which no step is missing."""

    def run(
        self, rows: Rows, starts: FloatArray, task: Task, resumes: bool = False, keeps_ends: bool = False
    ) -> Estimates:
        """`starts` are the states at each sequence's first row; or, if the run `resumes`, at the row before."""
        rows, kept = self._in_steps(rows, resumes)
        found = self.run_steps(rows, starts, task, resumes, keeps_ends)
        if kept is None:
            return found
        by_row = {name: own for name, own in found._asdict().items() if name not in ("scores", "ends") and len(own)}
        return found._replace(**{name: own[kept] for name, own in by_row.items()})

    def relations(
        self, rows: Rows, start: FloatArray, resumes: bool, means: FloatArray
    ) -> list[tuple[Relation, Relation]]:
        """What `LagQueue` takes of one sequence's rows, given their filtered `means`. The model has one mode."""
        rows, kept = self._in_steps(rows, resumes)
        count, each = len(rows.values), self.records_per_step
        lasts = each * ((np.arange(count) if kept is None else kept) + 1) - 1
        with Workspace.borrow() as space:
            self.record(rows, start, resumes, tape := blank_tape(space, each * count, 1, self.n_states, self.n_columns))
            return list(read_tape(tape, means, lasts, 0 if resumes else each - 1))

    def record(self, rows: Rows, start: FloatArray, resumes: bool, tape: Tape) -> None:
        """Filter one sequence onto the tape. A kind with `records_per_step` defines it."""
        raise NotImplementedError

    def _in_steps(self, rows: Rows, resumes: bool = False) -> tuple[Rows, IntArray | None]:
        return rows.padded(resumes) if len(rows.gaps) and not self.is_continuous else (rows, None)

    @abstractmethod
    def draw(self, rows: Rows, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, IntArray]:
        """The states, observations and modes of a sample. A diffuse state begins at its mean."""

    def __getstate__(self) -> dict[str, object]:
        """Cached arrays would come back writable, and Numba would compile the kernels again for those."""
        return Value.fields(self)

    def _set_names(self, columns: Iterable[str] | None, count: int, by: str | None, time: str | None) -> None:
        if self.step == "continuous" or (self.is_continuous and self.step is not None):
            raise ModelError(
                f"step is {self.step!r}. Continuous time comes from `LinearGaussian.continuous`, which has no step."
            )
        super()._set_names(columns, count, by, time)

    @cached_property
    def has_own_moves(self) -> bool:
        return any(name.rpartition(".")[2] in ("dynamics", "dynamics_noise") for name in self.stacks)

    # Data

    @property
    def driving_columns(self) -> tuple[str, ...]:
        return self.input_columns or ()

    @cached_property
    def emission(self) -> Gaussian:  # type: ignore[override]
        """What the columns hold: measurements. Its parameters play no part."""
        return Gaussian(np.zeros((1, self.n_columns)), 1.0)

    def observations(self, data: object, inputs: object = None) -> Observations:
        if isinstance(data, Observations):
            return data
        observed = super().observations(data, inputs)
        self.check_stacks(observed.batch.n_rows, "the data has", exactly=True)
        return self._driven(observed)

    def unchecked_rows(self, data: object, inputs: object) -> tuple[Batch, Rows]:
        """For data that may cover only a part of the stacks."""
        observed = data if isinstance(data, Observations) else self._driven(super().observations(data, inputs))
        return observed.batch, self.rows(observed)

    def check_stacks(self, count: int, reason: str, exactly: bool = False) -> None:
        for name, length in self.stacks.items():
            if length < count or (exactly and length > count):
                raise DataError(
                    f"{name} is a stack of {length:,} matrices, one for each row, but {reason} {count:,} rows."
                )

    def _row_gaps(self, batch: Batch) -> FloatArray:
        """Empty if each row is one step."""
        if self.is_continuous:
            return clock.gaps(batch, self.time)
        if not (self.uses_times or self.has_own_moves):
            clock.check_one_row_a_step(batch)
        return NO_GAPS if (steps := self._gaps(batch)) is None else steps

    def _driven(self, observed: Observations) -> Observations:
        batch, gaps = observed.batch, self._row_gaps(observed.batch)
        # Every part of a fit's data has the same columns, whether or not it has a gap.
        drivers: list[AnyArray] = [gaps if len(gaps) else np.ones(batch.n_rows)] if self.uses_times else []
        drivers += [_places(batch)] if self.stacks else []
        if not drivers:
            return observed
        inputs = [] if observed.covariates is None else [observed.covariates]
        driven = Observations(
            batch, observed.values, np.column_stack([*inputs, *drivers]).astype(np.float64, copy=False)
        )
        driven.in_frame_order = observed.in_frame_order
        return driven

    def rows(self, observed: Observations) -> Rows:
        batch, k = observed.batch, self.n_inputs
        drivers = observed.values if observed.covariates is None else observed.covariates
        gaps = read_only(np.ascontiguousarray(drivers[:, k])) if self.uses_times else NO_GAPS
        places = read_only(drivers[:, -1].astype(np.int64)) if self.stacks else NO_PLACES
        return Rows(observed.values, drivers[:, :k], gaps, places, batch.offsets, batch.locate)

    def _unseen_rows(
        self, batch: Batch, inputs: FloatArray | None, gaps: FloatArray, places: IntArray, locate: Callable[[int], str]
    ) -> Rows:
        values = read_only(np.full((batch.n_rows, self.n_columns), np.nan))
        own = read_only(places) if self.stacks else NO_PLACES
        return Rows(values, values[:, :0] if inputs is None else inputs, read_only(gaps), own, batch.offsets, locate)

    def _encode(self, batch: Batch) -> FloatArray:
        values = self.emission.encode(batch).astype(np.float64, copy=False)
        if np.fmax.reduce(values, None) > MEASUREMENT.high or np.fmin.reduce(values, None) < MEASUREMENT.low:
            self.emission.check_support(values, batch)
        return values

    def _read_inputs(self, inputs: object, batch: Batch, name: str = "inputs") -> FloatArray | None:
        if inputs is None and self.n_inputs:
            raise DataError(f"The model has a control matrix, so it needs {name}= or input_columns.")
        if inputs is None:
            return None
        if not self.n_inputs:
            raise DataError(f"The model has no control for {name}.")
        given = Batch.of(inputs)
        values = given.numbers().astype(np.float64, copy=False)
        if values.shape != (batch.n_rows, self.n_inputs):
            raise DataError(f"{name} has shape {values.shape}, but must have {(batch.n_rows, self.n_inputs)}.")
        if not given.single and not np.array_equal(given.lengths, batch.lengths):
            raise DataError(f"The sequences of {name} differ in length from those of the data.")
        if not np.isfinite(values).all():
            raise DataError(f"{given.locate(*np.argwhere(~np.isfinite(values))[0])} of {name} must be a finite number.")
        # Bare rows stand as the frame did before it was sorted into sequences.
        return values[batch.rows] if given.single and batch.rows is not None else values

    # Verbs

    def log_likelihoods(self, observed: Observations) -> FloatArray:
        return self.run(self.rows(observed), self.first_state, Task.SCORE).scores[:, 0].copy()

    def filter(self, data: object, inputs: object = None) -> StateEstimate:
        """The state at each step, given the past and the present only."""
        return self._estimate(data, inputs, Task.FILTER)

    def smooth(self, data: object, inputs: object = None) -> StateEstimate:
        """The state at each step, given the whole sequence. A linear model's means are its most probable path."""
        return self._estimate(data, inputs, Task.SMOOTH)

    viterbi = smooth

    def _estimate(self, data: object, inputs: object, task: Task) -> StateEstimate:
        observed = self.observations(data, inputs)
        found, batch = self.run(self.rows(observed), self.first_state, task), observed.shown_batch
        scores = per_sequence(found.scores[:, 0].copy(), batch)
        means, covariances = observed.shown(found.means), observed.shown(found.covariances)
        probs = observed.shown(found.probs) if self.mode_names else found.probs
        return StateEstimate(batch, self.states, means, covariances, scores, probs, self.mode_names)

    def forecast(
        self,
        data: object,
        steps: int | None = None,
        inputs: object = None,
        future_inputs: object = None,
        *,
        level: float = 0.95,
        given: object = None,
        seed: Seed = 0,
        times: object = None,
    ) -> StateForecast:
        """The next `steps` observations and states of each sequence. Nothing is drawn, so `seed` plays no part.

        Their inputs are `future_inputs`, with a row for each; or are `given` as a frame with the `input_columns`.
        If the model uses times, that frame may have theirs. Without, they are a step apart, or the data's median gap.
        Stacks must go on past the data, with the steps ahead of each sequence in turn.
        """
        (batch, rows), needed = self.unchecked_rows(data, inputs), self.covariates if future_inputs is None else ()
        future, ahead = plan_ahead(batch, steps, level, self.given_rows(given, times), needed)
        self.check_stacks(batch.n_rows + ahead.n_rows, "the data and the steps ahead have")
        planned = (
            read_covariates(future, needed) if needed else self._read_inputs(future_inputs, ahead, "future_inputs")
        )
        gaps = NO_GAPS
        if self.uses_times and (line := timeline(batch, future, int(ahead.lengths[0]), self.grid)):
            is_ahead = np.arange(line.n_rows) % line.lengths[0] > 0
            ahead.time, ahead.zone, ahead.times = batch.time, batch.zone, clock.time_column(line)[is_ahead]
            gaps = (self.grid.steps_between(line) if self.grid else line.gaps())[is_ahead]
        places = batch.n_rows + np.arange(ahead.n_rows)
        unseen = self._unseen_rows(ahead, planned, gaps, places, lambda row: f"Step {ahead.column(0)[row]} ahead")
        past = self.run(rows, self.first_state, Task.PREDICT, keeps_ends=True)
        found = self.run(unseen, read_only(past.ends), Task.FORECAST, resumes=True)
        if not np.isfinite(found.covariances).all():
            raise DataError("There are too few observations to pin down the diffuse start, so nothing can be forecast.")
        coming = Predictions(found.predictions, self.angles)
        observed = (*coming.moments(), found.means, found.covariances, batch.names or self.observed_columns, level)
        elapsed = (gaps if self.is_continuous else NO_GAPS).reshape(len(ahead), -1).cumsum(axis=1)
        return StateForecast(
            ahead, self.states, *observed, *coming.interval(level), elapsed.ravel(), found.probs, self.mode_names
        )

    def row_scores(self, observed: Observations) -> tuple[FloatArray, FloatArray]:
        gains, surprise = scores_of(self.run(self.rows(observed), self.first_state, Task.INNOVATE).innovations)
        return observed.shown(gains), observed.shown(surprise)

    def predictive_cdf(self, observed: Observations) -> FloatArray:
        """NaN for the cells that pin down a diffuse start."""
        found = self.run(self.rows(observed), self.first_state, Task.PREDICT)
        return np.stack([Predictions(found.predictions, self.angles).cdf(observed.values)] * 2)

    def sample(
        self,
        length: int | None = None,
        seed: Seed = None,
        *,
        sequences: int | None = None,
        inputs: object = None,
        given: object = None,
        times: object = None,
    ) -> StateSample:
        """Draw one sequence of `length` steps, or as many as `sequences`. In continuous time they are one unit apart.

        A frame that is `given` with the `input_columns`, or the times, settles the lengths instead. So do stacks.
        """
        planned = self.given_rows(given, times)
        batch = self._blank_batch(length, sequences) if planned is None else planned
        self.check_stacks(batch.n_rows, "the sample has", exactly=True)
        is_named = planned is not None and self.covariates
        drivers = read_covariates(batch, self.covariates) if is_named else self._read_inputs(inputs, batch)
        unseen = self._unseen_rows(batch, drivers, self._row_gaps(batch), _places(batch), batch.locate)
        rows, kept = self._in_steps(unseen)
        drawn = self.draw(rows, np.random.default_rng(seed))
        states, values, modes = (batch.as_given(own if kept is None else own[kept]) for own in drawn)
        time = self.time or "time" if self.uses_times and batch.times is not None else None
        return StateSample(batch, self.states, states, values, self.observed_columns, modes, self.mode_names, time)

    def _blank_batch(self, length: int | None, sequences: int | None) -> Batch:
        if length is None and self.stacks:
            length = max(self.stacks.values()) // whole_number("sequences", sequences or 1)
        length = whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // length)
        batch = Batch.from_lengths(np.zeros(length * count, np.int8), [length] * count)
        batch.single, batch.by = sequences is None, self.by
        return clock.with_unit_steps(batch, self.time) if self.is_continuous else batch

    def stream(self, lag: int = 0) -> StateStream:
        """Estimate states as rows arrive, each from all that came before it and the `lag` rows after it."""
        return StateStream(self, lag)

    # Fitting

    def objective_terms(self, observed: Observations) -> FloatArray:
        """With a diffuse start, the likelihood given the cells that pin it down.

        The diffuse likelihood itself grows without bound as `dynamics` and `observation` shrink.
        """
        return self.run(self.rows(observed), self.first_state, Task.SCORE).scores[:, :2].sum(axis=1)

    def expect(self, observed: Observations) -> tuple[FloatArray, dict[str, FloatArray]]:
        """The statistics are the derivatives by each matrix, where a kind can give them."""
        terms = self.objective_terms(observed)
        if terms.min() == -np.inf:
            self.filter(observed)  # names the row that the model rules out
        return terms, {}

    def slopes(self, counts: dict[str, FloatArray], constraints: Constraints) -> dict[str, FloatArray]:
        return counts


def _places(batch: Batch) -> IntArray:
    """A stack is in the order of the rows as they were given, before any sorting."""
    return np.arange(batch.n_rows) if batch.rows is None else batch.rows.copy()
