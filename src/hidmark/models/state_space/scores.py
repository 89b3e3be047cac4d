"""The scores of single rows, from a filter's innovations."""

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.tails import log_sum, normal_tails, surprise_of
from hidmark.inference.online import stretches


def scores_of(innovations: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Each row's log-likelihood and surprise, from the `innovations` of the kernels' `Estimates`."""
    count, modes, _, d = innovations.shape
    gains, surprise = np.empty((2, count))
    for rows in stretches(count, modes * d):
        log_weights, scores, log_densities = np.ascontiguousarray(innovations[rows].transpose(2, 3, 1, 0))
        gains[rows] = log_sum(log_weights[0] + log_densities.sum(axis=0))
        surprise[rows] = surprise_of(normal_tails(scores, log_densities, log_weights[0]))
    return gains, surprise
