"""Covariance matrices that may be singular or have infinite variances, alone or in stacks."""

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, check_shape, parameter, read_only
from hidmark.errors import ModelError
from hidmark.kernels.recursions.kalman_factors import WIDTH
from hidmark.kernels.recursions.kalman_matrices import ZERO_PIVOT, cholesky_each

# How wrong a typed-in matrix may be, in units of correlation.
_TOLERANCE = 1e-7
# A matrix that has been rounded to so many decimals may be as wrong as that makes it, up to a share of its size.
_DECIMALS, _MOST_ROUNDING = range(6, 16), 1e-3


def checked_covariance(name: str, values: object, size: int, may_stack: bool = False) -> FloatArray:
    """A symmetric matrix with no negative direction, from a number, a diagonal or a matrix. Or a stack of matrices."""
    given = _square(name, parameter(name, values, *range(3 + may_stack)), size)
    check_shape(name, given, (*given.shape[:-2], size, size), "the other parameters")
    stack = given.reshape(-1, size, size)

    def place(row: int) -> str:
        return f"Row {row} of {name}" if given.ndim == 3 else name

    if (lowest := _variances(stack).min()) < 0:
        row = _variances(stack).argmin() // size
        raise ModelError(f"{place(int(row))} has the variance {lowest:g}, but none can be negative.")
    inexact = np.flatnonzero(_cholesky(stack, only_checks=True)[1])
    if len(inexact) and (stack != stack.mT).any():
        if (asymmetric := _differ(stack, stack.mT)).any():
            raise ModelError(f"{place(int(asymmetric.argmax()))} must be symmetric.")
        stack = (stack + stack.mT) / 2
        inexact = np.flatnonzero(_cholesky(stack, only_checks=True)[1])
    if len(inexact):
        stack, roots = stack.copy(), _root_by_eigenvectors(stack[inexact])
        for row in inexact[_differ(stack[inexact], roots @ roots.mT)]:
            stack[row] = _before_rounding(place(row), stack[row])
    return read_only(stack.reshape(given.shape))


def _square(name: str, array: FloatArray, size: int) -> FloatArray:
    if array.ndim == 1 and len(array) != size:
        raise ModelError(
            f"{name} has shape {array.shape}, but the other parameters call for {(size, size)}, or its diagonal."
        )
    return array if array.ndim > 1 else np.diag(np.broadcast_to(array, size))


def _variances(matrices: FloatArray) -> FloatArray:
    return matrices.diagonal(axis1=-2, axis2=-1)


def _differ(stack: FloatArray, other: FloatArray) -> BoolArray:
    sd = np.sqrt(_variances(stack))
    return np.count_nonzero(np.abs(stack - other) > _TOLERANCE * sd[:, :, None] * sd[:, None], axis=(1, 2)) > 0


def _before_rounding(name: str, matrix: FloatArray) -> FloatArray:
    """The nearest covariance, if rounding a singular one could have given `matrix`."""
    from scipy.sparse.csgraph import connected_components

    values, vectors = np.linalg.eigh(matrix)
    last_place = next((10.0**-k for k in _DECIMALS if np.allclose(matrix.round(k), matrix, 1e-15, 0)), 0.0)
    if -values[0] > min(len(matrix) * last_place / 2, _MOST_ROUNDING * values[-1]):
        raise ModelError(f"{name} is not a covariance matrix: it gives some direction a negative variance.")
    root, blocks = vectors * np.sqrt(values.clip(0)), connected_components(matrix != 0)[1]
    # Parts that were independent stay so exactly, since a fit keeps zeros.
    return np.where((blocks == blocks[:, None]) & matrix.any(axis=0), root @ root.T, 0.0)


def checked_start(values: object, size: int) -> FloatArray:
    """As `checked_covariance`, with inf on the diagonal for a diffuse state. "diffuse" makes them all so."""
    try:
        matrix = np.array(np.inf if isinstance(values, str) and values == "diffuse" else values, np.float64)
    except (TypeError, ValueError):
        raise ModelError('start_covariance must be numbers, in rows of equal length, or "diffuse".') from None
    matrix = _square("start_covariance", matrix, size)
    check_shape("start_covariance", matrix, (size, size), "the other parameters")
    diffuse = np.diag(matrix.diagonal() == np.inf)
    return read_only(np.where(diffuse, np.inf, checked_covariance("start_covariance", finite_part(matrix), size)))


def diffuse_states(matrix: FloatArray) -> BoolArray:
    return matrix.diagonal() == np.inf


def finite_part(matrix: FloatArray) -> FloatArray:
    diffuse = diffuse_states(matrix)
    return np.where(diffuse | diffuse[:, None], 0.0, matrix)


def square_root(matrices: FloatArray) -> FloatArray:
    """The lower triangular root of a matrix, or of each in a stack."""
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    roots, inexact = _cholesky(stack)
    if inexact.any():
        roots[inexact] = _root_by_eigenvectors(stack[inexact])
    return roots.reshape(matrices.shape)


def _cholesky(stack: FloatArray, only_checks: bool = False) -> tuple[FloatArray, BoolArray]:
    """Where a matrix is singular, whole columns are zero. Also return which factors miss their matrices."""
    inexact = np.zeros(len(stack), bool)
    if len(stack) == 1 and np.count_nonzero(stack) == np.count_nonzero(_variances(stack)):
        return np.sqrt(stack), inexact
    roots = np.empty((0, 0, 0) if only_checks else stack.shape)
    cholesky_each(read_only(np.ascontiguousarray(stack).view()), roots, inexact, np.empty((2, WIDTH * stack[0].size)))
    return roots, inexact


def _root_by_eigenvectors(stack: FloatArray) -> FloatArray:
    """Without pivoting, a small pivot of a singular matrix magnifies rounding. Eigenvectors do not."""
    sd = np.sqrt(_variances(stack))[:, :, None]
    scale = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(stack / scale / scale.mT)
    values[values < ZERO_PIVOT * stack.shape[1]] = 0.0
    upper = np.asarray(np.linalg.qr((vectors * np.sqrt(values)[:, None]).mT[:, ::-1], mode="r"))
    return sd * upper.mT * np.where(_variances(upper) < 0, -1, 1)[:, None]
