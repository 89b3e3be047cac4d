"""Which family a column gets: by the name that the caller gives, or else by what the column holds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray
from hidmark.data.batch import Batch
from hidmark.data.cells import fold, read_numbers
from hidmark.data.design import distinct_values, is_factor
from hidmark.data.times import looks_like_time
from hidmark.emissions.base import Emission, Family
from hidmark.emissions.families.bernoulli import Bernoulli
from hidmark.emissions.families.beta import Beta
from hidmark.emissions.families.categorical import Categorical
from hidmark.emissions.families.exponential import Exponential
from hidmark.emissions.families.gamma import Gamma
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.families.glm import GLM
from hidmark.emissions.families.log_normal import LogNormal
from hidmark.emissions.families.mixture import GaussianMixture
from hidmark.emissions.families.multinomial import Multinomial
from hidmark.emissions.families.negative_binomial import NegativeBinomial
from hidmark.emissions.families.poisson import Poisson
from hidmark.emissions.families.regression import Regression
from hidmark.emissions.families.student import StudentT
from hidmark.emissions.families.supplied import LogDensity
from hidmark.emissions.families.von_mises import VonMises
from hidmark.emissions.families.zero_inflated import ZeroInflated
from hidmark.emissions.mixed import Mixed
from hidmark.emissions.responses import DISTRIBUTIONS
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError, ModelError, argument

FAMILIES: dict[str, type[Emission]] = {
    "bernoulli": Bernoulli,
    "beta": Beta,
    "categorical": Categorical,
    "exponential": Exponential,
    "gamma": Gamma,
    "gaussian": Gaussian,
    "gaussian-mixture": GaussianMixture,
    "gmm": GaussianMixture,
    "log-density": LogDensity,
    "log-normal": LogNormal,
    "multinomial": Multinomial,
    "negative-binomial": NegativeBinomial,
    "poisson": Poisson,
    "regression": Regression,
    "student-t": StudentT,
    "von-mises": VonMises,
}
_INFLATED = "zero-inflated-"
FAMILIES |= {
    _INFLATED + base: ZeroInflated
    for base in ("beta", "exponential", "gamma", "gaussian", "log-normal", "negative-binomial", "poisson")
}
_BY_LETTERS = {name.replace("-", ""): name for name in FAMILIES} | {"normal": "gaussian", "t": "student-t"}
# Whole numbers that all lie above this are measurements that were rounded, or counts that a Gaussian fits as well.
_NEAR_ZERO = 20
#: More than this share of exact zeros is more than a continuous distribution explains.
_PILE = 0.05
#: Whole numbers with no more different values than this are codes, unless they behave as counts.
_MOST_CODES = 10


def family_for(choice: Any, data: Batch) -> Family:
    """The family that `fit`'s `emission=` stands for: a name, a class, a Family, a dict of those by column, or None."""
    if choice is None:
        families = [_family_of_column(data, index) for index in range(data.n_columns)]
        if all(family == families[0] for family in families) and (len(families) == 1 or _takes_many(families[0])):
            return families[0]
        return Mixed.family(families=dict(zip(_column_names(data), families)))
    if isinstance(choice, Mapping):
        if data.names is None and len(choice) != data.n_columns:
            raise DataError(f"emission names {len(choice)} columns, but the data has {data.n_columns}.")
        columns = data if data.names is None else data.select(list(choice))
        parts = [family_for(part, columns.take_columns([index])) for index, part in enumerate(choice.values())]
        return Mixed.family(families=dict(zip(map(str, choice), parts)))
    family = named_family(choice)
    if data.n_columns > 1 and not _takes_many(family):
        return Mixed.family(families=dict.fromkeys(_column_names(data), family))
    return family


def response_distribution(choice: str | None, responses: Batch, lags: int) -> str:
    """A regression's distribution: by its name, or else as a plain family is chosen.

    Several responses are Gaussian, and so are numbers that follow their own past, other than 0 and 1.
    """
    names = (Regression.distribution, *DISTRIBUTIONS)
    if choice is not None:
        if (name := canonical_name(str(choice))) not in names:
            raise ModelError(f"{argument('distribution')} is {choice!r}, but must be one of: {', '.join(names)}.")
        return name
    kind = _family_of_column(responses, 0).kind if responses.n_columns == 1 else Gaussian
    if kind is Categorical:
        symbols, is_named = distinct_values(responses, 0), is_factor(responses, 0)
        if set(symbols) <= {0, 1} or (is_named and len(symbols) == 2):
            return "bernoulli"
        return names[0] if lags and not is_named else "categorical"
    return next((name for name in names if FAMILIES[name] is kind and not lags), names[0])


def covariates_of(choice: Any) -> list[str]:
    """The columns that the regressions in `fit`'s `emission=` name as their covariates."""
    if isinstance(choice, Mapping):
        return [name for part in choice.values() for name in covariates_of(part)]
    if isinstance(choice, Emission):
        return list(filter(None, (choice.roles.names[place] for place in choice.roles.covariates)))
    return choice.covariates if isinstance(choice, Family) else []


def canonical_name(name: str) -> str:
    dashed = fold(name).replace("_", "-").replace(" ", "-")
    return _BY_LETTERS.get(dashed.replace("-", ""), dashed)


def family_name(emission: Emission) -> str:
    """How a summary names an emission's family."""
    if isinstance(emission, ZeroInflated):
        return _INFLATED + family_name(emission.base)
    if isinstance(emission, GLM):
        return f"{emission.distribution} regression"
    return next((name for name, kind in FAMILIES.items() if kind is type(emission)), type(emission).__name__)


def _takes_many(family: Family) -> bool:
    return family.kind not in (Categorical, ZeroInflated)


def _column_names(data: Batch) -> tuple[str, ...]:
    return data.names or tuple(f"x{index}" for index in range(data.n_columns))


def named_family(choice: Any) -> Family:
    if isinstance(choice, Family):
        return choice
    if isinstance(choice, type) and issubclass(choice, Emission):
        return choice.family()
    name = canonical_name(choice) if isinstance(choice, str) else ""
    if name not in FAMILIES:
        raise ModelError(f"emission is {choice!r}, but must be one of: {', '.join(FAMILIES)}.")
    return ZeroInflated.family(name.removeprefix(_INFLATED)) if name.startswith(_INFLATED) else FAMILIES[name].family()


def _family_of_column(data: Batch, index: int) -> Family:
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
