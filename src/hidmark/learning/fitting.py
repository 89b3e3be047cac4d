"""`fit`: from data to the best model."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Family
from hidmark.emissions.fitting import settings_for
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError, ModelError, argument
from hidmark.io.tables.folders import Files
from hidmark.learning import structure, variational
from hidmark.learning.checkpoint import Checkpoint
from hidmark.learning.em import BaumWelch, Run
from hidmark.learning.expectation import InMemory
from hidmark.learning.labels import start_from_labels
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.quasi_newton import QuasiNewton
from hidmark.learning.search import Race, Search
from hidmark.learning.shards import Sharded
from hidmark.learning.sources import Source
from hidmark.learning.starts import Starts
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints, Prior, frozen_names
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov, with_durations
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.transitions.ties import TiedTransitions

#: Starting values are searched for in a sample of this many rows per state, within these limits.
_ROWS_PER_STATE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2500, 20_000, 100_000
_ROWS_FOR_FLOORS, _RESTARTS = 1024, 10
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
    inputs: Any = None,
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
    restarts: int | None = None,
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
    init : a model of any kind to start from, in place of the search. Its zeros and the order of its states are kept.
    labels : each row's state, None where it is unknown; or the name of the column that holds them
    inputs : for a LinearGaussian with a control matrix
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
    restarts : how many starting points the search races; 10 by default
    max_iter, tol : the final run stops after `max_iter` steps, or when less than `tol` of log-likelihood is left
        to gain. With `tol=None` it takes exactly `max_iter` plain Baum-Welch steps.
    client : a Dask client, whose workers then hold the data and do the work
    checkpoint : a file in which to save progress, and from which to resume. It is removed at the end.
    warn : whether to give a FitWarning for unused states, twin states or lack of convergence
    """
    shape = (start, topology, bool(end), _names(covariates), durations, max_duration, tied)
    steps = (method, restarts, max_iter, tol)
    options = FitOptions(n_states, emission, seed, init, labels, inputs, *shape, prior, _names(frozen), *steps)
    saved, workers = Checkpoint(checkpoint, options.digest() if checkpoint else ""), workers_for(client)
    source = Source(data, labels, workers, partial(_reader, options))
    if init is None:
        template, family = options.template(*source.preview())
    else:
        template, family = init, None if emission is None else options.family_beside_init(source.preview()[0])
    evidence = source.evidence(options.with_covariates(template), inputs)
    n_observations = evidence.count_observed()
    if not n_observations:
        raise DataError("Every observation is missing, so there is nothing to fit.")
    x = evidence.spread(min(_ROWS_FOR_FLOORS / evidence.n_rows, 1.0))
    constraints = _constraints(options, template, family, evidence, x)
    begin = partial(BaumWelch if template.has_m_step else QuasiNewton, evidence=evidence, constraints=constraints)
    with progress.task("Fitting") as advance:
        run = saved.resume(begin)
        if run is None:
            model = init or _search(options, template, evidence, constraints, workers, advance)
            run = begin(_completed(options, model, evidence).conformed(constraints))
        if method == "em":
            model = _finish(run, options, saved, advance)
        else:
            model, run = variational.refine(run.model, evidence, max_iter, tol, prior or Prior())
    is_plain = labels is None and method == "em" and model.has_m_step
    result = Fit(
        model=model,
        log_likelihood=run.objective - model.log_prior(constraints) if is_plain else evidence.log_likelihood(model),
        converged=run.converged(tol) and not model.has_collapsed(x),
        history=tuple(run.history),
        n_parameters=model.n_parameters(constraints),
        n_observations=n_observations,
        occupancy=run.model.occupancy(run.counts),
        n_rows=evidence.n_rows,
        n_sequences=evidence.n_sequences,
        evidence=evidence if method == "em" else None,
        constraints=constraints,
    )
    if warn:
        warn_about(result, tol, expect_unused=method != "em")
    return result


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _reader(options: FitOptions, files: Files) -> Any:
    if options.init is None:
        return files.reader_for_fitting(options.emission, options.labels, options.covariates)
    return files.reader_for_model(options.with_covariates(options.init), options.labels)


