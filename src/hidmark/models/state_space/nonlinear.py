"""A continuous state whose dynamics or sensors are functions: the unscented filter and smoother."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import BoolArray, FloatArray, IntArray, parameter, positive, whole_number
from hidmark.errors import DataError, ModelError
from hidmark.kernels.recursions import kalman
from hidmark.kernels.recursions.kalman_matrices import Matrices
from hidmark.kernels.recursions.kalman_steps import Estimates, Tape, plain
from hidmark.kernels.recursions.unscented import Sigma, half_step, place_points
from hidmark.models.state_space.base import MOST_DIMENSIONS
from hidmark.models.state_space.covariances import checked_covariance, square_root
from hidmark.models.state_space.passes import NO_TAPE, Linear, bare_series, blank_tape, longest_record, matrices_of
from hidmark.models.state_space.predictions import wrap
from hidmark.models.state_space.rows import Rows, Task, blank_estimates, check_scores
from hidmark.models.state_space.single import (
    SingleMode,
    check_stack_lengths,
    checked_dynamics,
    checked_observation,
    times_each,
)
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable


@storable("kalman.nonlinear")
@dataclass(frozen=True, eq=False, repr=False)
class NonlinearGaussian(SingleMode):
    """A continuous state, moved and seen through functions.

        state[t] = dynamics(state[t - 1]) + Normal(0, dynamics_noise)
        observed[t] = observation(state[t]) + Normal(0, observation_noise)

    Parameters
    ----------
    start_mean, start_covariance, dynamics_noise, observation_noise, states, columns, by, time, step : as for
        LinearGaussian, but the start cannot be diffuse
    dynamics, observation : matrices or stacks; or functions from (points, n) to (points, n) and (points, D) arrays
    angles : the observed columns that wrap, in radians: their places or their names
    alpha, beta, kappa : of the scaled sigma points. By default kappa is 3 - n.
    """

    start_mean: Any
    start_covariance: Any
    dynamics: Any
    dynamics_noise: Any
    observation: Any
    observation_noise: Any
    angles: Any = ()
    alpha: float = 0.1
    beta: float = 2.0
    kappa: Any = None
    states: Any = None
    columns: Any = None
    by: str | None = None
    time: str | None = None
    step: str | float | None = None

    input_columns, fit_options = None, ("free",)

    def __post_init__(self) -> None:
        n = self._set_start()
        if self.is_diffuse:
            raise ModelError("start_covariance must be finite, since sigma points cannot span a diffuse state.")
        self.set_fields(
            dynamics=self.dynamics if callable(self.dynamics) else checked_dynamics("dynamics", self.dynamics, n),
            dynamics_noise=checked_covariance("dynamics_noise", self.dynamics_noise, n, may_stack=True),
            observation=self.observation if callable(self.observation) else checked_observation(self.observation, n),
            alpha=float(positive("alpha", self.alpha, 0)),
            beta=float(parameter("beta", self.beta, 0)),
            kappa=3.0 - n if self.kappa is None else float(parameter("kappa", self.kappa, 0)),
        )
        if self.kappa <= -n:
            raise ModelError(f"kappa is {self.kappa:g}, but it must be above {-n}, for a state of {n} parts.")
        d = whole_number("The number of observed columns", self._count_columns(), 1, MOST_DIMENSIONS)
        self.set_fields(observation_noise=checked_covariance("observation_noise", self.observation_noise, d, True))
        self._set_names(self.columns, d, self.by, self.time)
        self.set_fields(angles=self._checked_angles(d))
        check_stack_lengths(self.stacks)

    def stored_fields(self) -> dict[str, object]:
        for name in ("dynamics", "observation"):
            if callable(getattr(self, name)):
                raise ModelError(
                    f"This model cannot be saved: its {name} is a function, and a model file holds no code. "
                    "Keep its noises as arrays, and build it again."
                )
        return self.fields()

    def _count_columns(self) -> int:
        if not callable(self.observation):
            return self.observation.shape[-2]
        noise = parameter("observation_noise", self.observation_noise, 0, 1, 2, 3)
        if noise.ndim:
            return noise.shape[-1]
        points = np.tile(self.start_mean, (2 * self.n_states + 1, 1))
        with np.errstate(all="ignore"):
            return np.size(self.observation(points)) // len(points) or 1

    def _checked_angles(self, d: int) -> tuple[int, ...]:
        places = {name: place for place, name in enumerate(self.columns or ())} | {place: place for place in range(d)}
        given = () if self.angles is None else [self.angles] if np.isscalar(self.angles) else list(self.angles)
        for angle in given:
            if isinstance(angle, bool | np.bool_) or angle not in places:
                raise ModelError(f"angles has {angle!r}, but the observed columns are {', '.join(map(repr, places))}.")
        return tuple(sorted({places[angle] for angle in given}))

    @cached_property
    def _noises(self) -> Matrices:
        n, d = self.n_states, self.n_columns
        return matrices_of([Linear(np.eye(n), self.dynamics_noise, np.zeros((d, n)), self.observation_noise)])

    @cached_property
    def _shape_of_points(self) -> tuple[BoolArray, float, float]:
        """The rest of `Sigma`. Weights that could make a covariance negative are taken at the limit where none can."""
        n, spread = self.n_states, self.alpha**2 * (self.n_states + self.kappa)
        bend = (math.sqrt(max(1 + n * (self.beta - self.alpha**2) / spread, 0.0)) - 1) / n
        return np.isin(np.arange(self.n_columns), self.angles), math.sqrt(spread), bend

    def run_steps(self, rows: Rows, starts: FloatArray, task: Task, resumes: bool, keeps_ends: bool) -> Estimates:
        out, n = blank_estimates(rows, starts, task, keeps_ends), self.n_states
        for sequence in range(len(out.scores)):
            sigma = Sigma(np.empty((2 * n + 1, n)), starts[None, sequence % len(starts)].copy(), *self._shape_of_points)
            steps = range(rows.offsets[sequence], rows.offsets[sequence + 1])
            if task is Task.SMOOTH:
                out.scores[sequence] = self._smooth(rows, steps, sigma, resumes, out)
            else:
                out.scores[sequence] = self._filter(rows, steps, sigma, resumes, out, NO_TAPE)
            if keeps_ends:
                out.ends[sequence] = sigma.state[0]
        return check_scores(out, rows, task)

    records_per_step = 2

    def record(self, rows: Rows, start: FloatArray, resumes: bool, tape: Tape) -> None:
        sigma = Sigma(np.empty((2 * self.n_states + 1, self.n_states)), start.copy(), *self._shape_of_points)
        tape.places[:] = np.arange(len(tape.places)) * longest_record(self.n_states, self.n_columns)
        out = blank_estimates(rows, start, Task.SCORE, False)
        self._filter(rows, range(len(rows.values)), sigma, resumes, out, tape)

    def _filter(
        self, rows: Rows, steps: range, sigma: Sigma, resumes: bool, out: Estimates, tape: Tape
    ) -> tuple[float, float, int]:
        """Return the sequence's row of `Estimates.scores`."""
        parts, points, total = plain(self._noises, bare_series(rows), sigma, out, tape), sigma.points, 0.0
        halves = [
            (False, "dynamics", np.empty(points.shape)),
            (True, "observation", np.empty((len(points), self.n_columns))),
        ]
        place_points(sigma)
        for t in steps:
            for observes, name, images in halves[not resumes and t == steps.start :]:
                if observes or not len(rows.gaps) or rows.gaps[t]:
                    self._apply(name, points, rows, t, images)
                else:
                    images[:] = points
                gain = half_step(parts, images, t, observes, 2 * (t - steps.start) + observes)
                if gain == math.inf:
                    raise _not_finite(name, points, images, rows.locate(t))
                total += gain
                if not total > -math.inf:
                    return total, 0.0, t
        return total, 0.0, steps.stop

    def _smooth(
        self, rows: Rows, steps: range, sigma: Sigma, resumes: bool, out: Estimates
    ) -> tuple[float, float, int]:
        """Each row has two records on the tape: its prediction, and its update."""
        n, d, count, own = self.n_states, self.n_columns, 2 * len(steps), slice(steps.start, steps.stop)
        with Workspace.borrow() as space:
            tape = blank_tape(space, count, 1, n, d)
            tape.places[:] = np.arange(count) * longest_record(n, d)
            scores = self._filter(rows, steps, sigma, resumes, out, tape)
            if scores[0] > -math.inf:
                means, covariances = out.means[own].repeat(2, axis=0), np.empty((count, n, n))
                kalman.backward(tape, np.array([1, count]), d, means, covariances)
                out.means[own], out.covariances[own] = means[1::2], covariances[1::2]
        return scores

    def _apply(self, name: str, points: FloatArray, rows: Rows, t: int, out: FloatArray) -> None:
        """Write the images of `points` under the dynamics or the observation of row t."""
        function: Callable[[FloatArray], ArrayLike] | FloatArray = getattr(self, name)
        if not callable(function):
            np.dot(points, (function[rows.places[t]] if function.ndim == 3 else function).T, out)
            return
        returned = function(points)
        try:
            images = np.asarray(returned)
        except ValueError:
            raise ModelError(f"{rows.locate(t)}: {name} must return an array, but its rows differ in length.") from None
        if images.shape != out.shape and (out.shape[1] > 1 or images.shape != out.shape[:1]):
            raise ModelError(
                f"{rows.locate(t)}: {name} returned shape {images.shape} for points of shape {points.shape}, "
                f"but must return {out.shape}: a row for each point."
            )
        if images.dtype.kind not in "fiub":
            raise ModelError(f"{rows.locate(t)}: {name} must return real numbers, not {images.dtype}.")
        out[...] = images if images.ndim == 2 else images[:, None]

    def draw(self, rows: Rows, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, IntArray]:
        firsts, n, count = rows.offsets[:-1], self.n_states, len(rows.values)
        states = times_each(square_root(self.dynamics_noise), rng.standard_normal((count, n)), rows)
        states[firsts] = self.draw_starts(len(firsts), rng)
        lengths = np.diff(rows.offsets)
        for step in range(1, lengths.max()):
            own = firsts[lengths > step] + step
            states[own] += self._images("dynamics", states[own - 1], rows, own, n)
            again = own[rows.gaps[own] == 0] if len(rows.gaps) else own[:0]
            states[again] = states[again - 1]
        seen = self._images("observation", states.copy(), rows, np.arange(count), self.n_columns)
        return states, wrap(seen + self.draw_errors(rows, rng), self.angles), np.zeros(count, np.int64)

    def _images(self, name: str, states: FloatArray, rows: Rows, own: IntArray, size: int) -> FloatArray:
        """Of one state for each of the rows `own`."""
        if callable(function := getattr(self, name)):
            self._apply(name, states, rows, own[0], images := np.empty((len(own), size)))
        else:
            images = times_each(function, states, rows._replace(places=rows.places[own]) if self.stacks else rows)
        if not np.isfinite(images).all():
            raise _not_finite(name, states, images, rows.locate(own[np.isfinite(images).all(axis=1).argmin()]))
        return images


def _not_finite(name: str, points: FloatArray, images: FloatArray, place: str) -> DataError:
    point, cell = np.argwhere(~np.isfinite(images))[0]
    state = ", ".join(f"{value:.6g}" for value in points[point][:8]) + ", ..." * (points.shape[1] > 8)
    return DataError(f"{place}: {name} returned {images[point, cell]} in column {cell}, at the state [{state}].")
