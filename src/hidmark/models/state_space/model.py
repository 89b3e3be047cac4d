"""The linear Gaussian model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, check_shape, parameter, read_only, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Gaussian
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.emissions.links import Link, masked
from hidmark.errors import DataError
from hidmark.inference import Observations
from hidmark.inference.sampling import LONGEST_SAMPLE
from hidmark.models.base import Estimate, Model, column_names
from hidmark.models.constraints import Constraints
from hidmark.models.forecast import plan_ahead
from hidmark.models.state_space.covariances import (
    checked_covariance,
    checked_start,
    diffuse_states,
    finite_part,
    square_root,
)
from hidmark.models.state_space.gradient import gradient, has_gradient
from hidmark.models.state_space.links import root_link
from hidmark.models.state_space.passes import FILTER, MEANS, SCORE, SMOOTH, Recursion, Series, packed_start
from hidmark.models.state_space.results import LinearForecast, LinearSample, StateEstimate
from hidmark.models.state_space.stream import LinearStream
from hidmark.results import per_sequence
from hidmark.transitions.covariate import read_covariates
from hidmark.values import Value, storable

MOST_DIMENSIONS = 2048
COVARIANCES = ("start_covariance", "dynamics_noise", "observation_noise")
MATRICES = ("dynamics", "observation", "control", "observation_control")
# Noise this far below the data's own size is rounding error: the likelihood has no maximum.
_LEAST_NOISE = 1e-13


@storable("kalman")
@dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(Model):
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
    columns, by, time : as for HMM
    input_columns : the names of the K columns that hold the inputs, where `inputs` is not given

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
    input_columns: Any = None
    by: str | None = None
    time: str | None = None

    has_m_step, fit_options = False, ("inputs",)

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
            states=column_names("states", self.states, n) or tuple(states),
        )
        self.set_fields(input_columns=column_names("input_columns", self.input_columns, self.n_inputs))
        self._set_names(self.columns, d, self.by, self.time)
        if self.observation_control is not None:
            check_shape("observation_control", self.observation_control, (d, self.n_inputs), "the columns of control")

    def fields(self) -> dict[str, Any]:
        # As a list, a matrix with inf in it stays readable in the model file.
        readable = {"start_covariance": self.start_covariance.tolist()} if self.is_diffuse else {}
        return {**super().fields(), **readable}

    @property
    def n_columns(self) -> int:
        return len(self.observation)

    @property
    def n_inputs(self) -> int:
        return next((matrix.shape[1] for matrix in (self.control, self.observation_control) if matrix is not None), 0)

    @property
    def is_diffuse(self) -> bool:
        return bool(diffuse_states(self.start_covariance).any())

    @property
    def driving_columns(self) -> tuple[str, ...]:
        return self.input_columns or ()

    @cached_property
    def emission(self) -> Gaussian:  # type: ignore[override]
        """What the columns hold: measurements. Its parameters play no part."""
        return Gaussian(np.zeros((1, self.n_columns)), 1.0)

    @cached_property
    def recursion(self) -> Recursion:
        noise, errors = square_root(self.dynamics_noise), square_root(self.observation_noise)
        return Recursion(self.dynamics, noise, self.observation, errors)

    @cached_property
    def start(self) -> FloatArray:
        """The start, as the recursion takes it."""
        return packed_start(self.start_mean, self.start_covariance)

    def log_likelihoods(self, observed: Observations) -> FloatArray:
        return self.recursion.run(self.series(observed), self.start, SCORE).scores

    def filter(self, data: Any, inputs: Any = None) -> StateEstimate:
        """The state at each step, given the past and the present only."""
        return self._estimate(data, inputs, FILTER)

    def smooth(self, data: Any, inputs: Any = None) -> StateEstimate:
        """The state at each step, given the whole sequence. Its means are also the most probable path."""
        return self._estimate(data, inputs, SMOOTH)

    viterbi = smooth

    def _estimate(self, data: Any, inputs: Any, mode: int) -> StateEstimate:
        series = self.series(self.observations(data, inputs))
        scores, _, means, covariances = self.recursion.run(series, self.start, mode)
        return StateEstimate(series.batch, self.states, means, covariances, per_sequence(scores, series.batch))

    def forecast(
        self,
        data: Any,
        steps: int | None = None,
        inputs: Any = None,
        future_inputs: Any = None,
        *,
        level: float = 0.95,
        given: Any = None,
        seed: Any = 0,
    ) -> LinearForecast:
        """The next `steps` observations and states of each sequence, exactly, so that `seed` plays no part.

        Their inputs are `future_inputs`, with a row for each; or are `given` as a frame with the `input_columns`.
        """
        observed, needed = self.observations(data, inputs), self.covariates if future_inputs is None else ()
        future, ahead = plan_ahead(observed.batch, steps, level, given, needed)
        planned = (
            read_covariates(future, needed) if needed else self._read_inputs(future_inputs, ahead, "future_inputs")
        )
        places = np.repeat(observed.batch.offsets[1:], ahead.lengths)
        values = np.insert(observed.values, places, np.nan, axis=0)
        inputs = None if planned is None else np.insert(observed.covariates, places, planned, axis=0)
        longer = Observations(Batch.from_lengths(values, observed.batch.lengths + ahead.lengths), values, inputs)
        rows, filtered = places + np.arange(len(places)), self.filter(longer)
        means, covariances = filtered.means[rows], filtered.covariances[rows]
        if not np.isfinite(covariances).all():
            raise DataError("There are too few observations to pin down the diffuse start, so nothing can be forecast.")
        spread = self.observation @ covariances @ self.observation.T + self.observation_noise
        spread, names = (spread + spread.transpose(0, 2, 1)) / 2, observed.batch.names or self.observed_columns
        return LinearForecast(
            ahead, self.states, self.observe(means, planned), spread, means, covariances, names, level
        )

    def predictive_cdf(self, observed: Observations) -> FloatArray:
        """NaN for the cells that pin down a diffuse start."""
        from scipy.special import ndtr

        filtered, firsts, drift = self.filter(observed), observed.batch.offsets[:-1], self.series(observed).drift
        means, before = np.roll(filtered.means, 1, axis=0) @ self.dynamics.T, np.roll(filtered.covariances, 1, axis=0)
        means += drift if len(drift) else 0.0
        spread = self.dynamics @ np.where(np.isfinite(before), before, 0.0) @ self.dynamics.T + self.dynamics_noise
        unknown = np.isinf(before.diagonal(axis1=1, axis2=2)) @ (self.dynamics.T != 0)
        means[firsts], spread[firsts] = self.start_mean, finite_part(self.start_covariance)
        unknown[firsts] = diffuse_states(self.start_covariance)
        variances = (
            np.einsum("di,tij,dj->td", self.observation, spread, self.observation) + self.observation_noise.diagonal()
        )
        variances[(unknown @ (self.observation.T != 0)) | (variances <= 0)] = np.nan
        return np.stack([ndtr((observed.values - self.observe(means, observed.covariates)) / np.sqrt(variances))] * 2)

    def sample(
        self,
        length: int | None = None,
        seed: Any = None,
        *,
        sequences: int | None = None,
        inputs: Any = None,
        given: Any = None,
    ) -> LinearSample:
        """Draw one sequence of `length` steps, or as many as `sequences`. A diffuse state begins at its mean.

        A frame that is `given` with the `input_columns` settles the lengths instead.
        """
        batch = self._blank_batch(length, sequences) if given is None else Batch.of(given)
        inputs = self._read_inputs(inputs, batch) if given is None else read_covariates(batch, self.covariates)
        rng, n = np.random.default_rng(seed), self.n_states
        pushes = rng.standard_normal((batch.n_rows, n)) @ square_root(self.dynamics_noise).T
        pushes += 0.0 if self.control is None else inputs @ self.control.T
        shocks = rng.standard_normal((len(batch), n)) * (1 - self.start[-1])
        pushes[batch.offsets[:-1]] = self.start_mean + shocks @ self.start[:n]
        # With nothing observed and no noise, the filter's mean just follows the dynamics and the pushes.
        plain = Recursion(self.dynamics, np.zeros((n, n)), np.zeros((1, n)), np.ones((1, 1)))
        unseen = Series(batch, np.full((batch.n_rows, 1), np.nan), pushes)
        states = plain.run(unseen, np.zeros((n + 2, n)), MEANS, resumes=True).means
        errors = rng.standard_normal((batch.n_rows, self.n_columns)) @ square_root(self.observation_noise).T
        return LinearSample(batch, self.states, states, self.observe(states, inputs) + errors, self.observed_columns)

    def _blank_batch(self, length: int | None, sequences: int | None) -> Batch:
        length = whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // length)
        batch = Batch.from_lengths(np.zeros(length * count, np.int8), [length] * count)
        batch.single, batch.by = sequences is None, self.by
        return batch

    def stream(self, lag: int = 0) -> LinearStream:
        """Estimate states as rows arrive, each from all that came before it and the `lag` rows after it."""
        return LinearStream(self, lag)

    def _encode(self, batch: Batch) -> FloatArray:
        values = self.emission.encode(batch).astype(np.float64, copy=False)
        if np.fmax.reduce(values, None) > MEASUREMENT.high or np.fmin.reduce(values, None) < MEASUREMENT.low:
            self.emission.check_support(values, batch)
        return values

    def _read_inputs(self, inputs: Any, batch: Batch, name: str = "inputs") -> FloatArray | None:
        if (inputs is None) != (self.n_inputs == 0):
            fault = (
                f"has a control matrix, so it needs {name}= or input_columns"
                if inputs is None
                else f"has no control for {name}"
            )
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

    def series(self, observed: Observations) -> Series:
        values, inputs = observed.values, observed.covariates
        values = values if self.observation_control is None else values - inputs @ self.observation_control.T
        return Series(observed.batch, values, np.empty((0, 0)) if self.control is None else inputs @ self.control.T)

    def observe(self, states: FloatArray, inputs: FloatArray | None) -> FloatArray:
        offset = 0.0 if self.observation_control is None else inputs @ self.observation_control.T
        return states @ self.observation.T + offset

    def objective_terms(self, observed: Observations) -> FloatArray:
        """With a diffuse start, the likelihood given the cells that pin it down.

        The diffuse likelihood itself grows without bound as `dynamics` and `observation` shrink.
        """
        found = self.recursion.run(self.series(observed), self.start, SCORE)
        return found.scores + found.spreads

    def expect(self, observed: Observations) -> tuple[FloatArray, dict[str, FloatArray]]:
        """The statistics are the derivatives by each matrix, where the smoother can give them."""
        series, batch = self.series(observed), observed.batch
        found = self.recursion.run(series, self.start, MEANS)  # names any row that the model rules out
        parts = Value.fields(self) | {name: square_root(getattr(self, name)) for name in COVARIANCES[1:]}
        weights = np.ones(batch.n_rows) if batch.weights is None else np.repeat(batch.weights, batch.lengths)
        return found.scores + found.spreads, gradient(parts, series, observed.covariates, weights) if has_gradient(
            parts
        ) else {}

    def slopes(self, counts: dict[str, FloatArray], constraints: Constraints) -> dict[str, FloatArray]:
        # The smoother knows nothing of the term by which `objective_terms` differs from the diffuse likelihood.
        return {name: own for name, own in counts.items() if not (self.is_diffuse and name in MATRICES[:2])}

    def parts(self) -> dict[str, list[str]]:
        return {name: [name] for name in ("start_mean", *COVARIANCES, *MATRICES)}

    def unidentified(self, n_sequences: int) -> frozenset[str]:
        # From too few sequences, the start's estimated covariance would be singular, and rule out fresh data.
        return frozenset(COVARIANCES[:1] if n_sequences <= self.n_states else ())

    def links(self, constraints: Constraints) -> dict[str, Link]:
        links = {name: masked(getattr(self, name) != 0) for name in MATRICES if getattr(self, name) is not None}
        links["start_mean"] = masked(~diffuse_states(self.start_covariance))
        links |= {name: root_link(getattr(self, name)) for name in COVARIANCES}
        return {name: link for name, link in links.items() if name not in constraints.frozen}

    def estimates(self) -> dict[str, Estimate]:
        given = {name: getattr(self, name) for name in self.parts() if getattr(self, name) is not None}
        return {name: Estimate(own, "covariance" if name in COVARIANCES else "real") for name, own in given.items()}

    def has_collapsed(self, x: FloatArray) -> bool:
        """Whether some column is predicted without error, as a constant one can be."""
        coming = self.observation @ self.dynamics_noise @ self.observation.T + self.observation_noise
        return bool((np.sqrt(coming.diagonal()) < _LEAST_NOISE * np.fmax.reduce(np.abs(x))).any())


def _checked_control(name: str, values: Any, rows: int) -> FloatArray | None:
    if values is None:
        return None
    matrix = parameter(name, values, 0, 1, 2)
    matrix = matrix if matrix.ndim == 2 else matrix.reshape((1, -1) if rows == 1 else (-1, 1))
    check_shape(name, matrix, (rows, matrix.shape[1]), "the other parameters")
    return read_only(matrix)
