"""The options of `fit`, and the blank model that they describe."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import whole_number
from hidmark.data.batch import Batch
from hidmark.data.cycles import Cycles
from hidmark.data.design import Design
from hidmark.data.grid import Grid
from hidmark.data.transforms import checked_kind
from hidmark.emissions import Categorical, Emission, Family, Gaussian, GaussianMixture, Poisson
from hidmark.emissions.choice import covariates_of, family_for
from hidmark.emissions.conditional import Conditional
from hidmark.emissions.families.categorical import label_codes
from hidmark.emissions.parametric import Parametric
from hidmark.emissions.seasonal import with_cycles
from hidmark.errors import DataError, ModelError, argument
from hidmark.learning import structure
from hidmark.learning.labels import state_names
from hidmark.models.base import Model
from hidmark.models.constraints import Prior
from hidmark.models.hmm import HMM, checked_exact
from hidmark.models.semi_markov import DURATION_FAMILIES, SemiMarkov
from hidmark.transitions import CovariateTransitions, Rates

MOST_STATES = 2000
EMISSION, TRANSITIONS = "emission", "transitions"
#: Each is paid for in every move.
_MOST_HARMONICS_OF_MOVES = 3
#: The options that not every model takes, and their values when they are not given.
_OPTIONAL = {"end": False, "covariates": (), "method": "em"} | dict.fromkeys(
    [
        "emission",
        "start",
        "checkpoint",
        "labels",
        "inputs",
        "free",
        "topology",
        "durations",
        "max_duration",
        "tied",
        "prior",
        "restarts",
        "exact",
        "transform",
        "track",
    ]
)
#: What cannot go together.
_CONFLICTS = [
    *(("method", other) for other in ("durations", "covariates", "frozen", "tied", "start", "checkpoint")),
    *(("durations", other) for other in ("covariates", "end", "start")),
    *((one, other) for one in ("covariates", "end") for other in ("tied", "start")),
    ("covariates", "end"),
    ("labels", "restarts"),
    *(("cycles", other) for other in ("method", "durations", "end", "tied", "start")),
]


@dataclass(frozen=True)
class FitOptions:
    """See `fit`. They are checked here, before any work: each takes effect, or is refused."""

    n_states: int | None
    emission: Any
    seed: Any
    init: Any
    labels: Any
    inputs: Any
    start: str | None
    topology: Any
    end: bool
    covariates: tuple[str, ...]
    durations: str | None
    max_duration: int | None
    tied: Any
    prior: Prior | None
    frozen: tuple[str, ...] | None
    free: tuple[str, ...] | None
    method: str
    restarts: int | None
    max_iter: int
    tol: float | None
    checkpoint: Any
    step: Any
    exact: Any
    transform: str | Mapping[str, str] | None = None
    track: tuple[str, str] | None = None
    cycles: Cycles | None = None
    #: The parts that take the cycles in this one of the fits that `learning.cycles` compares.
    cycles_in: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        whole_number(argument("restarts"), 1 if self.restarts is None else self.restarts)
        whole_number(argument("max_iter"), self.max_iter, 0)
        if self.n_states is not None:
            whole_number(argument("n_states"), self.n_states, 1, np.inf if self.init else MOST_STATES)
        if self.tol is not None and not (isinstance(self.tol, int | float) and self.tol >= 0):
            raise ModelError(f"tol is {self.tol!r}, but it must be None or a number that is not negative.")
        if not isinstance(self.prior, Prior | None):
            raise ModelError(f"prior must be an hm.Prior, not {self.prior!r}.")
        _check_choice("start", self.start, (None, "free", "stationary"))
        _check_choice("durations", self.durations, (None, *DURATION_FAMILIES))
        _check_choice("method", self.method, ("em", "variational"))
        for kind in self.transform.values() if isinstance(self.transform, Mapping) else filter(None, [self.transform]):
            checked_kind(kind)
        if self.free is not None and self.frozen is not None:
            raise ModelError(f"{argument('free')} cannot be combined with {argument('frozen')}. Give one of them.")
        given = self._given()
        if self.step not in ("auto", "row", "continuous"):
            Grid.parse(self.step)
        if self.is_continuous and (refused := self._discrete_options()):
            raise ModelError(f"Continuous time cannot be combined with {self._spelled(min(refused))}.")
        if self.exact is not None and not (self.is_continuous and isinstance(self.labels_column, str)):
            raise ModelError(f"{argument('exact')} needs continuous time, and a column's name as {argument('labels')}.")
        for pair in _CONFLICTS:
            if given.issuperset(pair) and not ("start" in pair and self.start == "free"):
                one, other = (self._spelled(name) for name in pair)
                raise ModelError(f"{one} cannot be combined with {other}.")
        if self.max_duration is not None and not (self.durations or isinstance(self.init, SemiMarkov)):
            raise ModelError(f"{argument('max_duration')} goes with {argument('durations')}.")
        if self.init is not None:
            self._check_init(given - {"frozen", "checkpoint"})
        elif needs_model := given & {"frozen", "free", "inputs"}:
            raise ModelError(
                f"{argument(min(needs_model))} goes with a starting model. Give one as {argument('init')}."
            )

    def _given(self) -> set[str]:
        present = {"frozen": self.frozen, "cycles": TRANSITIONS in self.cycles_in}
        return {name for name, own in present.items() if own} | {
            k
            for k, default in _OPTIONAL.items()
            if type(getattr(self, k)) is not type(default) or getattr(self, k) != default
        }

    def _discrete_options(self) -> set[str]:
        """Those given that only a chain in steps can take."""
        given = self._given() & {"durations", "end", "tied", "method"}
        return (
            given
            | ({"start"} if self.start == "stationary" else set())
            | ({"prior"} if self.prior and np.sum(np.abs(self.prior.transitions)) else set())
        )

    @property
    def is_continuous(self) -> bool:
        asked = self.step == "continuous" or (self.step == "auto" and self.exact is not None and self.init is None)
        return asked or getattr(self.init, "step", None) == "continuous"

    @property
    def may_be_continuous(self) -> bool:
        return self.init is None and not (self._discrete_options() or self.covariates or TRANSITIONS in self.cycles_in)

    @property
    def labels_column(self) -> Any:
        return getattr(self.init, "labels", None) if self.labels is None else self.labels

    def _spelled(self, name: str) -> str:
        return argument(name, value if isinstance(value := getattr(self, name), str) else None)

    def _check_init(self, given: set[str]) -> None:
        init, kind = self.init, type(self.init).__name__
        if not isinstance(init, Model):
            raise ModelError(f"init must be a model, such as an earlier fit's .model, not a {kind}.")
        if refused := given - set(init.fit_options):
            raise ModelError(f"{self._spelled(min(refused))} does not apply to a fit that starts from a given {kind}.")
        if self.n_states not in (None, init.n_states):
            raise ModelError(f"{argument('n_states')} is {self.n_states}, but init has {init.n_states} states.")
        if self.step != "auto" and (
            "step" not in init.fields() or (self.step == "continuous") != (init.step == "continuous")
        ):
            raise ModelError(
                f"{argument('step', self.step)} does not apply to this {kind}. In continuous time, init has Rates."
            )
        if self.track is not None and (init.track is None or {*self.track} != {init.track.x, init.track.y}):
            raise ModelError(f"{argument('track')} must be that of init, whose emission describes its steps.")
        if self.transform is not None and init.transform and init.replace(transform=self.transform) != init:
            raise ModelError(f"{argument('transform')} differs from that of init, which is {init.transform}.")
        if self.end and self.init.end is None:
            raise ModelError("init has no end probabilities, so end= has none to learn.")
        if isinstance(init, SemiMarkov) and self.max_duration not in (None, longest := init.durations.shape[1]):
            raise ModelError(f"{argument('max_duration')} is {self.max_duration}, but that of init is {longest}.")

    def digest(self) -> str:
        """The same for the same options. More steps continue the same fit, so `max_iter` is left out."""
        options = {
            name: value
            for name, value in vars(self).items()
            if name not in ("max_iter", "labels", "inputs", "checkpoint")
        }
        with np.printoptions(precision=17, threshold=10_000):
            return hashlib.sha256(repr(options).encode()).hexdigest()

    def template(self, batch: Batch, known: Batch | None) -> tuple[HMM, Family | None]:
        """A model that reads the data as the fitted one will, with no learning in it; and its emission's family."""
        choice, n_states = self.emission, self.n_states
        if isinstance(choice, Emission):
            if n_states not in (None, choice.n_states):
                raise ModelError(f"n_states is {n_states}, but the emission has {choice.n_states} states.")
            n_states = choice.n_states
        states = self._state_names(known, n_states)
        n_states = n_states if states is None else whole_number("The number of labels", len(states), 1, MOST_STATES)
        if n_states is None:
            raise ModelError("fit needs n_states, or else init= or labels=.")
        if n_states > batch.n_rows:
            raise DataError(f"{batch.n_rows} rows are too few to fit {n_states} states.")
        regressors, is_seen = covariates_of(choice), known is not None and self._has_no_emission(batch, known)
        if is_seen and known is not None:
            if choice is not None:
                raise ModelError(f"There are no columns for {argument('emission')}, besides the labels.")
            batch, choice = known, Categorical(np.eye(n_states), states)
        if isinstance(choice, Mapping) and batch.names:
            batch = batch.select(list(dict.fromkeys([*choice, *regressors])))
        elif self.covariates and not is_seen:
            batch = batch.without([name for name in self.covariates if name not in regressors])
        family = None if isinstance(choice, Emission) else family_for(choice, batch)
        if self.cycles and EMISSION in self.cycles_in:
            family = with_cycles(family, batch, self.cycles)
        emission = choice if family is None else _shaped(family.blank(batch, n_states), batch)
        if isinstance(emission, Conditional) and batch.names and family is not None:
            # Later data need not have the columns that the regression leaves unused.
            emission = emission.replace(columns=None)
        if batch.names and all(own := emission.roles.names):
            batch = batch.select(list(map(str, own)))
        names = {
            "states": states,
            "columns": batch.names or (batch.name and (batch.name,)),
            "by": batch.by,
            "time": batch.time,
        }
        names |= {"labels": self.labels} if is_seen or self.exact is not None else {}
        allowed = structure.allowed_moves(self.topology, states or tuple(range(n_states)), self.is_continuous)
        if self.topology is None and self.exact is not None and known is not None and states is not None:
            # A way out of a state that no row follows is not estimable, and lets the likelihood grow without bound.
            followed = np.delete(label_codes(known, states), known.offsets[1:] - 1)
            final = [k for k in map(states.index, checked_exact(self.exact, states) or ()) if k not in followed]
            allowed[final] = np.eye(n_states, dtype=bool)[final]
        return structure.blank_model(emission, allowed, self.end, batch, **names), family

    def _has_no_emission(self, batch: Batch, known: Batch) -> bool:
        return isinstance(self.labels, str) and set(batch.names or [None]) <= {*(known.names or ()), *self.covariates}

    def _state_names(self, known: Batch | None, n_states: int | None) -> tuple[Any, ...] | None:
        """From the labels and from a topology's moves; None if neither names any."""
        moves = structure.named_moves(self.topology)
        if moves:
            named = {str(name): name for move in moves for name in move}
            named |= {} if known is None else {str(name): name for name in state_names(known, None)}
            return state_names(Batch.of({"states": np.array(list(named.values()), object)}), n_states)
        if known is None:
            return None
        if n_states is None and not isinstance(self.topology, str | None):
            n_states = np.shape(self.topology)[0]
        states = state_names(known, n_states)
        exact = checked_exact(self.exact, states) or ()
        last = ~(structure.allowed_moves(self.topology, states, True) & ~np.eye(len(states), dtype=bool)).any(axis=1)
        if exact and len(exact) == last.sum() and len(state_names(known, None)) == len(exact):
            # No other state is named, so those that are entered at known times are the ones that are never left.
            others, ends = (iter(names) for names in ([name for name in states if name not in exact], exact))
            return tuple(next(ends if is_last else others) for is_last in np.ravel(last))
        return states

    def starting_model(self, preview: Batch) -> Any:
        """`init`, with the data's id and time columns, and with any exact states."""
        changes = {name: getattr(preview, name) for name in ("by", "time") if getattr(preview, name)}
        changes |= {} if self.exact is None else {"labels": self.labels_column, "exact": self.exact}
        changes |= {} if self.transform is None else {"transform": self.transform}
        return (
            self.init.replace(**changes)
            if any(getattr(self.init, k) != own for k, own in changes.items())
            else self.init
        )

    def family_beside_init(self, batch: Batch) -> Family:
        """The fitting options that `emission=` gives when there is an `init`."""
        init: Any = self.init
        batch = batch.select(init.table_columns) if init.table_columns and batch.names else batch
        batch = init.transforms.apply(batch) if init.transforms else batch
        family = family_for(self.emission, batch)
        _check_form(family, family.blank(batch, init.n_states), init.emission)
        return family

    def design(self, template: Model, preview: Batch, known: Batch | None) -> Design:
        """That of the transitions' covariates and cycles."""
        if TRANSITIONS not in self.cycles_in:
            return Design.of(preview, self.covariates)
        own = known if known and template.labels else template.own_columns(preview)
        own = template.transforms.apply(own.select(template.table_columns or ())) if template.transforms else own
        explained = own if own is known or not own.names else own.select(template.observed_columns)
        return Design.of(preview, self.covariates, self.cycles, explained, _MOST_HARMONICS_OF_MOVES)

    def with_covariates(self, model: Any, ranges: Any = None, design: Design | None = None) -> Any:
        """`model`, with transitions that can depend on the `design`, whose terms span `ranges`."""
        design = design or Design(self.covariates)
        if isinstance(model, HMM) and model.operator.covariates:
            own = model.operator.design
            if self.covariates not in ((), own.columns):
                raise ModelError(f"init has the covariates {own.columns}, not {self.covariates}.")
            if design.cycles:
                raise ModelError(f"The transitions of init have covariates, so they cannot gain {argument('cycles')}.")
            return model if ranges is None else model.replace(transitions=model.transitions.with_ranges(ranges))
        if not design.terms:
            return model
        if model.step == "continuous":
            return model.replace(transitions=Rates(model.transitions.rates, ranges=ranges, design=design))
        return model.replace(transitions=CovariateTransitions.constant(model.matrix, design, ranges))


