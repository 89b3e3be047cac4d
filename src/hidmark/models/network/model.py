"""The dynamic Bayesian network."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.emissions.links import Link, multinomial_logit
from hidmark.emissions.statistics import Statistics, proportions
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts
from hidmark.models.base import Estimate
from hidmark.models.constraints import Constraints
from hidmark.models.coordinates import emission_estimates, emission_link
from hidmark.models.discrete import DiscreteModel
from hidmark.models.network import additive
from hidmark.models.network.emission import JointEmission
from hidmark.models.network.joint import JointSpace
from hidmark.models.network.results import JointPath, Marginals, NetworkSample
from hidmark.models.network.variables import Hidden, Observed, Slot
from hidmark.results import Labelled, Path, Posterior, View
from hidmark.values import storable

Variable = TypeVar("Variable", Hidden, Observed)


@storable("network")
@dataclass(frozen=True, eq=False, repr=False)
class Network(DiscreteModel):
    """Several discrete hidden variables, and observed variables that depend on them. Inference is exact.

    Parameters
    ----------
    hidden : a `Hidden` for each name
    observed : an `Observed` for each name. Data without column names has their columns in this order.
    by, time, step : as for HMM

    `frozen` names variables, or parts of them: "rain.start", "power.means".
    """

    hidden: dict[str, Hidden]
    observed: dict[str, Observed]
    by: str | None = None
    time: str | None = None
    step: str | float | None = None

    def __post_init__(self) -> None:
        hidden, observed = _checked("hidden", self.hidden, Hidden), _checked("observed", self.observed, Observed)
        if both := hidden.keys() & observed.keys():
            raise ModelError(f"{min(both)!r} names both a hidden and an observed variable.")
        self.set_fields(hidden=hidden, observed=observed, space=JointSpace(hidden, observed))
        self._set_names(self.columns, len(self.columns), self.by, self.time)

    @cached_property
    def space(self) -> JointSpace:
        return JointSpace(self.hidden, self.observed)

    @property
    def n_states(self) -> int:
        """The number of joint states."""
        return self.space.n_states

    @cached_property
    def states(self) -> tuple[tuple[Hashable, ...], ...]:  # type: ignore[override]
        """The joint states: each variable's value, then any earlier values that the network depends on."""
        return tuple(itertools.product(*(self.hidden[slot.name].states for slot in self.space.slots)))

    @cached_property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        """The columns that are read from a data frame."""
        return self.emission.column_names

    @cached_property
    def _watched(self) -> list[Slot]:
        """The slots that some observed variable depends on."""
        return list(dict.fromkeys(slot for variable in self.observed.values() for slot in variable.slots))

    @cached_property
    def emission(self) -> JointEmission:  # type: ignore[override]
        variables = self.observed.items()
        return JointEmission(
            {name: variable.emission for name, variable in variables},
            {name: variable.columns_as(name) for name, variable in variables},
            {name: self.space.codes(variable.slots, self._watched) for name, variable in variables},
        )

    @cached_property
    def chain(self) -> Chain:
        return self.space.chain(
            self.hidden, None if self._watched == self.space.slots else self.space.codes(self._watched)
        )

    @cached_property
    def views(self) -> list[View]:
        return [View(name, own.states, self.space.codes([Slot(name, 0)])) for name, own in self.hidden.items()]

    def _as_posterior(self, batch: Batch, probs: FloatArray, log_likelihood: float | FloatArray) -> Marginals:
        return Marginals(
            batch, (), {v.name: Posterior(batch, v.states, v.probs(probs), log_likelihood) for v in self.views}
        )

    def _as_path(self, batch: Batch, path: IntArray, log_prob: float | FloatArray) -> JointPath:
        return JointPath(batch, (), {v.name: Path(batch, v.states, v.path(path), log_prob) for v in self.views})

    def _as_sample(self, batch: Batch, path: IntArray, x: AnyArray) -> NetworkSample:
        hidden = {view.name: Labelled(batch, view.states, view.path(path)) for view in self.views}
        return NetworkSample(batch, (), hidden, x, self.observed_columns)

    @cached_property
    def _tables(self) -> dict[str, FloatArray]:
        return _flat({name: variable.tables for name, variable in self.hidden.items()})

    def _designs(self, constraints: Constraints) -> dict[str, FloatArray]:
        """Of the additive variables whose means are free."""
        free = (
            name for name, own in self.observed.items() if own.additive and f"{name}.means" not in constraints.frozen
        )
        return {name: additive.design_of(self.space, self.observed[name].slots) for name in free}

    def _held_in_emission(self, constraints: Constraints) -> frozenset[str]:
        """Additive means are the network's to move, not their emission's."""
        return constraints.frozen | {f"{name}.means" for name, own in self.observed.items() if own.additive}

    def parts(self) -> dict[str, list[str]]:
        own = {name: list(variable.tables) for name, variable in self.hidden.items()}
        own |= {name: list(variable.emission.free_parameters()) for name, variable in self.observed.items()}
        return {name: [f"{name}.{part}" for part in parts] for name, parts in own.items()}

    def maximize(self, counts: Counts, constraints: Constraints) -> Self:
        tables = _flat(self.space.table_counts(self.hidden, counts))
        free = tables.keys() - constraints.frozen
        values = {name: proportions(tables[name], self._tables[name], constraints.least_count) for name in free}
        for name, design in self._designs(constraints).items():
            means = self.observed[name].emission.means
            values[f"{name}.means"] = additive.best_means(means, design, counts.emission[name])
        model = self.with_parameters(values, constraints)
        emission = model.emission.update(counts.emission, self._held_in_emission(constraints), **constraints.settings)
        return model.with_parameters({"emission": emission}, constraints)

    def links(self, constraints: Constraints) -> dict[str, Link]:
        links = {
            name: multinomial_logit(table) for name, table in self._tables.items() if name not in constraints.frozen
        }
        links |= {f"{name}.means": additive.terms_link(design) for name, design in self._designs(constraints).items()}
        return links | {"emission": emission_link(self.emission, self._held_in_emission(constraints))}

    def parameter(self, name: str) -> FloatArray | JointEmission:
        return self.emission if name == "emission" else (self._tables | self.emission.parameters)[name]

    def with_parameters(self, values: dict[str, Any], constraints: Constraints) -> Self:
        hidden, emissions = dict(self.hidden), dict(values.get("emission", self.emission).parts)
        for key in values.keys() - {"emission"}:
            name, _, part = key.rpartition(".")
            owners: Any = hidden if name in hidden else emissions
            owners[name] = owners[name].replace(**{part: values[key]})
        observed = {name: variable.replace(emission=emissions[name]) for name, variable in self.observed.items()}
        emission = self.emission.replace(parts=emissions)
        return self.with_estimates(hidden=hidden, observed=observed, space=self.space, emission=emission)

    def slopes(self, counts: Counts, constraints: Constraints) -> dict[str, Statistics]:
        additives = {
            name: own.emission.slopes(counts.emission[name]) for name, own in self.observed.items() if own.additive
        }
        return _flat(self.space.table_counts(self.hidden, counts) | additives) | {"emission": counts.emission}

    def estimates(self) -> dict[str, Estimate]:
        tables = {name: Estimate(table, "probability") for name, table in self._tables.items()}
        return tables | emission_estimates(self.emission)


def _checked(what: str, variables: object, kind: type[Variable]) -> dict[str, Variable]:
    if not (isinstance(variables, Mapping) and variables and all(isinstance(own, kind) for own in variables.values())):
        raise ModelError(f"{what} must be a dict with an hm.{kind.__name__} for each name.")
    for name in variables:
        if not isinstance(name, str) or not name or name != name.strip() or {"[", "]"} & set(name):
            raise ModelError(f"{name!r} cannot name a variable: a name is text, with no brackets or outer spaces.")
    return dict(variables)


def _flat(by_variable: dict[str, dict[str, FloatArray]]) -> dict[str, FloatArray]:
    return {f"{name}.{part}": values for name, parts in by_variable.items() for part, values in parts.items()}
