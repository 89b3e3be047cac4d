"""What fitting does with an emission: by the family's own protocol where it has one, and otherwise in the plain way."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import protocols
from hidmark.emissions.base import Emission, Family
from hidmark.emissions.protocols import offers
from hidmark.emissions.statistics import Statistics

#: Keyword arguments for a family's `maximize`.
Settings = Mapping[str, Any]


@runtime_checkable
class HasParts(Protocol):
    def part_settings(self, x: FloatArray, family: Family | None, least_count: float) -> Settings:
        """The settings of the emissions that this one is built from."""


def settings_for(emission: Emission, x: FloatArray, family: Family | None, least_count: float) -> Settings:
    """The caller's options, over those that suit the sample `x`."""
    floor = {"least_count": least_count} if "least_count" in emission.fitting_options else {}
    defaults = emission.default_settings(x) if offers(emission, protocols.HasFloors) else {}
    inner = emission.part_settings(x, family, least_count) if offers(emission, HasParts) else {}
    return {**floor, **defaults, **(family.settings if family else {}), **inner}


def m_step(emission: Emission, stats: Statistics, frozen: Collection[str], settings: Settings) -> Any:
    if offers(emission, protocols.Freezes):
        return emission.update(stats, frozen, **settings)
    best = emission.maximize(stats, **settings)
    kept = {name: value for name, value in emission.parameters.items() if name in frozen} if frozen else {}
    return best.replace(**kept) if kept else best


def log_prior(emission: Emission, settings: Settings) -> float:
    return emission.log_prior(**settings) if offers(emission, protocols.HasPrior) else 0.0


def features(emission: Emission, x: FloatArray) -> FloatArray:
    return emission.features(x) if offers(emission, protocols.HasFeatures) else x


def restart(
    emission: Emission, block: FloatArray, weights: FloatArray, rng: np.random.Generator, settings: Settings
) -> Any:
    if offers(emission, protocols.Restarts):
        return emission.restart(block, weights, rng, **settings)
    return emission.maximize(emission.block_statistics(block, weights), **settings)


def gradient(emission: Emission, stats: Statistics) -> FloatArray | None:
    return emission.gradient(stats) if offers(emission, protocols.HasGradient) else None
