"""Covariance structures: checking them, estimating them, and keeping them positive."""

from typing import Any

import numpy as np

from hidmark.arrays import FloatArray, check_shape, parameter, positive, read_only
from hidmark.emissions.statistics import ratio
from hidmark.errors import ModelError

STRUCTURES = ("full", "diag", "spherical", "tied")
# A variance given the other columns stays above this share of the column's own, or rounding could make it negative.
_LEAST_UNEXPLAINED = 1e-10
#: A spread within this factor of its floor is held up by it.
NEAR_FLOOR = 1.05


def check_structure(structure: str, allowed: tuple[str, ...] = STRUCTURES) -> str:
    if structure not in allowed:
        raise ModelError(f"covariance is {structure!r}, but here it must be one of: {', '.join(allowed)}.")
    return structure


def checked_variances(values: Any, shape: tuple[int, ...], structure: str | None) -> tuple[FloatArray, str]:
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


def checked_matrices(values: Any, shape: tuple[int, ...], structure: str | None) -> tuple[FloatArray, str]:
    """Covariances as an (N, D, D) array, and their structure."""
    given = parameter("covariances", values, 2, 3)
    full_shape = (*shape, shape[1])
    check_shape("covariances", given, full_shape[-given.ndim :], "the means")
    structure = check_structure(structure or ("tied" if given.ndim == 2 else "full"), ("full", "tied"))
    matrices = np.broadcast_to(given, full_shape)
    sd = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    lopsided = np.abs(matrices - matrices.transpose(0, 2, 1)) > 1e-6 * sd[:, :, None] * sd[:, None, :]
    if lopsided.any():
        raise ModelError(f"covariances[{np.argwhere(lopsided)[0, 0]}] is not symmetric.")
    matrices = (matrices + matrices.transpose(0, 2, 1)) / 2
    if not _positive_definite(matrices):
        state = next(state for state, matrix in enumerate(matrices) if not _positive_definite(matrix))
        raise ModelError(f"covariances[{state}] is not positive definite.")
    if structure == "tied" and (matrices != matrices[0]).any():
        raise ModelError("Tied covariances must be the same in every state.")
    return read_only(matrices), structure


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
    floor: Any,
    prior: tuple[Any, ...],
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
    floors = np.empty(x.shape[1])
    for index, column in enumerate(np.sort(x, axis=0).T):
        column = column[~np.isnan(column)]
        size = max(abs(column[0]), abs(column[-1])) if len(column) else 0.0
        gaps = np.diff(column)
        gaps = np.sort(gaps[gaps > 4e-16 * np.abs(column[1:])])
        if len(gaps):
            floors[index] = min(gaps[len(gaps) // 10] ** 2 / 12, 1e-4 * column.var())
        else:
            floors[index] = 1e-6 * (size or 1.0) ** 2
    return floors
