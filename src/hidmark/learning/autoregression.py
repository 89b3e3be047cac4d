"""Starting values for Hamilton's autoregression about a switching mean."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from hidmark.arrays import Seed, whole_number
from hidmark.data.batch import Batch
from hidmark.data.transforms import Transforms, kinds_by_column
from hidmark.emissions import Gaussian
from hidmark.emissions.ties import leaders_of, pool, ties_among
from hidmark.errors import DataError, ModelError, argument
from hidmark.inference import Observations
from hidmark.learning.expectation import InMemory
from hidmark.learning.fitting import fit
from hidmark.learning.outcome import Fit
from hidmark.learning.race import Race
from hidmark.learning.roles import take_roles
from hidmark.learning.sources import Source
from hidmark.learning.starts import Starts
from hidmark.learning.timing import choose_step
from hidmark.learning.workers import Workers
from hidmark.models.autoregression import SwitchingAutoregression, check_size
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM

# The starts have no autoregression yet, so they need longer than a plain HMM's to show their worth.
_STAGES = ((None, 8), (4, 15), (2, 40))


def fit_autoregression(
    data: object,
    n_states: int,
    lags: int,
    *,
    shared: Any = ("coefficients", "variances"),
    seed: Seed = 0,
    restarts: int = 10,
    tol: float | None = 1e-7,
    **options: Any,
) -> Fit:
    """Fit a SwitchingAutoregression to one column. By default only the mean switches. Regimes are ordered by mean.

    Other options go to `fit`.
    """
    check_size(n := whole_number("n_states", n_states), whole_number("lags", lags))
    data = take_roles(data, None, options)
    batch = Source(data, None, Workers(), lambda files: files.reader_for_fitting("gaussian", None, ())).preview()[0]
    if batch.n_columns != 1:
        raise DataError(f"The data has {batch.n_columns} columns, but this autoregression takes one.")
    timing = choose_step(options.get("step", "auto"), batch, may_be_continuous=False)
    if timing.step == "continuous":
        raise ModelError(f"{argument('step', 'continuous')} does not apply to an autoregression, which needs steps.")
    transform = kinds_by_column(options.pop("transform", None), names := batch.names or ("x",))
    changed = Transforms(names, transform).apply(batch)
    noise = Gaussian.blank(changed, n, "diag")
    parts = (np.ones((n, n)) / n, noise.means[:, 0], np.zeros((n, lags)), noise.variances[:, 0])
    blank = SwitchingAutoregression(*parts, shared or (), batch.names, batch.by, batch.time)  # type: ignore[arg-type]
    blank = blank.replace(step=timing.step, transform=transform)
    observed = blank.observations(batch)
    if not observed.count_observed():
        raise DataError(f"No row has all of its {lags} lags, so there is nothing to fit.")
    floors = blank.emission.default_settings(observed.every(max(batch.n_rows // 1024, 1)))
    race = Race(InMemory(observed), Constraints(settings=floors), lambda steps: None, Workers())
    starts = _starting_models(blank, noise, changed, np.random.default_rng(seed))
    best = race(islice(starts, whole_number("restarts", restarts)), _STAGES).model
    result = fit(data, init=_ordered(best), tol=tol, **options)
    return replace(result, choices=(*timing.said, *result.choices))


def _starting_models(
    blank: SwitchingAutoregression, noise: Gaussian, batch: Batch, rng: np.random.Generator
) -> Iterator[SwitchingAutoregression]:
    """Those of a Gaussian HMM, with no autoregression yet."""
    rows, n = Observations.of(batch, noise), blank.n_states
    constraints = Constraints(settings=noise.default_settings(rows.every(max(batch.n_rows // 1024, 1))))
    starts = Starts(HMM(blank.start, blank.transitions, noise), rows, constraints, rng)
    for points, sticky in starts.views():
        plain: Any = starts.from_labels(starts.clustered(points, n), sticky)
        values = {"means": plain.emission.means[:, 0], "variances": plain.emission.variances[:, 0]}
        for name in values.keys() & (blank.shared or {}):
            leaders = leaders_of(blank.shared, name)
            values[name] = pool(values[name], leaders) / pool(np.ones(n), leaders)
        yield blank.replace(transitions=plain.matrix, **values)


def _ordered(model: SwitchingAutoregression) -> SwitchingAutoregression:
    order = np.lexsort((model.variances, model.means))
    parts = {name: getattr(model, name)[order] for name in ("means", "coefficients", "variances")}
    ties = ties_among(model.shared, order) or ()
    return model.replace(transitions=model.transitions[np.ix_(order, order)], shared=ties, **parts)
