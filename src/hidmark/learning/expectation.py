"""The E-step, and all else that fitting asks of its data."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np

from hidmark import inference
from hidmark.arrays import FloatArray, IntArray, Seed
from hidmark.data.batch import Batch
from hidmark.emissions.outliers import is_wild
from hidmark.inference import Counts, Observations
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel

_WINDOW = 250
#: With more cells than this far from the rest, they are a regime and not a fault.
MOST_WILD = 20


class Evidence(Protocol):
    """Training data, wherever it is kept."""

    @property
    def n_rows(self) -> int: ...

    def expect(self, model: Model) -> tuple[float, Counts]:
        """The log-likelihood, and the expected counts."""

    def score(self, model: Model) -> float:
        """The first result of `expect` alone, which is cheaper."""


class InMemory:
    """Evidence from one batch. `shards.Sharded` offers the same over many."""

    def __init__(self, observed: Observations) -> None:
        self.observed, self.n_rows, self.n_sequences = observed, observed.batch.n_rows, len(observed.batch)
        self.n_rows_read = observed.shown_batch.n_rows

    def expect(self, model: Model) -> tuple[float, Counts]:
        scores, counts = model.expect(self.observed)
        return self._total(scores), counts

    def score(self, model: Model) -> float:
        return self._total(model.objective_terms(self.observed))

    def log_likelihood(self, model: Model) -> float:
        """Of the observations alone, without any labels that the model does not read itself."""
        return self._total(model.log_likelihoods(self.observed if model.labels else self.observed.with_labels(None)))

    def posterior(self, model: DiscreteModel) -> FloatArray:
        """(T, N) state probabilities, times the sequences' weights."""
        probs = np.empty((self.n_rows, model.n_states))
        inference.expected_counts(model.chain, model.emission, model.as_read(self.observed), probs)
        return probs

    def _total(self, scores: FloatArray) -> float:
        weights = self.observed.batch.weights
        return float(scores.sum() if weights is None else (scores * weights).sum())

    def count_observed(self) -> float:
        return self.observed.count_observed()

    def spread(self, share: float) -> FloatArray:
        """About this share of the encoded rows, evenly spaced."""
        return self.observed.every(int(1 / share) | 1)

    def covariate_ranges(self) -> FloatArray:
        """Each covariate's lowest, mean and highest value."""
        return np.stack([summary(self.observed.covariates, axis=0) for summary in (np.min, np.mean, np.max)])

    def _wild_cells(self, fences: FloatArray) -> IntArray:
        """The rows and columns of the cells beyond the fences; past MOST_WILD, not all."""
        found = [np.empty((0, 2), np.int64)]
        for first, part in self.observed.stretches() if np.isfinite(fences).any() else ():
            if np.fmin.reduce(part, None) < fences[0].max() or np.fmax.reduce(part, None) > fences[1].min():
                found.append(np.argwhere(is_wild(part, fences))[: MOST_WILD + 1] + np.array([first, 0]))
        return np.concatenate(found)

    def name_wild_cells(self, fences: FloatArray, sources: dict[int, int]) -> list[str]:
        """`sources` has the data's column for each encoded one."""
        batch, values = self.observed.batch, self.observed.values
        return [f"{batch.locate(row, sources[k])} is {values[row, k]:g}" for row, k in self._wild_cells(fences)]

    def sample(self, share: float, seed: Seed, whole: bool, fences: FloatArray) -> Observations:
        """About this share of the data (see `spread_windows`), with every label that occurs and any wild cells."""
        if share > 0.5:
            return self.observed
        starts, lengths = spread_windows(self.observed.batch, share, np.random.default_rng(seed), whole)
        extra = self._wild_cells(fences)[:, 0]
        if self.observed.labels is not None:
            known = np.flatnonzero(~np.isnan(self.observed.labels[:, 0]))
            labels = self.observed.labels[known, 0]
            extra = np.concatenate([extra, *(known[labels == label][:_WINDOW] for label in np.unique(labels))])
        return self.observed.windows(np.append(starts, extra), np.append(lengths, np.ones_like(extra)))


def spread_windows(
    batch: Batch, share: float, rng: np.random.Generator, whole: bool = False
) -> tuple[IntArray, IntArray]:
    """The starts and lengths of windows that cover a share of the batch evenly. With `whole`, no sequence is cut."""
    window = int(batch.lengths.max()) if whole else _WINDOW
    counts = -(-batch.lengths // window)
    firsts, total = counts.cumsum() - counts, int(counts.sum())
    wanted = int(np.ceil(total * min(share, 1.0)))
    chosen = np.unique(((np.arange(wanted) + rng.random(wanted)) * total / wanted).astype(np.int64))
    owners = np.searchsorted(firsts, chosen, side="right") - 1
    starts = batch.offsets[owners] + (chosen - firsts[owners]) * window
    return starts, np.minimum(batch.offsets[owners + 1] - starts, window)


def joined(parts: Iterable[Observations]) -> Observations:
    """The sequences of all the parts as one batch."""
    parts = list(parts)
    stacks = list(zip(*(part.parts for part in parts)))
    if any(gaps is not None for gaps in stacks[-1]):
        stacks[-1] = tuple(np.ones((part.batch.n_rows, 1)) if part.gaps is None else part.gaps for part in parts)
    arrays: list[Any] = [None if stack[0] is None else np.concatenate(stack) for stack in stacks]
    return Observations(Batch.concatenate([part.batch.with_values(part.values) for part in parts]), *arrays)
