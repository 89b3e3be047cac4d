"""Mixtures of normal distributions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import (
    AnyArray,
    BoolArray,
    FloatArray,
    check_shape,
    distributions,
    parameter,
    safe_log,
    whole_number,
)
from hidmark.data.batch import Batch
from hidmark.emissions.covariance import check_structure
from hidmark.emissions.families.categorical import dirichlet_log_prior
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.links import Link, reshaped
from hidmark.emissions.standard import StandardEmission
from hidmark.emissions.statistics import LEAST_COUNT, Floats, Moments, proportions
from hidmark.emissions.tails import Tail
from hidmark.emissions.ties import Ties, checked_ties, read_ties
from hidmark.kernels.clustering import k_means, standardize
from hidmark.kernels.densities.mixture import mix, share_out
from hidmark.kernels.recursions.sampling import draw_from_rows
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable

_ROWS_CLUSTERED = 1000


class MixtureStatistics(NamedTuple):
    counts: FloatArray  # (N, components)
    moments: Moments  # of the N * components Gaussians


@storable("gaussian_mixture")
@dataclass(frozen=True, eq=False, init=False, repr=False)
class GaussianMixture(StandardEmission):
    """Measurements with a mixture of normal distributions in each state.

    Parameters
    ----------
    weights : (n_states, n_components) array
    means : (n_states, n_components) or (n_states, n_components, n_columns) array
    variances, covariances, covariance : as for Gaussian, with a second axis for the components.
        "tied" covariances are shared within each state, and may be given as (n_states, n_columns, n_columns).
    shared : "weights", "means" or "variances". The states of a group share them component by component.

    Options of `family`: those of Gaussian, with "diag" as the default covariance; `components` (2 by default);
    and `pseudocount`, which is added to every component's count.
    """

    weights: FloatArray
    means: FloatArray
    covariance: str
    shared: Ties | None
    #: Every component of every state, as the states of one Gaussian.
    components: Gaussian

    cell = Gaussian.cell
    structure_options = ("components", "covariance", "shared")
    fitting_options = (*Gaussian.fitting_options, "pseudocount", "least_count")

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        variances: ArrayLike | None = None,
        covariances: ArrayLike | None = None,
        covariance: str | None = None,
        shared: object = None,
    ):
        weights, means = distributions("weights", weights, 2), parameter("means", means, 2, 3)
        check_shape("means", means, weights.shape + means.shape[2:], "the weights")
        if covariances is not None and np.ndim(covariances) == 3:
            covariances = parameter("covariances", covariances, 3)[:, None].repeat(weights.shape[1], axis=1)
            covariance = covariance or "tied"
        parts = {"means": means, "variances": variances, "covariances": covariances}
        flat = {name: _flatten(name, part, weights.shape) for name, part in parts.items() if part is not None}
        ties = read_ties(shared, ("weights", "means", "variances", "covariances"), len(weights))
        checked_ties(ties and {name: ties[name] for name in ties.keys() & {"weights"}}, {"weights": weights})
        inner = _component_ties(ties or {}, weights.shape, covariance == "tied")
        components = Gaussian(**flat, covariance="full" if covariance == "tied" else covariance, shared=inner)
        self.set_fields(weights=weights, means=means, components=components, shared=ties)
        self.set_fields(covariance=covariance or components.covariance)

    def _by_state(self, flat: AnyArray) -> AnyArray:
        return flat.reshape(self.weights.shape + flat.shape[1:])

    @property
    def variances(self) -> FloatArray:
        return self._by_state(self.components.variances)

    @property
    def covariances(self) -> FloatArray:
        return self._by_state(self.components.covariances)

    def fields(self) -> dict[str, object]:
        form = {"covariance": self.covariance, "shared": self.shared}
        return {"weights": self.weights, **self._fields_of(self.components), **form}

    def _fields_of(self, components: Gaussian) -> dict[str, FloatArray]:
        return {name: self._by_state(flat) for name, flat in components.parameters.items()}

    @property
    def n_states(self) -> int:
        return len(self.weights)

    @property
    def n_columns(self) -> int:
        return self.components.n_columns

    @property
    def links(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"weights": "distribution", **self.components.links}

    def link(self, name: str) -> Link:
        if name == "weights":
            return super().link(name)
        return reshaped(self.components.link(name), getattr(self.components, name).shape)

    @cached_property
    def _log_weights(self) -> FloatArray:
        return safe_log(self.weights)

    def _component_densities(self, block: FloatArray, space: Workspace) -> FloatArray:
        densities = space.array("components", self.weights.size, block.shape[1])
        self.components.block_log_density(block, densities)
        return densities

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            mix(self._component_densities(block, space), self._log_weights, out)

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> MixtureStatistics:
        with Workspace.borrow() as space:
            shares = self._component_densities(block, space)
            share_out(shares, self._log_weights, weights)
            return self._statistics_of(block, shares)

    def _statistics_of(self, block: FloatArray, shares: FloatArray) -> MixtureStatistics:
        if np.isnan(block.sum()):
            shares *= ~np.isnan(block).all(axis=0)
        return MixtureStatistics(self._by_state(shares.sum(axis=1)), self.components.block_statistics(block, shares))

    def update(
        self,
        stats: MixtureStatistics,
        frozen: Collection[str],
        pseudocount: Floats = 0.0,
        least_count: float = LEAST_COUNT,
        fewest_rows: int = 0,
        **settings: Any,
    ) -> Self:
        weights = self.weights
        if "weights" not in frozen:
            weights = proportions(self.pooled("weights", stats.counts + pseudocount), weights, least_count)
        best = self.components.update(stats.moments, frozen, **settings)
        components = self._without_spikes(best, stats.counts.ravel(), fewest_rows)
        return self.replace(weights=weights, **self._fields_of(components))

    def _without_spikes(self, best: Gaussian, counts: FloatArray, fewest: int) -> Gaussian:
        """A component with too few rows could collapse onto them, so its covariance may not shrink."""
        name = "variances" if best.is_diagonal else "covariances"
        few = best.pooled(name, counts) < fewest
        if not few.any():
            return best
        few &= np.linalg.slogdet(best.covariances)[1] < np.linalg.slogdet(self.components.covariances)[1]
        return best.replace(**{name: np.where(few, getattr(self.components, name).T, getattr(best, name).T).T})

    def slopes(self, stats: MixtureStatistics) -> dict[str, FloatArray]:
        return {"weights": stats.counts, **self.components.slopes(stats.moments)}

    def log_prior(self, pseudocount: Floats = 0.0, **settings: Any) -> float:
        return dirichlet_log_prior(self.weights, pseudocount) + self.components.log_prior(**settings)

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        chosen = states * self.weights.shape[1] + draw_from_rows(self.weights, states, rng)
        return self.components.sample(chosen, rng)

    @classmethod
    def blank(
        cls, data: Batch, n_states: int, components: int = 2, covariance: str = "diag", shared: object = None
    ) -> Self:
        shape = (n_states, whole_number("components", components))
        flat = Gaussian.blank(data, shape[0] * shape[1], check_structure(covariance))
        parts = {name: part.reshape(shape + part.shape[1:]) for name, part in flat.parameters.items()}
        return cls(np.ones(shape) / components, **parts, covariance=covariance, shared=shared)

    def default_settings(self, x: FloatArray) -> dict[str, FloatArray | int]:
        return {**self.components.default_settings(x), "fewest_rows": 2 * self.n_columns + 4}

    def at_floor(self, min_variance: FloatArray, **_: object) -> BoolArray:
        shrunk = self._by_state(self.components.at_floor(min_variance)) & (self.weights[:, :, None] > 1e-3)
        return np.asarray(shrunk.any(axis=1))

    def restart(self, block: FloatArray, weights: FloatArray, rng: np.random.Generator, **settings: object) -> Self:
        """Components that start alike would stay alike, so each state's rows are clustered among them."""
        n_components, points = self.weights.shape[1], standardize(block.T)
        shares = np.empty((*self.weights.shape, block.shape[1]))
        for state, weight in enumerate(weights):
            rows = rng.choice(len(weight), _ROWS_CLUSTERED, p=(weight + 1e-300) / (weight + 1e-300).sum())
            members = k_means(points, n_components, rng, rows) == np.arange(n_components)[:, None]
            shares[state] = weight * (members + 0.01) / (1 + 0.01 * n_components)
        return self.maximize(self._statistics_of(block, shares.reshape(-1, block.shape[1])), **settings)

    def cdf(self, x: FloatArray) -> FloatArray:
        parts = self.components.cdf(x).reshape(len(x), *self.weights.shape, -1)
        return np.minimum(np.einsum("rncd,nc->rnd", parts, self.weights), 1.0)

    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        return self.components.tails(x, (log_weights[:, None] + self._log_weights[..., None]).reshape(-1, len(x)))

    def expected(self) -> FloatArray:
        return np.einsum("ncd,nc->nd", self._by_state(self.components.expected()), self.weights)


def _flatten(name: str, values: object, shape: tuple[int, ...]) -> FloatArray:
    array = parameter(name, values, 0, 2, 3, 4)
    if not array.ndim:
        return array
    check_shape(name, array, shape + array.shape[2:], "the weights")
    return array.reshape(-1, *array.shape[2:])


def _component_ties(ties: Ties, shape: tuple[int, ...], tied_within_states: bool) -> dict[str, list[int]] | None:
    """The groups of components that share each parameter, from those of states."""
    groups = {name.replace("covariances", "variances"): own for name, own in ties.items() if name != "weights"}
    labels = {name: np.add.outer(np.multiply(own, shape[1]), np.arange(shape[1])) for name, own in groups.items()}
    if tied_within_states:
        labels["variances"] = np.repeat(groups.get("variances", np.arange(shape[0])), shape[1])
    return {name: own.ravel().tolist() for name, own in labels.items()} or None
