"""Noticing a sensor that is dead, stuck, or on another scale than in training."""

import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from hidmark.apps.activity.features import Features
from hidmark.arrays import AnyArray, BoolArray, FloatArray, parameter
from hidmark.data.batch import Batch
from hidmark.errors import DataError
from hidmark.values import Value, storable

#: What can be amiss with a column in a step.
SOUND, EMPTY, STUCK, OFF_SCALE = range(4)
FAULTS = {EMPTY: "empty", STUCK: "stuck", OFF_SCALE: "on another scale, or the other way up, than in training"}
#: A sensor is off scale where this share of the steps within this many lie outside the range of training.
#: A shorter excursion is a violent or a quiet moment.
_OFTEN, NEIGHBOURHOOD = 0.3, 150
#: How far beyond the values of training the ranges reach, as a factor.
_MARGIN = 1.5
_RARELY = 0.002
#: An accelerometer's mean is gravity, whoever wears it and however, so its bounds are this much closer.
_GRAVITY_MARGIN = 1.12
#: An axis may shake this many times as much or as little as its sensor's others, and this much beyond training.
_UNEVEN, _BALANCE_MARGIN = 3.0, 1.25
#: An axis has a way up if it usually carries this share of gravity. It is turned over at as much the other way.
_UPRIGHT = 0.5
_UNBOUNDED = 1e300
_REQUIRED = ("lows", "highs", "flat_up_to", "may_freeze")


class Fault(NamedTuple):
    """A column that was taken as missing, in seconds from the start of its recording."""

    column: str
    kind: str
    start: float
    end: float
    recording: Hashable = 0


class SensorWarning(UserWarning):
    """Some readings were taken as missing, because their sensor looks faulty."""


@storable("activity.ranges")
@dataclass(frozen=True, eq=False)
class Ranges(Value):
    """What each sensor column did in training, over windows of 13 steps.

    Parameters
    ----------
    lows, highs : (columns,) bounds on the root mean square of the column's sensor
    flat_up_to : (columns,) it may stay constant while the other columns' spreads are below this; -1 for never
    may_freeze : (columns,) 1 if all the axes of its sensor were ever constant together
    mean_highs : (columns,) a bound on the length of its sensor's mean
    balance_lows, balance_highs : (columns,) bounds on its jitter, over that of its sensor's other axes
    level_lows, level_highs : (columns,) bounds on its mean, if it is an accelerometer's axis that has a way up
    """

    lows: FloatArray
    highs: FloatArray
    flat_up_to: FloatArray
    may_freeze: FloatArray
    mean_highs: FloatArray | None = None
    balance_lows: FloatArray | None = None
    balance_highs: FloatArray | None = None
    level_lows: FloatArray | None = None
    level_highs: FloatArray | None = None

    def __post_init__(self) -> None:
        known = {name: value for name, value in self.fields().items() if value is not None or name in _REQUIRED}
        self.set_fields(**{name: parameter(name, value, 1) for name, value in known.items()})

    @classmethod
    def seen_in(cls, features: Features, values: AnyArray) -> Self:
        """From the `values` of the `features` in the steps of training."""
        levels, sizes, mean_sizes, balances, is_flat, liveliness = _describe(features, values)
        (lows, highs), (_, mean_highs) = _extremes(sizes, _RARELY), _extremes(mean_sizes, _RARELY)
        is_gravity = np.isin(features.layout.sensed, [axes for _, axes in features.layout.upright])
        is_gravity &= (mean_highs > lows / _MARGIN) & (mean_highs < lows * _MARGIN)
        least, most = _extremes(balances, 5 * _RARELY)
        # The axes of a sensor share their resolution, so what one has done at rest any may do.
        any_flat = is_flat @ features.layout.same_sensor > 0
        return cls(
            lows / np.where(is_gravity, _GRAVITY_MARGIN, _MARGIN),
            highs * _MARGIN,
            np.array([2 * np.quantile(liveliness[flat], 0.99) + 1e-3 if flat.any() else -1 for flat in any_flat.T]),
            np.where(_frozen(features, is_flat).any(axis=0), 1.0, 0.0),
            np.where(is_gravity, mean_highs * _GRAVITY_MARGIN, _UNBOUNDED),
            np.minimum(least / _BALANCE_MARGIN, 1 / _UNEVEN),
            np.where(most > 0, np.maximum(most * _BALANCE_MARGIN, _UNEVEN), _UNBOUNDED),
            *_way_up(levels, np.where(is_gravity, mean_highs, np.inf)),
        )

    def check(self, features: Features, values: AnyArray) -> tuple[AnyArray, BoolArray]:
        """(steps, columns): which columns are EMPTY or STUCK, and which lie outside their range."""
        levels, sizes, mean_sizes, balances, is_flat, liveliness = _describe(features, values)
        faults, same_sensor = np.zeros(sizes.shape, np.int8), features.layout.same_sensor
        if is_flat.any():
            is_odd = (liveliness[:, None] > self.flat_up_to) | (_frozen(features, is_flat) & (self.may_freeze == 0))
            faults[is_flat & is_odd] = STUCK
        faults[np.isnan(sizes) & (self.highs > 0)] = EMPTY
        is_outside = (sizes < self.lows) | (sizes > self.highs)
        if self.mean_highs is not None:
            is_outside |= mean_sizes > self.mean_highs
        if self.level_lows is not None and self.level_highs is not None:
            is_outside |= ((levels < self.level_lows) | (levels > self.level_highs)) @ same_sensor > 0
        if self.balance_lows is not None and self.balance_highs is not None:
            is_uneven = (balances < self.balance_lows) | (balances > self.balance_highs)
            if is_uneven.any():
                is_outside = np.where(is_uneven @ same_sensor > 0, _furthest(balances, same_sensor), is_outside)
        # A dead axis shrinks its whole sensor, whose other axes are still sound.
        return faults, is_outside & ((faults != SOUND) @ same_sensor == 0)


