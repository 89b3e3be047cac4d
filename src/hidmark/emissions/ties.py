"""Parameters that states share."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeAlias

import numpy as np

from hidmark.arrays import FloatArray, IntArray
from hidmark.errors import ModelError

#: For each shared parameter, each state's leader: the first state of its group.
Ties: TypeAlias = dict[str, tuple[int, ...]]


def read_ties(shared: object, names: Collection[str], n_states: int) -> Ties | None:
    """Ties from the names of parameters that all states share, or from a dict that gives each name its groups."""
    if shared is None:
        return None
    if isinstance(shared, str) or not isinstance(shared, Iterable):
        shared = [shared]
    groups = shared if isinstance(shared, Mapping) else dict.fromkeys(shared, (0,) * n_states)
    for name in groups:
        if name not in names:
            raise ModelError(f"shared names {name!r}, but what can be shared here is: {', '.join(names)}.")
    return {str(name): _leaders(str(name), own, n_states) for name, own in groups.items()} or None


def _leaders(name: str, groups: object, n_states: int) -> tuple[int, ...]:
    """`groups` is a label for each state, such as [0, 0, 1], or lists of states, such as [[0, 1]]."""
    labels = list(groups) if isinstance(groups, Iterable) else []
    if labels and all(np.ndim(group) == 1 for group in labels):
        owners = {state: min(group) for group in labels for state in group}
        if len(owners) < sum(map(len, labels)) or not set(owners) <= set(range(n_states)):
            raise ModelError(f"shared[{name!r}] must name states from 0 to {n_states - 1}, each at most once.")
        labels = [owners.get(state, state) for state in range(n_states)]
    if len(labels) != n_states or any(isinstance(label, list | tuple) for label in labels):
        raise ModelError(f"shared[{name!r}] needs a group for each of the {n_states} states, or lists of states.")
    firsts: dict[Hashable, int] = {}
    return tuple(firsts.setdefault(label, state) for state, label in enumerate(labels))


def checked_ties(shared: object, parameters: Mapping[str, FloatArray]) -> Ties | None:
    """`read_ties`, for parameters that must be equal within their groups."""
    ties = read_ties(shared, parameters, len(next(iter(parameters.values()))))
    for name, leaders in (ties or {}).items():
        if (parameters[name] != parameters[name][list(leaders)]).any():
            raise ModelError(f"{name} is shared, so it must be the same in the states that share it.")
    return ties


def leaders_of(ties: Ties | None, name: str) -> IntArray | None:
    return np.array(ties[name]) if ties and name in ties else None


def ties_among(ties: Ties | None, states: IntArray) -> Ties | None:
    """`shared` for these states, in this order."""
    return {name: tuple(np.array(groups)[states].tolist()) for name, groups in ties.items()} if ties else None


def pool(values: FloatArray, leaders: IntArray | None) -> FloatArray:
    """Give each state, along the first axis, the sum over its group."""
    if leaders is None:
        return values
    totals = np.zeros(values.shape)
    np.add.at(totals, leaders, values)
    return totals[leaders]
