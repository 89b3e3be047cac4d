"""A track's positions as step lengths and turning angles, and back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ModelError
from hidmark.values import Value, storable

EARTH_RADIUS_KM = 6371.0088
#: The columns that a track can give.
STEP, SPEED, ANGLE = MEASURES = ("step", "speed", "angle")
_LONGITUDE = re.compile(r"(?<![a-z])(lon|lng|long|longitude)(?![a-z])|longitude", re.IGNORECASE)
_LATITUDE = re.compile(r"(?<![a-z])lat(?![a-z])|latitude", re.IGNORECASE)
#: Fixes are even if no gap differs from the median by more than this share.
_JITTER = 0.11


@storable("track")
@dataclass(frozen=True, eq=False, repr=False)
class Track(Value):
    """Two columns of positions. A row's step leads to it, and its angle is the turn to the left into that step.

    Parameters
    ----------
    x, y : the columns' names
    on_sphere : whether they are longitude and latitude, in degrees. Steps are then great circles, in kilometres.
    interval : for uneven fixes, their usual gap: in hours for dates, or else in the time column's unit. Steps are
        then divided by their own gaps to give speeds. It stands in where rows have no times.
    """

    x: str
    y: str
    on_sphere: bool = False
    interval: float | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.x, str) and isinstance(self.y, str) and self.x != self.y):
            raise ModelError(f"A track is the names of two columns, not {self.x!r} and {self.y!r}.")
        if self.interval is not None and not 0 < self.interval < np.inf:
            raise ModelError(f"A track's interval must be positive, not {self.interval}.")

    @classmethod
    def suiting(cls, batch: Batch, x: str, y: str) -> Self:
        """On the sphere if the names say so, in either order; and with speeds if the fixes are uneven."""
        x, y = ((batch.names or ())[batch.index_of(name)] for name in (x, y))
        x, y = (y, x) if _LATITUDE.search(x) and _LONGITUDE.search(y) else (x, y)
        even = cls(x, y, bool(_LONGITUDE.search(x) and _LATITUDE.search(y)))
        if batch.times is None or batch.time_fault:
            return even
        rows, before = successive(~np.isnan(even.positions(batch)[:, 0]), batch.offsets)
        gaps = elapsed(batch)[rows] - elapsed(batch)[before]
        usual = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 0.0
        return even.replace(interval=usual) if usual and np.abs(gaps / usual - 1).max() > _JITTER else even

    @property
    def measures(self) -> tuple[str, str]:
        return STEP if self.interval is None else SPEED, ANGLE

    def positions(self, batch: Batch) -> FloatArray:
        """(T, 2), with both NaN where either is missing."""
        own = batch.select([self.x, self.y])
        points = own.numbers().astype(np.float64)
        wrong = np.abs(points) > ((360, 90) if self.on_sphere else np.finfo(float).max)
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            wanted = ("a longitude", "a latitude")[column] + " in degrees" if self.on_sphere else "a finite number"
            raise DataError(f"{own.locate(row, column)} is {points[row, column]:g}, but must be {wanted}.")
        points[np.isnan(points).any(axis=1)] = np.nan
        return points

    def measured(self, batch: Batch, breaks: IntArray | None = None) -> dict[str, FloatArray]:
        """Each row's step or speed, and its angle. No angle leads into or out of a step of length zero."""
        points = self.positions(batch)
        rows, before = successive(~np.isnan(points[:, 0]), batch.offsets)
        if self.interval is None:  # a step over a lost fix would pass for fast travel
            is_next = (rows == before + 1) & (breaks is None or ~np.isin(rows, breaks))
            rows, before = rows[is_next], before[is_next]
        lengths, arriving, angles = np.full((3, batch.n_rows), np.nan)
        lengths[rows], leaving, arriving[rows] = self._legs(points[before], points[rows])
        angles[rows] = (leaving - arriving[before] + np.pi) % (2 * np.pi) - np.pi
        if self.interval is not None:
            clock = self.clock(batch)
            lengths[rows] /= np.where(clock[rows] > clock[before], clock[rows] - clock[before], np.nan)
        return dict(zip(self.measures, (lengths, angles)))

    def clock(self, batch: Batch) -> FloatArray:
        """What turns a speed into a step: each row's time. For even fixes it counts the rows."""
        if self.interval is None or batch.times is None:
            return np.arange(batch.n_rows, dtype=np.float64) * (self.interval or 1.0)
        return elapsed(batch)

    def _legs(self, starts: FloatArray, ends: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Each leg's length, and its headings on leaving and on arriving, anticlockwise from the x axis or the east."""
        if self.on_sphere:
            lengths, leaving = _great_circle(np.radians(starts), np.radians(ends))
            arriving = _great_circle(np.radians(ends), np.radians(starts))[1] + np.pi
        else:
            dx, dy = (ends - starts).T
            lengths, leaving = np.hypot(dx, dy), np.arctan2(dy, dx)
            arriving = leaving
        still = (starts == ends).all(axis=1)
        return np.where(still, 0.0, lengths), np.where(still, np.nan, leaving), np.where(still, np.nan, arriving)

    def followed(
        self, past: FloatArray, lengths: FloatArray, angles: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """The (draws, steps, 2) positions that (draws, steps) lengths and angles lead to from the `past` positions."""
        arriving = self._legs(past[-2:-1], past[-1:])[2] if len(past) > 1 else np.full(1, np.nan)
        heading = np.where(np.isnan(arriving), rng.uniform(-np.pi, np.pi, len(lengths)), arriving)
        if not self.on_sphere:
            headings = heading[:, None] + angles.cumsum(axis=1)
            return past[-1] + np.dstack([lengths * np.cos(headings), lengths * np.sin(headings)]).cumsum(axis=1)
        points, here = np.empty((*lengths.shape, 2)), np.radians(past[-1:])
        for step in range(lengths.shape[1]):
            here, heading = _along_great_circle(here, heading + angles[:, step], lengths[:, step] / EARTH_RADIUS_KM)
            points[:, step] = np.degrees(here)
        return points


def successive(seen: BoolArray, offsets: IntArray) -> tuple[IntArray, IntArray]:
    """The rows that are `seen` after another in their sequence, and for each that other one."""
    rows = np.flatnonzero(seen)
    follows = np.ones(len(rows) + 1, bool)
    follows[np.searchsorted(rows, offsets)] = False
    return rows[follows[:-1]], rows[:-1][follows[1:-1]]


def elapsed(batch: Batch) -> FloatArray:
    """Each row's time since the first: in hours for dates."""
    if batch.times is None or batch.time_fault:
        raise DataError(batch.time_fault or "Speeds need each row's time.")
    since = batch.times - batch.times[0]
    return since / np.timedelta64(1, "h") if since.dtype.kind == "m" else since


def _great_circle(starts: FloatArray, ends: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Kilometres and first headings, by Vincenty's formula for a sphere, which holds at every distance."""
    apart, first, second = ends[:, 0] - starts[:, 0], starts[:, 1], ends[:, 1]
    east = np.cos(second) * np.sin(apart)
    north = np.sin(second - first) + 2 * np.sin(first) * np.cos(second) * np.sin(apart / 2) ** 2
    along = np.sin(first) * np.sin(second) + np.cos(first) * np.cos(second) * np.cos(apart)
    return EARTH_RADIUS_KM * np.arctan2(np.hypot(east, north), along), np.arctan2(north, east)


def _along_great_circle(starts: FloatArray, heading: FloatArray, arc: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Where that leads, and the heading there. Longitudes run on past 180 degrees, so that they can be averaged."""
    longitude, latitude = starts.T
    east, north = np.cos(heading), np.sin(heading)
    height = np.sin(latitude) * np.cos(arc) + np.cos(latitude) * np.sin(arc) * north
    outward, aside = np.cos(latitude) * np.cos(arc) - np.sin(latitude) * np.sin(arc) * north, np.sin(arc) * east
    ends = np.column_stack([longitude + np.arctan2(aside, outward), np.arctan2(height, np.hypot(outward, aside))])
    rising = np.cos(latitude) * np.cos(arc) * north - np.sin(latitude) * np.sin(arc)
    return ends, np.arctan2(rising, np.cos(latitude) * east)


def positions_among(names: Sequence[str]) -> tuple[str, ...]:
    """The columns named as longitude and latitude, if there are both."""
    found = tuple(name for axis in (_LONGITUDE, _LATITUDE) for name in names if axis.search(name))
    return found if len(found) == 2 and _LONGITUDE.search(found[0]) and _LATITUDE.search(found[1]) else ()
