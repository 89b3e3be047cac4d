"""Variational Bayes, for categorical and Gaussian models.

It keeps a belief about the parameters in place of one value, and raises a lower bound on the log evidence. The bound
charges for every state in use, so states that the data does not need are emptied.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from hidmark import inference
from hidmark.arrays import FloatArray
from hidmark.emissions import Categorical, Gaussian
from hidmark.emissions.base import by_column
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts, Observations
from hidmark.learning.maximization import Prior
from hidmark.learning.outcome import Fit
from hidmark.learning.variational_beliefs import Dirichlet, NormalWishart
from hidmark.models.hmm import HMM
from hidmark.transitions import Dense

#: How many of the least used states are tried for removal, and the steps that each trial and the best one take.
_TRIALS, _TRIAL_STEPS, _FURTHER_STEPS = 4, 4, 40
_SEARCH_TOLERANCE = 0.02
#: The log weight that keeps paths out of a state wherever another will do.
_BARRIER = -100.0


class Beliefs(NamedTuple):
    """A prior or a posterior. In a model with end probabilities, they are one more column of `transitions`."""

    start: Dirichlet
    transitions: Dirichlet
    emission: Any  # a Dirichlet or a NormalWishart

    def chain(self, entry: Any = 0.0) -> Chain:
        """The expected log probabilities, with `entry` added to every way into each state."""
        log_start, leaving = self.start.expected_log, self.transitions.expected_log
        n = len(log_start)
        log_end = leaving[:, n] if leaving.shape[1] > n else None
        return Chain(log_start + entry, Dense.from_log(leaving[:, :n] + entry), log_end)

    def updated(self, prior: "Beliefs", counts: Counts) -> "Beliefs":
        moves = counts.transitions
        if moves.shape != prior.transitions.concentration.shape:
            moves = np.column_stack([moves, counts.end])
        parts = zip(self, prior, (counts.start, moves, counts.emission))
        return Beliefs(*(belief.updated(before, seen) for belief, before, seen in parts))

    def divergence(self, prior: "Beliefs") -> float:
        return sum(belief.divergence(before) for belief, before in zip(self, prior))


class Ascent:
    """A run that begins with the posterior that `counts` give. `history` has the lower bound of each posterior."""

    def __init__(self, prior: Beliefs, observed: Observations, counts: Counts) -> None:
        self.prior, self.observed, self.counts = prior, observed, counts
        self.history: list[float] = []
        self.step()

    def step(self) -> None:
        self.posterior = self.prior.updated(self.prior, self.counts)
        scores, self.counts = self._expect()
        self.history.append(_total(scores, self.observed) - self.posterior.divergence(self.prior))

    def _expect(self, entry: Any = 0.0) -> tuple[FloatArray, Counts]:
        return inference.expected_counts(self.posterior.chain(entry), self.posterior.emission.expected, self.observed)

    @property
    def occupancy(self) -> FloatArray:
        return self.counts.transitions.sum(axis=1) + self.counts.end

    def converged(self, tol: float | None) -> bool:
        noise = 1e-14 * abs(self.history[-1])
        return tol is not None and len(self.history) > 1 and self.history[-1] - self.history[-2] < tol + noise

    def run(self, steps: int, tol: float | None) -> Self:
        for _ in range(steps):
            if self.converged(tol):
                break
            self.step()
        return self

    def pruned(self) -> "Ascent":
        """Empty states for as long as that raises the bound. Steps alone seldom leave a maximum-likelihood fit."""
        best = self.run(_FURTHER_STEPS, _SEARCH_TOLERANCE)
        for _ in range(len(self.occupancy) - 1):
            used = [state for state in np.argsort(best.occupancy, kind="stable") if best.occupancy[state] > 0.5]
            if len(used) < 2:
                break
            trials = [best._without(state).run(_TRIAL_STEPS, _SEARCH_TOLERANCE) for state in used[:_TRIALS]]
            rival = max(trials, key=lambda trial: trial.history[-1]).run(_FURTHER_STEPS, _SEARCH_TOLERANCE)
            if rival.history[-1] < best.history[-1] + _SEARCH_TOLERANCE:
                break
            best = rival
        return best

    def _without(self, state: int) -> "Ascent":
        barred = (np.arange(len(self.occupancy)) == state) | (self.occupancy < 0.5)
        return Ascent(self.prior, self.observed, self._expect(_BARRIER * barred)[1])


def refine(
    model: HMM, observed: Observations, *, max_iter: int = 1000, tol: float | None = 1e-5, prior: Prior | None = None
) -> Fit:
    """Variational Bayes from a fitted `model`, whose zeros and names are kept.

    The result's model is the posterior mean, its `history` is the lower bound, and its `unused_states` are those that
    the data does not need. `prior` adds imaginary counts to the default ones. With `tol=None` the run takes exactly
    `max_iter` steps, and makes no other attempt to empty a state.
    """
    if not isinstance(model.emission, Categorical | Gaussian) or model.emission.shared:
        raise ModelError("Variational Bayes needs a categorical or Gaussian emission, with no shared parameters.")
    if type(model) is not HMM or not isinstance(model.transitions, np.ndarray):
        raise ModelError("Variational Bayes needs a dense transition matrix, with no covariates or durations.")
    counts = inference.expected_counts(model.chain, model.emission, observed)[1]
    ascent = Ascent(default_prior(model, counts, prior or Prior()), observed, counts)
    ascent = (ascent if tol is None else ascent.pruned()).run(max_iter, tol)
    mean = _posterior_mean(ascent.posterior, model)
    return Fit(
        model=mean,
        log_likelihood=_total(inference.log_likelihoods(mean.chain, mean.emission, observed), observed),
        converged=ascent.converged(tol),
        history=tuple(ascent.history),
        n_parameters=model.n_parameters(),
        n_observations=observed.count_observed(),
        occupancy=ascent.occupancy,
        n_rows=observed.batch.n_rows,
        n_sequences=len(observed.batch),
    )


def default_prior(model: HMM, counts: Counts, extra: Prior) -> Beliefs:
    """A prior that is worth about one observation in each state, whatever the data's units."""
    leaving, added = model.transitions, model.operator.align(extra.transitions)
    if model.end is not None:
        leaving = np.column_stack([leaving, model.end])
        added = np.column_stack([added, np.broadcast_to(extra.end, model.n_states)])
    emission: Any = model.emission
    belief = _flat(emission.probs) if isinstance(emission, Categorical) else _vague(emission, counts)
    return Beliefs(_flat(model.start, extra.start), _flat(leaving, added), belief)


