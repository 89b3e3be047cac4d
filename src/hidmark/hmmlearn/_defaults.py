"""Defaults that read as hmmlearn's, but can be told from the same number given on purpose.

A given number means what it means in hmmlearn. A default is free to mean something better. The mark survives
`clone` and pickling.
"""

from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


class DefaultInt(int):
    """A whole number that the user did not choose."""


class DefaultFloat(float):
    """A number that the user did not choose."""


#: Stands for "until it converges".
EM_STEPS, VARIATIONAL_STEPS = DefaultInt(10), DefaultInt(100)
#: Stand for a floor that scales with the data, and for no prior.
MIN_COVAR, COVARS_PRIOR = DefaultFloat(1e-3), DefaultFloat(1e-2)
#: Stands, where the search runs, for one imaginary sequence that begins in every state alike.
START_PRIOR = DefaultFloat(1.0)

_MOST_STEPS = 1000


def given(value: T | None, otherwise: U) -> T | U:
    """`value` if the user chose it."""
    return otherwise if value is None or isinstance(value, DefaultInt | DefaultFloat) else value


def step_limit(n_iter: int) -> int:
    return given(n_iter, _MOST_STEPS)
