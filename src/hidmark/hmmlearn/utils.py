"""The array helpers of `hmmlearn.utils`."""

import numpy as np
from scipy.special import log_softmax

from hidmark.arrays import AnyArray
from hidmark.emissions.covariance import check_structure


def normalize(a: AnyArray, axis: int | None = None) -> None:
    """Scale `a` in place to sum to 1 along `axis`. A slice of zeros stays as it is."""
    totals = a.sum(axis, keepdims=True)
    a /= np.where(totals == 0, 1, totals)


def log_normalize(a: AnyArray, axis: int | None = None) -> None:
    """Shift `a` in place so that its exponentials sum to 1 along `axis`."""
    with np.errstate(under="ignore"):
        a[...] = 0 if axis is not None and a.shape[axis] == 1 else log_softmax(a, axis)


def fill_covars(
    covars: AnyArray, covariance_type: str = "full", n_components: int = 1, n_features: int = 1
) -> AnyArray:
    """Covariances in the compact form of their type, as (n_components, n_features, n_features) matrices."""
    if check_structure(covariance_type) == "full":
        return covars
    if covariance_type == "tied":
        return np.tile(covars, (n_components, 1, 1))
    variances = np.reshape(covars, (len(covars), -1, 1))
    return variances * np.eye(variances.shape[1] if variances.shape[1] > 1 or covariance_type == "diag" else n_features)
