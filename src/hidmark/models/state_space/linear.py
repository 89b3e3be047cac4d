"""The linear Gaussian model, in steps and in continuous time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, IntArray, check_shape, parameter, read_only
from hidmark.errors import DataError
from hidmark.inference import Observations
from hidmark.kernels.recursions import kalman
from hidmark.kernels.recursions.kalman_matrices import Matrices, Series, move_each
from hidmark.kernels.recursions.kalman_steps import Estimates, Tape, plain
from hidmark.models.base import column_names
from hidmark.models.constraints import Constraints
from hidmark.models.state_space.covariances import checked_covariance
from hidmark.models.state_space.gradient import gradient, has_gradient
from hidmark.models.state_space.passes import UNUSED, Linear, bare_series, matrices_of, run_kalman
from hidmark.models.state_space.rows import Rows, Task, blank_estimates
from hidmark.models.state_space.single import (
    SingleMode,
    check_stack_lengths,
    checked_dynamics,
    checked_observation,
    times_each,
)
from hidmark.values import storable

# Noise this far below the data's own size is rounding error: the likelihood has no maximum.
_LEAST_NOISE = 1e-13


@storable("kalman")
@dataclass(frozen=True, eq=False, repr=False)
class LinearGaussian(SingleMode):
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
    columns, by, time, step : as for HMM
    input_columns : the names of the K columns that hold the inputs, where `inputs` is not given

    A covariance may also be given as its diagonal, or as one variance for all. Any matrix but the start's may be a
    stack, with one for each row of the data along a first axis. Row t's dynamics lead into row t.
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
    step: str | float | None = None

    def __post_init__(self) -> None:
        n, (dynamics, noise), may_stack = self._set_start(), self.motion_names, not self.is_continuous
        observation = checked_observation(self.observation, n)
        d = observation.shape[-2]
        self.set_fields(
            **{
                dynamics: checked_dynamics(dynamics, getattr(self, dynamics), n, may_stack),
                noise: checked_covariance(noise, getattr(self, noise), n, may_stack),
            },
            observation=observation,
            observation_noise=checked_covariance("observation_noise", self.observation_noise, d, may_stack=True),
            control=_checked_control("control", self.control, n, may_stack),
            observation_control=_checked_control("observation_control", self.observation_control, d, may_stack=True),
        )
        self.set_fields(input_columns=column_names("input_columns", self.input_columns, self.n_inputs))
        self._set_names(self.columns, d, self.by, self.time)
        if (own := self.observation_control) is not None:
            check_shape("observation_control", own, (*own.shape[:-1], self.n_inputs), "the columns of control")
        check_stack_lengths(self.stacks)

    @staticmethod
    def continuous(
        start_mean: ArrayLike,
        start_covariance: ArrayLike,
        drift: ArrayLike,
        diffusion: ArrayLike,
        observation: ArrayLike,
        observation_noise: ArrayLike,
        control: ArrayLike | None = None,
        observation_control: ArrayLike | None = None,
        states: Iterable[str] | None = None,
        columns: Iterable[str] | None = None,
        input_columns: Iterable[str] | None = None,
        by: str | None = None,
        time: str | None = None,
    ) -> "LinearGaussian":
        """A model for rows at uneven times, which are in the column `time`. Dates count in days.

            d state = (drift @ state + control @ inputs) dt + Normal(0, diffusion dt)

        It is discretised exactly for each gap. A row's inputs hold through the gap that leads to it.
        """
        return ContinuousGaussian(**locals())

    @cached_property
    def n_inputs(self) -> int:
        return next((own.shape[-1] for own in (self.control, self.observation_control) if own is not None), 0)

    @property
    def linear(self) -> Linear:
        dynamics, noise = (getattr(self, name) for name in self.motion_names)
        return Linear(dynamics, noise, self.observation, self.observation_noise)

    @cached_property
    def matrices(self) -> Matrices:
        return matrices_of([self.linear], self.is_continuous)

    def run_steps(self, rows: Rows, starts: FloatArray, task: Task, resumes: bool, keeps_ends: bool) -> Estimates:
        found = run_kalman(self.matrices, series_of([self], rows), rows, starts, task, resumes, keeps_ends)
        return with_offsets([self], rows, found) if self.n_inputs else found

    records_per_step = 1

    def record(self, rows: Rows, start: FloatArray, resumes: bool, tape: Tape) -> None:
        out = blank_estimates(rows, start, Task.SCORE, False)
        kalman.forward(plain(self.matrices, series_of([self], rows), out, tape), rows.offsets, start, resumes)

    def pushes(self, rows: Rows) -> FloatArray:
        """The inputs' effect on the state."""
        own = self.control
        return np.zeros((len(rows.values), self.n_states)) if own is None else times_each(own, rows.inputs, rows)

    def offsets(self, rows: Rows) -> FloatArray:
        """The inputs' effect on the observations."""
        own = self.observation_control
        return np.zeros(rows.values.shape) if own is None else times_each(own, rows.inputs, rows)

    def draw(self, rows: Rows, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, IntArray]:
        path = np.zeros(len(rows.values), np.int64)
        return *draw_along([self], self.matrices, path, rows, rng), path

    def expect(self, observed: Observations) -> tuple[FloatArray, dict[str, FloatArray]]:
        terms, nothing = super().expect(observed)
        if self.stacks or self.is_continuous or not has_gradient(self.arrays):
            return terms, nothing
        rows, weights = self._in_steps(self.rows(observed))[0], observed.batch.weights
        weights = np.ones(len(rows.values)) if weights is None else np.repeat(weights, np.diff(rows.offsets))
        return terms, gradient(self.arrays, series_of([self], rows), rows, weights)

    def slopes(self, counts: dict[str, FloatArray], constraints: Constraints) -> dict[str, FloatArray]:
        # The smoother knows nothing of the term by which `objective_terms` differs from the diffuse likelihood.
        return {k: own for k, own in counts.items() if not (self.is_diffuse and k in ("dynamics", "observation"))}

    def has_collapsed(self, x: FloatArray) -> bool:
        """Whether some column is predicted without error, as a constant one can be."""
        _, noise, observation, errors = self.linear
        variances = ((observation @ noise) * observation).sum(axis=-1) + errors.diagonal(axis1=-2, axis2=-1)
        is_exact = np.sqrt(np.atleast_2d(variances).max(axis=0)) < _LEAST_NOISE * np.fmax.reduce(np.abs(x))
        # In continuous time, noise also reaches a column through the drift.
        return bool(is_exact.any()) and not (
            self.is_continuous and np.sqrt(noise.max()) > _LEAST_NOISE * np.nanmax(np.abs(x))
        )


