"""Transition operators, and the named topologies."""

from typing import Any

from hidmark.transitions.base import Transitions
from hidmark.transitions.covariate import CovariateTransitions, Varying
from hidmark.transitions.dense import Dense
from hidmark.transitions.rates import Continuous, Rates
from hidmark.transitions.sparse import Sparse
from hidmark.transitions.topologies import banded, cyclic, left_right

__all__ = [
    "Continuous",
    "CovariateTransitions",
    "Dense",
    "Rates",
    "Sparse",
    "Transitions",
    "as_transitions",
    "banded",
    "cyclic",
    "left_right",
]


def as_transitions(matrix: Any) -> Transitions:
    """Check a caller's square matrix of non-negative weights: nested lists, an array or a SciPy sparse matrix."""
    if isinstance(matrix, Transitions):
        return matrix
    if isinstance(matrix, CovariateTransitions):
        return Varying(matrix)
    if isinstance(matrix, Rates):
        return Continuous(matrix)
    return Sparse.checked(matrix) if hasattr(matrix, "tocsr") else Dense.checked(matrix)
