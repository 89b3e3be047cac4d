"""Counts that share a total among categories."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray, distributions, safe_log, whole_number
from hidmark.data.batch import Batch
from hidmark.emissions.base import cells_of
from hidmark.emissions.families.categorical import Proportions
from hidmark.emissions.families.poisson import COUNT, count_features_of
from hidmark.emissions.parametric import combine_logs
from hidmark.emissions.statistics import ratio
from hidmark.emissions.tails import SMALL_COUNTS, Cell, Tail, ordered_tail
from hidmark.emissions.ties import Ties, checked_ties
from hidmark.errors import DataError
from hidmark.kernels.products import weighted_sums
from hidmark.runtime.workspace import Workspace
from hidmark.values import storable


@storable("multinomial")
@dataclass(frozen=True, eq=False, repr=False)
class Multinomial(Proportions):
    """A column of counts for each category. Each row's total is taken as given, and may differ from row to row.

    With missing cells, the total that is given is that of the others.

    Parameters
    ----------
    probs : (n_states, n_columns) array
    trials : the total of a row that is drawn or forecast. A fit takes the data's median.

    Options of `family`: `trials`, and `pseudocount`, which is added to every count.
    """

    probs: FloatArray
    trials: int = 1
    shared: Ties | None = None

    links: ClassVar = {"probs": "distribution"}
    cell = COUNT
    structure_options = ("trials", "shared")
    fitting_options = ("pseudocount", "least_count")

    def __post_init__(self) -> None:
        probs = distributions("probs", self.probs, 2)
        self.set_fields(probs=probs, trials=whole_number("trials", self.trials))
        self.set_fields(shared=checked_ties(self.shared, {"probs": probs}))

    @cached_property
    def _log_probs(self) -> FloatArray:
        return safe_log(self.probs)

    def _gaps(self, observed: FloatArray) -> tuple[BoolArray, FloatArray]:
        """The rows with a missing cell, and each state's (N, those rows) probability of the other cells."""
        rows = observed.min(axis=0) == 0
        return rows, np.maximum(np.einsum("nd,dr->nr", self.probs, observed[:, rows]), 1e-300)

    def block_log_density(self, block: FloatArray, out: FloatArray) -> None:
        with Workspace.borrow() as space:
            features = count_features_of(block, space)
            counts, observed = features[: len(block)], features[len(block) : -1]
            combine_logs(self._log_probs, counts, out)
            totals, ways = counts.sum(axis=0, keepdims=True), -features[-1]
            if not observed.min():
                rows, mass = self._gaps(observed)
                out[:, rows] -= totals[:, rows] * np.log(mass)
            out += ways + count_features_of(totals, space)[-1]

    def block_statistics(self, block: FloatArray, weights: FloatArray) -> FloatArray:
        """(N, D) expected counts. A missing cell counts as much as the rest of its row suggests."""
        if not np.isnan(block.sum()):
            return weighted_sums(weights, block)
        missing, counts = np.isnan(block), np.nan_to_num(block)
        rows, mass = self._gaps(1.0 - missing)
        exposure = weights[:, rows] * counts[:, rows].sum(axis=0) / mass
        return weighted_sums(weights, counts) + self.probs * np.einsum("nr,dr->nd", exposure, missing[:, rows])

    @classmethod
    def blank(cls, data: Batch, n_states: int, trials: int | None = None, shared: Ties | None = None) -> Self:
        if data.n_columns < 2:
            raise DataError("A multinomial needs a column of counts for each category. For symbols, use categorical.")
        if trials is None:
            trials = int(np.clip(np.median(np.nan_to_num(data.numbers(), posinf=0, neginf=0).sum(axis=1)), 1, 2**53))
        return cls(np.full((n_states, data.n_columns), 1 / data.n_columns), trials, shared)

    def features(self, x: FloatArray) -> FloatArray:
        return np.sqrt(ratio(x, np.nansum(x, axis=1, keepdims=True), np.nan))

    def sample(self, states: AnyArray, rng: np.random.Generator) -> AnyArray:
        return rng.multinomial(self.trials, self.probs[states])

    def cdf(self, x: FloatArray) -> FloatArray:
        """Each count's binomial distribution, given its row's total."""
        return self._at_most(np.floor(cells_of(x)), cells_of(x))

    def cdf_below(self, x: FloatArray) -> FloatArray:
        return self._at_most(np.ceil(cells_of(x)) - 1, cells_of(x))

    def _at_most(self, limits: FloatArray, cells: FloatArray) -> FloatArray:
        from scipy.special import betainc

        totals, probs = np.nansum(cells, axis=-1, keepdims=True), self.probs * ~np.isnan(cells)
        others = 1 - ratio(probs, probs.sum(axis=-1, keepdims=True), 0.0)
        within = betainc(np.maximum(totals - limits, 1.0), np.maximum(limits, 0.0) + 1, others)
        return np.where(limits < 0, 0.0, np.where(limits >= totals, 1.0, within))

    def tails(self, x: FloatArray, log_weights: FloatArray) -> list[Tail]:
        """Each count is binomial, out of what the counts before it have left."""
        tails, seen = [], ~np.isnan(x)
        for k, counts in enumerate(x.T):
            left, mass = np.nansum(x[:, k:], axis=1), self.probs[:, k:] @ seen[:, k:].T
            cell = _binomial_cell(counts, left, ratio(self.probs[:, k, None] * seen[:, k], mass, 0.0).clip(0.0, 1.0))
            tails.append(ordered_tail(cell, log_weights))
            log_weights = log_weights + cell.density(np.arange(len(x)), np.nan_to_num(counts)[:, None])[..., 0]
        return tails

    def expected(self) -> FloatArray:
        return self.trials * self.probs


def _binomial_cell(counts: FloatArray, trials: FloatArray, chances: FloatArray) -> Cell:
    from scipy.stats import binom

    def density(rows: IntArray, values: FloatArray) -> FloatArray:
        return np.asarray(binom.logpmf(values, trials[rows, None], chances[:, rows, None]))

    def limits(values: FloatArray) -> FloatArray:
        return np.asarray(binom.cdf(np.stack([values - 1, values]), trials, chances))

    below, at_most = limits(counts[None])
    return Cell(counts, below, at_most, density, 0.0, trials, True, lambda: limits(SMALL_COUNTS[:, None, None]))
