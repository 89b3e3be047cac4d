"""Covariance matrices that may be singular, or have infinite variances."""

from typing import Any

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, check_shape, parameter, read_only
from hidmark.errors import ModelError

# In units of correlation: what rounding leaves of a zero pivot, and how wrong a typed-in matrix may be.
_ZERO_PIVOT = 1e-15
_TOLERANCE = 1e-7


def checked_covariance(name: str, values: Any, size: int) -> FloatArray:
    """A symmetric matrix with no negative direction, from a number, a diagonal or a matrix."""
    matrix = parameter(name, values, 0, 1, 2)
    if matrix.ndim < 2:
        matrix = np.diag(matrix) if matrix.ndim else matrix * np.eye(size)
    check_shape(name, matrix, (size, size), "the other parameters")
    if matrix.diagonal().min() < 0:
        raise ModelError(f"{name} has the variance {matrix.diagonal().min():g}, but none can be negative.")
    scale = np.outer(*[np.sqrt(matrix.diagonal())] * 2)
    if (np.abs(matrix - matrix.T) > _TOLERANCE * scale).any():
        raise ModelError(f"{name} must be symmetric.")
    matrix = (matrix + matrix.T) / 2
    root = square_root(matrix)
    if (np.abs(root @ root.T - matrix) > _TOLERANCE * scale).any():
        raise ModelError(f"{name} is not a covariance matrix: it gives some direction a negative variance.")
    return read_only(matrix)


def checked_start(values: Any, size: int) -> FloatArray:
    """As `checked_covariance`, with inf on the diagonal for a diffuse state. "diffuse" makes them all so."""
    try:
        matrix = np.array(np.inf if isinstance(values, str) and values == "diffuse" else values, np.float64)
    except (TypeError, ValueError):
        raise ModelError('start_covariance must be numbers, in rows of equal length, or "diffuse".') from None
    if matrix.ndim < 2:
        matrix = np.diag(matrix if matrix.ndim else np.full(size, matrix))
    check_shape("start_covariance", matrix, (size, size), "the other parameters")
    diffuse = np.diag(matrix.diagonal() == np.inf)
    return read_only(np.where(diffuse, np.inf, checked_covariance("start_covariance", finite_part(matrix), size)))


def diffuse_states(matrix: FloatArray) -> BoolArray:
    return matrix.diagonal() == np.inf


def finite_part(matrix: FloatArray) -> FloatArray:
    diffuse = diffuse_states(matrix)
    return np.where(diffuse | diffuse[:, None], 0.0, matrix)


def square_root(matrix: FloatArray) -> FloatArray:
    """The Cholesky factor. Where the matrix is singular, whole columns are zero."""
    variances = matrix.diagonal()
    if np.count_nonzero(matrix) == np.count_nonzero(variances):
        return np.diag(np.sqrt(variances))
    rest, root = matrix.copy(), np.zeros_like(matrix)
    for k in range(len(matrix)):
        if rest[k, k] > _ZERO_PIVOT * len(matrix) * variances[k]:
            root[k:, k] = rest[k:, k] / np.sqrt(rest[k, k])
            rest -= np.outer(root[:, k], root[:, k])
    if (np.abs(rest) <= 1e-13 * np.outer(*[np.sqrt(variances)] * 2)).all():
        return root
    # Without pivoting, a small pivot of a singular matrix magnifies rounding. Eigenvectors do not.
    sd = np.sqrt(np.where(variances > 0, variances, 1.0))
    values, vectors = np.linalg.eigh(matrix / np.outer(sd, sd))
    values[values < _ZERO_PIVOT * len(matrix)] = 0.0
    upper: Any = np.linalg.qr((vectors * np.sqrt(values)).T[::-1], mode="r")
    return np.sqrt(variances)[:, None] * upper.T * np.where(upper.diagonal() < 0, -1, 1)
