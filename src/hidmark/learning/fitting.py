"""`fit`: from data to the best model."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hidmark.data.batch import Batch
from hidmark.data.cycles import Cycles, named_cycles
from hidmark.data.grid import Grid
from hidmark.emissions.choice import covariates_of
from hidmark.errors import DataError, ModelError, argument
from hidmark.io.tables.folders import Files, reported
from hidmark.io.tables.frames import FrameTable
from hidmark.io.tables.joining import Rules
from hidmark.io.tables.models import plan_for_fitting
from hidmark.learning import variational
from hidmark.learning.checkpoint import Checkpoint
from hidmark.learning.cycles import best_placed
from hidmark.learning.em import Run
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, warn_about
from hidmark.learning.sources import Source
from hidmark.learning.training import Training
from hidmark.learning.transforming import with_track
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.base import Model
from hidmark.models.constraints import Prior
from hidmark.models.hmm import HMM
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike


def fit(
    data: Any,
    n_states: int | None = None,
    emission: Any = None,
    *,
    columns: Collection[str] | None = None,
    by: str | None = None,
    time: str | None = None,
    transform: str | Mapping[str, str] | None = None,
    track: Collection[str] | None = None,
    step: str | float = "auto",
    exact: Any = None,
    seed: Any = 0,
    init: Any = None,
    labels: Any = None,
    inputs: Any = None,
    start: str | None = None,
    topology: Any = None,
    end: bool = False,
    covariates: Collection[str] = (),
    cycles: Cycles | None = None,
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
    given |= {
        name: _names(given[name]) for name in ("covariates", "frozen", "free", "track") if given[name] is not None
    }
    options = FitOptions(**{field.name: given[field.name] for field in fields(FitOptions)})
    data, workers = _with_roles(data, options, columns, by, time), workers_for(client)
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


def _names(names: Collection[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def take_roles(data: Any, emission: Any, options: dict[str, Any]) -> Any:
    """`data` as `fit` would arrange it, for those who cut it up first. `columns`, `by` and `time` leave `options`."""
    roles = [options.pop(name, None) for name in ("columns", "by", "time")]
    covariates, track = _names(options.get("covariates", ())), options.get("track") and _names(options["track"])
    beside = _Beside(options.get("init"), options.get("labels"), emission, covariates, track)
    return _with_roles(data, beside, *roles)


class _Beside(NamedTuple):
    """The options that name columns besides the observations."""

    init: Model | None
    labels_column: object
    emission: object
    covariates: tuple[str, ...]
    track: tuple[str, ...] | None


def _with_roles(
    data: Any, options: FitOptions | _Beside, columns: Collection[str] | None, by: str | None, time: str | None
) -> Any:
    """Files or a Batch, with these columns, split by this id and sorted by this time."""
    is_unspecified = columns is None and options.emission is None and options.init is None
    columns = None if columns is None else _names(columns)
    labels = [options.labels_column] if isinstance(options.labels_column, str) else []
    if columns == () and not (labels or options.track):
        raise ModelError(f"With no columns, the states must be seen: name their column with {argument('labels')}.")
    if (files := Files.of(data, options.init)) is not None:
        files = copy.copy(files)
        files.columns = files.columns if columns is None else list(columns or labels)
        files.columns = with_track(options.track, files.columns, options.emission, options.init)
        files.by, files.time = files.by if by is None else by, files.time if time is None else time
        return files
    batch = Batch.of(data)
    if is_unspecified and batch.names and not isinstance(data, Batch | np.ndarray):
        return _with_guessed_roles(batch, options, by, time)
    columns = with_track(options.track, columns, options.emission, options.init)
    if by is not None or time is not None:
        if not batch.single:
            raise DataError("by= and time= are for a frame. A Batch is split and sorted already.")
        by, time = (
            getattr(options.init, key, None) if name is None else name for key, name in (("by", by), ("time", time))
        )
        batch = Batch.from_frame(batch, by or None, time or None, repeats=getattr(options.init, "takes_repeats", False))
    elif options.init is not None:
        batch = options.init.arranged(batch)
    beside = [*labels, *options.covariates, *covariates_of(options.emission), *getattr(options.init, "covariates", ())]
    return batch if columns is None else batch.select(list(dict.fromkeys([*columns, *beside])))


def _with_guessed_roles(frame: Batch, options: FitOptions | _Beside, by: str | None, time: str | None) -> Batch:
    table, labels = FrameTable(frame), options.labels_column if isinstance(options.labels_column, str) else None
    plan = plan_for_fitting(
        table, with_track(options.track, None), None, by, time, labels, options.covariates, table.index_levels
    )
    return reported(plan).batch(table)


def _reader(options: FitOptions, files: Files) -> Any:
    if options.init is None:
        return files.reader_for_fitting(options.emission, options.labels, options.covariates)
    return files.reader_for_model(options.with_covariates(options.init), options.labels)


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
