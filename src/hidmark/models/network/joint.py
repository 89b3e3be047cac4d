"""The joint state of a network, and the way between its tables and the core's chain."""

import graphlib
import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray, safe_log
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts
from hidmark.models.network.variables import Hidden, Observed, Slot, check_size
from hidmark.transitions import Dense, Sparse, Transitions

MOST_TRANSITIONS = 1 << 24


class JointSpace:
    """The joint state holds every hidden variable, then the earlier values that something still depends on.

    Before the first step, each variable is taken to have had its first value. A *move* is a joint state together
    with the next value of every variable.
    """

    def __init__(self, hidden: Mapping[str, Hidden], observed: Mapping[str, Observed]) -> None:
        self.sizes = {name: len(variable.states) for name, variable in hidden.items()}
        _check_graph(hidden, observed)
        needed = [Slot(slot.name, slot.lag - 1) for variable in hidden.values() for slot in variable.slots]
        needed += [slot for variable in observed.values() for slot in variable.slots]
        depth = dict.fromkeys(hidden, 0) | dict(sorted(slot for slot in needed if slot.lag > 0))
        self.current = [Slot(name, 0) for name in hidden]
        self.slots = self.current + [Slot(name, lag) for name in hidden for lag in range(1, depth[name] + 1)]
        self.n_states = check_size("The hidden variables", list(self.shape(self.slots)))
        self.n_values = math.prod(self.sizes.values())
        if self.n_states * self.n_values > MOST_TRANSITIONS:
            raise ModelError(
                f"The hidden variables have {self.n_states:,} joint states with {self.n_states * self.n_values:,} "
                f"transitions, but the limit is {MOST_TRANSITIONS:,} transitions."
            )
        #: The axes of a table of moves, as the later step sees them.
        self.move_slots = [Slot(name, lag + 1) for name, lag in self.slots] + self.current
        self._check_shapes(hidden, observed)

    def shape(self, slots: list[Slot]) -> tuple[int, ...]:
        return tuple(self.sizes[slot.name] for slot in slots)

    def _check_shapes(self, hidden: Mapping[str, Hidden], observed: Mapping[str, Observed]) -> None:
        for name, variable in hidden.items():
            for part in ("table", "start") if variable.start is not None else ("table",):
                slots = [*(variable.slots if part == "table" else variable.start_slots), Slot(name, 0)]
                if (shape := getattr(variable, part).shape) != self.shape(slots):
                    axes = ", ".join(map(str, slots))
                    raise ModelError(f"The {part} of {name!r} has shape {shape}, but ({axes}) is {self.shape(slots)}.")
        for name, output in observed.items():
            if output.emission.n_states != (count := math.prod(self.shape(output.slots))):
                raise ModelError(
                    f"The emission of {name!r} has {output.emission.n_states} states, "
                    f"but its parents' values have {count} combinations."
                )

    def codes(self, slots: list[Slot], among: list[Slot] | None = None) -> IntArray:
        """For each joint state, or each combination of `among`, the number of the combination that `slots` have."""
        among, shape = among or self.slots, self.shape(slots)
        numbers = self._spread(np.arange(math.prod(shape)).reshape(shape), slots, among)
        return np.broadcast_to(numbers, self.shape(among)).ravel()

    def _spread(self, table: AnyArray, slots: list[Slot], among: list[Slot]) -> AnyArray:
        """A table over `slots`, ready to broadcast over `among`. A slot that comes twice has one value."""
        axes = [among.index(slot) for slot in slots]
        shape = [self.sizes[slot.name] if slot in slots else 1 for slot in among]
        return np.einsum(table, axes, sorted(set(axes))).reshape(shape)

    def _total(self, counts: AnyArray, slots: list[Slot], among: list[Slot]) -> FloatArray:
        return np.einsum(counts.reshape(self.shape(among)), list(range(len(among))), list(map(among.index, slots)))

    @cached_property
    def _first_states(self) -> IntArray:
        return self.codes([Slot(slot.name, 0) for slot in self.slots], self.current)

    @cached_property
    def _arcs(self) -> tuple[IntArray, IntArray, IntArray]:
        """The moves in the order of a Sparse's weights, with their sources and targets."""
        targets = self.codes(self.slots, self.move_slots)
        moves = np.argsort(targets, kind="stable")
        return moves, moves // self.n_values, targets[moves]

    def chain(self, hidden: Mapping[str, Hidden], emission_of: IntArray | None) -> Chain:
        first, moves = np.ones(()), np.ones(())
        for name, variable in hidden.items():
            own = [Slot(name, 0)]
            moves = moves * self._spread(variable.table, variable.slots + own, self.move_slots)
            table, slots = (
                (variable.table, variable.slots) if variable.start is None else (variable.start, variable.start_slots)
            )
            first = first * self._spread(table, slots + own, self.current)
        log_start = np.full(self.n_states, -np.inf)
        log_start[self._first_states] = safe_log(first.ravel())
        return Chain(
            log_start, self._transitions(np.broadcast_to(moves, self.shape(self.move_slots))), None, emission_of
        )

    def _transitions(self, weights: FloatArray) -> Transitions:
        if self.n_states == self.n_values:
            return Dense(np.ascontiguousarray(weights.reshape(self.n_states, self.n_states)))
        moves, sources, targets = self._arcs
        return Sparse(self.n_states, sources, targets, weights.ravel()[moves])

    def table_counts(self, hidden: Mapping[str, Hidden], counts: Counts) -> dict[str, dict[str, FloatArray]]:
        """For each variable, the expected counts of its `table`, and of its `start` if it has one."""
        moves, firsts, totals = counts.transitions, counts.start[self._first_states], {}
        if self.n_states != self.n_values:
            moves = np.empty(len(moves))
            moves[self._arcs[0]] = counts.transitions
        for name, variable in hidden.items():
            own = [Slot(name, 0)]
            later = self._total(moves, variable.slots + own, self.move_slots)
            if variable.start is None:
                totals[name] = {"table": later + self._total(firsts, variable.slots + own, self.current)}
            else:
                totals[name] = {"table": later, "start": self._total(firsts, variable.start_slots + own, self.current)}
        return totals


def _check_graph(hidden: Mapping[str, Hidden], observed: Mapping[str, Observed]) -> None:
    variables: dict[str, Hidden | Observed] = {**hidden, **observed}
    for name, variable in variables.items():
        for slot in variable.slots:
            if slot.name not in hidden:
                raise ModelError(
                    f"{name!r} has the parent {slot.name!r}, but the hidden variables are: {', '.join(hidden)}."
                )
    try:
        graphlib.TopologicalSorter(
            {name: [s.name for s in own.slots if not s.lag] for name, own in hidden.items()}
        ).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise ModelError(
            f"There is a cycle of length {len(cycle) - 1} within one step: {' -> '.join(cycle)}. "
            f'For the step before, write "{cycle[0]}[-1]".'
        ) from None
