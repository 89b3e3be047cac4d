"""Transitions that depend on covariates."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import BoolArray, FloatArray, IntArray, check_shape, distinct_names, parameter, read_only, safe_log
from hidmark.data.batch import Batch
from hidmark.data.design import Design
from hidmark.emissions.base import as_block
from hidmark.emissions.least_squares import solve_normal
from hidmark.emissions.links import Link
from hidmark.emissions.newton import logit_derivatives, safe_share
from hidmark.errors import DataError, ModelError
from hidmark.kernels.densities.logit import softmax
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.by_row import DenseByRow, Drivers, Gather, as_matrices, split_log_weights
from hidmark.transitions.dense import Dense
from hidmark.transitions.ties import TiedTransitions
from hidmark.values import Value, storable

MOST_STATES = 40
# A transition that never happens would otherwise have its log-odds driven down for ever.
_RIDGE = 1e-6


class Curvature(NamedTuple):
    """The gradient and the negative Hessian of each source state's expected log-likelihood."""

    counts: FloatArray  # (N, N)
    gradient: FloatArray  # (N, N, 1 + C)
    information: FloatArray  # (N, (1 + C) * (N - 1), the same), without the reference moves

    @property
    def products(self) -> FloatArray:
        """Weighted sums of the products of a 1 and the covariates."""
        n, _, size = self.gradient.shape
        return np.einsum("simjm->ij", self.information.reshape(n, size, n - 1, size, n - 1))


