"""A model's free parameters as one unconstrained vector, and all its parameters by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Emission, Mixed
from hidmark.emissions.links import LINKS
from hidmark.learning.durations import hazards_of, shape_parameters
from hidmark.learning.maximization import Rules
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov


class _Part(NamedTuple):
    size: int
    #: The model's changed fields, for a move away from the estimate.
    moved: Callable[[FloatArray], dict[str, Any]]


class Coordinates:
    """The origin is `model`. Every vector gives a model that keeps its zeros and obeys the `rules`."""

    def __init__(self, model: HMM, rules: Rules) -> None:
        self.model, self.rules, parts = model, rules, dict[str, _Part]()
        if not rules.stationary:
            parts["start"] = _rows_part(model.start, np.zeros(model.n_states, int), np.arange(model.n_states), "start")
        parts["transitions"] = _slopes_part(model) if model.operator.covariates else _moves_part(model, rules)
        if isinstance(model, SemiMarkov):
            parts["durations"] = _durations_part(model)
        if model.emission.free_parameters() and "emission" not in rules.frozen:
            parts["emission"] = _emission_part(model.emission, rules.frozen)
        self._parts = [part for name, part in parts.items() if name not in rules.frozen]
        self._ends = np.cumsum([0, *(part.size for part in self._parts)])
        self.size = int(self._ends[-1])

    def model_at(self, vector: FloatArray) -> HMM:
        changes: dict[str, Any] = {}
        for part, own in zip(self._parts, np.split(vector, self._ends[1:-1])):
            changes |= part.moved(own) if own.any() else {}
        return self.rules.conformed(self.model.replace(**changes))


def _rows_part(values: FloatArray, rows: Any, groups: Any, name: str = "") -> _Part:
    """Flat probabilities that keep their sum within each of `rows`. Those of one of `groups` move together."""
    totals, order = np.bincount(rows, values), np.lexsort((groups, -values, rows))
    largest = order[np.flatnonzero(np.diff(rows[order], prepend=-1))]
    free = np.setdiff1d(groups[values > 0], groups[largest])

    def moved(vector: FloatArray) -> dict[str, Any]:
        shifts = np.zeros(groups.max() + 1)
        shifts[free] = vector
        weights = values * np.exp(shifts[groups])
        return {name: weights * (totals / np.bincount(rows, weights))[rows]}

    return _Part(len(free), moved)


def _moves_part(model: HMM, rules: Rules) -> _Part:
    operator, states = model.operator, np.arange(model.n_states)
    values, rows = operator.weights.ravel(), np.broadcast_to(operator.by_source(states), operator.weights.shape).ravel()  # type: ignore[arg-type]
    with_ends = model.end is not None and "end" not in rules.frozen
    if model.end is not None and with_ends:
        values, rows = np.append(values, model.end), np.append(rows, states)
    flat = _rows_part(values, rows, rules.ties.groups.ravel() if rules.ties else np.arange(len(values)))

    def moved(vector: FloatArray) -> dict[str, Any]:
        moves, ends = np.split(flat.moved(vector)[""], [operator.weights.size])
        return {
            "transitions": operator.with_weights(moves.reshape(operator.weights.shape)),
            "end": ends if with_ends else model.end,
        }

    return _Part(flat.size, moved)


def _slopes_part(model: HMM) -> _Part:
    rule = model.transitions

    def moved(vector: FloatArray) -> dict[str, Any]:
        return {"transitions": rule.shifted(vector.reshape(int(rule.free.sum()), -1))}

    return _Part(int(rule.free.sum()) * rule.coefficients.shape[2], moved)


def _durations_part(model: SemiMarkov) -> _Part:
    if model.family == "free":
        link = LINKS["probability"]
        origin = link.free(model.hazards)
        return _Part(len(origin), lambda vector: model.fields_for(link.rebuilt(model.hazards, origin + vector)))
    shapes, size = shape_parameters(model), model.durations.shape[1]

    def moved(vector: FloatArray) -> dict[str, Any]:
        return model.fields_for(np.array([hazards_of(own, size) for own in shapes + vector.reshape(shapes.shape)]))

    return _Part(shapes.size, moved)


def _emission_part(emission: Emission, frozen: frozenset[str]) -> _Part:
    origin = emission.unconstrained()

    def fixed(changed: Emission) -> list[FloatArray]:
        return [values for name, (values, _) in _of_emission(changed).items() if name.rpartition(".")[2] in frozen]

    def is_free(index: int) -> bool:
        nudged = emission.from_unconstrained(origin + (np.arange(len(origin)) == index) * (0.1 + 1e-6 * np.abs(origin)))
        return all(map(np.array_equal, fixed(nudged), fixed(emission.from_unconstrained(origin))))

    free = [index for index in range(len(origin)) if not frozen or is_free(index)]

    def moved(vector: FloatArray) -> dict[str, Any]:
        return {"emission": emission.from_unconstrained(origin + np.bincount(free, vector, len(origin)))}

    return _Part(len(free), moved)


def named_parameters(model: HMM) -> dict[str, tuple[FloatArray, str]]:
    """Each array of parameters, and its range: "real", "positive" or "probability"."""
    named = {"start": (model.start, "probability")}
    if model.operator.covariates:
        named["transitions"] = (model.transitions.coefficients, "real")
    else:
        named["transitions"] = (model.operator.weights, "probability")
    if model.end is not None:
        named["end"] = (model.end, "probability")
    if isinstance(model, SemiMarkov):
        named["mean_durations"] = (model.mean_durations, "positive")
    return named | _of_emission(model.emission)


def _of_emission(emission: Emission) -> dict[str, tuple[FloatArray, str]]:
    inner = emission.parts if isinstance(emission, Mixed) else {}
    named = {f"{column}.{name}": own for column, part in inner.items() for name, own in _of_emission(part).items()}
    for value in emission.fields().values():
        named |= _of_emission(value) if isinstance(value, Emission) else {}
    ranges = {"distribution": "probability", "spherical": "positive", "covariance": "real"}
    for name, values in emission.parameters.items():
        link = emission.links.get(name, "positive" if name == "variances" else "real")
        if name == "covariances" and values.shape[-1] == 1:
            named["variances"] = (values[..., 0], "positive")
        else:
            named[name] = (values, ranges.get(link, link))
    return named