def _extremes(values: FloatArray, share: float) -> FloatArray:
    """(2, columns) bounds that leave out this share of the finite values at each end; 0 where there are none."""
    columns = (column[np.isfinite(column)] for column in values.T)
    return np.array([np.quantile(column, [share, 1 - share]) if len(column) else (0, 0) for column in columns]).T


def _way_up(levels: FloatArray, gravity: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Bounds on the columns' levels, which a sensor with the other sign convention, or worn upside down, passes."""
    (lows, highs), (usual, _), margin = _extremes(levels, _RARELY), _extremes(levels, 0.5), _UPRIGHT * gravity
    return (
        np.where(usual > margin, np.minimum(lows, 0) - margin, -_UNBOUNDED),
        np.where(usual < -margin, np.maximum(highs, 0) + margin, _UNBOUNDED),
    )


def _furthest(balances: FloatArray, same_sensor: FloatArray) -> BoolArray:
    """The axis of each sensor that is most out of balance. It pulls the others' half as far the other way."""
    sizes = np.nan_to_num(np.abs(np.log(balances)))
    return sizes > 0.99 * np.column_stack([sizes[:, axes > 0].max(axis=1) for axes in same_sensor])


def off_scale(is_outside: BoolArray) -> BoolArray:
    """Of (steps, columns), those with many steps outside their range nearby."""
    if not is_outside.any():
        return is_outside
    totals, steps = np.vstack([np.zeros_like(is_outside[0]), is_outside]).cumsum(axis=0), np.arange(len(is_outside))
    firsts, stops = np.maximum(steps - NEIGHBOURHOOD, 0), np.minimum(steps + NEIGHBOURHOOD + 1, len(steps))
    return totals[stops] - totals[firsts] >= _OFTEN * (stops - firsts)[:, None]


def report(faults: AnyArray, features: Features, batch: Batch, seconds: FloatArray) -> tuple[Fault, ...]:
    """Warn of the (rows, sensed columns) `faults`, and return their runs. Data with nothing left is refused."""
    columns = list(zip(features.sensed_columns, faults.T))
    shares = [
        f"{column!r} is {FAULTS[kind]} in {count:,} of {len(kinds):,} rows"
        for column, kinds in columns
        for kind, count in enumerate(np.bincount(kinds).tolist())
        if kind != SOUND and count
    ]
    summary = "; ".join(shares[:12])
    if faults.all() and not features.layout.body:
        raise DataError(f"No reading can be used: {summary}. Check the sensors, and that the units are unchanged.")
    if shares:
        warnings.warn(f"{summary}. Those readings are taken as missing.", SensorWarning, stacklevel=3)
    return tuple(fault for column, kinds in columns for fault in _runs(column, kinds, batch, seconds))


def _runs(column: str, kinds: AnyArray, batch: Batch, seconds: FloatArray) -> Iterator[Fault]:
    edges = np.union1d(np.flatnonzero(np.diff(kinds)) + 1, batch.offsets)
    owners = np.searchsorted(batch.offsets, edges, side="right") - 1
    for first, stop, owner in zip(edges.tolist(), edges[1:].tolist(), owners.tolist()):
        if kinds[first] != SOUND:
            recording = batch.ids[owner] if batch.ids else owner
            yield Fault(column, FAULTS[kinds[first]], float(seconds[first]), float(seconds[stop - 1]), recording)


def _frozen(features: Features, is_flat: BoolArray) -> BoolArray:
    return ~is_flat @ features.layout.same_sensor == 0


class _Behaviour(NamedTuple):
    """(steps, columns) of what Ranges bounds, and whether each is constant; and each step's largest spread."""

    levels: FloatArray
    sizes: FloatArray
    mean_sizes: FloatArray
    balances: FloatArray
    is_flat: BoolArray
    liveliness: FloatArray


@np.errstate(all="ignore")
def _describe(features: Features, values: AnyArray) -> _Behaviour:
    means, spreads, jitters, is_flat = features.window(values)
    columns, same_sensor = features.layout.sensed, features.layout.same_sensor
    scales = features.scales[columns]
    levels = means * scales + features.offsets[columns]
    squares = levels**2 + (spreads * scales) ** 2
    sizes, mean_sizes = (np.sqrt(np.where(part < np.inf, part, 0) @ same_sensor) for part in (squares, levels**2))
    logs, others = np.log(jitters * scales), same_sensor - np.eye(len(columns))
    is_known = np.isfinite(logs)
    balances = np.exp(logs - np.where(is_known, logs, 0) @ others / (is_known @ others))
    liveliness = np.fmax.reduce(spreads, axis=1, initial=0)
    return _Behaviour(levels, np.where(np.isnan(means), np.nan, sizes), mean_sizes, balances, is_flat, liveliness)
