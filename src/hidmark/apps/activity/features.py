"""From sensor or pose columns to a row of features for each step of about a fifth of a second."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.activity.kernels import windows
from hidmark.arrays import AnyArray, BoolArray, FloatArray, IntArray, check_shape, parameter, positive
from hidmark.errors import ModelError
from hidmark.values import Value, storable

# Stored models depend on everything in this file. Other features need a new field of Features, off by default.
STEP_SECONDS = 0.2
#: The first and last step of each window, counted from the step that it describes.
SPANS = np.array([[-1, 1], [-6, 6], [-8, -2], [2, 8]])
_WIDE = 1
REACH = int(np.abs(SPANS).max())
#: Steps of the past that a step's features need: beyond the windows, for the direction of gravity at their first
#: rows, which is the mean of the accelerometer's last steps.
_GRAVITY_STEPS = 5
HISTORY = REACH + _GRAVITY_STEPS + 1
#: Spreads below this share of a channel's overall spread are all alike.
_STILL = 0.01
_AXIS = re.compile(r"(.*?)[ _.-]?([xyz])(\s*[(\[].*)?", re.IGNORECASE)
_BODY_POINT = re.compile(
    r"head|nose|neck|shoulder|elbow|wrist|hip|knee|ankle|^(k?pt?|(key)?point|landmark|joint)_?\d", re.I
)
_SENSOR = re.compile(r"acc|gyr|mag|rot|vel", re.IGNORECASE)
_FEELS_GRAVITY, _WITHOUT_GRAVITY = re.compile(r"acc|grav|^a$"), re.compile(r"user|lin|body|free")
_FEWEST_POINTS = 4
#: Standard deviations.
_FURTHEST_FEATURE = 6
LOWEST_RATE, HIGHEST_RATE, MOST_COLUMNS = 1e-4, 1e5, 1000


def checked_rate(rate: float) -> float:
    if not isinstance(rate, int | float | np.number) or not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise ModelError(f"rate is {rate!r}, but must be rows per second, from {LOWEST_RATE:g} to {HIGHEST_RATE:g}.")
    return float(rate)


def hop_at(rate: float) -> int:
    """Rows per step."""
    return max(round(rate * STEP_SECONDS), 1)


class Window(NamedTuple):
    """(steps, sensed columns) in the widest window, in each column's scale. Jitter is the change from row to row."""

    means: AnyArray
    spreads: AnyArray
    jitters: AnyArray
    is_flat: BoolArray


