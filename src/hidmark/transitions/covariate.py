"""Transitions that depend on covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hidmark.arrays import FloatArray, check_shape, distinct_names, parameter, read_only, safe_log
from hidmark.data.batch import Batch
from hidmark.emissions.base import as_block
from hidmark.emissions.links import Link
from hidmark.errors import DataError, ModelError
from hidmark.kernels.densities.mixture import mix
from hidmark.kernels.products import combine_features, weighted_sums
from hidmark.runtime.workspace import Workspace
from hidmark.transitions.by_row import ByRow, Drivers, Gather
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
    information: FloatArray  # (N, N, 1 + C, N, 1 + C)

    @property
    def products(self) -> FloatArray:
        """Weighted sums of the products of a 1 and the covariates."""
        return np.einsum("smimj->ij", self.information)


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
    """

    coefficients: FloatArray
    covariates: tuple[str, ...]
    allowed: Any
    ranges: FloatArray

    def __init__(self, coefficients: Any, covariates: Any, allowed: Any = None, ranges: Any = None) -> None:
        coefficients = parameter("coefficients", coefficients, 3)
        n, count = len(coefficients), coefficients.shape[2] - 1
        check_shape("coefficients", coefficients, (n, n, max(count, 1) + 1), "its rows")
        if n > MOST_STATES:
            raise ModelError(f"Transitions with covariates take at most {MOST_STATES} states, not {n}.")
        names = distinct_names("covariates", [covariates] if isinstance(covariates, str) else covariates, count)
        allowed = np.ones((n, n), bool) if allowed is None else parameter("allowed", allowed, 2) > 0
        ranges = checked_ranges(ranges, count)
        check_shape("allowed", allowed, (n, n), "the coefficients")
        if not allowed.any(axis=1).all():
            raise ModelError(f"allowed permits no move from state {allowed.any(axis=1).argmin()}.")
        self.set_fields(coefficients=coefficients, covariates=names, allowed=read_only(allowed), ranges=ranges)

    @classmethod
    def constant(cls, matrix: FloatArray, covariates: tuple[str, ...], ranges: FloatArray) -> Self:
        """`matrix`, whatever the covariates."""
        coefficients, allowed = np.zeros((*matrix.shape, 1 + len(covariates))), matrix > 0
        baseline = matrix[np.arange(len(matrix)), _reference_moves(allowed)]
        coefficients[..., 0] = np.where(allowed, safe_log(matrix / baseline[:, None]), 0.0)
        return cls(coefficients, covariates, allowed, ranges)

    @property
    def n_states(self) -> int:
        return len(self.coefficients)

    @cached_property
    def free(self) -> Any:
        """Which moves have coefficients to estimate: all but the one that each state's others are compared with."""
        return self.allowed & (np.arange(self.n_states) != _reference_moves(self.allowed)[:, None])

    def at(self, values: Any) -> FloatArray:
        """The (N, N) probabilities for one set of covariates, or (rows, N, N) for (rows, C) of them."""
        rows = parameter("The covariates", values, 0, 1, 2)
        if rows.ndim and rows.shape[-1] != len(self.covariates):
            raise DataError(f"There are {len(self.covariates)} covariates, but {rows.shape[-1]} values for them.")
        table = rows.reshape(-1, len(self.covariates))
        matrices = np.exp(self._log_matrices(features_of(self.ranges, as_block(table)))[..., : len(table)]).transpose(
            2, 0, 1
        )
        return matrices if rows.ndim == 2 else matrices[0]

    @cached_property
    def _to_frame(self) -> FloatArray:
        return rescaling(self.ranges)

    def with_ranges(self, ranges: FloatArray) -> Self:
        return self.replace(ranges=ranges)

    def _log_matrices(self, features: FloatArray) -> FloatArray:
        """(N, N, rows) log probabilities."""
        n, n_rows = self.n_states, features.shape[1]
        logits, totals = np.empty((n, n, n_rows)), np.empty((n, n_rows))
        combine_features((self.coefficients @ self._to_frame).reshape(n * n, -1), features, logits.reshape(n * n, -1))
        mix(logits.reshape(n * n, -1).copy(), safe_log(self.allowed * 1.0), totals)
        logits -= totals[:, None]
        logits[~self.allowed] = -np.inf
        return logits

    def improved(self, stats: Curvature) -> Self:
        steps, size = np.zeros_like(self.coefficients), self.coefficients.shape[2]
        for state, moves in enumerate(self.free):
            if not moves.any():
                continue
            count = int(moves.sum()) * size
            information = stats.information[state][moves][:, :, moves].reshape(count, count)
            steps[state, moves] = damped_newton_step(stats.gradient[state, moves].ravel(), information, size)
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


