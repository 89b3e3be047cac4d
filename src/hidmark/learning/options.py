"""The options of `fit`, and which of them go together."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import Seed, whole_number
from hidmark.data.cycles import Cycles
from hidmark.data.grid import Grid
from hidmark.data.transforms import checked_kind
from hidmark.errors import ModelError, argument
from hidmark.models.base import Model
from hidmark.models.constraints import Prior
from hidmark.models.semi_markov import DURATION_FAMILIES, SemiMarkov
from hidmark.runtime.files import PathLike

MOST_STATES = 2000
EMISSION, TRANSITIONS = "emission", "transitions"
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
    emission: object
    seed: Seed
    init: Any
    labels: object
    inputs: object
    start: str | None
    topology: object
    end: bool
    covariates: tuple[str, ...]
    durations: str | None
    max_duration: int | None
    tied: ArrayLike | None
    prior: Prior | None
    frozen: tuple[str, ...] | None
    free: tuple[str, ...] | None
    method: str
    restarts: int | None
    max_iter: int
    tol: float | None
    checkpoint: PathLike | None
    step: str | float
    exact: Hashable | Iterable[Hashable]
    transform: str | Mapping[str, str] | None = None
    track: tuple[str, ...] | None = None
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
        if self.exact is not None and not (self.is_continuous and self.labels_column):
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
    def labels_column(self) -> str | None:
        return labels_column(self.labels, self.init)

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


def _check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ModelError(f"{argument(name)} is {value!r}, but must be one of: {', '.join(filter(None, choices))}.")


def labels_column(labels: object, init: Model | None) -> str | None:
    """The name of the column of known states, if they come in one."""
    labels = getattr(init, "labels", None) if labels is None else labels
    return labels if isinstance(labels, str) else None