@storable("kalman.continuous")
@dataclass(frozen=True, eq=False, repr=False)
class ContinuousGaussian(LinearGaussian):
    """What `LinearGaussian.continuous` gives. It has a `drift` and a `diffusion` in place of the dynamics."""

    dynamics: None = field(init=False, default=None)
    dynamics_noise: None = field(init=False, default=None)
    step: None = field(init=False, default=None)
    drift: Any = field(kw_only=True)
    diffusion: Any = field(kw_only=True)

    is_continuous, motion_names = True, ("drift", "diffusion")

    def pushes(self, rows: Rows) -> FloatArray:
        """Inputs that hold through a gap are further parts of the state, which do not move."""
        if self.control is None:
            return super().pushes(rows)
        before = np.hstack([np.zeros((len(rows.values), self.n_states)), rows.inputs])
        modes, shocks, after = np.zeros(len(before), np.int64), np.zeros_like(before), np.zeros_like(before)
        move_each(self._with_inputs, bare_series(rows), modes, before, shocks, after)
        return after[:, : self.n_states]

    @cached_property
    def _with_inputs(self) -> Matrices:
        drift = np.pad(np.hstack([self.drift, self.control]), ((0, self.n_inputs), (0, 0)))
        return matrices_of([Linear(drift, 0 * drift, drift[:1], np.eye(1))], is_continuous=True)


def series_of(modes: Sequence[LinearGaussian], rows: Rows) -> Series:
    series = bare_series(rows)
    if not rows.inputs.shape[1]:
        return series
    if any(mode.observation_control is not None for mode in modes):
        series = series._replace(values=read_only(np.array([rows.values - mode.offsets(rows) for mode in modes])))
    is_pushed = any(mode.control is not None for mode in modes)
    return series._replace(pushes=read_only(np.array([mode.pushes(rows) for mode in modes])) if is_pushed else UNUSED)


def with_offsets(modes: Sequence[LinearGaussian], rows: Rows, found: Estimates) -> Estimates:
    """Give the predictions back what `series_of` took from the observations."""
    for index, mode in enumerate(modes if len(found.predictions) else ()):
        found.predictions[:, index, 1] += mode.offsets(rows)
    return found


def draw_along(
    modes: Sequence[LinearGaussian], matrices: Matrices, path: IntArray, rows: Rows, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """States and observations, given each row's mode."""
    firsts, values = rows.offsets[:-1], np.empty(rows.values.shape)
    shocks = rng.standard_normal((len(path), modes[0].n_states))
    padded = np.zeros((len(path) + 1, modes[0].n_states))
    states, moving = padded[1:], path.copy()
    for index, mode in enumerate(modes):
        states[path == index] = mode.pushes(rows)[path == index]
        opening = firsts[path[firsts] == index]
        states[opening], moving[opening] = mode.draw_starts(len(opening), rng), -1
    move_each(matrices, bare_series(rows), moving, padded[:-1], shocks, states)
    if not np.isfinite(states).all():
        row = int(np.isfinite(states).all(axis=1).argmin())
        raise DataError(f"{rows.locate(row)}: the state has overflowed, for the dynamics grow without bound.")
    for index, mode in enumerate(modes):
        seen = times_each(mode.observation, states, rows) + mode.offsets(rows) + mode.draw_errors(rows, rng)
        values[path == index] = seen[path == index]
    return states, values


def _checked_control(name: str, values: object, rows: int, may_stack: bool) -> FloatArray | None:
    if values is None:
        return None
    matrix = parameter(name, values, *range(3 + may_stack))
    matrix = matrix if matrix.ndim > 1 else matrix.reshape((1, -1) if rows == 1 else (-1, 1))
    check_shape(name, matrix, (*matrix.shape[:-2], rows, matrix.shape[-1]), "the other parameters")
    return read_only(matrix)
