"""Starting values for a fit that has no search: clusters, and the spread of all the rows."""

import numpy as np
from sklearn.utils import check_random_state

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.emissions.covariance import check_structure, variance_floor
from hidmark.emissions.statistics import Floats
from hidmark.errors import DataError
from hidmark.hmmlearn._estimator import RandomState

_ROWS_CLUSTERED, _ROWS_FOR_FLOORS = 10_000, 1024


def complete_rows(X: AnyArray, most: int = _ROWS_CLUSTERED) -> FloatArray:
    """An even sample of the rows that have no missing value."""
    x = X[~np.isnan(X).any(axis=1)] if np.isnan(X.min()) else X
    if not len(x):
        raise DataError("Every row of X has a missing value, so there is nothing to start from.")
    # An odd stride does not fall in step with states that alternate.
    return x[:: -(-len(x) // most) | 1].astype(np.float64)


def floor_for(X: AnyArray) -> FloatArray:
    return variance_floor(X[:: max(len(X) // _ROWS_FOR_FLOORS, 1) | 1].astype(np.float64))


def clusters(x: FloatArray, count: int, random_state: RandomState) -> tuple[FloatArray, IntArray]:
    """The centres and labels of k-means."""
    from sklearn.cluster import KMeans  # slow to import, and most fits never need it

    if len(x) < count:
        x = np.resize(x, (count, x.shape[1]))
    found = KMeans(count, random_state=check_random_state(random_state), n_init=10).fit(x)
    return found.cluster_centers_, found.labels_


def overall_covars(x: FloatArray, ridge: Floats, covariance_type: str, count: int) -> FloatArray:
    """The covariance of all the rows, for each of `count` states, in the compact form of its type."""
    centred = x - x.mean(axis=0)
    matrix = centred.T @ centred / max(len(x) - 1, 1)
    matrix += np.diag(np.maximum(ridge, 1e-9 * matrix.diagonal()))
    if check_structure(covariance_type) == "tied":
        return matrix
    forms = {"full": matrix, "diag": matrix.diagonal(), "spherical": np.full(len(matrix), matrix.diagonal().mean())}
    return np.array([forms[covariance_type]] * count)
