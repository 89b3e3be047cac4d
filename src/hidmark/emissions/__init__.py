"""Emission families, one to a file."""

from hidmark.emissions.base import Emission, Family, Support
from hidmark.emissions.checking import check_emission
from hidmark.emissions.families.bernoulli import Bernoulli
from hidmark.emissions.families.beta import Beta
from hidmark.emissions.families.categorical import Categorical
from hidmark.emissions.families.exponential import Exponential
from hidmark.emissions.families.gamma import Gamma
from hidmark.emissions.families.gaussian import Gaussian, GaussianPrior
from hidmark.emissions.families.glm import GLM
from hidmark.emissions.families.log_normal import LogNormal
from hidmark.emissions.families.mixture import GaussianMixture
from hidmark.emissions.families.multinomial import Multinomial
from hidmark.emissions.families.negative_binomial import NegativeBinomial
from hidmark.emissions.families.poisson import GammaPrior, Poisson
from hidmark.emissions.families.regression import Regression
from hidmark.emissions.families.student import StudentT
from hidmark.emissions.families.supplied import LogDensity
from hidmark.emissions.families.von_mises import VonMises
from hidmark.emissions.families.zero_inflated import ZeroInflated
from hidmark.emissions.mixed import Mixed

__all__ = [
    "GLM",
    "Bernoulli",
    "Beta",
    "Categorical",
    "Emission",
    "Exponential",
    "Family",
    "Gamma",
    "GammaPrior",
    "Gaussian",
    "GaussianMixture",
    "GaussianPrior",
    "LogDensity",
    "LogNormal",
    "Mixed",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Regression",
    "StudentT",
    "Support",
    "VonMises",
    "ZeroInflated",
    "check_emission",
]
