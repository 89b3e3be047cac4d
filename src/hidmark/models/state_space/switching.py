"""A hidden Markov chain of linear modes, such as going straight and turning."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hidmark.arrays import (
    FloatArray,
    IntArray,
    check_shape,
    distinct_names,
    distributions,
    read_only,
    safe_log,
    whole_number,
)
from hidmark.emissions.links import Link, multinomial_logit
from hidmark.errors import ModelError
from hidmark.inference.sampling import Walker
from hidmark.kernels.recursions import switching
from hidmark.kernels.recursions.kalman_matrices import Matrices
from hidmark.kernels.recursions.kalman_steps import Estimates
from hidmark.models.base import Estimate, column_names
from hidmark.models.constraints import Constraints
from hidmark.models.state_space.base import StateSpaceModel
from hidmark.models.state_space.linear import LinearGaussian, draw_along, series_of, with_offsets
from hidmark.models.state_space.links import scale_pins
from hidmark.models.state_space.passes import in_runs, matrices_of, packed_start
from hidmark.models.state_space.rows import Rows, Task, blank_estimates, check_scores
from hidmark.models.state_space.single import check_stack_lengths
from hidmark.transitions.dense import Dense
from hidmark.values import storable

MOST_MODES = 256
_START = ("start_mean", "start_covariance")


@storable("kalman.switching")
@dataclass(frozen=True, eq=False, repr=False)
class SwitchingGaussian(StateSpaceModel):
    """A continuous state that each row moves and observes by one of several linear models.

    Exact inference would grow with the number of paths. The filter is that of interacting multiple models.

    Parameters
    ----------
    start, transitions : (modes,) and (modes, modes) probabilities, as for HMM. A transition is from step to step; in
        continuous time, from one time in the data to the next.
    modes : a LinearGaussian for each mode, or a dict of them by name. All are in continuous time, or none is.
    mode_names : for a list of modes; by default 0, 1, ... A dict's keys take their place.
    states, columns, input_columns, by, time, step : as for LinearGaussian; by default those of the modes
    """

    start: Any
    transitions: Any
    modes: Any
    mode_names: Any = None
    states: Any = None
    columns: Any = None
    input_columns: Any = None
    by: str | None = None
    time: str | None = None
    step: str | float | None = None

    def __post_init__(self) -> None:
        is_named = isinstance(self.modes, Mapping)
        modes = _checked_modes(list(self.modes.values()) if is_named else self.modes)
        count, first = len(modes), modes[0]
        names = self.modes if is_named else range(count) if self.mode_names is None else self.mode_names
        start, transitions = distributions("start", self.start, 1), distributions("transitions", self.transitions, 2)
        check_shape("start", start, (count,), f"the {count} modes")
        check_shape("transitions", transitions, (count, count), f"the {count} modes")
        self.set_fields(
            start=start, transitions=transitions, modes=modes, mode_names=distinct_names("mode_names", names, count)
        )
        if len(set(map(str, self.mode_names))) < count:
            raise ModelError("mode_names must be spelled differently.")
        self.set_fields(
            states=column_names("states", self.states, first.n_states) or first.states,
            input_columns=column_names("input_columns", self._own_or_shared("input_columns"), self.n_inputs),
            step=self._own_or_shared("step"),
        )
        self._set_names(self._own_or_shared("columns"), first.n_columns, *map(self._own_or_shared, ("by", "time")))
        check_stack_lengths(self.stacks)

    def _own_or_shared(self, name: str) -> Any:
        named = {getattr(mode, name) for mode in self.modes} - {None}
        if len(named) > 1:
            raise ModelError(f"The modes must agree on {name}, but have {' and '.join(sorted(map(repr, named)))}.")
        return next(iter(named), None) if getattr(self, name) is None else getattr(self, name)

    @property
    def n_columns(self) -> int:
        return self.modes[0].n_columns

    @cached_property
    def n_inputs(self) -> int:
        return max(mode.n_inputs for mode in self.modes)

    @cached_property
    def is_continuous(self) -> bool:  # type: ignore[override]
        return self.modes[0].is_continuous

    @cached_property
    def stacks(self) -> dict[str, int]:
        return {prefix + name: length for prefix, mode in self._prefixed for name, length in mode.stacks.items()}

    @cached_property
    def first_state(self) -> FloatArray:
        each = [packed_start(m.start_mean, m.start_covariance, p) for m, p in zip(self.modes, safe_log(self.start))]
        return read_only(np.concatenate(each, axis=1))

    @cached_property
    def _matrices(self) -> tuple[Matrices, FloatArray]:
        return matrices_of([mode.linear for mode in self.modes], self.is_continuous), safe_log(self.transitions)

    def run_steps(self, rows: Rows, starts: FloatArray, task: Task, resumes: bool, keeps_ends: bool) -> Estimates:
        series = series_of(self.modes, rows)

        def run_some(offsets: IntArray, starts: FloatArray, out: Estimates) -> None:
            history = np.empty((2 + (offsets[-1] - offsets[0] if task is Task.SMOOTH else 0), *starts.shape[1:]))
            switching.forward(*self._matrices, series, offsets, starts, resumes, out, history)
            if task is Task.SMOOTH:
                switching.backward(*self._matrices, series, offsets, out, history)

        found = blank_estimates(rows, starts, task, keeps_ends)
        found = found._replace(probs=np.empty((len(found.means), len(self.modes))))
        in_runs(run_some, rows.offsets, starts, found)
        return with_offsets(self.modes, rows, check_scores(found, rows, task))

    def draw(self, rows: Rows, rng: np.random.Generator) -> tuple[FloatArray, FloatArray, IntArray]:
        walker = Walker(self.start, Dense(self.transitions), None)
        moves = rows.gaps > 0 if len(rows.gaps) else np.ones(len(rows.values), bool)
        moves[rows.offsets[:-1]] = True
        lengths = np.add.reduceat(moves, rows.offsets[:-1]).tolist()
        path = np.concatenate([walker.path(length, rng) for length in lengths])[moves.cumsum() - 1]
        return *draw_along(self.modes, self._matrices[0], path, rows, rng), path

    # Fitting. A mode's parameters are named as in "turning.dynamics_noise". A start that all modes share has no prefix.

    @property
    def _prefixed(self) -> list[tuple[str, LinearGaussian]]:
        return [(f"{name}.", mode) for name, mode in zip(self.mode_names, self.modes)]

    @cached_property
    def _shared(self) -> tuple[str, ...]:
        first = self.modes[0]
        return tuple(
            k for k in _START if all(np.array_equal(getattr(mode, k), getattr(first, k)) for mode in self.modes)
        )

    def _full_name(self, prefix: str, name: str) -> str:
        return name if name in self._shared else prefix + name

    def _own_names(self, prefix: str, names: frozenset[str]) -> frozenset[str]:
        """The inverse of `_full_name`, for one mode's among `names`."""
        return frozenset(name.removeprefix(prefix) for name in names if name.startswith(prefix) or name in self._shared)

    def parts(self) -> dict[str, list[str]]:
        parts = {"start": ["start"], "transitions": ["transitions"]}
        for prefix, mode in self._prefixed:
            parts[prefix[:-1]] = [prefix + name for name in mode.parameter_names if name not in self._shared]
            for group, (name,) in mode.parts().items():
                parts.setdefault(group, []).append(self._full_name(prefix, name))
        return parts

    def unidentified(self, n_sequences: int) -> frozenset[str]:
        # From few sequences, the likeliest first mode is certain, and would be wrong with certainty on fresh data.
        held = (
            self._full_name(prefix, name) for prefix, mode in self._prefixed for name in mode.unidentified(n_sequences)
        )
        return frozenset([*held, *["start"] * (n_sequences <= len(self.modes))])

    def held_by_default(self, free: frozenset[str] = frozenset()) -> frozenset[str]:
        each = [mode.structure() - self._own_names(prefix, free) for prefix, mode in self._prefixed]
        held = {self._full_name(prefix, name) for (prefix, _), names in zip(self._prefixed, each) for name in names}
        pins = {self._prefixed[0][0] + entry for entry in scale_pins(self.modes, each)}
        return frozenset(held | pins | ({"start"} - free))

    def links(self, constraints: Constraints) -> dict[str, Link]:
        links = {
            k: multinomial_logit(getattr(self, k)) for k in ("start", "transitions") if k not in constraints.frozen
        }
        for prefix, mode in self._prefixed:
            own = mode.links(Constraints(self._own_names(prefix, constraints.frozen)))
            links |= {self._full_name(prefix, name): link for name, link in own.items()}
        return links

    def parameter(self, name: str) -> FloatArray:
        owner, _, own = name.rpartition(".")
        if name in ("start", "transitions"):
            return getattr(self, name)
        return getattr(dict(self._prefixed).get(f"{owner}.", self.modes[0]), own)

    def with_parameters(self, values: dict[str, FloatArray], constraints: Constraints) -> Self:
        modes = []
        for prefix, mode in self._prefixed:
            own = {name: values[full] for name in mode.arrays if (full := self._full_name(prefix, name)) in values}
            modes.append(mode.with_estimates(**own) if own else mode)
        return self.with_estimates(
            modes=tuple(modes), **{k: values[k] for k in ("start", "transitions") if k in values}
        )

    def estimates(self) -> dict[str, Estimate]:
        named = {name: Estimate(getattr(self, name), "probability") for name in ("start", "transitions")}
        for prefix, mode in self._prefixed:
            named |= {self._full_name(prefix, name): own for name, own in mode.estimates().items()}
        return named

    def has_collapsed(self, x: FloatArray) -> bool:
        return any(mode.has_collapsed(x) for mode in self.modes)


def _checked_modes(given: object) -> tuple[LinearGaussian, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(mode, LinearGaussian) for mode in given):
        raise ModelError("modes must be a list of LinearGaussian models, or a dict of them by name.")
    whole_number("The number of modes", len(given), 1, MOST_MODES)
    for index, mode in enumerate(given):
        if mode.is_diffuse:
            raise ModelError(
                f"modes[{index}] has a diffuse start, under which modes cannot be compared. "
                "Give start_covariance a large variance."
            )
        if (mode.n_states, mode.n_columns) != (given[0].n_states, given[0].n_columns):
            sizes = [f"{own.n_states} states and {own.n_columns} columns" for own in (mode, given[0])]
            raise ModelError(f"modes[{index}] has {sizes[0]}, but modes[0] has {sizes[1]}. Pad the smaller with zeros.")
        if mode.is_continuous != given[0].is_continuous:
            raise ModelError("The modes must all be in continuous time, or all in steps.")
    if len({mode.n_inputs for mode in given} - {0}) > 1:
        raise ModelError("The modes that have a control must take the same number of inputs.")
    return tuple(given)