def _constraints(
    options: FitOptions, template: Any, family: Family | None, evidence: InMemory | Sharded, x: FloatArray
) -> Constraints:
    low, high, _ = template.emission.bounds
    if ((x < low) | (x > high)).any():
        evidence.score(options.with_covariates(template))  # names the cell
    if options.method != "em":
        variational.check_model(template)
        if family and (floors := list(family.settings)):
            raise ModelError(f"Variational Bayes has priors of its own, so it takes no {argument(floors[0])}.")
    least = _PLAIN_LEAST_COUNT if options.tol is None else LEAST_COUNT
    ties = None if options.tied is None else TiedTransitions(options.tied, template.n_states)
    frozen = frozen_names(options.frozen, template.parts()) | template.unidentified(evidence.n_sequences)
    settings = settings_for(template.emission, x, family, least)
    constraints = Constraints(frozen, options.prior, settings, least, options.start == "stationary", ties)
    template.conformed(constraints)  # refuses what cannot apply, before the search
    return constraints


def _search(
    options: FitOptions,
    template: HMM,
    evidence: InMemory | Sharded,
    constraints: Constraints,
    workers: Workers,
    advance: Any,
) -> HMM:
    """The best plain HMM for a sample of the data."""
    rng, allowed = np.random.default_rng(options.seed), template.transitions > 0
    size = min(max(_ROWS_PER_STATE * template.n_states, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
    sample = evidence.sample(size / evidence.n_rows, rng.integers(2**32), structure.runs_one_way(allowed))
    try:
        template.emission.check_support(sample.values, sample.batch)
    except DataError:
        evidence.score(options.with_covariates(template))  # names the cell as it stands in the whole data
        raise
    if sample.labels is not None:
        return start_from_labels(Starts(template, sample, constraints, rng), sample.labels)
    free = structure.blank_model(template.emission, allowed | True, template.end is not None, sample.batch)
    free = template.replace(start=free.start, transitions=free.transitions, end=free.end)
    # Windows begin at arbitrary points, and zeros or ties need the states in a certain order: the search drops both.
    loose = replace(
        constraints, ties=None, stationary=constraints.stationary and sample.batch.n_rows == evidence.n_rows
    )
    race = Race(InMemory(sample), loose, advance, workers)
    best = Search(Starts(free, sample, loose, rng), race).best(options.restarts or _RESTARTS)
    if not allowed.all():
        return structure.best_with_zeros(Search(Starts(template, sample, loose, rng), race), best)
    # EM settles the first state early and cannot undo that, so it is opened again now that the rest is known.
    best = best.replace(start=free.start)
    if not template.emission.free_parameters():
        return best
    return structure.reordered(best, structure.stable_order(sample.values, race.evidence.posterior(best)))


def _completed(options: FitOptions, model: Any, evidence: InMemory | Sharded) -> Model:
    """`model`, with the covariates and durations that were asked for."""
    if options.covariates or (isinstance(model, HMM) and model.driving_columns):
        model = options.with_covariates(model, evidence.covariate_ranges())
    if options.durations and isinstance(model, SemiMarkov):
        return model.replace(family=options.durations)
    return with_durations(model, options.durations, options.max_duration) if options.durations else model


def _finish(run: Run, options: FitOptions, saved: Checkpoint, advance: Callable[[int], None]) -> Model:
    def after_step(steps: int) -> None:
        saved.record(run)
        advance(steps)

    try:
        after_step(0)
        run.run(options.max_iter + 1 - len(run.history), options.tol, after_step)
    except KeyboardInterrupt:
        saved.save()
        raise
    saved.remove()
    return run.model
