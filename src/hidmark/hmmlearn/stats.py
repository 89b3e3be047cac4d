"""The density of `hmmlearn.stats`."""

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray
from hidmark.emissions import Gaussian
from hidmark.emissions.covariance import check_structure


def log_multivariate_normal_density(
    X: ArrayLike, means: ArrayLike, covars: ArrayLike, covariance_type: str = "diag"
) -> FloatArray:
    """(n_samples, n_components) log-densities. `covars` has the compact form of its type."""
    return gaussian(means, covars, covariance_type).log_density(np.asarray(X))


def gaussian(means: ArrayLike, covars: ArrayLike, covariance_type: str) -> Gaussian:
    """The emission that hmmlearn's parameters describe."""
    if check_structure(covariance_type) in ("diag", "spherical"):
        return Gaussian(means, variances=covars, covariance=covariance_type)
    return Gaussian(means, covariances=covars, covariance=covariance_type)
