"""A test bench for an emission family of one's own."""

from collections.abc import Callable

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, Seed
from hidmark.data.batch import Batch
from hidmark.emissions.base import Emission, as_block, densities_of
from hidmark.emissions.fitting import m_step, settings_for
from hidmark.emissions.protocols import HasCDF, HasMean, offering
from hidmark.emissions.statistics import LEAST_COUNT, Statistics, add, scale
from hidmark.errors import ModelError

_ROWS_PER_STATE, _MOST_STEPS = 2000, 30
#: Sampling error may reach this many standard errors before it counts as a fault.
_SIGMAS = 5.0
_ALL = slice(None)


def check_emission(emission: Emission, seed: Seed = 0) -> list[str]:
    """Test an emission's methods against each other, on data drawn from it. Give its states different parameters.

    Returns the names of the checks that ran. Raises a ModelError that says what is wrong at the first that fails.
    """
    if not isinstance(emission, Emission):
        raise ModelError(f"check_emission needs an instance of a subclass of hm.Emission, not {emission!r}.")
    trial = _Trial(emission, np.random.default_rng(seed))
    checks: dict[str, Callable[[], None]] = {
        "log_density": trial.densities,
        "take": trial.reordering,
        "statistics": trial.additivity,
        "maximize": trial.maximization,
        "unused states": trial.unused_state,
    }
    optional = {"cdf": trial.distribution, "expected": trial.means, "unconstrained": trial.round_trip}
    checks |= {name: check for name, check in optional.items() if _defines(emission, name)}
    for check in checks.values():
        check()
    return list(checks)


def _defines(emission: Emission, method: str) -> bool:
    inherited = getattr(type(emission), method, None) is getattr(Emission, method, None)
    return not inherited or (method == "unconstrained" and bool(emission.links))


