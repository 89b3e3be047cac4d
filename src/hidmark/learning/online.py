"""Online EM: learning from an endless stream, in constant memory."""

from collections.abc import Collection
from typing import Any

import numpy as np

from hidmark import inference
from hidmark.arrays import safe_log, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions import Family
from hidmark.emissions.fitting import settings_for
from hidmark.emissions.statistics import LEAST_COUNT, add, scale
from hidmark.errors import ModelError
from hidmark.inference import Chain, Counts, Observations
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
        self._current, self._waiting, self._history = (
            model.conformed(self._constraints),
            list[Observations](),
            list[Batch](),
        )
        self._recent: Any = None
        self._average: Any = None
        self._last_row: Any = None

    @property
    def model(self) -> HMM:
        """The estimate from all the whole blocks so far."""
        return self._current if self._average is None else self._current.maximize(self._average, self._constraints)

    def update(self, rows: Any) -> HMM:
        """Take the next rows, any number of them, and return the estimate."""
        batch = Batch.of(rows)
        both = Batch([*self._history, batch]).joined() if self._history else batch
        observed = self._current.observations(both)
        self._current.emission.check_support(observed.values, both)
        if memory := min(self._current.emission.roles.lags, both.n_rows):
            self._history = [both.windows(np.array([both.n_rows - memory]), np.array([memory]))]
        self._waiting.append(_bare(observed.values[-batch.n_rows :].astype(np.float64)))
        if sum(part.batch.n_rows for part in self._waiting) >= self.block:
            values = joined(self._waiting).values
            whole = len(values) // self.block * self.block
            for first in range(0, whole, self.block):
                self._learn(values[first : first + self.block])
            self._waiting = [_bare(values[whole:].copy())] if whole < len(values) else []
        return self.model

    def _learn(self, values: Any) -> None:
        model, count = self._current, self.steps // self.block + 1
        if count == 1:
            settings = settings_for(model.emission, values, self._family, LEAST_COUNT)
            self._constraints = Constraints(self._constraints.frozen, self._constraints.prior, settings)
        counts = self._expect(values)
        kept = 1 - count**-_STEP_DECAY if self.half_life is None else 0.5 ** (self.block / self.half_life)
        self._recent = add(scale(self._recent, kept), counts)
        if self.half_life is None:
            # Later blocks were explained by better models, so they weigh more in the average.
            self._average = add(scale(self._average, (1 - 1 / count) ** 2), counts)
        self._current, self.steps = model.maximize(self._recent, self._constraints), self.steps + self.block

    def _expect(self, values: Any) -> Counts:
        model = self._current
        if self._last_row is None:
            counts = InMemory(_bare(values)).expect(model)[1]
        else:
            # A missing row stands for the last one, so that the move out of it is counted.
            shared = model.chain.emission_of if model.chain.shares_emissions else None
            chain = Chain(safe_log(self._last_row), model.chain.transitions, None, shared)
            blank = np.where(model.emission.bounds[0] == -np.inf, 0.0, np.nan)
            counts = inference.expected_counts(chain, model.emission, _bare(np.vstack([blank, values])))[1]
        self._last_row = counts.end
        return counts


def _bare(values: Any) -> Observations:
    return Observations(Batch.of(values), values)
