"""The linear Gaussian model."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import FloatArray, check_shape, distinct_names, parameter, read_only, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.errors import DataError
from hidmark.inference.sampling import LONGEST_SAMPLE
from hidmark.io import model_file
from hidmark.models.hmm import per_sequence
from hidmark.models.state_space.covariances import checked_covariance, checked_start, diffuse_states, square_root
from hidmark.models.state_space.passes import FILTER, MEANS, SCORE, SMOOTH, Recursion, Series, packed_start
from hidmark.models.state_space.results import LinearForecast, LinearSample, StateEstimate
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable

if TYPE_CHECKING:
    from hidmark.models.state_space.fitting import LinearFit
    from hidmark.models.state_space.stream import LinearStream

MOST_DIMENSIONS = 2048


@storable("kalman")
@dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(Value):
    """A continuous state, seen through noise: the model of the Kalman filter.

        state[t] = dynamics @ state[t - 1] + control @ inputs[t] + Normal(0, dynamics_noise)
        observed[t] = observation @ state[t] + observation_control @ inputs[t] + Normal(0, observation_noise)

    Parameters
    ----------
    start_mean, start_covariance : (n,) and (n, n), of the state at the first observation. A variance of inf means
        that nothing is known of that state, and "diffuse" that nothing is known of any.
    dynamics, observation : (n, n) and (D, n)
    dynamics_noise, observation_noise : (n, n) and (D, D) covariances, which may be singular
    control, observation_control : (n, K) and (D, K). With either, the methods need (T, K) `inputs`.
    states : the names of the state's n parts
    columns : the names of the D columns to read from a data frame

    A covariance may also be given as its diagonal, or as one variance for all.
    """

    start_mean: Any
    start_covariance: Any
    dynamics: Any
    dynamics_noise: Any
    observation: Any
    observation_noise: Any
    control: Any = None
    observation_control: Any = None
    states: Any = None
    columns: Any = None

    def __post_init__(self) -> None:
        mean = np.atleast_1d(parameter("start_mean", self.start_mean, 0, 1))
        n = whole_number("The size of the state", len(mean), 1, MOST_DIMENSIONS)
        dynamics = np.atleast_2d(parameter("dynamics", self.dynamics, 0, 1, 2))
        check_shape("dynamics", dynamics, (n, n), f"the {n} entries of start_mean")
        observation = parameter("observation", self.observation, 0, 1, 2)
        observation = observation.reshape(-1, 1) if n == 1 and observation.ndim < 2 else np.atleast_2d(observation)
        d = whole_number("The number of observed columns", len(observation), 1, MOST_DIMENSIONS)
        check_shape("observation", observation, (d, n), f"the {n} entries of start_mean")
        states = [f"state{k}" for k in range(n)] if n > 1 else ["state"]
        self.set_fields(
            start_mean=mean,
            start_covariance=checked_start(self.start_covariance, n),
            dynamics=dynamics,
            dynamics_noise=checked_covariance("dynamics_noise", self.dynamics_noise, n),
            observation=observation,
            observation_noise=checked_covariance("observation_noise", self.observation_noise, d),
            control=_checked_control("control", self.control, n),
            observation_control=_checked_control("observation_control", self.observation_control, d),
            states=_names("states", self.states, n) or tuple(states),
            columns=_names("columns", self.columns, d),
        )
        if self.observation_control is not None:
            check_shape("observation_control", self.observation_control, (d, self.n_inputs), "the columns of control")

    def fields(self) -> dict[str, Any]:
        # As a list, a matrix with inf in it stays readable in the model file.
        readable = {"start_covariance": self.start_covariance.tolist()} if self.is_diffuse else {}
        return {**super().fields(), **readable}

    @property
    def n_states(self) -> int:
        return len(self.start_mean)

    @property
    def n_columns(self) -> int:
        return len(self.observation)

    @property
    def n_inputs(self) -> int:
        return next((matrix.shape[1] for matrix in (self.control, self.observation_control) if matrix is not None), 0)

    @property
    def is_diffuse(self) -> bool:
        return bool(diffuse_states(self.start_covariance).any())

    @cached_property
    def recursion(self) -> Recursion:
        noise, errors = square_root(self.dynamics_noise), square_root(self.observation_noise)
        return Recursion(self.dynamics, noise, self.observation, errors)

    @cached_property
    def start(self) -> FloatArray:
        """The start, as the recursion takes it."""
        return packed_start(self.start_mean, self.start_covariance)

    def log_likelihood(self, data: Any, inputs: Any = None) -> Any:
        """log p(observations): a float, or an array with one for each sequence of a Batch."""
        series = self.series(*self.read(data, inputs))
        return per_sequence(self.recursion.run(series, self.start, SCORE).scores, series.batch)

    def filter(self, data: Any, inputs: Any = None) -> StateEstimate:
        """The state at each step, given the past and the present only."""
        return self._estimate(data, inputs, FILTER)

    def smooth(self, data: Any, inputs: Any = None) -> StateEstimate:
        """The state at each step, given the whole sequence. Its means are also the most probable path."""
        return self._estimate(data, inputs, SMOOTH)

    def _estimate(self, data: Any, inputs: Any, mode: int) -> StateEstimate:
        series = self.series(*self.read(data, inputs))
        scores, _, means, covariances = self.recursion.run(series, self.start, mode)
        return StateEstimate(series.batch, self.states, means, covariances, per_sequence(scores, series.batch))

    def forecast(self, data: Any, steps: int = 1, inputs: Any = None, future_inputs: Any = None) -> LinearForecast:
        """The next `steps` observations and states of each sequence. `future_inputs` has a row for each."""
        batch, values, inputs = self.read(data, inputs)
        future = _blank_batch(whole_number("steps", steps, 1, LONGEST_SAMPLE), None if batch.single else len(batch))
        future.ids, future.by = batch.ids, batch.by
        planned = self._read_inputs(future_inputs, future, "future_inputs")
        places = np.repeat(batch.offsets[1:], steps)
        values = np.insert(values, places, np.nan, axis=0)
        inputs = None if inputs is None or planned is None else np.insert(inputs, places, planned, axis=0)
        longer = self.series(Batch.from_lengths(values, batch.lengths + steps), values, inputs)
        _, _, means, covariances = self.recursion.run(longer, self.start, FILTER)
        rows = places + np.arange(len(places))
        means, covariances = means[rows], covariances[rows]
        if not np.isfinite(covariances).all():
            raise DataError("There are too few observations to pin down the diffuse start, so nothing can be forecast.")
        spread = self.observation @ covariances @ self.observation.T + self.observation_noise
        spread = (spread + spread.transpose(0, 2, 1)) / 2
        expected = self._observe(means, planned)
        return LinearForecast(future, self.states, expected, spread, means, covariances, self._column_names(batch))

    def sample(
        self, length: int, seed: Any = None, *, sequences: int | None = None, inputs: Any = None
    ) -> LinearSample:
        """Draw one sequence of `length` steps, or as many as `sequences`. A diffuse state begins at its mean."""
        whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // length)
        batch, rng, n = _blank_batch(length, sequences), np.random.default_rng(seed), self.n_states
        inputs = self._read_inputs(inputs, batch, "inputs")
        pushes = rng.standard_normal((batch.n_rows, n)) @ square_root(self.dynamics_noise).T
        pushes += 0.0 if self.control is None else inputs @ self.control.T
        pushes[::length] = self.start_mean + (rng.standard_normal((count, n)) * (1 - self.start[-1])) @ self.start[:n]
        # With nothing observed and no noise, the filter's mean just follows the dynamics and the pushes.
        plain = Recursion(self.dynamics, np.zeros((n, n)), np.zeros((1, n)), np.ones((1, 1)))
        unseen = Series(batch, np.full((batch.n_rows, 1), np.nan), pushes)
        states = plain.run(unseen, np.zeros((n + 2, n)), MEANS, resumes=True).means
        errors = rng.standard_normal((batch.n_rows, self.n_columns)) @ square_root(self.observation_noise).T
        return LinearSample(
            batch, self.states, states, self._observe(states, inputs) + errors, self._column_names(batch)
        )

    def stream(self, lag: int = 0) -> "LinearStream":
        """Estimate states as rows arrive, each from all that came before it and the `lag` rows after it."""
        from hidmark.models.state_space.stream import LinearStream

        return LinearStream(self, lag)

    def fit(
        self,
        data: Any,
        frozen: Collection[str] = (),
        *,
        inputs: Any = None,
        max_iter: int = 1000,
        tol: float | None = 1e-6,
    ) -> "LinearFit":
        """Maximise the likelihood from this model, leaving the parameters named in `frozen` as they are.

        Zeros in the matrices are structure, and stay. `start_covariance` is estimated only from more sequences than
        the state has parts. The fit has converged once less than `tol` is left to gain.
        """
        from hidmark.models.state_space.fitting import fit

        return fit(self, data, inputs, frozen, max_iter, tol)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        model_file.save(self, path)

    def read(self, data: Any, inputs: Any) -> tuple[Batch, FloatArray, FloatArray | None]:
        """The batch, its checked (T, D) numbers, and the (T, K) inputs."""
        batch = Batch.of(data)
        if batch.names is not None and self.columns is not None:
            batch = batch.select(self.columns)
        if batch.n_columns != self.n_columns:
            raise DataError(f"The data has {batch.n_columns} columns, but the model has {self.n_columns}.")
        values = batch.numbers().astype(np.float64, copy=False)
        if np.fmax.reduce(values, None) > MEASUREMENT.high or np.fmin.reduce(values, None) < MEASUREMENT.low:
            row, column = np.argwhere(np.abs(values) > MEASUREMENT.high)[0]
            place = f"{batch.locate(row, column)} is {values[row, column]:g}"
            raise DataError(f"{place}, but must be {MEASUREMENT.description}, or NaN if it is missing.")
        return batch, values, self._read_inputs(inputs, batch, "inputs")

    def _read_inputs(self, inputs: Any, batch: Batch, name: str) -> FloatArray | None:
        if (inputs is None) != (self.n_inputs == 0):
            fault = f"has a control matrix, so it needs {name}=" if inputs is None else f"has no control for {name}"
            raise DataError(f"The model {fault}.")
        if inputs is None:
            return None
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

    def series(self, batch: Batch, values: FloatArray, inputs: FloatArray | None) -> Series:
        return Series.of(batch, values, inputs, self.control, self.observation_control)

    def _observe(self, states: FloatArray, inputs: FloatArray | None) -> FloatArray:
        offset = 0.0 if self.observation_control is None else inputs @ self.observation_control.T
        return states @ self.observation.T + offset

    def _column_names(self, batch: Batch) -> tuple[str, ...]:
        numbered = tuple(f"x{k}" for k in range(self.n_columns)) if self.n_columns > 1 else ("x",)
        return self.columns or batch.names or numbered


def _checked_control(name: str, values: Any, rows: int) -> FloatArray | None:
    if values is None:
        return None
    matrix = parameter(name, values, 0, 1, 2)
    matrix = matrix if matrix.ndim == 2 else matrix.reshape((1, -1) if rows == 1 else (-1, 1))
    check_shape(name, matrix, (rows, matrix.shape[1]), "the other parameters")
    return read_only(matrix)


def _names(what: str, names: Any, count: int) -> tuple[str, ...] | None:
    return (
        None if names is None else distinct_names(what, [names] if isinstance(names, str) else map(str, names), count)
    )


def _blank_batch(length: int, sequences: int | None) -> Batch:
    rows = np.zeros(length * (sequences or 1), np.int8)
    return Batch.of(rows) if sequences is None else Batch.from_lengths(rows, [length] * sequences)
