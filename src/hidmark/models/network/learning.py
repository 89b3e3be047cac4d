"""EM for a network: the core's E-step on the joint state, and an M-step for each variable."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import FloatArray, non_negative, whole_number
from hidmark.emissions import Emission
from hidmark.emissions.base import by_column
from hidmark.emissions.statistics import LEAST_COUNT, Moments, proportions
from hidmark.errors import DataError, ModelError
from hidmark.inference import Counts
from hidmark.learning import Fit
from hidmark.learning.em import Climb
from hidmark.learning.expectation import InMemory
from hidmark.learning.maximization import occupancy
from hidmark.models.network.variables import Observed

if TYPE_CHECKING:
    from hidmark.models.network.model import Network

_ROWS_FOR_FLOORS = 20_000


class _Rules:
    """The M-step, in the form that `Climb` takes."""

    def __init__(self, network: "Network", frozen: Collection[str], values: FloatArray) -> None:
        self.sizes = _parameter_counts(network)
        known = [*self.sizes, *(f"{name}.{part}" for name, parts in self.sizes.items() for part in parts)]
        for name in frozen:
            if name not in known:
                raise ModelError(f"frozen names {name!r}, but this network's parts are: {', '.join(known)}.")
        self.frozen = {
            name: {part for part in parts if name in frozen or f"{name}.{part}" in frozen}
            for name, parts in self.sizes.items()
        }
        x, emission = values[:: max(len(values) // _ROWS_FOR_FLOORS, 1)], network.emission
        self.settings = [
            part.settings(x[:, span], None, LEAST_COUNT) for part, span in zip(emission.parts, emission.spans)
        ]

    @property
    def n_parameters(self) -> int:
        return sum(
            n for name, parts in self.sizes.items() for part, n in parts.items() if part not in self.frozen[name]
        )

    def log_prior(self, network: "Network") -> float:
        return sum(part.log_prior(**settings) for part, settings in zip(network.emission.parts, self.settings))

    def maximize(self, network: "Network", counts: Counts) -> "Network":
        hidden, observed = dict(network.hidden), dict(network.observed)
        for name, parts in network.space.table_counts(hidden, counts).items():
            free = parts.keys() - self.frozen[name]
            hidden[name] = hidden[name].replace(
                **{part: proportions(parts[part], getattr(hidden[name], part)) for part in free}
            )
        for (name, variable), stats, settings in zip(network.observed.items(), counts.emission, self.settings):
            emission, frozen = variable.emission, self.frozen[name]
            if variable.additive and "means" not in frozen:
                emission, frozen = _fit_terms(emission, _design(network, variable), stats), {*frozen, "means"}
            if self.frozen[name] != self.sizes[name].keys():
                observed[name] = variable.replace(emission=emission.update(stats, frozen, **settings))
        return network.replace(hidden=hidden, observed=observed)


def _design(network: "Network", variable: Observed) -> FloatArray:
    """Which value of each parent each of the emission's states has, as indicator columns."""
    space, slots = network.space, variable.slots
    return np.hstack([np.eye(space.sizes[slot.name])[space.codes([slot], slots)] for slot in slots])


def _fit_terms(emission: Any, design: FloatArray, stats: Moments) -> Emission:
    """Weighted least squares for the change in each term, so that a value that was never seen keeps its own."""
    root, means = np.sqrt(stats.weight[:, :1]), by_column(emission.means)
    change = np.linalg.lstsq(design * root, (stats.mean - means) * root, rcond=1e-8)[0]
    return emission.replace(means=(means + design @ change).reshape(emission.means.shape))


def _parameter_counts(network: "Network") -> dict[str, dict[str, int]]:
    counts = {}
    for name, own in network.hidden.items():
        tables = {"table": own.table} if own.start is None else {"table": own.table, "start": own.start}
        counts[name] = {part: int(np.count_nonzero(table)) - table[..., 0].size for part, table in tables.items()}
    for name, variable in network.observed.items():
        counts[name] = variable.emission.free_parameters()
        if variable.additive:
            terms = 1 + sum(size - 1 for size in network.space.shape(variable.slots))
            counts[name] = {**counts[name], "means": terms * variable.emission.n_columns}
    return counts


def fit(network: Any, data: Any, frozen: Collection[str], max_iter: int, tol: float | None) -> Fit:
    whole_number("max_iter", max_iter, 0)
    tol = None if tol is None else float(non_negative("tol", tol, 0))
    observed = network.observations(data)
    if not (seen := observed.count_observed()):
        raise DataError("Every observation is missing, so there is nothing to fit.")
    rules: Any = _Rules(network, frozen, observed.values)
    climb = Climb(network, InMemory(observed), rules).run(max_iter, tol)
    used = occupancy(climb.model, climb.counts)
    return Fit(
        climb.model, climb.log_likelihood, climb.converged(tol), tuple(climb.history), rules.n_parameters, seen, used
    )
