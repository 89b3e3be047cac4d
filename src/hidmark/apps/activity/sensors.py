"""Noticing a sensor that is dead, stuck, or on another scale than in training."""

import warnings
from collections.abc import Iterator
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
FAULTS = {EMPTY: "empty", STUCK: "stuck", OFF_SCALE: "on another scale than in training"}
#: A sensor is off scale where this share of the steps within this many lie outside the range of training.
#: A shorter excursion is a violent or a quiet moment.
_OFTEN, NEIGHBOURHOOD = 0.3, 150
#: How far beyond the values of training the ranges reach, as a factor.
_MARGIN = 1.5
_RARELY = 0.002


class Fault(NamedTuple):
    """A column that was taken as missing, in seconds from the start of its recording."""

    column: str
    kind: str
    start: float
    end: float
    recording: object = 0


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
    """

    lows: FloatArray
    highs: FloatArray
    flat_up_to: FloatArray
    may_freeze: FloatArray

    def __post_init__(self) -> None:
        self.set_fields(**{name: parameter(name, value, 1) for name, value in self.fields().items()})

    @classmethod
    def seen_in(cls, features: Features, values: AnyArray) -> Self:
        """From the `values` of the `features` in the steps of training."""
        sizes, is_flat, liveliness = _describe(features, values)
        bounds = []
        # The axes of a sensor share their resolution, so what one has done at rest any may do.
        any_flat, all_flat = is_flat @ features.layout.same_sensor > 0, _frozen(features, is_flat)
        for own, flat, frozen in zip(sizes.T, any_flat.T, all_flat.T):
            own = own[np.isfinite(own)]
            low, high = np.quantile(own, [_RARELY, 1 - _RARELY]) if len(own) else (0, 0)
            calm = 2 * np.quantile(liveliness[flat], 0.99) + 1e-3 if flat.any() else -1
            bounds.append((low / _MARGIN, high * _MARGIN, calm, frozen.any()))
        return cls(*np.reshape(bounds, (-1, 4)).T)

    def check(self, features: Features, values: AnyArray) -> tuple[AnyArray, BoolArray]:
        """(steps, columns): which columns are EMPTY or STUCK, and which lie outside their range."""
        sizes, is_flat, liveliness = _describe(features, values)
        faults = np.zeros(sizes.shape, np.int8)
        if is_flat.any():
            is_odd = (liveliness[:, None] > self.flat_up_to) | (_frozen(features, is_flat) & (self.may_freeze == 0))
            faults[is_flat & is_odd] = STUCK
        faults[np.isnan(sizes) & (self.highs > 0)] = EMPTY
        # A dead axis shrinks its whole sensor, whose other axes are still sound.
        is_whole = (faults != SOUND) @ features.layout.same_sensor == 0
        return faults, ((sizes < self.lows) | (sizes > self.highs)) & is_whole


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


@np.errstate(all="ignore")
def _describe(features: Features, values: AnyArray) -> tuple[FloatArray, BoolArray, FloatArray]:
    """(steps, columns) sizes of the columns' sensors, and whether they are constant; and the largest spread."""
    means, spreads, is_flat = features.window(values)
    columns = features.layout.sensed
    squares = (means * features.scales[columns] + features.offsets[columns]) ** 2
    squares += (spreads * features.scales[columns]) ** 2
    sizes = np.sqrt(np.where(squares < np.inf, squares, 0) @ features.layout.same_sensor)
    return np.where(np.isnan(means), np.nan, sizes), is_flat, np.fmax.reduce(spreads, axis=1, initial=0)
