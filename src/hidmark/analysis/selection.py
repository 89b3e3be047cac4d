"""Choosing the number of states."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hidmark.arrays import AnyArray, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Family
from hidmark.errors import DataError, ModelError
from hidmark.io.tables.folders import Files
from hidmark.learning import Fit, fit
from hidmark.learning.doubt import Doubt, Option
from hidmark.learning.options import MOST_STATES
from hidmark.learning.outcome import warn_about
from hidmark.learning.roles import take_roles
from hidmark.learning.workers import Workers, workers_for
from hidmark.results import make_frame

if TYPE_CHECKING:
    from distributed import Client


CRITERIA = ("bic", "aic", "held-out")
MOST_CANDIDATES = 100
_FOLDS = 4


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """`fits` and `scores` by the number of states. A lower score is better: for "held-out" it is -2 log-likelihood."""

    fits: dict[int, Fit]
    scores: dict[int, float]
    criterion: str

    @property
    def best(self) -> Fit:
        return self.fits[min(self.scores, key=self.scores.__getitem__)]

    def to_dict(self) -> dict[str, AnyArray]:
        names = ("n_states", "log_likelihood", "n_parameters", "aic", "bic", "converged")
        table = {name: np.array([getattr(one, name) for one in self.fits.values()]) for name in names}
        return table | {self.criterion.replace("-", "_"): np.array(list(self.scores.values()))}

    def to_frame(self, backend: str | None = None) -> Any:
        return make_frame(self.to_dict(), backend)

    def __repr__(self) -> str:
        scores = ", ".join(f"{n}: {score:.1f}" for n, score in self.scores.items())
        return f"Selection(best has {self.best.n_states} states; {self.criterion} {scores})"


def select(
    data: object,
    n_states: Iterable[int] = range(1, 7),
    emission: object = None,
    criterion: str = "bic",
    *,
    client: "Client | None" = None,
    warn: bool = True,
    **options: Any,
) -> Selection:
    """Fit each number of states, and compare by "bic", "aic" or "held-out" likelihood. Other options go to `fit`.

    Held-out likelihood is cross-validated over four folds: of whole sequences if there are enough, or else of
    stretches. With a Dask `client`, the candidates are fitted side by side; or, for files, each across the cluster.
    """
    if criterion not in CRITERIA:
        raise ModelError(f"criterion is {criterion!r}, but must be one of: {', '.join(CRITERIA)}.")
    candidates = list(range(1, n_states + 1) if isinstance(n_states, int) else n_states)
    whole_number("The number of candidates", len(candidates), 1, MOST_CANDIDATES)
    candidates = sorted({whole_number("n_states", count, 1, MOST_STATES) for count in candidates})
    files = Files.of(data)
    if criterion == "held-out" and (files is not None or options.get("labels") is not None):
        raise DataError("Held-out likelihood needs unlabelled data in memory. Use BIC or AIC.")
    data = files or take_roles(data, emission, options)
    workers = workers_for(client) if files is None else Workers()
    options = {**options, "emission": emission, "warn": False, "client": None if files is None else client}
    attempt = partial(_attempt, data, criterion, options)
    fits, scores = zip(*workers.each("Trying numbers of states", attempt, candidates))
    selection = Selection(dict(zip(candidates, fits)), dict(zip(candidates, scores)), criterion)
    if len(candidates) > 1 and (best := selection.best) is fits[-1]:
        selection.fits[candidates[-1]] = replace(best, faults=(*best.faults, _at_the_top(candidates[-1])))
    if warn and options.get("tol", 0.0) is not None:
        warn_about(selection.best)
    return selection


def _at_the_top(n_states: int) -> Doubt:
    finding = f"{n_states} states is the top of the range that was tried, so more may fit better still."
    return Doubt(finding, (Option("n_states", range(n_states, min(n_states + 4, MOST_STATES + 1))),))


def _attempt(data: Any, criterion: str, options: dict[str, Any], n_states: int) -> tuple[Fit, float]:
    if n_states == 1:  # a state that is never left has no durations
        options = options | {"durations": None, "max_duration": None}
    whole = fit(data, n_states, **options)
    if criterion != "held-out":
        return whole, getattr(whole, criterion)
    options = options | {"step": whole.model.step or "auto", "transform": whole.model.transform or "none"}
    if not _has_options(options["emission"]):
        # The folds must agree on the families and the symbols. No estimate carries over.
        options = {**options, "emission": whole.model.emission, "cycles": whole.model.operator.design.cycles}
        data = whole.model.own_columns(data)
    return whole, -2 * sum(_held_out(*fold, n_states, options) for fold in _folds(data))


def _has_options(choice: object) -> bool:
    choices = choice.values() if isinstance(choice, Mapping) else [choice]
    return any(isinstance(one, Family) and one.settings for one in choices)


def _folds(data: Batch) -> Iterable[tuple[Batch, Batch]]:
    parts = 1 if len(data) >= 2 * _FOLDS else 3 * _FOLDS
    edges = np.unique((data.offsets[:-1, None] + data.lengths[:, None] * np.arange(parts + 1) // parts).ravel())
    starts, lengths = edges[:-1], np.diff(edges)
    if len(starts) < _FOLDS:
        raise DataError(f"{data.n_rows} rows are too few to hold any out.")
    for fold in range(_FOLDS):
        out = np.arange(len(starts)) % _FOLDS == fold
        yield data.windows(starts[~out], lengths[~out]), data.windows(starts[out], lengths[out])


def _held_out(training: Batch, held: Batch, n_states: int, options: dict[str, Any]) -> float:
    trained = fit(training, n_states, **options)
    # A start that was estimated from a few sequences says little of the next one.
    start = trained.model.start * len(training) + trained.occupancy / trained.occupancy.sum()
    scores = trained.model.replace(start=start / start.sum()).log_likelihood(held)
    return float(scores.sum() if held.weights is None else scores @ held.weights)
