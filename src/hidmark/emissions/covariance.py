"""Covariance structures: checking them, estimating them, and keeping them positive."""

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import BoolArray, FloatArray, check_shape, parameter, positive, read_only
from hidmark.emissions.statistics import Floats, ratio
from hidmark.errors import ModelError

STRUCTURES = ("full", "diag", "spherical", "tied")
# A variance given the other columns stays above this share of the column's own, or rounding could make it negative.
_LEAST_UNEXPLAINED = 1e-10
#: A spread within this factor of its floor is held up by it.
NEAR_FLOOR = 1.05
#: With more columns than this, full covariances cost far more than the rest of a fit.
MANY_COLUMNS = 16


def check_structure(structure: str, allowed: tuple[str, ...] = STRUCTURES) -> str:
    if structure not in allowed:
        raise ModelError(f"covariance is {structure!r}, but here it must be one of: {', '.join(allowed)}.")
    return structure


def free_entries(structure: str, d: int) -> int:
    """How many numbers one covariance of `d` columns has."""
    return {"spherical": 1, "diag": d}.get(check_structure(structure), d * (d + 1) // 2)


def checked_variances(values: object, shape: tuple[int, ...], structure: str | None) -> tuple[FloatArray, str]:
    """Variances as an (N, D) array, and their structure."""
    variances = positive("variances", values, 0, 1, 2)
    shared = variances.ndim < 2 or variances.shape[1] == 1
    if variances.ndim:
        check_shape("variances", variances, (shape[0], 1 if shared else shape[1])[: variances.ndim], "the means")
    if shared:
        variances = np.broadcast_to(variances.reshape(-1, 1), shape)
    structure = check_structure(
        structure or ("spherical" if shared and shape[1] > 1 else "diag"), ("diag", "spherical")
    )
    if structure == "spherical" and (variances != variances[:, :1]).any():
        raise ModelError("Spherical variances must be the same in every column.")
    return variances, structure


def checked_matrices(values: object, shape: tuple[int, ...], structure: str | None) -> tuple[FloatArray, str]:
    """Covariances as an (N, D, D) array, and their structure."""
    given = parameter("covariances", values, 2, 3)
    full_shape = (*shape, shape[1])
    check_shape("covariances", given, full_shape[-given.ndim :], "the means")
    structure = check_structure(structure or ("tied" if given.ndim == 2 else "full"), ("full", "tied"))
    matrices = given.reshape(-1, shape[1], shape[1])
    sd = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    asymmetric = np.abs(matrices - matrices.transpose(0, 2, 1)) > 1e-6 * sd[:, :, None] * sd[:, None, :]
    if asymmetric.any():
        raise ModelError(f"covariances[{np.argwhere(asymmetric)[0, 0]}] is not symmetric.")
    matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
    if not _positive_definite(matrices):
        state = next(state for state, matrix in enumerate(matrices) if not _positive_definite(matrix))
        raise ModelError(f"covariances[{state}] is not positive definite.")
    if structure == "tied" and (matrices != matrices[0]).any():
        raise ModelError("Tied covariances must be the same in every state.")
    return read_only(matrices if given.ndim == 3 else matrices.repeat(shape[0], axis=0)), structure


def _positive_definite(matrices: FloatArray) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


def estimate(
    scatter: FloatArray,
    weight: FloatArray,
    previous: FloatArray,
    spherical: bool,
    floor: ArrayLike,
    prior: tuple[Floats, Floats],
) -> FloatArray:
    """(N, D) variances or (N, D, D) covariances, whichever `scatter` is.

    `prior` is a (scatter, weight) to add to each.
    """
    prior_scatter, prior_weight = prior
    floor = np.maximum(floor, 1e-300)
    weight = weight + prior_weight
    if scatter.ndim == 3:
        prior_matrix = prior_scatter if np.ndim(prior_scatter) >= 2 else prior_scatter * np.eye(scatter.shape[1])
        return _floored(ratio(scatter + prior_matrix, weight[:, :, None], previous), floor)
    if spherical:
        pooled = ratio((scatter + prior_scatter).sum(axis=1), weight.sum(axis=1), previous[:, 0])
        return np.maximum(pooled, floor.min())[:, None].repeat(scatter.shape[1], axis=1)
    return np.maximum(ratio(scatter + prior_scatter, weight, previous), floor)


def _floored(matrices: FloatArray, floor: FloatArray) -> FloatArray:
    """The most likely covariances that are at least diag(floor) in every direction."""
    floor = np.maximum(floor, _LEAST_UNEXPLAINED * matrices.diagonal(axis1=1, axis2=2))
    unit = np.sqrt(floor)[:, :, None] * np.sqrt(floor)[:, None, :]
    scaled = matrices / unit
    if _positive_definite(scaled - np.eye(matrices.shape[1])):
        return matrices
    values, axes = np.linalg.eigh(scaled)
    return matrices + unit * ((axes * np.maximum(1 - values, 0)[:, None, :]) @ axes.transpose(0, 2, 1))


def variance_floor(x: FloatArray) -> FloatArray:
    """For each column, a variance too small for its values to resolve.

    Values recorded to the nearest h hide a spread of h**2 / 12. A share of the column's whole variance would not
    do: states that are far apart can each be far narrower than that.
    """
    columns = x.T.copy()
    columns.sort()
    gaps = columns[:, 1:] - columns[:, :-1]
    are_gaps = gaps > 4e-16 * np.abs(columns[:, 1:])
    sizes = np.fmax.reduce(np.abs(columns), axis=1, initial=0.0)
    floors, counts = 1e-6 * np.where(sizes > 0, sizes, 1.0) ** 2, are_gaps.sum(axis=1)
    if counts.any():
        gaps = np.where(are_gaps, gaps, np.inf)
        gaps.sort()
        resolved = gaps[np.arange(len(gaps)), counts // 10] ** 2 / 12
        np.minimum(resolved, 1e-4 * column_moments(columns, columns == columns)[1], out=floors, where=counts > 0)
    return floors


def column_moments(columns: FloatArray, seen: BoolArray) -> tuple[FloatArray, FloatArray]:
    """The mean and the variance of the `seen` cells in each of the (D, rows) columns; 0 where there are none."""
    counts = np.maximum(seen.sum(axis=1), 1)
    means = np.where(seen, columns, 0.0).sum(axis=1) / counts
    deviations = np.where(seen, columns - means[:, None], 0.0)
    return means, np.einsum("ij,ij->i", deviations, deviations) / counts


def correlation_gains(x: FloatArray, weights: FloatArray, floor: FloatArray) -> dict[str, float]:
    """How far "tied" and "full" covariances would raise the expected log-likelihood above diagonal ones.

    `x` is (rows, D) and `weights` are (N, rows). A structure that has too few rows is left out.
    """
    d, pooled, gain, diagonal = x.shape[1], np.zeros((x.shape[1],) * 2), 0.0, 0.0
    weights = weights * ~np.isnan(x).all(axis=1)
    sizes, is_full_rank = weights.sum(axis=1), True
    for weight, size in zip(weights[sizes > 0.5], sizes[sizes > 0.5]):
        rows = weight > 1e-6
        own, seen = weight[rows, None], ~np.isnan(x[rows])
        means = ratio(np.where(seen, own * x[rows], 0.0).sum(axis=0), (own * seen).sum(axis=0), 0.0)
        residuals = np.where(seen, x[rows] - means, 0.0) * np.sqrt(own)
        scatter = residuals.T @ residuals
        scatter[np.diag_indices(d)] += size * floor
        pooled += scatter
        diagonal += size * np.log(scatter.diagonal() / size).sum()
        is_full_rank &= size >= d + 2
        gain += size * np.linalg.slogdet(scatter / size)[1] if is_full_rank else 0.0
    gains = {"full": (diagonal - gain) / 2} if is_full_rank else {}
    if (total := sizes.sum()) > d + len(sizes):
        gains["tied"] = (diagonal - total * np.linalg.slogdet(pooled / total)[1]) / 2
    return gains