@storable("covariate_transitions")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class CovariateTransitions(Value):
    """A multinomial logit for each state. The move into a row depends on that row's covariates.

    Parameters
    ----------
    coefficients : (n_states, n_states, 1 + n_covariates). The log-odds of each move are an intercept plus a slope
        times each covariate. Fitting keeps those of staying at zero.
    covariates : the names of the covariates' columns
    allowed : (n_states, n_states), false for a move that is impossible
    ranges : (3, n_covariates), the lowest, mean and highest values in the training data
    design : in place of `covariates`, where there are factors or cycles. `covariates` then names its terms.
    """

    coefficients: FloatArray
    covariates: tuple[str, ...]
    allowed: BoolArray
    ranges: FloatArray
    design: Design | None

    def __init__(
        self,
        coefficients: ArrayLike,
        covariates: str | Iterable[str] = (),
        allowed: ArrayLike | None = None,
        ranges: ArrayLike | None = None,
        design: Design | None = None,
    ) -> None:
        coefficients = parameter("coefficients", coefficients, 3)
        n, count = len(coefficients), coefficients.shape[2] - 1
        check_shape("coefficients", coefficients, (n, n, max(count, 1) + 1), "its rows")
        if n > MOST_STATES:
            raise ModelError(f"Transitions with covariates take at most {MOST_STATES} states, not {n}.")
        design = Design.checked(design, covariates)
        names = distinct_names("covariates", design.terms, count)
        allowed = np.ones((n, n), bool) if allowed is None else parameter("allowed", allowed, 2) > 0
        ranges = checked_ranges(ranges, count)
        check_shape("allowed", allowed, (n, n), "the coefficients")
        if not allowed.any(axis=1).all():
            raise ModelError(f"allowed permits no move from state {allowed.any(axis=1).argmin()}.")
        self.set_fields(coefficients=coefficients, covariates=names, allowed=read_only(allowed), ranges=ranges)
        self.set_fields(design=design.unless_plain)

    @classmethod
    def constant(cls, matrix: FloatArray, design: Design, ranges: FloatArray | None) -> Self:
        """`matrix`, whatever the covariates."""
        coefficients, allowed = np.zeros((*matrix.shape, 1 + len(design.terms))), matrix > 0
        baseline = matrix[np.arange(len(matrix)), _reference_moves(allowed)]
        coefficients[..., 0] = np.where(allowed, safe_log(matrix / baseline[:, None]), 0.0)
        return cls(coefficients, (), allowed, ranges, design)

    @property
    def n_states(self) -> int:
        return len(self.coefficients)

    @cached_property
    def free(self) -> BoolArray:
        """Which moves have coefficients to estimate: all but the one that each state's others are compared with."""
        return self.allowed & self._others

    @cached_property
    def references(self) -> IntArray:
        return _reference_moves(self.allowed)

    @cached_property
    def _others(self) -> BoolArray:
        return np.arange(self.n_states) != self.references[:, None]

    def at(self, values: ArrayLike) -> FloatArray:
        """The (N, N) probabilities for one set of covariates, or (rows, N, N) for (rows, C) of them."""
        rows = parameter("The covariates", values, 0, 1, 2)
        if rows.ndim and rows.shape[-1] != len(self.covariates):
            raise DataError(f"There are {len(self.covariates)} covariates, but {rows.shape[-1]} values for them.")
        table, n = rows.reshape(-1, len(self.covariates)), self.n_states
        z = features_of(self.ranges, as_block(table))
        softmax(self.log_odds, self.references, z, True, logs := np.empty((n * n, z.shape[1])))
        matrices = as_matrices(np.exp(logs.T[: len(table)]), n)
        return matrices if rows.ndim == 2 else matrices[0]

    @cached_property
    def _to_frame(self) -> FloatArray:
        return rescaling(self.ranges)

    def with_ranges(self, ranges: FloatArray) -> Self:
        return self.replace(ranges=ranges)

    @cached_property
    def log_odds(self) -> FloatArray:
        """The coefficients of the rescaled covariates, as the kernel takes them."""
        table = self.coefficients @ self._to_frame
        table[~self.allowed, 0] = -np.inf
        return table

    def improved(self, stats: Curvature) -> Self:
        steps, (n, _, size) = np.zeros_like(self.coefficients), self.coefficients.shape
        gradient = stats.gradient[self._others].reshape(n, n - 1, size).swapaxes(1, 2)
        step = solve_normal(stats.information + _RIDGE * np.eye(size * (n - 1)), gradient.reshape(n, -1, 1))
        step = step.reshape(gradient.shape).swapaxes(1, 2)
        steps[self._others] = (step * safe_share(np.abs(step).sum(axis=2))[:, None, None]).reshape(-1, size)
        return self.replace(coefficients=self.coefficients + steps @ np.linalg.inv(self._to_frame))

    @property
    def link(self) -> Link:
        """The coefficients of the `free` moves, for covariates rescaled to [-1, 1]."""

        def rebuilt(like: FloatArray, numbers: FloatArray) -> FloatArray:
            coefficients = like.copy()
            coefficients[self.free] = numbers.reshape(-1, like.shape[2]) @ np.linalg.inv(self._to_frame)
            return coefficients

        return Link(
            "real",
            lambda coefficients: (coefficients[self.free] @ self._to_frame).ravel(),
            rebuilt,
            lambda _, stats: stats.gradient[self.free].ravel(),
        )


class Varying(Dense):
    """CovariateTransitions as the recursions take them. Its own weights are those for the covariates' means."""

    def __init__(self, rule: CovariateTransitions) -> None:
        super().__init__(np.maximum(rule.at(rule.ranges[1]), 1e-300 * rule.allowed))
        self.rule, self.covariates = rule, rule.covariates
        self.design = rule.design or Design(rule.covariates)

    @property
    def matrix(self) -> CovariateTransitions:  # type: ignore[override]
        return self.rule

    products = log_matrix = None  # type: ignore[assignment]

    @property
    def parameter(self) -> FloatArray:
        return self.rule.coefficients

    def with_parameter(self, values: FloatArray, totals: FloatArray) -> Self:
        return type(self)(self.rule.replace(coefficients=values))

    def link(self, ties: TiedTransitions | None) -> Link:
        return self.rule.link

    def uses(self, counts: Curvature) -> FloatArray:
        return counts.counts

    def maximize(self, counts: Curvature, totals: FloatArray, least: float, ties: TiedTransitions | None) -> Self:
        return type(self)(self.rule.improved(counts))

    def estimates(self) -> dict[str, tuple[FloatArray, str]]:
        return {"transitions": (self.rule.coefficients, "real")}

    def by_row(self, data: Drivers) -> "_Logits":
        return _Logits(self.rule)