class _Trial:
    def __init__(self, emission: Emission, rng: np.random.Generator) -> None:
        self.emission, self.rng, self.n = emission, rng, emission.n_states
        self.states = np.repeat(np.arange(self.n), _ROWS_PER_STATE)
        drawn = emission.sample(self.states, rng)
        self.require(np.shape(drawn)[:1] == self.states.shape, "sample must give one observation for each state given")
        data = Batch.of(drawn)
        self.x = emission.encode(data).astype(np.float64)
        emission.check_support(self.x, data)
        self.weights = np.eye(self.n)[self.states]
        self.settings = settings_for(emission, self.x, None, LEAST_COUNT)

    def require(self, holds: bool | np.bool_, rule: str) -> None:
        if not holds:
            raise ModelError(f"{type(self.emission).__name__} fails a check: {rule}.")

    def scores(self, emission: Emission, rows: AnyArray | slice = _ALL) -> FloatArray:
        return densities_of(emission, self.x[rows]).T

    def own_scores(self, emission: Emission) -> FloatArray:
        return self.scores(emission)[np.arange(len(self.x)), self.states]

    def statistics(self, emission: Emission, weights: FloatArray, rows: AnyArray | slice = _ALL) -> Statistics:
        return emission.block_statistics(as_block(self.x[rows]), as_block(weights[rows], fill=0.0))

    def best(self, emission: Emission, stats: Statistics) -> Emission:
        with np.errstate(all="ignore"):
            return m_step(emission, stats, (), self.settings)

    def alike(self, first: FloatArray, second: FloatArray) -> bool:
        return np.allclose(first, second, rtol=1e-5, atol=1e-5)

    def densities(self) -> None:
        if type(self.emission).block_log_density is Emission.block_log_density:
            shape = np.shape(self.emission.log_density(self.x))
            self.require(shape == self.weights.shape, f"log_density gave shape {shape}, not (rows, states)")
        self.require(
            np.isfinite(self.own_scores(self.emission)).all(), "log_density rules out values that sample gives"
        )
        rows = self.rng.permutation(len(self.x))[:100]
        same = self.alike(self.scores(self.emission)[rows], self.scores(self.emission, rows))
        self.require(same, "a row's log_density depends on the other rows")
        # Among pooled draws, a state's share of the density averages 1 / N, if all are normalised alike.
        scores = self.scores(self.emission)
        shares = np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))
        agree = self.average_zero(shares - self.weights)
        self.require(agree, "log_density and sample disagree. A term that depends on the parameters may be missing")

    def average_zero(self, values: FloatArray) -> bool:
        error = values.std(axis=0) / np.sqrt(len(values)) + np.abs(values).max(axis=0) / len(values)
        return bool((np.abs(values.mean(axis=0)) <= _SIGMAS * error + 1e-2 / len(values) ** 0.5).all())

    def reordering(self) -> None:
        order = np.roll(np.arange(self.n), 1)
        same = self.alike(self.scores(self.emission.take(order)), self.scores(self.emission)[:, order])
        self.require(same, "take does not reorder the states. Each array field needs a row for each state")

    def additivity(self) -> None:
        emission, weights = self.emission, 0.9 * self.weights + 0.1 * self.rng.random(self.weights.shape)
        whole = self.scores(self.best(emission, self.statistics(emission, weights)))
        cut = self.rng.random(len(weights)) < weights[:, 0] * 0.8
        halves = self.statistics(emission, weights, cut), scale(self.statistics(emission, weights / 2, ~cut), 2.0)
        same = self.alike(self.scores(self.best(emission, add(*halves))), whole)
        self.require(same, "statistics do not add and scale. They must be weighted sums over the rows, not averages")

    def maximization(self) -> None:
        emission, truth = self.emission, self.own_scores(self.emission).sum()
        reached = truth
        for _ in range(_MOST_STEPS):
            emission = self.best(emission, self.statistics(emission, self.weights))
            before, reached = reached, self.own_scores(emission).sum()
            self.require(reached >= before - 1e-3, f"maximize lowered the log-likelihood by {before - reached:.3g}")
            if reached < before + 1e-3:
                break
        # Twice the gain over the true parameters is about chi-squared.
        free = sum(emission.free_parameters().values())
        self.require(reached > truth or not free, "maximize does not improve the parameters")
        self.require(reached < truth + free + _SIGMAS**2, "sample does not draw from the distribution of log_density")

    def unused_state(self) -> None:
        weights = self.weights * (np.arange(self.n) > 0)
        rule = "a state with no weight must keep its parameters. Divide with hidmark.emissions.statistics.ratio"
        try:
            scores = self.scores(self.best(self.emission, self.statistics(self.emission, weights)))
        except ModelError as error:
            self.require(False, f"{rule} ({error})")
        self.require(np.isfinite(scores[self.states == 0, 0]).all(), rule)

    def distribution(self) -> None:
        above, below = offering(self.emission, HasCDF).cdf(self.x), self.emission.cdf_below(self.x)
        wanted = (len(self.x), self.n, len(self.emission.discrete))
        self.require(np.shape(above) == wanted, f"cdf gave shape {np.shape(above)}, not {wanted}")
        own = np.arange(len(self.x)), self.states
        levels = below[own] + (above - below)[own] * self.rng.random(above[own].shape)
        ordered = np.sort(levels.reshape(self.n, _ROWS_PER_STATE, -1), axis=1)
        distance = np.abs(ordered - np.linspace(0, 1, _ROWS_PER_STATE)[:, None]).max()
        self.require(distance < _SIGMAS / 2 / _ROWS_PER_STATE**0.5, "cdf and sample disagree")

    def means(self) -> None:
        means, wanted = offering(self.emission, HasMean).expected(), (self.n, len(self.emission.discrete))
        self.require(np.shape(means) == wanted, f"expected gave shape {np.shape(means)}, not {wanted}")
        errors = self.x[:, : wanted[1]] - means[self.states]
        errors = np.where([r.emission.circular for r in self.emission.roles.responses], np.sin(errors), errors)
        self.require(all(map(self.average_zero, np.split(errors, self.n))), "expected and sample disagree")

    def round_trip(self) -> None:
        vector, free = self.emission.unconstrained(), sum(self.emission.free_parameters().values())
        self.require(np.shape(vector) == (free,), f"unconstrained gave shape {np.shape(vector)} for {free} parameters")
        moved = vector + self.rng.normal(0, 0.1, free)
        same = self.alike(self.scores(self.emission.from_unconstrained(vector)), self.scores(self.emission))
        same = same and self.alike(self.emission.from_unconstrained(moved).unconstrained(), moved)
        self.require(same, "from_unconstrained is not the inverse of unconstrained")
