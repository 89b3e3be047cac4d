"""What the linear and the nonlinear model share: one start, two noises, and how a fit sees them."""

from functools import cached_property
from typing import ClassVar

import numpy as np

from hidmark.arrays import FloatArray, check_shape, parameter, whole_number
from hidmark.emissions.links import Link, masked
from hidmark.errors import ModelError
from hidmark.models.base import Estimate, column_names
from hidmark.models.constraints import Constraints
from hidmark.models.state_space.base import MOST_DIMENSIONS, StateSpaceModel
from hidmark.models.state_space.covariances import checked_start, diffuse_states, square_root
from hidmark.models.state_space.links import pinned, root_link, scale_link, scale_pins
from hidmark.models.state_space.passes import packed_start
from hidmark.models.state_space.rows import Rows


class SingleMode(StateSpaceModel):
    start_mean: FloatArray
    start_covariance: FloatArray
    observation: FloatArray
    observation_noise: FloatArray
    control: FloatArray | None = None
    observation_control: FloatArray | None = None

    #: The names of what moves the state, and of the noise that it gains.
    motion_names: ClassVar[tuple[str, str]] = ("dynamics", "dynamics_noise")

    def _set_start(self) -> int:
        """Check the start and the names of the state's parts. Return how many there are."""
        mean = np.atleast_1d(parameter("start_mean", self.start_mean, 0, 1))
        n = whole_number("The size of the state", len(mean), 1, MOST_DIMENSIONS)
        states = column_names("states", self.states, n) or (
            tuple(f"state{k}" for k in range(n)) if n > 1 else ("state",)
        )
        self.set_fields(start_mean=mean, start_covariance=checked_start(self.start_covariance, n), states=states)
        return n

    def fields(self) -> dict[str, object]:
        # As a list, a matrix with inf in it stays readable in the model file.
        readable = {"start_covariance": self.start_covariance.tolist()} if self.is_diffuse else {}
        return {**super().fields(), **readable}

    @property
    def n_columns(self) -> int:
        return self.observation_noise.shape[-1]

    @property
    def is_diffuse(self) -> bool:
        return bool(diffuse_states(self.start_covariance).any())

    @cached_property
    def first_state(self) -> FloatArray:
        return packed_start(self.start_mean, self.start_covariance)

    @property
    def covariance_names(self) -> tuple[str, ...]:
        return "start_covariance", self.motion_names[1], "observation_noise"

    @cached_property
    def arrays(self) -> dict[str, FloatArray]:
        """The parameters that are numbers."""
        return {name: own for name in self.parameter_names if isinstance(own := getattr(self, name), np.ndarray)}

    @property
    def parameter_names(self) -> tuple[str, ...]:
        matrices = (self.motion_names[0], "observation", "control", "observation_control")
        return "start_mean", *self.covariance_names, *matrices

    @cached_property
    def stacks(self) -> dict[str, int]:
        return {name: len(own) for name, own in self.arrays.items() if own.ndim == 3}

    def draw_starts(self, count: int, rng: np.random.Generator) -> FloatArray:
        n, packed = self.n_states, self.first_state[0, 0]
        return self.start_mean + (rng.standard_normal((count, n)) * (1 - packed[n + 1])) @ packed[:n]

    def draw_errors(self, rows: Rows, rng: np.random.Generator) -> FloatArray:
        return times_each(square_root(self.observation_noise), rng.standard_normal(rows.values.shape), rows)

    # Fitting

    def parts(self) -> dict[str, list[str]]:
        aliases = {alias: [own] for alias, own in zip(SingleMode.motion_names, self.motion_names)}
        return {name: [name] for name in self.parameter_names} | aliases

    def unidentified(self, n_sequences: int) -> frozenset[str]:
        # From too few sequences, the start's estimated covariance would be singular, and rule out fresh data.
        return frozenset(["start_covariance"] if n_sequences <= self.n_states else ())

    def structure(self) -> frozenset[str]:
        """What a fit holds unless it is asked to learn it."""
        return frozenset(self.arrays) - {"start_mean", *self.covariance_names[1:]}

    def held_by_default(self, free: frozenset[str] = frozenset()) -> frozenset[str]:
        held = self.structure() - free | (self.stacks.keys() - self.covariance_names)
        return held | frozenset(scale_pins([self], [held]))

    def links(self, constraints: Constraints) -> dict[str, Link]:
        """Of a stack of noises, one factor is estimated. Other stacks are data."""
        links = {}
        for name, own in self.arrays.items():
            if name in constraints.frozen:
                continue
            if name == "start_mean":
                links[name] = masked(~diffuse_states(self.start_covariance))
                continue
            held = pinned(name, own.shape, constraints.frozen)
            if name in self.covariance_names:
                links[name] = scale_link(own, bool(held.any())) if own.ndim == 3 else root_link(own, held)
            elif own.ndim == 2:
                links[name] = masked((own != 0) & ~held)
        return links

    def estimates(self) -> dict[str, Estimate]:
        """A stack of noises is shown as its mean. Other stacks are left out."""
        estimates = {}
        for name, own in self.arrays.items():
            if own.ndim < 3:
                estimates[name] = Estimate(own, "covariance" if name in self.covariance_names else "real")
            elif name in self.covariance_names:
                estimates[f"mean {name}"] = Estimate(own.mean(axis=0), "covariance")
        return estimates


def checked_dynamics(name: str, values: object, n: int, may_stack: bool = True) -> FloatArray:
    matrix = np.atleast_2d(parameter(name, values, *range(3 + may_stack)))
    check_shape(name, matrix, (*matrix.shape[:-2], n, n), f"the {n} entries of start_mean")
    return matrix


def checked_observation(values: object, n: int) -> FloatArray:
    matrix = parameter("observation", values, 0, 1, 2, 3)
    matrix = matrix.reshape(-1, 1) if n == 1 and matrix.ndim < 2 else np.atleast_2d(matrix)
    d = matrix.shape[-2]
    if d > MOST_DIMENSIONS:
        raise ModelError(
            f"observation has {d:,} rows, but the limit is {MOST_DIMENSIONS:,} observed columns. "
            f"A stack, with a matrix for each row of the data, has shape (rows, columns, {n})."
        )
    check_shape("observation", matrix, (*matrix.shape[:-2], d, n), f"the {n} entries of start_mean")
    return matrix


def check_stack_lengths(stacks: dict[str, int]) -> None:
    if len(set(stacks.values())) > 1:
        lengths = ", ".join(f"{name} has {length:,}" for name, length in stacks.items())
        raise ModelError(f"Stacks need the same number of matrices, one for each row, but {lengths}.")


def times_each(matrix: FloatArray, vectors: FloatArray, rows: Rows) -> FloatArray:
    """Each row's vector, times the matrix or that row's own of a stack."""
    return vectors @ matrix.T if matrix.ndim == 2 else np.einsum("tij,tj->ti", matrix[rows.places], vectors)