def _flat(probs: FloatArray, extra: Any = 0.0) -> Dirichlet:
    possible = probs > 0
    concentration = possible / possible.sum(axis=-1, keepdims=True) + possible * extra
    if (concentration[possible] <= 0).any():
        raise ModelError("For variational Bayes, the counts of prior cannot be negative.")
    return Dirichlet(concentration)


def _vague(emission: Gaussian, counts: Counts) -> NormalWishart:
    """Scaled to the narrowest well-used state: a share of the data's whole spread would swamp such a state."""
    means, use = by_column(emission.means), counts.emission.weight[:, 0]
    (n, d), share = means.shape, use / use.sum()
    centre = share @ means
    spread = share @ (by_column(emission.variances) + (means - centre) ** 2)
    unexplained = 1 / np.linalg.inv(emission.covariances).diagonal(axis1=1, axis2=2)
    narrowest = unexplained[share > 0.1 / n].min(axis=0)
    rows = 1 if emission.covariance == "tied" else n
    weight, scale = np.full(n, 1 / (spread / narrowest).sum()), np.tile(np.diag(narrowest), (rows, 1, 1))
    return NormalWishart(np.tile(centre, (n, 1)), weight, np.full(rows, float(d)), scale, emission.covariance)


def _posterior_mean(posterior: Beliefs, like: HMM) -> HMM:
    n, leaving, shapes = like.n_states, posterior.transitions.mean, like.emission.parameters
    values = {name: part.reshape(shapes[name].shape) for name, part in posterior.emission.point.parameters.items()}
    return like.replace(
        start=posterior.start.mean,
        transitions=leaving[:, :n],
        end=None if like.end is None else leaving[:, n],
        emission=like.emission.replace(**values),
    )


def _total(scores: FloatArray, observed: Observations) -> float:
    weights = observed.batch.weights
    return float(scores.sum() if weights is None else scores @ weights)
