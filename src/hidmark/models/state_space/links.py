"""Which entries of a state-space model a fit may change, and on what scale."""

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hidmark.arrays import BoolArray, FloatArray
from hidmark.emissions.links import Link
from hidmark.models.state_space.covariances import finite_part, square_root

if TYPE_CHECKING:
    from hidmark.models.state_space.single import SingleMode

# Beyond this, a standard deviation would overflow when it is squared.
_LARGEST_LOG = 340.0


def entry_name(name: str, row: int, column: int) -> str:
    """How `Constraints.frozen` names one entry of a matrix."""
    return f"{name}[{row}, {column}]"


def pinned(name: str, shape: tuple[int, ...], frozen: Collection[str]) -> BoolArray:
    mask = np.zeros(shape[-2:], bool)
    for entry in (own for own in frozen if own.startswith(f"{name}[")):
        mask[tuple(map(int, entry[len(name) + 1 : -1].split(",")))] = True
    return mask


def root_link(covariance: FloatArray, held: BoolArray) -> Link:
    """The entries of the square root that are neither zero nor `held`, with its diagonal as logarithms.

    So a diagonal covariance stays diagonal, a singular one singular, and a diffuse state diffuse.
    """
    first = _root(covariance)
    entries = (first != 0) & ~held
    on_diagonal = np.eye(len(covariance), dtype=bool)[entries]

    def free(matrix: FloatArray) -> FloatArray:
        numbers = _root(matrix)[entries]
        numbers[on_diagonal] = np.log(numbers[on_diagonal])
        return numbers

    def rebuilt(like: FloatArray, numbers: FloatArray) -> FloatArray:
        root = first.copy()
        root[entries] = np.where(on_diagonal, np.exp(np.clip(numbers, -_LARGEST_LOG, _LARGEST_LOG)), numbers)
        return np.where(np.isinf(like), like, root @ root.T)

    def pull(matrix: FloatArray, slopes: FloatArray) -> FloatArray:
        root = _root(matrix)
        return (2 * slopes @ root)[entries] * np.where(on_diagonal, root[entries], 1.0)

    return Link("real", free, rebuilt, pull, log_scales=on_diagonal)


def _root(covariance: FloatArray) -> FloatArray:
    return square_root(finite_part(covariance))


def scale_link(stack: FloatArray, is_held: bool) -> Link:
    """One factor for a whole stack of covariances, as the log of their typical standard deviation."""
    count = int(stack.any() and not is_held)

    def free(own: FloatArray) -> FloatArray:
        return np.log(np.full(count, own.trace(axis1=1, axis2=2).mean())) / 2

    def rebuilt(like: FloatArray, numbers: FloatArray) -> FloatArray:
        return like * np.exp(2 * np.clip(numbers - free(like), -_LARGEST_LOG, _LARGEST_LOG))

    return Link("real", free, rebuilt, lambda *_: None, log_scales=np.ones(count, bool))


def scale_pins(modes: Sequence["SingleMode"], held: Sequence[Collection[str]]) -> Iterator[str]:
    """Entries of the first mode to fix, so that the state's scale is identified given what each mode has `held`.

    Parts of the state that held dynamics tie together share a scale. If they reach the rest of the model through a
    single entry, that one is pinned, and they keep their units. Otherwise the variance of their noise is.
    """
    from scipy.sparse.csgraph import connected_components

    first = modes[0]
    (dynamics, noise), n = first.motion_names, first.n_states
    tied, anchored = np.zeros((n, n), bool), np.zeros(n, bool)
    for mode, names in zip(modes, held):
        if any(callable(getattr(mode, name)) for name in (dynamics, "observation")):
            return  # a function has units of its own
        tied |= _pattern(getattr(mode, dynamics)) & (dynamics in names)
        for name, axis in (("observation", 0), ("control", 1), (noise, 0)):
            if name in names and getattr(mode, name) is not None:
                anchored |= _pattern(getattr(mode, name)).any(axis=axis)
    count, groups = connected_components(tied)
    for members in (groups == group for group in range(count)):
        if anchored[members].any():
            continue
        outlets = [entry_name("observation", *cell) for cell in np.argwhere(_pattern(first.observation) & members)]
        leaving = _pattern(getattr(first, dynamics)) & members & ~members[:, None]
        outlets += [entry_name(dynamics, *cell) for cell in np.argwhere(leaving)]
        noisy = np.flatnonzero(_pattern(square_root(getattr(first, noise))).diagonal() & members)
        yield from [entry_name(noise, noisy[0], noisy[0])] if len(outlets) > 1 and len(noisy) else outlets[:1]


def _pattern(matrices: FloatArray) -> BoolArray:
    return (np.abs(matrices).max(axis=0) if matrices.ndim == 3 else matrices) != 0
