"""`fit`: from data to the best model."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from hidmark.arrays import Seed
from hidmark.data.cycles import Cycles, named_cycles
from hidmark.data.grid import Grid
from hidmark.io.tables.folders import Files, Reader
from hidmark.io.tables.joining import Rules
from hidmark.learning import variational
from hidmark.learning.checkpoint import Checkpoint
from hidmark.learning.cycles import best_placed
from hidmark.learning.em import Run
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.roles import as_names, take_roles
from hidmark.learning.sources import Source
from hidmark.learning.template import with_covariates
from hidmark.learning.training import Training
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.base import Model
from hidmark.models.constraints import Prior
from hidmark.models.hmm import HMM
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from distributed import Client


def fit(
    data: object,
    n_states: int | None = None,
    emission: object = None,
    *,
    columns: Collection[str] | None = None,
    by: str | None = None,
    time: str | None = None,
    transform: str | Mapping[str, str] | None = None,
    track: Collection[str] | None = None,
    step: str | float = "auto",
    exact: Hashable | Iterable[Hashable] = None,
    seed: Seed = 0,
    init: Model | None = None,
    labels: object = None,
    inputs: object = None,
    start: str | None = None,
    topology: object = None,
    end: bool = False,
    covariates: Collection[str] = (),
    cycles: Cycles | None = None,
    durations: str | None = None,
    max_duration: int | None = None,
    tied: ArrayLike | None = None,
    prior: Prior | None = None,
    frozen: Collection[str] | None = None,
    free: Collection[str] | None = None,
    method: str = "em",
    restarts: int | None = None,
    max_iter: int = 1000,
    tol: float | None = 1e-5,
    client: "Client | None" = None,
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
    columns, by, time : a table's columns of observations, its id and its time. With `labels` and no columns, the
        states themselves are seen. Those not given are guessed for files, and for a frame that comes with none of
        `emission`, `init` and `columns`.
    transform : "log", "differences", "log-returns" or "none"; or a dict of those by column. Where roles are guessed,
        a plain random walk is modelled by its changes.
    track : the two columns of a position, whose step lengths and turning angles are then modelled
    step : "row"; a length of time such as 0.25 or "5min", so that absent rows are missing steps; "continuous", for
        rates; or "auto", to go by the times
    exact : in continuous time, the states whose labels mark the very time of entering them
    init : a model of any kind to start from, in place of the search. Its zeros and the order of its states are kept.
    labels : each row's state, None where it is unknown; or the name of the column that holds them
    inputs : for a LinearGaussian with a control matrix
    start : "free" for the plain maximum; or "stationary" for the distribution that the transitions settle in.
        Without it, `init` or `prior`, one imaginary sequence begins in all the allowed states alike.
    topology : "left-right", "banded", "cyclic", moves as in "1>2,2>1", or a matrix with zeros for forbidden moves
    end : whether to learn end probabilities
    covariates : the columns that the transitions depend on. Words are factors.
    cycles : "day", "week", "year" or periods, for Fourier terms of the times; or a dict with the harmonics of each.
        They go into the emission, the transitions or both, as BIC finds best.
    durations : "negative-binomial", "poisson" or "free", for a semi-Markov model
    max_duration : the age from which durations fall off geometrically; by default three times the longest mean
    tied : an (N, N) matrix of labels. Transitions with the same label are equal.
    prior : imaginary counts for the start, transitions and ends
    frozen : parts of `init` to keep: "start", "transitions", "end", "emission", or a field such as "means"
    free : for a state-space model, what to learn besides its noises and `start_mean`. It cannot go with `frozen`.
    method : "em"; or "variational", for Bayesian estimates that leave states which are not needed unused
    restarts : how many starting points to try, in searches of ten; by default one search. More never fit worse.
    max_iter, tol : the final run stops after `max_iter` steps, or when less than `tol` of log-likelihood is left
        to gain. With `tol=None` it takes exactly `max_iter` plain Baum-Welch steps, and does not judge the result.
    client : a Dask client, whose workers then hold the data and do the work
    checkpoint : a file in which to save progress, and from which to resume. It is removed at the end.
    warn : whether to give a FitWarning for each of the result's `diagnostics`
    """
    given: dict[str, Any] = locals() | {"end": bool(end), "cycles": named_cycles(cycles), "cycles_in": ()}
    given |= {name: as_names(given[name]) for name in ("covariates", "frozen", "free", "track")}
    options = FitOptions(**{field.name: given[field.name] for field in fields(FitOptions)})
    data, workers = take_roles(data, emission, given), workers_for(client)
    attempt = partial(_fit, Source(data, labels, workers, partial(_reader, options), _file_rules(options)), workers)
    result = best_placed(options, attempt) if options.cycles else attempt(options)
    if warn and tol is not None:  # plain steps were asked for as they are
        warn_about(result)
    return result


def _fit(source: Source, workers: Workers, options: FitOptions, found: HMM | None = None) -> Fit:
    """A model that was `found` for the same emission spares the search."""
    saved = Checkpoint(options.checkpoint, options.digest() if options.checkpoint else "")
    training = Training(options, source)
    with progress.task("Fitting") as advance:
        first = training.template if options.init else found and found.replace(start=training.template.start)
        run = saved.resume(training.begin) or (
            training.begin_from(first) if first else training.search(workers, advance)
        )
        if options.method == "em":
            return training.outcome(_finish(run, options, saved, advance), run)
        prior = options.prior or Prior()
        return training.outcome(*variational.refine(run.model, training.evidence, options.max_iter, options.tol, prior))


def _reader(options: FitOptions, files: Files) -> Reader:
    labels = options.labels if isinstance(options.labels, str) else None
    if options.init is None:
        return files.reader_for_fitting(options.emission, labels, options.covariates)
    return files.reader_for_model(with_covariates(options, options.init), labels)


def _file_rules(options: FitOptions) -> Rules:
    own = Rules() if options.init is None else options.init.file_rules
    grid = own.grid if options.step in ("auto", "row", "continuous") else Grid.parse(options.step)
    return Rules(has_course=own.has_course or options.end or options.topology is not None, grid=grid)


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
