"""Transitions that share one probability."""

import numpy as np

from hidmark.arrays import FloatArray, check_shape
from hidmark.errors import ModelError


class TiedTransitions:
    """From an (N, N) matrix of labels: entries with the same label are equal.

    Rows that share a label must hold the same labels, in any order. Pooling their counts is then exact.
    """

    def __init__(self, labels: object, n_states: int) -> None:
        labels = np.asarray(labels)
        check_shape("tied", labels, (n_states, n_states), "the states")
        self.groups = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
        kinds_of_row = np.unique(np.sort(self.groups, axis=1), axis=0)
        if sum(len(set(row)) for row in kinds_of_row.tolist()) != self.groups.max() + 1:
            raise ModelError("In tied, rows that share a label must have all the same labels, each as often.")

    def pooled(self, counts: FloatArray) -> FloatArray:
        groups = self.groups.ravel()
        return (np.bincount(groups, counts.ravel()) / np.bincount(groups))[self.groups]

    def check_zeros(self, matrix: FloatArray) -> None:
        if np.intersect1d(self.groups[matrix > 0], self.groups[matrix == 0]).size:
            raise ModelError("tied gives one label to a forbidden transition and to an allowed one.")
