"""The family that suits a column, from what it holds: words, codes, counts or measurements."""

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.data.cells import read_numbers
from hidmark.data.times import looks_like_time
from hidmark.emissions.base import Family
from hidmark.emissions.families.categorical import Categorical
from hidmark.emissions.families.gamma import Gamma
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.families.negative_binomial import NegativeBinomial
from hidmark.emissions.families.poisson import Poisson
from hidmark.emissions.families.zero_inflated import ZeroInflated
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError

# Whole numbers that all lie above this are measurements that were rounded, or counts that a Gaussian fits as well.
_NEAR_ZERO = 20
#: More than this share of exact zeros is more than a continuous distribution explains.
_PILE = 0.05
#: Whole numbers with no more different values than this are codes, unless they behave as counts.
_MOST_CODES = 10


def family_of_column(data: Batch, index: int) -> Family:
    column = data.column(index)
    if column.dtype.kind in "Mm" or looks_like_time(str(column[0])):
        raise DataError(f"{data.locate(0, index)} is a date or a time. Name that column as time=, or leave it out.")
    numbers = read_numbers(column, lambda row: data.locate(row, index)) if column.dtype.kind in "OUST" else column
    if numbers is None:
        return Categorical.family()
    present = numbers[numbers == numbers]
    values = present[np.isfinite(present)].astype(np.float64)
    if index in data.categorical or (len(present) and ((present == 0) | (present == 1)).all()):
        return Categorical.family(floor=LEAST_COUNT)
    family = _family_of_numbers(values)
    return Categorical.family(floor=LEAST_COUNT) if _are_codes(values, family) else family


def _are_codes(values: AnyArray, family: Family) -> bool:
    """On so few values, each state of a continuous family would collapse onto one."""
    if len(np.unique(values[:1000])) > _MOST_CODES or (values % 1).any():
        return False
    distinct = np.unique(values)
    if not 1 < len(distinct) <= min(_MOST_CODES, len(values) / 5):
        return False
    repeats = (values[1:] == values[:-1])[values[:-1] >= 2]
    if len(repeats) >= 20 and repeats.mean() > 0.6:  # at any rate, a count of 2 or more recurs under 28% of the time
        return True
    # Counts that are this small would often be zero.
    return family.kind is Gaussian or bool(distinct[0] > 0 and len(values) * np.exp(-values.mean()) > 10)


def _family_of_numbers(values: AnyArray) -> Family:
    if len(values) < 2 or not 0 <= values.min() < _NEAR_ZERO:
        return Gaussian.family()
    if (values % 1).any():
        # A Gaussian state would shrink onto the zeros, whatever the regimes are.
        piled = (values == 0).sum() > max(_PILE * len(values), 4) and not _is_coarse(values)
        return ZeroInflated.family(Gamma) if piled else Gaussian.family()
    dispersion, error = _dispersion(values)
    if _dispersion(values, steady=False)[0] <= 0.5:
        return Gaussian.family()
    if dispersion < 1.25 + 2.5 * error:
        return Poisson.family()
    return NegativeBinomial.family() if dispersion < 4 or _leans_right(values) else Gaussian.family()


def _is_coarse(values: AnyArray) -> bool:
    """Whether some other value is about as common as zero, which is then just one step of a scale."""
    counts = np.unique(values, return_counts=True)[1]
    return bool(counts[1:].max() > counts[0] / 2)


def _dispersion(counts: AnyArray, steady: bool = True) -> tuple[float, float]:
    """The ratio of variance to mean within states, from neighbouring counts, and its error if they are Poisson.

    A change of state would pass for dispersion. `steady` keeps the pairs whose own two neighbours are alike.
    """
    ratios, used = _pair_ratios(counts[1:], counts[:-1]), counts[1:] + counts[:-1] > 0
    if steady and len(counts) > 20:
        outer = _pair_ratios(counts[3:], counts[:-3])
        used &= np.pad(outer <= np.median(outer), 1)
    return (float(ratios[used].mean()), (3 / used.sum()) ** 0.5) if used.any() else (float(steady), np.inf)


def _pair_ratios(first: AnyArray, second: AnyArray) -> AnyArray:
    """These have mean 1 for two Poisson counts of one rate. The cap keeps a few from deciding."""
    return np.minimum((first - second) ** 2 / np.maximum(first + second, 1.0), 10.0)


def _leans_right(values: AnyArray) -> bool:
    """Whether values stand out from their neighbours mostly upwards, as counts do and rounded measurements do not."""
    bumps = values[1:-1] - (values[2:] + values[:-2]) / 2
    return bool((values == 0).mean() > _PILE or (bumps**3).sum() * len(bumps) ** 0.5 > 0.3 * (bumps**2).sum() ** 1.5)
