"""`fit`: from data to the best model."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from hidmark.errors import DataError
from hidmark.io.tables.folders import Files
from hidmark.learning import variational
from hidmark.learning.checkpoint import Checkpoint
from hidmark.learning.em import Run
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.sources import Source
from hidmark.learning.training import Training
from hidmark.learning.workers import workers_for
from hidmark.models.base import Model
from hidmark.models.constraints import Prior
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike


def fit(
    data: Any,
    n_states: int | None = None,
    emission: Any = None,
    *,
    seed: Any = 0,
    init: Any = None,
    labels: Any = None,
    inputs: Any = None,
    start: str | None = None,
    topology: Any = None,
    end: bool = False,
    covariates: Collection[str] = (),
    durations: str | None = None,
    max_duration: int | None = None,
    tied: Any = None,
    prior: Prior | None = None,
    frozen: Collection[str] | None = None,
    free: Collection[str] | None = None,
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
    start : "free" for the plain maximum; or "stationary" for the distribution that the transitions settle in.
        Without it, `init` or `prior`, one imaginary sequence begins in all the allowed states alike.
    topology : "left-right", "banded", "cyclic", or a matrix whose zeros are the forbidden transitions
    end : whether to learn end probabilities
    covariates : the columns that the transitions depend on
    durations : "negative-binomial", "poisson" or "free", for a semi-Markov model
    max_duration : the age from which durations fall off geometrically; by default three times the longest mean
    tied : an (N, N) matrix of labels. Transitions with the same label are equal.
    prior : imaginary counts for the start, transitions and ends
    frozen : parts of `init` to keep: "start", "transitions", "end", "emission", or a field such as "means"
    free : for a state-space model, what to learn besides its noises and `start_mean`. It cannot go with `frozen`.
    method : "em"; or "variational", for Bayesian estimates that leave states which are not needed unused
    restarts : how many starting points to try, in searches of ten; by default one search. More never fit worse.
    max_iter, tol : the final run stops after `max_iter` steps, or when less than `tol` of log-likelihood is left
        to gain. With `tol=None` it takes exactly `max_iter` plain Baum-Welch steps.
    client : a Dask client, whose workers then hold the data and do the work
    checkpoint : a file in which to save progress, and from which to resume. It is removed at the end.
    warn : whether to give a FitWarning for each of the result's `diagnostics`
    """
    shape = (start, topology, bool(end), _names(covariates), durations, max_duration, tied)
    parts = (None if names is None else _names(names) for names in (frozen, free))
    steps = (method, restarts, max_iter, tol, checkpoint)
    options = FitOptions(n_states, emission, seed, init, labels, inputs, *shape, prior, *parts, *steps)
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
    training = Training(options, template, family, evidence)
    with progress.task("Fitting") as advance:
        run = saved.resume(training.begin) or (training.begin_from(init) if init else training.search(workers, advance))
        if method == "em":
            model = _finish(run, options, saved, advance)
        else:
            model, run = variational.refine(run.model, evidence, max_iter, tol, prior or Prior())
    result = training.outcome(model, run, n_observations)
    if warn and tol is not None:  # plain steps were asked for as they are
        warn_about(result)
    return result


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _reader(options: FitOptions, files: Files) -> Any:
    if options.init is None:
        return files.reader_for_fitting(options.emission, options.labels, options.covariates)
    return files.reader_for_model(options.with_covariates(options.init), options.labels)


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
