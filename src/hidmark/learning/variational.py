"""Variational Bayes, for categorical and Gaussian models.

It keeps a belief about the parameters in place of one value, and raises a lower bound on the log evidence. The bound
charges for every state in use, so states that the data does not need are emptied.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hidmark import inference
from hidmark.arrays import BoolArray, FloatArray
from hidmark.emissions import Categorical, Gaussian
from hidmark.emissions.base import by_column
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts, Observations
from hidmark.learning.em import BaumWelch
from hidmark.learning.expectation import Evidence
from hidmark.learning.variational_beliefs import Dirichlet, NormalWishart
from hidmark.models.constraints import Constraints, Prior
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

    def chain(self, entry: float | FloatArray = 0.0) -> Chain:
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


@dataclass(frozen=True)
class Variational:
    """Beliefs, as the EM loop takes a model. Its objective is the lower bound."""

    prior: Beliefs
    posterior: Beliefs
    #: A log weight for every way into each state.
    entry: Any = 0.0

    @property
    def n_states(self) -> int:
        return len(self.prior.start.concentration)

    def expect(self, observed: Observations) -> tuple[FloatArray, Counts]:
        return inference.expected_counts(self.posterior.chain(self.entry), self.posterior.emission.expected, observed)

    def objective_terms(self, observed: Observations) -> FloatArray:
        return self.expect(observed)[0]

    def maximize(self, counts: Counts, constraints: Constraints) -> "Variational":
        return Variational(self.prior, self.prior.updated(self.prior, counts))

    def log_prior(self, constraints: Constraints) -> float:
        return -self.posterior.divergence(self.prior)

    def occupancy(self, counts: Counts) -> FloatArray:
        return counts.transitions.sum(axis=1) + counts.end


def begin(prior: Beliefs, evidence: Evidence, counts: Counts) -> BaumWelch:
    """A run from the posterior that `counts` give."""
    return BaumWelch(Variational(prior, prior.updated(prior, counts)), evidence, Constraints(), extrapolates=False)


def pruned(best: BaumWelch) -> BaumWelch:
    """Empty states for as long as that raises the bound. Steps alone seldom leave a maximum-likelihood fit."""
    best.run(_FURTHER_STEPS, _SEARCH_TOLERANCE)
    for _ in range(best.model.n_states - 1):
        occupancy = best.model.occupancy(best.counts)
        used = [state for state in np.argsort(occupancy, kind="stable") if occupancy[state] > 0.5]
        if len(used) < 2:
            break
        trials = [_without(best, (np.arange(len(occupancy)) == state) | (occupancy < 0.5)) for state in used[:_TRIALS]]
        rival = max(trials, key=lambda trial: trial.objective).run(_FURTHER_STEPS, _SEARCH_TOLERANCE)
        if rival.objective < best.objective + _SEARCH_TOLERANCE:
            break
        best = rival
    return best


def _without(run: BaumWelch, barred: BoolArray) -> BaumWelch:
    counts = run.evidence.expect(replace(run.model, entry=_BARRIER * barred))[1]
    return begin(run.model.prior, run.evidence, counts).run(_TRIAL_STEPS, _SEARCH_TOLERANCE)


def refine(model: HMM, evidence: Evidence, max_iter: int, tol: float | None, prior: Prior) -> tuple[HMM, BaumWelch]:
    """Variational Bayes from a fitted `model`, whose zeros and names are kept: the posterior mean, and the run.

    `prior` adds imaginary counts to the default ones. With `tol=None` the run takes exactly `max_iter` steps, and
    makes no other attempt to empty a state.
    """
    counts = evidence.expect(model)[1]
    run = begin(default_prior(model, counts, prior), evidence, counts)
    run = (run if tol is None else pruned(run)).run(max_iter, tol)
    return _posterior_mean(run.model.posterior, model), run


def check_model(model: HMM) -> None:
    if not isinstance(model.emission, Categorical | Gaussian) or model.emission.shared:
        raise ModelError("Variational Bayes needs a categorical or Gaussian emission, with no shared parameters.")
    if type(model) is not HMM or not isinstance(model.transitions, np.ndarray):
        raise ModelError("Variational Bayes needs a dense transition matrix, with no covariates or durations.")


def default_prior(model: HMM, counts: Counts, extra: Prior) -> Beliefs:
    """A prior that is worth about one observation in each state, whatever the data's units."""
    leaving, added = model.transitions, model.operator.align(extra.transitions)
    if model.end is not None:
        leaving = np.column_stack([leaving, model.end])
        added = np.column_stack([added, np.broadcast_to(extra.end, model.n_states)])
    emission: Any = model.emission
    belief = _flat(emission.probs) if isinstance(emission, Categorical) else _vague(emission, counts)
    return Beliefs(_flat(model.start, extra.start), _flat(leaving, added), belief)


def _flat(probs: FloatArray, extra: float | FloatArray = 0.0) -> Dirichlet:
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
