"""Gaussian means that are a sum of one term for each parent."""

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.base import by_column
from hidmark.emissions.links import Link
from hidmark.emissions.statistics import Moments
from hidmark.models.network.joint import JointSpace
from hidmark.models.network.variables import Slot


def design_of(space: JointSpace, parents: list[Slot]) -> FloatArray:
    """For each of the emission's states: a 1, then an indicator of each parent's values but its first."""
    indicators = [np.eye(space.sizes[slot.name])[space.codes([slot], parents), 1:] for slot in parents]
    return np.hstack([np.ones((len(indicators[0]), 1)), *indicators])


def best_means(means: FloatArray, design: FloatArray, stats: Moments) -> FloatArray:
    """Weighted least squares for the change in each term, so that a value that was never seen keeps its own."""
    root = np.sqrt(stats.weight[:, :1])
    change = np.linalg.lstsq(design * root, (stats.mean - by_column(means)) * root, rcond=1e-8)[0]
    return means + (design @ change).reshape(means.shape)


def terms_link(design: FloatArray) -> Link:
    inverse = np.linalg.pinv(design)
    return Link(
        "real",
        lambda means: (inverse @ by_column(means)).ravel(),
        lambda like, terms: (design @ terms.reshape(len(inverse), -1)).reshape(like.shape),
        lambda _, slopes: (design.T @ slopes).ravel(),
    )