class _Logits(DenseByRow):
    """A block's rescaled covariates stay in the workspace, from `fill` on."""

    def __init__(self, rule: CovariateTransitions) -> None:
        super().__init__(rule.n_states)
        self.rule = rule

    def _terms(self, n_rows: int, space: Workspace) -> FloatArray:
        return space.array("rescaled covariates", 1 + len(self.rule.covariates), n_rows)

    def fill(self, gather: Gather, out: FloatArray, space: Workspace, as_logs: bool = False) -> None:
        z = features_of(self.rule.ranges, gather("covariates"), self._terms(out.shape[1], space))
        softmax(self.rule.log_odds, self.rule.references, z, as_logs, out)

    def block_log_weights(self, gather: Gather, n_rows: int, space: Workspace) -> FloatArray:
        self.fill(gather, logs := space.array("arc weights", self.n_states**2, n_rows), space, True)
        return logs

    def split(self, weights: FloatArray, space: Workspace) -> tuple[FloatArray, FloatArray]:
        """From the logarithms, since the exact recursion may need a move whose probability underflows."""
        softmax(
            self.rule.log_odds,
            self.rule.references,
            self._terms(weights.shape[1], space),
            True,
            logs := np.empty_like(weights),
        )
        return split_log_weights(logs)

    def statistics(self, gather: Gather, weights: FloatArray, uses: FloatArray, space: Workspace) -> Curvature:
        return Curvature(
            *logit_derivatives(self._terms(uses.shape[1], space), uses, weights, self.rule.references, space)
        )


def read_covariates(data: Batch, names: tuple[str, ...]) -> FloatArray:
    """The (T, C) values of the named columns of numbers, none of which may be missing."""
    return Design(names).matrix(data)


def _reference_moves(allowed: BoolArray) -> IntArray:
    return np.where(allowed.diagonal(), np.arange(len(allowed)), allowed.argmax(axis=1))


def checked_ranges(ranges: ArrayLike | None, count: int) -> FloatArray:
    ranges = parameter("ranges", np.outer([-1, 0, 1], np.ones(count)) if ranges is None else ranges, 2)
    check_shape("ranges", ranges, (3, count), "the coefficients")
    return ranges


def rescaling(ranges: FloatArray) -> FloatArray:
    """Coefficients times this matrix are those of covariates rescaled to [-1, 1], where units are irrelevant."""
    half = (ranges[2] - ranges[0]) / 2
    matrix = np.diag([1.0, *np.where(half > 0, half, 1.0)])
    matrix[1:, 0] = ranges[0] + half
    return matrix


def features_of(ranges: FloatArray, block: FloatArray, out: FloatArray | None = None) -> FloatArray:
    """A row of ones, then a (C, rows) block of covariates, rescaled."""
    features, half = np.empty((1 + len(block), block.shape[1])) if out is None else out, (ranges[2] - ranges[0]) / 2
    features[0] = 1.0
    np.subtract(block, (ranges[0] + half)[:, None], out=features[1:])
    features[1:] *= 1 / (half + (half <= 0))[:, None]
    return features


def damped_newton_step(gradient: FloatArray, information: FloatArray, size: int) -> FloatArray:
    """In rows of `size` coefficients of rescaled covariates."""
    step = np.linalg.solve(information + _RIDGE * np.eye(len(information)), gradient).reshape(-1, size)
    return step * safe_share(np.abs(step).sum(axis=1))
