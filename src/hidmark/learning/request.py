"""The options of `fit`, and the blank model that they describe."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.arrays import whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Emission, Family, Gaussian, GaussianMixture, Poisson, Regression
from hidmark.emissions.choice import family_for
from hidmark.emissions.parametric import Parametric
from hidmark.errors import DataError, ModelError
from hidmark.learning import structure
from hidmark.learning.labels import state_names
from hidmark.learning.maximization import Prior
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import DURATION_FAMILIES
from hidmark.transitions import CovariateTransitions

MOST_STATES = 2000


@dataclass(frozen=True)
class Request:
    """See `fit`."""

    n_states: int | None
    emission: Any
    seed: Any
    init: HMM | None
    start: str
    topology: Any
    end: bool
    covariates: tuple[str, ...]
    durations: str | None
    max_duration: int | None
    tied: Any
    prior: Prior | None
    frozen: tuple[str, ...]
    method: str
    restarts: int
    max_iter: int
    tol: float | None

    def __post_init__(self) -> None:
        whole_number("restarts", self.restarts)
        whole_number("max_iter", self.max_iter, 0)
        if self.tol is not None and not (isinstance(self.tol, int | float) and self.tol >= 0):
            raise ModelError(f"tol is {self.tol!r}, but it must be None or a number that is not negative.")
        if not isinstance(self.start, str) or self.start not in ("free", "stationary"):
            raise ModelError('start must be "free" or "stationary". To fix it, give init= and frozen=["start"].')
        if self.durations not in (None, *DURATION_FAMILIES):
            raise ModelError(f"durations is {self.durations!r}, but must be one of: {', '.join(DURATION_FAMILIES)}.")
        if self.method not in ("em", "variational"):
            raise ModelError(f'method is {self.method!r}, but must be "em" or "variational".')
        constrained = self.durations or self.covariates or self.frozen or self.tied is not None or self.start != "free"
        if self.method == "variational" and constrained:
            raise ModelError(
                "Variational Bayes takes no durations, covariates, frozen parts, ties or stationary start."
            )
        if self.durations and (self.covariates or self.end):
            raise ModelError("Explicit durations cannot be combined with covariates or end probabilities.")
        if self.init is not None:
            self._check_init(self.init)
        elif self.frozen:
            raise ModelError("frozen keeps parts of a starting model. Give one as init=.")
        elif self.n_states is not None:
            whole_number("n_states", self.n_states, 1, MOST_STATES)

    def _check_init(self, init: Any) -> None:
        if not isinstance(init, HMM):
            raise ModelError(f"init must be a model, such as an earlier fit's .model, not a {type(init).__name__}.")
        if self.n_states not in (None, init.n_states):
            raise ModelError(f"n_states is {self.n_states}, but init has {init.n_states} states.")
        if self.topology is not None or (self.end and init.end is None):
            raise ModelError("init has its own zeros and end probabilities, so topology= and end= cannot be given too.")

    def digest(self) -> str:
        """The same for the same options. More steps continue the same fit, so `max_iter` is left out."""
        options = {name: value for name, value in vars(self).items() if name != "max_iter"}
        with np.printoptions(precision=17, threshold=10_000):
            return hashlib.sha256(repr(options).encode()).hexdigest()

    def template(self, batch: Batch, known: Batch | None) -> tuple[HMM, Family | None]:
        """A model that reads the data as the fitted one will, with no learning in it; and its emission's family."""
        choice, n_states = self.emission, self.n_states
        if isinstance(choice, Emission):
            if n_states not in (None, choice.n_states):
                raise ModelError(f"n_states is {n_states}, but the emission has {choice.n_states} states.")
            n_states = choice.n_states
        states = None if known is None else state_names(known, n_states)
        n_states = n_states if states is None else whole_number("The number of labels", len(states), 1, MOST_STATES)
        if n_states is None:
            raise ModelError("fit needs n_states, or else init= or labels=.")
        if n_states > batch.n_rows:
            raise DataError(f"{batch.n_rows} rows are too few to fit {n_states} states.")
        if isinstance(choice, Mapping) and batch.names:
            batch = batch.select(list(choice))
        elif self.covariates:
            regressors = choice.options.get("covariates") or () if isinstance(choice, Family) else ()
            batch = batch.without([name for name in self.covariates if name not in np.ravel(regressors).tolist()])
        family = None if isinstance(choice, Emission) else family_for(choice, batch)
        emission = choice if family is None else _shaped(family.blank(batch, n_states), batch)
        if isinstance(emission, Regression) and batch.names and family is not None:
            # Later data need not have the columns that the regression leaves unused.
            batch, emission = batch.select(emission.response + emission.covariates), emission.replace(columns=None)
        names = {"states": states, "columns": batch.names, "by": batch.by, "time": batch.time}
        allowed = structure.allowed_moves(self.topology, n_states)
        return structure.blank_model(emission, allowed, self.end, batch, **names), family

    def family_beside_init(self, batch: Batch) -> Family:
        """The fitting options that `emission=` gives when there is an `init`."""
        init: Any = self.init
        family = family_for(self.emission, batch.select(init.columns) if init.columns and batch.names else batch)
        if not isinstance(init.emission, family.kind):
            raise ModelError(f"emission is {family.kind.__name__}, but that of init is {type(init.emission).__name__}.")
        wanted, own = family.options.get("covariance"), getattr(init.emission, "covariance", None)
        if wanted not in (None, own):
            raise ModelError(f"emission asks for a {wanted!r} covariance, but that of init is {own!r}.")
        return family

    def with_covariates(self, model: HMM, ranges: Any = None) -> HMM:
        """`model`, with transitions that can depend on the covariates, whose values span `ranges`."""
        if model.operator.covariates:
            if self.covariates not in ((), model.operator.covariates):
                raise ModelError(f"init has the covariates {model.operator.covariates}, not {self.covariates}.")
            return model if ranges is None else model.replace(transitions=model.transitions.replace(ranges=ranges))
        if not self.covariates:
            return model
        return model.replace(transitions=CovariateTransitions.constant(model.matrix, self.covariates, ranges))


def _shaped(emission: Emission, batch: Batch) -> Emission:
    """For flat data, parameters of shape (N,) and not (N, 1), so that samples are flat too."""
    if not batch.flat or not isinstance(emission, Gaussian | GaussianMixture | Parametric | Poisson):
        return emission
    by_column = (name for name in emission.parameters if name not in ("weights", "covariances"))
    return emission.replace(**{name: emission.parameters[name][..., 0] for name in by_column})
