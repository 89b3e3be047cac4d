"""Newton's method for likelihoods that are concave in linear predictors. EM takes one step of it in each M-step.

Sums over the rows give the gradient and the Hessian. These likelihoods are generalised self-concordant: the third
derivative is bounded by the second. So a step that is damped by about log(1 + r) / r, where r is the most that it moves
any predictor, cannot lower the objective, and needs no line search through the data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.emissions.least_squares import pool_systems, solve_normal
from hidmark.kernels.densities.logit import PAIRS_AT_ONCE, SCRATCH_WIDTH, choice_sums, logit_sums, weighted_products
from hidmark.runtime.workspace import Workspace

#: A ridge on each row's curvature. Without it, the log-odds of an outcome that never happens would diverge.
_LEAST_CURVATURE = 1e-10
#: Small groups are summed together, which fills the tiles, for as long as their rows stay in cache.
_SCRATCH_ROWS = 48
#: Without separation, the information is at least about one row's in every direction.
_FLAT_ROW, _FLAT_STATE, _LEAST_WALD = 1e-4, 0.1, 4.0


@lru_cache(maxsize=32)
def _places(size: int, d: int = 1) -> IntArray:
    """(size * d, size * d): where each entry lies among the flat (pairs of options, pairs of terms)."""
    term, option = np.divmod(np.arange(size * d), d)
    terms, options = (
        (high := np.maximum.outer(own, own)) * (high + 1) // 2 + np.minimum.outer(own, own) for own in (term, option)
    )
    return np.asarray(options * (size * (size + 1) // 2) + terms)


def products(weights: FloatArray, z: FloatArray, space: Workspace) -> FloatArray:
    """(W, K, K) sums of z z', by (W, rows) weights."""
    packed = np.zeros((len(weights), len(z) * (len(z) + 1) // 2))
    weighted_products(weights, z, space.array("pairs", PAIRS_AT_ONCE, SCRATCH_WIDTH), packed)
    return packed.take(_places(len(z)), axis=1)


def _summed(
    add_sums: Callable[..., None], n: int, n_options: int, size: int, totals: FloatArray, space: Workspace
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Give a kernel its scratch and its sums, and unpack those."""
    n_pairs = n_options * (n_options - 1) // 2
    gradient, packed = np.zeros((n, n_options, size)), np.zeros((n, n_pairs, size * (size + 1) // 2))
    together = max(_SCRATCH_ROWS // (n_options + n_pairs), 1)
    scratch = space.array("curvatures", PAIRS_AT_ONCE + together * (n_options + n_pairs), SCRATCH_WIDTH)
    add_sums(scratch, totals, gradient, packed)
    return totals, gradient, packed.reshape(n, -1).take(_places(size, n_options - 1), axis=1)


def logit_derivatives(
    z: FloatArray, counts: FloatArray, probs: FloatArray, references: IntArray, space: Workspace
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """(G, M) counts, the (G, M, K) gradient, and the (G, K * D, K * D) negative Hessian of all but the references."""
    n, n_options = len(references), len(counts) // len(references)
    add_sums = partial(logit_sums, z, counts, probs, references)
    return _summed(add_sums, n, n_options, len(z), np.zeros((n, n_options)), space)


def choice_derivatives(
    coefficients: FloatArray, y: FloatArray, z: FloatArray, weights: FloatArray, space: Workspace
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """`logit_derivatives` of weighted choices `y`. In place of the counts, the (G,) weight of the certain ones."""
    n, n_options, size = coefficients.shape
    add_sums = partial(choice_sums, coefficients, y, z, weights, space.array("choices", 2 * n_options, SCRATCH_WIDTH))
    return _summed(add_sums, n, n_options, size, np.zeros(n), space)


def safe_share(changes: FloatArray) -> FloatArray:
    """The damping of a Newton step that moves the predictors, along the last axis, by at most these `changes`."""
    reach = (changes if changes.shape[-1] < 3 else np.sort(changes)[..., -2:]).sum(axis=-1) + 1e-300
    # The bound on the gain is positive while u, the share times the reach, has exp(u) < 1 + u + u * reach.
    return np.minimum(np.log1p((1 + reach) * np.log1p(reach)) / reach, 1.0)


@dataclass(frozen=True)
class Expansion:
    """Each state's expected log-density to second order, in the (K, D) coefficients of centred terms z.

    It does not remember where it was expanded, so those of different blocks, and of different steps, add.
    """

    box: FloatArray  # (3, K) each term's lowest value, its centre and its highest. The first is the intercept's
    products: FloatArray  # (N, K, K) weighted sums of z z'
    information: FloatArray  # (N, K * D, K * D) the negative Hessian
    linear: FloatArray  # (N, K, D) the gradient where the coefficients are zero
    certain: FloatArray  # (N,) the weight of the rows that are predicted with certainty
    spread: FloatArray  # (2, N) `information` and `linear` for the log of a shape or a size

    def about(self, centre: FloatArray) -> "Expansion":
        n, size, _ = self.linear.shape
        gap = self.box[1] - centre

        def shifted(sums: FloatArray) -> FloatArray:
            """Along the axis of the terms that comes first."""
            by_term = sums.reshape(n, size, -1)
            return (by_term + gap[:, None] * by_term[:, :1]).reshape(sums.shape)

        plain, curved = (shifted(shifted(own).swapaxes(1, 2)) for own in (self.products, self.information))
        box = np.stack([self.box[0], centre, self.box[2]])
        return Expansion(box, plain, curved, shifted(self.linear), self.certain, self.spread)

    def _sums(self) -> tuple[FloatArray, ...]:
        return self.products, self.information, self.linear, self.certain, self.spread

    def __add__(self, other: "Expansion") -> "Expansion":
        lighter, heavier = sorted((self, other), key=lambda own: own.products[:, 0, 0].sum())
        box = np.stack([np.minimum(self.box[0], other.box[0]), heavier.box[1], np.maximum(self.box[2], other.box[2])])
        return Expansion(box, *map(np.add, heavier._sums(), lighter.about(box[1])._sums()))

    def __mul__(self, factor: float) -> "Expansion":
        return Expansion(self.box, *(part * factor for part in self._sums()))

    def expanded_at(self, table: FloatArray) -> "Expansion":
        """From one whose `linear` is the gradient at the (N, D, K) `table`."""
        return replace(self, linear=self.linear + self._information_times(centred(table, self.box[1])))

    def _information_times(self, theta: FloatArray) -> FloatArray:
        return np.einsum("nij,nj->ni", self.information, theta.reshape(len(theta), -1)).reshape(theta.shape)

    def gradient(self, table: FloatArray) -> FloatArray:
        """By each entry of the table, whose terms are not centred."""
        by_centred = self.linear - self._information_times(centred(table, self.box[1]))
        return (by_centred + self.box[1, :, None] * by_centred[:, :1]).swapaxes(1, 2)

    def improved(self, table: FloatArray, leaders: IntArray | None, free: BoolArray, is_binary: bool) -> FloatArray:
        """The table after a step. Only `free` terms change; each state takes them from its (N, K) `leaders`."""
        n, size, d = self.linear.shape
        has_own_intercept = free[0] and (leaders is None or (leaders[:, 0] == np.arange(n)).all())
        own = self if has_own_intercept else self.about(np.zeros(size))
        whole, floor = centred(table, centre := own.box[1]), _LEAST_CURVATURE * own.products
        sides = (own.linear - own._information_times(whole)).reshape(n, -1)
        matrices = own.information + (floor if d == 1 else np.kron(floor, np.eye(d)))
        # A term that never varies is left with rounding error by its centring, which must not be fitted.
        moves = (free & ((own.box[0] < own.box[2]) | (centre == 0))).repeat(d)
        theta, is_separated = whole.reshape(n, -1), own.certain > own.products[:, 0, 0] / 2
        if not moves.all():
            matrices, sides, theta = matrices * np.outer(moves, moves), sides * moves, theta * moves
        if leaders is None:
            step = _step(matrices, sides, theta, is_separated).reshape(n, size, d)
        else:
            matrix, side, places = pool_systems(matrices, sides, leaders)
            (pooled := np.empty_like(side))[places] = theta
            step = _step(matrix[None], side[None], pooled[None], np.atleast_1d(is_separated.all()))[0, places]
            step = step.reshape(n, size, d)
        changes = own._largest_changes(step)
        if is_binary:  # log-odds that are scaled up only flatten, so that part of the step needs no damping
            spread = np.einsum("nij,njd->nid", own.products, whole)
            along = np.maximum((step * spread).sum(axis=1), 0.0) / ((whole * spread).sum(axis=1) + 1e-300)
            changes = np.minimum(changes, own._largest_changes(step - along[:, None] * whole))
        shares = safe_share(changes)
        step = step * (shares[:, None, None] if leaders is None else shares.min())
        step[:, 0] -= centre @ step
        return table + step.swapaxes(1, 2)

    def _largest_changes(self, step: FloatArray) -> FloatArray:
        """(N, D): by how much a step can move each predictor, in any row."""
        low, centre, high = self.box
        return np.abs(step[:, 0] + ((low + high) / 2 - centre) @ step) + (high - low) / 2 @ np.abs(step)

    def separated(self, table: FloatArray) -> BoolArray:
        """Whether each state shows separation: a direction with no information that is not merely collinear."""
        scales = np.sqrt(np.maximum(self.products.diagonal(axis1=1, axis2=2), 1e-300))
        spreads, axes = np.linalg.eigh(self.products / scales[:, :, None] / scales[:, None, :])
        is_real, d = spreads > 1e-8, self.linear.shape[2]
        whiten = np.kron(axes * (is_real / np.sqrt(np.maximum(spreads, 1e-8)))[:, None] / scales[:, :, None], np.eye(d))
        others = ~is_real.repeat(d, axis=1)[:, None] * np.eye(whiten.shape[1])
        curvatures, directions = np.linalg.eigh(whiten.swapaxes(1, 2) @ self.information @ whiten + others)
        weight = self.products[:, 0, 0]
        spread = (self.products @ centred(table, self.box[1])).reshape(len(table), 1, -1)
        # A covariate with a long tail has little curvature for its spread too, but its slope passes a Wald test.
        is_insignificant = curvatures * (spread @ whiten @ directions)[:, 0] ** 2 < _LEAST_WALD
        is_flat = (curvatures < _FLAT_ROW) & (curvatures * weight[:, None] < _FLAT_STATE)
        return np.asarray((is_flat & is_insignificant).any(axis=1) | (self.certain > weight / 2))


def centred(table: FloatArray, centre: FloatArray) -> FloatArray:
    """(N, K, D) coefficients of terms less their `centre`, from an (N, D, K) table."""
    theta = table.swapaxes(1, 2).copy()
    theta[:, 0] += table @ centre
    return theta


def _step(matrices: FloatArray, sides: FloatArray, theta: FloatArray, is_separated: BoolArray) -> FloatArray:
    """Where most rows are certain already, the outcomes are separated, and the coefficients may turn but not grow."""
    step = solve_normal(matrices, sides[:, :, None])[:, :, 0]
    for k in is_separated.nonzero()[0]:
        step[k] -= theta[k] * max(theta[k] @ sides[k], 0.0) / max(theta[k] @ matrices[k] @ theta[k], 1e-300)
    return step