@dataclass(frozen=True)
class Layout:
    """Which columns are the axes of one sensor, and which are the points of a body."""

    n_columns: int
    changing: list[int]  # the columns whose change over a moment is a channel too
    sensors: list[list[int]]
    body: list[list[int]]
    upright: list[tuple[list[int], list[int]]]  # a sensor, and the accelerometer that shows it which way is up

    @classmethod
    def of(cls, columns: Sequence[str], upright: bool = False) -> Self:
        axes: dict[str, dict[str, int]] = {}
        for index, name in enumerate(columns):
            if found := _AXIS.fullmatch(name):
                axes.setdefault(found[1].casefold(), {})[found[2].lower()] = index
        groups = {stem: [own[axis] for axis in sorted(own)] for stem, own in axes.items() if {"x", "y"} <= own.keys()}
        points = [stem for stem in groups if not _SENSOR.search(stem)]
        body = []
        if sum(bool(_BODY_POINT.search(stem)) for stem in points) >= _FEWEST_POINTS:
            size = min(len(groups[stem]) for stem in points)
            body = [groups.pop(stem)[:size] for stem in points]
        # A gyroscope measures change already, and a body has channels enough.
        in_body = {index for point in body for index in point}
        changing = [k for k, name in enumerate(columns) if k not in in_body and "gyr" not in name.lower()]
        return cls(len(columns), changing, list(groups.values()), body, _with_gravity(groups) if upright else [])

    @property
    def n_channels(self) -> int:
        return self.n_columns + len(self.sensors) + len(self.changing) + 2 * len(self.upright)

    @np.errstate(all="ignore")
    def channels(self, x: FloatArray, hop: int) -> FloatArray:
        """The columns, each sensor's magnitude, the changes over half a step, and the parts across and along gravity.

        A body's points are taken from its centre, in units of its size.
        """
        out, moment = np.empty((len(x), self.n_channels)), max(hop // 2, 1)
        out[:, : self.n_columns] = x
        for index, column in enumerate(self.changing, self.n_columns + len(self.sensors)):
            out[:moment, index] = np.nan
            np.subtract(out[moment:, column], out[:-moment, column], out=out[moment:, index])
        for index, axes in enumerate(self.sensors, self.n_columns):
            out[:, index] = np.sqrt(sum(np.square(out[:, axis]) for axis in axes))
        for index, pair in enumerate(self.upright, -len(self.upright)):
            windows.split_by_gravity(out, np.array(pair), hop, _GRAVITY_STEPS, self.n_channels + 2 * index)
        if self.body:
            points = out[:, self.body]
            # Pose estimators write the origin for a point that they did not find.
            seen = np.isfinite(points).all(axis=2, keepdims=True) & points.any(axis=2, keepdims=True)
            count = seen.sum(axis=1, keepdims=True)
            points = np.where(seen, points - np.where(seen, points, 0).sum(axis=1, keepdims=True) / count, 0)
            size = np.sqrt(np.square(points).sum(axis=(1, 2), keepdims=True) / count)
            out[:, self.body] = np.where(seen, points / size, np.nan)
        return out

    @cached_property
    def sensed(self) -> IntArray:
        """The columns that are not a body's."""
        return np.setdiff1d(np.arange(self.n_columns), [index for point in self.body for index in point]).astype(
            np.int64
        )

    @cached_property
    def same_sensor(self) -> FloatArray:
        """(sensed, sensed): 1 where two columns are the same, or are axes of one sensor."""
        same = np.eye(self.n_columns)
        for axes in self.sensors:
            same[np.ix_(axes, axes)] = 1
        return same[np.ix_(self.sensed, self.sensed)]

    @cached_property
    def channels_using(self) -> BoolArray:
        """(columns, channels): which channels each column is part of."""
        uses = np.eye(self.n_columns, self.n_channels, dtype=bool)
        parts = [axes + gravity for axes, gravity in self.upright for _ in range(2)]
        for index, columns in enumerate([*self.sensors, *([k] for k in self.changing), *parts], self.n_columns):
            uses[columns, index] = True
        return uses

    @cached_property
    def partner(self) -> IntArray:
        """The channel with which each is correlated: the next axis of its sensor, or the same axis of another point."""
        partner = np.roll(np.arange(self.n_channels), -1)
        for ring in [*self.sensors, *map(list, zip(*self.body))]:
            partner[ring] = np.roll(ring, -1)
        return partner


def _with_gravity(sensors: dict[str, list[int]]) -> list[tuple[list[int], list[int]]]:
    """Each three-axis accelerometer with itself. If there is just one, the other sensors share its case."""
    solid = {name: axes for name, axes in sensors.items() if len(axes) == 3}
    feeling = [
        axes for name, axes in solid.items() if _FEELS_GRAVITY.search(name) and not _WITHOUT_GRAVITY.search(name)
    ]
    return [(axes, feeling[0]) for axes in solid.values()] if len(feeling) == 1 else [(axes, axes) for axes in feeling]


@storable("activity.features")
@dataclass(frozen=True, eq=False)
class Features(Value):
    """Window statistics of each channel.

    Parameters
    ----------
    columns : the names of the columns read
    rate : rows per second
    offsets, scales : (channels,) the typical level and spread of each channel, so that units do not matter
    upright : whether sensors are also read across and along gravity, which does not depend on how they are worn
    """

    columns: tuple[str, ...]
    rate: float
    offsets: FloatArray
    scales: FloatArray
    upright: bool = False

    def __post_init__(self) -> None:
        self.set_fields(columns=tuple(map(str, self.columns)), rate=checked_rate(self.rate))
        self.set_fields(offsets=parameter("offsets", self.offsets, 1), scales=positive("scales", self.scales, 1))
        for name in ("offsets", "scales"):
            check_shape(name, getattr(self, name), self.layout.partner.shape, "the columns")

    @classmethod
    def suited_to(cls, x: FloatArray, columns: Sequence[str], rate: float) -> Self:
        if len(columns) > MOST_COLUMNS:
            raise ModelError(f"There are {len(columns):,} columns; the limit is {MOST_COLUMNS:,}.")
        length = max(500, 2 * hop_at(rate))
        layout, firsts = Layout.of(columns, upright=True), range(0, len(x), length * (len(x) // 50_000 + 1))
        channels = np.concatenate([layout.channels(x[first : first + length], hop_at(rate)) for first in firsts]).T
        samples = [values[np.isfinite(values)] for values in channels]
        # Quantiles, so that a few glitches cannot flatten a channel.
        low, middle, high = np.array([np.quantile(s, [0.02, 0.5, 0.98]) if len(s) else [0, 0, 0] for s in samples]).T
        scales = [(b - a) / 4 or (np.ptp(s) if len(s) else 0) or 1 for a, b, s in zip(low, high, samples)]
        return cls(tuple(columns), rate, middle, np.array(scales), upright=True)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.columns, bool(self.upright))

    @property
    def hop(self) -> int:
        """Rows per step."""
        return hop_at(self.rate)

    @property
    def size(self) -> int:
        return len(self.scales) * (len(SPANS) * windows.N_STATISTICS + 1)

    @property
    def sensed_columns(self) -> list[str]:
        return [self.columns[index] for index in self.layout.sensed]

    @cached_property
    def using(self) -> AnyArray:
        """(sensed columns, features): 1 where a feature depends on the column."""
        channels = self.layout.channels_using[self.layout.sensed]
        stats = np.tile(channels[:, None, None], (1, len(SPANS), windows.N_STATISTICS, 1))
        stats[:, :, windows.CORRELATION] |= channels[:, None, self.layout.partner]
        return np.hstack([stats.reshape(len(stats), self.size - channels.shape[1]), channels]).astype(np.float32)

    def window(self, values: AnyArray) -> Window:
        """From the features of some steps."""
        stats = values[:, : -len(self.scales)].reshape(len(values), len(SPANS), windows.N_STATISTICS, -1)
        wide = stats[:, _WIDE].take(self.layout.sensed, axis=2)
        floored = np.exp(np.minimum(wide[:, windows.SPREAD], 30))
        spreads, jitters = np.sqrt(np.maximum(floored**2 - _STILL**2, 0)), wide[:, windows.ROUGHNESS] * floored
        # Roughness is missing where no two readings follow each other, and those few say nothing.
        is_flat = wide[:, windows.ABOVE] + wide[:, windows.BELOW] + wide[:, windows.ROUGHNESS] < 1e-4
        return Window(wide[:, windows.MEAN], spreads, jitters + _STILL, is_flat)

    @np.errstate(all="ignore")  # what is missing or absurd becomes NaN or infinite, and is dealt with later
    def of_steps(self, x: AnyArray, first: int, stop: int) -> tuple[AnyArray, AnyArray]:
        """The features of the steps `first` to `stop - 1` of a recording, and whether each step has any reading."""
        begin = max(first - HISTORY, 0)
        channels = self.layout.channels(x[begin * self.hop : (stop + REACH) * self.hop], self.hop)
        channels -= self.offsets
        channels /= self.scales
        terms = np.empty((-(-len(channels) // self.hop), windows.N_TERMS, channels.shape[1]))
        windows.summarize_steps(channels, self.layout.partner, self.hop, terms)
        stats = np.empty((stop - first, len(SPANS), windows.N_STATISTICS, channels.shape[1]))
        windows.describe_windows(terms, self.layout.partner, SPANS, _STILL, first - begin, stats)
        stats[:, :, windows.SPREAD] = np.log(stats[:, :, windows.SPREAD])
        # How the posture differs before and after says more than either posture does.
        stats[:, 2:, windows.MEAN] -= stats[:, :1, windows.MEAN]
        own = terms[first - begin : stop - begin]
        level = own[:, windows.SUM] / own[:, windows.COUNT]
        features = np.concatenate([stats.reshape(len(stats), -1), level], axis=1, dtype=np.float32)
        return features, own[:, windows.COUNT].max(axis=1) > 0


def standardize(features: AnyArray, means: FloatArray, spreads: FloatArray) -> AnyArray:
    """In place. What is missing becomes typical, and what is wild becomes merely extreme."""
    features -= means.astype(np.float32)
    features /= spreads.astype(np.float32)
    np.copyto(features, 0, where=np.isnan(features))
    return np.clip(features, -_FURTHEST_FEATURE, _FURTHEST_FEATURE, out=features)