def _shaped(emission: Emission, batch: Batch) -> Emission:
    """For flat data, parameters of shape (N,) and not (N, 1), so that samples are flat too."""
    if not batch.flat or not isinstance(emission, Gaussian | GaussianMixture | Parametric | Poisson):
        return emission
    by_column = (name for name in emission.parameters if name not in ("weights", "covariances"))
    return emission.replace(**{name: emission.parameters[name][..., 0] for name in by_column})


def _check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ModelError(f"{argument(name)} is {value!r}, but must be one of: {', '.join(filter(None, choices))}.")


def _check_form(family: Family, asked: Any, own: Any) -> None:
    """Refuse a `family`, whose blank is `asked`, that has another form than the starting model's `own` emission."""
    if not issubclass(type(own), (family.kind, type(asked))):
        raise ModelError(f"{argument('emission')} is {family.kind.__name__}, but that of init is {type(own).__name__}.")
    for name, option in family.options.items():
        if name == "families":
            for column, part in option.items():
                _check_form(part, asked[column], own.parts.get(column))
        elif name == "base":
            _check_form(option, asked.base, own.base)
        elif name in family.kind.structure_options and _form(asked, name) != _form(own, name):
            raise ModelError(f"The emission has {argument(name, option)}, but that of init has {_form(own, name)!r}.")


def _form(emission: Any, option: str) -> Any:
    if option in ("covariates", "cycles"):  # other data may have other levels, or call for other harmonics
        return emission.design.columns if option == "covariates" else tuple(emission.cycles)
    return emission.weights.shape[1] if option == "components" else getattr(emission, option, None)
