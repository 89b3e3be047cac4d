"""Online EM: learning from an endless stream, in constant memory."""

from collections.abc import Collection

import numpy as np

from hidmark import inference
from hidmark.arrays import FloatArray, safe_log, whole_number
from hidmark.data.batch import Batch
from hidmark.data.grid import UTCCheck
from hidmark.emissions import Family
from hidmark.emissions.fitting import settings_for
from hidmark.emissions.statistics import LEAST_COUNT, Statistics, add, scale
from hidmark.errors import DataError, ModelError
from hidmark.inference import Chain, Counts, Observations
from hidmark.inference.stream import continued, still_needed
from hidmark.learning.expectation import InMemory, joined
from hidmark.models.constraints import Constraints, Prior, frozen_names
from hidmark.models.hmm import HMM

# The k-th block gets the weight k ** -_STEP_DECAY, which forgets a poor start and still settles.
_STEP_DECAY = 0.6


class OnlineEM:
    """Updates a model after every `block` rows of one endless sequence.

    Parameters
    ----------
    model : where to start; a `fit` to the first rows is a good choice
    half_life : after this many rows, a row counts half as much. Give it to follow a source that drifts.
        Without it the model approaches the batch fit.
    emission, prior, frozen : as for `fit` with `init`
    """

    def __init__(
        self,
        model: HMM,
        half_life: float | None = None,
        block: int = 500,
        emission: Family | None = None,
        prior: Prior | None = None,
        frozen: Collection[str] = (),
    ) -> None:
        if half_life is not None and not half_life > 0:
            raise ModelError(f"half_life is {half_life}, but it must be a positive number of rows.")
        if not isinstance(model, HMM) or model.end is not None or model.operator.covariates:
            raise ModelError("Online EM takes an HMM with no end probabilities and no covariates in its transitions.")
        self.half_life, self.block, self.steps = half_life, whole_number("block", block, 2), 0
        self._family, self._constraints = emission, Constraints(frozen_names([*frozen, "start"], model.parts()), prior)
        self._current, self._waiting = model.conformed(self._constraints), list[Observations]()
        self._history: Batch | None = None
        self._utc_check = UTCCheck(model.grid)
        self._recent: Statistics = None
        self._average: Statistics = None
        self._last_row: FloatArray | None = None

    @property
    def model(self) -> HMM:
        """The estimate from all the whole blocks so far."""
        return self._current if self._average is None else self._current.maximize(self._average, self._constraints)

    def update(self, rows: object) -> HMM:
        """Take the next rows, any number of them, and return the estimate."""
        model = self._current
        both, n_new = continued(self._history, _in_time_order(rows, model), model, self._utc_check)
        observed = model.observations(both)
        model.emission.check_support(observed.values, observed.batch)
        if model.emission.roles.lags or model.uses_times or model.transforms:
            self._history = still_needed(model, both, observed)
        first = both.n_rows - n_new
        if first and observed.kept is not None:
            first = int(observed.kept[first - 1]) + 1
        self._waiting.append(_rows(observed, first, None))
        if sum(part.batch.n_rows for part in self._waiting) >= self.block:
            waiting = joined(self._waiting)
            whole = waiting.batch.n_rows // self.block * self.block
            for first in range(0, whole, self.block):
                self._learn(_rows(waiting, first, first + self.block))
            self._waiting = [_rows(waiting, whole, None)] if whole < waiting.batch.n_rows else []
        return self.model

    def _learn(self, block: Observations) -> None:
        model, count = self._current, self.steps // self.block + 1
        if count == 1:
            settings = settings_for(model.emission, block.values, self._family, LEAST_COUNT)
            self._constraints = Constraints(self._constraints.frozen, self._constraints.prior, settings)
        counts = self._expect(block)
        kept = 1 - count**-_STEP_DECAY if self.half_life is None else 0.5 ** (self.block / self.half_life)
        self._recent = add(scale(self._recent, kept), counts)
        if self.half_life is None:
            # Later blocks were explained by better models, so they weigh more in the average.
            self._average = add(scale(self._average, (1 - 1 / count) ** 2), counts)
        self._current, self.steps = model.maximize(self._recent, self._constraints), self.steps + self.block

    def _expect(self, block: Observations) -> Counts:
        model = self._current
        if self._last_row is None:
            counts = InMemory(block).expect(model)[1]
        else:
            # A missing row stands for the last one, so that the move out of it is counted.
            shared = model.chain.emission_of if model.chain.shares_emissions else None
            chain = Chain(safe_log(self._last_row), model.chain.transitions, None, shared)
            longer = _rows(joined([_blank_row(model.blank_row, block), block]), 0, None)
            counts = inference.expected_counts(chain, model.emission, longer)[1]
        self._last_row = counts.end
        return counts


def _in_time_order(rows: object, model: HMM) -> Batch:
    batch = model.arranged(rows)
    if batch.by and len(batch) > 1:
        raise DataError(f"Online EM follows one sequence, but these rows have {len(batch)} values of {batch.by!r}.")
    return batch.joined()


def _rows(observed: Observations, first: int, stop: int | None) -> Observations:
    """A copy of these rows as one sequence, which keeps nothing else alive."""
    values, *beside = (None if part is None else part[first:stop].astype(np.float64) for part in observed.parts)
    return Observations(Batch.of(values), values, *beside)  # type: ignore[arg-type]


def _blank_row(blank: FloatArray, like: Observations) -> Observations:
    labels = None if like.labels is None else np.full((1, 1), np.nan)
    return Observations(Batch.of(blank[None]), blank[None], labels=labels)
