"""`fit`: from data to the best model."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hidmark.emissions import Family
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError
from hidmark.io.tables.folders import Files
from hidmark.learning import structure
from hidmark.learning.checkpoint import Checkpoint
from hidmark.learning.durations import with_durations
from hidmark.learning.em import Climb
from hidmark.learning.expectation import InMemory
from hidmark.learning.labels import start_from_labels
from hidmark.learning.maximization import Prior, Rules, occupancy
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.request import Request
from hidmark.learning.search import Search
from hidmark.learning.shards import Sharded
from hidmark.learning.sources import Source
from hidmark.learning.starts import Starts
from hidmark.learning.ties import Ties
from hidmark.learning.variational import refine
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike

#: Starting values are searched for in a sample of this many rows per state, within these limits.
_ROWS_PER_STATE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2500, 20_000, 100_000
_ROWS_FOR_FLOORS = 1024
# Plain Baum-Welch keeps probabilities off zero by too little to show in any result.
_PLAIN_LEAST_COUNT = 1e-40


def fit(
    data: Any,
    n_states: int | None = None,
    emission: Any = None,
    *,
    seed: Any = 0,
    init: Any = None,
    labels: Any = None,
    start: str = "free",
    topology: Any = None,
    end: bool = False,
    covariates: Collection[str] = (),
    durations: str | None = None,
    max_duration: int | None = None,
    tied: Any = None,
    prior: Prior | None = None,
    frozen: Collection[str] = (),
    method: str = "em",
    restarts: int = 10,
    max_iter: int = 1000,
    tol: float | None = 1e-5,
    client: Any = None,
    checkpoint: PathLike | None = None,
    warn: bool = True,
) -> Fit:
    """Find the model that explains `data` best.

    Parameters
    ----------
    data : one sequence or a Batch, which may be memory-mapped; or a file, a folder, a glob or `Files`
    n_states : needed unless `init` or `labels` settle it
    emission : a family's name; `hm.Gaussian.family(...)` or the like; a dict of those by column; or an emission
        whose shape and zeros to keep. By default it is chosen from what each column holds.
    init : a model to start from, in place of the search. Its zeros and the order of its states are kept.
    labels : each row's state, None where it is unknown; or the name of the column that holds them
    start : "free", or "stationary" for the distribution that the transitions settle in
    topology : "left-right", "banded", "cyclic", or a matrix whose zeros are the forbidden transitions
    end : whether to learn end probabilities
    covariates : the columns that the transitions depend on
    durations : "negative-binomial", "poisson" or "free", for a semi-Markov model
    max_duration : the age from which durations fall off geometrically; by default three times the longest mean
    tied : an (N, N) matrix of labels. Transitions with the same label are equal.
    prior : imaginary counts for the start, transitions and ends
    frozen : parts of `init` to keep: "start", "transitions", "end", "emission", or a field such as "means"
    method : "em"; or "variational", for Bayesian estimates that leave states which are not needed unused
    restarts : how many starting points the search races
    max_iter, tol : the final run stops after `max_iter` steps, or when less than `tol` of log-likelihood is left
        to gain. With `tol=None` it takes exactly `max_iter` plain Baum-Welch steps.
    client : a Dask client, whose workers then hold the data and do the work
    checkpoint : a file in which to save progress, and from which to resume. It is removed at the end.
    warn : whether to give a FitWarning for unused states, twin states or lack of convergence
    """
    if not isinstance(init, HMM) and hasattr(init, "fit"):
        return init.fit(data, frozen=frozen, max_iter=max_iter, tol=tol)
    shape = (start, topology, end, _names(covariates), durations, max_duration, tied)
    request = Request(n_states, emission, seed, init, *shape, prior, _names(frozen), method, restarts, max_iter, tol)
    saved, workers = Checkpoint(checkpoint, request.digest() if checkpoint else ""), workers_for(client)
    source = Source(data, labels, workers, partial(_reader, request, labels if isinstance(labels, str) else None))
    if init is None:
        template, family = request.template(*source.preview())
    else:
        template, family = init, None if emission is None else request.family_beside_init(source.preview()[0])
    evidence = source.evidence(request.with_covariates(template))
    n_observations = evidence.count_observed()
    if not n_observations:
        raise DataError("Every observation is missing, so there is nothing to fit.")
    rules = _rules(request, template, family, evidence)
    with progress.task("Fitting") as advance:
        climb = saved.resume(evidence, rules)
        if climb is None:
            model = init or _search(request, template, evidence, rules, workers, advance)
            climb = Climb(_completed(request, model, evidence, rules), evidence, rules)
        if method == "em":
            _finish(climb, request, saved, advance)
            result = _outcome(climb, evidence, n_observations, tol, labelled=labels is not None)
        else:
            result = _variational(climb.model, evidence, request)
    if warn:
        warn_about(result, tol, expect_unused=method != "em")
    return result


def _outcome(climb: Climb, evidence: InMemory | Sharded, n_observations: float, tol: Any, labelled: bool) -> Fit:
    model, rules = climb.model, climb.rules
    log_likelihood = evidence.score(model, use_labels=False) if labelled else climb.log_likelihood
    figures = (climb.converged(tol), tuple(climb.history), rules.n_parameters(model), n_observations)
    sizes = (evidence.n_rows, evidence.n_sequences)
    return Fit(model, log_likelihood, *figures, occupancy(model, climb.counts), *sizes, evidence, rules)


def _variational(model: HMM, evidence: InMemory | Sharded, request: Request) -> Fit:
    if not isinstance(evidence, InMemory):
        raise DataError("Variational Bayes needs its data in memory: a sequence or a Batch, and no client.")
    result = refine(model, evidence.observed, max_iter=request.max_iter, tol=request.tol, prior=request.prior)
    return replace(result, n_rows=evidence.n_rows, n_sequences=evidence.n_sequences)


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _reader(request: Request, labels: str | None, files: Files) -> Any:
    if request.init is None:
        return files.reader_for_fitting(request.emission, labels, request.covariates)
    return files.reader_for_model(request.with_covariates(request.init), labels)


def _rules(request: Request, template: HMM, family: Family | None, evidence: InMemory | Sharded) -> Rules:
    x = evidence.spread(min(_ROWS_FOR_FLOORS / evidence.n_rows, 1.0))
    low, high, _ = template.emission.bounds
    if ((x < low) | (x > high)).any():
        evidence.score(request.with_covariates(template))  # names the cell
    least = _PLAIN_LEAST_COUNT if request.tol is None else LEAST_COUNT
    ties = None if request.tied is None else Ties(request.tied, template.n_states)
    settings = template.emission.settings(x, family, least)
    rules = Rules(frozenset(request.frozen), request.prior, settings, least, request.start == "stationary", ties)
    rules.check(template)
    return rules


def _search(
    request: Request, template: HMM, evidence: InMemory | Sharded, rules: Rules, workers: Workers, advance: Any
) -> HMM:
    """The best plain HMM for a sample of the data."""
    rng, allowed = np.random.default_rng(request.seed), template.transitions > 0
    size = min(max(_ROWS_PER_STATE * template.n_states, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
    sample = evidence.sample(size / evidence.n_rows, rng.integers(2**32), structure.runs_one_way(allowed))
    try:
        template.emission.check_support(sample.values, sample.batch)
    except DataError:
        evidence.score(request.with_covariates(template))  # names the cell as it stands in the whole data
        raise
    if sample.labels is not None:
        return start_from_labels(Starts(template, sample, rules, rng), sample.labels)
    few = InMemory(sample)
    free = structure.blank_model(template.emission, allowed | True, template.end is not None, sample.batch)
    free = template.replace(start=free.start, transitions=free.transitions, end=free.end)
    # Windows begin at arbitrary points, and zeros or ties need the states in a certain order: the search drops both.
    loose = replace(rules, ties=None, stationary=rules.stationary and sample.batch.n_rows == evidence.n_rows)
    best = Search(Starts(free, sample, loose, rng), few, advance, workers).best(request.restarts)
    if not allowed.all():
        return structure.best_with_zeros(Search(Starts(template, sample, loose, rng), few, advance, workers), best)
    # EM settles the first state early and cannot undo that, so it is opened again now that the rest is known.
    best = best.replace(start=free.start)
    if not template.emission.free_parameters():
        return best
    return structure.reordered(best, structure.stable_order(sample.values, few.posterior(best)))


def _completed(request: Request, model: HMM, evidence: InMemory | Sharded, rules: Rules) -> HMM:
    """A plain HMM, with the covariates, durations, ties and start that were asked for."""
    if request.covariates or model.operator.covariates:
        model = request.with_covariates(model, evidence.covariate_ranges())
    if request.durations and isinstance(model, SemiMarkov):
        model = model.replace(family=request.durations)
    elif request.durations:
        model = with_durations(model, request.durations, request.max_duration)
    rules.check(model)
    return rules.conformed(model)


def _finish(climb: Climb, request: Request, saved: Checkpoint, advance: Callable[[int], None]) -> None:
    def after_step(steps: int) -> None:
        saved.record(climb)
        advance(steps)

    try:
        after_step(0)
        climb.run(request.max_iter + 1 - len(climb.history), request.tol, after_step)
    except KeyboardInterrupt:
        saved.save()
        raise
    saved.remove()
