"""Which entries of a linear Gaussian model a fit may change, and on what scale."""

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.links import Link
from hidmark.models.state_space.covariances import finite_part, square_root

# Beyond this, a standard deviation would overflow when it is squared.
_LARGEST_LOG = 340.0


def root_link(covariance: FloatArray) -> Link:
    """The entries of the square root that are not zero, with its diagonal as logarithms.

    So a diagonal covariance stays diagonal, a singular one singular, and a diffuse state diffuse.
    """
    entries = _root(covariance) != 0
    on_diagonal = np.eye(len(covariance), dtype=bool)[entries]

    def free(matrix: FloatArray) -> FloatArray:
        numbers = _root(matrix)[entries]
        numbers[on_diagonal] = np.log(numbers[on_diagonal])
        return numbers

    def rebuilt(like: FloatArray, numbers: FloatArray) -> FloatArray:
        root = np.zeros_like(like)
        root[entries] = np.where(on_diagonal, np.exp(np.clip(numbers, -_LARGEST_LOG, _LARGEST_LOG)), numbers)
        return np.where(np.isinf(like), like, root @ root.T)

    def pull(matrix: FloatArray, slopes: FloatArray) -> FloatArray:
        root = _root(matrix)
        return (2 * slopes @ root)[entries] * np.where(on_diagonal, root[entries], 1.0)

    return Link("real", free, rebuilt, pull, log_scales=on_diagonal)


def _root(covariance: FloatArray) -> FloatArray:
    return square_root(finite_part(covariance))