class Varying(Dense, ByRow):  # type: ignore[override]
    """CovariateTransitions as the recursions take them. Its own weights are those for the covariates' means."""

    def __init__(self, rule: CovariateTransitions) -> None:
        super().__init__(np.maximum(rule.at(rule.ranges[1]), 1e-300 * rule.allowed))
        self.rule, self.covariates = rule, rule.covariates

    @property
    def matrix(self) -> Any:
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

    def by_row(self, data: Drivers) -> ByRow:
        return self

    def block_log_weights(self, gather: Gather, n_rows: int, space: Workspace) -> FloatArray:
        block = gather("covariates")
        return self.rule._log_matrices(features_of(self.rule.ranges, block))[
            self.arc_list.sources, self.arc_list.targets
        ]

    def statistics(self, gather: Gather, weights: FloatArray, uses: FloatArray, space: Workspace) -> Curvature:
        block = gather("covariates")
        n, features = self.n_states, features_of(self.rule.ranges, block)
        size, n_rows = features.shape
        used, probs = np.zeros((2, n, n, n_rows))
        used[self.arc_list.sources, self.arc_list.targets] = uses
        probs[self.arc_list.sources, self.arc_list.targets] = np.exp(weights)
        expected = probs * used.sum(axis=1, keepdims=True)
        gradient = weighted_sums((used - expected).reshape(n * n, -1), features).reshape(n, n, size)
        pairs, information = (features[:, None] * features).reshape(size * size, -1), np.empty((n, n, n, size, size))
        for state in range(n):
            spread = expected[state, :, None] * (np.eye(n)[:, :, None] - probs[state])
            information[state] = weighted_sums(spread.reshape(n * n, -1), pairs).reshape(n, n, size, size)
        return Curvature(used.sum(axis=2), gradient, information.transpose(0, 1, 3, 2, 4))


def read_covariates(data: Batch, names: tuple[str, ...], of_row_before: bool = False) -> FloatArray:
    """The (T, C) values of the named columns, none of which may be missing; or those of each row's predecessor."""
    columns = data.select(names)
    values = columns.numbers().astype(np.float64, copy=False)
    if of_row_before:  # a sequence's last values play no part
        lasts, values = data.offsets[1:] - 1, values.copy()
        values[lasts] = np.where(np.isfinite(values[lasts]), values[lasts], np.nan_to_num(np.fmin.reduce(values)))
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise DataError(f"{columns.locate(row, column)} is {values[row, column]}, but a covariate needs a value.")
    return np.roll(values, 1, axis=0) if of_row_before else values


def _reference_moves(allowed: Any) -> Any:
    return np.where(allowed.diagonal(), np.arange(len(allowed)), allowed.argmax(axis=1))


def checked_ranges(ranges: Any, count: int) -> FloatArray:
    ranges = parameter("ranges", np.outer([-1, 0, 1], np.ones(count)) if ranges is None else ranges, 2)
    check_shape("ranges", ranges, (3, count), "the coefficients")
    return ranges


def rescaling(ranges: FloatArray) -> FloatArray:
    """Coefficients times this matrix are those of covariates rescaled to [-1, 1], where units are irrelevant."""
    half = (ranges[2] - ranges[0]) / 2
    matrix = np.diag([1.0, *np.where(half > 0, half, 1.0)])
    matrix[1:, 0] = ranges[0] + half
    return matrix


def features_of(ranges: FloatArray, block: FloatArray) -> FloatArray:
    """A row of ones, then a (C, rows) block of covariates, rescaled."""
    matrix, features = rescaling(ranges), np.ones((1 + len(block), block.shape[1]))
    features[1:] = (block - matrix[1:, :1]) / matrix.diagonal()[1:, None]
    return features


def damped_newton_step(gradient: FloatArray, information: FloatArray, size: int) -> FloatArray:
    """In rows of `size` coefficients. The curvature changes at a bounded rate, so such a step surely gains."""
    step = np.linalg.solve(information + _RIDGE * np.eye(len(information)), gradient).reshape(-1, size)
    reach = np.sort(np.abs(step).sum(axis=1))[-2:].sum() + 1e-300
    return step * np.log1p(reach) / reach
