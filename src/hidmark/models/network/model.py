"""The dynamic Bayesian network."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hidmark import inference
from hidmark.arrays import IntArray, whole_number
from hidmark.data.batch import Batch
from hidmark.errors import ModelError
from hidmark.inference import Chain, Observations
from hidmark.inference.sampling import LONGEST_SAMPLE, Walker
from hidmark.io import model_file
from hidmark.learning import Fit
from hidmark.models.hmm import per_sequence
from hidmark.models.network.emission import Product
from hidmark.models.network.joint import JointSpace
from hidmark.models.network.learning import fit
from hidmark.models.network.results import JointPath, Marginals, NetworkSample
from hidmark.models.network.variables import Hidden, Observed, Slot
from hidmark.results import Labelled, Path, Posterior
from hidmark.runtime.files import PathLike
from hidmark.transitions import Transitions
from hidmark.values import Value, storable


@storable("network")
@dataclass(frozen=True, eq=False, repr=False)
class Network(Value):
    """Several discrete hidden variables, and observed variables that depend on them. Inference is exact.

    Parameters
    ----------
    hidden : a `Hidden` for each name
    observed : an `Observed` for each name. Data without column names has their columns in this order.
    """

    hidden: dict[str, Hidden]
    observed: dict[str, Observed]

    def __post_init__(self) -> None:
        hidden, observed = _checked("hidden", self.hidden, Hidden), _checked("observed", self.observed, Observed)
        if both := hidden.keys() & observed.keys():
            raise ModelError(f"{min(both)!r} names both a hidden and an observed variable.")
        self.set_fields(hidden=hidden, observed=observed, _space=JointSpace(hidden, observed))

    @property
    def space(self) -> JointSpace:
        return self.__dict__["_space"]

    @property
    def n_states(self) -> int:
        """The number of joint states."""
        return self.space.n_states

    @cached_property
    def states(self) -> tuple[Any, ...]:
        """The joint states: each variable's value, then any earlier values that the network depends on."""
        return tuple(itertools.product(*(self.hidden[slot.name].states for slot in self.space.slots)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that are read from a data frame."""
        names: list[str] = []
        for name, variable in self.observed.items():
            count = variable.emission.n_columns
            names += variable.columns or ([name] if count == 1 else [f"{name}{k}" for k in range(count)])
        return tuple(names)

    @cached_property
    def _watched(self) -> list[Slot]:
        """The slots that some observed variable depends on."""
        return list(dict.fromkeys(slot for variable in self.observed.values() for slot in variable.slots))

    @cached_property
    def emission(self) -> Product:
        rows = [self.space.codes(variable.slots, self._watched) for variable in self.observed.values()]
        return Product(tuple(variable.emission for variable in self.observed.values()), np.array(rows))

    @cached_property
    def chain(self) -> Chain:
        return self.space.chain(
            self.hidden, None if self._watched == self.space.slots else self.space.codes(self._watched)
        )

    @property
    def operator(self) -> Transitions:
        return self.chain.transitions

    def observations(self, data: Any) -> Observations:
        """`data` ready for the recursions, with a frame's columns matched by name."""
        batch = Batch.of(data)
        return Observations.of(batch if batch.names is None else batch.select(self.columns), self.emission)

    def log_likelihood(self, data: Any) -> Any:
        """log P(observations): a float, or an array with one for each sequence of a Batch. -inf if impossible."""
        observed = self.observations(data)
        return per_sequence(inference.log_likelihoods(self.chain, self.emission, observed), observed.batch)

    def smooth(self, data: Any) -> Marginals:
        """Each variable's probabilities at each step, given the whole sequence."""
        return self._marginals(data, smooth=True)

    def filter(self, data: Any) -> Marginals:
        """Each variable's probabilities at each step, given the past and the present only."""
        return self._marginals(data, smooth=False)

    def _marginals(self, data: Any, smooth: bool) -> Marginals:
        observed, variables = self.observations(data), {}
        scores, joint = inference.posteriors(self.chain, self.emission, observed, smooth)
        members = [np.eye(size)[self.space.codes([Slot(name, 0)])] for name, size in self.space.sizes.items()]
        each = np.split(joint @ np.hstack(members), np.cumsum(list(self.space.sizes.values()))[:-1], axis=1)
        for (name, variable), probs in zip(self.hidden.items(), each):
            variables[name] = Posterior(observed.batch, variable.states, probs, per_sequence(scores, observed.batch))
        return Marginals(observed.batch, (), variables)

    def viterbi(self, data: Any) -> JointPath:
        """The most probable path of all the variables together."""
        observed = self.observations(data)
        scores, path = inference.best_paths(self.chain, self.emission, observed)
        return JointPath(
            observed.batch, (), self._split(Path, observed.batch, path, per_sequence(scores, observed.batch))
        )

    def _split(self, kind: type, batch: Batch, path: IntArray, *more: Any) -> dict[str, Any]:
        codes = {name: self.space.codes([Slot(name, 0)])[path] for name in self.hidden}
        return {name: kind(batch, variable.states, codes[name], *more) for name, variable in self.hidden.items()}

    def sample(self, length: int, seed: Any = None, *, sequences: int | None = None) -> NetworkSample:
        """Draw one sequence of `length` steps, or as many as `sequences`."""
        whole_number("length", length, 1, LONGEST_SAMPLE)
        count = 1 if sequences is None else whole_number("sequences", sequences, 1, LONGEST_SAMPLE // length)
        rng, walker = np.random.default_rng(seed), Walker(np.exp(self.chain.log_start), self.operator, None)
        path = np.concatenate([walker.path(length, rng) for _ in range(count)])
        batch = Batch.of(path) if sequences is None else Batch.from_lengths(path, [length] * count)
        observations = self.emission.sample(self.chain.emission_of[path], rng)
        return NetworkSample(batch, (), self._split(Labelled, batch, path), observations, self.columns)

    def fit(self, data: Any, frozen: Collection[str] = (), *, max_iter: int = 1000, tol: float | None = 1e-4) -> Fit:
        """Learn the tables and emissions by EM from this model. Zeros in them stay zero.

        `frozen` names variables to leave as they are, or parts of them: "rain.start", "power.means".
        """
        return fit(self, data, [frozen] if isinstance(frozen, str) else frozen, max_iter, tol)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, for `hm.load`."""
        model_file.save(self, path)


def _checked(what: str, variables: Any, kind: type) -> dict[str, Any]:
    if not (isinstance(variables, Mapping) and variables and all(isinstance(own, kind) for own in variables.values())):
        raise ModelError(f"{what} must be a dict with an hm.{kind.__name__} for each name.")
    for name in variables:
        if not isinstance(name, str) or not name or name != name.strip() or {"[", "]"} & set(name):
            raise ModelError(f"{name!r} cannot name a variable: a name is text, with no brackets or outer spaces.")
    return dict(variables)
