"""Between estimators, hmmlearn's own or these, and `hidmark.HMM`."""

from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from hidmark.emissions import Categorical, Gaussian, GaussianMixture, Multinomial, Poisson
from hidmark.errors import ModelError
from hidmark.hmmlearn import hmm, vhmm
from hidmark.hmmlearn._estimator import DENSITY_HOOKS
from hidmark.models.hmm import HMM

_ESTIMATOR_OF: dict[type, str] = {
    Categorical: "CategoricalHMM",
    Gaussian: "GaussianHMM",
    GaussianMixture: "GMMHMM",
    Multinomial: "MultinomialHMM",
    Poisson: "PoissonHMM",
}
_CLASSES = {name: getattr(hmm, name) for name in _ESTIMATOR_OF.values()} | {
    name: getattr(vhmm, name) for name in vhmm.__all__
}


def to_hidmark(estimator: object) -> HMM:
    """The model that a fitted estimator scores and decodes with."""
    kind = next((kind for kind in type(estimator).__mro__ if kind.__name__ in _CLASSES), None)
    if kind is None or any(getattr(type(estimator), hook) is not getattr(kind, hook) for hook in DENSITY_HOOKS):
        raise ModelError(f"A {type(estimator).__name__} cannot be converted. These can: {', '.join(_CLASSES)}.")
    twin = _CLASSES[kind.__name__]()
    vars(twin).update(vars(estimator))
    parts = twin._model()
    model = HMM(parts.start, parts.transitions, parts.emission)
    if isinstance(model.emission, Multinomial) and twin.n_trials is not None:
        return model.replace(emission=model.emission.replace(trials=max(int(np.median(twin.n_trials)), 1)))
    return model


def from_hidmark(model: HMM, module: ModuleType = hmm) -> BaseEstimator:
    """An estimator of `module` (this `hmm`, or hmmlearn's) with the parameters of `model`. Names are not kept.

    Its `init_params` is empty, so that `fit` goes on from them.
    """
    emission: Any = model.emission
    transitions = model.transitions.toarray() if hasattr(model.transitions, "toarray") else model.transitions
    plain = type(model) is HMM and model.end is None and isinstance(transitions, np.ndarray)
    if not plain or type(emission) not in _ESTIMATOR_OF:
        families = ", ".join(kind.__name__ for kind in _ESTIMATOR_OF)
        raise ModelError(f"hmmlearn has no ends, covariates or durations, and no emissions but these: {families}.")
    if model.transforms:
        raise ModelError(
            "hmmlearn has no transforms or tracks, so it would score the raw values as if they were transformed. "
            "Convert model.replace(transform=None, track=None), and give the estimator transformed values."
        )
    name, options = _ESTIMATOR_OF[type(emission)], {"n_components": model.n_states, "init_params": ""}
    if isinstance(emission, Gaussian | GaussianMixture):
        options["covariance_type"] = emission.covariance
    if isinstance(emission, GaussianMixture):
        options["n_mix"] = emission.weights.shape[1]
    if isinstance(emission, Multinomial):
        options["n_trials"] = emission.trials
    estimator, own = getattr(module, name)(**options), _CLASSES[name]()
    estimator.startprob_, estimator.transmat_ = model.start.copy(), transitions.copy()
    estimator.n_features = emission.n_symbols if isinstance(emission, Categorical) else emission.n_columns
    for letter, values in own._parameters_of(emission).items():
        spherical = letter == "c" and name == "GaussianHMM" and emission.covariance == "spherical"
        setattr(estimator, own._attribute_of[letter].lstrip("_"), np.array(values[:, 0] if spherical else values))
    return estimator
