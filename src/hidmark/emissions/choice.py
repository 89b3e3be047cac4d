"""Which family a column gets: the one that the caller names, or else a guess."""

from collections.abc import Mapping

from hidmark.data.batch import Batch
from hidmark.data.cells import fold
from hidmark.data.design import distinct_values, is_factor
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
from hidmark.emissions.guessing import family_of_column
from hidmark.emissions.mixed import Mixed
from hidmark.emissions.responses import DISTRIBUTIONS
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


def family_for(choice: object, data: Batch) -> Family:
    """The family that `fit`'s `emission=` stands for: a name, a class, a Family, a dict of those by column, or None."""
    if choice is None:
        families = [family_of_column(data, index) for index in range(data.n_columns)]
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
    kind = family_of_column(responses, 0).kind if responses.n_columns == 1 else Gaussian
    if kind is Categorical:
        symbols, is_named = distinct_values(responses, 0), is_factor(responses, 0)
        if set(symbols) <= {0, 1} or (is_named and len(symbols) == 2):
            return "bernoulli"
        return names[0] if lags and not is_named else "categorical"
    return next((name for name in names if FAMILIES[name] is kind and not lags), names[0])


def covariates_of(choice: object) -> list[str]:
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


def named_family(choice: object) -> Family:
    if isinstance(choice, Family):
        return choice
    if isinstance(choice, type) and issubclass(choice, Emission):
        return choice.family()
    name = canonical_name(choice) if isinstance(choice, str) else ""
    if name not in FAMILIES:
        raise ModelError(f"emission is {choice!r}, but must be one of: {', '.join(FAMILIES)}.")
    return ZeroInflated.family(name.removeprefix(_INFLATED)) if name.startswith(_INFLATED) else FAMILIES[name].family()
